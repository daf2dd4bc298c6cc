/* Shorthands for the JSON that the management API sends. */
#ifndef CLI_JSON_H
#define CLI_JSON_H

#include "cli/keep.h"

/* Each takes NULL. What is missing or of another type reads as "" or CLI_UNKNOWN. */
enum { CLI_UNKNOWN = -1 };
const char *cli_string_at(const json_t *object, const char *key);
int64_t cli_count_at(const json_t *object, const char *key);
bool cli_string_is(const json_t *object, const char *key, const char *text);
bool cli_array_holds(const json_t *array, const json_t *value);

/* Appends the text, unless it is NULL or the array holds it. */
void cli_array_add_text(json_t *array, const char *text);

/* The array under this key, which is added if it is missing. */
json_t *cli_array_under(json_t *object, const char *key);

/* The item of the array that has this name, or NULL. */
json_t *cli_item_named(const json_t *array, const char *name);

/* Sets each item of the array in `object`, under its name. */
void cli_add_by_name(json_t *object, const json_t *array);

/* Numbers are read as reals. One that does not fit becomes the nearest that does. */
int64_t cli_integer_of(const json_t *number);

#endif
