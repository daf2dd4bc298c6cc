/* Replicas, permissions and limits. None of these loses a message by itself, so they are advice. */
#include "cli/doctor/exam.h"
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>

enum { SAFE_REPLICAS = 3, WORKER_CONNECTIONS = 2, SPARE_QUEUES = 3 };

static void report_unchecked(cli_exam *exam, const char *check, const char *fix) {
    cli_report(exam, exam->subjects, RMQR_SEVERITY_UNCHECKED, check, fix,
               cli_format("%s", cli_api_error(exam->vhost.api)));
}

static void check_members(cli_exam *exam, const cli_subject *subject, const json_t *nodes) {
    const json_t *members = json_object_get(subject->queue, "members");
    size_t count = json_array_size(members);
    size_t wanted = json_array_size(nodes) < SAFE_REPLICAS ? json_array_size(nodes) : SAFE_REPLICAS;
    const json_t *online = json_object_get(subject->queue, "online");
    if (json_is_array(online) && json_array_size(online) < count)
        cli_report(exam, subject, RMQR_SEVERITY_ADVICE, "replicas-down", "Start the other nodes",
                   cli_format("only %zu of its %zu replicas are online, and without a majority it "
                              "takes and gives no messages",
                              json_array_size(online), count));
    if (count == 0 || count >= wanted)
        return;
    json_t *finding = cli_report(
        exam, subject, RMQR_SEVERITY_ADVICE, "replicas", "Add replicas",
        cli_format("it has %zu replica%s in a cluster of %zu nodes, so it stops when one node is "
                   "down, and its messages can go with that node's disk",
                   count, count == 1 ? "" : "s", json_array_size(nodes)));
    char *pattern = cli_pattern_for(subject->name, subject->role == ROLE_RETRY);
    char *vhost_pattern = cli_pattern_for(exam->vhost_name, false);
    for (size_t i = 0; i < json_array_size(nodes) && count < wanted; i++) {
        const json_t *node = json_array_get(nodes, i);
        if (cli_array_holds(members, json_object_get(node, "name")) ||
            !json_is_true(json_object_get(node, "running")))
            continue;
        cli_add_command(finding, "rabbitmq-queues grow $ all --vhost-pattern $ --queue-pattern $",
                        CLI_WORDS(cli_string_at(node, "name"), vhost_pattern, pattern));
        count++;
    }
    free(vhost_pattern);
    free(pattern);
}

void cli_check_replicas(cli_exam *exam) {
    json_t *nodes = cli_api_list(exam->vhost.api, "nodes?columns=name,running", NULL);
    if (!nodes)
        report_unchecked(exam, "replicas", "Give --api a user with the tag 'monitoring'");
    for (const cli_subject *one = exam->subjects; one < exam->subjects + exam->count; one++)
        if (cli_is_quorum(one))
            check_members(exam, one, nodes);
        else if (json_array_size(nodes) > 1 && cli_string_is(one->queue, "type", "classic") &&
                 !cli_in_force(exam, one, "ha-mode").value)
            cli_report(exam, one, RMQR_SEVERITY_ADVICE, "replicas",
                       "Replace it by a quorum queue as 'rmqretry declare --quorum' creates them, "
                       "and keep this one until it is empty",
                       cli_format("it is a classic queue, which lives on one node of the cluster, "
                                  "so it stops when that node is down, and its messages go with "
                                  "that node's disk"));
    json_decref(nodes);
}

/* ---- Permissions ---- */

enum { CONFIGURE, WRITE, READ, RIGHTS };
static const char *const rights[RIGHTS] = {"configure", "write", "read"};

typedef struct {
    char *patterns[RIGHTS]; /* those granted, widened by what was missing */
    char *missing;          /* in words */
} needs;

static void need(needs *all, int right, const char *name, bool retry_queue) {
    name = *name ? name : "amq.default";
    char **pattern = &all->patterns[right];
    /* To the broker an empty pattern matches nothing. */
    if (**pattern && cli_pattern_matches(*pattern, name))
        return;
    char *exact = cli_pattern_for(name, retry_queue);
    char *wider = cli_format("%s%s%s", *pattern, **pattern ? "|" : "", exact);
    char *missing = cli_format("%s%s%s '%s'%s", all->missing, *all->missing ? ", " : "",
                               rights[right], name, retry_queue ? " and the like" : "");
    free(exact);
    free(*pattern);
    free(all->missing);
    *pattern = wider;
    all->missing = missing;
}

