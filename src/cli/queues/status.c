/* rmqretry status */
#include "cli/queues/status.h"

#include "cli/flags/policy.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void add_member(const rmqr_queue *queue, void *family) {
    cli_figures figures = {CLI_UNKNOWN, CLI_UNKNOWN, CLI_UNKNOWN, CLI_UNKNOWN};
    if (queue->exists) {
        figures.ready = queue->messages;
        figures.consumers = queue->consumers;
    }
    cli_family_add(family, (cli_member){cli_keep_format("%s", queue->name), cli_role_of(queue),
                                        queue->exists, figures, queue->scanning});
}

static int inspect(const cli_args *args, const rmqr_options *options, cli_family *family) {
    rmqr_error error;
    rmqr_status status = rmqr_queues_inspect(options, add_member, family, &error);
    return status ? cli_library_error(args, &error) : CLI_OK;
}

/* A check that cannot see the letters must not report that all is well. */
static int check_countable(const cli_member *dlq) {
    if (!dlq->exists)
        return cli_fail("there is no DLQ '%s' to check: name the one that the workers use with "
                        "--dlq. If none has run yet, create it with 'rmqretry declare'",
                        dlq->name);
    if (dlq->scanning)
        return cli_fail(
            "a scan or a consumer holds the letters of '%s', so they cannot be counted: try again "
            "when it has ended",
            dlq->name);
    return CLI_OK;
}

static int check_count(const cli_args *args, const char *dlq, bool with_others, int64_t dead) {
    int64_t most = cli_integer(args, "max-dead", 0);
    if (dead <= most)
        return CLI_OK;
    return cli_fail("'%s' %s %" PRId64 " dead letter%s, more than the %" PRId64 " allowed", dlq,
                    with_others ? "and the queue's other DLQs hold" : "holds", dead,
                    cli_plural((uint64_t)dead), most);
}

/* ---- Over AMQP alone ---- */

static int check_dead(const cli_args *args, const rmqr_options *options, const cli_member *dlq) {
    if (check_countable(dlq) || check_count(args, dlq->name, false, dlq->figures.ready))
        return CLI_FAILED;
    rmqr_error error;
    rmqr_status status = rmqr_queues_check_delayed_retry(options, &error);
    if (status == RMQR_E_CONFLICT)
        return cli_fail("%s: give --api", error.text);
    /* A user who may only look must still be able to check. */
    if (status == RMQR_E_ACCESS)
        cli_message("warning: %s; --api can tell", error.text);
    return status && status != RMQR_E_ACCESS ? cli_library_error(args, &error) : CLI_OK;
}

static void say_what_is_unseen(const cli_args *args, const cli_family *family) {
    int found = 0;
    int missing = 0;
    for (const cli_member *one = family->members; one < family->members + family->count; one++) {
        found += one->role == CLI_RETRY && one->exists;
        missing += one->role == CLI_RETRY && !one->exists;
    }
    bool for_people = !cli_has(args, "json") && !cli_has(args, "prometheus");
    bool only_showing = for_people && !cli_has(args, "max-dead");
    if (missing > 0 && found == 0)
        cli_message("the flags match no retry queues, so waiting retries are not counted: give the "
                    "same retry flags as the worker has, or --api");
    else if (for_people && missing > 0)
        cli_message("some retry queues are missing: if a worker has run, give the same retry "
                    "flags, or --api");
    else if (only_showing)
        cli_message("only --api counts retries that the broker holds back, and those in the retry "
                    "queues of earlier flags");
    const cli_member *dlq = &family->members[CLI_DLQ];
    if (only_showing && dlq->scanning)
        cli_message("a scan or a consumer holds the letters of '%s', so its depth is unknown",
                    dlq->name);
    else if (only_showing && !dlq->exists)
        cli_message("if the dead letters go to another queue than '%s', name it with --dlq, or "
                    "give --api",
                    dlq->name);
}

