/* The commands that mend findings. A policy keeps each harmless key of the one that it shuts out.
 */
#include "cli/doctor/exam.h"
#include "cli/flags/policy.h"
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>

/* A length limit that no queue reaches, and that the library's rules take for none. */
#define ENDLESS 1000000000000000LL

/* It leaves out the connection's flags, which may hold a password. */
void cli_add_declare_command(const cli_exam *exam, json_t *finding) {
    const cli_args *args = exam->args;
    char *pattern = cli_format("rmqretry declare");
    const char **words = cli_must(calloc(args->value_count + 1, sizeof *words));
    size_t count = 0;
    for (const cli_value *value = args->values; value < args->values + args->value_count; value++) {
        const char *name = value->flag->name;
        if (!cli_group_has(&cli_policy_flags, name) && !cli_group_has(&cli_queue_flags, name) &&
            strcmp(name, "exchange") != 0)
            continue;
        char *longer = cli_format("%s --%s%s", pattern, name, value->text ? "=$" : "");
        free(pattern);
        pattern = longer;
        if (value->text)
            words[count++] = value->text;
    }
    words[count] = args->operands[0];
    char *whole = cli_format("%s%s $", pattern, *words[count] == '-' ? " --" : "");
    cli_add_command(finding, whole, words);
    free(whole);
    free(pattern);
    free(words);
}

/* ---- The policies that are wanted ---- */

static json_t *definition_of(const json_t *policy) { return json_object_get(policy, "definition"); }

/*
 * It starts from the policy that the broker applies, and never from one that it skips: the copy
 * would have the same unsupported key, and be skipped too.
 */
static json_t *copy_policy(const cli_exam *exam, const cli_subject *subject, int kind) {
    const json_t *policy = subject->wanted[kind]
                               ? subject->wanted[kind]
                               : cli_policy_of(&exam->vhost.policies, subject->queue, kind);
    json_t *definition = json_object();
    const char *key = NULL;
    json_t *value = NULL;
    /* The broker takes only integers. */
    json_object_foreach(definition_of(policy), key, value) {
        json_object_set_new(definition, key,
                            json_is_real(value) ? json_integer(cli_integer_of(value))
                                                : json_deep_copy(value));
    }
    return json_pack("{so}", "definition", definition);
}

cli_terms cli_terms_if_mended(const cli_exam *exam, const cli_subject *subject, json_t *changes,
                              json_t *policies[CLI_POLICY_KINDS]) {
    cli_terms terms = cli_terms_of(&exam->vhost.policies, subject->queue);
    for (int kind = 0; kind < CLI_POLICY_KINDS; kind++) {
        terms.policies[kind] = policies[kind] = copy_policy(exam, subject, kind);
        const char *key = NULL;
        json_t *value = NULL;
        json_object_foreach(changes, key, value) {
            if (kind == CLI_POLICY && !json_is_null(value))
                json_object_set(definition_of(policies[kind]), key, value);
            else
                json_object_del(definition_of(policies[kind]), key);
        }
    }
    return terms;
}

/* Whether the changes need a new policy of this kind. */
static bool concerns(const cli_exam *exam, const cli_subject *subject, json_t *changes, int kind) {
    const json_t *now = definition_of(cli_policy_of(&exam->vhost.policies, subject->queue, kind));
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(changes, key, value) {
        if (json_object_get(now, key) || (kind == CLI_POLICY && !json_is_null(value)))
            return true;
    }
    return false;
}

void cli_mend(cli_exam *exam, cli_subject *subject, json_t *finding, json_t *changes) {
    if (json_object_get(changes, "dead-letter-exchange") && !exam->subjects[ROLE_DLQ].exists)
        cli_add_declare_command(exam, finding);
    json_t *policies[CLI_POLICY_KINDS];
    cli_terms_if_mended(exam, subject, changes, policies);
    for (int kind = 0; kind < CLI_POLICY_KINDS; kind++) {
        if (concerns(exam, subject, changes, kind)) {
            json_decref(subject->wanted[kind]);
            subject->wanted[kind] = json_incref(policies[kind]);
            if (!subject->mended[kind])
                subject->mended[kind] = json_array();
            json_array_append(subject->mended[kind], finding);
        }
        json_decref(policies[kind]);
    }
    json_decref(changes);
}

static json_t *route_to(const char *dlq) {
    return json_pack("{ss so}", "dead-letter-exchange", "", "dead-letter-routing-key",
                     cli_json_text(dlq));
}

/*
 * Dead-lettering at least once needs reject-publish. With a length limit, that would lose the
 * messages of a producer that does not use confirms, so the overflow then stays as it is.
 */
json_t *cli_changes_for_dlq(const cli_exam *exam) {
    const cli_subject *queue = &exam->subjects[ROLE_MAIN];
    json_t *changes = route_to(exam->subjects[ROLE_DLQ].name);
    bool limited = cli_in_force(exam, queue, "max-length").value ||
                   cli_in_force(exam, queue, "max-length-bytes").value;
    bool refuses = cli_setting_is(cli_in_force(exam, queue, "overflow"), "reject-publish");
    if (cli_is_quorum(queue) && (!limited || refuses))
        json_object_update_new(changes, json_pack("{ss ss}", "dead-letter-strategy",
                                                  "at-least-once", "overflow", "reject-publish"));
    return changes;
}

/* ---- Their commands ---- */

/* How much of a retry queue's name it shares with those for other delays. */
static size_t stem_length(const char *name) {
    size_t length = strlen(name);
    while (length > 0 && name[length - 1] >= '0' && name[length - 1] <= '9')
        length--;
    bool high = length >= 5 && name[length] && strncmp(name + length - 5, "high.", 5) == 0;
    return high ? length - 5 : length;
}

