/* Handler threads, the prefetch, and the order of acks. */
#include "harness/worker_rig.h"
#include "support/wait.h"

/* Delivered and not acked, while the gate is shut and `sent` messages have been published. */
static int64_t held(worker_rig *rig, int sent) { return sent - rig->gate - rig_depth(rig); }

static void send_range(worker_rig *rig, int first, int end) {
    for (int number = first; number < end; number++)
        rig_send(rig, format_name("%d", number).text);
}

static void expect_no_redelivery(worker_rig *rig) {
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_SUSPECTED), 0);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_CONNECTION_LOST), 0);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_CONSUMING), 1);
}

static void as_many_handlers_run_at_once_as_there_are_threads(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_threads(rig->options, 8);
    rig->gate = 0;
    client_send_numbered(rig->client, rig->queue.text, 100);
    rig_start(rig);
    WAIT_UNTIL(rig->running == 8, PATIENCE_MS);
    expect_no_spinning();

    rig->gate = GATE_OPEN;
    rig_expect_each_once(rig, 100);
    assert_int_equal(rig->most_running, 8);
}

static void by_default_messages_are_handled_one_at_a_time_and_in_order(void **state) {
    worker_rig *rig = *state;
    client_send_numbered(rig->client, rig->queue.text, 500);
    rig_start(rig);
    rig_expect_each_once(rig, 500);
    assert_int_equal(rig->most_running, 1);
    for (int number = 0; number < 500; number++) {
        const journal_call call = journal_await_call(rig->journal, NULL, number + 1);
        assert_string_equal(call.body.text, format_name("%d", number).text);
    }
}

static void a_fixed_prefetch_stays_as_it_is_under_a_fast_handler(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_prefetch(rig->options, 5);
    rig->gate = 100;
    client_send_numbered(rig->client, rig->queue.text, 200);
    rig_start(rig);
    WAIT_UNTIL(rig->started > 100 && held(rig, 200) >= 5, PATIENCE_MS);
    send_range(rig, 200, 201);
    assert_int_equal(held(rig, 201), 5);

    rig->gate = GATE_OPEN;
    rig_expect_each_once(rig, 201);
}

static void the_default_prefetch_grows_under_a_fast_handler(void **state) {
    worker_rig *rig = *state;
    rig->gate = 500;
    client_send_numbered(rig->client, rig->queue.text, 2000);
    rig_start(rig);
    WAIT_UNTIL(rig->started > 500 && held(rig, 2000) >= 32, PATIENCE_MS);
    send_range(rig, 2000, 2001);
    assert_in_range(held(rig, 2001), 32, 256);

    rig->gate = GATE_OPEN;
    rig_expect_each_once(rig, 2001);
    expect_no_redelivery(rig);
}

/* A quorum queue takes back a message that is on its way to a consumer as that is cancelled. */
static void a_growing_prefetch_redelivers_nothing_that_arrives_meanwhile(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_threads(rig->options, 4);
    for (int run = 1; run <= 8; run++) {
        rig_start(rig);
        for (int pair = 0; pair < 10; pair++)
            client_send_numbered(rig->client, rig->queue.text, 2);
        WAIT_UNTIL(rig->successes[0] + rig->successes[1] == 20 * run, PATIENCE_MS);
        rig_stop(rig);
    }
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_SUSPECTED), 0);
}

static void the_default_prefetch_shrinks_when_the_handler_turns_slow(void **state) {
    worker_rig *rig = *state;
    rig->gate = 2;
    send_range(rig, 0, 8);
    rig_start(rig);
    WAIT_UNTIL(rig->started > 2 && held(rig, 8) == 6, PATIENCE_MS);

    rig->work_ms = 350;
    rig->gate = 8;
    WAIT_UNTIL(rig_succeeded(rig, 8) == 8, PATIENCE_MS);
    send_range(rig, 8, 30);
    WAIT_UNTIL(held(rig, 30) >= 2, PATIENCE_MS);
    assert_in_range(held(rig, 30), 2, 3);

    rig->work_ms = 0;
    rig->gate = GATE_OPEN;
    rig_expect_each_once(rig, 30);
    expect_no_redelivery(rig);
}

