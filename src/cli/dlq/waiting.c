/* rmqretry waiting and rmqretry retry-now. */
#include "cli/api/retry_queues.h"
#include "cli/dlq/print.h"
#include "cli/flags/policy.h"
#include "cli/flags/values.h"
#include "cli/output/output.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int find_by_api(const cli_args *args, dlq_names *queues) {
    cli_retry_queue *found = NULL;
    size_t count = 0;
    int exit_code = cli_api_retry_queues(args, args->operands[0], &found, &count);
    for (size_t i = 0; i < count; i++) {
        dlq_names_add(queues, found[i].name);
        if (found[i].held > 0)
            cli_message("warning: %" PRId64
                        " more are due, and the broker holds them in '%s' until "
                        "their queue takes them; no client can read those",
                        found[i].held, found[i].name);
    }
    cli_retry_queues_free(found, count);
    if (exit_code == CLI_OK && count == 0)
        return cli_fail("queue '%s' has no retry queues", args->operands[0]);
    return exit_code;
}

typedef struct {
    dlq_names *queues;
    size_t missing;
} census;

static void note_queue(const rmqr_queue *queue, void *context) {
    census *found = context;
    if (strcmp(queue->role, "retry") == 0 && queue->exists)
        dlq_names_add(found->queues, queue->name);
    found->missing += strcmp(queue->role, "retry") == 0 && !queue->exists;
}

static int find_by_flags(const cli_args *args, dlq_names *queues) {
    census found = {queues, 0};
    rmqr_error error;
    rmqr_options *options = cli_worker_options_new(args);
    rmqr_status status = rmqr_queues_inspect(options, note_queue, &found, &error);
    rmqr_options_free(options);
    if (status)
        return cli_library_error(args, &error);
    if (queues->count == 0)
        return cli_fail("these flags match no retry queue of '%s': give the worker's retry "
                        "flags, or --api to find the queues",
                        args->operands[0]);
    if (found.missing > 0)
        cli_message("warning: %zu of the retry queues that these flags name do not exist, so "
                    "retries may wait in others: give the worker's retry flags, or --api",
                    found.missing);
    else if (!cli_has(args, "json"))
        cli_message("only --api finds the retry queues of other flags, such as a rule's or an "
                    "earlier delay's");
    return CLI_OK;
}

/* From the shortest delay to the longest. */
static int find_retry_queues(const cli_args *args, dlq_names *queues) {
    return cli_api_given(args) ? find_by_api(args, queues) : find_by_flags(args, queues);
}

/* A retry cannot fall due while it is held, so the scan must not wait for a pager. */
static bool spool_retry(const rmqr_letter *retry, void *spool) {
    json_t *object =
        json_pack("{s:s, s:s?, s:s, s:i, s:s, s:i, s:o, s:o}", "id", retry->id, "queue",
                  *retry->queue ? retry->queue : NULL, "retry_queue", retry->retry_queue,
                  "retry_count", retry->retry_count, "reason", retry->reason, "attempt",
                  retry->retry_count + (retry->retry_count < INT32_MAX), "failed_at",
                  dlq_time_json(retry->failed_at_ms), "due_at", dlq_time_json(retry->due_at_ms));
    dlq_add_message_ids(cli_must(object), retry);
    cli_print_json(spool, object);
    return !ferror((FILE *)spool);
}

static void add_row(cli_table *table, const json_t *retry) {
    int64_t due_ms = 0;
    rmqr_parse_time(cli_string_at(retry, "due_at"), &due_ms, NULL);
    int64_t left_ms = (due_ms - dlq_unix_ms() + 999) / 1000 * 1000;
    dlq_table_text(table, cli_string_at(retry, "id"));
    dlq_table_text(table, cli_string_at(retry, "message_id"));
    cli_table_format(table, "%" PRId64, cli_count_at(retry, "attempt"));
    dlq_table_text(table, dlq_format_time(due_ms).text);
    dlq_table_text(table, due_ms == 0   ? ""
                          : left_ms > 0 ? cli_format_duration(left_ms).text
                                        : "now");
    dlq_table_text(table, cli_string_at(retry, "reason"));
}

static void print_spool(FILE *spool, bool as_json) {
    static const cli_column columns[] = {{"ID", false, 0},          {"MESSAGE ID", false, 40},
                                         {"NEXT ATTEMPT", true, 0}, {"DUE", false, 0},
                                         {"IN", true, 0},           {"REASON", false, 100}};
    cli_table *table = cli_table_new(columns, sizeof columns / sizeof *columns);
    char *line = NULL;
    size_t size = 0;
    while (cli_stdout_ok() && getline(&line, &size, spool) > 0) {
        json_t *retry = as_json ? NULL : json_loads(line, JSON_ALLOW_NUL, NULL);
        if (as_json)
            fputs(line, stdout);
        else
            add_row(table, retry);
        json_decref(retry);
    }
    free(line);
    cli_table_finish(table);
}

