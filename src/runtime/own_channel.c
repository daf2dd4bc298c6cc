#include "runtime/own_channel.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "message/wire.h"

#include <poll.h>
#include <sys/time.h>

/* While messages wait, the connection is still read this often, for replies and for a close. */
#define READ_MS 5

/* A queue with messages sends a new consumer its first one sooner than this. */
#define FIRST_DELIVERY_MS 250

/* Forgets the tags of the channel before. */
static void adopt_channel(rmqr_consumer *consumer, amqp_channel_t number) {
    rmqr_consuming_begin_turn(&consumer->consuming);
    consumer->leftovers = LEFTOVERS_OLD;
    consumer->no_ack = (rmqr_no_ack){0};
    consumer->consuming.first_ack = 0;
    rmqr_own_inbox(consumer)->channel.number = number;
    rmqr_core_attached(rmqr_own_inbox(consumer));
    rmqr_consuming_end_turn(&consumer->consuming);
}

/*
 * librabbitmq may still have the closed channel's last deliveries, which the core drops. But if the
 * program has made a request since it subscribed, the new channel's first are there too, and from
 * tag 1 on nothing tells them apart.
 */
static void hear_delivery_after_close(rmqr_consumer *consumer, uint64_t tag) {
    amqp_connection_state_t connection = consumer->consuming.link.connection;
    if (!amqp_frames_enqueued(connection)) {
        if (consumer->leftovers != LEFTOVERS_DOUBTED)
            adopt_channel(consumer, rmqr_own_inbox(consumer)->channel.number);
    } else if ((tag == 1 || consumer->leftovers == LEFTOVERS_REQUEUED) &&
               amqp_get_rpc_reply(connection).reply.id != AMQP_BASIC_RECOVER_OK_METHOD) {
        consumer->leftovers = LEFTOVERS_DOUBTED;
    }
}

static void hear_delivery(rmqr_consumer *consumer, const amqp_basic_deliver_t *delivery) {
    rmqr_consuming *consuming = &consumer->consuming;
    if (rmqr_own_inbox(consumer)->channel.state != RMQR_CHANNEL_OPEN)
        hear_delivery_after_close(consumer, delivery->delivery_tag);
    consuming->own_tag = (amqp_bytes_t){delivery->consumer_tag.len, consumer->tag};
    if (delivery->consumer_tag.len > 0)
        memcpy(consumer->tag, delivery->consumer_tag.bytes, delivery->consumer_tag.len);
}

static bool is_ours(rmqr_consumer *consumer, const amqp_frame_t *frame) {
    const rmqr_consuming *consuming = &consumer->consuming;
    const rmqr_inbox *inbox = rmqr_own_inbox(consumer);
    if (frame->channel != inbox->channel.number)
        return inbox->options->crash_quarantine &&
               frame->channel == consuming->core.suspects.channel.number;
    if (frame->frame_type != AMQP_FRAME_METHOD)
        return consuming->link.arrival.method != 0;
    return rmqr_is_method(frame, AMQP_BASIC_DELIVER_METHOD) ||
           rmqr_is_method(frame, AMQP_CHANNEL_FLOW_OK_METHOD) ||
           (rmqr_is_method(frame, AMQP_BASIC_CANCEL_OK_METHOD) && inbox->channel.awaited > 0);
}

void rmqr_own_pass_to_program(rmqr_consumer *consumer, const amqp_frame_t *frame) {
    if (rmqr_is_method(frame, AMQP_CHANNEL_CLOSE_METHOD) ||
        rmqr_is_method(frame, AMQP_BASIC_CANCEL_METHOD))
        rmqr_consuming_hear_method(consumer, frame->channel, &frame->payload.method);
    else if (rmqr_is_method(frame, AMQP_CONNECTION_CLOSE_METHOD))
        rmqr_consuming_disconnect(&consumer->consuming);
    consumer->frame = *frame;
    consumer->has_frame = true;
}

bool rmqr_own_diverts(void *context, const amqp_frame_t *frame) {
    rmqr_consumer *consumer = context;
    if (is_ours(consumer, frame)) {
        if (rmqr_is_method(frame, AMQP_BASIC_DELIVER_METHOD))
            hear_delivery(consumer, frame->payload.method.decoded);
        return false;
    }
    if (!rmqr_no_ack_recognise(consumer, frame))
        rmqr_own_pass_to_program(consumer, frame);
    return true;
}

