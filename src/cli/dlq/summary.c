/* rmqretry summary. */
#include "cli/dlq/packing.h"
#include "cli/dlq/print.h"
#include "cli/output/output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { TABLE_ROWS = 50, LONGEST_VALUE = 1000 };

/* Rows of --group-by that are no value. A value that begins so is put in quotes. */
#define NO_VALUE "(no value)"
#define UNREADABLE "(unreadable)"

/* What one DLQ holds. */
typedef struct {
    const char *dlq;
    const char *path; /* of --group-by, or NULL */
    dlq_groups groups;
    dlq_doubts doubts;
    rmqr_scan_totals totals;
} census;

static bool needs_quotes(dlq_value value) {
    const unsigned char *text = value.text.bytes;
    size_t length = value.text.len;
    for (size_t i = 0; i < length; i++)
        if (text[i] < ' ')
            return true;
    return length == 0 || strchr("\"( ", text[0]) || text[length - 1] == ' ';
}

/* Notes the value as --field takes it. `values` is a JSON object, which serves as a set. */
static void note_value(dlq_value value, void *values) {
    bool cut = value.text.len > LONGEST_VALUE;
    if (cut)
        value.text.len = LONGEST_VALUE;
    json_t *string = cli_json_string(value.text);
    char *quoted = needs_quotes(value) ? cli_must(json_dumps(string, JSON_ENCODE_ANY)) : NULL;
    char *label = cli_format("%s%s", quoted ? quoted : json_string_value(string), cut ? "..." : "");
    if (json_object_size(values) < DLQ_MAX_GROUPS)
        json_object_set_new(values, label, json_null());
    free(label);
    free(quoted);
    json_decref(string);
}

static bool count_values(const rmqr_letter *letter, census *count) {
    json_t *values = json_object();
    dlq_plain_body body = dlq_plain_body_of(letter);
    const char *doubt =
        body.problem ? body.problem : dlq_field_find(body.text, count->path, note_value, values);
    free(body.unpacked);
    if (doubt) {
        dlq_doubts_add(&count->doubts, doubt);
        json_object_clear(values);
    }
    if (json_object_size(values) == 0)
        json_object_set_new(values, doubt ? UNREADABLE : NO_VALUE, json_null());
    for (void *at = json_object_iter(values); at; at = json_object_iter_next(values, at))
        if (!dlq_groups_add_value(&count->groups, json_object_iter_key(at), letter->failed_at_ms))
            cli_must(NULL);
    json_decref(values);
    return true;
}

static bool count_letter(const rmqr_letter *letter, void *context) {
    census *count = context;
    return count->path ? count_values(letter, count) : dlq_count_letter(letter, &count->groups);
}

/* `args` has the DLQ as its first operand. */
static int take_census(const cli_args *args, census *count) {
    *count = (census){.dlq = args->operands[0], .path = cli_text(args, "group-by")};
    dlq_scan scan = {
        .args = args, .on_letter = count_letter, .context = count, .progress = "Counted"};
    int exit_code = dlq_scan_look(&scan);
    count->totals = scan.totals;
    dlq_groups_keep(&count->groups, exit_code == CLI_OK ? DLQ_MAX_GROUPS : 0);
    if (exit_code == CLI_OK) {
        dlq_doubts_report(&count->doubts, count->dlq, "counted as " UNREADABLE);
        dlq_note_if_none(&scan);
    }
    return exit_code;
}

/* For each reason or value, an array of its counts in each of the DLQs. */
static json_t *count_across(const census *counts, size_t dlqs) {
    json_t *across = json_object();
    for (size_t d = 0; d < dlqs; d++) {
        for (size_t i = 0; i < counts[d].groups.count; i++) {
            const dlq_group *group = counts[d].groups.list[i];
            if (!*group->pattern || (counts[d].path && *group->pattern == '('))
                continue;
            if (!json_object_get(across, group->pattern))
                json_object_set_new_nocheck(across, group->pattern, json_array());
            json_t *row = json_object_get(across, group->pattern);
            while (json_array_size(row) <= d)
                json_array_append_new(row, json_integer(0));
            json_t *cell = json_array_get(row, d);
            json_integer_set(cell, json_integer_value(cell) + (json_int_t)group->tally.count);
        }
    }
    return across;
}

static json_int_t count_in(const json_t *row, size_t dlq) {
    return json_integer_value(json_array_get(row, dlq));
}

