/* The command's cmocka fixture: a queue, its DLQ, a scratch folder and a terminal. */
#ifndef HARNESS_DESK_H
#define HARNESS_DESK_H

#include "harness/command.h"
#include "support/api.h"
#include "support/broker.h"
#include "support/received.h"
#include "support/test.h"
#include "support/wait.h"

typedef struct {
    test_name queue, dlq, folder;
    test_name vhost, url; /* the vhost is "" unless the desk has its own */
    test_client *client;
    test_child *worker; /* of desk_start_worker */
    test_child *last;   /* of desk_run */
    test_child *other;  /* the test's own, freed with the rest */
    int terminal;
    char screen[16384];
} test_desk;

/* In a vhost of its own, whose default queue type may be NULL. The queues are "orders" and
 * "orders.dlq", and do not exist yet. */
test_desk *desk_new_in_vhost(const char *default_queue_type);
void desk_free(test_desk *desk);

/* A dead letter from the desk's queue, whose body is its id. It failed on 2020-01-02. */
void desk_bury(test_desk *desk, const char *id, const char *failure_class, const char *reason);

/* Waits until the queue has that many ready messages. */
void desk_expect_depth(test_desk *desk, const char *queue, int64_t depth);

/* Waits until the broker has noticed that a killed command's scan of the queue is over. */
void desk_await_scan_end(test_desk *desk, const char *queue);

/* Takes messages until it has seen each of the bodies "0" to "<count - 1>". */
void desk_expect_numbers(test_desk *desk, const char *queue, int count);

/* Lists the DLQ, and checks its ids, as in "a b c ". */
void desk_expect_ids(test_desk *desk, const char *ids);

/* Runs a command that must exit with this code and print `text` on stdout. */
void desk_expect_output(const char *const args[], int exit_code, const char *text);

/* Starts bash in the folder, with pipefail, $Q, $DLQ, $ROOT, $TTY and a function `rmqretry`. */
test_child *desk_start(test_desk *desk, const char *script);

/* Runs a script that must exit with this code and print `text` on stdout or stderr. */
void desk_script(test_desk *desk, const char *script, int exit_code, const char *text);

/* Waits until the terminal $TTY has shown the text; types on it. */
void desk_await_screen(test_desk *desk, const char *text);
void desk_type(test_desk *desk, const char *text);

/* Starts `rmqretry run QUEUE ARGS...`, with the folder in $DIR, and returns once it consumes. */
void desk_start_worker(test_desk *desk, const char *const args[]);

/* Sends SIGTERM and expects exit code 0. */
void desk_stop_worker(test_desk *desk);

/* Wait for a text in the worker's log, or in what its programs printed. */
void desk_await_log(test_desk *desk, const char *text);
void desk_await_output(test_desk *desk, const char *text);

/* Takes the next dead letter and checks it. */
void desk_expect_dead(test_desk *desk, const char *failure_class, int code, const char *reason);

/* Writes a file in the folder, and returns its path. */
test_name desk_write(const test_desk *desk, const char *name, const char *text, mode_t mode);

/* Starts the command with the desk's own vhost in RMQRETRY_URL and RMQRETRY_API. */
test_child *desk_start_command(const test_desk *desk, const char *const args[]);

/* Runs it to its end, and returns its stdout. That and desk->last last until the next run. */
const char *desk_run(test_desk *desk, const char *const args[], int exit_code);

/* Waits until the API's figure, such as "messages", has this value. */
void desk_await_statistic(const test_desk *desk, const char *queue, const char *key, long value);

/* A classic queue "orders" that is full, so that the broker holds the retries that fall due. */
void desk_declare_full_queue(test_desk *desk);

/* For the list of tests. *state is a test_desk. The main queue is classic; `type` is the DLQ's. */
int desk_setup_in_vhost(void **state);
int desk_setup(void **state);
int desk_teardown(void **state);
#define AT_DESK(test, type)                                                                        \
    {                                                                                              \
#test " " #type, test, desk_setup, desk_teardown, &(queue_type) { type }                   \
    }
#define DESK_TEST(test)                                                                            \
    {                                                                                              \
#test, test, desk_setup, desk_teardown, &(queue_type) { QUEUE_CLASSIC }                    \
    }
#define DESK_TEST_IN_VHOST(test)                                                                   \
    cmocka_unit_test_setup_teardown(test, desk_setup_in_vhost, desk_teardown)
#define ON_EACH_DLQ(test) AT_DESK(test, QUEUE_CLASSIC), AT_DESK(test, QUEUE_QUORUM)

#endif
