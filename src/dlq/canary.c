/*
 * A replay that watches. Each copy carries the run's own mark, so one that dies again is known when
 * it comes back. It is then behind all the letters that are still to be replayed: to see it, the
 * reader passes over those, puts them back, and goes on where it was. While the replay waits, it
 * holds no letter, so that others can read the DLQ.
 *
 * A target may have another DLQ than the one being read. Each read of that could count towards a
 * delivery limit, so only its depth is watched.
 */
#include "dlq/scan.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "dlq/letter.h"
#include "message/wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define ASK_EVERY_MS 250

/* In a DLQ that keeps getting other letters, the checks take at most a fifth of the time. */
#define REST_FACTOR 4

static void inspect(void *context, const rmqr_content *content) {
    rmqr_canary *canary = context;
    amqp_bytes_t mark = amqp_empty_bytes;
    rmqr_field_text(rmqr_table_find(&content->properties.headers, RMQR_MARK_HEADER), &mark);
    if (!rmqr_bytes_equal(mark, amqp_cstring_bytes(canary->mark)) || canary->returned++ > 0)
        return;
    rmqr_reading reading;
    rmqr_letter_read(&reading, content, 0);
    rmqr_text_line(canary->reason, sizeof canary->reason,
                   amqp_cstring_bytes(*reading.reason ? reading.reason : "no reason is recorded"));
}

void rmqr_canary_start(rmqr_run *run) {
    rmqr_canary *canary = &run->canary;
    if (run->action != RMQR_REPLAY || run->scan->dry_run || run->scan->canary == 0)
        return;
    rmqr_random random;
    rmqr_random_seed(&random);
    (void)snprintf(canary->mark, sizeof canary->mark, "%016" PRIx64, rmqr_random_next(&random));
    run->sender.mark = canary->mark;
    run->reader.on_arrival = inspect;
    run->reader.context = canary;
}

bool rmqr_canary_allows_more(const rmqr_run *run) {
    const rmqr_canary *canary = &run->canary;
    return !*canary->mark || (!canary->checking && canary->returned == 0 &&
                              (canary->watched > 0 || run->done < run->scan->canary));
}

bool rmqr_canary_is_busy(const rmqr_run *run) {
    const rmqr_canary *canary = &run->canary;
    return *canary->mark && !run->stopped && (canary->checking || run->done > canary->watched);
}

static void stop_watching(rmqr_run *run, rmqr_canary_target *target, const char *why) {
    rmqr_warn(run, "cannot see whether replayed messages fail again into '%s': %s", target->dlq,
              why);
    *target->dlq = '\0';
}

/* False if its DLQ gives no depth to go by. One that is missing is empty. */
static bool count_dead(rmqr_run *run, rmqr_canary_target *target, uint32_t *dead) {
    rmqr_depth depth;
    rmqr_error cause;
    if (!*target->dlq)
        return false;
    rmqr_status status = rmqr_queue_count_settled(&run->sender.link, target->dlq, &depth, &cause);
    if (status && status != RMQR_E_NOT_FOUND)
        stop_watching(run, target, cause.text);
    else if (depth.consumers > 0)
        stop_watching(run, target, "it has a consumer");
    target->dlq_exists = !status;
    *dead = depth.messages;
    return *target->dlq;
}

bool rmqr_canary_add_target(rmqr_run *run, const char *queue) {
    rmqr_canary *canary = &run->canary;
    if (!*canary->mark)
        return true;
    for (size_t i = 0; i < canary->target_count; i++)
        if (strcmp(canary->targets[i].name, queue) == 0)
            return true;
    void *grown = realloc(canary->targets, (canary->target_count + 1) * sizeof *canary->targets);
    if (!grown) {
        rmqr_error_no_memory(&run->error);
        return false;
    }
    canary->targets = grown;
    rmqr_canary_target *target = &canary->targets[canary->target_count++];
    *target = (rmqr_canary_target){0};
    (void)snprintf(target->name, RMQR_NAME_SIZE, "%s", queue);
    if (snprintf(target->dlq, RMQR_NAME_SIZE, "%s" RMQR_DLQ_SUFFIX, queue) >= RMQR_NAME_SIZE ||
        strcmp(target->dlq, run->scan->dlq) == 0)
        *target->dlq = '\0';
    count_dead(run, target, &target->dead);
    return rmqr_link_ok(&run->sender.link);
}

static void judge_dead(rmqr_run *run, const rmqr_canary_target *target, uint32_t dead) {
    if (dead > target->dead)
        rmqr_error_set(&run->error, RMQR_E_REFUSED,
                       "stopped, because '%s' has grown by %" PRIu32
                       " during the replay to '%s': see there whether the replayed messages "
                       "failed again",
                       target->dlq, dead - target->dead, target->name);
}

