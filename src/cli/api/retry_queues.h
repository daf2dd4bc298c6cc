/* The retry queues of one main queue, as the broker has them: those of earlier policies too. */
#ifndef CLI_RETRY_QUEUES_H
#define CLI_RETRY_QUEUES_H

#include "cli/api/api.h"

typedef struct {
    char *name;
    int64_t ttl_ms;
    int64_t ready, held; /* they lag by some seconds, and may be CLI_UNKNOWN */
} cli_retry_queue;

/*
 * Shortest TTL first. The command must have the flag --retry-queue. Prints any error, and returns
 * an exit code.
 */
int cli_api_retry_queues(const cli_args *args, const char *queue, cli_retry_queue **found,
                         size_t *count);
void cli_retry_queues_free(cli_retry_queue *found, size_t count);

#endif
