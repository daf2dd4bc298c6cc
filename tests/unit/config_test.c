/* Options: their limits, their conflicts and the queues that follow from them. */
#include "config/config.h"
#include "harness/command.h"
#include "harness/fields.h"
#include "support/fail.h"
#include "support/name.h"
#include "support/test.h"

#include <math.h>
#include <stdlib.h>

static rmqr_config config;

static rmqr_options *fresh(void) { return rmqr_options_new("amqp://localhost", "<queue>"); }

/* These two free the options. */
static void expect_accepted(rmqr_options *options) {
    rmqr_error error;
    if (rmqr_config_init(&config, options, true, &error) != RMQR_OK)
        fail_test("%s", error.text);
    rmqr_options_free(options);
}

static void expect_refused(rmqr_options *options, bool for_worker, const char *words) {
    rmqr_error error;
    assert_int_equal(rmqr_config_init(&config, options, for_worker, &error), RMQR_E_INVALID);
    assert_contains(error.text, words);
    rmqr_options_free(options);
}

/* Fresh options with one value set, or two. */
static rmqr_options *held;
#define WITH(option, ...) (rmqr_options_set_##option(held = fresh(), __VA_ARGS__), held)
#define WITH_BOTH(first, value, second, ...)                                                       \
    (rmqr_options_set_##second(WITH(first, value), __VA_ARGS__), held)

static void some_defaults_follow_other_options(void **state) {
    (void)state;
    const rmqr_policy *policy = &config.options.policy;
    expect_accepted(WITH(delay_list_ms, (int64_t[]){5000, 9000}, 2));
    assert_true(policy->retries == 2 && policy->jitter == 0);
    expect_accepted(WITH(factor, 1));
    assert_true(policy->jitter == 0);
    expect_accepted(WITH(delay_ms, 300000));
    assert_int_equal(policy->max_delay_ms, 300000);
    expect_accepted(WITH(retry_queue, "orders.retry"));
    assert_true(config.lanes.count == 1 && config.lanes.ttl_ms[0] == 1000 && policy->factor == 1);
    assert_string_equal(config.queues[RMQR_FIRST_LANE], "orders.retry");
}

#define EXPECT_LIMITS(option, least, most)                                                         \
    (expect_accepted(WITH(option, least)), expect_accepted(WITH(option, most)),                    \
     expect_refused(WITH(option, (least)-1), true, "option " #option " is "),                      \
     expect_refused(WITH(option, (most) + 1), true, "option " #option " is "))

static void each_number_is_accepted_up_to_its_limits_and_refused_by_name_beyond(void **state) {
    (void)state;
    const int64_t year_ms = (int64_t)365 * 24 * 3600 * 1000;
    EXPECT_LIMITS(retries, 0, 1000000);
    EXPECT_LIMITS(delay_ms, 1, year_ms);
    EXPECT_LIMITS(factor, 1, 1000);
    EXPECT_LIMITS(jitter, 0, 1);
    EXPECT_LIMITS(lanes_per_delay, 1, 16);
    EXPECT_LIMITS(max_retry_after_ms, 1, year_ms);
    EXPECT_LIMITS(immediate_retries, 0, 100);
    EXPECT_LIMITS(heartbeat_s, 1, 3600);
    EXPECT_LIMITS(threads, 1, 1024);
    EXPECT_LIMITS(prefetch, 1, 65535);
    EXPECT_LIMITS(breaker_probe_ms, 1, 60000);
    expect_refused(WITH(jitter, NAN), true, "option jitter");
    expect_refused(WITH(delay_list_ms, (int64_t[]){5, 0}, 2), true, "delay_list_ms (an entry)");
    expect_refused(WITH(delay_list_ms, (int64_t[65]){1}, 65), true, "delay_list_ms (its length)");
    expect_refused(WITH(delay_list_ms, NULL, 1), true, "delay_list_ms");
}

static void the_first_bad_value_is_the_one_reported(void **state) {
    (void)state;
    expect_refused(WITH_BOTH(retries, -1, jitter, 2), true, "retries is -1");
}

static void options_that_contradict_each_other_are_refused(void **state) {
    (void)state;
    expect_refused(WITH_BOTH(delay_ms, 5, delay_list_ms, (int64_t[]){5}, 1), true, "replaces");
    expect_refused(WITH_BOTH(retry_queue, "r", jitter, 0.1), true, "one fixed delay");
    rmqr_options_add_rule(WITH(retry_queue, "r"), 75, 1, (int64_t[]){5}, 1);
    expect_refused(held, true, "cannot go with option rules");
    expect_refused(WITH_BOTH(threads, 4, prefetch, 3), true, "less than option threads");
    expect_refused(WITH(max_delay_ms, 999), true, "less than the first delay");
    expect_refused(WITH_BOTH(factor, 1.01, retries, 500), true, "more than 100 retry queues");
    expect_refused(WITH(threads, 2), false, "threads is for a worker");
    expect_refused(WITH(breaker_failures, 2), false, "breaker_failures is for a worker");
    expect_refused(WITH(create_quorum, true), false, "create_quorum is for a worker");
}

static void names_that_the_broker_could_not_tell_apart_are_refused(void **state) {
    (void)state;
    char *name = filler(256);
    expect_refused(rmqr_options_new("amqp://localhost", name), true, "256 bytes");
    expect_refused(rmqr_options_new("amqp://localhost", name + 1), true, "adding '.dlq'");
    expect_refused(rmqr_options_new("amqp://localhost", NULL), true, "queue is missing");
    expect_refused(WITH(dlq, ""), true, "dlq is missing or empty");
    expect_refused(WITH(dlq, "dead\r\n"), true, "line break");
    expect_refused(WITH(dlq, "<queue>"), true, "two purposes");
    expect_refused(WITH(dlq, "<queue>.retry.1200"), true, "two purposes");
    free(name);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(some_defaults_follow_other_options),
        cmocka_unit_test(each_number_is_accepted_up_to_its_limits_and_refused_by_name_beyond),
        cmocka_unit_test(the_first_bad_value_is_the_one_reported),
        cmocka_unit_test(options_that_contradict_each_other_are_refused),
        cmocka_unit_test(names_that_the_broker_could_not_tell_apart_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
