/* The queues on the broker: their arguments, and declaring them. All on the side channel. */
#ifndef RMQR_TOPOLOGY_TOPOLOGY_H
#define RMQR_TOPOLOGY_TOPOLOGY_H

#include "amqp/link.h"
#include "config/config.h"

/* `table` points into it and into the config. */
typedef struct {
    amqp_table_t table;
    amqp_table_entry_t entries[7];
} rmqr_arguments;

/* What config->queues[queue] is created with. */
void rmqr_queue_arguments(rmqr_arguments *arguments, const rmqr_config *config, size_t queue);

/*
 * While a scan holds a DLQ's letters, its depth reads too low. So the scan also holds an exclusive
 * queue, named as the DLQ plus this, which tells others and vanishes with its connection.
 */
#define RMQR_SCAN_SUFFIX ".scan"

typedef struct {
    uint32_t messages; /* ready ones: a message that a consumer holds is not counted */
    uint32_t consumers;
} rmqr_depth;

/* Creates nothing. RMQR_E_BUSY for another connection's exclusive queue. `depth` may be NULL. */
rmqr_status rmqr_queue_look(rmqr_link *link, const char *name, rmqr_depth *depth,
                            rmqr_error *error);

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

/* How many of config->queues are in use: all, if anyone has needed the lanes' twins. */
size_t rmqr_queues_in_use(rmqr_link *link, const rmqr_config *config);

/* The broker also says "not found" of a queue whose node is down. */
bool rmqr_says_deleted(rmqr_status status, const rmqr_error *refusal);

/*
 * Makes sure of config->queues[queue] and its bindings, and keeps no state. `we_consume` is for a
 * worker's start: it creates a missing main queue, which is otherwise RMQR_E_NOT_FOUND, and refuses
 * an exclusive one. On success, `error` may hold a warning: its text is then not empty.
 */
rmqr_status rmqr_queue_ensure(rmqr_link *link, const rmqr_config *config, size_t queue,
                              bool we_consume, rmqr_error *error);

#endif
