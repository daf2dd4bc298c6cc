/*
 * rmqr_consume: the core on the program's own connection, channel and thread.
 *
 * The program can replace its connection between two calls, and its channel in a handler too. Tags
 * then start again, and an old one would ack another message. So the core takes no step until
 * `attach` has recognised the connection, and `catch_up` the channel.
 */
#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "message/wire.h"
#include "runtime/consuming.h"
#include "runtime/handler.h"
#include "runtime/no_ack.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/time.h>

/* While messages wait, the connection is still read this often, for replies and for a close. */
#define READ_MS 5

/* A queue with messages sends a new consumer its first one sooner than this. */
#define FIRST_DELIVERY_MS 250

/* How long past the stop timeout the broker may take over its last reply. */
#define GOODBYE_MS 1000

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

static rmqr_inbox *inbox_of(const rmqr_consumer *consumer) {
    return consumer->consuming.core.inboxes;
}

static bool is_method(const amqp_frame_t *frame, amqp_method_number_t id) {
    return frame->frame_type == AMQP_FRAME_METHOD && frame->payload.method.id == id;
}

/* Forgets the tags of the channel before. */
static void adopt_channel(rmqr_consumer *consumer, amqp_channel_t number) {
    rmqr_consuming_begin_turn(&consumer->consuming);
    consumer->leftovers = LEFTOVERS_OLD;
    consumer->no_ack = (rmqr_no_ack){0};
    consumer->close_held_until_ms = 0;
    inbox_of(consumer)->channel.number = number;
    rmqr_core_attached(inbox_of(consumer));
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
            adopt_channel(consumer, inbox_of(consumer)->channel.number);
    } else if ((tag == 1 || consumer->leftovers == LEFTOVERS_REQUEUED) &&
               amqp_get_rpc_reply(connection).reply.id != AMQP_BASIC_RECOVER_OK_METHOD) {
        consumer->leftovers = LEFTOVERS_DOUBTED;
    }
}

static void hear_delivery(rmqr_consumer *consumer, const amqp_basic_deliver_t *delivery) {
    rmqr_consuming *consuming = &consumer->consuming;
    if (inbox_of(consumer)->channel.state != RMQR_CHANNEL_OPEN)
        hear_delivery_after_close(consumer, delivery->delivery_tag);
    consuming->own_tag = (amqp_bytes_t){delivery->consumer_tag.len, consumer->tag};
    if (delivery->consumer_tag.len > 0)
        memcpy(consumer->tag, delivery->consumer_tag.bytes, delivery->consumer_tag.len);
}

static bool is_ours(rmqr_consumer *consumer, const amqp_frame_t *frame) {
    const rmqr_consuming *consuming = &consumer->consuming;
    const rmqr_inbox *inbox = inbox_of(consumer);
    if (frame->channel != inbox->channel.number)
        return inbox->options->crash_quarantine &&
               frame->channel == consuming->core.suspects.channel.number;
    if (frame->frame_type != AMQP_FRAME_METHOD)
        return consuming->link.arrival.method != 0;
    return is_method(frame, AMQP_BASIC_DELIVER_METHOD) ||
           is_method(frame, AMQP_CHANNEL_FLOW_OK_METHOD) ||
           (is_method(frame, AMQP_BASIC_CANCEL_OK_METHOD) && inbox->channel.awaited > 0);
}

static void pass_to_program(rmqr_consumer *consumer, const amqp_frame_t *frame) {
    if (is_method(frame, AMQP_CHANNEL_CLOSE_METHOD) || is_method(frame, AMQP_BASIC_CANCEL_METHOD))
        rmqr_consuming_hear_method(consumer, frame->channel, &frame->payload.method);
    else if (is_method(frame, AMQP_CONNECTION_CLOSE_METHOD))
        rmqr_consuming_disconnect(&consumer->consuming);
    consumer->frame = *frame;
    consumer->has_frame = true;
}

/*
 * The broker has forgotten what it sent to a no_ack consumer, so those messages exist only here.
 * Its close is held back while they are handled and copied, unless that work stands still.
 */
