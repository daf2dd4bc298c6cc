/* Running the rmqretry command. It finds the test broker through RMQRETRY_URL. */
#ifndef HARNESS_COMMAND_H
#define HARNESS_COMMAND_H

#include "support/child.h"

#include <jansson.h>

/* As in command_start(ARGS("status", queue), NULL, NULL); the rest is as for child_spawn. */
test_child *command_start(const char *const args[], const char *const env[], const char *input);

/* Waits for the end. Fails the test, showing the output, unless the exit code is the one given. */
void command_finish(test_child *command, int exit_code);

/* Both at once. Read the result with child_stdout and child_stderr, then child_free it. */
test_child *command_run(const char *const args[], int exit_code);

/* Runs a command that must exit with this code and say `message` on stderr. */
void command_expect(const char *const args[], int exit_code, const char *message);

/* These fail the test and show the text. */
void assert_contains(const char *text, const char *part);
void assert_lacks(const char *text, const char *part);

/* An array of the values in a text with one a line. Fails the test if a line is not JSON. */
json_t *parse_json_lines(const char *text);

#endif
