/* A worker comes back by itself after losing its connections or its queue. */
#include "harness/worker_rig.h"
#include "support/broker.h"
#include "support/wait.h"

#include <stdlib.h>
#include <string.h>

static void cut_and_await_consumer(worker_rig *rig) {
    const int earlier = journal_events(rig->journal, RMQR_EVENT_CONSUMING);
    proxy_cut(rig->proxy);
    journal_await_event(rig->journal, RMQR_EVENT_CONSUMING, earlier + 1);
}

static void cuts_under_a_busy_worker_lose_nothing(void **state) {
    worker_rig *rig = *state;
    rig_use_proxy(rig);
    rmqr_options_set_threads(rig->options, 4);
    rig->flaky_every = 5;
    rig->gate = 0;
    client_send_numbered(rig->client, rig->queue.text, 1500);
    rig_start(rig);
    for (int round = 1; round <= 3; round++) {
        rig->gate = round * 400;
        WAIT_UNTIL(rig->started > round * 400 - 200, PATIENCE_MS);
        cut_and_await_consumer(rig);
    }
    rig->gate = GATE_OPEN;
    WAIT_UNTIL(rig_succeeded(rig, 1500) == 1500, 2 * PATIENCE_MS);
    rig_stop(rig);
    assert_int_equal(client_depth(rig->client, rig->dlq.text), 0);
}

static void a_tag_from_a_dead_channel_is_never_acked(void **state) {
    worker_rig *rig = *state;
    rig_use_proxy(rig);
    rmqr_options_set_threads(rig->options, 2);
    rig->gate = 0;
    rig_send(rig, "0");
    rig_start(rig);
    WAIT_UNTIL(rig->started == 1, PATIENCE_MS);
    proxy_refuse(rig->proxy);
    proxy_cut(rig->proxy);
    rig_expect_left(rig, "0");
    rig_send(rig, "1");
    proxy_resume(rig->proxy);
    WAIT_UNTIL(rig->started == 2, PATIENCE_MS);

    /* Both calls have tag 1. The first succeeds now, and its ack would settle the second. */
    rig->gate = 1;
    rig_send(rig, "flaky");
    journal_await_call(rig->journal, "flaky", 2);
    proxy_refuse(rig->proxy);
    proxy_cut(rig->proxy);
    received *left = client_get(rig->client, rig->queue.text, PATIENCE_MS);
    assert_string_equal(left->body.bytes, "1");
    received_free(left);
}

static void what_was_running_or_prefetched_at_a_cut_is_neither_copied_nor_repeated(void **state) {
    worker_rig *rig = *state;
    rig_use_proxy(rig);
    rmqr_options_set_threads(rig->options, 4);
    rig->gate = 0;
    client_send_numbered(rig->client, rig->queue.text, 30);
    rig_start(rig);
    WAIT_UNTIL(rig->started == 4, PATIENCE_MS);
    for (int cuts = 0; cuts < 3; cuts++)
        cut_and_await_consumer(rig);
    rig->gate = GATE_OPEN;
    rig_expect_each_once(rig, 30);
    assert_int_equal(rig_copies(rig), 0);
}

/* Two identical messages get two runs between them, whichever of them takes the first one's result.
 */
static void a_finished_message_does_not_stand_in_for_its_twin_as_well(void **state) {
    worker_rig *rig = *state;
    rig_use_proxy(rig);
    rig->gate = 0;
    rig_send(rig, "0");
    rig_send(rig, "0");
    rig_start(rig);
    WAIT_UNTIL(rig->started == 1 && rig_depth(rig) == 0, PATIENCE_MS);
    cut_and_await_consumer(rig);
    rig->gate = GATE_OPEN;
    WAIT_UNTIL(rig->successes[0] == 2, PATIENCE_MS);
    rig_stop(rig);
    assert_int_equal(rig->successes[0], 2);
    rig_expect_left(rig, NULL);
}

static void cuts_do_not_use_up_a_delivery_limit(void **state) {
    worker_rig *rig = *state;
    rig_redeclare(rig, TABLE(entry_int("x-delivery-limit", 3)));
    rig_use_proxy(rig);
    rig->gate = 0;
    client_send_numbered(rig->client, rig->queue.text, 3);
    rig_start(rig);
    WAIT_UNTIL(rig->started == 1 && rig_depth(rig) == 0, PATIENCE_MS);
    for (int cuts = 0; cuts < 2; cuts++) {
        cut_and_await_consumer(rig);
        WAIT_UNTIL(rig_depth(rig) == 0, PATIENCE_MS);
    }
    journal_await_event(rig->journal, RMQR_EVENT_DEFERRED, 2);
    rig->gate = GATE_OPEN;
    rig_expect_each_once(rig, 3);
}

