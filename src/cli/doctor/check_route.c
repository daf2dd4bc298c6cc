/* Whether what the broker dead-letters from the main queue and the retry queues arrives, once. */
#include "cli/api/routing.h"
#include "cli/doctor/exam.h"

#include <stdlib.h>
#include <string.h>

/* `queues` has their names as keys. */
static void report_duplicates(cli_exam *exam, const cli_subject *subject, const char *exchange,
                              json_t *queues, const char *effect) {
    void *first = json_object_iter(queues);
    void *second = json_object_iter_next(queues, first);
    cli_report(
        exam, subject, RMQR_SEVERITY_ADVICE, "dead-letter-duplicates",
        cli_keep_format("exchange '%s' leads each message that it dead-letters into %zu queues, "
                        "such as '%s' and '%s', so %s",
                        exchange, json_object_size(queues), json_object_iter_key(first),
                        json_object_iter_key(second), effect),
        "Unless that is meant, bind only one queue that way. Before you remove a binding, "
        "give each queue that relies on it a route of its own");
}

/* ---- From the main queue ---- */

/* Definitions that create the queue as the library creates a DLQ, unless it exists. */
static cli_definitions define_dlq(const cli_exam *exam, const char *name) {
    cli_definitions all = cli_definitions_new(exam->vhost_name);
    json_t *queue = cli_keep(json_copy(json_array_get(exam->subjects[CLI_DLQ].plan.queues, 0)));
    json_object_set_new(queue, "name", cli_json_text(name));
    if (!json_object_get(exam->vhost.queues, name))
        json_array_append(all.queues, queue);
    return all;
}

static void bind_dlq(const cli_exam *exam, json_t *finding, const cli_fate *fate, const char *key) {
    const char *dlq = exam->subjects[CLI_DLQ].name;
    cli_definitions all = define_dlq(exam, dlq);
    cli_define_binding(&all, dlq,
                       (rmqr_queue_binding){fate->exchange, fate->type ? NULL : "topic", key});
    cli_add_import(finding, all.document);
}

/* Reports it with the mend that gives the dead letters a way to the DLQ, if there is one. */
static void report_loss(cli_exam *exam, const cli_fate *fate, const char *check, const char *text) {
    cli_subject *queue = &exam->subjects[CLI_MAIN];
    const char *dlq = exam->subjects[CLI_DLQ].name;
    const json_t *arguments = cli_arguments_of(queue->queue);
    /* An argument beats a policy. */
    bool by_arguments = *cli_string_at(arguments, "x-dead-letter-exchange") ||
                        json_object_get(arguments, "x-dead-letter-routing-key");
    bool in_use = json_object_size(exam->fates.kept_in) > 0 && *fate->exchange;
    bool bindable = !fate->is_pattern || !fate->type || strcmp(fate->type, "direct") != 0;
    rmqr_finding loss = {check, queue->name, RMQR_SEVERITY_LOSS, text, CLI_DLQ_FIX};
    if (!by_arguments && (!in_use || !bindable)) {
        cli_mend(exam, queue, cli_add_finding(exam->findings, loss), cli_changes_for_dlq(exam));
    } else if (!*fate->exchange && fate->cycle_from) {
        loss.fix = "Its arguments cannot be changed. Declare a new queue that dead-letters to the "
                   "DLQ, start workers on it, and bind it before you unbind this one. Keep this "
                   "queue and its workers until it and its retry queues are empty";
        cli_add_finding(exam->findings, loss);
    } else if (!*fate->exchange) {
        loss.fix = "Create that queue";
        cli_add_import(cli_add_finding(exam->findings, loss), define_dlq(exam, fate->key).document);
    } else if (bindable) {
        loss.fix = "Bind the DLQ by that key. It then also gets a copy of what other queues "
                   "dead-letter that way";
        bind_dlq(exam, cli_add_finding(exam->findings, loss), fate, fate->key);
    } else {
        loss.fix = "Bind the DLQ by its name, and give the main queue that dead-letter routing key";
        json_t *finding = cli_add_finding(exam->findings, loss);
        bind_dlq(exam, finding, fate, dlq);
        cli_mend(exam, queue, finding,
                 cli_keep(json_pack("{so}", "dead-letter-routing-key", cli_json_text(dlq))));
    }
}

