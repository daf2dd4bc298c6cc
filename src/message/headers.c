#include "message/headers.h"

#include "base/text.h"
#include "message/wire.h"

#define NAME(text)                                                                                 \
    { sizeof(text) - 1, (text) }

const amqp_bytes_t rmqr_header_names[RMQR_HEADER_COUNT] = {
    [RMQR_H_RETRY_COUNT] = NAME("x-retry-count"),
    [RMQR_H_RULE_COUNTS] = NAME("x-retry-counts-by-code"),
    [RMQR_H_CRASH_COUNT] = NAME("x-crash-count"),
    [RMQR_H_REPLAY_COUNT] = NAME("x-replay-count"),
    [RMQR_H_QUEUE] = NAME("x-original-queue"),
    [RMQR_H_CLASS] = NAME("x-failure-class"),
    [RMQR_H_EXPIRATION] = NAME("x-original-expiration"),
    [RMQR_H_USER_ID] = NAME("x-original-user-id"),
    [RMQR_H_CC] = NAME("x-original-cc"),
    [RMQR_H_PRIORITY] = NAME("x-original-priority"),
    [RMQR_H_OMITTED] = NAME("x-omitted-headers"),
    [RMQR_H_ROUTING_KEY] = NAME("x-original-routing-key"),
    [RMQR_H_EXCHANGE] = NAME("x-original-exchange"),
    [RMQR_H_ID] = NAME("x-failure-id"),
    [RMQR_H_REPLAYED] = NAME("x-replayed-from-dlq"),
    [RMQR_H_CODE] = NAME("x-failure-code"),
    [RMQR_H_FAILED_AT] = NAME("x-failed-at"),
    [RMQR_H_REASON] = NAME("x-failure-reason"),
    [RMQR_H_FIRST_FAILED_AT] = NAME("x-first-failed-at"),
    [RMQR_H_FAILED_BY] = NAME("x-failed-by"),
    [RMQR_H_FIRST_REASON] = NAME("x-first-failure-reason"),
};

rmqr_header rmqr_header_named(amqp_bytes_t name) {
    rmqr_header header = 0;
    while (header < RMQR_HEADER_COUNT && !rmqr_bytes_equal(name, rmqr_header_names[header]))
        header++;
    return header;
}

static bool has_headers(const amqp_basic_properties_t *properties) {
    return properties->_flags & AMQP_BASIC_HEADERS_FLAG && properties->headers.num_entries > 0;
}

void rmqr_headers_read(rmqr_headers *headers, const amqp_basic_properties_t *properties) {
    *headers = (rmqr_headers){0};
    for (int i = 0; has_headers(properties) && i < properties->headers.num_entries; i++) {
        const amqp_table_entry_t *entry = &properties->headers.entries[i];
        rmqr_header header = rmqr_header_named(entry->key);
        /* Of duplicates, RabbitMQ 4 keeps the first. */
        if (header < RMQR_HEADER_COUNT && !headers->values[header].kind)
            headers->values[header] = entry->value;
    }
}

void rmqr_headers_read_for(rmqr_headers *headers, const amqp_basic_properties_t *properties,
                           amqp_bytes_t queue) {
    rmqr_headers_read(headers, properties);
    amqp_bytes_t owner = queue;
    rmqr_field_text(&headers->values[RMQR_H_QUEUE], &owner);
    if (!rmqr_bytes_equal(owner, queue))
        *headers = (rmqr_headers){0}; /* an upstream stage forwarded its own */
    else if (headers->values[RMQR_H_CLASS].kind)
        rmqr_headers_replay(headers); /* moved back from the DLQ by hand */
}

void rmqr_headers_replay(rmqr_headers *headers) {
    int replays = rmqr_headers_count(headers, RMQR_H_REPLAY_COUNT);
    headers->values[RMQR_H_REPLAY_COUNT] = rmqr_int_field(replays + (replays < INT32_MAX));
    headers->values[RMQR_H_REPLAYED] = rmqr_bool_field(true);
    headers->values[RMQR_H_CLASS].kind = 0;
    headers->values[RMQR_H_RETRY_COUNT].kind = 0;
    headers->values[RMQR_H_RULE_COUNTS].kind = 0;
    headers->values[RMQR_H_CRASH_COUNT].kind = 0;
}

int rmqr_headers_count(const rmqr_headers *headers, rmqr_header header) {
    int32_t count = 0;
    return rmqr_field_int(&headers->values[header], &count) && count > 0 ? count : 0;
}

rmqr_history rmqr_history_of(const rmqr_content *content, amqp_bytes_t queue) {
    rmqr_history history = {.exchange = content->exchange, .routing_key = content->routing_key};
    if (!has_headers(&content->properties))
        return history;
    rmqr_headers headers;
    rmqr_headers_read_for(&headers, &content->properties, queue);
    const amqp_field_value_t *replayed = &headers.values[RMQR_H_REPLAYED];
    history.retry_count = rmqr_headers_count(&headers, RMQR_H_RETRY_COUNT);
    history.crash_count = rmqr_headers_count(&headers, RMQR_H_CRASH_COUNT);
    history.replayed = (replayed->kind == AMQP_FIELD_KIND_BOOLEAN && replayed->value.boolean) ||
                       rmqr_headers_count(&headers, RMQR_H_REPLAY_COUNT) > 0;
    int priority = rmqr_headers_count(&headers, RMQR_H_PRIORITY);
    history.priority = priority <= UINT8_MAX ? (uint8_t)priority : 0;
    rmqr_field_text(&headers.values[RMQR_H_RULE_COUNTS], &history.rule_counts);
    rmqr_field_text(&headers.values[RMQR_H_ID], &history.failure_id);
    rmqr_field_text(&headers.values[RMQR_H_EXCHANGE], &history.exchange);
    rmqr_field_text(&headers.values[RMQR_H_ROUTING_KEY], &history.routing_key);
    return history;
}
