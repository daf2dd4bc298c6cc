#include "topology/topology.h"

#include "message/wire.h"
#include "topology/bindings.h"
#include "topology/claim.h"

#include <string.h>

const char *const rmqr_role_names[] = {"main", "dlq", "retry", "suspect"};

rmqr_role rmqr_role_of(const rmqr_config *config, size_t queue) {
    if (queue < RMQR_FIRST_LANE)
        return queue == RMQR_MAIN_QUEUE ? RMQR_ROLE_MAIN : RMQR_ROLE_DLQ;
    return rmqr_ttl_of(config, queue) > 0 ? RMQR_ROLE_RETRY : RMQR_ROLE_SUSPECT;
}

static void add(rmqr_arguments *arguments, const char *key, amqp_field_value_t value) {
    arguments->entries[arguments->table.num_entries++] = rmqr_entry(key, value);
}

/*
 * Only this combination keeps a message whose target is missing, full or restarting at the moment
 * when it is dead-lettered. Without reject-publish the broker accepts the strategy and ignores it.
 */
static void dead_letter_to(rmqr_arguments *arguments, const char *exchange, const char *key) {
    add(arguments, RMQR_DLX, rmqr_text_field(exchange));
    if (key)
        add(arguments, RMQR_DLX_KEY, rmqr_text_field(key));
    add(arguments, "x-queue-type", rmqr_text_field("quorum"));
    add(arguments, "x-dead-letter-strategy", rmqr_text_field("at-least-once"));
    add(arguments, "x-overflow", rmqr_text_field("reject-publish"));
}

void rmqr_lane_arguments(rmqr_arguments *arguments, int64_t ttl_ms, const char *exchange,
                         const char *key) {
    arguments->table = (amqp_table_t){0, arguments->entries};
    /* Never x-expires: it deletes a queue with its messages, however busy the queue is. */
    add(arguments, "x-message-ttl", rmqr_long_field(ttl_ms));
    dead_letter_to(arguments, exchange, key);
}

void rmqr_dlq_arguments(rmqr_arguments *arguments) {
    arguments->table = (amqp_table_t){0, arguments->entries};
    add(arguments, "x-queue-type", rmqr_text_field("quorum"));
    /* Under a length policy, the default would confirm a letter and drop the oldest. */
    add(arguments, "x-overflow", rmqr_text_field("reject-publish"));
    /* RabbitMQ 4 deletes a message on the 21st look, and 3.10 takes -1 to mean the first. */
    add(arguments, "x-delivery-limit", rmqr_int_field(INT32_MAX));
}

static void main_arguments(rmqr_arguments *arguments, const rmqr_config *config, bool quorum) {
    bool ordered = rmqr_is_ordered(&config->options);
    /* With no arguments, a producer's own plain declare still matches. */
    arguments->table = (amqp_table_t){0, arguments->entries};
    if (quorum)
        dead_letter_to(arguments, config->options.exchange, config->queues[RMQR_DLQ]);
    if (ordered)
        add(arguments, "x-single-active-consumer", rmqr_bool_field(true));
    /* Each restart of a worker costs every message that it held a delivery. */
    if (ordered && quorum)
        add(arguments, "x-delivery-limit", rmqr_int_field(INT32_MAX));
}

void rmqr_queue_arguments(rmqr_arguments *arguments, const rmqr_config *config, size_t queue) {
    const rmqr_options *options = &config->options;
    int64_t ttl_ms = rmqr_ttl_of(config, queue);
    if (queue == RMQR_MAIN_QUEUE)
        main_arguments(arguments, config, options->quorum);
    else if (rmqr_is_keyed(config, queue))
        rmqr_lane_arguments(arguments, ttl_ms, config->return_exchange, NULL);
    else if (ttl_ms > 0)
        rmqr_lane_arguments(arguments, ttl_ms, options->exchange, options->queue);
    else
        rmqr_dlq_arguments(arguments);
    if (queue == RMQR_DLQ && options->dlq_ttl_ms > 0)
        add(arguments, "x-message-ttl", rmqr_long_field(options->dlq_ttl_ms));
}

