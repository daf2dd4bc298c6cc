/* `rmqretry run`: timeouts, stopping, and programs that cannot be started. */
#include "harness/run_rig.h"
#include "support/test.h"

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

static void send_and_await_start(run_rig *rig) {
    client_send(rig->client, rig->queue.text, "order", amqp_empty_table);
    run_rig_await_output(rig, "started");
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

static void await_end_of_grandchild(run_rig *rig) {
    long pid = strtol(child_stdout(rig->worker), NULL, 10);
    assert_true(pid > 1);
    WAIT_UNTIL(has_ended(pid), PATIENCE_MS);
}

static void expect_given_back(run_rig *rig) {
    received *message = client_get(rig->client, rig->queue.text, PATIENCE_MS);
    assert_null(table_find(message->headers, "x-failure-reason"));
    received_free(message);
    assert_int_equal(client_depth(rig->client, rig->dlq.text), 0);
}

static void a_timeout_kills_the_whole_group_and_is_transient(void **state) {
    run_rig *rig = *state;
    run_rig_start(rig, ARGS(PLAIN, "--timeout", "1s", "--", STUBBORN));
    int64_t sent_ms = now_ms();
    send_and_await_start(rig);
    run_rig_expect_dead(rig, "exhausted", 124, "timed out after 1s");
    assert_true(now_ms() - sent_ms >= 1000);
    await_end_of_grandchild(rig);
    run_rig_stop(rig);
}

static void a_signal_to_our_whole_group_lets_the_program_finish(void **state) {
    run_rig *rig = *state;
    const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    test_name folder = format_name("DIR=%s", rig->folder.text);
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        child_free(rig->worker);
        /* A group of its own, as a shell gives it. */
        const char *script = UNTIL_GO "rm $DIR/go";
        rig->worker = child_spawn(ARGS("setsid", must_getenv("RMQRETRY_CLI"), "run",
                                       rig->queue.text, PLAIN, "--", "sh", "-c", script),
                                  ARGS(folder.text), NULL);
        send_and_await_start(rig);
        assert_int_equal(kill(-child_pid(rig->worker), signals[i]), 0);
        run_rig_await_log(rig, "stopping");
        child_signal(rig->worker, SIGTERM);
        run_rig_write(rig, "go", "", 0600);
        command_finish(rig->worker, 0);
        assert_contains(child_stderr(rig->worker), "succeeded");
        assert_int_equal(client_depth(rig->client, rig->queue.text), 0);
    }
}

static void a_passed_stop_deadline_kills_the_group_and_gives_the_message_back(void **state) {
    run_rig *rig = *state;
    run_rig_start(rig, ARGS(PLAIN, "--stop-timeout", "300ms", "--", STUBBORN));
    send_and_await_start(rig);
    int64_t stopped_ms = now_ms();
    child_signal(rig->worker, SIGTERM);
    command_finish(rig->worker, 1);
    assert_true(now_ms() - stopped_ms >= 300);
    assert_contains(child_stderr(rig->worker), "the stop timeout of 300 ms passed");
    await_end_of_grandchild(rig);
    expect_given_back(rig);
}

static bool survives_interrupt(test_child *worker) {
    child_signal(worker, SIGINT);
    sleep_ms(100);
    return child_running(worker);
}

static void repeating_ctrl_c_does_the_same_at_once(void **state) {
    run_rig *rig = *state;
    run_rig_start(rig, ARGS(PLAIN, "--stop-timeout", "1h", "--", STUBBORN));
    send_and_await_start(rig);
    WAIT_UNTIL(!survives_interrupt(rig->worker), PATIENCE_MS);
    command_finish(rig->worker, 1);
    await_end_of_grandchild(rig);
    expect_given_back(rig);
}

static void a_program_whose_worker_is_killed_still_reads_the_whole_body(void **state) {
    run_rig *rig = *state;
    const char *script = UNTIL_GO "wc -c";
    run_rig_start(rig, ARGS(PLAIN, "--", "sh", "-c", script));
    amqp_bytes_t body = {1000000, must_alloc(1000000)};
    client_publish(rig->client, "", rig->queue.text, NULL, body);
    free(body.bytes);
    run_rig_await_output(rig, "started");
    child_signal(rig->worker, SIGKILL);
    command_finish(rig->worker, 128 + SIGKILL);
    run_rig_write(rig, "go", "", 0600);
    WAIT_UNTIL(strstr(child_stdout(rig->worker), "\n1000000\n"), PATIENCE_MS);
}

