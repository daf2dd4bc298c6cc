#include "cli/export/format.h"

#include "cli/output/output.h"

#include <inttypes.h>
#include <math.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

const dlq_field_type dlq_field_types[] = {
    {"string", AMQP_FIELD_KIND_UTF8, 0, 0},
    {"bytes", AMQP_FIELD_KIND_BYTES, 0, 0},
    {"bool", AMQP_FIELD_KIND_BOOLEAN, 0, 0},
    {"int8", AMQP_FIELD_KIND_I8, INT8_MIN, INT8_MAX},
    {"uint8", AMQP_FIELD_KIND_U8, 0, UINT8_MAX},
    {"int16", AMQP_FIELD_KIND_I16, INT16_MIN, INT16_MAX},
    {"uint16", AMQP_FIELD_KIND_U16, 0, UINT16_MAX},
    {"int32", AMQP_FIELD_KIND_I32, INT32_MIN, INT32_MAX},
    {"uint32", AMQP_FIELD_KIND_U32, 0, UINT32_MAX},
    {"int64", AMQP_FIELD_KIND_I64, 0, 0},
    {"uint64", AMQP_FIELD_KIND_U64, 0, 0},
    {"timestamp", AMQP_FIELD_KIND_TIMESTAMP, 0, 0},
    {"float", AMQP_FIELD_KIND_F32, 0, 0},
    {"double", AMQP_FIELD_KIND_F64, 0, 0},
    {"decimal", AMQP_FIELD_KIND_DECIMAL, 0, 0},
    {"array", AMQP_FIELD_KIND_ARRAY, 0, 0},
    {"table", AMQP_FIELD_KIND_TABLE, 0, 0},
    {"void", AMQP_FIELD_KIND_VOID, 0, 0},
    {NULL, 0, 0, 0},
};

#define PROPERTY(name, flag, kind)                                                                 \
    {                                                                                              \
#name, AMQP_BASIC_##flag##_FLAG, AMQP_FIELD_KIND_##kind,                                   \
            offsetof(amqp_basic_properties_t, name), sizeof((amqp_basic_properties_t){0}.name)     \
    }

const dlq_property dlq_properties[] = {
    PROPERTY(content_type, CONTENT_TYPE, UTF8),
    PROPERTY(content_encoding, CONTENT_ENCODING, UTF8),
    PROPERTY(delivery_mode, DELIVERY_MODE, U8),
    PROPERTY(priority, PRIORITY, U8),
    PROPERTY(correlation_id, CORRELATION_ID, UTF8),
    PROPERTY(reply_to, REPLY_TO, UTF8),
    PROPERTY(expiration, EXPIRATION, UTF8),
    PROPERTY(message_id, MESSAGE_ID, UTF8),
    PROPERTY(timestamp, TIMESTAMP, TIMESTAMP),
    PROPERTY(type, TYPE, UTF8),
    PROPERTY(user_id, USER_ID, UTF8),
    PROPERTY(app_id, APP_ID, UTF8),
    PROPERTY(cluster_id, CLUSTER_ID, UTF8),
    {NULL, 0, 0, 0, 0},
};

json_t *dlq_bytes_to_json(amqp_bytes_t bytes) {
    if (bytes.len == 0)
        return json_string("");
    /* jansson refuses what is not UTF-8. */
    json_t *json = memchr(bytes.bytes, 0, bytes.len) ? NULL : json_stringn(bytes.bytes, bytes.len);
    if (json)
        return json;
    unsigned char *base64 = cli_must(malloc((bytes.len + 2) / 3 * 4 + 1));
    EVP_EncodeBlock(base64, bytes.bytes, (int)bytes.len);
    json = json_pack("{s:s}", "base64", base64);
    free(base64);
    return json;
}

static json_t *real_to_json(double real) {
    return isfinite(real) ? json_real(real) : json_sprintf("%g", real);
}

