#include "cli/dlq/scan.h"

#include "cli/api/scan_limit.h"
#include "cli/dlq/interrupt.h"
#include "cli/flags/policy.h"
#include "cli/output/output.h"

#include <inttypes.h>

const cli_flag_group dlq_json_flags = {
    "Output",
    (const cli_flag[]){{"json", CLI_SWITCH, NULL, "one JSON object a line", .option = NULL}, {0}}};

static void on_letter(const rmqr_letter *letter, void *context) {
    dlq_scan *scan = context;
    if (!scan->reviews && !dlq_body_filter_matches(&scan->bodies, letter)) {
        scan->unselected++;
        return;
    }
    if (!scan->ids_from)
        dlq_names_meet(&scan->ids, letter->id);
    dlq_names_meet(&scan->classes, letter->failure_class);
    if (!scan->on_letter(letter, scan->context))
        rmqr_scan_stop(scan->scan);
}

/* An identical letter that came after the list was made has the same id, and is behind. */
static void on_review(const rmqr_letter *letter, rmqr_review *review, void *context) {
    dlq_scan *scan = context;
    review->pass_over = !dlq_body_filter_matches(&scan->bodies, letter) ||
                        (scan->ids_from && !dlq_names_meet(&scan->ids, letter->id));
    if (scan->on_review && !review->pass_over)
        scan->on_review(letter, review, scan->context);
}

static void on_progress(const rmqr_scan_totals *totals, void *context) {
    const dlq_scan *scan = context;
    const char *activity = totals->watching ? "; watching for returns" : "";
    cli_progress("%s %" PRIu64 "; examined %" PRIu64 " of %" PRIu64 "%s", scan->progress,
                 totals->done - scan->unselected, totals->examined, totals->depth,
                 dlq_interrupted() ? "; stopping" : activity);
}

void dlq_print_warning(const rmqr_event *event, void *context) {
    (void)context;
    if (event->type == RMQR_EVENT_WARNING)
        cli_message("warning: %s", event->text);
}

int dlq_scan_open(dlq_scan *scan) {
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
        rmqr_scan_add_retry_queue(scan->scan, retry_queues->list[i]->text);
    rmqr_scan_set_force(scan->scan, cli_has(args, "force"));
    rmqr_scan_set_callback(scan->scan, on_letter, scan);
    scan->limit = INT64_MAX;
    return scan->unfiltered ? CLI_OK : dlq_apply_filters(scan);
}

/* The scan waits for each review, which a read of all letters has no need to. */
static bool needs_reviews(const dlq_scan *scan, dlq_action action) {
    if (scan->ids_from || scan->on_review)
        return true;
    return scan->bodies.texts && (action != DLQ_LOOK || scan->limit < INT64_MAX);
}

static rmqr_status run(dlq_scan *scan, dlq_action action, rmqr_error *error) {
    dlq_names_rewind(&scan->ids);
    dlq_names_rewind(&scan->classes);
    scan->unselected = 0;
    scan->reviews = needs_reviews(scan, action);
    rmqr_scan_set_review_callback(scan->scan, scan->reviews ? on_review : NULL, scan);
    rmqr_scan_set_progress_callback(scan->scan, scan->progress ? on_progress : NULL, scan);
    rmqr_scan_set_limit(scan->scan, scan->limit);
    if (action == DLQ_DELETE)
        return rmqr_scan_delete(scan->scan, scan->args->operands[0], error);
    return action == DLQ_LOOK ? rmqr_scan_look(scan->scan, error)
                              : rmqr_scan_replay(scan->scan, error);
}

int dlq_scan_run(dlq_scan *scan, dlq_action action) {
    const cli_args *args = scan->args;
    scan->started = false;
    /* A scan with no id to match would take every letter. */
    if (scan->ids_from && scan->ids.count == 0) {
        cli_message("'%s' has no ids, so there is nothing to %s", scan->ids_from,
                    args->command->name);
        return CLI_OK;
    }
    int exit_code =
        !scan->retry_queues && cli_api_given(args) ? cli_api_inform_scan(args, scan->scan) : CLI_OK;
    if (exit_code != CLI_OK)
        return exit_code;

    rmqr_error error;
    dlq_catch_signals(scan->scan);
    rmqr_status status = run(scan, action, &error);
    dlq_release_signals();
    cli_progress_clear();
    rmqr_scan_totals *totals = &scan->totals;
    *totals = *rmqr_scan_get_totals(scan->scan);
    totals->done -= scan->unselected;
    scan->started = status == RMQR_OK || totals->examined > 0;

    dlq_body_filter_report(&scan->bodies, args->operands[0]);
    if (totals->vanished > 0)
        cli_message(
            "warning: %" PRIu64
            " letter%s did not return to '%s'. If it has no TTL, do not read it again before you "
            "know why: a policy may set a delivery limit or delayed retry, which --api would find",
            totals->vanished, cli_plural(totals->vanished), args->operands[0]);
    if (status != RMQR_OK)
        return cli_library_error(args, &error);
    if (dlq_interrupted())
        return cli_fail("interrupted, having examined %" PRIu64 " of %" PRIu64 " letters",
                        totals->examined, totals->depth);
    return !totals->stopped && totals->done < scan->limit ? dlq_report_unmet(scan) : CLI_OK;
}

void dlq_scan_close(dlq_scan *scan) {
    rmqr_scan_free(scan->scan);
    dlq_names_release(&scan->ids);
    dlq_names_release(&scan->classes);
}

int dlq_scan_look(dlq_scan *scan) {
    int exit_code = dlq_scan_open(scan);
    if (exit_code == CLI_OK)
        exit_code = dlq_scan_run(scan, DLQ_LOOK);
    dlq_scan_close(scan);
    return exit_code;
}
