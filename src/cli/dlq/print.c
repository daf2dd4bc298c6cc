#include "cli/dlq/print.h"

#include "cli/export/format.h"
#include "cli/output/output.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

dlq_time_text dlq_format_time(int64_t time_ms) {
    dlq_time_text out = {"-"};
    struct tm parts;
    if (time_ms > 0 && gmtime_r(&(time_t){time_ms / 1000}, &parts))
        strftime(out.text, sizeof out.text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return out;
}

json_t *dlq_time_json(int64_t time_ms) {
    if (time_ms <= 0)
        return json_null();
    dlq_time_text time = dlq_format_time(time_ms);
    return json_sprintf("%.*s.%03dZ", (int)strlen(time.text) - 1, time.text, (int)(time_ms % 1000));
}

void dlq_table_text(cli_table *table, const char *text) {
    cli_table_bytes(table, amqp_cstring_bytes(*text ? text : "-"));
}

json_t *dlq_letter_brief(const rmqr_letter *letter) {
    return cli_must(json_pack("{s:s, s:s?, s:s, s:s, s:i, s:i, s:o}", "id", letter->id, "queue",
                              *letter->queue ? letter->queue : NULL, "class", letter->failure_class,
                              "reason", letter->reason, "retry_count", letter->retry_count,
                              "replay_count", letter->replay_count, "failed_at",
                              dlq_time_json(letter->failed_at_ms)));
}

void dlq_add_message_ids(json_t *object, const rmqr_letter *letter) {
    const amqp_basic_properties_t *properties = letter->properties;
    if (properties->_flags & AMQP_BASIC_MESSAGE_ID_FLAG)
        json_object_set_new(object, "message_id", cli_json_string(properties->message_id));
    if (properties->_flags & AMQP_BASIC_CORRELATION_ID_FLAG)
        json_object_set_new(object, "correlation_id", cli_json_string(properties->correlation_id));
}

json_t *dlq_letter_record(const rmqr_letter *letter) {
    json_t *object = json_pack("{s:i}", "format", DLQ_FORMAT_VERSION);
    json_object_update_new(object, dlq_letter_brief(letter));
    dlq_record record = {
        .queue = letter->queue, .properties = *letter->properties, .body = letter->body};
    return cli_must(dlq_record_to_json(&record, object) ? object : NULL);
}

bool dlq_count_letter(const rmqr_letter *letter, void *groups) {
    if (!dlq_groups_add(groups, letter->queue, letter->failure_class, letter->reason,
                        letter->failed_at_ms))
        cli_must(NULL);
    return true;
}

static void add_group_row(cli_table *table, const dlq_group *group) {
    cli_table_format(table, "%" PRIu64, group->tally.count);
    dlq_table_text(table, group->queue);
    dlq_table_text(table, group->failure_class);
    dlq_table_text(table, dlq_format_time(group->tally.oldest_ms).text);
    dlq_table_text(table, dlq_format_time(group->tally.newest_ms).text);
    dlq_table_text(table, group->varied ? group->pattern : group->example);
}

void dlq_print_groups(dlq_groups *groups, size_t most) {
    static const cli_column columns[] = {{"COUNT", true, 0},   {"QUEUE", false, 60},
                                         {"CLASS", false, 20}, {"OLDEST", false, 0},
                                         {"NEWEST", false, 0}, {"REASON", false, 160}};
    cli_table *table = cli_table_new(columns, sizeof columns / sizeof *columns);
    dlq_groups_keep(groups, most);
    for (size_t i = 0; i < groups->count; i++)
        add_group_row(table, groups->list[i]);
    if (groups->other.count)
        add_group_row(table, &(dlq_group){"", "", "", "(all others)", false, groups->other});
    cli_table_finish(table);
}

void dlq_note_if_none(const dlq_scan *scan) {
    const char *dlq = scan->args->operands[0];
    if (scan->totals.depth == 0)
        cli_message("'%s' is empty", dlq);
    else if (scan->totals.done == 0)
        cli_message("no match among the %" PRIu64 " letter%s in '%s'", scan->totals.depth,
                    dlq_plural(scan->totals.depth), dlq);
}
