#include "dlq/letter.h"

#include "base/clock.h"
#include "base/text.h"
#include "message/wire.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

/* The end of the year 9999, which is the last that RFC 3339 can write. */
#define LAST_SECOND 253402300799

/* The broker's record of one dead-lettering. There is none if `queue` is empty. */
typedef struct {
    amqp_bytes_t queue;
    amqp_bytes_t reason;
    const amqp_field_value_t *exchange, *routing_key, *time;
} death;

static amqp_bytes_t text_of(const amqp_field_value_t *value) {
    amqp_bytes_t text = amqp_empty_bytes;
    rmqr_field_text(value, &text);
    return text;
}

static bool is(amqp_bytes_t text, const char *word) {
    return rmqr_bytes_equal(text, amqp_cstring_bytes(word));
}

static amqp_array_t array_of(const amqp_field_value_t *value) {
    return value && value->kind == AMQP_FIELD_KIND_ARRAY ? value->value.array : amqp_empty_array;
}

static int64_t parse_rfc3339_ms(amqp_bytes_t bytes) {
    char text[48];
    struct tm parts = {0};
    rmqr_text_valid(text, sizeof text, bytes);
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    if (!rest)
        return 0;
    int ms = 0;
    if (*rest == '.')
        for (int weight = 100; isdigit((unsigned char)*++rest); weight /= 10)
            ms += weight * (*rest - '0');
    rest = strptime(rest, "%z", &parts);
    if (!rest || *rest)
        return 0;
    int64_t offset_s = parts.tm_gmtoff;
    int64_t seconds = timegm(&parts) - offset_s;
    return seconds < 0 || seconds > LAST_SECOND ? 0 : seconds * 1000 + ms;
}

static int64_t time_ms(const amqp_field_value_t *value) {
    if (value && value->kind == AMQP_FIELD_KIND_TIMESTAMP)
        return value->value.u64 <= LAST_SECOND ? (int64_t)value->value.u64 * 1000 : 0;
    amqp_bytes_t text = text_of(value);
    return text.len > 0 ? parse_rfc3339_ms(text) : 0;
}

static death death_in(const amqp_field_value_t *entry) {
    if (entry->kind != AMQP_FIELD_KIND_TABLE)
        return (death){0};
    const amqp_table_t *table = &entry->value.table;
    amqp_array_t keys = array_of(rmqr_table_find(table, "routing-keys"));
    return (death){.queue = text_of(rmqr_table_find(table, "queue")),
                   .reason = text_of(rmqr_table_find(table, "reason")),
                   .exchange = rmqr_table_find(table, "exchange"),
                   .routing_key = keys.num_entries > 0 ? keys.entries : NULL,
                   .time = rmqr_table_find(table, "time")};
}

/*
 * How well a death explains a letter whose headers claim that it failed in `claimed`; 0 for not at
 * all. An expiry is weak evidence, because that is how messages leave delay queues. A death in
 * another queue overrules only a claim that is known to be older.
 */
static int weight_of(const death *candidate, amqp_bytes_t claimed, bool claim_is_older) {
    bool expired = is(candidate->reason, "expired");
    if (candidate->queue.len == 0)
        return 0;
    if (claimed.len == 0 || rmqr_bytes_equal(claimed, candidate->queue))
        return expired ? 1 : 2;
    return claim_is_older && !expired ? 2 : 0;
}

static death find_death(const amqp_table_t *table, const rmqr_headers *ours) {
    amqp_bytes_t claimed = text_of(&ours->values[RMQR_H_QUEUE]);
    /* Our copies have an id and no x-death, so any that they carry came later. */
    bool claim_is_older = ours->values[RMQR_H_ID].kind;
    amqp_array_t newest_first = array_of(rmqr_table_find(table, "x-death"));
    death first = {.queue = text_of(rmqr_table_find(table, "x-first-death-queue")),
                   .reason = text_of(rmqr_table_find(table, "x-first-death-reason")),
                   .exchange = rmqr_table_find(table, "x-first-death-exchange")};
    death best = {0};
    int best_weight = 0;
    for (int i = 0; i <= newest_first.num_entries; i++) {
        death candidate = i < newest_first.num_entries ? death_in(&newest_first.entries[i]) : first;
        int weight = weight_of(&candidate, claimed, claim_is_older);
        if (weight > best_weight) {
            best = candidate;
            best_weight = weight;
        }
    }
    return best;
}

