/* Replicas, permissions and limits. None of these loses a message by itself, so they are advice. */
#include "cli/api/routing.h"
#include "cli/doctor/exam.h"

#include <string.h>

enum { SAFE_REPLICAS = 3, WORKER_CONNECTIONS = 2, SPARE_QUEUES = 3 };

/* A list that the API's user may not be allowed to read. */
static const json_t *try_list(cli_exam *exam, const char *path, const char *check,
                              const char *fix) {
    const json_t *list = cli_api_try(&exam->vhost.api, JSON_ARRAY, path, NULL);
    if (!list)
        cli_report(exam, exam->subjects, RMQR_SEVERITY_UNCHECKED, check, exam->vhost.api.error,
                   fix);
    return list;
}

static void check_members(cli_exam *exam, const cli_subject *subject, const json_t *nodes) {
    const json_t *members = json_object_get(subject->queue, "members");
    size_t count = json_array_size(members);
    size_t wanted = json_array_size(nodes) < SAFE_REPLICAS ? json_array_size(nodes) : SAFE_REPLICAS;
    const json_t *online = json_object_get(subject->queue, "online");
    if (json_is_array(online) && json_array_size(online) < count)
        cli_report(
            exam, subject, RMQR_SEVERITY_ADVICE, "replicas-down",
            cli_keep_format("only %zu of its %zu replicas are online, and without a majority it "
                            "takes and gives no messages",
                            json_array_size(online), count),
            "Start the other nodes");
    if (count == 0 || count >= wanted)
        return;
    json_t *finding = cli_report(
        exam, subject, RMQR_SEVERITY_ADVICE, "replicas",
        cli_keep_format(
            "it has %zu replica%s in a cluster of %zu nodes, so it stops when one node is "
            "down, and its messages can go with that node's disk",
            count, cli_plural(count), json_array_size(nodes)),
        "Add replicas");
    for (size_t i = 0; i < json_array_size(nodes) && count < wanted; i++) {
        const json_t *node = json_array_get(nodes, i);
        if (cli_array_holds(members, json_object_get(node, "name")) ||
            !json_is_true(json_object_get(node, "running")))
            continue;
        cli_add_command(finding, "rabbitmq-queues grow @ all --vhost-pattern @ --queue-pattern @",
                        CLI_WORDS(cli_string_at(node, "name"),
                                  cli_pattern_for(exam->vhost_name, false),
                                  cli_pattern_for(subject->name, subject->role == CLI_RETRY)));
        count++;
    }
}

void cli_check_replicas(cli_exam *exam) {
    const json_t *nodes =
        try_list(exam, CLI_API_NODES, "replicas", "Give --api a user with the tag 'monitoring'");
    for (const cli_subject *one = exam->subjects; one < exam->subjects + exam->count; one++)
        if (cli_is_quorum(one))
            check_members(exam, one, nodes);
        else if (json_array_size(nodes) > 1 && cli_string_is(one->queue, "type", "classic") &&
                 !cli_in_force(exam, one, "ha-mode").value)
            cli_report(exam, one, RMQR_SEVERITY_ADVICE, "replicas",
                       "it is a classic queue, which lives on one node of the cluster, so it stops "
                       "when that node is down, and its messages go with that node's disk",
                       "Replace it by a quorum queue as 'rmqretry declare --quorum' creates them, "
                       "and keep this one until it is empty");
}

/* ---- Permissions ---- */

enum { CONFIGURE, WRITE, READ, RIGHTS };
static const char *const rights[RIGHTS] = {"configure", "write", "read"};

typedef struct {
    const char *patterns[RIGHTS]; /* those granted, widened by what was missing */
    const char *missing;          /* in words */
} needs;

static void need(needs *all, int right, const char *name, bool retry_queue) {
    name = *name ? name : "amq.default";
    const char *pattern = all->patterns[right];
    /* To the broker an empty pattern matches nothing. */
    if (*pattern && cli_pattern_matches(pattern, name))
        return;
    all->patterns[right] =
        cli_keep_format("%s%s%s", pattern, *pattern ? "|" : "", cli_pattern_for(name, retry_queue));
    all->missing = cli_keep_format("%s%s%s '%s'%s", all->missing, *all->missing ? ", " : "",
                                   rights[right], name, retry_queue ? " and the like" : "");
}

