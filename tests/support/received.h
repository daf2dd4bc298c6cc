/* Taking messages off a queue. It reads frames itself, because librabbitmq's message calls fail
 * on an empty header key. */
#ifndef SUPPORT_RECEIVED_H
#define SUPPORT_RECEIVED_H

#include "support/client.h"

/* Owns all that it points to, and outlives its client. */
typedef struct {
    amqp_basic_properties_t properties;
    amqp_table_t headers; /* empty if there are none */
    amqp_bytes_t body;    /* followed by a NUL */
    const char *exchange;
    const char *routing_key;
    bool redelivered;
    size_t properties_size; /* as encoded on the wire */
    amqp_pool_t pool;
} received;

/* Removes the queue's first message; NULL if it is empty. */
received *client_try_get(test_client *client, const char *queue);

/* Waits for the queue to exist and hold a message, then removes it. */
received *client_get(test_client *client, const char *queue, int64_t timeout_ms);

/* A string header as a C string that the message owns. For other types see table.h. */
const char *received_text(received *message, const char *header);

/* Takes NULL. */
void received_free(received *message);

#endif
