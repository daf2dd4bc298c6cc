#include "runtime/histogram.h"

#include <stddef.h>

#define MS ((int64_t)1000000)

const int64_t rmqr_time_bounds_ns[RMQR_TIME_BOUND_COUNT] = {
    1 * MS,   5 * MS,    10 * MS,   25 * MS,   50 * MS,    100 * MS,   250 * MS,
    500 * MS, 1000 * MS, 2500 * MS, 5000 * MS, 10000 * MS, 60000 * MS, 300000 * MS,
};

void rmqr_histogram_add(rmqr_histogram *times, int64_t elapsed_ns) {
    size_t bucket = 0;
    while (bucket < RMQR_TIME_BOUND_COUNT && elapsed_ns > rmqr_time_bounds_ns[bucket])
        bucket++;
    atomic_fetch_add_explicit(&times->runs[bucket], 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&times->total_ns, (uint64_t)elapsed_ns, memory_order_relaxed);
}
