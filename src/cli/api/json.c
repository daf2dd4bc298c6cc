#include "cli/api/json.h"

#include <string.h>

const char *cli_string_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

bool cli_string_is(const json_t *object, const char *key, const char *text) {
    return strcmp(cli_string_at(object, key), text) == 0;
}

bool cli_array_holds(const json_t *array, const json_t *value) {
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_equal(json_array_get(array, i), value))
            return true;
    return false;
}

void cli_array_add_text(json_t *array, const char *text) {
    json_t *item = cli_json_text(text);
    if (text && !cli_array_holds(array, item))
        json_array_append(array, item);
    json_decref(item);
}

json_t *cli_array_under(json_t *object, const char *key) {
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_array());
    return json_object_get(object, key);
}

json_t *cli_item_named(const json_t *array, const char *name) {
    for (size_t i = 0; i < json_array_size(array); i++)
        if (cli_string_is(json_array_get(array, i), "name", name))
            return json_array_get(array, i);
    return NULL;
}

void cli_add_by_name(json_t *object, const json_t *array) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        json_t *item = json_array_get(array, i);
        json_object_set(object, cli_string_at(item, "name"), item);
    }
}

int64_t cli_integer_of(const json_t *number) {
    double real = json_number_value(number);
    if (real >= 0x1p63)
        return INT64_MAX;
    return real < -0x1p63 ? INT64_MIN : (int64_t)real;
}

int64_t cli_count_at(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    double number = json_number_value(value);
    return json_is_number(value) && number >= 0 && number < 0x1p62 ? (int64_t)number : CLI_UNKNOWN;
}
