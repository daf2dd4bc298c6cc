/* A main queue with its DLQ, retry queues and suspect queue, as the management API has them. */
#ifndef CLI_FAMILY_H
#define CLI_FAMILY_H

#include "cli/api/vhost.h"

typedef struct {
    char *name;
    const char *role;    /* as in rmqr_queue */
    const json_t *queue; /* NULL if it is missing */
    cli_figures figures;
    bool scanning; /* a DLQ whose dead letters are not all ready, or may not be */
} cli_member;

/* The main queue, one or more DLQs, the retry queues from the shortest, and any suspect queue. */
enum { CLI_MAIN, CLI_DLQ };
typedef struct {
    cli_member *members;
    size_t count;
} cli_family;

/* It borrows from the vhost. `dlq` and `suspect_queue` are NULL for the default names. */
cli_family cli_family_of(const cli_vhost *vhost, const char *queue, const char *dlq,
                         const char *suspect_queue);
void cli_family_free(cli_family *family);

/* One family for each queue that serves no other, and for each missing queue that is served. */
cli_family *cli_families_of(const cli_vhost *vhost, size_t *count);

#endif
