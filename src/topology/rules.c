#include "topology/rules.h"

#include "base/error.h"
#include "base/text.h"
#include "message/wire.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* No queue reaches this length. A policy cannot be empty, so one may set it and nothing else. */
#define ENDLESS INT64_C(1000000000000000)

#define LOSS RMQR_SEVERITY_LOSS
#define ADVICE RMQR_SEVERITY_ADVICE

typedef struct {
    const rmqr_checker *checker;
    const char *queue; /* "" if the texts are to call it "it" */
    rmqr_role role;
    const rmqr_shape *shape;   /* it has a policy's keys as if they were arguments */
    const amqp_table_t *given; /* it has them under their own names; NULL if policies are unknown */
} subject;

void rmqr_check_report(const rmqr_checker *checker, rmqr_finding finding, const char *format, ...) {
    char raw[1280] = "";
    char text[sizeof raw - 8];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    rmqr_text_line(text, sizeof text, amqp_cstring_bytes(raw));
    finding.text = text;
    checker->on_finding(&finding, checker->context);
}

/* Stopping the workers would delete an auto-delete queue, and a delete loses what is on its way. */
const char *rmqr_advice_to_replace(rmqr_role role) {
    if (role == RMQR_ROLE_MAIN)
        return "Declare a new queue without this, start workers on it, and bind it before you "
               "unbind this one. Keep this queue and its workers until no producer uses it, and it "
               "and its retry queues are empty";
    if (role == RMQR_ROLE_RETRY)
        return "Let the workers use the library's own retry queues, under other names. Keep this "
               "queue until 'rmqretry status --api' shows that it holds nothing";
    return "Declare a new queue without this, and send messages there instead. Keep this queue "
           "until its messages have been replayed or handled";
}

static void report(const subject *at, rmqr_severity severity, const char *check, const char *text,
                   const char *fix) {
    rmqr_finding finding = {.check = check,
                            .queue = at->queue,
                            .severity = severity,
                            .fix = fix ? fix : rmqr_advice_to_replace(at->role)};
    if (*at->queue)
        rmqr_check_report(at->checker, finding, "queue '%s' %s", at->queue, text);
    else
        rmqr_check_report(at->checker, finding, "it %s", text);
}

static const char *policy_key_of(const char *argument) { return argument + strlen("x-"); }

static bool is_from_policy(const subject *at, const char *argument) {
    return at->given && rmqr_table_find(at->given, policy_key_of(argument));
}

/* Reports "has <setting> <value>, so <effect>". */
static void blame(const subject *at, rmqr_severity severity, const char *check,
                  const char *argument, const char *effect, const char *fix) {
    const char *value = rmqr_shape_text(at->shape, argument);
    char text[3 * RMQR_NAME_SIZE];
    (void)snprintf(text, sizeof text, "has %s%s%s, so %s",
                   is_from_policy(at, argument) ? policy_key_of(argument) : argument,
                   value ? " " : "", value ? value : "", effect);
    report(at, severity, check, text, fix);
}

/* The same for a check that is named after a setting which has to go. */
static void forbid(const subject *at, rmqr_severity severity, const char *argument,
                   const char *effect) {
    blame(at, severity, policy_key_of(argument), argument, effect,
          is_from_policy(at, argument) ? "Keep that policy off it" : NULL);
}

/* ---- Reading the settings ---- */

static bool has(const subject *at, const char *argument) {
    return rmqr_shape_has(at->shape, argument);
}

static bool is(const subject *at, const char *argument, const char *value) {
    const char *text = rmqr_shape_text(at->shape, argument);
    return text && strcmp(text, value) == 0;
}

static bool is_quorum(const subject *at) { return at->shape->type == RMQR_TYPE_QUORUM; }

/* The argument of a length limit that can be reached, or NULL. */
static const char *length_limit(const subject *at) {
    const char *const limits[] = {"x-max-length", "x-max-length-bytes"};
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++) {
        int64_t limit = ENDLESS;
        if (rmqr_shape_number(at->shape, limits[i], &limit) && limit < ENDLESS)
            return limits[i];
    }
    return NULL;
}

/* A quorum queue takes reject-publish-dlx for drop-head. */
static bool drops_head(const subject *at) {
    return !is(at, "x-overflow", "reject-publish") &&
           (is_quorum(at) || !is(at, "x-overflow", "reject-publish-dlx"));
}

static bool is_at_least_once(const subject *at) {
    return is_quorum(at) && !drops_head(at) && is(at, "x-dead-letter-strategy", "at-least-once");
}

static bool has_low_delivery_limit(const subject *at) {
    return is_quorum(at) && rmqr_limit_is_low(rmqr_shape_traits(at->shape).delivery_limit);
}

/* ---- The rules ---- */

