/* A consumer on a background thread, through any of the library's ways in. */
#ifndef HARNESS_CONSUMER_H
#define HARNESS_CONSUMER_H

#include "harness/journal.h"

typedef enum { WAY_WORKER, WAY_DISPATCH, WAY_SETTLE, WAY_SUBMIT } consumer_way;

typedef struct test_consumer test_consumer;

/* Attaches the journal to the options, which stay yours, and returns once it consumes. The ways but
 * the worker play a host with a connection of its own to `url` (NULL: the test broker), which does
 * not reconnect. Under WAY_SETTLE only the handler's code and reason reach the library. */
test_consumer *consumer_start(consumer_way way, const char *url, const char *queue,
                              rmqr_options *options, test_journal *journal);

/* A worker, without waiting for it to consume. */
test_consumer *consumer_start_worker(rmqr_options *options, test_journal *journal);

/* The same for one that you made, and that it then owns. */
test_consumer *consumer_run_worker(rmqr_worker *worker);

/* NULL in the other ways. */
rmqr_worker *consumer_worker(const test_consumer *consumer);
uint64_t consumer_count(const test_consumer *consumer, rmqr_counter counter);

/* True once its run has ended by itself, as a host's does at its first error. */
bool consumer_ended(const test_consumer *consumer);

/* Stops and frees it, so that what it had not acked goes back to the queue. Returns how the run
 * went; `error` may be NULL. */
rmqr_status consumer_finish(test_consumer *consumer, rmqr_error *error);

/* The same, failing the test unless the run was clean. Takes NULL. */
void consumer_stop(test_consumer *consumer);

#endif
