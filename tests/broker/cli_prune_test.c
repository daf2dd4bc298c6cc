/* `rmqretry prune`, and how it keeps in step with workers. */
#include "broker/claim.h"
#include "harness/api_rig.h"
#include "support/test.h"

#if __has_include(<rabbitmq-c/tcp_socket.h>)
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp_tcp_socket.h>
#endif
#include <signal.h>
#include <string.h>

#define ONLY(delays) "--delays", delays, "--no-quarantine"

static bool exists(api_rig *rig, const char *queue) {
    return client_depth(rig->client, queue) >= 0;
}

static void expect_refusal(api_rig *rig, const char *const args[], const char *reason) {
    api_rig_run(rig, args, 1);
    assert_contains(child_stderr(rig->last), reason);
    assert_true(exists(rig, "orders.retry.100"));
}

static void only_what_is_empty_and_unused_goes(void **state) {
    api_rig *rig = *state;
    api_rig_declare_full_queue(rig);
    api_rig_run(rig, ARGS("declare", "orders", ONLY("50ms,100ms,3s,1h")), 0);
    api_rig_run(rig, ARGS("declare", "orders", ONLY("100ms"), "--keep-routing-key"), 0);
    api_rig_run(rig, ARGS("declare", "orders", "--retry-queue", "orders.retry"), 0);
    api_rig_run(rig, ARGS("declare", "orders2", ONLY("100ms")), 0);
    rig->others[0] = api_rig_start(rig, ARGS("run", "orders", ONLY("2s"), "--", "true"));
    rig->others[1] = api_rig_start(rig, ARGS("run", "orders2", ONLY("100ms"), "--", "true"));
    WAIT_UNTIL(client_consumers(rig->client, "orders") == 1, PATIENCE_MS);

    api_rig_run(rig, ARGS("prune", "orders"), 2);
    assert_contains(api_rig_run(rig, ARGS("prune", "orders", "--dry-run"), 0),
                    "keep: a running worker or engine can use it");
    assert_true(exists(rig, "orders.retry.100"));

    /* Just before, so that the statistics do not show these yet. */
    client_send_numbered(rig->client, "orders.retry.50", 3);
    WAIT_UNTIL(client_depth(rig->client, "orders.retry.50") == 0, PATIENCE_MS);
    client_send_numbered(rig->client, "orders.retry.3600000", 2);
    const char *output = api_rig_run(rig, ARGS("prune", "orders", "--yes", ONLY("3s")), 0);
    assert_contains(output, "Deleted orders.retry.100\n");
    assert_false(exists(rig, "orders.retry.100"));
    assert_false(exists(rig, "orders.retry.keyed.100"));
    assert_null(api_call(
        "GET", format_name("exchanges/%s/orders.retry.keyed.100", rig->vhost.text).text, NULL));
    const char *const kept[] = {"orders.retry.2000", "orders.retry.3000", "orders.retry",
                                "orders2.retry.100", "orders.dlq"};
    for (size_t i = 0; i < sizeof kept / sizeof *kept; i++)
        assert_true(exists(rig, kept[i]));
    WAIT_UNTIL(client_depth(rig->client, "orders.retry.3600000") == 2, PATIENCE_MS);
    api_rig_await(rig, "orders.retry.50", "messages", 3);
}

/* As release 1 logs in: with a name, and no claim. */
static amqp_connection_state_t connect_as_release_1(const api_rig *rig) {
    amqp_connection_state_t connection = amqp_new_connection();
    assert_int_equal(
        amqp_socket_open(amqp_tcp_socket_new(connection), "127.0.0.1", broker_node_port(1)), 0);
    check_reply(amqp_login_with_properties(
                    connection, rig->vhost.text, 0, CLIENT_FRAME_MAX, 0,
                    &TABLE(entry_text("connection_name", "rmqretry publishing orders")),
                    AMQP_SASL_METHOD_PLAIN, "guest", "guest"),
                "log in");
    return connection;
}

