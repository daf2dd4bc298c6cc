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

/* Zeroed for each channel: see no_ack.c. */
typedef struct {
    rmqr_error cause; /* set once the broker has refused the first ack */
    /* A copy of that refusal, which outlasts librabbitmq's buffers. */
    amqp_channel_close_t close;
    char close_text[RMQR_NAME_SIZE];
    int64_t close_held_until_ms; /* 0 unless it is being held back from the program */
} rmqr_no_ack;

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

void rmqr_own_pass_to_program(rmqr_consumer *consumer, const amqp_frame_t *frame);

/* no_ack.c */

/* True if this frame is the refusal of the first ack, which is then held back. */
bool rmqr_no_ack_recognise(rmqr_consumer *consumer, const amqp_frame_t *frame);
/* After a handler has run: holds it back for longer. */
void rmqr_no_ack_note_progress(rmqr_consumer *consumer);
/* Under the lock: true if it is time to pass that refusal on. */
bool rmqr_no_ack_is_over(const rmqr_consumer *consumer);
void rmqr_no_ack_release(rmqr_consumer *consumer);

#endif
