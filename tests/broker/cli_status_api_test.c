/* `rmqretry status` with the management API, and the API client against a real broker. */
#include "harness/desk.h"

#include <string.h>

/* One figure of the row with this name: -1 for null, and -2 if there is no such row. */
static long figure(const char *output, const char *name, const char *key) {
    json_t *rows = parse_json_lines(output);
    long found = -2;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const json_t *value = json_object_get(row, key);
        if (strcmp(json_string_value(json_object_get(row, "name")), name) == 0)
            found = json_is_integer(value) ? (long)json_integer_value(value) : -1;
    }
    json_decref(rows);
    return found;
}

static void it_finds_old_and_oddly_named_retry_queues_and_counts_held_retries(void **state) {
    test_desk *desk = *state;
    desk_declare_full_queue(desk);
    desk_run(desk, ARGS("declare", "orders", "--delays", "1h", "--lane-prefix", "w-"), 0);
    desk_run(desk, ARGS("declare", "orders", "--delays", "2h", "--keep-routing-key"), 0);
    desk_run(desk, ARGS("declare", "orders", "--delays", "50ms", "--exchange", "copies"), 0);
    /* These two have a retry queue's arguments, and are none. */
    client_declare(desk->client, "scheduled", QUEUE_CLASSIC,
                   TABLE(entry_int("x-message-ttl", 9), entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", "orders")));
    client_declare(desk->client, "retry-me", QUEUE_CLASSIC,
                   TABLE(entry_int("x-message-ttl", 9), entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", "orders.dlq")));
    client_send_numbered(desk->client, "w-3600000", 35);
    client_send_numbered(desk->client, "orders.retry.keyed.7200000", 2);
    client_send_numbered(desk->client, "orders.retry.50", 22);
    desk_await_statistic(desk, "w-3600000", "messages", 35);
    desk_await_statistic(desk, "orders.retry.keyed.7200000", "messages", 2);

#define STATUS(...) desk_run(desk, ARGS("status", __VA_ARGS__), 0)
    WAIT_UNTIL(figure(STATUS("orders", "--json"), "orders.retry.50", "held") == 22, PATIENCE_MS);
    const char *output = child_stdout(desk->last);
    assert_int_equal(figure(output, "w-3600000", "messages"), 35);
    assert_int_equal(figure(output, "orders.retry.keyed.7200000", "messages"), 2);
    assert_int_equal(figure(output, "scheduled", "messages"), -2);
    assert_contains(STATUS("orders"), "MESSAGES  UNACKED  HELD  CONSUMERS\n");
    assert_contains(child_stderr(desk->last), "every 180 s");
    assert_contains(STATUS("orders", "--prometheus"),
                    "rmqretry_queue_held_messages{queue=\"orders\",role=\"retry\","
                    "name=\"orders.retry.50\"} 22\n");
    WAIT_UNTIL(figure(STATUS("--json"), "orders", "waiting") == 37, PATIENCE_MS);
    output = child_stdout(desk->last);
    assert_int_equal(figure(output, "retry-me", "retry_queues"), 0);
    assert_int_equal(figure(output, "scheduled", "retry_queues"), 0);

    /* Without the API, the default flags see none of this, and say so in every format. */
    const char *const formats[] = {"--json", "--prometheus", "--quorum"};
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        command_expect(ARGS("status", "orders", "--url", desk->url.text, formats[i]), 0,
                       "the flags match no retry queues");
}

static void the_vhost_has_a_row_for_each_main_queue_worst_first(void **state) {
    test_desk *desk = *state;
    const char *const queues[] = {"a \"calm\"\\", "bad", "c-worst"};
    for (size_t i = 0; i < 3; i++)
        desk_run(desk, ARGS("declare", queues[i], "--retries", "0", "--no-quarantine"), 0);
    /* This is how a single active consumer counts a death. It is no main queue. */
    client_declare(desk->client, "bad.suspect.death-1", QUEUE_CLASSIC, amqp_empty_table);
    client_send_numbered(desk->client, "bad.dlq", 2);
    client_send_numbered(desk->client, "c-worst.dlq", 9);
    desk_await_statistic(desk, "bad.dlq", "messages", 2);
    desk_await_statistic(desk, "c-worst.dlq", "messages", 9);
    WAIT_UNTIL(figure(STATUS("--json"), "c-worst", "dead") == 9 &&
                   figure(child_stdout(desk->last), "bad", "dead") == 2,
               PATIENCE_MS);
    json_t *rows = parse_json_lines(child_stdout(desk->last));
    assert_int_equal(json_array_size(rows), 3);
    for (size_t i = 0; i < 3; i++)
        assert_string_equal(json_string_value(json_object_get(json_array_get(rows, i), "name")),
                            queues[2 - i]);
    json_decref(rows);
    desk_run(desk, ARGS("status", "bad.dlq"), 2);
    desk_run(desk, ARGS("status", "dab"), 1);
}

static void a_shared_dlq_counts_for_each_of_its_queues(void **state) {
    test_desk *desk = *state;
    test_client *client = desk->client;
    client_declare_exchange(client, "dlx", "topic");
    client_declare(client, "dead", QUEUE_CLASSIC, amqp_empty_table);
    client_bind(client, "dead", "dlx", "#");
    client_declare(
        client, "refunds", QUEUE_CLASSIC,
        TABLE(entry_text("x-dead-letter-exchange", "dlx"), entry_int("x-message-ttl", 0)));
    /* This one has a DLQ of its own too, and its way to the shared one is in a policy. */
    api_set_policy(desk->vhost.text, "dlx", "^orders$", 0,
                   "{\"dead-letter-exchange\": \"dlx\", \"message-ttl\": 0}");
    desk_run(desk, ARGS("declare", "orders", "--retries", "0", "--no-quarantine"), 0);
    client_send_numbered(client, "refunds", 2);
    client_send_numbered(client, "orders", 1);
    client_send_numbered(client, "orders.dlq", 4);
    WAIT_UNTIL(figure(STATUS("--json"), "orders", "dead") == 7, PATIENCE_MS);
    assert_int_equal(figure(child_stdout(desk->last), "refunds", "dead"), 3);
    assert_int_equal(figure(child_stdout(desk->last), "dead", "dead"), -2);
    desk_run(desk, ARGS("status"), 0);
    assert_contains(child_stderr(desk->last), "2 queues share the DLQ 'dead'");
    client_declare(client, "dead.scan", QUEUE_CLASSIC, amqp_empty_table);
    assert_contains(STATUS("orders", "--prometheus"),
                    "rmqretry_dlq_scanning{queue=\"orders\"} 1\n");
    client_delete(client, "dead.scan");
    STATUS("orders", "--max-dead", "7");
    desk_run(desk, ARGS("status", "orders", "--max-dead", "6"), 1);
    desk_run(desk, ARGS("status", "refunds", "--max-dead", "2"), 1);
    assert_contains(child_stderr(desk->last), "'dead' holds 3 dead letters");
}

static void max_dead_does_not_wait_for_the_statistics(void **state) {
    test_desk *desk = *state;
    desk_run(desk, ARGS("declare", "orders", "--retries", "0", "--no-quarantine"), 0);
    desk_await_statistic(desk, "orders.dlq", "messages", 0);
    STATUS("orders", "--max-dead", "0");
    client_send_numbered(desk->client, "orders.dlq", 1);
    desk_run(desk, ARGS("status", "orders", "--max-dead", "0"), 1);
    assert_contains(child_stderr(desk->last), "holds 1 dead letter,");
}

static bool has_delayed_retry(void) { return broker_is_at_least("4.3"); }

/* Where the broker has delayed retry, the DLQ then looks empty over AMQP. */
static void max_dead_fails_after_another_tool_has_read_the_dlq(void **state) {
    test_desk *desk = *state;
    desk_run(desk, ARGS("declare", "orders", "--retries", "0", "--no-quarantine"), 0);
    if (has_delayed_retry())
        api_set_policy(desk->vhost.text, "delay", "^orders", 0,
                       "{\"delayed-retry-type\": \"all\", \"delayed-retry-min\": 600000}");
    client_send_numbered(desk->client, "orders.dlq", 2);
    desk_await_statistic(desk, "orders.dlq", "messages", 2);
    json_decref(
        api_call("POST", format_name("queues/%s/orders.dlq/get", desk->vhost.text).text,
                 "{\"count\": 2, \"ackmode\": \"ack_requeue_true\", \"encoding\": \"auto\"}"));
    WAIT_UNTIL(client_depth(desk->client, "orders.dlq") == (has_delayed_retry() ? 0 : 2),
               PATIENCE_MS);
    desk_run(desk, ARGS("status", "orders", "--max-dead", "0"), 1);
    assert_contains(child_stderr(desk->last), "holds 2 dead letters");
    STATUS("orders", "--max-dead", "2");
    command_expect(ARGS("status", "orders", "--max-dead", "0", "--url", desk->url.text), 1,
                   has_delayed_retry() ? "has delayed retry" : "holds 2 dead letters");
}

static void status_works_with_the_documented_permissions(void **state) {
    test_desk *desk = *state;
    desk_run(desk, ARGS("declare", "orders", "--delays", "1s"), 0);
    test_name user = unique_name("user");
    test_name url = broker_url_as(user.text, "secret", desk->vhost.text);
    api_set_user(user.text, "secret", "management");
    api_set_permissions(desk->vhost.text, user.text, "^$", "^$", "^orders(\\..+)?$");
    child_free(command_run(ARGS("status", "orders", "--url", url.text, "--max-dead", "0"), 0));
    api_set_permissions(desk->vhost.text, user.text, "", "", "");
    assert_contains(STATUS("orders", "--url", url.text), "orders.retry.1000");
}

static void the_login_is_that_of_either_url_and_no_error_shows_a_password(void **state) {
    test_desk *desk = *state;
    test_name user = unique_name("user");
    const char *host = api_url() + strlen("http://");
    api_set_user(user.text, "hunter2/é@", "");
    api_set_permissions(desk->vhost.text, user.text, "", "", "");
    test_name url = broker_url_as(user.text, "hunter2%2F%C3%A9%40", desk->vhost.text);
    test_name own = format_name("http://%s:hunter2%%2F%%C3%%A9%%40@%s/api/", user.text, host);
    test_name wrong = format_name("http://%s:hunter2@%s", user.text, host);
    test_name unescaped = format_name("http://%s:5/hunter2@%s", user.text, host);
    test_name elsewhere = broker_url_as("guest", "guest", "no-such-vhost");
    test_name swapped = desk_write(desk, "login", "hunter2\nguest\n", 0600);
    desk_run(desk, ARGS("status", "--url", url.text), 1);
    assert_contains(child_stderr(desk->last), "the tag 'monitoring'");
    api_set_user(user.text, "hunter2/é@", "management");
    const struct {
        int exit_code;
        const char *message, *args[4];
    } cases[] = {
        {0, "no queues", {"status", "--url", url.text}},
        {0, "no queues", {"status", "--api", own.text}},
        {1, "refused the AMQP login", {"status", "--credentials-file", swapped.text}},
        {1, "HTTP 401", {"status", "--api", wrong.text}},
        {2, "must be of the form", {"status", "--api", unescaped.text}},
        {2, "must be of the form", {"status", "--api", wrong.text + strlen("http://")}},
        {1, "check the vhost", {"status", "--url", elsewhere.text}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_lacks(desk_run(desk, cases[i].args, cases[i].exit_code), "hunter2");
        assert_contains(child_stderr(desk->last), cases[i].message);
        assert_lacks(child_stderr(desk->last), "hunter2");
    }
}

static void https_is_verified_against_the_ca_file(void **state) {
    test_desk *desk = *state;
    test_name ca = broker_tls_file("ca.pem");
    test_name other = broker_tls_file("other-ca.pem");
    test_name amqps = format_name("%s/%s", broker_tls_url(), desk->vhost.text);
    STATUS("--api", api_tls_url(), "--ca-file", ca.text, "--url", amqps.text);
    STATUS("--api", api_tls_url(), "--api-ca-file", ca.text);
    desk_run(desk, ARGS("status", "--api", api_tls_url(), "--api-ca-file", other.text), 1);
    desk_run(desk, ARGS("status", "--api", api_tls_url()), 1);
    assert_contains(child_stderr(desk->last), "--api-ca-file");
    STATUS("--url", amqps.text);
    assert_contains(child_stderr(desk->last), "unencrypted");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DESK_TEST_IN_VHOST(it_finds_old_and_oddly_named_retry_queues_and_counts_held_retries),
        DESK_TEST_IN_VHOST(the_vhost_has_a_row_for_each_main_queue_worst_first),
        DESK_TEST_IN_VHOST(a_shared_dlq_counts_for_each_of_its_queues),
        DESK_TEST_IN_VHOST(max_dead_does_not_wait_for_the_statistics),
        DESK_TEST_IN_VHOST(max_dead_fails_after_another_tool_has_read_the_dlq),
        DESK_TEST_IN_VHOST(status_works_with_the_documented_permissions),
        DESK_TEST_IN_VHOST(the_login_is_that_of_either_url_and_no_error_shows_a_password),
        DESK_TEST_IN_VHOST(https_is_verified_against_the_ca_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
