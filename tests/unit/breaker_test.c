#include "guards/breaker.h"
#include "support/test.h"

static const rmqr_breaker closed = {
    .policy = {.threshold = 3, .probe_ms = 1000, .max_outage_ms = 100000}};

enum { LAST_TO_FAIL = 3, ANOTHER = 1000 };

static bool fail_first(rmqr_breaker *breaker, uint64_t message, int64_t now_ms) {
    return rmqr_breaker_failed(breaker, &(rmqr_breaker_failure){message, .first = true}, now_ms);
}

static void fail_again(rmqr_breaker *breaker, uint64_t message) {
    rmqr_breaker_failed(breaker, &(rmqr_breaker_failure){.message = message}, 0);
}

static bool fail_probe(rmqr_breaker *breaker, uint64_t message, int64_t now_ms) {
    return rmqr_breaker_failed(
        breaker, &(rmqr_breaker_failure){message, .probe = true, .started_ms = now_ms}, now_ms);
}

static rmqr_breaker opened_at(int64_t now_ms, rmqr_breaker breaker) {
    for (uint64_t message = 1; message <= LAST_TO_FAIL; message++) {
        assert_false(breaker.open);
        assert_false(fail_first(&breaker, message, now_ms));
    }
    assert_true(breaker.open);
    return breaker;
}

static void only_failures_in_a_row_open_it(void **state) {
    (void)state;
    rmqr_breaker breaker = closed;
    fail_first(&breaker, 7, 0);
    fail_first(&breaker, 8, 0);
    rmqr_breaker_succeeded(&breaker, false, 1, 1);
    breaker = opened_at(500, breaker);
    assert_int_equal(rmqr_breaker_probe_at_ms(&breaker, ANOTHER, 500), 1500);
}

static void with_no_threshold_it_never_opens(void **state) {
    (void)state;
    rmqr_breaker breaker = {0};
    for (int i = 0; i < 1000; i++)
        assert_false(fail_first(&breaker, (uint64_t)i, i));
    assert_false(breaker.open);
}

static void one_message_cannot_open_it_and_two_can(void **state) {
    (void)state;
    rmqr_breaker breaker = closed;
    fail_first(&breaker, 7, 0);
    for (int i = 0; i < 100; i++)
        fail_again(&breaker, 7);
    assert_false(breaker.open);
    fail_first(&breaker, 8, 0);
    assert_true(breaker.open);
}

static void retries_alone_open_it_only_if_nothing_has_succeeded(void **state) {
    (void)state;
    rmqr_breaker fresh = closed, proven = closed;
    rmqr_breaker_succeeded(&proven, false, 1, 1);
    for (uint64_t message = 1; message <= 100; message++) {
        fail_again(&fresh, message);
        fail_again(&proven, message);
    }
    assert_true(fresh.open);
    assert_false(proven.open);
}

static void only_a_probes_success_closes_it(void **state) {
    (void)state;
    rmqr_breaker breaker = opened_at(0, closed);
    rmqr_breaker_succeeded(&breaker, false, 1, 1);
    assert_true(breaker.open);
    fail_probe(&breaker, LAST_TO_FAIL, 1000);
    rmqr_breaker_succeeded(&breaker, true, 30000, 30000);
    breaker = opened_at(39000, breaker);
    assert_int_equal(rmqr_breaker_probe_at_ms(&breaker, LAST_TO_FAIL, 39000), 40000);
}

static int failures_that_open(rmqr_breaker breaker, int64_t now_ms) {
    int failures = 0;
    while (!breaker.open)
        fail_first(&breaker, (uint64_t)++failures, now_ms);
    return failures;
}

static void after_a_wrong_opening_it_asks_for_more_failures_while_such_runs_last(void **state) {
    (void)state;
    rmqr_breaker breaker = opened_at(0, closed);
    fail_probe(&breaker, ANOTHER, 1000);
    rmqr_breaker_succeeded(&breaker, true, 1050, 1050);
    assert_int_equal(failures_that_open(breaker, 61049), 4 * (3 + 1));
    assert_int_equal(failures_that_open(breaker, 61050), 3);

    for (uint64_t message = 1; message <= 3; message++)
        fail_first(&breaker, message, 50000);
    rmqr_breaker_succeeded(&breaker, false, 50000, 50000);
    rmqr_breaker_succeeded(&breaker, false, 100000, 100000);
    assert_int_equal(failures_that_open(breaker, 109999), 4 * (3 + 1));
    assert_int_equal(failures_that_open(breaker, 110000), 3);
}

