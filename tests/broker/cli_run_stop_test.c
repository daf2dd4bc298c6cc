/* `rmqretry run`: timeouts, stopping, and programs that cannot be started. */
#include "harness/desk.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PLAIN "--no-quarantine", "--retries", "0"
/* Prints the id of a grandchild that only SIGKILL, or the end of the test, ends. */
#define STUBBORN                                                                                   \
    "sh", "-c", "trap '' TERM INT; while [ -d $DIR ]; do sleep 0.1; done & echo $! started; wait"
#define UNTIL_GO "echo started; while [ -d $DIR -a ! -e $DIR/go ]; do sleep 0.02; done; "

static void send_and_await_start(test_desk *desk) {
    client_send(desk->client, desk->queue.text, "order", amqp_empty_table);
    desk_await_output(desk, "started");
}

/* A zombie counts, since init may be slow to reap it. */
static bool has_ended(long pid) {
    test_name path = format_name("/proc/%ld/stat", pid);
    FILE *file = fopen(path.text, "re");
    char line[256] = "";
    bool ended = !file || !fgets(line, sizeof line, file) || strstr(line, ") Z ");
    if (file)
        fclose(file);
    return ended;
}

static void await_end_of_grandchild(test_desk *desk) {
    long pid = strtol(child_stdout(desk->worker), NULL, 10);
    assert_true(pid > 1);
    WAIT_UNTIL(has_ended(pid), PATIENCE_MS);
}

static void expect_given_back(test_desk *desk) {
    received *message = client_get(desk->client, desk->queue.text, PATIENCE_MS);
    assert_null(table_find(message->headers, "x-failure-reason"));
    received_free(message);
    assert_int_equal(client_depth(desk->client, desk->dlq.text), 0);
}

static void a_timeout_kills_the_whole_group_and_is_transient(void **state) {
    test_desk *desk = *state;
    desk_start_worker(desk, ARGS(PLAIN, "--timeout", "4s", "--", STUBBORN));
    int64_t sent_ms = now_ms();
    send_and_await_start(desk);
    desk_expect_dead(desk, "exhausted", 124, "timed out after 4s");
    assert_true(now_ms() - sent_ms >= 4000);
    await_end_of_grandchild(desk);
    desk_stop_worker(desk);
}

static void a_signal_to_our_whole_group_lets_the_program_finish(void **state) {
    test_desk *desk = *state;
    const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    test_name folder = format_name("DIR=%s", desk->folder.text);
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        child_free(desk->worker);
        /* A group of its own, as a shell gives it. */
        const char *script = UNTIL_GO "rm $DIR/go";
        desk->worker = child_spawn(ARGS("setsid", must_getenv("RMQRETRY_CLI"), "run",
                                        desk->queue.text, PLAIN, "--", "sh", "-c", script),
                                   ARGS(folder.text), NULL);
        send_and_await_start(desk);
        assert_int_equal(kill(-child_pid(desk->worker), signals[i]), 0);
        desk_await_log(desk, "stopping");
        child_signal(desk->worker, SIGTERM);
        desk_write(desk, "go", "", 0600);
        command_finish(desk->worker, 0);
        assert_contains(child_stderr(desk->worker), "succeeded");
        assert_int_equal(client_depth(desk->client, desk->queue.text), 0);
    }
}

static void a_passed_stop_deadline_kills_the_group_and_gives_the_message_back(void **state) {
    test_desk *desk = *state;
    desk_start_worker(desk, ARGS(PLAIN, "--stop-timeout", "300ms", "--", STUBBORN));
    send_and_await_start(desk);
    int64_t stopped_ms = now_ms();
    child_signal(desk->worker, SIGTERM);
    command_finish(desk->worker, 1);
    assert_true(now_ms() - stopped_ms >= 300);
    assert_contains(child_stderr(desk->worker), "the stop timeout of 300 ms passed");
    await_end_of_grandchild(desk);
    expect_given_back(desk);
}

static bool survives_interrupt(test_child *worker) {
    child_signal(worker, SIGINT);
    sleep_ms(100);
    return child_running(worker);
}

static void repeating_ctrl_c_does_the_same_at_once(void **state) {
    test_desk *desk = *state;
    desk_start_worker(desk, ARGS(PLAIN, "--stop-timeout", "1h", "--", STUBBORN));
    send_and_await_start(desk);
    WAIT_UNTIL(!survives_interrupt(desk->worker), PATIENCE_MS);
    command_finish(desk->worker, 1);
    await_end_of_grandchild(desk);
    expect_given_back(desk);
}

static void a_program_whose_worker_is_killed_still_reads_the_whole_body(void **state) {
    test_desk *desk = *state;
    const char *script = UNTIL_GO "wc -c";
    desk_start_worker(desk, ARGS(PLAIN, "--", "sh", "-c", script));
    amqp_bytes_t body = {1000000, must_alloc(1000000)};
    client_publish(desk->client, "", desk->queue.text, NULL, body);
    free(body.bytes);
    desk_await_output(desk, "started");
    child_signal(desk->worker, SIGKILL);
    command_finish(desk->worker, 128 + SIGKILL);
    desk_write(desk, "go", "", 0600);
    WAIT_UNTIL(strstr(child_stdout(desk->worker), "\n1000000\n"), PATIENCE_MS);
}

