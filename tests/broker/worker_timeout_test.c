/* Handlers that hang, and how the worker says what state it is in. */
#include "harness/worker_rig.h"
#include "support/broker.h"
#include "support/wait.h"

#include <errno.h>
#include <stdlib.h>

enum { TIMEOUT_MS = 300 };

static void release_the_hung(worker_rig *rig) {
    rig->gate = GATE_OPEN;
    WAIT_UNTIL(rig->running == 0 && rig->successes[0] == rig->started, PATIENCE_MS);
}

static void a_hung_message_reaches_the_dlq_and_its_late_success_is_ignored(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_handler_timeout_ms(rig->options, TIMEOUT_MS);
    rig->gate = 0;
    rig_send(rig, "0");
    rig_send(rig, "ok");
    rig_start(rig);
    received *letter = client_get(rig->client, rig->dlq.text, PATIENCE_MS);
    assert_string_equal(received_text(letter, "x-failure-class"), "exhausted");
    assert_string_equal(received_text(letter, "x-failure-reason"),
                        "the handler timed out after 300 ms");
    assert_int_equal(table_int(letter->headers, "x-failure-code"), ETIMEDOUT);
    received_free(letter);
    assert_int_equal(rig->running, 3);
    assert_int_equal(journal_calls(rig->journal, "ok"), 1);

    release_the_hung(rig);
    rig_send(rig, "ok");
    WAIT_UNTIL(consumer_count(rig->consumer, RMQR_COUNT_SUCCEEDED) >= 2, PATIENCE_MS);
    assert_int_equal(consumer_count(rig->consumer, RMQR_COUNT_SUCCEEDED), 2);
    rig_stop(rig);
    rig_expect_left(rig, NULL);
}

static void neither_a_stop_nor_a_free_waits_for_a_handler_that_timed_out(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_handler_timeout_ms(rig->options, TIMEOUT_MS);
    rmqr_options_set_retries(rig->options, 0);
    rig->gate = 0;
    rig_send(rig, "0");
    rig_start(rig);
    WAIT_UNTIL(rig->running == 1, PATIENCE_MS);
    rig_stop(rig);
    rig_expect_dead(rig, "0", "exhausted");
    assert_int_equal(rig->running, 1);
    release_the_hung(rig);
}

static void a_free_does_not_wait_for_a_handler_that_times_out_after_the_stop(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_handler_timeout_ms(rig->options, 3000);
    rmqr_options_set_stop_timeout_ms(rig->options, 100);
    rig->gate = 0;
    rig_send(rig, "0");
    rig_start(rig);
    WAIT_UNTIL(rig->running == 1, PATIENCE_MS);
    rig_finish(rig, NULL);
    assert_int_equal(rig->running, 1);
    release_the_hung(rig);
}

static void past_the_bound_threads_are_not_replaced_and_the_worker_says_so(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_handler_timeout_ms(rig->options, 20);
    rmqr_options_set_retries(rig->options, 0);
    rig->gate = 0;
    for (int i = 0; i < RMQR_MAX_TIMED_OUT + 1; i++)
        rig_send(rig, "0");
    rig_send(rig, "ok");
    rig_start(rig);
    const journal_event stall = journal_await_event(rig->journal, RMQR_EVENT_STALLED, 1);
    assert_contains(stall.text.text, "no more are started");
    assert_int_equal(rig_state(rig), RMQR_STATE_STALLED);
    WAIT_UNTIL(rig->running == RMQR_MAX_TIMED_OUT + 1, PATIENCE_MS);
    assert_int_equal(journal_calls(rig->journal, "ok"), 0);

    release_the_hung(rig);
    journal_await_call(rig->journal, "ok", 1);
    WAIT_UNTIL(rig_state(rig) == RMQR_STATE_CONSUMING, PATIENCE_MS);
}

static int note_time_left(rmqr_message *message, void *time_left_ms) {
    *(_Atomic int64_t *)time_left_ms = rmqr_message_time_left_ms(message);
    return 0;
}

static int64_t time_left_with(worker_rig *rig) {
    static _Atomic int64_t time_left_ms;
    time_left_ms = -1;
    journal_free(rig->journal);
    rig->journal = journal_new(note_time_left, (void *)&time_left_ms);
    rig_send(rig, "any");
    rig_start(rig);
    WAIT_UNTIL(time_left_ms >= 0, PATIENCE_MS);
    rig_stop(rig);
    return time_left_ms;
}

static void a_handler_can_ask_how_much_time_is_left(void **state) {
    worker_rig *rig = *state;
    assert_true(time_left_with(rig) == INT64_MAX);
    rmqr_options_set_handler_timeout_ms(rig->options, 100000);
    assert_in_range(time_left_with(rig), 100000 - PATIENCE_MS, 100000);
}

