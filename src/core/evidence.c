/*
 * Most evidence is a strike: a copy of the message with a higher count. A tally is kept apart from
 * the messages, as empty queues, its marks. Unlike a publish, a declare works in an alarm.
 */
#include "core/evidence.h"

#include "core/channel.h"
#include "core/inbox.h"
#include "core/plan.h"
#include "core/report.h"

#include <string.h>

/*
 * On an ordered queue the last mark leads straight to the DLQ. So it is set only once the process
 * has lived this long with the queue at rest, which shows that it does not die whatever it runs.
 * Nor is it read sooner, so that a process that has only lost its connection can take it back.
 */
#define CALM_BEFORE_LAST_MARK_MS 10000
/* The most that other queues wait for a run alone. That waits half as long for their handlers. */
#define RUN_ALONE_MS 20000

/* Before this many deliveries, a message may do without a strike that cannot be stored. */
#define MOST_DELIVERIES_UNSTRUCK 4

static void hold_others(rmqr_message *message, int64_t deliveries_left) {
    rmqr_strikes_add(&message->inbox->core->strikes, deliveries_left, message->inbox->core->now_ms);
    message->suspicion.share.strikes++;
    message->inbox->quarantine.taken.strikes++;
}

static void store(rmqr_message *message, rmqr_remedy remedy) {
    rmqr_inbox *inbox = message->inbox;
    rmqr_suspicion *suspicion = &message->suspicion;
    if (remedy == RMQR_REMEDY_RENEW)
        rmqr_plan_deferral(message, "before it reaches the queue's delivery limit");
    else if (remedy == RMQR_REMEDY_STRIKE)
        rmqr_plan_strike(message, suspicion->degree + 1, false);
    else /* An ordered one has had its last run, and must not succeed after its key went on. */
        rmqr_plan_strike(
            message, message->turn.ordered ? RMQR_STRIKES_OF_DEAD : RMQR_STRIKES_OF_SUSPECT, true);
    int64_t limit = rmqr_likely_delivery_limit(inbox);
    int64_t deliveries_left = limit < 0 ? INT64_MAX : limit - suspicion->deliveries;
    message->may_run_unstruck = message->plan.record.failure_class == RMQR_ALIVE &&
                                deliveries_left > 1 &&
                                suspicion->deliveries < MOST_DELIVERIES_UNSTRUCK;
    /* A worker makes room beside messages that wait for their strikes. In a program's own loop they
     * would fill the prefetch, and the backlog behind them may be the cause of the alarm. */
    message->plan.optional = message->may_run_unstruck && inbox->core->own_loop;
    hold_others(message, deliveries_left);
    rmqr_inbox_copy(message);
}

/* The next to run may be a culprit, whose crash would double this one's copy or its follow-ups. */
void rmqr_evidence_leave_room(rmqr_message *message) {
    rmqr_quarantine_release(&message->inbox->quarantine, &message->suspicion.share);
    if (!message->plan.in_place)
        hold_others(message, INT64_MAX);
}

void rmqr_evidence_first_delivery(rmqr_inbox *inbox, bool redelivered) {
    const rmqr_quarantine *quarantine = &inbox->quarantine;
    if (!redelivered)
        inbox->tally.phase = RMQR_TALLY_COUNTED; /* by the process that has moved the queue on */
    /* A process that is excused reads no marks, and so must not leave another's standing. */
    else if (quarantine->ordered && inbox->options->crash_quarantine && !quarantine->must_copy &&
             quarantine->excused_until_ms)
        inbox->tally = (rmqr_tally){.ordered = true, .marks = RMQR_LAST_MARK};
}

