/*
 * A suspect is fetched once no other handler of any queue runs, so that it is never held while some
 * other message kills the process.
 *
 * A process that is being killed from outside would take innocent suspects with it. So one whose
 * run was cut short is only accused. It stays in hand, and gets its strike and its last run once a
 * process has lived for so long that it plainly does not die whatever it runs. A process that is
 * asked to stop has not died either, and under cron or frequent deploys none may live that long.
 */
#include "core/suspects.h"

#include "core/acks.h"
#include "core/channel.h"
#include "core/gate.h"
#include "core/inbox.h"
#include "core/plan.h"
#include "core/report.h"

/* For suspects that another worker filed. */
#define COUNT_MS 5000
#define REFUSED_PAUSE_MS 60000

/* A process that dies as it starts is not given a suspect. */
#define FIRST_COUNT_MS 1000

/*
 * That calm must be long against a run of the handler. A process that has nothing else to run
 * cannot measure one, so it goes by the stop timeout, which the program chose for its handlers.
 */
#define STOP_TIMEOUTS_OF_CALM 3
#define LEAST_CALM_MS 10000
#define MOST_CALM_MS 600000

/* A handler that runs much longer than others do is not waited for, be it the suspect's own. */
#define RUNS_OF_PATIENCE 4
#define LEAST_PATIENCE_MS 5000

/* A crash now would duplicate pending copies, but stuck ones must not stop the work. */
#define COPY_PATIENCE_MS 2000

/* Under a rate, other work is held for at most this long until a suspect may start. */
#define RATE_PATIENCE_MS 1000

/* After holding up other work, suspects leave it this many times as long. */
#define REST_FACTOR 5

