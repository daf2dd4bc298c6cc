/* `rmqretry prune`, and how it keeps in step with workers. */
#include "harness/desk.h"
#include "topology/claim.h"

#if __has_include(<rabbitmq-c/tcp_socket.h>)
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp_tcp_socket.h>
#endif
#include <signal.h>
#include <string.h>

#define ONLY(delays) "--delays", delays, "--no-quarantine"

static bool exists(test_desk *desk, const char *queue) {
    return client_depth(desk->client, queue) >= 0;
}

static void expect_refusal(test_desk *desk, const char *const args[], const char *reason) {
    desk_run(desk, args, 1);
    assert_contains(child_stderr(desk->last), reason);
    assert_true(exists(desk, "orders.retry.100"));
}

static void only_what_is_empty_and_unused_goes(void **state) {
    test_desk *desk = *state;
    desk_declare_full_queue(desk);
    desk_run(desk, ARGS("declare", "orders", ONLY("50ms,100ms,3s,1h")), 0);
    desk_run(desk, ARGS("declare", "orders", ONLY("100ms"), "--keep-routing-key"), 0);
    desk_run(desk, ARGS("declare", "orders", "--retry-queue", "orders.retry"), 0);
    desk_run(desk, ARGS("declare", "orders2", ONLY("100ms")), 0);
    desk->worker = desk_start_command(desk, ARGS("run", "orders", ONLY("2s"), "--", "true"));
    desk->other = desk_start_command(desk, ARGS("run", "orders2", ONLY("100ms"), "--", "true"));
    WAIT_UNTIL(client_consumers(desk->client, "orders") == 1, PATIENCE_MS);

    desk_run(desk, ARGS("prune", "orders"), 2);
    assert_contains(desk_run(desk, ARGS("prune", "orders", "--dry-run"), 0),
                    "keep: a running worker or engine can use it");
    assert_true(exists(desk, "orders.retry.100"));

    /* Just before, so that the statistics do not show these yet. */
    client_send_numbered(desk->client, "orders.retry.50", 3);
    WAIT_UNTIL(client_depth(desk->client, "orders.retry.50") == 0, PATIENCE_MS);
    client_send_numbered(desk->client, "orders.retry.3600000", 2);
    const char *output = desk_run(desk, ARGS("prune", "orders", "--yes", ONLY("3s")), 0);
    assert_contains(output, "Deleted orders.retry.100\n");
    assert_false(exists(desk, "orders.retry.100"));
    assert_false(exists(desk, "orders.retry.keyed.100"));
    assert_null(api_call(
        "GET", format_name("exchanges/%s/orders.retry.keyed.100", desk->vhost.text).text, NULL));
    const char *const kept[] = {"orders.retry.2000", "orders.retry.3000", "orders.retry",
                                "orders2.retry.100", "orders.dlq"};
    for (size_t i = 0; i < sizeof kept / sizeof *kept; i++)
        assert_true(exists(desk, kept[i]));
    WAIT_UNTIL(client_depth(desk->client, "orders.retry.3600000") == 2, PATIENCE_MS);
    desk_await_statistic(desk, "orders.retry.50", "messages", 3);
}

/* As any program that does not list its retry queues. */
static amqp_connection_state_t consume_without_claim(const test_desk *desk) {
    amqp_connection_state_t connection = plain_connect(desk->url.text);
    assert_non_null(amqp_basic_consume(connection, CLIENT_CHANNEL, amqp_cstring_bytes("orders"),
                                       amqp_empty_bytes, false, false, false, amqp_empty_table));
    return connection;
}

static void where_it_cannot_know_it_refuses(void **state) {
    test_desk *desk = *state;
    desk_run(desk, ARGS("declare", "orders", ONLY("100ms")), 0);
    test_name user = unique_name("user");
    api_set_user(user.text, "secret", "management");
    api_set_permissions(desk->vhost.text, user.text, ".*", ".*", ".*");
    test_name url = broker_url_as(user.text, "secret", desk->vhost.text);
    expect_refusal(desk, ARGS("prune", "orders", "--yes", "--url", url.text), "tag 'monitoring'");

    amqp_connection_state_t other = consume_without_claim(desk);
    expect_refusal(desk, ARGS("prune", "orders", "--yes"), "has more consumers than");

    /* A worker that does list its retry queues does not vouch for the other consumer. */
    desk->worker = desk_start_command(desk, ARGS("run", "orders", ONLY("2s"), "--", "true"));
    WAIT_UNTIL(client_consumers(desk->client, "orders") == 2, PATIENCE_MS);
    expect_refusal(desk, ARGS("prune", "orders", "--yes"), "has more consumers than");
    plain_close(other);
}

static void a_worker_whose_list_is_too_long_may_use_any_retry_queue(void **state) {
    test_desk *desk = *state;
    desk_run(desk, ARGS("declare", "orders", ONLY("100ms")), 0);
    amqp_connection_state_t worker = amqp_new_connection();
    assert_int_equal(
        amqp_socket_open(amqp_tcp_socket_new(worker), "127.0.0.1", broker_node_port(1)), 0);
    check_reply(amqp_login_with_properties(worker, desk->vhost.text, 0, CLIENT_FRAME_MAX, 0,
                                           &TABLE(entry_text(RMQR_CLAIM_PROPERTY, "*")),
                                           AMQP_SASL_METHOD_PLAIN, "guest", "guest"),
                "log in");
    expect_refusal(desk, ARGS("prune", "orders", "--yes"), "does not list its retry queues");
    plain_close(worker);
}