/* A copy of `true` in which a name that it needs is misspelt. */
static test_name break_binary(test_desk *desk, const char *edit) {
    test_name path = desk_write(desk, "binary", "", 0700);
    test_child *editor = child_spawn(
        ARGS("sh", "-c", "LC_ALL=C sed \"$1\" /bin/true >\"$0\"", path.text, edit), NULL, NULL);
    command_finish(editor, 0);
    child_free(editor);
    return path;
}

static void a_program_that_cannot_be_started_is_an_error_at_start(void **state) {
    static const struct {
        const char *text;
        mode_t mode;
        const char *error;
    } files[] = {
        {"#!/bin/sh\n", 0600, "is not executable"},
        {"#!/bin/sh\r\nexit 0\r\n", 0700, "CRLF"},
        {"#!/usr/bin/env sh\r\n", 0700, "CRLF"},
        {"\xef\xbb\xbf#!/bin/sh\n", 0700, "byte order mark"},
        {"#!/no/such/python\n", 0700, "'/no/such/python': No such file"},
        {"#! /usr/bin/env no-such-python\n", 0700, "'no-such-python' is not on PATH"},
        {"#!/usr/bin/env -S no-such-python -u\n", 0700, "'no-such-python' is not on PATH"},
        {"#!/usr/bin/env\tno-such-python\n", 0700, "'no-such-python' is not on PATH"},
        {"#!/usr/bin/env\t-S\tno-such-python\n", 0700, "'no-such-python' is not on PATH"},
        {"#!/usr/bin/env sh -e\n", 0700, "'sh -e' is not on PATH"},
        {"#!\n", 0700, "names no interpreter"},
        {"exit 0\n", 0700, "#!/bin/sh"},
        {"", 0700, "#!/bin/sh"},
    };
    test_desk *desk = *state;
    test_name fresh = unique_name("never");
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        test_name path = desk_write(desk, "program", files[i].text, files[i].mode);
        command_expect(ARGS("run", fresh.text, "--", path.text), 1, files[i].error);
        unlink(path.text);
    }
    command_expect(ARGS("run", fresh.text, "--", desk->folder.text), 1, "is not a file");
    command_expect(ARGS("run", fresh.text, "--", "./missing"), 1, "No such file");
    command_expect(ARGS("run", fresh.text, "--", "Makefile"), 1, "write ./Makefile");
    command_expect(ARGS("run", fresh.text, "--", "cat -n"), 1, "no shell is used");
    assert_int_equal(client_depth(desk->client, fresh.text), -1);
}

static void messages_wait_for_a_program_that_has_vanished(void **state) {
    test_desk *desk = *state;
    const char *script = "#!/usr/bin/env sh\ncat\n";
    test_name path = desk_write(desk, "program", script, 0700);
    desk_start_worker(desk, ARGS(PLAIN, "--", path.text));
    unlink(path.text);
    client_send_numbered(desk->client, desk->queue.text, 3);
    desk_await_log(desk, "cannot_start");
    test_name next = desk_write(desk, "next", script, 0700);
    assert_int_equal(rename(next.text, path.text), 0);
    desk_await_output(desk, "012");
    desk_stop_worker(desk);
    assert_int_equal(client_depth(desk->client, desk->dlq.text), 0);
}

static void expect_wait_and_stop(test_desk *desk, const char *cause) {
    client_send(desk->client, desk->queue.text, "order", amqp_empty_table);
    desk_await_log(desk, "cannot_start");
    assert_contains(strstr(child_stderr(desk->worker), "cannot_start"), cause);
    child_signal(desk->worker, SIGTERM);
    command_finish(desk->worker, 1);
    expect_given_back(desk);
}

static void an_interpreter_that_has_vanished_makes_no_dead_letters(void **state) {
    test_desk *desk = *state;
    test_name path = desk_write(desk, "program", "#!/usr/bin/env sh\n", 0700);
    desk_start_worker(desk, ARGS(PLAIN, "--stop-timeout", "1h", "--", path.text));
    desk_write(desk, "program", "#!/usr/bin/env no-such-python\n", 0700);
    expect_wait_and_stop(desk, "not on PATH");
}

static void a_binary_for_another_system_makes_no_dead_letters(void **state) {
    test_desk *desk = *state;
    test_name path = break_binary(desk, "s,/ld-,/xx-,");
    desk_start_worker(desk, ARGS(PLAIN, "--stop-timeout", "1h", "--", path.text));
    expect_wait_and_stop(desk, "built for another system");
}

static void a_missing_shared_library_makes_no_dead_letters(void **state) {
    test_desk *desk = *state;
    test_name path = break_binary(desk, "s,libc[.]so,libX.so,");
    desk_start_worker(desk, ARGS(PLAIN, "--stop-timeout", "1h", "--", path.text));
    expect_wait_and_stop(desk, "libX.so");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DESK_TEST(a_timeout_kills_the_whole_group_and_is_transient),
        DESK_TEST(a_signal_to_our_whole_group_lets_the_program_finish),
        DESK_TEST(a_passed_stop_deadline_kills_the_group_and_gives_the_message_back),
        DESK_TEST(repeating_ctrl_c_does_the_same_at_once),
        DESK_TEST(a_program_whose_worker_is_killed_still_reads_the_whole_body),
        DESK_TEST(a_program_that_cannot_be_started_is_an_error_at_start),
        DESK_TEST(messages_wait_for_a_program_that_has_vanished),
        DESK_TEST(an_interpreter_that_has_vanished_makes_no_dead_letters),
        DESK_TEST(a_binary_for_another_system_makes_no_dead_letters),
        DESK_TEST(a_missing_shared_library_makes_no_dead_letters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
