/* rmqretry doctor */
#include "cli/api/routing.h"
#include "cli/api/same_broker.h"
#include "cli/doctor/exam.h"
#include "cli/flags/policy.h"
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>

json_t *cli_report(cli_exam *exam, const cli_subject *subject, rmqr_severity severity,
                   const char *check, const char *fix, char *text_to_free) {
    rmqr_finding finding = {
        .check = check, .queue = subject->name, .severity = severity, .fix = fix};
    json_t *added = cli_add_finding(exam->findings, finding, "%s", text_to_free);
    free(text_to_free);
    return added;
}

/* ---- The queues to examine ---- */

static const cli_subject *find_subject(const cli_exam *exam, const char *name) {
    for (size_t i = 0; i < exam->count; i++)
        if (strcmp(exam->subjects[i].name, name) == 0)
            return &exam->subjects[i];
    return NULL;
}

/* Takes over `queue` and `bindings`. */
static void add_subject(cli_exam *exam, json_t *queue, cli_role role, json_t *bindings) {
    exam->subjects = cli_must(reallocarray(exam->subjects, exam->count + 1, sizeof(cli_subject)));
    const char *name = cli_string_at(queue, "name");
    exam->subjects[exam->count++] =
        (cli_subject){.name = name,
                      .role = role,
                      .exists = json_object_get(exam->vhost.queues, name),
                      .queue = queue,
                      .bindings = bindings};
}

static json_t *as_created(const rmqr_queue *queue) {
    json_t *arguments = json_object();
    for (int i = 0; i < queue->arguments->num_entries; i++) {
        const amqp_table_entry_t *entry = &queue->arguments->entries[i];
        const amqp_field_value_t *field = &entry->value;
        char *key = cli_must(strndup(entry->key.bytes, entry->key.len));
        json_object_set_new(arguments, key,
                            field->kind == AMQP_FIELD_KIND_UTF8
                                ? cli_json_string(field->value.bytes)
                            : field->kind == AMQP_FIELD_KIND_I32 ? json_integer(field->value.i32)
                                                                 : json_integer(field->value.i64));
        free(key);
    }
    return json_pack("{so ss so}", "name", cli_json_text(queue->name), "type",
                     cli_string_at(arguments, "x-queue-type"), "arguments", arguments);
}

/* With no retry flags, the retry queues that the broker has are the ones that are meant. */
static bool goes_by_found_retry_queues(const cli_exam *exam) {
    return !cli_names_retry_queues(exam->args) &&
           json_object_get(exam->vhost.retry_queues, exam->args->operands[0]);
}

static void add_planned(const rmqr_queue *queue, void *context) {
    cli_exam *exam = context;
    cli_role role = !strcmp(queue->role, "main")    ? ROLE_MAIN
                    : !strcmp(queue->role, "dlq")   ? ROLE_DLQ
                    : !strcmp(queue->role, "retry") ? ROLE_RETRY
                                                    : ROLE_SUSPECT;
    json_t *found = json_object_get(exam->vhost.queues, queue->name);
    if (role == ROLE_RETRY && !found && goes_by_found_retry_queues(exam))
        return;
    json_t *bindings = json_array();
    for (size_t i = 0; i < queue->binding_count; i++)
        json_array_append_new(bindings, cli_json_text(queue->bindings[i].exchange));
    add_subject(exam, found ? json_incref(found) : as_created(queue), role, bindings);
}

/* As a worker does, where the main queue's arguments show that its dead letters need the key. */
static bool chooses_to_keep_key(const cli_exam *exam) {
    const json_t *arguments =
        cli_arguments_of(json_object_get(exam->vhost.queues, exam->args->operands[0]));
    const char *exchange = json_string_value(json_object_get(arguments, "x-dead-letter-exchange"));
    if (!exchange || json_object_get(arguments, "x-dead-letter-routing-key") ||
        cli_has(exam->args, "no-declare") || cli_has(exam->args, "retry-queue"))
        return false;
    const char *type = cli_exchange_type(&exam->vhost, exchange);
    return !type || strcmp(type, "fanout") != 0;
}

