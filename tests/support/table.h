/* Building and reading AMQP tables: message headers and queue arguments. */
#ifndef SUPPORT_TABLE_H
#define SUPPORT_TABLE_H

#if __has_include(<rabbitmq-c/amqp.h>)
#include <rabbitmq-c/amqp.h>
#else
#include <amqp.h>
#endif

#include <stdbool.h>
#include <stdint.h>

/* A table that lives to the end of the enclosing block, as in
 * TABLE(entry_int("x-max-length", 5), entry_text("x-overflow", "reject-publish")). */
#define TABLE(...)                                                                                 \
    ((amqp_table_t){                                                                               \
        (int)(sizeof((amqp_table_entry_t[]){__VA_ARGS__}) / sizeof(amqp_table_entry_t)),           \
        (amqp_table_entry_t[]){__VA_ARGS__}})

/* Entries borrow their strings. entry_int makes an int32. */
amqp_table_entry_t entry_text(const char *key, const char *value);
amqp_table_entry_t entry_int(const char *key, int32_t value);
amqp_table_entry_t entry_bool(const char *key, bool value);
amqp_table_entry_t entry_value(const char *key, amqp_field_value_t value);

/* The first value under the key, or NULL. */
const amqp_field_value_t *table_find(amqp_table_t table, const char *key);

/* These fail the test if the key is missing or has another type. Any integer width will do. */
int64_t table_int(amqp_table_t table, const char *key);
bool table_bool(amqp_table_t table, const char *key);
amqp_bytes_t table_bytes(amqp_table_t table, const char *key);

bool bytes_are(amqp_bytes_t bytes, const char *text);
bool bytes_contain(amqp_bytes_t bytes, const char *text);

#endif
