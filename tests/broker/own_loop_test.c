/* rmqr_dispatch and rmqr_settle, called step by step on a host's connection. */
#include "harness/scene.h"

#if __has_include(<rabbitmq-c/tcp_socket.h>)
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp_tcp_socket.h>
#endif

#include <stdlib.h>
#include <sys/socket.h>
#include <sys/time.h>

typedef struct {
    test_scene *scene;
    rmqr_engine *engine;
    amqp_connection_state_t connection;
    amqp_envelope_t envelope;
    rmqr_message *pending;
    rmqr_error error;
} test_host;

static void consume(test_host *host, amqp_connection_state_t connection) {
    host->connection = connection;
    amqp_basic_consume(connection, CLIENT_CHANNEL, amqp_cstring_bytes(host->scene->queue.text),
                       amqp_empty_bytes, 0, 0, 0, amqp_empty_table);
    check_reply(amqp_get_rpc_reply(connection), "consume");
}

static int set_up(void **state) {
    test_host *host = *state = must_alloc(sizeof *host);
    test_scene *scene = host->scene = scene_new(WAY_DISPATCH);
    scene_fill_dlq(scene);
    scene_fixed_delay(scene, 1, 600000);
    rmqr_options_set_settle_timeout_ms(scene->options, 100);
    journal_attach(scene->journal, scene->options);
    host->engine = rmqr_engine_new(scene->options, NULL);
    assert_non_null(host->engine);
    consume(host, plain_connect(NULL));
    return 0;
}

static int tear_down(void **state) {
    test_host *host = *state;
    rmqr_message_free(host->pending);
    rmqr_engine_free(host->engine);
    amqp_destroy_envelope(&host->envelope);
    plain_close(host->connection);
    scene_free(host->scene);
    free(host);
    return 0;
}

static void receive(test_host *host, const char *body) {
    struct timeval limit = {.tv_sec = PATIENCE_MS / 1000};
    amqp_destroy_envelope(&host->envelope);
    check_reply(amqp_consume_message(host->connection, &host->envelope, &limit, 0), "receive");
    assert_true(bytes_are(host->envelope.message.body, body));
}

static void deliver(test_host *host, const char *body) {
    scene_send(host->scene, body);
    receive(host, body);
}

static rmqr_outcome dispatch(test_host *host) {
    return rmqr_dispatch(host->engine, host->connection, &host->envelope, &host->pending,
                         &host->error);
}

static void dispatch_until(test_host *host, rmqr_outcome expected) {
    rmqr_outcome outcome = RMQR_PENDING;
    WAIT_UNTIL((outcome = dispatch(host)) != RMQR_PENDING, PATIENCE_MS);
    assert_int_equal(outcome, expected);
    assert_null(host->pending);
}

/* Closes the host's connection, and counts what goes back to the queue. */
static int64_t unacked(test_host *host) {
    test_scene *scene = host->scene;
    plain_close(host->connection);
    host->connection = plain_connect(NULL);
    WAIT_UNTIL(client_consumers(scene->client, scene->queue.text) == 0, PATIENCE_MS);
    return client_depth(scene->client, scene->queue.text);
}

static void a_pending_copy_is_resumed_with_no_second_call_or_copy(void **state) {
    test_host *host = *state;
    deliver(host, "poison");
    int64_t started_ms = now_ms();
    assert_int_equal(dispatch(host), RMQR_PENDING);
    assert_in_range(now_ms() - started_ms, 100, 4000);
    assert_non_null(host->pending);
    WAIT_UNTIL(dispatch(host) == RMQR_PENDING && host->error.status == RMQR_E_REFUSED, PATIENCE_MS);
    assert_contains(host->error.text, host->scene->dlq.text);
    assert_contains(host->error.text, "full");
    assert_int_equal(rmqr_engine_count(host->engine, RMQR_COUNT_COPIES_IN_FLIGHT), 1);

    scene_mend_dlq(host->scene);
    dispatch_until(host, RMQR_DEAD);
    assert_int_equal(journal_calls(host->scene->journal, NULL), 1);
    assert_int_equal(rmqr_engine_count(host->engine, RMQR_COUNT_DEAD_POISON), 1);
    assert_int_equal(rmqr_engine_count(host->engine, RMQR_COUNT_COPIES_IN_FLIGHT), 0);
    assert_int_equal(unacked(host), 0);
}

