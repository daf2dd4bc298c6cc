/* Which message runs next, and what its result, or the lack of one, leads to. */
#include "core/parts.h"

#include <inttypes.h>

#define WHILE_OPEN "while the breaker is open"

/* Tells one failing message from another. */
static uint64_t identity(amqp_bytes_t failure_id) {
    uint64_t hash = 0;
    for (size_t i = 0; i < failure_id.len; i++)
        hash = hash * 131 + ((const unsigned char *)failure_id.bytes)[i];
    return hash;
}

/* One that has not failed yet says the most about the dependency. */
static rmqr_message *pick_probe(rmqr_inbox *inbox) {
    rmqr_message *probe = rmqr_message_at(inbox->waiting.next);
    RMQR_EACH(node, &inbox->waiting) {
        if (rmqr_message_at(node)->history.failure_id.len == 0) {
            probe = rmqr_message_at(node);
            break;
        }
    }
    int64_t at_ms = rmqr_breaker_probe_at_ms(&inbox->breaker, identity(probe->history.failure_id),
                                             inbox->core->now_ms);
    return !inbox->probing && rmqr_due(inbox->core, at_ms) ? probe : NULL;
}

/* A stop finishes what was prefetched, as far as that leaves a margin before its deadline. */
static bool may_take_more(const rmqr_inbox *inbox) {
    const rmqr_core *core = inbox->core;
    if (rmqr_list_empty(&inbox->waiting) || rmqr_subscription_pauses_handlers(inbox) ||
        rmqr_is_out_of_threads(inbox))
        return false;
    if (!rmqr_core_stopping(core))
        return true;
    int64_t time_ms = core->inboxes->options->stop_timeout_ms * 3 / 4;
    return !inbox->breaker.open &&
           core->now_ms + inbox->flow.longest_ms * 3 / 2 <= core->stop_at_ms + time_ms;
}

static rmqr_message *pick(rmqr_inbox *inbox) {
    if (rmqr_suspects_pause_handlers(inbox->core))
        return rmqr_suspects_pick(inbox);
    if (inbox->running_count >= rmqr_capacity(inbox) || !may_take_more(inbox))
        return NULL;
    return inbox->breaker.open ? pick_probe(inbox) : rmqr_quarantine_pick(inbox);
}

bool rmqr_handlers_busy(const rmqr_inbox *inbox) {
    return inbox->running_count > 0 || may_take_more(inbox);
}

bool rmqr_core_can_start(rmqr_inbox *inbox) { return pick(inbox) != NULL; }

bool rmqr_core_has_flowing_work(const rmqr_inbox *inbox) {
    return may_take_more(inbox) && !inbox->breaker.open && !rmqr_quarantine_awaits_acks(inbox) &&
           !rmqr_suspects_pause_handlers(inbox->core);
}

rmqr_message *rmqr_core_start(rmqr_inbox *inbox) {
    rmqr_message *message = pick(inbox);
    if (!message)
        return NULL;
    rmqr_list_remove(&message->node);
    rmqr_list_append(&inbox->running, &message->node);
    message->stage = RMQR_STAGE_RUNNING;
    message->in_handler = true;
    message->started_ms = inbox->core->now_ms;
    if (inbox->options->handler_timeout_ms)
        message->deadline_ms = message->started_ms + inbox->options->handler_timeout_ms;
    message->probe = inbox->breaker.open;
    inbox->probing |= message->probe;
    inbox->running_count++;
    inbox->bytes -= (int64_t)message->content->body.len;
    /* Only an ack on this channel frees a slot, and a rescued orphan may never get one. */
    if (message->suspicion > 0 && message->channel == &inbox->channel)
        rmqr_quarantine_take_slot(message, message->suspicion);
    return message;
}

static void report_breaker(rmqr_inbox *inbox) {
    rmqr_gauge(inbox->context, RMQR_COUNT_BREAKER_OPEN, inbox->breaker.open);
    if (inbox->breaker.open)
        rmqr_report(inbox->context, RMQR_EVENT_BREAKER_OPENED,
                    "the breaker is open after %d transient failures in a row: probing with one "
                    "message at a time",
                    inbox->breaker.failures);
    else
        rmqr_report(inbox->context, RMQR_EVENT_BREAKER_CLOSED,
                    "the breaker is closed: a probe succeeded");
}

/* Poison says nothing of the dependency. */
static void tell_breaker(rmqr_inbox *inbox, rmqr_message *message) {
    bool was_open = inbox->breaker.open;
    inbox->probing &= !message->probe;
    if (message->result == RMQR_SUCCEEDED) {
        rmqr_breaker_succeeded(&inbox->breaker, message->probe);
    } else if (!message->poison) {
        amqp_bytes_t id = message->history.failure_id;
        rmqr_breaker_failure failure = {
            .message = identity(id.len ? id : amqp_cstring_bytes(message->plan.id)),
            .first = id.len == 0,
            .probe = message->probe,
            .started_ms = message->started_ms,
            .retry_after_ms = message->retry_after_ms};
        if (rmqr_breaker_failed(&inbox->breaker, &failure, inbox->core->now_ms))
            rmqr_plan_deferral(message, WHILE_OPEN);
    }
    if (inbox->breaker.open != was_open)
        report_breaker(inbox);
}

