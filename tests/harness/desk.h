/* A cmocka fixture for the DLQ commands: a queue, its DLQ, a scratch folder and a terminal. */
#ifndef HARNESS_DESK_H
#define HARNESS_DESK_H

#include "harness/command.h"
#include "support/broker.h"
#include "support/received.h"
#include "support/test.h"
#include "support/wait.h"

typedef struct {
    test_name queue, dlq, folder;
    test_client *client;
    int terminal;
    char screen[16384];
} test_desk;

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

/* For the list of tests. *state is a test_desk. */
int desk_setup(void **state);
int desk_teardown(void **state);
#define AT_DESK(test, type)                                                                        \
    {                                                                                              \
#test " " #type, test, desk_setup, desk_teardown, &(queue_type) { type }                   \
    }
#define ON_EACH_DLQ(test) AT_DESK(test, QUEUE_CLASSIC), AT_DESK(test, QUEUE_QUORUM)

#endif
