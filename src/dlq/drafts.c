/* The properties of what a sender sends. */
#include "dlq/sender.h"

#include "base/text.h"
#include "core/outbox_outgoing.h"
#include "message/wire.h"
#include "topology/replacement.h"

#define BY_HEADER "x-replayed-by"
#define AT_HEADER "x-replayed-at"
#define NOTE_HEADER "x-replay-note"
#define EDITED_HEADER "x-edited-by"

/* The most headers that are added here. */
#define MOST_ADDED 5

static rmqr_draft_result write_draft(rmqr_sender *sender, const amqp_basic_properties_t *properties,
                                     const rmqr_headers *ours, rmqr_shedding shedding) {
    size_t room = sender->link.frame_max - RMQR_HEADER_FRAME_OVERHEAD - RMQR_QUEUE_MARGIN;
    return rmqr_draft_write(&sender->draft, properties, ours, 0, room, shedding);
}

static bool is_dropped(const rmqr_sender *sender, amqp_bytes_t name) {
    for (size_t i = 0; i < sender->dropped.count; i++)
        if (rmqr_bytes_are(name, sender->dropped.list[i]))
            return true;
    return false;
}

/* Such a header tells of the last replay, or of the letter's stay in the DLQ. */
static bool is_outdated(amqp_bytes_t name, bool edited) {
    return rmqr_bytes_are(name, RMQR_MARK_HEADER) || rmqr_bytes_are(name, BY_HEADER) ||
           rmqr_bytes_are(name, AT_HEADER) || rmqr_bytes_are(name, NOTE_HEADER) ||
           rmqr_bytes_are(name, RMQR_RENEWED_ID_HEADER) ||
           (edited && rmqr_bytes_are(name, EDITED_HEADER));
}

/*
 * Replaces a table by a copy that has room for our headers, and lacks what a replay must lose. It
 * is the headers, or else the header called `outer`. False if out of memory.
 */
static bool sift(rmqr_sender *sender, const rmqr_framework *framework, bool edited,
                 amqp_bytes_t outer, amqp_table_t *table) {
    size_t count = (size_t)table->num_entries + MOST_ADDED;
    amqp_table_t kept = {0, amqp_pool_alloc(&sender->pool, count * sizeof(amqp_table_entry_t))};
    bool is_header = outer.len == 0;
    for (int i = 0; kept.entries && i < table->num_entries; i++) {
        amqp_table_entry_t entry = table->entries[i];
        if (rmqr_framework_drops(framework, outer, entry.key) ||
            (is_header && (is_dropped(sender, entry.key) || is_outdated(entry.key, edited))))
            continue;
        if (is_header && entry.value.kind == AMQP_FIELD_KIND_TABLE && entry.key.len > 0 &&
            !sift(sender, framework, edited, entry.key, &entry.value.value.table))
            return false;
        kept.entries[kept.num_entries++] = entry;
    }
    *table = kept;
    return kept.entries;
}

static void add_text(amqp_table_t *table, const char *name, const char *text) {
    if (text && *text)
        table->entries[table->num_entries++] = rmqr_entry(name, rmqr_text_field(text));
}

static rmqr_draft_result draft_replay(rmqr_sender *sender, const rmqr_reading *reading,
                                      const rmqr_headers *ours, bool is_follow_up, bool edited) {
    amqp_basic_properties_t bare = *reading->letter.properties;
    bare._flags |= AMQP_BASIC_HEADERS_FLAG;
    /* The draft would keep these in headers of ours. */
    if (is_follow_up)
        bare._flags &= ~(amqp_flags_t)(AMQP_BASIC_USER_ID_FLAG | AMQP_BASIC_EXPIRATION_FLAG);
    recycle_amqp_pool(&sender->pool);
    if (!sift(sender, reading->framework, edited, amqp_empty_bytes, &bare.headers))
        return RMQR_DRAFT_NO_MEMORY;
    add_text(&bare.headers, RMQR_MARK_HEADER, is_follow_up ? NULL : sender->mark);
    add_text(&bare.headers, EDITED_HEADER, edited ? sender->who : NULL);
    amqp_basic_properties_t full = bare;
    add_text(&full.headers, BY_HEADER, sender->who);
    add_text(&full.headers, AT_HEADER, sender->when);
    add_text(&full.headers, NOTE_HEADER, sender->note);
    rmqr_draft_result result = write_draft(sender, &full, ours, RMQR_SHED_DETAILS);
    /* Saying who and why is not worth leaving a letter behind. */
    return result == RMQR_DRAFT_TOO_BIG ? write_draft(sender, &bare, ours, RMQR_SHED_OURS) : result;
}

