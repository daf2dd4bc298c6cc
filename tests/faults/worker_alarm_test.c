/* A memory alarm pauses the copies and nothing else. It blocks the tests' own publishes too. */
#include "harness/worker_rig.h"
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
    return rig_tear_down(state);
}

static void start_in_an_alarm(worker_rig *rig) {
    set_alarm(true);
    rig_start(rig);
    const journal_event blocked = journal_await_event(rig->journal, RMQR_EVENT_BLOCKED, 1);
    assert_contains(blocked.text.text, "memory");
    assert_int_equal(consumer_count(rig->consumer, RMQR_COUNT_BLOCKED), 1);
    assert_int_equal(rig_state(rig), RMQR_STATE_BLOCKED);
}

static void healthy_messages_are_acked_and_the_copies_arrive_afterwards(void **state) {
    worker_rig *rig = *state;
    char *large = large_poison(LARGE);
    rmqr_options_set_prefetch(rig->options, 3);
    rmqr_options_set_heartbeat_s(rig->options, 2);
    rig_send(rig, large);
    rig_send(rig, "flaky");
    client_send_numbered(rig->client, rig->queue.text, 100);
    start_in_an_alarm(rig);
    /* One place in the prefetch is free, so each of these proves the ack of the one before. */
    WAIT_UNTIL(rig_succeeded(rig, 100) == 100, PATIENCE_MS);
    expect_no_spinning();
    sleep_ms(4500); /* a blocked connection must outlast two heartbeats */
    assert_int_equal(consumer_count(rig->consumer, RMQR_COUNT_COPIES_IN_FLIGHT), 2);

    set_alarm(false);
    journal_await_event(rig->journal, RMQR_EVENT_UNBLOCKED, 1);
    rig_expect_dead(rig, large, "poison");
    free(large);
    journal_await_call(rig->journal, "flaky", 2);
    assert_int_equal(consumer_count(rig->consumer, RMQR_COUNT_BLOCKED), 0);
    rig_expect_each_once(rig, 100);
    assert_int_equal(journal_calls(rig->journal, NULL), 103);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_CONNECTION_LOST), 0);
    assert_int_equal(client_depth(rig->client, rig->dlq.text), 0);
}

static void waiting_failures_fill_the_prefetch_and_the_rest_stays_queued(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_prefetch(rig->options, 5);
    rig->flaky_every = 1;
    client_send_numbered(rig->client, rig->queue.text, 20);
    start_in_an_alarm(rig);
    WAIT_UNTIL(consumer_count(rig->consumer, RMQR_COUNT_COPIES_IN_FLIGHT) == 5, PATIENCE_MS);
    expect_no_spinning();
    assert_int_equal(rig_depth(rig), 15);

    set_alarm(false);
    rig_expect_each_once(rig, 20);
    assert_int_equal(rig->started, 40);
}

static void a_crash_strike_that_cannot_be_sent_holds_nothing_up(void **state) {
    worker_rig *rig = *state;
    client_send_numbered(rig->client, rig->queue.text, 20);
    rig_mark_redelivered(rig);
    start_in_an_alarm(rig);
    WAIT_UNTIL(rig_succeeded(rig, 20) == 20, PATIENCE_MS);
    rig_stop(rig);
    assert_int_equal(rig_depth(rig), 0);
}

static void expect_stop_and_free_to_return(worker_rig *rig, const char *body) {
    rmqr_options_set_stop_timeout_ms(rig->options, 500);
    rmqr_options_set_network_timeout_ms(rig->options, 2 * PATIENCE_MS);
    rig_send(rig, body);
    start_in_an_alarm(rig);

    rmqr_error error;
    const int64_t began_ms = now_ms();
    assert_int_equal(rig_finish(rig, &error), RMQR_E_TIMEOUT);
    assert_in_range(now_ms() - began_ms, 500, PATIENCE_MS / 2);
    assert_contains(error.text, "copies not yet safe");
    set_alarm(false);
    rig_expect_left(rig, body);
}

static void a_stop_gives_back_a_small_message_whose_copy_is_blocked(void **state) {
    expect_stop_and_free_to_return(*state, "poison");
}

static void a_stop_gives_back_a_large_message_whose_copy_fills_the_socket(void **state) {
    char *large = large_poison(LARGE);
    expect_stop_and_free_to_return(*state, large);
    free(large);
}

#define ALARM_TEST(test) cmocka_unit_test_setup_teardown(test, rig_set_up_classic, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        ALARM_TEST(healthy_messages_are_acked_and_the_copies_arrive_afterwards),
        ALARM_TEST(waiting_failures_fill_the_prefetch_and_the_rest_stays_queued),
        ALARM_TEST(a_crash_strike_that_cannot_be_sent_holds_nothing_up),
        ALARM_TEST(a_stop_gives_back_a_small_message_whose_copy_is_blocked),
        ALARM_TEST(a_stop_gives_back_a_large_message_whose_copy_fills_the_socket),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
