/* The HTTP server behind run --metrics: /metrics, /healthz and /readyz. */
#ifndef CLI_RUN_METRICS_H
#define CLI_RUN_METRICS_H

#include "cli/run/handler.h"

#include <pthread.h>
#include <stdatomic.h>

enum { RUN_MAX_CLIENTS = 128 };

typedef struct {
    int listener; /* -1 without --metrics, and once the server owns it */
    struct MHD_Daemon *server;
    const cli_args *args;
    const rmqr_worker *worker;
    const run_queue *queues; /* one for each operand */

    pthread_mutex_t admitting;    /* guards the next two */
    int clients[RUN_MAX_CLIENTS]; /* sockets, from the oldest */
    size_t client_count;

    pthread_mutex_t scraping; /* held during a scrape, and guards its result */
    atomic_uint scrapes;      /* that have finished */
    char *text;               /* NULL after a failure */
    rmqr_error error;
} run_metrics;

/* These print what went wrong and return an exit code. Without --metrics they do nothing. */
int run_metrics_listen(run_metrics *metrics, const cli_args *args);
int run_metrics_serve(run_metrics *metrics, const rmqr_worker *worker, const run_queue *queues);

/* Waits for a scrape that is under way. */
void run_metrics_close(run_metrics *metrics);

#endif
