/*
 * A program's consumer that has no_ack set. Its deliveries look like any others, and the only sign
 * is that the broker closes the channel over the very first ack.
 *
 * The broker has forgotten what it sent, so those messages exist only here. Its close is held back
 * from the program while they are handled and copied, unless that work stands still.
 */
#include "runtime/own_channel.h"

#include "base/error.h"
#include "base/text.h"

#include <inttypes.h>

static void hold_close(rmqr_consumer *consumer) {
    consumer->no_ack.close_held_until_ms =
        rmqr_now_ms() + rmqr_own_inbox(consumer)->options->stop_timeout_ms;
}

bool rmqr_no_ack_recognise(rmqr_consumer *consumer, const amqp_frame_t *frame) {
    rmqr_no_ack *no_ack = &consumer->no_ack;
    const rmqr_inbox *inbox = rmqr_own_inbox(consumer);
    uint64_t first_ack = consumer->consuming.first_ack;
    if (first_ack == 0 || no_ack->cause.status || frame->channel != inbox->channel.number ||
        !rmqr_is_method(frame, AMQP_CHANNEL_CLOSE_METHOD))
        return false;
    rmqr_text_format(no_ack->close_text, sizeof no_ack->close_text,
                     "PRECONDITION_FAILED - unknown delivery tag %" PRIu64, first_ack);
    no_ack->close = *(const amqp_channel_close_t *)frame->payload.method.decoded;
    if (!rmqr_bytes_are(no_ack->close.reply_text, no_ack->close_text))
        return false;
    no_ack->close.reply_text = amqp_cstring_bytes(no_ack->close_text);
    rmqr_error_set(&no_ack->cause, RMQR_E_INVALID,
                   "your consumer of queue '%s' seems to have no_ack set, which loses messages: "
                   "pass no_ack false to amqp_basic_consume, and send no acks of your own (the "
                   "broker refused the first ack with %s)",
                   inbox->options->queue, no_ack->close_text);
    rmqr_report(inbox->context, RMQR_EVENT_WARNING, "%s", no_ack->cause.text);
    hold_close(consumer);
    return true;
}

void rmqr_no_ack_note_progress(rmqr_consumer *consumer) {
    if (consumer->no_ack.close_held_until_ms)
        hold_close(consumer);
}

bool rmqr_no_ack_is_over(const rmqr_consumer *consumer) {
    if (!consumer->no_ack.close_held_until_ms)
        return false;
    RMQR_EACH(node, &rmqr_own_inbox(consumer)->channel.unacked) {
        if (rmqr_unacked_at(node)->stage != RMQR_STAGE_SAFE)
            return rmqr_due(rmqr_own_inbox(consumer)->core, consumer->no_ack.close_held_until_ms);
    }
    return true;
}

void rmqr_no_ack_release(rmqr_consumer *consumer) {
    amqp_frame_t frame = {AMQP_FRAME_METHOD,
                          rmqr_own_inbox(consumer)->channel.number,
                          {.method = {AMQP_CHANNEL_CLOSE_METHOD, &consumer->no_ack.close}}};
    consumer->no_ack.close_held_until_ms = 0;
    rmqr_own_pass_to_program(consumer, &frame);
}
