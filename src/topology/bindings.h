/* The exchanges that lead to each queue. All on the side channel. */
#ifndef RMQR_TOPOLOGY_BINDINGS_H
#define RMQR_TOPOLOGY_BINDINGS_H

#include "amqp/link.h"
#include "config/config.h"

/* It points into the config. */
typedef struct {
    rmqr_queue_binding items[2 + RMQR_MAX_BINDINGS];
    size_t count;
    size_t own_count; /* the library's come first, and the user's after them */
} rmqr_bindings;

void rmqr_bindings_of(rmqr_bindings *bindings, const rmqr_config *config, size_t queue);

/* Binds config->queues[queue], and creates the exchanges that are missing. */
rmqr_status rmqr_bindings_ensure(rmqr_link *link, const rmqr_config *config, size_t queue,
                                 rmqr_error *error);

/*
 * AMQP cannot show a binding, but an auto-delete exchange goes with its last one. So this binds the
 * main queue to such an exchange, which is named after the queue's other bindings.
 */
rmqr_status rmqr_bindings_watch(rmqr_link *link, const rmqr_config *config);
/* True if the main queue has been deleted since then. It writes nothing. */
bool rmqr_bindings_are_gone(rmqr_link *link, const rmqr_config *config);

rmqr_status rmqr_queue_bind(rmqr_link *link, const char *queue, const char *exchange,
                            const char *routing_key, rmqr_error *error);

/* Makes sure that the exchange named `queue` plus RMQR_RETURN_SUFFIX leads to `queue`. */
rmqr_status rmqr_return_route_ensure(rmqr_link *link, const char *queue, rmqr_error *error);

/* Durable. With a NULL `type` it only looks, and creates nothing. */
rmqr_status rmqr_exchange_declare(rmqr_link *link, const char *name, const char *type,
                                  rmqr_error *error);

#endif
