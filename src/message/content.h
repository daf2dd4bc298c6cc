/* A message as the broker delivered it, in memory of our own. */
#ifndef RMQR_MESSAGE_CONTENT_H
#define RMQR_MESSAGE_CONTENT_H

#include "rmqretry.h"

#include <stdatomic.h>

typedef struct {
    amqp_basic_properties_t properties;
    amqp_bytes_t body;
    amqp_bytes_t exchange;
    amqp_bytes_t routing_key;
    int64_t seen_at_ms;    /* since 1970; noted only for a message that has an expiration */
    atomic_int references; /* a copy that is on the wire can outlive its message */
} rmqr_content;

/*
 * A deep copy in one allocation, or NULL. If source->body.bytes is NULL, the body is left for the
 * caller to fill. Unlike librabbitmq's own clone, it accepts a header with an empty name.
 */
rmqr_content *rmqr_content_clone(const rmqr_content *source);
rmqr_content *rmqr_content_retain(rmqr_content *content);
/* Accepts NULL. */
void rmqr_content_release(rmqr_content *content);

#endif
