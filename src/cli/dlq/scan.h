/* What the commands that scan a DLQ share: the filters, progress, Ctrl-C and the exit code. */
#ifndef CLI_DLQ_SCAN_H
#define CLI_DLQ_SCAN_H

#include "cli/api/api.h"
#include "cli/dlq/body_filter.h"
#include "cli/dlq/names.h"

/* With --limit and --force. The second is for a command whose operand is the id. */
extern const cli_flag_group dlq_filter_flags, dlq_filter_flags_but_id;
extern const cli_flag_group dlq_listed_flags, dlq_json_flags, dlq_send_flags;

enum { DLQ_ID_LENGTH = 16 }; /* of the library's own, which are hexadecimal */

typedef struct {
    /* Set these before it is opened, and zero the rest. */
    const cli_args *args;          /* its first operand is the DLQ, or the main queue of: */
    const dlq_names *retry_queues; /* to read in place of a DLQ, or NULL */
    const char *id;                /* in place of --id, or NULL */
    const char *ids_from;          /* likewise a file, whose entries allow for one letter each */
    bool removes;                  /* the command takes letters away */
    bool unfiltered;               /* it ignores the filter flags, and keeps warnings to itself */

    /* These may change between runs. Only on_letter is needed. */
    bool (*on_letter)(const rmqr_letter *letter, void *context); /* false ends the run */
    rmqr_review_callback on_review;
    void *context;
    const char *progress; /* what `done` counts, as in "Replayed" */
    uint64_t limit;       /* opening sets it */

    /* The results of the last run. */
    rmqr_scan_totals totals;
    bool started; /* false if it ended before it could come to any letter */

    rmqr_scan *scan; /* takes further setters once it is open */
    dlq_names ids, classes;
    dlq_body_filter bodies;
    bool reviews;        /* else `bodies` judges each letter as it is reported */
    uint64_t unselected; /* those that it has turned down then, which the library counts as done */
} dlq_scan;

typedef enum { DLQ_LOOK, DLQ_REPLAY, DLQ_DELETE } dlq_action;

/* Each prints what went wrong, and returns the exit code. Close it even if it fails to open. */
int dlq_scan_open(dlq_scan *scan);
int dlq_scan_run(dlq_scan *scan, dlq_action action);
void dlq_scan_close(dlq_scan *scan);

/* All three at once. */
int dlq_scan_look(dlq_scan *scan);

/* send.c: runs an open scan as a replay, and reports on it. */
int dlq_send(dlq_scan *scan);

/* An event callback. */
void dlq_print_warning(const rmqr_event *event, void *context);

/* The steps of opening and running, in filters.c, listed.c and prefix.c. Each returns an exit code.
 */
int dlq_apply_filters(dlq_scan *scan);
int dlq_report_unmet(const dlq_scan *scan);
int dlq_read_ids(dlq_names *ids, const char *path);
int dlq_complete_ids(dlq_scan *scan);

#endif
