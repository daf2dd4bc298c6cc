/* rmqretry status */
#include "cli/queues/status.h"

#include "cli/api/policies.h"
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
    int retry_queues, retry_queues_missing;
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
    bool retry = strcmp(queue->role, "retry") == 0;
    seen->retry_queues += retry;
    seen->retry_queues_missing += retry && !queue->exists;
    if (seen->json)
        print_object(queue);
    if (seen->table)
        add_row(seen->table, queue);
}

/* A check that cannot see the letters must not report that all is well. */
static int check_countable(const report *seen) {
    if (!seen->dlq.exists)
        return cli_fail("there is no DLQ '%s' to check: name the one that the workers use with "
                        "--dlq. If none has run yet, create it with 'rmqretry declare'",
                        seen->dlq_name);
    if (seen->dlq.scanning)
        return cli_fail(
            "a scan or a consumer holds the letters of '%s', so they cannot be counted: try again "
            "when it has ended",
            seen->dlq_name);
    return CLI_OK;
}

static int check_count(const cli_args *args, const char *dlq, bool with_others, int64_t dead) {
    int64_t most = cli_integer(args, "max-dead", 0);
    if (dead <= most)
        return CLI_OK;
    return cli_fail("'%s' %s %" PRId64 " dead letter%s, more than the %" PRId64 " allowed", dlq,
                    with_others ? "and the queue's other DLQs hold" : "holds", dead,
                    dead == 1 ? "" : "s", most);
}

/* A user who may only look must still be able to check, and so gets a warning. */
static int check_none_hidden(const cli_args *args, const rmqr_options *options) {
    rmqr_error error;
    rmqr_status status = rmqr_queues_check_delayed_retry(options, &error);
    if (status == RMQR_E_CONFLICT)
        return cli_fail("%s: give --api", error.text);
    if (status == RMQR_E_ACCESS)
        cli_message("warning: %s; --api can tell", error.text);
    return status && status != RMQR_E_ACCESS ? cli_library_error(args, &error) : CLI_OK;
}

static void say_what_is_unseen(const report *seen, bool for_people, bool checking) {
    if (seen->retry_queues > 0 && seen->retry_queues_missing == seen->retry_queues)
        cli_message("the flags match no retry queues, so waiting retries are not counted: give the "
                    "same retry flags as the worker has, or --api");
    else if (for_people && seen->retry_queues_missing > 0)
        cli_message("some retry queues are missing: if a worker has run, give the same retry "
                    "flags, or --api");
    else if (for_people && !checking)
        cli_message("only --api counts retries that the broker holds back, and those in the retry "
                    "queues of earlier flags");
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
    if (!status)
        say_what_is_unseen(&seen, for_people, cli_has(args, "max-dead"));
    if (status)
        exit_code = cli_library_error(args, &error);
    else if (cli_has(args, "max-dead"))
        exit_code = check_countable(&seen);
    else if (for_people && seen.dlq.scanning)
        cli_message("a scan or a consumer holds the letters of '%s', so its depth is unknown",
                    seen.dlq_name);
    else if (for_people && !seen.dlq.exists)
        cli_message("if the dead letters go to another queue than '%s', name it with --dlq, or "
                    "give --api",
                    seen.dlq_name);
    if (!exit_code && cli_has(args, "max-dead"))
        exit_code = check_count(args, seen.dlq_name, false, seen.dlq.messages);
    if (!exit_code && cli_has(args, "max-dead"))
        exit_code = check_none_hidden(args, options);
    free(seen.dlq_name);
    return exit_code;
}

static int print_metrics(const cli_args *args, const rmqr_options *options) {
    rmqr_error error;
    char *text = rmqr_queues_metrics(options, &error);
    if (!text)
        return cli_library_error(args, &error);
    fputs(text, stdout);
    bool has_retry_queue = strstr(text, ",role=\"retry\",");
    free(text);
    return cli_has(args, "max-dead") || !has_retry_queue ? inspect(args, options) : CLI_OK;
}

/*
 * The API's figures lag, so the ready dead letters are counted over AMQP. That count leaves out
 * those that a delayed retry hides after each read, and only fresh figures can tell of them.
 */
static int count_if_hidden(const cli_vhost *vhost, const cli_member *dlq, int64_t *all) {
    cli_policies policies = {0};
    json_t *queue = json_object_get(vhost->queues, dlq->name);
    int exit_code = CLI_OK;
    if (cli_string_is(queue, "type", "quorum") &&
        !cli_policies_load_for(&policies, vhost->api, queue))
        exit_code = cli_api_fail(vhost->api);
    cli_setting delay = cli_setting_of(&policies, queue, "delayed-retry-type");
    if (!exit_code && ((delay.value && !cli_setting_is(delay, "disabled")) ||
                       dlq->figures.held > 0 || dlq->figures.unacked > 0)) {
        json_t *fresh = json_pack("[O]", dlq->queue);
        exit_code = cli_vhost_refresh(vhost, fresh);
        *all = cli_count_at(json_array_get(fresh, 0), "messages");
        json_decref(fresh);
    }
    cli_policies_free(&policies);
    return exit_code;
}

