/* A main queue with its DLQ, retry queues and suspect queue. */
#ifndef CLI_FAMILY_H
#define CLI_FAMILY_H

#include "cli/api/vhost.h"

typedef enum { CLI_MAIN, CLI_DLQ, CLI_RETRY, CLI_SUSPECT } cli_role;

/* As in rmqr_queue. */
extern const char *const cli_role_names[];
cli_role cli_role_of(const rmqr_queue *queue);

typedef struct {
    const char *name;
    cli_role role;
    bool exists;
    cli_figures figures;
    bool scanning; /* a DLQ whose dead letters are not all ready, or may not be */
} cli_member;

/* The main queue, one or more DLQs, and then the others. You free `members`. */
typedef struct {
    cli_member *members;
    size_t count;
} cli_family;

void cli_family_add(cli_family *family, cli_member member);

/* As the API has it. `dlq` and `suspect_queue` are NULL for the default names. */
cli_family cli_family_of(cli_vhost *vhost, const char *queue, const char *dlq,
                         const char *suspect_queue);

/* One family for each queue that serves no other, and for each missing queue that is served. */
cli_family *cli_families_of(cli_vhost *vhost, size_t *count);

#endif
