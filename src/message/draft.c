#include "message/draft.h"

#include "base/text.h"
#include "message/wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define FIRST_DETAIL RMQR_H_OMITTED

/* A letter that has lost a header is no use without its record and the start of its story. */
#define OVERSIZE_RESERVE 1024

static void append(rmqr_draft *draft, amqp_table_entry_t entry) {
    draft->entries[draft->properties.headers.num_entries++] = entry;
}

/* Adds those of our headers that fit, and returns the new size. */
static uint64_t append_ours(rmqr_draft *draft, const rmqr_headers *ours, rmqr_header from,
                            rmqr_header to, uint64_t size, uint64_t budget) {
    for (rmqr_header header = from; header < to; header++) {
        if (!ours->values[header].kind)
            continue;
        amqp_table_entry_t entry = {rmqr_header_names[header], ours->values[header]};
        uint64_t entry_size = rmqr_entry_size(&entry);
        if (size + entry_size <= budget) {
            append(draft, entry);
            size += entry_size;
        }
    }
    return size;
}

/* The user_id of a signed copy is a worker's login, and not the producer's. */
static bool has_producers_user_id(const amqp_basic_properties_t *original,
                                  const rmqr_headers *ours) {
    return original->_flags & AMQP_BASIC_USER_ID_FLAG &&
           !(ours->values[RMQR_H_USER_ID].kind &&
             rmqr_table_find(&original->headers, rmqr_header_names[RMQR_H_RETRY_COUNT].bytes));
}

/*
 * Three things misfire on a copy, and move to `ours`. An expiration would cut the delay short and
 * delete the dead letter. Another user's user_id closes the channel. CC routes extra copies, and so
 * hides a missing target.
 *
 * The broker's headers go. On RabbitMQ 3.10 a kept x-death can look like a cycle, so that a
 * confirmed retry is dropped, and a malformed one crashes a classic queue. A kept delivery count
 * would be believed.
 */
static void take_original(rmqr_draft *draft, const amqp_basic_properties_t *original,
                          rmqr_headers *ours) {
    if (original->_flags & AMQP_BASIC_EXPIRATION_FLAG)
        ours->values[RMQR_H_EXPIRATION] = rmqr_bytes_field(original->expiration);
    if (has_producers_user_id(original, ours))
        ours->values[RMQR_H_USER_ID] = rmqr_bytes_field(original->user_id);
    draft->properties = *original;
    draft->properties._flags &= ~(amqp_flags_t)AMQP_BASIC_EXPIRATION_FLAG;
    draft->properties._flags &= ~(amqp_flags_t)AMQP_BASIC_USER_ID_FLAG;
    draft->properties._flags |= AMQP_BASIC_HEADERS_FLAG | AMQP_BASIC_DELIVERY_MODE_FLAG;
    draft->properties.delivery_mode = AMQP_DELIVERY_PERSISTENT;
    draft->properties.headers = (amqp_table_t){0, draft->entries};
    for (int i = 0; i < original->headers.num_entries; i++) {
        const amqp_table_entry_t *entry = &original->headers.entries[i];
        if (rmqr_bytes_are(entry->key, "CC"))
            ours->values[RMQR_H_CC] = entry->value;
        else if (!rmqr_is_brokers_header(entry->key) && !rmqr_bytes_are(entry->key, "BCC") &&
                 rmqr_header_named(entry->key) == RMQR_HEADER_COUNT)
            append(draft, *entry);
    }
}

/* Drops headers, roughly the largest first, until `excess` bytes are gone, and describes them. */
static void omit(rmqr_draft *draft, uint64_t excess) {
    amqp_table_t *table = &draft->properties.headers;
    char names[2 * sizeof draft->omitted] = "";
    int omitted = 0;
    uint64_t freed = 0;
    for (uint64_t least = RMQR_UNSENDABLE; least > 0 && freed < excess; least /= 2) {
        int kept = 0;
        for (int i = 0; i < table->num_entries; i++) {
            const amqp_table_entry_t *entry = &table->entries[i];
            uint64_t size = freed < excess ? rmqr_entry_size(entry) : 0;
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
    rmqr_text_format(draft->omitted, sizeof draft->omitted, "%d left out: %s", omitted, names);
}

static bool make_room(rmqr_draft *draft, size_t entries_needed) {
    if (entries_needed <= draft->capacity)
        return true;
    amqp_table_entry_t *entries = realloc(draft->entries, entries_needed * sizeof *entries);
    if (!entries)
        return false;
    draft->entries = entries;
    draft->capacity = entries_needed;
    return true;
}

static void set_delay(rmqr_draft *draft, int64_t delay_ms) {
    (void)snprintf(draft->expiration, sizeof draft->expiration, "%" PRId64, delay_ms);
    draft->properties.expiration = amqp_cstring_bytes(draft->expiration);
    draft->properties._flags |= AMQP_BASIC_EXPIRATION_FLAG;
}

rmqr_draft_result rmqr_draft_write(rmqr_draft *draft, const amqp_basic_properties_t *original,
                                   const rmqr_headers *ours, int64_t delay_ms, size_t budget,
                                   rmqr_shedding shedding) {
    amqp_basic_properties_t tidy = rmqr_properties_tidy(original);
    if (!make_room(draft, (size_t)tidy.headers.num_entries + RMQR_HEADER_COUNT))
        return RMQR_DRAFT_NO_MEMORY;
    rmqr_headers headers = *ours;
    take_original(draft, &tidy, &headers);
    if (delay_ms > 0)
        set_delay(draft, delay_ms);
    uint64_t size = rmqr_properties_size(&draft->properties);

    if (shedding == RMQR_SHED_DETAILS) {
        size = append_ours(draft, &headers, 0, FIRST_DETAIL, size, UINT64_MAX);
        append_ours(draft, &headers, FIRST_DETAIL, RMQR_HEADER_COUNT, size, budget);
        return size <= budget ? RMQR_DRAFT_WHOLE : RMQR_DRAFT_TOO_BIG;
    }

    uint64_t frame = (uint64_t)budget + RMQR_QUEUE_MARGIN;
    uint64_t limit = frame + RMQR_FRAME_TOLERANCE;
    /* One byte too many: the message was transient, and filled its frame exactly. */
    if (size == limit + 1 && !(tidy._flags & AMQP_BASIC_DELIVERY_MODE_FLAG)) {
        draft->properties._flags &= ~(amqp_flags_t)AMQP_BASIC_DELIVERY_MODE_FLAG;
        size--;
    }
    rmqr_draft_result result = size <= limit ? RMQR_DRAFT_WHOLE : RMQR_DRAFT_TOO_BIG;
    if (result == RMQR_DRAFT_TOO_BIG && shedding == RMQR_SHED_ANYTHING) {
        omit(draft, size - budget + OVERSIZE_RESERVE);
        headers.values[RMQR_H_OMITTED] = rmqr_text_field(draft->omitted);
        size = rmqr_properties_size(&draft->properties);
    }
    size = append_ours(draft, &headers, 0, RMQR_H_QUEUE, size, frame);
    append_ours(draft, &headers, RMQR_H_QUEUE, RMQR_HEADER_COUNT, size, budget);
    return result;
}

void rmqr_draft_release(rmqr_draft *draft) {
    free(draft->entries);
    rmqr_content_release(draft->mended);
}
