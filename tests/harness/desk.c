#include "harness/desk.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static test_desk *open_desk(const char *url, test_name queue) {
    test_desk *desk = must_alloc(sizeof *desk);
    desk->url = format_name("%s", url);
    desk->queue = queue;
    desk->dlq = format_name("%s.dlq", desk->queue.text);
    desk->folder = format_name("%s/desk-XXXXXX", must_getenv("RMQRETRY_BUILD"));
    assert_non_null(mkdtemp(desk->folder.text));
    desk->terminal = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    assert_int_equal(unlockpt(desk->terminal), 0);
    desk->client = client_connect(url);
    return desk;
}

test_desk *desk_new_in_vhost(const char *default_queue_type) {
    test_name vhost = api_new_vhost(default_queue_type);
    test_desk *desk =
        open_desk(broker_url_as("guest", "guest", vhost.text).text, format_name("orders"));
    desk->vhost = vhost;
    return desk;
}

int desk_setup_in_vhost(void **state) {
    *state = desk_new_in_vhost(NULL);
    return 0;
}

int desk_setup(void **state) {
    queue_type type = *(queue_type *)*state;
    test_desk *desk = *state = open_desk(broker_url(), unique_name("desk"));
    client_declare(desk->client, desk->queue.text, QUEUE_CLASSIC, amqp_empty_table);
    client_declare(desk->client, desk->dlq.text, type,
                   type == QUEUE_QUORUM ? TABLE(entry_text("x-overflow", "reject-publish"),
                                                entry_int("x-delivery-limit", INT32_MAX))
                                        : amqp_empty_table);
    return 0;
}

void desk_free(test_desk *desk) {
    child_free(desk->worker);
    child_free(desk->last);
    child_free(desk->other);
    desk_script(desk, "rm -rf \"$PWD\"", 0, "");
    close(desk->terminal);
    if (*desk->vhost.text) {
        client_close(desk->client);
        api_delete_vhost(desk->vhost.text);
    } else {
        client_delete(desk->client, desk->queue.text);
        client_delete(desk->client, desk->dlq.text);
        client_close(desk->client);
    }
    free(desk);
}

int desk_teardown(void **state) {
    desk_free(*state);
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

/* It consumes, since a round trip for each message takes minutes on a busy machine. */
void desk_expect_numbers(test_desk *desk, const char *queue, int count) {
    bool *seen = must_alloc((size_t)count);
    amqp_connection_state_t connection = plain_connect(desk->url.text);
    assert_non_null(amqp_basic_consume(connection, CLIENT_CHANNEL, amqp_cstring_bytes(queue),
                                       amqp_empty_bytes, false, true, false, amqp_empty_table));
    for (int missing = count; missing > 0;) {
        amqp_envelope_t envelope;
        struct timeval patience = {.tv_sec = PATIENCE_MS / 1000};
        if (amqp_consume_message(connection, &envelope, &patience, 0).reply_type !=
            AMQP_RESPONSE_NORMAL)
            fail_test("%s lacks %d of %d numbers", queue, missing, count);
        amqp_bytes_t body = envelope.message.body;
        test_name text = format_name("%.*s", (int)body.len, body.len ? (char *)body.bytes : "");
        amqp_destroy_envelope(&envelope);
        long number = strtol(text.text, NULL, 10);
        assert_in_range(number, 0, count - 1);
        missing -= !seen[number];
        seen[number] = true;
    }
    plain_close(connection);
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

static void await_text(test_child *worker, const char *(*stream)(test_child *), const char *text) {
    int64_t deadline = now_ms() + PATIENCE_MS;
    while (!strstr(stream(worker), text) && child_running(worker) && now_ms() < deadline)
        sleep_ms(10);
    if (!strstr(stream(worker), text))
        fail_test("waited in vain for \"%s\"\nstderr: %.4000s\nstdout: %.2000s", text,
                  child_stderr(worker), child_stdout(worker));
}

void desk_await_log(test_desk *desk, const char *text) {
    await_text(desk->worker, child_stderr, text);
}

void desk_await_output(test_desk *desk, const char *text) {
    await_text(desk->worker, child_stdout, text);
}

void desk_start_worker(test_desk *desk, const char *const args[]) {
    const char *all[40] = {"run", desk->queue.text};
    for (size_t i = 0; args[i]; i++)
        all[i + 2] = args[i];
    test_name folder = format_name("DIR=%s", desk->folder.text);
    child_free(desk->worker);
    desk->worker = command_start(all, ARGS(folder.text, "RMQRETRY_MESSAGE_ID=inherited"), NULL);
    desk_await_log(desk, "consuming");
}

void desk_stop_worker(test_desk *desk) {
    child_signal(desk->worker, SIGTERM);
    command_finish(desk->worker, 0);
}

void desk_expect_dead(test_desk *desk, const char *failure_class, int code, const char *reason) {
    received *letter = client_get(desk->client, desk->dlq.text, PATIENCE_MS);
    assert_string_equal(received_text(letter, "x-failure-reason"), reason);
    assert_string_equal(received_text(letter, "x-failure-class"), failure_class);
    assert_int_equal(table_int(letter->headers, "x-failure-code"), code);
    received_free(letter);
}

test_name desk_write(const test_desk *desk, const char *name, const char *text, mode_t mode) {
    test_name path = format_name("%s/%s", desk->folder.text, name);
    int file = open(path.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
    assert_int_equal(write(file, text, strlen(text)), strlen(text));
    close(file);
    return path;
}

test_child *desk_start_command(const test_desk *desk, const char *const args[]) {
    test_name url = format_name("RMQRETRY_URL=%s", desk->url.text);
    test_name api = format_name("RMQRETRY_API=%s", api_url());
    return command_start(args, ARGS(url.text, api.text), NULL);
}

const char *desk_run(test_desk *desk, const char *const args[], int exit_code) {
    child_free(desk->last);
    desk->last = desk_start_command(desk, args);
    command_finish(desk->last, exit_code);
    return child_stdout(desk->last);
}

void desk_await_statistic(const test_desk *desk, const char *queue, const char *key, long value) {
    WAIT_UNTIL(api_queue_statistic(desk->vhost.text, queue, key) == value || (sleep_ms(100), false),
               PATIENCE_MS);
}

void desk_declare_full_queue(test_desk *desk) {
    client_declare(desk->client, "orders", QUEUE_CLASSIC,
                   TABLE(entry_int("x-max-length", 0), entry_text("x-overflow", "reject-publish")));
}
