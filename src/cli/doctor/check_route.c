/* Whether what the broker dead-letters from the main queue and the retry queues arrives. */
#include "cli/api/routing.h"
#include "cli/doctor/exam.h"
#include "cli/output/output.h"

#include <string.h>

static json_t *binding(const cli_exam *exam, const char *exchange, const char *queue,
                       const char *key) {
    return json_pack("{ss ss ss ss ss s{}}", "vhost", exam->vhost_name, "source", exchange,
                     "destination", queue, "destination_type", "queue", "routing_key", key,
                     "arguments");
}

static json_t *exchange_list(const cli_exam *exam, const char *name, const char *type) {
    return json_pack("[{ss ss ss sb sb sb s{}}]", "vhost", exam->vhost_name, "name", name, "type",
                     type, "durable", true, "auto_delete", false, "internal", false, "arguments");
}

/* As the library creates a DLQ. */
static json_t *queue_list(const cli_exam *exam, const char *name) {
    return json_pack("[{ss ss sb sb s{ss ss si}}]", "vhost", exam->vhost_name, "name", name,
                     "durable", true, "auto_delete", false, "arguments", "x-queue-type", "quorum",
                     "x-overflow", "reject-publish", "x-delivery-limit", INT32_MAX);
}

static bool keeps_routing_key(const cli_exam *exam) {
    bool keyed = false;
    for (const cli_subject *other = exam->subjects; other < exam->subjects + exam->count; other++) {
        if (other->role != ROLE_RETRY)
            continue;
        if (json_object_get(cli_arguments_of(other->queue), "x-dead-letter-routing-key"))
            return cli_has(exam->args, "keep-routing-key");
        keyed = true;
    }
    return keyed;
}

/* The routing keys that messages in the main queue can have, as far as its bindings tell. */
static json_t *keys_of_messages(const cli_exam *exam, const char *queue) {
    json_t *keys = json_object();
    const char *source = NULL;
    json_t *bindings = NULL;
    json_object_foreach(exam->vhost.bindings, source, bindings) {
        const json_t *exchange = json_object_get(exam->vhost.exchanges, source);
        bool by_key =
            cli_string_is(exchange, "type", "direct") || cli_string_is(exchange, "type", "topic");
        for (size_t i = 0; *source && by_key && i < json_array_size(bindings); i++) {
            const json_t *item = json_array_get(bindings, i);
            if (cli_string_is(item, "destination", queue) &&
                cli_string_is(item, "destination_type", "queue"))
                json_object_set_new(keys, cli_string_at(item, "routing_key"), json_null());
        }
    }
    if (!keeps_routing_key(exam) || json_object_size(keys) == 0)
        json_object_set_new(keys, queue, json_null());
    return keys;
}

static const cli_subject *cycle_in(const cli_exam *exam, const cli_route *route) {
    const cli_subject *cycle = NULL;
    size_t cycling = 0;
    for (const cli_subject *other = exam->subjects; other < exam->subjects + exam->count; other++)
        if ((other->role == ROLE_MAIN || other->role == ROLE_RETRY) &&
            json_object_get(route->queues, other->name)) {
            cycle = other;
            cycling++;
        }
    return cycling == json_object_size(route->queues) ? cycle : NULL;
}

/* A policy can point the main queue at the DLQ only where its own arguments leave that open. */
static bool policy_can_redirect(const cli_subject *queue) {
    const json_t *arguments = cli_arguments_of(queue->queue);
    return cli_string_is(arguments, "x-dead-letter-exchange", "") &&
           !json_object_get(arguments, "x-dead-letter-routing-key");
}

