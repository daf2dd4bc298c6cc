#include "cli/export/format.h"

#include "cli/output/output.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* A larger JSON number may already have been rounded by jq, or by our own parser. */
#define MAX_EXACT ((INT64_C(1) << 53) - 1)

typedef struct {
    amqp_pool_t *pool;
    rmqr_error *error;
    char path[160]; /* to the value at hand, as jq writes it; a very deep one is cut */
} decoder;

bool dlq_refuse(rmqr_error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = cli_vformat(format, arguments); /* an argument may be the error's own text */
    va_end(arguments);
    error->status = RMQR_E_INVALID;
    snprintf(error->text, sizeof error->text, "%s", text);
    free(text);
    return false;
}

/* Moves the path to a key of the object whose own path ends at `base`, and gives its value. */
static json_t *member(decoder *d, size_t base, json_t *object, const char *key) {
    snprintf(d->path + base, sizeof d->path - base, ".%s", key);
    return json_object_get(object, key);
}

/* jq and most serializers write null for what is absent. */
static json_t *optional(decoder *d, json_t *object, const char *key) {
    json_t *value = member(d, 0, object, key);
    return json_is_null(value) ? NULL : value;
}

static void *allocate(decoder *d, size_t size) {
    return cli_must(amqp_pool_alloc(d->pool, size + 1));
}

static bool has_only(decoder *d, json_t *object, const char *const *keys) {
    if (!json_is_object(object))
        return dlq_refuse(d->error, "expected an object with \"%s\"", keys[0]);
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        const char *const *known = keys;
        while (*known && strcmp(*known, key) != 0)
            known++;
        if (!*known && !json_is_null(value))
            return dlq_refuse(d->error, "unknown key \"%.60s\"", key);
    }
    return true;
}

/* NULL unless it is a string without a NUL. */
static const char *plain_string(json_t *json) {
    const char *text = json_string_value(json);
    return text && strlen(text) == json_string_length(json) ? text : NULL;
}

static bool decode_base64(decoder *d, const char *text, amqp_bytes_t *bytes) {
    /* OpenSSL would take a '-' for the end of the data, and drop the rest without a word. */
    size_t length = strlen(text);
    unsigned char *out = allocate(d, length);
    EVP_ENCODE_CTX *context = cli_must(EVP_ENCODE_CTX_new());
    int most = 0;
    int rest = 0;
    EVP_DecodeInit(context);
    bool valid = !strchr(text, '-') &&
                 EVP_DecodeUpdate(context, out, &most, (const void *)text, (int)length) >= 0 &&
                 EVP_DecodeFinal(context, out + most, &rest) >= 0;
    EVP_ENCODE_CTX_free(context);
    *bytes = (amqp_bytes_t){(size_t)most + (size_t)rest, out};
    out[bytes->len] = '\0';
    return valid || dlq_refuse(d->error, "not valid base64 (the standard alphabet, padded with =)");
}

/* A NUL follows them. */
static bool decode_bytes(decoder *d, json_t *json, amqp_bytes_t *bytes) {
    if (json_is_string(json)) {
        *bytes = (amqp_bytes_t){json_string_length(json), (void *)json_string_value(json)};
        return true;
    }
    if (!json)
        return dlq_refuse(d->error, "missing");
    const char *base64 = plain_string(json_object_get(json, "base64"));
    if (base64 && json_object_size(json) == 1)
        return decode_base64(d, base64, bytes);
    return dlq_refuse(d->error, "expected a string or {\"base64\": \"...\"}%s",
                      json_is_object(json) || json_is_array(json)
                          ? "; to send JSON, put it in a string, as jq's tojson does"
                          : "");
}

static bool decode_name(decoder *d, json_t *json, amqp_bytes_t *name) {
    return decode_bytes(d, json, name) &&
           (name->len <= UINT8_MAX ||
            dlq_refuse(d->error, "longer than AMQP's limit of 255 bytes"));
}

static bool is_whole(json_t *json, int64_t min, int64_t max) {
    double real = json_number_value(json);
    return json_is_number(json) && real >= (double)min && real <= (double)max &&
           real == (double)(int64_t)real;
}

static bool decode_whole(decoder *d, json_t *json, int64_t min, int64_t max, int64_t *whole) {
    if (!is_whole(json, min, max))
        return dlq_refuse(d->error, "expected a whole number from %" PRId64 " to %" PRId64, min,
                          max);
    *whole = (int64_t)json_number_value(json);
    return true;
}

