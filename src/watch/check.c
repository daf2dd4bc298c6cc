/* Checking a worker's queues without running one. */
#include "watch/survey.h"

#include "topology/keys.h"
#include "topology/limit.h"
#include "topology/rules.h"

#include <inttypes.h>

/* A little past 20, the limit that RabbitMQ suggests. */
#define MOST_RETURNS 24

#define LOCK_PATIENCE_MS 3000

/* What keeps a worker from starting is a finding here. */
static rmqr_status check_one(rmqr_checker at, rmqr_link *link, const rmqr_config *config,
                             size_t queue, rmqr_error *error) {
    rmqr_shape shape = {0};
    rmqr_error cause;
    at.queue = config->queues[queue];
    at.role = rmqr_role_of(config, queue);
    at.shape = &shape;
    bool missing = rmqr_queue_learn(link, config, queue, &shape, &cause) == RMQR_E_NOT_FOUND;
    if (missing && queue == RMQR_MAIN_QUEUE)
        return rmqr_error_copy(error, &cause);
    if (missing && queue < config->queue_count)
        rmqr_check_report(&at, RMQR_SEVERITY_ADVICE, "missing",
                          "Run 'rmqretry declare' before the first traffic", "does not exist%s",
                          config->options.declare ? " yet" : ", so copies for it would be held up");
    if (shape.type == RMQR_TYPE_STREAM)
        rmqr_apply_rules(&at);
    else if (rmqr_check_queue(&at, link, config, queue, &cause) && rmqr_link_ok(link))
        rmqr_check_report(&at, RMQR_SEVERITY_LOSS, "order",
                          "Use a queue that 'rmqretry declare --order-by' has made",
                          "would be refused by a worker: %s", cause.text);
    return rmqr_link_status(link, error);
}

/* Under the DLQ's lock, because a scan uses the same scratch queue. */
static rmqr_status measure(rmqr_link *link, const char *dlq, int64_t most, rmqr_measurement *found,
                           rmqr_error *error) {
    rmqr_queue_lock lock = {0};
    if (rmqr_queue_lock_take(&lock, link, dlq, LOCK_PATIENCE_MS, NULL) == RMQR_E_BUSY)
        return rmqr_error_set(error, RMQR_E_BUSY, "a scan of the DLQ may be using it");
    rmqr_status status = rmqr_limit_measure(link->options, dlq, true, most, found, error);
    rmqr_queue_lock_release(&lock, link);
    return status;
}

/* Of all that a policy can set, only a delivery limit shows itself quickly. */
static void check_policy(const rmqr_checker *dlq, rmqr_link *link) {
    rmqr_measurement found = {0};
    rmqr_error obstacle;
    if (measure(link, dlq->queue, MOST_RETURNS, &found, &obstacle) || found.delayed)
        rmqr_check_report(dlq, RMQR_SEVERITY_UNCHECKED, "policy-delivery-limit",
                          "Read its policy in the management API",
                          "may have a policy, which could not be tried on a scratch queue: %s",
                          found.delayed ? "delayed retry hid the test message" : obstacle.text);
    else if (found.returns < MOST_RETURNS)
        rmqr_check_report(dlq, RMQR_SEVERITY_LOSS, "policy-delivery-limit",
                          "Run 'rmqretry doctor --api', which names the policy and prints the "
                          "commands that lift it in a safe order",
                          "is named like the quorum queues that a policy gives a delivery limit of "
                          "%" PRId64 ", so the broker deletes a dead letter that other tools read "
                          "more often",
                          found.returns);
}

/* True if workers have chosen to keep the routing key, or the first one to start will. */
static bool keeps_key(rmqr_visit *visit) {
    const rmqr_config *plain = &visit->config;
    if (!visit->keyed || !plain->options.declare)
        return false;
    return !rmqr_lanes_look(&visit->link, visit->keyed) ||
           (rmqr_lanes_look(&visit->link, plain) == RMQR_E_NOT_FOUND &&
            rmqr_needs_routing_key(&visit->link, plain->options.queue));
}

static rmqr_status check_all(rmqr_visit *visit, rmqr_checker checker, rmqr_error *error) {
    const rmqr_config *config = keeps_key(visit) ? visit->keyed : &visit->config;
    size_t count = rmqr_queues_in_use(&visit->link, config);
    rmqr_status status = RMQR_OK;
    for (size_t queue = 0; !status && queue < count; queue++)
        status = check_one(checker, &visit->link, config, queue, error);
    checker.queue = config->queues[RMQR_DLQ];
    if (!status)
        check_policy(&checker, &visit->link);
    return status;
}

rmqr_status rmqr_queues_check(const rmqr_options *options, rmqr_finding_callback callback,
                              void *context, rmqr_error *error) {
    rmqr_visit *visit;
    rmqr_status status = rmqr_visit_begin(&visit, options, "checking", error);
    if (!status)
        status =
            check_all(visit, (rmqr_checker){.on_finding = callback, .context = context}, error);
    rmqr_visit_end(visit);
    return status;
}

static rmqr_status check_delayed_retry(rmqr_link *link, const rmqr_config *config,
                                       rmqr_error *error) {
    const char *dlq = config->queues[RMQR_DLQ];
    rmqr_shape shape = {0};
    rmqr_status status = rmqr_queue_learn(link, config, RMQR_DLQ, &shape, error);
    if (status || shape.type == RMQR_TYPE_CLASSIC)
        return status;
    rmqr_measurement found = {.delayed = rmqr_shape_delays_returns(&shape)};
    rmqr_error cause;
    if (!rmqr_shape_has(&shape, "x-delayed-retry-type") && measure(link, dlq, 1, &found, &cause))
        return rmqr_error_set(error, cause.status,
                              "cannot tell whether delayed retry hides dead letters of '%s': %s",
                              dlq, cause.text);
    if (found.delayed)
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "queue '%s' has delayed retry, which hides its dead letters for a "
                              "while after each read, so only the management API can count them",
                              dlq);
    return RMQR_OK;
}

rmqr_status rmqr_queues_check_delayed_retry(const rmqr_options *options, rmqr_error *error) {
    rmqr_visit *visit;
    rmqr_status status = rmqr_visit_begin(&visit, options, "checking", error);
    if (!status && rmqr_may_delay_returns(&visit->link))
        status = check_delayed_retry(&visit->link, &visit->config, error);
    rmqr_visit_end(visit);
    return status;
}
