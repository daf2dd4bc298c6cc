/* A program as the worker's handler. */
#ifndef CLI_RUN_HANDLER_H
#define CLI_RUN_HANDLER_H

#include "cli/flags/command.h"

#include <stdatomic.h>

/* The handler's context. An array of them ends with a NULL name. */
typedef struct {
    const cli_args *args;
    const char *name;
    atomic_int running;         /* programs */
    atomic_int waiting;         /* handlers whose program cannot be started */
    _Atomic int64_t started_ms; /* of the latest program */
    atomic_bool abandoned;
} run_queue;

/* Sets the handler, the log, and the exit code that means poison. */
void run_handler_install(run_queue *queue, rmqr_options *options);

/*
 * As rmqr_worker_state, but a program that cannot be started is a stall, and one that is within its
 * --timeout is not.
 */
rmqr_state run_queue_state(const run_queue *queue, const rmqr_worker *worker);

/*
 * Kills the running programs and waits for their end. No handler returns afterwards, so that no
 * message is charged with a failure: the caller exits, and the broker delivers them again.
 */
void run_handler_abandon(run_queue *queues);

#endif
