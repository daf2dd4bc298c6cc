#include "cli/dlq/scan.h"

#include "cli/api/scan_limit.h"
#include "cli/flags/policy.h"
#include "cli/flags/values.h"
#include "cli/output/output.h"

#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static const cli_flag filter_flags[] = {
    {"id", CLI_TEXTS, "ID",
     "the id that list shows, or its first 4 or more characters if no other id starts so; one that "
     "matches nothing is a failure",
     .option = NULL},
    {"class", CLI_TEXTS, "CLASS",
     "poison, exhausted, crash, oversize, expired or unroutable; the broker's rejected, expired, "
     "maxlen or "
     "delivery_limit; another framework's failed; or unknown",
     .option = NULL},
    {"reason", CLI_TEXTS, "TEXT", "the reason contains this, or is this in a summary, with its '#'",
     .option = NULL},
    {"message-id", CLI_TEXTS, "ID", "the producer gave it this message_id", .option = NULL},
    {"correlation-id", CLI_TEXTS, "ID", "the producer gave it this correlation_id", .option = NULL},
    {"queue", CLI_TEXTS, "NAME", "it failed in this queue", .option = NULL},
    {"header", CLI_TEXTS, "K=V", "it has this header with this value; each K must match",
     .option = NULL},
    {"body", CLI_TEXTS, "TEXT", "the body contains this, once a gzip or deflate body is unpacked",
     .option = NULL},
    {"field", CLI_TEXTS, "PATH=VALUE",
     "the body is JSON and has this value, as in customer.id=42, or items.sku=A7 for any element "
     "of an array; each PATH must match",
     .option = NULL},
    {"older-than", CLI_DURATION, "D", "it last failed more than this long ago", 1, 50 * CLI_YEAR_MS,
     NULL},
    {"newer-than", CLI_DURATION, "D", "it last failed less than this long ago", 1, 50 * CLI_YEAR_MS,
     NULL},
    {"since", CLI_TEXT, "TIME",
     "it last failed at or after this time, such as 2026-01-02T03:04:05Z, '2026-01-02 03:04+01:00' "
     "or, in UTC, 2026-01-02",
     .option = NULL},
    {"until", CLI_TEXT, "TIME", "it last failed before this time", .option = NULL},
    {"limit", CLI_INTEGER, "N", "only the first N", 1, UINT32_MAX, "limit"},
    {"force", CLI_SWITCH, NULL,
     "go on although the DLQ has, or may have, a delivery limit under which reading too often "
     "deletes letters",
     .option = "force"},
    {0}};

#define FILTER_TITLE "Which letters (each filter must match; repeat one to give alternatives)"
const cli_flag_group dlq_filter_flags = {FILTER_TITLE, filter_flags};
const cli_flag_group dlq_filter_flags_but_id = {FILTER_TITLE, filter_flags + 1};

const cli_flag_group dlq_json_flags = {
    "Output",
    (const cli_flag[]){{"json", CLI_SWITCH, NULL, "one JSON object a line", .option = NULL}, {0}}};

int64_t dlq_unix_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};
static _Atomic(rmqr_scan *) running;
static volatile sig_atomic_t interrupted;

static void on_signal(int number) {
    (void)number;
    interrupted = 1;
    rmqr_scan_stop(running);
}

static void set_signals(void (*handler)(int)) {
    for (size_t i = 0; i < sizeof stop_signals / sizeof *stop_signals; i++) {
        struct sigaction action = {0};
        sigaction(stop_signals[i], NULL, &action);
        if (action.sa_handler == SIG_IGN) /* as under nohup */
            continue;
        action.sa_handler = handler;
        action.sa_flags = (int)(SA_RESTART | SA_RESETHAND);
        sigaction(stop_signals[i], &action, NULL);
    }
}

void dlq_catch_signals(rmqr_scan *scan) {
    running = scan;
    set_signals(on_signal);
}

void dlq_release_signals(void) { set_signals(SIG_DFL); }

bool dlq_interrupted(void) { return interrupted; }

static bool progress_shown;

void dlq_progress(const char *format, ...) {
    if (!isatty(STDERR_FILENO))
        return;
    char line[80];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "\r%s\033[K", line);
    progress_shown = true;
}

void dlq_progress_clear(void) {
    if (progress_shown)
        fputs("\r\033[K", stderr);
    progress_shown = false;
}

static void match_header(rmqr_scan *scan, const char *pair) {
    size_t length = strcspn(pair, "=");
    char *name = cli_must(strndup(pair, length));
    rmqr_scan_match_header(scan, name, pair + length + 1);
    free(name);
}

static void on_letter(const rmqr_letter *letter, void *context) {
    dlq_scan *scan = context;
    if (!scan->reviews && !dlq_body_filter_matches(&scan->bodies, letter)) {
        scan->unselected++;
        return;
    }
    dlq_names_meet(&scan->ids, letter->id);
    dlq_names_meet(&scan->classes, letter->failure_class);
    if (scan->on_letter && !scan->on_letter(letter, scan->context))
        rmqr_scan_stop(scan->scan);
}