/* The last row, for all others, has no texts. */
static void print_group_json(const census *counts, size_t dlq, const dlq_group *group,
                             const json_t *across) {
    const char *queue = group->queue && *group->queue ? group->queue : NULL;
    json_t *object = json_pack("{s:I}", "count", (json_int_t)group->tally.count);
    json_object_update_new(object, counts[dlq].path
                                       ? json_pack("{s:s?}", "value", group->pattern)
                                       : json_pack("{s:s?, s:s?, s:s?, s:s?}", "queue", queue,
                                                   "class", group->failure_class, "reason",
                                                   group->varied ? group->pattern : group->example,
                                                   "example", group->example));
    json_t *others = json_array();
    const json_t *row = group->pattern ? json_object_get(across, group->pattern) : NULL;
    for (size_t d = 0; d < json_array_size(row); d++)
        if (d != dlq && count_in(row, d) > 0)
            json_array_append_new(others, cli_json_text(counts[d].dlq));
    json_object_update_new(object, json_pack("{s:o, s:o, s:o, s:o}", "oldest",
                                             dlq_time_json(group->tally.oldest_ms), "newest",
                                             dlq_time_json(group->tally.newest_ms), "dlq",
                                             cli_json_text(counts[dlq].dlq), "also_in", others));
    cli_print_json(stdout, object);
}

static void print_json(const census *counts, size_t dlqs, const json_t *across) {
    for (size_t d = 0; d < dlqs; d++) {
        const dlq_groups *groups = &counts[d].groups;
        for (size_t i = 0; i < groups->count; i++)
            print_group_json(counts, d, groups->list[i], across);
        if (groups->other.count)
            print_group_json(counts, d, &(dlq_group){.tally = groups->other}, across);
    }
}

static void add_value_row(cli_table *table, const char *value, dlq_tally tally) {
    cli_table_format(table, "%" PRIu64, tally.count);
    dlq_table_text(table, dlq_format_time(tally.oldest_ms).text);
    dlq_table_text(table, dlq_format_time(tally.newest_ms).text);
    cli_table_bytes(table, amqp_cstring_bytes(value));
}

static void print_values(dlq_groups *groups) {
    static const cli_column columns[] = {
        {"COUNT", true, 0}, {"OLDEST", false, 0}, {"NEWEST", false, 0}, {"VALUE", false, 160}};
    cli_table *table = cli_table_new(columns, sizeof columns / sizeof *columns);
    dlq_groups_keep(groups, TABLE_ROWS);
    for (size_t i = 0; i < groups->count; i++)
        add_value_row(table, groups->list[i]->pattern, groups->list[i]->tally);
    if (groups->other.count)
        add_value_row(table, "(all others)", groups->other);
    cli_table_finish(table);
}

static void print_census(census *count, bool one_of_several) {
    if (count->totals.done == 0)
        return;
    if (one_of_several) {
        cli_print_safe(stdout, amqp_cstring_bytes(count->dlq));
        puts(":");
    }
    if (count->path)
        print_values(&count->groups);
    else
        dlq_print_groups(&count->groups, TABLE_ROWS);
    printf("\n%" PRIu64 " of %" PRIu64 " letter%s.\n%s", count->totals.done, count->totals.depth,
           dlq_plural(count->totals.depth), one_of_several ? "\n" : "");
}

typedef struct {
    const char *text;
    const json_t *row;
    json_int_t total;
} shared;

static int by_total(const void *left, const void *right) {
    const shared *a = left;
    const shared *b = right;
    if (a->total != b->total)
        return a->total > b->total ? -1 : 1;
    return strcmp(a->text, b->text);
}

/* Fills `list`, largest first, with what is in more than one DLQ. Returns how many. */
static size_t find_shared(json_t *across, shared *list) {
    size_t found = 0;
    for (void *at = json_object_iter(across); at; at = json_object_iter_next(across, at)) {
        shared one = {json_object_iter_key(at), json_object_iter_value(at), 0};
        size_t holders = 0;
        for (size_t d = 0; d < json_array_size(one.row); d++) {
            one.total += count_in(one.row, d);
            if (count_in(one.row, d) > 0)
                holders++;
        }
        if (holders > 1)
            list[found++] = one;
    }
    qsort(list, found, sizeof *list, by_total);
    return found;
}

