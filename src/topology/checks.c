#include "topology/rules.h"

#include "topology/bindings.h"
#include "topology/keys.h"

#include <inttypes.h>
#include <string.h>

#define LOSS RMQR_SEVERITY_LOSS

static void check_dead_letter_route(const rmqr_checker *at, rmqr_link *link,
                                    const rmqr_config *config) {
    const char *exchange = rmqr_shape_text(at->shape, RMQR_DLX);
    if (!exchange)
        return;
    if (*exchange && rmqr_exchange_declare(link, exchange, NULL, NULL) == RMQR_E_NOT_FOUND)
        rmqr_check_report(at, LOSS, "dead-letter-exchange-missing",
                          "Declare that exchange, and bind the DLQ to it by each routing key that "
                          "such a message can have",
                          "dead-letters to exchange '%s', which does not exist, so a message that "
                          "expires or is rejected there is lost",
                          exchange);
    char fix[2 * RMQR_NAME_SIZE];
    rmqr_advise_on_key(&config->options, fix, sizeof fix);
    if (!config->options.keep_routing_key && rmqr_shape_needs_routing_key(link, at->shape))
        rmqr_check_report(
            at, LOSS, "dead-letter-routing-key", fix,
            "dead-letters to exchange '%s' with each message's own routing key. A retry or a "
            "replay has the routing key '%s' in place of the producer's, so if it then expires or "
            "is rejected, and no binding matches that key, the broker drops it",
            exchange, at->queue);
    for (size_t lane = RMQR_FIRST_LANE; rmqr_is_lane(config, lane); lane++)
        if (rmqr_shape_is(at->shape, RMQR_DLX_KEY, config->queues[lane]))
            rmqr_check_report(at, LOSS, "dead-letter-cycle", "Let it dead-letter to the DLQ",
                              "dead-letters into retry queue '%s', so the broker takes a message "
                              "that expired or reached the delivery limit for a cycle, and drops "
                              "it on its way back",
                              config->queues[lane]);
}

static bool has_way_back(const rmqr_shape *shape, const rmqr_config *config, size_t queue) {
    int64_t ttl_ms = -1;
    rmqr_shape_number(shape, "x-message-ttl", &ttl_ms);
    if (ttl_ms != rmqr_ttl_of(config, queue))
        return false;
    if (config->options.keep_routing_key)
        return rmqr_shape_is(shape, RMQR_DLX, config->return_exchange) &&
               !rmqr_shape_has(shape, RMQR_DLX_KEY);
    return rmqr_shape_is(shape, RMQR_DLX, config->options.exchange) &&
           rmqr_shape_is(shape, RMQR_DLX_KEY, config->options.queue);
}

static rmqr_status check_order(const rmqr_checker *at, const rmqr_options *options,
                               rmqr_error *error) {
    rmqr_queue_traits traits = rmqr_shape_traits(at->shape);
    const char *obstacle = NULL;
    if (rmqr_shape_has(at->shape, "x-max-priority"))
        obstacle = "has x-max-priority, so the broker lets one message overtake another";
    else if (traits.known && !traits.single_active)
        obstacle = "has no single active consumer, so two workers could run one key at once";
    if (obstacle)
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "%s cannot work: queue '%s' %s. A queue's arguments cannot change, "
                              "so make a new one with 'rmqretry declare NAME --order-by KEY', and "
                              "move the producers to it",
                              RMQR_OPTION(options, "order_by"), at->queue, obstacle);
    if (!traits.single_active)
        rmqr_check_report(at, LOSS, "order-unchecked",
                          "See that it has x-single-active-consumer and no x-max-priority",
                          "has arguments that cannot be read, so it may not keep the order");
    if (traits.quorum && rmqr_limit_is_low(traits.delivery_limit))
        rmqr_check_report(
            at, LOSS, "order-delivery-limit",
            "Use a queue that 'rmqretry declare --order-by' has made",
            "has a delivery limit of %" PRId64 ", and each restart of an ordered "
            "worker costs the messages that it holds a delivery. At the limit they %s",
            traits.delivery_limit,
            traits.dead_letters ? "are dead-lettered, and their keys go on"
                                : "go to the back of the queue, out of order");
    return RMQR_OK;
}

rmqr_status rmqr_check_queue(const rmqr_checker *at, rmqr_link *link, const rmqr_config *config,
                             size_t queue, rmqr_error *error) {
    const rmqr_shape *shape = at->shape;
    rmqr_status obstacle = shape->obstacle.status;
    bool is_main = queue == RMQR_MAIN_QUEUE;
    if (!rmqr_link_ok(link) || obstacle == RMQR_E_NOT_FOUND)
        return rmqr_link_status(link, error);
    if (is_main && shape->type == RMQR_TYPE_STREAM)
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "the main queue '%s' is a stream, where an ack removes nothing and a "
                              "consumer skips what was sent while it was away, retries too: use a "
                              "classic or quorum queue",
                              at->queue);
    if (is_main && strncmp(at->queue, "amq.gen-", 8) == 0)
        rmqr_check_report(at, LOSS, "server-named", NULL,
                          "is server-named, so the next start gets another and abandons it, with "
                          "its messages");
    if (obstacle == RMQR_E_BUSY) {
        rmqr_check_report(at, LOSS, "exclusive", NULL,
                          "is exclusive, so the broker deletes it when its connection closes, "
                          "with its messages");
        return RMQR_OK;
    }
    if (is_main && rmqr_is_ordered(&config->options) && check_order(at, &config->options, error))
        return RMQR_E_CONFLICT;

    if (!shape->complete)
        rmqr_check_report(at, RMQR_SEVERITY_UNCHECKED, "arguments",
                          obstacle == RMQR_E_ACCESS
                              ? "Check as a user with configure permission on it"
                              : "Read them in the management API",
                          "has arguments that could not all be learned: %s", shape->obstacle.text);
    if (at->role == RMQR_ROLE_RETRY && shape->complete && !has_way_back(shape, config, queue))
        rmqr_check_report(at, LOSS, "retry-queue-arguments",
                          "Match its arguments in the options, or use retry queues of other "
                          "names. Do not delete this one while anything uses it",
                          "was not declared to return messages to '%s' after %" PRId64
                          " ms, so a retry might not come back",
                          config->options.queue, rmqr_ttl_of(config, queue));
    else
        rmqr_apply_rules(at);
    if (is_main)
        check_dead_letter_route(at, link, config);
    return rmqr_link_status(link, error);
}
