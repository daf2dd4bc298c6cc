#include "cli/dlq/print.h"

#include "cli/export/format.h"

#include <inttypes.h>
#include <string.h>

dlq_text dlq_format_time(int64_t time_ms) {
    dlq_text out = {"-"};
    struct tm parts;
    if (time_ms > 0 && gmtime_r(&(time_t){time_ms / 1000}, &parts))
        strftime(out.text, sizeof out.text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return out;
}

json_t *dlq_time_json(int64_t time_ms) {
    if (time_ms <= 0)
        return json_null();
    dlq_text time = dlq_format_time(time_ms);
    return json_sprintf("%.*s.%03dZ", (int)strlen(time.text) - 1, time.text, (int)(time_ms % 1000));
}

json_t *dlq_letter_brief(const rmqr_letter *letter) {
    return cli_must(json_pack("{s:s, s:s?, s:s, s:s, s:i, s:i, s:o}", "id", letter->id, "queue",
                              *letter->queue ? letter->queue : NULL, "class", letter->failure_class,
                              "reason", letter->reason, "retry_count", letter->retry_count,
                              "replay_count", letter->replay_count, "failed_at",
                              dlq_time_json(letter->failed_at_ms)));
}

void dlq_print_with_ids(FILE *stream, json_t *object, const rmqr_letter *letter) {
    const amqp_basic_properties_t *properties = letter->properties;
    if (properties->_flags & AMQP_BASIC_MESSAGE_ID_FLAG)
        json_object_set_new(object, "message_id", cli_json_string(properties->message_id));
    if (properties->_flags & AMQP_BASIC_CORRELATION_ID_FLAG)
        json_object_set_new(object, "correlation_id", cli_json_string(properties->correlation_id));
    cli_print_json(stream, object);
}

json_t *dlq_letter_record(const rmqr_letter *letter) {
    json_t *object = json_pack("{s:i}", "format", DLQ_FORMAT_VERSION);
    json_object_update_new(object, dlq_letter_brief(letter));
    dlq_record record = {
        .queue = letter->queue, .properties = *letter->properties, .body = letter->body};
    return cli_must(dlq_record_to_json(&record, object) ? object : NULL);
}

bool dlq_count_letter(const rmqr_letter *letter, void *groups) {
    dlq_groups_add(groups, letter->queue, letter->failure_class, letter->reason,
                   letter->failed_at_ms);
    return true;
}

static void add_group_row(cli_table *table, const dlq_group *group) {
    cli_table_format(table, "%" PRIu64, group->tally.count);
    cli_table_text(table, group->queue);
    cli_table_text(table, group->failure_class);
    cli_table_text(table, dlq_format_time(group->tally.oldest_ms).text);
    cli_table_text(table, dlq_format_time(group->tally.newest_ms).text);
    cli_table_text(table, group->varied ? group->pattern : group->example);
}

const dlq_group_titles dlq_failure_titles = {"QUEUE", "CLASS", "REASON", true};

void dlq_print_groups(FILE *stream, dlq_groups *groups, size_t most, dlq_group_titles titles) {
    const cli_column columns[] = {{"COUNT", true, 0},
                                  {titles.queue, false, 60},
                                  {titles.failure_class, false, 20},
                                  {titles.has_times ? "OLDEST" : "", false, 0},
                                  {titles.has_times ? "NEWEST" : "", false, 0},
                                  {titles.reason, false, 160}};
    cli_table *table = cli_table_new(columns, sizeof columns / sizeof *columns);
    cli_table_print_on(table, stream);
    dlq_groups_keep(groups, most);
    for (size_t i = 0; i < groups->count; i++)
        add_group_row(table, groups->list[i]);
    if (groups->other.count)
        add_group_row(table, &(dlq_group){"", "", "", "(all others)", false, groups->other});
    cli_table_finish(table);
}

dlq_text dlq_format_done(const dlq_scan *scan) {
    static const char *const nouns[2][2] = {{"letters", "letter"}, {"retries", "retry"}};
    dlq_text out;
    snprintf(out.text, sizeof out.text, "%" PRIu64 " of %" PRIu64 " %s", scan->totals.done,
             scan->totals.depth, nouns[scan->retry_queues != NULL][scan->totals.depth == 1]);
    return out;
}

void dlq_note_if_none(const dlq_scan *scan) {
    const char *dlq = scan->args->operands[0];
    if (scan->totals.depth == 0)
        cli_message("'%s' is empty", dlq);
    else if (scan->totals.done == 0)
        cli_message("no match among the %" PRIu64 " letter%s in '%s'", scan->totals.depth,
                    cli_plural(scan->totals.depth), dlq);
}
