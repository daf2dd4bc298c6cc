/* A worker comes back by itself after losing its connections or its queue. */
#include "harness/numbered.h"
#include "support/broker.h"
#include "support/wait.h"

#include <stdlib.h>
#include <string.h>

static void cut_and_await_consumer(test_scene *scene) {
    const int earlier = journal_events(scene->journal, RMQR_EVENT_CONSUMING);
    proxy_cut(scene->proxy);
    journal_await_event(scene->journal, RMQR_EVENT_CONSUMING, earlier + 1);
}

static void cuts_under_a_busy_worker_lose_nothing(void **state) {
    test_scene *scene = *state;
    scene_use_proxy(scene);
    rmqr_options_set_threads(scene->options, 4);
    scene->flaky_every = 5;
    scene->gate = 0;
    client_send_numbered(scene->client, scene->queue.text, 1500);
    scene_start(scene);
    for (int round = 1; round <= 3; round++) {
        scene->gate = round * 400;
        WAIT_UNTIL(scene->started > round * 400 - 200, PATIENCE_MS);
        cut_and_await_consumer(scene);
    }
    scene->gate = GATE_OPEN;
    WAIT_UNTIL(scene_succeeded(scene, 1500) == 1500, 2 * PATIENCE_MS);
    scene_stop_now(scene);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 0);
}

static void a_tag_from_a_dead_channel_is_never_acked(void **state) {
    test_scene *scene = *state;
    scene_use_proxy(scene);
    rmqr_options_set_threads(scene->options, 2);
    scene->gate = 0;
    scene_send(scene, "0");
    scene_start(scene);
    WAIT_UNTIL(scene->started == 1, PATIENCE_MS);
    proxy_refuse(scene->proxy);
    proxy_cut(scene->proxy);
    scene_expect_left(scene, "0");
    scene_send(scene, "1");
    proxy_resume(scene->proxy);
    WAIT_UNTIL(scene->started == 2, PATIENCE_MS);

    /* Both calls have tag 1. The first succeeds now, and its ack would settle the second. */
    scene->gate = 1;
    scene_send(scene, "flaky");
    journal_await_call(scene->journal, "flaky", 2);
    proxy_refuse(scene->proxy);
    proxy_cut(scene->proxy);
    received *left = client_get(scene->client, scene->queue.text, PATIENCE_MS);
    assert_string_equal(left->body.bytes, "1");
    received_free(left);
}

static void what_was_running_or_prefetched_at_a_cut_is_neither_copied_nor_repeated(void **state) {
    test_scene *scene = *state;
    scene_use_proxy(scene);
    rmqr_options_set_threads(scene->options, 4);
    scene->gate = 0;
    client_send_numbered(scene->client, scene->queue.text, 30);
    scene_start(scene);
    WAIT_UNTIL(scene->started == 4, PATIENCE_MS);
    for (int cuts = 0; cuts < 3; cuts++)
        cut_and_await_consumer(scene);
    scene->gate = GATE_OPEN;
    scene_expect_each_once(scene, 30);
    assert_int_equal(scene_copies(scene), 0);
}

/* Two identical messages get two runs between them, whichever of them takes the first one's result.
 */
static void a_finished_message_does_not_stand_in_for_its_twin_as_well(void **state) {
    test_scene *scene = *state;
    scene_use_proxy(scene);
    scene->gate = 0;
    scene_send(scene, "0");
    scene_send(scene, "0");
    scene_start(scene);
    WAIT_UNTIL(scene->started == 1 && scene_depth(scene) == 0, PATIENCE_MS);
    cut_and_await_consumer(scene);
    scene->gate = GATE_OPEN;
    WAIT_UNTIL(scene->successes[0] == 2, PATIENCE_MS);
    scene_stop_now(scene);
    assert_int_equal(scene->successes[0], 2);
    scene_expect_left(scene, NULL);
}

static void cuts_do_not_use_up_a_delivery_limit(void **state) {
    test_scene *scene = *state;
    scene_redeclare(scene, TABLE(entry_int("x-delivery-limit", 3)));
    scene_use_proxy(scene);
    scene->gate = 0;
    client_send_numbered(scene->client, scene->queue.text, 3);
    scene_start(scene);
    WAIT_UNTIL(scene->started == 1 && scene_depth(scene) == 0, PATIENCE_MS);
    for (int cuts = 0; cuts < 2; cuts++) {
        cut_and_await_consumer(scene);
        WAIT_UNTIL(scene_depth(scene) == 0, PATIENCE_MS);
    }
    journal_await_event(scene->journal, RMQR_EVENT_DEFERRED, 2);
    scene->gate = GATE_OPEN;
    scene_expect_each_once(scene, 3);
}

