#include "message/wire.h"

#include "base/text.h"

#include <math.h>

#define TEXT_PROPERTY(name, flag)                                                                  \
    { #name, AMQP_BASIC_##flag##_FLAG, offsetof(amqp_basic_properties_t, name) }

const rmqr_text_property_info rmqr_text_properties[RMQR_TEXT_PROPERTY_COUNT] = {
    TEXT_PROPERTY(content_type, CONTENT_TYPE),
    TEXT_PROPERTY(content_encoding, CONTENT_ENCODING),
    TEXT_PROPERTY(correlation_id, CORRELATION_ID),
    TEXT_PROPERTY(reply_to, REPLY_TO),
    TEXT_PROPERTY(expiration, EXPIRATION),
    TEXT_PROPERTY(message_id, MESSAGE_ID),
    TEXT_PROPERTY(type, TYPE),
    TEXT_PROPERTY(user_id, USER_ID),
    TEXT_PROPERTY(app_id, APP_ID),
    TEXT_PROPERTY(cluster_id, CLUSTER_ID),
};

amqp_basic_properties_t rmqr_properties_tidy(const amqp_basic_properties_t *properties) {
    /* The two lowest bits name no property, and would make the frame unreadable. */
    amqp_flags_t flags = properties->_flags & 0xfffcU;
    amqp_basic_properties_t tidy = {._flags = flags};
    for (size_t i = 0; i < RMQR_TEXT_PROPERTY_COUNT; i++)
        if (flags & rmqr_text_properties[i].flag)
            *rmqr_text_property(&tidy, i) = *rmqr_text_property(properties, i);
    if (flags & AMQP_BASIC_HEADERS_FLAG)
        tidy.headers = properties->headers;
    if (flags & AMQP_BASIC_DELIVERY_MODE_FLAG)
        tidy.delivery_mode = properties->delivery_mode;
    if (flags & AMQP_BASIC_PRIORITY_FLAG)
        tidy.priority = properties->priority;
    if (flags & AMQP_BASIC_TIMESTAMP_FLAG)
        tidy.timestamp = properties->timestamp;
    return tidy;
}

static uint64_t short_text_size(amqp_bytes_t text) {
    return text.len > UINT8_MAX ? RMQR_UNSENDABLE : 1 + text.len;
}

static uint64_t table_size(const amqp_table_t *table) {
    uint64_t size = 4;
    for (int i = 0; i < table->num_entries; i++)
        size += rmqr_entry_size(&table->entries[i]);
    return size;
}

/* Without the byte that gives the type. */
static uint64_t value_size(const amqp_field_value_t *value) {
    uint64_t size = 4;
    switch (value->kind) {
    case AMQP_FIELD_KIND_VOID:
        return 0;
    case AMQP_FIELD_KIND_BOOLEAN:
    case AMQP_FIELD_KIND_I8:
    case AMQP_FIELD_KIND_U8:
        return 1;
    case AMQP_FIELD_KIND_I16:
    case AMQP_FIELD_KIND_U16:
        return 2;
    case AMQP_FIELD_KIND_I32:
    case AMQP_FIELD_KIND_U32:
        return 4;
    case AMQP_FIELD_KIND_DECIMAL:
        return 5;
    case AMQP_FIELD_KIND_I64:
    case AMQP_FIELD_KIND_U64:
    case AMQP_FIELD_KIND_TIMESTAMP:
        return 8;
    case AMQP_FIELD_KIND_F32:
        return isfinite(value->value.f32) ? 4 : RMQR_UNSENDABLE;
    case AMQP_FIELD_KIND_F64:
        return isfinite(value->value.f64) ? 8 : RMQR_UNSENDABLE;
    case AMQP_FIELD_KIND_UTF8:
    case AMQP_FIELD_KIND_BYTES:
        return 4 + value->value.bytes.len;
    case AMQP_FIELD_KIND_TABLE:
        return table_size(&value->value.table);
    case AMQP_FIELD_KIND_ARRAY:
        for (int i = 0; i < value->value.array.num_entries; i++)
            size += 1 + value_size(&value->value.array.entries[i]);
        return size;
    default:
        return RMQR_UNSENDABLE;
    }
}

uint64_t rmqr_entry_size(const amqp_table_entry_t *entry) {
    return short_text_size(entry->key) + 1 + value_size(&entry->value);
}

uint64_t rmqr_properties_size(const amqp_basic_properties_t *properties) {
    amqp_flags_t flags = properties->_flags;
    uint64_t size = 2;
    for (size_t i = 0; i < RMQR_TEXT_PROPERTY_COUNT; i++)
        if (flags & rmqr_text_properties[i].flag)
            size += short_text_size(*rmqr_text_property(properties, i));
    size += flags & AMQP_BASIC_HEADERS_FLAG ? table_size(&properties->headers) : 0;
    size += flags & AMQP_BASIC_DELIVERY_MODE_FLAG ? 1 : 0;
    size += flags & AMQP_BASIC_PRIORITY_FLAG ? 1 : 0;
    size += flags & AMQP_BASIC_TIMESTAMP_FLAG ? 8 : 0;
    return size;
}

const amqp_field_value_t *rmqr_table_find(const amqp_table_t *table, const char *key) {
    amqp_bytes_t wanted = amqp_cstring_bytes(key);
    for (int i = 0; i < table->num_entries; i++)
        if (rmqr_bytes_equal(table->entries[i].key, wanted))
            return &table->entries[i].value;
    return NULL;
}

bool rmqr_field_text(const amqp_field_value_t *value, amqp_bytes_t *text) {
    if (!value || (value->kind != AMQP_FIELD_KIND_UTF8 && value->kind != AMQP_FIELD_KIND_BYTES))
        return false;
    *text = value->value.bytes;
    return true;
}

static double digits_value(amqp_bytes_t text) {
    const char *digits = text.bytes;
    size_t first = text.len > 0 && digits[0] == '-' ? 1 : 0;
    double value = first < text.len ? 0 : NAN;
    for (size_t i = first; i < text.len; i++)
        value = digits[i] >= '0' && digits[i] <= '9' ? value * 10 + (digits[i] - '0') : NAN;
    return first ? -value : value;
}

static double decimal_value(amqp_decimal_t decimal) {
    double value = decimal.value;
    for (int i = 0; i < decimal.decimals; i++)
        value /= 10;
    return value;
}

/* A double holds every 32-bit number exactly, so one range check serves all types. */
static double numeric_value(const amqp_field_value_t *value) {
    switch (value->kind) {
    case AMQP_FIELD_KIND_I8:
        return value->value.i8;
    case AMQP_FIELD_KIND_U8:
        return value->value.u8;
    case AMQP_FIELD_KIND_I16:
        return value->value.i16;
    case AMQP_FIELD_KIND_U16:
        return value->value.u16;
    case AMQP_FIELD_KIND_I32:
        return value->value.i32;
    case AMQP_FIELD_KIND_U32:
        return value->value.u32;
    case AMQP_FIELD_KIND_I64:
        return (double)value->value.i64;
    case AMQP_FIELD_KIND_U64:
        return (double)value->value.u64;
    case AMQP_FIELD_KIND_F32:
        return (double)value->value.f32;
    case AMQP_FIELD_KIND_F64:
        return value->value.f64;
    case AMQP_FIELD_KIND_DECIMAL:
        return decimal_value(value->value.decimal);
    case AMQP_FIELD_KIND_UTF8:
    case AMQP_FIELD_KIND_BYTES:
        return digits_value(value->value.bytes);
    default:
        return NAN;
    }
}

bool rmqr_field_int(const amqp_field_value_t *value, int32_t *number) {
    double exact = value ? numeric_value(value) : NAN;
    if (!(exact >= INT32_MIN && exact <= INT32_MAX) || exact != (int32_t)exact)
        return false;
    *number = (int32_t)exact;
    return true;
}

bool rmqr_field_ms(const amqp_field_value_t *value, int64_t *ms) {
    double exact = numeric_value(value);
    if (!(exact >= 0 && exact <= 0x1p52))
        return false;
    *ms = (int64_t)exact;
    return true;
}

bool rmqr_field_whole(const amqp_field_value_t *value, int64_t *number) {
    switch (value ? value->kind : AMQP_FIELD_KIND_VOID) {
    case AMQP_FIELD_KIND_I64:
    case AMQP_FIELD_KIND_U64:
        *number = value->value.i64;
        return true;
    case AMQP_FIELD_KIND_I8:
    case AMQP_FIELD_KIND_U8:
    case AMQP_FIELD_KIND_I16:
    case AMQP_FIELD_KIND_U16:
    case AMQP_FIELD_KIND_I32:
    case AMQP_FIELD_KIND_U32:
        *number = (int64_t)numeric_value(value);
        return true;
    default:
        return false;
    }
}
