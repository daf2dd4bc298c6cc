/* The test kit, through the public header. examples/handler_test.c covers its everyday use. */
#include "harness/allocations.h"
#include "rmqretry.h"
#include "support/table.h"
#include "support/test.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

static struct fixture {
    rmqr_options *options;
    rmqr_kit *kit;
    long blocks;
    int code, runs, kept_count;
    bool keeps, finishes_at_once;
    int64_t retry_after_ms;
    rmqr_message *kept[4];
    int events[RMQR_EVENT_STALLED + 1];
} the;

static int handle(rmqr_message *message, void *context) {
    (void)context;
    the.runs++;
    rmqr_emit(message, "out", "first", rmqr_message_properties(message), amqp_cstring_bytes("1"));
    rmqr_emit(message, "", "second", NULL, amqp_empty_bytes);
    if (the.retry_after_ms)
        rmqr_retry_after_ms(message, the.retry_after_ms);
    if (the.keeps && rmqr_message_keep(message)) {
        if (the.finishes_at_once)
            rmqr_message_finish(message, 0);
        else
            the.kept[the.kept_count++] = message;
    }
    return the.code ? rmqr_fail(message, the.code, "run %d failed", the.runs) : 0;
}

static void count_event(const rmqr_event *event, void *context) {
    (void)context;
    the.events[event->type]++;
}

static int set_up(void **state) {
    (void)state;
    the = (struct fixture){.blocks = allocations_live()};
    the.options = rmqr_options_new(NULL, "orders");
    rmqr_options_set_handler(the.options, handle, NULL);
    rmqr_options_set_event_callback(the.options, count_event, NULL);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    rmqr_kit_free(the.kit);
    rmqr_options_free(the.options);
    assert_int_equal(allocations_live(), the.blocks);
    return 0;
}

static void publish(const char *body) {
    if (!the.kit)
        assert_non_null(the.kit = rmqr_kit_new(the.options, NULL));
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_HEADERS_FLAG,
                                          .headers = TABLE(entry_text("tenant", "acme"))};
    assert_int_equal(
        rmqr_kit_publish(the.kit, "shop", "placed", &properties, amqp_cstring_bytes(body), NULL),
        RMQR_OK);
}

static const rmqr_kit_result *expect(rmqr_outcome outcome, int attempt) {
    const rmqr_kit_result *result = rmqr_kit_next(the.kit);
    assert_non_null(result);
    assert_int_equal(result->outcome, outcome);
    assert_int_equal(result->attempt, attempt);
    return result;
}

static bool has_header(const rmqr_kit_result *result, const char *name, const char *text) {
    return bytes_are(table_bytes(rmqr_message_properties(result->message)->headers, name), text);
}

static void the_default_policy_runs_to_the_dlq(void **state) {
    (void)state;
    the.code = 7;
    publish("a");
    int64_t at_ms = 0;
    for (int i = 0; i < 5; i++) {
        const rmqr_kit_result *retried = expect(RMQR_RETRIED, 1 + i);
        assert_in_range(retried->delay_ms, 1000 << i, 1200 << i);
        assert_int_equal(retried->at_ms, at_ms);
        assert_int_equal(retried->follow_up_count, 0);
        at_ms += retried->delay_ms;
    }
    const rmqr_kit_result *dead = expect(RMQR_DEAD, 6);
    assert_null(rmqr_kit_next(the.kit));
    assert_string_equal(dead->failure_class, "exhausted");
    assert_int_equal(dead->code, 7);
    assert_true(has_header(dead, "tenant", "acme"));
    assert_true(has_header(dead, "x-failure-reason", "run 6 failed"));
    assert_true(has_header(dead, "x-first-failed-at", "2000-01-01T00:00:00.000Z"));
    assert_true(bytes_are(rmqr_message_routing_key(dead->message), "placed"));
    assert_int_equal(the.events[RMQR_EVENT_RETRIED], 5);
    assert_int_equal(the.events[RMQR_EVENT_DEAD_LETTERED], 1);
}