static int add_dead(const cli_args *args, const cli_vhost *vhost, const cli_member *dlq,
                    int64_t *dead) {
    int64_t listed = 0;
    int exit_code = dlq->queue ? count_if_hidden(vhost, dlq, &listed) : CLI_OK;
    if (exit_code)
        return exit_code;
    rmqr_options *options = cli_worker_options_new(args);
    rmqr_options_set_dlq(options, dlq->name);
    report seen = {0};
    rmqr_error error;
    if (rmqr_queues_inspect(options, see_queue, &seen, &error))
        exit_code = cli_library_error(args, &error);
    else
        exit_code = check_countable(&seen);
    *dead += listed > seen.dlq.messages ? listed : seen.dlq.messages;
    free(seen.dlq_name);
    rmqr_options_free(options);
    return exit_code;
}

static int check_dead_by_api(const cli_args *args, const cli_vhost *vhost,
                             const cli_family *family) {
    int64_t dead = 0;
    size_t next = CLI_DLQ;
    for (; next < family->count && strcmp(family->members[next].role, "dlq") == 0; next++) {
        int exit_code = add_dead(args, vhost, &family->members[next], &dead);
        if (exit_code)
            return exit_code;
    }
    return check_count(args, family->members[CLI_DLQ].name, next > CLI_DLQ + 1, dead);
}

static int show_family(const cli_args *args, const cli_vhost *vhost) {
    int exit_code = cli_vhost_check_queue(vhost, args->operands[0]);
    if (exit_code)
        return exit_code;
    cli_family family = cli_family_of(vhost, args->operands[0], cli_text(args, "dlq"),
                                      cli_text(args, "suspect-queue"));
    cli_print_family(args, &family);
    if (!family.members[CLI_MAIN].queue)
        exit_code = cli_fail("there is no queue '%s', only retry queues that lead to it",
                             args->operands[0]);
    for (size_t i = 0; !exit_code && i < family.count; i++)
        if (cli_lacks_majority(family.members[i].queue))
            exit_code = cli_fail("could not read queue '%s': it has no leader, because too few of "
                                 "its replicas are online",
                                 family.members[i].name);
    if (!exit_code && cli_has(args, "max-dead"))
        exit_code = check_dead_by_api(args, vhost, &family);
    cli_family_free(&family);
    return exit_code;
}

static void show_vhost(const cli_args *args, const cli_vhost *vhost) {
    size_t count = 0;
    cli_family *families = cli_families_of(vhost, &count);
    cli_print_overview(args, families, count);
    for (size_t i = 0; i < count; i++)
        cli_family_free(&families[i]);
    free(families);
}

static int ask_api(const cli_args *args) {
    cli_vhost vhost;
    int exit_code = cli_vhost_open(&vhost, args, cli_text(args, "retry-queue"));
    if (!exit_code && !cli_vhost_ask_who_is_online(&vhost))
        exit_code = cli_api_fail(vhost.api);
    if (!exit_code && args->operands[0])
        exit_code = show_family(args, &vhost);
    else if (!exit_code)
        show_vhost(args, &vhost);
    cli_vhost_close(&vhost);
    return exit_code;
}

static int run_status(const cli_args *args) {
    bool prometheus = cli_has(args, "prometheus");
    if (prometheus && cli_has(args, "json"))
        return cli_usage_error(args, "--json and --prometheus are two formats: choose one");
    if (!args->operands[0] && !cli_api_given(args))
        return cli_usage_error(args, "QUEUE is missing: name one, or give --api to see all");
    const char *const for_one_queue[] = {"max-dead", "dlq", "suspect-queue"};
    for (size_t i = 0; i < sizeof for_one_queue / sizeof *for_one_queue; i++)
        if (!args->operands[0] && cli_has(args, for_one_queue[i]))
            return cli_usage_error(args, "--%s is about one queue: name it", for_one_queue[i]);
    if (cli_api_given(args))
        return ask_api(args);
    rmqr_options *options = cli_worker_options_new(args);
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
    .operands = "[QUEUE]",
    .summary = "show the depths of a queue's retry queues and DLQ, or of all queues",
    .description =
        "Shows the ready messages and the consumers of QUEUE, its retry queues and its DLQ, and "
        "creates nothing. The retry flags decide the names of the retry queues, so give the same "
        "ones as the worker has.\n\n"
        "With --api it needs no retry flags: it finds the retry queues itself, those of earlier "
        "flags too, and also counts the retries that the broker holds back. Those figures lag "
        "by some seconds. With --api and no QUEUE it gives a row for each queue of the vhost, "
        "worst first.",
    .example = "rmqretry status orders\nrmqretry status orders --max-dead 0 >/dev/null\n"
               "rmqretry status --api http://localhost:15672",
    .groups = {&flags, &cli_api_flags, &cli_policy_flags, &cli_queue_flags},
    .run = run_status};
