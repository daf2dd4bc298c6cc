/* A memory alarm pauses the copies and nothing else. It blocks the tests' own publishes too. */
#include "harness/numbered.h"
#include "support/broker.h"
#include "support/wait.h"

#include <stdlib.h>

enum { LARGE = 10000000 };

static bool alarm_is_on;

static void set_alarm(bool on) {
    if (on != alarm_is_on)
        broker_memory_alarm(1, on);
    alarm_is_on = on;
}

static int tear_down(void **state) {
    set_alarm(false);
    return scene_teardown(state);
}

static void start_in_an_alarm(test_scene *scene) {
    set_alarm(true);
    scene_start(scene);
    const journal_event blocked = journal_await_event(scene->journal, RMQR_EVENT_BLOCKED, 1);
    assert_contains(blocked.text.text, "memory");
    assert_int_equal(consumer_count(scene->consumer, RMQR_COUNT_BLOCKED), 1);
    assert_int_equal(scene_state(scene), RMQR_STATE_BLOCKED);
}

static void healthy_messages_are_acked_and_the_copies_arrive_afterwards(void **state) {
    test_scene *scene = *state;
    char *large = large_poison(LARGE);
    rmqr_options_set_prefetch(scene->options, 3);
    rmqr_options_set_heartbeat_s(scene->options, 2);
    scene_send(scene, large);
    scene_send(scene, "flaky");
    client_send_numbered(scene->client, scene->queue.text, 100);
    start_in_an_alarm(scene);
    /* One place in the prefetch is free, so each of these proves the ack of the one before. */
    WAIT_UNTIL(scene_succeeded(scene, 100) == 100, PATIENCE_MS);
    expect_no_spinning();
    sleep_ms(4500); /* a blocked connection must outlast two heartbeats */
    assert_int_equal(consumer_count(scene->consumer, RMQR_COUNT_COPIES_IN_FLIGHT), 2);

    set_alarm(false);
    journal_await_event(scene->journal, RMQR_EVENT_UNBLOCKED, 1);
    scene_expect_dead(scene, large, "poison");
    free(large);
    journal_await_call(scene->journal, "flaky", 2);
    assert_int_equal(consumer_count(scene->consumer, RMQR_COUNT_BLOCKED), 0);
    scene_expect_each_once(scene, 100);
    assert_int_equal(journal_calls(scene->journal, NULL), 103);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONNECTION_LOST), 0);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 0);
}

static void waiting_failures_fill_the_prefetch_and_the_rest_stays_queued(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_prefetch(scene->options, 5);
    scene->flaky_every = 1;
    client_send_numbered(scene->client, scene->queue.text, 20);
    start_in_an_alarm(scene);
    WAIT_UNTIL(consumer_count(scene->consumer, RMQR_COUNT_COPIES_IN_FLIGHT) == 5, PATIENCE_MS);
    expect_no_spinning();
    assert_int_equal(scene_depth(scene), 15);

    set_alarm(false);
    scene_expect_each_once(scene, 20);
    assert_int_equal(scene->started, 40);
}

static void a_message_waits_for_its_crash_strike_and_the_others_run(void **state) {
    test_scene *scene = *state;
    client_send_numbered(scene->client, scene->queue.text, 20);
    scene_mark_redelivered(scene);
    rmqr_options_set_prefetch(scene->options, 1);
    start_in_an_alarm(scene);
    WAIT_UNTIL(scene_succeeded(scene, 20) == 19, PATIENCE_MS);
    assert_int_equal(journal_calls(scene->journal, "0"), 0);
    set_alarm(false);
    WAIT_UNTIL(scene_succeeded(scene, 20) == 20, PATIENCE_MS);
    scene_stop_now(scene);
    assert_int_equal(scene_depth(scene), 0);
}

static void expect_stop_and_free_to_return(test_scene *scene, const char *body) {
    rmqr_options_set_stop_timeout_ms(scene->options, 500);
    rmqr_options_set_network_timeout_ms(scene->options, 2 * PATIENCE_MS);
    scene_send(scene, body);
    start_in_an_alarm(scene);
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_COPIES_IN_FLIGHT) == 1, PATIENCE_MS);

    rmqr_error error;
    const int64_t began_ms = now_ms();
    assert_int_equal(scene_end(scene, &error), RMQR_E_TIMEOUT);
    assert_in_range(now_ms() - began_ms, 500, PATIENCE_MS / 2);
    assert_contains(error.text, "copies not yet safe");
    set_alarm(false);
    scene_expect_left(scene, body);
}

static void a_stop_gives_back_a_small_message_whose_copy_is_blocked(void **state) {
    expect_stop_and_free_to_return(*state, "poison");
}

static void a_stop_gives_back_a_large_message_whose_copy_fills_the_socket(void **state) {
    char *large = large_poison(LARGE);
    expect_stop_and_free_to_return(*state, large);
    free(large);
}

#define ALARM_TEST(test) cmocka_unit_test_setup_teardown(test, numbered_setup_classic, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        ALARM_TEST(healthy_messages_are_acked_and_the_copies_arrive_afterwards),
        ALARM_TEST(waiting_failures_fill_the_prefetch_and_the_rest_stays_queued),
        ALARM_TEST(a_message_waits_for_its_crash_strike_and_the_others_run),
        ALARM_TEST(a_stop_gives_back_a_small_message_whose_copy_is_blocked),
        ALARM_TEST(a_stop_gives_back_a_large_message_whose_copy_fills_the_socket),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
