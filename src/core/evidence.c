/*
 * Most evidence is a strike: a copy of the message with a higher count. A tally is kept apart from
 * the messages, as up to three empty queues, its marks. Unlike a publish, a declare works in an
 * alarm.
 */
#include "core/evidence.h"

#include "core/channel.h"
#include "core/inbox.h"
#include "core/plan.h"
#include "core/report.h"

#include <string.h>

/* With this many deaths before the last, the first message goes to the suspect queue. */
#define MOST_MARKS 3

/*
 * On an ordered queue the last mark leads straight to the DLQ. So it is set only once the process
 * has lived this long with the queue at rest, which shows that it does not die whatever it runs.
 * Nor is it read sooner, so that a process that has only lost its connection can take it back.
 */
#define CALM_BEFORE_LAST_MARK_MS 10000
/* The most that other queues wait for that run, and that it waits for their handlers. */
#define LAST_RUN_MS 20000
#define HANDLER_PATIENCE_MS 10000

/* Before this many deliveries, a message may do without a strike that cannot be stored. */
#define MOST_DELIVERIES_UNSTRUCK 4

static void plan(rmqr_message *message, rmqr_remedy remedy) {
    if (remedy == RMQR_REMEDY_RENEW)
        rmqr_plan_deferral(message, "before it reaches the queue's delivery limit");
    else if (remedy == RMQR_REMEDY_ISOLATE)
        /* An ordered one has run alone twice by now, and must not succeed after its key went on. */
        rmqr_plan_strike(
            message, message->turn.ordered ? RMQR_STRIKES_OF_DEAD : RMQR_STRIKES_OF_SUSPECT, true);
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
    message->may_run_unstruck = message->plan.record.failure_class == RMQR_ALIVE &&
                                deliveries_left > 1 &&
                                suspicion->deliveries < MOST_DELIVERIES_UNSTRUCK;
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
        if (rmqr_strikes_are_stuck(&inbox->core->strikes, now_ms))
            rmqr_quarantine_strikes_stuck(&inbox->quarantine, &inbox->context->random);
        remedy = rmqr_quarantine_admit(&inbox->quarantine, suspicion, &inbox->traits,
                                       only_one ? now_ms - inbox->progress_at_ms : 0, now_ms);
    }
    if (remedy == RMQR_REMEDY_TALLY)
        inbox->tally = (rmqr_tally){
            .phase = RMQR_TALLY_READING, .first_tag = message->tag, .began_ms = now_ms};
    if (remedy == RMQR_REMEDY_NONE || remedy == RMQR_REMEDY_TALLY)
        rmqr_inbox_wait(message);
    else
        store(message, remedy);
}

void rmqr_evidence_not_stored(rmqr_message *message) {
    rmqr_inbox *inbox = message->inbox;
    rmqr_quarantine_free_slot(&inbox->quarantine, &message->suspicion);
    message->suspicion.unstruck = true;
    rmqr_inbox_wait(message);
    if (!message->channel && !message->rescued)
        rmqr_inbox_forget(message);
}

static void give_up_tally(rmqr_inbox *inbox, const char *cause) {
    rmqr_report(inbox->context, RMQR_EVENT_WARNING,
                "cannot count crashes for queue '%s', so %s: %s", inbox->options->queue,
                inbox->quarantine.ordered
                    ? "a message that crashes the process is not found"
                    : "its redelivered messages are copied and lose their order",
                cause);
    inbox->tally.phase = RMQR_TALLY_IDLE;
    inbox->quarantine.must_copy = true;
    if (inbox->quarantine.ordered)
        return;
    rmqr_list admitted;
    rmqr_list_init(&admitted);
    rmqr_list_splice(&admitted, &inbox->waiting);
    RMQR_EACH(node, &admitted) {
        rmqr_message *message = rmqr_message_at(node);
        if (message->suspicion.in_place) {
            message->suspicion.in_place = false;
            rmqr_evidence_admit(message);
        } else {
            rmqr_inbox_wait(message);
        }
    }
}

void rmqr_evidence_replied(rmqr_inbox *inbox) {
    rmqr_tally *tally = &inbox->tally;
    if (tally->phase == RMQR_TALLY_RETRACTING && tally->retraction_sent)
        *tally = (rmqr_tally){.phase = RMQR_TALLY_WRITTEN, .first_tag = 1};
    if (tally->phase == RMQR_TALLY_WRITING)
        tally->phase = RMQR_TALLY_WRITTEN;
    if (tally->phase != RMQR_TALLY_READING || ++tally->marks < MOST_MARKS)
        return;
    tally->phase = RMQR_TALLY_WRITTEN;
    tally->at_last_mark = inbox->quarantine.ordered;
    RMQR_EACH(node, &inbox->waiting) {
        if (rmqr_message_at(node)->suspicion.in_place &&
            rmqr_message_at(node)->tag == tally->first_tag)
            store(rmqr_message_at(node), RMQR_REMEDY_ISOLATE);
    }
}

void rmqr_evidence_refused(rmqr_inbox *inbox, const rmqr_error *cause) {
    if (inbox->tally.phase == RMQR_TALLY_READING && cause->status == RMQR_E_NOT_FOUND)
        inbox->tally.phase = RMQR_TALLY_WRITING;
    else if (rmqr_tally_ask(&inbox->tally).reason != RMQR_GO ||
             inbox->tally.phase == RMQR_TALLY_RETRACTING)
        give_up_tally(inbox, cause->text);
}