static bool decode_64_bits(decoder *d, json_t *json, bool is_signed, uint64_t *bits) {
    if (is_whole(json, is_signed ? -MAX_EXACT : 0, MAX_EXACT)) {
        *bits = (uint64_t)(int64_t)json_number_value(json);
        return true;
    }
    const char *text = plain_string(json);
    if (text && isdigit((unsigned char)text[is_signed && *text == '-'])) {
        char *end;
        errno = 0;
        *bits = is_signed ? (uint64_t)strtoll(text, &end, 10) : strtoull(text, &end, 10);
        if (errno == 0 && !*end)
            return true;
    }
    return dlq_refuse(d->error, "expected %s 64-bit integer in a string, such as \"42\"",
                      is_signed ? "a signed" : "an unsigned");
}

static bool decode_decimal(decoder *d, json_t *json, amqp_decimal_t *decimal) {
    size_t base = strlen(d->path);
    int64_t unscaled = 0;
    int64_t scale = 0;
    bool valid = has_only(d, json, KEYS("unscaled", "scale")) &&
                 decode_whole(d, member(d, base, json, "unscaled"), 0, UINT32_MAX, &unscaled) &&
                 decode_whole(d, member(d, base, json, "scale"), 0, UINT8_MAX, &scale);
    *decimal = (amqp_decimal_t){(uint8_t)scale, (uint32_t)unscaled};
    return valid;
}

static bool decode_list(decoder *d, json_t *json, amqp_field_value_t *list);

/* `field->kind` is set. */
static bool decode_value(decoder *d, json_t *json, amqp_field_value_t *field) {
    switch (field->kind) {
    case AMQP_FIELD_KIND_UTF8:
    case AMQP_FIELD_KIND_BYTES:
        return decode_bytes(d, json, &field->value.bytes);
    case AMQP_FIELD_KIND_BOOLEAN:
        field->value.boolean = json_is_true(json);
        return json_is_boolean(json) || dlq_refuse(d->error, "expected true or false");
    case AMQP_FIELD_KIND_I64:
    case AMQP_FIELD_KIND_U64:
    case AMQP_FIELD_KIND_TIMESTAMP:
        return decode_64_bits(d, json, field->kind == AMQP_FIELD_KIND_I64, &field->value.u64);
    case AMQP_FIELD_KIND_F32:
        field->value.f32 = (float)json_number_value(json);
        return (json_is_number(json) && isfinite(field->value.f32)) ||
               dlq_refuse(d->error, "expected a number that fits a float");
    case AMQP_FIELD_KIND_F64:
        field->value.f64 = json_number_value(json);
        return json_is_number(json) || dlq_refuse(d->error, "expected a number");
    case AMQP_FIELD_KIND_DECIMAL:
        return decode_decimal(d, json, &field->value.decimal);
    case AMQP_FIELD_KIND_ARRAY:
    case AMQP_FIELD_KIND_TABLE:
        return decode_list(d, json, field);
    case AMQP_FIELD_KIND_VOID:
        return json_is_null(json) || dlq_refuse(d->error, "expected null");
    default:
        break;
    }
    const dlq_field_type *type = dlq_field_types;
    while (type->kind != field->kind)
        type++;
    int64_t whole = 0;
    bool valid = decode_whole(d, json, type->min, type->max, &whole);
    /* A signed member shares its bits with the unsigned one. */
    if (type->max <= UINT8_MAX)
        field->value.u8 = (uint8_t)whole;
    else if (type->max <= UINT16_MAX)
        field->value.u16 = (uint16_t)whole;
    else
        field->value.u32 = (uint32_t)whole;
    return valid;
}

/* `key` is NULL for an item of an array. */
static bool decode_field(decoder *d, json_t *json, amqp_bytes_t *key, amqp_field_value_t *field) {
    size_t base = strlen(d->path);
    if (!has_only(d, json, key ? KEYS("key", "type", "value") : KEYS("type", "value")) ||
        (key && !decode_name(d, member(d, base, json, "key"), key)))
        return false;
    const char *name = plain_string(member(d, base, json, "type"));
    for (const dlq_field_type *type = dlq_field_types; name && type->name; type++) {
        if (strcmp(type->name, name) == 0) {
            *field = (amqp_field_value_t){.kind = type->kind};
            return decode_value(d, member(d, base, json, "value"), field);
        }
    }
    return dlq_refuse(d->error,
                      "expected string, bytes, bool, int8 to int64, uint8 to uint64, timestamp, "
                      "float, double, decimal, array, table or void");
}

