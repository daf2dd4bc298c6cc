#include "dlq/sender.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "message/wire.h"
#include "topology/bindings.h"
#include "topology/topology.h"

#include <stdio.h>

/* Enough to hide a quorum queue's commits. It is also the most that a crash can duplicate. */
#define MAX_UNCONFIRMED 1024
#define MAX_UNCONFIRMED_BYTES ((size_t)16 << 20)

#define POOL_PAGE 16384

/* How long a queue is believed to be missing. */
#define MISSING_MS 1000

static void hear_message(void *context, const rmqr_arrival *arrival) {
    rmqr_publisher_hear_message(&((rmqr_sender *)context)->publisher, arrival);
    rmqr_content_release(arrival->content);
}

static void hear_notice(void *context, const amqp_method_t *method) {
    rmqr_sender *sender = context;
    if (method->id == AMQP_CONNECTION_BLOCKED_METHOD)
        sender->blocked_at_ms = rmqr_now_ms();
    rmqr_publisher_hear_notice(&sender->publisher, method);
}

static void hear_confirm(void *context, rmqr_publication *publication, rmqr_confirm confirm) {
    rmqr_sender *sender = context;
    sender->unconfirmed--;
    sender->unconfirmed_bytes -= publication->body.len;
    sender->on_confirm(sender->context, publication, confirm);
}

void rmqr_sender_init(rmqr_sender *sender, const rmqr_options *options, const char *purpose,
                      rmqr_confirm_callback on_confirm, void *context) {
    *sender = (rmqr_sender){.on_confirm = on_confirm, .context = context};
    init_amqp_pool(&sender->pool, POOL_PAGE);
    rmqr_link_init(&sender->link, options, purpose,
                   (rmqr_listener){hear_message, hear_notice, sender});
    rmqr_publisher_init(&sender->publisher, &sender->link, hear_confirm, sender);
}

void rmqr_sender_destroy(rmqr_sender *sender) {
    /* A goodbye in the middle of a body would be a protocol error. */
    if (sender->unconfirmed > 0)
        rmqr_error_set(rmqr_link_failure(&sender->link), RMQR_E_CONNECTION,
                       "the connection was closed before the broker's confirm");
    rmqr_publisher_abandon(&sender->publisher);
    rmqr_link_destroy(&sender->link);
    rmqr_draft_release(&sender->draft);
    empty_amqp_pool(&sender->pool);
}

/* Any other type of exchange could confirm a copy that its queue never got. */
static rmqr_status check_exchange(rmqr_link *link, rmqr_error *error) {
    const char *name = link->options->exchange;
    amqp_exchange_declare_t method = {.exchange = amqp_cstring_bytes(name),
                                      .type = amqp_cstring_bytes("direct"),
                                      .passive = true,
                                      .durable = true};
    rmqr_error cause;
    rmqr_status status = rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_EXCHANGE_DECLARE_METHOD,
                                        &method, NULL, &cause);
    method.passive = false;
    if (!status && link->options->declare)
        status = rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_EXCHANGE_DECLARE_METHOD, &method,
                                NULL, &cause);
    if (!status || (status == RMQR_E_ACCESS && rmqr_link_ok(link)))
        return RMQR_OK;
    return rmqr_error_set(error, status, "cannot use '%s' as a durable direct exchange: %s", name,
                          cause.text);
}

rmqr_status rmqr_sender_open(rmqr_sender *sender, rmqr_error *error) {
    rmqr_link *link = &sender->link;
    rmqr_link_close(link);
    if (rmqr_link_open(link) || rmqr_publisher_start(&sender->publisher))
        return rmqr_error_copy(error, &link->error);
    return *link->options->exchange ? check_exchange(link, error) : RMQR_OK;
}

static rmqr_known_queue *recall(rmqr_sender *sender, const char *queue) {
    for (size_t i = 0; i < RMQR_KNOWN_QUEUES; i++)
        if (strcmp(sender->known[i].name, queue) == 0)
            return &sender->known[i];
    rmqr_known_queue *oldest = &sender->known[sender->next_known++ % RMQR_KNOWN_QUEUES];
    *oldest = (rmqr_known_queue){0};
    (void)snprintf(oldest->name, sizeof oldest->name, "%s", queue);
    return oldest;
}

rmqr_status rmqr_sender_find(rmqr_sender *sender, const char *queue, rmqr_error *error) {
    rmqr_known_queue *known = recall(sender, queue);
    if (!known->exists && rmqr_now_ms() >= known->ask_again_at_ms) {
        /* A queue that we may not ask about can still take a message. */
        rmqr_status status = rmqr_queue_look(&sender->link, queue, NULL, NULL);
        if (!rmqr_link_ok(&sender->link))
            return rmqr_error_copy(error, &sender->link.error);
        known->exists = status != RMQR_E_NOT_FOUND;
        known->ask_again_at_ms = rmqr_now_ms() + MISSING_MS;
    }
    return known->exists ? RMQR_OK
                         : rmqr_error_set(error, RMQR_E_NOT_FOUND,
                                          "there is no queue '%s' to send to", queue);
}

