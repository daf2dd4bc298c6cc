#include "dlq/letter.h"

#include "base/clock.h"
#include "base/text.h"
#include "config/config.h"
#include "message/wire.h"
#include "topology/replacement.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

/* The end of the year 9999, which is the last that RFC 3339 can write. */
#define LAST_SECOND 253402300799

/* The broker's record of one dead-lettering. There is none if `queue` is empty. */
typedef struct {
    amqp_bytes_t queue;
    amqp_bytes_t reason;
    const amqp_field_value_t *exchange, *routing_key, *time, *count;
} death;

static amqp_bytes_t text_of(const amqp_field_value_t *value) {
    amqp_bytes_t text = amqp_empty_bytes;
    rmqr_field_text(value, &text);
    return text;
}

static amqp_array_t array_of(const amqp_field_value_t *value) {
    return value && value->kind == AMQP_FIELD_KIND_ARRAY ? value->value.array : amqp_empty_array;
}

static int64_t time_ms(const amqp_field_value_t *value) {
    if (value && value->kind == AMQP_FIELD_KIND_TIMESTAMP)
        return value->value.u64 <= LAST_SECOND ? (int64_t)value->value.u64 * 1000 : 0;
    char text[48];
    int64_t unix_ms = 0;
    rmqr_text_valid(text, sizeof text, text_of(value));
    return *text && rmqr_parse_time(text, &unix_ms, NULL) == RMQR_OK &&
                   unix_ms / 1000 <= LAST_SECOND
               ? unix_ms
               : 0;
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
                   .time = rmqr_table_find(table, "time"),
                   .count = rmqr_table_find(table, "count")};
}

static bool is_named_like_a_delay(amqp_bytes_t queue) {
    static const char *const words[] = {"retry", "retries", "delay", "wait", "backoff"};
    char name[RMQR_NAME_SIZE];
    rmqr_text_valid(name, sizeof name, queue);
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (strcasestr(name, words[i]))
            return true;
    return false;
}

/*
 * An expiry is also how a message leaves a delay queue, and its record does not say which it was.
 * One that has happened again and again was a delay. For the rest there is only the queue's name.
 * In doubt it is a death: a replay to a delay queue only arrives late.
 */
static bool is_delay(const death *candidate) {
    if (!rmqr_bytes_are(candidate->reason, "expired"))
        return false;
    int32_t count = 0;
    return (rmqr_field_int(candidate->count, &count) && count > 1) ||
           is_named_like_a_delay(candidate->queue);
}

static bool is_retry_queue_of(amqp_bytes_t queue, amqp_bytes_t main_queue) {
    size_t stem = main_queue.len;
    return queue.len > stem && memcmp(queue.bytes, main_queue.bytes, stem) == 0 &&
           is_named_like_a_delay((amqp_bytes_t){queue.len - stem, (char *)queue.bytes + stem});
}

static bool ends_in_digit(amqp_bytes_t name) {
    return isdigit(((const unsigned char *)name.bytes)[name.len - 1]);
}

/*
 * How well a death explains a letter whose headers claim that it failed in `claimed`; 0 for not at
 * all. A death in another queue overrules only a claim that is known to be older. An expiry there
 * does not overrule a dead letter's: it has only been moved on from its DLQ.
 */
static int weight_of(const death *candidate, const rmqr_headers *ours) {
    amqp_bytes_t claimed = text_of(&ours->values[RMQR_H_QUEUE]);
    if (candidate->queue.len == 0)
        return 0;
    if (claimed.len == 0 || rmqr_bytes_equal(claimed, candidate->queue))
        return is_delay(candidate) ? 1 : 2;
    /* Our copies have an id and no x-death, so any that they carry came later. */
    if (!ours->values[RMQR_H_ID].kind)
        return 0;
    /* A renewal sends a due retry on its way by rejecting it. */
    if (is_retry_queue_of(candidate->queue, claimed))
        return 0;
    if (!rmqr_bytes_are(candidate->reason, "expired"))
        return 2;
    /* Whatever its prefix, the name of one of our retry queues ends with its delay. */
    bool may_be_retry = is_delay(candidate) || ends_in_digit(candidate->queue);
    return may_be_retry || ours->values[RMQR_H_CLASS].kind ? 0 : 2;
}

static death find_death(const amqp_table_t *table, const rmqr_headers *ours) {
    amqp_array_t newest_first = array_of(rmqr_table_find(table, "x-death"));
    death first = {.queue = text_of(rmqr_table_find(table, "x-first-death-queue")),
                   .reason = text_of(rmqr_table_find(table, "x-first-death-reason")),
                   .exchange = rmqr_table_find(table, "x-first-death-exchange")};
    death best = {0};
    int best_weight = 0;
    for (int i = 0; i <= newest_first.num_entries; i++) {
        death candidate = i < newest_first.num_entries ? death_in(&newest_first.entries[i]) : first;
        int weight = weight_of(&candidate, ours);
        if (weight > best_weight) {
            best = candidate;
            best_weight = weight;
        }
    }
    return best;
}

