#include "topology/topology.h"

#include "base/error.h"
#include "message/wire.h"
#include "topology/bindings.h"

#include <string.h>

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
    bool keyed = target == RMQR_MAIN_QUEUE && config->options.keep_routing_key;
    add(arguments, "x-dead-letter-exchange",
        rmqr_text_field(keyed ? config->return_exchange : config->options.exchange));
    if (!keyed)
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
        if (safety != CLASSIC)
            dead_letter_to(arguments, config, RMQR_DLQ, safety);
        if (rmqr_is_ordered(&config->options))
            add(arguments, "x-single-active-consumer", rmqr_bool_field(true));
        /* Each restart of a worker costs every message that it held a delivery. */
        if (rmqr_is_ordered(&config->options) && safety != CLASSIC)
            add(arguments, "x-delivery-limit", rmqr_int_field(INT32_MAX));
    } else if (rmqr_ttl_of(config, queue) > 0) {
        /* Never x-expires: it deletes a queue with its messages, however busy the queue is. */
        add(arguments, "x-message-ttl", rmqr_long_field(rmqr_ttl_of(config, queue)));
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
    bool plain = queue == RMQR_MAIN_QUEUE && !config->options.quorum;
    describe(arguments, config, queue, plain ? CLASSIC : AT_LEAST_ONCE);
}

rmqr_route rmqr_route_to(const rmqr_config *config, size_t queue, amqp_bytes_t producers_key) {
    const char *name = config->queues[queue];
    if (!rmqr_is_keyed(config, queue))
        return (rmqr_route){.queue = name,
                            .exchange = amqp_cstring_bytes(config->options.exchange),
                            .routing_key = amqp_cstring_bytes(name)};
    /* The key may come from a header, which can be longer than any real key. */
    if (producers_key.len >= RMQR_NAME_SIZE)
        producers_key = amqp_cstring_bytes(config->options.queue);
    return (rmqr_route){
        .queue = name, .exchange = amqp_cstring_bytes(name), .routing_key = producers_key};
}

size_t rmqr_queues_in_use(rmqr_link *link, const rmqr_config *config) {
    bool twins = link->major_version >= 4 && config->name_count > config->queue_count &&
                 !rmqr_queue_look(link, config->queues[config->name_count - 1], NULL, NULL);
    return twins ? config->name_count : config->queue_count;
}

static rmqr_status declare(rmqr_link *link, const rmqr_config *config, size_t queue,
                           strength safety, rmqr_ensured *ensured, rmqr_error *error) {
    rmqr_arguments arguments;
    describe(&arguments, config, queue, safety);
    /* Or it would get the vhost's default type. */
    if (safety == CLASSIC && rmqr_ttl_of(config, queue) > 0)
        add(&arguments, "x-queue-type", rmqr_text_field("classic"));
    amqp_queue_declare_t method = {.queue = amqp_cstring_bytes(config->queues[queue]),
                                   .durable = true,
                                   .arguments = arguments.table};
    rmqr_status status =
        rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_QUEUE_DECLARE_METHOD, &method, NULL, error);
    if (!status)
        ensured->shape = rmqr_shape_declared(
            link, safety == CLASSIC ? RMQR_TYPE_CLASSIC : RMQR_TYPE_QUORUM, &arguments.table);
    /* The broker gives this the same code as other arguments, and may cut off the cause. */
    if (status == RMQR_E_CONFLICT && strstr(error->text, "annot declare queue"))
        return rmqr_error_set(error, RMQR_E_REFUSED,
                              "the queue limit of the vhost or the cluster is reached, and these "
                              "options need %zu queues. Raise it, or need fewer with %s at 1, "
                              "fewer retries or a fixed delay: %s",
                              config->queue_count, RMQR_OPTION(&config->options, "lanes_per_delay"),
                              error->text);
    return status;
}

/* Deleting it would lose the retries that it holds, and using it unchecked the later ones. */
static rmqr_status refuse_lane(const rmqr_options *options, bool is_the_sites, rmqr_error *error) {
    if (!is_the_sites)
        return rmqr_error_set(error, RMQR_E_CONFLICT,
                              "it exists with other arguments, so a retry might not come back. "
                              "Give the retry queues other names with %s: %s",
                              RMQR_OPTION(options, "lane_prefix"), error->text);
    return rmqr_error_set(error, RMQR_E_CONFLICT,
                          "it exists with other arguments, so a retry might not come back. Leave "
                          "out %s to use the library's retry queues, or match its TTL with %s: %s",
                          RMQR_OPTION(options, "retry_queue"), RMQR_OPTION(options, "delay_ms"),
                          error->text);
}

/*
 * A lane with the wrong way back confirms copies and then loses them. A passive declare shows no
 * arguments, so an active one is the only proof.
 */
static rmqr_status ensure_lane(rmqr_link *link, const rmqr_config *config, size_t queue,
                               rmqr_ensured *ensured, rmqr_error *error) {
    strength weakest =
        *config->options.retry_queue && rmqr_is_lane(config, queue) ? CLASSIC : AT_LEAST_ONCE;
    strength safety = AT_LEAST_ONCE;
    rmqr_status status = declare(link, config, queue, safety, ensured, error);
    while (status == RMQR_E_CONFLICT && safety < weakest)
        status = declare(link, config, queue, ++safety, ensured, error);
    if (status == RMQR_E_CONFLICT)
        return refuse_lane(&config->options, weakest == CLASSIC, error);
    if (!status && safety != AT_LEAST_ONCE)
        rmqr_error_set(&ensured->warning, RMQR_OK,
                       "retry queue '%s' is %s, so the broker can lose a retry when it restarts or "
                       "'%s' is full; the default retry queues do not",
                       config->queues[queue],
                       safety == CLASSIC ? "a classic queue" : "not at-least-once",
                       config->queues[RMQR_MAIN_QUEUE]);
    return status;
}