static bool decode_list(decoder *d, json_t *json, amqp_field_value_t *list) {
    bool is_table = list->kind == AMQP_FIELD_KIND_TABLE;
    if (!json_is_array(json))
        return dlq_refuse(d->error,
                          "expected a list such as [{%s\"type\": \"string\", \"value\": \"...\"}]",
                          is_table ? "\"key\": \"...\", " : "");
    size_t count = json_array_size(json);
    void *memory =
        allocate(d, count * (is_table ? sizeof(amqp_table_entry_t) : sizeof(amqp_field_value_t)));
    amqp_table_entry_t *entries = memory;
    amqp_field_value_t *items = memory;
    if (is_table)
        list->value.table = (amqp_table_t){(int)count, entries};
    else
        list->value.array = (amqp_array_t){(int)count, items};
    size_t base = strlen(d->path);
    for (size_t i = 0; i < count; i++) {
        snprintf(d->path + base, sizeof d->path - base, "[%zu]", i);
        amqp_table_entry_t entry = {0};
        if (!decode_field(d, json_array_get(json, i), is_table ? &entry.key : NULL, &entry.value))
            return false;
        if (is_table)
            entries[i] = entry;
        else
            items[i] = entry.value;
    }
    return true;
}

static bool decode_properties(decoder *d, json_t *json, amqp_basic_properties_t *properties) {
    if (!json_is_object(json))
        return dlq_refuse(d->error, "expected an object");
    size_t base = strlen(d->path);
    const char *name;
    json_t *value;
    json_object_foreach(json, name, value) {
        const dlq_property *property = dlq_properties;
        while (property->name && strcmp(property->name, name) != 0)
            property++;
        if (json_is_null(member(d, base, json, name)))
            continue;
        if (!property->name)
            return dlq_refuse(d->error, "unknown property");
        amqp_field_value_t field = {.kind = property->kind};
        if (field.kind == AMQP_FIELD_KIND_UTF8 ? !decode_name(d, value, &field.value.bytes)
                                               : !decode_value(d, value, &field))
            return false;
        memcpy((char *)properties + property->offset, &field.value, property->size);
        properties->_flags |= property->flag;
    }
    return true;
}

static bool decode_queue(decoder *d, json_t *json, const char **queue) {
    amqp_bytes_t name = {0, ""};
    if (!decode_name(d, json, &name))
        return false;
    *queue = name.bytes;
    return strlen(*queue) == name.len || dlq_refuse(d->error, "holds a NUL");
}

static bool check_version(decoder *d, json_t *version) {
    if (!version)
        return dlq_refuse(d->error,
                          "no \"format\" key, so this is not what `rmqretry export` writes");
    if (is_whole(version, DLQ_FORMAT_VERSION + 1, MAX_EXACT))
        return dlq_refuse(d->error,
                          "format %.0f is newer than this rmqretry, which reads format %d: upgrade",
                          json_number_value(version), DLQ_FORMAT_VERSION);
    return is_whole(version, 1, DLQ_FORMAT_VERSION) ||
           dlq_refuse(d->error, ".format: expected the number %d", DLQ_FORMAT_VERSION);
}

static bool decode_headers(decoder *d, json_t *json, amqp_basic_properties_t *properties) {
    amqp_field_value_t headers = {.kind = AMQP_FIELD_KIND_TABLE};
    bool valid = decode_list(d, json, &headers);
    properties->headers = headers.value.table;
    properties->_flags |= AMQP_BASIC_HEADERS_FLAG;
    return valid;
}

static bool decode_record(decoder *d, json_t *object, dlq_record *record) {
    if (!check_version(d, json_object_get(object, "format")) ||
        !has_only(d, object,
                  KEYS("format", "queue", "body", "properties", "headers", "id", "class", "reason",
                       "retry_count", "replay_count", "failed_at", "history")) ||
        !decode_bytes(d, member(d, 0, object, "body"), &record->body))
        return false;
    json_t *json = optional(d, object, "queue");
    if (json && !decode_queue(d, json, &record->queue))
        return false;
    json = optional(d, object, "properties");
    if (json && !decode_properties(d, json, &record->properties))
        return false;
    json = optional(d, object, "headers");
    return !json || decode_headers(d, json, &record->properties);
}

bool dlq_record_from_json(json_t *object, amqp_pool_t *pool, dlq_record *record,
                          rmqr_error *error) {
    decoder d = {.pool = pool, .error = error};
    *record = (dlq_record){.queue = ""};
    return decode_record(&d, object, record) ||
           dlq_refuse(error, "%s%s%s", d.path, *d.path ? ": " : "", error->text);
}
