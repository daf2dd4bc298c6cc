#include "cli/run/variables.h"

#include "cli/export/format.h"
#include "cli/output/output.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HEADER_PREFIX "RMQRETRY_HEADER_"

/*
 * Linux promises 128 KiB for arguments and environment together. A message that passed that could
 * never be given to the program, and would hold up its queue.
 */
enum { MAX_HEADER_BYTES = 16384, HEADERS_BUDGET = 65536, MAX_NESTING = 32 };
enum { NAME_SIZE = sizeof HEADER_PREFIX + UINT8_MAX };

/* Takes `variable`. */
static void append(run_variables *all, char *variable) {
    all->list = cli_must(reallocarray(all->list, all->count + 2, sizeof *all->list));
    all->list[all->count++] = cli_must(variable);
    all->list[all->count] = NULL;
}

static bool is_set(const run_variables *all, size_t among_first, const char *variable) {
    for (size_t i = 0; i < among_first; i++)
        if (strncmp(all->list[i], variable, strcspn(variable, "=") + 1) == 0)
            return true;
    return false;
}

/* A variable cannot hold a NUL, and cutting there would make different ids look the same. */
static char *variable_of(const char *name, amqp_bytes_t value) {
    char *variable = cli_must(malloc(strlen(name) + 2 + 4 * value.len));
    char *end = stpcpy(stpcpy(variable, name), "=");
    const char *bytes = value.bytes;
    for (size_t i = 0; i < value.len; i++)
        end = bytes[i] ? mempcpy(end, &bytes[i], 1) : stpcpy(end, "\\x00");
    *end = '\0';
    return variable;
}

static void add_number(run_variables *all, const char *name, uint64_t value) {
    append(all, cli_format("%s=%" PRIu64, name, value));
}

static json_t *json_of(const amqp_field_value_t *field, int depth);

static json_t *json_of_list(const amqp_field_value_t *field, int depth) {
    bool table = field->kind == AMQP_FIELD_KIND_TABLE;
    json_t *list = table ? json_object() : json_array();
    int count = table ? field->value.table.num_entries : field->value.array.num_entries;
    for (int i = 0; i < count; i++) {
        if (!table) {
            json_array_append_new(list, json_of(&field->value.array.entries[i], depth + 1));
            continue;
        }
        const amqp_table_entry_t *entry = &field->value.table.entries[i];
        json_t *key = cli_json_string(entry->key);
        json_object_set_new(list, json_string_value(key), json_of(&entry->value, depth + 1));
        json_decref(key);
    }
    return list;
}

/* JSON has no infinity and no NaN. */
static json_t *json_of_real(double number) {
    json_t *real = json_real(number);
    return real ? real : json_null();
}

/* Unlike an export, it has plain values, and gives up exactness for that. */
static json_t *json_of(const amqp_field_value_t *field, int depth) {
    switch (field->kind) {
    case AMQP_FIELD_KIND_I64:
        return json_integer(field->value.i64);
    case AMQP_FIELD_KIND_U64:
    case AMQP_FIELD_KIND_TIMESTAMP:
        return field->value.u64 > INT64_MAX ? json_real((double)field->value.u64)
                                            : json_integer(field->value.i64);
    case AMQP_FIELD_KIND_F32:
        return json_of_real(field->value.f32);
    case AMQP_FIELD_KIND_F64:
        return json_of_real(field->value.f64);
    case AMQP_FIELD_KIND_DECIMAL: {
        char text[32];
        snprintf(text, sizeof text, "%" PRId32 "e-%d", (int32_t)field->value.decimal.value,
                 field->value.decimal.decimals);
        return json_of_real(strtod(text, NULL));
    }
    case AMQP_FIELD_KIND_UTF8:
    case AMQP_FIELD_KIND_BYTES:
        return cli_json_string(field->value.bytes);
    case AMQP_FIELD_KIND_TABLE:
    case AMQP_FIELD_KIND_ARRAY:
        return depth < MAX_NESTING ? json_of_list(field, depth) : json_null();
    default:
        return dlq_value_to_json(field);
    }
}

/* The prefix, and the key in capitals with '_' for all but letters and digits. */
static void write_name(char name[NAME_SIZE], const char *prefix, amqp_bytes_t key) {
    char *end = stpcpy(name, prefix);
    for (size_t i = 0; i < key.len && i < UINT8_MAX; i++) {
        unsigned char byte = ((const unsigned char *)key.bytes)[i];
        *end++ = (char)(isascii(byte) && isalnum(byte) ? toupper(byte) : '_');
    }
    *end = '\0';
}

