#include "topology/rules.h"

#include "base/text.h"
#include "message/wire.h"

#include <inttypes.h>
#include <stdlib.h>

/* No queue reaches this length. A policy cannot be empty, so one may set it and nothing else. */
#define ENDLESS INT64_C(1000000000000000)

#define LOSS RMQR_SEVERITY_LOSS
#define ADVICE RMQR_SEVERITY_ADVICE

/* Stopping the workers would delete an auto-delete queue, and a delete loses what is on its way. */
static const char *advice_to_replace(rmqr_role role) {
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

void rmqr_check_report(const rmqr_checker *at, rmqr_severity severity, const char *check,
                       const char *fix, const char *format, ...) {
    char text[1280];
    va_list arguments;
    va_start(arguments, format);
    rmqr_text_vformat(text, sizeof text, format, arguments);
    va_end(arguments);
    if (*at->queue)
        rmqr_text_format(text, sizeof text, "queue '%s' %s", at->queue, text);
    else
        rmqr_text_format(text, sizeof text, "it %s", text);
    rmqr_finding finding = {.check = check,
                            .queue = at->queue,
                            .severity = severity,
                            .text = text,
                            .fix = fix ? fix : advice_to_replace(at->role)};
    at->on_finding(&finding, at->context);
}

static const char *policy_key_of(const char *argument) { return argument + strlen("x-"); }

static bool is_from_policy(const rmqr_checker *at, const char *argument) {
    const rmqr_shape_argument *found = rmqr_shape_find(at->shape, argument);
    return found && found->from_policy;
}

/* Reports "has <setting> <value>, so <effect>". */
static void blame(const rmqr_checker *at, rmqr_severity severity, const char *check,
                  const char *argument, const char *effect, const char *fix) {
    const char *value = rmqr_shape_text(at->shape, argument);
    rmqr_check_report(at, severity, check, fix, "has %s%s%s, so %s",
                      is_from_policy(at, argument) ? policy_key_of(argument) : argument,
                      value ? " " : "", value ? value : "", effect);
}

/* The same for a check that is named after a setting which has to go, if the queue has it. */
static void forbid(const rmqr_checker *at, rmqr_severity severity, const char *argument,
                   const char *effect) {
    if (rmqr_shape_has(at->shape, argument))
        blame(at, severity, policy_key_of(argument), argument, effect,
              is_from_policy(at, argument) ? "Keep that policy off it" : NULL);
}

/* The argument of a length limit that can be reached, or NULL. */
static const char *length_limit(const rmqr_shape *shape) {
    const char *const limits[] = {"x-max-length", "x-max-length-bytes"};
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++) {
        int64_t limit = ENDLESS;
        if (rmqr_shape_number(shape, limits[i], &limit) && limit < ENDLESS)
            return limits[i];
    }
    return NULL;
}

/* A quorum queue takes reject-publish-dlx for drop-head. */
static bool drops_head(const rmqr_shape *shape) {
    return !rmqr_shape_is(shape, "x-overflow", "reject-publish") &&
           (shape->type == RMQR_TYPE_QUORUM ||
            !rmqr_shape_is(shape, "x-overflow", "reject-publish-dlx"));
}

static bool is_at_least_once(const rmqr_shape *shape) {
    return shape->type == RMQR_TYPE_QUORUM && !drops_head(shape) &&
           rmqr_shape_is(shape, "x-dead-letter-strategy", "at-least-once");
}

static bool has_low_delivery_limit(const rmqr_shape *shape) {
    rmqr_queue_traits traits = rmqr_shape_traits(shape);
    return traits.quorum && rmqr_limit_is_low(traits.delivery_limit);
}

static void check_lifetime(const rmqr_checker *at) {
    if (at->shape->auto_delete)
        rmqr_check_report(at, LOSS, "auto-delete", NULL,
                          "is auto-delete, so the broker deletes it with its messages when its "
                          "last consumer leaves");
    if (at->shape->transient)
        rmqr_check_report(at, LOSS, "transient", NULL,
                          "is transient (not durable), so a restart of the broker deletes it with "
                          "its messages");
    forbid(at, LOSS, "x-expires",
           "the broker deletes it with its messages when it has been unused for that many "
           "milliseconds, as when the workers are down; publishing does not count as use");
}

