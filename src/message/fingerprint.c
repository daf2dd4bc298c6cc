#include "message/fingerprint.h"

#include "base/numbers.h"
#include "base/text.h"
#include "message/wire.h"

#include <endian.h>

static uint64_t mix(uint64_t hash, uint64_t word) {
    return rmqr_scramble((hash ^ word) + RMQR_SCRAMBLE_STEP);
}

static uint64_t mix_bytes(uint64_t hash, amqp_bytes_t bytes) {
    const char *at = bytes.bytes;
    size_t left = bytes.len;
    uint64_t word = 0;
    hash = mix(hash, left);
    for (; left >= sizeof word; left -= sizeof word, at += sizeof word) {
        memcpy(&word, at, sizeof word);
        hash = mix(hash, le64toh(word));
    }
    word = 0;
    if (left > 0)
        memcpy(&word, at, left);
    return mix(hash, le64toh(word));
}

static uint64_t hash_table(const amqp_table_t *table, bool outermost);

static uint64_t mix_value(uint64_t hash, const amqp_field_value_t *value) {
    hash = mix(hash, value->kind);
    switch (value->kind) {
    case AMQP_FIELD_KIND_BOOLEAN:
        return mix(hash, value->value.boolean != 0);
    case AMQP_FIELD_KIND_I8:
    case AMQP_FIELD_KIND_U8:
        return mix(hash, value->value.u8);
    case AMQP_FIELD_KIND_I16:
    case AMQP_FIELD_KIND_U16:
        return mix(hash, value->value.u16);
    case AMQP_FIELD_KIND_I32:
    case AMQP_FIELD_KIND_U32:
    case AMQP_FIELD_KIND_F32:
        return mix(hash, value->value.u32);
    case AMQP_FIELD_KIND_I64:
    case AMQP_FIELD_KIND_U64:
    case AMQP_FIELD_KIND_F64:
    case AMQP_FIELD_KIND_TIMESTAMP:
        return mix(hash, value->value.u64);
    case AMQP_FIELD_KIND_DECIMAL:
        return mix(mix(hash, value->value.decimal.decimals), value->value.decimal.value);
    case AMQP_FIELD_KIND_UTF8:
    case AMQP_FIELD_KIND_BYTES:
        return mix_bytes(hash, value->value.bytes);
    case AMQP_FIELD_KIND_TABLE:
        return mix(hash, hash_table(&value->value.table, false));
    case AMQP_FIELD_KIND_ARRAY:
        for (int i = 0; i < value->value.array.num_entries; i++)
            hash = mix_value(hash, &value->value.array.entries[i]);
        return mix(hash, (uint64_t)value->value.array.num_entries);
    default:
        return hash;
    }
}

static bool counts_looks(amqp_bytes_t key) {
    return rmqr_bytes_are(key, "x-delivery-count") || rmqr_bytes_are(key, "x-acquired-count");
}

/* A sum, because the broker may sort the entries when it adds its count. */
static uint64_t hash_table(const amqp_table_t *table, bool outermost) {
    uint64_t sum = 0;
    for (int i = 0; i < table->num_entries; i++)
        if (!outermost || !counts_looks(table->entries[i].key))
            sum += mix_value(mix_bytes(0, table->entries[i].key), &table->entries[i].value);
    return sum;
}

uint64_t rmqr_fingerprint(const rmqr_content *content) {
    const amqp_basic_properties_t *properties = &content->properties;
    uint64_t hash = mix(mix_bytes(0, content->body), hash_table(&properties->headers, true));
    for (size_t i = 0; i < RMQR_TEXT_PROPERTY_COUNT; i++)
        hash = mix_bytes(hash, *rmqr_text_property(properties, i));
    return mix(mix(hash, properties->priority), properties->timestamp);
}
