/* Order per key and the rate limit, through the public header and the test kit. */
#include "harness/allocations.h"
#include "harness/command.h"
#include "rmqretry.h"
#include "support/fail.h"
#include "support/name.h"
#include "support/table.h"
#include "support/test.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BUSY = 75 };

static struct fixture {
    rmqr_options *options;
    rmqr_kit *kit;
    long blocks;
    rmqr_message *kept;
    int warnings, retries;
} the;

/* A body is a name and then what its first attempts do: f fails, r is BUSY, d discards, k keeps. */
static int handle(rmqr_message *message, void *context) {
    (void)context;
    amqp_bytes_t body = rmqr_message_body(message);
    size_t attempt = (size_t)rmqr_message_attempt(message);
    int what = attempt < body.len ? ((const unsigned char *)body.bytes)[attempt] : 0;
    if (what == 'k' && rmqr_message_keep(message))
        the.kept = message;
    if (what == 'd')
        return rmqr_discard(message, "stale");
    return what ? rmqr_fail(message, what == 'r' ? BUSY : 1, "failure %zu", attempt) : 0;
}

static void count_event(const rmqr_event *event, void *context) {
    (void)context;
    the.warnings += event->type == RMQR_EVENT_WARNING;
    the.retries += event->type == RMQR_EVENT_RETRIED;
}

static int set_up(void **state) {
    (void)state;
    the = (struct fixture){.blocks = allocations_live()};
    the.options = rmqr_options_new(NULL, "accounts");
    rmqr_options_set_handler(the.options, handle, NULL);
    rmqr_options_set_event_callback(the.options, count_event, NULL);
    rmqr_options_set_order_by(the.options, "header:account");
    rmqr_options_set_delay_list_ms(the.options, (int64_t[]){1000, 2000}, 2);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    rmqr_kit_free(the.kit);
    rmqr_options_free(the.options);
    assert_int_equal(allocations_live(), the.blocks);
    return 0;
}

static void publish_as(const char *routing_key, amqp_basic_properties_t properties,
                       const char *body) {
    if (!the.kit)
        assert_non_null(the.kit = rmqr_kit_new(the.options, NULL));
    assert_int_equal(
        rmqr_kit_publish(the.kit, "bank", routing_key, &properties, amqp_cstring_bytes(body), NULL),
        RMQR_OK);
}

static void publish_with(amqp_table_entry_t header, const char *body) {
    publish_as("", (amqp_basic_properties_t){AMQP_BASIC_HEADERS_FLAG, .headers = TABLE(header)},
               body);
}

static void publish(const char *account, const char *body) {
    publish_with(entry_text("account", account), body);
}

/* Each result is the message's name and the time, as in "a@0 b@0 a@1000 ". Returns the last. */
static const rmqr_kit_result *expect_runs(const char *expected) {
    test_name runs = {""};
    const rmqr_kit_result *last = NULL;
    for (const rmqr_kit_result *result; (result = rmqr_kit_next(the.kit)); last = result)
        runs = format_name("%s%c@%lld ", runs.text,
                           *(const char *)rmqr_message_body(result->message).bytes,
                           (long long)result->at_ms);
    assert_string_equal(runs.text, expected);
    return last;
}

static void a_key_waits_for_its_retry_and_others_go_on(void **state) {
    (void)state;
    publish("1", "aff");
    publish("1", "bd");
    publish("2", "c");
    publish("1", "d");
    expect_runs("a@0 c@0 a@1000 a@3000 b@3000 d@3000 ");
    assert_int_equal(the.retries, 2);
    assert_int_equal(the.warnings, 0);
}

static void a_key_goes_on_after_its_dead_letter(void **state) {
    (void)state;
    publish("1", "afff");
    publish("1", "b");
    expect_runs("a@0 a@1000 a@3000 b@3000 ");
}

