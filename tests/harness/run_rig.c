#include "harness/run_rig.h"

#include "support/test.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int run_rig_setup(void **state) {
    run_rig *rig = *state = must_alloc(sizeof *rig);
    rig->client = client_connect(NULL);
    rig->queue = unique_name("run");
    rig->dlq = format_name("%s.dlq", rig->queue.text);
    rig->folder = format_name("%s/run-XXXXXX", must_getenv("RMQRETRY_BUILD"));
    assert_non_null(mkdtemp(rig->folder.text));
    client_declare(rig->client, rig->queue.text, QUEUE_CLASSIC, amqp_empty_table);
    client_declare(rig->client, rig->dlq.text, QUEUE_CLASSIC, amqp_empty_table);
    return 0;
}

int run_rig_teardown(void **state) {
    run_rig *rig = *state;
    child_free(rig->worker);
    child_free(rig->other);
    test_child *remover = child_spawn(ARGS("rm", "-rf", rig->folder.text), NULL, NULL);
    int status = child_wait(remover, PATIENCE_MS);
    child_free(remover);
    client_close(rig->client);
    free(rig);
    return status;
}

static void await_text(test_child *worker, const char *(*stream)(test_child *), const char *text) {
    int64_t deadline = now_ms() + PATIENCE_MS;
    while (!strstr(stream(worker), text) && child_running(worker) && now_ms() < deadline)
        sleep_ms(10);
    if (!strstr(stream(worker), text))
        fail_test("waited in vain for \"%s\"\nstderr: %.4000s\nstdout: %.2000s", text,
                  child_stderr(worker), child_stdout(worker));
}

void run_rig_await_log(run_rig *rig, const char *text) {
    await_text(rig->worker, child_stderr, text);
}

void run_rig_await_output(run_rig *rig, const char *text) {
    await_text(rig->worker, child_stdout, text);
}

void run_rig_start(run_rig *rig, const char *const args[]) {
    const char *all[40] = {"run", rig->queue.text};
    for (size_t i = 0; args[i]; i++)
        all[i + 2] = args[i];
    test_name folder = format_name("DIR=%s", rig->folder.text);
    child_free(rig->worker);
    rig->worker = command_start(all, ARGS(folder.text, "RMQRETRY_MESSAGE_ID=inherited"), NULL);
    run_rig_await_log(rig, "consuming");
}

void run_rig_stop(run_rig *rig) {
    child_signal(rig->worker, SIGTERM);
    command_finish(rig->worker, 0);
}

void run_rig_expect_dead(run_rig *rig, const char *failure_class, int code, const char *reason) {
    received *letter = client_get(rig->client, rig->dlq.text, PATIENCE_MS);
    assert_string_equal(received_text(letter, "x-failure-reason"), reason);
    assert_string_equal(received_text(letter, "x-failure-class"), failure_class);
    assert_int_equal(table_int(letter->headers, "x-failure-code"), code);
    received_free(letter);
}

test_name run_rig_write(const run_rig *rig, const char *name, const char *text, mode_t mode) {
    test_name path = format_name("%s/%s", rig->folder.text, name);
    int file = open(path.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
    assert_int_equal(write(file, text, strlen(text)), strlen(text));
    close(file);
    return path;
}