static void follow_ups_of_a_retry_show_their_own_destination(void **state) {
    (void)state;
    the.code = 7;
    publish("a");
    expect(RMQR_RETRIED, 1);
    the.code = 0;
    const rmqr_kit_result *done = expect(RMQR_DONE, 2);
    assert_string_equal(done->reason, "");
    assert_false(rmqr_message_properties(done->message)->_flags & AMQP_BASIC_EXPIRATION_FLAG);
    assert_int_equal(done->follow_up_count, 2);
    assert_true(bytes_are(rmqr_message_exchange(done->follow_ups[0]), "out"));
    assert_true(bytes_are(rmqr_message_routing_key(done->follow_ups[0]), "first"));
    assert_true(bytes_are(rmqr_message_routing_key(done->follow_ups[1]), "second"));
}

static void each_immediate_retry_is_a_result(void **state) {
    (void)state;
    rmqr_options_set_immediate_retries(the.options, 2);
    the.code = 7;
    publish("a");
    const rmqr_kit_result *first = expect(RMQR_RETRIED, 1);
    assert_int_equal(the.runs, 1);
    assert_int_equal(first->delay_ms, 0);
    assert_string_equal(first->reason, "run 1 failed");
    assert_int_equal(expect(RMQR_RETRIED, 2)->delay_ms, 0);
    assert_in_range(expect(RMQR_RETRIED, 3)->delay_ms, 1000, 1200);
    publish("freed between two attempts");
    expect(RMQR_RETRIED, 1);
}

static void retries_come_back_in_the_order_of_their_times(void **state) {
    (void)state;
    the.code = 7;
    publish("slow");
    publish("quick");
    the.retry_after_ms = 9000;
    assert_int_equal(expect(RMQR_RETRIED, 1)->delay_ms, 9000);
    the.retry_after_ms = 2500;
    expect(RMQR_RETRIED, 1);
    the.code = 0;
    const rmqr_kit_result *quick = expect(RMQR_DONE, 2);
    assert_true(bytes_are(rmqr_message_body(quick->message), "quick"));
    assert_int_equal(quick->at_ms, 2500);
    assert_int_equal(expect(RMQR_DONE, 2)->at_ms, 9000);
}

static void *finish_batch(void *argument) {
    (void)argument;
    rmqr_message_finish(the.kept[1], rmqr_fail(the.kept[1], EINVAL, "bad row"));
    rmqr_message_finish(the.kept[0], 0);
    return NULL;
}

static void a_batch_is_finished_on_another_thread(void **state) {
    (void)state;
    rmqr_options_add_poison_code(the.options, EINVAL);
    rmqr_options_set_max_kept(the.options, 2);
    the.keeps = true;
    publish("a");
    publish("b");
    publish("c");
    expect(RMQR_PENDING, 1);
    expect(RMQR_PENDING, 1);
    assert_null(rmqr_kit_next(the.kit));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, finish_batch, NULL), 0);
    pthread_join(thread, NULL);
    assert_string_equal(expect(RMQR_DEAD, 1)->reason, "bad row");
    assert_int_equal(expect(RMQR_DONE, 1)->follow_up_count, 2);
    the.finishes_at_once = true;
    assert_int_equal(expect(RMQR_DONE, 1)->at_ms, 0);
}

static void a_kept_message_times_out_and_may_outlive_the_kit(void **state) {
    (void)state;
    rmqr_options_set_handler_timeout_ms(the.options, 30000);
    the.keeps = true;
    publish("a");
    expect(RMQR_PENDING, 1);
    const rmqr_kit_result *late = expect(RMQR_RETRIED, 1);
    assert_int_equal(late->code, ETIMEDOUT);
    assert_int_equal(late->at_ms, 30000);
    rmqr_message_finish(the.kept[0], 0);
    expect(RMQR_PENDING, 2);
    rmqr_kit_free(the.kit);
    the.kit = NULL;
    rmqr_message_finish(the.kept[1], 0);
}

static void an_open_breaker_spends_no_retries(void **state) {
    (void)state;
    rmqr_options_set_breaker_failures(the.options, 2);
    the.code = 7;
    publish("a");
    publish("b");
    for (int i = 0; i < 30; i++)
        assert_int_equal(rmqr_kit_next(the.kit)->outcome, RMQR_RETRIED);
    the.code = 0;
    expect(RMQR_DONE, 2);
    expect(RMQR_DONE, 2);
    assert_int_equal(the.events[RMQR_EVENT_BREAKER_OPENED], 1);
    assert_int_equal(the.events[RMQR_EVENT_BREAKER_CLOSED], 1);
}

