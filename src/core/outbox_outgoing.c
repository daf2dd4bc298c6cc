#include "core/outbox_outgoing.h"

#include "base/text.h"

/* No setting of RabbitMQ allows more of either. */
#define LARGEST_BODY ((size_t)512 << 20)
#define LONGEST_EXPIRATION_MS 315360000000

rmqr_content rmqr_outgoing(const char *exchange, const char *routing_key,
                           const amqp_basic_properties_t *properties, amqp_bytes_t body) {
    rmqr_content parts = {.body = body,
                          .exchange = amqp_cstring_bytes(exchange),
                          .routing_key = amqp_cstring_bytes(routing_key)};
    if (properties)
        parts.properties = rmqr_properties_tidy(properties);
    if (!(parts.properties._flags & AMQP_BASIC_DELIVERY_MODE_FLAG)) {
        parts.properties._flags |= AMQP_BASIC_DELIVERY_MODE_FLAG;
        parts.properties.delivery_mode = AMQP_DELIVERY_PERSISTENT;
    }
    return parts;
}

bool rmqr_is_expiration(amqp_bytes_t text) {
    const char *digits = text.bytes;
    int64_t value_ms = 0;
    for (size_t i = 0; i < text.len; i++) {
        if (digits[i] < '0' || digits[i] > '9')
            return false;
        value_ms = value_ms * 10 + (digits[i] - '0');
        if (value_ms > LONGEST_EXPIRATION_MS)
            return false;
    }
    return text.len > 0 && text.len <= UINT8_MAX;
}

static bool is_absent_or_array(const amqp_table_t *headers, const char *name) {
    const amqp_field_value_t *value = rmqr_table_find(headers, name);
    return !value || value->kind == AMQP_FIELD_KIND_ARRAY;
}

const char *rmqr_outgoing_fault(const rmqr_content *outgoing) {
    const amqp_basic_properties_t *properties = &outgoing->properties;
    if (outgoing->exchange.len > UINT8_MAX || outgoing->routing_key.len > UINT8_MAX)
        return "its exchange or routing key has more than 255 bytes";
    if (outgoing->body.len > 0 && !outgoing->body.bytes)
        return "its body has a length and no bytes";
    if (outgoing->body.len > LARGEST_BODY)
        return "its body has more than 512 MiB";
    uint64_t size = rmqr_properties_size(properties);
    if (size >= RMQR_UNSENDABLE)
        return "its properties hold a name or short string over 255 bytes, a number that is not "
               "finite or an unknown type";
    if (size > RMQR_OUTGOING_BUDGET)
        return "its properties do not fit a frame of 128 KiB";
    /* The broker would close the channel over these, and the messages beside it would go twice. */
    if (properties->_flags & AMQP_BASIC_EXPIRATION_FLAG &&
        !rmqr_is_expiration(properties->expiration))
        return "its expiration is not a number of milliseconds, up to ten years";
    if (!is_absent_or_array(&properties->headers, "CC") ||
        !is_absent_or_array(&properties->headers, "BCC"))
        return "its header CC or BCC is not an array";
    return NULL;
}
