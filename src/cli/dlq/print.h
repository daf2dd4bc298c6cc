/* Dead letters as JSON and in tables. */
#ifndef CLI_DLQ_PRINT_H
#define CLI_DLQ_PRINT_H

#include "cli/dlq/groups.h"
#include "cli/dlq/scan.h"
#include "cli/output/output.h"
#include "cli/output/table.h"

typedef struct {
    char text[64];
} dlq_text;

/* RFC 3339 in UTC, to the second; "-" for 0, which is unknown. */
dlq_text dlq_format_time(int64_t time_ms);

/* The same with milliseconds, or null. */
json_t *dlq_time_json(int64_t time_ms);

/* What `list --json` prints, but for the producer's ids. */
json_t *dlq_letter_brief(const rmqr_letter *letter);

/* Adds "message_id" and "correlation_id", if the letter has them, and prints the object. */
void dlq_print_with_ids(FILE *stream, json_t *object, const rmqr_letter *letter);

/* The brief and the whole message: a record of the export format. */
json_t *dlq_letter_record(const rmqr_letter *letter);

/* A scan's on_letter, whose context is a dlq_groups. */
bool dlq_count_letter(const rmqr_letter *letter, void *groups);

/* The titles of a table of groups, or "" for a column to leave out. */
typedef struct {
    const char *queue, *failure_class, *reason;
    bool has_times;
} dlq_group_titles;

extern const dlq_group_titles dlq_failure_titles;

/* Prints the groups as a table, largest first. Those past `most` are counted in one row. */
void dlq_print_groups(FILE *stream, dlq_groups *groups, size_t most, dlq_group_titles titles);

/* What the scan has done, as in "3 of 5 letters". */
dlq_text dlq_format_done(const dlq_scan *scan);

/* Says so on stderr if a finished scan found no letter. */
void dlq_note_if_none(const dlq_scan *scan);

#endif
