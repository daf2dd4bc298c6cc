/* What replay and retry-now share: running the scan, and saying what it did or would do. */
#include "cli/dlq/edit.h"
#include "cli/dlq/print.h"
#include "cli/output/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A dry run with more letters than this prints groups. */
enum { MOST_ROWS = 50, MOST_CAUSES = 20 };

typedef struct {
    const char *done, *would, *verb, *key, *one, *many, *source;
} wording;

static const wording of_replay = {"Replayed", "Would replay", "replay", "replayed",
                                  "letter",   "letters",      "the DLQ"};
static const wording of_retries = {"Sent back", "Would send back",  "send", "retried", "retry",
                                   "retries",   "their retry queue"};

typedef struct {
    const wording *words;
    dlq_editor editor;
    json_t *rows; /* of a dry run that prints its plan; else NULL */
    uint64_t planned;
    bool skipped_expired;
    dlq_groups plan, stuck;
} report;

static void edit_letter(const rmqr_letter *letter, rmqr_review *review, void *context) {
    dlq_edit(&((report *)context)->editor, letter, review);
}

static bool note_letter(const rmqr_letter *letter, void *context) {
    report *out = context;
    if (letter->outcome == RMQR_LETTER_SKIPPED && strcmp(letter->failure_class, "expired") == 0)
        out->skipped_expired = true;
    if (letter->outcome == RMQR_LETTER_STUCK &&
        !dlq_groups_add(&out->stuck, letter->target, "", letter->why, 0))
        cli_must(NULL);
    if (!out->rows)
        return !dlq_editor_gave_up(&out->editor);
    const char *action = letter->outcome == RMQR_LETTER_STUCK     ? "stuck"
                         : letter->outcome == RMQR_LETTER_SKIPPED ? "skip"
                                                                  : out->words->verb;
    const char *reason = *letter->why ? letter->why : letter->reason;
    if (!dlq_groups_add(&out->plan, letter->target, action, reason, 0))
        cli_must(NULL);
    if (out->planned++ < MOST_ROWS)
        json_array_append_new(out->rows, json_pack("[s, o, s, s]", letter->id,
                                                   cli_json_text(letter->target), action, reason));
    return !dlq_editor_gave_up(&out->editor);
}

static void add_group_row(cli_table *table, const dlq_group *group) {
    cli_table_format(table, "%" PRIu64, group->tally.count);
    dlq_table_text(table, group->queue);
    dlq_table_text(table, group->failure_class);
    dlq_table_text(table, group->varied ? group->pattern : group->example);
}

static void print_plan(report *out) {
    bool grouped = out->planned > MOST_ROWS;
    const cli_column columns[] = {{grouped ? "COUNT" : "ID", grouped, 0},
                                  {"TO", false, 60},
                                  {"ACTION", false, 0},
                                  {"REASON", false, 160}};
    size_t width = sizeof columns / sizeof *columns;
    cli_table *table = cli_table_new(columns, width);
    for (size_t i = 0; !grouped && i < out->planned * width; i++)
        dlq_table_text(table, json_string_value(
                                  json_array_get(json_array_get(out->rows, i / width), i % width)));
    dlq_groups_keep(&out->plan, MOST_ROWS);
    for (size_t i = 0; grouped && i < out->plan.count; i++)
        add_group_row(table, out->plan.list[i]);
    if (out->plan.other.count)
        add_group_row(table, &(dlq_group){"", "", "", "(all others)", false, out->plan.other});
    cli_table_finish(table);
    fflush(stdout);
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
        json_t *counts = json_pack(
            "{s:I, s:I, s:I, s:I, s:I, s:b}", words->key, (json_int_t)totals.done, "skipped",
            (json_int_t)totals.skipped, "stuck", (json_int_t)totals.stuck, "examined",
            (json_int_t)totals.examined, "depth", (json_int_t)totals.depth, "dry_run", dry_run);
        json_object_set_new(counts, "unknown", json_integer((json_int_t)totals.unknown));
        if (is_replay && cli_has(args, "canary"))
            json_object_set_new(counts, "returned", json_integer((json_int_t)totals.returned));
        cli_print_json(stdout, counts);
        return;
    }
    printf("%s %" PRIu64 " of %" PRIu64 " %s", dry_run ? words->would : words->done, totals.done,
           totals.depth, totals.depth == 1 ? words->one : words->many);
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

int dlq_send(dlq_scan *scan, void (*configure)(rmqr_scan *scan, const cli_args *args)) {
    const cli_args *args = scan->args;
    bool dry_run = cli_has(args, "dry-run");
    report out = {.words = scan->retry_queues ? &of_retries : &of_replay};
    scan->on_letter = note_letter;
    if (!scan->retry_queues && cli_has(args, "edit")) {
        out.editor = (dlq_editor){.command = cli_text(args, "edit"),
                                  .most_failures = cli_integer(args, "limit", INT64_MAX),
                                  .previews = dry_run && !cli_has(args, "json") ? MOST_ROWS : 0};
        scan->on_review = edit_letter;
    }
    scan->context = &out;
    scan->progress = dry_run ? NULL : out.words->done;
    scan->removes = true;
    int exit_code = dlq_scan_prepare(scan);
    if (exit_code != CLI_OK)
        return exit_code;
    rmqr_scan_set_dry_run(scan->scan, dry_run);
    if (cli_has(args, "rate"))
        rmqr_scan_set_rate(scan->scan, cli_number(args, "rate", 0));
    if (configure)
        configure(scan->scan, args);
    if (dry_run && !cli_has(args, "json"))
        out.rows = json_array();

    exit_code = dlq_scan_run(scan, DLQ_REPLAY);
    print_plan(&out);
    print_stuck(&out);
    if (scan->started)
        print_totals(scan, out.words, out.skipped_expired);
    if (dlq_editor_gave_up(&out.editor))
        cli_message("stopped, because the --edit command %s", dlq_editor_gave_up(&out.editor));
    dlq_editor_release(&out.editor);
    json_decref(out.rows);
    dlq_groups_keep(&out.plan, 0);
    dlq_groups_keep(&out.stuck, 0);
    return exit_code == CLI_OK && scan->totals.stuck ? CLI_FAILED : exit_code;
}
