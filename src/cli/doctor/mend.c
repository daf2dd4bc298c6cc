/* The commands that mend findings. A policy keeps the harmless keys of the one it shuts out. */
#include "cli/doctor/exam.h"
#include "cli/flags/policy.h"

#include <string.h>

/* A length limit that no queue reaches, and that the library's rules take for none. */
#define ENDLESS 1000000000000000LL

/* It leaves out the connection's flags, which may hold a password. */
void cli_add_declare_command(const cli_exam *exam, json_t *finding) {
    const cli_args *args = exam->args;
    const char *line = "rmqretry declare";
    for (const cli_value *value = args->values; value < args->values + args->value_count; value++) {
        const char *name = value->flag->name;
        if (!cli_group_has(&cli_policy_flags, name) && !cli_group_has(&cli_queue_flags, name) &&
            strcmp(name, "exchange") != 0)
            continue;
        line = cli_keep_format("%s --%s", line, name);
        if (value->text)
            line = cli_keep_format("%s=%s", line, cli_keep_text(cli_shell_word(value->text)));
    }
    const char *queue = args->operands[0];
    line = cli_keep_format("%s%s %s", line, *queue == '-' ? " --" : "",
                           cli_keep_text(cli_shell_word(queue)));
    cli_array_add_text(json_object_get(finding, "commands"), line);
}

/* ---- The policies that are wanted ---- */

/*
 * It starts from the policy that the broker applies, and never from one that it skips: the copy
 * would have the same unsupported key, and be skipped too.
 */
json_t *cli_if_mended(cli_exam *exam, const cli_subject *subject, json_t *changes) {
    json_t *queue = cli_keep(json_copy(subject->mended));
    for (int kind = 0; kind < CLI_POLICY_KINDS; kind++) {
        json_t *definition = json_object();
        json_t *before = cli_definition_of(cli_policy_of(&exam->vhost.api, queue, kind));
        const char *key = NULL;
        json_t *value = NULL;
        /* The broker takes only integers. */
        json_object_foreach(before, key, value) {
            json_object_set_new(definition, key,
                                json_is_real(value) ? json_integer(cli_integer_of(value))
                                                    : json_incref(value));
        }
        json_object_foreach(changes, key, value) {
            if (kind == CLI_POLICY && !json_is_null(value))
                json_object_set(definition, key, value);
            else
                json_object_del(definition, key);
        }
        cli_suppose_policy(queue, kind, cli_keep(json_pack("{so}", "definition", definition)));
    }
    return queue;
}

void cli_mend(cli_exam *exam, cli_subject *subject, json_t *finding, json_t *changes) {
    if (json_object_get(changes, "dead-letter-exchange") && !exam->subjects[CLI_DLQ].exists)
        cli_add_declare_command(exam, finding);
    subject->mended = cli_if_mended(exam, subject, changes);
    for (int kind = 0; kind < CLI_POLICY_KINDS; kind++) {
        const json_t *now =
            cli_definition_of(cli_policy_of(&exam->vhost.api, subject->queue, kind));
        const char *key = NULL;
        json_t *value = NULL;
        json_object_foreach(changes, key, value) {
            if (json_object_get(now, key) || (kind == CLI_POLICY && !json_is_null(value)))
                json_array_append(subject->needing[kind], finding);
        }
    }
}

static json_t *route_to(const char *dlq) {
    return cli_keep(json_pack("{ss so}", "dead-letter-exchange", "", "dead-letter-routing-key",
                              cli_json_text(dlq)));
}

/*
 * Dead-lettering at least once needs reject-publish. With a length limit, that would lose the
 * messages of a producer that does not use confirms, so the overflow then stays as it is.
 */