/* A copy of `true` in which a name that it needs is misspelt. */
static test_name break_binary(run_rig *rig, const char *edit) {
    test_name path = run_rig_write(rig, "binary", "", 0700);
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
        {"#!/usr/bin/env sh -e\n", 0700, "needs env -S"},
        {"#!\n", 0700, "names no interpreter"},
        {"exit 0\n", 0700, "#!/bin/sh"},
        {"", 0700, "#!/bin/sh"},
        {"\177ELF", 0700, "cut short"},
    };
    run_rig *rig = *state;
    test_name fresh = unique_name("never");
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        test_name path = run_rig_write(rig, "program", files[i].text, files[i].mode);
        command_expect(ARGS("run", fresh.text, "--", path.text), 1, files[i].error);
        unlink(path.text);
    }
    test_name foreign = break_binary(rig, "s,/ld-,/xx-,");
    command_expect(ARGS("run", fresh.text, "--", foreign.text), 1, "built for another system");
    command_expect(ARGS("run", fresh.text, "--", rig->folder.text), 1, "is not a file");
    command_expect(ARGS("run", fresh.text, "--", "./missing"), 1, "No such file");
    command_expect(ARGS("run", fresh.text, "--", "Makefile"), 1, "write ./Makefile");
    command_expect(ARGS("run", fresh.text, "--", "cat -n"), 1, "no shell is used");
    assert_int_equal(client_depth(rig->client, fresh.text), -1);
}

static void messages_wait_for_a_program_that_has_vanished(void **state) {
    run_rig *rig = *state;
    const char *script = "#!/usr/bin/env sh\ncat\n";
    test_name path = run_rig_write(rig, "program", script, 0700);
    run_rig_start(rig, ARGS(PLAIN, "--", path.text));
    unlink(path.text);
    client_send_numbered(rig->client, rig->queue.text, 3);
    run_rig_await_log(rig, "cannot_start");
    test_name next = run_rig_write(rig, "next", script, 0700);
    assert_int_equal(rename(next.text, path.text), 0);
    run_rig_await_output(rig, "012");
    run_rig_stop(rig);
    assert_int_equal(client_depth(rig->client, rig->dlq.text), 0);
}

static void expect_wait_and_stop(run_rig *rig, const char *cause) {
    client_send(rig->client, rig->queue.text, "order", amqp_empty_table);
    run_rig_await_log(rig, "cannot_start");
    assert_contains(strstr(child_stderr(rig->worker), "cannot_start"), cause);
    child_signal(rig->worker, SIGTERM);
    command_finish(rig->worker, 1);
    expect_given_back(rig);
}

static void an_interpreter_that_has_vanished_makes_no_dead_letters(void **state) {
    run_rig *rig = *state;
    test_name path = run_rig_write(rig, "program", "#!/usr/bin/env sh\n", 0700);
    run_rig_start(rig, ARGS(PLAIN, "--stop-timeout", "1h", "--", path.text));
    run_rig_write(rig, "program", "#!/usr/bin/env no-such-python\n", 0700);
    expect_wait_and_stop(rig, "not on PATH");
}

static void a_missing_shared_library_makes_no_dead_letters(void **state) {
    run_rig *rig = *state;
    test_name path = break_binary(rig, "s,libc[.]so,libX.so,");
    run_rig_start(rig, ARGS(PLAIN, "--stop-timeout", "1h", "--", path.text));
    expect_wait_and_stop(rig, "libX.so");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RUN_TEST(a_timeout_kills_the_whole_group_and_is_transient),
        RUN_TEST(a_signal_to_our_whole_group_lets_the_program_finish),
        RUN_TEST(a_passed_stop_deadline_kills_the_group_and_gives_the_message_back),
        RUN_TEST(repeating_ctrl_c_does_the_same_at_once),
        RUN_TEST(a_program_whose_worker_is_killed_still_reads_the_whole_body),
        RUN_TEST(a_program_that_cannot_be_started_is_an_error_at_start),
        RUN_TEST(messages_wait_for_a_program_that_has_vanished),
        RUN_TEST(an_interpreter_that_has_vanished_makes_no_dead_letters),
        RUN_TEST(a_missing_shared_library_makes_no_dead_letters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
