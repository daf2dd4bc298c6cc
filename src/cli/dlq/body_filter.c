#include "cli/dlq/body_filter.h"

#include "cli/dlq/packing.h"
#include "cli/output/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void dlq_doubts_add(dlq_doubts *doubts, const char *why) {
    size_t last = sizeof doubts->causes / sizeof *doubts->causes - 1;
    size_t i = 0;
    while (i < last && doubts->causes[i].why && strcmp(doubts->causes[i].why, why) != 0)
        i++;
    doubts->causes[i].why = why;
    doubts->causes[i].count++;
}

void dlq_doubts_report(const dlq_doubts *doubts, const char *queue, const char *result) {
    for (size_t i = 0; i < sizeof doubts->causes / sizeof *doubts->causes; i++) {
        uint64_t count = doubts->causes[i].count;
        if (count > 0)
            cli_message("warning: %" PRIu64 " %s of '%s' %s %s: %s", count,
                        count == 1 ? "body" : "bodies", queue, count == 1 ? "was" : "were", result,
                        doubts->causes[i].why);
    }
}

int dlq_check_path(const cli_args *args, const char *flag, const char *path) {
    if (*path && *path != '.' && !cli_ends_with(path, ".") && !strstr(path, ".."))
        return CLI_OK;
    return cli_usage_error(args,
                           "--%s '%s': a path is keys with a dot between them, as in customer.id "
                           "or items.0.sku",
                           flag, path);
}

static int add_field(dlq_body_filter *filter, const char *pair) {
    const cli_args *args = filter->args;
    const char *value = strchr(pair, '=');
    if (!value)
        return cli_usage_error(args, "--field takes PATH=VALUE, not '%s'", pair);
    filter->fields =
        cli_must(reallocarray(filter->fields, filter->field_count + 1, sizeof *filter->fields));
    dlq_field_test *field = &filter->fields[filter->field_count++];
    *field = (dlq_field_test){.path = cli_must(strndup(pair, (size_t)(value - pair)))};
    value++;
    /* Most often an unset shell variable. */
    if (!*value)
        return cli_usage_error(args, "--field '%s' has no value: for an empty text, write '%s\"\"'",
                               pair, pair);
    field->value.text = amqp_cstring_bytes(value);
    if (*value == '"') {
        json_t *quoted = field->quoted = json_loads(value, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        if (!quoted)
            return cli_usage_error(
                args, "--field '%s': a value that begins with a quote must be a JSON string", pair);
        field->value =
            (dlq_value){true, {json_string_length(quoted), (void *)json_string_value(quoted)}};
    }
    return dlq_check_path(args, "field", field->path);
}

static int by_path(const void *a, const void *b) {
    return strcmp(((const dlq_field_test *)a)->path, ((const dlq_field_test *)b)->path);
}

int dlq_body_filter_init(dlq_body_filter *filter, const cli_args *args) {
    if (cli_has(args, "body") || cli_has(args, "field"))
        filter->args = args;
    int exit_code = CLI_OK;
    const char *pair = NULL;
    for (size_t i = 0; exit_code == CLI_OK && (pair = cli_text_at(args, "field", i)); i++)
        exit_code = add_field(filter, pair);
    if (filter->field_count > 0)
        qsort(filter->fields, filter->field_count, sizeof *filter->fields, by_path);
    return exit_code;
}

/* The tests of one path. */
typedef struct {
    dlq_field_test *first, *end;
    bool matched;
} alternatives;

static void compare(dlq_value found, void *context) {
    alternatives *tests = context;
    for (dlq_field_test *test = tests->first; test < tests->end; test++) {
        test->exists = true;
        if (dlq_value_equals(found, test->value))
            tests->matched = true;
    }
}

/* It tries every path, to learn which of them exist. */
static bool has_fields(dlq_body_filter *filter, amqp_bytes_t body, const char **doubt) {
    bool all_matched = true;
    for (size_t i = 0; i < filter->field_count && !*doubt;) {
        dlq_field_test *first = &filter->fields[i];
        while (i < filter->field_count && by_path(first, &filter->fields[i]) == 0)
            i++;
        alternatives tests = {first, filter->fields + i, false};
        *doubt = dlq_field_find(body, first->path, compare, &tests);
        if (!tests.matched)
            all_matched = false;
    }
    if (!*doubt)
        filter->judged++;
    return all_matched;
}

static bool has_text(const cli_args *args, amqp_bytes_t body) {
    const char *part = NULL;
    for (size_t i = 0; body.len > 0 && (part = cli_text_at(args, "body", i)); i++)
        if (memmem(body.bytes, body.len, part, strlen(part)))
            return true;
    return !cli_has(args, "body");
}

bool dlq_body_filter_matches(dlq_body_filter *filter, const rmqr_letter *letter) {
    if (!filter->args)
        return true;
    dlq_plain_body body = dlq_plain_body_of(letter);
    const char *doubt = body.problem;
    bool matches =
        !doubt && has_text(filter->args, body.text) && has_fields(filter, body.text, &doubt);
    free(body.unpacked);
    if (doubt)
        dlq_doubts_add(&filter->doubts, doubt);
    return matches && !doubt;
}

void dlq_body_filter_report(const dlq_body_filter *filter, const char *queue) {
    dlq_doubts_report(&filter->doubts, queue, "not selected");
    for (size_t i = 0; filter->judged > 0 && i < filter->field_count; i++) {
        const dlq_field_test *field = &filter->fields[i];
        if (!field->exists && (i == 0 || by_path(field, field - 1) != 0))
            cli_message("warning: no body that was read has a value at '%s'. Write a path as in "
                        "customer.id, items.sku or items.0.sku",
                        field->path);
    }
}

void dlq_body_filter_release(dlq_body_filter *filter) {
    for (size_t i = 0; i < filter->field_count; i++) {
        free(filter->fields[i].path);
        json_decref(filter->fields[i].quoted);
    }
    free(filter->fields);
    *filter = (dlq_body_filter){0};
}
