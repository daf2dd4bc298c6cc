/* A run on the caller's thread: it starts the thread that does the work, and reports for it. */
#include "dlq/scan.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread.h"
#include "dlq/letter.h"

#include <stdlib.h>
#include <string.h>

#define PROGRESS_MS 200

void rmqr_report_warning(const rmqr_options *options, const char *text) {
    rmqr_event event = {
        .type = RMQR_EVENT_WARNING, .name = "warning", .text = text, .queue = options->queue};
    if (options->on_event)
        options->on_event(&event, options->event_context);
}

static void read_item(rmqr_reading *reading, const rmqr_item *item) {
    rmqr_letter_read(reading, item->content, item->fingerprint);
    rmqr_letter_place(reading, item->place);
    reading->letter.outcome = item->outcome;
    reading->letter.target = item->target ? item->target : "";
    reading->letter.why = item->why;
}

/* Without the memory for this, the letter must not go as it is. So it starts as stuck. */
static void keep_review(rmqr_item *item, const rmqr_review *review) {
    enum { OBJECTION_SIZE = 512 };
    rmqr_letter_outcome planned = item->outcome;
    item->outcome = RMQR_LETTER_STUCK;
    item->why = "out of memory";
    if (review->objection) {
        item->objection = malloc(OBJECTION_SIZE);
        if (!item->objection)
            return;
        rmqr_text_line(item->objection, OBJECTION_SIZE, amqp_cstring_bytes(review->objection));
        item->why = item->objection;
        return;
    }
    item->new_body = (amqp_bytes_t){review->new_body.len, malloc(review->new_body.len + 1)};
    if (!item->new_body.bytes)
        return;
    memcpy(item->new_body.bytes, review->new_body.bytes, review->new_body.len);
    item->size += review->new_body.len;
    item->outcome = planned;
    item->why = "";
}

static void answer(rmqr_scan *scan, rmqr_reports *outbox, rmqr_item *item) {
    rmqr_reading reading;
    rmqr_review review = {0};
    read_item(&reading, item);
    scan->review(&reading.letter, &review, scan->review_context);
    item->passed_over = review.pass_over;
    if (!*item->why && (review.objection || review.new_body.bytes))
        keep_review(item, &review);
    pthread_mutex_lock(&outbox->lock);
    outbox->question = NULL;
    pthread_cond_broadcast(&outbox->changed);
    pthread_mutex_unlock(&outbox->lock);
}

static void report(rmqr_scan *scan, rmqr_run *run, const rmqr_item *item) {
    if (!item->content) {
        rmqr_report_warning(&scan->options, item->target);
        return;
    }
    /* After a stop, only what has changed still needs telling. */
    bool changed = item->outcome == RMQR_LETTER_REPLAYED || item->outcome == RMQR_LETTER_DELETED;
    if (item->outcome == RMQR_LETTER_SEEN && atomic_load(&scan->stopping)) {
        scan->totals.stopped = true;
        return;
    }
    scan->totals.done += changed || item->outcome == RMQR_LETTER_SEEN;
    scan->totals.skipped += item->outcome == RMQR_LETTER_SKIPPED;
    scan->totals.stuck += item->outcome == RMQR_LETTER_STUCK;
    rmqr_reading reading;
    read_item(&reading, item);
    if (reading.guess && (item->target || *reading.letter.queue) && !*scan->target &&
        !run->told_of_guess) {
        rmqr_error note;
        rmqr_error_set(&note, RMQR_OK,
                       "dead letters that name no queue are taken to be from '%s', going by the "
                       "name '%s'",
                       reading.guess, item->place->name);
        rmqr_report_warning(&scan->options, note.text);
        run->told_of_guess = true;
    }
    if (scan->callback)
        scan->callback(&reading.letter, scan->context);
}

/* False once nothing more will come. */
static bool collect(rmqr_reports *outbox, rmqr_list *items, rmqr_item **question,
                    rmqr_scan_totals *totals, int64_t deadline_ms) {
    pthread_mutex_lock(&outbox->lock);
    if (rmqr_list_empty(&outbox->items) && !outbox->question && !outbox->closed)
        rmqr_cond_wait(&outbox->changed, &outbox->lock, deadline_ms);
    rmqr_list_splice(items, &outbox->items);
    if (outbox->bytes >= RMQR_MAX_UNREPORTED_BYTES / 2)
        rmqr_wakeup_send(outbox->wakeup_fd);
    outbox->bytes = 0;
    *question = outbox->question;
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
        rmqr_item *question = NULL;
        open = collect(&run->outbox, &items, &question, &scan->totals, progress_at_ms);
        for (rmqr_list *node; (node = rmqr_list_pop(&items));) {
            rmqr_item *item = RMQR_ITEM(node, rmqr_item, node);
            report(scan, run, item);
            rmqr_item_free(item);
        }
        if (question)
            answer(scan, &run->outbox, question);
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
    if (!status) {
        report_until_closed(scan, run);
        pthread_join(thread, NULL);
        scan->totals.stopped |= run->stopped;
        scan->totals.unknown = run->unknown < scan->totals.done ? run->unknown : scan->totals.done;
        scan->totals.done -= scan->totals.unknown;
        scan->totals.vanished = run->vanished;
        scan->totals.returned = run->canary.returned;
        status = run->error.status ? rmqr_error_copy(error, &run->error) : RMQR_OK;
    }
    rmqr_wakeup_close(run->outbox.wakeup_fd);
    return status;
}

/* `dlq` is the name that the caller gave to confirm a delete. */
static rmqr_status check(const rmqr_scan *scan, rmqr_scan_kind action, const char *dlq,
                         rmqr_error *error) {
    rmqr_status status = rmqr_options_check(&scan->options, error);
    if (status)
        return status;
    if (action == RMQR_DELETE && (!dlq || strcmp(dlq, scan->dlq) != 0))
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "nothing is deleted: the scan's DLQ is '%s', not '%s'", scan->dlq,
                              dlq ? dlq : "");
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
    size_t count = scan->retry_queues.count > 0 ? scan->retry_queues.count : 1;
    rmqr_run *run = calloc(1, sizeof *run + count * sizeof(rmqr_place));
    if (!run)
        return rmqr_error_no_memory(error);
    run->places = (rmqr_place *)(run + 1);
    run->place_count = count;
    run->places[0].name = scan->dlq;
    for (size_t i = 0; i < scan->retry_queues.count; i++)
        run->places[i] = (rmqr_place){.name = scan->retry_queues.list[i], .has_retries = true};
    run->scan = scan;
    run->action = action;
    rmqr_list_init(&run->outbox.items);
    pthread_mutex_init(&run->outbox.lock, NULL);
    rmqr_cond_init(&run->outbox.changed);
    status = run_and_report(scan, run, error);
    pthread_cond_destroy(&run->outbox.changed);
    pthread_mutex_destroy(&run->outbox.lock);
    free(run);
    return status;
}

rmqr_status rmqr_scan_look(rmqr_scan *scan, rmqr_error *error) {
    return run_scan(scan, RMQR_LOOK, NULL, error);
}

rmqr_status rmqr_scan_replay(rmqr_scan *scan, rmqr_error *error) {
    return run_scan(scan, RMQR_REPLAY, NULL, error);
}

rmqr_status rmqr_scan_delete(rmqr_scan *scan, const char *dlq, rmqr_error *error) {
    return run_scan(scan, RMQR_DELETE, dlq, error);
}
