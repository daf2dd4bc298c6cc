#include "harness/command.h"

#include "support/wait.h"

#include <string.h>

enum { MAX_ARGS = 64 };

test_child *command_start(const char *const args[], const char *const env[], const char *input) {
    /* Without it the command would try whatever listens on localhost. */
    must_getenv("RMQRETRY_URL");
    const char *argv[MAX_ARGS] = {must_getenv("RMQRETRY_CLI")};
    for (size_t i = 0; args[i]; i++) {
        if (i + 2 == MAX_ARGS)
            fail_test("too many arguments");
        argv[i + 1] = args[i];
    }
    return child_spawn(argv, env, input);
}

void command_finish(test_child *command, int exit_code) {
    int actual = child_wait(command, 8 * (int64_t)PATIENCE_MS);
    if (actual != exit_code)
        fail_test("exit code %d, not %d\nstderr: %.4000s\nstdout: %.1000s", actual, exit_code,
                  child_stderr(command), child_stdout(command));
    /* A sanitizer exits with 1, as an expected failure does. */
    assert_lacks(child_stderr(command), "Sanitizer:");
    assert_lacks(child_stderr(command), ": runtime error:");
}

test_child *command_run(const char *const args[], int exit_code) {
    test_child *command = command_start(args, NULL, NULL);
    command_finish(command, exit_code);
    return command;
}

void command_expect(const char *const args[], int exit_code, const char *message) {
    test_child *command = command_run(args, exit_code);
    assert_contains(child_stderr(command), message);
    child_free(command);
}

void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part))
        fail_test("\"%s\" is not in:\n%.4000s", part, text);
}

void assert_lacks(const char *text, const char *part) {
    if (strstr(text, part))
        fail_test("\"%s\" is in:\n%.4000s", part, text);
}

json_t *parse_json_lines(const char *text) {
    json_t *values = json_array();
    while (*text) {
        size_t length = strcspn(text, "\n");
        json_error_t error;
        if (json_array_append_new(values, json_loadb(text, length, JSON_ALLOW_NUL, &error)) != 0)
            fail_test("not JSON (%s): %.*s", error.text, (int)length, text);
        text += length + (text[length] == '\n');
    }
    return values;
}
