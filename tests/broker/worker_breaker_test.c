/* The circuit breaker: an outage leaves the backlog in its queue, and not in the DLQ. */
#include "harness/numbered.h"
#include "support/wait.h"

enum { PROBE_MS = 20 };

static void use_breaker(test_scene *scene, int failures) {
    rmqr_options_set_breaker_failures(scene->options, failures);
    rmqr_options_set_breaker_probe_ms(scene->options, PROBE_MS);
}

static void await_probes(test_scene *scene, int probes) {
    journal_await_event(scene->journal, RMQR_EVENT_BREAKER_OPENED, 1);
    const int calls = journal_calls(scene->journal, NULL);
    journal_await_call(scene->journal, NULL, calls + probes);
}

static void expect_recovery(test_scene *scene, int messages) {
    scene->outage = false;
    scene_expect_each_once(scene, messages);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_BREAKER_OPENED), 1);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_BREAKER_CLOSED), 1);
}

static void poison_leaves_it_closed_and_an_outage_opens_it_until_it_ends(void **state) {
    test_scene *scene = *state;
    enum { BACKLOG = 1000, PREFETCH = 20 };
    use_breaker(scene, 3);
    rmqr_options_set_threads(scene->options, 4);
    rmqr_options_set_prefetch(scene->options, PREFETCH);
    scene_start(scene);
    for (int i = 0; i < 100; i++)
        scene_send(scene, "poison");
    journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 100);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_BREAKER_OPENED), 0);

    scene->outage = true;
    const int64_t began_ms = now_ms();
    client_send_numbered(scene->client, scene->queue.text, BACKLOG);
    await_probes(scene, 4);
    assert_int_equal(consumer_count(scene->consumer, RMQR_COUNT_BREAKER_OPEN), 1);
    /* All but the next probe, and the last few, which are in the retry queue. */
    WAIT_UNTIL(scene_depth(scene) >= BACKLOG - PREFETCH / 2, PATIENCE_MS);
    assert_int_equal(scene_state(scene), RMQR_STATE_BREAKER_OPEN);
    /* The quick first probes, what was prefetched, and then one probe in each interval. */
    const uint64_t deferred = consumer_count(scene->consumer, RMQR_COUNT_DEFERRED);
    assert_in_range(deferred, 1, BACKLOG / 3 + (now_ms() - began_ms) / PROBE_MS);

    scene->outage = false;
    WAIT_UNTIL(consumer_count(scene->consumer, RMQR_COUNT_BREAKER_OPEN) == 0, PATIENCE_MS);
    expect_recovery(scene, BACKLOG);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_RETRIED), 3);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 100);
}

static void a_success_starts_the_count_of_failures_again(void **state) {
    test_scene *scene = *state;
    use_breaker(scene, 2);
    scene->flaky_every = 2;
    client_send_numbered(scene->client, scene->queue.text, 40);
    scene_start(scene);
    scene_expect_each_once(scene, 40);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_RETRIED), 20);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_BREAKER_OPENED), 0);
}

static void probes_come_at_growing_intervals_and_spend_no_retry(void **state) {
    test_scene *scene = *state;
    use_breaker(scene, 1);
    scene->outage = true;
    scene_send(scene, "0");
    scene_start(scene);
    /* A probe may be recorded late, which shortens the next gap. So all count from the failure. */
    int64_t due_ms = journal_await_call(scene->journal, "0", 1).at_ms;
    for (int probe = 0; probe < 6; probe++) {
        due_ms += PROBE_MS << probe;
        const journal_call call = journal_await_call(scene->journal, "0", probe + 2);
        assert_true(call.at_ms >= due_ms);
        assert_int_equal(call.attempt, 2);
    }
    expect_no_spinning();
    expect_recovery(scene, 1);
}

static rmqr_verdict ask_for_patience(rmqr_message *message, int code, void *context) {
    (void)code, (void)context;
    rmqr_retry_after_ms(message, 40 * PROBE_MS);
    return RMQR_TRANSIENT;
}

static void no_probe_comes_before_a_retry_after(void **state) {
    test_scene *scene = *state;
    use_breaker(scene, 1);
    rmqr_options_set_classifier(scene->options, ask_for_patience, NULL);
    scene->outage = true;
    client_send_numbered(scene->client, scene->queue.text, 20);
    scene_start(scene);
    const journal_call failure = journal_await_call(scene->journal, NULL, 1);
    const journal_call probe = journal_await_call(scene->journal, NULL, 2);
    assert_true(probe.at_ms - failure.at_ms >= 40 * PROBE_MS);
    expect_recovery(scene, 20);
}

static void a_message_that_always_fails_does_not_starve_the_others(void **state) {
    test_scene *scene = *state;
    use_breaker(scene, 1);
    scene_send(scene, "fail");
    scene_start(scene);
    await_probes(scene, 2);
    client_send_numbered(scene->client, scene->queue.text, 50);
    WAIT_UNTIL(scene_succeeded(scene, 50) == 50, PATIENCE_MS);
    scene_expect_dead(scene, "fail", "exhausted");
}

