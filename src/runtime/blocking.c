/* rmqr_dispatch and rmqr_settle: submit, wait, and ack on the program's own connection. */
#include "runtime/engine.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"

/* One call's arguments. */
typedef struct {
    rmqr_engine *engine;
    rmqr_heartbeat heartbeat;
    const amqp_envelope_t *envelope;
    rmqr_message **pending;
    rmqr_error *error;
} settlement;

static rmqr_outcome conclude(settlement *call, rmqr_outcome outcome) {
    rmqr_message_free(*call->pending);
    *call->pending = NULL;
    return outcome;
}

static rmqr_outcome connection_is_gone(settlement *call, int status) {
    rmqr_error_set(call->error, RMQR_E_CONNECTION,
                   "cannot ack on your connection, so the message will come again: %s",
                   amqp_error_string2(status));
    return conclude(call, RMQR_UNSETTLED);
}

/* Always a single tag: the channel is the program's, and it may hold other deliveries. */
static rmqr_outcome ack(settlement *call, rmqr_outcome outcome) {
    int status = amqp_basic_ack(call->heartbeat.connection, call->envelope->channel,
                                call->envelope->delivery_tag, false);
    return status == AMQP_STATUS_OK ? conclude(call, outcome) : connection_is_gone(call, status);
}

static rmqr_outcome wait_and_ack(settlement *call) {
    int64_t now_ms = rmqr_now_ms();
    int64_t deadline_ms = now_ms + call->engine->context.config.options.settle_timeout_ms;
    /* Most copies are safe long before a heartbeat is due. */
    call->heartbeat.due_ms = now_ms + 100;
    rmqr_error cause;
    while (!rmqr_await(call->engine, *call->pending, rmqr_min(deadline_ms, call->heartbeat.due_ms),
                       &cause)) {
        bool late = rmqr_now_ms() >= deadline_ms;
        if (late)
            call->heartbeat.due_ms = 0;
        if (!rmqr_heartbeat_send(&call->heartbeat))
            return connection_is_gone(call, call->heartbeat.status);
        if (late) {
            rmqr_error_copy(call->error, &cause);
            return RMQR_PENDING;
        }
    }
    rmqr_outcome outcome = (*call->pending)->outcome;
    if (outcome < RMQR_PENDING)
        return ack(call, outcome);
    rmqr_error_set(call->error, RMQR_E_INVALID, "the pending message's engine has been freed");
    return conclude(call, RMQR_UNSETTLED);
}

/* Acking some other delivery because this copy is safe would lose that one. */
static rmqr_outcome resume(settlement *call) {
    const rmqr_message *message = *call->pending;
    const amqp_envelope_t *envelope = call->envelope;
    const rmqr_engine *owner = message->runtime.engine;
    if (message->runtime.awaited && (!owner || owner == call->engine) &&
        message->tag == envelope->delivery_tag && message->runtime.channel == envelope->channel &&
        message->runtime.socket_id == rmqr_socket_id(call->heartbeat.connection) &&
        rmqr_bytes_equal(message->content->body, envelope->message.body))
        return wait_and_ack(call);
    rmqr_error_set(call->error, RMQR_E_INVALID,
                   "the pending message belongs to another delivery, connection or engine, so "
                   "neither was acked: set it to NULL for each new delivery");
    return conclude(call, RMQR_UNSETTLED);
}

/* `judged` borrows from the envelope, and the copy may outlast that. */
static rmqr_outcome submit(settlement *call, rmqr_message *judged) {
    const rmqr_content *parts = judged->content;
    rmqr_message *message = rmqr_message_new(call->engine, &parts->properties, parts->body,
                                             parts->exchange, parts->routing_key, call->error);
    if (!message) {
        rmqr_message_drop_copies(judged);
        return RMQR_UNSETTLED;
    }
    rmqr_take_judgement(message, judged);
    *call->pending = message;
    message->runtime.awaited = true;
    message->tag = call->envelope->delivery_tag;
    message->runtime.channel = call->envelope->channel;
    message->runtime.socket_id = rmqr_socket_id(call->heartbeat.connection);

    if (rmqr_post_result(message, call->error))
        return conclude(call, RMQR_UNSETTLED);
    return wait_and_ack(call);
}

/* A healthy message is handled where it lies, with no allocation. */
static void borrow(settlement *call, rmqr_message *message, rmqr_content *content) {
    *content = (rmqr_content){.properties = call->envelope->message.properties,
                              .body = call->envelope->message.body,
                              .exchange = call->envelope->exchange,
                              .routing_key = call->envelope->routing_key};
    rmqr_message_init(message, &call->engine->context, content);
    message->runtime.heartbeat = &call->heartbeat;
}

rmqr_outcome rmqr_dispatch(rmqr_engine *engine, amqp_connection_state_t connection,
                           const amqp_envelope_t *envelope, rmqr_message **pending,
                           rmqr_error *error) {
    settlement call = {engine, {.connection = connection}, envelope, pending, error};
    if (*pending)
        return resume(&call);
    if (!engine->context.config.options.handler) {
        rmqr_error_set(error, RMQR_E_INVALID,
                       "rmqr_dispatch needs option handler; without one, call rmqr_settle");
        return RMQR_UNSETTLED;
    }
    rmqr_content content;
    rmqr_message message;
    borrow(&call, &message, &content);
    rmqr_run_handler(&message);
    rmqr_count(&engine->context, RMQR_COUNT_SUCCEEDED, message.result == RMQR_SUCCEEDED);
    bool safe = message.result == RMQR_SUCCEEDED && rmqr_list_empty(&message.copies);
    return safe ? ack(&call, RMQR_DONE) : submit(&call, &message);
}

rmqr_outcome rmqr_settle(rmqr_engine *engine, amqp_connection_state_t connection,
                         const amqp_envelope_t *envelope, int code, const char *reason,
                         rmqr_message **pending, rmqr_error *error) {
    settlement call = {engine, {.connection = connection}, envelope, pending, error};
    if (*pending)
        return resume(&call);
    if (code == 0) {
        rmqr_count(&engine->context, RMQR_COUNT_SUCCEEDED, 1);
        return ack(&call, RMQR_DONE);
    }
    rmqr_content content;
    rmqr_message message;
    borrow(&call, &message, &content);
    rmqr_judge(&message, reason ? rmqr_fail(&message, code, "%s", reason) : code);
    return submit(&call, &message);
}
