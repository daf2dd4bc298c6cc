/* The way by which a sender reaches a queue: by its name, or with the producer's routing key. */
#include "dlq/sender.h"

#include "base/error.h"
#include "base/text.h"
#include "topology/bindings.h"
#include "topology/keys.h"

#include <stdio.h>

/*
 * A confirm says only that some queue took the copy. Without this binding that could be another
 * queue with the same key, or one behind an alternate exchange.
 */
static rmqr_status ensure_bound(rmqr_sender *sender, rmqr_known_queue *queue, rmqr_error *error) {
    rmqr_link *link = &sender->link;
    const char *exchange = link->options->exchange;
    if (!*exchange || !link->options->declare || queue->bound)
        return RMQR_OK;
    rmqr_error cause;
    rmqr_status status = rmqr_queue_bind(link, queue->name, exchange, queue->name, &cause);
    if (status == RMQR_E_NOT_FOUND || !rmqr_link_ok(link))
        return rmqr_error_set(error, status, "cannot bind queue '%s' to exchange '%s': %s",
                              queue->name, exchange, cause.text);
    /* Whoever may only publish relies on the binding that the workers have made. */
    if (status)
        rmqr_error_set(&sender->binding_warning, status,
                       "cannot make sure that queue '%s' is bound to exchange '%s' by its name. If "
                       "it is not, another queue may get its messages: %s",
                       queue->name, exchange, cause.text);
    queue->bound = true;
    return RMQR_OK;
}

static rmqr_status ensure_return_route(rmqr_link *link, rmqr_known_queue *queue,
                                       const char *exchange, rmqr_error *error) {
    if (queue->routed)
        return RMQR_OK;
    rmqr_error cause;
    rmqr_status status = RMQR_E_ACCESS;
    if (link->options->declare)
        status = rmqr_return_route_ensure(link, queue->name, &cause);
    /* Whoever may not declare it can use the one that the workers have made. */
    if (status == RMQR_E_ACCESS)
        status = rmqr_exchange_declare(link, exchange, NULL, &cause);
    queue->routed = !status;
    if (!status)
        return RMQR_OK;
    return rmqr_error_set(error, status,
                          "cannot keep routing keys without the fanout exchange '%s', bound to "
                          "'%s': %s",
                          exchange, queue->name, cause.text);
}

/*
 * A refused publish would close the channel with all that is in flight. Removing a binding that
 * does not exist changes nothing, and needs the write permission too.
 */
static rmqr_status check_writable(rmqr_link *link, const char *exchange, rmqr_error *error) {
    amqp_exchange_unbind_t method = {.destination = amqp_cstring_bytes(exchange),
                                     .source = amqp_cstring_bytes(exchange)};
    return rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_EXCHANGE_UNBIND_METHOD, &method, NULL,
                          error);
}

/* With no word from the user. An exchange of that name alone may be one of the site's own. */
static bool decide_to_keep_key(rmqr_sender *sender, rmqr_known_queue *queue, const char *exchange) {
    rmqr_link *link = &sender->link;
    if (!rmqr_needs_routing_key(link, queue->name)) {
        if (strlen(exchange) < RMQR_NAME_SIZE && !rmqr_exchange_declare(link, exchange, NULL, NULL))
            rmqr_error_set(&sender->key_warning, RMQR_OK,
                           "the workers of '%s' keep the producer's routing key, and without %s a "
                           "replay replaces it with the queue's name",
                           queue->name, RMQR_OPTION(link->options, "keep_routing_key"));
        return false;
    }
    rmqr_error cause;
    if (sender->dry_run || (!ensure_return_route(link, queue, exchange, &cause) &&
                            !check_writable(link, exchange, &cause)))
        return true;
    rmqr_error_set(&sender->key_warning, RMQR_OK,
                   "queue '%s' dead-letters by the producer's routing key, which these messages "
                   "lose, so the broker may drop one that expires or is rejected there. Keeping "
                   "the key takes configure, write and read permission on '%s': %s",
                   queue->name, exchange, cause.text);
    return false;
}

/* The key that a letter had in another queue means nothing to this one's dead-letter exchange. */
static bool should_keep_key(rmqr_sender *sender, const rmqr_letter *letter, rmqr_known_queue *queue,
                            const char *exchange) {
    const rmqr_options *options = sender->link.options;
    if ((options->keep_routing_key_given && !options->keep_routing_key) ||
        (*letter->queue && strcmp(letter->queue, queue->name) != 0) ||
        rmqr_bytes_equal(letter->routing_key, amqp_cstring_bytes(queue->name)))
        return false;
    if (!queue->key_decided)
        queue->keeps_key = decide_to_keep_key(sender, queue, exchange);
    queue->key_decided = true;
    return queue->keeps_key;
}

rmqr_status rmqr_sender_address(rmqr_sender *sender, const rmqr_letter *letter, bool must_keep_key,
                                char *names, rmqr_publication *publication, rmqr_error *error) {
    *sender->key_warning.text = *sender->binding_warning.text = '\0';
    rmqr_known_queue *queue = rmqr_sender_recall(sender, names);
    char *exchange = names + strlen(names) + 1;
    (void)snprintf(exchange, strlen(names) + sizeof RMQR_RETURN_SUFFIX, "%s" RMQR_RETURN_SUFFIX,
                   queue->name);
    bool has_key = (letter->exchange.len > 0 || letter->routing_key.len > 0) &&
                   letter->routing_key.len < RMQR_NAME_SIZE;
    bool keeps_key = has_key && (must_keep_key || should_keep_key(sender, letter, queue, exchange));
    publication->exchange =
        amqp_cstring_bytes(keeps_key ? exchange : sender->link.options->exchange);
    publication->routing_key = keeps_key ? letter->routing_key : amqp_cstring_bytes(names);
    if (sender->dry_run)
        return RMQR_OK;
    return keeps_key ? ensure_return_route(&sender->link, queue, exchange, error)
                     : ensure_bound(sender, queue, error);
}
