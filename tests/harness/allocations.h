/* Fails one allocation of the library. A program needs ALLOCATION_LDFLAGS from harness.mk. */
#ifndef HARNESS_ALLOCATIONS_H
#define HARNESS_ALLOCATIONS_H

#include <stdbool.h>

/* The nth from now fails, on whichever thread. must_alloc and shared libraries are not counted. */
void allocations_fail(long nth);

/* Cancels that, and tells whether it had happened. */
bool allocations_restore(void);

/* Blocks that the library and the tests hold. */
long allocations_live(void);

/* The most blocks of this size or more that were held at once, since the last such call. */
enum { LARGE_BLOCK = 1000000 };
long allocations_most_large(void);

#endif