static rmqr_status ensure_return_route(rmqr_link *link, const char *queue, const char *exchange,
                                       rmqr_error *error) {
    rmqr_error cause;
    rmqr_status status = RMQR_E_ACCESS;
    if (link->options->declare)
        status = rmqr_return_route_ensure(link, queue, &cause);
    /* Whoever may not declare it can use the one that the workers have made. */
    if (status == RMQR_E_ACCESS)
        status = rmqr_exchange_declare(link, exchange, NULL, &cause);
    if (!status)
        return RMQR_OK;
    return rmqr_error_set(error, status,
                          "cannot keep routing keys without the fanout exchange '%s', bound to "
                          "'%s': %s",
                          exchange, queue, cause.text);
}

/*
 * A confirm says only that some queue took the copy. Without this binding that could be another
 * queue with the same key, or one behind an alternate exchange.
 */
static rmqr_status ensure_bound(rmqr_sender *sender, const char *queue, rmqr_error *error) {
    rmqr_link *link = &sender->link;
    const char *exchange = link->options->exchange;
    if (!*exchange || !link->options->declare)
        return RMQR_OK;
    rmqr_known_queue *known = recall(sender, queue);
    if (known->bound)
        return RMQR_OK;
    amqp_queue_bind_t method = {.queue = amqp_cstring_bytes(queue),
                                .exchange = amqp_cstring_bytes(exchange),
                                .routing_key = amqp_cstring_bytes(queue)};
    rmqr_error cause;
    rmqr_status status =
        rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_QUEUE_BIND_METHOD, &method, NULL, &cause);
    if (status == RMQR_E_NOT_FOUND || !rmqr_link_ok(link))
        return rmqr_error_set(error, status, "cannot bind queue '%s' to exchange '%s': %s", queue,
                              exchange, cause.text);
    /* Whoever may only publish relies on the binding that the workers have made. */
    if (status)
        rmqr_error_set(&sender->warning, status,
                       "cannot make sure that queue '%s' is bound to exchange '%s' by its name. If "
                       "it is not, another queue may get its messages: %s",
                       queue, exchange, cause.text);
    known->bound = true;
    return RMQR_OK;
}

rmqr_status rmqr_sender_address(rmqr_sender *sender, const rmqr_letter *letter, bool keep_key,
                                char *names, rmqr_publication *publication, rmqr_error *error) {
    *sender->warning.text = '\0';
    publication->exchange = amqp_cstring_bytes(sender->link.options->exchange);
    publication->routing_key = amqp_cstring_bytes(names);
    size_t length = publication->routing_key.len;
    bool key_known = letter->exchange.len > 0 || letter->routing_key.len > 0;
    if (!keep_key || !key_known || letter->routing_key.len >= RMQR_NAME_SIZE)
        return ensure_bound(sender, names, error);
    char *exchange = names + length + 1;
    memcpy(exchange, names, length);
    memcpy(exchange + length, RMQR_RETURN_SUFFIX, sizeof RMQR_RETURN_SUFFIX);
    publication->exchange = amqp_cstring_bytes(exchange);
    publication->routing_key = letter->routing_key;
    rmqr_known_queue *known = recall(sender, names);
    rmqr_status status =
        known->routed ? RMQR_OK : ensure_return_route(&sender->link, names, exchange, error);
    known->routed = !status;
    return status;
}

bool rmqr_sender_finds_keys_kept(rmqr_sender *sender, const char *queue) {
    rmqr_known_queue *known = recall(sender, queue);
    char exchange[RMQR_NAME_SIZE];
    if (known->routed)
        return false;
    known->routed = true;
    return snprintf(exchange, sizeof exchange, "%s" RMQR_RETURN_SUFFIX, queue) < RMQR_NAME_SIZE &&
           !rmqr_exchange_declare(&sender->link, exchange, NULL, NULL);
}

bool rmqr_sender_is_full(const rmqr_sender *sender) {
    return sender->link.blocked || sender->unconfirmed >= MAX_UNCONFIRMED ||
           sender->unconfirmed_bytes >= MAX_UNCONFIRMED_BYTES;
}

bool rmqr_sender_send(rmqr_sender *sender, rmqr_publication *publication) {
    const amqp_basic_properties_t *properties = &sender->draft.properties;
    if (rmqr_sender_is_full(sender))
        return false;
    sender->found_no_room =
        !rmqr_publisher_ready(&sender->publisher, (size_t)rmqr_properties_size(properties));
    if (sender->found_no_room)
        return false;
    sender->unconfirmed++;
    sender->unconfirmed_bytes += publication->body.len;
    rmqr_publisher_send(&sender->publisher, publication, properties);
    return true;
}

bool rmqr_sender_awaits_room(const rmqr_sender *sender) {
    return sender->found_no_room || sender->publisher.unsent.len > 0;
}

void rmqr_sender_wait(rmqr_sender *sender, int64_t deadline_ms) {
    rmqr_link *link = &sender->link;
    rmqr_link_wait(link, -1, rmqr_sender_awaits_room(sender), deadline_ms);
    sender->found_no_room = false;
    rmqr_publisher_continue(&sender->publisher);
    rmqr_publisher_check(&sender->publisher);
    if (link->blocked &&
        rmqr_now_ms() - sender->blocked_at_ms > 3 * link->options->network_timeout_ms)
        rmqr_error_set(rmqr_link_failure(link), RMQR_E_TIMEOUT,
                       "a memory or disk alarm on the broker has stopped publishing");
    if (!rmqr_link_ok(link))
        rmqr_publisher_abandon(&sender->publisher);
}
