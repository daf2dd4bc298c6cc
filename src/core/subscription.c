/*
 * A prefetch binds only new consumers, so a change of it replaces the consumer. A quorum queue
 * takes back, as redelivered, what is on its way to a consumer that is cancelled. So before any
 * cancel the acks wait until the consumer is full, or nothing has come for a while.
 */
#include "core/subscription.h"

#include "base/error.h"
#include "core/channel.h"
#include "core/flow.h"
#include "core/gate.h"
#include "core/inbox.h"
#include "core/report.h"

#include <inttypes.h>

#define QUIET_MS 50
#define HOLD_ACKS_MS 250

/* A channel that closes drops the acks that it has yet to pass on to a quorum queue. */
#define LAST_ACKS_MS 100

/* A deeper prefetch is tried once the consumer has had this many times its own. */
#define TURNOVER_FOR_GROWTH 8

#define FIRST_PAUSE_MS 100
#define MAX_PAUSE_MS 5000
#define WAIT_FOR_QUEUE_MS 500

/* Each try brings a message that cannot be delivered nearer to the queue's delivery limit. */
#define MAX_PAUSE_BEFORE_DELETION_MS 600000
#define MAX_BREAKDOWN_PAUSE_MS 60000
/* Such a message breaks the connection sooner than this. */
#define CLEARED_AFTER_MS 300

static bool wants_consumer(const rmqr_inbox *inbox) {
    if (rmqr_core_stopping(inbox->core))
        return false;
    return !inbox->pause.asked || (inbox->pause.keeps_consumer && inbox->subscription.consumer);
}

/* Its cancel lets the next consumer start, which must not overtake what this one still has. */
static bool is_finishing_as_single_active(const rmqr_inbox *inbox) {
    return inbox->traits.single_active && !wants_consumer(inbox) && rmqr_gate_has_work(inbox);
}

static bool has_held_long_enough(rmqr_inbox *inbox) {
    int64_t hold_ms = rmqr_min(HOLD_ACKS_MS, inbox->core->stop.timeout_ms / 4);
    return inbox->core->input_paused ||
           rmqr_due(inbox->core, inbox->subscription.holding_at_ms + hold_ms);
}

bool rmqr_subscription_holds_acks(rmqr_inbox *inbox) {
    if (inbox->subscription.holding_at_ms == RMQR_NEVER)
        return false;
    return !has_held_long_enough(inbox) ||
           (is_finishing_as_single_active(inbox) && !inbox->core->input_paused &&
            !rmqr_due(inbox->core,
                      inbox->subscription.holding_at_ms + inbox->core->stop.timeout_ms * 3 / 4));
}

static void consume(rmqr_inbox *inbox, int prefetch) {
    rmqr_subscription *subscription = &inbox->subscription;
    subscription->replaced = subscription->consumer;
    subscription->consumer = ++subscription->consumers_made;
    subscription->prefetch = prefetch;
    inbox->context->spare_prefetch = (prefetch - inbox->options->threads + 1) / 2;
    subscription->held = 0;
    subscription->deliveries = 0;
    subscription->busy_at_ms = inbox->core->now_ms;
    rmqr_channel_do(&inbox->channel, (rmqr_action){.kind = RMQR_DO_CONSUME,
                                                   .consumer = subscription->consumer,
                                                   .prefetch = prefetch});
}

static void cancel(rmqr_inbox *inbox, uint32_t *consumer) {
    if (*consumer)
        rmqr_channel_do(&inbox->channel,
                        (rmqr_action){.kind = RMQR_DO_CANCEL, .consumer = *consumer});
    *consumer = 0;
    inbox->subscription.holding_at_ms = RMQR_NEVER;
}

/*
 * The old consumer goes last, or an auto-delete queue would go with it. Where the queue might have
 * a single active consumer, it goes only once a delivery to the new one has shown otherwise.
 */
