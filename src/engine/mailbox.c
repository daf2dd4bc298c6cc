/* Where messages cross between their owners and the courier. All under the engine's lock. */
#include "engine/engine.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"

#include <stdlib.h>

/* Handlers wait while a strike is in flight, so after this the message is run in place. */
#define STRIKE_PATIENCE_MS 5000

static void make_id(char id[RMQR_ID_SIZE], uint64_t bits) {
    for (size_t i = 0; i < RMQR_ID_SIZE - 1; i++, bits >>= 4)
        id[i] = "0123456789abcdef"[bits & 15];
    id[RMQR_ID_SIZE - 1] = '\0';
}

bool rmqr_engine_prepare(rmqr_engine *engine, rmqr_message *message, const rmqr_plan *plan,
                         rmqr_list *batch) {
    rmqr_copy *copy = malloc(sizeof *copy);
    if (!copy)
        return false;
    *copy = (rmqr_copy){.plan = *plan,
                        .message = message,
                        .content = rmqr_content_retain(message->content),
                        .give_up_at_ms =
                            plan->optional ? rmqr_now_ms() + STRIKE_PATIENCE_MS : RMQR_NEVER};
    make_id(copy->id, rmqr_random_next(&engine->random));
    copy->plan.record.new_id = copy->id;
    message->engine = engine;
    rmqr_stats_add(&engine->stats, RMQR_COUNT_COPIES_IN_FLIGHT, 1);
    rmqr_list_append(batch, &copy->publication.node);
    return true;
}

void rmqr_engine_post(rmqr_engine *engine, rmqr_list *batch) {
    if (rmqr_list_empty(batch))
        return;
    pthread_mutex_lock(&engine->lock);
    bool ring = rmqr_list_empty(&engine->inbox);
    rmqr_list_splice(&engine->inbox, batch);
    pthread_mutex_unlock(&engine->lock);
    if (ring)
        rmqr_wakeup_send(engine->inbox_bell);
}

rmqr_status rmqr_engine_send(rmqr_engine *engine, rmqr_message *message, const rmqr_plan *plan,
                             rmqr_error *error) {
    rmqr_list batch;
    rmqr_list_init(&batch);
    if (!rmqr_engine_prepare(engine, message, plan, &batch))
        return rmqr_error_no_memory(error);
    rmqr_engine_post(engine, &batch);
    return RMQR_OK;
}

rmqr_status rmqr_submit(rmqr_engine *engine, rmqr_message *message, int code, const char *reason,
                        void *context, rmqr_error *error) {
    if (code == 0)
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "code 0 means success, which needs no copy: just ack the delivery");
    if (message->engine || message->outcome != RMQR_PENDING)
        return rmqr_error_set(error, RMQR_E_INVALID, "this message has been submitted already");
    rmqr_engine_judge(engine, message, code, reason);
    rmqr_plan plan = rmqr_plan_failure(engine, message);
    message->context = context;
    return rmqr_engine_send(engine, message, &plan, error);
}

static void return_to_owner(rmqr_message *message) {
    message->outcome = message->verdict;
    message->engine = NULL;
}

bool rmqr_engine_exchange(rmqr_engine *engine) {
    rmqr_courier *courier = &engine->courier;
    pthread_mutex_lock(&engine->lock);
    bool was_empty = rmqr_list_empty(&engine->outbox);
    for (rmqr_list *node; (node = rmqr_list_pop(&courier->finished));) {
        rmqr_message *message = RMQR_ITEM(node, rmqr_message, node);
        if (message->abandoned) {
            rmqr_message_destroy(message);
        } else if (message->awaited) {
            return_to_owner(message);
            pthread_cond_broadcast(&engine->changed);
        } else {
            message->in_outbox = true;
            rmqr_list_append(&engine->outbox, node);
        }
    }
    if (was_empty && !rmqr_list_empty(&engine->outbox))
        rmqr_wakeup_send(engine->outbox_bell);
    rmqr_list_splice(&courier->waiting, &engine->inbox);
    bool running = engine->state == RMQR_RUNNING;
    pthread_mutex_unlock(&engine->lock);
    return running;
}

static void leave_outbox(rmqr_engine *engine, rmqr_message *message) {
    rmqr_list_remove(&message->node);
    message->in_outbox = false;
    return_to_owner(message);
    if (rmqr_list_empty(&engine->outbox))
        rmqr_wakeup_clear(engine->outbox_bell);
}

int rmqr_engine_fd(const rmqr_engine *engine) { return engine->outbox_bell; }

rmqr_message *rmqr_poll(rmqr_engine *engine, void **context) {
    rmqr_message *message = NULL;
    pthread_mutex_lock(&engine->lock);
    if (!rmqr_list_empty(&engine->outbox)) {
        message = RMQR_ITEM(engine->outbox.next, rmqr_message, node);
        leave_outbox(engine, message);
    }
    pthread_mutex_unlock(&engine->lock);
    if (message && context)
        *context = message->context;
    return message;
}

bool rmqr_engine_await(rmqr_engine *engine, rmqr_message *message, int64_t deadline_ms,
                       rmqr_error *error) {
    pthread_mutex_lock(&engine->lock);
    for (bool in_time = true; in_time && message->engine;)
        in_time = rmqr_cond_wait(&engine->changed, &engine->lock, deadline_ms);
    bool back = !message->engine;
    const rmqr_error *trouble = &engine->trouble;
    if (!back)
        rmqr_error_set(error, trouble->status ? trouble->status : RMQR_E_TIMEOUT,
                       "a failed message from '%s' stays unacked until its copy is safe: %s",
                       engine->config.options.queue,
                       trouble->status ? trouble->text : "the broker has not confirmed it yet");
    pthread_mutex_unlock(&engine->lock);
    return back;
}

void rmqr_engine_set_trouble(rmqr_engine *engine, const rmqr_error *trouble) {
    pthread_mutex_lock(&engine->lock);
    engine->trouble = trouble ? *trouble : (rmqr_error){RMQR_OK, ""};
    pthread_mutex_unlock(&engine->lock);
}

void rmqr_message_free(rmqr_message *message) {
    if (!message)
        return;
    rmqr_engine *engine = message->engine;
    bool with_courier = false;
    if (engine) {
        pthread_mutex_lock(&engine->lock);
        if (message->in_outbox)
            leave_outbox(engine, message);
        with_courier = message->engine != NULL;
        message->abandoned = with_courier;
        pthread_mutex_unlock(&engine->lock);
    }
    if (!with_courier)
        rmqr_message_destroy(message);
}
