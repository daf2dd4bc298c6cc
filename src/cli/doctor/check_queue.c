/* What one queue does to its messages, under its arguments and the policies in force. */
#include "cli/doctor/exam.h"
#include "cli/output/output.h"

#include <stdlib.h>

/* Nobody reads a queue a million times. */
enum { DEFAULT_DELIVERY_LIMIT = 20, HARMLESS_DELIVERY_LIMIT = 1000000 };

static const char recreate[] = "No policy can change this. Stop the workers, move the messages "
                               "out, delete the queue, and declare it again without this";

typedef struct {
    cli_exam *exam;
    cli_subject *subject;
} patient;

static cli_setting in_force(patient at, const char *key) {
    return cli_in_force(at.exam, at.subject, key);
}

static const json_t *argument(patient at, const char *key) {
    return json_object_get(cli_arguments_of(at.subject->queue), key);
}

static char *describe(cli_setting setting, const char *key) {
    char *value = json_is_string(setting.value)
                      ? cli_format("%s", json_string_value(setting.value))
                      : cli_format("%.0f", json_number_value(setting.value));
    char *text = !setting.policy ? cli_format("its argument x-%s is %s", key, value)
                                 : cli_format("%spolicy '%s' sets %s to %s",
                                              setting.by_operator ? "operator " : "",
                                              cli_string_at(setting.policy, "name"), key, value);
    free(value);
    return text;
}

/* Reports "<who sets the key>, so <effect>". */
static json_t *blame(patient at, rmqr_severity severity, const char *check, const char *key,
                     const char *effect, const char *fix) {
    char *cause = describe(in_force(at, key), key);
    char *text = cli_format("%s, so %s", cause, effect);
    free(cause);
    return cli_report(at.exam, at.subject, severity, check, fix, text);
}

/* The same for a key that has to go. */
static void forbid(patient at, rmqr_severity severity, const char *key, const char *effect) {
    json_t *finding =
        blame(at, severity, key, key, effect, in_force(at, key).policy ? NULL : recreate);
    cli_mend_without(at.exam, at.subject, finding, key);
}

static void check_lifetime(patient at) {
    const json_t *queue = at.subject->queue;
    if (json_is_false(json_object_get(queue, "durable")))
        cli_report(at.exam, at.subject, RMQR_SEVERITY_LOSS, "transient", recreate,
                   cli_format("it is transient (not durable), so a restart of the broker deletes "
                              "it with its messages"));
    if (json_is_true(json_object_get(queue, "auto_delete")))
        cli_report(at.exam, at.subject, RMQR_SEVERITY_LOSS, "auto-delete", recreate,
                   cli_format("it is auto-delete, so the broker deletes it with its messages when "
                              "its last consumer leaves"));
    if (in_force(at, "expires").value)
        forbid(at, RMQR_SEVERITY_LOSS, "expires",
               "the broker deletes it with its messages when it has been unused for that many "
               "milliseconds, as when the workers are down; publishing does not count as use");
}

/* The key of a length limit that can be reached, or NULL. */
static const char *length_limit(patient at) {
    const char *const keys[] = {"max-length", "max-length-bytes"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        const json_t *limit = in_force(at, keys[i]).value;
        if (limit && json_number_value(limit) < (double)CLI_ENDLESS)
            return keys[i];
    }
    return NULL;
}

static bool drops_head(patient at) {
    cli_setting overflow = in_force(at, "overflow");
    /* A quorum queue takes reject-publish-dlx for drop-head. */
    return !cli_setting_is(overflow, "reject-publish") &&
           (cli_is_quorum(at.subject) || !cli_setting_is(overflow, "reject-publish-dlx"));
}

/* A classic queue's own argument beats a policy. */
static bool can_set_overflow(patient at) {
    return cli_is_quorum(at.subject) || !argument(at, "x-overflow");
}

static void reject_when_full(patient at, json_t *finding) {
    cli_mend_with(at.exam, at.subject, finding, "overflow", json_string("reject-publish"));
}

