/*
 * The fixture of the worker's tests: a queue, options and a handler that does what the body says.
 *
 *   poison...   fails as poison                fail...   always fails as transient
 *   flaky...    fails on its first attempt     ok...     succeeds at once
 *   a number    passes the gate, takes `work_ms`, and succeeds unless `outage` is set
 */
#ifndef HARNESS_WORKER_RIG_H
#define HARNESS_WORKER_RIG_H

#include "harness/scene.h"
#include "support/proxy.h"

#include <limits.h>
#include <stdatomic.h>

enum { RIG_MAX_NUMBERS = 10000, RIG_DELAY_MS = 100, GATE_OPEN = INT_MAX };

typedef struct {
    queue_type type;
    test_name queue, lane, dlq, suspects;
    test_client *client;
    test_proxy *proxy;     /* from rig_use_proxy */
    rmqr_options *options; /* two retries, each after RIG_DELAY_MS */
    test_journal *journal;
    test_consumer *consumer;

    /* What numbered messages meet. */
    atomic_int gate; /* how many calls may pass in all; later ones wait until it rises */
    atomic_int work_ms;
    atomic_int flaky_every; /* the multiples of this fail on their first attempt */
    atomic_bool outage;

    /* What became of them. */
    atomic_int started, running, most_running;
    atomic_int most_running_at_a_strike; /* as a message with a crash strike began or ended */
    atomic_int successes[RIG_MAX_NUMBERS];
} worker_rig;

/* Declares the main queue. Free stops any worker, and deletes the queues. */
worker_rig *rig_new(queue_type type);
void rig_free(worker_rig *rig);

/* Entries for a list of cmocka tests, whose state is a rig. */
int rig_set_up_classic(void **state);
int rig_set_up_quorum(void **state);
int rig_tear_down(void **state);
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_set_up_classic, rig_tear_down)
#define RIG_QUORUM_TEST(test)                                                                      \
    { #test " (quorum)", test, rig_set_up_quorum, rig_tear_down, NULL }
#define RIG_TEST_ON_BOTH(test) RIG_TEST(test), RIG_QUORUM_TEST(test)

/* Options as the rig's own begin, for the caller to free. */
rmqr_options *rig_options(const char *url, const char *queue);

/* These two make the options anew, so they come before any setter. */
void rig_use_url(worker_rig *rig, const char *url);
void rig_use_proxy(worker_rig *rig);

/* Start returns once the worker consumes. Stop fails the test unless the run was clean. */
void rig_start(worker_rig *rig);
/* One worker for both queues, which belongs to the first rig. */
void rig_start_with(worker_rig *rig, worker_rig *other);
void rig_stop(worker_rig *rig);
rmqr_status rig_finish(worker_rig *rig, rmqr_error *error);

/* Replaces the main queue by one of the same type with these arguments. */
void rig_redeclare(worker_rig *rig, amqp_table_t arguments);
rmqr_state rig_state(worker_rig *rig);
/* How many messages went through a retry queue or to the suspect queue without having failed. */
int rig_copies(worker_rig *rig);

void rig_send(worker_rig *rig, const char *body);
/* Takes the first message and gives it back, as a worker that died would. */
void rig_mark_redelivered(worker_rig *rig);
/* Declares a queue that nacks every message. */
void rig_declare_full(worker_rig *rig, const char *queue);

int64_t rig_depth(worker_rig *rig);
/* How many of the numbers below `count` have succeeded. */
int rig_succeeded(worker_rig *rig, int count);

/* Waits until each number below `count` has succeeded, and stops the worker. Then none may have
 * succeeded twice, and nothing may be left to handle. */
void rig_expect_each_once(worker_rig *rig, int count);

/* With no worker running: the main queue holds just this body, or nothing if it is NULL. */
void rig_expect_left(worker_rig *rig, const char *body);

/* Takes the next dead letter. */
void rig_expect_dead(worker_rig *rig, const char *body, const char *failure_class);

/* With the rig's options, rmqr_worker_new fails with this status and names `cause`. */
rmqr_error rig_expect_no_start(worker_rig *rig, rmqr_status status, const char *cause);

/* A poison body of `size` bytes, for the caller to free. */
char *large_poison(size_t size);

/* Fails if the process, which should be waiting, keeps a core busy for the next half second. */
void expect_no_spinning(void);

#endif
