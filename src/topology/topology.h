/* The queues on the broker: their arguments, and declaring them. All on the side channel. */
#ifndef RMQR_TOPOLOGY_TOPOLOGY_H
#define RMQR_TOPOLOGY_TOPOLOGY_H

#include "config/config.h"
#include "config/route.h"
#include "topology/depth.h"
#include "topology/lock.h"
#include "topology/shape.h"

typedef enum {
    RMQR_ROLE_MAIN,
    RMQR_ROLE_DLQ,
    RMQR_ROLE_RETRY,
    RMQR_ROLE_SUSPECT,
    RMQR_ROLE_COUNT
} rmqr_role;

/* As rmqr_queue.role has them. */
extern const char *const rmqr_role_names[RMQR_ROLE_COUNT];

rmqr_role rmqr_role_of(const rmqr_config *config, size_t queue);

/* `table` points into it and into the config. */
typedef struct {
    amqp_table_t table;
    amqp_table_entry_t entries[7];
} rmqr_arguments;

/* What config->queues[queue] is created with. */
void rmqr_queue_arguments(rmqr_arguments *arguments, const rmqr_config *config, size_t queue);
/* The same for a DLQ, and for a retry queue. A NULL `key` keeps each message's own. */
void rmqr_dlq_arguments(rmqr_arguments *arguments);
void rmqr_lane_arguments(rmqr_arguments *arguments, int64_t ttl_ms, const char *exchange,
                         const char *key);

/* As rmqr_shape_learn, for config->queues[queue]. A shape that is complete is left as it is. */
rmqr_status rmqr_queue_learn(rmqr_link *link, const rmqr_config *config, size_t queue,
                             rmqr_shape *shape, rmqr_error *error);

/* How a copy gets to config->queues[queue], for a message that the producer sent with that key. */
rmqr_route rmqr_route_to(const rmqr_config *config, size_t queue, amqp_bytes_t producers_key);

/* How many of config->queues are in use: all, if anyone has needed the lanes' twins. */
size_t rmqr_queues_in_use(rmqr_link *link, const rmqr_config *config);

typedef struct {
    rmqr_error warning; /* unless its text is empty */
    rmqr_shape shape;   /* complete if a declare has proved it */
} rmqr_ensured;

/*
 * Makes sure of config->queues[queue] and its bindings, and waits while it is being pruned.
 * `we_consume` is for a worker's start: it creates a missing main queue, which is otherwise
 * RMQR_E_NOT_FOUND, and refuses an exclusive one.
 */
rmqr_status rmqr_queue_ensure(rmqr_link *link, const rmqr_config *config, size_t queue,
                              bool we_consume, rmqr_ensured *ensured, rmqr_error *error);
/* The same for each of the lanes. */
rmqr_status rmqr_lanes_ensure(rmqr_link *link, const rmqr_config *config, rmqr_error *error);

#endif