static const char *explain(amqp_bytes_t reason) {
    if (is(reason, "rejected"))
        return "a consumer rejected it";
    if (is(reason, "expired"))
        return "its TTL ran out";
    if (is(reason, "maxlen"))
        return "its queue was full";
    return is(reason, "delivery_limit") ? "it reached its queue's delivery limit" : "";
}

static void fill_in(amqp_field_value_t *value, const amqp_field_value_t *fallback) {
    amqp_bytes_t text;
    if (!rmqr_field_text(value, &text) && rmqr_field_text(fallback, &text))
        *value = rmqr_bytes_field(text);
}

/* Makes our headers tell of the broker's dead-lettering. */
static void adopt(rmqr_headers *ours, const death *found) {
    amqp_field_value_t *values = ours->values;
    amqp_bytes_t claimed = text_of(&values[RMQR_H_QUEUE]);
    if (claimed.len > 0 && !rmqr_bytes_equal(claimed, found->queue))
        *ours = (rmqr_headers){0}; /* an upstream stage forwarded its own */
    values[RMQR_H_QUEUE] = rmqr_bytes_field(found->queue);
    values[RMQR_H_CLASS] = rmqr_bytes_field(found->reason);
    fill_in(&values[RMQR_H_EXCHANGE], found->exchange);
    fill_in(&values[RMQR_H_ROUTING_KEY], found->routing_key);
}

static void keep_texts(rmqr_reading *reading, const death *found, uint64_t fingerprint) {
    const amqp_field_value_t *values = reading->headers.values;
    amqp_bytes_t id = text_of(&values[RMQR_H_ID]);
    rmqr_text_valid(reading->id, sizeof reading->id, id);
    /* An id that had to be mended or cut might be another letter's too. */
    if (id.len == 0 || !is(id, reading->id))
        (void)snprintf(reading->id, sizeof reading->id, "%016" PRIx64, fingerprint);

    amqp_bytes_t queue = text_of(&values[RMQR_H_QUEUE]);
    rmqr_text_valid(reading->queue, sizeof reading->queue, queue);
    reading->queue_is_exact = queue.len > 0 && is(queue, reading->queue);

    amqp_bytes_t failure_class = text_of(&values[RMQR_H_CLASS]);
    rmqr_text_valid(reading->failure_class, sizeof reading->failure_class,
                    failure_class.len > 0 ? failure_class : amqp_cstring_bytes("unknown"));

    amqp_bytes_t reason = text_of(&values[RMQR_H_REASON]);
    rmqr_text_valid(reading->reason, sizeof reading->reason,
                    reason.len > 0 ? reason : amqp_cstring_bytes(explain(found->reason)));
}

void rmqr_letter_read(rmqr_reading *reading, const rmqr_content *content, uint64_t fingerprint) {
    rmqr_headers *ours = &reading->headers;
    const amqp_field_value_t *values = ours->values;
    rmqr_headers_read(ours, &content->properties);
    death found = find_death(&content->properties.headers, ours);
    if (found.queue.len > 0)
        adopt(ours, &found);
    keep_texts(reading, &found, fingerprint);

    int32_t code = 0;
    rmqr_field_int(&values[RMQR_H_CODE], &code);
    int64_t failed_at_ms = rmqr_max(time_ms(&values[RMQR_H_FAILED_AT]), time_ms(found.time));
    int64_t first_failed_at_ms = time_ms(&values[RMQR_H_FIRST_FAILED_AT]);
    reading->letter = (rmqr_letter){
        .id = reading->id,
        .queue = reading->queue,
        .failure_class = reading->failure_class,
        .reason = reading->reason,
        .code = code,
        .retry_count = rmqr_headers_count(ours, RMQR_H_RETRY_COUNT),
        .replay_count = rmqr_headers_count(ours, RMQR_H_REPLAY_COUNT),
        .failed_at_ms = failed_at_ms,
        .first_failed_at_ms = first_failed_at_ms ? first_failed_at_ms : failed_at_ms,
        .exchange = text_of(&values[RMQR_H_EXCHANGE]),
        .routing_key = text_of(&values[RMQR_H_ROUTING_KEY]),
        .properties = &content->properties,
        .body = content->body,
        .target = "",
        .why = "",
    };
}