/* More than the prefetch holds, so the last arrive only once earlier ones have been acked. */
static void pass_behind_the_first(worker_rig *rig, int count) {
    for (int i = 0; i < count; i++)
        rig_send(rig, "ok");
    journal_await_call(rig->journal, "ok", count);
}

static void overtake_a_slow_handler(worker_rig *rig, int prefetch) {
    rmqr_options_set_threads(rig->options, 2);
    rmqr_options_set_prefetch(rig->options, prefetch);
    rmqr_options_set_stop_timeout_ms(rig->options, 500);
    rig->gate = 0;
    rig_send(rig, "0");
    rig_start(rig);
    pass_behind_the_first(rig, 5 * prefetch);

    rmqr_worker_stop(consumer_worker(rig->consumer));
    WAIT_UNTIL(rig_depth(rig) > 0, PATIENCE_MS);
    rig->gate = GATE_OPEN;
    assert_int_equal(rig_finish(rig, NULL), RMQR_E_TIMEOUT);
    rig_expect_left(rig, "0");
}

static void acks_neither_wait_for_a_slow_handler_nor_cover_its_message(void **state) {
    overtake_a_slow_handler(*state, 2);
}

static void nor_do_the_gathered_acks_of_a_deep_prefetch(void **state) {
    overtake_a_slow_handler(*state, 100);
}

static void acks_neither_wait_for_a_refused_copy_nor_cover_its_message(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_prefetch(rig->options, 2);
    rmqr_options_set_stop_timeout_ms(rig->options, 500);
    rig_declare_full(rig, rig->dlq.text);
    rig_send(rig, "poison");
    rig_start(rig);
    journal_await_event(rig->journal, RMQR_EVENT_COPY_REFUSED, 1);
    pass_behind_the_first(rig, 10);

    rmqr_error error;
    assert_int_equal(rig_finish(rig, &error), RMQR_E_TIMEOUT);
    assert_contains(error.text, "copies not yet safe");
    rig_expect_left(rig, "poison");
}

static void workers_in_one_process_do_not_disturb_each_other(void **state) {
    worker_rig *stuck = *state;
    stuck->gate = 0;
    rig_send(stuck, "0");
    rig_start(stuck);
    WAIT_UNTIL(stuck->running == 1, PATIENCE_MS);

    worker_rig *others[] = {rig_new(QUEUE_CLASSIC), rig_new(QUEUE_QUORUM)};
    for (int i = 0; i < 2; i++) {
        others[i]->flaky_every = 10;
        rmqr_options_set_threads(others[i]->options, 3);
        rig_start(others[i]);
    }
    for (int i = 0; i < 2; i++)
        client_send_numbered(others[i]->client, others[i]->queue.text, 300);
    for (int i = 0; i < 2; i++) {
        rig_expect_each_once(others[i], 300);
        assert_int_equal(journal_events(others[i]->journal, RMQR_EVENT_RETRIED), 30);
        rig_free(others[i]);
    }

    assert_int_equal(consumer_count(stuck->consumer, RMQR_COUNT_SUCCEEDED), 0);
    assert_int_equal(consumer_count(stuck->consumer, RMQR_COUNT_RETRIED), 0);
    stuck->gate = GATE_OPEN;
    rig_send(stuck, "1");
    rig_expect_each_once(stuck, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(as_many_handlers_run_at_once_as_there_are_threads),
        RIG_TEST_ON_BOTH(by_default_messages_are_handled_one_at_a_time_and_in_order),
        RIG_TEST_ON_BOTH(a_fixed_prefetch_stays_as_it_is_under_a_fast_handler),
        RIG_TEST_ON_BOTH(the_default_prefetch_grows_under_a_fast_handler),
        RIG_QUORUM_TEST(a_growing_prefetch_redelivers_nothing_that_arrives_meanwhile),
        RIG_TEST_ON_BOTH(the_default_prefetch_shrinks_when_the_handler_turns_slow),
        RIG_TEST_ON_BOTH(acks_neither_wait_for_a_slow_handler_nor_cover_its_message),
        RIG_TEST(nor_do_the_gathered_acks_of_a_deep_prefetch),
        RIG_TEST(acks_neither_wait_for_a_refused_copy_nor_cover_its_message),
        RIG_TEST(workers_in_one_process_do_not_disturb_each_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
