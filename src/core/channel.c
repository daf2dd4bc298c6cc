/* A channel's requests, its end, and its acks. */
#include "core/parts.h"

#include <limits.h>

/*
 * Each ack costs the broker about as much as a delivery. So for this long after one, the next
 * waits to cover more, if the prefetch has this many messages that the handlers can do without.
 */
#define ACK_PAUSE_MS 5
#define LEAST_SPARE 64

/*
 * Once 32 of its commands to a quorum queue are uncommitted, a channel holds further acks back, and
 * drops them if it closes. So the last acks before a close are few and far apart.
 */
#define LAST_ACKS_PAUSE_MS 100
#define LAST_ACKS_AT_ONCE 8

void rmqr_channel_init(rmqr_channel *channel, rmqr_inbox *inbox) {
    *channel = (rmqr_channel){.inbox = inbox, .number = channel->number};
    rmqr_list_init(&channel->unacked);
    rmqr_list_init(&channel->safe);
}

void rmqr_channel_do(rmqr_channel *channel, rmqr_action action) {
    rmqr_core *core = channel->inbox->core;
    if (action.kind <= RMQR_DO_CLOSE) {
        channel->awaited++;
        /* A silence counts from the first request that it leaves unanswered. */
        if (!core->unanswered)
            core->heard_at_ms = core->now_ms;
        core->unanswered = true;
    }
    if (action.kind == RMQR_DO_OPEN)
        channel->state = RMQR_CHANNEL_OPEN;
    action.channel = channel;
    action.inbox = channel->inbox;
    core->driver->act(core, &action);
}

void rmqr_channel_lost(rmqr_channel *channel) {
    rmqr_inbox *inbox = channel->inbox;
    rmqr_suspects *suspects = &inbox->core->suspects;
    bool had_deliveries = channel->last_tag > 0;
    while (!rmqr_list_empty(&channel->unacked))
        rmqr_inbox_orphan(rmqr_unacked_at(channel->unacked.next));
    if (channel == &suspects->channel) {
        had_deliveries = suspects->phase >= RMQR_SUSPECTS_FETCHING;
        suspects->phase = RMQR_SUSPECTS_IDLE;
    } else {
        had_deliveries |= inbox->subscription.confirmed;
        rmqr_subscription_lost(inbox);
        rmqr_quarantine_lost(inbox);
    }
    if (had_deliveries)
        rmqr_quarantine_excuse(inbox);
    rmqr_channel_init(channel, inbox);
}

/* A close deletes an auto-delete queue, and costs each message one of a limited number of
 * deliveries. */
bool rmqr_channel_may_give_back(const rmqr_channel *channel) {
    int64_t limit = rmqr_likely_delivery_limit(channel->inbox);
    RMQR_EACH(node, &channel->unacked) {
        if (limit >= 0 && rmqr_message_deliveries(rmqr_unacked_at(node)) >= limit / 2)
            return false;
    }
    return !channel->inbox->traits.auto_delete;
}

void rmqr_channel_close(rmqr_channel *channel) {
    rmqr_channel_lost(channel);
    rmqr_channel_do(channel, (rmqr_action){.kind = RMQR_DO_CLOSE});
    channel->state = RMQR_CHANNEL_CLOSING;
}

/*
 * The promise is kept here: nothing else in the core says "ack". A cumulative ack covers the run of
 * safe messages at the front, and never passes one that is not safe.
 */
static void ack(rmqr_channel *channel, rmqr_message *first, bool cumulative) {
    rmqr_inbox *inbox = channel->inbox;
    uint64_t tag = 0;
    for (rmqr_message *message = first; message && message->stage == RMQR_STAGE_SAFE;) {
        rmqr_list *next = message->unacked.next;
        tag = message->tag;
        inbox->subscription.held -=
            message->consumer && message->consumer == inbox->subscription.consumer;
        rmqr_quarantine_free_slot(message, true);
        rmqr_inbox_forget(message);
        message = cumulative && next != &channel->unacked ? rmqr_unacked_at(next) : NULL;
    }
    if (tag)
        rmqr_channel_do(channel,
                        (rmqr_action){.kind = RMQR_DO_ACK, .tag = tag, .multiple = cumulative});
    inbox->subscription.busy_at_ms = inbox->progress_at_ms = inbox->core->now_ms;
}

static int safe_at_front(const rmqr_channel *channel) {
    int count = 0;
    RMQR_EACH(node, &channel->unacked) {
        if (channel->shared || rmqr_unacked_at(node)->stage != RMQR_STAGE_SAFE)
            break;
        count++;
    }
    return count;
}

/* How many acks are worth gathering into one; 0 if each is needed at once. */
static int worth_gathering(rmqr_channel *channel) {
    rmqr_inbox *inbox = channel->inbox;
    rmqr_core *core = inbox->core;
    if (channel != &inbox->channel)
        return 0;
    if (rmqr_core_stopping(core))
        return rmqr_handlers_busy(inbox) || inbox->copying_count > 0 ? INT_MAX : 1;
    /* Until a replaced consumer is gone, the prefetch that counts may be its smaller one. */
    if (core->input_paused || inbox->subscription.replaced || rmqr_suspects_pause_handlers(core) ||
        rmqr_quarantine_awaits_acks(inbox))
        return 0;
    /* The program's prefetch is unknown, but it has some to spare while messages wait. */
    if (core->own_loop)
        return rmqr_list_empty(&inbox->waiting) ? 1 : LEAST_SPARE;
    int spare = inbox->subscription.prefetch - 2 * inbox->options->threads;
    return spare < LEAST_SPARE ? 0 : spare / 4;
}

bool rmqr_core_results_can_wait(rmqr_inbox *inbox) {
    return rmqr_list_empty(&inbox->needs_copy) && rmqr_core_has_flowing_work(inbox) &&
           safe_at_front(&inbox->channel) < worth_gathering(&inbox->channel);
}

void rmqr_channel_ack(rmqr_channel *channel) {
    rmqr_inbox *inbox = channel->inbox;
    rmqr_core *core = inbox->core;
    if (rmqr_list_empty(&channel->safe) ||
        (channel == &inbox->channel && rmqr_subscription_holds_acks(inbox)))
        return;
    int gathering = worth_gathering(channel);
    int run = safe_at_front(channel);
    bool due = gathering == 0 || core->now_ms >= channel->ack_at_ms;
    if (run > 0 && (due || run >= gathering))
        ack(channel, rmqr_unacked_at(channel->unacked.next), true);
    else if (!due && !rmqr_due(core, channel->ack_at_ms))
        return;

    /* Those behind a slow one are acked singly, and do not wait for it. */
    bool stopping = rmqr_core_stopping(core);
    bool paced = stopping && (inbox->traits.quorum || !inbox->traits.known);
    int singles = !due ? 0 : paced ? LAST_ACKS_AT_ONCE : INT_MAX;
    while (singles-- > 0 && !rmqr_list_empty(&channel->safe))
        ack(channel, rmqr_message_at(channel->safe.next), false);
    channel->ack_at_ms = core->now_ms + (stopping ? LAST_ACKS_PAUSE_MS : ACK_PAUSE_MS);
    if (!rmqr_list_empty(&channel->safe))
        rmqr_due(core, channel->ack_at_ms);
}
