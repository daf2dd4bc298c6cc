/*
 * What a running worker or engine does for its queues between copies: it notices those that are
 * gone, and keeps them alive under a policy with `expires`.
 */
#ifndef RMQR_TOPOLOGY_UPKEEP_H
#define RMQR_TOPOLOGY_UPKEEP_H

#include "topology/setup.h"

/* In each phase but the first, the queues are renewed one after the other. */
typedef enum {
    RMQR_EXPIRY_WATCHING,
    RMQR_EXPIRY_RESCUING, /* the sentinel has expired, and our queues are about to */
    RMQR_EXPIRY_LEADING,  /* the new sentinel has had its lead */
    RMQR_EXPIRY_TOUCHING  /* only where that takes no message */
} rmqr_expiry_phase;

typedef struct {
    rmqr_expiry_phase phase;
    int64_t step_at_ms;
    size_t next_queue;
    bool repeats; /* the first try at that queue was cut short */
    int64_t touch_at_ms;
    bool was_settled; /* the sentinel has been seen with its lead */
    bool has_no_marker;
    rmqr_queue_lock lock;
    bool warned_of_policy, warned_of_sentinel, warned_of_renewal;
} rmqr_expiry;

/* Starts zeroed. */
typedef struct {
    int64_t look_at_ms;
    size_t turn;
    size_t other; /* the last looked at, of the queues after the DLQ */
    bool bound;   /* the main queue's bindings were in place at the last look */
    bool watched; /* the broker will show us when they go */
    rmqr_expiry expiry;
} rmqr_upkeep;

/*
 * Each takes one short step if any is due, and returns when to call it again. Call it only after
 * the set-up has started, and while the link is sound, is not blocked and has no half-sent message.
 */
int64_t rmqr_upkeep_tend(rmqr_upkeep *upkeep, rmqr_setup *setup, rmqr_link *link);
int64_t rmqr_expiry_tend(rmqr_expiry *expiry, rmqr_setup *setup, rmqr_link *link);

/*
 * Restarts the `expires` timer of config->queues[queue], if it is on the roster. From RabbitMQ 4, a
 * quorum queue that holds messages is renewed only if `may_take`. An alarm can leave the link
 * blocked, with nothing taken.
 */
rmqr_status rmqr_renew(rmqr_setup *setup, rmqr_link *link, size_t queue, bool may_take,
                       rmqr_error *error);

#endif
