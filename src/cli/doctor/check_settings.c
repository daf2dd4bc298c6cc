/* Feeds the library's rules with the settings in force, and finds the policy that mends each. */
#include "cli/doctor/exam.h"
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>

#define OWN_POLICY "Give it a policy of its own, which shuts out any other"

enum { MOST_KEYS = 3 };

typedef struct {
    const char *check;
    const char *keys[MOST_KEYS + 1]; /* the settings that can cause it */
    const char *else_set;            /* as JSON: what may help if taking those away does not */
    const char *fix;
} remedy;

static const remedy remedies[] = {
    {"expires", {"expires"}, NULL, OWN_POLICY},
    {"message-ttl",
     {"message-ttl"},
     NULL,
     OWN_POLICY ". The messages that it already holds keep their TTL, so replay or export them "
                "before they expire"},
    {"drop-head",
     {"max-length", "max-length-bytes"},
     "{\"overflow\": \"reject-publish\"}",
     OWN_POLICY},
    {"max-length", {"max-length", "max-length-bytes"}, NULL, OWN_POLICY},
    {"max-length-bytes", {"max-length-bytes"}, NULL, OWN_POLICY},
    {"delivery-limit", {"delivery-limit"}, "{\"delivery-limit\": 2147483647}", OWN_POLICY},
    {"no-dead-letter-exchange", {"delivery-limit"}, NULL, OWN_POLICY},
    {"delayed-retry",
     {"delayed-retry-type", "delayed-retry-min", "delayed-retry-max"},
     NULL,
     OWN_POLICY},
    {"retry-queue-type",
     {"overflow", "dead-letter-strategy"},
     "{\"overflow\": \"reject-publish\", \"dead-letter-strategy\": \"at-least-once\"}",
     OWN_POLICY},
    {"at-most-once",
     {NULL},
     "{\"overflow\": \"reject-publish\", \"dead-letter-strategy\": \"at-least-once\"}",
     NULL},
};

static const remedy *remedy_for(const char *check) {
    for (size_t i = 0; i < sizeof remedies / sizeof *remedies; i++)
        if (strcmp(remedies[i].check, check) == 0)
            return &remedies[i];
    return NULL;
}

typedef struct {
    cli_exam *exam;
    cli_subject *subject;
    bool dead_end; /* a DLQ or suspect queue whose dead-letter exchange keeps nothing */
} patient;

/* ---- Feeding the rules ---- */

static void add_entry(amqp_table_t *table, const char *key, const json_t *value) {
    amqp_field_value_t field = {AMQP_FIELD_KIND_BOOLEAN, {.boolean = json_is_true(value)}};
    if (json_is_string(value))
        field = (amqp_field_value_t){AMQP_FIELD_KIND_UTF8,
                                     {.bytes = amqp_cstring_bytes(json_string_value(value))}};
    else if (json_is_number(value))
        field = (amqp_field_value_t){AMQP_FIELD_KIND_I64, {.i64 = cli_integer_of(value)}};
    if (!value)
        return;
    table->entries = cli_must(
        reallocarray(table->entries, (size_t)table->num_entries + 1, sizeof *table->entries));
    table->entries[table->num_entries++] = (amqp_table_entry_t){amqp_cstring_bytes(key), field};
}

/* Adds those of the arguments, or of a policy's definition, that are in force. */
static void add_in_force(amqp_table_t *table, const patient *at, const cli_terms *terms,
                         const json_t *policy) {
    json_t *source =
        policy ? json_object_get(policy, "definition") : json_object_get(terms->queue, "arguments");
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(source, name, value) {
        const char *key = policy || strncmp(name, "x-", 2) != 0 ? name : name + 2;
        cli_setting setting = cli_setting_under(terms, key);
        if (setting.value == value && setting.policy == policy &&
            !(at->dead_end && strcmp(key, "dead-letter-exchange") == 0))
            add_entry(table, name, value);
    }
}

static void apply_rules(const patient *at, const cli_terms *terms, rmqr_finding_callback callback,
                        void *context) {
    static const char *const roles[] = {[ROLE_MAIN] = "main",
                                        [ROLE_DLQ] = "dlq",
                                        [ROLE_RETRY] = "retry",
                                        [ROLE_SUSPECT] = "suspect",
                                        [ROLE_OTHER_DLQ] = "dlq"};
    static const char *const properties[] = {"type", "durable", "auto_delete"};
    amqp_table_t table = amqp_empty_table;
    json_t *version = json_sprintf("%ld", terms->major_version);
    add_entry(&table, "rabbitmq_version", version);
    for (size_t i = 0; i < sizeof properties / sizeof *properties; i++)
        add_entry(&table, properties[i], json_object_get(terms->queue, properties[i]));
    add_in_force(&table, at, terms, NULL);
    for (int kind = 0; kind < CLI_POLICY_KINDS; kind++)
        if (terms->policies[kind])
            add_in_force(&table, at, terms, terms->policies[kind]);
    rmqr_error error;
    if (rmqr_settings_check(roles[at->subject->role], &table, callback, context, &error))
        cli_report(at->exam, at->subject, RMQR_SEVERITY_UNCHECKED, "arguments",
                   "Read them in the management UI", cli_format("%s", error.text));
    json_decref(version);
    free(table.entries);
}

/* ---- Mending what they find ---- */

typedef struct {
    const rmqr_finding *sought;
    bool found;
} search;

