#include "harness/allocations.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stddef.h>

/* The linker's --wrap gives the symbols their names. */
#define WRAP(type, name, parameters)                                                               \
    type real_##name parameters __asm__("__real_" #name);                                          \
    type wrap_##name parameters __asm__("__wrap_" #name)

WRAP(void *, malloc, (size_t size));
WRAP(void *, calloc, (size_t count, size_t size));
WRAP(void *, realloc, (void *block, size_t size));
WRAP(void, free, (void *block));
WRAP(void *, must_alloc, (size_t size));

static atomic_long countdown, live, large, most_large;

void allocations_fail(long nth) { countdown = nth; }
bool allocations_restore(void) { return atomic_exchange(&countdown, 0) <= 0; }
long allocations_live(void) { return live; }
long allocations_most_large(void) { return atomic_exchange(&most_large, large); }

static bool is_doomed(void) { return atomic_fetch_sub(&countdown, 1) == 1; }

static void *counted(void *block) {
    live += block != NULL;
    if (malloc_usable_size(block) >= LARGE_BLOCK && ++large > most_large)
        most_large = large;
    return block;
}

void *wrap_malloc(size_t size) { return is_doomed() ? NULL : counted(real_malloc(size)); }

void *wrap_calloc(size_t count, size_t size) {
    return is_doomed() ? NULL : counted(real_calloc(count, size));
}

void *wrap_realloc(void *block, size_t size) {
    if (!block)
        return wrap_malloc(size);
    return is_doomed() ? NULL : real_realloc(block, size);
}

void wrap_free(void *block) {
    live -= block != NULL;
    large -= malloc_usable_size(block) >= LARGE_BLOCK;
    real_free(block);
}

void *wrap_must_alloc(size_t size) { return counted(real_calloc(1, size)); }
