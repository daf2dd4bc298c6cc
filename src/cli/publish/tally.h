/* How the messages have ended, and saying so. The publisher's threads and the main one share it. */
#ifndef CLI_PUBLISH_TALLY_H
#define CLI_PUBLISH_TALLY_H

#include "rmqretry.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    uint64_t line;
    char *cause;
} publish_failure;

typedef struct {
    bool by_lines;
    _Atomic uint64_t confirmed, failed;
    atomic_bool hopeless; /* the next lines would fail too */

    pthread_mutex_t lock;
    publish_failure *failures; /* that have not been printed */
    size_t failure_count;
} publish_tally;

/* For rmqr_publish_async: the callback, and a context that it frees. */
void publish_tally_result(const rmqr_error *result, void *context);
void *publish_tally_context(publish_tally *tally, uint64_t line);

/* Prints the failures since the last call, with neighbouring lines of one cause together. */
void publish_tally_print_failures(publish_tally *tally);

#endif