static void print_shared(const census *counts, json_t *across) {
    const char *noun = counts->path ? "value" : "reason";
    shared *list = cli_must(calloc(json_object_size(across) + 1, sizeof *list));
    size_t found = find_shared(across, list);
    if (found == 0)
        printf("No %s is in more than one of the DLQs that were read.\n", noun);
    else
        printf("%zu %s%s in more than one DLQ:\n", found, noun, found == 1 ? " is" : "s are");
    const cli_column columns[] = {
        {counts->path ? "VALUE" : "REASON", false, 100}, {"COUNT", true, 0}, {"DLQ", false, 0}};
    cli_table *table = cli_table_new(columns, sizeof columns / sizeof *columns);
    for (size_t i = 0; i < found && i < TABLE_ROWS; i++) {
        const char *text = list[i].text;
        for (size_t d = 0; d < json_array_size(list[i].row); d++) {
            if (count_in(list[i].row, d) == 0)
                continue;
            cli_table_bytes(table, amqp_cstring_bytes(text));
            cli_table_format(table, "%" JSON_INTEGER_FORMAT, count_in(list[i].row, d));
            dlq_table_text(table, counts[d].dlq);
            text = "";
        }
    }
    cli_table_finish(table);
    if (found > TABLE_ROWS)
        printf("... and %zu more; --json has them all\n", found - TABLE_ROWS);
    free(list);
}

static void print_all(const cli_args *args, census *counts, size_t dlqs) {
    json_t *across = count_across(counts, dlqs);
    if (cli_has(args, "json")) {
        print_json(counts, dlqs, across);
    } else {
        for (size_t d = 0; d < dlqs; d++)
            print_census(&counts[d], args->operands[1] != NULL);
        if (dlqs > 1)
            print_shared(counts, across);
    }
    json_decref(across);
}

static bool is_repeat(const char *const *operands, size_t index) {
    for (size_t i = 0; i < index; i++)
        if (strcmp(operands[i], operands[index]) == 0)
            return true;
    return false;
}

/* One DLQ that cannot be read does not hide the others. */
static int summary(const cli_args *args) {
    const char *path = cli_text(args, "group-by");
    if (path && dlq_check_path(args, "group-by", path))
        return CLI_USAGE;
    census *counts = NULL;
    size_t dlqs = 0;
    int exit_code = CLI_OK;
    for (size_t i = 0; args->operands[i] && exit_code != CLI_USAGE && !dlq_interrupted(); i++) {
        if (is_repeat(args->operands, i))
            continue;
        cli_args one = *args;
        one.operands += i;
        counts = cli_must(reallocarray(counts, dlqs + 1, sizeof *counts));
        int result = take_census(&one, &counts[dlqs]);
        if (result == CLI_OK)
            dlqs++;
        else
            exit_code = result;
        if (result == CLI_FAILED && args->operands[1])
            cli_message("'%s' is left out of the summary", one.operands[0]);
    }
    print_all(args, counts, dlqs);
    for (size_t d = 0; d < dlqs; d++)
        dlq_groups_keep(&counts[d].groups, 0);
    free(counts);
    return exit_code;
}

static const cli_flag_group summary_flags = {
    "Summary",
    (const cli_flag[]){{"group-by", CLI_TEXT, "PATH",
                        "count the values of this field of a JSON body, in place of the reasons; a "
                        "letter with several values counts for each",
                        .option = NULL},
                       {0}}};

const cli_command cli_summary = {
    .name = "summary",
    .operands = "DLQ...",
    .summary = "count dead letters by reason, or by a field",
    .description =
        "Groups the letters in a DLQ by queue, class and reason, largest group first, and leaves "
        "them there. Reasons that differ only in numbers or ids are one group, with '#' in those "
        "places; status codes are kept apart. To select a group in another command, give its "
        "reason, as it is printed, to --reason, with --queue and --class if other groups share "
        "it.\n\n"
        "Given several DLQs, it reads them in turn, with the same filters, and ends with the "
        "reasons that they share. If it cannot read one, it shows the others and exits 1.\n\n"
        "A table has up to 50 groups and --json up to 4096; a last row counts all others. If "
        "there are more than 4096, that row may include early letters of a listed group.",
    .example = "rmqretry summary orders.dlq refunds.dlq\n"
               "rmqretry summary orders.dlq --reason currency --group-by customer.tenant",
    .groups = {&summary_flags, &dlq_json_flags, &dlq_filter_flags, &cli_api_flags},
    .run = summary,
};
