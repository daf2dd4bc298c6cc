/* What replay and retry-now share: running the scan, and saying what it did or would do. */
#include "cli/dlq/edit.h"
#include "cli/dlq/print.h"
#include "cli/run/spawn.h"

#include <inttypes.h>
#include <string.h>

/* A dry run with more letters than this prints groups. */
enum { MOST_ROWS = 50, MOST_CAUSES = 20 };

const cli_flag_group dlq_send_flags = {
    "Sending",
    (const cli_flag[]){
        {"dry-run", CLI_SWITCH, NULL,
         "list what would happen to each message, or to each group if there are over 50, and move "
         "none",
         .option = NULL},
        {"rate", CLI_NUMBER, "PER_SECOND", "at most this many a second (default: no limit)", 0.001,
         1e9, "rate"},
        {"json", CLI_SWITCH, NULL, "print only the counts, as one JSON object", .option = NULL},
        {0}}};

typedef struct {
    const char *done, *would, *verb, *key, *source;
} wording;

static const wording of_replay = {"Replayed", "Would replay", "replay", "replayed", "the DLQ"};
static const wording of_retries = {"Sent back", "Would send back", "send", "retried",
                                   "their retry queue"};

typedef struct {
    const wording *words;
    dlq_editor editor;
    cli_table *rows; /* of a dry run that prints its plan; else NULL */
    uint64_t planned;
    bool skipped_expired;
    dlq_groups plan, stuck;
} report;

static void edit_letter(const rmqr_letter *letter, rmqr_review *review, void *context) {
    dlq_edit(&((report *)context)->editor, letter, review);
}

static void add_to_plan(report *out, const rmqr_letter *letter) {
    const char *action = letter->outcome == RMQR_LETTER_STUCK     ? "stuck"
                         : letter->outcome == RMQR_LETTER_SKIPPED ? "skip"
                                                                  : out->words->verb;
    const char *reason = *letter->why ? letter->why : letter->reason;
    dlq_groups_add(&out->plan, letter->target, action, reason, 0);
    if (++out->planned > MOST_ROWS) {
        cli_table_print_on(out->rows, NULL);
        return;
    }
    cli_table_text(out->rows, letter->id);
    cli_table_text(out->rows, letter->target);
    cli_table_text(out->rows, action);
    cli_table_text(out->rows, reason);
}

static bool note_letter(const rmqr_letter *letter, void *context) {
    report *out = context;
    if (letter->outcome == RMQR_LETTER_SKIPPED && strcmp(letter->failure_class, "expired") == 0)
        out->skipped_expired = true;
    if (letter->outcome == RMQR_LETTER_STUCK)
        dlq_groups_add(&out->stuck, letter->target, "", letter->why, 0);
    if (out->rows)
        add_to_plan(out, letter);
    return !dlq_editor_gave_up(&out->editor);
}

static void print_stuck(report *out) {
    dlq_groups_keep(&out->stuck, MOST_CAUSES);
    for (size_t i = 0; i < out->stuck.count; i++) {
        const dlq_group *group = out->stuck.list[i];
        cli_message("%" PRIu64 " stuck in %s%s%s: %s%s", group->tally.count, out->words->source,
                    *group->queue ? ", bound for " : "", group->queue, group->example,
                    group->varied ? " (or the like)" : "");
    }
    if (out->stuck.other.count)
        cli_message("%" PRIu64 " stuck in %s for other causes; --dry-run lists them",
                    out->stuck.other.count, out->words->source);
}

static void print_totals(const dlq_scan *scan, const wording *words, bool skipped_expired) {
    const cli_args *args = scan->args;
    rmqr_scan_totals totals = scan->totals;
    bool dry_run = cli_has(args, "dry-run");
    bool is_replay = !scan->retry_queues;
    if (cli_has(args, "json")) {
        json_t *counts =
            json_pack("{s:I, s:I, s:I, s:I, s:I, s:b, s:I}", words->key, (json_int_t)totals.done,
                      "skipped", (json_int_t)totals.skipped, "stuck", (json_int_t)totals.stuck,
                      "examined", (json_int_t)totals.examined, "depth", (json_int_t)totals.depth,
                      "dry_run", dry_run, "unknown", (json_int_t)totals.unknown);
        if (is_replay && cli_has(args, "canary"))
            json_object_set_new(counts, "returned", json_integer((json_int_t)totals.returned));
        cli_print_json(stdout, counts);
        return;
    }
    printf("%s %s", dry_run ? words->would : words->done, dlq_format_done(scan).text);
    if (totals.unknown)
        printf("; %" PRIu64 " unknown (sent, but perhaps still in %s too)", totals.unknown,
               words->source);
    if (totals.skipped)
        printf("; %" PRIu64 " skipped (%s%snewer than this run)", totals.skipped,
               skipped_expired ? "past their deadline unless you give --class expired, or " : "",
               is_replay && cli_has(args, "max-replays") ? "at --max-replays, or " : "");
    if (totals.stuck)
        printf("; %" PRIu64 " stuck", totals.stuck);
    if (totals.returned)
        printf("; %" PRIu64 " came back", totals.returned);
    puts(".");
}

int dlq_send(dlq_scan *scan) {
    static const cli_column columns[] = {
        {"ID", false, 0}, {"TO", false, 60}, {"ACTION", false, 0}, {"REASON", false, 160}};
    const cli_args *args = scan->args;
    bool dry_run = cli_has(args, "dry-run");
    report out = {.words = scan->retry_queues ? &of_retries : &of_replay};
    if (dry_run && !cli_has(args, "json"))
        out.rows = cli_table_new(columns, sizeof columns / sizeof *columns);
    if (!scan->retry_queues && cli_has(args, "edit")) {
        run_spawn_prepare();
        out.editor = (dlq_editor){.command = cli_text(args, "edit"),
                                  .previews = out.rows ? MOST_ROWS : 0,
                                  .failures_left = cli_integer(args, "limit", INT64_MAX)};
        scan->on_review = edit_letter;
    }
    scan->on_letter = note_letter;
    scan->context = &out;
    scan->progress = dry_run ? NULL : out.words->done;
    rmqr_scan_set_dry_run(scan->scan, dry_run);
    if (cli_has(args, "rate"))
        rmqr_scan_set_rate(scan->scan, cli_number(args, "rate", 0));
    int exit_code = dlq_scan_run(scan, DLQ_REPLAY);

    cli_table_finish(out.rows);
    if (out.planned > MOST_ROWS)
        dlq_print_groups(stdout, &out.plan, MOST_ROWS,
                         (dlq_group_titles){"TO", "ACTION", "REASON", false});
    fflush(stdout);
    print_stuck(&out);
    if (scan->started)
        print_totals(scan, out.words, out.skipped_expired);
    if (dlq_editor_gave_up(&out.editor))
        cli_message("stopped, because the --edit command %s", dlq_editor_gave_up(&out.editor));
    dlq_editor_release(&out.editor);
    dlq_groups_keep(&out.plan, 0);
    dlq_groups_keep(&out.stuck, 0);
    return exit_code == CLI_OK && scan->totals.stuck ? CLI_FAILED : exit_code;
}
