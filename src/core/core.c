/* Where the core's events come in, and the order in which its parts take a step. */
#include "core/parts.h"

void rmqr_core_init(rmqr_core *core, const rmqr_driver *driver, int64_t now_ms) {
    *core = (rmqr_core){.driver = driver,
                        .now_ms = now_ms,
                        .stop_at_ms = RMQR_NEVER,
                        .can_publish = true,
                        .started_ms = now_ms};
    rmqr_channel_init(&core->suspects.channel, NULL);
}

void rmqr_core_add(rmqr_core *core, rmqr_inbox *inbox, rmqr_context *context) {
    *inbox = (rmqr_inbox){.core = core,
                          .context = context,
                          .options = &context->config.options,
                          .traits = {.delivery_limit = -1},
                          .progress_at_ms = core->now_ms,
                          .still_since_ms = RMQR_NEVER,
                          .subscription = {.holding_at_ms = RMQR_NEVER},
                          .breaker = {.policy = context->config.options.breaker}};
    rmqr_channel_init(&inbox->channel, inbox);
    rmqr_list_init(&inbox->waiting);
    rmqr_list_init(&inbox->running);
    rmqr_list_init(&inbox->needs_copy);
    rmqr_list_init(&inbox->orphans);
    rmqr_flow_init(inbox);
    rmqr_inbox **end = &core->inboxes;
    while (*end)
        end = &(*end)->next;
    *end = inbox;
    core->suspects.channel.inbox = core->inboxes;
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
}

void rmqr_core_connected(rmqr_core *core) {
    for (rmqr_inbox *inbox = core->inboxes; inbox && !core->own_loop; inbox = inbox->next)
        inbox->channel.state = core->suspects.channel.state = RMQR_CHANNEL_OPEN;
    core->connected = true;
    rmqr_core_heard(core);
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
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        rmqr_channel_lost(&inbox->channel);
}

void rmqr_core_replied(rmqr_channel *channel, uint32_t count) {
    rmqr_core *core = channel->inbox->core;
    rmqr_core_heard(core);
    if (channel->state != RMQR_CHANNEL_OPEN || channel->awaited == 0 || --channel->awaited > 0)
        return;
    if (channel == &core->suspects.channel)
        rmqr_suspects_replied(core, count);
    else
        rmqr_subscription_replied(channel->inbox);
}

void rmqr_core_closed(rmqr_channel *channel, const rmqr_error *cause) {
    rmqr_core *core = channel->inbox->core;
    rmqr_core_heard(core);
    /* If the broker's close crosses ours, the reply to ours still comes, and ends the channel. */
    if (channel->state != (cause ? RMQR_CHANNEL_OPEN : RMQR_CHANNEL_CLOSING))
        return;
    if (cause && channel == &core->suspects.channel)
        rmqr_suspects_refused(core, cause);
    else if (cause)
        rmqr_subscription_refused(channel->inbox, cause);
    rmqr_channel_lost(channel);
}

void rmqr_core_step(rmqr_core *core) {
    core->wake_at_ms = RMQR_NEVER;
    if (core->input_paused)
        rmqr_core_heard(core);
    bool input_paused = false;
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next) {
        rmqr_handlers_step(inbox);
        rmqr_inbox_step(inbox);
        if (core->connected) {
            rmqr_subscription_step(inbox);
            rmqr_channel_ack(&inbox->channel);
            rmqr_quarantine_step(inbox);
            input_paused |= rmqr_flow_step(inbox);
        }
        rmqr_health_step(inbox);
    }
    /* Acks that waited for the connection to be read must not wait now. */
    if (input_paused && !core->input_paused)
        core->wake_at_ms = core->now_ms;
    core->input_paused = input_paused;
    if (core->connected)
        rmqr_suspects_step(core);
}

int64_t rmqr_core_stop_deadline_ms(const rmqr_core *core) {
    return rmqr_core_stopping(core) ? core->stop_at_ms + core->inboxes->options->stop_timeout_ms
                                    : RMQR_NEVER;
}

static bool is_finished(const rmqr_channel *channel) {
    RMQR_EACH(node, &channel->unacked) {
        if (rmqr_unacked_at(node)->stage != RMQR_STAGE_WAITING)
            return false;
    }
    return channel->awaited == 0;
}

static bool is_copying_rescued(const rmqr_inbox *inbox) {
    RMQR_EACH(node, &inbox->orphans) {
        const rmqr_message *orphan = rmqr_unacked_at(node);
        if (orphan->rescued && orphan->stage != RMQR_STAGE_SAFE &&
            orphan->stage != RMQR_STAGE_WAITING)
            return true;
    }
    return false;
}

bool rmqr_core_stopped(const rmqr_core *core) {
    if (!rmqr_core_stopping(core) || !is_finished(&core->suspects.channel))
        return false;
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        if (inbox->subscription.consumer || rmqr_handlers_busy(inbox) ||
            !is_finished(&inbox->channel) || is_copying_rescued(inbox))
            return false;
    return true;
}

bool rmqr_core_unanswered(rmqr_core *core) {
    int64_t timeout_ms = core->inboxes->options->network_timeout_ms;
    bool awaiting = core->suspects.channel.awaited > 0;
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        awaiting |= inbox->channel.awaited > 0;
    return awaiting && !core->input_paused && rmqr_due(core, core->heard_at_ms + timeout_ms);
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
