/*
 * How a worker or engine keeps its retry queues from being pruned.
 *
 * A quorum queue cannot be deleted "if empty", and the broker confirms a copy whose queue is being
 * deleted. So each side first shows itself and then looks for the other: the connection that
 * publishes copies names its retry queues when it logs in, and a prune marks a retry queue with
 * consumers before it reads the list of connections. One of the two always sees the other.
 */
#ifndef RMQR_TOPOLOGY_CLAIM_H
#define RMQR_TOPOLOGY_CLAIM_H

#include "amqp/link.h"
#include "config/config.h"

/* More than a shovel or a reader of waiting retries has, so that these hold nobody up. */
#define RMQR_PRUNE_CONSUMERS 7

/*
 * The text of the client property, with a line for each main queue: "TTL,TTL,... NAME". It starts
 * zeroed, and is small because the login must fit a frame of 4,096 bytes.
 */
typedef struct {
    char text[2048];
} rmqr_claim;

/* A claim that has no more room becomes "*", which keeps all retry queues of the vhost. */
void rmqr_claim_add(rmqr_claim *claim, const rmqr_config *config);

/*
 * Waits while a prune has marked that retry queue. RMQR_E_NOT_FOUND if the queue is gone, and
 * RMQR_E_BUSY after a minute. For after each login with a claim, and before the first copy.
 */
rmqr_status rmqr_claim_await_prune(rmqr_link *link, const char *queue, rmqr_error *error);

#endif
