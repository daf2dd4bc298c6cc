/* A message that the user addresses: a follow-up, or what a publisher is given. */
#ifndef RMQR_CORE_OUTBOX_OUTGOING_H
#define RMQR_CORE_OUTBOX_OUTGOING_H

#include "message/draft.h"
#include "message/wire.h"

/* What is left for its properties of the frame that RabbitMQ allows by default. */
#define RMQR_OUTGOING_BUDGET (131072 - RMQR_HEADER_FRAME_OVERHEAD - RMQR_QUEUE_MARGIN)

/* What the header BCC is called while an unroutable follow-up is in the DLQ. */
#define RMQR_KEPT_BCC "x-original-bcc"

/* It borrows the arguments, and is persistent unless `properties`, which may be NULL, say not. */
rmqr_content rmqr_outgoing(const char *exchange, const char *routing_key,
                           const amqp_basic_properties_t *properties, amqp_bytes_t body);

bool rmqr_is_expiration(amqp_bytes_t text);

/* Why no broker would ever take it, or NULL. */
const char *rmqr_outgoing_fault(const rmqr_content *outgoing);

#endif
