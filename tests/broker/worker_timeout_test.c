/* Handlers that hang, and how the worker says what state it is in. */
#include "harness/numbered.h"
#include "support/broker.h"
#include "support/wait.h"

#include <errno.h>
#include <stdlib.h>

enum { TIMEOUT_MS = 300 };

static void release_the_hung(test_scene *scene) {
    scene->gate = GATE_OPEN;
    WAIT_UNTIL(scene->running == 0 && scene->successes[0] == scene->started, PATIENCE_MS);
}

static void a_hung_message_reaches_the_dlq_and_its_late_success_is_ignored(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_handler_timeout_ms(scene->options, TIMEOUT_MS);
    scene->gate = 0;
    scene_send(scene, "0");
    scene_send(scene, "ok");
    scene_start(scene);
    received *letter = client_get(scene->client, scene->dlq.text, PATIENCE_MS);
    assert_string_equal(received_text(letter, "x-failure-class"), "exhausted");
    assert_string_equal(received_text(letter, "x-failure-reason"),
                        "the handler timed out after 300 ms");
    assert_int_equal(table_int(letter->headers, "x-failure-code"), ETIMEDOUT);
    received_free(letter);
    assert_int_equal(scene->running, 3);
    assert_int_equal(journal_calls(scene->journal, "ok"), 1);

    release_the_hung(scene);
    scene_send(scene, "ok");
    WAIT_UNTIL(consumer_count(scene->consumer, RMQR_COUNT_SUCCEEDED) >= 2, PATIENCE_MS);
    assert_int_equal(consumer_count(scene->consumer, RMQR_COUNT_SUCCEEDED), 2);
    scene_stop_now(scene);
    scene_expect_left(scene, NULL);
}

static void neither_a_stop_nor_a_free_waits_for_a_handler_that_timed_out(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_handler_timeout_ms(scene->options, TIMEOUT_MS);
    rmqr_options_set_retries(scene->options, 0);
    scene->gate = 0;
    scene_send(scene, "0");
    scene_start(scene);
    WAIT_UNTIL(scene->running == 1, PATIENCE_MS);
    scene_stop_now(scene);
    scene_expect_dead(scene, "0", "exhausted");
    assert_int_equal(scene->running, 1);
    release_the_hung(scene);
}

static void a_free_does_not_wait_for_a_handler_that_times_out_after_the_stop(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_handler_timeout_ms(scene->options, 3000);
    rmqr_options_set_stop_timeout_ms(scene->options, 100);
    scene->gate = 0;
    scene_send(scene, "0");
    scene_start(scene);
    WAIT_UNTIL(scene->running == 1, PATIENCE_MS);
    scene_end(scene, NULL);
    assert_int_equal(scene->running, 1);
    release_the_hung(scene);
}

static void past_the_bound_threads_are_not_replaced_and_the_worker_says_so(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_handler_timeout_ms(scene->options, 20);
    rmqr_options_set_retries(scene->options, 0);
    scene->gate = 0;
    for (int i = 0; i < RMQR_MAX_HUNG_THREADS + 1; i++)
        scene_send(scene, "0");
    scene_send(scene, "ok");
    scene_start(scene);
    const journal_event stall = journal_await_event(scene->journal, RMQR_EVENT_STALLED, 1);
    assert_contains(stall.text.text, "no more are started");
    assert_int_equal(scene_state(scene), RMQR_STATE_STALLED);
    WAIT_UNTIL(scene->running == RMQR_MAX_HUNG_THREADS + 1, PATIENCE_MS);
    assert_int_equal(journal_calls(scene->journal, "ok"), 0);

    release_the_hung(scene);
    journal_await_call(scene->journal, "ok", 1);
    WAIT_UNTIL(scene_state(scene) == RMQR_STATE_CONSUMING, PATIENCE_MS);
}

static int note_time_left(rmqr_message *message, void *time_left_ms) {
    *(_Atomic int64_t *)time_left_ms = rmqr_message_time_left_ms(message);
    return 0;
}

static int64_t time_left_with(test_scene *scene) {
    static _Atomic int64_t time_left_ms;
    time_left_ms = -1;
    journal_free(scene->journal);
    scene->journal = journal_new(note_time_left, (void *)&time_left_ms);
    scene_send(scene, "any");
    scene_start(scene);
    WAIT_UNTIL(time_left_ms >= 0, PATIENCE_MS);
    scene_stop_now(scene);
    return time_left_ms;
}

