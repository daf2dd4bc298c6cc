#include "broker/topology.h"

#include "base/clock.h"
#include "base/error.h"
#include "message/wire.h"

#include <string.h>

/* When a quorum queue does not answer within 250 ms, the broker says that it is empty. */
#define DOUBTED_AFTER_MS 240

/* From the safest to the plainest. Only a site's own retry queue may be less than the first. */
typedef enum { AT_LEAST_ONCE, PLAIN_QUORUM, CLASSIC } strength;

static void add(rmqr_arguments *arguments, const char *key, amqp_field_value_t value) {
    arguments->entries[arguments->table.num_entries++] = rmqr_entry(key, value);
}

/*
 * Only this combination keeps a message whose target is missing, full or restarting at the moment
 * when it is dead-lettered. Without reject-publish the broker accepts the strategy and ignores it.
 */
static void dead_letter_to(rmqr_arguments *arguments, const rmqr_config *config, size_t target,
                           strength safety) {
    add(arguments, "x-dead-letter-exchange", rmqr_text_field(config->options.exchange));
    add(arguments, "x-dead-letter-routing-key", rmqr_text_field(config->queues[target]));
    if (safety <= PLAIN_QUORUM)
        add(arguments, "x-queue-type", rmqr_text_field("quorum"));
    if (safety == AT_LEAST_ONCE) {
        add(arguments, "x-dead-letter-strategy", rmqr_text_field("at-least-once"));
        add(arguments, "x-overflow", rmqr_text_field("reject-publish"));
    }
}

static void describe(rmqr_arguments *arguments, const rmqr_config *config, size_t queue,
                     strength safety) {
    arguments->table = (amqp_table_t){0, arguments->entries};
    if (queue == RMQR_MAIN_QUEUE) {
        /* With no arguments, a producer's own plain declare still matches. */
        if (config->options.quorum)
            dead_letter_to(arguments, config, RMQR_DLQ, safety);
    } else if (rmqr_is_lane(config, queue)) {
        /* Never x-expires: it deletes a queue with its messages, however busy the queue is. */
        add(arguments, "x-message-ttl",
            rmqr_long_field(config->lanes.ttl_ms[queue - RMQR_FIRST_LANE]));
        dead_letter_to(arguments, config, RMQR_MAIN_QUEUE, safety);
    } else {
        add(arguments, "x-queue-type", rmqr_text_field("quorum"));
        /* Under a length policy, the default would confirm a letter and drop the oldest. */
        add(arguments, "x-overflow", rmqr_text_field("reject-publish"));
        /* RabbitMQ 4 deletes a message on the 21st look, and 3.10 takes -1 to mean the first. */
        add(arguments, "x-delivery-limit", rmqr_int_field(INT32_MAX));
        if (queue == RMQR_DLQ && config->options.dlq_ttl_ms > 0)
            add(arguments, "x-message-ttl", rmqr_long_field(config->options.dlq_ttl_ms));
    }
}

void rmqr_queue_arguments(rmqr_arguments *arguments, const rmqr_config *config, size_t queue) {
    describe(arguments, config, queue, AT_LEAST_ONCE);
}

rmqr_status rmqr_queue_look(rmqr_link *link, const char *name, rmqr_depth *depth,
                            rmqr_error *error) {
    amqp_queue_declare_t declare = {.queue = amqp_cstring_bytes(name), .passive = true};
    amqp_method_t reply = {0};
    rmqr_status status =
        rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_QUEUE_DECLARE_METHOD, &declare, &reply, error);
    const amqp_queue_declare_ok_t *found = reply.decoded;
    if (depth)
        *depth = reply.id == AMQP_QUEUE_DECLARE_OK_METHOD
                     ? (rmqr_depth){found->message_count, found->consumer_count}
                     : (rmqr_depth){0, 0};
    return status;
}

rmqr_status rmqr_queue_count(rmqr_link *link, const char *name, rmqr_depth *depth,
                             rmqr_error *error) {
    int64_t deadline_ms = rmqr_now_ms() + link->options->network_timeout_ms;
    for (int64_t asked_at_ms; (asked_at_ms = rmqr_now_ms()) <= deadline_ms;) {
        rmqr_status status = rmqr_queue_look(link, name, depth, error);
        if (status || depth->messages > 0 || depth->consumers > 0 ||
            rmqr_now_ms() - asked_at_ms < link->round_trip_ms + DOUBTED_AFTER_MS)
            return status;
    }
    return rmqr_error_set(error, RMQR_E_TIMEOUT, "it is too busy to say how many messages it has");
}

