#include "runtime/consuming.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Spare messages lie between bodies, and keep their memory from going back to the system. */
#define SPARES_OUTLAST_FLOOD_MS 1000

void rmqr_consuming_enter(rmqr_consuming *consuming, int64_t now_ms) {
    pthread_mutex_lock(&consuming->lock);
    consuming->core.now_ms = rmqr_max(consuming->core.now_ms, now_ms);
    consuming->core.can_publish = consuming->publishing->connected;
}

static void free_spares(rmqr_consuming *consuming) {
    while (consuming->spare_count > 0)
        free(consuming->spares[--consuming->spare_count]);
}

static void destroy(rmqr_consuming *consuming) {
    rmqr_core_clear(&consuming->core);
    free_spares(consuming);
    rmqr_link_destroy(&consuming->link);
    rmqr_engine_destroy(rmqr_engine_of(consuming->core.inboxes->context));
    for (rmqr_inbox *inbox = consuming->core.inboxes, *next; inbox; inbox = next) {
        next = inbox->next;
        pthread_cond_destroy(&rmqr_pool_of(inbox)->work);
        free(rmqr_pool_of(inbox)->threads);
        free(inbox);
    }
    pthread_mutex_destroy(&consuming->lock);
    free(consuming);
}

void rmqr_consuming_leave(rmqr_consuming *consuming) {
    bool unused = consuming->freed;
    for (rmqr_inbox *inbox = consuming->core.inboxes; unused && inbox; inbox = inbox->next)
        unused = rmqr_capacity_in_use(&inbox->capacity) + rmqr_pool_of(inbox)->live == 0;
    pthread_mutex_unlock(&consuming->lock);
    if (unused)
        destroy(consuming);
}

bool rmqr_consuming_needs_wakeup(rmqr_consuming *consuming) {
    bool needed = !consuming->woken;
    consuming->woken = true;
    return needed;
}

static void finish_kept(rmqr_core *core, rmqr_message *message) {
    rmqr_consuming *consuming = rmqr_consuming_of(core);
    rmqr_consuming_enter(consuming, rmqr_now_ms());
    rmqr_core_finished(message);
    consuming->busy = true;
    if (rmqr_consuming_needs_wakeup(consuming))
        rmqr_wakeup_send(consuming->publishing->done_fd);
    rmqr_consuming_leave(consuming);
}

static int64_t read_clock(rmqr_core *core) {
    (void)core;
    return rmqr_now_ms();
}

/* Queues may share a DLQ, and one may be consumed. Any other sharing would mix their messages. */
static const char *shared_name(const rmqr_config *one, const rmqr_config *other) {
    for (size_t i = 0; i < one->queue_count; i++)
        for (size_t j = 0; j < other->queue_count; j++)
            if ((i > RMQR_DLQ || j > RMQR_DLQ || i + j == RMQR_MAIN_QUEUE) &&
                strcmp(one->queues[i], other->queues[j]) == 0)
                return one->queues[i];
    return NULL;
}

static rmqr_status check_distinct(rmqr_consuming *consuming, const rmqr_options *options,
                                  rmqr_error *error) {
    rmqr_config *added = malloc(sizeof *added);
    if (!added)
        return rmqr_error_no_memory(error);
    rmqr_status status = rmqr_config_init(added, options, true, error);
    for (rmqr_inbox *inbox = consuming->core.inboxes; !status && inbox; inbox = inbox->next) {
        const char *name = shared_name(added, &inbox->context->config);
        if (name)
            status = rmqr_error_set(error, RMQR_E_INVALID,
                                    "the worker already uses queue '%s', for '%s'", name,
                                    inbox->options->queue);
    }
    free(added);
    return status;
}

