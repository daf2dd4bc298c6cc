#include "core/report.h"

#include "base/text.h"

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
    [RMQR_EVENT_DISCARDED] = "discarded",
};

void rmqr_tell(const rmqr_options *options, rmqr_event event) {
    event.name = names[event.type];
    event.queue = options->queue;
    if (options->on_event)
        options->on_event(&event, options->event_context);
}

void rmqr_report(rmqr_context *context, rmqr_event_type type, const char *format, ...) {
    if (!context->config.options.on_event)
        return;
    char line[RMQR_EVENT_TEXT_SIZE];
    va_list values;
    va_start(values, format);
    rmqr_text_vformat(line, sizeof line, format, values);
    va_end(values);
    context->notify(context, type, line);
}

__attribute__((format(printf, 3, 4))) static void
tell_with(const rmqr_event *about, rmqr_event_type type, const char *format, ...) {
    char line[RMQR_EVENT_TEXT_SIZE];
    va_list values;
    va_start(values, format);
    rmqr_text_vformat(line, sizeof line, format, values);
    va_end(values);
    rmqr_event event = *about;
    event.type = type;
    event.text = line;
    rmqr_tell(&about->message->context->config.options, event);
}

bool rmqr_has_news(const rmqr_message *message) {
    return message->context->config.options.on_event && message->outcome < RMQR_PENDING &&
           message->plan.purpose != RMQR_FOR_FOLLOW_UPS;
}

void rmqr_tell_of(const rmqr_message *message) {
    const rmqr_plan *plan = &message->plan;
    const rmqr_record *record = &plan->record;
    amqp_bytes_t known_id = message->history.failure_id;
    char id[RMQR_NAME_SIZE];
    rmqr_text_line(id, sizeof id, known_id.len ? known_id : amqp_cstring_bytes(plan->id));

    /* The failure id finds the dead letter, and the message id finds the order. */
    amqp_bytes_t message_id = message->content->properties.message_id;
    char who[3 * RMQR_NAME_SIZE];
    (void)snprintf(who, sizeof who, "%s%s%.*s%s", record->reason ? id : "a message",
                   message_id.len ? " (" : "", RMQR_BYTES_ARGS(message_id),
                   message_id.len ? ")" : "");

    rmqr_event event = {.message = message,
                        .target = plan->target,
                        .failure_id = record->reason ? id : NULL,
                        .failure_class = rmqr_class_name(record->failure_class),
                        .code = record->code,
                        .delay_ms = record->delay_ms};
    if (plan->wanted_delay_ms && !event.failure_class)
        tell_with(&event, RMQR_EVENT_DELAY_CAPPED,
                  "%s: a retry-after of %" PRId64 " ms is capped at %" PRId64
                  " ms, the longest retry queue; %s adds longer ones",
                  who, plan->wanted_delay_ms, record->delay_ms,
                  RMQR_OPTION(&message->context->config.options, "max_retry_after_ms"));
    if (plan->purpose == RMQR_FOR_DISCARD)
        tell_with(&event, RMQR_EVENT_DISCARDED, "%s: discarded%s: %s", who,
                  event.failure_class ? " as expired" : "", record->reason);
    else if (event.failure_class)
        tell_with(&event, RMQR_EVENT_DEAD_LETTERED, "%s: dead-lettered to %s as %s: %s", who,
                  event.target, event.failure_class, record->reason);
    else if (plan->purpose == RMQR_FOR_FAILURE)
        tell_with(&event, RMQR_EVENT_RETRIED, "%s: retry %d of %d in %" PRId64 " ms: %s", who,
                  plan->retry, plan->retries, record->delay_ms, record->reason);
    else if (plan->purpose == RMQR_FOR_DEFERRAL)
        tell_with(&event, RMQR_EVENT_DEFERRED, "%s: put off, with no retry spent, %s%s%s", who,
                  plan->why_deferred, record->reason ? ": " : "",
                  record->reason ? record->reason : "");
    else
        tell_with(&event, RMQR_EVENT_SUSPECTED,
                  "%s: redelivered, so it goes to %s with crash strike %d", who, event.target,
                  record->crash_count);
}
