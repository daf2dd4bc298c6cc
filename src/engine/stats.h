/* An engine's counters and its histogram of handler times. Any thread may write or read them. */
#ifndef RMQR_ENGINE_STATS_H
#define RMQR_ENGINE_STATS_H

#include "rmqretry.h"

#include <stdatomic.h>

#define RMQR_COUNTER_COUNT (RMQR_COUNT_QUEUES_VANISHED + 1)
#define RMQR_TIME_BOUND_COUNT 14

/* The upper bounds of the buckets. One more bucket takes the rest. */
extern const int64_t rmqr_time_bounds_ns[RMQR_TIME_BOUND_COUNT];

typedef struct {
    _Atomic uint64_t counters[RMQR_COUNTER_COUNT];
    _Atomic uint64_t handler_runs[RMQR_TIME_BOUND_COUNT + 1]; /* not cumulative */
    _Atomic uint64_t handler_ns;
} rmqr_stats;

static inline void rmqr_stats_add(rmqr_stats *stats, rmqr_counter counter, int change) {
    atomic_fetch_add_explicit(&stats->counters[counter], (uint64_t)change, memory_order_relaxed);
}

static inline void rmqr_stats_set(rmqr_stats *stats, rmqr_counter counter, bool value) {
    atomic_store_explicit(&stats->counters[counter], value, memory_order_relaxed);
}

void rmqr_stats_time_handler(rmqr_stats *stats, int64_t elapsed_ns);

#endif