static void check_lifetime(const subject *at) {
    if (at->shape->auto_delete)
        report(at, LOSS, "auto-delete",
               "is auto-delete, so the broker deletes it with its messages when its last consumer "
               "leaves",
               NULL);
    if (at->shape->transient)
        report(
            at, LOSS, "transient",
            "is transient (not durable), so a restart of the broker deletes it with its messages",
            NULL);
    if (has(at, "x-expires"))
        forbid(at, LOSS, "x-expires",
               "the broker deletes it with its messages when it has been unused for that many "
               "milliseconds, as when the workers are down; publishing does not count as use");
}

static void report_delivery_limit(const subject *at, const char *check, const char *what_counts,
                                  const char *fix) {
    int64_t limit = rmqr_shape_traits(at->shape).delivery_limit;
    char text[RMQR_NAME_SIZE];
    (void)snprintf(text, sizeof text,
                   "has %s delivery limit of %" PRId64 ", so the broker deletes a message after "
                   "%" PRId64 " deliveries; %s",
                   has(at, "x-delivery-limit") ? "a" : "RabbitMQ 4's default", limit, limit + 1,
                   what_counts);
    report(at, LOSS, check, text, fix);
}

/* What a queue with no dead-letter exchange deletes by itself. */
static void check_drops(const subject *at) {
    bool is_main = at->role == RMQR_ROLE_MAIN;
    const char *catch_them = "Give it a dead-letter exchange and routing key that lead to the DLQ, "
                             "unless a policy does; a policy can add them to a queue that exists";
    if (length_limit(at) && drops_head(at))
        blame(at, LOSS, "drop-head", length_limit(at),
              "it deletes its oldest message when it is full", is_main ? catch_them : NULL);

    const char *expiry = "a message that has been there for that many milliseconds is deleted";
    if (has(at, "x-message-ttl")) {
        if (is_main)
            blame(at, LOSS, "message-ttl", "x-message-ttl", expiry, catch_them);
        else if (at->role == RMQR_ROLE_DLQ && !is_from_policy(at, "x-message-ttl"))
            blame(at, ADVICE, "message-ttl", "x-message-ttl", expiry,
                  "Replay or export them before then");
        else
            forbid(at, LOSS, "x-message-ttl", expiry);
    }

    if (has_low_delivery_limit(at) && is_main)
        report_delivery_limit(at, "no-dead-letter-exchange",
                              "crashes, restarts and lost connections all count", catch_them);
    else if (has_low_delivery_limit(at))
        report_delivery_limit(
            at, "delivery-limit", "each read counts",
            has(at, "x-delivery-limit") ? NULL : "Give it a policy with delivery-limit 2147483647");
}

static void check_main(const subject *at) {
    if (!has(at, "x-dead-letter-exchange"))
        check_drops(at);
    else if (is_quorum(at) && !is_at_least_once(at))
        report(
            at, ADVICE, "at-most-once",
            "dead-letters at most once: what expires or reaches a limit here is not kept if its "
            "target is full or restarting at that moment",
            "It needs dead-letter-strategy at-least-once and overflow reject-publish. It then "
            "refuses new messages when it is full, so first see that the producers use confirms");
    if (length_limit(at) && !drops_head(at))
        blame(at, ADVICE, "resend", length_limit(at),
              "it can be full. Retries that fall due then are not lost, but the broker holds them, "
              "and those behind them, for 180 s or more",
              "Lower the broker's dead_letter_worker_publisher_confirm_timeout");
}

static void check_retry_queue(const subject *at) {
    if (!is_at_least_once(at))
        report(at, LOSS, "retry-queue-type",
               "dead-letters at most once, so a retry is lost if it falls due while the broker "
               "restarts, or the main queue is full or missing",
               NULL);
    if (is_from_policy(at, "x-message-ttl"))
        forbid(at, ADVICE, "x-message-ttl",
               "retries come back after that many milliseconds, which is before they are due");
    if (is_from_policy(at, "x-delivery-limit") && has_low_delivery_limit(at))
        forbid(at, ADVICE, "x-delivery-limit",
               "a retry that is read more often, as 'rmqretry waiting' does, comes back early");
}

/* The DLQ and the suspect queue, where messages stay until they are read. */
static void check_store(const subject *at) {
    if (!has(at, "x-dead-letter-exchange"))
        check_drops(at);
    else if (has(at, "x-message-ttl"))
        forbid(at, ADVICE, "x-message-ttl",
               "its messages leave by its dead-letter exchange after that many milliseconds");
    if (has(at, "x-delayed-retry-type") && !is(at, "x-delayed-retry-type", "disabled"))
        blame(at, ADVICE, "delayed-retry", "x-delayed-retry-type",
              "each read hides its messages for a while, and it looks empty", NULL);
}