static bool is_low(patient at, const json_t *limit) {
    double number = json_number_value(limit);
    return limit && number < HARMLESS_DELIVERY_LIMIT &&
           (number >= 0 || at.exam->policies.major_version < 4);
}

/* NULL unless a delivery limit can be reached. */
static json_t *report_delivery_limit(patient at, const char *check, const char *effect,
                                     const char *fix) {
    const json_t *limit = in_force(at, "delivery-limit").value;
    if (cli_is_quorum(at.subject) && is_low(at, limit))
        return blame(at, RMQR_SEVERITY_LOSS, check, "delivery-limit", effect, fix);
    if (cli_is_quorum(at.subject) && !limit && at.exam->policies.major_version >= 4)
        return cli_report(
            at.exam, at.subject, RMQR_SEVERITY_LOSS, check, fix,
            cli_format("RabbitMQ 4 gives a quorum queue a delivery limit of %d, so %s",
                       DEFAULT_DELIVERY_LIMIT, effect));
    return NULL;
}

static void check_main_without_exchange(patient at) {
    const char *limit = length_limit(at);
    if (limit && drops_head(at)) {
        json_t *finding = blame(at, RMQR_SEVERITY_LOSS, "drop-head", limit,
                                "when it is full it deletes its oldest message", NULL);
        if (can_set_overflow(at))
            reject_when_full(at, finding);
        else
            cli_mend_with_dlq(at.exam, finding);
    }
    if (in_force(at, "message-ttl").value)
        cli_mend_with_dlq(at.exam, blame(at, RMQR_SEVERITY_LOSS, "message-ttl", "message-ttl",
                                         "a message that waits longer than that many milliseconds "
                                         "is deleted, for it has no dead-letter exchange",
                                         NULL));
    json_t *finding = report_delivery_limit(
        at, "no-dead-letter-exchange",
        "a message that is delivered more often is deleted, for it has no dead-letter exchange; "
        "crashes, restarts and lost connections all count",
        NULL);
    if (finding)
        cli_mend_with_dlq(at.exam, finding);
}

static bool is_at_least_once(patient at) {
    return cli_is_quorum(at.subject) && !drops_head(at) &&
           cli_setting_is(in_force(at, "dead-letter-strategy"), "at-least-once");
}

/* The mend is by policy, unless the type or an argument rules that out. */
static void report_at_most_once(patient at, rmqr_severity severity, const char *check,
                                const char *effect, const char *other_fix) {
    const json_t *strategy = argument(at, "x-dead-letter-strategy");
    bool mendable =
        cli_is_quorum(at.subject) &&
        (!strategy || cli_setting_is((cli_setting){.value = strategy}, "at-least-once"));
    const char *fix = mendable ? NULL : other_fix;
    json_t *finding =
        drops_head(at) && in_force(at, "overflow").value
            ? blame(at, severity, check, "overflow", effect, fix)
            : cli_report(at.exam, at.subject, severity, check, fix, cli_format("%s", effect));
    if (mendable && !strategy)
        cli_mend_with(at.exam, at.subject, finding, "dead-letter-strategy",
                      json_string("at-least-once"));
    if (mendable)
        reject_when_full(at, finding);
}

static void check_main(patient at) {
    if (!in_force(at, "dead-letter-exchange").value)
        check_main_without_exchange(at);
    else if (cli_is_quorum(at.subject) && !is_at_least_once(at))
        report_at_most_once(at, RMQR_SEVERITY_ADVICE, "at-most-once",
                            "it dead-letters at most once: what expires or reaches a limit here "
                            "is not kept if its target is full or restarting at that moment",
                            recreate);
    if (length_limit(at) && !drops_head(at))
        blame(at, RMQR_SEVERITY_ADVICE, "resend", length_limit(at),
              "it can be full. Retries that fall due then are not lost, but the broker holds them, "
              "and those behind them, for 180 s or more",
              CLI_RESEND_FIX);
}