char *cli_pattern_for(const char *name, bool retry_queue) {
    size_t length = retry_queue ? stem_length(name) : strlen(name);
    char *pattern = NULL;
    size_t size = 0;
    FILE *stream = cli_must(open_memstream(&pattern, &size));
    fputc('^', stream);
    for (size_t i = 0; i < length; i++)
        fprintf(stream, "%s%c", strchr("\\^$.|?*+()[]{}", name[i]) ? "\\" : "", name[i]);
    fputs(name[length] ? "(high\\.)?[0-9]+$" : "$", stream);
    fclose(stream);
    return cli_must(pattern);
}

/* The library learns the DLQ's policy from scratch queues, which must therefore share it. */
static char *pattern_for_dlq(const cli_exam *exam) {
    char *dlq = cli_pattern_for(exam->subjects[ROLE_DLQ].name, false);
    char *sentinel_name = cli_format("%s.sentinel", exam->subjects[ROLE_MAIN].name);
    char *sentinel = cli_pattern_for(sentinel_name, false);
    bool apart = cli_has(exam->args, "dlq");
    char *pattern = cli_format("%.*s(\\.probe.*|\\.sentinel)?$%s%s", (int)strlen(dlq) - 1, dlq,
                               apart ? "|" : "", apart ? sentinel : "");
    free(sentinel);
    free(sentinel_name);
    free(dlq);
    return pattern;
}

/* Above every policy that matches one of the queues, so that the commands work in any order. */
static long long winning_priority(const cli_exam *exam, int kind) {
    int64_t highest = 0;
    for (size_t i = 0; i < exam->count; i++) {
        const json_t *policy =
            cli_policy_matching(&exam->vhost.policies, exam->subjects[i].queue, kind);
        int64_t priority = cli_integer_of(json_object_get(policy, "priority"));
        highest = priority > highest ? priority : highest;
    }
    return highest < INT64_MAX ? highest + 1 : highest;
}

/* Amazon MQ wants a policy with a quorum queue's keys to say so, which RabbitMQ 3.12 allowed. */
static const char *kind_of_queues(const cli_exam *exam, const cli_subject *subject) {
    const cli_policies *broker = &exam->vhost.policies;
    bool by_type = broker->major_version > 3 || broker->minor_version >= 12;
    return by_type && cli_is_quorum(subject) ? "quorum_queues" : "queues";
}

static void add_commands(const cli_exam *exam, const cli_subject *subject, const json_t *findings,
                         int kind) {
    json_t *wanted = definition_of(subject->wanted[kind]);
    if (!wanted)
        return;
    bool retry = subject->role == ROLE_RETRY;
    char *pattern =
        subject->role == ROLE_DLQ ? pattern_for_dlq(exam) : cli_pattern_for(subject->name, retry);
    size_t length = retry ? stem_length(subject->name) : strlen(subject->name);
    char *name =
        cli_format("rmqretry-%.*s%s", (int)length, subject->name, subject->name[length] ? "N" : "");
    /* The broker refuses an empty definition. */
    if (json_object_size(wanted) == 0)
        json_object_set_new(wanted, "max-length", json_integer(ENDLESS));
    char *definition = cli_must(json_dumps(wanted, JSON_COMPACT | JSON_SORT_KEYS));
    char *priority = cli_format("%lld", winning_priority(exam, kind));
    for (size_t i = 0; i < json_array_size(findings); i++)
        cli_add_command(
            json_array_get(findings, i), "rabbitmqctl $ --vhost=$ --priority $ --apply-to $ $ $ $",
            CLI_WORDS(kind == CLI_POLICY ? "set_policy" : "set_operator_policy", exam->vhost_name,
                      priority, kind_of_queues(exam, subject), name, pattern, definition));
    free(priority);
    free(definition);
    free(name);
    free(pattern);
}

/*
 * A worker renews its queues only while the sentinel keeps expiring. The DLQ's policy ends that, so
 * the other queues must be out of reach of `expires` by then.
 */
void cli_add_policy_commands(const cli_exam *exam, const cli_subject *subject) {
    for (int kind = 0; kind < CLI_POLICY_KINDS; kind++) {
        const json_t *now = cli_policy_of(&exam->vhost.policies, subject->queue, kind);
        bool last = subject->role == ROLE_DLQ && json_object_get(definition_of(now), "expires");
        for (size_t i = 0; last && i < exam->count; i++)
            if (exam->subjects[i].role > ROLE_DLQ)
                add_commands(exam, &exam->subjects[i], subject->mended[kind], kind);
        add_commands(exam, subject, subject->mended[kind], kind);
    }
}

/* Its priority is so low that it shuts out no policy, and so takes no protection away. */
void cli_add_blind_policy(const cli_exam *exam, json_t *finding) {
    const char *queue = exam->args->operands[0];
    const char *dlq = cli_text(exam->args, "dlq");
    char *default_dlq = cli_format("%s.dlq", queue);
    json_t *definition = route_to(dlq ? dlq : default_dlq);
    char *text = cli_must(json_dumps(definition, JSON_COMPACT));
    char *name = cli_format("rmqretry-%s.fallback", queue);
    char *pattern = cli_pattern_for(queue, false);
    json_object_set_new(finding, "fix",
                        json_string("These commands mend it only if no other policy applies to the "
                                    "queue. Such a policy may have mended it already, and only "
                                    "--api shows that"));
    cli_add_declare_command(exam, finding);
    cli_add_command(finding,
                    "rabbitmqctl set_policy --vhost=$ --priority=-1000 --apply-to queues $ $ $",
                    CLI_WORDS(exam->vhost_name, name, pattern, text));
    free(pattern);
    free(name);
    free(text);
    free(default_dlq);
    json_decref(definition);
}