static int list_retries(const cli_args *args, const dlq_names *queues) {
    FILE *spool = tmpfile();
    if (!spool)
        return cli_fail("cannot create a temporary file: %s", strerror(errno));
    dlq_scan scan = {
        .args = args, .retry_queues = queues, .on_letter = spool_retry, .context = spool};
    int exit_code = dlq_scan_look(&scan);
    if (ferror(spool) || fseeko(spool, 0, SEEK_SET) != 0)
        exit_code = cli_fail("cannot write a temporary file: %s", strerror(errno));
    else
        print_spool(spool, cli_has(args, "json"));
    fclose(spool);
    if (exit_code == CLI_OK && scan.totals.depth == 0)
        cli_message("no retry of '%s' is waiting", args->operands[0]);
    else if (exit_code == CLI_OK && scan.totals.done == 0)
        cli_message("no match among the %" PRIu64 " waiting", scan.totals.depth);
    return exit_code;
}

static int waiting(const cli_args *args) {
    dlq_names queues = {0};
    int exit_code = find_retry_queues(args, &queues);
    if (exit_code == CLI_OK)
        exit_code = list_retries(args, &queues);
    dlq_names_release(&queues);
    return exit_code;
}

const cli_command cli_waiting = {
    .name = "waiting",
    .operands = "QUEUE",
    .summary = "list the retries that are waiting",
    .description =
        "Lists the messages in the retry queues of QUEUE, with their next attempt, the last "
        "reason and when each is due, and leaves them there. Give the worker's retry flags, or "
        "--api, which also finds the retry queues of earlier flags.\n\n"
        "A retry that falls due while its queue is being read goes back when the read ends. On "
        "RabbitMQ 4.0 to 4.2 the broker sends a retry back early once it has been read 21 times, "
        "so do not run this in a loop there: status has the counts.",
    .example = "rmqretry waiting orders --message-id 4711\n"
               "rmqretry waiting orders --api http://localhost:15672 --json | jq -r .due_at",
    .groups = {&dlq_json_flags, &dlq_filter_flags, &cli_policy_flags, &cli_queue_flags,
               &cli_api_flags},
    .run = waiting,
};

static const cli_flag_group retry_flags = {
    "Sending",
    (const cli_flag[]){
        {"dry-run", CLI_SWITCH, NULL, "say what would be sent, and move nothing", .option = NULL},
        {"rate", CLI_NUMBER, "PER_SECOND", "at most this many a second (default: no limit)", 0.001,
         1e9, "rate"},
        {"json", CLI_SWITCH, NULL, "print only the counts, as one JSON object", .option = NULL},
        {0}}};

static int retry_now(const cli_args *args) {
    dlq_names queues = {0};
    int exit_code = find_retry_queues(args, &queues);
    /* The longest first, so that one which fails again goes to a queue that we have left. */
    for (size_t i = 0; i < queues.count / 2; i++) {
        dlq_name first = queues.list[i];
        queues.list[i] = queues.list[queues.count - 1 - i];
        queues.list[queues.count - 1 - i] = first;
    }
    dlq_scan scan = {.args = args, .retry_queues = &queues};
    if (exit_code == CLI_OK)
        exit_code = dlq_send(&scan, NULL);
    dlq_names_release(&queues);
    return exit_code;
}

const cli_command cli_retry_now = {
    .name = "retry-now",
    .operands = "QUEUE",
    .summary = "send waiting retries back now",
    .description =
        "Sends the messages in the retry queues of QUEUE back to it without waiting for their "
        "delays. They keep their counts, so each spends the attempt that it was waiting for. A "
        "retry leaves its queue once the broker has confirmed the copy. Give the worker's retry "
        "flags, or --api.\n\n"
        "The retries of the queue that is being read cannot fall due meanwhile, even those that "
        "the filters leave, so a slow --rate delays them. The exit code is as for replay.",
    .example = "rmqretry retry-now orders --dry-run\n"
               "rmqretry retry-now orders --api http://localhost:15672 --rate 200",
    .groups = {&retry_flags, &dlq_filter_flags, &cli_policy_flags, &cli_queue_flags,
               &cli_api_flags},
    .run = retry_now,
};
