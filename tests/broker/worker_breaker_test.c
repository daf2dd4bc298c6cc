/* The circuit breaker: an outage leaves the backlog in its queue, and not in the DLQ. */
#include "harness/worker_rig.h"
#include "support/wait.h"

enum { PROBE_MS = 20 };

static void use_breaker(worker_rig *rig, int failures) {
    rmqr_options_set_breaker_failures(rig->options, failures);
    rmqr_options_set_breaker_probe_ms(rig->options, PROBE_MS);
}

static void await_probes(worker_rig *rig, int probes) {
    journal_await_event(rig->journal, RMQR_EVENT_BREAKER_OPENED, 1);
    const int calls = journal_calls(rig->journal, NULL);
    journal_await_call(rig->journal, NULL, calls + probes);
}

static void expect_recovery(worker_rig *rig, int messages) {
    rig->outage = false;
    rig_expect_each_once(rig, messages);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_BREAKER_OPENED), 1);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_BREAKER_CLOSED), 1);
}

static void poison_leaves_it_closed_and_an_outage_opens_it_until_it_ends(void **state) {
    worker_rig *rig = *state;
    enum { BACKLOG = 1000, PREFETCH = 20 };
    use_breaker(rig, 3);
    rmqr_options_set_threads(rig->options, 4);
    rmqr_options_set_prefetch(rig->options, PREFETCH);
    rig_start(rig);
    for (int i = 0; i < 100; i++)
        rig_send(rig, "poison");
    journal_await_event(rig->journal, RMQR_EVENT_DEAD_LETTERED, 100);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_BREAKER_OPENED), 0);

    rig->outage = true;
    client_send_numbered(rig->client, rig->queue.text, BACKLOG);
    await_probes(rig, 4);
    assert_int_equal(consumer_count(rig->consumer, RMQR_COUNT_BREAKER_OPEN), 1);
    WAIT_UNTIL(rig_depth(rig) == BACKLOG - 1, PATIENCE_MS); /* all but the next probe */
    assert_int_equal(rig_state(rig), RMQR_STATE_BREAKER_OPEN);
    assert_in_range(consumer_count(rig->consumer, RMQR_COUNT_DEFERRED), 1, BACKLOG / 2);

    rig->outage = false;
    WAIT_UNTIL(consumer_count(rig->consumer, RMQR_COUNT_BREAKER_OPEN) == 0, PATIENCE_MS);
    expect_recovery(rig, BACKLOG);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_RETRIED), 3);
    assert_int_equal(client_depth(rig->client, rig->dlq.text), 100);
}

static void a_success_starts_the_count_of_failures_again(void **state) {
    worker_rig *rig = *state;
    use_breaker(rig, 2);
    rig->flaky_every = 2;
    client_send_numbered(rig->client, rig->queue.text, 40);
    rig_start(rig);
    rig_expect_each_once(rig, 40);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_RETRIED), 20);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_BREAKER_OPENED), 0);
}

static void probes_come_at_growing_intervals_and_spend_no_retry(void **state) {
    worker_rig *rig = *state;
    use_breaker(rig, 1);
    rig->outage = true;
    rig_send(rig, "0");
    rig_start(rig);
    for (int probe = 0; probe < 6; probe++) {
        const journal_call before = journal_await_call(rig->journal, "0", probe + 1);
        const journal_call call = journal_await_call(rig->journal, "0", probe + 2);
        assert_true(call.at_ms - before.at_ms >= PROBE_MS << probe);
        assert_int_equal(call.attempt, 2);
    }
    expect_no_spinning();
    expect_recovery(rig, 1);
}

static rmqr_verdict ask_for_patience(rmqr_message *message, int code, void *context) {
    (void)code, (void)context;
    rmqr_retry_after_ms(message, 40 * PROBE_MS);
    return RMQR_TRANSIENT;
}

static void no_probe_comes_before_a_retry_after(void **state) {
    worker_rig *rig = *state;
    use_breaker(rig, 1);
    rmqr_options_set_classifier(rig->options, ask_for_patience, NULL);
    rig->outage = true;
    client_send_numbered(rig->client, rig->queue.text, 20);
    rig_start(rig);
    const journal_call failure = journal_await_call(rig->journal, NULL, 1);
    const journal_call probe = journal_await_call(rig->journal, NULL, 2);
    assert_true(probe.at_ms - failure.at_ms >= 40 * PROBE_MS);
    expect_recovery(rig, 20);
}

static void a_message_that_always_fails_does_not_starve_the_others(void **state) {
    worker_rig *rig = *state;
    use_breaker(rig, 1);
    rig_send(rig, "fail");
    rig_start(rig);
    await_probes(rig, 2);
    client_send_numbered(rig->client, rig->queue.text, 50);
    WAIT_UNTIL(rig_succeeded(rig, 50) == 50, PATIENCE_MS);

    rig_expect_dead(rig, "fail", "exhausted");
}

