/* `rmqretry status` and `rmqretry declare`. */
#include "harness/desk.h"
#include "harness/scene.h"

#include <string.h>

#define ONE_LANE "--delays", "100ms", "--no-quarantine"

static void status_shows_depths_and_consumers_and_creates_nothing(void **state) {
    test_desk *desk = *state;
    const char *queue = desk->queue.text;
    client_send_numbered(desk->client, desk->dlq.text, 12);
    desk->other = command_run(ARGS("status", queue, ONE_LANE), 0);
    assert_contains(child_stdout(desk->other), "  ROLE   MESSAGES  CONSUMERS\n");
    assert_contains(child_stdout(desk->other), ".dlq        dlq          12          0\n");
    assert_contains(child_stdout(desk->other), ".retry.100  retry   missing          -\n");
    assert_contains(child_stderr(desk->other), "same retry flags");
    test_name lane = format_name("%s.retry.100", queue);
    assert_int_equal(client_depth(desk->client, lane.text), -1);

    desk_start_worker(desk, ARGS(ONE_LANE, "--", "true"));
    test_name main_line = format_name("{\"name\":\"%s\",\"role\":\"main\",\"exists\":true,"
                                      "\"scanning\":false,\"messages\":0,\"consumers\":1}\n",
                                      queue);
    desk_expect_output(ARGS("status", queue, "--json", ONE_LANE), 0, main_line.text);
    desk_stop_worker(desk);

    test_name typo = unique_name("odrers");
    command_expect(ARGS("status", typo.text), 1, "there is no queue");
    command_expect(ARGS("status", typo.text, "--prometheus"), 1, "there is no queue");
    assert_int_equal(client_depth(desk->client, typo.text), -1);
}

static void max_dead_fails_above_the_limit_or_without_a_dlq(void **state) {
    test_desk *desk = *state;
    const char *queue = desk->queue.text;
    desk_expect_output(ARGS("status", queue, "--max-dead", "0"), 0, "dlq");
    client_send_numbered(desk->client, desk->dlq.text, 3);
    desk_expect_output(ARGS("status", queue, "--max-dead", "3"), 0, "dlq");
    command_expect(ARGS("status", queue, "--max-dead", "2"), 1, "3 dead letters, more than the 2");
    desk_expect_output(ARGS("status", queue, "--max-dead", "2", "--prometheus"), 1, ".dlq\"} 3\n");
    test_name typo = unique_name("dql");
    command_expect(ARGS("status", queue, "--max-dead", "9", "--dlq", typo.text), 1,
                   "there is no DLQ");
    desk->other = command_run(ARGS("status", desk->dlq.text, "--max-dead", "9"), 2);
    assert_contains(child_stderr(desk->other), format_name("its main queue, '%s'", queue).text);
    assert_lacks(child_stderr(desk->other), ".dlq.dlq");
    assert_string_equal(child_stdout(desk->other), "");
}

static void a_dlq_that_a_scan_holds_is_not_called_empty(void **state) {
    test_desk *desk = *state;
    const char *queue = desk->queue.text;
    client_send_numbered(desk->client, desk->dlq.text, 200);
    desk->other =
        command_start(ARGS("replay", desk->dlq.text, "--to", queue, "--rate", "1"), NULL, NULL);
    WAIT_UNTIL(client_depth(desk->client, queue) > 0, PATIENCE_MS);
    command_expect(ARGS("status", queue), 0, "a scan or a consumer holds the letters");
    command_expect(ARGS("status", queue, "--max-dead", "1000"), 1,
                   "a scan or a consumer holds the letters");
    desk_expect_output(ARGS("status", queue, "--json"), 0, "\"scanning\":true,\"messages\":null");
    test_name sample = format_name("rmqretry_dlq_scanning{queue=\"%s\"} 1\n", queue);
    desk_expect_output(ARGS("status", queue, "--prometheus"), 0, sample.text);
}

static void a_dlq_that_a_consumer_holds_is_not_called_empty(void **state) {
    test_desk *desk = *state;
    client_send_numbered(desk->client, desk->dlq.text, 3);
    amqp_connection_state_t other = plain_connect(NULL);
    amqp_basic_consume(other, CLIENT_CHANNEL, amqp_cstring_bytes(desk->dlq.text), amqp_empty_bytes,
                       false, false, false, amqp_empty_table);
    WAIT_UNTIL(client_depth(desk->client, desk->dlq.text) == 0, PATIENCE_MS);
    command_expect(ARGS("status", desk->queue.text, "--max-dead", "0"), 1,
                   "a scan or a consumer holds the letters");
    plain_close(other);
}

