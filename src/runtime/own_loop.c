/* rmqr_consume: the core on the program's own connection, channel and thread. */
#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "runtime/consuming.h"

/* While messages wait, the connection is still read this often, for replies and for a close. */
#define READ_MS 5

struct rmqr_consumer {
    rmqr_consuming consuming;
    uint64_t socket_id;
    int64_t checked_ms, read_at_ms;
    rmqr_heartbeat heartbeat;
    char tag[RMQR_NAME_SIZE];
    bool has_frame; /* for the program */
    amqp_frame_t frame;
};

static rmqr_inbox *inbox_of(const rmqr_consumer *consumer) {
    return consumer->consuming.core.inboxes;
}

static bool is_method(const amqp_frame_t *frame, amqp_method_number_t id) {
    return frame->frame_type == AMQP_FRAME_METHOD && frame->payload.method.id == id;
}

static bool is_ours(rmqr_consumer *consumer, const amqp_frame_t *frame) {
    rmqr_consuming *consuming = &consumer->consuming;
    const rmqr_channel *channel = &inbox_of(consumer)->channel;
    if (frame->frame_type == AMQP_FRAME_HEARTBEAT ||
        frame->channel == consuming->core.suspects.channel.number)
        return true;
    if (frame->channel != channel->number)
        return false;
    if (frame->frame_type != AMQP_FRAME_METHOD)
        return consuming->link.arrival.method != 0;
    if (is_method(frame, AMQP_BASIC_DELIVER_METHOD)) {
        amqp_bytes_t tag = ((amqp_basic_deliver_t *)frame->payload.method.decoded)->consumer_tag;
        consuming->own_tag = (amqp_bytes_t){tag.len, consumer->tag};
        if (tag.len > 0)
            memcpy(consumer->tag, tag.bytes, tag.len);
        return true;
    }
    return channel->awaited > 0 && (is_method(frame, AMQP_CHANNEL_FLOW_OK_METHOD) ||
                                    is_method(frame, AMQP_BASIC_CANCEL_OK_METHOD));
}

static bool diverts(void *context, const amqp_frame_t *frame) {
    rmqr_consumer *consumer = context;
    if (is_ours(consumer, frame))
        return false;
    if (is_method(frame, AMQP_CHANNEL_CLOSE_METHOD) || is_method(frame, AMQP_BASIC_CANCEL_METHOD))
        rmqr_consuming_hear_method(context, frame->channel, &frame->payload.method);
    else if (is_method(frame, AMQP_CONNECTION_CLOSE_METHOD))
        rmqr_consuming_disconnect(context);
    consumer->frame = *frame;
    return consumer->has_frame = true;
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
    if (!connection || connection != consumer->consuming.link.connection ||
        !consumer->consuming.core.connected)
        return false;
    bool same = now_ms == consumer->checked_ms || rmqr_socket_id(connection) == consumer->socket_id;
    consumer->checked_ms = now_ms;
    return same;
}

static void attach(rmqr_consumer *consumer, amqp_connection_state_t connection,
                   amqp_channel_t number, int64_t now_ms) {
    rmqr_consuming *consuming = &consumer->consuming;
    rmqr_channel *channel = &inbox_of(consumer)->channel;
    bool attached = is_attached(consumer, connection, now_ms);
    if (attached && channel->number == number && channel->state == RMQR_CHANNEL_OPEN)
        return;
    if (!attached) {
        detach(consumer);
        rmqr_link_borrow(&consuming->link, connection);
        consumer->socket_id = rmqr_socket_id(connection);
        consumer->heartbeat = (rmqr_heartbeat){.connection = connection};
    }
    rmqr_consuming_begin_turn(consuming);
    if (!attached) {
        /* Programs count their channels from 1. */
        int most = amqp_get_channel_max(connection) ? amqp_get_channel_max(connection) : UINT16_MAX;
        consuming->core.suspects.channel.number = (amqp_channel_t)(most - (most == number));
        rmqr_core_connected(&consuming->core);
    }
    channel->number = number;
    rmqr_core_attached(inbox_of(consumer));
    rmqr_consuming_end_turn(consuming);
}

/* Steps the core, and starts a message if that is wanted. Returns when to come again. */
static int64_t take_turn(rmqr_consumer *consumer, rmqr_message **started) {
    rmqr_consuming *consuming = &consumer->consuming;
    rmqr_consuming_begin_turn(consuming);
    rmqr_core_step(&consuming->core);
    if (started && rmqr_link_ok(&consuming->link))
        *started = rmqr_core_start(inbox_of(consumer));
    int64_t wake_at_ms = consuming->core.wake_at_ms;
    rmqr_consuming_end_turn(consuming);
    return wake_at_ms;
}

static void handle(rmqr_consumer *consumer, rmqr_message *message) {
    message->runtime.heartbeat = &consumer->heartbeat;
    rmqr_consuming_enter(&consumer->consuming, rmqr_run_handler(message));
    rmqr_core_returned(message);
    rmqr_core_step(&consumer->consuming.core);
    rmqr_consuming_end_turn(&consumer->consuming);
}

static void read_until(rmqr_consumer *consumer, int64_t deadline_ms) {
    rmqr_consuming_wait(&consumer->consuming, deadline_ms);
    consumer->read_at_ms = rmqr_now_ms() + READ_MS;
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
    return is_method(frame, AMQP_CHANNEL_CLOSE_METHOD)
               ? rmqr_error_copy(error, &inbox->subscription.trouble)
               : RMQR_OK;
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
        int64_t wake_at_ms = take_turn(consumer, consumer->has_frame ? NULL : &message);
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
    consuming->core.stop_at_ms = at_ms;
    int64_t deadline_ms = rmqr_core_stop_deadline_ms(&consuming->core);
    rmqr_consuming_leave(consuming);
    return deadline_ms;
}

static void drain(rmqr_consumer *consumer, rmqr_error *result) {
    rmqr_consuming *consuming = &consumer->consuming;
    int64_t deadline_ms = set_stop(consuming, rmqr_now_ms());
    for (bool stopped = false; !stopped && rmqr_link_ok(&consuming->link);) {
        rmqr_message *message = NULL;
        int64_t wake_at_ms = take_turn(consumer, &message);
        if (message)
            handle(consumer, message);
        rmqr_consuming_enter(consuming, rmqr_now_ms());
        stopped = rmqr_consuming_stopped(consuming, result);
        rmqr_consuming_leave(consuming);
        if (!stopped)
            read_until(consumer, message ? 0 : rmqr_min(wake_at_ms, deadline_ms));
    }
    set_stop(consuming, RMQR_NEVER);
    rmqr_consuming_close(consuming, &consuming->core.suspects.channel);
    if (!result->status && !rmqr_link_ok(&consuming->link))
        *result = consuming->link.error;
    else if (!result->status && inbox_of(consumer)->channel.state != RMQR_CHANNEL_OPEN)
        rmqr_error_set(
            result, RMQR_E_CONNECTION,
            "the broker closed the channel, so the last messages may be delivered again");
}

rmqr_status rmqr_consumer_finish(rmqr_consumer *consumer, amqp_connection_state_t connection,
                                 rmqr_error *error) {
    rmqr_error result = {RMQR_OK, ""};
    if (is_attached(consumer, connection, rmqr_now_ms()))
        drain(consumer, &result);
    detach(consumer);
    return result.status ? rmqr_error_copy(error, &result) : RMQR_OK;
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
