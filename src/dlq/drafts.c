/* The properties of what a sender sends. */
#include "dlq/sender.h"

#include "base/text.h"
#include "message/wire.h"

static bool is(amqp_bytes_t name, const char *word) {
    return rmqr_bytes_equal(name, amqp_cstring_bytes(word));
}

static size_t frame_room(const rmqr_sender *sender) {
    return sender->link.frame_max - RMQR_HEADER_FRAME_OVERHEAD;
}

/* An empty table with room for those of `source` and one more. No entries if out of memory. */
static amqp_table_t table_like(rmqr_sender *sender, amqp_table_t source) {
    size_t count = (size_t)source.num_entries + 1;
    return (amqp_table_t){0, amqp_pool_alloc(&sender->pool, count * sizeof(amqp_table_entry_t))};
}

static bool is_dropped(const rmqr_sender *sender, amqp_bytes_t name) {
    for (size_t i = 0; i < sender->dropped.count; i++)
        if (is(name, sender->dropped.list[i]))
            return true;
    return is(name, RMQR_MARK_HEADER);
}

/* Replaces the header `name`, a table, by one without the members that the framework must lose. */
static bool sift_members(rmqr_sender *sender, const rmqr_framework *framework, amqp_bytes_t name,
                         amqp_table_t *table) {
    amqp_table_t kept = table_like(sender, *table);
    for (int i = 0; kept.entries && i < table->num_entries; i++)
        if (!rmqr_framework_drops(framework, name, table->entries[i].key))
            kept.entries[kept.num_entries++] = table->entries[i];
    *table = kept;
    return kept.entries;
}

static bool sift(rmqr_sender *sender, const rmqr_framework *framework, amqp_table_t *headers) {
    amqp_table_t kept = table_like(sender, *headers);
    if (!kept.entries)
        return false;
    for (int i = 0; i < headers->num_entries; i++) {
        amqp_table_entry_t entry = headers->entries[i];
        if (is_dropped(sender, entry.key) ||
            rmqr_framework_drops(framework, amqp_empty_bytes, entry.key))
            continue;
        if (entry.value.kind == AMQP_FIELD_KIND_TABLE && entry.key.len > 0 &&
            !sift_members(sender, framework, entry.key, &entry.value.value.table))
            return false;
        kept.entries[kept.num_entries++] = entry;
    }
    if (sender->mark)
        kept.entries[kept.num_entries++] =
            rmqr_entry(RMQR_MARK_HEADER, rmqr_text_field(sender->mark));
    *headers = kept;
    return true;
}

rmqr_draft_result rmqr_sender_draft(rmqr_sender *sender, const rmqr_reading *reading,
                                    const char *queue) {
    rmqr_headers ours = reading->headers;
    rmqr_headers_replay(&ours);
    /* A consumer ignores our headers unless this names its own queue. */
    ours.values[RMQR_H_QUEUE] = rmqr_text_field(queue);
    for (rmqr_header header = 0; header < RMQR_HEADER_COUNT; header++)
        if (is_dropped(sender, rmqr_header_names[header]))
            ours.values[header].kind = 0;
    amqp_basic_properties_t properties = *reading->letter.properties;
    properties._flags |= AMQP_BASIC_HEADERS_FLAG;
    recycle_amqp_pool(&sender->pool);
    if (!sift(sender, reading->framework, &properties.headers))
        return RMQR_DRAFT_NO_MEMORY;
    return rmqr_draft_write(&sender->draft, &properties, &ours, 0,
                            frame_room(sender) - RMQR_QUEUE_MARGIN, false);
}

rmqr_draft_result rmqr_sender_draft_retry(rmqr_sender *sender,
                                          const amqp_basic_properties_t *properties) {
    rmqr_headers ours;
    rmqr_headers_read(&ours, properties);
    /* Its expiration is its delay. With that, it would expire in the main queue. */
    amqp_basic_properties_t due = *properties;
    due._flags &= ~(amqp_flags_t)AMQP_BASIC_EXPIRATION_FLAG;
    return rmqr_draft_write(&sender->draft, &due, &ours, 0, frame_room(sender) - RMQR_QUEUE_MARGIN,
                            false);
}

/* It keeps x-death, which may be all that tells of the failure. CC and user_id would misfire. */
rmqr_draft_result rmqr_sender_draft_twin(rmqr_sender *sender,
                                         const amqp_basic_properties_t *properties) {
    recycle_amqp_pool(&sender->pool);
    amqp_table_t kept = table_like(sender, properties->headers);
    if (!kept.entries)
        return RMQR_DRAFT_NO_MEMORY;
    for (int i = 0; i < properties->headers.num_entries; i++) {
        amqp_table_entry_t entry = properties->headers.entries[i];
        if (is(entry.key, "CC"))
            entry.key = rmqr_header_names[RMQR_H_CC];
        if (!is(entry.key, "x-delivery-count") && !is(entry.key, "x-acquired-count") &&
            !is(entry.key, "BCC"))
            kept.entries[kept.num_entries++] = entry;
    }
    if (properties->_flags & AMQP_BASIC_USER_ID_FLAG)
        kept.entries[kept.num_entries++] = (amqp_table_entry_t){
            rmqr_header_names[RMQR_H_USER_ID], rmqr_bytes_field(properties->user_id)};
    amqp_basic_properties_t *twin = &sender->draft.properties;
    *twin = *properties;
    twin->_flags =
        (twin->_flags | AMQP_BASIC_HEADERS_FLAG) & ~(amqp_flags_t)AMQP_BASIC_USER_ID_FLAG;
    twin->headers = kept;
    return rmqr_properties_size(twin) <= frame_room(sender) ? RMQR_DRAFT_WHOLE : RMQR_DRAFT_TOO_BIG;
}
