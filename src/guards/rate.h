/* A limit on handler starts in a second. They are evenly spaced, and not let go in bursts. */
#ifndef RMQR_GUARDS_RATE_H
#define RMQR_GUARDS_RATE_H

#include "guards/hold.h"

/* Starts that came late are made up for within this time. It is all the burst that there is. */
#define RMQR_RATE_CATCH_UP_MS 50

/* One for each queue, and one for all of a worker's queues. */
typedef struct {
    double per_second; /* 0 for no limit; the driver may set this at any time */
    double last_ms;    /* when the last start was due */
    uint64_t starts;
} rmqr_rate;

static inline double rmqr_rate_next_ms(const rmqr_rate *rate) {
    return rate->starts > 0 ? rate->last_ms + 1000 / rate->per_second : 0;
}

/* When the next start may be; 0 if there is no limit. */
static inline int64_t rmqr_rate_due_ms(const rmqr_rate *rate) {
    return rate->per_second > 0 ? (int64_t)rmqr_rate_next_ms(rate) : 0;
}

static inline void rmqr_rate_started(rmqr_rate *rate, int64_t now_ms) {
    if (rate->per_second == 0)
        return;
    double next_ms = rmqr_rate_next_ms(rate);
    double earliest_ms = (double)(now_ms - RMQR_RATE_CATCH_UP_MS + 1);
    rate->last_ms = next_ms > earliest_ms ? next_ms : earliest_ms;
    rate->starts++;
}

#endif