static void a_run_of_bad_messages_does_not_keep_the_good_ones_waiting(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_breaker_failures(rig->options, 5);
    for (int i = 0; i < 100; i++)
        rig_send(rig, "fail");
    client_send_numbered(rig->client, rig->queue.text, 1000);
    rig_start(rig);
    WAIT_UNTIL(rig_succeeded(rig, 1000) == 1000, 2 * PATIENCE_MS);
    journal_await_event(rig->journal, RMQR_EVENT_DEAD_LETTERED, 100);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_BREAKER_OPENED), 1);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_DEFERRED), 95);
}

static void one_message_does_not_open_it(void **state) {
    worker_rig *rig = *state;
    use_breaker(rig, 2);
    rig_send(rig, "fail");
    rig_start(rig);
    rig_expect_dead(rig, "fail", "exhausted");
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_BREAKER_OPENED), 0);
}

static void past_the_longest_outage_probes_spend_retries_again(void **state) {
    worker_rig *rig = *state;
    use_breaker(rig, 1);
    rmqr_options_set_breaker_max_outage_ms(rig->options, 700);
    rig_send(rig, "fail");
    rig_start(rig);
    rig_expect_dead(rig, "fail", "exhausted");
    const journal_call first = journal_await_call(rig->journal, "fail", 1);
    const journal_event second_retry = journal_await_event(rig->journal, RMQR_EVENT_RETRIED, 2);
    assert_true(second_retry.at_ms - first.at_ms >= 700);
}

static void sit_out_an_outage(worker_rig *rig) {
    use_breaker(rig, 1);
    rig->outage = true;
    client_send_numbered(rig->client, rig->queue.text, 100);
    rig_start(rig);
    await_probes(rig, 4);
    rig->outage = false;
    WAIT_UNTIL(rig_succeeded(rig, 100) == 100, PATIENCE_MS);
    rig_stop(rig);
}

static void an_auto_delete_queue_survives_an_outage(void **state) {
    worker_rig *rig = *state;
    amqp_connection_state_t connection = rig->client->connection;
    client_delete(rig->client, rig->queue.text);
    amqp_queue_declare(connection, CLIENT_CHANNEL, amqp_cstring_bytes(rig->queue.text), 0, 1, 0, 1,
                       amqp_empty_table);
    check_reply(amqp_get_rpc_reply(connection), "declare an auto-delete queue");
    sit_out_an_outage(rig);
    WAIT_UNTIL(rig_depth(rig) == -1, PATIENCE_MS);
}

static void an_outage_spends_none_of_a_quorum_queues_delivery_limit(void **state) {
    worker_rig *rig = *state;
    /* This queue deletes a message the first time that it is given back. */
    client_delete(rig->client, rig->queue.text);
    client_declare(rig->client, rig->queue.text, QUEUE_QUORUM,
                   TABLE(entry_int("x-delivery-limit", 0)));
    sit_out_an_outage(rig);
}

static void it_stays_open_through_a_reconnect_and_lets_the_worker_stop(void **state) {
    worker_rig *rig = *state;
    rig_use_proxy(rig);
    use_breaker(rig, 1);
    rig->outage = true;
    client_send_numbered(rig->client, rig->queue.text, 20);
    rig_start(rig);
    await_probes(rig, 1);
    proxy_cut(rig->proxy);
    journal_await_event(rig->journal, RMQR_EVENT_RECONNECTED, 2);
    await_probes(rig, 2);
    rig_stop(rig);
    assert_in_range(journal_events(rig->journal, RMQR_EVENT_RETRIED), 0, 1);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_BREAKER_CLOSED), 0);

    rig->outage = false;
    rig_start(rig);
    WAIT_UNTIL(rig_succeeded(rig, 20) == 20, PATIENCE_MS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST_ON_BOTH(poison_leaves_it_closed_and_an_outage_opens_it_until_it_ends),
        RIG_TEST(a_success_starts_the_count_of_failures_again),
        RIG_TEST(probes_come_at_growing_intervals_and_spend_no_retry),
        RIG_TEST(no_probe_comes_before_a_retry_after),
        RIG_TEST(a_message_that_always_fails_does_not_starve_the_others),
        RIG_TEST_ON_BOTH(a_run_of_bad_messages_does_not_keep_the_good_ones_waiting),
        RIG_TEST(one_message_does_not_open_it),
        RIG_TEST(past_the_longest_outage_probes_spend_retries_again),
        RIG_TEST(an_auto_delete_queue_survives_an_outage),
        RIG_TEST(an_outage_spends_none_of_a_quorum_queues_delivery_limit),
        RIG_TEST(it_stays_open_through_a_reconnect_and_lets_the_worker_stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
