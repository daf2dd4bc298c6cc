/*
 * Narrowing a crash down to the message that causes it, beside the ordinary work.
 *
 * A message that kills the process never gets to fail. It comes back as redelivered, but so do its
 * prefetched neighbours, and after a broker's crash a classic queue's whole backlog. What was
 * running comes back first, and in order. So a strike goes only to the first messages of a run of
 * redeliveries, and the more a message is suspected, the fewer of its kind run at once:
 *
 *   suspicion   how many may run at once   after a crash
 *   0           any                        the first prefetch of them get strike 1
 *   1           half of the threads        that many get strike 2
 *   2           one                        that one goes to the suspect queue, to run alone
 *
 * Each takes a slot from its start until the broker has its ack, so the count is exact.
 */
#include "core/parts.h"

#include <string.h>

/* The deepest default prefetch to a near broker. A culprit further back moves to the front by
 * crashing again. */
#define FIRST_OF_A_RUN 256

/* From here on a message is copied, which starts its count again, before a limit can delete it. */
#define MOST_DELIVERIES 8

/* Before this many deliveries, one whose copy the broker cannot take runs in place instead. */
#define MOST_DELIVERIES_IN_PLACE 4

/* A copy that the broker does not take holds the handlers up for no longer than this, */
#define STRIKE_PATIENCE_MS 2000
/* unless its message is this near to the delivery limit. */
#define LAST_DELIVERIES 4

#define ACK_TRAVEL_MS 100
#define SILENCE_MS 500

static int slots(const rmqr_inbox *inbox, int suspicion) {
    if (suspicion == 0)
        return (int)rmqr_max(rmqr_max(FIRST_OF_A_RUN, inbox->options->prefetch),
                             2 * inbox->options->threads);
    /* The next process must count as this one did, before its handler has kept anything. */
    const rmqr_options *options = inbox->options;
    int64_t most = rmqr_max(options->threads, options->will_keep ? options->max_kept : 0);
    return suspicion == 1 ? (int)rmqr_max(1, most / 2) : 1;
}

void rmqr_quarantine_excuse(rmqr_inbox *inbox) { inbox->quarantine.excused_until_ms = RMQR_NEVER; }

/*
 * A process that lost a channel and lived knows why its messages come back. They may come late: the
 * broker takes up to three heartbeats to notice a connection that has gone silent.
 */
static bool is_excused(rmqr_inbox *inbox, bool redelivered) {
    rmqr_quarantine *quarantine = &inbox->quarantine;
    if (quarantine->excused_until_ms == RMQR_NEVER)
        quarantine->excused_until_ms = inbox->core->now_ms + 3000 * inbox->options->heartbeat_s;
    if (!redelivered && inbox->core->now_ms >= quarantine->excused_until_ms)
        quarantine->excused_until_ms = 0;
    return quarantine->excused_until_ms != 0;
}

static bool is_near_limit(const rmqr_inbox *inbox, int deliveries) {
    int64_t limit = inbox->traits.delivery_limit;
    return deliveries >= MOST_DELIVERIES || (limit >= 0 && deliveries >= rmqr_max(1, limit - 1));
}

/* The queue that it came from bounds the count, whatever the header claims. */
static void strike_suspect(rmqr_message *message) {
    int strikes = message->history.crash_count > RMQR_STRIKES_OF_SUSPECT
                      ? RMQR_STRIKES_OF_DEAD
                      : RMQR_STRIKES_OF_SUSPECT + 1;
    rmqr_plan_strike(message, strikes, true);
    message->plan.optional = strikes < RMQR_STRIKES_OF_DEAD;
}

