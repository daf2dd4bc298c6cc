/* How the helpers give up. Unless its comment says otherwise, a helper either succeeds or fails
 * the running test, so call helpers from the test's own thread. */
#ifndef SUPPORT_FAIL_H
#define SUPPORT_FAIL_H

#include <stddef.h>

/* Prints the text and fails the running cmocka test; outside a test, exits with an error. */
void fail_test(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));

/* Zeroed memory, never NULL. */
void *must_alloc(size_t size);

/* The value of an environment variable that the test cannot do without. */
const char *must_getenv(const char *name);

#endif