static void check_retry_queue(patient at) {
    if (!is_at_least_once(at))
        report_at_most_once(at, RMQR_SEVERITY_LOSS, "retry-queue-type",
                            "it dead-letters at most once: a retry is lost if it falls due while "
                            "the broker restarts, or the main queue is full or missing",
                            "Use the library's own retry queues, and let this one drain");
    if (in_force(at, "message-ttl").policy)
        forbid(at, RMQR_SEVERITY_ADVICE, "message-ttl",
               "retries come back after that many milliseconds, which is before they are due");
    if (in_force(at, "delivery-limit").policy && is_low(at, in_force(at, "delivery-limit").value))
        forbid(at, RMQR_SEVERITY_ADVICE, "delivery-limit",
               "a retry that is read more often, as 'rmqretry waiting' does, comes back early");
    if (cli_figures_of(at.subject->queue).held > 0)
        cli_report(at.exam, at.subject, RMQR_SEVERITY_ADVICE, "held", CLI_RESEND_FIX,
                   cli_format("it holds retries that are due, because the main queue was full or "
                              "missing. The broker tries them again every 180 s"));
}

/* The DLQ and the suspect queue, where messages stay until they are read. */
static void check_store(patient at) {
    cli_setting ttl = in_force(at, "message-ttl");
    const char *expiry = "messages that have been there for that many milliseconds are deleted";
    if (ttl.value && !ttl.policy && at.subject->role == ROLE_DLQ)
        blame(at, RMQR_SEVERITY_ADVICE, "message-ttl", "message-ttl", expiry,
              "Replay or export them before then");
    else if (ttl.value)
        forbid(at, RMQR_SEVERITY_LOSS, "message-ttl", expiry);

    bool own_limit = is_low(at, argument(at, "x-delivery-limit"));
    json_t *finding = report_delivery_limit(
        at, "delivery-limit", "a message that is read more often is deleted; every scan counts",
        own_limit ? recreate : NULL);
    if (finding && !own_limit)
        cli_mend_with(at.exam, at.subject, finding, "delivery-limit", json_integer(INT32_MAX));

    if (length_limit(at) && drops_head(at)) {
        finding = blame(at, RMQR_SEVERITY_LOSS, "drop-head", length_limit(at),
                        "when it is full it deletes its oldest message",
                        can_set_overflow(at) ? NULL : recreate);
        if (can_set_overflow(at))
            reject_when_full(at, finding);
    }
    cli_setting delay = in_force(at, "delayed-retry-type");
    if (delay.value && !cli_setting_is(delay, "disabled")) {
        finding = blame(at, RMQR_SEVERITY_ADVICE, "delayed-retry", "delayed-retry-type",
                        "each read hides its messages for a while, and it looks empty",
                        delay.policy ? NULL : recreate);
        const char *const keys[] = {"delayed-retry-type", "delayed-retry-min", "delayed-retry-max"};
        for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
            cli_mend_without(at.exam, at.subject, finding, keys[i]);
    }
}

void cli_check_queue(cli_exam *exam, cli_subject *subject) {
    patient at = {exam, subject};
    if (cli_string_is(subject->queue, "type", "stream")) {
        cli_report(exam, subject, RMQR_SEVERITY_LOSS, "stream", "Use a classic or quorum queue",
                   cli_format("it is a stream, where an ack removes nothing and a consumer skips "
                              "what was sent while it was away"));
        return;
    }
    check_lifetime(at);
    if (subject->role == ROLE_MAIN)
        check_main(at);
    else if (subject->role == ROLE_RETRY)
        check_retry_queue(at);
    else
        check_store(at);
    if (subject->role != ROLE_MAIN && length_limit(at) && !drops_head(at))
        forbid(at, RMQR_SEVERITY_ADVICE, length_limit(at),
               "when it is full it refuses copies, and their originals hold up the worker");
}