json_t *cli_changes_for_dlq(cli_exam *exam) {
    const cli_subject *queue = &exam->subjects[CLI_MAIN];
    json_t *changes = route_to(exam->subjects[CLI_DLQ].name);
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

static const char *escaped(const char *name, size_t length) {
    const char *pattern = "";
    for (size_t i = 0; i < length; i++)
        pattern = cli_keep_format("%s%s%c", pattern, strchr("\\^$.|?*+()[]{}", name[i]) ? "\\" : "",
                                  name[i]);
    return pattern;
}

const char *cli_pattern_for(const char *name, bool retry_queue) {
    size_t length = retry_queue ? stem_length(name) : strlen(name);
    return cli_keep_format("^%s%s$", escaped(name, length), name[length] ? "(high\\.)?[0-9]+" : "");
}

/* The library learns the DLQ's policy from scratch queues, which must therefore share it. */
static const char *pattern_for_dlq(const cli_exam *exam) {
    const char *dlq = exam->subjects[CLI_DLQ].name;
    const char *queue = exam->subjects[CLI_MAIN].name;
    const char *pattern =
        cli_keep_format("^%s(\\.probe.*|\\.sentinel)?$", escaped(dlq, strlen(dlq)));
    if (!cli_has(exam->args, "dlq"))
        return pattern;
    return cli_keep_format("%s|^%s\\.sentinel$", pattern, escaped(queue, strlen(queue)));
}

/* Above every policy that matches one of the queues, so that the commands work in any order. */
static const char *winning_priority(cli_exam *exam, int kind) {
    int64_t highest = 0;
    for (size_t i = 0; i < exam->count; i++) {
        const json_t *policy = cli_policy_matching(&exam->vhost.api, exam->subjects[i].queue, kind);
        int64_t priority = cli_integer_of(json_object_get(policy, "priority"));
        highest = priority > highest ? priority : highest;
    }
    return cli_keep_format("%lld", (long long)(highest < INT64_MAX ? highest + 1 : highest));
}

static void add_commands(cli_exam *exam, const cli_subject *subject, const json_t *findings,
                         int kind) {
    if (json_array_size(subject->needing[kind]) == 0)
        return;
    json_t *wanted = cli_definition_of(cli_policy_of(&exam->vhost.api, subject->mended, kind));
    /* The broker refuses an empty definition. */
    if (json_object_size(wanted) == 0)
        json_object_set_new(wanted, "max-length", json_integer(ENDLESS));
    const char *definition = cli_keep_text(json_dumps(wanted, JSON_COMPACT | JSON_SORT_KEYS));
    bool retry = subject->role == CLI_RETRY;
    const char *pattern = subject == &exam->subjects[CLI_DLQ]
                              ? pattern_for_dlq(exam)
                              : cli_pattern_for(subject->name, retry);
    size_t length = retry ? stem_length(subject->name) : strlen(subject->name);
    const char *name = cli_keep_format("rmqretry-%.*s%s", (int)length, subject->name,
                                       subject->name[length] ? "N" : "");
    /* Amazon MQ wants a policy with a quorum queue's keys to say so, which RabbitMQ 3.12 allowed.
     */
    bool by_type = cli_api_version(&exam->vhost.api) >= 312 && cli_is_quorum(subject);
    const char *priority = winning_priority(exam, kind);
    for (size_t i = 0; i < json_array_size(findings); i++)
        cli_add_command(
            json_array_get(findings, i), "rabbitmqctl @ --vhost=@ --priority @ --apply-to @ @ @ @",
            CLI_WORDS(kind == CLI_POLICY ? "set_policy" : "set_operator_policy", exam->vhost_name,
                      priority, by_type ? "quorum_queues" : "queues", name, pattern, definition));
}

/*
 * A worker renews its queues only while the sentinel keeps expiring. The DLQ's policy ends that, so
 * the other queues must be out of reach of `expires` by then.
 */
void cli_add_policy_commands(cli_exam *exam, const cli_subject *subject) {
    for (int kind = 0; kind < CLI_POLICY_KINDS; kind++) {
        const json_t *now =
            cli_definition_of(cli_policy_of(&exam->vhost.api, subject->queue, kind));
        bool last = subject == &exam->subjects[CLI_DLQ] && json_object_get(now, "expires");
        for (size_t i = CLI_DLQ + 1; last && i < exam->count; i++)
            add_commands(exam, &exam->subjects[i], subject->needing[kind], kind);
        add_commands(exam, subject, subject->needing[kind], kind);
    }
}

/* Its priority is so low that it shuts out no policy, and so takes no protection away. */
void cli_mend_blindly(cli_exam *exam, rmqr_finding finding) {
    finding.fix = "These commands mend it only if no other policy applies to the queue. Such a "
                  "policy may have mended it already, and only --api shows that";
    json_t *added = cli_add_finding(exam->findings, finding);
    const char *dlq = cli_text(exam->args, "dlq");
    json_t *definition = route_to(dlq ? dlq : cli_keep_format("%s.dlq", finding.queue));
    cli_add_declare_command(exam, added);
    cli_add_command(
        added, "rabbitmqctl set_policy --vhost=@ --priority=-1000 --apply-to queues @ @ @",
        CLI_WORDS(exam->vhost_name, cli_keep_format("rmqretry-%s.fallback", finding.queue),
                  cli_pattern_for(finding.queue, false),
                  cli_keep_text(json_dumps(definition, JSON_COMPACT))));
}