/* A crash between a strike's copy and its ack would double the message, perhaps the culprit. */
static bool is_striking(rmqr_core *core) {
    if (core->now_ms >= core->striking_until_ms)
        return false;
    for (const rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        if (inbox->quarantine.taken[0] > 0)
            return !rmqr_due(core, core->striking_until_ms);
    return false;
}

bool rmqr_quarantine_forbids_crash(rmqr_core *core) {
    return core->striking_until_ms == RMQR_NEVER && is_striking(core);
}

/* While the broker takes no copies, crash after crash would wear a message down to its limit. */
static void await_copy(rmqr_inbox *inbox, int deliveries) {
    rmqr_core *core = inbox->core;
    int64_t limit = rmqr_likely_delivery_limit(inbox);
    bool endangered =
        limit >= 0 && deliveries >= rmqr_max(MOST_DELIVERIES, limit - LAST_DELIVERIES);
    core->striking_until_ms = endangered || rmqr_quarantine_forbids_crash(core)
                                  ? RMQR_NEVER
                                  : core->now_ms + STRIKE_PATIENCE_MS;
}

static bool admit_redelivered(rmqr_message *message, bool excused) {
    rmqr_inbox *inbox = message->inbox;
    int deliveries = rmqr_message_deliveries(message);
    bool near_limit = is_near_limit(inbox, deliveries);
    /* Or a process that is only ever given another's culprit would renew it for ever, unstruck. */
    excused &= !near_limit || inbox->core->now_ms < inbox->quarantine.excused_until_ms;
    /* For the same reason, a silence ends its run of redeliveries. */
    if (near_limit && inbox->channel.unacked.next == &message->unacked &&
        inbox->core->now_ms - inbox->progress_at_ms >= SILENCE_MS)
        memset(inbox->quarantine.redelivered, 0, sizeof inbox->quarantine.redelivered);
    bool may_have_run = !excused;
    /* A quorum queue's own count serves as the first strike, which then needs no copy. */
    if (!excused && message->suspicion == 0 && inbox->traits.quorum && !near_limit) {
        message->suspicion = 1;
        may_have_run = deliveries > 1;
    }
    int degree = message->suspicion;
    if (may_have_run && inbox->quarantine.redelivered[degree] < slots(inbox, degree)) {
        inbox->quarantine.redelivered[degree]++;
        bool to_suspects = degree > 0 && slots(inbox, degree) == 1;
        rmqr_plan_strike(message, to_suspects ? RMQR_STRIKES_OF_SUSPECT : degree + 1, to_suspects);
    } else if (near_limit) {
        rmqr_plan_deferral(message, "before it reaches the queue's delivery limit");
    } else {
        return false;
    }
    message->plan.optional = !near_limit && deliveries < MOST_DELIVERIES_IN_PLACE;
    await_copy(inbox, deliveries);
    rmqr_quarantine_take_slot(message, 0);
    return true;
}

bool rmqr_quarantine_admit(rmqr_message *message, bool redelivered) {
    rmqr_inbox *inbox = message->inbox;
    if (!inbox->options->crash_quarantine)
        return false;
    bool excused = is_excused(inbox, redelivered);
    if (message->channel != &inbox->channel) {
        if (redelivered && !excused)
            strike_suspect(message);
        return redelivered && !excused;
    }
    message->suspicion = (int)rmqr_min(message->history.crash_count, RMQR_DEGREES - 1);
    if (!redelivered)
        memset(inbox->quarantine.redelivered, 0, sizeof inbox->quarantine.redelivered);
    inbox->quarantine.strike_refused &= redelivered;
    return redelivered && admit_redelivered(message, excused);
}

rmqr_message *rmqr_quarantine_pick(rmqr_inbox *inbox) {
    const int *taken = inbox->quarantine.taken;
    /* Slots are freed by acks, which both of these hold back. */
    if (rmqr_core_stopping(inbox->core) || inbox->paused)
        return rmqr_message_at(inbox->waiting.next);
    if (is_striking(inbox->core))
        return NULL;
    /* Another queue's unread message may be near its limit, and a crash would count against it. */
    if (inbox->quarantine.strike_refused && inbox->core->input_paused && inbox->core->inboxes->next)
        return NULL;
    RMQR_EACH(node, &inbox->waiting) {
        rmqr_message *message = rmqr_message_at(node);
        if (message->suspicion == 0 || taken[message->suspicion] < slots(inbox, message->suspicion))
            return message;
        if (rmqr_capacity(inbox) == 1)
            break; /* one thread keeps the queue's order */
    }
    return NULL;
}

int rmqr_quarantine_held_back(const rmqr_inbox *inbox) {
    const int *taken = inbox->quarantine.taken;
    int count = 0;
    if (taken[1] + taken[2] == 0 || rmqr_capacity(inbox) == 1)
        return 0;
    RMQR_EACH(node, &inbox->waiting) { count += rmqr_message_at(node)->suspicion > 0; }
    return count;
}

void rmqr_quarantine_take_slot(rmqr_message *message, int degree) {
    message->slot = degree;
    message->inbox->quarantine.taken[degree]++;
}

void rmqr_quarantine_free_slot(rmqr_message *message, bool acked) {
    rmqr_quarantine *quarantine = &message->inbox->quarantine;
    if (message->slot >= 0 && acked)
        quarantine->acked[message->slot]++;
    else if (message->slot >= 0)
        quarantine->taken[message->slot]--;
    if (message->slot >= 0 && acked)
        quarantine->acked_at_ms = message->inbox->core->now_ms;
    message->slot = -1;
}

bool rmqr_quarantine_awaits_acks(const rmqr_inbox *inbox) {
    const int *taken = inbox->quarantine.taken;
    return taken[0] + taken[1] + taken[2] > 0;
}

/* A crash can discard acks that were sent. A reply proves that the broker has read them. */
void rmqr_quarantine_step(rmqr_inbox *inbox) {
    rmqr_quarantine *quarantine = &inbox->quarantine;
    if (!rmqr_quarantine_awaits_acks(inbox))
        return;
    /* No reply can be read while memory is full, so time has to do. */
    bool assumed =
        inbox->core->input_paused && rmqr_due(inbox->core, quarantine->acked_at_ms + ACK_TRAVEL_MS);
    if (inbox->channel.awaited > 0 && !assumed)
        return;
    int acked = 0;
    for (int degree = 0; degree < RMQR_DEGREES; degree++) {
        if (assumed) {
            quarantine->syncing[degree] += quarantine->acked[degree];
            quarantine->acked[degree] = 0;
        }
        quarantine->taken[degree] -= quarantine->syncing[degree];
        acked += quarantine->syncing[degree] = quarantine->acked[degree];
        quarantine->acked[degree] = 0;
    }
    if (acked > 0)
        rmqr_channel_do(&inbox->channel, (rmqr_action){.kind = RMQR_DO_SYNC});
}

void rmqr_quarantine_lost(rmqr_inbox *inbox) {
    rmqr_quarantine *quarantine = &inbox->quarantine;
    *quarantine = (rmqr_quarantine){.excused_until_ms = quarantine->excused_until_ms,
                                    .count_at_ms = quarantine->count_at_ms};
}