static void a_handler_can_ask_how_much_time_is_left(void **state) {
    test_scene *scene = *state;
    assert_true(time_left_with(scene) == INT64_MAX);
    rmqr_options_set_handler_timeout_ms(scene->options, 100000);
    assert_in_range(time_left_with(scene), 100000 - PATIENCE_MS, 100000);
}

static void expect_metric(test_scene *scene, const char *name, const char *rest) {
    char *text = rmqr_worker_metrics(consumer_worker(scene->consumer), NULL);
    assert_contains(text,
                    format_name("rmqretry_%s{queue=\"%s\"%s", name, scene->queue.text, rest).text);
    free(text);
}

static void the_state_follows_the_connection_and_the_stop(void **state) {
    test_scene *scene = *state;
    scene_use_proxy(scene);
    scene_start(scene);
    assert_int_equal(scene_state(scene), RMQR_STATE_CONSUMING);
    expect_metric(scene, "state", ",state=\"consuming\"} 1\n");
    expect_metric(scene, "oldest_handler_seconds", "} 0\n");
    expect_metric(scene, "last_progress_timestamp_seconds", "} 1");

    proxy_refuse(scene->proxy);
    proxy_cut(scene->proxy);
    WAIT_UNTIL(scene_state(scene) == RMQR_STATE_RECONNECTING, PATIENCE_MS);
    expect_metric(scene, "state", ",state=\"consuming\"} 0\n");
    proxy_resume(scene->proxy);
    WAIT_UNTIL(scene_state(scene) == RMQR_STATE_CONSUMING, PATIENCE_MS);
    rmqr_worker_stop(consumer_worker(scene->consumer));
    assert_int_equal(scene_state(scene), RMQR_STATE_STOPPING);
}

static void a_worker_whose_copies_are_all_refused_says_that_it_is_blocked(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_prefetch(scene->options, 1);
    rmqr_options_set_stop_timeout_ms(scene->options, 100);
    scene_declare_full(scene, scene->dlq.text);
    scene_send(scene, "poison");
    scene_start(scene);
    const journal_event stall = journal_await_event(scene->journal, RMQR_EVENT_STALLED, 1);
    assert_contains(stall.text.text, "waits for the broker");
    assert_int_equal(scene_state(scene), RMQR_STATE_BLOCKED);
}

static void a_scrape_tries_only_one_of_several_silent_urls(void **state) {
    test_scene *scene = *state;
    scene_use_proxy(scene);
    const test_name url = broker_url_via(proxy_port(scene->proxy));
    scene_use_url(scene, format_name("%s %s %s", url.text, url.text, url.text).text);
    rmqr_options_set_network_timeout_ms(scene->options, 4 * PATIENCE_MS);
    scene_start(scene);
    proxy_stall(scene->proxy);
    const int accepted = proxy_accepted(scene->proxy);
    expect_metric(scene, "depths_up", "} 0\n");
    assert_int_equal(proxy_accepted(scene->proxy), accepted + 1);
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
    test_scene *scene = *state, *other = scene_new_numbered(QUEUE_CLASSIC);
    rmqr_options_set_heartbeat_s(scene->options, HEARTBEAT_S);
    rmqr_options_set_event_callback(other->options, block, NULL);
    scene_send(other, "poison");
    scene_start_with(scene, other);
    scene_expect_dead(other, "poison", "poison");
    sleep_ms(SILENCE_MS);
    scene_send(other, "ok");
    journal_await_call(other->journal, "ok", 1);
    callback_may_return = true;
    scene_stop_now(scene);
    assert_int_equal(connections_lost + journal_events(scene->journal, RMQR_EVENT_CONNECTION_LOST),
                     0);
    scene_expect_left(other, NULL);
    scene_free(other);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKER_TEST_BOTH(a_hung_message_reaches_the_dlq_and_its_late_success_is_ignored),
        WORKER_TEST(neither_a_stop_nor_a_free_waits_for_a_handler_that_timed_out),
        WORKER_TEST(a_free_does_not_wait_for_a_handler_that_times_out_after_the_stop),
        WORKER_TEST(past_the_bound_threads_are_not_replaced_and_the_worker_says_so),
        WORKER_TEST(a_handler_can_ask_how_much_time_is_left),
        WORKER_TEST(the_state_follows_the_connection_and_the_stop),
        WORKER_TEST(a_worker_whose_copies_are_all_refused_says_that_it_is_blocked),
        WORKER_TEST(a_scrape_tries_only_one_of_several_silent_urls),
        WORKER_TEST(an_event_callback_that_blocks_stops_no_heartbeat_and_no_other_message),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
