/* Child processes. Their input and output are kept in memory files, so nothing blocks on a pipe. */
#ifndef SUPPORT_CHILD_H
#define SUPPORT_CHILD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* A NULL-terminated list of strings, as in ARGS("sh", "-c", "exit 3"). */
#define ARGS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The Python that sees the system's packages (pika), whichever is first on PATH. */
#define SYSTEM_PYTHON "/usr/bin/python3"

typedef struct test_child test_child;

/* Starts argv[0], looked up on PATH. env is NULL or "NAME=value" strings that are laid over ours.
 * input is NULL or the text on its stdin. */
test_child *child_spawn(const char *const argv[], const char *const env[], const char *input);

pid_t child_pid(const test_child *child);
bool child_running(test_child *child);

/* Does nothing once the child has ended. */
void child_signal(test_child *child, int signal_number);

/* The exit code, or 128 plus the signal that ended it. When time runs out, kills the child and
 * fails the test. */
int child_wait(test_child *child, int64_t timeout_ms);

/* All that it has written so far; valid until the same call is made again. */
const char *child_stdout(test_child *child);
const char *child_stderr(test_child *child);

/* Kills the child if it still runs. Takes NULL. */
void child_free(test_child *child);

#endif