/* Returns with the prune stopped, just after it has marked the queue. */
static void start_prune_and_stop_it(test_desk *desk) {
    desk_run(desk, ARGS("declare", "orders", ONLY("100ms")), 0);
    desk->worker =
        desk_start_command(desk, ARGS("prune", "orders", "--yes", "--network-timeout=1m"));
    WAIT_UNTIL(client_consumers(desk->client, "orders.retry.100") == RMQR_PRUNE_CONSUMERS,
               PATIENCE_MS);
    child_signal(desk->worker, SIGSTOP);
}

static void a_worker_with_no_claim_that_starts_meanwhile_stops_it(void **state) {
    test_desk *desk = *state;
    start_prune_and_stop_it(desk);
    amqp_connection_state_t worker = consume_without_claim(desk);
    child_signal(desk->worker, SIGCONT);
    command_finish(desk->worker, 1);
    assert_true(exists(desk, "orders.retry.100"));
    plain_close(worker);
}

/* The worst order: the prune has decided before the worker connects, and deletes after. */
static bool start_worker_and_agree(const char *name, void *context) {
    test_desk *desk = context;
    desk->worker = desk_start_command(desk, ARGS("run", "orders", ONLY("100ms"), "--", "sh", "-c",
                                                 "test $RMQRETRY_ATTEMPT = 2 && cat && echo ,"));
    /* Nothing shows that a worker waits, so give one that does not the time to make its copies. */
    for (int64_t end_ms = now_ms() + 2000; now_ms() < end_ms; sleep_ms(50))
        assert_int_equal(client_depth(desk->client, "orders"), 20);
    return exists(desk, name);
}

static void a_worker_that_starts_meanwhile_waits_and_loses_nothing(void **state) {
    test_desk *desk = *state;
    desk_run(desk, ARGS("declare", "orders", ONLY("100ms")), 0);
    client_send_numbered(desk->client, "orders", 20);
    rmqr_options *options = rmqr_options_new(desk->url.text, "orders");
    rmqr_error error;
    assert_int_equal(rmqr_queues_prune(options, ARGS("orders.retry.100"), 1, start_worker_and_agree,
                                       desk, &error),
                     RMQR_OK);
    rmqr_options_free(options);
    for (int i = 10; i < 20; i++)
        WAIT_UNTIL(strstr(child_stdout(desk->worker), format_name("%d,", i).text), PATIENCE_MS);
    WAIT_UNTIL(strlen(child_stdout(desk->worker)) == 10 * strlen("0,\n") + 10 * strlen("10,\n"),
               PATIENCE_MS);
}

static bool publish_and_agree(const char *name, void *context) {
    test_desk *desk = context;
    client_send_numbered(desk->client, name, 1);
    return true;
}

static void a_message_that_turns_up_saves_the_queue(void **state) {
    test_desk *desk = *state;
    desk_run(desk, ARGS("declare", "orders", ONLY("1h")), 0);
    rmqr_options *options = rmqr_options_new(desk->url.text, "orders");
    rmqr_error error;
    assert_int_equal(rmqr_queues_prune(options, ARGS("orders.retry.3600000"), 1, publish_and_agree,
                                       desk, &error),
                     RMQR_E_BUSY);
    rmqr_options_free(options);
    WAIT_UNTIL(client_depth(desk->client, "orders.retry.3600000") == 1, PATIENCE_MS);
}

/* The most on any channel, or 0 until the API lists all the marks on three queues. */
static json_int_t consumers_on_a_channel(const test_desk *desk) {
    json_t *all = api_call("GET", format_name("consumers/%s", desk->vhost.text).text, NULL);
    json_int_t most = 0;
    for (size_t i = 0; i < json_array_size(all); i++) {
        json_int_t sharing = 0;
        for (size_t j = 0; j < json_array_size(all); j++)
            sharing += json_equal(json_object_get(json_array_get(all, i), "channel_details"),
                                  json_object_get(json_array_get(all, j), "channel_details"));
        most = sharing > most ? sharing : most;
    }
    bool whole = json_array_size(all) == (size_t)3 * RMQR_PRUNE_CONSUMERS;
    json_decref(all);
    return whole ? most : 0;
}

static bool count_consumers_and_agree(const char *name, void *desk) {
    if (strcmp(name, "orders.retry.1") == 0)
        WAIT_UNTIL(consumers_on_a_channel(desk) == RMQR_PRUNE_CONSUMERS, PATIENCE_MS);
    return true;
}

/* Amazon MQ allows ten. */
static void a_channel_has_the_marks_of_only_one_queue(void **state) {
    test_desk *desk = *state;
    desk_run(desk, ARGS("declare", "orders", ONLY("1ms,2ms,3ms")), 0);
    rmqr_options *options = rmqr_options_new(desk->url.text, "orders");
    assert_int_equal(rmqr_queues_prune(options,
                                       ARGS("orders.retry.1", "orders.retry.2", "orders.retry.3"),
                                       3, count_consumers_and_agree, desk, NULL),
                     RMQR_OK);
    rmqr_options_free(options);
    assert_false(exists(desk, "orders.retry.3"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DESK_TEST_IN_VHOST(only_what_is_empty_and_unused_goes),
        DESK_TEST_IN_VHOST(where_it_cannot_know_it_refuses),
        DESK_TEST_IN_VHOST(a_worker_whose_list_is_too_long_may_use_any_retry_queue),
        DESK_TEST_IN_VHOST(a_worker_with_no_claim_that_starts_meanwhile_stops_it),
        DESK_TEST_IN_VHOST(a_worker_that_starts_meanwhile_waits_and_loses_nothing),
        DESK_TEST_IN_VHOST(a_message_that_turns_up_saves_the_queue),
        DESK_TEST_IN_VHOST(a_channel_has_the_marks_of_only_one_queue),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
