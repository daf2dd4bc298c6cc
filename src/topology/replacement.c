#include "topology/replacement.h"

#include "base/numbers.h"
#include "base/text.h"
#include "message/fingerprint.h"
#include "message/headers.h"
#include "message/wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The sender, the id and the time. */
#define MOST_ADDED 3

static void append(amqp_table_t *table, amqp_table_entry_t entry) {
    table->entries[table->num_entries++] = entry;
}

static bool has_id(const rmqr_headers *ours, const amqp_table_t *headers) {
    amqp_bytes_t id = amqp_empty_bytes;
    rmqr_field_text(&ours->values[RMQR_H_ID], &id);
    /* After the broker has dead-lettered it, x-failure-id may be an earlier service's. */
    return (id.len > 0 && !rmqr_table_find(headers, "x-death")) ||
           rmqr_table_find(headers, RMQR_RENEWED_ID_HEADER);
}

bool rmqr_replacement_draft(rmqr_replacement *replacement, const rmqr_content *original) {
    amqp_basic_properties_t properties = rmqr_properties_tidy(&original->properties);
    const amqp_table_t old = properties.headers;
    amqp_table_t kept = {0, realloc(replacement->properties.headers.entries,
                                    ((size_t)old.num_entries + MOST_ADDED) * sizeof *old.entries)};
    if (!kept.entries)
        return false;
    for (int i = 0; i < old.num_entries; i++) {
        amqp_table_entry_t entry = old.entries[i];
        if (rmqr_bytes_are(entry.key, "CC"))
            entry.key = rmqr_header_names[RMQR_H_CC];
        if (!rmqr_bytes_are(entry.key, "x-delivery-count") &&
            !rmqr_bytes_are(entry.key, "x-acquired-count") && !rmqr_bytes_are(entry.key, "BCC"))
            append(&kept, entry);
    }

    rmqr_headers ours;
    rmqr_headers_read(&ours, &properties);
    if (properties._flags & AMQP_BASIC_USER_ID_FLAG && !ours.values[RMQR_H_USER_ID].kind)
        append(&kept, (amqp_table_entry_t){rmqr_header_names[RMQR_H_USER_ID],
                                           rmqr_bytes_field(properties.user_id)});
    if (!has_id(&ours, &old)) {
        (void)snprintf(replacement->id, sizeof replacement->id, "%016" PRIx64,
                       rmqr_fingerprint(original));
        append(&kept, rmqr_entry(RMQR_RENEWED_ID_HEADER, rmqr_text_field(replacement->id)));
    }
    properties._flags |= AMQP_BASIC_HEADERS_FLAG;
    properties._flags &= ~(amqp_flags_t)AMQP_BASIC_USER_ID_FLAG;
    properties.headers = kept;
    replacement->properties = properties;
    return true;
}

static int64_t delay_of(const amqp_basic_properties_t *properties, int64_t ttl_ms) {
    char text[24];
    rmqr_text_line(text, sizeof text, properties->expiration);
    int64_t delay_ms = strtoll(text, NULL, 10);
    return delay_ms > 0 && delay_ms < ttl_ms ? delay_ms : ttl_ms;
}

/* The first of that name, which is added with no value if there is none. */
static amqp_field_value_t *value_of(amqp_table_t *table, amqp_bytes_t name) {
    for (int i = 0; i < table->num_entries; i++)
        if (rmqr_bytes_equal(table->entries[i].key, name))
            return &table->entries[i].value;
    append(table, (amqp_table_entry_t){.key = name});
    return &table->entries[table->num_entries - 1].value;
}

int64_t rmqr_replacement_keep_due_time(rmqr_replacement *replacement, int64_t ttl_ms,
                                       int64_t now_unix_ms) {
    amqp_basic_properties_t *properties = &replacement->properties;
    amqp_field_value_t *stamp = value_of(&properties->headers, rmqr_header_names[RMQR_H_FAILED_AT]);
    amqp_bytes_t text = amqp_empty_bytes;
    rmqr_field_text(stamp, &text);
    int64_t failed_at_ms = rmqr_moment_read(text);
    int64_t delay_ms = delay_of(properties, ttl_ms);
    int64_t left_ms = failed_at_ms > 0 ? failed_at_ms + delay_ms - now_unix_ms : delay_ms;
    left_ms = rmqr_min(rmqr_max(left_ms, 1), delay_ms);

    rmqr_moment_write(replacement->failed_at, now_unix_ms);
    *stamp = rmqr_text_field(replacement->failed_at);
    (void)snprintf(replacement->expiration, sizeof replacement->expiration, "%" PRId64, left_ms);
    properties->expiration = amqp_cstring_bytes(replacement->expiration);
    properties->_flags |= AMQP_BASIC_EXPIRATION_FLAG;
    return left_ms;
}

void rmqr_replacement_release(rmqr_replacement *replacement) {
    free(replacement->properties.headers.entries);
}