/* Text stays as it is, and any other value is written as JSON. */
static char *header_variable(const amqp_table_entry_t *header) {
    char name[NAME_SIZE];
    write_name(name, HEADER_PREFIX, header->key);
    const amqp_field_value_t *value = &header->value;
    if (value->kind == AMQP_FIELD_KIND_UTF8 || value->kind == AMQP_FIELD_KIND_BYTES)
        return variable_of(name, value->value.bytes);
    json_t *json = json_of(value, 0);
    char *text =
        cli_must(json_dumps(json, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)));
    char *variable = variable_of(name, amqp_cstring_bytes(text));
    free(text);
    json_decref(json);
    return variable;
}

/* A header that does not fit is left out whole, since part of a value would pass for all of it. */
static void add_headers(run_variables *all, amqp_table_t headers) {
    size_t room = HEADERS_BUDGET;
    uint64_t omitted = 0;
    for (int i = 0; i < headers.num_entries; i++) {
        char *variable = header_variable(&headers.entries[i]);
        size_t size = strlen(variable) + 1 + sizeof variable;
        if (size <= MAX_HEADER_BYTES && size <= room && !is_set(all, all->count, variable)) {
            room -= size;
            append(all, variable);
        } else {
            omitted++;
            free(variable);
        }
    }
    add_number(all, "RMQRETRY_OMITTED_HEADERS", omitted);
}

/* One that the message lacks is empty. */
static void add_properties(run_variables *all, const amqp_basic_properties_t *properties) {
    for (const dlq_property *property = dlq_properties; property->name; property++) {
        char name[NAME_SIZE];
        write_name(name, "RMQRETRY_", amqp_cstring_bytes(property->name));
        amqp_field_value_t field = {0};
        memcpy(&field.value, (const char *)properties + property->offset, property->size);
        if (property->flag == AMQP_BASIC_CLUSTER_ID_FLAG) /* which AMQP 0-9-1 has withdrawn */
            continue;
        if (!(properties->_flags & property->flag))
            append(all, variable_of(name, amqp_empty_bytes));
        else if (property->kind == AMQP_FIELD_KIND_UTF8)
            append(all, variable_of(name, field.value.bytes));
        else
            add_number(all, name,
                       property->kind == AMQP_FIELD_KIND_U8 ? field.value.u8 : field.value.u64);
    }
    add_headers(all, properties->_flags & AMQP_BASIC_HEADERS_FLAG ? properties->headers
                                                                  : amqp_empty_table);
}

/* Not the broker's password, and nothing that would pass for a header of this message. */
static bool is_withheld(const char *variable) {
    static const char *const starts[] = {"RMQRETRY_URL=", "RMQRETRY_API=", HEADER_PREFIX};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++)
        if (strncmp(variable, starts[i], strlen(starts[i])) == 0)
            return true;
    return false;
}

run_variables run_variables_new(const char *queue, const rmqr_message *message) {
    run_variables all = {0};
    uint64_t attempt = (uint64_t)rmqr_message_attempt(message);
    append(&all, variable_of("RMQRETRY_QUEUE", amqp_cstring_bytes(queue)));
    add_number(&all, "RMQRETRY_ATTEMPT", attempt);
    add_number(&all, "RMQRETRY_RETRY_COUNT", attempt - 1);
    add_number(&all, "RMQRETRY_LAST_ATTEMPT", rmqr_message_is_last_attempt(message));
    add_number(&all, "RMQRETRY_REPLAYED", rmqr_message_is_replayed(message));
    append(&all, variable_of("RMQRETRY_EXCHANGE", rmqr_message_exchange(message)));
    append(&all, variable_of("RMQRETRY_ROUTING_KEY", rmqr_message_routing_key(message)));
    add_properties(&all, rmqr_message_properties(message));
    size_t ours = all.count;
    for (char **variable = environ; *variable; variable++)
        if (!is_withheld(*variable) && !is_set(&all, ours, *variable))
            append(&all, strdup(*variable));
    return all;
}

void run_variables_free(run_variables *all) {
    for (size_t i = 0; i < all->count; i++)
        free(all->list[i]);
    free(all->list);
}
