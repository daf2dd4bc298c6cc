/*
 * The values at a path in a JSON body. jansson cannot find them: it refuses an integer beyond 64
 * bits and rounds a decimal, so an id would match its neighbour. And a tree of the whole body
 * would take longer than reading the letter, and many times its memory.
 */
#ifndef CLI_DLQ_FIELDS_H
#define CLI_DLQ_FIELDS_H

#include "rmqretry.h"

#define DLQ_DEEPEST_JSON 500

typedef struct {
    bool is_string;
    amqp_bytes_t text; /* a string without its escapes; a number, true, false or null as written */
} dlq_value;

typedef void (*dlq_value_callback)(dlq_value value, void *context);

/*
 * Calls back for each value at `path`, whose keys are joined by dots. At an array, a number picks
 * one element, and anything else goes on in all of them. Returns NULL, or why the values that it
 * gave must not be believed.
 */
const char *dlq_field_find(amqp_bytes_t body, const char *path, dlq_value_callback callback,
                           void *context);

typedef enum {
    DLQ_JSON_DOCUMENT, /* an object or an array */
    DLQ_JSON_SCALAR,
    DLQ_JSON_BROKEN, /* it only begins like a document */
    DLQ_NOT_JSON
} dlq_shape;

/* Calls back for each number, up to where the body stops being JSON. */
dlq_shape dlq_each_number(amqp_bytes_t body, dlq_value_callback callback, void *context);

/* False also if one of them is no JSON number. */
bool dlq_numbers_equal(amqp_bytes_t first, amqp_bytes_t second);

/* A wanted string equals only a string. Other text also equals what it spells: 1.50 is 1.5. */
bool dlq_value_equals(dlq_value found, dlq_value wanted);

#endif
