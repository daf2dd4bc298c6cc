/* A run on the caller's thread: it starts the thread that does the work, and reports for it. */
#include "dlq/scan.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread.h"

#include <stdlib.h>

#define PROGRESS_MS 200

/* The longest wait for a review, during which no confirm is read. */
#define REVIEW_MS 10

/* False if out of memory. */
static bool keep_text(rmqr_item *item, const char *text) {
    const size_t size = sizeof((rmqr_error *)0)->text;
    item->text = malloc(size);
    if (item->text)
        rmqr_text_line(item->text, size, amqp_cstring_bytes(text));
    return item->text;
}

/* This and the next two functions are the other thread's side of the outbox. */
static void forward_warning(const rmqr_event *warning, void *context) {
    rmqr_run *run = context;
    rmqr_item *item = calloc(1, sizeof *item);
    if (item && keep_text(item, warning->text)) {
        rmqr_list_append(&run->settled, &item->node);
        return;
    }
    free(item);
    rmqr_error_no_memory(run->error.status ? NULL : &run->error);
}

void rmqr_hand_over(rmqr_run *run, bool last) {
    rmqr_reports *outbox = &run->outbox;
    /* No callback hears of a letter before its ack is sent. */
    rmqr_window_flush(&run->reader);
    pthread_mutex_lock(&outbox->lock);
    if (last || !rmqr_list_empty(&run->settled))
        pthread_cond_signal(&outbox->changed);
    rmqr_list_splice(&outbox->items, &run->settled);
    outbox->bytes += run->settled_bytes;
    outbox->depth = run->depth;
    outbox->watching = !last && run->canary.wait_until_ms > 0;
    outbox->examined = run->examined;
    outbox->closed = last;
    run->settled_bytes = 0;
    run->outbox_bytes = outbox->bytes;
    pthread_mutex_unlock(&outbox->lock);
}

bool rmqr_await_review(rmqr_run *run) {
    rmqr_reports *outbox = &run->outbox;
    pthread_mutex_lock(&outbox->lock);
    if (run->current->under_review)
        rmqr_cond_wait(&outbox->changed, &outbox->lock, rmqr_now_ms() + REVIEW_MS);
    run->reviewing = run->current->under_review;
    pthread_mutex_unlock(&outbox->lock);
    return !run->reviewing;
}

void rmqr_item_read(const rmqr_item *item, rmqr_reading *reading) {
    rmqr_letter_read(reading, item->content, item->fingerprint);
    rmqr_letter_place(reading, item->place);
    reading->letter.outcome = item->outcome;
    reading->letter.target = item->target ? item->target->name : "";
    reading->letter.why = item->why ? item->why : "";
}

/* Returns why the letter must stay, or NULL. Without the memory for its new body, it must. */
static const char *keep_review(rmqr_item *item, const rmqr_review *review) {
    if (review->objection)
        return keep_text(item, review->objection) ? item->text : "out of memory";
    if (!review->new_body.bytes)
        return NULL;
    item->new_body = (amqp_bytes_t){review->new_body.len, malloc(review->new_body.len + 1)};
    if (!item->new_body.bytes)
        return "out of memory";
    memcpy(item->new_body.bytes, review->new_body.bytes, review->new_body.len);
    item->size += review->new_body.len;
    return NULL;
}

/* The item goes back to the run's own thread. */
static void review(rmqr_scan *scan, rmqr_reports *outbox, rmqr_item *item) {
    rmqr_reading reading;
    rmqr_review answer = {0};
    rmqr_item_read(item, &reading);
    scan->review(&reading.letter, &answer, scan->review_context);
    item->passed_over = answer.pass_over;
    if (!item->why && (item->why = keep_review(item, &answer)))
        item->outcome = RMQR_LETTER_STUCK;
    pthread_mutex_lock(&outbox->lock);
    item->under_review = false;
    pthread_cond_broadcast(&outbox->changed);
    pthread_mutex_unlock(&outbox->lock);
}

static void report_letter(rmqr_scan *scan, rmqr_run *run, const rmqr_item *item) {
    /* After a stop, only what has changed still needs telling. */
    if (item->outcome == RMQR_LETTER_SEEN && atomic_load(&scan->stopping)) {
        scan->totals.stopped = true;
        return;
    }
    if (item->outcome == RMQR_LETTER_SKIPPED)
        scan->totals.skipped++;
    else if (item->outcome == RMQR_LETTER_STUCK)
        scan->totals.stuck++;
    else
        scan->totals.done++;
    rmqr_reading reading;
    rmqr_item_read(item, &reading);
    if (reading.guess && (item->target || *reading.letter.queue) && !*scan->target &&
        !run->told_of_guess) {
        rmqr_warn(&scan->options,
                  "dead letters that name no queue are taken to be from '%s', going by the name "
                  "'%s'",
                  reading.guess, item->place->name);
        run->told_of_guess = true;
    }
    if (scan->callback)
        scan->callback(&reading.letter, scan->context);
}

static void report(rmqr_scan *scan, rmqr_run *run, rmqr_item *item) {
    if (item->under_review) {
        review(scan, &run->outbox, item);
        return;
    }
    if (item->content)
        report_letter(scan, run, item);
    else
        rmqr_warn(&scan->options, "%s", item->text);
    rmqr_item_free(item);
}

