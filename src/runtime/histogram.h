/* How long a queue's handler has run. */
#ifndef RMQR_RUNTIME_HISTOGRAM_H
#define RMQR_RUNTIME_HISTOGRAM_H

#include <stdatomic.h>
#include <stdint.h>

#define RMQR_TIME_BOUND_COUNT 14

/* The upper bounds of the buckets. One more bucket takes the rest. */
extern const int64_t rmqr_time_bounds_ns[RMQR_TIME_BOUND_COUNT];

/* Any thread may write or read it. */
typedef struct {
    _Atomic uint64_t runs[RMQR_TIME_BOUND_COUNT + 1]; /* not cumulative */
    _Atomic uint64_t total_ns;
} rmqr_histogram;

void rmqr_histogram_add(rmqr_histogram *times, int64_t elapsed_ns);

#endif