static void an_option_lets_it_wait_for_a_broker_that_is_down_at_the_start(void **state) {
    test_scene *scene = *state;
    scene_use_proxy(scene);
    proxy_refuse(scene->proxy);
    scene_refused(scene, RMQR_E_CONNECTION, ARGS("127.0.0.1"));

    rmqr_options_set_wait_for_broker(scene->options, true);
    scene->consumer = consumer_start_worker(scene->options, scene->journal);
    const journal_event waiting = journal_await_event(scene->journal, RMQR_EVENT_WARNING, 1);
    assert_contains(waiting.text.text, "waiting for the broker");
    assert_int_equal(scene_state(scene), RMQR_STATE_RECONNECTING);
    scene->flaky_every = 1;
    scene_send(scene, "0");
    proxy_resume(scene->proxy);
    scene_expect_each_once(scene, 1);
}

static void a_worker_that_waits_still_reports_a_mistake(void **state) {
    test_scene *scene = *state;
    scene_use_proxy(scene);
    rmqr_options_set_wait_for_broker(scene->options, true);
    client_declare(scene->client, scene->lane.text, QUEUE_CLASSIC, amqp_empty_table);
    scene_refused(scene, RMQR_E_CONFLICT, ARGS(scene->lane.text));

    proxy_refuse(scene->proxy);
    scene->consumer = consumer_start_worker(scene->options, scene->journal);
    proxy_resume(scene->proxy);
    WAIT_UNTIL(consumer_ended(scene->consumer), PATIENCE_MS);
    rmqr_error error;
    assert_int_equal(scene_end(scene, &error), RMQR_E_CONFLICT);
    assert_contains(error.text, scene->lane.text);
}

static void refused_connections_are_tried_again_at_growing_intervals(void **state) {
    test_scene *scene = *state;
    scene_use_proxy(scene);
    scene_start(scene);
    proxy_refuse(scene->proxy);
    const int64_t cut_at_ms = now_ms();
    proxy_cut(scene->proxy);
    /* One of the two connections has then paused four times, for 50, 100, 200 and 400 ms or more.
     */
    const journal_event ninth = journal_await_event(scene->journal, RMQR_EVENT_CONNECTION_LOST, 9);
    assert_true(ninth.at_ms - cut_at_ms >= 750);

    scene->flaky_every = 1;
    scene_send(scene, "0");
    proxy_resume(scene->proxy);
    WAIT_UNTIL(consumer_count(scene->consumer, RMQR_COUNT_RECONNECTS) == 2, PATIENCE_MS);
    scene_expect_each_once(scene, 1);
}

static void put_the_proxy_first_of_two_urls(test_scene *scene) {
    scene_use_proxy(scene);
    const test_name first = broker_url_via(proxy_port(scene->proxy));
    scene_use_url(scene, format_name("%s %s", first.text, broker_url()).text);
    scene->flaky_every = 1;
}

static void a_dead_first_url_is_passed_over_at_the_start(void **state) {
    test_scene *scene = *state;
    put_the_proxy_first_of_two_urls(scene);
    proxy_refuse(scene->proxy);
    scene_start(scene);
    scene_send(scene, "0");
    scene_expect_each_once(scene, 1);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONNECTION_LOST), 0);
}

static void the_next_url_takes_over_when_the_first_dies(void **state) {
    test_scene *scene = *state;
    put_the_proxy_first_of_two_urls(scene);
    scene_start(scene);
    assert_int_equal(proxy_accepted(scene->proxy), 2);
    proxy_refuse(scene->proxy);
    cut_and_await_consumer(scene);
    scene_send(scene, "0");
    scene_expect_each_once(scene, 1);
}

static void a_copy_whose_confirm_is_lost_does_not_let_the_original_go(void **state) {
    test_scene *scene = *state;
    scene_use_proxy(scene);
    rmqr_options_set_retries(scene->options, 0);
    rmqr_options_set_crash_quarantine(scene->options, false);
    scene->outage = true;
    scene->gate = 0;
    scene_send(scene, "0");
    scene_start(scene);
    WAIT_UNTIL(scene->started == 1, PATIENCE_MS);

    proxy_stall_at_confirm(scene->proxy);
    scene->gate = GATE_OPEN;
    WAIT_UNTIL(client_depth(scene->client, scene->dlq.text) == 1, PATIENCE_MS);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_DEAD_LETTERED), 0);
    proxy_cut(scene->proxy);
    proxy_resume(scene->proxy);
    journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 1);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 2);
    assert_int_equal(scene->started, 1);
}

static void queues_that_vanished_meanwhile_are_declared_again(void **state) {
    test_scene *scene = *state;
    const char *const ours[] = {scene->lane.text, scene->dlq.text, scene->suspects.text};
    scene_use_proxy(scene);
    scene_start(scene);
    proxy_refuse(scene->proxy);
    proxy_cut(scene->proxy);
    for (int i = 0; i < 3; i++)
        client_delete(scene->client, ours[i]);
    proxy_resume(scene->proxy);
    journal_await_event(scene->journal, RMQR_EVENT_RECONNECTED, 2);
    for (int i = 0; i < 3; i++)
        assert_int_equal(client_depth(scene->client, ours[i]), 0);

    scene_send(scene, "fail");
    scene_expect_dead(scene, "fail", "exhausted");
    assert_int_equal(journal_calls(scene->journal, "fail"), 3);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_COPY_REFUSED), 0);
}

