/* A queue, a folder and `rmqretry run`, as the state of a cmocka test. */
#ifndef HARNESS_RUN_RIG_H
#define HARNESS_RUN_RIG_H

#include "harness/command.h"
#include "support/broker.h"
#include "support/received.h"
#include "support/wait.h"

typedef struct {
    test_client *client;
    test_name queue, dlq; /* classic queues that exist */
    test_name folder;     /* the program sees it as $DIR */
    test_child *worker;
    test_child *other; /* freed with the rest */
} run_rig;

int run_rig_setup(void **state);
int run_rig_teardown(void **state);
#define RUN_TEST(test) cmocka_unit_test_setup_teardown(test, run_rig_setup, run_rig_teardown)

/* Starts `rmqretry run QUEUE ARGS...`, and returns once it consumes. */
void run_rig_start(run_rig *rig, const char *const args[]);

/* Sends SIGTERM and expects exit code 0. */
void run_rig_stop(run_rig *rig);

/* Wait for a text in the worker's log, or in what its programs printed. */
void run_rig_await_log(run_rig *rig, const char *text);
void run_rig_await_output(run_rig *rig, const char *text);

/* Takes the next dead letter and checks it. */
void run_rig_expect_dead(run_rig *rig, const char *failure_class, int code, const char *reason);

/* Writes a file in the folder, and returns its path. */
test_name run_rig_write(const run_rig *rig, const char *name, const char *text, mode_t mode);

#endif
