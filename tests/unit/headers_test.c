#include "harness/fields.h"
#include "message/headers.h"
#include "support/test.h"

static rmqr_history history(amqp_table_t headers) {
    rmqr_content content = {.properties = {._flags = AMQP_BASIC_HEADERS_FLAG, .headers = headers},
                            .exchange = amqp_cstring_bytes("delivered"),
                            .routing_key = amqp_cstring_bytes("here")};
    return rmqr_history_of(&content, amqp_cstring_bytes("orders"));
}

static void headers_without_their_flag_are_not_read(void **state) {
    (void)state;
    rmqr_content content = {.properties.headers = TABLE(entry_int("x-retry-count", 3))};
    assert_int_equal(rmqr_history_of(&content, amqp_cstring_bytes("orders")).retry_count, 0);
}

static void our_own_headers_tell_the_past(void **state) {
    (void)state;
    rmqr_history past =
        history(TABLE(entry_text("x-original-queue", "orders"), entry_int("x-retry-count", 3),
                      entry_int("x-crash-count", 1), entry_text("x-original-exchange", ""),
                      entry_text("x-original-routing-key", "order.eu")));
    assert_int_equal(past.retry_count, 3);
    assert_int_equal(past.crash_count, 1);
    assert_true(bytes_are(past.exchange, "") && bytes_are(past.routing_key, "order.eu"));
    assert_false(past.replayed);
}

static void another_queues_headers_tell_nothing(void **state) {
    (void)state;
    rmqr_history past = history(
        TABLE(entry_text("x-original-queue", "orders2"), entry_int("x-retry-count", 3),
              entry_text("x-original-exchange", "shop"), entry_text("x-failure-class", "poison")));
    assert_int_equal(past.retry_count, 0);
    assert_true(bytes_are(past.exchange, "delivered"));
    assert_false(past.replayed);
}

static void a_failure_class_means_that_it_was_moved_back(void **state) {
    (void)state;
    rmqr_history past = history(TABLE(entry_int("x-retry-count", 5), entry_int("x-crash-count", 4),
                                      entry_text("x-failure-class", "crash"),
                                      entry_int("x-replay-count", INT32_MAX)));
    assert_int_equal(past.retry_count + past.crash_count, 0);
    assert_true(past.replayed);
    assert_true(history(TABLE(entry_bool("x-replayed-from-dlq", true))).replayed);
    assert_false(history(TABLE(entry_bool("x-replayed-from-dlq", false))).replayed);
}

static void of_duplicates_the_first_counts_and_nonsense_does_not(void **state) {
    (void)state;
    assert_int_equal(
        history(TABLE(entry_int("x-retry-count", 1), entry_int("x-retry-count", 2))).retry_count,
        1);
    assert_int_equal(history(TABLE(entry_int("x-retry-count", -1))).retry_count, 0);
    assert_true(
        bytes_are(history(TABLE(entry_int("x-original-routing-key", 5))).routing_key, "here"));
}

static void each_of_our_names_is_found_and_no_other(void **state) {
    (void)state;
    for (rmqr_header header = 0; header < RMQR_HEADER_COUNT; header++) {
        amqp_bytes_t name = rmqr_header_names[header];
        assert_int_equal(rmqr_header_named(name), header);
        name.len--;
        assert_int_equal(rmqr_header_named(name), RMQR_HEADER_COUNT);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(headers_without_their_flag_are_not_read),
        cmocka_unit_test(our_own_headers_tell_the_past),
        cmocka_unit_test(another_queues_headers_tell_nothing),
        cmocka_unit_test(a_failure_class_means_that_it_was_moved_back),
        cmocka_unit_test(of_duplicates_the_first_counts_and_nonsense_does_not),
        cmocka_unit_test(each_of_our_names_is_found_and_no_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
