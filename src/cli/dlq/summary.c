/* rmqretry summary. */
#include "cli/dlq/fields.h"
#include "cli/dlq/interrupt.h"
#include "cli/dlq/packing.h"
#include "cli/dlq/print.h"
#include "cli/keep.h"

#include <stdlib.h>
#include <string.h>

enum { TABLE_ROWS = 50, LONGEST_VALUE = 1000 };

/* Rows of --group-by that are no value. A value that begins with '(' is put in quotes. */
#define NO_VALUE "(no value)"
#define UNREADABLE "(unreadable)"

typedef struct {
    const char *path; /* of --group-by, or NULL */
    json_t *across;   /* for each reason or value, its count in each DLQ that has it */
    json_t *rows;     /* for --json, or NULL; "also_in" has the entry of `across` until the end */

    /* Of the DLQ at hand. */
    dlq_groups groups;
    json_t *doubts;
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

static bool count_values(const rmqr_letter *letter, void *context) {
    census *count = context;
    json_t *values = json_object();
    dlq_plain_body body = dlq_plain_body_of(letter);
    const char *doubt =
        body.problem ? body.problem : dlq_field_find(body.text, count->path, note_value, values);
    free(body.unpacked);
    if (doubt) {
        dlq_count_up(count->doubts, doubt, 1);
        json_object_clear(values);
    }
    if (json_object_size(values) == 0)
        json_object_set_new(values, doubt ? UNREADABLE : NO_VALUE, json_null());
    dlq_tally one = {1, letter->failed_at_ms, letter->failed_at_ms};
    for (void *at = json_object_iter(values); at; at = json_object_iter_next(values, at))
        dlq_groups_add_value(&count->groups, json_object_iter_key(at), one);
    json_decref(values);
    return true;
}

/* Returns the group's entry of `across`, or NULL if it has no reason or value to share. */
static json_t *count_across(census *count, const char *dlq, const dlq_group *group) {
    const char *text = group->pattern;
    if (!text || !*text || (count->path && *text == '('))
        return NULL;
    if (!json_object_get(count->across, text))
        json_object_set_new(count->across, text, json_object());
    json_t *holders = json_object_get(count->across, text);
    dlq_count_up(holders, dlq, group->tally.count);
    return holders;
}

/* The last group, for all others, has no texts. */
static void note_group(census *count, const char *dlq, const dlq_group *group) {
    json_t *holders = count_across(count, dlq, group);
    if (!count->rows)
        return;
    const char *queue = group->queue && *group->queue ? group->queue : NULL;
    json_t *row = json_pack("{s:I}", "count", (json_int_t)group->tally.count);
    if (count->path)
        json_object_set_new(row, "value", cli_json_text(group->pattern));
    else
        json_object_update_new(row, json_pack("{s:s?, s:s?, s:s?, s:s?}", "queue", queue, "class",
                                              group->failure_class, "reason",
                                              group->varied ? group->pattern : group->example,
                                              "example", group->example));
    json_object_update_new(row, json_pack("{s:o, s:o, s:o, s:O?}", "oldest",
                                          dlq_time_json(group->tally.oldest_ms), "newest",
                                          dlq_time_json(group->tally.newest_ms), "dlq",
                                          cli_json_text(dlq), "also_in", holders));
    json_array_append_new(count->rows, row);
}

static void print_rows(json_t *rows) {
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        json_t *holders = json_object_get(row, "also_in");
        json_t *others = json_array();
        for (void *at = json_object_iter(holders); at; at = json_object_iter_next(holders, at))
            if (!cli_string_is(row, "dlq", json_object_iter_key(at)))
                json_array_append_new(others, cli_json_text(json_object_iter_key(at)));
        json_object_set_new(row, "also_in", others);
        cli_print_json(stdout, json_incref(row));
    }
}

static void print_table(census *count, const dlq_scan *scan, bool one_of_several) {
    static const dlq_group_titles value_titles = {"", "", "VALUE", true};
    if (one_of_several) {
        cli_print_safe(stdout, amqp_cstring_bytes(scan->args->operands[0]));
        puts(":");
    }
    dlq_print_groups(stdout, &count->groups, TABLE_ROWS,
                     count->path ? value_titles : dlq_failure_titles);
    printf("\n%s.\n%s", dlq_format_done(scan).text, one_of_several ? "\n" : "");
}

