/* rmqretry doctor */
#include "cli/api/routing.h"
#include "cli/api/same_broker.h"
#include "cli/doctor/exam.h"
#include "cli/flags/policy.h"

#include <stdlib.h>
#include <string.h>

/* ---- The queues to examine ---- */

static const cli_subject *find_subject(const cli_exam *exam, const char *name) {
    for (size_t i = 0; i < exam->count; i++)
        if (strcmp(exam->subjects[i].name, name) == 0)
            return &exam->subjects[i];
    return NULL;
}

static void add_subject(cli_exam *exam, json_t *queue, cli_role role, cli_definitions plan) {
    exam->subjects = cli_must(reallocarray(exam->subjects, exam->count + 1, sizeof(cli_subject)));
    const char *name = cli_string_at(queue, "name");
    exam->subjects[exam->count++] =
        (cli_subject){.name = name,
                      .role = role,
                      .exists = json_object_get(exam->vhost.queues, name),
                      .queue = queue,
                      .plan = plan,
                      .mended = queue,
                      .needing = {cli_keep(json_array()), cli_keep(json_array())}};
}

/* One that no flag names. A stream is no queue for a worker, but it does keep dead letters. */
static void add_found(cli_exam *exam, const char *name, cli_role role) {
    json_t *queue = json_object_get(exam->vhost.queues, name);
    if (queue && !find_subject(exam, name) && !cli_string_is(queue, "type", "stream"))
        add_subject(exam, queue, role, (cli_definitions){0});
}

/* With no retry flags, the retry queues that the broker has are the ones that are meant. */
static bool goes_by_found_retry_queues(const cli_exam *exam) {
    return !cli_names_retry_queues(exam->args) &&
           json_object_get(exam->vhost.retry_queues, exam->args->operands[0]);
}

static void add_planned(const rmqr_queue *queue, void *context) {
    cli_exam *exam = context;
    json_t *description = json_object_get(exam->vhost.queues, queue->name);
    if (cli_role_of(queue) == CLI_RETRY && !description && goes_by_found_retry_queues(exam))
        return;
    cli_definitions plan = cli_definitions_new(exam->vhost_name);
    cli_define_queue(queue, &plan);
    if (!description) {
        json_t *arguments = cli_arguments_of(json_array_get(plan.queues, 0));
        description =
            cli_keep(json_pack("{so ss sO*}", "name", cli_json_text(queue->name), "type",
                               cli_string_at(arguments, "x-queue-type"), "arguments", arguments));
    }
    add_subject(exam, description, cli_role_of(queue), plan);
}

/* As a worker does, where the main queue's arguments show that its dead letters need the key. */
static bool chooses_to_keep_key(cli_exam *exam) {
    const json_t *arguments =
        cli_arguments_of(json_object_get(exam->vhost.queues, exam->args->operands[0]));
    const char *exchange = json_string_value(json_object_get(arguments, "x-dead-letter-exchange"));
    if (!exchange || json_object_get(arguments, "x-dead-letter-routing-key") ||
        cli_has(exam->args, "no-declare") || cli_has(exam->args, "retry-queue"))
        return false;
    const char *type = cli_exchange_type(&exam->vhost, exchange);
    return !type || strcmp(type, "fanout") != 0;
}

/* If only plain retry queues exist, the workers may not create the others, or have not yet. */
static bool keeps_routing_key(cli_exam *exam) {
    bool any_plain = false;
    bool any_keyed = false;
    for (const cli_subject *one = exam->subjects; one < exam->subjects + exam->count; one++) {
        if (one->role != CLI_RETRY || !one->exists)
            continue;
        if (json_object_get(cli_arguments_of(one->queue), "x-dead-letter-routing-key"))
            any_plain = true;
        else
            any_keyed = true;
    }
    if (cli_has(exam->args, "keep-routing-key"))
        return true;
    return chooses_to_keep_key(exam) ? any_keyed || !any_plain : any_keyed && !any_plain;
}

static int find_subjects(cli_exam *exam) {
    rmqr_options *options = cli_worker_options_new(exam->args);
    if (chooses_to_keep_key(exam))
        rmqr_options_set_keep_routing_key(options, true);
    rmqr_error error;
    rmqr_status status = rmqr_queues_describe(options, add_planned, exam, &error);
    rmqr_options_free(options);
    if (status)
        return cli_library_error(exam->args, &error);
    const json_t *others = json_object_get(exam->vhost.retry_queues, exam->args->operands[0]);
    for (size_t i = 0; i < json_array_size(others); i++)
        add_found(exam, cli_string_at(json_array_get(others, i), "name"), CLI_RETRY);
    exam->fates =
        cli_fates_of(&exam->vhost, exam->subjects[CLI_MAIN].queue, !keeps_routing_key(exam));
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach(exam->fates.kept_in, name, unused) { add_found(exam, name, CLI_DLQ); }
    return CLI_OK;
}

/* ---- What the API shows ---- */

static void say_unchecked(cli_exam *exam, const char *check, const char *text, const char *fix) {
    cli_add_finding(exam->findings, (rmqr_finding){check, exam->args->operands[0],
                                                   RMQR_SEVERITY_UNCHECKED, text, fix});
}