rmqr_engine *rmqr_consuming_add(rmqr_consuming *consuming, const rmqr_options *options,
                                rmqr_use use, rmqr_error *error) {
    rmqr_inbox *first = consuming->core.inboxes;
    if (first && check_distinct(consuming, options, error))
        return NULL;
    rmqr_served_queue *served = calloc(1, sizeof *served);
    if (!served) {
        rmqr_error_no_memory(error);
        return NULL;
    }
    rmqr_engine *engine =
        rmqr_engine_start(options, use, first ? rmqr_engine_of(first->context) : NULL, error);
    if (!engine) {
        free(served);
        return NULL;
    }
    engine->inbox = &served->inbox;
    if (!first)
        consuming->publishing = engine->publishing;
    rmqr_cond_init(&served->pool.work);
    rmqr_consuming_enter(consuming, rmqr_now_ms());
    rmqr_core_add(&consuming->core, &served->inbox, &engine->context);
    served->inbox.channel.number =
        (amqp_channel_t)(RMQR_FIRST_QUEUE_CHANNEL + ++consuming->queue_count);
    pthread_mutex_unlock(&consuming->lock);
    return engine;
}

void *rmqr_consuming_new(size_t size, const rmqr_options *options, rmqr_use use,
                         rmqr_error *error) {
    static const rmqr_driver driver = {rmqr_consuming_act, finish_kept, read_clock};
    rmqr_consuming *consuming = calloc(1, size);
    if (!consuming) {
        rmqr_error_no_memory(error);
        return NULL;
    }
    pthread_mutex_init(&consuming->lock, NULL);
    rmqr_list_init(&consuming->unposted);
    rmqr_core_init(&consuming->core, &driver, rmqr_now_ms());
    consuming->core.recycle = rmqr_consuming_recycle;
    consuming->core.own_loop = use == RMQR_FOR_OWN_LOOP;
    consuming->core.suspects.channel.number = RMQR_FIRST_QUEUE_CHANNEL;
    rmqr_engine *engine = rmqr_consuming_add(consuming, options, use, error);
    if (!engine) {
        pthread_mutex_destroy(&consuming->lock);
        free(consuming);
        return NULL;
    }
    rmqr_link_init(&consuming->link, &engine->context.config.options, "consuming",
                   (rmqr_listener){rmqr_consuming_hear_message, NULL, consuming});
    consuming->link.on_queue_method = rmqr_consuming_hear_method;
    return consuming;
}

rmqr_status rmqr_consuming_set_rate(rmqr_consuming *consuming, const char *queue, double per_second,
                                    rmqr_error *error) {
    rmqr_rate *rate = NULL;
    rmqr_status status = RMQR_OK;
    rmqr_consuming_enter(consuming, rmqr_now_ms());
    for (rmqr_inbox *inbox = consuming->core.inboxes; inbox && !status; inbox = inbox->next)
        if (!queue || strcmp(queue, inbox->options->queue) == 0) {
            status = rmqr_options_check_rate(inbox->options, per_second, error);
            rate = queue ? &inbox->rate : &consuming->core.rate;
        }
    if (!rate)
        status = rmqr_error_set(error, RMQR_E_NOT_FOUND, "the worker has no queue '%s'", queue);
    else if (!status)
        rate->per_second = per_second;
    rmqr_wakeup_send(consuming->publishing->done_fd);
    rmqr_consuming_leave(consuming);
    return status;
}

static void take_copied(rmqr_consuming *consuming) {
    rmqr_list copied;
    rmqr_list_init(&copied);
    pthread_mutex_lock(&consuming->publishing->lock);
    rmqr_list_splice(&copied, &consuming->publishing->done);
    pthread_mutex_unlock(&consuming->publishing->lock);
    for (rmqr_list *node; (node = rmqr_list_pop(&copied));)
        rmqr_core_copied(rmqr_message_at(node));
}

void rmqr_consuming_free(rmqr_consuming *consuming) {
    rmqr_engine *first = rmqr_engine_of(consuming->core.inboxes->context);
    consuming->core.ended = true;
    rmqr_engine_stop(first);
    rmqr_consuming_enter(consuming, rmqr_now_ms());
    take_copied(consuming);
    consuming->freed = true;
    rmqr_consuming_leave(consuming);
}

