/*
 * A replay that watches. Each copy carries the run's own mark, so one that dies again is known when
 * it comes back. It is then behind all the letters that are still to be replayed: to see it, the
 * reader passes over those, puts them back, and goes on where it was.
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

/* A canary that has not been tried cannot have come back, and then the wait has proved nothing. */
static void check_tried(rmqr_run *run) {
    rmqr_depth depth;
    const char *queue = run->canary.last_target;
    if (rmqr_queue_look(&run->sender.link, queue, &depth, NULL) || depth.messages == 0)
        return;
    if (depth.consumers == 0)
        rmqr_error_set(&run->error, RMQR_E_REFUSED,
                       "stopped, because queue '%s' has no consumer to try the replayed messages: "
                       "start a worker first",
                       queue);
    else
        rmqr_warn(run,
                  "messages still wait in queue '%s', so the replayed ones may not have been "
                  "tried: check that its worker's breaker is not open",
                  queue);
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
        rmqr_reader_restart(&run->reader, &run->scan->stopping, &run->error);
    if (canary->returned > 0)
        fail(run);
    int64_t now_ms = rmqr_now_ms();
    canary->checking = false;
    canary->ask_at_ms = now_ms + REST_FACTOR * (now_ms - canary->checked_at_ms);
    if (run->error.status || canary->wait_until_ms == 0 ||
        canary->checked_at_ms < canary->wait_until_ms)
        return;
    if (canary->watched == 0)
        check_tried(run);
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
    canary->ask_at_ms = now_ms + ASK_EVERY_MS;
    return rmqr_reader_count_newcomers(&run->reader) > canary->newcomers;
}

void rmqr_canary_tend(rmqr_run *run) {
    rmqr_canary *canary = &run->canary;
    if (!rmqr_canary_is_busy(run) || run->error.status)
        return;
    int64_t now_ms = rmqr_now_ms();
    if (!canary->checking) {
        bool paused = !rmqr_canary_allows_more(run) || run->done >= run->scan->limit ||
                      rmqr_reader_at_end(&run->reader);
        if (paused && run->sender.unconfirmed == 0 && canary->wait_until_ms == 0)
            canary->wait_until_ms = now_ms + run->scan->canary_wait_ms;
        canary->checking = needs_check(run, now_ms);
        canary->checked_at_ms = now_ms;
    }
    /* The letters in flight must be acked on the channel that they came on. */
    if (canary->checking && run->sender.unconfirmed == 0 && rmqr_reader_skim(&run->reader))
        end_check(run);
}
