/* A stop finishes what was prefetched, as far as that leaves a margin before its deadline. */
#ifndef RMQR_GUARDS_STOP_H
#define RMQR_GUARDS_STOP_H

#include "guards/hold.h"

typedef struct {
    int64_t at_ms; /* when it was asked for, or RMQR_NEVER; the driver sets this */
    int64_t timeout_ms;
} rmqr_stop;

static inline rmqr_hold rmqr_stop_ask(const rmqr_stop *stop, int64_t longest_run_ms,
                                      int64_t now_ms) {
    int64_t ends_at_ms = now_ms + longest_run_ms * 3 / 2;
    return rmqr_hold_if(ends_at_ms - stop->timeout_ms * 3 / 4 > stop->at_ms, RMQR_HOLD_STOPPING);
}

#endif
