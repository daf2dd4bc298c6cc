/* What a running worker or engine does for its queues between copies. */
#ifndef RMQR_TOPOLOGY_UPKEEP_H
#define RMQR_TOPOLOGY_UPKEEP_H

#include "topology/expiry.h"

/* Starts zeroed. */
typedef struct {
    int64_t look_at_ms;
    int64_t search_at_ms; /* for queues that were missing */
    size_t turn;
    size_t other; /* the last looked at, of the queues after the DLQ */
    bool bound;   /* the main queue's bindings were in place at the last look */
    bool watched; /* the broker will show us when they go */
    rmqr_expiry expiry;
} rmqr_upkeep;

/*
 * Takes one short step if any is due, and returns when to call it again. Call it only after the
 * set-up has started, and while the link is sound, is not blocked and has no half-sent message.
 */
int64_t rmqr_upkeep_tend(rmqr_upkeep *upkeep, rmqr_setup *setup, rmqr_link *link);

#endif