static void conclude(rmqr_message *message) {
    rmqr_inbox *inbox = message->inbox;
    message->finished = true;
    inbox->running_count--;
    inbox->progress_at_ms = inbox->core->now_ms;
    rmqr_flow_handled(inbox, inbox->core->now_ms - message->started_ms);
    if (message->result == RMQR_SUCCEEDED)
        rmqr_count(inbox->context, RMQR_COUNT_SUCCEEDED, 1);
    if (message->result != RMQR_SUCCEEDED || !rmqr_list_empty(&message->copies)) {
        rmqr_plan_result(message);
        rmqr_quarantine_free_slot(message, false);
        rmqr_inbox_copy(message);
    } else {
        rmqr_inbox_mark_safe(message);
    }
    tell_breaker(inbox, message);
}

static void fail_as_late(rmqr_message *message) {
    rmqr_message_drop_copies(message);
    message->result = RMQR_FAILED;
    message->poison = false;
    message->retry_after_ms = 0;
    message->code = rmqr_fail(message, ETIMEDOUT, "the handler timed out after %" PRId64 " ms",
                              message->inbox->options->handler_timeout_ms);
}

static void release(rmqr_message *message) {
    rmqr_inbox *inbox = message->inbox;
    if (message->in_handler || (message->kept && !message->finished))
        return;
    if (message->stage == RMQR_STAGE_TIMED_OUT) {
        inbox->timed_out_count--;
        rmqr_message_destroy(message);
        return;
    }
    if (message->result == RMQR_UNJUDGED || inbox->core->now_ms >= message->deadline_ms)
        fail_as_late(message);
    conclude(message);
}

void rmqr_core_returned(rmqr_message *message) {
    rmqr_inbox *inbox = message->inbox;
    message->in_handler = false;
    inbox->keeps |= message->kept;
    if (message->stage == RMQR_STAGE_TIMED_OUT)
        inbox->timed_out_handlers--;
    else
        inbox->bytes += (int64_t)message->content->body.len;
    release(message);
}

void rmqr_core_finished(rmqr_message *message) {
    message->finished = true;
    release(message);
}

/* The handler still writes to its message, so another one fails in its place. */
static bool time_out(rmqr_message *late) {
    rmqr_inbox *inbox = late->inbox;
    rmqr_message *stand_in =
        rmqr_message_create(inbox->context, rmqr_content_retain(late->content));
    if (!stand_in)
        return false;
    stand_in->inbox = inbox;
    stand_in->channel = late->channel;
    stand_in->tag = late->tag;
    stand_in->consumer = late->consumer;
    stand_in->fingerprint = late->fingerprint;
    stand_in->started_ms = late->started_ms;
    stand_in->probe = late->probe;
    stand_in->rescued = late->rescued;
    rmqr_list_append(&late->unacked, &stand_in->unacked);
    rmqr_list_remove(&late->unacked);
    rmqr_list_remove(&late->node);
    rmqr_quarantine_free_slot(late, false);
    late->stage = RMQR_STAGE_TIMED_OUT;
    inbox->timed_out_count++;
    inbox->timed_out_handlers += late->in_handler;
    inbox->bytes += late->in_handler ? (int64_t)late->content->body.len : 0;
    fail_as_late(stand_in);
    conclude(stand_in);
    return true;
}

/*
 * In a long outage the worker holds only its next probe, so that other workers can have the rest.
 * They go through a retry queue: a requeue would use up a quorum queue's delivery limit.
 */
static void defer_prefetched(rmqr_inbox *inbox) {
    const rmqr_subscription *subscription = &inbox->subscription;
    if (!inbox->breaker.open || subscription->prefetch != 1 || subscription->replaced ||
        rmqr_core_stopping(inbox->core))
        return;
    RMQR_EACH(node, &inbox->waiting) {
        rmqr_message *message = rmqr_message_at(node);
        if (message->consumer && message->consumer != subscription->consumer) {
            rmqr_plan_deferral(message, WHILE_OPEN);
            rmqr_inbox_copy(message);
        }
    }
}

void rmqr_handlers_step(rmqr_inbox *inbox) {
    rmqr_core *core = inbox->core;
    RMQR_EACH(node, &inbox->running) {
        if (!rmqr_due(core, rmqr_message_at(node)->deadline_ms))
            break;
        if (!time_out(rmqr_message_at(node)))
            rmqr_due(core, core->now_ms + RMQR_OUT_OF_MEMORY_PAUSE_MS);
    }
    defer_prefetched(inbox);
}
