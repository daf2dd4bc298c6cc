/* How to publish a copy. It points into the config, and into the routing key that was given. */
#ifndef RMQR_CONFIG_ROUTE_H
#define RMQR_CONFIG_ROUTE_H

#include "rmqretry.h"

typedef struct {
    bool repair_first; /* nothing else is set: declare the queues again, and then ask again */
    const char *fault; /* if not NULL, refuse the copy with this, and repair in a while */
    const char *queue;
    amqp_bytes_t exchange;
    amqp_bytes_t routing_key;
    bool lowers_priority; /* for rmqr_record.lanes_have_priorities */
} rmqr_route;

#endif
