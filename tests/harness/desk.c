#include "harness/desk.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int desk_setup(void **state) {
    queue_type type = *(queue_type *)*state;
    test_desk *desk = *state = must_alloc(sizeof *desk);
    desk->queue = unique_name("desk");
    desk->dlq = format_name("%s.dlq", desk->queue.text);
    desk->folder = format_name("%s/desk-XXXXXX", must_getenv("RMQRETRY_BUILD"));
    assert_non_null(mkdtemp(desk->folder.text));
    desk->terminal = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    assert_int_equal(unlockpt(desk->terminal), 0);
    desk->client = client_connect(NULL);
    client_declare(desk->client, desk->queue.text, QUEUE_CLASSIC, amqp_empty_table);
    client_declare(desk->client, desk->dlq.text, type,
                   type == QUEUE_QUORUM ? TABLE(entry_text("x-overflow", "reject-publish"),
                                                entry_int("x-delivery-limit", INT32_MAX))
                                        : amqp_empty_table);
    return 0;
}

int desk_teardown(void **state) {
    test_desk *desk = *state;
    desk_script(desk, "rm -r \"$PWD\"", 0, "");
    close(desk->terminal);
    client_delete(desk->client, desk->queue.text);
    client_delete(desk->client, desk->dlq.text);
    client_close(desk->client);
    free(desk);
    return 0;
}

void desk_bury(test_desk *desk, const char *id, const char *failure_class, const char *reason) {
    client_send(desk->client, desk->dlq.text, id,
                TABLE(entry_text("x-failure-id", id), entry_text("x-failure-class", failure_class),
                      entry_text("x-failure-reason", reason), entry_int("x-retry-count", 5),
                      entry_text("x-original-queue", desk->queue.text),
                      entry_text("x-failed-at", "2020-01-02T03:04:05.678Z")));
}

void desk_expect_depth(test_desk *desk, const char *queue, int64_t depth) {
    WAIT_UNTIL(client_depth(desk->client, queue) == depth, PATIENCE_MS);
}

/* Asking about another connection's exclusive queue closes the channel. */
static bool is_scanned(const char *queue) {
    amqp_connection_state_t connection = plain_connect(NULL);
    amqp_queue_declare(connection, CLIENT_CHANNEL,
                       amqp_cstring_bytes(format_name("%s.scan", queue).text), true, false, false,
                       false, amqp_empty_table);
    amqp_rpc_reply_t reply = amqp_get_rpc_reply(connection);
    bool gone = reply.reply.id == AMQP_CHANNEL_CLOSE_METHOD &&
                ((amqp_channel_close_t *)reply.reply.decoded)->reply_code == AMQP_NOT_FOUND;
    amqp_connection_close(connection, AMQP_REPLY_SUCCESS);
    amqp_destroy_connection(connection);
    return !gone;
}

void desk_await_scan_end(test_desk *desk, const char *queue) {
    WAIT_UNTIL(!is_scanned(queue) && client_consumers(desk->client, queue) == 0 &&
                   client_depth(desk->client, queue) > 0,
               PATIENCE_MS);
}

void desk_expect_numbers(test_desk *desk, const char *queue, int count) {
    bool *seen = must_alloc((size_t)count);
    for (int missing = count; missing > 0;) {
        received *message = client_get(desk->client, queue, PATIENCE_MS);
        long number = strtol(message->body.bytes, NULL, 10);
        assert_in_range(number, 0, count - 1);
        missing -= !seen[number];
        seen[number] = true;
        received_free(message);
    }
    free(seen);
}

void desk_expect_ids(test_desk *desk, const char *ids) {
    test_child *list = command_run(ARGS("list", desk->dlq.text, "--json"), 0);
    json_t *letters = parse_json_lines(child_stdout(list));
    test_name found = {""};
    for (size_t i = 0; i < json_array_size(letters); i++)
        found = format_name("%s%s ", found.text,
                            json_string_value(json_object_get(json_array_get(letters, i), "id")));
    assert_string_equal(found.text, ids);
    json_decref(letters);
    child_free(list);
}

void desk_expect_output(const char *const args[], int exit_code, const char *text) {
    test_child *command = command_run(args, exit_code);
    assert_contains(child_stdout(command), text);
    child_free(command);
}

test_child *desk_start(test_desk *desk, const char *script) {
    const char *prelude = "set -o pipefail; ROOT=$PWD Q=$1 DLQ=$2 TTY=$3; cd \"$4\" || exit 99; "
                          "rmqretry() { \"$RMQRETRY_CLI\" \"$@\"; }; eval \"$5\"";
    return child_spawn(ARGS("bash", "-c", prelude, "bash", desk->queue.text, desk->dlq.text,
                            ptsname(desk->terminal), desk->folder.text, script),
                       NULL, NULL);
}

void desk_script(test_desk *desk, const char *script, int exit_code, const char *text) {
    test_child *shell = desk_start(desk, script);
    command_finish(shell, exit_code);
    if (!strstr(child_stdout(shell), text) && !strstr(child_stderr(shell), text))
        fail_test("%s\nlacks '%s':\n%s%s", script, text, child_stdout(shell), child_stderr(shell));
    child_free(shell);
}

static bool screen_shows(test_desk *desk, const char *text) {
    size_t used = strlen(desk->screen);
    ssize_t got = read(desk->terminal, desk->screen + used, sizeof desk->screen - 1 - used);
    desk->screen[used + (got > 0 ? (size_t)got : 0)] = '\0';
    return strstr(desk->screen, text) != NULL;
}

void desk_await_screen(test_desk *desk, const char *text) {
    WAIT_UNTIL(screen_shows(desk, text), PATIENCE_MS);
    desk->screen[0] = '\0';
}

void desk_type(test_desk *desk, const char *text) {
    assert_int_equal(write(desk->terminal, text, strlen(text)), strlen(text));
}
