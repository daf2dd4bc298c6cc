/*
 * A guard is a small struct in src/guards, with no pointer into the inbox. To add one, give it a
 * reason in hold.h and a row in health.c, and ask it in ask_about_all or ask_about_one. It learns
 * of a start in rmqr_core_start, and of a result in conclude.
 */
#include "core/gate.h"

#include "core/order.h"

/* With no timeout, a handler counts as hung after this long, and this many of the longest runs. */
#define LEAST_HANG_MS 30000
#define RUNS_OF_HANG 4

/* No reply or ack that waiting messages depend on takes this long. */
#define STANDSTILL_MS 30000

/* Under a shared rate, a queue leaves a start for this long to one that has waited longer. */
#define GIVE_WAY_MS (RMQR_RATE_CATCH_UP_MS / 2)

int64_t rmqr_gate_rate_due_ms(const rmqr_inbox *inbox) {
    int64_t shared_ms = rmqr_rate_due_ms(&inbox->core->rate);
    bool gives_way = false;
    for (const rmqr_inbox *other = inbox->core->inboxes; shared_ms && other; other = other->next)
        if (other->last_shared_start < inbox->last_shared_start &&
            !rmqr_list_empty(&other->waiting))
            gives_way = true;
    return rmqr_max(rmqr_rate_due_ms(&inbox->rate), shared_ms + (gives_way ? GIVE_WAY_MS : 0));
}

/* The guards that hold all waiting messages alike. */
static rmqr_hold ask_about_all(const rmqr_inbox *inbox) {
    const rmqr_core *core = inbox->core;
    rmqr_hold hold = rmqr_capacity_ask(&inbox->capacity);
    rmqr_hold_add(&hold, rmqr_pause_ask(&inbox->pause));
    rmqr_hold_add(&hold, rmqr_solitude_ask(&core->solitude, &inbox->tally));
    int64_t start_ms = rmqr_max(rmqr_gate_rate_due_ms(inbox), core->now_ms);
    rmqr_hold_add(&hold, rmqr_hold_until(start_ms, core->now_ms, RMQR_HOLD_RATE));
    rmqr_hold_add(&hold, rmqr_stop_ask(&core->stop, inbox->flow.longest_ms, start_ms));
    /* A stop waits neither for an outage to end, nor for an ordered queue to run dry. */
    if (inbox->breaker.open || rmqr_is_ordered(inbox->options))
        rmqr_hold_add(&hold, rmqr_hold_if(rmqr_core_stopping(core), RMQR_HOLD_STOPPING));
    return hold;
}

/* The guards that may hold one message, and let a later one pass. */
static rmqr_hold ask_about_one(const rmqr_inbox *inbox, const rmqr_message *message,
                               bool overtakes) {
    const rmqr_core *core = inbox->core;
    const rmqr_suspicion *suspicion = &message->suspicion;
    rmqr_hold hold = rmqr_keys_ask(&message->turn, core->now_ms);
    rmqr_hold_add(&hold, rmqr_tally_ask(&inbox->tally, message->tag));
    if (inbox->breaker.open)
        rmqr_hold_add(
            &hold, rmqr_breaker_ask(&inbox->breaker, rmqr_message_identity(message), core->now_ms));
    /* The others wait for acks, which a stop or a pause holds back. */
    if (rmqr_core_stopping(core) || inbox->pause.asked)
        return hold;
    rmqr_hold_add(&hold, rmqr_strikes_ask(&core->strikes, suspicion->redelivered, core->now_ms));
    rmqr_hold_add(&hold, rmqr_quarantine_ask(&inbox->quarantine, suspicion, overtakes));
    bool striking = inbox->quarantine.taken.strikes > 0 || inbox->quarantine.unstruck;
    if (suspicion->degree > 0 && striking && inbox->context->counters[RMQR_COUNT_BLOCKED])
        rmqr_hold_add(&hold, rmqr_strikes_ask_in_alarm(core->started_ms, core->now_ms));
    return hold;
}

/* What keeps the messages that are still in the broker from coming, or from being settled. */
static rmqr_hold ask_about_intake(const rmqr_inbox *inbox) {
    const rmqr_core *core = inbox->core;
    const rmqr_subscription *subscription = &inbox->subscription;
    bool subscribed = subscription->confirmed || inbox->pause.asked;
    bool connected = core->connected && core->can_publish && subscribed;
    bool alarm = inbox->context->counters[RMQR_COUNT_BLOCKED];
    bool undeliverable = subscription->breakdowns >= RMQR_BREAKDOWNS_OF_STALL;
    rmqr_hold hold = rmqr_hold_if(inbox->pause.asked, RMQR_HOLD_PAUSED);
    rmqr_hold_add(&hold, rmqr_hold_if(inbox->breaker.open, RMQR_HOLD_BREAKER));
    rmqr_hold_add(&hold, rmqr_hold_if(alarm, RMQR_HOLD_ALARM));
    rmqr_hold_add(&hold, rmqr_hold_if(!connected, RMQR_HOLD_DISCONNECTED));
    rmqr_hold_add(&hold, rmqr_hold_if(undeliverable, RMQR_HOLD_UNDELIVERABLE));
    rmqr_hold_add(&hold, rmqr_hold_if(rmqr_core_stopping(core), RMQR_HOLD_STOPPING));
    return hold;
}

