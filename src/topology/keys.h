/*
 * Whether retries and replays must keep the producer's routing key.
 *
 * A queue with a dead-letter exchange and no dead-letter routing key passes a message on with the
 * key that it came with. If we have put the queue's name there, the site's bindings do not match,
 * and the broker drops the message.
 */
#ifndef RMQR_TOPOLOGY_KEYS_H
#define RMQR_TOPOLOGY_KEYS_H

#include "topology/topology.h"

/* No I/O. True if the arguments say so, whatever the type of the dead-letter exchange. */
bool rmqr_shape_passes_key_on(const rmqr_shape *shape);

/* The same, unless that exchange is a fanout, which reads no key. On the side channel. */
bool rmqr_shape_needs_routing_key(rmqr_link *link, const rmqr_shape *shape);

/* The same for a queue of unknown shape. False if its arguments cannot be learned. */
bool rmqr_needs_routing_key(rmqr_link *link, const char *queue);

/* True if a worker with these options keeps the key by itself, where it sees the need. */
static inline bool rmqr_may_choose_to_keep_key(const rmqr_options *options) {
    return !options->keep_routing_key_given && options->declare && !*options->retry_queue;
}

/* The config that keeps the key, for the caller to free. NULL, with an error, if there is none. */
rmqr_config *rmqr_keyed_config_new(const rmqr_config *plain, rmqr_error *error);

/* Declares its retry queues and exchanges. RMQR_E_NOT_FOUND if the key is not needed after all. */
rmqr_status rmqr_keyed_route_open(rmqr_link *link, const rmqr_config *keyed,
                                  const rmqr_shape *main_shape, rmqr_error *error);

/* What to do about a main queue that needs the key, and does not get it. */
void rmqr_advise_on_key(const rmqr_options *options, char *advice, size_t size);

#endif
