/*
 * Keeping our queues alive under a policy with `expires`, which AMQP does not show.
 *
 * An empty queue, the sentinel, is never renewed, and ours are renewed a few seconds after it is
 * created. Under any `expires` it therefore goes first, and then all of this is repeated. Where
 * there is no such policy, it happens once in the queues' life.
 */
#ifndef RMQR_TOPOLOGY_EXPIRY_H
#define RMQR_TOPOLOGY_EXPIRY_H

#include "topology/setup.h"

/* In each phase but the first, the queues are renewed one after the other. */
typedef enum {
    RMQR_EXPIRY_WATCHING,
    RMQR_EXPIRY_RESCUING, /* the sentinel has expired, and our queues are about to */
    RMQR_EXPIRY_LEADING,  /* the new sentinel has had its lead */
    RMQR_EXPIRY_TOUCHING  /* only where that takes no message */
} rmqr_expiry_phase;

/* Starts zeroed. */
typedef struct {
    rmqr_expiry_phase phase;
    int64_t step_at_ms;
    size_t next_queue;
    bool repeats; /* the first try at that queue was cut short */
    int64_t touch_at_ms;
    bool was_settled; /* the sentinel has been seen with its lead */
    bool has_no_marker;
    char lock[RMQR_NAME_SIZE]; /* empty unless we hold it */
    bool warned_of_policy, warned_of_sentinel, warned_of_renewal;
} rmqr_expiry;

/* As rmqr_upkeep_tend. */
int64_t rmqr_expiry_tend(rmqr_expiry *expiry, rmqr_setup *setup, rmqr_link *link);

#endif
