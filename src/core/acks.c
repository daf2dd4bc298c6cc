#include "core/acks.h"

#include "core/channel.h"
#include "core/gate.h"
#include "core/inbox.h"
#include "core/subscription.h"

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

#define ACK_TRAVEL_MS 100

/*
 * The promise is kept here: nothing else in the core says "ack". A cumulative ack covers the run of
 * safe messages at the front, and never passes one that is not safe.
 */
static void ack(rmqr_channel *channel, rmqr_message *first, bool cumulative) {
    rmqr_inbox *inbox = first->inbox;
    uint64_t tag = 0;
    for (rmqr_message *message = first; message && message->stage == RMQR_STAGE_SAFE;) {
        rmqr_list *next = message->unacked.next;
        tag = message->tag;
        if (message->consumer && message->consumer == inbox->subscription.consumer)
            inbox->subscription.held--;
        inbox->quarantine.acked.places += message->suspicion.share.places;
        inbox->quarantine.acked.strikes += message->suspicion.share.strikes;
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

int rmqr_acks_batch(rmqr_inbox *inbox) {
    rmqr_core *core = inbox->core;
    if (rmqr_core_stopping(core))
        return rmqr_gate_has_work(inbox) || inbox->copies.count > 0 ? INT_MAX : 1;
    /* Until a replaced consumer is gone, the prefetch that counts may be its smaller one. */
    if (core->input_paused || inbox->subscription.replaced || core->solitude.wanted ||
        rmqr_share_is_taken(inbox->quarantine.taken))
        return 0;
    /* The program's prefetch is unknown, but it has some to spare while messages wait. */
    if (core->own_loop)
        return rmqr_list_empty(&inbox->waiting) ? 1 : LEAST_SPARE;
    int spare = inbox->subscription.prefetch - 2 * inbox->options->threads;
    return spare < LEAST_SPARE ? 0 : spare / 4;
}

bool rmqr_acks_can_wait(rmqr_channel *channel) {
    return safe_at_front(channel) < rmqr_acks_batch(channel->inbox);
}

static void send_acks(rmqr_channel *channel) {
    rmqr_inbox *inbox = channel->inbox;
    rmqr_core *core = inbox->core;
    /* An ack would make the next message the first, and pass a tally's blame on to it. */
    bool held = rmqr_tally_singles_out(&inbox->tally) || rmqr_subscription_holds_acks(inbox);
    if (rmqr_list_empty(&channel->safe) || (channel == &inbox->channel && held))
        return;
    int gathering = channel == &inbox->channel ? rmqr_acks_batch(inbox) : 0;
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

/* A crash can discard an ack that was sent, so the quarantine waits for a round trip after it. */
void rmqr_acks_step(rmqr_channel *channel) {
    rmqr_inbox *inbox = channel->inbox;
    rmqr_share *acked = &inbox->quarantine.acked;
    rmqr_share before = *acked;
    send_acks(channel);
    if (acked->places > before.places || acked->strikes > before.strikes) {
        inbox->share_acked_ms = inbox->core->now_ms;
        rmqr_channel_do(channel, (rmqr_action){.kind = RMQR_DO_SYNC});
    }
    /* No reply can be read while memory is full, so time has to do. */
    if (inbox->core->input_paused && rmqr_due(inbox->core, inbox->share_acked_ms + ACK_TRAVEL_MS))
        rmqr_quarantine_release(&inbox->quarantine, acked);
}