/* If only plain retry queues exist, the workers are older, or may not create the others. */
static bool keeps_routing_key(const cli_exam *exam) {
    bool any_plain = false;
    bool any_keyed = false;
    for (const cli_subject *one = exam->subjects; one < exam->subjects + exam->count; one++) {
        if (one->role != ROLE_RETRY || !one->exists)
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
        if (!find_subject(exam, cli_string_at(json_array_get(others, i), "name")))
            add_subject(exam, json_incref(json_array_get(others, i)), ROLE_RETRY, NULL);

    exam->fates =
        cli_fates_of(&exam->vhost, exam->subjects[ROLE_MAIN].queue, !keeps_routing_key(exam));
    const char *name = NULL;
    json_t *unused = NULL;
    json_object_foreach(exam->fates.kept_in, name, unused) {
        json_t *queue = json_object_get(exam->vhost.queues, name);
        /* A stream is no queue for a worker, but it does keep dead letters. */
        if (queue && !find_subject(exam, name) && !cli_string_is(queue, "type", "stream"))
            add_subject(exam, json_incref(queue), ROLE_OTHER_DLQ, NULL);
    }
    return CLI_OK;
}

/* ---- What AMQP shows ---- */

static bool is_one_of(const char *check, const char *const checks[]) {
    while (*checks && strcmp(*checks, check) != 0)
        checks++;
    return *checks;
}

/* The API shows the rest too, together with the policies and bindings that change it. */
static bool adds_to_the_api(const cli_exam *exam, const rmqr_finding *finding) {
    static const char *const only_by_amqp[] = {"exclusive", "missing", "retry-queue-arguments",
                                               "server-named", NULL};
    const cli_subject *subject = find_subject(exam, finding->queue);
    if (strcmp(finding->check, "policy-delivery-limit") == 0)
        return subject && !subject->exists;
    return is_one_of(finding->check, only_by_amqp) &&
           (subject || !goes_by_found_retry_queues(exam));
}

static void take_finding(const rmqr_finding *finding, void *context) {
    static const char *const mended_by_dlq[] = {"drop-head", "message-ttl",
                                                "no-dead-letter-exchange", NULL};
    cli_exam *exam = context;
    if (cli_api_given(exam->args) && !adds_to_the_api(exam, finding))
        return;
    if (strcmp(finding->check, "missing") == 0) {
        rmqr_finding missing = *finding;
        missing.fix = "If the worker has these flags, declare the queues before the first traffic";
        cli_add_declare_command(
            exam, cli_add_finding(exam->findings, missing,
                                  "it does not exist yet, and a queue whose node is killed just "
                                  "after its declare can lose its messages"));
        return;
    }
    json_t *added = cli_add_finding(exam->findings, *finding, "%s", finding->text);
    if (is_one_of(finding->check, mended_by_dlq) &&
        strcmp(finding->queue, exam->args->operands[0]) == 0)
        cli_add_blind_policy(exam, added);
}

static void say_unchecked(cli_exam *exam, const char *check, const char *text, const char *fix) {
    cli_add_finding(exam->findings,
                    (rmqr_finding){.check = check,
                                   .queue = exam->args->operands[0],
                                   .severity = RMQR_SEVERITY_UNCHECKED,
                                   .fix = fix},
                    "%s", text);
}

/* ---- The command ---- */

static int check_same_broker(cli_exam *exam) {
    const char *obstacle = NULL;
    int exit_code = cli_prove_same_broker(exam->vhost.api, exam->args, &obstacle);
    if (obstacle) {
        char *text =
            cli_format("the API may belong to another broker than the URL, and that cannot "
                       "be checked because %s",
                       obstacle);
        say_unchecked(exam, "same-broker", text, "Compare the two addresses");
        free(text);
    }
    return exit_code;
}

static int gather_facts(cli_exam *exam) {
    const cli_args *args = exam->args;
    cli_vhost *vhost = &exam->vhost;
    int exit_code = cli_vhost_open(vhost, args, cli_text(args, "retry-queue"));
    if (!exit_code)
        exit_code = cli_vhost_check_queue(vhost, args->operands[0]);
    if (exit_code)
        return exit_code;
    if (!cli_vhost_load_routes(vhost) || !cli_vhost_ask_who_is_online(vhost) ||
        !cli_policies_ask(&vhost->policies, vhost->api, vhost->queues))
        return cli_api_fail(vhost->api);
    exit_code = find_subjects(exam);
    json_t *existing = json_array();
    for (size_t i = 0; i < exam->count; i++)
        if (exam->subjects[i].exists)
            json_array_append(existing, exam->subjects[i].queue);
    if (!exit_code && !cli_operator_policies_await(&vhost->policies, vhost->api, existing))
        exit_code = cli_api_fail(vhost->api);
    json_decref(existing);
    return exit_code;
}

static int check_by_api(cli_exam *exam) {
    int exit_code = gather_facts(exam);
    if (exit_code)
        return exit_code;
    cli_check_dead_letters(exam);
    for (cli_subject *one = exam->subjects; one < exam->subjects + exam->count; one++) {
        cli_check_settings(exam, one);
        if (one->role == ROLE_RETRY)
            cli_check_way_back(exam, one);
    }
    for (size_t i = 0; i < exam->count; i++)
        cli_add_policy_commands(exam, &exam->subjects[i]);
    cli_check_replicas(exam);
    cli_check_permissions(exam);
    cli_check_limits(exam);
    return check_same_broker(exam);
}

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
    return exit_code;
}

static int run_doctor(const cli_args *args) {
    rmqr_login login;
    int exit_code = cli_login_of(args, &login);
    if (exit_code)
        return exit_code;
    cli_exam exam = {.args = args, .findings = json_array(), .vhost_name = login.vhost};
    rmqr_options *options = cli_worker_options_new(args);
    exit_code = examine(&exam, options);
    if (!exit_code && cli_print_findings(exam.findings, cli_has(args, "json")) > 0)
        exit_code = CLI_FAILED;
    for (cli_subject *one = exam.subjects; one && one < exam.subjects + exam.count; one++) {
        json_t *owned[] = {one->queue,     one->bindings,  one->wanted[0],
                           one->wanted[1], one->mended[0], one->mended[1]};
        for (size_t i = 0; i < sizeof owned / sizeof(json_t *); i++)
            json_decref(owned[i]);
    }
    free(exam.subjects);
    cli_fates_free(&exam.fates);
    cli_vhost_close(&exam.vhost);
    json_decref(exam.findings);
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
