/* The properties of what a sender sends. */
#include "dlq/sender.h"

#include "base/text.h"
#include "message/wire.h"

#define BY_HEADER "x-replayed-by"
#define AT_HEADER "x-replayed-at"
#define NOTE_HEADER "x-replay-note"
#define EDITED_HEADER "x-edited-by"

/* The most headers that are added here. */
#define MOST_ADDED 5

static bool is(amqp_bytes_t name, const char *word) {
    return rmqr_bytes_equal(name, amqp_cstring_bytes(word));
}

static size_t frame_room(const rmqr_sender *sender) {
    return sender->link.frame_max - RMQR_HEADER_FRAME_OVERHEAD;
}

/* An empty table with room for those of `source` and ours. No entries if out of memory. */
static amqp_table_t table_like(rmqr_sender *sender, amqp_table_t source) {
    size_t count = (size_t)source.num_entries + MOST_ADDED;
    return (amqp_table_t){0, amqp_pool_alloc(&sender->pool, count * sizeof(amqp_table_entry_t))};
}

static bool is_dropped(const rmqr_sender *sender, amqp_bytes_t name) {
    for (size_t i = 0; i < sender->dropped.count; i++)
        if (is(name, sender->dropped.list[i]))
            return true;
    /* These tell of the last replay, or of the letter's stay in the DLQ. */
    return is(name, RMQR_MARK_HEADER) || is(name, BY_HEADER) || is(name, AT_HEADER) ||
           is(name, NOTE_HEADER) || is(name, RMQR_RENEWED_ID_HEADER);
}

static void add_text(amqp_table_t *table, const char *name, const char *text) {
    if (text && *text)
        table->entries[table->num_entries++] = rmqr_entry(name, rmqr_text_field(text));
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

static bool sift(rmqr_sender *sender, const rmqr_framework *framework, bool edited,
                 amqp_table_t *headers) {
    amqp_table_t kept = table_like(sender, *headers);
    if (!kept.entries)
        return false;
    for (int i = 0; i < headers->num_entries; i++) {
        amqp_table_entry_t entry = headers->entries[i];
        if (is_dropped(sender, entry.key) || (edited && is(entry.key, EDITED_HEADER)) ||
            rmqr_framework_drops(framework, amqp_empty_bytes, entry.key))
            continue;
        if (entry.value.kind == AMQP_FIELD_KIND_TABLE && entry.key.len > 0 &&
            !sift_members(sender, framework, entry.key, &entry.value.value.table))
            return false;
        kept.entries[kept.num_entries++] = entry;
    }
    add_text(&kept, RMQR_MARK_HEADER, sender->mark);
    add_text(&kept, EDITED_HEADER, edited ? sender->signature.who : NULL);
    *headers = kept;
    return true;
}

rmqr_draft_result rmqr_sender_draft(rmqr_sender *sender, const rmqr_reading *reading,
                                    const char *queue, bool edited) {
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
    if (!sift(sender, reading->framework, edited, &properties.headers))
        return RMQR_DRAFT_NO_MEMORY;
    size_t room = frame_room(sender) - RMQR_QUEUE_MARGIN;
    amqp_basic_properties_t unsigned_properties = properties;
    add_text(&properties.headers, BY_HEADER, sender->signature.who);
    add_text(&properties.headers, AT_HEADER, sender->signature.when);
    add_text(&properties.headers, NOTE_HEADER, sender->note);
    rmqr_draft_result result =
        rmqr_draft_write(&sender->draft, &properties, &ours, 0, room, RMQR_SHED_DETAILS);
    /* Saying who and why is not worth leaving a letter behind. */
    if (result == RMQR_DRAFT_TOO_BIG)
        result =
            rmqr_draft_write(&sender->draft, &unsigned_properties, &ours, 0, room, RMQR_SHED_OURS);
    return result;
}

rmqr_draft_result rmqr_sender_draft_retry(rmqr_sender *sender,
                                          const amqp_basic_properties_t *properties) {
    rmqr_headers ours;
    rmqr_headers_read(&ours, properties);
    /* Its expiration is its delay. With that, it would expire in the main queue. */
    amqp_basic_properties_t due = *properties;
    due._flags &= ~(amqp_flags_t)AMQP_BASIC_EXPIRATION_FLAG;
    return rmqr_draft_write(&sender->draft, &due, &ours, 0, frame_room(sender) - RMQR_QUEUE_MARGIN,
                            RMQR_SHED_DETAILS);
}

rmqr_draft_result rmqr_sender_draft_renewal(rmqr_sender *sender, const rmqr_content *content) {
    if (!rmqr_replacement_draft(&sender->replacement, content))
        return RMQR_DRAFT_NO_MEMORY;
    sender->draft.properties = sender->replacement.properties;
    return rmqr_properties_size(&sender->draft.properties) <= frame_room(sender)
               ? RMQR_DRAFT_WHOLE
               : RMQR_DRAFT_TOO_BIG;
}