static void take_news(rmqr_consuming *consuming) {
    rmqr_publishing *publishing = consuming->publishing;
    bool all_mistaken = true;
    pthread_mutex_lock(&publishing->lock);
    consuming->news = publishing->news;
    for (rmqr_inbox *inbox = consuming->core.inboxes; inbox; inbox = inbox->next) {
        const rmqr_engine *engine = rmqr_engine_of(inbox->context);
        if (engine->described)
            rmqr_core_described(inbox, engine->traits);
        all_mistaken &= !engine->described && rmqr_is_mistake(engine->trouble.status);
        if (all_mistaken && !inbox->next)
            consuming->start_error = engine->trouble;
    }
    pthread_mutex_unlock(&publishing->lock);
}

void rmqr_consuming_begin_turn(rmqr_consuming *consuming) {
    rmqr_consuming_enter(consuming, rmqr_now_ms());
    consuming->woken = false;
    /* A reply can be behind a large message, and a slow network is not a silent one. */
    if (consuming->body_read != consuming->link.body_read)
        consuming->core.heard_at_ms = consuming->core.now_ms;
    consuming->body_read = consuming->link.body_read;
    if (consuming->news != consuming->publishing->news)
        take_news(consuming);
    rmqr_consuming_deliver(consuming);
    take_copied(consuming);
}

void rmqr_consuming_end_turn(rmqr_consuming *consuming) {
    consuming->link.deaf = consuming->core.input_paused;
    if (consuming->core.now_ms > consuming->flood.until_ns / 1000000 + SPARES_OUTLAST_FLOOD_MS)
        free_spares(consuming);
    pthread_mutex_unlock(&consuming->lock);
    rmqr_post(consuming->publishing, &consuming->unposted);
    rmqr_consuming_send(consuming);
}

void rmqr_consuming_wait(rmqr_consuming *consuming, int64_t deadline_ms) {
    int wakeup_fd = consuming->publishing->done_fd;
    bool in_use = consuming->link.connection || consuming->link.reconnect_at_ms;
    if (in_use ? rmqr_link_wait(&consuming->link, wakeup_fd, false, deadline_ms)
               : rmqr_wakeup_wait(wakeup_fd, deadline_ms))
        rmqr_wakeup_clear(wakeup_fd);
}

void rmqr_consuming_disconnect(rmqr_consuming *consuming) {
    rmqr_core *core = &consuming->core;
    const rmqr_link *link = &consuming->link;
    const rmqr_channel *culprit = NULL;
    rmqr_consuming_enter(consuming, rmqr_now_ms());
    rmqr_consuming_deliver(consuming);
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        if (inbox->channel.number == link->broken_channel)
            culprit = &inbox->channel;
    rmqr_core_disconnected(core, &link->error, link->broken_by_message, culprit);
    pthread_mutex_unlock(&consuming->lock);
}

bool rmqr_consuming_stopped(rmqr_consuming *consuming, rmqr_error *result) {
    const rmqr_core *core = &consuming->core;
    if (rmqr_core_stopped(core))
        return true;
    if (core->now_ms < rmqr_core_stop_deadline_ms(core))
        return false;
    bool running = false, copying = false, unacked = false;
    for (const rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next) {
        running |= inbox->capacity.running > 0;
        copying |= inbox->copies.count > 0 || !rmqr_list_empty(&inbox->needs_copy);
        unacked |= !rmqr_list_empty(&inbox->channel.safe);
    }
    if (running || copying || unacked)
        rmqr_error_set(result, RMQR_E_TIMEOUT,
                       "the stop timeout of %" PRId64 " ms passed with %s; the broker will deliver "
                       "the unfinished messages again",
                       core->inboxes->options->stop_timeout_ms,
                       running   ? "a handler still running"
                       : copying ? "copies not yet safe"
                                 : "acks not yet sent");
    return true;
}

void rmqr_consuming_close(rmqr_consuming *consuming, const rmqr_channel *channel) {
    consuming->link.deaf = false;
    if (channel->state == RMQR_CHANNEL_OPEN && rmqr_link_ok(&consuming->link))
        rmqr_link_call(&consuming->link, channel->number, AMQP_CHANNEL_CLOSE_METHOD,
                       &(amqp_channel_close_t){.reply_code = AMQP_REPLY_SUCCESS}, NULL, NULL);
}