static void the_dead_letter_has_every_attempt(void **state) {
    (void)state;
    rmqr_options_add_rule(the.options, BUSY, 1, (int64_t[]){50}, 1);
    publish("1", "afrfr");
    const rmqr_kit_result *dead = expect_runs("a@0 a@1000 a@1050 a@3050 ");
    assert_string_equal(dead->failure_class, "exhausted");
    const amqp_basic_properties_t *letter = rmqr_message_properties(dead->message);
    assert_int_equal(table_int(letter->headers, "x-retry-count"), 3);
    assert_true(bytes_are(table_bytes(letter->headers, "x-first-failure-reason"), "failure 1"));
    assert_true(bytes_contain(table_bytes(letter->headers, "x-first-failed-at"), "00:00:00.000"));
    rmqr_attempt attempts[8];
    assert_int_equal(rmqr_history_read(letter, attempts, 8), 4);
    for (int i = 0; i < 4; i++) {
        assert_int_equal(attempts[i].number, 1 + i);
        assert_string_equal(attempts[i].reason, format_name("failure %d", 1 + i).text);
    }
}

static void a_message_that_timed_out_holds_its_key_until_it_is_finished(void **state) {
    (void)state;
    rmqr_options_set_handler_timeout_ms(the.options, 100);
    publish("1", "afk");
    publish("1", "b");
    expect_runs("a@0 a@1000 a@1100 ");
    rmqr_message_finish(the.kept, 0);
    expect_runs("a@3100 b@3100 ");
}

static void a_deadline_ends_the_wait(void **state) {
    (void)state;
    publish_as("",
               (amqp_basic_properties_t){AMQP_BASIC_EXPIRATION_FLAG,
                                         .expiration = amqp_cstring_bytes("2000")},
               "aff");
    assert_string_equal(expect_runs("a@0 a@1000 ")->failure_class, "expired");
}

static void a_number_is_one_key_whatever_its_type(void **state) {
    (void)state;
    publish("-42", "af");
    publish_with(entry_int("account", -42), "b");
    publish_with(entry_value("account", (amqp_field_value_t){AMQP_FIELD_KIND_I64, {.i64 = -42}}),
                 "c");
    publish_with(entry_int("account", 42), "d");
    expect_runs("a@0 d@0 a@1000 b@1000 c@1000 ");
}

static void messages_with_no_key_or_an_odd_one_share_one(void **state) {
    (void)state;
    publish_with(entry_text("other", "1"), "af");
    publish_with(entry_bool("account", true), "b");
    publish("", "c");
    publish("1", "d");
    expect_runs("a@0 d@0 a@1000 b@1000 c@1000 ");
    assert_int_equal(the.warnings, 1);
}

static void all_of_a_huge_key_counts(void **state) {
    (void)state;
    enum { SIZE = 100000 };
    char *key = memset(must_alloc(SIZE + 1), 'x', SIZE);
    publish(key, "af");
    publish(key, "b");
    key[SIZE - 1] = 'y';
    publish(key, "c");
    free(key);
    expect_runs("a@0 c@0 a@1000 b@1000 ");
}

static void the_key_can_be_the_routing_key(void **state) {
    (void)state;
    rmqr_options_set_order_by(the.options, "routing-key");
    publish_as("1", (amqp_basic_properties_t){0}, "af");
    publish_as("1", (amqp_basic_properties_t){0}, "b");
    publish_as("2", (amqp_basic_properties_t){0}, "c");
    expect_runs("a@0 c@0 a@1000 b@1000 ");
}

static amqp_bytes_t name_of(const rmqr_message *message, void *context) {
    (void)context;
    return (amqp_bytes_t){1, rmqr_message_body(message).bytes};
}

static void the_key_can_come_from_a_callback(void **state) {
    (void)state;
    rmqr_options_set_order_callback(the.options, name_of, NULL);
    publish("1", "af");
    publish("2", "a");
    publish("1", "b");
    expect_runs("a@0 b@0 a@1000 a@1000 ");
}