static void finish_replacing(rmqr_inbox *inbox) {
    rmqr_subscription *subscription = &inbox->subscription;
    if (subscription->deliveries > 0 || (inbox->traits.known && !inbox->traits.single_active))
        cancel(inbox, &subscription->replaced);
}

static bool is_safe_to_cancel(rmqr_inbox *inbox) {
    return rmqr_subscription_is_full(&inbox->subscription) || has_held_long_enough(inbox) ||
           rmqr_due(inbox->core, inbox->subscription.busy_at_ms + QUIET_MS);
}

static void hold_acks(rmqr_inbox *inbox) {
    if (inbox->subscription.holding_at_ms == RMQR_NEVER)
        inbox->subscription.holding_at_ms = inbox->core->now_ms;
}

/*
 * True if half of the prefetch is taken by suspected messages that will be slow to go: they wait
 * for strikes that the broker does not take, or behind one of a high degree. They do not count
 * against a new consumer's prefetch, so that lets the other messages go on.
 */
static bool is_clogged(const rmqr_inbox *inbox) {
    const rmqr_subscription *subscription = &inbox->subscription;
    if (!rmqr_share_is_taken(inbox->quarantine.taken) || !rmqr_subscription_is_full(subscription))
        return false;
    bool slow = rmqr_strikes_are_stuck(&inbox->core->strikes, inbox->core->now_ms);
    bool may_pass = !inbox->options->prefetch && rmqr_capacity_most(&inbox->capacity) > 1;
    int count = 0;
    RMQR_EACH(node, &inbox->channel.unacked) {
        const rmqr_message *message = rmqr_unacked_at(node);
        if (may_pass && message->suspicion.degree > 1 && !message->suspicion.share.strikes)
            slow = true;
        bool suspected = message->suspicion.share.strikes > 0 || message->suspicion.degree > 0;
        if (slow && suspected && !message->finished && message->consumer == subscription->consumer)
            count++;
    }
    return 2 * count >= subscription->prefetch;
}

static void review_prefetch(rmqr_inbox *inbox) {
    rmqr_subscription *subscription = &inbox->subscription;
    int prefetch = rmqr_flow_prefetch(inbox, subscription->prefetch);
    bool full = rmqr_subscription_is_full(&inbox->subscription);
    bool grows = prefetch > subscription->prefetch;
    if (prefetch == subscription->prefetch ||
        (grows && !full &&
         subscription->deliveries < (int64_t)TURNOVER_FOR_GROWTH * subscription->prefetch)) {
        subscription->holding_at_ms = RMQR_NEVER;
        return;
    }
    hold_acks(inbox);
    if (grows ? full : is_safe_to_cancel(inbox)) {
        consume(inbox, prefetch);
        finish_replacing(inbox);
    } else if (has_held_long_enough(inbox)) {
        subscription->deliveries = 0; /* it never filled, so it is deep enough for now */
    }
}

static void unsubscribe(rmqr_inbox *inbox) {
    rmqr_subscription *subscription = &inbox->subscription;
    hold_acks(inbox);
    if (is_finishing_as_single_active(inbox) ? rmqr_subscription_holds_acks(inbox)
                                             : !is_safe_to_cancel(inbox))
        return;
    /* A standby may be becoming active. After a cancel, the next would overtake what it gets.
     * But a close would repeat what the channel still holds from an earlier consumer. */
    bool is_standby = inbox->traits.single_active && subscription->deliveries == 0;
    if (is_standby && rmqr_list_empty(&inbox->channel.unacked) && !inbox->core->own_loop) {
        rmqr_channel_close(&inbox->channel);
        return;
    }
    cancel(inbox, &subscription->consumer);
    cancel(inbox, &subscription->replaced);
    subscription->confirmed = false;
}

