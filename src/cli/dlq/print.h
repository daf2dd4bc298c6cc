/* Dead letters as JSON and in tables. */
#ifndef CLI_DLQ_PRINT_H
#define CLI_DLQ_PRINT_H

#include "cli/dlq/groups.h"
#include "cli/dlq/scan.h"
#include "cli/output/table.h"

#include <jansson.h>

typedef struct {
    char text[48];
} dlq_time_text;

/* RFC 3339 in UTC, to the second; "-" for 0, which is unknown. */
dlq_time_text dlq_format_time(int64_t time_ms);

/* The same with milliseconds, or null. */
json_t *dlq_time_json(int64_t time_ms);

/* Adds a cell, with "-" for "". */
void dlq_table_text(cli_table *table, const char *text);

/* What `list --json` prints, with the next. */
json_t *dlq_letter_brief(const rmqr_letter *letter);

/* Adds "message_id" and "correlation_id", if the letter has them. */
void dlq_add_message_ids(json_t *object, const rmqr_letter *letter);

/* The brief and the whole message: a record of the export format. */
json_t *dlq_letter_record(const rmqr_letter *letter);

/* A scan's on_letter, whose context is a dlq_groups. */
bool dlq_count_letter(const rmqr_letter *letter, void *groups);

/* Prints the groups as a table, largest first. Those past `most` are counted in one row. */
void dlq_print_groups(dlq_groups *groups, size_t most);

/* Says so on stderr if a finished scan found no letter. */
void dlq_note_if_none(const dlq_scan *scan);

#endif