void rmqr_own_detach(rmqr_consumer *consumer) {
    rmqr_consuming_disconnect(&consumer->consuming);
    rmqr_link_borrow(&consumer->consuming.link, NULL);
    consumer->consuming.own_tag.len = 0;
}

/* An ack on the wrong connection would lose a message. No login takes less than a millisecond. */
bool rmqr_own_is_attached(rmqr_consumer *consumer, amqp_connection_state_t connection,
                          int64_t now_ms) {
    if (connection != consumer->consuming.link.connection || !consumer->consuming.core.connected)
        return false;
    bool same = now_ms == consumer->checked_ms || rmqr_socket_id(connection) == consumer->socket_id;
    consumer->checked_ms = now_ms;
    return same;
}

static bool asks_for_cancels(amqp_connection_state_t connection) {
    const amqp_field_value_t *capabilities =
        rmqr_table_find(amqp_get_client_properties(connection), "capabilities");
    if (!capabilities || capabilities->kind != AMQP_FIELD_KIND_TABLE)
        return false;
    const amqp_field_value_t *asked =
        rmqr_table_find(&capabilities->value.table, "consumer_cancel_notify");
    return asked && asked->kind == AMQP_FIELD_KIND_BOOLEAN && asked->value.boolean;
}

/* Nothing in AMQP 0-9-1 shows later whether one particular consumer still exists. */
static void warn_of_unheard_cancels(rmqr_consumer *consumer, amqp_connection_state_t connection) {
    if (consumer->warned_of_cancels || asks_for_cancels(connection))
        return;
    consumer->warned_of_cancels = true;
    rmqr_report(rmqr_own_inbox(consumer)->context, RMQR_EVENT_WARNING,
                "if queue '%s' is deleted or its node fails, your consumer will get no more "
                "messages and no error: log in with amqp_login_with_properties and the capability "
                "consumer_cancel_notify",
                rmqr_own_inbox(consumer)->options->queue);
}

static void adopt_connection(rmqr_consumer *consumer, amqp_connection_state_t connection,
                             amqp_channel_t number) {
    rmqr_consuming *consuming = &consumer->consuming;
    const rmqr_options *options = rmqr_own_inbox(consumer)->options;
    rmqr_own_detach(consumer);
    rmqr_link_borrow(&consuming->link, connection);
    warn_of_unheard_cancels(consumer, connection);
    consumer->socket_id = rmqr_socket_id(connection);
    consumer->heartbeat = (rmqr_heartbeat){.connection = connection};
    /* Frames that librabbitmq holds may be from an earlier channel, so that needs the check. */
    consumer->last_reply = amqp_frames_enqueued(connection) ? (amqp_method_t){0}
                                                            : amqp_get_rpc_reply(connection).reply;
    /* Programs count their channels from 1. */
    int most = amqp_get_channel_max(connection) ? amqp_get_channel_max(connection) : UINT16_MAX;
    if (most == 1 && options->crash_quarantine)
        rmqr_error_set(rmqr_link_failure(&consuming->link), RMQR_E_INVALID,
                       "crash suspects need a second channel: log in with a channel_max above 1, "
                       "or switch %s off",
                       RMQR_OPTION(options, "crash_quarantine"));
    rmqr_consuming_enter(consuming, rmqr_now_ms());
    consuming->core.suspects.channel.number = (amqp_channel_t)(most - (most == number));
    rmqr_core_connected(&consuming->core);
    rmqr_consuming_leave(consuming);
}

static bool has_leftovers(const rmqr_consumer *consumer) {
    return amqp_frames_enqueued(consumer->consuming.link.connection) ||
           consumer->leftovers == LEFTOVERS_DOUBTED;
}

void rmqr_own_attach(rmqr_consumer *consumer, amqp_connection_state_t connection,
                     amqp_channel_t number, int64_t now_ms) {
    const rmqr_channel *channel = &rmqr_own_inbox(consumer)->channel;
    bool attached = rmqr_own_is_attached(consumer, connection, now_ms);
    if (!attached)
        adopt_connection(consumer, connection, number);
    if (!attached || channel->number != number ||
        (channel->state != RMQR_CHANNEL_OPEN && !has_leftovers(consumer)))
        adopt_channel(consumer, number);
}

void rmqr_own_read_until(rmqr_consumer *consumer, int64_t deadline_ms) {
    rmqr_consuming_wait(&consumer->consuming, deadline_ms);
    consumer->read_at_ms = rmqr_now_ms() + READ_MS;
}

