/* What crash strikes cost the messages that are innocent. */
#include "harness/numbered.h"
#include "harness/users.h"
#include "support/wait.h"

#include <stdlib.h>
#include <string.h>

static void send_struck(test_scene *scene, const char *queue, const char *body, int strikes) {
    client_send(scene->client, queue, body,
                TABLE(entry_text("x-original-queue", scene->queue.text),
                      entry_int("x-crash-count", strikes)));
}

/* Takes `count` messages and gives them back together, as a worker that died would. */
static void die_holding(test_scene *scene, int count) {
    const int64_t depth = scene_depth(scene);
    amqp_connection_state_t connection = plain_connect(NULL);
    amqp_basic_qos(connection, CLIENT_CHANNEL, 0, (uint16_t)count, 0);
    amqp_basic_consume(connection, CLIENT_CHANNEL, amqp_cstring_bytes(scene->queue.text),
                       amqp_empty_bytes, 0, 0, 0, amqp_empty_table);
    for (int i = 0; i < count; i++) {
        amqp_envelope_t envelope;
        check_reply(amqp_consume_message(connection, &envelope, NULL, 0), "consume");
        amqp_destroy_envelope(&envelope);
    }
    plain_close(connection);
    WAIT_UNTIL(scene_depth(scene) == depth, PATIENCE_MS);
}

static void a_first_redelivery_is_copied_only_where_the_queue_does_not_count_it(void **state) {
    test_scene *scene = *state;
    client_send_numbered(scene->client, scene->queue.text, 40);
    die_holding(scene, 20);
    scene_start(scene);
    scene_expect_each_once(scene, 40);
    assert_int_equal(scene_copies(scene), scene->type == QUEUE_QUORUM ? 0 : 20);
}

static void only_those_that_can_have_been_running_get_a_second_strike(void **state) {
    test_scene *scene = *state;
    enum { COUNT = 30, THREADS = 8 };
    rmqr_options_set_threads(scene->options, THREADS);
    scene->work_ms = 20;
    for (int number = 0; number < COUNT; number++)
        send_struck(scene, scene->queue.text, format_name("%d", number).text, 1);
    die_holding(scene, COUNT);
    scene_start(scene);
    scene_expect_each_once(scene, COUNT);
    assert_int_equal(scene_copies(scene), THREADS / 2);
    assert_in_range(scene->most_running, 2, THREADS / 2 + 1);
}

static void suspected_messages_leave_the_other_threads_to_ordinary_ones(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_threads(scene->options, 4);
    scene->gate = 0;
    for (int number = 0; number < 4; number++)
        send_struck(scene, scene->queue.text, format_name("%d", number).text, 2);
    scene_send(scene, "ok");
    scene_start(scene);
    journal_await_call(scene->journal, "ok", 1);
    WAIT_UNTIL(scene->started > 0, PATIENCE_MS);
    assert_int_equal(scene->started, 1);
    scene->gate = GATE_OPEN;
    scene_expect_each_once(scene, 4);
    assert_int_equal(scene->most_running, 1);
}

static void a_low_delivery_limit_is_not_used_up_by_running_in_place(void **state) {
    test_scene *scene = *state;
    scene_redeclare(scene, TABLE(entry_int("x-delivery-limit", 1)));
    client_send_numbered(scene->client, scene->queue.text, 5);
    die_holding(scene, 5);
    scene_start(scene);
    scene_expect_each_once(scene, 5);
    assert_int_equal(scene_copies(scene), 5);
}

static void a_hung_handler_holds_up_neither_a_suspect_nor_the_other_threads(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_threads(scene->options, 2);
    assert_int_equal(rmqr_queues_declare(scene->options, NULL), RMQR_OK);
    scene->gate = 0;
    scene_send(scene, "0");
    send_struck(scene, scene->suspects.text, "ok, though a suspect", 2);
    scene_start(scene);
    journal_await_call(scene->journal, "ok, though a suspect", 1);
    scene_send(scene, "ok");
    journal_await_call(scene->journal, "ok", 1);
    assert_int_equal(scene->running, 1);
    scene->gate = GATE_OPEN;
    scene_expect_each_once(scene, 1);
}

