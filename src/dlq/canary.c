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
#include "message/wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define ASK_EVERY_MS 250

/* In a DLQ that keeps getting other letters, the checks take at most a fifth of the time. */
#define REST_FACTOR 4

/* A queue that the replay has sent to. */
typedef struct rmqr_canary_target {
    const rmqr_target *queue;
    char dlq[RMQR_NAME_SIZE];
    bool has_dlq; /* which is not the one being read, and whose depth can be believed */
    bool dlq_exists;
    uint32_t dead; /* the depth of that, before the first copy was sent */
} rmqr_canary_target;

static void inspect(void *context, const rmqr_content *content) {
    rmqr_canary *canary = context;
    amqp_bytes_t mark = amqp_empty_bytes;
    rmqr_field_text(rmqr_table_find(&content->properties.headers, RMQR_MARK_HEADER), &mark);
    if (!rmqr_bytes_are(mark, canary->mark) || canary->returned++ > 0)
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

/* How many letters the target's own DLQ has. One that is missing is empty. */
static uint32_t count_dead(rmqr_run *run, rmqr_canary_target *target) {
    rmqr_depth depth;
    rmqr_error cause;
    rmqr_status status = rmqr_queue_count_settled(&run->sender.link, target->dlq, &depth, &cause);
    target->dlq_exists = !status;
    if (status == RMQR_E_NOT_FOUND || (!status && depth.consumers == 0))
        return depth.messages;
    rmqr_warn(&run->options, "cannot see whether replayed messages fail again into '%s': %s",
              target->dlq, status ? cause.text : "it has a consumer");
    target->has_dlq = false;
    return 0;
}

bool rmqr_canary_add_target(rmqr_run *run, const rmqr_target *queue) {
    rmqr_canary *canary = &run->canary;
    if (!*canary->mark || queue->way != RMQR_TO_QUEUE)
        return true;
    for (size_t i = 0; i < canary->target_count; i++)
        if (canary->targets[i].queue == queue)
            return true;
    void *grown = realloc(canary->targets, (canary->target_count + 1) * sizeof *canary->targets);
    if (!grown) {
        rmqr_error_no_memory(&run->error);
        return false;
    }
    canary->targets = grown;
    rmqr_canary_target *target = &canary->targets[canary->target_count++];
    *target = (rmqr_canary_target){.queue = queue};
    target->has_dlq =
        rmqr_name_dlq(target->dlq, queue->name) && strcmp(target->dlq, run->scan->dlq) != 0;
    if (target->has_dlq)
        target->dead = count_dead(run, target);
    return rmqr_link_ok(&run->sender.link);
}

/* A wait asks on the reader's link, which no alarm blocks. Its end finds what that misses. */
static void check_other_dlqs(rmqr_run *run, bool at_end) {
    for (size_t i = 0; i < run->canary.target_count && !run->error.status; i++) {
        rmqr_canary_target *target = &run->canary.targets[i];
        rmqr_depth depth = {0, 0};
        if (target->has_dlq && at_end)
            depth.messages = count_dead(run, target);
        else if (target->has_dlq && target->dlq_exists)
            rmqr_queue_look(&run->reader.link, target->dlq, &depth, NULL);
        if (depth.messages > target->dead)
            rmqr_error_set(&run->error, RMQR_E_REFUSED,
                           "stopped, because '%s' has grown by %" PRIu32
                           " during the replay to '%s': see there whether the replayed messages "
                           "failed again",
                           target->dlq, depth.messages - target->dead, target->queue->name);
    }
}

/* A canary that has not been tried cannot have come back, and then the wait has proved nothing. */
static void check_tried(rmqr_run *run, const char *queue) {
    rmqr_depth depth;
    rmqr_error cause;
    if (rmqr_queue_count(&run->sender.link, queue, &depth, &cause))
        rmqr_warn(&run->options,
                  "cannot tell whether the messages replayed to queue '%s' were tried: %s", queue,
                  cause.text);
    else if (depth.consumers == 0 && depth.messages > 0 && run->canary.watched == 0)
        rmqr_error_set(&run->error, RMQR_E_REFUSED,
                       "stopped, because queue '%s' has no consumer to try the replayed messages: "
                       "start a worker first",
                       queue);
    else if (depth.consumers == 0)
        rmqr_warn(&run->options,
                  "queue '%s' has no consumer, so the replayed messages may not have been tried",
                  queue);
    else if (depth.messages > 0)
        rmqr_warn(&run->options,
                  "messages still wait in queue '%s', so the replayed ones may not have been "
                  "tried: check that its worker's breaker is not open",
                  queue);
}

static void end_check(rmqr_run *run) {
    rmqr_canary *canary = &run->canary;
    canary->newcomers = run->reader.pass.newcomers;
    rmqr_error cause;
    if (canary->returned == 0 && rmqr_reader_release(&run->reader, &cause))
        run->error = cause;
    if (canary->returned > 0)
        rmqr_error_set(&run->error, RMQR_E_REFUSED,
                       "stopped, because %" PRIu64 " of the %" PRIu64
                       " replayed came back to '%s'. The new reason: %s",
                       canary->returned, run->done, run->reader.subject.name, canary->reason);
    int64_t now_ms = rmqr_now_ms();
    canary->checking = false;
    canary->ask_at_ms = now_ms + REST_FACTOR * (now_ms - canary->checked_at_ms);
    if (run->error.status || canary->wait_until_ms == 0 ||
        canary->checked_at_ms < canary->wait_until_ms)
        return;
    check_other_dlqs(run, true);
    while (canary->targets_checked < canary->target_count && !run->error.status)
        check_tried(run, canary->targets[canary->targets_checked++].queue->name);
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
    check_other_dlqs(run, false);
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
