#include "policy/breaker.h"
#include "support/test.h"

static const rmqr_breaker closed = {
    .policy = {.threshold = 3, .probe_ms = 1000, .max_outage_ms = 100000}};

static rmqr_breaker opened_at(int64_t now_ms, rmqr_breaker breaker) {
    for (int i = 0; i < breaker.policy.threshold; i++) {
        assert_false(breaker.open);
        assert_false(rmqr_breaker_failed(&breaker, false, now_ms));
    }
    assert_true(breaker.open);
    return breaker;
}

static void only_failures_in_a_row_open_it(void **state) {
    (void)state;
    rmqr_breaker breaker = closed;
    rmqr_breaker_failed(&breaker, false, 0);
    rmqr_breaker_failed(&breaker, false, 0);
    rmqr_breaker_succeeded(&breaker, false);
    assert_int_equal(opened_at(500, breaker).probe_at_ms, 1500);
}

static void with_no_threshold_it_never_opens(void **state) {
    (void)state;
    rmqr_breaker breaker = {0};
    for (int i = 0; i < 1000; i++)
        assert_false(rmqr_breaker_failed(&breaker, false, i));
    assert_false(breaker.open);
}

static void only_a_probes_success_closes_it(void **state) {
    (void)state;
    rmqr_breaker breaker = opened_at(0, closed);
    rmqr_breaker_succeeded(&breaker, false);
    assert_true(breaker.open);
    rmqr_breaker_failed(&breaker, true, 1000);
    rmqr_breaker_succeeded(&breaker, true);
    assert_int_equal(opened_at(9000, breaker).probe_at_ms, 10000);
}

static void the_wait_for_a_probe_doubles_five_times_up_to_a_minute(void **state) {
    (void)state;
    rmqr_breaker breaker = opened_at(0, closed);
    rmqr_breaker_failed(&breaker, false, 900);
    assert_int_equal(breaker.probe_at_ms, 1000);
    const int64_t waits_ms[] = {2000, 4000, 8000, 16000, 32000, 32000};
    for (int i = 0; i < 6; i++) {
        rmqr_breaker_failed(&breaker, true, 5000);
        assert_int_equal(breaker.probe_at_ms, 5000 + waits_ms[i]);
    }
    breaker.policy.probe_ms = 50000;
    rmqr_breaker_failed(&breaker, true, 0);
    assert_int_equal(breaker.probe_at_ms, 60000);
}

static void failures_are_free_until_the_outage_has_lasted_too_long(void **state) {
    (void)state;
    rmqr_breaker breaker = opened_at(500, closed);
    assert_true(rmqr_breaker_failed(&breaker, false, 501));
    assert_true(rmqr_breaker_failed(&breaker, true, 100499));
    assert_false(rmqr_breaker_failed(&breaker, true, 100500));
    assert_true(breaker.open);
}

static void a_retry_after_puts_the_probe_off_by_up_to_a_minute(void **state) {
    (void)state;
    rmqr_breaker breaker = opened_at(0, closed);
    rmqr_breaker_hold(&breaker, 100, 200);
    assert_int_equal(breaker.probe_at_ms, 1000);
    rmqr_breaker_hold(&breaker, 100, 5000);
    assert_int_equal(breaker.probe_at_ms, 5100);
    rmqr_breaker_hold(&breaker, 100, INT64_MAX);
    assert_int_equal(breaker.probe_at_ms, 60100);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_failures_in_a_row_open_it),
        cmocka_unit_test(with_no_threshold_it_never_opens),
        cmocka_unit_test(only_a_probes_success_closes_it),
        cmocka_unit_test(the_wait_for_a_probe_doubles_five_times_up_to_a_minute),
        cmocka_unit_test(failures_are_free_until_the_outage_has_lasted_too_long),
        cmocka_unit_test(a_retry_after_puts_the_probe_off_by_up_to_a_minute),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
