/* rmqretry waiting and rmqretry retry-now. */
#include "cli/api/vhost.h"
#include "cli/dlq/print.h"
#include "cli/flags/policy.h"
#include "cli/flags/values.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static int find_by_api(const cli_args *args, dlq_names *queues) {
    cli_vhost vhost;
    cli_vhost_open(&vhost, args);
    const json_t *found = json_object_get(vhost.retry_queues, args->operands[0]);
    for (size_t i = 0; i < json_array_size(found); i++) {
        const char *name = cli_string_at(json_array_get(found, i), "name");
        int64_t held = cli_figures_of(json_array_get(found, i)).held;
        dlq_names_add(queues, name);
        if (held > 0)
            cli_message("warning: %" PRId64
                        " more are due, and the broker holds them in '%s' until "
                        "their queue takes them; no client can read those",
                        held, name);
    }
    int exit_code = cli_api_close(&vhost.api);
    if (exit_code == CLI_OK && !found)
        return cli_fail("queue '%s' has no retry queues", args->operands[0]);
    return exit_code;
}

typedef struct {
    dlq_names *queues;
    size_t missing;
} census;

static void note_queue(const rmqr_queue *queue, void *context) {
    census *found = context;
    if (strcmp(queue->role, "retry") != 0)
        return;
    if (queue->exists)
        dlq_names_add(found->queues, queue->name);
    else
        found->missing++;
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

static int next_attempt(const rmqr_letter *retry) {
    return retry->retry_count < INT32_MAX ? retry->retry_count + 1 : INT32_MAX;
}

static bool print_json(const rmqr_letter *retry, void *stream) {
    json_t *object = json_pack(
        "{s:s, s:s?, s:s, s:i, s:s, s:i, s:o, s:o}", "id", retry->id, "queue",
        *retry->queue ? retry->queue : NULL, "retry_queue", retry->retry_queue, "retry_count",
        retry->retry_count, "reason", retry->reason, "attempt", next_attempt(retry), "failed_at",
        dlq_time_json(retry->failed_at_ms), "due_at", dlq_time_json(retry->due_at_ms));
    dlq_print_with_ids(stream, object, retry);
    return true;
}

static bool add_row(const rmqr_letter *retry, void *table) {
    int64_t left_ms = (retry->due_at_ms - cli_clock_ms(CLOCK_REALTIME) + 999) / 1000 * 1000;
    char *message_id = cli_safe_text(retry->properties->message_id, 0);
    cli_table_text(table, retry->id);
    cli_table_text(table, message_id);
    cli_table_format(table, "%d", next_attempt(retry));
    cli_table_text(table, dlq_format_time(retry->due_at_ms).text);
    cli_table_text(table, retry->due_at_ms == 0 ? ""
                          : left_ms > 0         ? cli_format_duration(left_ms).text
                                                : "now");
    cli_table_text(table, retry->reason);
    free(message_id);
    return true;
}

/* A retry cannot fall due while it is held, so the scan writes to a file and waits for no pager. */
static int list_retries(const cli_args *args, const dlq_names *queues) {
    static const cli_column columns[] = {{"ID", false, 0},          {"MESSAGE ID", false, 40},
                                         {"NEXT ATTEMPT", true, 0}, {"DUE", false, 0},
                                         {"IN", true, 0},           {"REASON", false, 100}};
    FILE *spool = tmpfile();
    if (!spool)
        return cli_fail("cannot create a temporary file: %s", strerror(errno));
    cli_table *table = cli_table_new(columns, sizeof columns / sizeof *columns);
    cli_table_print_on(table, spool);
    bool json = cli_has(args, "json");
    dlq_scan scan = {.args = args,
                     .retry_queues = queues,
                     .on_letter = json ? print_json : add_row,
                     .context = json ? (void *)spool : table};
    int exit_code = dlq_scan_look(&scan);
    cli_table_finish(table);
    if (ferror(spool) || fseeko(spool, 0, SEEK_SET) != 0)
        exit_code = cli_fail("cannot write a temporary file: %s", strerror(errno));
    else
        cli_copy_stream(spool, stdout);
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

static int retry_now(const cli_args *args) {
    dlq_names queues = {0};
    int exit_code = find_retry_queues(args, &queues);
    /* The longest first, so that one which fails again goes to a queue that we have left. */
    for (size_t i = 0; i < queues.count / 2; i++) {
        dlq_name *first = queues.list[i];
        queues.list[i] = queues.list[queues.count - 1 - i];
        queues.list[queues.count - 1 - i] = first;
    }
    dlq_scan scan = {.args = args, .retry_queues = &queues, .removes = true};
    if (exit_code == CLI_OK)
        exit_code = dlq_scan_open(&scan);
    if (exit_code == CLI_OK)
        exit_code = dlq_send(&scan);
    dlq_scan_close(&scan);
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
    .groups = {&dlq_send_flags, &dlq_filter_flags, &cli_policy_flags, &cli_queue_flags,
               &cli_api_flags},
    .run = retry_now,
};
