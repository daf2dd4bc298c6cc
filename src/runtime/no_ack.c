#include "runtime/no_ack.h"

#include "base/error.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>

void rmqr_no_ack_watch(rmqr_no_ack *no_ack, const rmqr_channel *channel, const rmqr_action *actions,
                       size_t count) {
    for (size_t i = 0; i < count && no_ack->first_ack == 0; i++)
        if (actions[i].kind == RMQR_DO_ACK && actions[i].channel == channel)
            no_ack->first_ack = actions[i].tag;
}

bool rmqr_no_ack_recognise(rmqr_no_ack *no_ack, const rmqr_channel *channel,
                           const amqp_frame_t *frame) {
    if (no_ack->first_ack == 0 || no_ack->cause.status || frame->channel != channel->number ||
        frame->frame_type != AMQP_FRAME_METHOD ||
        frame->payload.method.id != AMQP_CHANNEL_CLOSE_METHOD)
        return false;
    const amqp_channel_close_t *close = frame->payload.method.decoded;
    (void)snprintf(no_ack->close_text, sizeof no_ack->close_text,
                   "PRECONDITION_FAILED - unknown delivery tag %" PRIu64, no_ack->first_ack);
    no_ack->close = *close;
    no_ack->close.reply_text = amqp_cstring_bytes(no_ack->close_text);
    if (!rmqr_bytes_equal(close->reply_text, no_ack->close.reply_text))
        return false;
    rmqr_error_set(&no_ack->cause, RMQR_E_INVALID,
                   "your consumer of queue '%s' seems to have no_ack set, which loses messages: "
                   "pass no_ack false to amqp_basic_consume, and send no acks of your own (the "
                   "broker refused the first ack with %s)",
                   channel->inbox->options->queue, no_ack->close_text);
    return true;
}