/* An identical letter that came after the list was made has the same id, and is behind. */
static void on_review(const rmqr_letter *letter, rmqr_review *review, void *context) {
    dlq_scan *scan = context;
    review->pass_over = !dlq_body_filter_matches(&scan->bodies, letter) ||
                        (scan->listed && !dlq_names_meet_one(scan->listed, letter->id));
    if (scan->on_review && !review->pass_over)
        scan->on_review(letter, review, scan->context);
}

static void on_progress(const rmqr_scan_totals *totals, void *context) {
    const dlq_scan *scan = context;
    dlq_progress("%s %" PRIu64 "; examined %" PRIu64 " of %" PRIu64 "%s", scan->progress,
                 totals->done - scan->unselected, totals->examined, totals->depth,
                 interrupted        ? "; stopping"
                 : totals->watching ? "; watching for returns"
                                    : "");
}

void dlq_print_warning(const rmqr_event *event, void *context) {
    (void)context;
    dlq_progress_clear();
    if (event->type == RMQR_EVENT_WARNING)
        cli_message("warning: %s", event->text);
}

static int match_ids(dlq_scan *scan) {
    const char *id = scan->id;
    if (id)
        dlq_names_add(&scan->ids, id);
    for (size_t i = 0; !scan->id && (id = cli_text_at(scan->args, "id", i)); i++)
        dlq_names_add(&scan->ids, id);
    int exit_code = dlq_complete_ids(scan);
    const dlq_names *ids = scan->listed ? scan->listed : &scan->ids;
    for (size_t i = 0; i < ids->count; i++)
        rmqr_scan_match_id(scan->scan, ids->list[i].text);
    return exit_code;
}

static int match_times(const dlq_scan *scan) {
    const cli_args *args = scan->args;
    static const char *const flags[] = {"since", "until"};
    int64_t times_ms[] = {0, INT64_MAX};
    rmqr_error error;
    for (size_t i = 0; i < 2; i++)
        if (cli_has(args, flags[i]) &&
            rmqr_parse_time(cli_text(args, flags[i]), &times_ms[i], &error))
            return cli_usage_error(args, "--%s %s. For an age, use --%s-than", flags[i], error.text,
                                   i ? "older" : "newer");
    if (times_ms[0] >= times_ms[1])
        return cli_usage_error(args, "--since must be before --until");
    if (cli_has(args, "since"))
        rmqr_scan_match_since_ms(scan->scan, times_ms[0]);
    if (cli_has(args, "until"))
        rmqr_scan_match_until_ms(scan->scan, times_ms[1]);
    if (cli_has(args, "older-than"))
        rmqr_scan_match_older_than_ms(scan->scan, cli_integer(args, "older-than", 0));
    if (cli_has(args, "newer-than") && !scan->any_age)
        rmqr_scan_match_newer_than_ms(scan->scan, cli_integer(args, "newer-than", 0));
    return CLI_OK;
}

static int apply_filters(dlq_scan *scan) {
    static const struct {
        const char *flag;
        void (*match)(rmqr_scan *, const char *);
    } filters[] = {{"class", rmqr_scan_match_class},
                   {"reason", rmqr_scan_match_reason},
                   {"message-id", rmqr_scan_match_message_id},
                   {"correlation-id", rmqr_scan_match_correlation_id},
                   {"queue", rmqr_scan_match_queue},
                   {"header", match_header}};
    const cli_args *args = scan->args;
    const char *value = NULL;
    for (size_t i = 0; (value = cli_text_at(args, "header", i)); i++)
        if (*value == '=' || !strchr(value, '='))
            return cli_usage_error(args, "--header takes NAME=VALUE, not '%s'", value);
    for (size_t f = 0; f < sizeof filters / sizeof *filters; f++)
        for (size_t i = 0; (value = cli_text_at(args, filters[f].flag, i)); i++)
            filters[f].match(scan->scan, value);
    for (size_t i = 0; (value = cli_text_at(args, "class", i)); i++)
        dlq_names_add(&scan->classes, value);
    for (size_t i = 0; scan->listed && i < scan->listed->count; i++)
        scan->listed->list[i].met = false;
    uint64_t most = scan->listed ? scan->listed->count : UINT64_MAX;
    if (scan->limit == 0)
        scan->limit = (uint64_t)cli_integer(args, "limit", INT64_MAX);
    rmqr_scan_set_limit(scan->scan, scan->limit < most ? scan->limit : most);
    int exit_code = dlq_body_filter_init(&scan->bodies, args);
    if (exit_code == CLI_OK)
        exit_code = match_times(scan);
    return exit_code == CLI_OK ? match_ids(scan) : exit_code;
}