/* On the reader's link, which no alarm blocks. What this misses, the end of the wait finds. */
static void poll_other_dlqs(rmqr_run *run) {
    for (size_t i = 0; i < run->canary.target_count && !run->error.status; i++) {
        const rmqr_canary_target *target = &run->canary.targets[i];
        rmqr_depth depth;
        if (*target->dlq && target->dlq_exists &&
            !rmqr_queue_look(&run->reader.link, target->dlq, &depth, NULL))
            judge_dead(run, target, depth.messages);
    }
}

/* A canary that has not been tried cannot have come back, and then the wait has proved nothing. */
static void check_tried(rmqr_run *run, const char *queue) {
    rmqr_depth depth;
    rmqr_error cause;
    if (rmqr_queue_count(&run->sender.link, queue, &depth, &cause))
        rmqr_warn(run, "cannot tell whether the messages replayed to queue '%s' were tried: %s",
                  queue, cause.text);
    else if (depth.consumers == 0 && depth.messages > 0 && run->canary.watched == 0)
        rmqr_error_set(&run->error, RMQR_E_REFUSED,
                       "stopped, because queue '%s' has no consumer to try the replayed messages: "
                       "start a worker first",
                       queue);
    else if (depth.consumers == 0)
        rmqr_warn(run,
                  "queue '%s' has no consumer, so the replayed messages may not have been tried",
                  queue);
    else if (depth.messages > 0)
        rmqr_warn(run,
                  "messages still wait in queue '%s', so the replayed ones may not have been "
                  "tried: check that its worker's breaker is not open",
                  queue);
}

static void check_targets(rmqr_run *run) {
    rmqr_canary *canary = &run->canary;
    for (size_t i = 0; i < canary->target_count && !run->error.status; i++) {
        uint32_t dead = 0;
        if (count_dead(run, &canary->targets[i], &dead))
            judge_dead(run, &canary->targets[i], dead);
    }
    while (canary->targets_checked < canary->target_count && !run->error.status)
        check_tried(run, canary->targets[canary->targets_checked++].name);
}

static void fail(rmqr_run *run) {
    rmqr_error_set(&run->error, RMQR_E_REFUSED,
                   "stopped, because %" PRIu64 " of the %" PRIu64
                   " replayed came back to '%s'. The new reason: %s",
                   run->canary.returned, run->done, run->reader.subject.name, run->canary.reason);
}

static void end_check(rmqr_run *run) {
    rmqr_canary *canary = &run->canary;
    canary->newcomers = run->reader.pass.newcomers;
    if (canary->returned == 0)
        rmqr_reader_release(&run->reader, &run->error);
    if (canary->returned > 0)
        fail(run);
    int64_t now_ms = rmqr_now_ms();
    canary->checking = false;
    canary->ask_at_ms = now_ms + REST_FACTOR * (now_ms - canary->checked_at_ms);
    if (run->error.status || canary->wait_until_ms == 0 ||
        canary->checked_at_ms < canary->wait_until_ms)
        return;
    check_targets(run);
    canary->watched = run->done;
    canary->wait_until_ms = 0;
}

static bool needs_check(rmqr_run *run, int64_t now_ms) {
    rmqr_canary *canary = &run->canary;
    /* Letters that expire can hide newcomers from the count, so a wait always ends in a check. */
    if (canary->returned > 0 || (canary->wait_until_ms > 0 && now_ms >= canary->wait_until_ms))
        return true;
    if (now_ms < canary->ask_at_ms)
        return false;
    poll_other_dlqs(run);
    canary->ask_at_ms = now_ms + rmqr_max(ASK_EVERY_MS, REST_FACTOR * (rmqr_now_ms() - now_ms));
    return !run->error.status && rmqr_reader_count_newcomers(&run->reader) > canary->newcomers;
}

void rmqr_canary_tend(rmqr_run *run) {
    rmqr_canary *canary = &run->canary;
    if (!rmqr_canary_is_busy(run) || run->error.status)
        return;
    int64_t now_ms = rmqr_now_ms();
    if (!canary->checking) {
        bool paused = !rmqr_canary_allows_more(run) || run->done >= run->scan->limit ||
                      rmqr_reader_at_end(&run->reader);
        bool starts_waiting = paused && rmqr_run_is_settled(run) && canary->wait_until_ms == 0;
        if (starts_waiting)
            canary->wait_until_ms = now_ms + run->scan->canary_wait_ms;
        /* A check ends with the letters put back in order. */
        canary->checking = starts_waiting || needs_check(run, now_ms);
        canary->checked_at_ms = now_ms;
    }
    /* The letters in flight must be acked on the channel that they came on. */
    if (canary->checking && rmqr_run_is_settled(run) && rmqr_reader_skim(&run->reader))
        end_check(run);
}