/* With no message waiting: what the places in the prefetch are taken by. */
static rmqr_hold ask_about_prefetch(const rmqr_inbox *inbox) {
    bool full = rmqr_subscription_is_full(&inbox->subscription);
    if (inbox->capacity.running > 0) {
        /* A single active consumer's prefetch cannot grow to fit the kept messages. */
        bool limits_kept = inbox->capacity.keeps && inbox->traits.single_active;
        return rmqr_hold_if(full || inbox->breaker.probing,
                            full && limits_kept ? RMQR_HOLD_KEPT : RMQR_HOLD_BUSY);
    }
    if (!rmqr_list_empty(&inbox->order.resting) && inbox->copies.count == 0)
        return rmqr_hold_if(full && rmqr_list_empty(&inbox->channel.safe), RMQR_HOLD_KEYS_FULL);
    /* A program's own prefetch is unknown. A message that waits for its strike has yet to run. */
    if (full || inbox->core->own_loop || inbox->quarantine.taken.strikes > 0 ||
        inbox->context->queue_full || inbox->keys.behind > 0)
        return rmqr_copies_ask(&inbox->copies, inbox->progress_at_ms, inbox->core->now_ms);
    return rmqr_go();
}

/* The message that all the others are held for, if it is this queue's and has yet to start. */
static rmqr_message *waiting_suspect(const rmqr_inbox *inbox) {
    const rmqr_list *in_hand = &inbox->core->suspects.channel.unacked;
    if (!inbox->core->solitude.wanted || rmqr_list_empty(in_hand))
        return NULL;
    rmqr_message *suspect = rmqr_unacked_at(in_hand->prev);
    return suspect->inbox == inbox && suspect->stage == RMQR_STAGE_WAITING &&
                   !suspect->suspicion.accused
               ? suspect
               : NULL;
}

rmqr_gate_answer rmqr_gate_ask(const rmqr_inbox *inbox) {
    rmqr_message *suspect = waiting_suspect(inbox);
    if (suspect || rmqr_list_empty(&inbox->waiting))
        return (rmqr_gate_answer){suspect, rmqr_go()};
    rmqr_hold hold = ask_about_all(inbox);
    if (hold.reason != RMQR_GO)
        return (rmqr_gate_answer){NULL, hold};
    bool overtakes = false;
    RMQR_EACH(node, &inbox->waiting) {
        rmqr_hold own = ask_about_one(inbox, rmqr_message_at(node), overtakes);
        if (own.reason == RMQR_GO)
            return (rmqr_gate_answer){rmqr_message_at(node), own};
        rmqr_hold_add(&hold, own);
        if (own.reason == RMQR_HOLD_QUARANTINE)
            overtakes = true;
        /* Where the queue's order counts, no message passes one that waits for its turn. */
        if (overtakes && (inbox->traits.single_active || rmqr_capacity_most(&inbox->capacity) == 1))
            break;
    }
    rmqr_hold_add(&hold, rmqr_order_ask(inbox));
    return (rmqr_gate_answer){NULL, hold};
}

int64_t rmqr_gate_overdue_at_ms(const rmqr_message *message) {
    if (message->deadline_ms != RMQR_NEVER)
        return message->deadline_ms;
    int64_t longest_ms = message->inbox->flow.longest_ms;
    return message->started_ms + rmqr_max(LEAST_HANG_MS, RUNS_OF_HANG * longest_ms);
}

/* A hold that does not show in the state gets an end time here, after which it is a stall. */
static rmqr_hold with_end_time(const rmqr_inbox *inbox, rmqr_hold hold) {
    if (hold.reason == RMQR_GO || hold.reason >= RMQR_HOLD_PAUSED || hold.until_ms != RMQR_NEVER)
        return hold;
    rmqr_hold_reason stall = RMQR_HOLD_STANDSTILL;
    if (inbox->capacity.running > 0) {
        const rmqr_message *newest = rmqr_message_at(inbox->running.prev);
        hold.until_ms = rmqr_gate_overdue_at_ms(newest);
        if (inbox->options->handler_timeout_ms)
            return hold;
        stall = newest->in_handler ? RMQR_HOLD_HUNG : RMQR_HOLD_NEVER_FINISHED;
    } else {
        int64_t since_ms = rmqr_min(inbox->still_since_ms, inbox->core->now_ms);
        hold.until_ms = rmqr_max(since_ms, inbox->progress_at_ms) + STANDSTILL_MS;
    }
    return inbox->core->now_ms < hold.until_ms ? hold : (rmqr_hold){stall, RMQR_NEVER};
}

rmqr_hold rmqr_gate_hold(const rmqr_inbox *inbox) {
    rmqr_hold hold = ask_about_intake(inbox);
    /* Asked by itself, so that a hang shows through a pause. */
    rmqr_hold_add(&hold, with_end_time(inbox, rmqr_capacity_ask(&inbox->capacity)));
    bool none_waits = rmqr_list_empty(&inbox->waiting);
    rmqr_hold in_hand = none_waits ? ask_about_prefetch(inbox) : rmqr_gate_ask(inbox).hold;
    rmqr_hold_add(&hold, with_end_time(inbox, in_hand));
    rmqr_hold_add(&hold, rmqr_order_ask(inbox));
    return hold;
}

bool rmqr_gate_has_work(const rmqr_inbox *inbox) {
    return inbox->capacity.running > 0 ||
           (!rmqr_list_empty(&inbox->waiting) && ask_about_all(inbox).reason < RMQR_HOLD_PAUSED);
}
