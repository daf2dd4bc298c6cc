/* Whether what the broker dead-letters from the main queue and the retry queues arrives, once. */
#include "cli/api/routing.h"
#include "cli/doctor/exam.h"
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>

/* ---- Definitions to import ---- */

static json_t *binding_list(const cli_exam *exam, const char *exchange, const char *queue,
                            const char *key) {
    return json_pack("[{ss ss ss ss ss s{}}]", "vhost", exam->vhost_name, "source", exchange,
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

static void bind_dlq(const cli_exam *exam, json_t *finding, const cli_fate *fate, const char *key) {
    const cli_subject *dlq = &exam->subjects[ROLE_DLQ];
    cli_add_import(finding,
                   json_pack("{so* so* so}", "queues",
                             dlq->exists ? NULL : queue_list(exam, dlq->name), "exchanges",
                             fate->type ? NULL : exchange_list(exam, fate->exchange, "topic"),
                             "bindings", binding_list(exam, fate->exchange, dlq->name, key)));
}

/* ---- From the main queue ---- */

static const json_t *main_argument(const cli_exam *exam, const char *key) {
    return json_object_get(cli_arguments_of(exam->subjects[ROLE_MAIN].queue), key);
}

/* Gives the dead letters a way to the DLQ, and returns that in words, or NULL if there is none. */
static const char *lead_to_dlq(cli_exam *exam, json_t *finding, const cli_fate *fate) {
    cli_subject *queue = &exam->subjects[ROLE_MAIN];
    const char *dlq = exam->subjects[ROLE_DLQ].name;
    /* An argument beats a policy. */
    bool own_exchange = json_string_length(main_argument(exam, "x-dead-letter-exchange")) > 0;
    bool own_key = main_argument(exam, "x-dead-letter-routing-key");
    bool in_use = json_object_size(exam->fates.kept_in) > 0 && *fate->exchange;
    bool bindable = !fate->is_pattern || !fate->type || strcmp(fate->type, "direct") != 0;
    if (!own_exchange && !own_key && (!in_use || !bindable)) {
        cli_mend(exam, queue, finding, cli_changes_for_dlq(exam));
        return "Let it dead-letter to the DLQ, by a policy of its own which shuts out any other";
    }
    if (!*fate->exchange && fate->cycle_from)
        return NULL;
    if (!*fate->exchange) {
        cli_add_import(finding, json_pack("{so}", "queues", queue_list(exam, fate->key)));
        return "Create that queue";
    }
    bind_dlq(exam, finding, fate, bindable ? fate->key : dlq);
    if (bindable)
        return "Bind the DLQ by that key. It then also gets a copy of what other queues "
               "dead-letter "
               "that way";
    cli_mend(exam, queue, finding,
             json_pack("{so}", "dead-letter-routing-key", cli_json_text(dlq)));
    return "Bind the DLQ by its name, and give the main queue that dead-letter routing key";
}

static void report_loss(cli_exam *exam, const cli_fate *fate, const char *check, char *text) {
    json_t *finding =
        cli_report(exam, &exam->subjects[ROLE_MAIN], RMQR_SEVERITY_LOSS, check,
                   "Its arguments cannot be changed. Declare a new queue that dead-letters to the "
                   "DLQ, start workers on it, and bind it before you unbind this one. Keep this "
                   "queue and its workers until it and its retry queues are empty",
                   text);
    const char *fix = lead_to_dlq(exam, finding, fate);
    if (fix)
        json_object_set_new(finding, "fix", json_string(fix));
}

static void report_dead_end(cli_exam *exam, const cli_fate *fate) {
    const char *whose = "";
    if (fate->is_own_key)
        whose = strcmp(fate->key, exam->subjects[ROLE_MAIN].name) != 0
                    ? ", which its producers use,"
                    : ", which a retry or a replay has in place of the producer's,";
    if (fate->type)
        report_loss(exam, fate, "dead-letter-routing-key",
                    cli_format("it dead-letters to exchange '%s', where the routing key '%s'%s "
                               "leads to no queue, so such a message is lost if it expires, is "
                               "rejected or reaches a limit",
                               fate->exchange, fate->key, whose));
    else
        report_loss(exam, fate, "dead-letter-exchange-missing",
                    cli_format("it dead-letters to exchange '%s', which does not exist, so a "
                               "message with the routing key '%s' that expires, is rejected or "
                               "reaches a limit is lost",
                               fate->exchange, fate->key));
}

/* `queues` has their names as keys. */
static void report_duplicates(cli_exam *exam, const cli_subject *subject, const char *exchange,
                              json_t *queues, const char *effect) {
    void *first = json_object_iter(queues);
    void *second = json_object_iter_next(queues, first);
    cli_report(exam, subject, RMQR_SEVERITY_ADVICE, "dead-letter-duplicates",
               "Unless that is meant, bind only one queue that way. Before you remove a binding, "
               "give each queue that relies on it a route of its own",
               cli_format("exchange '%s' leads each message that it dead-letters into %zu queues, "
                          "such as '%s' and '%s', so %s",
                          exchange, json_object_size(queues), json_object_iter_key(first),
                          json_object_iter_key(second), effect));
}

static void check_fate(cli_exam *exam, const cli_fate *fate) {
    const cli_subject *queue = &exam->subjects[ROLE_MAIN];
    size_t copies = json_object_size(fate->kept_in);
    if (fate->only_some_keys || (copies == 0 && fate->uncertain))
        cli_report(exam, queue, RMQR_SEVERITY_UNCHECKED, "dead-letter-route",
                   "See that the exchange's bindings match every message that the producers send, "
                   "or give it an alternate exchange that leads to the DLQ",
                   cli_format("whether exchange '%s' routes a dead letter with the key '%s' "
                              "depends on the message",
                              fate->exchange, fate->key));
    else if (copies > 1)
        report_duplicates(exam, queue, fate->exchange, fate->kept_in,
                          "it is handled more than once if each of those is replayed");
    else if (copies == 0 && fate->cycle_from)
        report_loss(exam, fate, "dead-letter-cycle",
                    cli_format("what it dead-letters comes back to it from '%s', so the broker "
                               "takes a message that expired or reached a limit for a cycle, and "
                               "drops it",
                               fate->cycle_from));
    else if (copies == 0)
        report_dead_end(exam, fate);
}

void cli_check_dead_letters(cli_exam *exam) {
    for (size_t i = 0; i < exam->fates.count; i++)
        check_fate(exam, &exam->fates.each[i]);
}

/* ---- From a retry queue ---- */

static void report_no_way_back(cli_exam *exam, const cli_subject *retry_queue,
                               const cli_fate *way) {
    const char *queue = exam->subjects[ROLE_MAIN].name;
    const char *exchange = way->exchange;
    json_t *finding = cli_report(
        exam, retry_queue, RMQR_SEVERITY_LOSS, "way-back",
        *exchange
            ? "Bind the main queue again"
            : "Give the worker retry queues of other names, with --lane-prefix. Do not delete "
              "this one, which may hold another queue's retries",
        cli_format("it dead-letters to exchange '%s', which does not lead to '%s', so its retries "
                   "do not come back",
                   exchange, queue));
    if (!*exchange)
        return;
    const char *type = way->is_own_key ? "fanout" : "direct";
    cli_add_import(finding, json_pack("{so* so}", "exchanges",
                                      way->type ? NULL : exchange_list(exam, exchange, type),
                                      "bindings", binding_list(exam, exchange, queue, way->key)));
}

static void check_way(cli_exam *exam, const cli_subject *retry_queue, const cli_fate *way) {
    /* Only the producers know which of a pattern's keys they use. */
    if (way->is_pattern && way->type && strcmp(way->type, "fanout") != 0)
        return;
    cli_route route = cli_route_of(&exam->vhost, way->exchange, way->key);
    if (!json_object_get(route.queues, exam->subjects[ROLE_MAIN].name) && !route.uncertain)
        report_no_way_back(exam, retry_queue, way);
    else if (json_object_size(route.queues) > 1)
        report_duplicates(exam, retry_queue, way->exchange, route.queues,
                          "each retry is also delivered where it did not fail");
    json_decref(route.queues);
}

void cli_check_way_back(cli_exam *exam, const cli_subject *retry_queue) {
    if (!retry_queue->exists)
        return;
    /* A worker sends its copies by the retry queue's name. A site's consumers use its bindings. */
    cli_fates ways = cli_fates_of(&exam->vhost, retry_queue->queue, retry_queue->bindings);
    for (size_t i = 0; i < ways.count; i++)
        check_way(exam, retry_queue, &ways.each[i]);
    cli_fates_free(&ways);
}