static void release(dlq_scan *scan) {
    rmqr_scan_free(scan->scan);
    scan->scan = NULL;
    dlq_names_release(&scan->ids);
    dlq_names_release(&scan->classes);
    dlq_body_filter_release(&scan->bodies);
}

int dlq_scan_prepare(dlq_scan *scan) {
    const cli_args *args = scan->args;
    const dlq_names *retry_queues = scan->retry_queues;
    rmqr_options *options =
        retry_queues ? cli_worker_options_new(args) : cli_options_new(args, NULL);
    if (!retry_queues)
        rmqr_options_set_dlq(options, args->operands[0]);
    if (!scan->unfiltered)
        rmqr_options_set_event_callback(options, dlq_print_warning, NULL);
    scan->scan = rmqr_scan_new(options);
    rmqr_options_free(options);
    for (size_t i = 0; retry_queues && i < retry_queues->count; i++)
        rmqr_scan_add_retry_queue(scan->scan, retry_queues->list[i].text);
    rmqr_scan_set_force(scan->scan, cli_has(args, "force"));
    rmqr_scan_set_callback(scan->scan, on_letter, scan);
    rmqr_scan_set_progress_callback(scan->scan, scan->progress ? on_progress : NULL, scan);

    int exit_code = scan->unfiltered ? CLI_OK : apply_filters(scan);
    if (exit_code == CLI_OK && !retry_queues && cli_api_given(args))
        exit_code = cli_api_inform_scan(args, scan->scan);
    if (exit_code != CLI_OK)
        release(scan);
    return exit_code;
}

static bool is_known_class(const char *name) {
    static const char *const known[] = {"poison",   "exhausted", "crash",     "oversize",
                                        "rejected", "expired",   "maxlen",    "delivery_limit",
                                        "failed",   "unknown",   "unroutable"};
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strcmp(known[i], name) == 0)
            return true;
    return false;
}

/* Other filters may well match nothing, but an id names a letter that should be there. */
static int report_unmet(const dlq_scan *scan) {
    const char *dlq = scan->args->operands[0];
    /* Another consumer may have classes of its own, so this is no error. */
    for (size_t i = 0; i < scan->classes.count; i++)
        if (!scan->classes.list[i].met && !is_known_class(scan->classes.list[i].text))
            cli_message("warning: no matching letter has the class '%s', which is none of those "
                        "in --help",
                        scan->classes.list[i].text);
    if (scan->listed)
        dlq_report_unmet_ids(scan->listed, dlq);
    int exit_code = CLI_OK;
    for (size_t i = 0; i < scan->ids.count; i++)
        if (!scan->ids.list[i].met)
            exit_code =
                cli_fail("no matching letter in '%s' has the id '%s'", dlq, scan->ids.list[i].text);
    return exit_code;
}

/* The scan waits for each review, which a read of all letters has no need to. */
static bool needs_reviews(const dlq_scan *scan, dlq_action action) {
    if (scan->listed || scan->on_review)
        return true;
    return scan->bodies.args && (action != DLQ_LOOK || scan->limit < INT64_MAX);
}

int dlq_scan_run(dlq_scan *scan, dlq_action action) {
    const char *dlq = scan->args->operands[0];
    rmqr_error error;
    scan->reviews = needs_reviews(scan, action);
    if (scan->reviews)
        rmqr_scan_set_review_callback(scan->scan, on_review, scan);
    dlq_catch_signals(scan->scan);
    rmqr_status status = action == DLQ_LOOK     ? rmqr_scan_look(scan->scan, &error)
                         : action == DLQ_REPLAY ? rmqr_scan_replay(scan->scan, &error)
                                                : rmqr_scan_delete(scan->scan, dlq, &error);
    dlq_release_signals();
    dlq_progress_clear();
    rmqr_scan_totals totals = *rmqr_scan_get_totals(scan->scan);
    totals.done -= scan->unselected;
    scan->totals = totals;
    scan->started = status == RMQR_OK || totals.examined > 0;
    dlq_body_filter_report(&scan->bodies, dlq);
    if (totals.vanished > 0)
        cli_message(
            "warning: %" PRIu64
            " letter%s did not return to '%s'. If it has no TTL, do not read it again before you "
            "know why: a policy may set a delivery limit or delayed retry, which --api would find",
            totals.vanished, dlq_plural(totals.vanished), dlq);

    int exit_code = CLI_OK;
    if (status != RMQR_OK)
        exit_code = cli_library_error(scan->args, &error);
    else if (interrupted)
        exit_code = cli_fail("interrupted, having examined %" PRIu64 " of %" PRIu64 " letters",
                             totals.examined, totals.depth);
    else if (!totals.stopped && totals.done < scan->limit)
        exit_code = report_unmet(scan);
    release(scan);
    return exit_code;
}

int dlq_scan_look(dlq_scan *scan) {
    int exit_code = dlq_scan_prepare(scan);
    return exit_code == CLI_OK ? dlq_scan_run(scan, DLQ_LOOK) : exit_code;
}
