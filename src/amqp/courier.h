/* Taking and publishing one message at a time on a link's side channel, and waiting for each. */
#ifndef RMQR_AMQP_COURIER_H
#define RMQR_AMQP_COURIER_H

#include "amqp/pipeline.h"

typedef struct {
    rmqr_link *link;
    rmqr_arrival taken; /* by the last get; its content is NULL if that found none */

    /* The rest is private. */
    rmqr_pipeline pipeline;
    bool confirming; /* the side channel is in confirm mode */
    rmqr_confirm confirm;
} rmqr_courier;

/* Until the end, it hears the link's side channel. */
void rmqr_courier_begin(rmqr_courier *courier, rmqr_link *link);
/* Leaves the channel fresh, so the broker takes back a message that was not settled. */
void rmqr_courier_end(rmqr_courier *courier);

/* Closes the channel. Call it after a refusal too, which has ended the confirm mode. */
void rmqr_courier_reset(rmqr_courier *courier);

/* An empty queue is no failure. */
rmqr_status rmqr_courier_get(rmqr_courier *courier, const char *queue, rmqr_error *error);

/* For the message that was taken. A nack requeues it. */
void rmqr_courier_ack(rmqr_courier *courier);
void rmqr_courier_nack(rmqr_courier *courier);
void rmqr_courier_reject(rmqr_courier *courier, bool requeue);

/* RMQR_UNCONFIRMED if the link fails or is blocked, or the broker closes the channel. */
rmqr_confirm rmqr_courier_publish(rmqr_courier *courier, rmqr_publication *publication,
                                  const amqp_basic_properties_t *properties);

#endif
