/* What an --edit command can do to JSON by a slip. The replay would then destroy the only copy. */
#include "cli/dlq/edit.h"
#include "cli/dlq/fields.h"
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>

/* `numbers` maps the text of each number that a double may have rounded to that double. */
static void note_if_large(dlq_value value, void *numbers) {
    char *text = cli_must(strndup(value.text.bytes, value.text.len));
    double nearest = strtod(text, NULL);
    if (nearest <= -0x1p53 || nearest >= 0x1p53)
        json_object_set_new(numbers, text, json_sprintf("%a", nearest));
    free(text);
}

/*
 * jq 1.6 and JavaScript round every integer above 2^53, and those are mostly ids. A change that
 * gives another double is taken to be meant.
 */
static char *find_rounded(json_t *before, json_t *after) {
    json_t *by_double = json_object();
    const char *text;
    json_t *nearest;
    json_object_foreach(after, text, nearest) {
        json_object_set_new(by_double, json_string_value(nearest), json_string(text));
    }
    char *damage = NULL;
    json_object_foreach(before, text, nearest) {
        const char *now = json_string_value(json_object_get(by_double, json_string_value(nearest)));
        bool is_lost_integer = !strpbrk(text, ".eE") && !json_object_get(after, text);
        if (!damage && now && is_lost_integer &&
            !dlq_numbers_equal(amqp_cstring_bytes(text), amqp_cstring_bytes(now)))
            damage =
                cli_format("rounded %.40s, as jq 1.6 does: edit these as text, with sed", text);
    }
    json_decref(by_double);
    return damage;
}

/* A pipeline that breaks half-way still exits with 0, and so does jq when it prints just null. */
char *dlq_find_damage(amqp_bytes_t before, amqp_bytes_t after) {
    json_t *old_numbers = json_object();
    json_t *new_numbers = json_object();
    bool was_document = dlq_each_number(before, note_if_large, old_numbers) == DLQ_JSON_DOCUMENT;
    dlq_shape shape = dlq_each_number(after, note_if_large, new_numbers);
    char *damage = NULL;
    if (was_document && shape == DLQ_JSON_BROKEN)
        damage = cli_format("turned JSON into broken JSON");
    else if (was_document && shape == DLQ_JSON_SCALAR)
        damage = cli_format("printed a single value, not the whole body");
    else
        damage = find_rounded(old_numbers, new_numbers);
    json_decref(old_numbers);
    json_decref(new_numbers);
    return damage;
}