void rmqr_evidence_admit(rmqr_message *message) {
    rmqr_inbox *inbox = message->inbox;
    rmqr_quarantine *quarantine = &inbox->quarantine;
    int64_t now_ms = inbox->core->now_ms;
    rmqr_remedy remedy = RMQR_REMEDY_NONE;
    /* While strikes cannot be stored, the same messages stay at the front, and a culprit just
     * behind them would crash every process. If each goes further by chance, one soon holds it back
     * too. */
    if (rmqr_strikes_are_stuck(&inbox->core->strikes, now_ms) && quarantine->run.further == 0)
        quarantine->run.further =
            1 + (int)(rmqr_random_fraction(&inbox->context->random) * quarantine->first_of_a_run);
    if (inbox->options->crash_quarantine) {
        message->suspicion.degree = (int)rmqr_min(message->history.crash_count, RMQR_TOP_DEGREE);
        remedy = rmqr_quarantine_admit(quarantine, &message->suspicion, &inbox->traits,
                                       inbox->channel.unacked.next == &message->unacked, now_ms);
    }
    if (remedy == RMQR_REMEDY_TALLY) {
        int64_t began_ms =
            inbox->tally.phase == RMQR_TALLY_CUT_SHORT ? inbox->tally.began_ms : now_ms;
        inbox->tally = (rmqr_tally){RMQR_TALLY_READING, quarantine->ordered,
                                    .first_tag = message->tag, .began_ms = began_ms};
    }
    if (remedy == RMQR_REMEDY_NONE || remedy == RMQR_REMEDY_TALLY)
        rmqr_inbox_wait(message);
    else
        store(message, remedy);
}

void rmqr_evidence_not_stored(rmqr_message *message) {
    rmqr_quarantine_release(&message->inbox->quarantine, &message->suspicion.share);
    message->inbox->quarantine.unstruck = true;
    message->suspicion.degree = (int)rmqr_max(1, message->suspicion.degree);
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
    inbox->tally = (rmqr_tally){0};
    inbox->quarantine.must_copy = true;
    inbox->core->wake_at_ms = inbox->core->now_ms;
    RMQR_EACH(node, &inbox->channel.unacked) {
        rmqr_message *message = rmqr_unacked_at(node);
        if (message->stage == RMQR_STAGE_WAITING && !inbox->quarantine.ordered) {
            message->suspicion.in_place = false;
            rmqr_evidence_admit(message);
        }
    }
}

/* The message that the deaths are counted against, until it is acked; or NULL. */
static rmqr_message *first_message(const rmqr_inbox *inbox) {
    RMQR_EACH(node, &inbox->channel.unacked) {
        if (rmqr_unacked_at(node)->tag == inbox->tally.first_tag)
            return rmqr_unacked_at(node);
    }
    return NULL;
}

void rmqr_evidence_answered(const rmqr_channel *channel, const rmqr_error *refusal) {
    rmqr_inbox *inbox = channel->inbox;
    rmqr_tally *tally = &inbox->tally;
    if (refusal && (channel->asked != RMQR_DO_FIND_MARK || refusal->status != RMQR_E_NOT_FOUND)) {
        give_up_tally(inbox, refusal->text);
    } else if (channel->asked == RMQR_DO_CLEAR_MARK) {
        tally->marks = (int)rmqr_min(tally->marks, channel->asked_mark - 1);
    } else if (tally->phase == RMQR_TALLY_WRITING) {
        tally->phase = RMQR_TALLY_COUNTED;
    } else if (tally->phase == RMQR_TALLY_READING && channel->asked_mark == tally->marks + 1) {
        if (refusal) {
            tally->phase = RMQR_TALLY_TO_WRITE;
        } else if (++tally->marks == RMQR_LAST_MARK) {
            tally->phase = RMQR_TALLY_COUNTED;
            rmqr_message *first = first_message(inbox);
            if (first && first->stage == RMQR_STAGE_WAITING)
                store(first, RMQR_REMEDY_ISOLATE);
        }
    }
}

