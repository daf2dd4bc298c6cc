#include "message/follow_up.h"

#include "base/text.h"
#include "message/headers.h"
#include "message/wire.h"

#include <stdlib.h>

static bool tells_of_the_past(amqp_bytes_t name) {
    /* A copy carries these along as it does the producer's. */
    static const char *const marks[] = {"x-replay-id",   "x-replay-note", "x-replayed-by",
                                        "x-replayed-at", "x-edited-by",   "x-renewed-id"};
    for (size_t i = 0; i < sizeof marks / sizeof *marks; i++)
        if (rmqr_bytes_are(name, marks[i]))
            return true;
    return rmqr_header_named(name) != RMQR_HEADER_COUNT || rmqr_is_brokers_header(name);
}

static amqp_table_t headers_of(const amqp_basic_properties_t *properties) {
    return properties->_flags & AMQP_BASIC_HEADERS_FLAG ? properties->headers : amqp_empty_table;
}

/* False if `cause` has no such text, or `headers` has its own. */
static bool inherit(amqp_table_t *headers, const amqp_table_t *cause, const char *name) {
    const amqp_field_value_t *value = rmqr_table_find(cause, name);
    amqp_bytes_t text;
    if (!rmqr_field_text(value, &text) || rmqr_table_find(headers, name))
        return false;
    headers->entries[headers->num_entries++] = rmqr_entry(name, *value);
    return true;
}

/* The headers must have room for two more. A tracestate means nothing under another traceparent. */
static void carry_trace(amqp_basic_properties_t *properties, amqp_table_t cause, size_t budget) {
    amqp_basic_properties_t traced = *properties;
    if (!inherit(&traced.headers, &cause, "traceparent"))
        return;
    inherit(&traced.headers, &cause, "tracestate");
    traced._flags |= AMQP_BASIC_HEADERS_FLAG;
    if (rmqr_properties_size(&traced) <= budget)
        *properties = traced;
}

rmqr_content *rmqr_follow_up_new(const rmqr_content *parts, const amqp_basic_properties_t *cause,
                                 size_t budget) {
    amqp_table_t given = headers_of(&parts->properties);
    amqp_table_t kept = {0, calloc((size_t)given.num_entries + 2, sizeof *kept.entries)};
    if (!kept.entries)
        return NULL;
    for (int i = 0; i < given.num_entries; i++)
        if (!tells_of_the_past(given.entries[i].key))
            kept.entries[kept.num_entries++] = given.entries[i];
    rmqr_content fresh = {.properties = parts->properties,
                          .body = parts->body,
                          .exchange = parts->exchange,
                          .routing_key = parts->routing_key};
    fresh.properties.headers = kept;
    carry_trace(&fresh.properties, headers_of(cause), budget);
    rmqr_content *follow_up = rmqr_content_clone(&fresh);
    free(kept.entries);
    return follow_up;
}