static void an_option_lets_it_wait_for_a_broker_that_is_down_at_the_start(void **state) {
    worker_rig *rig = *state;
    rig_use_proxy(rig);
    proxy_refuse(rig->proxy);
    rig_expect_no_start(rig, RMQR_E_CONNECTION, "127.0.0.1");

    rmqr_options_set_wait_for_broker(rig->options, true);
    rig->consumer = consumer_start_worker(rig->options, rig->journal);
    const journal_event waiting = journal_await_event(rig->journal, RMQR_EVENT_WARNING, 1);
    assert_contains(waiting.text.text, "waiting for the broker");
    assert_int_equal(rig_state(rig), RMQR_STATE_RECONNECTING);
    rig->flaky_every = 1;
    rig_send(rig, "0");
    proxy_resume(rig->proxy);
    rig_expect_each_once(rig, 1);
}

static void a_worker_that_waits_still_reports_a_mistake(void **state) {
    worker_rig *rig = *state;
    rig_use_proxy(rig);
    rmqr_options_set_wait_for_broker(rig->options, true);
    client_declare(rig->client, rig->lane.text, QUEUE_CLASSIC, amqp_empty_table);
    rig_expect_no_start(rig, RMQR_E_CONFLICT, rig->lane.text);

    proxy_refuse(rig->proxy);
    rig->consumer = consumer_start_worker(rig->options, rig->journal);
    proxy_resume(rig->proxy);
    WAIT_UNTIL(consumer_ended(rig->consumer), PATIENCE_MS);
    rmqr_error error;
    assert_int_equal(rig_finish(rig, &error), RMQR_E_CONFLICT);
    assert_contains(error.text, rig->lane.text);
}

static void refused_connections_are_tried_again_at_growing_intervals(void **state) {
    worker_rig *rig = *state;
    rig_use_proxy(rig);
    rig_start(rig);
    proxy_refuse(rig->proxy);
    const int64_t cut_at_ms = now_ms();
    proxy_cut(rig->proxy);
    /* One of the two connections has then paused four times, for 50, 100, 200 and 400 ms or more.
     */
    const journal_event ninth = journal_await_event(rig->journal, RMQR_EVENT_CONNECTION_LOST, 9);
    assert_true(ninth.at_ms - cut_at_ms >= 750);

    rig->flaky_every = 1;
    rig_send(rig, "0");
    proxy_resume(rig->proxy);
    WAIT_UNTIL(consumer_count(rig->consumer, RMQR_COUNT_RECONNECTS) == 2, PATIENCE_MS);
    rig_expect_each_once(rig, 1);
}

static void put_the_proxy_first_of_two_urls(worker_rig *rig) {
    rig_use_proxy(rig);
    const test_name first = broker_url_via(proxy_port(rig->proxy));
    rig_use_url(rig, format_name("%s %s", first.text, broker_url()).text);
    rig->flaky_every = 1;
}

static void a_dead_first_url_is_passed_over_at_the_start(void **state) {
    worker_rig *rig = *state;
    put_the_proxy_first_of_two_urls(rig);
    proxy_refuse(rig->proxy);
    rig_start(rig);
    rig_send(rig, "0");
    rig_expect_each_once(rig, 1);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_CONNECTION_LOST), 0);
}

static void the_next_url_takes_over_when_the_first_dies(void **state) {
    worker_rig *rig = *state;
    put_the_proxy_first_of_two_urls(rig);
    rig_start(rig);
    assert_int_equal(proxy_accepted(rig->proxy), 2);
    proxy_refuse(rig->proxy);
    cut_and_await_consumer(rig);
    rig_send(rig, "0");
    rig_expect_each_once(rig, 1);
}

static void a_copy_whose_confirm_is_lost_does_not_let_the_original_go(void **state) {
    worker_rig *rig = *state;
    rig_use_proxy(rig);
    rmqr_options_set_retries(rig->options, 0);
    rmqr_options_set_crash_quarantine(rig->options, false);
    rig->outage = true;
    rig->gate = 0;
    rig_send(rig, "0");
    rig_start(rig);
    WAIT_UNTIL(rig->started == 1, PATIENCE_MS);

    proxy_stall_replies(rig->proxy);
    rig->gate = GATE_OPEN;
    WAIT_UNTIL(client_depth(rig->client, rig->dlq.text) == 1, PATIENCE_MS);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_DEAD_LETTERED), 0);
    proxy_cut(rig->proxy);
    proxy_resume(rig->proxy);
    journal_await_event(rig->journal, RMQR_EVENT_DEAD_LETTERED, 1);
    assert_int_equal(client_depth(rig->client, rig->dlq.text), 2);
    assert_int_equal(rig->started, 1);
}

static void queues_that_vanished_meanwhile_are_declared_again(void **state) {
    worker_rig *rig = *state;
    const char *const ours[] = {rig->lane.text, rig->dlq.text, rig->suspects.text};
    rig_use_proxy(rig);
    rig_start(rig);
    proxy_refuse(rig->proxy);
    proxy_cut(rig->proxy);
    for (int i = 0; i < 3; i++)
        client_delete(rig->client, ours[i]);
    proxy_resume(rig->proxy);
    journal_await_event(rig->journal, RMQR_EVENT_RECONNECTED, 2);
    for (int i = 0; i < 3; i++)
        assert_int_equal(client_depth(rig->client, ours[i]), 0);

    rig_send(rig, "fail");
    rig_expect_dead(rig, "fail", "exhausted");
    assert_int_equal(journal_calls(rig->journal, "fail"), 3);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_COPY_REFUSED), 0);
}