static void add_needs(needs *all, const cli_subject *subject, bool declaring) {
    bool retry = subject->role == ROLE_RETRY;
    if (subject->role == ROLE_MAIN || subject->role == ROLE_SUSPECT)
        need(all, READ, subject->name, false);
    if (!declaring || !subject->bindings)
        return;
    if (subject->role != ROLE_MAIN && (retry || !subject->exists))
        need(all, CONFIGURE, subject->name, retry);
    if (retry) {
        need(all, READ, subject->name, true);
        need(all, WRITE, cli_string_at(cli_arguments_of(subject->queue), "x-dead-letter-exchange"),
             false);
    }
    for (size_t i = 0; i < json_array_size(subject->bindings); i++) {
        need(all, WRITE, subject->name, retry);
        need(all, READ, json_string_value(json_array_get(subject->bindings, i)), false);
    }
}

void cli_check_permissions(cli_exam *exam) {
    const char *user = cli_api_amqp_user(exam->vhost.api);
    json_t *granted = cli_api_get(exam->vhost.api, "permissions/@/$", user);
    if (!granted) {
        cli_report(exam, exam->subjects, RMQR_SEVERITY_UNCHECKED, "permissions",
                   "Give --api an administrator, or run 'rmqretry declare' as the worker's user",
                   cli_format("the permissions of user '%s' could not be read: the API shows them "
                              "only to an administrator, and only for the broker's own users",
                              user));
        return;
    }
    needs all = {.missing = cli_format("%s", "")};
    for (int right = 0; right < RIGHTS; right++)
        all.patterns[right] = cli_format("%s", cli_string_at(granted, rights[right]));
    bool declaring = !cli_has(exam->args, "no-declare");
    const char *exchange = cli_text(exam->args, "exchange");
    need(&all, WRITE, exchange ? exchange : "", false);
    if (exchange && declaring)
        need(&all, CONFIGURE, exchange, false);
    for (size_t i = 0; i < exam->count; i++)
        add_needs(&all, &exam->subjects[i], declaring);
    if (*all.missing)
        cli_add_command(
            cli_report(exam, exam->subjects, RMQR_SEVERITY_ADVICE, "permissions",
                       "If the worker logs in as this user, add those to its permissions",
                       cli_format("user '%s' may not %s, so a worker would not start, or would "
                                  "hold up the messages that fail",
                                  user, all.missing)),
            "rabbitmqctl set_permissions --vhost=$ -- $ $ $ $",
            CLI_WORDS(exam->vhost_name, user, all.patterns[CONFIGURE], all.patterns[WRITE],
                      all.patterns[READ]));
    for (int right = 0; right < RIGHTS; right++)
        free(all.patterns[right]);
    free(all.missing);
    json_decref(granted);
}

/* ---- Limits ---- */

static int64_t count_connections(cli_exam *exam) {
    json_t *list = cli_api_list(exam->vhost.api, "connections?disable_stats=true", NULL);
    int64_t count = 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        count += cli_string_is(json_array_get(list, i), "vhost", exam->vhost_name);
    json_decref(list);
    return count;
}

void cli_check_limits(cli_exam *exam) {
    json_t *list = cli_api_list(exam->vhost.api, "vhost-limits/@", NULL);
    if (!list)
        report_unchecked(exam, "limits", "Ask 'rabbitmqctl list_vhost_limits'");
    const json_t *limits = json_object_get(json_array_get(list, 0), "value");
    int64_t queues = (int64_t)json_object_size(exam->vhost.queues) + SPARE_QUEUES;
    for (size_t i = 0; i < exam->count; i++)
        queues += !exam->subjects[i].exists;
    const struct {
        const char *key;
        int64_t needed;
        const char *purpose, *fix;
    } kinds[] = {{"max-queues", queues,
                  "the worker's queues, and three scratch queues for it and for a scan of the DLQ",
                  "Raise it, or need fewer queues with 'rmqretry prune' or --lanes-per-delay 1"},
                 {"max-connections", limits ? count_connections(exam) + WORKER_CONNECTIONS : 0,
                  "the two connections of one more worker", "Raise it"}};
    /* The command replaces all limits at once. */
    json_t *raised = json_object();
    json_t *findings = json_array();
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        int64_t limit = cli_count_at(limits, kinds[i].key);
        if (limit >= 0)
            json_object_set_new(raised, kinds[i].key,
                                json_integer(limit < kinds[i].needed ? kinds[i].needed : limit));
        if (limit >= 0 && limit < kinds[i].needed)
            json_array_append(
                findings,
                cli_report(
                    exam, exam->subjects, RMQR_SEVERITY_ADVICE, kinds[i].key, kinds[i].fix,
                    cli_format("the vhost's %s is %lld, and it takes %lld to have room for %s",
                               kinds[i].key, (long long)limit, (long long)kinds[i].needed,
                               kinds[i].purpose)));
    }
    char *definition = cli_must(json_dumps(raised, JSON_COMPACT));
    for (size_t i = 0; i < json_array_size(findings); i++)
        cli_add_command(json_array_get(findings, i), "rabbitmqctl set_vhost_limits --vhost=$ $",
                        CLI_WORDS(exam->vhost_name, definition));
    free(definition);
    json_decref(findings);
    json_decref(raised);
    json_decref(list);
}