static void a_suspect_queue_that_may_not_be_read_disturbs_nothing(void **state) {
    test_scene *scene = *state;
    assert_int_equal(rmqr_queues_declare(scene->options, NULL), RMQR_OK);
    scene_use_url(scene, user_grant(unique_name("blind").text, ".*", ".*",
                                    format_name("^%s$", scene->queue.text).text)
                             .text);
    rmqr_options_set_declare(scene->options, false);
    send_struck(scene, scene->suspects.text, "0", 2);
    scene_start(scene);
    const test_name warning =
        scene_await_text(scene, RMQR_EVENT_WARNING, "cannot run the messages");
    assert_contains(warning.text, "ACCESS_REFUSED");
    assert_contains(warning.text, scene->suspects.text);
    scene_send(scene, "ok");
    journal_await_call(scene->journal, "ok", 1);
    scene_stop_now(scene);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONSUMING), 1);
    assert_int_equal(client_depth(scene->client, scene->suspects.text), 1);
}

static void a_strike_too_big_for_a_lane_goes_to_the_suspect_queue(void **state) {
    test_scene *scene = *state;
    char *padding = must_alloc(CLIENT_FRAME_MAX);
    memset(padding, 'x', CLIENT_FRAME_MAX - 1500);
    client_send(scene->client, scene->queue.text, "0", TABLE(entry_text("padding", padding)));
    free(padding);
    scene_mark_redelivered(scene);
    scene_start(scene);
    const journal_event strike = journal_await_event(scene->journal, RMQR_EVENT_SUSPECTED, 1);
    assert_string_equal(strike.target.text, scene->suspects.text);
    scene_expect_each_once(scene, 1);
}

static void suspects_run_alone_and_then_the_worker_is_concurrent_again(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_threads(scene->options, 4);
    scene->work_ms = 20;
    assert_int_equal(rmqr_queues_declare(scene->options, NULL), RMQR_OK);
    client_send_numbered(scene->client, scene->queue.text, 100);
    for (int number = 100; number < 105; number++)
        send_struck(scene, scene->suspects.text, format_name("%d", number).text, 2);
    scene_start(scene);
    WAIT_UNTIL(scene_succeeded(scene, 105) == 105, PATIENCE_MS);
    assert_int_equal(scene->most_running_at_a_strike, 1);

    scene->gate = 105;
    for (int number = 105; number < 109; number++)
        scene_send(scene, format_name("%d", number).text);
    WAIT_UNTIL(scene->running == 4, PATIENCE_MS);
    scene->gate = GATE_OPEN;
    scene_expect_each_once(scene, 109);
}

static void strikes_spend_no_retry_and_are_cleared_when_the_handler_returns(void **state) {
    test_scene *scene = *state;
    send_struck(scene, scene->queue.text, "fail", 1);
    scene_mark_redelivered(scene);
    scene_start(scene);
    const journal_event strike = journal_await_event(scene->journal, RMQR_EVENT_SUSPECTED, 1);
    assert_string_equal(strike.target.text, scene->suspects.text);

    received *letter = client_get(scene->client, scene->dlq.text, PATIENCE_MS);
    assert_string_equal(received_text(letter, "x-failure-class"), "exhausted");
    assert_null(table_find(letter->headers, "x-crash-count"));
    received_free(letter);
    assert_int_equal(journal_calls(scene->journal, "fail"), 3);
}

static void a_crash_count_alone_convicts_no_message_that_was_never_run_alone(void **state) {
    test_scene *scene = *state;
    send_struck(scene, scene->queue.text, "0", INT32_MAX);
    scene_mark_redelivered(scene);
    scene_start(scene);
    scene_expect_each_once(scene, 1);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 0);
}

