#include "topology/checks.h"

#include "base/error.h"
#include "topology/bindings.h"
#include "topology/keys.h"
#include "topology/topology.h"

#include <inttypes.h>
#include <string.h>

#define DLX "x-dead-letter-exchange"
#define DLX_KEY "x-dead-letter-routing-key"

static rmqr_finding loss(const char *check, const char *queue, const char *fix) {
    return (rmqr_finding){
        .check = check, .queue = queue, .severity = RMQR_SEVERITY_LOSS, .fix = fix};
}

static rmqr_role role_of(const rmqr_config *config, size_t queue) {
    if (queue < RMQR_FIRST_LANE)
        return queue == RMQR_MAIN_QUEUE ? RMQR_ROLE_MAIN : RMQR_ROLE_DLQ;
    return rmqr_ttl_of(config, queue) > 0 ? RMQR_ROLE_RETRY : RMQR_ROLE_SUSPECT;
}

static void report_lifetime(const rmqr_checker *checker, size_t queue, const char *check,
                            const char *why) {
    const char *name = checker->config->queues[queue];
    rmqr_check_report(checker,
                      loss(check, name, rmqr_advice_to_replace(role_of(checker->config, queue))),
                      "queue '%s' is %s, with its messages", name, why);
}

static void check_dead_letter_route(const rmqr_checker *checker, const rmqr_shape *shape) {
    const rmqr_config *config = checker->config;
    const char *name = config->options.queue;
    const char *exchange = rmqr_shape_text(shape, DLX);
    const char *key = rmqr_shape_text(shape, DLX_KEY);
    if (!exchange)
        return;
    rmqr_status found =
        *exchange ? rmqr_exchange_declare(checker->link, exchange, NULL, NULL) : RMQR_E_ACCESS;
    if (found == RMQR_E_NOT_FOUND)
        rmqr_check_report(checker,
                          loss("dead-letter-exchange-missing", name,
                               "Declare that exchange, and bind the DLQ to it by each routing key "
                               "that such a message can have"),
                          "queue '%s' dead-letters to exchange '%s', which does not exist, so a "
                          "message that expires or is rejected there is lost",
                          name, exchange);
    char fix[2 * RMQR_NAME_SIZE];
    rmqr_advise_on_key(&config->options, fix, sizeof fix);
    if (!config->options.keep_routing_key && rmqr_shape_needs_routing_key(checker->link, shape))
        rmqr_check_report(
            checker, loss("dead-letter-routing-key", name, fix),
            "queue '%s' dead-letters to exchange '%s' with each message's own routing key. A "
            "retry or a replay has the routing key '%s' in place of the producer's, so if it then "
            "expires or is rejected, and no binding matches that key, the broker drops it",
            name, exchange, name);
    for (size_t lane = RMQR_FIRST_LANE; key && rmqr_is_lane(config, lane); lane++)
        if (strcmp(key, config->queues[lane]) == 0)
            rmqr_check_report(checker,
                              loss("dead-letter-cycle", name, "Let it dead-letter to the DLQ"),
                              "queue '%s' dead-letters into retry queue '%s', so the broker takes "
                              "a message that expired or reached the delivery limit for a cycle, "
                              "and drops it on its way back",
                              name, key);
}

static bool has_text(const rmqr_shape *shape, const char *argument, const char *value) {
    const char *text = rmqr_shape_text(shape, argument);
    return text && value ? strcmp(text, value) == 0 : !text && !value;
}

/* True if it has reported that the retry queue is not the one that the options describe. */
static bool check_way_back(const rmqr_checker *checker, size_t queue, const rmqr_shape *shape) {
    const rmqr_config *config = checker->config;
    const char *name = config->queues[queue];
    bool keyed = config->options.keep_routing_key;
    int64_t ttl_ms = -1;
    rmqr_shape_number(shape, "x-message-ttl", &ttl_ms);
    if (!shape->complete ||
        (ttl_ms == rmqr_ttl_of(config, queue) &&
         has_text(shape, DLX, keyed ? config->return_exchange : config->options.exchange) &&
         has_text(shape, DLX_KEY, keyed ? NULL : config->options.queue)))
        return false;
    rmqr_check_report(checker,
                      loss("retry-queue-arguments", name,
                           "Match its arguments in the options, or use retry queues of other "
                           "names. Do not delete this one while anything uses it"),
                      "retry queue '%s' was not declared to return messages to '%s' after %" PRId64
                      " ms, so a retry might not come back",
                      name, config->options.queue, rmqr_ttl_of(config, queue));
    return true;
}

