/* --body and --field. They are not the library's filters, since that has no zlib and no JSON. */
#ifndef CLI_DLQ_BODY_FILTER_H
#define CLI_DLQ_BODY_FILTER_H

#include "cli/dlq/fields.h"
#include "cli/flags/command.h"

#include <jansson.h>

/* The bodies that could not be judged, by cause. Start it zeroed. */
typedef struct {
    struct {
        const char *why;
        uint64_t count;
    } causes[8]; /* more than dlq_plain_body_of and dlq_field_find have */
} dlq_doubts;

void dlq_doubts_add(dlq_doubts *doubts, const char *why);

/* A warning for each cause. `result` is what became of the letters, as in "not selected". */
void dlq_doubts_report(const dlq_doubts *doubts, const char *queue, const char *result);

typedef struct {
    char *path;
    dlq_value value;
    json_t *quoted; /* holds the value's text, if that was given in quotes */
    bool exists;    /* some body had a value there */
} dlq_field_test;

/* Start it zeroed. */
typedef struct {
    const cli_args *args; /* NULL if it selects every letter */
    dlq_field_test *fields;
    size_t field_count;
    uint64_t judged;
    dlq_doubts doubts;
} dlq_body_filter;

/* Reads the flags, and returns an exit code. Release the filter either way. */
int dlq_body_filter_init(dlq_body_filter *filter, const cli_args *args);

/* A purge may follow, so a body that is in doubt does not match. */
bool dlq_body_filter_matches(dlq_body_filter *filter, const rmqr_letter *letter);

/* Warns of the bodies that were in doubt, and of a path that none had. */
void dlq_body_filter_report(const dlq_body_filter *filter, const char *queue);

void dlq_body_filter_release(dlq_body_filter *filter);

/* Returns an exit code. */
int dlq_check_path(const cli_args *args, const char *flag, const char *path);

#endif
