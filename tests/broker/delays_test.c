/* When a retry comes back. Lower limits are strict; upper ones only tell one lane from another. */
#include "harness/scene.h"

#include <string.h>

static void expect_retry(test_scene *scene, const char *body, int nth, int64_t delay_ms,
                         int64_t lane_ms) {
    journal_event event = journal_await_event(scene->journal, RMQR_EVENT_RETRIED, nth);
    assert_int_equal(event.delay_ms, delay_ms);
    assert_string_equal(event.target.text, scene_lane(scene, lane_ms).text);
    assert_in_range(scene_gap_ms(scene, body, nth + 1), delay_ms, PATIENCE_MS);
}

static void expect_delays(test_scene *scene, const int64_t *delays_ms, int count) {
    scene_start(scene);
    scene_send(scene, "doomed");
    for (int i = 0; i < count; i++)
        expect_retry(scene, "doomed", i + 1, delays_ms[i], delays_ms[i]);
    received_free(scene_dead_letter(scene, "exhausted", count));
    scene_finish(scene);
}

static void delays_grow_up_to_the_cap(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_retries(scene->options, 4);
    rmqr_options_set_delay_ms(scene->options, 20);
    rmqr_options_set_factor(scene->options, 3);
    rmqr_options_set_max_delay_ms(scene->options, 100);
    rmqr_options_set_jitter(scene->options, 0);
    expect_delays(scene, (int64_t[]){20, 60, 100, 100}, 4);
}

static void a_fixed_delay_has_no_jitter(void **state) {
    scene_fixed_delay(*state, 3, 80);
    expect_delays(*state, (int64_t[]){80, 80, 80}, 3);
}

static void listed_delays_keep_their_order_and_the_last_repeats(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_delay_list_ms(scene->options, (int64_t[]){120, 40}, 2);
    rmqr_options_set_retries(scene->options, 3);
    expect_delays(scene, (int64_t[]){120, 40, 40}, 3);
}

static void with_zero_retries_the_first_failure_is_final(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_retries(scene->options, 0);
    expect_delays(scene, NULL, 0);
    assert_true(journal_await_call(scene->journal, "doomed", 1).last_attempt);
    assert_int_equal(journal_calls(scene->journal, NULL), 1);
}

static void a_short_retry_does_not_wait_behind_a_long_one(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_delay_list_ms(scene->options, (int64_t[]){100, 600000}, 2);
    scene_start(scene);
    client_send(scene->client, scene->queue.text, "slow", TABLE(entry_int("x-retry-count", 1)));
    assert_int_equal(journal_await_event(scene->journal, RMQR_EVENT_RETRIED, 1).delay_ms, 600000);
    scene_send(scene, "flaky");
    assert_in_range(scene_gap_ms(scene, "flaky", 2), 100, PATIENCE_MS);
    assert_int_equal(journal_calls(scene->journal, "slow"), 1);
    WAIT_UNTIL(client_depth(scene->client, scene_lane(scene, 600000).text) == 1, PATIENCE_MS);
    scene_finish(scene);
}

static void jitter_spreads_retries_over_lanes_and_none_is_early(void **state) {
    enum { MESSAGES = 60 };
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 1000);
    rmqr_options_set_jitter(scene->options, 1);
    scene_start(scene);
    for (int i = 0; i < MESSAGES; i++)
        scene_send(scene, format_name("flaky %d", i).text);
    int in_short_lane = 0;
    for (int nth = 1; nth <= MESSAGES; nth++) {
        journal_event event = journal_await_event(scene->journal, RMQR_EVENT_RETRIED, nth);
        bool is_short = event.delay_ms <= 1500;
        in_short_lane += is_short;
        assert_in_range(event.delay_ms, 1000, 2000);
        assert_string_equal(event.target.text, scene_lane(scene, is_short ? 1500 : 2000).text);
        assert_in_range(scene_gap_ms(scene, event.body.text, 2), event.delay_ms, PATIENCE_MS);
    }
    /* By chance alone this fails once in 10^12 runs. */
    assert_in_range(in_short_lane, 4, MESSAGES - 4);
    scene_finish(scene);
}

static void retry_after_does_not_wait_for_its_lanes_ttl(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 600000);
    scene_start(scene);
    scene_send(scene, "after 1100");
    expect_retry(scene, "after 1100", 1, 1100, 600000);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_DELAY_CAPPED), 0);
    scene_finish(scene);
}

static void retry_after_beyond_the_longest_lane_is_capped_and_reported(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 100);
    scene_start(scene);
    scene_send(scene, "after 600000");
    expect_retry(scene, "after 600000", 1, 100, 100);
    journal_event capped = journal_await_event(scene->journal, RMQR_EVENT_DELAY_CAPPED, 1);
    assert_contains(capped.text.text, "600000 ms is capped at 100 ms");
    assert_contains(capped.text.text, "max_retry_after_ms");
    scene_finish(scene);
}

static void extra_lanes_honour_a_longer_retry_after(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 80);
    rmqr_options_set_max_retry_after_ms(scene->options, 250);
    scene_start(scene);
    scene_send(scene, "after 150");
    expect_retry(scene, "after 150", 1, 150, 160);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_DELAY_CAPPED), 0);
    scene_send(scene, "after 251");
    assert_int_equal(journal_await_event(scene->journal, RMQR_EVENT_DELAY_CAPPED, 1).delay_ms, 250);
    assert_in_range(scene_gap_ms(scene, "after 251", 2), 250, PATIENCE_MS);
    scene_finish(scene);
}

