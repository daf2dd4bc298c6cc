/* The scan object and its setters. */
#include "dlq/scan.h"

#include "base/error.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>

#define MIN_RATE 0.001

/* Where to record a bad value: nowhere, once one is recorded. */
static rmqr_error *problem(rmqr_scan *scan) {
    return scan && !scan->options.problem.status ? &scan->options.problem : NULL;
}

static bool require(rmqr_scan *scan, bool holds, const char *rule) {
    if (!holds)
        rmqr_error_set(problem(scan), RMQR_E_INVALID, "%s", rule);
    return scan && holds;
}

static void name_dlq(rmqr_scan *scan) {
    const rmqr_options *options = &scan->options;
    require(scan, *options->dlq || *options->queue, "a scan needs option dlq or option queue");
    if (*options->dlq)
        (void)snprintf(scan->dlq, sizeof scan->dlq, "%s", options->dlq);
    else if (!rmqr_name_dlq(scan->dlq, options->queue))
        rmqr_error_set(problem(scan), RMQR_E_INVALID,
                       "a queue name may have 255 bytes, and adding '.dlq' passes that: set %s",
                       RMQR_OPTION(options, "dlq"));
    require(scan, !strpbrk(scan->dlq, "\r\n"), "the DLQ's name has a line break");
    require(scan, strcmp(scan->dlq, options->queue) != 0,
            "the DLQ is the main queue, and the two must differ");
}

rmqr_scan *rmqr_scan_new(const rmqr_options *options) {
    rmqr_scan *scan = options ? calloc(1, sizeof *scan) : NULL;
    if (!scan)
        return NULL;
    scan->options = *options;
    scan->limit = UINT64_MAX;
    scan->delivery_limit = RMQR_UNSET;
    atomic_init(&scan->stopping, false);
    name_dlq(scan);
    return scan;
}

void rmqr_scan_free(rmqr_scan *scan) {
    if (!scan)
        return;
    rmqr_filter_free(scan->filters);
    free(scan->dropped_headers.list);
    free(scan->retry_queues.list);
    free(scan);
}

static void add_filter(rmqr_scan *scan, rmqr_filter_kind kind, const char *name, amqp_bytes_t value,
                       int64_t age_ms) {
    if (scan && !rmqr_filter_add(&scan->filters, kind, name, value, age_ms))
        rmqr_error_no_memory(problem(scan));
}

/* An empty part would match every letter, and is most likely a script's unset variable. */
static void match_bytes(rmqr_scan *scan, rmqr_filter_kind kind, const char *what,
                        amqp_bytes_t value) {
    if (value.len > 0)
        add_filter(scan, kind, "", value, 0);
    else
        rmqr_error_set(problem(scan), RMQR_E_INVALID, "the %s filter is empty", what);
}

static void match_text(rmqr_scan *scan, rmqr_filter_kind kind, const char *what, const char *text) {
    match_bytes(scan, kind, what, text ? amqp_cstring_bytes(text) : amqp_empty_bytes);
}

static void match_age(rmqr_scan *scan, rmqr_filter_kind kind, int64_t age_ms) {
    if (require(scan, age_ms >= 0, "an age filter is negative"))
        add_filter(scan, kind, "", amqp_empty_bytes, age_ms);
}

void rmqr_scan_match_id(rmqr_scan *scan, const char *id) { match_text(scan, RMQR_BY_ID, "id", id); }

void rmqr_scan_match_class(rmqr_scan *scan, const char *failure_class) {
    match_text(scan, RMQR_BY_CLASS, "class", failure_class);
}

void rmqr_scan_match_queue(rmqr_scan *scan, const char *queue) {
    match_text(scan, RMQR_BY_QUEUE, "queue", queue);
}

void rmqr_scan_match_reason(rmqr_scan *scan, const char *part) {
    match_text(scan, RMQR_BY_REASON, "reason", part);
}

void rmqr_scan_match_body(rmqr_scan *scan, amqp_bytes_t part) {
    match_bytes(scan, RMQR_BY_BODY, "body", part);
}

void rmqr_scan_match_header(rmqr_scan *scan, const char *name, const char *value) {
    if (name && *name && value)
        add_filter(scan, RMQR_BY_HEADER, name, amqp_cstring_bytes(value), 0);
    else
        require(scan, false, "a header filter needs a name and a value");
}

void rmqr_scan_match_older_than_ms(rmqr_scan *scan, int64_t age_ms) {
    match_age(scan, RMQR_BY_OLDER, age_ms);
}

void rmqr_scan_match_newer_than_ms(rmqr_scan *scan, int64_t age_ms) {
    match_age(scan, RMQR_BY_NEWER, age_ms);
}

void rmqr_scan_match_since_ms(rmqr_scan *scan, int64_t unix_ms) {
    add_filter(scan, RMQR_BY_SINCE, "", amqp_empty_bytes, unix_ms);
}

