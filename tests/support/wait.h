/* Waiting for a condition, with a deadline. */
#ifndef SUPPORT_WAIT_H
#define SUPPORT_WAIT_H

#include "support/fail.h"

#include <stdint.h>

/* A limit for what should happen at once, generous enough for a busy machine. */
enum { PATIENCE_MS = 30000 };

/* The monotonic clock, and a sleep that signals do not shorten. Any thread may call these. */
int64_t now_ms(void);
void sleep_ms(int64_t duration_ms);

/* Evaluates the condition every 10 ms until it holds; fails the test if time runs out first. */
#define WAIT_UNTIL(condition, timeout_ms)                                                          \
    do {                                                                                           \
        const int64_t wait_deadline = now_ms() + (timeout_ms);                                     \
        while (!(condition)) {                                                                     \
            if (now_ms() > wait_deadline)                                                          \
                fail_test("%s:%d: timed out waiting for %s", __FILE__, __LINE__, #condition);      \
            sleep_ms(10);                                                                          \
        }                                                                                          \
    } while (0)

#endif
