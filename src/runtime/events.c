/* The thread that calls the event callback, so that one which blocks stops no heartbeat. */
#include "runtime/engine.h"

#include "base/clock.h"
#include "base/thread.h"
#include "base/warning.h"

#include <stdio.h>

void rmqr_events_notify(rmqr_context *context, rmqr_event_type type, const char *text) {
    rmqr_publishing *publishing = rmqr_engine_of(context)->publishing;
    rmqr_events *events = &publishing->events;
    pthread_mutex_lock(&publishing->lock);
    if (events->count == RMQR_MAX_NOTICES) {
        events->dropped++;
    } else {
        struct rmqr_notice *notice =
            &events->notices[(events->first + events->count++) % RMQR_MAX_NOTICES];
        notice->context = context;
        notice->type = type;
        (void)snprintf(notice->text, sizeof notice->text, "%s", text);
        pthread_cond_signal(&events->work);
    }
    pthread_mutex_unlock(&publishing->lock);
}

/* A message from rmqr_submit, whose program may have left out its headers. */
static bool is_submitted(const rmqr_message *message) {
    return !message->inbox && !message->runtime.awaited;
}

void rmqr_events_pass_on(rmqr_publishing *publishing, rmqr_message *message) {
    /* The default callback prints nothing for a retry, so that need not wake the thread. */
    bool unheard = message->context->config.options.on_event == rmqr_print_warning &&
                   message->outcome == RMQR_RETRIED && !message->plan.wanted_delay_ms &&
                   !is_submitted(message);
    if (unheard || !rmqr_has_news(message)) {
        rmqr_hand_back(publishing, message);
        return;
    }
    rmqr_list_append(&publishing->events.messages, &message->node);
    pthread_cond_signal(&publishing->events.work);
}

void rmqr_report_link(rmqr_engine *first, const rmqr_link *link, rmqr_link_change change) {
    if (change == RMQR_LINK_LOST) {
        rmqr_report(&first->context, RMQR_EVENT_CONNECTION_LOST,
                    "the %s connection is down, next try in %d ms: %s", link->purpose,
                    rmqr_ms_until(link->reconnect_at_ms), link->error.text);
        return;
    }
    for (rmqr_engine *engine = first; engine; engine = engine->next)
        rmqr_count(&engine->context, RMQR_COUNT_RECONNECTS, 1);
    rmqr_report(&first->context, RMQR_EVENT_RECONNECTED, "the %s connection is back",
                link->purpose);
}

static void tell_text(const rmqr_context *context, rmqr_event_type type, const char *text) {
    rmqr_tell(&context->config.options, (rmqr_event){.type = type, .text = text});
}

/* These two are called with the lock, and let it go for the callback. */

static void tell_notice(rmqr_publishing *publishing) {
    rmqr_events *events = &publishing->events;
    const struct rmqr_notice *notice = &events->notices[events->first];
    size_t dropped = events->count == 1 ? events->dropped : 0;
    events->dropped -= dropped;
    pthread_mutex_unlock(&publishing->lock);
    tell_text(notice->context, notice->type, notice->text);
    if (dropped) {
        char text[128];
        (void)snprintf(text, sizeof text,
                       "%zu events were dropped while the event callback was busy", dropped);
        tell_text(notice->context, RMQR_EVENT_WARNING, text);
    }
    pthread_mutex_lock(&publishing->lock);
    events->first = --events->count ? (events->first + 1) % RMQR_MAX_NOTICES : 0;
}

static void tell_message(rmqr_publishing *publishing) {
    rmqr_message *message = rmqr_message_at(rmqr_list_pop(&publishing->events.messages));
    rmqr_engine *engine = rmqr_engine_of(message->context);
    pthread_mutex_unlock(&publishing->lock);
    rmqr_tell_of(message);
    if (is_submitted(message) && message->outcome == RMQR_RETRIED &&
        rmqr_lost_count_note(&engine->lost_count, message->content, message->plan.record.delay_ms,
                             rmqr_now_ms()))
        tell_text(message->context, RMQR_EVENT_WARNING, RMQR_LOST_COUNT_WARNING);
    pthread_mutex_lock(&publishing->lock);
    rmqr_hand_back(publishing, message);
}

void *rmqr_events_run(void *argument) {
    rmqr_publishing *publishing = argument;
    rmqr_events *events = &publishing->events;
    pthread_mutex_lock(&publishing->lock);
    for (;;) {
        events->busy = events->count > 0 || !rmqr_list_empty(&events->messages);
        if (events->count > 0) {
            tell_notice(publishing);
        } else if (events->busy) {
            tell_message(publishing);
        } else if (events->closing) {
            break;
        } else {
            pthread_cond_broadcast(&publishing->changed);
            pthread_cond_wait(&events->work, &publishing->lock);
        }
    }
    pthread_mutex_unlock(&publishing->lock);
    return NULL;
}

void rmqr_events_flush(rmqr_publishing *publishing, int64_t deadline_ms) {
    rmqr_events *events = &publishing->events;
    pthread_mutex_lock(&publishing->lock);
    for (bool in_time = true; in_time && (events->busy || events->count > 0);)
        in_time = rmqr_cond_wait(&publishing->changed, &publishing->lock, deadline_ms);
    pthread_mutex_unlock(&publishing->lock);
}

void rmqr_events_stop(rmqr_publishing *publishing) {
    rmqr_events *events = &publishing->events;
    pthread_mutex_lock(&publishing->lock);
    events->closing = true;
    pthread_cond_signal(&events->work);
    pthread_mutex_unlock(&publishing->lock);
    pthread_join(events->thread, NULL);
}