/* A cancel would let the next consumer overtake what this one holds, so only the close ends it. */
static void leave_in_order(rmqr_inbox *inbox) {
    rmqr_subscription *subscription = &inbox->subscription;
    const rmqr_stop *stop = &inbox->core->stop;
    /* A handler that has timed out is still at work on its key, but it may never return. */
    bool awaits_late = !rmqr_list_empty(&inbox->order.late) &&
                       !rmqr_due(inbox->core, stop->at_ms + stop->timeout_ms * 3 / 4);
    if (awaits_late || inbox->capacity.running > 0 || inbox->copies.count > 0 ||
        !rmqr_list_empty(&inbox->channel.safe))
        subscription->busy_at_ms = inbox->core->now_ms;
    if (rmqr_due(inbox->core, subscription->busy_at_ms + LAST_ACKS_MS))
        subscription->consumer = 0;
}

void rmqr_subscription_step(rmqr_inbox *inbox) {
    rmqr_subscription *subscription = &inbox->subscription;
    if (inbox->channel.state == RMQR_CHANNEL_CLOSING)
        return;
    if (subscription->breakdowns > 0 && subscription->confirmed &&
        rmqr_due(inbox->core, subscription->confirmed_at_ms + CLEARED_AFTER_MS))
        subscription->breakdowns = 0;

    if (!wants_consumer(inbox)) {
        if (subscription->consumer && rmqr_is_ordered(inbox->options))
            leave_in_order(inbox);
        else if (subscription->consumer)
            unsubscribe(inbox);
    } else if (!subscription->consumer) {
        if (!inbox->core->own_loop && inbox->described &&
            rmqr_due(inbox->core, subscription->subscribe_at_ms))
            consume(inbox, rmqr_flow_prefetch(inbox, 0));
    } else if (subscription->replaced) {
        finish_replacing(inbox);
    } else if (inbox->core->own_loop || inbox->traits.single_active) {
        subscription->holding_at_ms = RMQR_NEVER;
    } else if (is_clogged(inbox)) {
        consume(inbox, subscription->prefetch);
        finish_replacing(inbox);
    } else {
        review_prefetch(inbox);
    }
}

void rmqr_subscription_delivered(rmqr_inbox *inbox, uint32_t consumer) {
    rmqr_subscription *subscription = &inbox->subscription;
    if (consumer == subscription->consumer) {
        subscription->held++;
        subscription->deliveries++;
    }
    subscription->busy_at_ms = inbox->core->now_ms;
}

void rmqr_subscription_replied(rmqr_inbox *inbox) {
    rmqr_subscription *subscription = &inbox->subscription;
    if (!subscription->consumer || subscription->confirmed)
        return;
    if (subscription->trouble.status == RMQR_E_NOT_FOUND)
        rmqr_channel_do(&inbox->channel, (rmqr_action){.kind = RMQR_DO_REPAIR});
    subscription->confirmed = subscription->ever_confirmed = true;
    subscription->confirmed_at_ms = subscription->busy_at_ms = inbox->core->now_ms;
    subscription->failures = 0;
    subscription->cancelled = false;
    subscription->trouble.status = RMQR_OK;
    rmqr_report(inbox->context, RMQR_EVENT_CONSUMING, "consuming from queue '%s'",
                inbox->options->queue);
}

const rmqr_error *rmqr_core_refused(const rmqr_core *core) {
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next) {
        rmqr_status status = inbox->subscription.trouble.status;
        if (inbox->subscription.ever_confirmed ||
            (status != RMQR_E_ACCESS && status != RMQR_E_CONFLICT && status != RMQR_E_BUSY))
            return NULL;
    }
    return &core->inboxes->subscription.trouble;
}

