#include "cli/export/format.h"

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
    unsigned char *base64 = malloc((bytes.len + 2) / 3 * 4 + 1);
    if (!base64)
        return NULL;
    EVP_EncodeBlock(base64, bytes.bytes, (int)bytes.len);
    json = json_pack("{s:s}", "base64", base64);
    free(base64);
    return json;
}

static json_t *real_to_json(double real) {
    return isfinite(real) ? json_real(real) : json_sprintf("%g", real);
}

static json_t *table_to_json(const amqp_table_t *table);
static json_t *array_to_json(const amqp_array_t *array);

static json_t *value_to_json(const amqp_field_value_t *field) {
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

static const char *type_name(uint8_t kind) {
    const dlq_field_type *type = dlq_field_types;
    while (type->name && type->kind != kind)
        type++;
    return type->name;
}

/* These two take over both of their arguments, and give NULL if either is NULL. */
static json_t *appended(json_t *list, json_t *item) {
    if (json_array_append_new(list, item) == 0)
        return list;
    json_decref(list);
    return NULL;
}

static json_t *with_key(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *with_field(json_t *object, const amqp_field_value_t *field) {
    object = with_key(object, "type", json_string(type_name(field->kind)));
    return with_key(object, "value", value_to_json(field));
}

static json_t *array_to_json(const amqp_array_t *array) {
    json_t *list = json_array();
    for (int i = 0; i < array->num_entries; i++)
        list = appended(list, with_field(json_object(), &array->entries[i]));
    return list;
}

/* A list, because an object would lose the order, duplicate keys and keys that are not text. */
static json_t *table_to_json(const amqp_table_t *table) {
    json_t *list = json_array();
    for (int i = 0; i < table->num_entries; i++) {
        json_t *entry = with_key(json_object(), "key", dlq_bytes_to_json(table->entries[i].key));
        list = appended(list, with_field(entry, &table->entries[i].value));
    }
    return list;
}

static json_t *properties_to_json(const amqp_basic_properties_t *properties) {
    json_t *object = json_object();
    for (const dlq_property *property = dlq_properties; property->name; property++) {
        if (!(properties->_flags & property->flag))
            continue;
        amqp_field_value_t field = {.kind = property->kind};
        memcpy(&field.value, (const char *)properties + property->offset, property->size);
        object = with_key(object, property->name, value_to_json(&field));
    }
    return object;
}

bool dlq_record_to_json(const dlq_record *record, json_t *object) {
    const amqp_basic_properties_t *properties = &record->properties;
    object = with_key(json_incref(object), "format", json_integer(DLQ_FORMAT_VERSION));
    object = with_key(object, "queue",
                      *record->queue ? dlq_bytes_to_json(amqp_cstring_bytes(record->queue))
                                     : json_null());
    object = with_key(object, "body", dlq_bytes_to_json(record->body));
    object = with_key(object, "properties", properties_to_json(properties));
    if (properties->_flags & AMQP_BASIC_HEADERS_FLAG)
        object = with_key(object, "headers", table_to_json(&properties->headers));
    bool complete = object != NULL;
    json_decref(object);
    return complete;
}
