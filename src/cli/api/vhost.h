/* The queues of a vhost as the management API lists them, and which of them belong together. */
#ifndef CLI_VHOST_H
#define CLI_VHOST_H

#include "cli/api/policies.h"

typedef struct {
    cli_api *api;
    json_t *queues;       /* by name */
    json_t *retry_queues; /* arrays of those, shortest TTL first, by the name of the main queue */

    /* The routes, which are empty until something needs them. */
    json_t *exchanges; /* by name */
    json_t *bindings;  /* arrays, by the name of the source */
    json_t *feeders;   /* arrays of those that lead to a queue, by its name */
    cli_policies policies;
} cli_vhost;

/*
 * Opens the API and lists the queues. `own_retry_queue`, unless NULL, is known to be a retry queue.
 * Prints any error, and returns an exit code. Close it either way.
 */
int cli_vhost_open(cli_vhost *vhost, const cli_args *args, const char *own_retry_queue);
void cli_vhost_close(cli_vhost *vhost);

/* False if the API failed. */
bool cli_vhost_load_routes(cli_vhost *vhost);

/*
 * A queue that is down keeps its last statistics, and they say that it is running. This asks which
 * replicas of the quorum queues are online now. False if the API failed.
 */
bool cli_vhost_ask_who_is_online(cli_vhost *vhost);

/* Whether it is a quorum queue with too few replicas online to have a leader. */
bool cli_lacks_majority(const json_t *queue);

/* The queue named `stem` followed by `ending`, or NULL. */
json_t *cli_vhost_queue(const cli_vhost *vhost, const char *stem, const char *ending);

/* Fails, saying so, unless the queue exists or has left retry queues behind. */
int cli_vhost_check_queue(const cli_vhost *vhost, const char *queue);

/* These lag by some seconds. Each is CLI_UNKNOWN while the broker has no figure, or no leader. */
typedef struct {
    int64_t ready, unacked, consumers;
    int64_t held; /* neither of the first two: due but not yet taken by its target, or delayed */
} cli_figures;

cli_figures cli_figures_of(const json_t *queue);

const json_t *cli_arguments_of(const json_t *queue);
int64_t cli_ttl_ms_of(const json_t *queue);

/* Whether it has the arguments and the kind of name that the library gives a retry queue. */
bool cli_is_library_retry_queue(const json_t *queue);

/*
 * Replaces each quorum queue in the array by its figures of a moment after this call began, which
 * takes up to three of the broker's statistics intervals. Prints any error, returns an exit code.
 */
int cli_vhost_refresh(const cli_vhost *vhost, json_t *queues);

#endif
