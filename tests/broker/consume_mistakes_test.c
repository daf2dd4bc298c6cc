/* rmqr_consume in a program whose own connection or consumer is set up less than well. */
#include "harness/loop_rig.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>

enum { LONG_MS = 600000, BACKLOG = 200 };

/* The broker sends the whole backlog at once, and forgets it. The first message is `first`. */
static void start_with_no_ack(loop_rig *rig, const char *first) {
    test_scene *scene = rig->scene;
    scene_fixed_delay(scene, 1, LONG_MS);
    journal_attach(scene->journal, scene->options);
    rig->consumer = rmqr_consumer_new(scene->options, &rig->error);
    assert_non_null(rig->consumer);
    scene_send(scene, first);
    client_send_numbered(scene->client, scene->queue.text, BACKLOG);
    rig->connection = loop_connect(broker_url(), 0, 0);
    amqp_basic_consume(rig->connection, CLIENT_CHANNEL, amqp_cstring_bytes(scene->queue.text),
                       amqp_empty_bytes, false, /* no_ack */ true, false, amqp_empty_table);
    /* The reply follows the deliveries, so they have all left the broker. */
    WAIT_UNTIL(scene_depth(scene) == 0, PATIENCE_MS);
    assert_non_null(amqp_basic_qos(rig->connection, CLIENT_CHANNEL, 0, 0, false));
}

static int fail_slowly(rmqr_message *message, void *context) {
    sleep_ms(1);
    return scripted_handler(message, context);
}

static void expect_every_failure_to_be_safe(loop_rig *rig) {
    test_scene *scene = rig->scene;
    assert_int_equal(loop_calls(rig, NULL), BACKLOG + 1);
    assert_int_equal(loop_count(rig, RMQR_COUNT_RETRIED), BACKLOG);
    assert_int_equal(client_depth(scene->client, scene_lane(scene, LONG_MS).text), BACKLOG);
    scene_await_text(scene, RMQR_EVENT_WARNING, "no_ack");
}

static void no_ack_is_named_and_what_had_arrived_is_not_lost(void **state) {
    loop_rig *rig = *state;
    rig->scene->handler = fail_slowly;
    start_with_no_ack(rig, "ok");
    loop_expect_failure(rig, RMQR_E_INVALID, "no_ack");
    expect_every_failure_to_be_safe(rig);
}

static void no_ack_is_named_to_a_program_that_takes_frames(void **state) {
    loop_rig *rig = *state;
    start_with_no_ack(rig, "poison");
    amqp_channel_close_t *close =
        loop_expect_method(rig, CLIENT_CHANNEL, AMQP_CHANNEL_CLOSE_METHOD);
    assert_int_equal(close->reply_code, AMQP_PRECONDITION_FAILED);
    assert_contains(
        format_name("%.*s", (int)close->reply_text.len, (char *)close->reply_text.bytes).text,
        "unknown delivery tag");
    expect_every_failure_to_be_safe(rig);
    received_free(scene_dead_letter(rig->scene, "poison", 0));
}

static void no_ack_is_named_by_a_stop(void **state) {
    loop_rig *rig = *state;
    start_with_no_ack(rig, "ok");
    assert_int_equal(loop_consume(rig, PATIENCE_MS), RMQR_CONSUME_HANDLED);
    assert_int_equal(rmqr_consumer_finish(rig->consumer, rig->connection, &rig->error),
                     RMQR_E_INVALID);
    assert_contains(rig->error.text, "no_ack");
    expect_every_failure_to_be_safe(rig);
}

static void a_connection_that_would_not_hear_of_a_deleted_queue_gets_one_warning(void **state) {
    loop_rig *rig = *state;
    for (int i = 1; i <= 2; i++) {
        rig->connection = plain_connect(NULL);
        if (rig->consumer)
            loop_subscribe(rig);
        else
            loop_start(rig);
        scene_send(rig->scene, "poison");
        LOOP_UNTIL(rig, journal_events(rig->scene->journal, RMQR_EVENT_DEAD_LETTERED) == i);
        loop_finish(rig);
    }
    scene_await_text(rig->scene, RMQR_EVENT_WARNING, "consumer_cancel_notify");
    assert_int_equal(journal_events(rig->scene->journal, RMQR_EVENT_WARNING), 1);
}

/* Only the stop timeout is short, so a stop that waits for anything else runs out of patience. */
static void start_and_lose_the_network(loop_rig *rig, bool after_a_request) {
    test_scene *scene = rig->scene;
    scene->proxy = proxy_start(broker_node_port(1));
    rmqr_options_set_stop_timeout_ms(scene->options, 200);
    rmqr_options_set_network_timeout_ms(scene->options, 2 * (int64_t)PATIENCE_MS);
    rig->connection = loop_connect(broker_url_via(proxy_port(scene->proxy)).text, 0, 0);
    amqp_set_rpc_timeout(rig->connection, NULL);
    loop_start(rig);
    scene_send(scene, "ok");
    LOOP_UNTIL(rig, loop_calls(rig, NULL) == 1);
    if (after_a_request)
        assert_non_null(amqp_basic_qos(rig->connection, CLIENT_CHANNEL, 0, 5, false));
    proxy_stall(scene->proxy);
}

static void expect_a_prompt_timeout(loop_rig *rig) {
    int64_t began_ms = now_ms();
    rmqr_status status = rmqr_consumer_finish(rig->consumer, rig->connection, &rig->error);
    bool left_a_timeout = amqp_get_rpc_timeout(rig->connection) != NULL;
    amqp_destroy_connection(rig->connection);
    rig->connection = NULL;
    assert_in_range(now_ms() - began_ms, 0, PATIENCE_MS);
    assert_int_equal(status, RMQR_E_TIMEOUT);
    assert_contains(rig->error.text, "stop timeout of 200 ms");
    assert_false(left_a_timeout);
}

static void a_stop_with_no_heartbeats_keeps_its_timeout(void **state) {
    start_and_lose_the_network(*state, false);
    expect_a_prompt_timeout(*state);
}

static void so_does_one_after_a_request_of_the_program(void **state) {
    start_and_lose_the_network(*state, true);
    expect_a_prompt_timeout(*state);
}

static void so_does_one_whose_socket_is_full(void **state) {
    loop_rig *rig = *state;
    start_and_lose_the_network(rig, false);
    static const char filler[4096];
    struct pollfd socket = {.fd = amqp_get_sockfd(rig->connection), .events = POLLOUT};
    do {
        while (send(socket.fd, filler, sizeof filler, MSG_DONTWAIT) > 0)
            continue;
    } while (poll(&socket, 1, 300) > 0);
    while (send(socket.fd, filler, 1, MSG_DONTWAIT) > 0)
        continue;
    expect_a_prompt_timeout(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        LOOP_TEST_BOTH(no_ack_is_named_and_what_had_arrived_is_not_lost),
        LOOP_TEST(no_ack_is_named_to_a_program_that_takes_frames),
        LOOP_TEST(no_ack_is_named_by_a_stop),
        LOOP_TEST(a_connection_that_would_not_hear_of_a_deleted_queue_gets_one_warning),
        LOOP_TEST(a_stop_with_no_heartbeats_keeps_its_timeout),
        LOOP_TEST(so_does_one_after_a_request_of_the_program),
        LOOP_TEST(so_does_one_whose_socket_is_full),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
