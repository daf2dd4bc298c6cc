/* Feeds the library's rules with the settings in force, and finds the policy that mends each. */
#include "cli/doctor/exam.h"

#include <stdlib.h>
#include <string.h>

#define OWN_POLICY "Give it a policy of its own, which shuts out any other"
#define AT_LEAST_ONCE                                                                              \
    "{\"overflow\": \"reject-publish\", \"dead-letter-strategy\": \"at-least-once\"}"

enum { MOST_KEYS = 3 };

typedef struct {
    const char *check;
    const char *fix;                 /* NULL for the library's own */
    const char *keys[MOST_KEYS + 1]; /* the settings that can cause it */
    const char *else_set;            /* as JSON: what may help if taking those away does not */
} remedy;

static const remedy remedies[] = {
    {"expires", OWN_POLICY, {"expires"}, NULL},
    {"message-ttl",
     OWN_POLICY ". The messages that it already holds keep their TTL, so replay or export them "
                "before they expire",
     {"message-ttl"},
     NULL},
    {"drop-head",
     OWN_POLICY,
     {"max-length", "max-length-bytes"},
     "{\"overflow\": \"reject-publish\"}"},
    {"max-length", OWN_POLICY, {"max-length", "max-length-bytes"}, NULL},
    {"max-length-bytes", OWN_POLICY, {"max-length-bytes"}, NULL},
    {"delivery-limit", OWN_POLICY, {"delivery-limit"}, "{\"delivery-limit\": 2147483647}"},
    {"no-dead-letter-exchange", OWN_POLICY, {"delivery-limit"}, NULL},
    {"delayed-retry",
     OWN_POLICY,
     {"delayed-retry-type", "delayed-retry-min", "delayed-retry-max"},
     NULL},
    {"retry-queue-type", OWN_POLICY, {"overflow", "dead-letter-strategy"}, AT_LEAST_ONCE},
    {"at-most-once", NULL, {NULL}, AT_LEAST_ONCE},
    {0}};

typedef struct {
    cli_exam *exam;
    cli_subject *subject;
    bool dead_end; /* a DLQ or suspect queue whose dead-letter exchange keeps nothing */
} patient;

/* ---- Feeding the rules ---- */

/* Adds those of the arguments, or of a policy's definition, that are in force. */
static void add_in_force(json_t *settings, cli_api *api, const json_t *queue,
                         const json_t *policy) {
    json_t *source = policy ? cli_definition_of(policy) : cli_arguments_of(queue);
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(source, name, value) {
        const char *key = policy || strncmp(name, "x-", 2) != 0 ? name : name + 2;
        cli_setting setting = cli_setting_of(api, queue, key);
        if (setting.value == value && setting.policy == policy)
            json_object_set(settings, name, value);
    }
}

/* You free its entries. */
static amqp_table_t table_of(json_t *settings) {
    amqp_table_t table = {0, cli_must(calloc(json_object_size(settings), sizeof *table.entries))};
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(settings, key, value) {
        amqp_field_value_t field = {AMQP_FIELD_KIND_BOOLEAN, {.boolean = json_is_true(value)}};
        if (json_is_string(value))
            field = (amqp_field_value_t){AMQP_FIELD_KIND_UTF8,
                                         {.bytes = amqp_cstring_bytes(json_string_value(value))}};
        else if (json_is_number(value))
            field = (amqp_field_value_t){AMQP_FIELD_KIND_I64, {.i64 = cli_integer_of(value)}};
        table.entries[table.num_entries++] = (amqp_table_entry_t){amqp_cstring_bytes(key), field};
    }
    return table;
}

static void apply_rules(const patient *at, const json_t *queue, rmqr_finding_callback callback,
                        void *context) {
    cli_api *api = &at->exam->vhost.api;
    json_t *settings = cli_keep(json_pack(
        "{so sO* sO* sO*}", "rabbitmq_version", json_sprintf("%ld", cli_api_version(api) / 100),
        "type", json_object_get(queue, "type"), "durable", json_object_get(queue, "durable"),
        "auto_delete", json_object_get(queue, "auto_delete")));
    add_in_force(settings, api, queue, NULL);
    for (int kind = 0; kind < CLI_POLICY_KINDS; kind++)
        add_in_force(settings, api, queue, cli_policy_of(api, queue, kind));
    if (at->dead_end) {
        json_object_del(settings, "dead-letter-exchange");
        json_object_del(settings, "x-dead-letter-exchange");
    }
    amqp_table_t table = table_of(settings);
    rmqr_error error;
    if (rmqr_queues_check_settings(cli_role_names[at->subject->role], &table, callback, context,
                                   &error))
        cli_report(at->exam, at->subject, RMQR_SEVERITY_UNCHECKED, "arguments", error.text,
                   "Read them in the management UI");
    free(table.entries);
}

/* ---- Mending what they find ---- */

static void clear_if_found(const rmqr_finding *finding, void *context) {
    const rmqr_finding **sought = context;
    if (*sought && strcmp(finding->check, (*sought)->check) == 0 &&
        finding->severity <= (*sought)->severity)
        *sought = NULL;
}

/* An argument can beat a policy, so the rules judge the changes first. NULL unless they help. */
static json_t *if_helpful(const patient *at, const rmqr_finding *finding, json_t *changes) {
    apply_rules(at, cli_if_mended(at->exam, at->subject, changes), clear_if_found, &finding);
    return finding ? changes : NULL;
}

