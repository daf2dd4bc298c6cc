/* The queues of a vhost as the management API lists them, and which of them are retry queues. */
#ifndef CLI_VHOST_H
#define CLI_VHOST_H

#include "cli/api/policies.h"

typedef struct {
    cli_api api;
    json_t *queues;       /* by name */
    json_t *retry_queues; /* arrays of those, shortest TTL first, by the name of the main queue */
    json_t *exchanges, *bindings_from, *bindings_to; /* routing.c gets these when it needs them */
} cli_vhost;

/*
 * Opens the API, which you close, and lists the queues. It fails if the first operand names a queue
 * that neither exists nor has left retry queues behind. The command must have --retry-queue.
 */
void cli_vhost_open(cli_vhost *vhost, const cli_args *args);

/* The queue named `stem` followed by `ending`, or NULL. */
json_t *cli_vhost_queue(const cli_vhost *vhost, const char *stem, const char *ending);

/*
 * A queue that is down keeps its last statistics, and they say that it is running. This asks which
 * replicas of the quorum queues are online now.
 */
void cli_vhost_ask_who_is_online(cli_vhost *vhost);

/* Whether it is a quorum queue with too few replicas online to have a leader. */
bool cli_lacks_majority(const json_t *queue);

/* These lag by some seconds. Each is CLI_UNKNOWN while the broker has no figure, or no leader. */
typedef struct {
    int64_t ready, unacked, consumers;
    int64_t held; /* neither of the first two: due but not yet taken by its target, or delayed */
} cli_figures;

cli_figures cli_figures_of(const json_t *queue);

int64_t cli_ttl_ms_of(const json_t *queue);

/* Whether it has the arguments and the kind of name that the library gives a retry queue. */
bool cli_is_library_retry_queue(const json_t *queue);

/*
 * Replaces each quorum queue in the array by its figures of a moment after this call began, which
 * takes up to three of the broker's statistics intervals.
 */
void cli_refresh_figures(cli_api *api, json_t *queues);

#endif
