#include "harness/arbitrary.h"
#include "policy/lanes.h"
#include "policy/spent.h"
#include "support/test.h"

#include <math.h>
#include <string.h>

static const rmqr_policy usual = {.retries = 5,
                                  .delay_ms = 1000,
                                  .factor = 2,
                                  .max_delay_ms = 60000,
                                  .jitter = 0.2,
                                  .lanes_per_delay = 4};

static void expect_lanes(const rmqr_policy *policy, bool with_short_lane, const int64_t *ttls_ms,
                         size_t count) {
    rmqr_lanes lanes;
    assert_true(rmqr_lanes_plan(&lanes, policy, with_short_lane));
    assert_int_equal(lanes.count, count);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(lanes.ttl_ms[i], ttls_ms[i]);
}

static void delays_double_until_the_cap_and_never_overflow(void **state) {
    (void)state;
    const int64_t expected_ms[] = {1000, 2000, 4000, 8000, 16000, 32000, 60000, 60000};
    for (int count = 0; count < 8; count++)
        assert_int_equal(rmqr_policy_delay_ms(&usual, count), expected_ms[count]);
    rmqr_policy steep = usual;
    steep.factor = 1000;
    assert_int_equal(rmqr_policy_delay_ms(&steep, INT32_MAX), 60000);
    steep.factor = 1;
    assert_int_equal(rmqr_policy_delay_ms(&steep, INT32_MAX), 1000);
    assert_int_equal(rmqr_doubling_ms(100, 3, 5000), 800);
    assert_int_equal(rmqr_doubling_ms(100, INT32_MAX, 5000), 5000);
}

static rmqr_decision decide(const rmqr_policy *policy, int count, bool poison, int64_t after_ms,
                            double draw) {
    rmqr_spent spent = rmqr_spent_read(policy, count, NULL, 0);
    return rmqr_policy_decide(policy, &spent, (rmqr_failure){1, poison, after_ms}, draw);
}

static void poison_and_exhaustion_come_before_any_delay(void **state) {
    (void)state;
    assert_int_equal(decide(&usual, 0, true, 50, 0).failure_class, RMQR_CLASS_POISON);
    assert_int_equal(decide(&usual, 5, true, 0, 0).failure_class, RMQR_CLASS_POISON);
    assert_int_equal(decide(&usual, 5, false, 50, 0).failure_class, RMQR_CLASS_EXHAUSTED);
    assert_int_equal(decide(&usual, INT32_MAX, false, 0, 0).failure_class, RMQR_CLASS_EXHAUSTED);
    assert_int_equal(decide(&usual, 4, false, 50, 0.9).delay_ms, 50);
}

static void jitter_only_lengthens_and_comes_after_the_cap(void **state) {
    (void)state;
    rmqr_policy policy = usual;
    policy.retries = 20;
    assert_int_equal(decide(&policy, 0, false, 0, 0).delay_ms, 1000);
    assert_int_equal(decide(&policy, 0, false, 0, 0.5).delay_ms, 1100);
    assert_int_equal(decide(&policy, 19, false, 0, 0.5).delay_ms, 66000);
}

static double exact_delay_ms(const rmqr_policy *policy, int count) {
    if (policy->list_length > 0)
        return (double)policy->list_ms[(size_t)fmin(count, (double)policy->list_length - 1)];
    return fmin((double)policy->delay_ms * pow(policy->factor, count),
                (double)policy->max_delay_ms);
}