static void request(rmqr_inbox *inbox, rmqr_action_kind kind, int mark) {
    rmqr_suspects *suspects = &inbox->core->suspects;
    suspects->phase = RMQR_SUSPECTS_LENT;
    suspects->channel.inbox = inbox;
    rmqr_channel_do(&suspects->channel, (rmqr_action){.kind = kind, .mark = mark});
}

static bool is_settled(const rmqr_channel *channel, uint64_t tag) {
    return channel->last_tag >= tag && (rmqr_list_empty(&channel->unacked) ||
                                        rmqr_unacked_at(channel->unacked.next)->tag > tag);
}

/* An ordered queue's first message may stay unsettled through deaths that are not its fault. */
static bool is_first_cleared(const rmqr_inbox *inbox) {
    const rmqr_list *unacked = &inbox->channel.unacked;
    if (!inbox->quarantine.ordered || rmqr_list_empty(unacked))
        return false;
    bool has_returned_alone =
        inbox->quarantine.one_by_one && rmqr_unacked_at(unacked->next)->retried_in_place;
    return has_returned_alone || rmqr_core_stopping(inbox->core);
}

/* True once the first message could start, and no other queue's handler runs or will start. */
static bool clear_way_for_last_run(rmqr_inbox *inbox) {
    rmqr_core *core = inbox->core;
    rmqr_last_run *run = &core->last_run;
    if (inbox->pause.asked || rmqr_core_stopping(core))
        return false;
    if (!run->tally)
        *run = (rmqr_last_run){&inbox->tally, core->now_ms + LAST_RUN_MS};
    bool quiet = true;
    for (const rmqr_inbox *other = core->inboxes; other; other = other->next)
        if (other->capacity.running > 0)
            quiet = false;
    return run->tally == &inbox->tally &&
           (quiet || rmqr_due(core, run->until_ms - LAST_RUN_MS + HANDLER_PATIENCE_MS));
}

static void end_last_run(rmqr_core *core) {
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        if (inbox->tally.phase == RMQR_TALLY_IDLE && core->suspects.phase != RMQR_SUSPECTS_LENT)
            inbox->tally.at_last_mark = false;
    const rmqr_tally *tally = core->last_run.tally;
    if (tally && (!tally->at_last_mark || rmqr_due(core, core->last_run.until_ms)))
        core->last_run.tally = NULL;
}

static void keep_tally(rmqr_inbox *inbox) {
    const rmqr_config *config = &inbox->context->config;
    rmqr_tally *tally = &inbox->tally;
    if (strlen(config->queues[rmqr_suspect_queue(config)]) + sizeof RMQR_MARK_INFIX >=
        RMQR_NAME_SIZE) {
        give_up_tally(inbox, "the name of its suspect queue is too long");
    } else if (tally->phase == RMQR_TALLY_READING) {
        bool last = inbox->quarantine.ordered && tally->marks + 1 == MOST_MARKS;
        if (!last || rmqr_due(inbox->core, tally->began_ms + CALM_BEFORE_LAST_MARK_MS))
            request(inbox, RMQR_DO_FIND_MARK, tally->marks + 1);
    } else if (tally->phase == RMQR_TALLY_RETRACTING) {
        tally->retraction_sent = true;
        request(inbox, RMQR_DO_CLEAR_MARK, MOST_MARKS);
    } else if (tally->phase == RMQR_TALLY_WRITING) {
        tally->at_last_mark = inbox->quarantine.ordered && tally->marks + 1 == MOST_MARKS;
        if (tally->at_last_mark && !clear_way_for_last_run(inbox))
            return;
        /* After a second death, the culprit must be the first message at the next. */
        inbox->quarantine.one_by_one = tally->marks > 0;
        request(inbox, RMQR_DO_SET_MARK, tally->marks + 1);
    } else if (is_settled(&inbox->channel, tally->first_tag) || is_first_cleared(inbox)) {
        tally->phase = RMQR_TALLY_IDLE;
        for (int mark = MOST_MARKS; mark > 0; mark--)
            request(inbox, RMQR_DO_CLEAR_MARK, mark);
    }
}

void rmqr_evidence_step(rmqr_core *core) {
    bool striking = false;
    end_last_run(core);
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next) {
        bool out_of_room = core->input_paused && inbox->flow.full_at_ms == core->now_ms;
        if (out_of_room && rmqr_tally_ask(&inbox->tally).reason != RMQR_GO)
            give_up_tally(inbox, "its prefetch does not fit the memory budget");
        if (inbox->tally.phase != RMQR_TALLY_IDLE && core->connected &&
            core->suspects.phase == RMQR_SUSPECTS_IDLE &&
            core->suspects.channel.state != RMQR_CHANNEL_CLOSING &&
            core->suspects.channel.awaited == 0)
            keep_tally(inbox);
        if (inbox->quarantine.taken[RMQR_STRIKE_SLOT] > 0)
            striking = true;
    }
    if (striking)
        rmqr_due(core, core->strikes.stuck_at_ms);
    else
        core->strikes = (rmqr_strikes){0};
}
