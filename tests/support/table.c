#include "support/table.h"

#include "support/fail.h"

#include <string.h>

amqp_table_entry_t entry_value(const char *key, amqp_field_value_t value) {
    return (amqp_table_entry_t){.key = amqp_cstring_bytes(key), .value = value};
}

amqp_table_entry_t entry_text(const char *key, const char *value) {
    amqp_field_value_t field = {AMQP_FIELD_KIND_UTF8, {.bytes = amqp_cstring_bytes(value)}};
    return entry_value(key, field);
}

amqp_table_entry_t entry_int(const char *key, int32_t value) {
    return entry_value(key, (amqp_field_value_t){AMQP_FIELD_KIND_I32, {.i32 = value}});
}

amqp_table_entry_t entry_bool(const char *key, bool value) {
    return entry_value(key, (amqp_field_value_t){AMQP_FIELD_KIND_BOOLEAN, {.boolean = value}});
}

const amqp_field_value_t *table_find(amqp_table_t table, const char *key) {
    for (int i = 0; i < table.num_entries; i++)
        if (bytes_are(table.entries[i].key, key))
            return &table.entries[i].value;
    return NULL;
}

static const amqp_field_value_t *must_find(amqp_table_t table, const char *key) {
    const amqp_field_value_t *field = table_find(table, key);
    if (!field)
        fail_test("%s is missing", key);
    return field;
}

int64_t table_int(amqp_table_t table, const char *key) {
    const amqp_field_value_t *field = must_find(table, key);
    switch (field->kind) {
    case AMQP_FIELD_KIND_I8:
        return field->value.i8;
    case AMQP_FIELD_KIND_U8:
        return field->value.u8;
    case AMQP_FIELD_KIND_I16:
        return field->value.i16;
    case AMQP_FIELD_KIND_U16:
        return field->value.u16;
    case AMQP_FIELD_KIND_I32:
        return field->value.i32;
    case AMQP_FIELD_KIND_U32:
        return field->value.u32;
    case AMQP_FIELD_KIND_I64:
        return field->value.i64;
    case AMQP_FIELD_KIND_U64:
        return (int64_t)field->value.u64;
    default:
        fail_test("%s has type '%c', not an integer", key, field->kind);
    }
}

bool table_bool(amqp_table_t table, const char *key) {
    const amqp_field_value_t *field = must_find(table, key);
    if (field->kind != AMQP_FIELD_KIND_BOOLEAN)
        fail_test("%s has type '%c', not a boolean", key, field->kind);
    return field->value.boolean;
}

amqp_bytes_t table_bytes(amqp_table_t table, const char *key) {
    const amqp_field_value_t *field = must_find(table, key);
    if (field->kind != AMQP_FIELD_KIND_UTF8 && field->kind != AMQP_FIELD_KIND_BYTES)
        fail_test("%s has type '%c', not a string", key, field->kind);
    return field->value.bytes;
}

bool bytes_are(amqp_bytes_t bytes, const char *text) {
    return bytes.len == strlen(text) && bytes_contain(bytes, text);
}

bool bytes_contain(amqp_bytes_t bytes, const char *text) {
    return !*text || (bytes.len > 0 && memmem(bytes.bytes, bytes.len, text, strlen(text)));
}