static rmqr_status check_order(const rmqr_checker *checker, const rmqr_shape *shape,
                               rmqr_error *error) {
    const rmqr_options *options = &checker->config->options;
    rmqr_queue_traits traits = rmqr_shape_traits(shape);
    const char *obstacle = NULL;
    if (rmqr_shape_has(shape, "x-max-priority"))
        obstacle = "has x-max-priority, so the broker lets one message overtake another";
    else if (traits.known && !traits.single_active)
        obstacle = "has no single active consumer, so two workers could run one key at once";
    if (obstacle)
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "%s cannot work: queue '%s' %s. A queue's arguments cannot change, "
                              "so make a new one with 'rmqretry declare NAME --order-by KEY', and "
                              "move the producers to it",
                              RMQR_OPTION(options, "order_by"), options->queue, obstacle);
    if (!traits.single_active)
        rmqr_check_report(
            checker,
            loss("order-unchecked", options->queue,
                 "See that it has x-single-active-consumer and no x-max-priority"),
            "the arguments of queue '%s' cannot be read, so it may not keep the order",
            options->queue);
    if (traits.quorum && rmqr_limit_is_low(traits.delivery_limit))
        rmqr_check_report(checker,
                          loss("order-delivery-limit", options->queue,
                               "Use a queue that 'rmqretry declare --order-by' has made"),
                          "queue '%s' has a delivery limit of %" PRId64 ", and each restart of an "
                          "ordered worker costs the messages that it holds a delivery. At the "
                          "limit they %s",
                          options->queue, traits.delivery_limit,
                          traits.dead_letters ? "are dead-lettered, and their keys go on"
                                              : "go to the back of the queue, out of order");
    return RMQR_OK;
}

rmqr_status rmqr_check_shape(const rmqr_checker *checker, size_t queue, const rmqr_shape *shape,
                             rmqr_status status, rmqr_error *error) {
    const char *name = checker->config->queues[queue];
    bool is_main = queue == RMQR_MAIN_QUEUE;
    if (is_main && shape->type == RMQR_TYPE_STREAM)
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "the main queue '%s' is a stream, where an ack removes nothing and a "
                              "consumer skips what was sent while it was away, retries too: use a "
                              "classic or quorum queue",
                              name);
    if (is_main && status != RMQR_E_NOT_FOUND && strncmp(name, "amq.gen-", 8) == 0)
        report_lifetime(checker, queue, "server-named",
                        "server-named, so the next start gets another and abandons it");
    if (status == RMQR_E_BUSY)
        report_lifetime(checker, queue, "exclusive",
                        "exclusive, so the broker deletes it when its connection closes");
    if (status)
        return status;
    if (is_main && rmqr_is_ordered(&checker->config->options) && check_order(checker, shape, error))
        return RMQR_E_CONFLICT;

    if (!shape->complete)
        rmqr_check_report(
            checker,
            (rmqr_finding){.check = "arguments",
                           .queue = name,
                           .severity = RMQR_SEVERITY_UNCHECKED,
                           .fix = shape->obstacle.status == RMQR_E_ACCESS
                                      ? "Check as a user with configure permission on it"
                                      : "Read them in the management API"},
            "the arguments of queue '%s' could not all be learned: %s", name, shape->obstacle.text);
    rmqr_role role = role_of(checker->config, queue);
    if (role != RMQR_ROLE_RETRY || !check_way_back(checker, queue, shape))
        rmqr_apply_rules(checker, name, role, shape);
    if (is_main)
        check_dead_letter_route(checker, shape);
    return rmqr_link_ok(checker->link) ? RMQR_OK : rmqr_error_copy(error, &checker->link->error);
}

rmqr_status rmqr_check_queue(const rmqr_checker *checker, size_t queue, rmqr_shape *shape,
                             rmqr_error *error) {
    rmqr_arguments ours;
    rmqr_queue_arguments(&ours, checker->config, queue);
    rmqr_status status =
        rmqr_shape_learn(checker->link, checker->config->queues[queue], &ours.table, shape, error);
    return rmqr_check_shape(checker, queue, shape, status, error);
}
