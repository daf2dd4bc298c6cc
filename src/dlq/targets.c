/* Where a letter goes, and by which way: a queue's name, or the producer's routing key. */
#include "dlq/sender.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "topology/bindings.h"
#include "topology/depth.h"
#include "topology/keys.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>

/* How long a target is believed to be missing. */
#define MISSING_MS 1000

static int by_way_and_name(const void *a, const void *b) {
    const rmqr_target *left = a;
    const rmqr_target *right = b;
    return left->way != right->way ? (int)left->way - (int)right->way
                                   : strcmp(left->name, right->name);
}

/* NULL if out of memory. */
static rmqr_target *recall(rmqr_sender *sender, const char *name, rmqr_way way) {
    rmqr_target **known =
        tfind(&(rmqr_target){.way = way, .name = name}, &sender->targets, by_way_and_name);
    if (known)
        return *known;
    size_t name_size = strlen(name) + 1;
    size_t exchange_size = name_size + strlen(RMQR_RETURN_SUFFIX);
    rmqr_target *target = malloc(sizeof *target + name_size + exchange_size);
    if (!target)
        return NULL;
    char *names = memcpy(target + 1, name, name_size);
    (void)snprintf(names + name_size, exchange_size, "%s" RMQR_RETURN_SUFFIX, name);
    *target = (rmqr_target){.way = way, .name = names, .return_exchange = names + name_size};
    if (tsearch(target, &sender->targets, by_way_and_name))
        return target;
    free(target);
    return NULL;
}

static rmqr_status find(rmqr_sender *sender, const char *name, rmqr_way way, rmqr_target **found,
                        rmqr_error *error) {
    rmqr_link *link = &sender->link;
    bool is_queue = way != RMQR_TO_FOLLOW_UPS_EXCHANGE;
    rmqr_target *target = *found = recall(sender, name, way);
    if (!target) {
        rmqr_error_no_memory(rmqr_link_failure(link));
        return rmqr_error_no_memory(error);
    }
    if (!target->exists && rmqr_now_ms() >= target->ask_again_at_ms) {
        rmqr_status status = is_queue ? rmqr_queue_look(link, name, NULL, NULL)
                                      : rmqr_exchange_declare(link, name, NULL, NULL);
        if (!rmqr_link_ok(link))
            return rmqr_error_copy(error, &link->error);
        /* One that we may not ask about can still take a message. */
        target->exists = status != RMQR_E_NOT_FOUND;
        target->ask_again_at_ms = rmqr_now_ms() + MISSING_MS;
    }
    if (target->exists)
        return RMQR_OK;
    return rmqr_error_set(error, RMQR_E_NOT_FOUND, "there is no %s '%s' to send to",
                          is_queue ? "queue" : "exchange", name);
}

rmqr_status rmqr_sender_find(rmqr_sender *sender, const char *queue, rmqr_target **found,
                             rmqr_error *error) {
    return find(sender, queue, RMQR_TO_QUEUE, found, error);
}

/* To publish to a missing exchange would close the channel, with the other letters on it. */
rmqr_status rmqr_sender_find_follow_up(rmqr_sender *sender, const rmqr_letter *letter,
                                       rmqr_target **found, rmqr_error *error) {
    if (letter->exchange.len >= RMQR_NAME_SIZE || letter->routing_key.len >= RMQR_NAME_SIZE)
        return rmqr_error_set(error, RMQR_E_INVALID, "its exchange or key has over 255 bytes");
    bool has_exchange = letter->exchange.len > 0;
    char name[RMQR_NAME_SIZE];
    rmqr_text_valid(name, sizeof name, has_exchange ? letter->exchange : letter->routing_key);
    return find(sender, name, has_exchange ? RMQR_TO_FOLLOW_UPS_EXCHANGE : RMQR_TO_FOLLOW_UPS_QUEUE,
                found, error);
}

/*
 * A confirm says only that some queue took the copy. Without this binding that could be another
 * queue with the same key, or one behind an alternate exchange.
 */
static rmqr_status ensure_bound(rmqr_link *link, rmqr_target *queue, rmqr_error *error) {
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
        rmqr_warn(link->options,
                  "cannot make sure that queue '%s' is bound to exchange '%s' by its name. If it "
                  "is not, another queue may get its messages: %s",
                  queue->name, exchange, cause.text);
    queue->bound = true;
    return RMQR_OK;
}

