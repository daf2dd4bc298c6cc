/* rmqr_consume: the core on the program's own connection, channel and thread. */
#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "runtime/own_channel.h"

#include <inttypes.h>
#include <poll.h>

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
        consumer->consuming.link.diverts = rmqr_own_diverts;
    return consumer;
}

/* Steps the core, and starts a message unless a frame waits. Returns when to come again. */
static int64_t take_turn(rmqr_consumer *consumer, rmqr_message **started) {
    rmqr_consuming *consuming = &consumer->consuming;
    if (!rmqr_own_catch_up(consumer))
        return 0;
    rmqr_consuming_begin_turn(consuming);
    rmqr_core_step(&consuming->core);
    if (!consumer->has_frame && rmqr_link_ok(&consuming->link))
        *started = rmqr_core_start(rmqr_own_inbox(consumer));
    bool releases = !*started && !consumer->has_frame && rmqr_no_ack_is_over(consumer);
    int64_t wake_at_ms = consuming->core.wake_at_ms;
    rmqr_consuming_end_turn(consuming);
    if (releases)
        rmqr_no_ack_release(consumer);
    return wake_at_ms;
}

static void handle(rmqr_consumer *consumer, rmqr_message *message) {
    message->runtime.heartbeat = &consumer->heartbeat;
    rmqr_consuming_enter(&consumer->consuming, rmqr_run_handler(message));
    rmqr_core_returned(message);
    if (!rmqr_own_is_behind(consumer))
        rmqr_core_step(&consumer->consuming.core);
    rmqr_consuming_end_turn(&consumer->consuming);
    rmqr_no_ack_note_progress(consumer);
}

static rmqr_consume_result fail(rmqr_consumer *consumer, rmqr_error *error) {
    rmqr_error_copy(error, &consumer->consuming.link.error);
    rmqr_own_detach(consumer);
    return RMQR_CONSUME_FAILED;
}

/* For a program that takes no frames: an error if this one ends its deliveries. */
static rmqr_status ending(rmqr_consumer *consumer, rmqr_error *error) {
    const amqp_frame_t *frame = &consumer->frame;
    const amqp_connection_close_t *close = frame->payload.method.decoded;
    const rmqr_inbox *inbox = rmqr_own_inbox(consumer);
    if (rmqr_is_method(frame, AMQP_CONNECTION_CLOSE_METHOD))
        return rmqr_error_set(error, RMQR_E_CONNECTION, "the broker closed the connection: %.*s",
                              RMQR_BYTES_ARGS(close->reply_text));
    if (frame->channel != inbox->channel.number)
        return RMQR_OK;
    if (rmqr_is_method(frame, AMQP_BASIC_CANCEL_METHOD))
        return rmqr_error_set(error, RMQR_E_NOT_FOUND,
                              "the broker cancelled the consumer of queue '%s'",
                              inbox->options->queue);
    if (!rmqr_is_method(frame, AMQP_CHANNEL_CLOSE_METHOD))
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
    rmqr_own_attach(consumer, connection, channel, now_ms);
    consumer->has_frame = false;
    bool has_read = now_ms >= consumer->read_at_ms;
    if (has_read)
        rmqr_own_read_until(consumer, 0);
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
        rmqr_own_read_until(consumer, rmqr_min(wake_at_ms, deadline_ms));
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
    const rmqr_inbox *inbox = rmqr_own_inbox(consumer);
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
    consuming->link.deadline_ms = deadline_ms + RMQR_GOODBYE_MS;
    for (bool stopped = false; !stopped && can_send(&consuming->link);) {
        rmqr_message *message = NULL;
        consumer->has_frame = false;
        int64_t wake_at_ms = take_turn(consumer, &message);
        if (message) {
            handle(consumer, message);
            /* A handler that outlasts the timeout is no fault of the broker's. */
            consuming->link.deadline_ms = rmqr_max(deadline_ms, rmqr_now_ms()) + RMQR_GOODBYE_MS;
        }
        rmqr_consuming_enter(consuming, rmqr_now_ms());
        /* Only a delivery tells the consumer's tag, so a cancel before the first has missed it. */
        if (!knew_tag && consuming->own_tag.len > 0) {
            knew_tag = true;
            rmqr_own_inbox(consumer)->subscription.consumer = 1;
        }
        stopped = rmqr_consuming_stopped(consuming, result);
        rmqr_consuming_leave(consuming);
        if (!stopped)
            rmqr_own_read_until(
                consumer, message || consumer->has_frame ? 0 : rmqr_min(wake_at_ms, deadline_ms));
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
    rmqr_core_closed(&rmqr_own_inbox(consumer)->channel, &cause);
    rmqr_consuming_leave(&consumer->consuming);
}

rmqr_status rmqr_consumer_finish(rmqr_consumer *consumer, amqp_connection_state_t connection,
                                 rmqr_error *error) {
    if (!connection) {
        forget_channel(consumer);
        return RMQR_OK;
    }
    rmqr_error result = {RMQR_OK, ""};
    if (rmqr_own_is_attached(consumer, connection, rmqr_now_ms()))
        drain(consumer, &result);
    rmqr_own_detach(consumer);
    return result.status ? rmqr_error_copy(error, &result) : RMQR_OK;
}

rmqr_status rmqr_consumer_set_rate(rmqr_consumer *consumer, double per_second, rmqr_error *error) {
    return rmqr_consuming_set_rate(&consumer->consuming, rmqr_own_inbox(consumer)->options->queue,
                                   per_second, error);
}

const rmqr_engine *rmqr_consumer_engine(const rmqr_consumer *consumer) {
    return rmqr_engine_of(rmqr_own_inbox(consumer)->context);
}

void rmqr_consumer_free(rmqr_consumer *consumer) {
    if (!consumer)
        return;
    rmqr_own_detach(consumer);
    rmqr_consuming_free(&consumer->consuming);
}