/*
 * No type of queue has all of these arguments, so nothing is created, and the broker names the
 * first that the vhost's default type lacks.
 */
static bool default_type_is_classic(rmqr_link *link, const char *missing_queue) {
    amqp_table_entry_t entries[] = {rmqr_entry("x-queue-mode", rmqr_text_field("default")),
                                    rmqr_entry("x-delivery-limit", rmqr_int_field(1)),
                                    rmqr_entry("x-max-age", rmqr_text_field("1s"))};
    amqp_queue_declare_t method = {
        .queue = amqp_cstring_bytes(missing_queue), .durable = true, .arguments = {3, entries}};
    rmqr_error refusal = {RMQR_OK, ""};
    rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_QUEUE_DECLARE_METHOD, &method, NULL, &refusal);
    return !strstr(refusal.text, "invalid arg 'x-queue-mode'") &&
           !strstr(refusal.text, "invalid arg 'x-max-age'");
}

/* A quorum queue with no dead-letter exchange would delete what reaches its delivery limit. */
static rmqr_status create_main(rmqr_link *link, const rmqr_config *config, rmqr_ensured *ensured,
                               rmqr_error *error) {
    const char *name = config->options.queue;
    bool quorum = config->options.quorum || !default_type_is_classic(link, name);
    rmqr_error_set(&ensured->warning, RMQR_OK, "queue '%s' did not exist, and was created%s", name,
                   quorum == config->options.quorum
                       ? ""
                       : " as a quorum queue that dead-letters to the DLQ, since the vhost's "
                         "default type is not classic");
    return declare(link, config, RMQR_MAIN_QUEUE, quorum ? AT_LEAST_ONCE : CLASSIC, ensured, error);
}

/* A queue that exists is used as it is. */
static rmqr_status ensure_main(rmqr_link *link, const rmqr_config *config, bool we_consume,
                               rmqr_ensured *ensured, rmqr_error *error) {
    rmqr_status status = rmqr_queue_look(link, config->options.queue, NULL, error);
    if (status == RMQR_E_NOT_FOUND && we_consume && config->options.declare)
        return create_main(link, config, ensured, error);
    if (status == RMQR_E_BUSY && we_consume)
        return rmqr_error_set(error, status,
                              "it is exclusive to another connection, and a worker has its own: "
                              "use a durable queue that is not exclusive: %s",
                              error->text);
    /* A program with its own loop may consume from an exclusive queue of its own connection. */
    return status == RMQR_E_BUSY ? RMQR_OK : status;
}

/*
 * A DLQ or suspect queue that exists is used as it is. A refusal is an error in the broker's log,
 * so the DLQ, which is often the site's, is looked for first, and the suspect queue is just
 * declared.
 */
static rmqr_status ensure_store(rmqr_link *link, const rmqr_config *config, size_t queue,
                                rmqr_ensured *ensured, rmqr_error *error) {
    if (queue != RMQR_DLQ && !declare(link, config, queue, AT_LEAST_ONCE, ensured, error))
        return RMQR_OK;
    rmqr_status status = rmqr_queue_look(link, config->queues[queue], NULL, error);
    if (status == RMQR_E_NOT_FOUND)
        return declare(link, config, queue, AT_LEAST_ONCE, ensured, error);
    if (!status && queue == RMQR_DLQ && config->options.dlq_ttl_ms > 0 &&
        declare(link, config, queue, AT_LEAST_ONCE, ensured, error) == RMQR_E_CONFLICT)
        rmqr_error_set(&ensured->warning, RMQR_OK,
                       "DLQ '%s' exists and is used as it is, so %s has no effect. For retention, "
                       "run 'rmqretry purge --older-than' on a schedule; a TTL policy does not "
                       "expire what a quorum queue already holds: %s",
                       config->queues[queue], RMQR_OPTION(&config->options, "dlq_ttl_ms"),
                       error->text);
    return status;
}

static rmqr_status explain(const rmqr_config *config, size_t queue, rmqr_error *error) {
    const char *name = config->queues[queue];
    rmqr_status status = error->status;
    if (status == RMQR_E_ACCESS && queue != RMQR_MAIN_QUEUE && strncmp(name, "amq.", 4) == 0)
        rmqr_error_set(error, status,
                       "only the broker may create such a name. A server-named queue does not "
                       "outlast its program, but its retries would: give the main queue a name of "
                       "your own: %s",
                       error->text);
    else if (status == RMQR_E_ACCESS && strstr(error->text, "amq.default"))
        rmqr_error_set(error, status, "%s; grant write on it, or set %s", error->text,
                       RMQR_OPTION(&config->options, "copy_exchange"));
    return rmqr_error_set(error, status, "cannot %s queue '%s': %s",
                          queue == RMQR_MAIN_QUEUE ? "use the main" : "set up", name, error->text);
}

rmqr_status rmqr_queue_ensure(rmqr_link *link, const rmqr_config *config, size_t queue,
                              bool we_consume, rmqr_ensured *ensured, rmqr_error *error) {
    bool declaring = config->options.declare;
    *ensured = (rmqr_ensured){0};
    rmqr_status status = RMQR_OK;
    if (queue == RMQR_MAIN_QUEUE)
        status = ensure_main(link, config, we_consume, ensured, error);
    else if (declaring && rmqr_ttl_of(config, queue) > 0)
        status = ensure_lane(link, config, queue, ensured, error);
    else if (declaring)
        status = ensure_store(link, config, queue, ensured, error);
    if (!status && declaring)
        status = rmqr_bindings_ensure(link, config, queue, error);
    return status ? explain(config, queue, error) : RMQR_OK;
}