static const char *explain(amqp_bytes_t reason) {
    if (rmqr_bytes_are(reason, "rejected"))
        return "a consumer rejected it";
    if (rmqr_bytes_are(reason, "expired"))
        return "its TTL ran out";
    if (rmqr_bytes_are(reason, "maxlen"))
        return "its queue was full";
    return rmqr_bytes_are(reason, "delivery_limit") ? "it reached its queue's delivery limit" : "";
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

/* What another framework wrote of the failure. Any part may be empty. */
typedef struct {
    amqp_bytes_t queue, reason, error_type;
    int64_t time_ms;
} account;

/* The last part of the path in "rabbitmq://host/vhost/orders?durable=true" or "queue:orders". */
static amqp_bytes_t queue_in_address(amqp_bytes_t address) {
    const char *text = address.bytes;
    size_t start = 0;
    size_t end = 0;
    for (; end < address.len && text[end] != '?'; end++)
        if (text[end] == '/' || (text[end] == ':' && start == 0))
            start = end + 1;
    return end > start ? (amqp_bytes_t){end - start, (char *)address.bytes + start}
                       : amqp_empty_bytes;
}

/*
 * A framework's headers stay on a message when it moves on, so they count only if neither we nor
 * the broker have recorded a later failure elsewhere. Clears `found` if they overrule it.
 */
static account hear_framework(rmqr_reading *reading, const amqp_table_t *table, death *found) {
    const rmqr_framework *framework = reading->framework;
    amqp_field_value_t *values = reading->headers.values;
    if (!framework || (!framework->reason && !framework->obstacle))
        return (account){0};
    account told = {text_of(rmqr_framework_find(table, framework->queue)),
                    text_of(rmqr_framework_find(table, framework->reason)),
                    text_of(rmqr_framework_find(table, framework->error_type)),
                    time_ms(rmqr_framework_find(table, framework->time))};
    if (framework->queue_is_address)
        told.queue = queue_in_address(told.queue);
    if (values[RMQR_H_CLASS].kind || time_ms(&values[RMQR_H_FAILED_AT]) > told.time_ms)
        return (account){0};
    if (told.time_ms > time_ms(found->time) + 1000)
        *found = (death){0};
    if (rmqr_bytes_are(found->reason, "expired")) {
        /* Where it was sent back to, an expiry is a new failure. Elsewhere it may be a delay. */
        if (rmqr_bytes_equal(found->queue, text_of(&values[RMQR_H_QUEUE])) ||
            rmqr_bytes_equal(found->queue, told.queue))
            return (account){0};
        /* Even so, a purge by age must not take it for older than it may be. */
        if (told.time_ms > 0)
            told.time_ms = rmqr_max(told.time_ms, time_ms(found->time));
        *found = (death){0};
    }
    if (found->queue.len > 0 && told.queue.len > 0 && !rmqr_bytes_equal(found->queue, told.queue))
        return (account){0};
    if (told.queue.len > 0)
        values[RMQR_H_QUEUE] = rmqr_bytes_field(told.queue);
    values[RMQR_H_CLASS] = rmqr_text_field("failed");
    fill_in(&values[RMQR_H_ROUTING_KEY], rmqr_framework_find(table, framework->routing_key));
    if (framework->obstacle)
        reading->obstacle = framework->obstacle;
    return told;
}

/*
 * Symfony's default serializer keeps its record in the body. All that shows is an expiry in one of
 * its delay queues, which it names so and lets expire too.
 */
static bool is_symfony_delay(const death *found) {
    return rmqr_bytes_are(found->reason, "expired") &&
           rmqr_bytes_are(text_of(found->exchange), "delays") &&
           rmqr_bytes_start(found->queue, "delay_");
}

static void keep_reason(rmqr_reading *reading, const death *found, const account *told) {
    amqp_bytes_t reason = text_of(&reading->headers.values[RMQR_H_REASON]);
    char joined[2 * RMQR_MAX_REASON];
    if (told->reason.len > 0 && told->error_type.len > 0) {
        (void)snprintf(joined, sizeof joined, "%.*s: %.*s", RMQR_BYTES_ARGS(told->error_type),
                       RMQR_BYTES_ARGS(told->reason));
        reason = amqp_cstring_bytes(joined);
    } else if (told->reason.len > 0 || told->error_type.len > 0) {
        reason = told->reason.len > 0 ? told->reason : told->error_type;
    } else if (reason.len == 0) {
        reason = amqp_cstring_bytes(reading->obstacle ? reading->obstacle : explain(found->reason));
    }
    rmqr_text_valid(reading->reason, sizeof reading->reason, reason);
}

/* An id that had to be mended or cut might be another letter's too. */
static bool keep_id(rmqr_reading *reading, const amqp_field_value_t *value) {
    amqp_bytes_t id = text_of(value);
    rmqr_text_valid(reading->id, sizeof reading->id, id);
    return id.len > 0 && rmqr_bytes_are(id, reading->id);
}

static void keep_texts(rmqr_reading *reading, const amqp_table_t *table, uint64_t fingerprint) {
    const amqp_field_value_t *values = reading->headers.values;
    if (!keep_id(reading, &values[RMQR_H_ID]) &&
        !keep_id(reading, rmqr_table_find(table, RMQR_RENEWED_ID_HEADER)))
        (void)snprintf(reading->id, sizeof reading->id, "%016" PRIx64, fingerprint);

    amqp_bytes_t queue = text_of(&values[RMQR_H_QUEUE]);
    rmqr_text_valid(reading->queue, sizeof reading->queue, queue);
    reading->queue_is_exact = queue.len > 0 && rmqr_bytes_are(queue, reading->queue);

    amqp_bytes_t failure_class = text_of(&values[RMQR_H_CLASS]);
    rmqr_text_valid(reading->failure_class, sizeof reading->failure_class,
                    failure_class.len > 0 ? failure_class : amqp_cstring_bytes("unknown"));
    reading->is_follow_up = rmqr_bytes_are(failure_class, rmqr_class_name(RMQR_CLASS_UNROUTABLE));
}

void rmqr_letter_read(rmqr_reading *reading, const rmqr_content *content, uint64_t fingerprint) {
    rmqr_headers *ours = &reading->headers;
    const amqp_field_value_t *values = ours->values;
    rmqr_headers_read(ours, &content->properties);
    death found = find_death(&content->properties.headers, ours);
    reading->framework = rmqr_framework_of(&content->properties);
    reading->obstacle = NULL;
    reading->guess = NULL;
    if (is_symfony_delay(&found)) {
        reading->obstacle = RMQR_SYMFONY_OBSTACLE;
        found = (death){0};
    }
    account told = hear_framework(reading, &content->properties.headers, &found);
    if (found.queue.len > 0)
        adopt(ours, &found);
    keep_texts(reading, &content->properties.headers, fingerprint);
    keep_reason(reading, &found, &told);

    int32_t code = 0;
    rmqr_field_int(&values[RMQR_H_CODE], &code);
    int64_t failed_at_ms = rmqr_max(time_ms(&values[RMQR_H_FAILED_AT]), time_ms(found.time));
    failed_at_ms = rmqr_max(failed_at_ms, told.time_ms);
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
        .retry_queue = "",
    };
}

