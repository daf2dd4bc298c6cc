/* Time. Deadlines are milliseconds on the monotonic clock. */
#ifndef RMQR_BASE_CLOCK_H
#define RMQR_BASE_CLOCK_H

#include "base/numbers.h"

#include <time.h>

static inline int64_t rmqr_clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline int64_t rmqr_now_ns(void) { return rmqr_clock_ns(CLOCK_MONOTONIC); }
static inline int64_t rmqr_now_ms(void) { return rmqr_now_ns() / 1000000; }
static inline int64_t rmqr_unix_ms(void) { return rmqr_clock_ns(CLOCK_REALTIME) / 1000000; }

/* The time left, as poll() takes it. */
static inline int rmqr_ms_until(int64_t deadline_ms) {
    return (int)rmqr_max(0, rmqr_min(deadline_ms - rmqr_now_ms(), INT32_MAX));
}

#endif