/* When the handlers that run, and the copies and acks on their way, are no longer waited for. */
static int64_t quiet_at_ms(const rmqr_core *core) {
    int64_t patience_ms = LEAST_PATIENCE_MS;
    for (const rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        patience_ms = rmqr_max(patience_ms, RUNS_OF_PATIENCE * inbox->flow.longest_ms);
    int64_t at_ms = core->now_ms;
    for (const rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next) {
        if (inbox->capacity.running > 0)
            at_ms = rmqr_max(at_ms, rmqr_message_at(inbox->running.prev)->started_ms + patience_ms);
        bool unsettled = inbox->copies.count > 0 || !rmqr_list_empty(&inbox->channel.safe) ||
                         inbox->channel.awaited > 0;
        int64_t since_ms = rmqr_max(inbox->progress_at_ms, core->suspects.began_ms);
        if (unsettled)
            at_ms = rmqr_max(at_ms, since_ms + COPY_PATIENCE_MS);
    }
    return at_ms;
}

static bool has_waited(rmqr_core *core, int64_t until_ms) {
    bool due = rmqr_due(core, until_ms);
    core->solitude.until_ms = due ? RMQR_NEVER : until_ms;
    return due;
}

static bool can_run_suspects(const rmqr_inbox *inbox) {
    /* Only a probe closes the breaker, so a suspect must be one if there is no other. */
    bool breaker_allows =
        !inbox->breaker.open || (rmqr_list_empty(&inbox->waiting) && !inbox->breaker.probing);
    return inbox->options->crash_quarantine && inbox->described && !inbox->pause.asked &&
           breaker_allows && !inbox->core->solitude.tally && !rmqr_core_stopping(inbox->core) &&
           !inbox->core->input_paused;
}

static int64_t count_at_ms(const rmqr_inbox *inbox) {
    return rmqr_max(inbox->count_suspects_at_ms, rmqr_gate_rate_due_ms(inbox) - RATE_PATIENCE_MS);
}

static void ask(rmqr_suspects *suspects, rmqr_suspects_phase phase, rmqr_action_kind kind) {
    suspects->phase = phase;
    rmqr_channel_do(&suspects->channel, (rmqr_action){.kind = kind});
}

/* The queue that has waited longest for its turn. */
static void count_next(rmqr_core *core) {
    rmqr_inbox *next = NULL;
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        if (can_run_suspects(inbox) && (!next || count_at_ms(inbox) < count_at_ms(next)))
            next = inbox;
    if (!next || !rmqr_due(core, rmqr_max(count_at_ms(next), core->suspects.rest_until_ms)))
        return;
    /* A crash now would frame the suspected messages that run, or are in a retry queue. */
    int64_t clear_at_ms = rmqr_share_is_taken(next->quarantine.taken)
                              ? RMQR_NEVER
                              : next->share_acked_ms + RMQR_SHORT_DELAY_MS * 3 / 2;
    if (!rmqr_due(core, rmqr_min(clear_at_ms, core->started_ms + LEAST_CALM_MS)) ||
        !rmqr_due(core, core->started_ms + FIRST_COUNT_MS))
        return;
    next->count_suspects_at_ms = core->now_ms + COUNT_MS;
    core->suspects.channel.inbox = next;
    ask(&core->suspects, RMQR_SUSPECTS_COUNTING, RMQR_DO_COUNT_SUSPECTS);
}

static void resume_others(rmqr_core *core) {
    rmqr_suspects *suspects = &core->suspects;
    suspects->phase = RMQR_SUSPECTS_IDLE;
    core->solitude.wanted = false;
    core->wake_at_ms = core->now_ms;
    for (const rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        if (!rmqr_list_empty(&inbox->waiting))
            suspects->rest_until_ms =
                core->now_ms + REST_FACTOR * (core->now_ms - suspects->began_ms);
}

/*
 * The one that the next must wait for, or NULL. Others pass one that is accused, unless their
 * crashes would keep it from its calm, by bringing it to the deliveries at which it starts afresh.
 */
static rmqr_message *suspect_in_hand(const rmqr_core *core) {
    RMQR_EACH(node, &core->suspects.channel.unacked) {
        const rmqr_suspicion *suspicion = &rmqr_unacked_at(node)->suspicion;
        if (!suspicion->accused || suspicion->deliveries + 1 >= RMQR_MOST_DELIVERIES)
            return rmqr_unacked_at(node);
    }
    return NULL;
}

static void strike(rmqr_message *suspect, int strikes) {
    suspect->suspicion.accused = false;
    suspect->may_run_unstruck = strikes < RMQR_STRIKES_OF_DEAD;
    rmqr_plan_strike(suspect, strikes, true);
    rmqr_inbox_copy(suspect);
    suspect->inbox->core->wake_at_ms = suspect->inbox->core->now_ms;
}

/* The queue that it came from bounds the count, whatever the header claims. */
void rmqr_suspects_admit(rmqr_message *suspect) {
    rmqr_inbox *inbox = suspect->inbox;
    bool redelivered = suspect->suspicion.redelivered;
    bool excused = rmqr_quarantine_is_excused(&inbox->quarantine, redelivered, inbox->core->now_ms);
    bool last_run = suspect->history.crash_count > RMQR_STRIKES_OF_SUSPECT;
    if (!redelivered || (excused && last_run))
        rmqr_inbox_wait(suspect);
    else if (last_run)
        strike(suspect, RMQR_STRIKES_OF_DEAD);
    else if (suspect->suspicion.deliveries < RMQR_MOST_DELIVERIES)
        suspect->suspicion.accused = true;
    else /* before a policy's limit can delete it; and if those were deaths, it starts afresh */
        strike(suspect, excused ? RMQR_STRIKES_OF_SUSPECT + 1 : RMQR_STRIKES_OF_SUSPECT);
}

static void strike_the_accused(rmqr_core *core) {
    int64_t calm_ms = rmqr_min(STOP_TIMEOUTS_OF_CALM * core->stop.timeout_ms, MOST_CALM_MS);
    int64_t calm_at_ms = core->started_ms + rmqr_max(calm_ms, LEAST_CALM_MS);
    calm_at_ms = rmqr_min(calm_at_ms, core->stop.at_ms);
    RMQR_EACH(node, &core->suspects.channel.unacked) {
        if (rmqr_unacked_at(node)->suspicion.accused && rmqr_due(core, calm_at_ms))
            strike(rmqr_unacked_at(node), RMQR_STRIKES_OF_SUSPECT + 1);
    }
}

static void drain(rmqr_core *core) {
    const rmqr_inbox *inbox = core->suspects.channel.inbox;
    bool quiet = has_waited(core, rmqr_max(quiet_at_ms(core), rmqr_gate_rate_due_ms(inbox)));
    /* Every thread may be in a handler that was not waited for. */
    bool has_thread = rmqr_capacity_ask(&inbox->capacity).reason == RMQR_GO;
    if (!can_run_suspects(inbox) || (quiet && !has_thread))
        resume_others(core);
    else if (quiet)
        ask(&core->suspects, RMQR_SUSPECTS_FETCHING, RMQR_DO_GET_SUSPECT);
}

static void await_suspect(rmqr_core *core) {
    rmqr_message *suspect = suspect_in_hand(core);
    if (!suspect) {
        core->solitude.until_ms = RMQR_NEVER;
        ask(&core->suspects, RMQR_SUSPECTS_SYNCING, RMQR_DO_SYNC);
        return;
    }
    /* One that still waits has no thread after all. */
    int64_t until_ms = suspect->stage == RMQR_STAGE_WAITING
                           ? core->suspects.fetched_ms + 2 * LEAST_PATIENCE_MS
                           : quiet_at_ms(core);
    if (suspect->suspicion.accused || has_waited(core, until_ms))
        resume_others(core);
}

void rmqr_suspects_step(rmqr_core *core) {
    rmqr_suspects *suspects = &core->suspects;
    rmqr_acks_step(&suspects->channel);
    strike_the_accused(core);
    if (rmqr_suspects_channel_is_free(core) && !suspect_in_hand(core))
        count_next(core);
    else if (suspects->phase == RMQR_SUSPECTS_DRAINING)
        drain(core);
    else if (suspects->phase == RMQR_SUSPECTS_RUNNING)
        await_suspect(core);
    else if (core->input_paused && suspects->phase == RMQR_SUSPECTS_FETCHING)
        rmqr_channel_close(&suspects->channel); /* only handlers can make room for the reply */
    else if (core->input_paused && suspects->phase == RMQR_SUSPECTS_SYNCING)
        resume_others(core);
}

void rmqr_suspects_replied(rmqr_core *core, uint32_t count) {
    rmqr_suspects *suspects = &core->suspects;
    if (suspects->phase == RMQR_SUSPECTS_COUNTING && count > 0) {
        suspects->phase = RMQR_SUSPECTS_DRAINING;
        suspects->began_ms = core->now_ms;
        core->solitude = (rmqr_solitude){.wanted = true, .until_ms = RMQR_NEVER};
    } else if (suspects->phase == RMQR_SUSPECTS_FETCHING) {
        suspects->phase = RMQR_SUSPECTS_RUNNING;
        suspects->fetched_ms = suspects->channel.inbox->count_suspects_at_ms = core->now_ms;
    } else if (suspects->phase == RMQR_SUSPECTS_SYNCING) {
        resume_others(core);
    } else {
        suspects->phase = RMQR_SUSPECTS_IDLE;
    }
}

void rmqr_suspects_refused(rmqr_core *core, const rmqr_error *cause) {
    rmqr_inbox *inbox = core->suspects.channel.inbox;
    const rmqr_config *config = &inbox->context->config;
    if (cause->status == RMQR_E_NOT_FOUND)
        return;
    inbox->count_suspects_at_ms = core->now_ms + REFUSED_PAUSE_MS;
    rmqr_report(inbox->context, RMQR_EVENT_WARNING, "cannot run the messages in '%s': %s",
                config->queues[rmqr_suspect_queue(config)], cause->text);
}