/* The next service gets it as it was emitted, with none of our headers but who replayed it. */
static rmqr_draft_result draft_follow_up(rmqr_sender *sender, const rmqr_reading *reading,
                                         bool edited) {
    const amqp_field_value_t *kept = reading->headers.values;
    rmqr_headers ours = {0};
    ours.values[RMQR_H_CC] = kept[RMQR_H_CC];
    rmqr_draft_result result = draft_replay(sender, reading, &ours, true, edited);
    amqp_basic_properties_t *properties = &sender->draft.properties;
    for (int i = 0; result == RMQR_DRAFT_WHOLE && i < properties->headers.num_entries; i++) {
        amqp_table_entry_t *entry = &properties->headers.entries[i];
        bool has_keys = entry->value.kind == AMQP_FIELD_KIND_ARRAY;
        if (has_keys && rmqr_header_named(entry->key) == RMQR_H_CC)
            entry->key = amqp_cstring_bytes("CC");
        else if (has_keys && rmqr_bytes_are(entry->key, RMQR_KEPT_BCC))
            entry->key = amqp_cstring_bytes("BCC");
    }
    /* It counts from the replay. The broker would close the channel over one that is no number. */
    if (rmqr_field_text(&kept[RMQR_H_EXPIRATION], &properties->expiration) &&
        rmqr_is_expiration(properties->expiration))
        properties->_flags |= AMQP_BASIC_EXPIRATION_FLAG;
    return result;
}

rmqr_draft_result rmqr_sender_draft(rmqr_sender *sender, const rmqr_reading *reading,
                                    const rmqr_target *target, bool edited) {
    if (target->way != RMQR_TO_QUEUE)
        return draft_follow_up(sender, reading, edited);
    rmqr_headers ours = reading->headers;
    rmqr_headers_replay(&ours);
    /* A consumer ignores our headers unless this names its own queue. */
    ours.values[RMQR_H_QUEUE] = rmqr_text_field(target->name);
    for (rmqr_header header = 0; header < RMQR_HEADER_COUNT; header++)
        if (is_dropped(sender, rmqr_header_names[header]))
            ours.values[header].kind = 0;
    return draft_replay(sender, reading, &ours, false, edited);
}

rmqr_draft_result rmqr_sender_draft_retry(rmqr_sender *sender,
                                          const amqp_basic_properties_t *retry) {
    rmqr_headers ours;
    rmqr_headers_read(&ours, retry);
    /* Its expiration is its delay. With that, it would expire in the main queue. */
    amqp_basic_properties_t due = *retry;
    due._flags &= ~(amqp_flags_t)AMQP_BASIC_EXPIRATION_FLAG;
    rmqr_draft_result result = write_draft(sender, &due, &ours, RMQR_SHED_DETAILS);
    if (rmqr_signed_sender(&ours, retry).len == 0)
        return result;
    /* A worker's signature can stay only if the login is ours too. */
    if (rmqr_bytes_are(retry->user_id, sender->link.address.user)) {
        sender->draft.properties._flags |= AMQP_BASIC_USER_ID_FLAG;
    } else if (!sender->told_of_lost_senders) {
        sender->told_of_lost_senders = true;
        rmqr_warn(sender->link.options,
                  "retries that the login '%.*s' has signed reach the handler with no user_id, "
                  "unless you send them back with that login and its password",
                  RMQR_BYTES_ARGS(retry->user_id));
    }
    return result;
}
