/* Checking a worker's queues without running one. */
#include "base/clock.h"
#include "base/error.h"
#include "topology/checks.h"
#include "topology/keys.h"
#include "topology/limit.h"
#include "topology/topology.h"

#include <inttypes.h>
#include <stdlib.h>

/* A little past 20, the limit that RabbitMQ suggests. */
#define MOST_RETURNS 24

#define LOCK_PATIENCE_MS 3000
#define LOCK_POLL_MS 500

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

static rmqr_status measure_limit(rmqr_link *link, const char *dlq, int64_t *limit,
                                 rmqr_error *error) {
    int64_t deadline_ms = rmqr_now_ms() + LOCK_PATIENCE_MS;
    rmqr_status lock = RMQR_OK;
    while ((lock = rmqr_scan_lock(link, dlq)) == RMQR_E_BUSY && rmqr_now_ms() < deadline_ms)
        rmqr_link_wait(link, -1, false, rmqr_now_ms() + LOCK_POLL_MS);
    if (lock == RMQR_E_BUSY)
        return rmqr_error_set(error, lock, "a scan of the DLQ may be using it");
    rmqr_measurement found = {0};
    rmqr_status status = rmqr_limit_measure(link->options, dlq, true, MOST_RETURNS, &found, error);
    if (!lock)
        rmqr_scan_unlock(link, dlq);
    if (!status && found.delayed)
        return rmqr_error_set(error, RMQR_E_CONFLICT, "delayed retry hid the test message");
    *limit = found.returns;
    return status;
}

/* Of all that a policy can set, only a delivery limit shows itself quickly. */
static void check_policy(const rmqr_checker *checker) {
    const char *dlq = checker->config->queues[RMQR_DLQ];
    rmqr_finding finding = {.check = "policy-delivery-limit", .queue = dlq};
    int64_t limit = MOST_RETURNS;
    rmqr_error obstacle;
    if (measure_limit(checker->link, dlq, &limit, &obstacle)) {
        finding.severity = RMQR_SEVERITY_UNCHECKED;
        finding.fix = "Read its policy in the management API";
        rmqr_check_report(checker, finding,
                          "the policy of '%s' could not be tried on a scratch queue: %s", dlq,
                          obstacle.text);
    } else if (limit < MOST_RETURNS) {
        finding.severity = RMQR_SEVERITY_LOSS;
        finding.fix = "Run 'rmqretry doctor --api', which names the policy and prints the commands "
                      "that lift it in a safe order";
        rmqr_check_report(
            checker, finding,
            "a policy gives quorum queues named like '%s' a delivery limit of %" PRId64
            ", so the broker deletes a dead letter that other tools read more often",
            dlq, limit);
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

rmqr_status rmqr_queues_check(const rmqr_options *options, rmqr_finding_callback callback,
                              void *context, rmqr_error *error) {
    rmqr_config config;
    rmqr_status status = rmqr_config_init(&config, options, true, error);
    if (status)
        return status;
    rmqr_link link;
    rmqr_link_init(&link, &config.options, "checking", (rmqr_listener){0});
    status = rmqr_link_open(&link)
                 ? rmqr_error_copy(error, &link.error)
                 : check_all((rmqr_checker){&link, &config, callback, context}, error);
    rmqr_link_destroy(&link);
    return status;
}