/* `args` has the DLQ as its first operand. */
static int take_census(const cli_args *args, census *count, bool one_of_several) {
    const char *dlq = args->operands[0];
    dlq_groups *groups = &count->groups;
    dlq_scan scan = {.args = args,
                     .on_letter = count->path ? count_values : dlq_count_letter,
                     .context = count->path ? (void *)count : groups,
                     .progress = "Counted"};
    int exit_code = dlq_scan_look(&scan);
    dlq_report_doubts(count->doubts, dlq, "counted as " UNREADABLE);
    if (exit_code == CLI_OK) {
        dlq_note_if_none(&scan);
        if (groups->other.count)
            cli_message(
                "warning: '%s' has over %d groups, so the counts may be too low: add a filter", dlq,
                DLQ_MAX_GROUPS);
        dlq_groups_keep(groups, DLQ_MAX_GROUPS);
        for (size_t i = 0; i < groups->count; i++)
            note_group(count, dlq, groups->list[i]);
        if (groups->other.count)
            note_group(count, dlq, &(dlq_group){.tally = groups->other});
        if (!count->rows && scan.totals.done > 0)
            print_table(count, &scan, one_of_several);
    }
    dlq_groups_keep(groups, 0);
    groups->other = (dlq_tally){0};
    return exit_code;
}

/* Fills `shared` with what is in more than one DLQ, and returns how many those are. */
static size_t find_shared(json_t *across, dlq_groups *shared) {
    size_t found = 0;
    const char *text;
    json_t *holders;
    json_object_foreach(across, text, holders) {
        if (json_object_size(holders) < 2)
            continue;
        found++;
        dlq_tally total = {0};
        for (void *at = json_object_iter(holders); at; at = json_object_iter_next(holders, at))
            total.count += (uint64_t)json_integer_value(json_object_iter_value(at));
        dlq_groups_add_value(shared, text, total);
    }
    return found;
}

static void print_shared(census *count) {
    const char *noun = count->path ? "value" : "reason";
    size_t found = find_shared(count->across, &count->groups);
    if (found == 0)
        printf("No %s is in more than one of the DLQs that were read.\n", noun);
    else
        printf("%zu %s%s in more than one DLQ:\n", found, noun, found == 1 ? " is" : "s are");
    const cli_column columns[] = {
        {count->path ? "VALUE" : "REASON", false, 100}, {"COUNT", true, 0}, {"DLQ", false, 0}};
    cli_table *table = cli_table_new(columns, sizeof columns / sizeof *columns);
    dlq_groups_keep(&count->groups, TABLE_ROWS);
    for (size_t i = 0; i < count->groups.count; i++) {
        const char *text = count->groups.list[i]->pattern;
        json_t *holders = json_object_get(count->across, text);
        for (void *at = json_object_iter(holders); at; at = json_object_iter_next(holders, at)) {
            cli_table_format(table, "%s", at == json_object_iter(holders) ? text : "");
            cli_table_format(table, "%" JSON_INTEGER_FORMAT,
                             json_integer_value(json_object_iter_value(at)));
            cli_table_text(table, json_object_iter_key(at));
        }
    }
    cli_table_finish(table);
    if (found > TABLE_ROWS)
        printf("... and %zu more; --json has them all\n", found - TABLE_ROWS);
    dlq_groups_keep(&count->groups, 0);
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
    census count = {path, cli_keep(json_object()),
                    cli_has(args, "json") ? cli_keep(json_array()) : NULL,
                    .doubts = cli_keep(json_object())};
    bool several = args->operands[1] != NULL;
    size_t dlqs_read = 0;
    int exit_code = CLI_OK;
    for (size_t i = 0; args->operands[i] && exit_code != CLI_USAGE && !dlq_interrupted(); i++) {
        if (is_repeat(args->operands, i))
            continue;
        cli_args one = *args;
        one.operands += i;
        int result = take_census(&one, &count, several);
        if (result == CLI_OK)
            dlqs_read++;
        else
            exit_code = result;
        if (result == CLI_FAILED && several)
            cli_message("'%s' is left out of the summary", one.operands[0]);
    }
    if (count.rows)
        print_rows(count.rows);
    else if (dlqs_read > 1)
        print_shared(&count);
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