static int check_by_api(cli_exam *exam) {
    cli_api *api = &exam->vhost.api;
    cli_vhost_open(&exam->vhost, exam->args);
    cli_vhost_ask_who_is_online(&exam->vhost);
    cli_update_policies(api, exam->vhost.queues);
    int exit_code = api->exit_code ? api->exit_code : find_subjects(exam);
    if (exit_code)
        return exit_code;
    json_t *existing = cli_keep(json_object());
    for (const cli_subject *one = exam->subjects; one < exam->subjects + exam->count; one++)
        if (one->exists)
            json_object_set(existing, one->name, one->queue);
    cli_update_operator_policies(api, existing);

    cli_check_dead_letters(exam);
    for (cli_subject *one = exam->subjects; one < exam->subjects + exam->count; one++) {
        cli_check_settings(exam, one);
        if (one->role == CLI_RETRY && one->exists)
            cli_check_way_back(exam, one);
    }
    for (size_t i = 0; i < exam->count; i++)
        cli_add_policy_commands(exam, &exam->subjects[i]);
    cli_check_replicas(exam);
    cli_check_permissions(exam);
    cli_check_limits(exam);
    const char *obstacle = cli_prove_same_broker(api);
    if (obstacle)
        say_unchecked(
            exam, "same-broker",
            cli_keep_format("the API may belong to another broker than the URL, and that cannot "
                            "be checked because %s",
                            obstacle),
            "Compare the two addresses");
    return api->exit_code;
}

/* ---- What AMQP shows ---- */

/* The API shows the rest too, together with the policies and bindings that change it. */
static bool adds_to_the_api(const cli_exam *exam, const rmqr_finding *finding) {
    const cli_subject *subject = find_subject(exam, finding->queue);
    if (strcmp(finding->check, "policy-delivery-limit") == 0)
        return subject && !subject->exists;
    return cli_pattern_matches(
               "^(exclusive|missing|order(-unchecked)?|retry-queue-arguments|server-named)$",
               finding->check) &&
           (subject || !goes_by_found_retry_queues(exam));
}

static void take_finding(const rmqr_finding *found, void *context) {
    cli_exam *exam = context;
    rmqr_finding finding = *found;
    if (cli_api_given(exam->args) && !adds_to_the_api(exam, found))
        return;
    if (strcmp(finding.check, "missing") == 0) {
        finding.text = "it does not exist yet, and a queue whose node is killed just after its "
                       "declare can lose its messages";
        finding.fix = "If the worker has these flags, declare the queues before the first traffic";
        cli_add_declare_command(exam, cli_add_finding(exam->findings, finding));
    } else if (cli_pattern_matches("^(drop-head|message-ttl|no-dead-letter-exchange)$",
                                   finding.check) &&
               strcmp(finding.queue, exam->args->operands[0]) == 0) {
        cli_mend_blindly(exam, finding);
    } else {
        cli_add_finding(exam->findings, finding);
    }
}

/* ---- The command ---- */

static int examine(cli_exam *exam, const rmqr_options *options) {
    const cli_args *args = exam->args;
    /* The API's findings come first, since a declare may need their permissions and limits. */
    int exit_code = cli_api_given(args) ? check_by_api(exam) : CLI_OK;
    if (exit_code)
        return exit_code;
    rmqr_error error;
    if (rmqr_queues_check(options, take_finding, exam, &error))
        return cli_library_error(args, &error);
    if (!cli_api_given(args))
        say_unchecked(exam, "api",
                      "AMQP does not show policies, operator policies, bindings, replicas, "
                      "permissions or limits. A policy can make any of these queues delete "
                      "messages, and can mend some of the findings above",
                      "Give the management API's address with --api or RMQRETRY_API");
    say_unchecked(exam, "producers",
                  "a message that is not persistent, or is published without confirms, can be lost "
                  "before it is ever delivered",
                  "See that the producers set delivery_mode 2 and wait for confirms");
    say_unchecked(
        exam, "resend-interval",
        "the broker does not show how long it holds a retry that falls due while the main "
        "queue is full, missing or without a leader. By default that is 180 s",
        CLI_RESEND_FIX);
    return cli_print_findings(exam->findings, cli_has(args, "json")) > 0 ? CLI_FAILED : CLI_OK;
}

static int run_doctor(const cli_args *args) {
    rmqr_login login;
    int exit_code = cli_login_of(args, &login);
    if (exit_code)
        return exit_code;
    cli_exam exam = {.args = args, .findings = cli_keep(json_array()), .vhost_name = login.vhost};
    rmqr_options *options = cli_worker_options_new(args);
    exit_code = examine(&exam, options);
    free(exam.subjects);
    free(exam.fates.each);
    cli_api_close(&exam.vhost.api);
    rmqr_options_free(options);
    return exit_code;
}

static const cli_flag_group flags = {
    "Flags", (const cli_flag[]){
                 {"json", CLI_SWITCH, .help = "one JSON object for each finding"},
                 {"no-declare", CLI_SWITCH,
                  .help = "the worker creates and binds nothing, so it needs fewer permissions",
                  .option = "declare"},
                 {0}}};

const cli_command cli_doctor = {
    .name = "doctor",
    .operands = "QUEUE",
    .summary = "find what in the broker's set-up could lose a queue's messages",
    .description =
        "Checks QUEUE, its retry queues and its DLQ against the conditions under which no message "
        "is lost. For each finding it prints what would be lost and the command that mends it. It "
        "changes nothing. Give it the worker's URL and flags.\n\n"
        "Policies, bindings, replicas, permissions and limits can be checked only with --api. The "
        "exit code is 1 if something can lose messages, and 0 if there is only advice.",
    .example = "rmqretry doctor orders --api http://localhost:15672",
    .groups = {&flags, &cli_api_flags, &cli_policy_flags, &cli_queue_flags},
    .run = run_doctor};
