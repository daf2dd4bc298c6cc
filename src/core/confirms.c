#include "core/confirms.h"

#include "base/text.h"
#include "message/fingerprint.h"

static rmqr_publication *publication_at(rmqr_list *node) {
    return RMQR_ITEM(node, rmqr_publication, node);
}

void rmqr_confirms_init(rmqr_confirms *confirms, rmqr_confirm_callback callback, void *context) {
    *confirms = (rmqr_confirms){.callback = callback, .context = context};
    rmqr_list_init(&confirms->unconfirmed);
}

void rmqr_confirms_expect(rmqr_confirms *confirms, rmqr_publication *publication) {
    publication->sequence = ++confirms->sequence;
    publication->returned = false;
    confirms->count++;
    rmqr_list_append(&confirms->unconfirmed, &publication->node);
}

void rmqr_confirms_settle(rmqr_confirms *confirms, uint64_t sequence, bool multiple, bool acked) {
    RMQR_EACH(node, &confirms->unconfirmed) {
        rmqr_publication *publication = publication_at(node);
        if (publication->sequence > sequence)
            break;
        if (publication->sequence < sequence && !multiple)
            continue;
        rmqr_list_remove(node);
        confirms->count--;
        /* The broker acks what it has just returned, so an ack alone proves nothing. */
        confirms->callback(confirms->context, publication,
                           publication->returned ? RMQR_RETURNED
                           : acked               ? RMQR_CONFIRMED
                                                 : RMQR_NACKED);
    }
}

/* The broker removes BCC, and can be set up to write the others. */
static bool broker_may_change(amqp_bytes_t name) {
    return rmqr_bytes_start(name, "x-") || rmqr_bytes_are(name, "BCC") ||
           rmqr_bytes_are(name, "timestamp_in_ms");
}

uint64_t rmqr_routing_headers(const amqp_basic_properties_t *properties) {
    const amqp_table_t *headers = &properties->headers;
    uint64_t sum = 0;
    for (int i = 0; i < headers->num_entries; i++)
        if (!broker_may_change(headers->entries[i].key))
            sum +=
                rmqr_fingerprint(&(rmqr_content){.properties.headers = {1, &headers->entries[i]}});
    return sum;
}

static bool could_be(const rmqr_publication *publication, const rmqr_content *returned) {
    amqp_bytes_t id = returned->properties.message_id;
    if (id.len > 0 && publication->message_id.len > 0 &&
        !rmqr_bytes_equal(publication->message_id, id))
        return false;
    return !publication->needs_no_queue &&
           rmqr_bytes_equal(publication->routing_key, returned->routing_key) &&
           rmqr_bytes_equal(publication->exchange, returned->exchange) &&
           rmqr_bytes_equal(publication->body, returned->body);
}

static bool has_exact_match(rmqr_confirms *confirms, const rmqr_content *returned,
                            uint64_t headers) {
    RMQR_EACH(node, &confirms->unconfirmed) {
        if (publication_at(node)->headers == headers && could_be(publication_at(node), returned))
            return true;
    }
    return false;
}

/*
 * A return has no sequence number, so every publication that it could be is marked. Marking one too
 * many costs a duplicate; one too few would cost a message. So headers count only if they match
 * some publication's, since a plugin may have changed them.
 */
void rmqr_confirms_return(rmqr_confirms *confirms, const rmqr_content *returned) {
    uint64_t headers = rmqr_routing_headers(&returned->properties);
    bool by_headers = has_exact_match(confirms, returned, headers);
    RMQR_EACH(node, &confirms->unconfirmed) {
        rmqr_publication *publication = publication_at(node);
        if (publication->returned || (by_headers && publication->headers != headers))
            continue;
        publication->returned = could_be(publication, returned);
    }
}

void rmqr_confirms_abandon(rmqr_confirms *confirms) {
    confirms->sequence = 0;
    confirms->count = 0;
    for (rmqr_list *node; (node = rmqr_list_pop(&confirms->unconfirmed));)
        confirms->callback(confirms->context, publication_at(node), RMQR_UNCONFIRMED);
}

const char *rmqr_confirm_explain(const rmqr_publication *publication, rmqr_confirm confirm) {
    if (confirm == RMQR_NACKED)
        return "the broker nacked it: the queue is full or unavailable";
    /* RabbitMQ 3 has no route to a classic queue while that queue's node is down. */
    return publication->exchange.len
               ? "the queue does not exist, or is not bound to the exchange, or its node is down"
               : "the queue does not exist, or its node is down";
}