/* As the program's earlier calls would. */
__attribute__((noinline)) static void leave_numbers_on_the_stack(void) {
    volatile int64_t numbers[8192];
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        numbers[i] = 1;
}

static void a_deadline_counts_from_its_own_delivery(void **state) {
    test_host *host = *state;
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_EXPIRATION_FLAG,
                                          .expiration = amqp_cstring_bytes("86400000")};
    for (int settles = 0; settles < 2; settles++) {
        client_publish(host->scene->client, "", host->scene->queue.text, &properties,
                       amqp_cstring_bytes("doomed"));
        receive(host, "doomed");
        leave_numbers_on_the_stack();
        rmqr_outcome outcome = settles
                                   ? rmqr_settle(host->engine, host->connection, &host->envelope,
                                                 TRANSIENT_CODE, NULL, &host->pending, &host->error)
                                   : dispatch(host);
        if (outcome == RMQR_PENDING)
            dispatch_until(host, RMQR_RETRIED);
        else
            assert_int_equal(outcome, RMQR_RETRIED);
    }
}

static void an_abandoned_delivery_comes_back_and_later_acks_do_not_cover_it(void **state) {
    test_host *host = *state;
    deliver(host, "poison");
    assert_int_equal(dispatch(host), RMQR_PENDING);
    rmqr_message_free(host->pending);
    host->pending = NULL;
    WAIT_UNTIL(rmqr_engine_count(host->engine, RMQR_COUNT_COPIES_IN_FLIGHT) == 0, PATIENCE_MS);
    deliver(host, "ok");
    dispatch_until(host, RMQR_DONE);
    deliver(host, "flaky");
    dispatch_until(host, RMQR_RETRIED);
    assert_int_equal(unacked(host), 1);
}

static void expect_stale_handle_refused(test_host *host) {
    scene_mend_dlq(host->scene);
    journal_await_event(host->scene->journal, RMQR_EVENT_DEAD_LETTERED, 1);
    assert_int_equal(dispatch(host), RMQR_UNSETTLED);
    assert_int_equal(host->error.status, RMQR_E_INVALID);
    assert_contains(host->error.text, "another delivery");
    assert_null(host->pending);
}

static void a_handle_does_not_ack_another_delivery(void **state) {
    test_host *host = *state;
    deliver(host, "poison");
    assert_int_equal(dispatch(host), RMQR_PENDING);
    deliver(host, "poison");
    expect_stale_handle_refused(host);
    assert_int_equal(unacked(host), 2);
}

static void a_handle_does_not_ack_the_same_tag_on_a_new_connection(void **state) {
    test_host *host = *state;
    deliver(host, "poison");
    assert_int_equal(dispatch(host), RMQR_PENDING);
    assert_int_equal(unacked(host), 1);
    consume(host, host->connection);
    receive(host, "poison");
    assert_int_equal(host->envelope.delivery_tag, 1);
    expect_stale_handle_refused(host);
    assert_int_equal(unacked(host), 1);
}

static void frames_that_arrive_during_a_wait_are_left_for_the_host(void **state) {
    test_host *host = *state;
    deliver(host, "poison");
    client_send_numbered(host->scene->client, host->scene->queue.text, 20);
    assert_int_equal(dispatch(host), RMQR_PENDING);
    scene_mend_dlq(host->scene);
    dispatch_until(host, RMQR_DEAD);
    for (int i = 0; i < 20; i++)
        receive(host, format_name("%d", i).text);
    assert_int_equal(unacked(host), 20);
}