static void report_dead_end(cli_exam *exam, const char *exchange, const char *key, bool own_key,
                            const cli_route *route) {
    cli_subject *queue = &exam->subjects[ROLE_MAIN];
    const cli_subject *dlq = &exam->subjects[ROLE_DLQ];
    bool redirect = (!*exchange || !route->type) && policy_can_redirect(queue);
    const char *whose = !own_key                   ? ""
                        : strcmp(key, queue->name) ? ", which its producers use,"
                                                   : ", which a retry or a replay has in place of "
                                                     "the producer's,";
    char *text = !route->type
                     ? cli_format("it dead-letters to exchange '%s', which does not exist, so a "
                                  "message with the routing key '%s' that expires, is rejected or "
                                  "reaches a limit is lost",
                                  exchange, key)
                     : cli_format("it dead-letters to exchange '%s', where the routing key '%s'%s "
                                  "leads to no queue, so such a message is lost if it expires, is "
                                  "rejected or reaches a limit",
                                  exchange, key, whose);
    json_t *finding =
        cli_report(exam, queue, RMQR_SEVERITY_LOSS,
                   route->type ? "dead-letter-routing-key" : "dead-letter-exchange-missing",
                   redirect    ? NULL
                   : *exchange ? "Bind the DLQ by that key"
                               : "Create that queue",
                   text);
    if (redirect)
        cli_mend_with_dlq(exam, finding);
    else if (!*exchange)
        cli_add_import(finding, json_pack("{so}", "queues", queue_list(exam, key)));
    else
        cli_add_import(finding,
                       json_pack("{so* so* s[o]}", "queues",
                                 dlq->exists ? NULL : queue_list(exam, dlq->name), "exchanges",
                                 route->type ? NULL : exchange_list(exam, exchange, "topic"),
                                 "bindings", binding(exam, exchange, dlq->name, key)));
}

static void check_key(cli_exam *exam, const char *exchange, const char *key, bool own_key) {
    cli_subject *queue = &exam->subjects[ROLE_MAIN];
    cli_route route = cli_route_of(&exam->vhost, exam->policies.policies, exchange, key);
    const cli_subject *cycle = cycle_in(exam, &route);
    /* A producer's pattern stands for keys that a direct exchange may well know one by one. */
    bool vague = own_key && strpbrk(key, "*#") && route.type && !strcmp(route.type, "direct");
    if (cycle) {
        bool redirect = policy_can_redirect(queue);
        json_t *finding = cli_report(
            exam, queue, RMQR_SEVERITY_LOSS, "dead-letter-cycle",
            redirect ? NULL
                     : "Bind the DLQ in place of that queue, or declare the main queue again so "
                       "that it dead-letters to the DLQ",
            cli_format("it dead-letters into '%s', so the broker takes a message that expired or "
                       "reached a limit for a cycle, and drops it",
                       cycle->name));
        if (redirect)
            cli_mend_with_dlq(exam, finding);
    } else if (json_object_size(route.queues) == 0 && (route.uncertain || vague)) {
        cli_report(exam, queue, RMQR_SEVERITY_UNCHECKED, "dead-letter-route",
                   "Reject a retried test message, and see that it arrives",
                   cli_format("whether exchange '%s' routes a dead letter with the key '%s' "
                              "depends on the message",
                              exchange, key));
    } else if (json_object_size(route.queues) == 0) {
        report_dead_end(exam, exchange, key, own_key, &route);
    }
    json_decref(route.queues);
}

static void check_way_back(cli_exam *exam, const cli_subject *subject, const char *exchange,
                           const char *key) {
    const char *queue = exam->subjects[ROLE_MAIN].name;
    cli_route route = cli_route_of(&exam->vhost, exam->policies.policies, exchange, key ? key : "");
    if (!json_object_get(route.queues, queue) && !route.uncertain) {
        json_t *finding = cli_report(
            exam, subject, RMQR_SEVERITY_LOSS, "way-back",
            *exchange ? "Bind the main queue again" : "Drain and delete this retry queue",
            cli_format("it dead-letters to exchange '%s', which does not lead to '%s', so its "
                       "retries do not come back",
                       exchange, queue));
        if (*exchange)
            cli_add_import(finding,
                           json_pack("{so* s[o]}", "exchanges",
                                     route.type
                                         ? NULL
                                         : exchange_list(exam, exchange, key ? "direct" : "fanout"),
                                     "bindings", binding(exam, exchange, queue, key ? key : "")));
    }
    json_decref(route.queues);
}

bool cli_check_route(cli_exam *exam, cli_subject *subject) {
    const char *exchange =
        json_string_value(cli_in_force(exam, subject, "dead-letter-exchange").value);
    const char *key =
        json_string_value(cli_in_force(exam, subject, "dead-letter-routing-key").value);
    if (!exchange || !subject->exists ||
        (subject->role != ROLE_MAIN && subject->role != ROLE_RETRY))
        return true;
    if (!cli_vhost_load_routes(&exam->vhost))
        return false;
    if (subject->role == ROLE_RETRY) {
        check_way_back(exam, subject, exchange, key);
    } else if (key) {
        check_key(exam, exchange, key, false);
    } else {
        json_t *keys = keys_of_messages(exam, subject->name);
        json_t *unused = NULL;
        json_object_foreach(keys, key, unused) check_key(exam, exchange, key, true);
        json_decref(keys);
    }
    return true;
}