static void where_it_cannot_know_it_refuses(void **state) {
    api_rig *rig = *state;
    api_rig_run(rig, ARGS("declare", "orders", ONLY("100ms")), 0);
    test_name user = unique_name("user");
    api_set_user(user.text, "secret", "management");
    api_set_permissions(rig->vhost.text, user.text, ".*", ".*", ".*");
    test_name url = broker_url_as(user.text, "secret", rig->vhost.text);
    expect_refusal(rig, ARGS("prune", "orders", "--yes", "--url", url.text), "tag 'monitoring'");

    amqp_connection_state_t other = connect_as_release_1(rig);
    expect_refusal(rig, ARGS("prune", "orders", "--yes"), "is of release 1");
    plain_close(other);

    other = plain_connect(rig->url.text);
    amqp_basic_consume(other, CLIENT_CHANNEL, amqp_cstring_bytes("orders"), amqp_empty_bytes, false,
                       false, false, amqp_empty_table);
    expect_refusal(rig, ARGS("prune", "orders", "--yes"), "none that says which");
    plain_close(other);
}

/* Returns with the prune stopped, just after it has marked the queue. */
static void start_prune_and_stop_it(api_rig *rig) {
    api_rig_run(rig, ARGS("declare", "orders", ONLY("100ms")), 0);
    rig->others[0] = api_rig_start(rig, ARGS("prune", "orders", "--yes", "--network-timeout=1m"));
    WAIT_UNTIL(client_consumers(rig->client, "orders.retry.100") == RMQR_PRUNE_CONSUMERS,
               PATIENCE_MS);
    child_signal(rig->others[0], SIGSTOP);
}

static void a_release_1_worker_that_starts_meanwhile_stops_it(void **state) {
    api_rig *rig = *state;
    start_prune_and_stop_it(rig);
    amqp_connection_state_t worker = connect_as_release_1(rig);
    child_signal(rig->others[0], SIGCONT);
    command_finish(rig->others[0], 1);
    assert_true(exists(rig, "orders.retry.100"));
    plain_close(worker);
}

/* The worst order: the prune has decided before the worker connects, and deletes after. */
static bool start_worker_and_agree(const char *name, void *context) {
    api_rig *rig = context;
    rig->others[0] = api_rig_start(rig, ARGS("run", "orders", ONLY("100ms"), "--", "sh", "-c",
                                             "test $RMQRETRY_ATTEMPT = 2 && cat && echo ,"));
    /* Nothing shows that a worker waits, so give one that does not the time to make its copies. */
    for (int64_t end_ms = now_ms() + 2000; now_ms() < end_ms; sleep_ms(50))
        assert_int_equal(client_depth(rig->client, "orders"), 20);
    return exists(rig, name);
}

static void a_worker_that_starts_meanwhile_waits_and_loses_nothing(void **state) {
    api_rig *rig = *state;
    api_rig_run(rig, ARGS("declare", "orders", ONLY("100ms")), 0);
    client_send_numbered(rig->client, "orders", 20);
    rmqr_options *options = rmqr_options_new(rig->url.text, "orders");
    rmqr_error error;
    assert_int_equal(rmqr_queues_prune(options, ARGS("orders.retry.100"), 1, start_worker_and_agree,
                                       rig, &error),
                     RMQR_OK);
    rmqr_options_free(options);
    for (int i = 10; i < 20; i++)
        WAIT_UNTIL(strstr(child_stdout(rig->others[0]), format_name("%d,", i).text), PATIENCE_MS);
    WAIT_UNTIL(strlen(child_stdout(rig->others[0])) == 10 * strlen("0,\n") + 10 * strlen("10,\n"),
               PATIENCE_MS);
}

static bool publish_and_agree(const char *name, void *context) {
    api_rig *rig = context;
    client_send_numbered(rig->client, name, 1);
    return true;
}

static void a_message_that_turns_up_saves_the_queue(void **state) {
    api_rig *rig = *state;
    api_rig_run(rig, ARGS("declare", "orders", ONLY("1h")), 0);
    rmqr_options *options = rmqr_options_new(rig->url.text, "orders");
    rmqr_error error;
    assert_int_equal(
        rmqr_queues_prune(options, ARGS("orders.retry.3600000"), 1, publish_and_agree, rig, &error),
        RMQR_E_BUSY);
    rmqr_options_free(options);
    WAIT_UNTIL(client_depth(rig->client, "orders.retry.3600000") == 1, PATIENCE_MS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        API_TEST(only_what_is_empty_and_unused_goes),
        API_TEST(where_it_cannot_know_it_refuses),
        API_TEST(a_release_1_worker_that_starts_meanwhile_stops_it),
        API_TEST(a_worker_that_starts_meanwhile_waits_and_loses_nothing),
        API_TEST(a_message_that_turns_up_saves_the_queue),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