static json_t *find_changes(const patient *at, const rmqr_finding *finding, const remedy *how) {
    json_t *removal = cli_keep(json_object());
    for (const char *const *key = how->keys; *key; key++)
        json_object_set_new(removal, *key, json_null());
    if (if_helpful(at, finding, removal))
        return removal;
    return how->else_set ? if_helpful(at, finding, cli_keep(json_loads(how->else_set, 0, NULL)))
                         : NULL;
}

static const char *with_its_policy(const patient *at, const char *text, const remedy *how) {
    for (const char *const *key = how->keys; *key; key++) {
        cli_setting setting = cli_in_force(at->exam, at->subject, *key);
        if (setting.policy)
            return cli_keep_format("%s. Its %s comes from %spolicy '%s'", text, *key,
                                   setting.by_operator ? "operator " : "",
                                   cli_string_at(setting.policy, "name"));
    }
    return text;
}

/* Some advice on one queue becomes a loss by the way that messages come to it or leave it. */
static bool loses_by_route(const patient *at, const char *check) {
    cli_exam *exam = at->exam;
    if (strcmp(check, "message-ttl") == 0)
        return at->dead_end;
    const cli_subject *source = &exam->subjects[CLI_MAIN];
    bool at_least_once =
        cli_setting_is(cli_in_force(exam, source, "dead-letter-strategy"), "at-least-once") &&
        cli_setting_is(cli_in_force(exam, source, "overflow"), "reject-publish");
    return strncmp(check, "max-length", strlen("max-length")) == 0 &&
           json_object_get(exam->fates.kept_in, at->subject->name) && !at_least_once;
}

static void take_finding(const rmqr_finding *finding, void *context) {
    const patient *at = context;
    const remedy *how = remedies;
    while (how->check && strcmp(how->check, finding->check) != 0)
        how++;
    /* A main queue's limits are the site's choice. Only what they drop needs a place to go. */
    bool to_dlq = at->subject->role == CLI_MAIN && finding->severity == RMQR_SEVERITY_LOSS &&
                  strcmp(finding->check, "expires") != 0;
    json_t *changes = to_dlq ? if_helpful(at, finding, cli_changes_for_dlq(at->exam))
                             : find_changes(at, finding, how);
    const char *fix = strcmp(finding->check, "resend") == 0 ? CLI_RESEND_FIX : finding->fix;
    if (changes && how->fix)
        fix = to_dlq ? CLI_DLQ_FIX : how->fix;
    rmqr_severity severity =
        loses_by_route(at, finding->check) ? RMQR_SEVERITY_LOSS : finding->severity;
    json_t *added = cli_report(at->exam, at->subject, severity, finding->check,
                               with_its_policy(at, finding->text, how), fix);
    if (changes)
        cli_mend(at->exam, at->subject, added, changes);
}

/* ---- One queue ---- */

static bool is_dead_end(cli_exam *exam, const cli_subject *subject) {
    if (subject->role == CLI_MAIN || subject->role == CLI_RETRY)
        return false;
    cli_fates fates = cli_fates_of(&exam->vhost, subject->queue, true);
    bool loses = false;
    for (size_t i = 0; i < fates.count; i++)
        loses = loses || json_object_size(fates.each[i].kept_in) == 0;
    free(fates.each);
    return loses;
}

static void report_doubt(cli_exam *exam, const cli_subject *subject, int kind) {
    const json_t *policy = cli_policy_in_doubt(&exam->vhost.api, subject->queue, kind);
    if (!policy)
        return;
    cli_report(exam, subject, RMQR_SEVERITY_UNCHECKED, "policies",
               cli_keep_format(
                   "%spolicy '%s' matches its name and may make it lose messages, but %s",
                   kind == CLI_OPERATOR_POLICY ? "operator " : "", cli_string_at(policy, "name"),
                   subject->exists ? "the API does not say whether it applies"
                                   : "the broker says what applies only once it exists"),
               subject->exists ? "Ask 'rabbitmqctl list_queues name effective_policy_definition'"
                               : "Declare the queues, and run doctor again before any traffic");
}

/* AMQP shows neither a limit that a policy sets, nor that a policy lifts the default one. */
static void check_order(const patient *at) {
    enum { HARMLESS_LIMIT = 1000000 };
    int64_t limit = cli_delivery_limit_of(&at->exam->vhost.api, at->subject->queue);
    if (limit < 0 || limit >= HARMLESS_LIMIT)
        return;
    const char *text = cli_keep_format(
        "it has a delivery limit of %lld, and each restart of an ordered worker costs the messages "
        "that it holds a delivery. At the limit they lose their place in the order",
        (long long)limit);
    cli_report(at->exam, at->subject, RMQR_SEVERITY_LOSS, "order-delivery-limit",
               with_its_policy(at, text, &(remedy){.keys = {"delivery-limit"}}),
               "Use a queue that 'rmqretry declare --order-by' has made, and keep any policy with "
               "a delivery limit off it");
}

void cli_check_settings(cli_exam *exam, cli_subject *subject) {
    patient at = {exam, subject, is_dead_end(exam, subject)};
    apply_rules(&at, subject->queue, take_finding, &at);
    if (subject->role == CLI_MAIN && cli_is_quorum(subject) && cli_has(exam->args, "order-by"))
        check_order(&at);
    for (int kind = 0; kind < CLI_POLICY_KINDS; kind++)
        report_doubt(exam, subject, kind);
    if (subject->role == CLI_RETRY && cli_figures_of(subject->queue).held > 0)
        cli_report(exam, subject, RMQR_SEVERITY_ADVICE, "held",
                   "it holds retries that are due, because the main queue was full or "
                   "missing. The broker tries them again every 180 s",
                   CLI_RESEND_FIX);
}
