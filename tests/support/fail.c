#include "support/fail.h"

#include "support/test.h"

#include <stdio.h>
#include <stdlib.h>

void fail_test(const char *format, ...) {
    char text[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    fprintf(stderr, "%s\n", text);
    fail();
    abort();
}

void *must_alloc(size_t size) {
    void *memory = calloc(1, size);
    if (!memory)
        fail_test("out of memory");
    return memory;
}

const char *must_getenv(const char *name) {
    const char *value = getenv(name);
    if (!value || !*value)
        fail_test("%s is not set: run this through `make test` (see docs/testing.md)", name);
    return value;
}