static void any_delay_is_in_its_window_and_gets_the_shortest_lane_that_covers_it(void **state) {
    (void)state;
    for (int round = 0; round < 20000; round++) {
        const rmqr_policy policy = any_policy();
        const int count = (int)any_between(0, policy.retries - 1);
        const rmqr_decision decision = decide(&policy, count, false, 0, any_fraction());
        const double delay_ms = (double)decision.delay_ms,
                     exact_ms = exact_delay_ms(&policy, count);
        assert_int_equal(decision.failure_class, RMQR_ALIVE);
        assert_true(delay_ms >= exact_ms - 0.51 && delay_ms <= exact_ms * (1 + policy.jitter) + 2);

        rmqr_lanes lanes;
        assert_true(rmqr_lanes_plan(&lanes, &policy, round % 2));
        for (size_t i = 1; i < lanes.count; i++)
            assert_true(lanes.ttl_ms[i - 1] < lanes.ttl_ms[i]);
        assert_true(lanes.ttl_ms[lanes.count - 1] >= policy.max_retry_after_ms);
        const size_t lane = rmqr_lanes_choose(&lanes, decision.delay_ms);
        assert_true(lanes.ttl_ms[lane] >= decision.delay_ms);
        assert_true(lane == 0 || lanes.ttl_ms[lane - 1] < decision.delay_ms);
        /* How late it can be: a window is split once its shares are half a second wide. */
        const double share_ms = fmax(exact_ms * policy.jitter / policy.lanes_per_delay, 1000);
        assert_true((double)lanes.ttl_ms[lane] - delay_ms <= share_ms + 2);
    }
}

static void the_usual_policy_has_ten_lanes_or_five_with_one_for_each_delay(void **state) {
    (void)state;
    expect_lanes(&usual, true,
                 (int64_t[]){1200, 2400, 4800, 8533, 9066, 9600, 16800, 17600, 18400, 19200}, 10);
    rmqr_policy policy = usual;
    policy.lanes_per_delay = 1;
    expect_lanes(&policy, true, (int64_t[]){1200, 2400, 4800, 9600, 19200}, 5);
    policy.max_retry_after_ms = 100000;
    expect_lanes(&policy, true, (int64_t[]){1200, 2400, 4800, 9600, 19200, 38400, 76800, 100000},
                 8);
}

static void a_short_lane_is_added_only_where_there_is_none(void **state) {
    (void)state;
    rmqr_policy policy = {.retries = 1000000,
                          .delay_ms = 30000,
                          .factor = 1,
                          .max_delay_ms = 30000,
                          .lanes_per_delay = 4};
    expect_lanes(&policy, false, (int64_t[]){30000}, 1);
    expect_lanes(&policy, true, (int64_t[]){1000, 30000}, 2);
    policy.retries = 0;
    expect_lanes(&policy, true, (int64_t[]){1000}, 1);
}

static void a_delay_beyond_every_lane_gets_the_longest(void **state) {
    (void)state;
    assert_int_equal(rmqr_lanes_choose(&(rmqr_lanes){{10, 20}, 2}, 10), 0);
    assert_int_equal(rmqr_lanes_choose(&(rmqr_lanes){{10, 20}, 2}, INT64_MAX), 1);
}

enum { RATE_LIMITED = 429, TIMED_OUT = -7, OTHER = 1 };

static rmqr_policy with_rules(void) {
    rmqr_policy policy = usual;
    policy.retries = 1;
    policy.rules[0] = (rmqr_rule){RATE_LIMITED, 3, {10000, 60000}, 2};
    policy.rules[1] = (rmqr_rule){TIMED_OUT, 1, {500}, 1};
    policy.rule_count = 2;
    return policy;
}

/* As between two attempts, the counts travel as a total and a text. */
static rmqr_decision fail_again(const rmqr_policy *policy, int *total, char *text, int code) {
    rmqr_spent spent = rmqr_spent_read(policy, *total, text, strlen(text));
    rmqr_decision decision = rmqr_policy_decide(policy, &spent, (rmqr_failure){.code = code}, 0.5);
    rmqr_spent_write(&spent, policy, text);
    *total = spent.total;
    return decision;
}

static void each_rule_spends_its_own_retries_and_repeats_its_last_delay(void **state) {
    (void)state;
    const rmqr_policy policy = with_rules();
    char text[RMQR_RULE_COUNTS_SIZE] = "";
    int total = 0;
    assert_int_equal(fail_again(&policy, &total, text, RATE_LIMITED).delay_ms, 10000);
    assert_int_equal(fail_again(&policy, &total, text, OTHER).delay_ms, 1100);
    assert_int_equal(fail_again(&policy, &total, text, RATE_LIMITED).delay_ms, 60000);
    assert_int_equal(fail_again(&policy, &total, text, RATE_LIMITED).delay_ms, 60000);
    assert_int_equal(fail_again(&policy, &total, text, TIMED_OUT).delay_ms, 500);
    const int codes[] = {RATE_LIMITED, TIMED_OUT, OTHER};
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(fail_again(&policy, &total, text, codes[i]).failure_class,
                         RMQR_CLASS_EXHAUSTED);
    assert_int_equal(total, 5);
    assert_string_equal(text, "429=3,-7=1");
}

