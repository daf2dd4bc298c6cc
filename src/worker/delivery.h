/* A message that the worker has taken from the broker. */
#ifndef RMQR_WORKER_DELIVERY_H
#define RMQR_WORKER_DELIVERY_H

#include "engine/message.h"

typedef struct {
    rmqr_message message; /* first, so that freeing it frees the delivery */
    rmqr_list unacked;    /* its place among all that await an ack */
    uint64_t tag;
    uint32_t consumer;
    bool in_pool;
    bool stale;   /* its channel closed while a handler had it, and the tag died with that */
    bool suspect; /* from the suspect queue */
    bool probe;   /* the open breaker's */
    bool spared;  /* it failed in an outage, and spends no retry */
    bool striking;
    bool safe;
} rmqr_delivery;

static inline rmqr_delivery *rmqr_delivery_at(rmqr_list *node) {
    return RMQR_ITEM(node, rmqr_delivery, message.node);
}

#endif
