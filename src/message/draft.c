#include "message/draft.h"

#include "base/text.h"
#include "message/wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define FIRST_MOVED RMQR_H_EXPIRATION
#define FIRST_OPTIONAL RMQR_H_OMITTED

/* An oversize letter is no use without its record and the start of its story. */
#define OVERSIZE_RESERVE 1024

static bool starts_with(amqp_bytes_t key, const char *prefix) {
    size_t length = strlen(prefix);
    return key.len >= length && memcmp(key.bytes, prefix, length) == 0;
}

static bool is(amqp_bytes_t key, const char *name) {
    return key.len == strlen(name) && starts_with(key, name);
}

/*
 * On RabbitMQ 3.10 a kept x-death can look like a cycle, so that a confirmed retry is dropped, and
 * a malformed one crashes a classic queue. A kept delivery count would be believed.
 */
static bool is_the_brokers(amqp_bytes_t key) {
    return is(key, "x-death") || starts_with(key, "x-first-death-") ||
           starts_with(key, "x-last-death-") || is(key, "x-delivery-count") ||
           is(key, "x-acquired-count") || is(key, "BCC");
}

static void append(rmqr_draft *draft, amqp_table_entry_t entry) {
    draft->entries[draft->properties.headers.num_entries++] = entry;
}

static void append_ours(rmqr_draft *draft, const rmqr_headers *ours, rmqr_header from,
                        rmqr_header to) {
    for (rmqr_header header = from; header < to; header++)
        if (ours->values[header].kind)
            append(draft, (amqp_table_entry_t){rmqr_header_names[header], ours->values[header]});
}

/*
 * Three things misfire on a copy, and move to headers. An expiration would cut the delay short and
 * delete the dead letter. Another user's user_id closes the channel. CC routes extra copies, and so
 * hides a missing target.
 */
static void take_original(rmqr_draft *draft, const amqp_basic_properties_t *original,
                          rmqr_headers *ours) {
    if (original->_flags & AMQP_BASIC_EXPIRATION_FLAG)
        ours->values[RMQR_H_EXPIRATION] = rmqr_bytes_field(original->expiration);
    if (original->_flags & AMQP_BASIC_USER_ID_FLAG)
        ours->values[RMQR_H_USER_ID] = rmqr_bytes_field(original->user_id);
    draft->properties = *original;
    draft->properties._flags &= ~(amqp_flags_t)AMQP_BASIC_EXPIRATION_FLAG;
    draft->properties._flags &= ~(amqp_flags_t)AMQP_BASIC_USER_ID_FLAG;
    draft->properties._flags |= AMQP_BASIC_HEADERS_FLAG | AMQP_BASIC_DELIVERY_MODE_FLAG;
    draft->properties.delivery_mode = AMQP_DELIVERY_PERSISTENT;
    draft->properties.headers = (amqp_table_t){0, draft->entries};
    for (int i = 0; i < original->headers.num_entries; i++) {
        const amqp_table_entry_t *entry = &original->headers.entries[i];
        if (is(entry->key, "CC"))
            ours->values[RMQR_H_CC] = entry->value;
        else if (!is_the_brokers(entry->key) && rmqr_header_named(entry->key) == RMQR_HEADER_COUNT)
            append(draft, *entry);
    }
    append_ours(draft, ours, FIRST_MOVED, FIRST_OPTIONAL);
}

/*
 * Drops headers from among the first `candidates`, roughly the largest first, until `excess` bytes
 * are gone, and describes them in draft->omitted.
 */
static void omit(rmqr_draft *draft, int candidates, uint64_t excess) {
    amqp_table_t *table = &draft->properties.headers;
    char names[2 * sizeof draft->omitted] = "";
    int omitted = 0;
    uint64_t freed = 0;
    for (uint64_t least = RMQR_UNSENDABLE; least > 0 && freed < excess; least /= 2) {
        int kept = 0;
        int end = candidates - omitted;
        for (int i = 0; i < table->num_entries; i++) {
            const amqp_table_entry_t *entry = &table->entries[i];
            uint64_t size = i < end && freed < excess ? rmqr_entry_size(entry) : 0;
            if (size < least) {
                table->entries[kept++] = *entry;
                continue;
            }
            size_t used = strlen(names);
            char why[32] = "unsendable";
            if (size < RMQR_UNSENDABLE)
                (void)snprintf(why, sizeof why, "%" PRIu64 " bytes", size);
            amqp_bytes_t name = {entry->key.len > 64 ? 64 : entry->key.len, entry->key.bytes};
            (void)snprintf(names + used, sizeof names - used, "%s%.*s (%s)", used ? ", " : "",
                           RMQR_BYTES_ARGS(name), why);
            omitted++;
            freed += size;
        }
        table->num_entries = kept;
    }
    char record[sizeof names + 32];
    (void)snprintf(record, sizeof record, "%d left out: %s", omitted, names);
    rmqr_text_line(draft->omitted, sizeof draft->omitted, amqp_cstring_bytes(record));
}

rmqr_draft_result rmqr_draft_write(rmqr_draft *draft, const amqp_basic_properties_t *original,
                                   const rmqr_headers *ours, int64_t delay_ms, size_t budget,
                                   bool may_omit) {
    amqp_basic_properties_t tidy = rmqr_properties_tidy(original);
    size_t needed = (size_t)tidy.headers.num_entries + RMQR_HEADER_COUNT;
    if (needed > draft->capacity) {
        amqp_table_entry_t *entries = realloc(draft->entries, needed * sizeof *entries);
        if (!entries)
            return RMQR_DRAFT_NO_MEMORY;
        draft->entries = entries;
        draft->capacity = needed;
    }

    rmqr_headers headers = *ours;
    take_original(draft, &tidy, &headers);
    int producers = draft->properties.headers.num_entries;
    append_ours(draft, &headers, 0, FIRST_MOVED);
    if (delay_ms > 0) {
        (void)snprintf(draft->expiration, sizeof draft->expiration, "%" PRId64, delay_ms);
        draft->properties.expiration = amqp_cstring_bytes(draft->expiration);
        draft->properties._flags |= AMQP_BASIC_EXPIRATION_FLAG;
    }

    uint64_t size = rmqr_properties_size(&draft->properties);
    rmqr_draft_result result = size <= budget ? RMQR_DRAFT_WHOLE : RMQR_DRAFT_TOO_BIG;
    if (result == RMQR_DRAFT_TOO_BIG) {
        if (!may_omit)
            return result;
        omit(draft, producers, size - budget + OVERSIZE_RESERVE);
        headers.values[RMQR_H_OMITTED] = rmqr_text_field(draft->omitted);
        size = rmqr_properties_size(&draft->properties);
    }
    for (rmqr_header header = FIRST_OPTIONAL; header < RMQR_HEADER_COUNT; header++) {
        amqp_table_entry_t entry = {rmqr_header_names[header], headers.values[header]};
        uint64_t entry_size = rmqr_entry_size(&entry);
        if (entry.value.kind && size + entry_size <= budget) {
            append(draft, entry);
            size += entry_size;
        }
    }
    return result;
}

void rmqr_draft_release(rmqr_draft *draft) { free(draft->entries); }