static void hold_close(rmqr_consumer *consumer) {
    consumer->close_held_until_ms = rmqr_now_ms() + inbox_of(consumer)->options->stop_timeout_ms;
}

static void release_close(rmqr_consumer *consumer) {
    amqp_method_t close = {AMQP_CHANNEL_CLOSE_METHOD, &consumer->no_ack.close};
    consumer->close_held_until_ms = 0;
    pass_to_program(
        consumer,
        &(amqp_frame_t){AMQP_FRAME_METHOD, inbox_of(consumer)->channel.number, {.method = close}});
}

static bool diverts(void *context, const amqp_frame_t *frame) {
    rmqr_consumer *consumer = context;
    const rmqr_inbox *inbox = inbox_of(consumer);
    if (is_ours(consumer, frame)) {
        if (is_method(frame, AMQP_BASIC_DELIVER_METHOD))
            hear_delivery(consumer, frame->payload.method.decoded);
        return false;
    }
    if (rmqr_no_ack_recognise(&consumer->no_ack, &inbox->channel, frame)) {
        rmqr_report(inbox->context, RMQR_EVENT_WARNING, "%s", consumer->no_ack.cause.text);
        hold_close(consumer);
    } else {
        pass_to_program(consumer, frame);
    }
    return true;
}

rmqr_consumer *rmqr_consumer_new(const rmqr_options *options, rmqr_error *error) {
    if (rmqr_options_check(options, error))
        return NULL;
    const char *refused = options->threads > 1          ? "threads"
                          : options->prefetch           ? "prefetch"
                          : options->handler_timeout_ms ? "handler_timeout_ms"
                          : options->wait_for_broker    ? "wait_for_broker"
                          : options->quorum             ? "create_quorum"
                                                        : NULL;
    if (refused) {
        rmqr_error_set(error, RMQR_E_INVALID,
                       "%s is for a worker: in your own loop the queue, its consumer and the "
                       "thread are yours",
                       RMQR_OPTION(options, refused));
        return NULL;
    }
    rmqr_consumer *consumer =
        rmqr_consuming_new(sizeof *consumer, options, RMQR_FOR_OWN_LOOP, error);
    if (consumer)
        consumer->consuming.link.diverts = diverts;
    return consumer;
}

static void detach(rmqr_consumer *consumer) {
    rmqr_consuming_disconnect(&consumer->consuming);
    rmqr_link_borrow(&consumer->consuming.link, NULL);
    consumer->consuming.own_tag.len = 0;
}

/* An ack on the wrong connection would lose a message. No login takes less than a millisecond. */
static bool is_attached(rmqr_consumer *consumer, amqp_connection_state_t connection,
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
    rmqr_report(inbox_of(consumer)->context, RMQR_EVENT_WARNING,
                "if queue '%s' is deleted or its node fails, your consumer will get no more "
                "messages and no error: log in with amqp_login_with_properties and the capability "
                "consumer_cancel_notify",
                inbox_of(consumer)->options->queue);
}