static void a_redelivery_is_the_same_attempt_of_the_same_message(void **state) {
    (void)state;
    publish("order");
    the.code = EAGAIN;
    const rmqr_kit_result *failed = expect(RMQR_RETRIED, 1);
    the.code = 0;
    const rmqr_kit_result *done = expect(RMQR_DONE, 2);
    assert_null(rmqr_kit_next(the.kit));

    assert_int_equal(rmqr_kit_redeliver(the.kit, done, NULL), RMQR_OK);
    const rmqr_kit_result *again = expect(RMQR_DONE, 2);
    assert_int_equal(again->at_ms, done->at_ms);
    assert_int_equal(again->follow_up_count, 2);
    assert_memory_equal(rmqr_message_body(again->message).bytes, "order", 5);
    assert_memory_equal(rmqr_message_routing_key(again->message).bytes, "placed", 6);
    assert_non_null(rmqr_message_header(again->message, "tenant"));

    /* What comes again is the delivery, and not the copy that the result shows. */
    assert_int_equal(rmqr_kit_redeliver(the.kit, failed, NULL), RMQR_OK);
    expect(RMQR_DONE, 1);

    rmqr_kit_result foreign = *done;
    assert_int_equal(rmqr_kit_redeliver(the.kit, &foreign, NULL), RMQR_E_INVALID);
    assert_int_equal(rmqr_kit_redeliver(the.kit, NULL, NULL), RMQR_E_INVALID);
    assert_null(rmqr_kit_next(the.kit));
}

static void bad_input_is_refused(void **state) {
    (void)state;
    rmqr_error error;
    char key[257] = "";
    memset(key, 'k', 256);
    publish("a");
    assert_int_equal(rmqr_kit_publish(the.kit, "", key, NULL, amqp_empty_bytes, &error),
                     RMQR_E_INVALID);
    assert_non_null(strstr(error.text, "255 bytes"));
    rmqr_options_set_handler(the.options, NULL, NULL);
    assert_null(rmqr_kit_new(the.options, &error));
    assert_non_null(strstr(error.text, "handler"));
    rmqr_options_set_retries(the.options, -1);
    assert_null(rmqr_kit_new(the.options, &error));
    assert_non_null(strstr(error.text, "retries"));
}

/* The last outcome. */
static rmqr_outcome fail_once_and_succeed(void) {
    rmqr_outcome outcome = RMQR_UNSETTLED;
    rmqr_kit *kit = rmqr_kit_new(the.options, NULL);
    the.code = 7;
    if (kit && !rmqr_kit_publish(kit, "", "orders", NULL, amqp_empty_bytes, NULL))
        for (const rmqr_kit_result *result; (result = rmqr_kit_next(kit)); the.code = 0)
            if ((outcome = result->outcome) == RMQR_UNSETTLED)
                break;
    rmqr_kit_free(kit);
    return outcome;
}

static void a_failed_allocation_is_reported_or_survived(void **state) {
    (void)state;
    int reported = 0;
    for (long nth = 1;; nth++) {
        allocations_fail(nth);
        rmqr_outcome outcome = fail_once_and_succeed();
        bool failed = allocations_restore();
        assert_true(outcome == RMQR_DONE || (failed && outcome == RMQR_UNSETTLED));
        reported += outcome == RMQR_UNSETTLED;
        if (!failed)
            break;
    }
    assert_true(reported > 10);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(the_default_policy_runs_to_the_dlq),
        TEST(follow_ups_of_a_retry_show_their_own_destination),
        TEST(each_immediate_retry_is_a_result),
        TEST(retries_come_back_in_the_order_of_their_times),
        TEST(a_batch_is_finished_on_another_thread),
        TEST(a_kept_message_times_out_and_may_outlive_the_kit),
        TEST(an_open_breaker_spends_no_retries),
        TEST(a_redelivery_is_the_same_attempt_of_the_same_message),
        TEST(bad_input_is_refused),
        TEST(a_failed_allocation_is_reported_or_survived),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
