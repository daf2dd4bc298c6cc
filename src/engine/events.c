#include "engine/events.h"

#include "base/clock.h"
#include "base/text.h"
#include "message/wire.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static const char *const names[] = {
    [RMQR_EVENT_RETRIED] = "retried",
    [RMQR_EVENT_DEAD_LETTERED] = "dead_lettered",
    [RMQR_EVENT_DEFERRED] = "deferred",
    [RMQR_EVENT_SUSPECTED] = "suspected",
    [RMQR_EVENT_DELAY_CAPPED] = "delay_capped",
    [RMQR_EVENT_COPY_REFUSED] = "copy_refused",
    [RMQR_EVENT_BLOCKED] = "blocked",
    [RMQR_EVENT_UNBLOCKED] = "unblocked",
    [RMQR_EVENT_CONNECTION_LOST] = "connection_lost",
    [RMQR_EVENT_RECONNECTED] = "reconnected",
    [RMQR_EVENT_CONSUMING] = "consuming",
    [RMQR_EVENT_CONSUMER_LOST] = "consumer_lost",
    [RMQR_EVENT_BREAKER_OPENED] = "breaker_opened",
    [RMQR_EVENT_BREAKER_CLOSED] = "breaker_closed",
    [RMQR_EVENT_WARNING] = "warning",
    [RMQR_EVENT_QUEUE_VANISHED] = "queue_vanished",
    [RMQR_EVENT_STALLED] = "stalled",
};

void rmqr_tell(const rmqr_options *options, rmqr_event event) {
    event.name = names[event.type];
    event.queue = options->queue;
    if (options->on_event)
        options->on_event(&event, options->event_context);
}

__attribute__((format(printf, 3, 0))) static void emit(rmqr_engine *engine, rmqr_event *event,
                                                       const char *format, va_list arguments) {
    char raw[2048] = "";
    char text[sizeof raw - 8];
    (void)vsnprintf(raw, sizeof raw, format, arguments);
    rmqr_text_line(text, sizeof text, amqp_cstring_bytes(raw));
    rmqr_event whole = *event;
    whole.text = text;
    pthread_mutex_lock(&engine->event_lock);
    rmqr_tell(&engine->config.options, whole);
    pthread_mutex_unlock(&engine->event_lock);
}

void rmqr_report(rmqr_engine *engine, rmqr_event_type type, const char *format, ...) {
    if (!engine->config.options.on_event)
        return;
    va_list arguments;
    va_start(arguments, format);
    emit(engine, &(rmqr_event){.type = type}, format, arguments);
    va_end(arguments);
}

__attribute__((format(printf, 4, 5))) static void
report_copy(rmqr_engine *engine, rmqr_event *event, rmqr_event_type type, const char *format, ...) {
    event->type = type;
    va_list arguments;
    va_start(arguments, format);
    emit(engine, event, format, arguments);
    va_end(arguments);
}

static void describe_safe(rmqr_engine *engine, const rmqr_copy *copy) {
    const rmqr_plan *plan = &copy->plan;
    const rmqr_record *record = &plan->record;
    rmqr_headers ours;
    rmqr_headers_read_for(&ours, &copy->content->properties, amqp_cstring_bytes(record->queue));
    amqp_bytes_t known_id = {0};
    rmqr_field_text(&ours.values[RMQR_H_ID], &known_id);
    char id[RMQR_NAME_SIZE];
    rmqr_text_line(id, sizeof id, known_id.len ? known_id : amqp_cstring_bytes(copy->id));

    /* The failure id finds the letter, and the message id finds the order. */
    amqp_bytes_t message_id = copy->content->properties.message_id;
    char who[3 * RMQR_NAME_SIZE];
    (void)snprintf(who, sizeof who, "%s%s%.*s%s", record->reason ? id : "a message",
                   message_id.len ? " (" : "", RMQR_BYTES_ARGS(message_id),
                   message_id.len ? ")" : "");

    rmqr_event event = {.message = copy->message,
                        .target = copy->target,
                        .failure_id = record->reason ? id : NULL,
                        .failure_class = rmqr_class_name(record->failure_class),
                        .code = record->code,
                        .delay_ms = record->delay_ms};
    if (plan->wanted_delay_ms && !event.failure_class)
        report_copy(engine, &event, RMQR_EVENT_DELAY_CAPPED,
                    "%s: a retry-after of %" PRId64 " ms is capped at %" PRId64
                    " ms, the longest retry queue; option max_retry_after_ms adds longer ones",
                    who, plan->wanted_delay_ms, record->delay_ms);
    if (event.failure_class)
        report_copy(engine, &event, RMQR_EVENT_DEAD_LETTERED, "%s: dead-lettered to %s as %s: %s",
                    who, event.target, event.failure_class, record->reason);
    else if (plan->purpose == RMQR_COPY_FAILURE)
        report_copy(engine, &event, RMQR_EVENT_RETRIED, "%s: retry %d of %d in %" PRId64 " ms: %s",
                    who, record->retry_count, engine->config.options.policy.retries,
                    record->delay_ms, record->reason);
    else if (plan->purpose == RMQR_COPY_DEFERRAL)
        report_copy(engine, &event, RMQR_EVENT_DEFERRED, "%s: put off, with no retry spent, %s%s%s",
                    who, plan->optional ? "as the worker stops" : "while the breaker is open",
                    record->reason ? ": " : "", record->reason ? record->reason : "");
    else
        report_copy(engine, &event, RMQR_EVENT_SUSPECTED,
                    "%s: redelivered, so it goes to %s with crash strike %d", who, event.target,
                    record->crash_count);
}

void rmqr_report_safe(rmqr_engine *engine, const rmqr_copy *copy) {
    static const rmqr_counter alive[] = {[RMQR_COPY_FAILURE] = RMQR_COUNT_RETRIED,
                                         [RMQR_COPY_DEFERRAL] = RMQR_COUNT_DEFERRED,
                                         [RMQR_COPY_STRIKE] = RMQR_COUNT_SUSPECTED};
    static const rmqr_counter dead[] = {[RMQR_CLASS_POISON] = RMQR_COUNT_DEAD_POISON,
                                        [RMQR_CLASS_EXHAUSTED] = RMQR_COUNT_DEAD_EXHAUSTED,
                                        [RMQR_CLASS_CRASH] = RMQR_COUNT_DEAD_CRASH,
                                        [RMQR_CLASS_OVERSIZE] = RMQR_COUNT_DEAD_OVERSIZE};
    rmqr_class failure_class = copy->plan.record.failure_class;
    rmqr_stats_add(&engine->stats,
                   failure_class == RMQR_ALIVE ? alive[copy->plan.purpose] : dead[failure_class],
                   1);
    if (engine->config.options.on_event)
        describe_safe(engine, copy);
}

int64_t rmqr_report_lost(rmqr_engine *engine, rmqr_link *link) {
    rmqr_link_close(link);
    int64_t pause_ms = rmqr_link_backoff_ms(link);
    rmqr_report(engine, RMQR_EVENT_CONNECTION_LOST,
                "the %s connection is down, next try in %" PRId64 " ms: %s", link->purpose,
                pause_ms, link->error.text);
    return rmqr_now_ms() + pause_ms;
}

void rmqr_report_reconnected(rmqr_engine *engine, const rmqr_link *link) {
    rmqr_stats_add(&engine->stats, RMQR_COUNT_RECONNECTS, 1);
    rmqr_report(engine, RMQR_EVENT_RECONNECTED, "the %s connection is back", link->purpose);
}
