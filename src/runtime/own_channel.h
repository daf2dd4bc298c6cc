/*
 * Following the program's own connection and channel, for rmqr_consume.
 *
 * The program can replace its connection between two calls, and its channel in a handler too. Tags
 * then start again, and an old one would ack another message. So the core takes no step until
 * rmqr_own_attach has recognised the connection, and rmqr_own_catch_up the channel.
 */
#ifndef RMQR_RUNTIME_OWN_CHANNEL_H
#define RMQR_RUNTIME_OWN_CHANNEL_H

#include "runtime/consuming.h"
#include "runtime/handler.h"
#include "runtime/no_ack.h"

struct rmqr_consumer {
    rmqr_consuming consuming;
    uint64_t socket_id;
    int64_t checked_ms, read_at_ms;
    amqp_method_t last_reply; /* that librabbitmq had had, when the channel was last known */
    /* Whether dropped deliveries may be the new channel's, and so must go back to the queue. */
    enum { LEFTOVERS_OLD, LEFTOVERS_DOUBTED, LEFTOVERS_REQUEUED } leftovers;
    rmqr_heartbeat heartbeat;
    char tag[RMQR_NAME_SIZE];
    bool has_frame; /* for the program */
    amqp_frame_t frame;
    bool warned_of_cancels;
    rmqr_no_ack no_ack;
    int64_t close_held_until_ms; /* 0 unless the broker's close is being held back */
};

static inline rmqr_inbox *rmqr_own_inbox(const rmqr_consumer *consumer) {
    return consumer->consuming.core.inboxes;
}

static inline bool rmqr_is_method(const amqp_frame_t *frame, amqp_method_number_t id) {
    return frame->frame_type == AMQP_FRAME_METHOD && frame->payload.method.id == id;
}

void rmqr_own_attach(rmqr_consumer *consumer, amqp_connection_state_t connection,
                     amqp_channel_t number, int64_t now_ms);
bool rmqr_own_is_attached(rmqr_consumer *consumer, amqp_connection_state_t connection,
                          int64_t now_ms);
void rmqr_own_detach(rmqr_consumer *consumer);

/* True if the program may have opened another channel since the last step. */
bool rmqr_own_is_behind(const rmqr_consumer *consumer);
/* True if the core may take a step. If not, the link has failed or a frame is for the program. */
bool rmqr_own_catch_up(rmqr_consumer *consumer);

void rmqr_own_read_until(rmqr_consumer *consumer, int64_t deadline_ms);
/* The link's callback: true for a frame that is the program's, and not the core's. */
bool rmqr_own_diverts(void *context, const amqp_frame_t *frame);

/* Holds back the broker's close of a no_ack consumer's channel, and then passes it on. */
void rmqr_own_hold_close(rmqr_consumer *consumer);
void rmqr_own_release_close(rmqr_consumer *consumer);

#endif