static void the_wait_for_the_same_probe_doubles_five_times_up_to_a_minute(void **state) {
    (void)state;
    rmqr_breaker breaker = opened_at(0, closed);
    const int64_t waits_ms[] = {2000, 4000, 8000, 16000, 32000, 32000};
    for (int i = 0; i < 6; i++) {
        fail_probe(&breaker, LAST_TO_FAIL, 5000);
        assert_int_equal(rmqr_breaker_probe_at_ms(&breaker, LAST_TO_FAIL, 5000),
                         5000 + waits_ms[i]);
    }
    breaker.policy.probe_ms = 50000;
    assert_int_equal(rmqr_breaker_probe_at_ms(&breaker, LAST_TO_FAIL, 5000), 65000);
}

static void two_hundred_other_messages_are_tried_quickly_and_then_one_an_interval(void **state) {
    (void)state;
    rmqr_breaker breaker = opened_at(0, closed);
    int64_t now_ms = 1000;
    for (uint64_t probe = 1; probe <= 300; probe++) {
        fail_probe(&breaker, ANOTHER + probe, now_ms);
        const int64_t next_ms = rmqr_breaker_probe_at_ms(&breaker, ANOTHER, now_ms);
        assert_int_equal(next_ms - now_ms, probe < 200 ? 10 : 1000);
        now_ms = next_ms;
    }
    breaker = opened_at(0, closed);
    fail_probe(&breaker, ANOTHER + 1, 25000);
    assert_int_equal(rmqr_breaker_probe_at_ms(&breaker, ANOTHER, 25000), 26000);
}

static void failures_are_free_until_the_outage_has_lasted_too_long(void **state) {
    (void)state;
    rmqr_breaker breaker = opened_at(500, closed);
    assert_true(fail_first(&breaker, ANOTHER, 501));
    assert_true(fail_probe(&breaker, ANOTHER, 100499));
    assert_false(fail_probe(&breaker, ANOTHER, 100500));
    assert_true(breaker.open);
}

static void a_retry_after_puts_the_probe_off_by_up_to_a_minute(void **state) {
    (void)state;
    rmqr_breaker breaker = opened_at(0, closed);
    const int64_t asked_ms[] = {200, 5000, INT64_MAX}, expected_ms[] = {1000, 5100, 60100};
    for (int i = 0; i < 3; i++) {
        rmqr_breaker_failed(&breaker, &(rmqr_breaker_failure){.retry_after_ms = asked_ms[i]}, 100);
        assert_int_equal(rmqr_breaker_probe_at_ms(&breaker, ANOTHER, 100), expected_ms[i]);
    }
}

static void a_message_is_blamed_only_after_another_succeeds_or_the_longest_outage(void **state) {
    (void)state;
    enum { NOW = 500000 };
    rmqr_breaker breaker = closed;
    assert_false(rmqr_breaker_blames_message(&breaker, 99999, NOW));
    assert_true(rmqr_breaker_blames_message(&breaker, 100000, NOW));
    assert_false(rmqr_breaker_blames_message(&breaker, -50, NOW));
    assert_true(rmqr_breaker_blames_message(&breaker, -100000, NOW));
    assert_true(rmqr_breaker_blames_message(&(rmqr_breaker){0}, 0, NOW));

    /* It is the start of the run that counts. */
    rmqr_breaker_succeeded(&breaker, false, NOW - 1000, NOW);
    assert_false(rmqr_breaker_blames_message(&breaker, 999, NOW));
    assert_true(rmqr_breaker_blames_message(&breaker, 1000, NOW));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_failures_in_a_row_open_it),
        cmocka_unit_test(with_no_threshold_it_never_opens),
        cmocka_unit_test(one_message_cannot_open_it_and_two_can),
        cmocka_unit_test(retries_alone_open_it_only_if_nothing_has_succeeded),
        cmocka_unit_test(only_a_probes_success_closes_it),
        cmocka_unit_test(after_a_wrong_opening_it_asks_for_more_failures_while_such_runs_last),
        cmocka_unit_test(the_wait_for_the_same_probe_doubles_five_times_up_to_a_minute),
        cmocka_unit_test(two_hundred_other_messages_are_tried_quickly_and_then_one_an_interval),
        cmocka_unit_test(failures_are_free_until_the_outage_has_lasted_too_long),
        cmocka_unit_test(a_retry_after_puts_the_probe_off_by_up_to_a_minute),
        cmocka_unit_test(a_message_is_blamed_only_after_another_succeeds_or_the_longest_outage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
