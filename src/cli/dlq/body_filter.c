#include "cli/dlq/body_filter.h"

#include "cli/dlq/fields.h"
#include "cli/dlq/groups.h"
#include "cli/dlq/packing.h"
#include "cli/keep.h"

#include <stdlib.h>
#include <string.h>

int dlq_check_path(const cli_args *args, const char *flag, const char *path) {
    if (*path && *path != '.' && !cli_ends_with(path, ".") && !strstr(path, ".."))
        return CLI_OK;
    return cli_usage_error(args,
                           "--%s '%s': a path is keys with a dot between them, as in customer.id "
                           "or items.0.sku",
                           flag, path);
}

static int add_field(dlq_body_filter *filter, const cli_args *args, const char *pair) {
    const char *equals = strchr(pair, '=');
    if (!equals)
        return cli_usage_error(args, "--field takes PATH=VALUE, not '%s'", pair);
    const char *value = equals + 1;
    /* Most often an unset shell variable. */
    if (!*value)
        return cli_usage_error(args, "--field '%s' has no value: for an empty text, write '%s\"\"'",
                               pair, pair);
    bool quoted = *value == '"';
    json_t *text = quoted ? json_loads(value, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL)
                          : json_string_nocheck(value);
    if (!text)
        return cli_usage_error(
            args, "--field '%s': a value that begins with a quote must be a JSON string", pair);
    const char *path = cli_keep_text(strndup(pair, (size_t)(equals - pair)));
    if (!json_object_get(filter->paths, path))
        json_object_set_new_nocheck(filter->paths, path, json_array());
    json_array_append_new(json_object_get(filter->paths, path), json_pack("[b, o]", quoted, text));
    return dlq_check_path(args, "field", path);
}

int dlq_body_filter_init(dlq_body_filter *filter, const cli_args *args) {
    if (!cli_has(args, "body") && !cli_has(args, "field"))
        return CLI_OK;
    filter->texts = cli_keep(json_array());
    filter->paths = cli_keep(json_object());
    filter->doubts = cli_keep(json_object());
    const char *value = NULL;
    for (size_t i = 0; (value = cli_text_at(args, "body", i)); i++)
        json_array_append_new(filter->texts, json_string_nocheck(value));
    for (size_t i = 0; (value = cli_text_at(args, "field", i)); i++)
        if (add_field(filter, args, value) != CLI_OK)
            return CLI_USAGE;
    filter->unseen = cli_keep(json_copy(filter->paths));
    return CLI_OK;
}

typedef struct {
    const json_t *wanted;
    bool seen, matched;
} path_test;

static void compare(dlq_value found, void *context) {
    path_test *test = context;
    test->seen = true;
    for (size_t i = 0; i < json_array_size(test->wanted); i++) {
        const json_t *pair = json_array_get(test->wanted, i);
        const json_t *text = json_array_get(pair, 1);
        dlq_value wanted = {json_is_true(json_array_get(pair, 0)),
                            {json_string_length(text), (void *)json_string_value(text)}};
        if (dlq_value_equals(found, wanted))
            test->matched = true;
    }
}

/* It tries every path, to learn which of them exist. */
static bool has_fields(dlq_body_filter *filter, amqp_bytes_t body, const char **doubt) {
    bool all_matched = true;
    const char *path;
    json_t *wanted;
    json_object_foreach(filter->paths, path, wanted) {
        path_test test = {.wanted = wanted};
        *doubt = dlq_field_find(body, path, compare, &test);
        if (test.seen)
            json_object_del(filter->unseen, path);
        if (*doubt)
            return false;
        all_matched = all_matched && test.matched;
    }
    filter->has_judged = true;
    return all_matched;
}

static bool has_text(const json_t *texts, amqp_bytes_t body) {
    for (size_t i = 0; body.len > 0 && i < json_array_size(texts); i++) {
        const char *part = json_string_value(json_array_get(texts, i));
        if (memmem(body.bytes, body.len, part, strlen(part)))
            return true;
    }
    return json_array_size(texts) == 0;
}

bool dlq_body_filter_matches(dlq_body_filter *filter, const rmqr_letter *letter) {
    if (!filter->texts)
        return true;
    dlq_plain_body body = dlq_plain_body_of(letter);
    const char *doubt = body.problem;
    bool matches =
        !doubt && has_text(filter->texts, body.text) && has_fields(filter, body.text, &doubt);
    free(body.unpacked);
    if (doubt)
        dlq_count_up(filter->doubts, doubt, 1);
    return matches;
}

void dlq_report_doubts(json_t *doubts, const char *queue, const char *result) {
    const char *why;
    json_t *count;
    json_object_foreach(doubts, why, count) {
        bool one = json_integer_value(count) == 1;
        cli_message("warning: %" JSON_INTEGER_FORMAT " %s of '%s' %s %s: %s",
                    json_integer_value(count), one ? "body" : "bodies", queue, one ? "was" : "were",
                    result, why);
    }
    json_object_clear(doubts);
}

void dlq_body_filter_report(dlq_body_filter *filter, const char *queue) {
    dlq_report_doubts(filter->doubts, queue, "not selected");
    const char *path;
    json_t *wanted;
    json_object_foreach(filter->unseen, path, wanted) {
        if (filter->has_judged)
            cli_message("warning: no body that was read has a value at '%s'. Write a path as in "
                        "customer.id, items.sku or items.0.sku",
                        path);
    }
}
