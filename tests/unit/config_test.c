/* Options: their defaults as they are documented, their limits and their conflicts. */
#include "config/config.h"
#include "harness/command.h"
#include "harness/fields.h"
#include "support/fail.h"
#include "support/name.h"
#include "support/test.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

/* Valid until the next call. */
static char *read_source(const char *path) {
    static char text[1 << 17];
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

/* The word after "Default" in the comment above that setter in the public header. */
static test_name in_header(const char *option) {
    char *header = read_source("include/rmqretry.h");
    char *setter = strstr(header, format_name("RMQR_API void rmqr_options_set_%s(", option).text);
    if (!setter)
        fail_test("no setter for %s", option);
    *setter = '\0';
    const char *comment = setter;
    while (strncmp(comment, "\n/*", 3) != 0)
        comment--;
    const char *word = strstr(comment, "Default ");
    if (!word)
        fail_test("no default is documented for %s", option);
    word += strlen("Default ");
    if (*word == '"')
        return format_name("%.*s", (int)strcspn(word + 1, "\""), word + 1);
    int length = (int)strcspn(word, " ,;:\n");
    return format_name("%.*s", length - (word[length - 1] == '.'), word);
}

/* The default, in which the header and the manual's table must agree. */
static test_name documented(const char *option) {
    test_name value = in_header(option);
    const char *manual = read_source("docs/options.md");
    const char *shown = *value.text ? value.text : "none";
    if (!strstr(manual, format_name("| `%s` | %s |", option, shown).text) &&
        !strstr(manual, format_name("| `%s` | `%s` |", option, shown).text))
        fail_test("docs/options.md does not give %s as the default of %s", shown, option);
    return value;
}

static void expect_default(const char *option, double value) {
    assert_string_equal(documented(option).text, format_name("%.15g", value).text);
}

static void the_documented_defaults_are_the_real_ones(void **state) {
    (void)state;
    expect_accepted(fresh());
    const rmqr_options *real = &config.options;
    expect_default("retries", real->policy.retries);
    expect_default("delay_ms", (double)real->policy.delay_ms);
    expect_default("factor", real->policy.factor);
    expect_default("max_delay_ms", (double)real->policy.max_delay_ms);
    expect_default("jitter", real->policy.jitter);
    expect_default("lanes_per_delay", real->policy.lanes_per_delay);
    expect_default("immediate_retries", real->policy.immediate_retries);
    expect_default("heartbeat_s", real->heartbeat_s);
    expect_default("network_timeout_ms", (double)real->network_timeout_ms);
    expect_default("settle_timeout_ms", (double)real->settle_timeout_ms);
    expect_default("threads", real->threads);
    expect_default("stop_timeout_ms", (double)real->stop_timeout_ms);
    expect_default("breaker_failures", real->breaker.threshold);
    expect_default("breaker_probe_ms", (double)real->breaker.probe_ms);
    expect_default("breaker_max_outage_ms", (double)real->breaker.max_outage_ms);
    assert_string_equal(documented("declare").text, real->declare ? "true" : "false");
    assert_string_equal(documented("create_quorum").text, real->quorum ? "true" : "false");
    assert_string_equal(documented("crash_quarantine").text,
                        real->crash_quarantine ? "true" : "false");
    assert_string_equal(documented("copy_exchange").text, real->exchange);
    assert_string_equal(documented("dlq").text, config.queues[RMQR_DLQ]);
    assert_string_equal(documented("suspect_queue").text,
                        config.queues[rmqr_suspect_queue(&config)]);
    assert_string_equal(format_name("%s1200", documented("lane_prefix").text).text,
                        config.queues[RMQR_FIRST_LANE]);
    assert_int_equal(real->dlq_ttl_ms + real->policy.max_retry_after_ms + real->prefetch, 0);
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
        cmocka_unit_test(the_documented_defaults_are_the_real_ones),
        cmocka_unit_test(some_defaults_follow_other_options),
        cmocka_unit_test(each_number_is_accepted_up_to_its_limits_and_refused_by_name_beyond),
        cmocka_unit_test(the_first_bad_value_is_the_one_reported),
        cmocka_unit_test(options_that_contradict_each_other_are_refused),
        cmocka_unit_test(names_that_the_broker_could_not_tell_apart_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
