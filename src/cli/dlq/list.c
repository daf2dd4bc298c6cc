/* rmqretry list. */
#include "cli/dlq/print.h"

static bool print_json(const rmqr_letter *letter, void *unused) {
    (void)unused;
    dlq_print_with_ids(stdout, dlq_letter_brief(letter), letter);
    return cli_stdout_ok();
}

static bool add_row(const rmqr_letter *letter, void *table) {
    cli_table_text(table, letter->id);
    cli_table_text(table, dlq_format_time(letter->failed_at_ms).text);
    cli_table_text(table, letter->queue);
    cli_table_text(table, letter->failure_class);
    cli_table_format(table, "%d", letter->retry_count);
    cli_table_text(table, letter->reason);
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
