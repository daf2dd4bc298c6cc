#include "dlq/probe.h"

#include "base/error.h"
#include "base/numbers.h"
#include "message/wire.h"
#include "topology/limit.h"
#include "topology/rules.h"
#include "topology/topology.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A letter keeps this many returns in hand, for scans that are killed. */
#define SPARE_RETURNS 2

/* Each return that is tried costs a commit, so a policy's limit is sought only this far. */
#define MOST_RETURNS_TRIED 1100

#define FORCE(options) RMQR_OPTION(options, "force")
/* Only one policy applies, so a new one would take away a dead-letter exchange or an overflow. */
#define OWN_POLICY "a policy of its own, with a higher priority, the present policy's other keys"
/* A policy for the DLQ alone can stop the sentinel from expiring, and so the others' renewal. */
#define LIFT                                                                                       \
    "Run 'rmqretry doctor QUEUE --dlq DLQ --api URL', which prints the commands that "             \
    "lift the limit in a safe order"

static int64_t number_at_end(const char *name) {
    const char *digits = name + strlen(name);
    while (digits > name && isdigit((unsigned char)digits[-1]))
        digits--;
    return strtoll(digits, NULL, 10);
}

/* A prefix may end in digits too. */
static bool ends_with(const char *name, int64_t number) {
    char ending[32];
    size_t length = (size_t)snprintf(ending, sizeof ending, "%" PRId64, number);
    return strlen(name) > length && strcmp(name + strlen(name) - length, ending) == 0;
}

/* Each wrong guess is an error in the broker's log, so a queue of our own making comes first. */
static rmqr_status learn(rmqr_link *link, const rmqr_subject *subject, rmqr_shape *shape,
                         rmqr_error *error) {
    rmqr_arguments likely;
    if (subject->returns_to)
        rmqr_lane_arguments(&likely, number_at_end(subject->name), link->options->exchange,
                            subject->returns_to);
    else
        rmqr_dlq_arguments(&likely);
    return rmqr_shape_learn(link, subject->name, &likely.table, shape, error);
}

static rmqr_status refuse_wrong_kind(const rmqr_subject *subject, const rmqr_shape *shape,
                                     int64_t ttl_ms, rmqr_error *error) {
    const char *queue = subject->name;
    if (shape->auto_delete)
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "queue '%s' is auto-delete, so the broker would delete it with its "
                              "letters when the scan ends; a DLQ must not be",
                              queue);
    if (shape->type == RMQR_TYPE_STREAM)
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "'%s' is a stream, and a DLQ must be a classic or quorum queue",
                              queue);
    /* Whatever its prefix, the name of one of ours ends with its TTL. */
    if (!subject->returns_to && ttl_ms > 0 && ends_with(queue, ttl_ms) &&
        rmqr_shape_has(shape, "x-dead-letter-strategy"))
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "'%s' is a retry queue and not a DLQ: its messages are on their way "
                              "back to a consumer",
                              queue);
    return RMQR_OK;
}

static rmqr_status refuse_hiding(const rmqr_link *link, const char *queue, rmqr_error *error) {
    return rmqr_error_set(error, RMQR_E_CONFLICT,
                          "queue '%s' has delayed retry, so the broker hides its messages for "
                          "a while after each read, also from its depth. Give it " OWN_POLICY
                          " and delayed-retry-type disabled, or use "
                          "%s to read those that it shows now",
                          queue, FORCE(link->options));
}

/* A delivery limit deletes nothing here: it sends a retry back to its queue early. */
static rmqr_status judge_retry_queue(const rmqr_link *link, const rmqr_subject *subject,
                                     const rmqr_shape *shape, rmqr_error *error) {
    const rmqr_options *options = link->options;
    const char *key = rmqr_shape_text(shape, RMQR_DLX_KEY);
    if (key && rmqr_shape_is(shape, RMQR_DLX, "") && strcmp(key, subject->returns_to) != 0)
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "the messages of '%s' return to '%s', and not to '%s'", subject->name,
                              key, subject->returns_to);
    rmqr_measurement found = {0};
    if (!subject->force && shape->type == RMQR_TYPE_QUORUM && rmqr_may_delay_returns(link))
        rmqr_limit_measure(options, subject->name, true, 1, &found, NULL);
    if (found.delayed || found.delayed_after_nack)
        return refuse_hiding(link, subject->name, error);
    if (subject->force || rmqr_shape_has(shape, RMQR_DLX) || rmqr_shape_has(shape, RMQR_DLX_KEY))
        return RMQR_OK;
    return rmqr_error_set(error, RMQR_E_CONFLICT,
                          "cannot tell that '%s' is a retry queue, and reading another kind can "
                          "delete messages. Use %s only if it has a dead-letter "
                          "exchange. %s%s",
                          subject->name, FORCE(options),
                          shape->complete ? "Its arguments name none"
                                          : "Finding out takes configure permission: ",
                          shape->obstacle.text);
}