/* Opening a channel takes requests, and librabbitmq remembers the reply to the last. */
static bool may_have_reopened(const rmqr_consumer *consumer) {
    amqp_rpc_reply_t last = amqp_get_rpc_reply(consumer->consuming.link.connection);
    return last.reply_type == AMQP_RESPONSE_NORMAL && !consumer->no_ack.close_held_until_ms &&
           rmqr_own_inbox(consumer)->channel.state == RMQR_CHANNEL_OPEN &&
           (last.reply.id != consumer->last_reply.id ||
            last.reply.decoded != consumer->last_reply.decoded);
}

/* To a request that went through librabbitmq. */
static void hear_reply(rmqr_consumer *consumer) {
    rmqr_link *link = &consumer->consuming.link;
    amqp_channel_t number = rmqr_own_inbox(consumer)->channel.number;
    amqp_rpc_reply_t last = amqp_get_rpc_reply(link->connection);
    consumer->last_reply = last.reply;
    if (last.reply_type == AMQP_RESPONSE_SERVER_EXCEPTION)
        rmqr_own_diverts(consumer,
                         &(amqp_frame_t){AMQP_FRAME_METHOD,
                                         last.reply.id == AMQP_CHANNEL_CLOSE_METHOD ? number : 0,
                                         {.method = last.reply}});
    else if (last.reply_type != AMQP_RESPONSE_NORMAL)
        rmqr_error_set(&link->error, RMQR_E_CONNECTION, "the connection broke: %s",
                       amqp_error_string2(last.library_error));
}

/* With no heartbeat and no timeout of the program's, librabbitmq would let a stop wait for ever. */
static void request(rmqr_consumer *consumer, amqp_method_number_t id, amqp_method_number_t reply_id,
                    void *method) {
    const rmqr_link *link = &consumer->consuming.link;
    const struct timeval *set = amqp_get_rpc_timeout(link->connection);
    struct timeval programs = set ? *set : (struct timeval){0};
    if (link->deadline_ms) {
        int64_t left_ms = rmqr_max(rmqr_ms_until(link->deadline_ms), 1);
        amqp_set_rpc_timeout(link->connection,
                             &(struct timeval){left_ms / 1000, left_ms % 1000 * 1000});
    }
    amqp_simple_rpc_decoded(link->connection, rmqr_own_inbox(consumer)->channel.number, id,
                            reply_id, method);
    amqp_set_rpc_timeout(link->connection, set ? &programs : NULL);
    hear_reply(consumer);
}

/*
 * Brings in a new channel's first deliveries, whose tags give it away. The request goes through
 * librabbitmq, so that the program's next reply cannot look like the last one.
 */
static void fetch_deliveries(rmqr_consumer *consumer) {
    rmqr_link *link = &consumer->consuming.link;
    if (amqp_get_rpc_reply(link->connection).reply.id == AMQP_BASIC_CONSUME_OK_METHOD &&
        !amqp_data_in_buffer(link->connection))
        (void)poll(&(struct pollfd){.fd = link->socket, .events = POLLIN}, 1, FIRST_DELIVERY_MS);
    request(consumer, AMQP_CHANNEL_FLOW_METHOD, AMQP_CHANNEL_FLOW_OK_METHOD,
            &(amqp_channel_flow_t){.active = true});
}

/* Every delivery before the reply is then void, whichever channel it was for. */
static void requeue_leftovers(rmqr_consumer *consumer) {
    consumer->leftovers = LEFTOVERS_REQUEUED;
    request(consumer, AMQP_BASIC_RECOVER_METHOD, AMQP_BASIC_RECOVER_OK_METHOD,
            &(amqp_basic_recover_t){.requeue = true});
}

bool rmqr_own_is_behind(const rmqr_consumer *consumer) {
    return has_leftovers(consumer) || may_have_reopened(consumer);
}

bool rmqr_own_catch_up(rmqr_consumer *consumer) {
    rmqr_link *link = &consumer->consuming.link;
    while (rmqr_link_ok(link) && rmqr_own_is_behind(consumer)) {
        if (consumer->has_frame)
            return false;
        link->deaf = false; /* these are in memory already */
        if (consumer->leftovers == LEFTOVERS_DOUBTED)
            requeue_leftovers(consumer);
        else if (may_have_reopened(consumer))
            fetch_deliveries(consumer);
        else
            rmqr_own_read_until(consumer, 0);
    }
    return rmqr_link_ok(link);
}
