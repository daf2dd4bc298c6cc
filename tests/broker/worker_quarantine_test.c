/* What crash strikes cost the messages that are innocent. */
#include "harness/users.h"
#include "harness/worker_rig.h"
#include "support/wait.h"

#include <stdlib.h>
#include <string.h>

static void send_struck(worker_rig *rig, const char *queue, const char *body, int strikes) {
    client_send(rig->client, queue, body,
                TABLE(entry_text("x-original-queue", rig->queue.text),
                      entry_int("x-crash-count", strikes)));
}

static void a_routine_restart_neither_serialises_nor_dead_letters(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_threads(rig->options, 4);
    rmqr_options_set_prefetch(rig->options, 100);
    rig->work_ms = 300;
    client_send_numbered(rig->client, rig->queue.text, 100);
    rig_start(rig);
    WAIT_UNTIL(rig->started > 0 && rig_depth(rig) == 0, PATIENCE_MS);
    rig_stop(rig);
    const int given_back = 100 - rig->started;

    rig->work_ms = 0;
    rig->gate = rig->started;
    rig_start(rig);
    WAIT_UNTIL(rig->most_running_at_a_strike == 4, PATIENCE_MS);
    rig->gate = GATE_OPEN;
    rig_expect_each_once(rig, 100);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_SUSPECTED), given_back);
    for (int nth = 1; nth <= given_back; nth++) {
        const journal_event strike = journal_await_event(rig->journal, RMQR_EVENT_SUSPECTED, nth);
        assert_string_equal(strike.target.text, rig->lane.text);
    }
    assert_int_equal(client_depth(rig->client, rig->dlq.text), 0);
}

static void a_second_restart_makes_no_suspects_either(void **state) {
    worker_rig *rig = *state;
    enum { COUNT = 30 };
    rmqr_options_set_prefetch(rig->options, COUNT);
    rig->work_ms = 300;
    for (int number = 0; number < COUNT; number++)
        send_struck(rig, rig->queue.text, format_name("%d", number).text, 1);
    rig_start(rig);
    WAIT_UNTIL(rig->started > 0 && rig_depth(rig) == 0, PATIENCE_MS);
    rig_stop(rig);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_DEFERRED), COUNT - rig->started);
    const journal_event deferral = journal_await_event(rig->journal, RMQR_EVENT_DEFERRED, 1);
    assert_contains(deferral.text.text, "as the worker stops");

    rig->work_ms = 0;
    rig_start(rig);
    rig_expect_each_once(rig, COUNT);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_SUSPECTED), 0);
}

static void a_suspect_waits_for_a_hung_handler_and_the_other_threads_do_not(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_threads(rig->options, 2);
    rig->gate = 0;
    rig_start(rig);
    rig_send(rig, "0");
    WAIT_UNTIL(rig->running == 1, PATIENCE_MS);
    send_struck(rig, rig->suspects.text, "1", 2);
    WAIT_UNTIL(journal_events(rig->journal, RMQR_EVENT_WARNING) == 1, 2 * PATIENCE_MS);
    const journal_event warning = journal_await_event(rig->journal, RMQR_EVENT_WARNING, 1);
    assert_contains(warning.text.text, rig->suspects.text);
    rig_send(rig, "ok");
    journal_await_call(rig->journal, "ok", 1);
    assert_int_equal(rig->started, 1);

    rig->gate = GATE_OPEN;
    rig_expect_each_once(rig, 2);
    assert_int_equal(rig->most_running_at_a_strike, 1);
}

static void a_suspect_queue_that_may_not_be_read_costs_one_connection(void **state) {
    worker_rig *rig = *state;
    assert_int_equal(rmqr_queues_declare(rig->options, NULL), RMQR_OK);
    rig_use_url(rig, user_grant(unique_name("blind").text, ".*", ".*",
                                format_name("^%s$", rig->queue.text).text)
                         .text);
    rmqr_options_set_declare(rig->options, false);
    send_struck(rig, rig->suspects.text, "0", 2);
    rig_start(rig);
    const journal_event loss = journal_await_event(rig->journal, RMQR_EVENT_CONNECTION_LOST, 1);
    assert_contains(loss.text.text, "ACCESS_REFUSED");
    journal_await_event(rig->journal, RMQR_EVENT_CONSUMING, 2);
    rig_send(rig, "ok");
    journal_await_call(rig->journal, "ok", 1);
    rig_stop(rig);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_CONNECTION_LOST), 1);
    assert_int_equal(client_depth(rig->client, rig->suspects.text), 1);
}

static void a_strike_too_big_for_a_lane_goes_to_the_suspect_queue(void **state) {
    worker_rig *rig = *state;
    char *padding = must_alloc(CLIENT_FRAME_MAX);
    memset(padding, 'x', CLIENT_FRAME_MAX - 1500);
    client_send(rig->client, rig->queue.text, "0", TABLE(entry_text("padding", padding)));
    free(padding);
    rig_mark_redelivered(rig);
    rig_start(rig);
    const journal_event strike = journal_await_event(rig->journal, RMQR_EVENT_SUSPECTED, 1);
    assert_string_equal(strike.target.text, rig->suspects.text);
    rig_expect_each_once(rig, 1);
}