static rmqr_status ensure_return_route(rmqr_link *link, rmqr_target *queue, rmqr_error *error) {
    if (queue->routed)
        return RMQR_OK;
    rmqr_error cause;
    rmqr_status status = RMQR_E_ACCESS;
    if (link->options->declare)
        status = rmqr_return_route_ensure(link, queue->name, &cause);
    /* Whoever may not declare it can use the one that the workers have made. */
    if (status == RMQR_E_ACCESS)
        status = rmqr_exchange_declare(link, queue->return_exchange, NULL, &cause);
    queue->routed = !status;
    if (!status)
        return RMQR_OK;
    return rmqr_error_set(error, status,
                          "cannot keep routing keys without the fanout exchange '%s', bound to "
                          "'%s': %s",
                          queue->return_exchange, queue->name, cause.text);
}

/*
 * A refused publish would close the channel with all that is in flight. Removing a binding that
 * does not exist changes nothing, and needs the write permission too.
 */
static rmqr_status check_writable(rmqr_link *link, const char *exchange, rmqr_error *error) {
    amqp_exchange_unbind_t method = {.destination = amqp_cstring_bytes(exchange),
                                     .source = amqp_cstring_bytes(exchange)};
    return rmqr_link_ask(link, AMQP_EXCHANGE_UNBIND_METHOD, &method, error);
}

/* With no word from the user. An exchange of that name alone may be one of the site's own. */
static bool decide_to_keep_key(rmqr_sender *sender, rmqr_target *queue) {
    rmqr_link *link = &sender->link;
    const char *exchange = queue->return_exchange;
    if (!rmqr_needs_routing_key(link, queue->name)) {
        if (strlen(exchange) < RMQR_NAME_SIZE && !rmqr_exchange_declare(link, exchange, NULL, NULL))
            rmqr_warn(link->options,
                      "the workers of '%s' keep the producer's routing key, and without %s a "
                      "replay replaces it with the queue's name",
                      queue->name, RMQR_OPTION(link->options, "keep_routing_key"));
        return false;
    }
    rmqr_error cause;
    if (sender->dry_run ||
        (!ensure_return_route(link, queue, &cause) && !check_writable(link, exchange, &cause)))
        return true;
    rmqr_warn(link->options,
              "queue '%s' dead-letters by the producer's routing key, which these messages lose, "
              "so the broker may drop one that expires or is rejected there. Keeping the key takes "
              "configure, write and read permission on '%s': %s",
              queue->name, exchange, cause.text);
    return false;
}

/* The key that a letter had in another queue means nothing to this one's dead-letter exchange. */
static bool should_keep_key(rmqr_sender *sender, rmqr_target *queue, const rmqr_letter *letter) {
    const rmqr_options *options = sender->link.options;
    if ((options->keep_routing_key_given && !options->keep_routing_key) ||
        (*letter->queue && strcmp(letter->queue, queue->name) != 0) ||
        rmqr_bytes_are(letter->routing_key, queue->name))
        return false;
    if (!queue->key_decided)
        queue->keeps_key = decide_to_keep_key(sender, queue);
    queue->key_decided = true;
    return queue->keeps_key;
}

rmqr_status rmqr_sender_address(rmqr_sender *sender, rmqr_target *target, const rmqr_letter *letter,
                                bool must_keep_key, rmqr_publication *publication,
                                rmqr_error *error) {
    rmqr_link *link = &sender->link;
    publication->exchange = letter->exchange;
    publication->routing_key = letter->routing_key;
    if (target->way != RMQR_TO_QUEUE)
        return RMQR_OK;
    bool has_key = (letter->exchange.len > 0 || letter->routing_key.len > 0) &&
                   letter->routing_key.len < RMQR_NAME_SIZE;
    bool keeps_key = has_key && (must_keep_key || should_keep_key(sender, target, letter));
    publication->exchange =
        amqp_cstring_bytes(keeps_key ? target->return_exchange : link->options->exchange);
    if (!keeps_key)
        publication->routing_key = amqp_cstring_bytes(target->name);
    if (sender->dry_run)
        return RMQR_OK;
    return keeps_key ? ensure_return_route(link, target, error) : ensure_bound(link, target, error);
}