/* A retry's expiration is its delay, and its queue's TTL is the most that it can wait. */
static int64_t due_at_ms(const rmqr_letter *retry, int64_t ttl_ms) {
    char text[24];
    rmqr_text_line(text, sizeof text, retry->properties->expiration);
    int64_t delay_ms = rmqr_min(strtoll(text, NULL, 10), LAST_SECOND);
    if (delay_ms <= 0 || (ttl_ms > 0 && ttl_ms < delay_ms))
        delay_ms = ttl_ms;
    return retry->failed_at_ms > 0 && delay_ms > 0 ? retry->failed_at_ms + delay_ms : 0;
}

/* With none, nothing shows that a consumer put it here: a producer may have sent it by mistake. */
static bool has_own_headers(const rmqr_letter *letter) {
    const amqp_table_t *table = &letter->properties->headers;
    for (int i = 0; i < table->num_entries; i++)
        if (!rmqr_bytes_are(table->entries[i].key, "x-delivery-count") &&
            !rmqr_bytes_are(table->entries[i].key, "x-acquired-count"))
            return true;
    return false;
}

void rmqr_letter_place(rmqr_reading *reading, const rmqr_place *place) {
    rmqr_letter *letter = &reading->letter;
    if (place->has_retries) {
        letter->failure_class = "waiting";
        letter->retry_queue = place->name;
        letter->due_at_ms = due_at_ms(letter, place->ttl_ms);
    } else if (!*reading->queue && !reading->obstacle && *place->guess && has_own_headers(letter)) {
        reading->guess = place->guess;
        /* Of any other letter we know too little to let a filter, and so a purge, go by this. */
        if (reading->framework)
            letter->queue = place->guess;
    }
}

bool rmqr_name_dlq(char dlq[RMQR_NAME_SIZE], const char *queue) {
    return snprintf(dlq, RMQR_NAME_SIZE, "%s" RMQR_DLQ_SUFFIX, queue) < RMQR_NAME_SIZE;
}

bool rmqr_guess_queue(char guess[RMQR_NAME_SIZE], const char *dlq) {
    static const char *const endings[] = {"dlq", "error"};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        int stem = (int)strlen(dlq) - (int)strlen(endings[i]) - 1;
        if (stem > 0 && strchr("._-", dlq[stem]) && strcasecmp(dlq + stem + 1, endings[i]) == 0)
            return snprintf(guess, RMQR_NAME_SIZE, "%.*s", stem, dlq) > 0;
    }
    return false;
}