static int ask_for_time(rmqr_message *message, void *context) {
    rmqr_retry_after_ms(message, 40);
    return scripted_handler(message, context);
}

static void a_handlers_retry_after_skips_immediate_retries(void **state) {
    test_scene *scene = *state;
    scene->handler = ask_for_time;
    scene_fixed_delay(scene, 1, 90);
    rmqr_options_set_immediate_retries(scene->options, 2);
    scene_start(scene);
    scene_send(scene, "flaky");
    expect_retry(scene, "flaky", 1, 40, 90);
    scene_finish(scene);
}

static void immediate_retries_come_once_before_the_delayed_ones(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 2, 40);
    rmqr_options_set_immediate_retries(scene->options, 2);
    scene_start(scene);
    scene_send(scene, "flaky");
    scene_send(scene, "poison");
    received_free(scene_dead_letter(scene, "poison", 0));
    assert_int_equal(journal_calls(scene->journal, "flaky"), 2);
    assert_int_equal(journal_calls(scene->journal, "poison"), 1);
    assert_int_equal(scene_count(scene, RMQR_COUNT_RETRIED), 0);

    scene_send(scene, "doomed");
    received_free(scene_dead_letter(scene, "exhausted", 2));
    assert_int_equal(journal_calls(scene->journal, "doomed"), 5);
    for (int attempt = 1; attempt <= 5; attempt++) {
        journal_call call = journal_await_call(scene->journal, "doomed", attempt);
        assert_int_equal(call.attempt, attempt);
        assert_int_equal(call.last_attempt, attempt == 5);
    }
    assert_in_range(scene_gap_ms(scene, "doomed", 4), 40, PATIENCE_MS);
    scene_finish(scene);
}

static void the_producers_expiration_neither_cuts_a_retry_nor_deletes_the_letter(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 900);
    rmqr_options_set_on_expiry(scene->options, RMQR_EXPIRY_RUN);
    scene_start(scene);
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_EXPIRATION_FLAG,
                                          .expiration = amqp_cstring_bytes("300")};
    client_publish(scene->client, "", scene->queue.text, &properties, amqp_cstring_bytes("doomed"));
    expect_retry(scene, "doomed", 1, 900, 900);
    journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 1);
    sleep_ms(400); /* long enough for it to expire, if it could */
    received *letter = scene_dead_letter(scene, "exhausted", 1);
    assert_false(letter->properties._flags & AMQP_BASIC_EXPIRATION_FLAG);
    assert_string_equal(received_text(letter, "x-original-expiration"), "300");
    received_free(letter);
    scene_finish(scene);
}

static int fail_with_priority(rmqr_message *message, void *context) {
    (void)context;
    return rmqr_fail(message, TRANSIENT_CODE, "priority %d",
                     rmqr_message_properties(message)->priority);
}

static void a_high_priority_overtakes_nothing_in_a_lane_and_is_not_lost(void **state) {
    test_scene *scene = *state;
    scene->handler = fail_with_priority;
    scene_fixed_delay(scene, 2, 500);
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_PRIORITY_FLAG, .priority = 9};
    scene_send(scene, "normal");
    client_publish(scene->client, "", scene->queue.text, &properties, amqp_cstring_bytes("urgent"));
    scene_start(scene);

    for (int nth = 1; nth <= 6; nth++)
        assert_string_equal(journal_await_call(scene->journal, NULL, nth).body.text,
                            nth % 2 ? "normal" : "urgent");
    for (int i = 0; i < 2; i++) {
        received *letter = scene_dead_letter(scene, "exhausted", 2);
        if (strcmp(letter->body.bytes, "urgent") == 0) {
            assert_int_equal(letter->properties.priority, 9);
            assert_string_equal(received_text(letter, "x-failure-reason"), "priority 9");
        }
        assert_null(table_find(letter->headers, "x-original-priority"));
        received_free(letter);
    }
    scene_finish(scene);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_WAY(delays_grow_up_to_the_cap),
        ONE_WAY(a_fixed_delay_has_no_jitter, WAY_WORKER),
        ONE_WAY(listed_delays_keep_their_order_and_the_last_repeats, WAY_DISPATCH),
        EACH_WAY(with_zero_retries_the_first_failure_is_final),
        EACH_WAY(a_short_retry_does_not_wait_behind_a_long_one),
        ONE_WAY(jitter_spreads_retries_over_lanes_and_none_is_early, WAY_WORKER),
        ONE_WAY(retry_after_does_not_wait_for_its_lanes_ttl, WAY_SETTLE),
        EACH_WAY(retry_after_beyond_the_longest_lane_is_capped_and_reported),
        EACH_WAY(extra_lanes_honour_a_longer_retry_after),
        ONE_WAY(a_handlers_retry_after_skips_immediate_retries, WAY_WORKER),
        ONE_WAY(a_handlers_retry_after_skips_immediate_retries, WAY_DISPATCH),
        ONE_WAY(immediate_retries_come_once_before_the_delayed_ones, WAY_WORKER),
        ONE_WAY(immediate_retries_come_once_before_the_delayed_ones, WAY_DISPATCH),
        EACH_WAY(the_producers_expiration_neither_cuts_a_retry_nor_deletes_the_letter),
        EACH_WAY(a_high_priority_overtakes_nothing_in_a_lane_and_is_not_lost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