static const char *whose_key(const cli_exam *exam, const cli_fate *fate) {
    if (!fate->is_own_key)
        return "";
    if (strcmp(fate->key, exam->subjects[CLI_MAIN].name) == 0)
        return ", which a retry or a replay has in place of the producer's,";
    return ", which its producers use,";
}

static void check_fate(cli_exam *exam, const cli_fate *fate) {
    const cli_subject *queue = &exam->subjects[CLI_MAIN];
    size_t copies = json_object_size(fate->kept_in);
    if (fate->only_some_keys || (copies == 0 && fate->uncertain))
        cli_report(exam, queue, RMQR_SEVERITY_UNCHECKED, "dead-letter-route",
                   cli_keep_format("whether exchange '%s' routes a dead letter with the key '%s' "
                                   "depends on the message",
                                   fate->exchange, fate->key),
                   "See that the exchange's bindings match every message that the producers send, "
                   "or give it an alternate exchange that leads to the DLQ");
    else if (copies > 1)
        report_duplicates(exam, queue, fate->exchange, fate->kept_in,
                          "it is handled more than once if each of those is replayed");
    else if (copies == 0 && fate->cycle_from)
        report_loss(
            exam, fate, "dead-letter-cycle",
            cli_keep_format("what it dead-letters comes back to it from '%s', so the broker "
                            "takes a message that expired or reached a limit for a cycle, and "
                            "drops it",
                            fate->cycle_from));
    else if (copies == 0 && fate->type)
        report_loss(
            exam, fate, "dead-letter-routing-key",
            cli_keep_format("it dead-letters to exchange '%s', where the routing key '%s'%s "
                            "leads to no queue, so such a message is lost if it expires, is "
                            "rejected or reaches a limit",
                            fate->exchange, fate->key, whose_key(exam, fate)));
    else if (copies == 0)
        report_loss(
            exam, fate, "dead-letter-exchange-missing",
            cli_keep_format("it dead-letters to exchange '%s', which does not exist, so a "
                            "message with the routing key '%s' that expires, is rejected or "
                            "reaches a limit is lost",
                            fate->exchange, fate->key));
}

void cli_check_dead_letters(cli_exam *exam) {
    for (size_t i = 0; i < exam->fates.count; i++)
        check_fate(exam, &exam->fates.each[i]);
}

/* ---- From a retry queue ---- */

static void report_no_way_back(cli_exam *exam, const cli_subject *retry_queue,
                               const cli_fate *way) {
    const char *queue = exam->subjects[CLI_MAIN].name;
    const char *exchange = way->exchange;
    json_t *finding = cli_report(
        exam, retry_queue, RMQR_SEVERITY_LOSS, "way-back",
        cli_keep_format(
            "it dead-letters to exchange '%s', which does not lead to '%s', so its retries "
            "do not come back",
            exchange, queue),
        *exchange
            ? "Bind the main queue again"
            : "Give the worker retry queues of other names, with --lane-prefix. Do not delete "
              "this one, which may hold another queue's retries");
    if (!*exchange)
        return;
    const char *type = way->is_own_key ? "fanout" : "direct";
    cli_definitions all = cli_definitions_new(exam->vhost_name);
    cli_define_binding(&all, queue,
                       (rmqr_queue_binding){exchange, way->type ? NULL : type, way->key});
    cli_add_import(finding, all.document);
}

static void check_way(cli_exam *exam, const cli_subject *retry_queue, const cli_fate *way) {
    /* Only the producers know which of a pattern's keys they use. */
    if (way->is_pattern && way->type && strcmp(way->type, "fanout") != 0)
        return;
    bool uncertain = false;
    json_t *reached = cli_keep(cli_route(&exam->vhost, way->exchange, way->key, &uncertain));
    if (!json_object_get(reached, exam->subjects[CLI_MAIN].name) && !uncertain)
        report_no_way_back(exam, retry_queue, way);
    else if (json_object_size(reached) > 1)
        report_duplicates(exam, retry_queue, way->exchange, reached,
                          "each retry is also delivered where it did not fail");
}

void cli_check_way_back(cli_exam *exam, const cli_subject *retry_queue) {
    /* A worker sends its copies by the retry queue's name. A site's consumers use its bindings. */
    cli_fates ways = cli_fates_of(&exam->vhost, retry_queue->queue, retry_queue->plan.document);
    for (size_t i = 0; i < ways.count; i++)
        check_way(exam, retry_queue, &ways.each[i]);
    free(ways.each);
}