static void adopt_connection(rmqr_consumer *consumer, amqp_connection_state_t connection,
                             amqp_channel_t number) {
    rmqr_consuming *consuming = &consumer->consuming;
    const rmqr_options *options = inbox_of(consumer)->options;
    detach(consumer);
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

static void attach(rmqr_consumer *consumer, amqp_connection_state_t connection,
                   amqp_channel_t number, int64_t now_ms) {
    const rmqr_channel *channel = &inbox_of(consumer)->channel;
    bool attached = is_attached(consumer, connection, now_ms);
    if (!attached)
        adopt_connection(consumer, connection, number);
    if (!attached || channel->number != number ||
        (channel->state != RMQR_CHANNEL_OPEN && !has_leftovers(consumer)))
        adopt_channel(consumer, number);
}

static void read_until(rmqr_consumer *consumer, int64_t deadline_ms) {
    rmqr_consuming_wait(&consumer->consuming, deadline_ms);
    consumer->read_at_ms = rmqr_now_ms() + READ_MS;
}

/* Opening a channel takes requests, and librabbitmq remembers the reply to the last. */
static bool may_have_reopened(const rmqr_consumer *consumer) {
    amqp_rpc_reply_t last = amqp_get_rpc_reply(consumer->consuming.link.connection);
    return last.reply_type == AMQP_RESPONSE_NORMAL && !consumer->close_held_until_ms &&
           inbox_of(consumer)->channel.state == RMQR_CHANNEL_OPEN &&
           (last.reply.id != consumer->last_reply.id ||
            last.reply.decoded != consumer->last_reply.decoded);
}

/* To a request that went through librabbitmq. */
static void hear_reply(rmqr_consumer *consumer) {
    rmqr_link *link = &consumer->consuming.link;
    amqp_channel_t number = inbox_of(consumer)->channel.number;
    amqp_rpc_reply_t last = amqp_get_rpc_reply(link->connection);
    consumer->last_reply = last.reply;
    if (last.reply_type == AMQP_RESPONSE_SERVER_EXCEPTION)
        diverts(consumer, &(amqp_frame_t){AMQP_FRAME_METHOD,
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
    amqp_simple_rpc_decoded(link->connection, inbox_of(consumer)->channel.number, id, reply_id,
                            method);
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

static bool is_behind(const rmqr_consumer *consumer) {
    return has_leftovers(consumer) || may_have_reopened(consumer);
}

/* True if the core may take a step. If not, the link has failed or a frame is for the program. */
static bool catch_up(rmqr_consumer *consumer) {
    rmqr_link *link = &consumer->consuming.link;
    while (rmqr_link_ok(link) && is_behind(consumer)) {
        if (consumer->has_frame)
            return false;
        link->deaf = false; /* these are in memory already */
        if (consumer->leftovers == LEFTOVERS_DOUBTED)
            requeue_leftovers(consumer);
        else if (may_have_reopened(consumer))
            fetch_deliveries(consumer);
        else
            read_until(consumer, 0);
    }
    return rmqr_link_ok(link);
}

static void end_turn(rmqr_consumer *consumer) {
    rmqr_consuming *consuming = &consumer->consuming;
    rmqr_no_ack_watch(&consumer->no_ack, &inbox_of(consumer)->channel, consuming->actions,
                      consuming->action_count);
    rmqr_consuming_end_turn(consuming);
}

static bool has_unsafe_messages(const rmqr_inbox *inbox) {
    RMQR_EACH(node, &inbox->channel.unacked) {
        if (RMQR_ITEM(node, rmqr_message, unacked)->stage != RMQR_STAGE_SAFE)
            return true;
    }
    return false;
}

/* Steps the core, and starts a message unless a frame waits. Returns when to come again. */
static int64_t take_turn(rmqr_consumer *consumer, rmqr_message **started) {
    rmqr_consuming *consuming = &consumer->consuming;
    if (!catch_up(consumer))
        return 0;
    rmqr_consuming_begin_turn(consuming);
    rmqr_core_step(&consuming->core);
    if (!consumer->has_frame && rmqr_link_ok(&consuming->link))
        *started = rmqr_core_start(inbox_of(consumer));
    int64_t wake_at_ms = consuming->core.wake_at_ms;
    int64_t held_until_ms = consumer->close_held_until_ms;
    bool releases = held_until_ms && !*started && !consumer->has_frame &&
                    (!has_unsafe_messages(inbox_of(consumer)) || rmqr_now_ms() >= held_until_ms);
    end_turn(consumer);
    if (releases)
        release_close(consumer);
    return held_until_ms ? rmqr_min(wake_at_ms, held_until_ms) : wake_at_ms;
}

static void handle(rmqr_consumer *consumer, rmqr_message *message) {
    message->runtime.heartbeat = &consumer->heartbeat;
    rmqr_consuming_enter(&consumer->consuming, rmqr_run_handler(message));
    rmqr_core_returned(message);
    if (!is_behind(consumer))
        rmqr_core_step(&consumer->consuming.core);
    end_turn(consumer);
    if (consumer->close_held_until_ms)
        hold_close(consumer);
}

static rmqr_consume_result fail(rmqr_consumer *consumer, rmqr_error *error) {
    rmqr_error_copy(error, &consumer->consuming.link.error);
    detach(consumer);
    return RMQR_CONSUME_FAILED;
}

/* For a program that takes no frames: an error if this one ends its deliveries. */
static rmqr_status ending(rmqr_consumer *consumer, rmqr_error *error) {
    const amqp_frame_t *frame = &consumer->frame;
    const amqp_connection_close_t *close = frame->payload.method.decoded;
    const rmqr_inbox *inbox = inbox_of(consumer);
    if (is_method(frame, AMQP_CONNECTION_CLOSE_METHOD))
        return rmqr_error_set(error, RMQR_E_CONNECTION, "the broker closed the connection: %.*s",
                              RMQR_BYTES_ARGS(close->reply_text));
    if (frame->channel != inbox->channel.number)
        return RMQR_OK;
    if (is_method(frame, AMQP_BASIC_CANCEL_METHOD))
        return rmqr_error_set(error, RMQR_E_NOT_FOUND,
                              "the broker cancelled the consumer of queue '%s'",
                              inbox->options->queue);
    if (!is_method(frame, AMQP_CHANNEL_CLOSE_METHOD))
        return RMQR_OK;
    if (consumer->no_ack.cause.status)
        return rmqr_error_copy(error, &consumer->no_ack.cause);
    return rmqr_error_copy(error, &inbox->subscription.trouble);
}

rmqr_consume_result rmqr_consume(rmqr_consumer *consumer, amqp_connection_state_t connection,
                                 amqp_channel_t channel, int timeout_ms, amqp_frame_t *frame,
                                 rmqr_error *error) {
    int64_t now_ms = rmqr_now_ms();
    int64_t deadline_ms = timeout_ms < 0 ? RMQR_NEVER : now_ms + timeout_ms;
    attach(consumer, connection, channel, now_ms);
    consumer->has_frame = false;
    bool has_read = now_ms >= consumer->read_at_ms;
    if (has_read)
        read_until(consumer, 0);
    for (;; has_read = true) {
        rmqr_message *message = NULL;
        int64_t wake_at_ms = take_turn(consumer, &message);
        if (message) {
            handle(consumer, message);
            return RMQR_CONSUME_HANDLED;
        }
        if (consumer->has_frame && frame) {
            *frame = consumer->frame;
            return RMQR_CONSUME_FRAME;
        }
        if (consumer->has_frame && ending(consumer, error))
            return RMQR_CONSUME_FAILED;
        if (!rmqr_link_ok(&consumer->consuming.link))
            return fail(consumer, error);
        if (has_read && rmqr_now_ms() >= deadline_ms)
            return RMQR_CONSUME_TIMEOUT;
        wake_at_ms = consumer->has_frame ? 0 : wake_at_ms;
        consumer->has_frame = false;
        read_until(consumer, rmqr_min(wake_at_ms, deadline_ms));
    }
}

/* Returns the deadline that follows. */
static int64_t set_stop(rmqr_consuming *consuming, int64_t at_ms) {
    rmqr_consuming_enter(consuming, rmqr_now_ms());
    consuming->core.stop.at_ms = at_ms;
    int64_t deadline_ms = rmqr_core_stop_deadline_ms(&consuming->core);
    rmqr_consuming_leave(consuming);
    return deadline_ms;
}

/* librabbitmq waits for room in the socket until a heartbeat is missed, and so perhaps for ever. */
static bool can_send(rmqr_link *link) {
    struct pollfd socket = {.fd = link->socket, .events = POLLOUT};
    while (rmqr_link_ok(link) && poll(&socket, 1, rmqr_ms_until(link->deadline_ms)) <= 0)
        if (rmqr_now_ms() >= link->deadline_ms)
            rmqr_error_set(&link->error, RMQR_E_TIMEOUT, "the broker reads nothing");
    return rmqr_link_ok(link);
}

/* How a stop went that did not itself give up on messages. */
static void judge_stop(const rmqr_consumer *consumer, int64_t deadline_ms, rmqr_error *result) {
    const rmqr_inbox *inbox = inbox_of(consumer);
    const rmqr_link *link = &consumer->consuming.link;
    bool unanswered = !rmqr_link_ok(link) || inbox->channel.awaited > 0;
    if (unanswered && rmqr_now_ms() >= deadline_ms)
        rmqr_error_set(result, RMQR_E_TIMEOUT,
                       "the stop timeout of %" PRId64 " ms passed with no answer from the broker, "
                       "so the last messages may be delivered again",
                       inbox->options->stop_timeout_ms);
    else if (!rmqr_link_ok(link))
        *result = link->error;
    else if (consumer->no_ack.cause.status)
        *result = consumer->no_ack.cause;
    else if (inbox->channel.state != RMQR_CHANNEL_OPEN)
        rmqr_error_set(
            result, RMQR_E_CONNECTION,
            "the broker closed the channel, so the last messages may be delivered again");
}

static void drain(rmqr_consumer *consumer, rmqr_error *result) {
    rmqr_consuming *consuming = &consumer->consuming;
    int64_t deadline_ms = set_stop(consuming, rmqr_now_ms());
    bool knew_tag = consuming->own_tag.len > 0;
    consuming->link.deadline_ms = deadline_ms + GOODBYE_MS;
    for (bool stopped = false; !stopped && can_send(&consuming->link);) {
        rmqr_message *message = NULL;
        consumer->has_frame = false;
        int64_t wake_at_ms = take_turn(consumer, &message);
        if (message) {
            handle(consumer, message);
            /* A handler that outlasts the timeout is no fault of the broker's. */
            consuming->link.deadline_ms = rmqr_max(deadline_ms, rmqr_now_ms()) + GOODBYE_MS;
        }
        rmqr_consuming_enter(consuming, rmqr_now_ms());
        /* Only a delivery tells the consumer's tag, so a cancel before the first has missed it. */
        if (!knew_tag && consuming->own_tag.len > 0) {
            knew_tag = true;
            inbox_of(consumer)->subscription.consumer = 1;
        }
        stopped = rmqr_consuming_stopped(consuming, result);
        rmqr_consuming_leave(consuming);
        if (!stopped)
            read_until(consumer,
                       message || consumer->has_frame ? 0 : rmqr_min(wake_at_ms, deadline_ms));
    }
    set_stop(consuming, RMQR_NEVER);
    if (can_send(&consuming->link))
        rmqr_consuming_close(consuming, &consuming->core.suspects.channel);
    if (!result->status)
        judge_stop(consumer, deadline_ms, result);
    consuming->link.deadline_ms = 0;
}

/* The connection may live on, and with it the channel for suspects. */
static void forget_channel(rmqr_consumer *consumer) {
    static const rmqr_error cause = {RMQR_E_CONNECTION, "your program's channel has closed"};
    rmqr_consuming_begin_turn(&consumer->consuming);
    rmqr_core_closed(&inbox_of(consumer)->channel, &cause);
    rmqr_consuming_leave(&consumer->consuming);
}

rmqr_status rmqr_consumer_finish(rmqr_consumer *consumer, amqp_connection_state_t connection,
                                 rmqr_error *error) {
    if (!connection) {
        forget_channel(consumer);
        return RMQR_OK;
    }
    rmqr_error result = {RMQR_OK, ""};
    if (is_attached(consumer, connection, rmqr_now_ms()))
        drain(consumer, &result);
    detach(consumer);
    return result.status ? rmqr_error_copy(error, &result) : RMQR_OK;
}

rmqr_status rmqr_consumer_set_rate(rmqr_consumer *consumer, double per_second, rmqr_error *error) {
    return rmqr_consuming_set_rate(&consumer->consuming, inbox_of(consumer)->options->queue,
                                   per_second, error);
}

const rmqr_engine *rmqr_consumer_engine(const rmqr_consumer *consumer) {
    return rmqr_engine_of(inbox_of(consumer)->context);
}

void rmqr_consumer_free(rmqr_consumer *consumer) {
    if (!consumer)
        return;
    detach(consumer);
    rmqr_consuming_free(&consumer->consuming);
}
