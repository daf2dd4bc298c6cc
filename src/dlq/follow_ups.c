/* An unroutable follow-up was never in the main queue, so it goes to its own exchange and key. */
#include "dlq/sender.h"

#include "base/error.h"
#include "base/text.h"
#include "core/outbox_outgoing.h"
#include "message/wire.h"
#include "topology/bindings.h"

bool rmqr_is_follow_up(const rmqr_letter *letter) {
    return strcmp(letter->failure_class, rmqr_class_name(RMQR_CLASS_UNROUTABLE)) == 0;
}

/* To publish to a missing exchange would close the channel, with the other letters on it. */
static rmqr_status find_exchange(rmqr_sender *sender, amqp_bytes_t exchange, rmqr_error *error) {
    if (!rmqr_bytes_equal(exchange, amqp_cstring_bytes(sender->last_exchange))) {
        memcpy(sender->last_exchange, exchange.bytes, exchange.len);
        sender->last_exchange[exchange.len] = '\0';
        sender->last_exchange_missing = rmqr_exchange_declare(&sender->link, sender->last_exchange,
                                                              NULL, NULL) == RMQR_E_NOT_FOUND;
    }
    if (!rmqr_link_ok(&sender->link))
        return rmqr_error_copy(error, &sender->link.error);
    if (sender->last_exchange_missing)
        return rmqr_error_set(error, RMQR_E_NOT_FOUND, "there is no exchange '%s' to send to",
                              sender->last_exchange);
    return RMQR_OK;
}

/* It counts from the replay. The broker would close the channel over one that is no number. */
static void restore_expiration(amqp_basic_properties_t *properties,
                               const amqp_field_value_t *kept) {
    amqp_bytes_t text;
    if (!rmqr_field_text(kept, &text) || !rmqr_is_expiration(text))
        return;
    properties->_flags |= AMQP_BASIC_EXPIRATION_FLAG;
    properties->expiration = text;
}

rmqr_status rmqr_sender_draft_follow_up(rmqr_sender *sender, const rmqr_reading *reading,
                                        bool edited, rmqr_error *error) {
    const rmqr_letter *letter = &reading->letter;
    if (letter->exchange.len >= RMQR_NAME_SIZE || letter->routing_key.len >= RMQR_NAME_SIZE)
        return rmqr_error_set(error, RMQR_E_INVALID, "its exchange or key has over 255 bytes");
    rmqr_status status = letter->exchange.len ? find_exchange(sender, letter->exchange, error) : 0;
    if (status)
        return status;

    /* The next service gets it as it was emitted, with none of our headers but who replayed it. */
    rmqr_reading fresh = *reading;
    fresh.headers = (rmqr_headers){0};
    rmqr_draft_result result = rmqr_sender_draft(sender, &fresh, "", edited);
    if (result == RMQR_DRAFT_NO_MEMORY)
        return rmqr_error_no_memory(error);
    if (result == RMQR_DRAFT_TOO_BIG)
        return rmqr_error_set(error, RMQR_E_INVALID, "its headers are too large for one frame");
    amqp_table_t *table = &sender->draft.properties.headers;
    int kept = 0;
    for (int i = 0; i < table->num_entries; i++) {
        amqp_bytes_t name = table->entries[i].key;
        if (rmqr_bytes_equal(name, amqp_cstring_bytes(RMQR_KEPT_BCC)) &&
            table->entries[i].value.kind == AMQP_FIELD_KIND_ARRAY)
            table->entries[i].key = amqp_cstring_bytes("BCC");
        if (rmqr_header_named(name) == RMQR_HEADER_COUNT &&
            !rmqr_bytes_equal(name, amqp_cstring_bytes(RMQR_MARK_HEADER)))
            table->entries[kept++] = table->entries[i];
    }
    if (reading->headers.values[RMQR_H_CC].kind == AMQP_FIELD_KIND_ARRAY)
        table->entries[kept++] = rmqr_entry("CC", reading->headers.values[RMQR_H_CC]);
    table->num_entries = kept;
    restore_expiration(&sender->draft.properties, &reading->headers.values[RMQR_H_EXPIRATION]);
    return RMQR_OK;
}