static void compare(const rmqr_finding *finding, void *context) {
    search *state = context;
    state->found |= strcmp(finding->check, state->sought->check) == 0 &&
                    finding->severity <= state->sought->severity;
}

/* An argument can beat a policy, so the rules judge the changes first. They are released. */
static bool try_changes(const patient *at, const rmqr_finding *finding, json_t *added,
                        json_t *changes) {
    json_t *policies[CLI_POLICY_KINDS];
    cli_terms terms = cli_terms_if_mended(at->exam, at->subject, changes, policies);
    search state = {finding, false};
    apply_rules(at, &terms, compare, &state);
    for (int kind = 0; kind < CLI_POLICY_KINDS; kind++)
        json_decref(policies[kind]);
    if (state.found)
        json_decref(changes);
    else
        cli_mend(at->exam, at->subject, added, changes);
    return !state.found;
}

/* Returns the fix in words, or NULL for the library's own. */
static const char *mend(const patient *at, const rmqr_finding *finding, const remedy *how,
                        json_t *added) {
    /* A main queue's limits are the site's choice. Only what they drop needs a place to go. */
    if (at->subject->role == ROLE_MAIN && finding->severity == RMQR_SEVERITY_LOSS &&
        strcmp(finding->check, "expires") != 0)
        return try_changes(at, finding, added, cli_changes_for_dlq(at->exam))
                   ? "Let it dead-letter to the DLQ, by a policy of its own which shuts out any "
                     "other"
                   : NULL;
    json_t *removal = json_object();
    for (const char *const *key = how->keys; *key; key++)
        json_object_set_new(removal, *key, json_null());
    if (try_changes(at, finding, added, removal) ||
        (how->else_set && try_changes(at, finding, added, json_loads(how->else_set, 0, NULL))))
        return how->fix;
    return NULL;
}

/* You free it. */
static char *name_the_policy(const patient *at, const remedy *how) {
    for (size_t i = 0; how && how->keys[i]; i++) {
        cli_setting setting = cli_in_force(at->exam, at->subject, how->keys[i]);
        if (setting.policy)
            return cli_format(". Its %s comes from %spolicy '%s'", how->keys[i],
                              setting.by_operator ? "operator " : "",
                              cli_string_at(setting.policy, "name"));
    }
    return cli_format("%s", "");
}

/* Some advice on one queue becomes a loss by the way that messages come to it or leave it. */
static bool loses_by_route(const patient *at, const char *check) {
    const cli_subject *main_queue = &at->exam->subjects[ROLE_MAIN];
    if (strcmp(check, "message-ttl") == 0)
        return at->dead_end;
    return strncmp(check, "max-length", strlen("max-length")) == 0 &&
           json_object_get(at->exam->fates.kept_in, at->subject->name) &&
           !cli_setting_is(cli_in_force(at->exam, main_queue, "dead-letter-strategy"),
                           "at-least-once");
}

static void take_finding(const rmqr_finding *finding, void *context) {
    const patient *at = context;
    const remedy *how = remedy_for(finding->check);
    char *source = name_the_policy(at, how);
    json_t *added = cli_report(
        at->exam, at->subject,
        loses_by_route(at, finding->check) ? RMQR_SEVERITY_LOSS : finding->severity, finding->check,
        strcmp(finding->check, "resend") == 0 ? CLI_RESEND_FIX : finding->fix,
        cli_format("%s%s", finding->text, source));
    free(source);
    const char *fix = how ? mend(at, finding, how, added) : NULL;
    if (fix)
        json_object_set_new(added, "fix", json_string(fix));
}

/* ---- One queue ---- */

static bool is_dead_end(const cli_exam *exam, const cli_subject *subject) {
    if (subject->role == ROLE_MAIN || subject->role == ROLE_RETRY)
        return false;
    cli_fates fates = cli_fates_of(&exam->vhost, subject->queue, true);
    bool loses = false;
    for (size_t i = 0; i < fates.count; i++)
        loses |= json_object_size(fates.each[i].kept_in) == 0;
    cli_fates_free(&fates);
    return loses;
}

static void report_doubt(cli_exam *exam, const cli_subject *subject, int kind) {
    const json_t *policy = cli_policy_in_doubt(&exam->vhost.policies, subject->queue, kind);
    if (!policy)
        return;
    cli_report(exam, subject, RMQR_SEVERITY_UNCHECKED, "policies",
               subject->exists ? "Ask 'rabbitmqctl list_queues name effective_policy_definition'"
                               : "Declare the queues, and run doctor again before any traffic",
               cli_format("%spolicy '%s' matches its name and may make it lose messages, but %s",
                          kind == CLI_OPERATOR_POLICY ? "operator " : "",
                          cli_string_at(policy, "name"),
                          subject->exists ? "the API does not say whether it applies"
                                          : "the broker says what applies only once it exists"));
}

void cli_check_settings(cli_exam *exam, cli_subject *subject) {
    patient at = {exam, subject, is_dead_end(exam, subject)};
    cli_terms terms = cli_terms_of(&exam->vhost.policies, subject->queue);
    apply_rules(&at, &terms, take_finding, &at);
    for (int kind = 0; kind < CLI_POLICY_KINDS; kind++)
        report_doubt(exam, subject, kind);
    if (subject->role == ROLE_RETRY && cli_figures_of(subject->queue).held > 0)
        cli_report(exam, subject, RMQR_SEVERITY_ADVICE, "held", CLI_RESEND_FIX,
                   cli_format("it holds retries that are due, because the main queue was full or "
                              "missing. The broker tries them again every 180 s"));
}
