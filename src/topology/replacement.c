#include "topology/replacement.h"

#include "base/text.h"
#include "message/fingerprint.h"
#include "message/headers.h"
#include "message/wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The sender and the id. */
#define MOST_ADDED 2

static bool is(amqp_bytes_t name, const char *word) {
    return rmqr_bytes_equal(name, amqp_cstring_bytes(word));
}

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
        if (is(entry.key, "CC"))
            entry.key = rmqr_header_names[RMQR_H_CC];
        if (!is(entry.key, "x-delivery-count") && !is(entry.key, "x-acquired-count") &&
            !is(entry.key, "BCC"))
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

void rmqr_replacement_release(rmqr_replacement *replacement) {
    free(replacement->properties.headers.entries);
}
