/* rmqretry status */
#include "cli/flags/policy.h"
#include "cli/output/output.h"
#include "cli/output/table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    cli_table *table;
    bool json;
    rmqr_queue dlq; /* its pointers are stale */
    char *dlq_name;
    bool lane_missing;
} report;

static bool depth_is_known(const rmqr_queue *queue) { return queue->exists && !queue->scanning; }

static void print_object(const rmqr_queue *queue) {
    cli_print_json(
        stdout,
        json_pack("{so ss sb sb so so}", "name", cli_json_text(queue->name), "role", queue->role,
                  "exists", queue->exists, "scanning", queue->scanning, "messages",
                  depth_is_known(queue) ? json_integer(queue->messages) : json_null(), "consumers",
                  queue->exists ? json_integer(queue->consumers) : json_null()));
}

static void add_row(cli_table *table, const rmqr_queue *queue) {
    cli_table_format(table, "%s", queue->name);
    cli_table_format(table, "%s", queue->role);
    if (depth_is_known(queue))
        cli_table_format(table, "%" PRIu32, queue->messages);
    else
        cli_table_format(table, "%s", queue->exists ? "scanning" : "missing");
    if (queue->exists)
        cli_table_format(table, "%" PRIu32, queue->consumers);
    else
        cli_table_format(table, "-");
}

static void see_queue(const rmqr_queue *queue, void *context) {
    report *seen = context;
    if (strcmp(queue->role, "dlq") == 0) {
        seen->dlq = *queue;
        seen->dlq_name = cli_must(strdup(queue->name));
    }
    seen->lane_missing |= !queue->exists && strcmp(queue->role, "retry") == 0;
    if (seen->json)
        print_object(queue);
    if (seen->table)
        add_row(seen->table, queue);
}

/* A check that cannot see the letters must not report that all is well. */
static int check_dead(const report *seen, int64_t most) {
    if (!seen->dlq.exists)
        return cli_fail("there is no DLQ '%s' to check: name it with --dlq, or create it with "
                        "'rmqretry declare'",
                        seen->dlq_name);
    if (seen->dlq.scanning)
        return cli_fail(
            "a scan or a consumer holds the letters of '%s', so they cannot be counted: try again "
            "when it has ended",
            seen->dlq_name);
    if (seen->dlq.messages > most)
        return cli_fail("'%s' holds %" PRIu32 " dead letter%s, more than the %" PRId64 " allowed",
                        seen->dlq_name, seen->dlq.messages, seen->dlq.messages == 1 ? "" : "s",
                        most);
    return CLI_OK;
}

static int inspect(const cli_args *args, const rmqr_options *options) {
    static const cli_column columns[] = {{.title = "QUEUE"},
                                         {.title = "ROLE"},
                                         {.title = "MESSAGES", .right = true},
                                         {.title = "CONSUMERS", .right = true}};
    report seen = {.json = cli_has(args, "json")};
    bool for_people = !seen.json && !cli_has(args, "prometheus");
    if (for_people)
        seen.table = cli_table_new(columns, sizeof columns / sizeof *columns);
    rmqr_error error;
    rmqr_status status = rmqr_queues_inspect(options, see_queue, &seen, &error);
    cli_table_finish(seen.table);
    fflush(stdout);

    int exit_code = CLI_OK;
    if (for_people && seen.lane_missing)
        cli_message(
            "some retry queues are missing: if a worker has run, give the same policy flags");
    if (status)
        exit_code = cli_library_error(args, &error);
    else if (cli_has(args, "max-dead"))
        exit_code = check_dead(&seen, cli_integer(args, "max-dead", 0));
    else if (for_people && seen.dlq.scanning)
        cli_message("a scan or a consumer holds the letters of '%s', so its depth is unknown",
                    seen.dlq_name);
    free(seen.dlq_name);
    return exit_code;
}

static int print_metrics(const cli_args *args, const rmqr_options *options) {
    rmqr_error error;
    char *text = rmqr_queues_metrics(options, &error);
    if (!text)
        return cli_library_error(args, &error);
    fputs(text, stdout);
    free(text);
    return cli_has(args, "max-dead") ? inspect(args, options) : CLI_OK;
}

static int run_status(const cli_args *args) {
    bool prometheus = cli_has(args, "prometheus");
    if (prometheus && cli_has(args, "json"))
        return cli_usage_error(args, "--json and --prometheus are two formats: choose one");
    rmqr_options *options = cli_worker_options_new(args);
    if (!options)
        return CLI_USAGE;
    int exit_code = prometheus ? print_metrics(args, options) : inspect(args, options);
    rmqr_options_free(options);
    return exit_code;
}

static const cli_flag_group flags = {
    "Flags",
    (const cli_flag[]){{"json", CLI_SWITCH, .help = "one JSON object for each queue"},
                       {"prometheus", CLI_SWITCH, .help = "the depths as Prometheus text"},
                       {"max-dead", CLI_INTEGER, "N",
                        "exit 1 if the DLQ holds more than N letters, or they cannot be counted", 0,
                        UINT32_MAX, NULL},
                       {0}}};

const cli_command cli_status = {
    .name = "status",
    .operands = "QUEUE",
    .summary = "show the depths of a queue, its retry queues and its DLQ",
    .description = "Shows the ready messages and the consumers of QUEUE, its retry queues and its "
                   "DLQ, and creates nothing. The policy decides the names of the retry queues, so "
                   "give the same flags as the worker has.",
    .example = "rmqretry status orders\nrmqretry status orders --max-dead 0 >/dev/null",
    .groups = {&flags, &cli_policy_flags, &cli_queue_flags},
    .run = run_status};
