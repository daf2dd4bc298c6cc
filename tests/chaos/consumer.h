/* What the consumers on trial share. It keeps to the last release's API, for old-worker. */
#ifndef CHAOS_CONSUMER_H
#define CHAOS_CONSUMER_H

#include "chaos/ledger.h"

#include <rmqretry.h>

/* The handler's context is the ledger, and events go to the ledger's log. */
rmqr_options *consumer_options(const char *urls, const char *queue, rmqr_handler handler,
                               chaos_ledger *ledger);

void consumer_log(const char *name, const char *text);

/* Logs the error, if it is one, and gives the exit status. */
int consumer_exit_status(const rmqr_error *error);

/* Runs it until SIGTERM, frees it, and gives the exit status. */
int consumer_run_worker(rmqr_worker *worker);

#endif
