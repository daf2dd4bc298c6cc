#include "core/evidence.h"

#include "core/inbox.h"
#include "core/plan.h"

/* Before this many deliveries, a message may do without a strike that cannot be stored. */
#define MOST_DELIVERIES_UNSTRUCK 4

/* It does so once the process has lived this long, so that a crash in an alarm repeats slowly. */
#define UNSTRUCK_AFTER_MS 30000

static void plan(rmqr_message *message, rmqr_remedy remedy) {
    if (remedy == RMQR_REMEDY_RENEW)
        rmqr_plan_deferral(message, "before it reaches the queue's delivery limit");
    else if (remedy == RMQR_REMEDY_ISOLATE)
        rmqr_plan_strike(message, RMQR_STRIKES_OF_SUSPECT, true);
    else
        rmqr_plan_strike(message, message->suspicion.degree + 1, false);
}

static void store(rmqr_message *message, rmqr_remedy remedy) {
    rmqr_inbox *inbox = message->inbox;
    rmqr_core *core = inbox->core;
    rmqr_suspicion *suspicion = &message->suspicion;
    int64_t limit = rmqr_likely_delivery_limit(inbox);
    int64_t deliveries_left = limit < 0 ? INT64_MAX : limit - suspicion->deliveries;
    plan(message, remedy);
    message->may_run_unstruck =
        deliveries_left > 1 && suspicion->deliveries < MOST_DELIVERIES_UNSTRUCK;
    /* A worker makes room beside messages that wait for their strikes. In a program's own loop they
     * would fill the prefetch, and the backlog behind them may be the cause of the alarm. */
    message->plan.optional = message->may_run_unstruck && core->own_loop;
    rmqr_strikes_add(&core->strikes, deliveries_left, core->now_ms);
    rmqr_quarantine_take_slot(&inbox->quarantine, suspicion, RMQR_STRIKE_SLOT);
    rmqr_inbox_copy(message);
}

void rmqr_evidence_admit(rmqr_message *message) {
    rmqr_inbox *inbox = message->inbox;
    int64_t now_ms = inbox->core->now_ms;
    rmqr_suspicion *suspicion = &message->suspicion;
    rmqr_remedy remedy = RMQR_REMEDY_NONE;
    if (inbox->options->crash_quarantine) {
        bool only_one = inbox->channel.unacked.next == &message->unacked;
        suspicion->degree = (int)rmqr_min(message->history.crash_count, RMQR_DEGREES - 1);
        remedy = rmqr_quarantine_admit(&inbox->quarantine, suspicion, &inbox->traits,
                                       only_one ? now_ms - inbox->progress_at_ms : 0, now_ms);
    }
    if (remedy == RMQR_REMEDY_NONE)
        rmqr_inbox_wait(message);
    else
        store(message, remedy);
}

void rmqr_evidence_not_stored(rmqr_message *message) {
    rmqr_inbox *inbox = message->inbox;
    rmqr_quarantine_free_slot(&inbox->quarantine, &message->suspicion);
    if (message->plan.optional)
        message->suspicion.not_before_ms = inbox->core->started_ms + UNSTRUCK_AFTER_MS;
    rmqr_inbox_wait(message);
    if (!message->channel && !message->rescued)
        rmqr_inbox_forget(message);
}

void rmqr_evidence_step(rmqr_core *core) {
    for (const rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        if (inbox->quarantine.taken[RMQR_STRIKE_SLOT] > 0) {
            rmqr_due(core, core->strikes.stuck_at_ms);
            return;
        }
    core->strikes = (rmqr_strikes){0};
}