static int ask_by_amqp(const cli_args *args, const rmqr_options *options) {
    if (cli_has(args, "prometheus")) {
        rmqr_error error;
        char *metrics = rmqr_queues_metrics(options, &error);
        if (!metrics)
            return cli_library_error(args, &error);
        fputs(metrics, stdout);
        if (strstr(cli_keep_text(metrics), ",role=\"retry\",") && !cli_has(args, "max-dead"))
            return CLI_OK;
    }
    cli_family family = {0};
    int exit_code = inspect(args, options, &family);
    if (!exit_code) {
        cli_print_family(args, &family);
        say_what_is_unseen(args, &family);
        if (cli_has(args, "max-dead"))
            exit_code = check_dead(args, options, &family.members[CLI_DLQ]);
    }
    free(family.members);
    return exit_code;
}

/* ---- With the API ---- */

/* AMQP leaves out the dead letters that a delayed retry hides, which only fresh figures show. */
static int64_t count_if_hidden(cli_vhost *vhost, const cli_member *dlq) {
    json_t *queue = json_object_get(vhost->queues, dlq->name);
    if (cli_string_is(queue, "type", "quorum"))
        cli_update_policies_of(&vhost->api, queue);
    if (!cli_delayed_retry_of(&vhost->api, queue).value && dlq->figures.held <= 0 &&
        dlq->figures.unacked <= 0)
        return 0;
    json_t *fresh = cli_keep(json_pack("[O]", queue));
    cli_refresh_figures(&vhost->api, fresh);
    return cli_count_at(json_array_get(fresh, 0), "messages");
}

/* The API's figures lag, so the ready dead letters are counted over AMQP. */
static int add_dead(cli_vhost *vhost, const cli_member *dlq, int64_t *dead) {
    const cli_args *args = vhost->api.args;
    int64_t listed = count_if_hidden(vhost, dlq);
    if (vhost->api.exit_code)
        return vhost->api.exit_code;
    rmqr_options *options = cli_worker_options_new(args);
    rmqr_options_set_dlq(options, dlq->name);
    cli_family now = {0};
    int exit_code = inspect(args, options, &now);
    if (!exit_code) {
        int64_t ready = now.members[CLI_DLQ].figures.ready;
        *dead += listed > ready ? listed : ready;
        exit_code = check_countable(&now.members[CLI_DLQ]);
    }
    free(now.members);
    rmqr_options_free(options);
    return exit_code;
}

static int check_family(const cli_args *args, cli_vhost *vhost, const cli_family *family) {
    const cli_member *members = family->members;
    if (!members[CLI_MAIN].exists)
        return cli_fail("there is no queue '%s', only retry queues that lead to it",
                        members[CLI_MAIN].name);
    for (size_t i = 0; i < family->count; i++)
        if (cli_lacks_majority(json_object_get(vhost->queues, members[i].name)))
            return cli_fail("could not read queue '%s': it has no leader, because too few of "
                            "its replicas are online",
                            members[i].name);
    if (!cli_has(args, "max-dead"))
        return CLI_OK;
    int64_t dead = 0;
    size_t next = CLI_DLQ;
    for (; next < family->count && members[next].role == CLI_DLQ; next++) {
        int exit_code = add_dead(vhost, &members[next], &dead);
        if (exit_code)
            return exit_code;
    }
    return check_count(args, members[CLI_DLQ].name, next > CLI_DLQ + 1, dead);
}

static int ask_api(const cli_args *args) {
    cli_vhost vhost;
    cli_vhost_open(&vhost, args);
    cli_vhost_ask_who_is_online(&vhost);
    if (args->operands[0]) {
        cli_family family = cli_family_of(&vhost, args->operands[0], cli_text(args, "dlq"),
                                          cli_text(args, "suspect-queue"));
        if (!vhost.api.exit_code) {
            cli_print_family(args, &family);
            vhost.api.exit_code = check_family(args, &vhost, &family);
        }
        free(family.members);
    } else {
        size_t count = 0;
        cli_family *families = cli_families_of(&vhost, &count);
        if (!vhost.api.exit_code)
            cli_print_overview(args, families, count);
        for (size_t i = 0; i < count; i++)
            free(families[i].members);
        free(families);
    }
    return cli_api_close(&vhost.api);
}

static int run_status(const cli_args *args) {
    if (cli_has(args, "prometheus") && cli_has(args, "json"))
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
    int exit_code = ask_by_amqp(args, options);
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
