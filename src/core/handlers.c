#include "core/handlers.h"

#include "core/evidence.h"
#include "core/flow.h"
#include "core/gate.h"
#include "core/inbox.h"
#include "core/order.h"
#include "core/plan.h"
#include "core/report.h"

#include <errno.h>
#include <inttypes.h>

bool rmqr_core_can_start(const rmqr_inbox *inbox) { return rmqr_gate_ask(inbox).message != NULL; }

bool rmqr_core_has_flowing_work(const rmqr_inbox *inbox) {
    return !rmqr_list_empty(&inbox->waiting) && !inbox->breaker.open &&
           !rmqr_share_is_taken(inbox->quarantine.taken) && !inbox->core->solitude.wanted &&
           rmqr_gate_ask(inbox).hold.reason <= RMQR_HOLD_KEPT;
}

rmqr_message *rmqr_core_start(rmqr_inbox *inbox) {
    rmqr_message *message = rmqr_gate_ask(inbox).message;
    if (!message)
        return NULL;
    rmqr_list_remove(&message->node);
    rmqr_list_append(&inbox->running, &message->node);
    message->stage = RMQR_STAGE_RUNNING;
    message->in_handler = true;
    message->started_ms = inbox->core->now_ms;
    if (inbox->options->handler_timeout_ms)
        message->deadline_ms = message->started_ms + inbox->options->handler_timeout_ms;
    inbox->bytes -= (int64_t)message->content->body.len;

    inbox->capacity.running++;
    rmqr_order_set_aside(inbox);
    rmqr_rate_started(&inbox->rate, message->started_ms);
    rmqr_rate_started(&inbox->core->rate, message->started_ms);
    inbox->last_shared_start = inbox->core->rate.starts;
    message->probe = rmqr_breaker_started(&inbox->breaker);
    /* Only an ack on this channel frees its places, and a rescued orphan may never get one. */
    if (message->suspicion.degree > 0 && message->channel == &inbox->channel)
        rmqr_quarantine_started(&inbox->quarantine, &message->suspicion);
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

/* It then goes on at the pace of its last retry. */
static void spare_in_an_outage(rmqr_message *message) {
    const rmqr_inbox *inbox = message->inbox;
    const rmqr_policy *policy = &inbox->options->policy;
    int64_t failing_for_ms =
        rmqr_context_unix_ms(inbox->context) - message->history.first_failed_at_ms;
    if (!message->history.first_failed_at_ms ||
        rmqr_breaker_blames_message(&inbox->breaker, failing_for_ms, inbox->core->now_ms))
        return;
    if (message->retry_after_ms == 0 && policy->retries > 0)
        message->retry_after_ms = rmqr_policy_delay_ms(policy, policy->retries - 1);
    rmqr_plan_deferral(message, "since nothing has succeeded after it first failed");
}

/*
 * After two deaths, an ordered queue's first message runs alone until it is settled. Each crash of
 * a later one would forget its attempts, so it would never make way for the culprit. For the same
 * reason the breaker does not spare it.
 */
static bool stays_alone(const rmqr_message *message) {
    const rmqr_inbox *inbox = message->inbox;
    return message->turn.ordered && message->suspicion.in_place && inbox->quarantine.one_by_one &&
           message->tag == inbox->tally.first_tag;
}

/* Poison says nothing of the dependency. */
static void tell_breaker(rmqr_inbox *inbox, rmqr_message *message) {
    bool was_open = inbox->breaker.open;
    if (message->probe)
        inbox->breaker.probing = false;
    if (message->result == RMQR_SUCCEEDED) {
        rmqr_breaker_succeeded(&inbox->breaker, message->probe, message->started_ms,
                               inbox->core->now_ms);
    } else if (!message->poison && !stays_alone(message)) {
        rmqr_breaker_failure failure = {.message = rmqr_message_identity(message),
                                        .first = message->history.failure_id.len == 0,
                                        .probe = message->probe,
                                        .started_ms = message->started_ms,
                                        .retry_after_ms = message->retry_after_ms};
        if (rmqr_breaker_failed(&inbox->breaker, &failure, inbox->core->now_ms))
            rmqr_plan_deferral(message, "while the breaker is open");
        else if (message->plan.record.failure_class == RMQR_CLASS_EXHAUSTED)
            spare_in_an_outage(message);
    }
    if (inbox->breaker.open != was_open)
        report_breaker(inbox);
}

/*
 * The consumer timeout hands the queue to a standby, which counts the attempts from the start. So a
 * message whose runs and delays do not fit in it would hold its key for ever. An outage is not the
 * message's time.
 */
static void limit_hold(rmqr_message *message) {
    const rmqr_inbox *inbox = message->inbox;
    if (!message->plan.in_place ||
        (message->plan.purpose == RMQR_FOR_DEFERRAL && inbox->breaker.open))
        return;
    int64_t run_ms = inbox->core->now_ms - message->started_ms;
    message->in_place_ms += run_ms + message->plan.record.delay_ms;
    if (message->in_place_ms + run_ms > inbox->options->consumer_timeout_ms)
        rmqr_plan_exhaustion(message);
}

static void conclude(rmqr_message *message) {
    rmqr_inbox *inbox = message->inbox;
    message->finished = true;
    inbox->capacity.running--;
    message->may_run_unstruck = false;
    inbox->progress_at_ms = inbox->core->now_ms;
    rmqr_flow_handled(inbox, inbox->core->now_ms - message->started_ms);
    if (message->result == RMQR_SUCCEEDED)
        rmqr_count(inbox->context, RMQR_COUNT_SUCCEEDED, 1);
    if (message->result != RMQR_SUCCEEDED || !rmqr_list_empty(&message->copies)) {
        rmqr_plan_result(message);
        rmqr_inbox_copy(message);
    } else {
        rmqr_inbox_mark_safe(message);
    }
    tell_breaker(inbox, message);
    if (message->result == RMQR_FAILED) {
        limit_hold(message);
        rmqr_keys_failed(&inbox->keys, &message->turn, inbox->core->now_ms);
    }
    if (message->stage != RMQR_STAGE_SAFE && message->suspicion.share.places > 0 &&
        !stays_alone(message))
        rmqr_evidence_leave_room(message);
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
        inbox->capacity.late_kept--;
        rmqr_list_remove(&message->node);
        rmqr_order_leave(message);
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
    if (message->kept)
        inbox->capacity.keeps = true;
    if (message->stage == RMQR_STAGE_TIMED_OUT) {
        inbox->capacity.late_handlers--;
        inbox->capacity.late_kept++; /* until it is released */
    } else {
        inbox->bytes += (int64_t)message->content->body.len;
    }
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
    stand_in->suspicion = late->suspicion;
    rmqr_message_take_attempts(stand_in, late);
    if (late->turn.ordered) {
        rmqr_keys_timed_out(&inbox->keys, &late->turn, &stand_in->turn);
        rmqr_list_append(&inbox->order.late, &late->node);
    }
    late->stage = RMQR_STAGE_TIMED_OUT;
    if (late->in_handler) {
        inbox->capacity.late_handlers++;
        inbox->bytes += (int64_t)late->content->body.len;
    } else {
        inbox->capacity.late_kept++;
    }
    fail_as_late(stand_in);
    conclude(stand_in);
    return true;
}

void rmqr_handlers_step(rmqr_inbox *inbox) {
    rmqr_core *core = inbox->core;
    RMQR_EACH(node, &inbox->running) {
        if (!rmqr_due(core, rmqr_message_at(node)->deadline_ms))
            break;
        if (!time_out(rmqr_message_at(node)))
            rmqr_due(core, core->now_ms + RMQR_OUT_OF_MEMORY_PAUSE_MS);
    }
}
