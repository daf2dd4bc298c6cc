/* AMQP fields of any type, compared as librabbitmq puts them on the wire. */
#ifndef HARNESS_FIELDS_H
#define HARNESS_FIELDS_H

#include "support/table.h"

/* As in FIELD(I16, i16, -2). */
#define FIELD(kind, member, ...)                                                                   \
    ((amqp_field_value_t){AMQP_FIELD_KIND_##kind, {.member = __VA_ARGS__}})

/* Fails the test unless `actual` has each of these entries, with the same type and value. */
void assert_has_entries(amqp_table_t actual, amqp_table_t expected);

/* The size according to librabbitmq's encoder. */
size_t encoded_size(const amqp_basic_properties_t *properties);

/* `size` times 'x', and a NUL. The caller frees it. */
char *filler(size_t size);

#endif