/* What a queue with no dead-letter exchange deletes by itself. */
static void check_drops(const rmqr_checker *at) {
    const rmqr_shape *shape = at->shape;
    bool is_main = at->role == RMQR_ROLE_MAIN;
    const char *catch_them = "Give it a dead-letter exchange and routing key that lead to the DLQ, "
                             "unless a policy does; a policy can add them to a queue that exists";
    if (length_limit(shape) && drops_head(shape))
        blame(at, LOSS, "drop-head", length_limit(shape),
              "it deletes its oldest message when it is full", is_main ? catch_them : NULL);

    const char *expiry = "a message that has been there for that many milliseconds is deleted";
    bool has_ttl = rmqr_shape_has(shape, "x-message-ttl");
    if (has_ttl && is_main)
        blame(at, LOSS, "message-ttl", "x-message-ttl", expiry, catch_them);
    else if (has_ttl && at->role == RMQR_ROLE_DLQ && !is_from_policy(at, "x-message-ttl"))
        blame(at, ADVICE, "message-ttl", "x-message-ttl", expiry,
              "Replay or export them before then");
    else
        forbid(at, LOSS, "x-message-ttl", expiry);

    if (!has_low_delivery_limit(shape))
        return;
    int64_t limit = rmqr_shape_traits(shape).delivery_limit;
    bool chosen = rmqr_shape_has(shape, "x-delivery-limit");
    const char *lift_it = chosen ? NULL : "Give it a policy with delivery-limit 2147483647";
    rmqr_check_report(at, LOSS, is_main ? "no-dead-letter-exchange" : "delivery-limit",
                      is_main ? catch_them : lift_it,
                      "has %s delivery limit of %" PRId64 ", so the broker deletes a message after "
                      "%" PRId64 " deliveries; %s",
                      chosen ? "a" : "RabbitMQ 4's default", limit, limit + 1,
                      is_main ? "crashes, restarts and lost connections all count"
                              : "each read counts");
}

static void check_main(const rmqr_checker *at) {
    const rmqr_shape *shape = at->shape;
    if (!rmqr_shape_has(shape, RMQR_DLX))
        check_drops(at);
    else if (shape->type == RMQR_TYPE_QUORUM && !is_at_least_once(shape))
        rmqr_check_report(
            at, ADVICE, "at-most-once",
            "It needs dead-letter-strategy at-least-once and overflow reject-publish. It then "
            "refuses new messages when it is full, so first see that the producers use confirms",
            "dead-letters at most once: what expires or reaches a limit here is not kept if its "
            "target is full or restarting at that moment");
    if (length_limit(shape) && !drops_head(shape))
        blame(at, ADVICE, "resend", length_limit(shape),
              "it can be full. Retries that fall due then are not lost, but the broker holds them, "
              "and those behind them, for 180 s or more",
              "Lower the broker's dead_letter_worker_publisher_confirm_timeout");
}

static void check_retry_queue(const rmqr_checker *at) {
    if (!is_at_least_once(at->shape))
        rmqr_check_report(at, LOSS, "retry-queue-type", NULL,
                          "dead-letters at most once, so a retry is lost if it falls due while "
                          "the broker restarts, or the main queue is full or missing");
    if (is_from_policy(at, "x-message-ttl"))
        forbid(at, ADVICE, "x-message-ttl",
               "retries come back after that many milliseconds, which is before they are due");
    if (is_from_policy(at, "x-delivery-limit") && has_low_delivery_limit(at->shape))
        forbid(at, ADVICE, "x-delivery-limit",
               "a retry that is read more often, as 'rmqretry waiting' does, comes back early");
}