static void need_to_declare(needs *all, cli_exam *exam, const cli_subject *subject) {
    bool retry = subject->role == CLI_RETRY;
    if (subject->role != CLI_MAIN && (retry || !subject->exists))
        need(all, CONFIGURE, subject->name, retry);
    if (retry) {
        need(all, READ, subject->name, true);
        need(all, WRITE, cli_string_at(cli_arguments_of(subject->queue), "x-dead-letter-exchange"),
             false);
    }
    for (size_t i = 0; i < json_array_size(subject->plan.bindings); i++) {
        const char *exchange = cli_string_at(json_array_get(subject->plan.bindings, i), "source");
        need(all, WRITE, subject->name, retry);
        need(all, READ, exchange, false);
        /* A worker always declares its own exchanges, but those of --bind only if they are missing.
         */
        const json_t *planned = cli_item_named(subject->plan.exchanges, exchange);
        if (planned && (!cli_string_is(planned, "type", "topic") ||
                        !cli_exchange_type(&exam->vhost, exchange)))
            need(all, CONFIGURE, exchange, false);
    }
}

void cli_check_permissions(cli_exam *exam) {
    const char *user = exam->vhost.api.amqp_user;
    const json_t *granted = cli_api_try(&exam->vhost.api, JSON_OBJECT, "permissions/@/$", user);
    if (!granted) {
        cli_report(
            exam, exam->subjects, RMQR_SEVERITY_UNCHECKED, "permissions",
            cli_keep_format("the permissions of user '%s' could not be read: the API shows them "
                            "only to an administrator, and only for the broker's own users",
                            user),
            "Give --api an administrator, or run 'rmqretry declare' as the worker's user");
        return;
    }
    needs all = {.missing = ""};
    for (int right = 0; right < RIGHTS; right++)
        all.patterns[right] = cli_string_at(granted, rights[right]);
    const char *exchange = cli_text(exam->args, "exchange");
    need(&all, WRITE, exchange ? exchange : "", false);
    for (const cli_subject *one = exam->subjects; one < exam->subjects + exam->count; one++) {
        if (one->role == CLI_MAIN || one->role == CLI_SUSPECT)
            need(&all, READ, one->name, false);
        if (one->plan.document && !cli_has(exam->args, "no-declare"))
            need_to_declare(&all, exam, one);
    }
    if (*all.missing)
        cli_add_command(
            cli_report(
                exam, exam->subjects, RMQR_SEVERITY_ADVICE, "permissions",
                cli_keep_format("user '%s' may not %s, so a worker would not start, or would "
                                "hold up the messages that fail",
                                user, all.missing),
                "If the worker logs in as this user, add those to its permissions"),
            "rabbitmqctl set_permissions --vhost=@ -- @ @ @ @",
            CLI_WORDS(exam->vhost_name, user, all.patterns[CONFIGURE], all.patterns[WRITE],
                      all.patterns[READ]));
}

/* ---- Limits ---- */

void cli_check_limits(cli_exam *exam) {
    const json_t *list =
        try_list(exam, "vhost-limits/@", "limits", "Ask 'rabbitmqctl list_vhost_limits'");
    const json_t *limits = json_object_get(json_array_get(list, 0), "value");
    if (!limits)
        return;
    int64_t queues = (int64_t)json_object_size(exam->vhost.queues) + SPARE_QUEUES;
    for (size_t i = 0; i < exam->count; i++)
        queues += !exam->subjects[i].exists;
    int64_t connections = WORKER_CONNECTIONS;
    const json_t *open = cli_api_try(&exam->vhost.api, JSON_ARRAY, CLI_API_CONNECTIONS, NULL);
    for (size_t i = 0; i < json_array_size(open); i++)
        connections += cli_string_is(json_array_get(open, i), "vhost", exam->vhost_name);
    const struct {
        const char *key;
        long long needed;
        const char *purpose, *fix;
    } kinds[] = {
        {"max-queues", queues,
         "the worker's queues, and three scratch queues for it and for a scan of the DLQ",
         "Raise it, or need fewer queues with 'rmqretry prune' or --lanes-per-delay 1"},
        {"max-connections", connections, "the two connections of one more worker", "Raise it"}};
    /* The command replaces all limits at once. */
    json_t *raised = cli_keep(json_object());
    json_t *findings = cli_keep(json_array());
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        long long limit = cli_count_at(limits, kinds[i].key);
        if (limit >= 0 && limit < kinds[i].needed) {
            const char *text =
                cli_keep_format("the vhost's %s is %lld, and it takes %lld to have room for %s",
                                kinds[i].key, limit, kinds[i].needed, kinds[i].purpose);
            json_array_append(findings, cli_report(exam, exam->subjects, RMQR_SEVERITY_ADVICE,
                                                   kinds[i].key, text, kinds[i].fix));
            limit = kinds[i].needed;
        }
        if (limit >= 0)
            json_object_set_new(raised, kinds[i].key, json_integer(limit));
    }
    for (size_t i = 0; i < json_array_size(findings); i++)
        cli_add_command(
            json_array_get(findings, i), "rabbitmqctl set_vhost_limits --vhost=@ @",
            CLI_WORDS(exam->vhost_name, cli_keep_text(json_dumps(raised, JSON_COMPACT))));
}