static void expect_metric(worker_rig *rig, const char *name, const char *rest) {
    char *text = rmqr_worker_metrics(consumer_worker(rig->consumer), NULL);
    assert_contains(text,
                    format_name("rmqretry_%s{queue=\"%s\"%s", name, rig->queue.text, rest).text);
    free(text);
}

static void the_state_follows_the_connection_and_the_stop(void **state) {
    worker_rig *rig = *state;
    rig_use_proxy(rig);
    rig_start(rig);
    assert_int_equal(rig_state(rig), RMQR_STATE_CONSUMING);
    expect_metric(rig, "state", ",state=\"consuming\"} 1\n");
    expect_metric(rig, "oldest_handler_seconds", "} 0\n");
    expect_metric(rig, "last_progress_timestamp_seconds", "} 1");

    proxy_refuse(rig->proxy);
    proxy_cut(rig->proxy);
    WAIT_UNTIL(rig_state(rig) == RMQR_STATE_RECONNECTING, PATIENCE_MS);
    expect_metric(rig, "state", ",state=\"consuming\"} 0\n");
    proxy_resume(rig->proxy);
    WAIT_UNTIL(rig_state(rig) == RMQR_STATE_CONSUMING, PATIENCE_MS);
    rmqr_worker_stop(consumer_worker(rig->consumer));
    assert_int_equal(rig_state(rig), RMQR_STATE_STOPPING);
}

static void a_worker_whose_copies_are_all_refused_says_that_it_is_blocked(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_prefetch(rig->options, 1);
    rmqr_options_set_stop_timeout_ms(rig->options, 100);
    rig_declare_full(rig, rig->dlq.text);
    rig_send(rig, "poison");
    rig_start(rig);
    const journal_event stall = journal_await_event(rig->journal, RMQR_EVENT_STALLED, 1);
    assert_contains(stall.text.text, "waits for the broker");
    assert_int_equal(rig_state(rig), RMQR_STATE_BLOCKED);
}

static void a_scrape_tries_only_one_of_several_silent_urls(void **state) {
    worker_rig *rig = *state;
    rig_use_proxy(rig);
    const test_name url = broker_url_via(proxy_port(rig->proxy));
    rig_use_url(rig, format_name("%s %s %s", url.text, url.text, url.text).text);
    rmqr_options_set_network_timeout_ms(rig->options, 4 * PATIENCE_MS);
    rig_start(rig);
    proxy_stall(rig->proxy);
    const int accepted = proxy_accepted(rig->proxy);
    expect_metric(rig, "depths_up", "} 0\n");
    assert_int_equal(proxy_accepted(rig->proxy), accepted + 1);
}

static atomic_bool callback_may_return;
static atomic_int connections_lost;

static void block(const rmqr_event *event, void *context) {
    (void)context;
    connections_lost += event->type == RMQR_EVENT_CONNECTION_LOST;
    while (event->type == RMQR_EVENT_DEAD_LETTERED && !callback_may_return)
        sleep_ms(10);
}

static void an_event_callback_that_blocks_stops_no_heartbeat_and_no_other_message(void **state) {
    worker_rig *rig = *state, *other = rig_new(QUEUE_CLASSIC);
    rmqr_options_set_heartbeat_s(rig->options, 1);
    rmqr_options_set_event_callback(other->options, block, NULL);
    rig_send(other, "poison");
    rig_start_with(rig, other);
    rig_expect_dead(other, "poison", "poison");
    sleep_ms(3500); /* longer than the broker waits for a heartbeat */
    rig_send(other, "ok");
    journal_await_call(other->journal, "ok", 1);
    callback_may_return = true;
    rig_stop(rig);
    assert_int_equal(connections_lost + journal_events(rig->journal, RMQR_EVENT_CONNECTION_LOST),
                     0);
    rig_expect_left(other, NULL);
    rig_free(other);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST_ON_BOTH(a_hung_message_reaches_the_dlq_and_its_late_success_is_ignored),
        RIG_TEST(neither_a_stop_nor_a_free_waits_for_a_handler_that_timed_out),
        RIG_TEST(a_free_does_not_wait_for_a_handler_that_times_out_after_the_stop),
        RIG_TEST(past_the_bound_threads_are_not_replaced_and_the_worker_says_so),
        RIG_TEST(a_handler_can_ask_how_much_time_is_left),
        RIG_TEST(the_state_follows_the_connection_and_the_stop),
        RIG_TEST(a_worker_whose_copies_are_all_refused_says_that_it_is_blocked),
        RIG_TEST(a_scrape_tries_only_one_of_several_silent_urls),
        RIG_TEST(an_event_callback_that_blocks_stops_no_heartbeat_and_no_other_message),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