static void declare_makes_the_queues_and_can_be_repeated(void **state) {
    test_desk *desk = *state;
    test_name queue = unique_name("declared");
    const char *name = queue.text;
    test_name names = format_name("%s\n%s.dlq\n%s.retry.100\n", name, name, name);
    for (int i = 0; i < 2; i++)
        desk_expect_output(ARGS("declare", name, ONE_LANE), 0, names.text);
    test_name lane = format_name("%s.retry.100", name);
    assert_int_equal(client_depth(desk->client, lane.text), 0);
    command_expect(ARGS("declare", name, "--retry-queue", desk->dlq.text), 1, "other arguments");
    command_expect(ARGS("declare", name, ONE_LANE, "--dlq-ttl", "7d"), 0, "warning: DLQ");
}

static bool status_finds_all(const char *const args[]) {
    test_child *status = command_start(args, NULL, NULL);
    bool found = child_wait(status, PATIENCE_MS) == 0 && !strstr(child_stdout(status), "missing");
    child_free(status);
    return found;
}

static void the_broker_imports_the_definitions_and_a_worker_runs_on_them(void **state) {
    test_desk *desk = *state;
    desk->queue = unique_name("importé");
    desk->dlq = format_name("%s.dlq", desk->queue.text);
    test_name exchange = unique_name("retries");
#define POLICY "--delays", "100ms", "--quorum", "--dlq-ttl", "7d", "--exchange", exchange.text
    desk->other = command_run(ARGS("declare", desk->queue.text, "--print", POLICY), 0);
    assert_int_equal(client_depth(desk->client, desk->queue.text), -1);
    test_name file = desk_write(desk, "definitions.json", child_stdout(desk->other), 0644);
    broker_ctl(ARGS("import_definitions", file.text));
    WAIT_UNTIL(status_finds_all(ARGS("status", desk->queue.text, POLICY)), PATIENCE_MS);

    desk_start_worker(desk,
                      ARGS(POLICY, "--no-declare", "--", "sh", "-c", "exit $RMQRETRY_ATTEMPT"));
    client_send(desk->client, desk->queue.text, "order", amqp_empty_table);
    desk_expect_dead(desk, "exhausted", 2, "exit code 2");
    desk_stop_worker(desk);

    /* A worker that declares finds exactly the arguments that it would have given. */
    desk_start_worker(desk, ARGS(POLICY, "--", "true"));
    desk_stop_worker(desk);
    assert_lacks(child_stderr(desk->worker), "warning");
}

static void an_imported_main_queue_is_classic_whatever_the_default_type(void **state) {
    test_desk *desk = *state;
    test_scene *scene = scene_new_in_vhost(WAY_WORKER, "quorum");
    desk->other = command_run(ARGS("declare", "orders", "--print", "--url", scene->url.text), 0);
    json_decref(api_call("POST", "definitions", child_stdout(desk->other)));
    json_t *queue = api_call("GET", format_name("queues/%s/orders", scene->vhost.text).text, NULL);
    assert_string_equal(json_string_value(json_object_get(queue, "type")), "classic");
    json_decref(queue);
    scene_free(scene);
}

static void definitions_name_the_vhost_and_not_the_password(void **state) {
    test_desk *desk = *state;
    test_name url = broker_url_as("nobody", "hunter2", "shop%2Feu");
    desk->other = command_run(
        ARGS("declare", "orders", "--print", "--url", url.text, "--credentials-file=/no/such/file"),
        0);
    assert_contains(child_stdout(desk->other), "\"vhost\": \"shop/eu\"");
    assert_lacks(child_stdout(desk->other), "hunter2");
    command_expect(ARGS("declare", "\xff", "--print"), 2, "not valid UTF-8");
}

static void tls_flags_and_further_urls_reach_the_library(void **state) {
    test_desk *desk = *state;
    const char *queue = desk->queue.text;
    test_name ca = broker_tls_file("ca.pem");
    test_name certificate = broker_tls_file("client.pem");
    test_name key = broker_tls_file("client.key");
    test_name wrong_key = broker_tls_file("other-client.key");
#define TLS "--url", broker_tls_url(), "--ca-file", ca.text, "--cert-file", certificate.text
    desk_expect_output(ARGS("status", queue, TLS, "--key-file", key.text), 0, "main");
    command_expect(ARGS("status", queue, TLS, "--key-file", wrong_key.text), 1, "key");
    command_expect(ARGS("status", queue, "--url", broker_tls_url()), 1, "certificate");
    desk_expect_output(ARGS("status", queue, "--url", broker_tls_url(), "--url", broker_url()), 0,
                       "main");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DESK_TEST(status_shows_depths_and_consumers_and_creates_nothing),
        DESK_TEST(max_dead_fails_above_the_limit_or_without_a_dlq),
        DESK_TEST(a_dlq_that_a_scan_holds_is_not_called_empty),
        DESK_TEST(a_dlq_that_a_consumer_holds_is_not_called_empty),
        DESK_TEST(declare_makes_the_queues_and_can_be_repeated),
        DESK_TEST(the_broker_imports_the_definitions_and_a_worker_runs_on_them),
        DESK_TEST(an_imported_main_queue_is_classic_whatever_the_default_type),
        DESK_TEST(definitions_name_the_vhost_and_not_the_password),
        DESK_TEST(tls_flags_and_further_urls_reach_the_library),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
