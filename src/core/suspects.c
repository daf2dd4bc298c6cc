/*
 * A suspect is fetched once no other handler of any queue runs, so that it is never held while some
 * other message kills the process.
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
 * A process that is being killed from outside would take innocent suspects with it. So one whose
 * run was cut short is only accused. It stays in hand, and gets its strike and its last run once a
 * process has lived for so long that it plainly does not die whatever it runs. Each process that
 * dies with the accused in hand, and not running, is a sign that they do.
 */
#define RUNS_OF_CALM 12
#define CALM_FOR_EACH_DEATH_MS INT64_C(10000)
#define MOST_DEATHS_COUNTED 3
#define MOST_CALM_MS 60000

/* Other suspects pass one that is accused, but their crashes must not keep it from its calm. */
#define MOST_DELIVERIES_PASSED 7

/* A handler that runs much longer than others do is not waited for, be it the suspect's own. */
#define RUNS_OF_PATIENCE 4
#define LEAST_PATIENCE_MS 5000

/* A crash now would duplicate pending copies, but stuck ones must not stop the work. */
#define COPY_PATIENCE_MS 2000

/* Under a rate, other work is held for at most this long until a suspect may start. */
#define RATE_PATIENCE_MS 1000

/* After holding up other work, suspects leave it this many times as long. */
#define REST_FACTOR 5