/* The DLQ and the suspect queue, where messages stay until they are read. */
static void check_store(const rmqr_checker *at) {
    if (!rmqr_shape_has(at->shape, RMQR_DLX))
        check_drops(at);
    else
        forbid(at, ADVICE, "x-message-ttl",
               "its messages leave by its dead-letter exchange after that many milliseconds");
    if (rmqr_shape_delays_returns(at->shape))
        blame(at, ADVICE, "delayed-retry", "x-delayed-retry-type",
              "each read hides its messages for a while, and it looks empty", NULL);
}

void rmqr_apply_rules(const rmqr_checker *at) {
    const rmqr_shape *shape = at->shape;
    if (shape->type == RMQR_TYPE_STREAM) {
        rmqr_check_report(at, LOSS, "stream", "Use a classic or quorum queue",
                          "is a stream, where an ack removes nothing and a consumer skips what "
                          "was sent while it was away");
        return;
    }
    check_lifetime(at);
    /* The other rules go by what a queue lacks. */
    if (!shape->complete)
        return;
    if (at->role == RMQR_ROLE_MAIN)
        check_main(at);
    else if (at->role == RMQR_ROLE_RETRY)
        check_retry_queue(at);
    else
        check_store(at);
    if (at->role != RMQR_ROLE_MAIN && length_limit(shape) && !drops_head(shape))
        forbid(at, ADVICE, length_limit(shape),
               "when it is full it refuses messages. A worker's copy then holds up its original, "
               "and what the broker dead-letters at most once is lost");
}

/* The settings are a shape's arguments, and a policy's keys are those without their "x-". */
static rmqr_status read_settings(const amqp_table_t *settings, rmqr_shape *shape,
                                 rmqr_error *error) {
    static const char *const known[] = {"x-expires",
                                        "x-message-ttl",
                                        "x-max-length",
                                        "x-max-length-bytes",
                                        "x-overflow",
                                        "x-delivery-limit",
                                        "x-delayed-retry-type",
                                        RMQR_DLX,
                                        "x-dead-letter-strategy"};
    static const char *const facts[] = {"type", "rabbitmq_version", "durable", "auto_delete"};
    for (size_t i = 0; i < sizeof facts / sizeof *facts; i++)
        rmqr_shape_add(shape, facts[i], rmqr_table_find(settings, facts[i]));
    int64_t version = 0;
    if (!rmqr_shape_has(shape, "type") || !rmqr_shape_number(shape, "rabbitmq_version", &version))
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "the settings must have 'type' and 'rabbitmq_version'");
    shape->major_version = (long)version;
    shape->transient = rmqr_shape_is(shape, "durable", "false");
    shape->auto_delete = rmqr_shape_is(shape, "auto_delete", "true");
    if (rmqr_shape_is(shape, "type", "quorum"))
        shape->type = RMQR_TYPE_QUORUM;
    if (rmqr_shape_is(shape, "type", "stream"))
        shape->type = RMQR_TYPE_STREAM;
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        if (rmqr_shape_add(shape, known[i], rmqr_table_find(settings, policy_key_of(known[i]))))
            shape->arguments[shape->count - 1].from_policy = true;
        else
            rmqr_shape_add(shape, known[i], rmqr_table_find(settings, known[i]));
    }
    return RMQR_OK;
}

rmqr_status rmqr_queues_check_settings(const char *role, const amqp_table_t *settings,
                                       rmqr_finding_callback callback, void *context,
                                       rmqr_error *error) {
    rmqr_shape shape = {.complete = true, .type = RMQR_TYPE_CLASSIC};
    rmqr_checker at = {callback, context, "", RMQR_ROLE_MAIN, &shape};
    while (at.role < RMQR_ROLE_COUNT && strcmp(rmqr_role_names[at.role], role) != 0)
        at.role++;
    if (at.role == RMQR_ROLE_COUNT)
        return rmqr_error_set(error, RMQR_E_INVALID, "a role is main, dlq, retry or suspect");
    rmqr_status status = read_settings(settings, &shape, error);
    if (!status)
        rmqr_apply_rules(&at);
    return status;
}
