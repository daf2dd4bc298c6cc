/* The policies that mend findings. They keep every harmless key of the policy that they shut out.
 */
#include "cli/doctor/exam.h"
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>

enum { POLICY, OPERATOR_POLICY };

static const json_t *list_of(const cli_exam *exam, int kind) {
    return kind == POLICY ? exam->policies.policies : exam->policies.operator_policies;
}

static const json_t *definition_of(const cli_exam *exam, const cli_subject *subject, int kind) {
    return json_object_get(cli_policy_for(list_of(exam, kind), subject->queue), "definition");
}

/* The API's numbers are read as reals, and the broker takes only integers in a policy. */
static json_t *with_integers(const json_t *definition) {
    json_t *copy = definition ? json_deep_copy(definition) : json_object();
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(copy, key, value) {
        double number = json_real_value(value);
        if (json_is_real(value))
            json_object_set_new(copy, key,
                                json_integer(number >= 0x1p63 ? INT64_MAX : (json_int_t)number));
    }
    return copy;
}

static json_t *change(cli_exam *exam, cli_subject *subject, json_t *finding, int kind) {
    if (!subject->wanted[kind]) {
        subject->wanted[kind] = with_integers(definition_of(exam, subject, kind));
        subject->mended[kind] = json_array();
    }
    json_t *mended = subject->mended[kind];
    if (json_array_get(mended, json_array_size(mended) - 1) != finding)
        json_array_append(mended, finding);
    return subject->wanted[kind];
}

void cli_mend_without(cli_exam *exam, cli_subject *subject, json_t *finding, const char *key) {
    for (int kind = POLICY; kind <= OPERATOR_POLICY; kind++)
        if (json_object_get(definition_of(exam, subject, kind), key))
            json_object_del(change(exam, subject, finding, kind), key);
}

void cli_mend_with(cli_exam *exam, cli_subject *subject, json_t *finding, const char *key,
                   json_t *value) {
    cli_mend_without(exam, subject, finding, key);
    json_object_set_new(change(exam, subject, finding, POLICY), key, value);
}

void cli_mend_with_dlq(cli_exam *exam, json_t *finding) {
    cli_subject *queue = &exam->subjects[ROLE_MAIN];
    cli_mend_with(exam, queue, finding, "dead-letter-exchange", json_string(""));
    cli_mend_with(exam, queue, finding, "dead-letter-routing-key",
                  cli_json_text(exam->subjects[ROLE_DLQ].name));
    if (!cli_is_quorum(queue))
        return;
    cli_mend_with(exam, queue, finding, "dead-letter-strategy", json_string("at-least-once"));
    cli_mend_with(exam, queue, finding, "overflow", json_string("reject-publish"));
}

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

/* Above every policy that fits one of the queues, so that the commands work in any order. */
static long long winning_priority(const cli_exam *exam, int kind) {
    double highest = 0;
    const json_t *list = list_of(exam, kind);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *policy = json_array_get(list, i);
        double priority = json_number_value(json_object_get(policy, "priority"));
        for (size_t j = 0; j < exam->count && priority > highest; j++)
            if (cli_policy_matches(policy, exam->subjects[j].queue))
                highest = priority;
    }
    return highest < 0x1p62 ? (long long)highest + 1 : INT64_MAX;
}

static void add_commands(const cli_exam *exam, const cli_subject *subject, const json_t *findings,
                         int kind) {
    json_t *wanted = subject->wanted[kind];
    if (!wanted)
        return;
    bool retry = subject->role == ROLE_RETRY;
    char *pattern =
        subject->role == ROLE_DLQ ? pattern_for_dlq(exam) : cli_pattern_for(subject->name, retry);
    size_t length = retry ? stem_length(subject->name) : strlen(subject->name);
    char *name =
        cli_format("rmqretry-%.*s%s", (int)length, subject->name, subject->name[length] ? "N" : "");
    /* The broker refuses an empty definition. */
    if (json_object_size(wanted) == 0 && kind == POLICY && subject->role != ROLE_MAIN)
        json_object_set_new(wanted, "overflow", json_string("reject-publish"));
    if (json_object_size(wanted) == 0)
        json_object_set_new(wanted, "max-length", json_integer(CLI_ENDLESS));
    char *definition = cli_must(json_dumps(wanted, JSON_COMPACT | JSON_SORT_KEYS));
    char *priority = cli_format("%lld", winning_priority(exam, kind));
    for (size_t i = 0; i < json_array_size(findings); i++)
        cli_add_command(json_array_get(findings, i),
                        "rabbitmqctl $ --vhost=$ --priority $ --apply-to queues $ $ $",
                        CLI_WORDS(kind == POLICY ? "set_policy" : "set_operator_policy",
                                  exam->vhost_name, priority, name, pattern, definition));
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
    for (int kind = POLICY; kind <= OPERATOR_POLICY; kind++) {
        bool last = subject->role == ROLE_DLQ &&
                    json_object_get(definition_of(exam, subject, kind), "expires");
        for (size_t i = 0; last && i < exam->count; i++)
            if (exam->subjects[i].role > ROLE_DLQ)
                add_commands(exam, &exam->subjects[i], subject->mended[kind], kind);
        add_commands(exam, subject, subject->mended[kind], kind);
    }
}
