/* The queues on the broker: their arguments, and declaring them. All on the side channel. */
#ifndef RMQR_TOPOLOGY_TOPOLOGY_H
#define RMQR_TOPOLOGY_TOPOLOGY_H

#include "config/config.h"
#include "topology/depth.h"
#include "topology/lock.h"

/* `table` points into it and into the config. */
typedef struct {
    amqp_table_t table;
    amqp_table_entry_t entries[7];
} rmqr_arguments;

/* What config->queues[queue] is created with. */
void rmqr_queue_arguments(rmqr_arguments *arguments, const rmqr_config *config, size_t queue);

/* How many of config->queues are in use: all, if anyone has needed the lanes' twins. */
size_t rmqr_queues_in_use(rmqr_link *link, const rmqr_config *config);

/*
 * Makes sure of config->queues[queue] and its bindings, and keeps no state. `we_consume` is for a
 * worker's start: it creates a missing main queue, which is otherwise RMQR_E_NOT_FOUND, and refuses
 * an exclusive one. On success, `error` may hold a warning: its text is then not empty.
 */
rmqr_status rmqr_queue_ensure(rmqr_link *link, const rmqr_config *config, size_t queue,
                              bool we_consume, rmqr_error *error);

#endif
