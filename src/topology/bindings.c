#include "topology/bindings.h"

#include "topology/digest.h"

#include <inttypes.h>
#include <stdio.h>

static void add(rmqr_bindings *bindings, const char *exchange, const char *type, const char *key) {
    bindings->items[bindings->count++] = (rmqr_queue_binding){exchange, type, key};
}

/*
 * A message keeps its routing key only where no exchange reads it. So with option keep_routing_key
 * a copy enters its retry queue through one fanout exchange, and leaves it through another.
 */
void rmqr_bindings_of(rmqr_bindings *bindings, const rmqr_config *config, size_t queue) {
    const rmqr_options *options = &config->options;
    const char *name = config->queues[queue];
    bindings->count = 0;
    if (rmqr_is_keyed(config, queue))
        add(bindings, name, "fanout", "");
    else if (*options->exchange)
        add(bindings, options->exchange, "direct", name);
    if (queue == RMQR_MAIN_QUEUE && options->keep_routing_key)
        add(bindings, config->return_exchange, "fanout", "");
    bindings->own_count = bindings->count;
    for (size_t i = 0; queue == RMQR_MAIN_QUEUE && i < options->binding_count; i++)
        add(bindings, options->bindings[i].exchange, options->bindings[i].type,
            options->bindings[i].routing_key);
}

rmqr_status rmqr_exchange_declare(rmqr_link *link, const char *name, const char *type,
                                  rmqr_error *error) {
    amqp_exchange_declare_t method = {.exchange = amqp_cstring_bytes(name),
                                      .type = amqp_cstring_bytes(type ? type : ""),
                                      .passive = !type,
                                      .durable = true};
    return rmqr_link_ask(link, AMQP_EXCHANGE_DECLARE_METHOD, &method, error);
}

rmqr_status rmqr_queue_bind(rmqr_link *link, const char *queue, const char *exchange,
                            const char *routing_key, rmqr_error *error) {
    amqp_queue_bind_t method = {.queue = amqp_cstring_bytes(queue),
                                .exchange = amqp_cstring_bytes(exchange),
                                .routing_key = amqp_cstring_bytes(routing_key)};
    return rmqr_link_ask(link, AMQP_QUEUE_BIND_METHOD, &method, error);
}

/*
 * The user's exchange is used as it is. Our own must match, since another type or an alternate
 * exchange would hide a missing queue.
 */
static rmqr_status ensure(rmqr_link *link, const char *queue, const rmqr_queue_binding *binding,
                          bool own, rmqr_error *error) {
    rmqr_error cause;
    rmqr_status status =
        rmqr_exchange_declare(link, binding->exchange, own ? binding->type : NULL, &cause);
    if (status == RMQR_E_NOT_FOUND)
        status = rmqr_exchange_declare(link, binding->exchange, binding->type, &cause);
    if (!status)
        status = rmqr_queue_bind(link, queue, binding->exchange, binding->routing_key, &cause);
    return status ? rmqr_error_set(error, status, "cannot bind it to exchange '%s': %s",
                                   binding->exchange, cause.text)
                  : RMQR_OK;
}

rmqr_status rmqr_bindings_ensure(rmqr_link *link, const rmqr_config *config, size_t queue,
                                 rmqr_error *error) {
    rmqr_bindings bindings;
    rmqr_bindings_of(&bindings, config, queue);
    rmqr_status status = RMQR_OK;
    for (size_t i = 0; !status && i < bindings.count; i++)
        status =
            ensure(link, config->queues[queue], &bindings.items[i], i < bindings.own_count, error);
    return status;
}

rmqr_status rmqr_return_route_ensure(rmqr_link *link, const char *queue, rmqr_error *error) {
    char exchange[RMQR_NAME_SIZE];
    if (snprintf(exchange, sizeof exchange, "%s" RMQR_RETURN_SUFFIX, queue) >= RMQR_NAME_SIZE)
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "the queue's name is too long to add '" RMQR_RETURN_SUFFIX "'");
    return ensure(link, queue, &(rmqr_queue_binding){exchange, "fanout", ""}, true, error);
}

/* A worker with other bindings must not be told that its own are back. */
static bool name_witness(char name[RMQR_NAME_SIZE], const rmqr_config *config) {
    rmqr_bindings bindings;
    rmqr_bindings_of(&bindings, config, RMQR_MAIN_QUEUE);
    uint32_t digest = RMQR_DIGEST_START;
    for (size_t i = 0; i < bindings.count; i++) {
        digest = rmqr_digest(digest, bindings.items[i].exchange);
        digest = rmqr_digest(digest, bindings.items[i].routing_key);
    }
    return snprintf(name, RMQR_NAME_SIZE, "%s.bound.%08" PRIx32, config->options.queue, digest) <
           RMQR_NAME_SIZE;
}

rmqr_status rmqr_bindings_watch(rmqr_link *link, const rmqr_config *config) {
    char name[RMQR_NAME_SIZE];
    if (!name_witness(name, config))
        return RMQR_E_INVALID;
    amqp_exchange_declare_t witness = {.exchange = amqp_cstring_bytes(name),
                                       .type = amqp_cstring_bytes("fanout"),
                                       .durable = true,
                                       .auto_delete = true,
                                       .internal = true};
    rmqr_status status = rmqr_link_ask(link, AMQP_EXCHANGE_DECLARE_METHOD, &witness, NULL);
    return status ? status : rmqr_queue_bind(link, config->options.queue, name, "", NULL);
}

bool rmqr_bindings_are_gone(rmqr_link *link, const rmqr_config *config) {
    char name[RMQR_NAME_SIZE];
    return name_witness(name, config) &&
           rmqr_exchange_declare(link, name, NULL, NULL) == RMQR_E_NOT_FOUND;
}
