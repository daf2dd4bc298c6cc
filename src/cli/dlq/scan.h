/* What the commands that scan a DLQ share: flags, progress, Ctrl-C and the exit code. */
#ifndef CLI_DLQ_SCAN_H
#define CLI_DLQ_SCAN_H

#include "cli/api/api.h"
#include "cli/dlq/body_filter.h"
#include "cli/dlq/names.h"
#include "cli/flags/command.h"

/* With --limit and --force. The second is for a command whose operand is the id. */
extern const cli_flag_group dlq_filter_flags, dlq_filter_flags_but_id;
extern const cli_flag_group dlq_json_flags;

/* A row for a table of flags. */
#define DLQ_IDS_FROM_FLAG                                                                          \
    {                                                                                              \
        "ids-from", CLI_TEXT, "FILE",                                                              \
            "only letters whose whole ids are in this file, one letter for each mention: ids on "  \
            "their own lines, or rows of a spreadsheet or a log; an empty file selects nothing",   \
            .option = NULL                                                                         \
    }

typedef struct {
    const cli_args *args;          /* its first operand is the DLQ, or the main queue of: */
    const dlq_names *retry_queues; /* to read in place of a DLQ, or NULL */
    /* False ends the scan; the caller then knows why. May be NULL. */
    bool (*on_letter)(const rmqr_letter *letter, void *context);
    rmqr_review_callback on_review; /* may be NULL */
    void *context;
    const char *progress; /* what `done` counts, as in "Replayed"; NULL shows no progress */
    const char *id;       /* in place of --id, or NULL */
    dlq_names *listed;    /* likewise, and not empty; each entry allows for one letter */
    uint64_t limit;       /* in place of --limit, or 0 */
    bool any_age;    /* it ignores --newer-than, since on_review knows which letters are meant */
    bool removes;    /* the command takes letters away */
    bool unfiltered; /* it ignores the filter flags, and keeps warnings to itself */

    /* The results. */
    rmqr_scan_totals totals;
    bool started; /* false if it failed before it came to any letter */

    rmqr_scan *scan;
    dlq_names ids, classes;
    dlq_body_filter bodies;
    bool reviews;        /* else `bodies` judges each letter as it is reported */
    uint64_t unselected; /* those that it has turned down then, which the library counts as done */
} dlq_scan;

/* Applies the filters to `scan->scan`, which takes further setters. Returns the exit code. */
int dlq_scan_prepare(dlq_scan *scan);

typedef enum { DLQ_LOOK, DLQ_REPLAY, DLQ_DELETE } dlq_action;

/* Runs and frees a prepared scan. Prints what went wrong, and returns the exit code. */
int dlq_scan_run(dlq_scan *scan, dlq_action action);

/* Both at once. */
int dlq_scan_look(dlq_scan *scan);

/* send.c: prepares and runs a replay, and reports on it. `configure` may be NULL. */
int dlq_send(dlq_scan *scan, void (*configure)(rmqr_scan *scan, const cli_args *args));

/* listed.c: runs the command with the ids of --ids-from, or NULL; not at all if there are none. */
int dlq_with_listed_ids(const cli_args *args,
                        int (*command)(const cli_args *args, dlq_names *listed));

/* After a scan that has come to the end: warns of each listed id that it did not meet. */
void dlq_report_unmet_ids(const dlq_names *listed, const char *dlq);

/* For dlq_scan_prepare, in prefix.c. Returns an exit code. */
int dlq_complete_ids(dlq_scan *scan);

/* While caught, the first SIGINT, SIGTERM or SIGHUP stops `scan`, if any. A second one kills. */
void dlq_catch_signals(rmqr_scan *scan);
void dlq_release_signals(void);
bool dlq_interrupted(void);

/* Rewrites one line on stderr, if that is a terminal. */
void dlq_progress(const char *format, ...) __attribute__((format(printf, 1, 2)));
void dlq_progress_clear(void);

/* An event callback. */
void dlq_print_warning(const rmqr_event *event, void *context);

int64_t dlq_unix_ms(void);

static inline const char *dlq_plural(uint64_t count) { return count == 1 ? "" : "s"; }

#endif
