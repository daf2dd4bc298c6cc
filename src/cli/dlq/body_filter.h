/* --body and --field. They are not the library's filters, since that has no zlib and no JSON. */
#ifndef CLI_DLQ_BODY_FILTER_H
#define CLI_DLQ_BODY_FILTER_H

#include "cli/flags/command.h"

#include <jansson.h>

/* Start it zeroed. */
typedef struct {
    json_t *texts;  /* of which one must be there, if there are any; NULL if it selects all */
    json_t *paths;  /* for each, a list of [is_string, text], of which one must be there */
    json_t *unseen; /* the paths at which no body has had a value */
    json_t *doubts; /* the number of bodies that could not be judged, by cause */
    bool has_judged;
} dlq_body_filter;

/* Reads the flags, and returns an exit code. */
int dlq_body_filter_init(dlq_body_filter *filter, const cli_args *args);

/* A purge may follow, so a body that is in doubt does not match. */
bool dlq_body_filter_matches(dlq_body_filter *filter, const rmqr_letter *letter);

/* Warns of the bodies that were in doubt, and of a path that none had. */
void dlq_body_filter_report(dlq_body_filter *filter, const char *queue);

/* Warns of each cause, and forgets it. `result` is what became of them, as in "not selected". */
void dlq_report_doubts(json_t *doubts, const char *queue, const char *result);

/* Returns an exit code. */
int dlq_check_path(const cli_args *args, const char *flag, const char *path);

#endif
