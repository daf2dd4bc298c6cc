/* Where the core's events come in, and the order in which its parts take a step. */
#include "core/core.h"

#include "core/acks.h"
#include "core/channel.h"
#include "core/evidence.h"
#include "core/flow.h"
#include "core/gate.h"
#include "core/inbox.h"
#include "core/order.h"
#include "core/suspects.h"

static void heard(rmqr_core *core) {
    core->heard_at_ms = core->now_ms;
    core->unanswered = false;
}

void rmqr_core_init(rmqr_core *core, const rmqr_driver *driver, int64_t now_ms) {
    *core = (rmqr_core){.driver = driver,
                        .now_ms = now_ms,
                        .stop = {.at_ms = RMQR_NEVER},
                        .can_publish = true,
                        .started_ms = now_ms};
    rmqr_channel_init(&core->suspects.channel, NULL);
}

void rmqr_core_add(rmqr_core *core, rmqr_inbox *inbox, rmqr_context *context) {
    const rmqr_options *options = &context->config.options;
    *inbox = (rmqr_inbox){.core = core,
                          .context = context,
                          .options = options,
                          .traits = {.delivery_limit = -1},
                          .progress_at_ms = core->now_ms,
                          .still_since_ms = RMQR_NEVER,
                          .subscription = {.holding_at_ms = RMQR_NEVER},
                          .pause = {.keeps_consumer = true},
                          .capacity = {.threads = options->threads, .max_kept = options->max_kept},
                          .breaker = {.policy = options->breaker},
                          .quarantine = rmqr_quarantine_for(options),
                          .flow = rmqr_flow_new(),
                          .rate = {.per_second = options->rate}};
    rmqr_channel_init(&inbox->channel, inbox);
    rmqr_list_init(&inbox->waiting);
    rmqr_list_init(&inbox->running);
    rmqr_list_init(&inbox->needs_copy);
    rmqr_list_init(&inbox->orphans);
    rmqr_list_init(&inbox->order.behind);
    rmqr_list_init(&inbox->order.resting);
    rmqr_list_init(&inbox->order.late);
    rmqr_keys_init(&inbox->keys);
    rmqr_inbox **end = &core->inboxes;
    while (*end)
        end = &(*end)->next;
    *end = inbox;
    core->suspects.channel.inbox = core->inboxes;
    core->stop.timeout_ms = core->inboxes->options->stop_timeout_ms;
}

void rmqr_core_clear(rmqr_core *core) {
    rmqr_core_disconnected(core, NULL, false, NULL);
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        RMQR_EACH(node, &inbox->orphans) {
            if (rmqr_unacked_at(node)->stage != RMQR_STAGE_RUNNING)
                rmqr_inbox_forget(rmqr_unacked_at(node));
        }
}

void rmqr_core_described(rmqr_inbox *inbox, rmqr_queue_traits traits) {
    inbox->described = true;
    inbox->traits = traits;
    /* Cancelling the only consumer deletes an auto-delete queue, with its backlog. */
    inbox->pause.keeps_consumer = !traits.known || traits.auto_delete || inbox->core->own_loop;
    if (rmqr_is_ordered(inbox->options))
        inbox->traits.single_active = inbox->pause.keeps_consumer = true;
}

void rmqr_core_connected(rmqr_core *core) {
    for (rmqr_inbox *inbox = core->inboxes; inbox && !core->own_loop; inbox = inbox->next)
        inbox->channel.state = core->suspects.channel.state = RMQR_CHANNEL_OPEN;
    core->connected = true;
    heard(core);
}

void rmqr_core_attached(rmqr_inbox *inbox) {
    rmqr_channel_lost(&inbox->channel);
    inbox->channel.state = RMQR_CHANNEL_OPEN;
    inbox->subscription.confirmed_at_ms = inbox->core->now_ms;
    inbox->subscription.consumer = 1;
    inbox->subscription.confirmed = true;
}

/* With several queues and no culprit, those that have been in such trouble before are blamed. */
static void blame(rmqr_core *core, const rmqr_error *cause, const rmqr_channel *culprit) {
    bool repeated = false;
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        repeated |= inbox->subscription.consumer && inbox->subscription.breakdowns > 0;
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        if (culprit
                ? culprit == &inbox->channel
                : inbox->subscription.consumer && (!repeated || inbox->subscription.breakdowns > 0))
            rmqr_subscription_broken(inbox, cause);
}

void rmqr_core_disconnected(rmqr_core *core, const rmqr_error *cause, bool by_a_message,
                            const rmqr_channel *culprit) {
    if (!core->inboxes)
        return;
    if (by_a_message && core->suspects.phase == RMQR_SUSPECTS_FETCHING)
        rmqr_suspects_refused(core, cause);
    else if (by_a_message && !core->own_loop)
        blame(core, cause, culprit);
    core->connected = core->input_paused = false;
    rmqr_channel_lost(&core->suspects.channel);
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next) {
        rmqr_flow_lost(&inbox->flow, inbox->subscription.prefetch);
        rmqr_channel_abandon(&inbox->channel);
    }
}