/* `key` is NULL for an item of an array. */
static json_t *field_to_json(json_t *key, const amqp_field_value_t *field) {
    const dlq_field_type *type = dlq_field_types;
    while (type->name && type->kind != field->kind)
        type++;
    return cli_must(json_pack("{s:o*, s:s, s:o}", "key", key, "type", type->name, "value",
                              dlq_value_to_json(field)));
}

static json_t *array_to_json(const amqp_array_t *array) {
    json_t *list = json_array();
    for (int i = 0; i < array->num_entries; i++)
        json_array_append_new(list, field_to_json(NULL, &array->entries[i]));
    return list;
}

/* A list, because an object would lose the order, duplicate keys and keys that are not text. */
static json_t *table_to_json(const amqp_table_t *table) {
    json_t *list = json_array();
    for (int i = 0; i < table->num_entries; i++) {
        const amqp_table_entry_t *entry = &table->entries[i];
        json_array_append_new(list, field_to_json(dlq_bytes_to_json(entry->key), &entry->value));
    }
    return list;
}

json_t *dlq_value_to_json(const amqp_field_value_t *field) {
    switch (field->kind) {
    case AMQP_FIELD_KIND_UTF8:
    case AMQP_FIELD_KIND_BYTES:
        return dlq_bytes_to_json(field->value.bytes);
    case AMQP_FIELD_KIND_BOOLEAN:
        return json_boolean(field->value.boolean);
    case AMQP_FIELD_KIND_I8:
        return json_integer(field->value.i8);
    case AMQP_FIELD_KIND_U8:
        return json_integer(field->value.u8);
    case AMQP_FIELD_KIND_I16:
        return json_integer(field->value.i16);
    case AMQP_FIELD_KIND_U16:
        return json_integer(field->value.u16);
    case AMQP_FIELD_KIND_I32:
        return json_integer(field->value.i32);
    case AMQP_FIELD_KIND_U32:
        return json_integer(field->value.u32);
    /* As strings, because jq and JavaScript round numbers beyond 53 bits. */
    case AMQP_FIELD_KIND_I64:
        return json_sprintf("%" PRId64, field->value.i64);
    case AMQP_FIELD_KIND_U64:
    case AMQP_FIELD_KIND_TIMESTAMP:
        return json_sprintf("%" PRIu64, field->value.u64);
    case AMQP_FIELD_KIND_F32:
        return real_to_json((double)field->value.f32);
    case AMQP_FIELD_KIND_F64:
        return real_to_json(field->value.f64);
    case AMQP_FIELD_KIND_DECIMAL:
        return json_pack("{s:I, s:i}", "unscaled", (json_int_t)field->value.decimal.value, "scale",
                         field->value.decimal.decimals);
    case AMQP_FIELD_KIND_ARRAY:
        return array_to_json(&field->value.array);
    case AMQP_FIELD_KIND_TABLE:
        return table_to_json(&field->value.table);
    default:
        return json_null();
    }
}

static json_t *properties_to_json(const amqp_basic_properties_t *properties) {
    json_t *object = json_object();
    for (const dlq_property *property = dlq_properties; property->name; property++) {
        if (!(properties->_flags & property->flag))
            continue;
        amqp_field_value_t field = {.kind = property->kind};
        memcpy(&field.value, (const char *)properties + property->offset, property->size);
        json_object_set_new(object, property->name, dlq_value_to_json(&field));
    }
    return object;
}

bool dlq_record_to_json(const dlq_record *record, json_t *object) {
    const amqp_basic_properties_t *properties = &record->properties;
    bool has_headers = properties->_flags & AMQP_BASIC_HEADERS_FLAG;
    json_t *keys = json_pack(
        "{s:i, s:o?, s:o, s:o, s:o*}", "format", DLQ_FORMAT_VERSION, "queue",
        *record->queue ? dlq_bytes_to_json(amqp_cstring_bytes(record->queue)) : NULL, "body",
        dlq_bytes_to_json(record->body), "properties", properties_to_json(properties), "headers",
        has_headers ? table_to_json(&properties->headers) : NULL);
    return json_object_update_new(object, keys) == 0;
}