void rmqr_scan_match_until_ms(rmqr_scan *scan, int64_t unix_ms) {
    add_filter(scan, RMQR_BY_UNTIL, "", amqp_empty_bytes, unix_ms);
}

void rmqr_scan_match_message_id(rmqr_scan *scan, const char *id) {
    match_text(scan, RMQR_BY_MESSAGE_ID, "message id", id);
}

void rmqr_scan_match_correlation_id(rmqr_scan *scan, const char *id) {
    match_text(scan, RMQR_BY_CORRELATION_ID, "correlation id", id);
}

static void add_name(rmqr_scan *scan, rmqr_names *names, const char *name) {
    if (!require(scan, name && *name && strlen(name) < RMQR_NAME_SIZE,
                 "the name of a header or a queue must have 1 to 255 bytes"))
        return;
    void *grown = realloc(names->list, (names->count + 1) * sizeof *names->list);
    if (!grown) {
        rmqr_error_no_memory(problem(scan));
        return;
    }
    names->list = grown;
    (void)snprintf(names->list[names->count++], RMQR_NAME_SIZE, "%s", name);
}

void rmqr_scan_drop_header(rmqr_scan *scan, const char *name) {
    if (scan)
        add_name(scan, &scan->dropped_headers, name);
}

void rmqr_scan_add_retry_queue(rmqr_scan *scan, const char *name) {
    if (scan && require(scan, *scan->options.queue, "a scan of retry queues needs option queue") &&
        require(scan, !name || strcmp(name, scan->options.queue) != 0,
                "the main queue is given as a retry queue"))
        add_name(scan, &scan->retry_queues, name);
}

void rmqr_scan_set_canary(rmqr_scan *scan, uint64_t letters, int64_t wait_ms) {
    if (!require(scan, letters > 0 && wait_ms > 0 && wait_ms <= INT32_MAX,
                 "a canary needs at least 1 letter, and a wait of 1 ms to 24 days"))
        return;
    scan->canary = letters;
    scan->canary_wait_ms = wait_ms;
}

void rmqr_scan_set_delivery_limit(rmqr_scan *scan, int64_t limit) {
    if (scan)
        scan->delivery_limit = limit < 0 ? RMQR_NO_LIMIT : limit;
}

void rmqr_scan_set_callback(rmqr_scan *scan, rmqr_letter_callback callback, void *context) {
    if (!scan)
        return;
    scan->callback = callback;
    scan->context = context;
}

void rmqr_scan_set_review_callback(rmqr_scan *scan, rmqr_review_callback callback, void *context) {
    if (!scan)
        return;
    scan->review = callback;
    scan->review_context = context;
}

void rmqr_scan_set_progress_callback(rmqr_scan *scan, rmqr_progress_callback callback,
                                     void *context) {
    if (!scan)
        return;
    scan->progress = callback;
    scan->progress_context = context;
}

void rmqr_scan_set_limit(rmqr_scan *scan, uint64_t letters) {
    if (require(scan, letters > 0, "the limit must be at least 1"))
        scan->limit = letters;
}

void rmqr_scan_set_rate(rmqr_scan *scan, double per_second) {
    if (require(scan, per_second >= MIN_RATE, "the rate must be at least 0.001 a second"))
        scan->interval_ns = (int64_t)(1e9 / per_second);
}

void rmqr_scan_set_max_replays(rmqr_scan *scan, int replays) {
    if (require(scan, replays > 0, "max_replays must be at least 1"))
        scan->max_replays = replays;
}

void rmqr_scan_set_target(rmqr_scan *scan, const char *queue) {
    if (!scan)
        return;
    int length = snprintf(scan->target, sizeof scan->target, "%s", queue ? queue : "");
    require(scan, length > 0 && length < RMQR_NAME_SIZE && !strpbrk(scan->target, "\r\n"),
            "the target queue's name must have 1 to 255 bytes and no line break");
    require(scan, strcmp(scan->target, scan->dlq) != 0, "the target queue is the DLQ itself");
}

void rmqr_scan_set_note(rmqr_scan *scan, const char *note) {
    if (require(scan, note && *note && strlen(note) <= RMQR_MAX_NOTE,
                "a note must have 1 to 500 bytes"))
        rmqr_text_valid(scan->note, sizeof scan->note, amqp_cstring_bytes(note));
}

void rmqr_scan_set_dry_run(rmqr_scan *scan, bool dry_run) {
    if (scan)
        scan->dry_run = dry_run;
}

void rmqr_scan_set_force(rmqr_scan *scan, bool force) {
    if (scan)
        scan->force = force;
}

void rmqr_scan_stop(rmqr_scan *scan) {
    if (scan)
        atomic_store(&scan->stopping, true);
}

const rmqr_scan_totals *rmqr_scan_get_totals(const rmqr_scan *scan) {
    static const rmqr_scan_totals none = {0};
    return scan ? &scan->totals : &none;
}