static void warn_of_limit(const rmqr_subject *subject, rmqr_traits *traits) {
    bool certain = subject->limit != RMQR_UNSET;
    rmqr_error_set(
        &traits->warning, RMQR_OK,
        "%s'%s' %s a delivery limit of %" PRId64
        ", and each read counts. A dead letter that nears it is replaced by a fresh copy at the "
        "tail, but another tool can still delete it. " LIFT,
        certain ? "" : "queues named like ", subject->name, certain ? "has" : "have",
        traits->limit);
}

/* Returns true if the broker hides a letter that is put back. */
static bool measure(const rmqr_options *options, const rmqr_subject *subject, rmqr_traits *traits,
                    int64_t most) {
    rmqr_measurement found;
    rmqr_error cause;
    int64_t cleared = traits->cleared;
    traits->cleared = RMQR_NO_LIMIT;
    if (rmqr_limit_measure(options, subject->name, traits->has_argument, most, &found, &cause)) {
        /* The limit may lie just past what an earlier measurement has cleared. */
        traits->limit = rmqr_min(traits->limit, cleared);
        if (!subject->force && subject->limit == RMQR_UNSET)
            rmqr_error_set(&traits->warning, cause.status,
                           "cannot tell whether a policy gives '%s' a delivery limit, under which "
                           "reading deletes dead letters; %s vouches that none does. "
                           "The check uses a scratch queue, and failed: %s",
                           subject->name, FORCE(options), cause.text);
        return false;
    }
    traits->may_publish = true;
    if (found.delayed || subject->limit != RMQR_UNSET)
        return found.delayed;
    if (found.returns == most) {
        traits->cleared = most;
    } else if (found.returns < traits->limit) {
        traits->limit = found.returns;
        warn_of_limit(subject, traits);
    }
    return false;
}

/* Whether a declare that names no type makes a quorum queue, as then nobody chose its limit. */
static bool is_quorum_by_default(rmqr_link *link, const char *queue) {
    amqp_table_entry_t other_type = rmqr_entry("x-max-age", rmqr_text_field("1s"));
    return !rmqr_queue_declare(link, queue, (amqp_table_t){1, &other_type}, NULL);
}

/* `own` is what the arguments or the broker's default say. */
static rmqr_status judge_limit(rmqr_link *link, const rmqr_subject *subject,
                               const rmqr_traits *traits, int64_t own, rmqr_error *error) {
    const char *queue = subject->name;
    bool by_own = traits->limit == own;
    const char *cure = by_own && traits->has_argument
                           ? "No policy raises it: shovel them to a queue with x-delivery-limit "
                             "2147483647"
                           : LIFT;
    if (traits->limit == 0)
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "quorum queue '%s' has a delivery limit of 0, so the first look "
                              "would delete its letters. %s",
                              queue, cure);
    bool renewable = traits->may_publish && traits->limit >= SPARE_RETURNS;
    if (traits->limit == RMQR_NO_LIMIT || subject->force || (renewable && !by_own))
        return RMQR_OK;
    if (!by_own || traits->has_argument)
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "quorum queue '%s' has a delivery limit of %" PRId64
                              ", and deletes a letter that is read more often. %s; or use %s to "
                              "spend one read",
                              queue, traits->limit, cure, FORCE(link->options));
    if (renewable && is_quorum_by_default(link, queue))
        return RMQR_OK;
    return rmqr_error_set(
        error, RMQR_E_CONFLICT,
        "quorum queue '%s' has RabbitMQ 4's default delivery limit, which deletes a letter that is "
        "read more than %" PRId64 " times. Lift it by setting delivery-limit to "
        "2147483647 in the queue's policy, or in a new one if it has none; then use %s, because a "
        "client cannot see policies",
        queue, own, FORCE(link->options));
}

static int64_t unless_harmless(int64_t limit) {
    return rmqr_limit_is_low(limit) ? limit : RMQR_NO_LIMIT;
}