static int64_t longest_run_ms(const rmqr_core *core) {
    int64_t longest_ms = 0;
    for (const rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        longest_ms = rmqr_max(longest_ms, inbox->flow.longest_ms);
    return longest_ms;
}

static bool is_calm(rmqr_core *core, int deaths) {
    int64_t counted = rmqr_max(1, rmqr_min(deaths, MOST_DEATHS_COUNTED));
    int64_t calm_ms =
        rmqr_max(CALM_FOR_EACH_DEATH_MS * counted, RUNS_OF_CALM * longest_run_ms(core));
    return rmqr_due(core, core->started_ms + rmqr_min(calm_ms, MOST_CALM_MS));
}

/* When the handlers that run, and the copies and acks on their way, are no longer waited for. */
static int64_t quiet_at_ms(const rmqr_core *core) {
    int64_t patience_ms = rmqr_max(LEAST_PATIENCE_MS, RUNS_OF_PATIENCE * longest_run_ms(core));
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
           breaker_allows && !inbox->core->last_run.tally && !rmqr_core_stopping(inbox->core) &&
           !inbox->core->input_paused;
}

static int64_t count_at_ms(const rmqr_inbox *inbox) {
    return rmqr_max(inbox->count_suspects_at_ms, rmqr_gate_rate_due_ms(inbox) - RATE_PATIENCE_MS);
}

/* The queue that has waited longest for its turn. */
static void count_next(rmqr_core *core) {
    rmqr_suspects *suspects = &core->suspects;
    rmqr_inbox *next = NULL;
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        if (can_run_suspects(inbox) && (!next || count_at_ms(inbox) < count_at_ms(next)))
            next = inbox;
    if (!next || !rmqr_due(core, rmqr_max(count_at_ms(next), suspects->rest_until_ms)) ||
        !rmqr_due(core, core->started_ms + FIRST_COUNT_MS))
        return;
    /* While suspected messages still run, the next crash is likely to be soon. */
    if (rmqr_quarantine_awaits_acks(&next->quarantine) && !is_calm(core, 1))
        return;
    next->count_suspects_at_ms = core->now_ms + COUNT_MS;
    suspects->channel.inbox = next;
    suspects->phase = RMQR_SUSPECTS_COUNTING;
    rmqr_channel_do(&suspects->channel, (rmqr_action){.kind = RMQR_DO_COUNT_SUSPECTS});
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

/* The one that the next must wait for, or NULL. */
static rmqr_message *suspect_in_hand(const rmqr_core *core) {
    RMQR_EACH(node, &core->suspects.channel.unacked) {
        const rmqr_suspicion *suspicion = &rmqr_unacked_at(node)->suspicion;
        if (!suspicion->accused || suspicion->deliveries >= MOST_DELIVERIES_PASSED)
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
    if (excused || !redelivered)
        rmqr_inbox_wait(suspect);
    else if (suspect->history.crash_count > RMQR_STRIKES_OF_SUSPECT)
        strike(suspect, RMQR_STRIKES_OF_DEAD);
    else if (suspect->suspicion.deliveries >= RMQR_MOST_DELIVERIES)
        strike(suspect, RMQR_STRIKES_OF_SUSPECT); /* before a policy's limit can delete it */
    else
        suspect->suspicion.accused = true;
}

/* All at once, or the first one's last run would cost the others their calm. */
static void strike_the_accused(rmqr_core *core) {
    int deaths = 0;
    RMQR_EACH(node, &core->suspects.channel.unacked) {
        deaths = (int)rmqr_max(deaths, rmqr_unacked_at(node)->suspicion.deliveries);
    }
    RMQR_EACH(node, &core->suspects.channel.unacked) {
        if (rmqr_unacked_at(node)->suspicion.accused && is_calm(core, deaths))
            strike(rmqr_unacked_at(node), RMQR_STRIKES_OF_SUSPECT + 1);
    }
}

static void drain(rmqr_core *core) {
    rmqr_suspects *suspects = &core->suspects;
    int64_t start_ms = rmqr_gate_rate_due_ms(suspects->channel.inbox);
    bool quiet = has_waited(core, rmqr_max(quiet_at_ms(core), start_ms));
    /* Every thread may be in a handler that was not waited for. */
    bool has_thread = rmqr_capacity_ask(&suspects->channel.inbox->capacity).reason == RMQR_GO;
    if (!can_run_suspects(suspects->channel.inbox) || (quiet && !has_thread)) {
        resume_others(core);
    } else if (quiet) {
        suspects->phase = RMQR_SUSPECTS_FETCHING;
        suspects->last_tag = suspects->channel.last_tag;
        rmqr_channel_do(&suspects->channel, (rmqr_action){.kind = RMQR_DO_GET_SUSPECT});
    }
}

static void await_suspect(rmqr_core *core) {
    rmqr_suspects *suspects = &core->suspects;
    rmqr_message *suspect = suspect_in_hand(core);
    if (!suspect) {
        suspects->phase = RMQR_SUSPECTS_SYNCING;
        core->solitude.until_ms = RMQR_NEVER;
        rmqr_channel_do(&suspects->channel, (rmqr_action){.kind = RMQR_DO_SYNC});
        return;
    }
    /* One that still waits has no thread after all. */
    int64_t until_ms = suspect->stage == RMQR_STAGE_WAITING
                           ? suspects->fetched_ms + 2 * LEAST_PATIENCE_MS
                           : quiet_at_ms(core);
    if (suspect->suspicion.accused || has_waited(core, until_ms))
        resume_others(core);
}

void rmqr_suspects_step(rmqr_core *core) {
    rmqr_suspects *suspects = &core->suspects;
    rmqr_acks_step(&suspects->channel);
    if (suspects->channel.state == RMQR_CHANNEL_CLOSING)
        return;
    strike_the_accused(core);
    if (suspects->phase == RMQR_SUSPECTS_IDLE && !suspect_in_hand(core))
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
    if (suspects->phase == RMQR_SUSPECTS_COUNTING) {
        suspects->phase = count > 0 ? RMQR_SUSPECTS_DRAINING : RMQR_SUSPECTS_IDLE;
        suspects->began_ms = core->now_ms;
        core->solitude = (rmqr_solitude){count > 0, RMQR_NEVER};
    } else if (suspects->phase == RMQR_SUSPECTS_FETCHING &&
               suspects->channel.last_tag > suspects->last_tag) {
        suspects->phase = RMQR_SUSPECTS_RUNNING;
        suspects->fetched_ms = suspects->channel.inbox->count_suspects_at_ms = core->now_ms;
    } else if (suspects->phase != RMQR_SUSPECTS_IDLE) {
        resume_others(core);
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
