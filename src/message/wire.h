/* Properties and fields as they stand on the wire: which there are, and how much room they take. */
#ifndef RMQR_MESSAGE_WIRE_H
#define RMQR_MESSAGE_WIRE_H

#include "rmqretry.h"

/* The size of what the broker would close the connection over: it fits no frame. */
#define RMQR_UNSENDABLE ((uint64_t)1 << 32)

/* What a frame spends on itself around the properties. */
#define RMQR_HEADER_FRAME_OVERHEAD 20

/* RabbitMQ takes a frame that is this much larger than was agreed, so a producer's may be. */
#define RMQR_FRAME_TOLERANCE 8

/* The properties that are short strings. */
#define RMQR_TEXT_PROPERTY_COUNT 10
typedef struct {
    const char *name;
    amqp_flags_t flag;
    size_t offset;
} rmqr_text_property_info;
extern const rmqr_text_property_info rmqr_text_properties[RMQR_TEXT_PROPERTY_COUNT];

/* Like strchr, it is as const as its argument. */
static inline amqp_bytes_t *rmqr_text_property(const amqp_basic_properties_t *properties,
                                               size_t index) {
    return (amqp_bytes_t *)(void *)((char *)properties + rmqr_text_properties[index].offset);
}

/* A shallow copy in which absent properties are zero. librabbitmq leaves them uninitialised. */
amqp_basic_properties_t rmqr_properties_tidy(const amqp_basic_properties_t *properties);

/* Encoded sizes; RMQR_UNSENDABLE or more for a NaN, an unknown type or an overlong name. */
uint64_t rmqr_entry_size(const amqp_table_entry_t *entry);
uint64_t rmqr_properties_size(const amqp_basic_properties_t *properties);

static inline amqp_field_value_t rmqr_bytes_field(amqp_bytes_t text) {
    return (amqp_field_value_t){AMQP_FIELD_KIND_UTF8, {.bytes = text}};
}
static inline amqp_field_value_t rmqr_text_field(const char *text) {
    return rmqr_bytes_field(amqp_cstring_bytes(text));
}
static inline amqp_field_value_t rmqr_int_field(int32_t number) {
    return (amqp_field_value_t){AMQP_FIELD_KIND_I32, {.i32 = number}};
}
static inline amqp_field_value_t rmqr_long_field(int64_t number) {
    return (amqp_field_value_t){AMQP_FIELD_KIND_I64, {.i64 = number}};
}
static inline amqp_field_value_t rmqr_bool_field(bool truth) {
    return (amqp_field_value_t){AMQP_FIELD_KIND_BOOLEAN, {.boolean = truth}};
}
static inline amqp_table_entry_t rmqr_entry(const char *key, amqp_field_value_t value) {
    return (amqp_table_entry_t){amqp_cstring_bytes(key), value};
}

/* The first value of that name, or NULL. */
const amqp_field_value_t *rmqr_table_find(const amqp_table_t *table, const char *key);

/* False, leaving `text` alone, unless the value is a string or bytes. Accepts NULL. */
bool rmqr_field_text(const amqp_field_value_t *value, amqp_bytes_t *text);

/*
 * Reads a number as any language's client may have written it: an integer of any width, a whole
 * float or decimal, or a string of digits. False, leaving `number` alone, for anything else or
 * beyond 32 bits. Accepts NULL.
 */
bool rmqr_field_int(const amqp_field_value_t *value, int32_t *number);
/* False, leaving `number` alone, unless the value has an integer's type. Accepts NULL. */
bool rmqr_field_whole(const amqp_field_value_t *value, int64_t *number);
/* As rmqr_field_int, for a number of milliseconds, from 0 to 2^52. */
bool rmqr_field_ms(const amqp_field_value_t *value, int64_t *ms);

#endif
