/*
 * Recognising a program's consumer that has no_ack set. Its deliveries look like any others, and
 * the only sign is that the broker closes the channel over the very first ack.
 */
#ifndef RMQR_RUNTIME_NO_ACK_H
#define RMQR_RUNTIME_NO_ACK_H

#include "core/core.h"

/* Zeroed for each channel. */
typedef struct {
    uint64_t first_ack; /* its tag; 0 until it is sent */
    rmqr_error cause;   /* set once the broker has refused it */

    /* A copy of that refusal, which outlasts librabbitmq's buffers. */
    amqp_channel_close_t close;
    char close_text[RMQR_NAME_SIZE];
} rmqr_no_ack;

/* Looks for the channel's first ack among actions that are about to be sent. */
void rmqr_no_ack_watch(rmqr_no_ack *no_ack, const rmqr_channel *channel, const rmqr_action *actions,
                       size_t count);

/* True if this frame is the refusal of that ack. */
bool rmqr_no_ack_recognise(rmqr_no_ack *no_ack, const rmqr_channel *channel,
                           const amqp_frame_t *frame);

#endif