static void apply_rules(const subject *at) {
    if (at->shape->type == RMQR_TYPE_STREAM) {
        report(at, LOSS, "stream",
               "is a stream, where an ack removes nothing and a consumer skips what was sent while "
               "it was away",
               "Use a classic or quorum queue");
        return;
    }
    check_lifetime(at);
    /* The other rules go by what a queue lacks. */
    if (!at->shape->complete)
        return;
    if (at->role == RMQR_ROLE_MAIN)
        check_main(at);
    else if (at->role == RMQR_ROLE_RETRY)
        check_retry_queue(at);
    else
        check_store(at);
    if (at->role != RMQR_ROLE_MAIN && length_limit(at) && !drops_head(at))
        forbid(at, ADVICE, length_limit(at),
               "when it is full it refuses messages. A worker's copy then holds up its original, "
               "and what the broker dead-letters at most once is lost");
}

void rmqr_apply_rules(const rmqr_checker *checker, const char *queue, rmqr_role role,
                      const rmqr_shape *shape) {
    apply_rules(&(subject){checker, queue, role, shape, NULL});
}

/* ---- Settings that the caller has found ---- */

/* False if the table has no string or integer under that key. */
static bool read_text(const amqp_table_t *table, const char *key, char text[RMQR_NAME_SIZE]) {
    const amqp_field_value_t *value = rmqr_table_find(table, key);
    amqp_bytes_t bytes;
    if (rmqr_field_text(value, &bytes))
        (void)snprintf(text, RMQR_NAME_SIZE, "%.*s", RMQR_BYTES_ARGS(bytes));
    else if (value && value->kind == AMQP_FIELD_KIND_I64)
        (void)snprintf(text, RMQR_NAME_SIZE, "%" PRId64, value->value.i64);
    else if (value && value->kind == AMQP_FIELD_KIND_I32)
        (void)snprintf(text, RMQR_NAME_SIZE, "%" PRId32, value->value.i32);
    else
        return false;
    return true;
}

static bool is_flag(const amqp_table_t *table, const char *key, bool truth) {
    const amqp_field_value_t *value = rmqr_table_find(table, key);
    return value && value->kind == AMQP_FIELD_KIND_BOOLEAN && (bool)value->value.boolean == truth;
}

static rmqr_status read_shape(const amqp_table_t *settings, rmqr_shape *shape, rmqr_error *error) {
    static const char *const known[] = {"x-expires",
                                        "x-message-ttl",
                                        "x-max-length",
                                        "x-max-length-bytes",
                                        "x-overflow",
                                        "x-delivery-limit",
                                        "x-delayed-retry-type",
                                        "x-dead-letter-exchange",
                                        "x-dead-letter-strategy"};
    char type[RMQR_NAME_SIZE];
    char version[RMQR_NAME_SIZE];
    if (!read_text(settings, "type", type) || !read_text(settings, "rabbitmq_version", version))
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "the settings must have 'type' and 'rabbitmq_version'");
    *shape = (rmqr_shape){.complete = true,
                          .type = strcmp(type, "quorum") == 0   ? RMQR_TYPE_QUORUM
                                  : strcmp(type, "stream") == 0 ? RMQR_TYPE_STREAM
                                                                : RMQR_TYPE_CLASSIC,
                          .transient = is_flag(settings, "durable", false),
                          .auto_delete = is_flag(settings, "auto_delete", true),
                          .major_version = strtol(version, NULL, 10)};
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        rmqr_shape_argument *next = &shape->arguments[shape->count];
        (void)snprintf(next->name, sizeof next->name, "%s", known[i]);
        if (read_text(settings, policy_key_of(known[i]), next->value) ||
            read_text(settings, known[i], next->value))
            shape->count++;
    }
    return RMQR_OK;
}

rmqr_status rmqr_settings_check(const char *role, const amqp_table_t *settings,
                                rmqr_finding_callback callback, void *context, rmqr_error *error) {
    static const char *const roles[] = {[RMQR_ROLE_MAIN] = "main",
                                        [RMQR_ROLE_DLQ] = "dlq",
                                        [RMQR_ROLE_RETRY] = "retry",
                                        [RMQR_ROLE_SUSPECT] = "suspect"};
    rmqr_role found = RMQR_ROLE_MAIN;
    while (found < RMQR_ROLE_SUSPECT && strcmp(roles[found], role) != 0)
        found++;
    if (strcmp(roles[found], role) != 0)
        return rmqr_error_set(error, RMQR_E_INVALID, "a role is main, dlq, retry or suspect");
    rmqr_shape shape = {0};
    rmqr_status status = read_shape(settings, &shape, error);
    rmqr_checker checker = {.on_finding = callback, .context = context};
    if (!status)
        apply_rules(&(subject){&checker, "", found, &shape, settings});
    return status;
}