static void a_deleted_queue_is_waited_for_and_consumed_again(void **state) {
    worker_rig *rig = *state;
    rig_start(rig);
    client_delete(rig->client, rig->queue.text);
    const journal_event lost = journal_await_event(rig->journal, RMQR_EVENT_CONSUMER_LOST, 1);
    assert_contains(lost.text.text, rig->queue.text);
    const journal_event waiting = journal_await_event(rig->journal, RMQR_EVENT_CONSUMER_LOST, 2);
    assert_contains(waiting.text.text, "waiting for the queue");
    expect_no_spinning();
    assert_int_equal(rig_depth(rig), -1);

    client_declare(rig->client, rig->queue.text, rig->type, amqp_empty_table);
    rig->flaky_every = 2;
    client_send_numbered(rig->client, rig->queue.text, 10);
    rig_expect_each_once(rig, 10);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_CONSUMING), 2);
}

static void what_was_prefetched_from_a_queue_that_is_deleted_is_still_seen_through(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_prefetch(rig->options, 10);
    rig->gate = 0;
    client_send_numbered(rig->client, rig->queue.text, 9);
    rig_send(rig, "poison");
    rig_start(rig);
    WAIT_UNTIL(rig->started == 1 && rig_depth(rig) == 0, PATIENCE_MS);
    client_delete(rig->client, rig->queue.text);
    journal_await_event(rig->journal, RMQR_EVENT_CONSUMER_LOST, 2);
    rig->gate = GATE_OPEN;
    rig_expect_dead(rig, "poison", "poison");
    assert_int_equal(rig_succeeded(rig, 9), 9);
}

static void suspected_messages_of_a_deleted_queue_do_not_stall_the_new_one(void **state) {
    worker_rig *rig = *state;
    rig->gate = 0;
    rig_send(rig, "0");
    const amqp_table_t struck =
        TABLE(entry_text("x-original-queue", rig->queue.text), entry_int("x-crash-count", 1));
    client_send(rig->client, rig->queue.text, "1", struck);
    client_send(rig->client, rig->queue.text, "2", struck);
    rig_start(rig);
    WAIT_UNTIL(rig->started == 1 && rig_depth(rig) == 0, PATIENCE_MS);
    client_delete(rig->client, rig->queue.text);
    journal_await_event(rig->journal, RMQR_EVENT_CONSUMER_LOST, 2);
    client_declare(rig->client, rig->queue.text, rig->type, amqp_empty_table);
    journal_await_event(rig->journal, RMQR_EVENT_CONSUMING, 2);
    rig->gate = GATE_OPEN;
    rig_send(rig, "3");
    rig_expect_each_once(rig, 4);
}

static void a_reply_behind_a_large_message_on_a_slow_network_is_no_timeout(void **state) {
    worker_rig *rig = *state;
    rig_use_proxy(rig);
    rmqr_options_set_network_timeout_ms(rig->options, 3000);
    enum { SIZE = 12 << 20 };
    char *body = large_poison(SIZE);
    memcpy(body, "ok", sizeof "ok" - 1);
    rig_send(rig, body);
    free(body);
    proxy_throttle(rig->proxy);
    rig_start(rig);
    WAIT_UNTIL(consumer_count(rig->consumer, RMQR_COUNT_SUCCEEDED) == 1 ||
                   journal_events(rig->journal, RMQR_EVENT_CONNECTION_LOST) > 0,
               PATIENCE_MS);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_CONNECTION_LOST), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST_ON_BOTH(cuts_under_a_busy_worker_lose_nothing),
        RIG_TEST(a_tag_from_a_dead_channel_is_never_acked),
        RIG_TEST_ON_BOTH(what_was_running_or_prefetched_at_a_cut_is_neither_copied_nor_repeated),
        RIG_TEST(a_finished_message_does_not_stand_in_for_its_twin_as_well),
        RIG_QUORUM_TEST(cuts_do_not_use_up_a_delivery_limit),
        RIG_TEST(an_option_lets_it_wait_for_a_broker_that_is_down_at_the_start),
        RIG_TEST(a_worker_that_waits_still_reports_a_mistake),
        RIG_TEST(refused_connections_are_tried_again_at_growing_intervals),
        RIG_TEST(a_dead_first_url_is_passed_over_at_the_start),
        RIG_TEST(the_next_url_takes_over_when_the_first_dies),
        RIG_TEST(a_copy_whose_confirm_is_lost_does_not_let_the_original_go),
        RIG_TEST(queues_that_vanished_meanwhile_are_declared_again),
        RIG_TEST_ON_BOTH(what_was_prefetched_from_a_queue_that_is_deleted_is_still_seen_through),
        RIG_TEST_ON_BOTH(a_deleted_queue_is_waited_for_and_consumed_again),
        RIG_TEST(suspected_messages_of_a_deleted_queue_do_not_stall_the_new_one),
        RIG_TEST(a_reply_behind_a_large_message_on_a_slow_network_is_no_timeout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
