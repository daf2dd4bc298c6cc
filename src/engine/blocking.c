/* rmqr_dispatch and rmqr_settle: submit, wait, and ack on the host's own connection. */
#include "engine/engine.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"

#include <sys/stat.h>

/* One call's arguments. */
typedef struct {
    rmqr_engine *engine;
    rmqr_host host;
    const amqp_envelope_t *envelope;
    rmqr_message **pending;
    rmqr_error *error;
} settlement;

/* Tells one connection from the next, which may well reuse its address and descriptor. */
static uint64_t socket_id(amqp_connection_state_t connection) {
    struct stat socket = {0};
    return fstat(amqp_get_sockfd(connection), &socket) == 0 ? socket.st_ino : 0;
}

static rmqr_outcome conclude(settlement *call, rmqr_outcome outcome) {
    rmqr_message_free(*call->pending);
    *call->pending = NULL;
    return outcome;
}

static rmqr_outcome host_is_gone(settlement *call, int status) {
    rmqr_error_set(call->error, RMQR_E_CONNECTION,
                   "cannot ack on your connection, so the message will come again: %s",
                   amqp_error_string2(status));
    return conclude(call, RMQR_UNSETTLED);
}

/* Always a single tag: the channel is the host's, and it may hold other deliveries. */
static rmqr_outcome ack(settlement *call, rmqr_outcome outcome) {
    int status = amqp_basic_ack(call->host.connection, call->envelope->channel,
                                call->envelope->delivery_tag, false);
    return status == AMQP_STATUS_OK ? conclude(call, outcome) : host_is_gone(call, status);
}

static rmqr_outcome wait_and_ack(settlement *call) {
    int64_t now_ms = rmqr_now_ms();
    int64_t deadline_ms = now_ms + call->engine->config.options.settle_timeout_ms;
    /* Most copies are safe long before a heartbeat is due. */
    call->host.beat_at_ms = now_ms + 100;
    rmqr_error cause;
    while (!rmqr_engine_await(call->engine, *call->pending,
                              rmqr_min(deadline_ms, call->host.beat_at_ms), &cause)) {
        bool late = rmqr_now_ms() >= deadline_ms;
        if (late)
            call->host.beat_at_ms = 0;
        if (!rmqr_host_beat(&call->host))
            return host_is_gone(call, call->host.status);
        if (late) {
            rmqr_error_copy(call->error, &cause);
            return RMQR_PENDING;
        }
    }
    rmqr_outcome outcome = (*call->pending)->outcome;
    if (outcome == RMQR_RETRIED || outcome == RMQR_DEAD)
        return ack(call, outcome);
    rmqr_error_set(call->error, RMQR_E_INVALID, "the pending message's engine has been freed");
    return conclude(call, RMQR_UNSETTLED);
}

/* Acking some other delivery because this copy is safe would lose that one. */
static rmqr_outcome resume(settlement *call) {
    const rmqr_message *message = *call->pending;
    const amqp_envelope_t *envelope = call->envelope;
    const rmqr_engine *owner = message->engine;
    if (message->awaited && (!owner || owner == call->engine) &&
        message->delivery_tag == envelope->delivery_tag && message->channel == envelope->channel &&
        message->socket_id == socket_id(call->host.connection) &&
        rmqr_bytes_equal(message->content->body, envelope->message.body))
        return wait_and_ack(call);
    rmqr_error_set(call->error, RMQR_E_INVALID,
                   "the pending message belongs to another delivery, connection or engine, so "
                   "neither was acked: set it to NULL for each new delivery");
    return conclude(call, RMQR_UNSETTLED);
}

/* `failed` borrows from the envelope, and the copy may outlast that. */
static rmqr_outcome submit(settlement *call, const rmqr_message *failed) {
    const rmqr_content *parts = failed->content;
    rmqr_message *message = rmqr_message_new(call->engine, &parts->properties, parts->body,
                                             parts->exchange, parts->routing_key, call->error);
    if (!message)
        return RMQR_UNSETTLED;
    *call->pending = message;
    message->tries = failed->tries;
    message->code = failed->code;
    message->poison = failed->poison;
    message->retry_after_ms = failed->retry_after_ms;
    memcpy(message->reason, failed->reason, strlen(failed->reason) + 1);
    message->awaited = true;
    message->delivery_tag = call->envelope->delivery_tag;
    message->channel = call->envelope->channel;
    message->socket_id = socket_id(call->host.connection);

    rmqr_plan plan = rmqr_plan_failure(call->engine, message);
    if (rmqr_engine_send(call->engine, message, &plan, call->error))
        return conclude(call, RMQR_UNSETTLED);
    return wait_and_ack(call);
}

/* A healthy message is handled where it lies, with no allocation. */
static void borrow(settlement *call, rmqr_message *message, rmqr_content *content) {
    content->properties = call->envelope->message.properties;
    content->body = call->envelope->message.body;
    content->exchange = call->envelope->exchange;
    content->routing_key = call->envelope->routing_key;
    rmqr_message_init(message, &call->engine->config, content);
    message->host = &call->host;
}

rmqr_outcome rmqr_dispatch(rmqr_engine *engine, amqp_connection_state_t connection,
                           const amqp_envelope_t *envelope, rmqr_message **pending,
                           rmqr_error *error) {
    settlement call = {engine, {.connection = connection}, envelope, pending, error};
    if (*pending)
        return resume(&call);
    if (!engine->config.options.handler) {
        rmqr_error_set(error, RMQR_E_INVALID,
                       "rmqr_dispatch needs option handler; without one, call rmqr_settle");
        return RMQR_UNSETTLED;
    }
    rmqr_content content;
    rmqr_message message;
    borrow(&call, &message, &content);
    rmqr_engine_handle(engine, &message);
    return message.code == 0 ? ack(&call, RMQR_DONE) : submit(&call, &message);
}

rmqr_outcome rmqr_settle(rmqr_engine *engine, amqp_connection_state_t connection,
                         const amqp_envelope_t *envelope, int code, const char *reason,
                         rmqr_message **pending, rmqr_error *error) {
    settlement call = {engine, {.connection = connection}, envelope, pending, error};
    if (*pending)
        return resume(&call);
    if (code == 0) {
        rmqr_stats_add(&engine->stats, RMQR_COUNT_SUCCEEDED, 1);
        return ack(&call, RMQR_DONE);
    }
    rmqr_content content;
    rmqr_message message;
    borrow(&call, &message, &content);
    rmqr_engine_judge(engine, &message, code, reason);
    return submit(&call, &message);
}
