#include "cli/dlq/rounding.h"

#include "cli/dlq/fields.h"
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    /* The large numbers after the edit: a set of their texts, and a text for each double. */
    json_t *texts, *by_double;
    char *rounded;
} comparison;

typedef struct {
    char *text; /* NULL for a number that a double holds exactly if it is whole */
    char as_double[32];
} large_number;

static large_number read_large(dlq_value value) {
    large_number number = {.text = cli_must(strndup(value.text.bytes, value.text.len))};
    double nearest = strtod(number.text, NULL);
    if (nearest > -0x1p53 && nearest < 0x1p53) {
        free(number.text);
        return (large_number){0};
    }
    snprintf(number.as_double, sizeof number.as_double, "%a", nearest);
    return number;
}

static void note_after(dlq_value value, void *context) {
    comparison *numbers = context;
    large_number number = read_large(value);
    if (!number.text)
        return;
    json_object_set_new(numbers->texts, number.text, json_null());
    json_object_set_new(numbers->by_double, number.as_double, json_string(number.text));
    free(number.text);
}

static bool was_rounded(const comparison *numbers, dlq_value value, const large_number *number) {
    if (!number->text || strpbrk(number->text, ".eE") ||
        json_object_get(numbers->texts, number->text))
        return false;
    const char *near = json_string_value(json_object_get(numbers->by_double, number->as_double));
    return near && !dlq_value_equals(value, (dlq_value){false, amqp_cstring_bytes(near)});
}

static void check_before(dlq_value value, void *context) {
    comparison *numbers = context;
    large_number number = read_large(value);
    if (!numbers->rounded && was_rounded(numbers, value, &number))
        numbers->rounded = number.text;
    else
        free(number.text);
}

char *dlq_find_rounded(amqp_bytes_t before, amqp_bytes_t after) {
    comparison numbers = {json_object(), json_object(), NULL};
    dlq_each_number(after, note_after, &numbers);
    if (json_object_size(numbers.texts) > 0)
        dlq_each_number(before, check_before, &numbers);
    json_decref(numbers.texts);
    json_decref(numbers.by_double);
    return numbers.rounded;
}