static void a_message_whose_strike_is_refused_waits_and_the_others_run(void **state) {
    test_scene *scene = *state;
    scene_declare_full(scene, scene->suspects.text);
    send_struck(scene, scene->queue.text, "0", 1);
    scene_mark_redelivered(scene);
    rmqr_options_set_prefetch(scene->options, 1);
    scene_start(scene);
    const journal_event refusal = journal_await_event(scene->journal, RMQR_EVENT_COPY_REFUSED, 2);
    assert_contains(refusal.text.text, scene->suspects.text);
    scene_send(scene, "ok");
    journal_await_call(scene->journal, "ok", 1);
    assert_int_equal(scene->started, 0);

    client_delete(scene->client, scene->suspects.text);
    scene_expect_each_once(scene, 1);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_SUSPECTED), 1);
}

static void without_the_quarantine_a_redelivered_message_runs_in_its_turn(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_crash_quarantine(scene->options, false);
    client_send_numbered(scene->client, scene->queue.text, 2);
    scene_mark_redelivered(scene);
    scene_start(scene);
    scene_expect_each_once(scene, 2);
    const journal_call first = journal_await_call(scene->journal, NULL, 1);
    assert_string_equal(first.body.text, "0");
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_SUSPECTED), 0);
}

static int64_t depth_of_mark(test_scene *scene, int mark) {
    return client_depth(scene->client, format_name("%s.death-%d", scene->suspects.text, mark).text);
}

static void die_as_the_single_active_consumer(test_scene *scene, int count) {
    scene_redeclare(scene, TABLE(entry_bool("x-single-active-consumer", true)));
    client_send_numbered(scene->client, scene->queue.text, count);
    die_holding(scene, count);
}

static void a_death_is_marked_until_a_single_active_queue_moves_again(void **state) {
    test_scene *scene = *state;
    die_as_the_single_active_consumer(scene, 5);
    scene->gate = 0;
    scene_start(scene);
    journal_await_call(scene->journal, "0", 1);
    assert_int_equal(depth_of_mark(scene, 1), 0);
    assert_int_equal(depth_of_mark(scene, 2), -1);
    scene->gate = GATE_OPEN;
    WAIT_UNTIL(depth_of_mark(scene, 1) == -1, PATIENCE_MS);
    WAIT_UNTIL(scene_succeeded(scene, 5) == 5, PATIENCE_MS);
    assert_int_equal(scene_copies(scene), 0);
}

static void a_worker_that_may_not_mark_a_death_warns_and_copies(void **state) {
    test_scene *scene = *state;
    die_as_the_single_active_consumer(scene, 5);
    const test_name all_but_marks = format_name("^(?!.*death-)");
    scene_use_url(scene,
                  user_grant(unique_name("unmarking").text, all_but_marks.text, ".*", ".*").text);
    scene_start(scene);
    assert_contains(scene_await_text(scene, RMQR_EVENT_WARNING, "cannot count crashes").text,
                    "ACCESS_REFUSED");
    scene_expect_each_once(scene, 5);
    assert_int_equal(scene_copies(scene), 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKER_TEST_BOTH(a_first_redelivery_is_copied_only_where_the_queue_does_not_count_it),
        WORKER_TEST_BOTH(only_those_that_can_have_been_running_get_a_second_strike),
        WORKER_TEST(suspected_messages_leave_the_other_threads_to_ordinary_ones),
        WORKER_TEST_QUORUM(a_low_delivery_limit_is_not_used_up_by_running_in_place),
        WORKER_TEST(a_hung_handler_holds_up_neither_a_suspect_nor_the_other_threads),
        WORKER_TEST(a_suspect_queue_that_may_not_be_read_disturbs_nothing),
        WORKER_TEST(a_strike_too_big_for_a_lane_goes_to_the_suspect_queue),
        WORKER_TEST(suspects_run_alone_and_then_the_worker_is_concurrent_again),
        WORKER_TEST(strikes_spend_no_retry_and_are_cleared_when_the_handler_returns),
        WORKER_TEST(a_crash_count_alone_convicts_no_message_that_was_never_run_alone),
        WORKER_TEST_BOTH(a_message_whose_strike_is_refused_waits_and_the_others_run),
        WORKER_TEST(without_the_quarantine_a_redelivered_message_runs_in_its_turn),
        WORKER_TEST_BOTH(a_death_is_marked_until_a_single_active_queue_moves_again),
        WORKER_TEST(a_worker_that_may_not_mark_a_death_warns_and_copies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
