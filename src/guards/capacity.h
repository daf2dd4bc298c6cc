/* How many messages may be running at once: one for each thread, or as many as may be kept. */
#ifndef RMQR_GUARDS_CAPACITY_H
#define RMQR_GUARDS_CAPACITY_H

#include "guards/hold.h"
#include "rmqretry.h"

typedef struct {
    int threads, max_kept;
    bool keeps;  /* the handler has kept a message */
    int running; /* on a thread, or kept */
    /* What has timed out still holds its thread, or if it was kept, its memory. */
    int late_handlers, late_kept;
} rmqr_capacity;

static inline int rmqr_capacity_most(const rmqr_capacity *capacity) {
    return (int)rmqr_max(capacity->threads, capacity->keeps ? capacity->max_kept : 0);
}

/* The messages that the program still has, in time or late. */
static inline int rmqr_capacity_in_use(const rmqr_capacity *capacity) {
    return capacity->running + capacity->late_handlers + capacity->late_kept;
}

static inline rmqr_hold rmqr_capacity_ask(const rmqr_capacity *capacity) {
    if (capacity->late_handlers >= capacity->threads + RMQR_MAX_HUNG_THREADS ||
        capacity->late_kept >= capacity->max_kept + RMQR_MAX_HUNG_THREADS)
        return (rmqr_hold){RMQR_HOLD_NO_THREADS, RMQR_NEVER};
    return rmqr_hold_if(capacity->running >= rmqr_capacity_most(capacity),
                        capacity->keeps ? RMQR_HOLD_KEPT : RMQR_HOLD_BUSY);
}

#endif