static int marks_to_keep(const rmqr_inbox *inbox) {
    const rmqr_message *first = first_message(inbox);
    if (!first || !first->turn.ordered)
        return first ? RMQR_LAST_MARK : 0;
    /* An ordered one may stay unsettled through deaths that are not its fault. */
    if (rmqr_core_stopping(inbox->core))
        return 0;
    bool is_next =
        first->stage == RMQR_STAGE_WAITING && !first->retried_in_place && !inbox->pause.asked;
    return is_next || first->stage == RMQR_STAGE_RUNNING ? RMQR_LAST_MARK : 1;
}

/* True once the first message could start, and no other queue's handler runs or will start. */
static bool clear_the_way(rmqr_inbox *inbox) {
    rmqr_core *core = inbox->core;
    if (inbox->pause.asked || rmqr_core_stopping(core))
        return false;
    if (!core->solitude.tally)
        core->solitude =
            (rmqr_solitude){.tally = &inbox->tally, .until_ms = core->now_ms + RUN_ALONE_MS};
    bool quiet = true;
    for (const rmqr_inbox *other = core->inboxes; other; other = other->next)
        if (other->capacity.running > 0)
            quiet = false;
    return core->solitude.tally == &inbox->tally &&
           (quiet || rmqr_due(core, core->solitude.until_ms - RUN_ALONE_MS / 2));
}

static void request(rmqr_inbox *inbox, rmqr_action_kind kind, int mark) {
    rmqr_channel *channel = &inbox->core->suspects.channel;
    channel->inbox = inbox;
    rmqr_channel_do(channel, (rmqr_action){.kind = kind, .mark = mark});
}

static void keep_tally(rmqr_inbox *inbox) {
    const rmqr_config *config = &inbox->context->config;
    rmqr_tally *tally = &inbox->tally;
    if (tally->phase == RMQR_TALLY_COUNTED) {
        int kept = marks_to_keep(inbox);
        for (int mark = RMQR_LAST_MARK; kept < tally->marks && mark > kept; mark--)
            request(inbox, RMQR_DO_CLEAR_MARK, mark);
    } else if (strlen(config->queues[rmqr_suspect_queue(config)]) + sizeof RMQR_MARK_INFIX >=
               RMQR_NAME_SIZE) {
        give_up_tally(inbox, "the name of its suspect queue is too long");
    } else if (tally->phase == RMQR_TALLY_READING) {
        bool needs_calm = tally->ordered && tally->marks + 1 == RMQR_LAST_MARK;
        if (!needs_calm || rmqr_due(inbox->core, tally->began_ms + CALM_BEFORE_LAST_MARK_MS))
            request(inbox, RMQR_DO_FIND_MARK, tally->marks + 1);
    } else if (!tally->ordered || tally->marks == 0 || clear_the_way(inbox)) {
        /* After a second death, the culprit must be the first message at the next. */
        inbox->quarantine.one_by_one = tally->marks > 0;
        tally->phase = RMQR_TALLY_WRITING;
        request(inbox, RMQR_DO_SET_MARK, ++tally->marks);
    }
}

void rmqr_evidence_step(rmqr_core *core) {
    const rmqr_tally *alone = core->solitude.tally;
    if (alone && ((alone->phase != RMQR_TALLY_TO_WRITE && !rmqr_tally_singles_out(alone)) ||
                  rmqr_due(core, core->solitude.until_ms)))
        core->solitude.tally = NULL;
    bool striking = false;
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next) {
        bool counting = inbox->tally.phase >= RMQR_TALLY_READING;
        if (counting && core->input_paused && inbox->flow.paused_at_ms != RMQR_NEVER)
            give_up_tally(inbox, "its prefetch does not fit the memory budget");
        else if ((counting || inbox->tally.marks > 0) && rmqr_suspects_channel_is_free(core))
            keep_tally(inbox);
        if (inbox->quarantine.taken.strikes > 0)
            striking = true;
    }
    if (striking)
        rmqr_due(core, core->strikes.stuck_at_ms);
    else
        core->strikes = (rmqr_strikes){0};
}