static void many_keys_that_wait_at_once_keep_their_order(void **state) {
    (void)state;
    enum { KEYS = 5000 };
    for (int i = 0; i < 2 * KEYS; i++)
        publish_with(entry_int("account", i % KEYS), i < KEYS ? "af" : "b");
    int successes[KEYS] = {0};
    int total = 0;
    for (const rmqr_kit_result *result; (result = rmqr_kit_next(the.kit));) {
        int key = rmqr_message_header(result->message, "account")->value.i32;
        assert_int_equal(successes[key], bytes_are(rmqr_message_body(result->message), "b"));
        successes[key] += result->outcome == RMQR_DONE;
        total++;
    }
    assert_int_equal(total, 3 * KEYS);
}

/* The second start comes 49 ms early, which is the burst. */
static void a_rate_spaces_the_starts_and_the_retries(void **state) {
    (void)state;
    rmqr_options_set_rate(the.options, 0.5);
    rmqr_options_set_handler_timeout_ms(the.options, 100);
    publish("1", "af");
    publish("2", "b");
    expect_runs("a@0 a@1951 b@3951 ");
}

static void expect_refusal(const char *words) {
    rmqr_error error;
    assert_null(rmqr_kit_new(the.options, &error));
    assert_int_equal(error.status, RMQR_E_INVALID);
    assert_contains(error.text, words);
    tear_down(NULL);
    set_up(NULL);
}

static void what_cannot_work_is_refused(void **state) {
    (void)state;
    rmqr_options_set_order_by(the.options, "body");
    expect_refusal("order_by 'body': it must be header:NAME, routing-key or correlation-id");
    rmqr_options_set_order_by(the.options, "header:");
    expect_refusal("(its header's name) is missing");
    rmqr_options_set_order_callback(the.options, NULL, NULL);
    expect_refusal("callback that is NULL");
    rmqr_options_set_rate(the.options, 0);
    expect_refusal("option rate is 0, but must be from 0.001");
    rmqr_options_set_rate(the.options, NAN);
    expect_refusal("option rate is nan");
    rmqr_options_set_rate(the.options, 10);
    rmqr_options_set_immediate_retries(the.options, 1);
    expect_refusal("cannot go with option immediate_retries");
    rmqr_options_add_rule(the.options, BUSY, 3, (int64_t[]){600000}, 1);
    expect_refusal("add up to 1803 s, more than the broker's consumer timeout of 1800 s");
    rmqr_options_add_rule(the.options, BUSY, 3, (int64_t[]){600000}, 1);
    rmqr_options_set_consumer_timeout_ms(the.options, 3600000);
    assert_non_null(the.kit = rmqr_kit_new(the.options, NULL));
}

static void an_engine_refuses_both(void **state) {
    (void)state;
    static const char *const settings[][2] = {{"order_by", "routing-key"}, {"rate", "5"}};
    for (size_t i = 0; i < 2; i++) {
        rmqr_error error;
        rmqr_options *options = rmqr_options_new(NULL, "accounts");
        assert_int_equal(rmqr_options_set(options, settings[i][0], settings[i][1], NULL), RMQR_OK);
        assert_null(rmqr_engine_new(options, &error));
        assert_contains(error.text,
                        format_name("%s is for a worker or rmqr_consume", settings[i][0]).text);
        rmqr_options_free(options);
    }
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_key_waits_for_its_retry_and_others_go_on),
        TEST(a_key_goes_on_after_its_dead_letter),
        TEST(the_dead_letter_has_every_attempt),
        TEST(a_message_that_timed_out_holds_its_key_until_it_is_finished),
        TEST(a_deadline_ends_the_wait),
        TEST(a_number_is_one_key_whatever_its_type),
        TEST(messages_with_no_key_or_an_odd_one_share_one),
        TEST(all_of_a_huge_key_counts),
        TEST(the_key_can_be_the_routing_key),
        TEST(the_key_can_come_from_a_callback),
        TEST(many_keys_that_wait_at_once_keep_their_order),
        TEST(a_rate_spaces_the_starts_and_the_retries),
        TEST(what_cannot_work_is_refused),
        TEST(an_engine_refuses_both),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
