/* A message as JSON and back, with every byte and wire type. See docs/export-format.md. */
#ifndef CLI_EXPORT_FORMAT_H
#define CLI_EXPORT_FORMAT_H

#include <jansson.h>
#include <rmqretry.h>

enum { DLQ_FORMAT_VERSION = 1 };

/* Both lists end with a NULL name. */
typedef struct {
    const char *name;
    uint8_t kind;
    int64_t min, max; /* of an integer type that a JSON number can hold; else 0 */
} dlq_field_type;
extern const dlq_field_type dlq_field_types[];

/* Every property but the headers. */
typedef struct {
    const char *name;
    amqp_flags_t flag;
    uint8_t kind; /* AMQP_FIELD_KIND_UTF8, _U8 or _TIMESTAMP */
    size_t offset, size;
} dlq_property;
extern const dlq_property dlq_properties[];

/* What import needs to send a message. */
typedef struct {
    const char *queue; /* "" if unknown */
    amqp_basic_properties_t properties;
    amqp_bytes_t body;
    uint64_t line; /* where it starts in its file */
} dlq_record;

/* A string if the bytes are text, else {"base64": ...}. */
json_t *dlq_bytes_to_json(amqp_bytes_t bytes);

/* The "value" of a header. */
json_t *dlq_value_to_json(const amqp_field_value_t *field);

/* Adds the record's keys to `object`, and the format's version. False if out of memory. */
bool dlq_record_to_json(const dlq_record *record, json_t *object);

/* Fills in `error`, and returns false. */
bool dlq_refuse(rmqr_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/*
 * `object` was parsed with JSON_DECODE_INT_AS_REAL. The record points into it and into `pool`. On
 * failure, `error` names the key and what is wrong with it.
 */
bool dlq_record_from_json(json_t *object, amqp_pool_t *pool, dlq_record *record, rmqr_error *error);

#endif
