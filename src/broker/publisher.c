#include "broker/publisher.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"

#include <inttypes.h>

#define FRAME_OVERHEAD 8
/* The most that basic.publish and the frames' own bytes add. */
#define PUBLISH_OVERHEAD 600

static rmqr_publication *publication_at(rmqr_list *node) {
    return RMQR_ITEM(node, rmqr_publication, node);
}

void rmqr_publisher_init(rmqr_publisher *publisher, rmqr_link *link,
                         rmqr_confirm_callback on_confirm, void *context) {
    *publisher = (rmqr_publisher){.link = link,

                                  .on_confirm = on_confirm,
                                  .context = context};
    rmqr_list_init(&publisher->unconfirmed);
}

rmqr_status rmqr_publisher_start(rmqr_publisher *publisher) {
    publisher->sequence = 0;
    return rmqr_link_call(publisher->link, RMQR_MAIN_CHANNEL, AMQP_CONFIRM_SELECT_METHOD,
                          &(amqp_confirm_select_t){0}, NULL, NULL);
}

void rmqr_publisher_abandon(rmqr_publisher *publisher) {
    publisher->unsent.len = 0;
    for (rmqr_list *node; (node = rmqr_list_pop(&publisher->unconfirmed));)
        publisher->on_confirm(publisher->context, publication_at(node), RMQR_UNCONFIRMED);
}

bool rmqr_publisher_continue(rmqr_publisher *publisher) {
    rmqr_link *link = publisher->link;
    amqp_bytes_t *unsent = &publisher->unsent;
    size_t most = (size_t)rmqr_min(RMQR_SEND_CHUNK, (int64_t)link->frame_max - FRAME_OVERHEAD);
    while (unsent->len > 0 && rmqr_link_ok(link)) {
        amqp_bytes_t piece = {unsent->len < most ? unsent->len : most, unsent->bytes};
        if (!rmqr_link_has_room(link, piece.len))
            return false;
        rmqr_link_send(
            link, &(amqp_frame_t){AMQP_FRAME_BODY, RMQR_MAIN_CHANNEL, {.body_fragment = piece}});
        *unsent = (amqp_bytes_t){unsent->len - piece.len, (char *)unsent->bytes + piece.len};
        /* A large body on a slow network is not a stall. */
        if (unsent->len > 0 && publisher->unconfirmed.next == publisher->unconfirmed.prev)
            publisher->progress_at_ms = rmqr_now_ms();
    }
    return rmqr_link_ok(link);
}

bool rmqr_publisher_ready(rmqr_publisher *publisher, size_t size) {
    return rmqr_publisher_continue(publisher) &&
           rmqr_link_has_room(publisher->link, size + PUBLISH_OVERHEAD);
}

void rmqr_publisher_send(rmqr_publisher *publisher, rmqr_publication *publication,
                         const amqp_basic_properties_t *properties) {
    if (rmqr_publisher_idle(publisher))
        publisher->progress_at_ms = rmqr_now_ms();
    publication->sequence = ++publisher->sequence;
    publication->returned = false;
    rmqr_list_append(&publisher->unconfirmed, &publication->node);

    /* Without `mandatory`, a message for a missing queue is confirmed and gone. */
    amqp_basic_publish_t publish = {.exchange = publication->exchange,
                                    .routing_key = publication->routing_key,
                                    .mandatory = true};
    amqp_frame_t header = {AMQP_FRAME_HEADER,
                           RMQR_MAIN_CHANNEL,
                           {.properties = {.class_id = AMQP_BASIC_CLASS,
                                           .body_size = publication->body.len,
                                           .decoded = (void *)properties}}};
    rmqr_link_send_method(publisher->link, RMQR_MAIN_CHANNEL, AMQP_BASIC_PUBLISH_METHOD, &publish);
    rmqr_link_send(publisher->link, &header);
    publisher->unsent = publication->body;
    rmqr_publisher_continue(publisher);
}

static void settle(rmqr_publisher *publisher, uint64_t sequence, bool and_all_before, bool acked) {
    publisher->progress_at_ms = rmqr_now_ms();
    RMQR_EACH(node, &publisher->unconfirmed) {
        rmqr_publication *publication = publication_at(node);
        if (publication->sequence > sequence)
            break;
        if (publication->sequence < sequence && !and_all_before)
            continue;
        rmqr_list_remove(node);
        /* The broker acks what it has just returned, so an ack alone proves nothing. */
        publisher->on_confirm(publisher->context, publication,
                              publication->returned ? RMQR_RETURNED
                              : acked               ? RMQR_CONFIRMED
                                                    : RMQR_NACKED);
    }
}

void rmqr_publisher_hear_notice(rmqr_publisher *publisher, const amqp_method_t *method) {
    const amqp_basic_ack_t *ack = method->decoded;
    const amqp_basic_nack_t *nack = method->decoded;
    if (method->id == AMQP_BASIC_ACK_METHOD)
        settle(publisher, ack->delivery_tag, ack->multiple, true);
    else if (method->id == AMQP_BASIC_NACK_METHOD)
        settle(publisher, nack->delivery_tag, nack->multiple, false);
    else if (method->id == AMQP_CONNECTION_UNBLOCKED_METHOD)
        publisher->progress_at_ms = rmqr_now_ms();
}

/*
 * A return has no sequence number, so every publication that it could be is marked. Marking one too
 * many costs a duplicate; one too few would cost a message.
 */
void rmqr_publisher_hear_message(rmqr_publisher *publisher, const rmqr_arrival *arrival) {
    if (arrival->method != AMQP_BASIC_RETURN_METHOD)
        return;
    RMQR_EACH(node, &publisher->unconfirmed) {
        rmqr_publication *publication = publication_at(node);
        if (!publication->returned &&
            rmqr_bytes_equal(publication->routing_key, arrival->content->routing_key) &&
            rmqr_bytes_equal(publication->body, arrival->content->body))
            publication->returned = true;
    }
}

void rmqr_publisher_check(rmqr_publisher *publisher) {
    rmqr_link *link = publisher->link;
    int64_t limit_ms = 3 * link->options->network_timeout_ms;
    if (!rmqr_publisher_idle(publisher) && !link->blocked &&
        rmqr_now_ms() - publisher->progress_at_ms > limit_ms)
        rmqr_error_set(rmqr_link_failure(link), RMQR_E_TIMEOUT,
                       "the broker confirmed nothing for %" PRId64 " ms", limit_ms);
}

const char *rmqr_publisher_explain(const rmqr_publisher *publisher,
                                   const rmqr_publication *publication, rmqr_confirm confirm) {
    if (confirm == RMQR_RETURNED)
        return publication->exchange.len
                   ? "the queue does not exist, or is not bound to the exchange"
                   : "the queue does not exist";
    if (confirm == RMQR_NACKED)
        return "the broker nacked it: the queue is full or unavailable";
    return publisher->link->error.text;
}
