/* rmqretry replay. */
#include "cli/dlq/print.h"
#include "cli/output/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const cli_flag_group replay_flags = {
    "Replay",
    (const cli_flag[]){
        {"dry-run", CLI_SWITCH, NULL, "list what would happen to each letter, and move none",
         .option = NULL},
        {"rate", CLI_NUMBER, "PER_SECOND", "at most this many a second (default: no limit)", 0.001,
         1e9, "rate"},
        {"to", CLI_TEXT, "QUEUE", "send all to this queue (default: the one where each failed)",
         .option = "target"},
        {"max-replays", CLI_INTEGER, "N", "skip letters that have been replayed N times already", 1,
         INT32_MAX, "max_replays"},
        {"json", CLI_SWITCH, NULL, "print only the counts, as one JSON object", .option = NULL},
        {0}}};

typedef struct {
    const cli_args *args;
    cli_table *plan; /* of a dry run */
    dlq_groups stuck;
} report;

static bool note_letter(const rmqr_letter *letter, void *context) {
    report *out = context;
    if (letter->outcome == RMQR_LETTER_STUCK &&
        !dlq_groups_add(&out->stuck, letter->target, "", letter->why, 0))
        cli_must(NULL);
    if (!out->plan)
        return true;
    char *why = cli_name_flags(out->args, letter->why);
    dlq_table_text(out->plan, letter->id);
    dlq_table_text(out->plan, letter->target);
    dlq_table_text(out->plan, letter->outcome == RMQR_LETTER_STUCK     ? "stuck"
                              : letter->outcome == RMQR_LETTER_SKIPPED ? "skip"
                                                                       : "replay");
    dlq_table_text(out->plan, *why ? why : letter->reason);
    free(why);
    return cli_stdout_ok();
}

static void print_stuck(report *out) {
    enum { MOST_CAUSES = 20 };
    dlq_groups_keep(&out->stuck, MOST_CAUSES);
    for (size_t i = 0; i < out->stuck.count; i++) {
        const dlq_group *group = out->stuck.list[i];
        char *why = cli_name_flags(out->args, group->example);
        cli_message("%" PRIu64 " stuck in the DLQ%s%s: %s%s", group->tally.count,
                    *group->queue ? ", bound for " : "", group->queue, why,
                    group->varied ? " (or the like)" : "");
        free(why);
    }
    if (out->stuck.other.count)
        cli_message("%" PRIu64 " stuck in the DLQ for other causes; --dry-run lists them",
                    out->stuck.other.count);
    dlq_groups_keep(&out->stuck, 0);
}

static void print_totals(const cli_args *args, rmqr_scan_totals totals) {
    bool dry_run = cli_has(args, "dry-run");
    if (cli_has(args, "json")) {
        cli_print_json(
            stdout, json_pack("{s:I, s:I, s:I, s:I, s:I, s:b}", "replayed", (json_int_t)totals.done,
                              "skipped", (json_int_t)totals.skipped, "stuck",
                              (json_int_t)totals.stuck, "examined", (json_int_t)totals.examined,
                              "depth", (json_int_t)totals.depth, "dry_run", dry_run));
        return;
    }
    printf("%s %" PRIu64 " of %" PRIu64 " letter%s", dry_run ? "Would replay" : "Replayed",
           totals.done, totals.depth, dlq_plural(totals.depth));
    if (totals.skipped)
        printf("; %" PRIu64 " skipped (%s)", totals.skipped,
               cli_has(args, "max-replays") ? "at --max-replays, or newer than this run"
                                            : "newer than this run");
    if (totals.stuck)
        printf("; %" PRIu64 " stuck", totals.stuck);
    puts(".");
}

static int replay(const cli_args *args) {
    static const cli_column columns[] = {
        {"ID", false, 0}, {"TO", false, 60}, {"ACTION", false, 0}, {"REASON", false, 160}};
    bool dry_run = cli_has(args, "dry-run");
    report out = {.args = args};
    dlq_scan scan = {.args = args,
                     .on_letter = note_letter,
                     .context = &out,
                     .progress = dry_run ? NULL : "Replayed"};
    int exit_code = dlq_scan_prepare(&scan);
    if (exit_code != CLI_OK)
        return exit_code;
    rmqr_scan_set_dry_run(scan.scan, dry_run);
    if (cli_has(args, "rate"))
        rmqr_scan_set_rate(scan.scan, cli_number(args, "rate", 0));
    if (cli_has(args, "to"))
        rmqr_scan_set_target(scan.scan, cli_text(args, "to"));
    if (cli_has(args, "max-replays"))
        rmqr_scan_set_max_replays(scan.scan, (int)cli_integer(args, "max-replays", 0));
    if (dry_run && !cli_has(args, "json"))
        out.plan = cli_table_new(columns, sizeof columns / sizeof *columns);

    exit_code = dlq_scan_run(&scan, DLQ_REPLAY);
    cli_table_finish(out.plan);
    fflush(stdout);
    print_stuck(&out);
    if (scan.started)
        print_totals(args, scan.totals);
    return exit_code == CLI_OK && scan.totals.stuck ? CLI_FAILED : exit_code;
}

const cli_command cli_replay = {
    .name = "replay",
    .operands = "DLQ",
    .summary = "send dead letters back to their queues",
    .description =
        "Sends each letter straight to the queue where it failed, with a fresh retry budget. A "
        "letter leaves the DLQ once the broker has confirmed its copy. Only the letters that were "
        "there at the start are covered, so it always ends. Ctrl-C stops it once the copies in "
        "flight are settled.\n\n"
        "The counts go to stdout and problems to stderr. The exit code is 0 even if letters were "
        "skipped or there were none. It is 1 after a failure or Ctrl-C, or if a letter is stuck: "
        "its queue is unknown, gone or full, so it stays in the DLQ. An --id that matches nothing "
        "is a failure too.",
    .example = "rmqretry replay orders.dlq --reason timeout --dry-run\n"
               "rmqretry replay orders.dlq --class exhausted --rate 100 --max-replays 3",
    .groups = {&replay_flags, &dlq_filter_flags},
    .run = replay,
};