static rmqr_status declare(rmqr_link *link, const rmqr_config *config, size_t queue,
                           strength safety, rmqr_error *error) {
    rmqr_arguments arguments;
    describe(&arguments, config, queue, safety);
    amqp_queue_declare_t method = {.queue = amqp_cstring_bytes(config->queues[queue]),
                                   .durable = true,
                                   .arguments = arguments.table};
    return rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_QUEUE_DECLARE_METHOD, &method, NULL, error);
}

/*
 * A lane with the wrong way back confirms copies and then loses them. A passive declare shows no
 * arguments, so an active one is the only proof.
 */
static rmqr_status ensure_lane(rmqr_link *link, const rmqr_config *config, size_t queue,
                               rmqr_error *warning, rmqr_error *error) {
    strength weakest = *config->options.retry_queue ? CLASSIC : AT_LEAST_ONCE;
    strength safety = AT_LEAST_ONCE;
    rmqr_status status = declare(link, config, queue, safety, error);
    while (status == RMQR_E_CONFLICT && safety < weakest)
        status = declare(link, config, queue, ++safety, error);
    if (status == RMQR_E_CONFLICT)
        return rmqr_error_set(error, status,
                              "it exists with other arguments, so a retry might not come back; "
                              "match them in the options, drain and delete it, or vouch for it by "
                              "switching option declare off: %s",
                              error->text);
    if (!status && safety != AT_LEAST_ONCE)
        rmqr_error_set(warning, RMQR_OK,
                       "retry queue '%s' is %s, so the broker can lose a retry when it restarts or "
                       "'%s' is full; the default retry queues do not",
                       config->queues[queue],
                       safety == CLASSIC ? "a classic queue" : "not at-least-once",
                       config->queues[RMQR_MAIN_QUEUE]);
    return status;
}

/* A queue that exists is used as it is. */
static rmqr_status ensure_other(rmqr_link *link, const rmqr_config *config, size_t queue,
                                bool may_create, rmqr_error *warning, rmqr_error *error) {
    rmqr_status status = rmqr_queue_look(link, config->queues[queue], NULL, error);
    if (status == RMQR_E_NOT_FOUND && may_create)
        return declare(link, config, queue, AT_LEAST_ONCE, error);
    /* The host may consume from an exclusive queue of its own connection. */
    if (status == RMQR_E_BUSY && queue == RMQR_MAIN_QUEUE && !config->for_worker)
        return RMQR_OK;
    if (!status && queue == RMQR_DLQ && config->options.dlq_ttl_ms > 0 &&
        declare(link, config, queue, AT_LEAST_ONCE, error) == RMQR_E_CONFLICT)
        rmqr_error_set(warning, RMQR_OK,
                       "DLQ '%s' exists and is used as it is, so set its retention by a policy: %s",
                       config->queues[queue], error->text);
    return status;
}

static rmqr_status ensure_exchange(rmqr_link *link, const char *name, rmqr_error *error) {
    /* Actively, since a fanout or an alternate exchange would hide a missing queue. */
    amqp_exchange_declare_t method = {.exchange = amqp_cstring_bytes(name),
                                      .type = amqp_cstring_bytes("direct"),
                                      .durable = true};
    return rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_EXCHANGE_DECLARE_METHOD, &method, NULL,
                          error);
}

static rmqr_status bind_by_name(rmqr_link *link, const char *exchange, const char *queue,
                                rmqr_error *error) {
    amqp_queue_bind_t method = {.queue = amqp_cstring_bytes(queue),
                                .exchange = amqp_cstring_bytes(exchange),
                                .routing_key = amqp_cstring_bytes(queue)};
    rmqr_status status = ensure_exchange(link, exchange, error);
    return status ? status
                  : rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_QUEUE_BIND_METHOD, &method, NULL,
                                   error);
}

rmqr_status rmqr_queue_ensure(rmqr_link *link, const rmqr_config *config, size_t queue,
                              bool create_main, rmqr_error *error) {
    const rmqr_options *options = &config->options;
    const char *name = config->queues[queue];
    bool is_main = queue == RMQR_MAIN_QUEUE;
    rmqr_error warning = {RMQR_OK, ""};
    rmqr_status status = RMQR_OK;
    if (is_main)
        status = ensure_other(link, config, queue, create_main && options->declare, NULL, error);
    else if (options->declare && rmqr_is_lane(config, queue))
        status = ensure_lane(link, config, queue, &warning, error);
    else if (options->declare)
        status = ensure_other(link, config, queue, true, &warning, error);
    if (!status && options->declare && *options->exchange)
        status = bind_by_name(link, options->exchange, name, error);

    if (!status)
        return rmqr_error_copy(error, &warning);
    bool needs_default = status == RMQR_E_ACCESS && strstr(error->text, "amq.default");
    return rmqr_error_set(error, status, "cannot %s queue '%s': %s%s",
                          is_main ? "use the main" : "set up", name, error->text,
                          needs_default ? "; grant write on it, or set option copy_exchange" : "");
}
