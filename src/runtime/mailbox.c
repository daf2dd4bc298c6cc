/* Where messages cross between their owners and the publishing thread, under its lock. */
#include "runtime/engine.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"
#include "core/plan.h"
#include "message/wire.h"

void rmqr_post(rmqr_publishing *publishing, rmqr_list *messages) {
    if (rmqr_list_empty(messages))
        return;
    int64_t unix_ms = rmqr_unix_ms();
    bool wake = false;
    pthread_mutex_lock(&publishing->lock);
    for (rmqr_list *node; (node = rmqr_list_pop(messages));) {
        rmqr_message *message = rmqr_message_at(node);
        rmqr_engine *engine = rmqr_engine_of(message->context);
        message->plan.record.failed_at_ms = unix_ms;
        message->runtime.engine = engine;
        wake |= rmqr_list_empty(&engine->posted);
        rmqr_list_append(&engine->posted, node);
    }
    pthread_mutex_unlock(&publishing->lock);
    if (wake)
        rmqr_wakeup_send(publishing->wakeup_fd);
}

rmqr_status rmqr_post_result(rmqr_message *message, rmqr_error *error) {
    rmqr_plan_result(message);
    if (!rmqr_message_begin_copying(message))
        return rmqr_error_no_memory(error);
    rmqr_list one;
    rmqr_list_init(&one);
    rmqr_list_append(&one, &message->node);
    rmqr_post(rmqr_engine_of(message->context)->publishing, &one);
    return RMQR_OK;
}

void rmqr_hand_back(rmqr_publishing *publishing, rmqr_message *message) {
    if (message->abandoned) {
        rmqr_message_destroy(message);
    } else if (message->runtime.awaited) {
        message->runtime.engine = NULL;
        pthread_cond_broadcast(&publishing->changed);
    } else {
        if (rmqr_list_empty(&publishing->done))
            rmqr_wakeup_send(publishing->done_fd);
        message->runtime.pollable = true;
        rmqr_list_append(&publishing->done, &message->node);
    }
}

bool rmqr_await(rmqr_engine *engine, rmqr_message *message, int64_t deadline_ms,
                rmqr_error *error) {
    rmqr_publishing *publishing = engine->publishing;
    pthread_mutex_lock(&publishing->lock);
    for (bool in_time = true; in_time && message->runtime.engine;)
        in_time = rmqr_cond_wait(&publishing->changed, &publishing->lock, deadline_ms);
    bool back = !message->runtime.engine;
    const rmqr_error *trouble = &engine->trouble;
    if (!back)
        rmqr_error_set(error, trouble->status ? trouble->status : RMQR_E_TIMEOUT,
                       "a %smessage from '%s' stays unacked until its %s safe: %s",
                       message->code ? "failed " : "", engine->context.config.options.queue,
                       message->code ? "copy is" : "follow-ups are",
                       trouble->status ? trouble->text : "the broker has not confirmed it yet");
    pthread_mutex_unlock(&publishing->lock);
    return back;
}

rmqr_message *rmqr_message_new(const rmqr_engine *engine, const amqp_basic_properties_t *properties,
                               amqp_bytes_t body, amqp_bytes_t exchange, amqp_bytes_t routing_key,
                               rmqr_error *error) {
    rmqr_content parts = {.body = body, .exchange = exchange, .routing_key = routing_key};
    if (properties)
        parts.properties = *properties;
    /* A copy can leave out a header that is unsendable, but not a property. */
    amqp_basic_properties_t fixed = parts.properties;
    fixed._flags &= ~(amqp_flags_t)AMQP_BASIC_HEADERS_FLAG;
    if (rmqr_properties_size(&fixed) >= RMQR_UNSENDABLE || (body.len > 0 && !body.bytes)) {
        rmqr_error_set(error, RMQR_E_INVALID,
                       "no broker delivered this message: a property has more than 255 bytes, or "
                       "the body has a length and no bytes");
        return NULL;
    }
    rmqr_message *message =
        rmqr_message_create((rmqr_context *)&engine->context, rmqr_content_clone(&parts));
    if (!message)
        rmqr_error_no_memory(error);
    return message;
}

rmqr_status rmqr_submit(rmqr_engine *engine, rmqr_message *message, int code, const char *reason,
                        void *context, rmqr_error *error) {
    if (code == 0 && rmqr_list_empty(&message->copies) && !message->emit_failure)
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "code 0 means success, which needs no copy: just ack the delivery");
    if (message->stage != RMQR_STAGE_WAITING)
        return rmqr_error_set(error, RMQR_E_INVALID, "this message has been submitted already");
    message->context = &engine->context;
    message->runtime.context = context;
    rmqr_judge(message, code && reason ? rmqr_fail(message, code, "%s", reason) : code);
    return rmqr_post_result(message, error);
}

static void leave_done(rmqr_publishing *publishing, rmqr_message *message) {
    rmqr_list_remove(&message->node);
    message->runtime.pollable = false;
    message->runtime.engine = NULL;
    if (rmqr_list_empty(&publishing->done))
        rmqr_wakeup_clear(publishing->done_fd);
}

int rmqr_engine_fd(const rmqr_engine *engine) { return engine->publishing->done_fd; }

rmqr_message *rmqr_poll(rmqr_engine *engine, void **context) {
    rmqr_publishing *publishing = engine->publishing;
    rmqr_message *message = NULL;
    pthread_mutex_lock(&publishing->lock);
    if (!rmqr_list_empty(&publishing->done)) {
        message = rmqr_message_at(publishing->done.next);
        leave_done(publishing, message);
    }
    pthread_mutex_unlock(&publishing->lock);
    if (message && context)
        *context = message->runtime.context;
    return message;
}

void rmqr_message_free(rmqr_message *message) {
    if (!message)
        return;
    rmqr_engine *engine = message->runtime.engine;
    bool posted = false;
    if (engine) {
        pthread_mutex_lock(&engine->publishing->lock);
        if (message->runtime.pollable)
            leave_done(engine->publishing, message);
        message->abandoned = posted = message->runtime.engine != NULL;
        pthread_mutex_unlock(&engine->publishing->lock);
    }
    if (!posted)
        rmqr_message_destroy(message);
}