rmqr_status rmqr_queue_learn(rmqr_link *link, const rmqr_config *config, size_t queue,
                             rmqr_shape *shape, rmqr_error *error) {
    if (shape->complete)
        return RMQR_OK;
    rmqr_arguments ours;
    rmqr_queue_arguments(&ours, config, queue);
    return rmqr_shape_learn(link, config->queues[queue], &ours.table, shape, error);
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

/* One queue that is being made sure of. */
typedef struct {
    rmqr_link *link;
    const rmqr_config *config;
    size_t queue;
    const char *name;
    rmqr_arguments arguments;
    rmqr_ensured *result;
    rmqr_error *error;
} task;

static rmqr_status declare(task *at, rmqr_type type) {
    const rmqr_config *config = at->config;
    rmqr_error *error = at->error;
    rmqr_status status = rmqr_queue_declare(at->link, at->name, at->arguments.table, error);
    if (!status)
        at->result->shape = rmqr_shape_declared(at->link, type, &at->arguments.table);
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

/* A site's own retry queue may be a plain quorum queue, or a classic one. */
static rmqr_status match_weaker_lane(task *at) {
    amqp_table_t *table = &at->arguments.table;
    table->num_entries -= 2; /* the strategy and the overflow, which leaves the type last */
    rmqr_status status = declare(at, RMQR_TYPE_QUORUM);
    bool classic = status == RMQR_E_CONFLICT;
    if (classic) {
        table->entries[table->num_entries - 1].value = rmqr_text_field("classic");
        status = declare(at, RMQR_TYPE_CLASSIC);
    }
    if (!status)
        rmqr_error_set(&at->result->warning, RMQR_OK,
                       "retry queue '%s' is %s, so the broker can lose a retry when it restarts or "
                       "'%s' is full; the default retry queues do not",
                       at->name, classic ? "a classic queue" : "not at-least-once",
                       at->config->options.queue);
    return status;
}

/*
 * A lane with the wrong way back confirms copies and then loses them. A passive declare shows no
 * arguments, so an active one is the only proof. Deleting such a lane would lose what it holds.
 */
static rmqr_status ensure_lane(task *at) {
    const rmqr_options *options = &at->config->options;
    bool is_the_sites = *options->retry_queue && rmqr_is_lane(at->config, at->queue);
    rmqr_status status = declare(at, RMQR_TYPE_QUORUM);
    if (status == RMQR_E_CONFLICT && is_the_sites)
        status = match_weaker_lane(at);
    if (status != RMQR_E_CONFLICT)
        return status;
    if (!is_the_sites)
        return rmqr_error_set(at->error, status,
                              "it exists with other arguments, so a retry might not come back. "
                              "Give the retry queues other names with %s: %s",
                              RMQR_OPTION(options, "lane_prefix"), at->error->text);
    return rmqr_error_set(at->error, status,
                          "it exists with other arguments, so a retry might not come back. Leave "
                          "out %s to use the library's retry queues, or match its TTL with %s: %s",
                          RMQR_OPTION(options, "retry_queue"), RMQR_OPTION(options, "delay_ms"),
                          at->error->text);
}

/*
 * No type of queue has all of these arguments, so nothing is created, and the broker names the
 * first that the vhost's default type lacks.
 */
static bool default_type_is_classic(rmqr_link *link, const char *missing_queue) {
    amqp_table_entry_t entries[] = {rmqr_entry("x-queue-mode", rmqr_text_field("default")),
                                    rmqr_entry("x-delivery-limit", rmqr_int_field(1)),
                                    rmqr_entry("x-max-age", rmqr_text_field("1s"))};
    rmqr_error refusal = {RMQR_OK, ""};
    rmqr_queue_declare(link, missing_queue, (amqp_table_t){3, entries}, &refusal);
    return !strstr(refusal.text, "invalid arg 'x-queue-mode'") &&
           !strstr(refusal.text, "invalid arg 'x-max-age'");
}

/* A quorum queue with no dead-letter exchange would delete what reaches its delivery limit. */
static rmqr_status create_main(task *at) {
    bool asked = at->config->options.quorum;
    bool quorum = asked || !default_type_is_classic(at->link, at->name);
    rmqr_error_set(
        &at->result->warning, RMQR_OK, "queue '%s' did not exist, and was created%s", at->name,
        quorum == asked ? ""
                        : " as a quorum queue that dead-letters to the DLQ, since the vhost's "
                          "default type is not classic");
    main_arguments(&at->arguments, at->config, quorum);
    return declare(at, quorum ? RMQR_TYPE_QUORUM : RMQR_TYPE_CLASSIC);
}

/* A queue that exists is used as it is. */
static rmqr_status ensure_main(task *at, bool we_consume) {
    rmqr_status status = rmqr_queue_look(at->link, at->name, NULL, at->error);
    if (status == RMQR_E_NOT_FOUND && we_consume && at->config->options.declare)
        return create_main(at);
    if (status == RMQR_E_BUSY && we_consume)
        return rmqr_error_set(at->error, status,
                              "it is exclusive to another connection, and a worker has its own: "
                              "use a durable queue that is not exclusive: %s",
                              at->error->text);
    /* A program with its own loop may consume from an exclusive queue of its own connection. */
    return status == RMQR_E_BUSY ? RMQR_OK : status;
}

/*
 * A DLQ or suspect queue that exists is used as it is. A refusal is an error in the broker's log,
 * so the DLQ, which is often the site's, is looked for first, and the suspect queue is just
 * declared.
 */
static rmqr_status ensure_store(task *at) {
    const rmqr_options *options = &at->config->options;
    if (at->queue != RMQR_DLQ && !declare(at, RMQR_TYPE_QUORUM))
        return RMQR_OK;
    rmqr_status status = rmqr_queue_look(at->link, at->name, NULL, at->error);
    if (status == RMQR_E_NOT_FOUND)
        return declare(at, RMQR_TYPE_QUORUM);
    if (!status && at->queue == RMQR_DLQ && options->dlq_ttl_ms > 0 &&
        declare(at, RMQR_TYPE_QUORUM) == RMQR_E_CONFLICT)
        rmqr_error_set(&at->result->warning, RMQR_OK,
                       "DLQ '%s' exists and is used as it is, so %s has no effect. For retention, "
                       "run 'rmqretry purge --older-than' on a schedule; a TTL policy does not "
                       "expire what a quorum queue already holds: %s",
                       at->name, RMQR_OPTION(options, "dlq_ttl_ms"), at->error->text);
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

static rmqr_status declare_and_bind(task *at, bool we_consume) {
    bool declaring = at->config->options.declare;
    rmqr_queue_arguments(&at->arguments, at->config, at->queue);
    rmqr_status status = RMQR_OK;
    if (at->queue == RMQR_MAIN_QUEUE)
        status = ensure_main(at, we_consume);
    else if (declaring)
        status = rmqr_ttl_of(at->config, at->queue) > 0 ? ensure_lane(at) : ensure_store(at);
    if (!status && declaring)
        status = rmqr_bindings_ensure(at->link, at->config, at->queue, at->error);
    return status ? explain(at->config, at->queue, at->error) : RMQR_OK;
}

rmqr_status rmqr_queue_ensure(rmqr_link *link, const rmqr_config *config, size_t queue,
                              bool we_consume, rmqr_ensured *ensured, rmqr_error *error) {
    *ensured = (rmqr_ensured){0};
    task at = {link, config, queue, config->queues[queue], .result = ensured, .error = error};
    /* A retry queue is declared before it is looked at, since a look at a missing one is logged. */
    rmqr_status status = declare_and_bind(&at, we_consume);
    if (status || rmqr_ttl_of(config, queue) == 0)
        return status;
    status = rmqr_claim_await_prune(link, at.name, error);
    return status == RMQR_E_NOT_FOUND && rmqr_link_ok(link) ? declare_and_bind(&at, we_consume)
                                                            : status;
}

rmqr_status rmqr_lanes_ensure(rmqr_link *link, const rmqr_config *config, rmqr_error *error) {
    rmqr_ensured ensured;
    rmqr_error cause;
    for (size_t lane = RMQR_FIRST_LANE; rmqr_is_lane(config, lane); lane++)
        if (rmqr_queue_ensure(link, config, lane, false, &ensured, &cause))
            return rmqr_error_copy(error, &cause);
    return RMQR_OK;
}