static void a_retry_after_replaces_a_rules_delay_and_spends_its_retry(void **state) {
    (void)state;
    const rmqr_policy policy = with_rules();
    rmqr_spent spent = {0};
    const rmqr_failure failure = {.code = RATE_LIMITED, .retry_after_ms = 77};
    assert_int_equal(rmqr_policy_decide(&policy, &spent, failure, 0).delay_ms, 77);
    assert_int_equal(spent.by_rule[0], 1);
    assert_int_equal(spent.by_policy, 0);
}

static void counts_that_make_no_sense_are_the_policys(void **state) {
    (void)state;
    const rmqr_policy policy = with_rules();
    const char *const texts[] = {"429",         "429=",  "429=-1",
                                 "429=4",       "=2",    ",,,",
                                 "x",           "503=2", "429=99999999999999999999",
                                 "4294967725=1"};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
        const rmqr_spent spent = rmqr_spent_read(&policy, 3, texts[i], strlen(texts[i]));
        assert_int_equal(spent.by_policy, 3);
        assert_int_equal(spent.by_rule[0] + spent.by_rule[1], 0);
    }
    assert_int_equal(rmqr_spent_read(&policy, 0, "429=3", 5).by_rule[0], 0);
    assert_int_equal(rmqr_spent_read(&policy, 3, "503=1,429=21", 11).by_rule[0], 2);
}

static void the_longest_counts_fit_their_text(void **state) {
    (void)state;
    rmqr_policy policy = {.rule_count = RMQR_MAX_RULES};
    rmqr_spent spent = {.total = RMQR_MAX_RULES * 1000000};
    for (int rule = 0; rule < RMQR_MAX_RULES; rule++) {
        policy.rules[rule].code = INT32_MIN + rule;
        spent.by_rule[rule] = 1000000;
    }
    char text[RMQR_RULE_COUNTS_SIZE];
    rmqr_spent_write(&spent, &policy, text);
    const rmqr_spent read = rmqr_spent_read(&policy, spent.total, text, strlen(text));
    assert_memory_equal(&read, &spent, sizeof spent);
}

static void a_rule_shares_a_lane_in_which_it_is_at_most_a_quarter_late(void **state) {
    (void)state;
    rmqr_policy policy = {.retries = 1, .list_ms = {5000}, .list_length = 1, .rule_count = 2};
    policy.rules[0] = (rmqr_rule){RATE_LIMITED, 3, {4000, 5000, 60000, 90000}, 4};
    policy.rules[1] = (rmqr_rule){TIMED_OUT, 9, {3999, 5001, 50000}, 3};
    expect_lanes(&policy, false, (int64_t[]){3999, 5000, 5001, 60000}, 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(delays_double_until_the_cap_and_never_overflow),
        cmocka_unit_test(poison_and_exhaustion_come_before_any_delay),
        cmocka_unit_test(jitter_only_lengthens_and_comes_after_the_cap),
        cmocka_unit_test(any_delay_is_in_its_window_and_gets_the_shortest_lane_that_covers_it),
        cmocka_unit_test(the_usual_policy_has_ten_lanes_or_five_with_one_for_each_delay),
        cmocka_unit_test(a_short_lane_is_added_only_where_there_is_none),
        cmocka_unit_test(a_delay_beyond_every_lane_gets_the_longest),
        cmocka_unit_test(each_rule_spends_its_own_retries_and_repeats_its_last_delay),
        cmocka_unit_test(a_retry_after_replaces_a_rules_delay_and_spends_its_retry),
        cmocka_unit_test(counts_that_make_no_sense_are_the_policys),
        cmocka_unit_test(the_longest_counts_fit_their_text),
        cmocka_unit_test(a_rule_shares_a_lane_in_which_it_is_at_most_a_quarter_late),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
