/* rmqretry list and rmqretry summary. */
#include "cli/dlq/print.h"
#include "cli/output/output.h"

#include <inttypes.h>

static bool print_json(const rmqr_letter *letter, void *unused) {
    (void)unused;
    json_t *brief = dlq_letter_brief(letter);
    dlq_add_message_ids(brief, letter);
    cli_print_json(stdout, brief);
    return cli_stdout_ok();
}

static bool add_row(const rmqr_letter *letter, void *table) {
    dlq_table_text(table, letter->id);
    dlq_table_text(table, dlq_format_time(letter->failed_at_ms).text);
    dlq_table_text(table, letter->queue);
    dlq_table_text(table, letter->failure_class);
    cli_table_format(table, "%d", letter->retry_count);
    dlq_table_text(table, letter->reason);
    return cli_stdout_ok();
}

static int list(const cli_args *args) {
    static const cli_column columns[] = {{"ID", false, 0},     {"FAILED", false, 0},
                                         {"QUEUE", false, 60}, {"CLASS", false, 20},
                                         {"RETRIES", true, 0}, {"REASON", false, 100}};
    cli_table *table = cli_table_new(columns, sizeof columns / sizeof *columns);
    dlq_scan scan = {
        .args = args, .on_letter = cli_has(args, "json") ? print_json : add_row, .context = table};
    int exit_code = dlq_scan_look(&scan);
    cli_table_finish(table);
    if (exit_code == CLI_OK)
        dlq_note_if_none(&scan);
    return exit_code;
}

const cli_command cli_list = {
    .name = "list",
    .operands = "DLQ",
    .summary = "list dead letters",
    .description = "Lists the letters in a DLQ, in the queue's order, and leaves them there.",
    .example = "rmqretry list orders.dlq --class poison --newer-than 1h\n"
               "rmqretry list orders.dlq --json | jq -r .id",
    .groups = {&dlq_json_flags, &dlq_filter_flags, &cli_api_flags},
    .run = list,
};

static void print_group_json(const dlq_group *group) {
    const char *queue = group->queue && *group->queue ? group->queue : NULL;
    cli_print_json(stdout,
                   json_pack("{s:I, s:s?, s:s?, s:s?, s:s?, s:o, s:o}", "count",
                             (json_int_t)group->tally.count, "queue", queue, "class",
                             group->failure_class, "reason",
                             group->varied ? group->pattern : group->example, "example",
                             group->example, "oldest", dlq_time_json(group->tally.oldest_ms),
                             "newest", dlq_time_json(group->tally.newest_ms)));
}

static void print_summary(const dlq_scan *scan, dlq_groups *groups) {
    enum { TABLE_ROWS = 50 };
    if (cli_has(scan->args, "json")) {
        dlq_groups_keep(groups, DLQ_MAX_GROUPS);
        for (size_t i = 0; i < groups->count; i++)
            print_group_json(groups->list[i]);
        if (groups->other.count)
            print_group_json(&(dlq_group){.tally = groups->other});
    } else if (scan->totals.done) {
        dlq_print_groups(groups, TABLE_ROWS);
        printf("\n%" PRIu64 " of %" PRIu64 " letter%s.\n", scan->totals.done, scan->totals.depth,
               dlq_plural(scan->totals.depth));
    }
    dlq_note_if_none(scan);
}

static int summary(const cli_args *args) {
    dlq_groups groups = {0};
    dlq_scan scan = {
        .args = args, .on_letter = dlq_count_letter, .context = &groups, .progress = "Counted"};
    int exit_code = dlq_scan_look(&scan);
    if (exit_code == CLI_OK)
        print_summary(&scan, &groups);
    dlq_groups_keep(&groups, 0);
    return exit_code;
}

const cli_command cli_summary = {
    .name = "summary",
    .operands = "DLQ",
    .summary = "count dead letters by queue, class and reason",
    .description =
        "Groups the letters in a DLQ by queue, class and reason, largest group first, and leaves "
        "them there. Reasons that differ only in numbers or ids are one group, with '#' in those "
        "places; status codes are kept apart. To select a group in another command, give its "
        "reason, as it is printed, to --reason, with --queue and --class if other groups share "
        "it.\n\n"
        "The table has up to 50 groups and --json up to 4096; a last row counts all others. If "
        "there are more than 4096, that row may include early letters of a listed group.",
    .example = "rmqretry summary orders.dlq",
    .groups = {&dlq_json_flags, &dlq_filter_flags, &cli_api_flags},
    .run = summary,
};