static void a_deleted_queue_is_waited_for_and_consumed_again(void **state) {
    test_scene *scene = *state;
    scene_start(scene);
    client_delete(scene->client, scene->queue.text);
    const journal_event lost = journal_await_event(scene->journal, RMQR_EVENT_CONSUMER_LOST, 1);
    assert_contains(lost.text.text, scene->queue.text);
    const journal_event waiting = journal_await_event(scene->journal, RMQR_EVENT_CONSUMER_LOST, 2);
    assert_contains(waiting.text.text, "waiting for the queue");
    expect_no_spinning();
    assert_int_equal(scene_depth(scene), -1);

    client_declare(scene->client, scene->queue.text, scene->type, amqp_empty_table);
    scene->flaky_every = 2;
    client_send_numbered(scene->client, scene->queue.text, 10);
    scene_expect_each_once(scene, 10);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONSUMING), 2);
}

static void what_was_prefetched_from_a_queue_that_is_deleted_is_still_seen_through(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_prefetch(scene->options, 10);
    scene->gate = 0;
    client_send_numbered(scene->client, scene->queue.text, 9);
    scene_send(scene, "poison");
    scene_start(scene);
    WAIT_UNTIL(scene->started == 1 && scene_depth(scene) == 0, PATIENCE_MS);
    client_delete(scene->client, scene->queue.text);
    journal_await_event(scene->journal, RMQR_EVENT_CONSUMER_LOST, 2);
    scene->gate = GATE_OPEN;
    scene_expect_dead(scene, "poison", "poison");
    assert_int_equal(scene_succeeded(scene, 9), 9);
}

static void suspected_messages_of_a_deleted_queue_do_not_stall_the_new_one(void **state) {
    test_scene *scene = *state;
    scene->gate = 0;
    scene_send(scene, "0");
    const amqp_table_t struck =
        TABLE(entry_text("x-original-queue", scene->queue.text), entry_int("x-crash-count", 1));
    client_send(scene->client, scene->queue.text, "1", struck);
    client_send(scene->client, scene->queue.text, "2", struck);
    scene_start(scene);
    WAIT_UNTIL(scene->started == 1 && scene_depth(scene) == 0, PATIENCE_MS);
    client_delete(scene->client, scene->queue.text);
    journal_await_event(scene->journal, RMQR_EVENT_CONSUMER_LOST, 2);
    client_declare(scene->client, scene->queue.text, scene->type, amqp_empty_table);
    journal_await_event(scene->journal, RMQR_EVENT_CONSUMING, 2);
    scene->gate = GATE_OPEN;
    scene_send(scene, "3");
    scene_expect_each_once(scene, 4);
}

static void a_reply_behind_a_large_message_on_a_slow_network_is_no_timeout(void **state) {
    test_scene *scene = *state;
    scene_use_proxy(scene);
    rmqr_options_set_network_timeout_ms(scene->options, 3000);
    enum { SIZE = 12 << 20 };
    char *body = large_poison(SIZE);
    memcpy(body, "ok", sizeof "ok" - 1);
    scene_send(scene, body);
    free(body);
    proxy_throttle(scene->proxy);
    scene_start(scene);
    WAIT_UNTIL(consumer_count(scene->consumer, RMQR_COUNT_SUCCEEDED) == 1 ||
                   journal_events(scene->journal, RMQR_EVENT_CONNECTION_LOST) > 0,
               PATIENCE_MS);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONNECTION_LOST), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKER_TEST_BOTH(cuts_under_a_busy_worker_lose_nothing),
        WORKER_TEST(a_tag_from_a_dead_channel_is_never_acked),
        WORKER_TEST_BOTH(what_was_running_or_prefetched_at_a_cut_is_neither_copied_nor_repeated),
        WORKER_TEST(a_finished_message_does_not_stand_in_for_its_twin_as_well),
        WORKER_TEST_QUORUM(cuts_do_not_use_up_a_delivery_limit),
        WORKER_TEST(an_option_lets_it_wait_for_a_broker_that_is_down_at_the_start),
        WORKER_TEST(a_worker_that_waits_still_reports_a_mistake),
        WORKER_TEST(refused_connections_are_tried_again_at_growing_intervals),
        WORKER_TEST(a_dead_first_url_is_passed_over_at_the_start),
        WORKER_TEST(the_next_url_takes_over_when_the_first_dies),
        WORKER_TEST(a_copy_whose_confirm_is_lost_does_not_let_the_original_go),
        WORKER_TEST(queues_that_vanished_meanwhile_are_declared_again),
        WORKER_TEST_BOTH(what_was_prefetched_from_a_queue_that_is_deleted_is_still_seen_through),
        WORKER_TEST_BOTH(a_deleted_queue_is_waited_for_and_consumed_again),
        WORKER_TEST(suspected_messages_of_a_deleted_queue_do_not_stall_the_new_one),
        WORKER_TEST(a_reply_behind_a_large_message_on_a_slow_network_is_no_timeout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
