/* Single requests about a queue, and above all how much it holds. All on the side channel. */
#ifndef RMQR_TOPOLOGY_DEPTH_H
#define RMQR_TOPOLOGY_DEPTH_H

#include "amqp/link.h"

typedef struct {
    uint32_t messages; /* ready ones: a message that a consumer holds is not counted */
    uint32_t consumers;
} rmqr_depth;

/*
 * Creates nothing. RMQR_E_BUSY for another connection's exclusive queue. Each refusal, also that of
 * a missing queue, is an error in the broker's log. `depth` may be NULL. A busy quorum queue is
 * called empty.
 */
rmqr_status rmqr_queue_look(rmqr_link *link, const char *name, rmqr_depth *depth,
                            rmqr_error *error);
/* On another channel, so that the answer comes after its deliveries. */
rmqr_status rmqr_queue_look_on(rmqr_link *link, amqp_channel_t channel, const char *name,
                               rmqr_depth *depth, rmqr_error *error);

/*
 * The same for a depth that will be believed. RMQR_E_TIMEOUT, with the link still sound, if the
 * queue stays too busy to give one.
 */
rmqr_status rmqr_queue_count(rmqr_link *link, const char *name, rmqr_depth *depth,
                             rmqr_error *error);

/*
 * The same for consumers that will be believed: a worker's upkeep is one for a moment. A link with
 * a deadline has no time to wait for that one to go.
 */
rmqr_status rmqr_queue_count_settled(rmqr_link *link, const char *name, rmqr_depth *depth,
                                     rmqr_error *error);

/*
 * A quorum queue with no leader is counted as having no messages and no consumers. If `depth` has
 * just been counted so, this asks the queue for a message, which only a leader can answer. With no
 * answer the link fails. RMQR_E_ACCESS, with the link sound, if the user may not read the queue.
 *
 * A message that has come since the count is put back and added to `depth`. That is a delivery, so
 * never use this on a main queue or a suspect queue, where a delivery is taken for a crash.
 */
rmqr_status rmqr_queue_prove_depth(rmqr_link *link, const char *name, rmqr_depth *depth,
                                   rmqr_error *error);

/* A durable one. */
rmqr_status rmqr_queue_declare(rmqr_link *link, const char *name, amqp_table_t arguments,
                               rmqr_error *error);
/* With whatever it holds. */
rmqr_status rmqr_queue_delete(rmqr_link *link, const char *name, rmqr_error *error);

/* The broker also says "not found" of a queue whose node is down. */
bool rmqr_says_deleted(rmqr_status status, const rmqr_error *refusal);

#endif
