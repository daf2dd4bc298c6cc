/* Checking a worker's queues without running one. */
#include "base/error.h"
#include "topology/checks.h"
#include "topology/keys.h"
#include "topology/limit.h"
#include "topology/topology.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A little past 20, the limit that RabbitMQ suggests. */
#define MOST_RETURNS 24

#define LOCK_PATIENCE_MS 3000

/* What keeps a worker from starting is a finding here. */
static rmqr_status check_one(const rmqr_checker *checker, size_t queue, rmqr_error *error) {
    const rmqr_config *config = checker->config;
    rmqr_finding finding = {.queue = config->queues[queue], .severity = RMQR_SEVERITY_LOSS};
    rmqr_shape shape;
    rmqr_error cause;
    rmqr_status status = rmqr_check_queue(checker, queue, &shape, &cause);
    if (!rmqr_link_ok(checker->link) || (status == RMQR_E_NOT_FOUND && queue == RMQR_MAIN_QUEUE))
        return rmqr_error_copy(error, &cause);
    if (status == RMQR_E_CONFLICT) {
        finding.check = "stream";
        finding.fix = "Consume from a classic or quorum queue";
        rmqr_check_report(checker, finding, "%s", cause.text);
    } else if (status == RMQR_E_NOT_FOUND && queue < config->queue_count) {
        finding.check = "missing";
        finding.severity = RMQR_SEVERITY_ADVICE;
        finding.fix = "Run 'rmqretry declare' before the first traffic";
        rmqr_check_report(checker, finding, "queue '%s' does not exist%s", finding.queue,
                          config->options.declare ? " yet" : ", so copies for it would be held up");
    }
    return RMQR_OK;
}

/* Under the DLQ's lock, because a scan uses the same scratch queue. */
static rmqr_status measure(rmqr_link *link, const char *dlq, int64_t most, rmqr_measurement *found,
                           rmqr_error *error) {
    rmqr_status lock = rmqr_scan_lock(link, dlq, LOCK_PATIENCE_MS);
    if (lock == RMQR_E_BUSY)
        return rmqr_error_set(error, lock, "a scan of the DLQ may be using it");
    rmqr_status status = rmqr_limit_measure(link->options, dlq, true, most, found, error);
    if (!lock)
        rmqr_scan_unlock(link, dlq);
    return status;
}

/* Of all that a policy can set, only a delivery limit shows itself quickly. */
static void check_policy(const rmqr_checker *checker) {
    const char *dlq = checker->config->queues[RMQR_DLQ];
    rmqr_finding finding = {.check = "policy-delivery-limit", .queue = dlq};
    rmqr_measurement found = {0};
    rmqr_error obstacle;
    if (measure(checker->link, dlq, MOST_RETURNS, &found, &obstacle) || found.delayed) {
        finding.severity = RMQR_SEVERITY_UNCHECKED;
        finding.fix = "Read its policy in the management API";
        rmqr_check_report(checker, finding,
                          "the policy of '%s' could not be tried on a scratch queue: %s", dlq,
                          found.delayed ? "delayed retry hid the test message" : obstacle.text);
    } else if (found.returns < MOST_RETURNS) {
        finding.severity = RMQR_SEVERITY_LOSS;
        finding.fix = "Run 'rmqretry doctor --api', which names the policy and prints the commands "
                      "that lift it in a safe order";
        rmqr_check_report(
            checker, finding,
            "a policy gives quorum queues named like '%s' a delivery limit of %" PRId64
            ", so the broker deletes a dead letter that other tools read more often",
            dlq, found.returns);
    }
}

/* True if workers have chosen to keep the routing key, or the first one to start will. */
static bool keeps_key(rmqr_link *link, const rmqr_config *plain, const rmqr_config *keyed) {
    if (plain->lanes.count == 0)
        return false;
    size_t longest = rmqr_suspect_queue(plain) - 1;
    if (!rmqr_queue_look(link, keyed->queues[longest], NULL, NULL))
        return true;
    return rmqr_queue_look(link, plain->queues[longest], NULL, NULL) == RMQR_E_NOT_FOUND &&
           rmqr_needs_routing_key(link, plain->options.queue);
}

static rmqr_status check_all(rmqr_checker checker, rmqr_error *error) {
    const rmqr_config *plain = checker.config;
    rmqr_config *keyed =
        rmqr_may_choose_to_keep_key(&plain->options) ? rmqr_keyed_config_new(plain, NULL) : NULL;
    if (keyed && keeps_key(checker.link, plain, keyed))
        checker.config = keyed;
    size_t count = rmqr_queues_in_use(checker.link, checker.config);
    rmqr_status status = RMQR_OK;
    for (size_t queue = 0; !status && queue < count; queue++)
        status = check_one(&checker, queue, error);
    if (!status)
        check_policy(&checker);
    free(keyed);
    return status;
}

/* Whether the DLQ's depth can be believed. */
static rmqr_status check_delayed_retry(rmqr_checker checker, rmqr_error *error) {
    rmqr_link *link = checker.link;
    const rmqr_config *config = checker.config;
    if (!rmqr_may_delay_returns(link))
        return RMQR_OK;
    const char *dlq = config->queues[RMQR_DLQ];
    rmqr_arguments ours;
    rmqr_queue_arguments(&ours, config, RMQR_DLQ);
    rmqr_shape shape;
    rmqr_status status = rmqr_shape_learn(link, dlq, &ours.table, &shape, error);
    if (status || shape.type == RMQR_TYPE_CLASSIC)
        return status;
    const char *delay = rmqr_shape_text(&shape, "x-delayed-retry-type");
    rmqr_measurement found = {.delayed = delay && strcmp(delay, "disabled") != 0};
    rmqr_error cause;
    if (!delay && (status = measure(link, dlq, 1, &found, &cause)))
        return rmqr_error_set(error, status,
                              "cannot tell whether delayed retry hides dead letters of '%s': %s",
                              dlq, cause.text);
    if (found.delayed)
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "queue '%s' has delayed retry, which hides its dead letters for a "
                              "while after each read, so only the management API can count them",
                              dlq);
    return RMQR_OK;
}

static rmqr_status connect_for(rmqr_status (*check)(rmqr_checker, rmqr_error *),
                               const rmqr_options *options, rmqr_finding_callback callback,
                               void *context, rmqr_error *error) {
    rmqr_config config;
    rmqr_status status = rmqr_config_init(&config, options, true, error);
    if (status)
        return status;
    rmqr_link link;
    rmqr_link_init(&link, &config.options, "checking", (rmqr_listener){0});
    status = rmqr_link_open(&link)
                 ? rmqr_error_copy(error, &link.error)
                 : check((rmqr_checker){&link, &config, callback, context}, error);
    rmqr_link_destroy(&link);
    return status;
}

rmqr_status rmqr_queues_check(const rmqr_options *options, rmqr_finding_callback callback,
                              void *context, rmqr_error *error) {
    return connect_for(check_all, options, callback, context, error);
}

rmqr_status rmqr_queues_check_delayed_retry(const rmqr_options *options, rmqr_error *error) {
    return connect_for(check_delayed_retry, options, NULL, NULL, error);
}
