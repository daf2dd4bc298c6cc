#include "message/headers.h"

#include "base/text.h"
#include "message/moment.h"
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
    [RMQR_H_DEADLINE] = NAME("x-retry-deadline"),
    [RMQR_H_OMITTED] = NAME("x-omitted-headers"),
    [RMQR_H_ALTERED] = NAME("x-altered-headers"),
    [RMQR_H_ROUTING_KEY] = NAME("x-original-routing-key"),
    [RMQR_H_EXCHANGE] = NAME("x-original-exchange"),
    [RMQR_H_ID] = NAME("x-failure-id"),
    [RMQR_H_REPLAYED] = NAME("x-replayed-from-dlq"),
    [RMQR_H_CODE] = NAME("x-failure-code"),
    [RMQR_H_FAILED_AT] = NAME("x-failed-at"),
    [RMQR_H_REASON] = NAME("x-failure-reason"),
    [RMQR_H_FIRST_FAILED_AT] = NAME("x-first-failed-at"),
    [RMQR_H_FAILED_AGAIN_AT] = NAME("x-failed-again-at"),
    [RMQR_H_FAILED_BY] = NAME("x-failed-by"),
    [RMQR_H_FIRST_REASON] = NAME("x-first-failure-reason"),
    [RMQR_H_HISTORY] = NAME("x-failure-history"),
};

/* It is asked of every header of every delivery, so it turns most names away without a memcmp. */
rmqr_header rmqr_header_named(amqp_bytes_t name) {
    const char *text = name.bytes;
    if (name.len == 0 || text[0] != 'x')
        return RMQR_HEADER_COUNT;
    const size_t last = name.len - 1;
    for (rmqr_header header = 0; header < RMQR_HEADER_COUNT; header++) {
        const amqp_bytes_t *ours = &rmqr_header_names[header];
        if (ours->len == name.len && ((const char *)ours->bytes)[last] == text[last] &&
            memcmp(ours->bytes, text, last) == 0)
            return header;
    }
    return RMQR_HEADER_COUNT;
}

bool rmqr_is_brokers_header(amqp_bytes_t name) {
    return rmqr_bytes_are(name, "x-death") || rmqr_bytes_start(name, "x-first-death-") ||
           rmqr_bytes_start(name, "x-last-death-") || rmqr_bytes_are(name, "x-delivery-count") ||
           rmqr_bytes_are(name, "x-acquired-count");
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
    headers->values[RMQR_H_DEADLINE].kind = 0;
    headers->values[RMQR_H_FAILED_AGAIN_AT].kind = 0;
}

int rmqr_headers_count(const rmqr_headers *headers, rmqr_header header) {
    int32_t count = 0;
    return rmqr_field_int(&headers->values[header], &count) && count > 0 ? count : 0;
}

/* Every copy has both, and a replay by any release takes the count away. */
bool rmqr_headers_are_a_copys(const rmqr_headers *headers) {
    return headers->values[RMQR_H_QUEUE].kind && headers->values[RMQR_H_RETRY_COUNT].kind;
}

amqp_bytes_t rmqr_signed_sender(const rmqr_headers *headers,
                                const amqp_basic_properties_t *properties) {
    amqp_bytes_t sender = amqp_empty_bytes;
    if (properties->_flags & AMQP_BASIC_USER_ID_FLAG && rmqr_headers_are_a_copys(headers))
        rmqr_field_text(&headers->values[RMQR_H_USER_ID], &sender);
    return sender.len <= UINT8_MAX ? sender : amqp_empty_bytes;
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
    amqp_bytes_t first_failed_at = amqp_empty_bytes;
    if (!rmqr_field_text(&headers.values[RMQR_H_FAILED_AGAIN_AT], &first_failed_at))
        rmqr_field_text(&headers.values[RMQR_H_FIRST_FAILED_AT], &first_failed_at);
    history.first_failed_at_ms = rmqr_moment_read(first_failed_at);
    history.is_copy = rmqr_headers_are_a_copys(&headers);
    history.signed_sender = rmqr_signed_sender(&headers, &content->properties);
    /* An earlier release passes a deadline on as if it were the producer's header: through a
     * replay, and to the copies of another queue, which then have no expiration of their own. */
    if (history.is_copy && !history.replayed && headers.values[RMQR_H_EXPIRATION].kind)
        rmqr_field_ms(&headers.values[RMQR_H_DEADLINE], &history.expires_at_ms);
    return history;
}