/* A queue that vanishes is waited for, since only its owner knows its arguments. */
void rmqr_subscription_refused(rmqr_inbox *inbox, const rmqr_error *cause) {
    rmqr_subscription *subscription = &inbox->subscription;
    bool missing = cause->status == RMQR_E_NOT_FOUND;
    rmqr_error_set(&subscription->trouble, cause->status, "cannot consume from queue '%s': %s",
                   inbox->options->queue, cause->text);
    if (missing && subscription->cancelled)
        rmqr_inbox_rescue_orphans(inbox);
    if (missing && subscription->failures == 0)
        rmqr_report(inbox->context, RMQR_EVENT_CONSUMER_LOST, "waiting for the queue: %s",
                    cause->text);
    else if (!missing && !rmqr_core_refused(inbox->core))
        rmqr_report(inbox->context, RMQR_EVENT_CONSUMER_LOST, "%s", subscription->trouble.text);
    subscription->subscribe_at_ms =
        inbox->core->now_ms + rmqr_doubling_ms(FIRST_PAUSE_MS, subscription->failures,
                                               missing ? WAIT_FOR_QUEUE_MS : MAX_PAUSE_MS);
    subscription->failures += subscription->failures < INT8_MAX;
}

/*
 * If the queue was deleted, what the worker holds exists nowhere else. But from RabbitMQ 4.3 a
 * consumer timeout is a cancel too: the broker takes messages back without saying which, and keeps
 * the consumer until it is told otherwise. Only a new channel is sure, and its consumer tells which
 * of the two it was.
 */
void rmqr_core_cancelled(rmqr_channel *channel) {
    rmqr_inbox *inbox = channel->inbox;
    if (channel->state != RMQR_CHANNEL_OPEN)
        return;
    bool may_be_timeout =
        inbox->core->cancels_on_timeout && (inbox->traits.quorum || !inbox->traits.known);
    rmqr_report(inbox->context, RMQR_EVENT_CONSUMER_LOST,
                "the broker cancelled the consumer: queue '%s' was deleted, or its node is down%s",
                inbox->options->queue,
                may_be_timeout ? ", or a message passed the consumer timeout" : "");
    inbox->subscription.trouble.status = RMQR_E_NOT_FOUND;
    if (inbox->core->own_loop)
        return;
    inbox->subscription.cancelled = true;
    rmqr_channel_close(&inbox->channel);
    if (!may_be_timeout)
        rmqr_inbox_rescue_orphans(inbox);
}

/*
 * A message that the broker cannot deliver, or that librabbitmq cannot read, breaks the connection
 * each time. Its neighbours now come one at a time, so that it costs them no further deliveries.
 */
void rmqr_subscription_broken(rmqr_inbox *inbox, const rmqr_error *cause) {
    rmqr_subscription *subscription = &inbox->subscription;
    const rmqr_queue_traits *traits = &inbox->traits;
    bool limited = !traits->known || traits->delivery_limit >= 0;
    int64_t most_ms = !limited                                ? MAX_BREAKDOWN_PAUSE_MS
                      : traits->known && traits->dead_letters ? MAX_PAUSE_MS
                                                              : MAX_PAUSE_BEFORE_DELETION_MS;
    /* At random, so that of several queues the innocent get their turn without the culprit. */
    int64_t pause_ms =
        (int64_t)((double)rmqr_doubling_ms(FIRST_PAUSE_MS, subscription->breakdowns, most_ms) *
                  (1 + rmqr_random_fraction(&inbox->context->random)) / 2);
    subscription->subscribe_at_ms = inbox->core->now_ms + pause_ms;
    subscription->breakdowns += subscription->breakdowns < INT8_MAX;
    inbox->flow.single_steps = (int)rmqr_max(inbox->flow.single_steps, subscription->prefetch);
    if (subscription->breakdowns >= RMQR_BREAKDOWNS_OF_STALL)
        rmqr_report(inbox->context, RMQR_EVENT_STALLED,
                    "the message at the head of queue '%s' seems to break the connection each time "
                    "it is delivered (an AMQP 1.0 message with a uuid property does): move it with "
                    "another client. Next try in %" PRId64 " ms. The last cause: %s",
                    inbox->options->queue, pause_ms, cause->text);
}