static void a_broken_host_connection_leaves_the_delivery_unsettled(void **state) {
    test_host *host = *state;
    deliver(host, "ok");
    shutdown(amqp_get_sockfd(host->connection), SHUT_RDWR);
    assert_int_equal(dispatch(host), RMQR_UNSETTLED);
    assert_int_equal(host->error.status, RMQR_E_CONNECTION);
    assert_int_equal(unacked(host), 1);
}

static void without_a_handler_dispatch_is_refused_and_settle_works(void **state) {
    test_host *host = *state;
    rmqr_engine_free(host->engine);
    rmqr_options_set_handler(host->scene->options, NULL, NULL);
    host->engine = rmqr_engine_new(host->scene->options, NULL);
    deliver(host, "order");
    assert_int_equal(dispatch(host), RMQR_UNSETTLED);
    assert_contains(host->error.text, "handler");
    WAIT_UNTIL(rmqr_settle(host->engine, host->connection, &host->envelope, 7, NULL, &host->pending,
                           NULL) == RMQR_RETRIED,
               PATIENCE_MS);
    assert_string_equal(
        journal_await_event(host->scene->journal, RMQR_EVENT_RETRIED, 1).reason.text, "error 7");
    assert_int_equal(unacked(host), 0);
}

static void use_short_heartbeat(test_host *host) {
    unacked(host);
    plain_close(host->connection);
    amqp_connection_state_t connection = amqp_new_connection();
    assert_int_equal(
        amqp_socket_open(amqp_tcp_socket_new(connection), "127.0.0.1", broker_node_port(1)), 0);
    check_reply(amqp_login(connection, "/", 0, CLIENT_FRAME_MAX, HEARTBEAT_S,
                           AMQP_SASL_METHOD_PLAIN, "guest", "guest"),
                "log in");
    amqp_channel_open(connection, CLIENT_CHANNEL);
    consume(host, connection);
}

static int work_slowly(rmqr_message *message, void *context) {
    for (int64_t until_ms = now_ms() + SILENCE_MS; now_ms() < until_ms; sleep_ms(50))
        assert_true(rmqr_keep_alive(message));
    return scripted_handler(message, context);
}

static void keep_alive_holds_the_connection_through_a_slow_handler(void **state) {
    test_host *host = *state;
    use_short_heartbeat(host);
    host->scene->handler = work_slowly;
    deliver(host, "ok");
    dispatch_until(host, RMQR_DONE);
    assert_int_equal(unacked(host), 0);
}

static void a_long_wait_holds_the_connection_too(void **state) {
    test_host *host = *state;
    rmqr_engine_free(host->engine);
    rmqr_options_set_settle_timeout_ms(host->scene->options, SILENCE_MS);
    host->engine = rmqr_engine_new(host->scene->options, NULL);
    use_short_heartbeat(host);
    deliver(host, "poison");
    assert_int_equal(dispatch(host), RMQR_PENDING);
    assert_int_equal(client_consumers(host->scene->client, host->scene->queue.text), 1);
}

#define HOST_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        HOST_TEST(a_pending_copy_is_resumed_with_no_second_call_or_copy),
        HOST_TEST(a_deadline_counts_from_its_own_delivery),
        HOST_TEST(an_abandoned_delivery_comes_back_and_later_acks_do_not_cover_it),
        HOST_TEST(a_handle_does_not_ack_another_delivery),
        HOST_TEST(a_handle_does_not_ack_the_same_tag_on_a_new_connection),
        HOST_TEST(frames_that_arrive_during_a_wait_are_left_for_the_host),
        HOST_TEST(a_broken_host_connection_leaves_the_delivery_unsettled),
        HOST_TEST(without_a_handler_dispatch_is_refused_and_settle_works),
        HOST_TEST(keep_alive_holds_the_connection_through_a_slow_handler),
        HOST_TEST(a_long_wait_holds_the_connection_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
