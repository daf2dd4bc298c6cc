#include "dlq/sender.h"

#include "base/clock.h"
#include "base/error.h"
#include "message/wire.h"
#include "topology/topology.h"

#include <stdio.h>

/* Enough to hide a quorum queue's commits. It is also the most that a crash can duplicate. */
#define MAX_UNCONFIRMED 1024
#define MAX_UNCONFIRMED_BYTES ((size_t)16 << 20)

#define POOL_PAGE 16384

/* How long a queue is believed to be missing. */
#define MISSING_MS 1000

static void hear_message(void *context, const rmqr_arrival *arrival) {
    rmqr_pipeline_hear_message(&((rmqr_sender *)context)->pipeline, arrival);
    rmqr_content_release(arrival->content);
}

static void hear_notice(void *context, const amqp_method_t *method) {
    rmqr_sender *sender = context;
    if (method->id == AMQP_CONNECTION_BLOCKED_METHOD)
        sender->blocked_at_ms = rmqr_now_ms();
    rmqr_pipeline_hear_notice(&sender->pipeline, method);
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
    rmqr_sign(&sender->signature);
    init_amqp_pool(&sender->pool, POOL_PAGE);
    rmqr_link_init(&sender->link, options, purpose,
                   (rmqr_listener){hear_message, hear_notice, sender});
    rmqr_pipeline_init(&sender->pipeline, &sender->link, hear_confirm, sender);
}

void rmqr_sender_destroy(rmqr_sender *sender) {
    /* A goodbye in the middle of a body would be a protocol error. */
    if (sender->unconfirmed > 0)
        rmqr_error_set(rmqr_link_failure(&sender->link), RMQR_E_CONNECTION,
                       "the connection was closed before the broker's confirm");
    rmqr_pipeline_abandon(&sender->pipeline);
    rmqr_link_destroy(&sender->link);
    rmqr_draft_release(&sender->draft);
    rmqr_replacement_release(&sender->replacement);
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
    if (rmqr_link_open(link) || rmqr_pipeline_start(&sender->pipeline))
        return rmqr_error_copy(error, &link->error);
    return *link->options->exchange ? check_exchange(link, error) : RMQR_OK;
}

rmqr_known_queue *rmqr_sender_recall(rmqr_sender *sender, const char *queue) {
    for (size_t i = 0; i < RMQR_KNOWN_QUEUES; i++)
        if (strcmp(sender->known[i].name, queue) == 0)
            return &sender->known[i];
    rmqr_known_queue *oldest = &sender->known[sender->next_known++ % RMQR_KNOWN_QUEUES];
    *oldest = (rmqr_known_queue){0};
    (void)snprintf(oldest->name, sizeof oldest->name, "%s", queue);
    return oldest;
}

rmqr_status rmqr_sender_find(rmqr_sender *sender, const char *queue, rmqr_error *error) {
    rmqr_known_queue *known = rmqr_sender_recall(sender, queue);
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

bool rmqr_sender_is_full(const rmqr_sender *sender) {
    return sender->link.blocked || sender->unconfirmed >= MAX_UNCONFIRMED ||
           sender->unconfirmed_bytes >= MAX_UNCONFIRMED_BYTES;
}

bool rmqr_sender_send(rmqr_sender *sender, rmqr_publication *publication) {
    const amqp_basic_properties_t *properties = &sender->draft.properties;
    if (rmqr_sender_is_full(sender))
        return false;
    sender->found_no_room =
        !rmqr_pipeline_ready(&sender->pipeline, (size_t)rmqr_properties_size(properties));
    if (sender->found_no_room)
        return false;
    sender->unconfirmed++;
    sender->unconfirmed_bytes += publication->body.len;
    rmqr_pipeline_send(&sender->pipeline, publication, properties);
    return true;
}

bool rmqr_sender_awaits_room(const rmqr_sender *sender) {
    return sender->found_no_room || sender->pipeline.unsent.len > 0;
}

void rmqr_sender_wait(rmqr_sender *sender, int64_t deadline_ms) {
    rmqr_link *link = &sender->link;
    rmqr_link_wait(link, -1, rmqr_sender_awaits_room(sender), deadline_ms);
    sender->found_no_room = false;
    rmqr_pipeline_continue(&sender->pipeline);
    rmqr_pipeline_check(&sender->pipeline);
    if (link->blocked &&
        rmqr_now_ms() - sender->blocked_at_ms > 3 * link->options->network_timeout_ms)
        rmqr_error_set(rmqr_link_failure(link), RMQR_E_TIMEOUT,
                       "a memory or disk alarm on the broker has stopped publishing");
    if (!rmqr_link_ok(link))
        rmqr_pipeline_abandon(&sender->pipeline);
}