static rmqr_status judge_dlq(rmqr_link *link, const rmqr_subject *subject, const rmqr_shape *shape,
                             rmqr_traits *traits, rmqr_error *error) {
    int64_t own = traits->limit;
    /* A classic queue has no limit, and the broker compares auto-delete before the arguments. */
    if (traits->classic)
        return RMQR_OK;
    if (!shape->complete && !subject->force && own == RMQR_NO_LIMIT)
        return rmqr_error_set(
            error, RMQR_E_CONFLICT,
            "cannot tell whether queue '%s' has a delivery limit or is auto-delete: either way "
            "reading deletes letters. Use %s only if neither is so. Finding out takes "
            "configure permission, and the broker said: %s",
            subject->name, FORCE(link->options), shape->obstacle.text);
    if (subject->limit != RMQR_UNSET)
        traits->limit = unless_harmless(subject->limit);
    bool hides = measure(link->options, subject, traits, 2 * SPARE_RETURNS);
    /* A slow broker is no reason to read unprotected: the next try may well succeed. */
    if (traits->warning.status == RMQR_E_TIMEOUT)
        return rmqr_error_set(error, RMQR_E_TIMEOUT,
                              "could not read queue '%s': the check for a delivery limit, which "
                              "uses a scratch queue, timed out. Try again",
                              subject->name);
    if ((hides || rmqr_shape_delays_returns(shape)) && !subject->force)
        return refuse_hiding(link, subject->name, error);
    if (traits->limit != RMQR_NO_LIMIT && traits->may_publish && !subject->force)
        warn_of_limit(subject, traits);
    return judge_limit(link, subject, traits, own, error);
}

static rmqr_return_key return_key_of(const rmqr_link *link, const char *queue,
                                     const rmqr_shape *shape) {
    const char *key = rmqr_shape_text(shape, RMQR_DLX_KEY);
    if (key)
        return strcmp(key, queue) == 0 ? RMQR_KEY_QUEUE : RMQR_KEY_OTHER;
    if (!shape->complete)
        return link->options->keep_routing_key ? RMQR_KEY_KEPT : RMQR_KEY_QUEUE;
    if (!rmqr_shape_text(shape, RMQR_DLX))
        return RMQR_KEY_QUEUE;
    char ours[RMQR_NAME_SIZE + sizeof RMQR_RETURN_SUFFIX];
    (void)snprintf(ours, sizeof ours, "%s" RMQR_RETURN_SUFFIX, queue);
    return rmqr_shape_is(shape, RMQR_DLX, ours) ? RMQR_KEY_KEPT : RMQR_KEY_OTHER;
}

rmqr_status rmqr_probe(rmqr_link *link, const rmqr_subject *subject, rmqr_traits *traits,
                       rmqr_error *error) {
    rmqr_shape shape;
    rmqr_status status = learn(link, subject, &shape, error);
    if (status)
        return status;
    rmqr_queue_traits declared = rmqr_shape_traits(&shape);
    *traits = (rmqr_traits){.classic = shape.type == RMQR_TYPE_CLASSIC,
                            .serves_all = declared.known && !declared.single_active,
                            .limit = unless_harmless(declared.delivery_limit),
                            .cleared = RMQR_NO_LIMIT,
                            .has_argument = rmqr_shape_has(&shape, "x-delivery-limit")};
    rmqr_shape_number(&shape, "x-message-ttl", &traits->ttl_ms);
    if (subject->returns_to)
        traits->return_key = return_key_of(link, subject->returns_to, &shape);
    status = refuse_wrong_kind(subject, &shape, traits->ttl_ms, error);
    if (status)
        return status;
    return subject->returns_to ? judge_retry_queue(link, subject, &shape, error)
                               : judge_dlq(link, subject, &shape, traits, error);
}

rmqr_status rmqr_probe_empty(rmqr_link *link, const rmqr_subject *subject, rmqr_error *error) {
    if (subject->force || subject->returns_to || !rmqr_may_delay_returns(link))
        return RMQR_OK;
    rmqr_shape shape;
    rmqr_measurement found = {0};
    if (learn(link, subject, &shape, NULL) || shape.type != RMQR_TYPE_QUORUM)
        return RMQR_OK;
    rmqr_limit_measure(link->options, subject->name, true, 1, &found, NULL);
    return found.delayed ? refuse_hiding(link, subject->name, error) : RMQR_OK;
}

bool rmqr_is_worn(const rmqr_options *options, const rmqr_subject *subject, rmqr_traits *traits,
                  int64_t returns) {
    int64_t needed = returns + SPARE_RETURNS;
    if (traits->may_publish && needed >= traits->cleared &&
        needed < rmqr_min(traits->limit, MOST_RETURNS_TRIED))
        measure(options, subject, traits, needed + needed / 8 + 2);
    return needed >= traits->limit;
}