void rmqr_core_delivered(rmqr_channel *channel, rmqr_message *message, uint64_t tag,
                         uint32_t consumer, bool redelivered) {
    rmqr_inbox *inbox = channel->inbox;
    heard(inbox->core);
    if (channel->state != RMQR_CHANNEL_OPEN) {
        rmqr_message_destroy(message);
        return;
    }
    if (channel == &inbox->channel) {
        rmqr_subscription_delivered(inbox, consumer);
        rmqr_flow_arrived(&inbox->flow, message->content->body.len, redelivered);
        rmqr_order_admit(inbox, message);
        if (channel->last_tag == 0)
            rmqr_evidence_first_delivery(inbox, redelivered);
    }
    message->suspicion.redelivered = redelivered;
    message->suspicion.deliveries = redelivered ? rmqr_message_deliveries(message) : 0;
    if (!rmqr_inbox_take(channel, message, tag, consumer))
        return;
    if (channel == &inbox->channel)
        rmqr_evidence_admit(message);
    else
        rmqr_suspects_admit(message);
}

void rmqr_core_copied(rmqr_message *message) {
    if (message->abandoned) {
        rmqr_message_destroy(message);
        return;
    }
    rmqr_inbox *inbox = message->inbox;
    inbox->copies.count--;
    if (message->plan.in_place) {
        rmqr_inbox_retry(message);
        return;
    }
    if (message->outcome >= RMQR_PENDING) {
        rmqr_evidence_not_stored(message);
        return;
    }
    if (message->plan.queue == rmqr_suspect_queue(&inbox->context->config))
        inbox->count_suspects_at_ms = 0;
    rmqr_inbox_mark_safe(message);
}

void rmqr_core_replied(rmqr_channel *channel, uint32_t count) {
    rmqr_core *core = channel->inbox->core;
    heard(core);
    if (channel->state != RMQR_CHANNEL_OPEN || channel->awaited == 0 || --channel->awaited > 0)
        return;
    if (channel != &core->suspects.channel) {
        /* A reply proves that the broker has read the acks before it. */
        rmqr_quarantine_release(&channel->inbox->quarantine, &channel->inbox->quarantine.acked);
        rmqr_subscription_replied(channel->inbox);
    } else if (channel->asked_mark) {
        rmqr_evidence_answered(channel, NULL);
    } else {
        rmqr_suspects_replied(core, count);
    }
}

void rmqr_core_closed(rmqr_channel *channel, const rmqr_error *cause) {
    rmqr_core *core = channel->inbox->core;
    heard(core);
    /* If the broker's close crosses ours, the reply to ours still comes, and ends the channel. */
    if (channel->state != (cause ? RMQR_CHANNEL_OPEN : RMQR_CHANNEL_CLOSING))
        return;
    if (cause && channel != &core->suspects.channel)
        rmqr_subscription_refused(channel->inbox, cause);
    else if (cause && channel->asked_mark && channel->awaited > 0)
        rmqr_evidence_answered(channel, cause);
    else if (cause)
        rmqr_suspects_refused(core, cause);
    rmqr_channel_lost(channel);
}

/* True if the connection must not be read, for the sake of this inbox's memory. */
static bool step_inbox(rmqr_inbox *inbox) {
    rmqr_handlers_step(inbox);
    rmqr_inbox_step(inbox);
    rmqr_order_step(inbox);
    if (!inbox->core->connected)
        return false;
    rmqr_subscription_step(inbox);
    rmqr_acks_step(&inbox->channel);
    return rmqr_flow_step(inbox);
}

void rmqr_core_step(rmqr_core *core) {
    core->wake_at_ms = RMQR_NEVER;
    if (core->input_paused)
        heard(core);
    bool input_paused = false;
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        if (step_inbox(inbox))
            input_paused = true;
    /* Acks that waited for the connection to be read must not wait now. */
    if (input_paused && !core->input_paused)
        core->wake_at_ms = core->now_ms;
    core->input_paused = input_paused;
    rmqr_evidence_step(core);
    if (core->connected)
        rmqr_suspects_step(core);
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        rmqr_health_step(inbox);
}

bool rmqr_core_results_can_wait(rmqr_inbox *inbox) {
    return rmqr_list_empty(&inbox->needs_copy) && rmqr_core_has_flowing_work(inbox) &&
           rmqr_acks_can_wait(&inbox->channel);
}

int64_t rmqr_core_stop_deadline_ms(const rmqr_core *core) {
    return rmqr_core_stopping(core) ? core->stop.at_ms + core->stop.timeout_ms : RMQR_NEVER;
}

/* True if one of them has started, and has yet to be acked or, with no channel, to be safe. */
static bool is_under_way(const rmqr_list *unacked) {
    RMQR_EACH(node, unacked) {
        const rmqr_message *message = rmqr_unacked_at(node);
        if (message->stage != RMQR_STAGE_WAITING &&
            (message->channel || (message->rescued && message->stage != RMQR_STAGE_SAFE)))
            return true;
    }
    return false;
}

static bool awaits_reply(const rmqr_core *core) {
    for (const rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        if (inbox->channel.awaited > 0)
            return true;
    return core->suspects.channel.awaited > 0;
}

bool rmqr_core_stopped(const rmqr_core *core) {
    if (!rmqr_core_stopping(core))
        return false;
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        if (inbox->subscription.consumer || rmqr_gate_has_work(inbox) ||
            is_under_way(&inbox->channel.unacked) || is_under_way(&inbox->orphans))
            return false;
    return !awaits_reply(core) && !is_under_way(&core->suspects.channel.unacked);
}

bool rmqr_core_unanswered(rmqr_core *core) {
    int64_t timeout_ms = core->inboxes->options->network_timeout_ms;
    return awaits_reply(core) && !core->input_paused &&
           rmqr_due(core, core->heard_at_ms + timeout_ms);
}