static void suspects_run_alone_and_then_the_worker_is_concurrent_again(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_threads(rig->options, 4);
    rig->work_ms = 20;
    assert_int_equal(rmqr_queues_declare(rig->options, NULL), RMQR_OK);
    client_send_numbered(rig->client, rig->queue.text, 100);
    for (int number = 100; number < 105; number++)
        send_struck(rig, rig->suspects.text, format_name("%d", number).text, 2);
    rig_start(rig);
    WAIT_UNTIL(rig_succeeded(rig, 105) == 105, PATIENCE_MS);
    assert_int_equal(rig->most_running_at_a_strike, 1);

    rig->gate = 105;
    for (int number = 105; number < 109; number++)
        rig_send(rig, format_name("%d", number).text);
    WAIT_UNTIL(rig->running == 4, PATIENCE_MS);
    rig->gate = GATE_OPEN;
    rig_expect_each_once(rig, 109);
}

static void strikes_spend_no_retry_and_are_cleared_when_the_handler_returns(void **state) {
    worker_rig *rig = *state;
    send_struck(rig, rig->queue.text, "fail", 1);
    rig_mark_redelivered(rig);
    rig_start(rig);
    const journal_event strike = journal_await_event(rig->journal, RMQR_EVENT_SUSPECTED, 1);
    assert_string_equal(strike.target.text, rig->suspects.text);

    received *letter = client_get(rig->client, rig->dlq.text, PATIENCE_MS);
    assert_string_equal(received_text(letter, "x-failure-class"), "exhausted");
    assert_null(table_find(letter->headers, "x-crash-count"));
    received_free(letter);
    assert_int_equal(journal_calls(rig->journal, "fail"), 3);
}

static void a_crash_count_alone_convicts_no_message_that_was_never_run_alone(void **state) {
    worker_rig *rig = *state;
    send_struck(rig, rig->queue.text, "0", INT32_MAX);
    rig_mark_redelivered(rig);
    rig_start(rig);
    rig_expect_each_once(rig, 1);
    assert_int_equal(client_depth(rig->client, rig->dlq.text), 0);
}

static void a_message_whose_strike_is_refused_runs_in_place(void **state) {
    worker_rig *rig = *state;
    rig_declare_full(rig, rig->suspects.text);
    send_struck(rig, rig->queue.text, "0", 1);
    rig_mark_redelivered(rig);
    rig_send(rig, "1");
    rig_start(rig);
    const journal_event refusal = journal_await_event(rig->journal, RMQR_EVENT_COPY_REFUSED, 1);
    assert_contains(refusal.text.text, rig->suspects.text);
    rig_expect_each_once(rig, 2);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_SUSPECTED), 0);
}

static void one_that_nears_a_delivery_limit_waits_for_its_strike_instead(void **state) {
    worker_rig *rig = *state;
    rig_declare_full(rig, rig->suspects.text);
    send_struck(rig, rig->queue.text, "0", 1);
    for (int i = 0; i < 4; i++)
        rig_mark_redelivered(rig);
    rig_start(rig);
    journal_await_event(rig->journal, RMQR_EVENT_COPY_REFUSED, 2);
    rig_send(rig, "ok");
    journal_await_call(rig->journal, "ok", 1);
    assert_int_equal(rig->started, 0);

    client_delete(rig->client, rig->suspects.text);
    rig_expect_each_once(rig, 1);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_SUSPECTED), 1);
}

static void without_the_quarantine_a_redelivered_message_runs_in_its_turn(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_crash_quarantine(rig->options, false);
    client_send_numbered(rig->client, rig->queue.text, 2);
    rig_mark_redelivered(rig);
    rig_start(rig);
    rig_expect_each_once(rig, 2);
    const journal_call first = journal_await_call(rig->journal, NULL, 1);
    assert_string_equal(first.body.text, "0");
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_SUSPECTED), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST_ON_BOTH(a_routine_restart_neither_serialises_nor_dead_letters),
        RIG_TEST_ON_BOTH(a_second_restart_makes_no_suspects_either),
        RIG_TEST(a_suspect_waits_for_a_hung_handler_and_the_other_threads_do_not),
        RIG_TEST(a_suspect_queue_that_may_not_be_read_costs_one_connection),
        RIG_TEST(a_strike_too_big_for_a_lane_goes_to_the_suspect_queue),
        RIG_TEST(suspects_run_alone_and_then_the_worker_is_concurrent_again),
        RIG_TEST(strikes_spend_no_retry_and_are_cleared_when_the_handler_returns),
        RIG_TEST(a_crash_count_alone_convicts_no_message_that_was_never_run_alone),
        RIG_TEST(a_message_whose_strike_is_refused_runs_in_place),
        RIG_QUORUM_TEST(one_that_nears_a_delivery_limit_waits_for_its_strike_instead),
        RIG_TEST(without_the_quarantine_a_redelivered_message_runs_in_its_turn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