static void a_run_of_bad_messages_does_not_keep_the_good_ones_waiting(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_breaker_failures(scene->options, 5);
    for (int i = 0; i < 100; i++)
        scene_send(scene, "fail");
    client_send_numbered(scene->client, scene->queue.text, 1000);
    scene_start(scene);
    WAIT_UNTIL(scene_succeeded(scene, 1000) == 1000, 2 * PATIENCE_MS);
    journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 100);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_BREAKER_OPENED), 1);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_DEFERRED), 95);
}

static void one_message_does_not_open_it(void **state) {
    test_scene *scene = *state;
    use_breaker(scene, 2);
    scene_send(scene, "fail");
    scene_start(scene);
    /* Its retries are spent, but only a success shows that there is no outage. */
    journal_await_event(scene->journal, RMQR_EVENT_DEFERRED, 2);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 0);
    scene_send(scene, "ok");
    scene_expect_dead(scene, "fail", "exhausted");
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_BREAKER_OPENED), 0);
}

static void past_the_longest_outage_probes_spend_retries_again(void **state) {
    test_scene *scene = *state;
    use_breaker(scene, 1);
    rmqr_options_set_breaker_max_outage_ms(scene->options, 700);
    scene_send(scene, "fail");
    scene_start(scene);
    scene_expect_dead(scene, "fail", "exhausted");
    const journal_call first = journal_await_call(scene->journal, "fail", 1);
    const journal_event second_retry = journal_await_event(scene->journal, RMQR_EVENT_RETRIED, 2);
    assert_true(second_retry.at_ms - first.at_ms >= 700);
}

static void sit_out_an_outage(test_scene *scene) {
    use_breaker(scene, 1);
    scene->outage = true;
    client_send_numbered(scene->client, scene->queue.text, 100);
    scene_start(scene);
    await_probes(scene, 4);
    scene->outage = false;
    WAIT_UNTIL(scene_succeeded(scene, 100) == 100, PATIENCE_MS);
    scene_stop_now(scene);
}

static void an_auto_delete_queue_survives_an_outage(void **state) {
    test_scene *scene = *state;
    amqp_connection_state_t connection = scene->client->connection;
    client_delete(scene->client, scene->queue.text);
    amqp_queue_declare(connection, CLIENT_CHANNEL, amqp_cstring_bytes(scene->queue.text), 0, 1, 0,
                       1, amqp_empty_table);
    check_reply(amqp_get_rpc_reply(connection), "declare an auto-delete queue");
    sit_out_an_outage(scene);
    WAIT_UNTIL(scene_depth(scene) == -1, PATIENCE_MS);
}

static void an_outage_spends_none_of_a_quorum_queues_delivery_limit(void **state) {
    test_scene *scene = *state;
    /* This queue deletes a message the first time that it is given back. */
    client_delete(scene->client, scene->queue.text);
    client_declare(scene->client, scene->queue.text, QUEUE_QUORUM,
                   TABLE(entry_int("x-delivery-limit", 0)));
    sit_out_an_outage(scene);
}

static void it_stays_open_through_a_reconnect_and_lets_the_worker_stop(void **state) {
    test_scene *scene = *state;
    scene_use_proxy(scene);
    use_breaker(scene, 1);
    scene->outage = true;
    client_send_numbered(scene->client, scene->queue.text, 20);
    scene_start(scene);
    await_probes(scene, 1);
    proxy_cut(scene->proxy);
    journal_await_event(scene->journal, RMQR_EVENT_RECONNECTED, 2);
    await_probes(scene, 2);
    scene_stop_now(scene);
    assert_in_range(journal_events(scene->journal, RMQR_EVENT_RETRIED), 0, 1);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_BREAKER_CLOSED), 0);

    scene->outage = false;
    scene_start(scene);
    WAIT_UNTIL(scene_succeeded(scene, 20) == 20, PATIENCE_MS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKER_TEST_BOTH(poison_leaves_it_closed_and_an_outage_opens_it_until_it_ends),
        WORKER_TEST(a_success_starts_the_count_of_failures_again),
        WORKER_TEST(probes_come_at_growing_intervals_and_spend_no_retry),
        WORKER_TEST(no_probe_comes_before_a_retry_after),
        WORKER_TEST(a_message_that_always_fails_does_not_starve_the_others),
        WORKER_TEST_BOTH(a_run_of_bad_messages_does_not_keep_the_good_ones_waiting),
        WORKER_TEST(one_message_does_not_open_it),
        WORKER_TEST(past_the_longest_outage_probes_spend_retries_again),
        WORKER_TEST(an_auto_delete_queue_survives_an_outage),
        WORKER_TEST(an_outage_spends_none_of_a_quorum_queues_delivery_limit),
        WORKER_TEST(it_stays_open_through_a_reconnect_and_lets_the_worker_stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