/* False once nothing more will come. */
static bool collect(rmqr_reports *outbox, rmqr_list *items, rmqr_scan_totals *totals,
                    int64_t deadline_ms) {
    pthread_mutex_lock(&outbox->lock);
    if (rmqr_list_empty(&outbox->items) && !outbox->closed)
        rmqr_cond_wait(&outbox->changed, &outbox->lock, deadline_ms);
    rmqr_list_splice(items, &outbox->items);
    if (outbox->bytes >= RMQR_MAX_UNREPORTED_BYTES / 2)
        rmqr_wakeup_send(outbox->wakeup_fd);
    outbox->bytes = 0;
    totals->depth = outbox->depth;
    totals->examined = outbox->examined;
    totals->watching = outbox->watching;
    bool open = !outbox->closed;
    pthread_mutex_unlock(&outbox->lock);
    return open;
}

static void report_until_closed(rmqr_scan *scan, rmqr_run *run) {
    rmqr_list items;
    rmqr_list_init(&items);
    int64_t progress_at_ms = rmqr_now_ms() + PROGRESS_MS;
    for (bool open = true; open;) {
        open = collect(&run->outbox, &items, &scan->totals, progress_at_ms);
        for (rmqr_list *node; (node = rmqr_list_pop(&items));)
            report(scan, run, RMQR_ITEM(node, rmqr_item, node));
        if (open && rmqr_now_ms() >= progress_at_ms) {
            if (scan->progress)
                scan->progress(&scan->totals, scan->progress_context);
            progress_at_ms = rmqr_now_ms() + PROGRESS_MS;
        }
    }
}

static rmqr_status run_and_report(rmqr_scan *scan, rmqr_run *run, rmqr_error *error) {
    pthread_t thread;
    rmqr_status status = rmqr_wakeup_open(&run->outbox.wakeup_fd, error);
    if (!status)
        status = rmqr_thread_start(&thread, RMQR_IO_STACK, rmqr_pump, run, error);
    if (status)
        return status;
    report_until_closed(scan, run);
    pthread_join(thread, NULL);
    rmqr_scan_totals *totals = &scan->totals;
    totals->stopped = totals->stopped || run->stopped;
    totals->unknown = run->unknown < totals->done ? run->unknown : totals->done;
    totals->done -= totals->unknown;
    totals->vanished = run->vanished;
    totals->returned = run->canary.returned;
    return run->error.status ? rmqr_error_copy(error, &run->error) : RMQR_OK;
}

static rmqr_run *run_new(const rmqr_scan *scan, rmqr_scan_kind action) {
    size_t count = scan->retry_queues.count > 0 ? scan->retry_queues.count : 1;
    rmqr_run *run = calloc(1, sizeof *run + count * sizeof *run->places);
    if (!run)
        return NULL;
    run->scan = scan;
    run->action = action;
    run->options = scan->options;
    run->options.on_event = forward_warning;
    run->options.event_context = run;
    run->place_count = count;
    run->places[0].name = scan->dlq;
    for (size_t i = 0; i < scan->retry_queues.count; i++)
        run->places[i] = (rmqr_place){.name = scan->retry_queues.list[i], .has_retries = true};
    rmqr_sender_init(&run->sender, &run->options, "replaying", rmqr_act_on_confirm, run);
    rmqr_list_init(&run->settled);
    rmqr_list_init(&run->outbox.items);
    pthread_mutex_init(&run->outbox.lock, NULL);
    rmqr_cond_init(&run->outbox.changed);
    return run;
}

static void run_free(rmqr_run *run) {
    rmqr_wakeup_close(run->outbox.wakeup_fd);
    pthread_cond_destroy(&run->outbox.changed);
    pthread_mutex_destroy(&run->outbox.lock);
    rmqr_sender_destroy(&run->sender);
    free(run->canary.targets);
    free(run);
}

/* `dlq` is the name that the caller gave to confirm a delete. */
static rmqr_status check(const rmqr_scan *scan, rmqr_scan_kind action, const char *dlq,
                         rmqr_error *error) {
    rmqr_status status = rmqr_options_check(&scan->options, error);
    if (status)
        return status;
    if (action == RMQR_DELETE && strcmp(dlq, scan->dlq) != 0)
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "nothing is deleted: the scan's DLQ is '%s', not '%s'", scan->dlq,
                              dlq);
    if (action == RMQR_DELETE && (*scan->target || scan->max_replays > 0))
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "nothing is deleted: a target and max_replays are for a replay, and "
                              "do not narrow a delete");
    if (scan->retry_queues.count > 0 &&
        (action == RMQR_DELETE || *scan->target || scan->canary > 0 || scan->max_replays > 0 ||
         scan->dropped_headers.count > 0))
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "waiting retries can be listed or sent back as they are: a delete, a "
                              "target, a canary, max_replays and dropping headers are for a DLQ");
    return RMQR_OK;
}

static rmqr_status run_scan(rmqr_scan *scan, rmqr_scan_kind action, const char *dlq,
                            rmqr_error *error) {
    if (!scan)
        return rmqr_error_no_memory(error);
    scan->totals = (rmqr_scan_totals){0};
    rmqr_status status = check(scan, action, dlq, error);
    if (status)
        return status;
    rmqr_run *run = run_new(scan, action);
    if (!run)
        return rmqr_error_no_memory(error);
    status = run_and_report(scan, run, error);
    run_free(run);
    return status;
}

rmqr_status rmqr_scan_look(rmqr_scan *scan, rmqr_error *error) {
    return run_scan(scan, RMQR_LOOK, "", error);
}

rmqr_status rmqr_scan_replay(rmqr_scan *scan, rmqr_error *error) {
    return run_scan(scan, RMQR_REPLAY, "", error);
}

rmqr_status rmqr_scan_delete(rmqr_scan *scan, const char *dlq, rmqr_error *error) {
    return run_scan(scan, RMQR_DELETE, dlq ? dlq : "", error);
}
