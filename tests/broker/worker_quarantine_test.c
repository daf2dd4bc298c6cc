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

/* Takes `count` messages and gives them back together, as a worker that died would. */
static void die_holding(worker_rig *rig, int count) {
    const int64_t depth = rig_depth(rig);
    amqp_connection_state_t connection = plain_connect(NULL);
    amqp_basic_qos(connection, CLIENT_CHANNEL, 0, (uint16_t)count, 0);
    amqp_basic_consume(connection, CLIENT_CHANNEL, amqp_cstring_bytes(rig->queue.text),
                       amqp_empty_bytes, 0, 0, 0, amqp_empty_table);
    for (int i = 0; i < count; i++) {
        amqp_envelope_t envelope;
        check_reply(amqp_consume_message(connection, &envelope, NULL, 0), "consume");
        amqp_destroy_envelope(&envelope);
    }
    plain_close(connection);
    WAIT_UNTIL(rig_depth(rig) == depth, PATIENCE_MS);
}

static void a_first_redelivery_is_copied_only_where_the_queue_does_not_count_it(void **state) {
    worker_rig *rig = *state;
    client_send_numbered(rig->client, rig->queue.text, 40);
    die_holding(rig, 20);
    rig_start(rig);
    rig_expect_each_once(rig, 40);
    assert_int_equal(rig_copies(rig), rig->type == QUEUE_QUORUM ? 0 : 20);
}

static void only_those_that_can_have_been_running_get_a_second_strike(void **state) {
    worker_rig *rig = *state;
    enum { COUNT = 30, THREADS = 8 };
    rmqr_options_set_threads(rig->options, THREADS);
    rig->work_ms = 20;
    for (int number = 0; number < COUNT; number++)
        send_struck(rig, rig->queue.text, format_name("%d", number).text, 1);
    die_holding(rig, COUNT);
    rig_start(rig);
    rig_expect_each_once(rig, COUNT);
    assert_int_equal(rig_copies(rig), THREADS / 2);
    assert_in_range(rig->most_running, 2, THREADS / 2 + 1);
}

static void suspected_messages_leave_the_other_threads_to_ordinary_ones(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_threads(rig->options, 4);
    rig->gate = 0;
    for (int number = 0; number < 4; number++)
        send_struck(rig, rig->queue.text, format_name("%d", number).text, 2);
    rig_send(rig, "ok");
    rig_start(rig);
    journal_await_call(rig->journal, "ok", 1);
    WAIT_UNTIL(rig->started > 0, PATIENCE_MS);
    assert_int_equal(rig->started, 1);
    rig->gate = GATE_OPEN;
    rig_expect_each_once(rig, 4);
    assert_int_equal(rig->most_running, 1);
}

static void a_low_delivery_limit_is_not_used_up_by_running_in_place(void **state) {
    worker_rig *rig = *state;
    rig_redeclare(rig, TABLE(entry_int("x-delivery-limit", 1)));
    client_send_numbered(rig->client, rig->queue.text, 5);
    die_holding(rig, 5);
    rig_start(rig);
    rig_expect_each_once(rig, 5);
    assert_int_equal(rig_copies(rig), 5);
}

static void a_hung_handler_holds_up_neither_a_suspect_nor_the_other_threads(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_threads(rig->options, 2);
    assert_int_equal(rmqr_queues_declare(rig->options, NULL), RMQR_OK);
    rig->gate = 0;
    rig_send(rig, "0");
    send_struck(rig, rig->suspects.text, "ok, though a suspect", 2);
    rig_start(rig);
    journal_await_call(rig->journal, "ok, though a suspect", 1);
    rig_send(rig, "ok");
    journal_await_call(rig->journal, "ok", 1);
    assert_int_equal(rig->running, 1);
    rig->gate = GATE_OPEN;
    rig_expect_each_once(rig, 1);
}

static void a_suspect_queue_that_may_not_be_read_disturbs_nothing(void **state) {
    worker_rig *rig = *state;
    assert_int_equal(rmqr_queues_declare(rig->options, NULL), RMQR_OK);
    rig_use_url(rig, user_grant(unique_name("blind").text, ".*", ".*",
                                format_name("^%s$", rig->queue.text).text)
                         .text);
    rmqr_options_set_declare(rig->options, false);
    send_struck(rig, rig->suspects.text, "0", 2);
    rig_start(rig);
    const int earlier = journal_events(rig->journal, RMQR_EVENT_WARNING);
    const journal_event warning =
        journal_await_event(rig->journal, RMQR_EVENT_WARNING, earlier + 1);
    assert_contains(warning.text.text, "ACCESS_REFUSED");
    assert_contains(warning.text.text, rig->suspects.text);
    rig_send(rig, "ok");
    journal_await_call(rig->journal, "ok", 1);
    rig_stop(rig);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_CONSUMING), 1);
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
        RIG_TEST_ON_BOTH(a_first_redelivery_is_copied_only_where_the_queue_does_not_count_it),
        RIG_TEST_ON_BOTH(only_those_that_can_have_been_running_get_a_second_strike),
        RIG_TEST(suspected_messages_leave_the_other_threads_to_ordinary_ones),
        RIG_QUORUM_TEST(a_low_delivery_limit_is_not_used_up_by_running_in_place),
        RIG_TEST(a_hung_handler_holds_up_neither_a_suspect_nor_the_other_threads),
        RIG_TEST(a_suspect_queue_that_may_not_be_read_disturbs_nothing),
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
