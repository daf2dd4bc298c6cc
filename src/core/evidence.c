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

/* Before this many deliveries, a message may do without a strike that cannot be stored. */
#define MOST_DELIVERIES_UNSTRUCK 4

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
        if (rmqr_strikes_are_stuck(&inbox->core->strikes, now_ms))
            rmqr_quarantine_strikes_stuck(&inbox->quarantine, &inbox->context->random);
        remedy = rmqr_quarantine_admit(&inbox->quarantine, suspicion, &inbox->traits,
                                       only_one ? now_ms - inbox->progress_at_ms : 0, now_ms);
    }
    if (remedy == RMQR_REMEDY_TALLY)
        inbox->tally = (rmqr_tally){.phase = RMQR_TALLY_READING, .first_tag = message->tag};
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
                "cannot count crashes for queue '%s', so its redelivered messages are copied and "
                "lose their order: %s",
                inbox->options->queue, cause);
    inbox->tally.phase = RMQR_TALLY_IDLE;
    inbox->quarantine.must_copy = true;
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
    if (tally->phase == RMQR_TALLY_WRITING)
        tally->phase = RMQR_TALLY_WRITTEN;
    if (tally->phase != RMQR_TALLY_READING || ++tally->marks < MOST_MARKS)
        return;
    tally->phase = RMQR_TALLY_WRITTEN;
    RMQR_EACH(node, &inbox->waiting) {
        if (rmqr_message_at(node)->suspicion.in_place &&
            rmqr_message_at(node)->tag == tally->first_tag)
            store(rmqr_message_at(node), RMQR_REMEDY_ISOLATE);
    }
}

void rmqr_evidence_refused(rmqr_inbox *inbox, const rmqr_error *cause) {
    if (inbox->tally.phase == RMQR_TALLY_READING && cause->status == RMQR_E_NOT_FOUND)
        inbox->tally.phase = RMQR_TALLY_WRITING;
    else if (rmqr_tally_ask(&inbox->tally).reason != RMQR_GO)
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

static void keep_tally(rmqr_inbox *inbox) {
    const rmqr_config *config = &inbox->context->config;
    rmqr_tally *tally = &inbox->tally;
    if (strlen(config->queues[rmqr_suspect_queue(config)]) + sizeof RMQR_MARK_INFIX >=
        RMQR_NAME_SIZE) {
        give_up_tally(inbox, "the name of its suspect queue is too long");
    } else if (tally->phase == RMQR_TALLY_READING) {
        request(inbox, RMQR_DO_FIND_MARK, tally->marks + 1);
    } else if (tally->phase == RMQR_TALLY_WRITING) {
        /* After a second death, the culprit must be the first message at the next. */
        inbox->quarantine.one_by_one = tally->marks > 0;
        request(inbox, RMQR_DO_SET_MARK, tally->marks + 1);
    } else if (is_settled(&inbox->channel, tally->first_tag)) {
        tally->phase = RMQR_TALLY_IDLE;
        for (int mark = MOST_MARKS; mark > 0; mark--)
            request(inbox, RMQR_DO_CLEAR_MARK, mark);
    }
}

void rmqr_evidence_step(rmqr_core *core) {
    bool striking = false;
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
