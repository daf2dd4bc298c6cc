#include "message/content.h"

#include "message/wire.h"

#include <stdlib.h>
#include <string.h>

/* The clone walks the source twice: with no base to measure, then with one to copy. */
typedef struct {
    char *base;
    size_t used;
} arena;

static void *place(arena *space, const void *source, size_t size) {
    void *at = space->base ? space->base + space->used : NULL;
    space->used += (size + 7) & ~(size_t)7;
    if (at && source && size)
        memcpy(at, source, size);
    return at;
}

static void place_bytes(arena *space, const amqp_bytes_t *source, amqp_bytes_t *out) {
    void *bytes = place(space, source->bytes, source->len);
    if (out)
        out->bytes = bytes;
}

static void place_table(arena *space, const amqp_table_t *source, amqp_table_t *out);

/* `out` is NULL while measuring, and else already a shallow copy. */
static void place_value(arena *space, const amqp_field_value_t *source, amqp_field_value_t *out) {
    if (source->kind == AMQP_FIELD_KIND_UTF8 || source->kind == AMQP_FIELD_KIND_BYTES) {
        place_bytes(space, &source->value.bytes, out ? &out->value.bytes : NULL);
    } else if (source->kind == AMQP_FIELD_KIND_TABLE) {
        place_table(space, &source->value.table, out ? &out->value.table : NULL);
    } else if (source->kind == AMQP_FIELD_KIND_ARRAY) {
        const amqp_array_t *array = &source->value.array;
        amqp_field_value_t *items =
            place(space, array->entries, (size_t)array->num_entries * sizeof *items);
        for (int i = 0; i < array->num_entries; i++)
            place_value(space, &array->entries[i], items ? &items[i] : NULL);
        if (out)
            out->value.array.entries = items;
    }
}

static void place_table(arena *space, const amqp_table_t *source, amqp_table_t *out) {
    amqp_table_entry_t *entries =
        place(space, source->entries, (size_t)source->num_entries * sizeof *entries);
    for (int i = 0; i < source->num_entries; i++) {
        place_bytes(space, &source->entries[i].key, entries ? &entries[i].key : NULL);
        place_value(space, &source->entries[i].value, entries ? &entries[i].value : NULL);
    }
    if (out)
        out->entries = entries;
}

static rmqr_content *place_content(arena *space, const rmqr_content *source) {
    rmqr_content *out = place(space, source, sizeof *out);
    place_bytes(space, &source->exchange, out ? &out->exchange : NULL);
    place_bytes(space, &source->routing_key, out ? &out->routing_key : NULL);
    place_bytes(space, &source->body, out ? &out->body : NULL);
    place_table(space, &source->properties.headers, out ? &out->properties.headers : NULL);
    for (size_t i = 0; i < RMQR_TEXT_PROPERTY_COUNT; i++)
        if (source->properties._flags & rmqr_text_properties[i].flag)
            place_bytes(space, rmqr_text_property(&source->properties, i),
                        out ? rmqr_text_property(&out->properties, i) : NULL);
    return out;
}

rmqr_content *rmqr_content_clone(const rmqr_content *source) {
    rmqr_content tidy = {.properties = rmqr_properties_tidy(&source->properties),
                         .body = source->body,
                         .exchange = source->exchange,
                         .routing_key = source->routing_key,
                         .references = 1};
    arena space = {NULL, 0};
    place_content(&space, &tidy);
    space = (arena){malloc(space.used), 0};
    return space.base ? place_content(&space, &tidy) : NULL;
}

rmqr_content *rmqr_content_retain(rmqr_content *content) {
    atomic_fetch_add(&content->references, 1);
    return content;
}

void rmqr_content_release(rmqr_content *content) {
    if (content && atomic_fetch_sub(&content->references, 1) == 1)
        free(content);
}
