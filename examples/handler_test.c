/*
 * Unit tests of a handler, its classifier and its retry policy. They need no broker, and the
 * retries take no time.
 *
 *     cc handler_test.c $(pkg-config --cflags --libs rmqretry cmocka)
 *     ./a.out
 */
#include <rmqretry.h>

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* ---- The service. In your project this is another file, which main() uses too. ---- */

enum { DECLINED = 402, ALREADY_PAID = 409, RATE_LIMITED = 429, UNAVAILABLE = 503 };

/* Returns 0 or an HTTP status. */
typedef struct {
    int (*charge)(amqp_bytes_t order);
} payment_gateway;

static int handle_order(rmqr_message *message, void *context) {
    const payment_gateway *gateway = context;
    amqp_bytes_t order = rmqr_message_body(message);
    if (order.len == 0)
        return rmqr_fail(message, EINVAL, "the order is empty");
    int status = gateway->charge(order);
    if (status != 0 && status != ALREADY_PAID)
        return rmqr_fail(message, status, "the gateway answered %d", status);
    /* Also for a duplicate, because the process may have died before it sent this. */
    rmqr_emit(message, "shop", "order.paid", NULL, order);
    return 0;
}

static rmqr_verdict classify(rmqr_message *message, int code, void *context) {
    (void)message;
    (void)context;
    if (code == EINVAL || code == DECLINED)
        return RMQR_POISON;
    return RMQR_TRANSIENT;
}

static rmqr_options *order_options(const char *url, payment_gateway *gateway) {
    rmqr_options *options = rmqr_options_new(url, "orders");
    rmqr_options_set_handler(options, handle_order, gateway);
    rmqr_options_set_classifier(options, classify, NULL);
    rmqr_options_set_delay_list_ms(options, (int64_t[]){1000, 30000}, 2);
    rmqr_options_add_rule(options, RATE_LIMITED, 10, (int64_t[]){60000}, 1);
    rmqr_options_set_handler_timeout_ms(options, 5000);
    return options;
}

/* ---- Its tests ---- */

static rmqr_kit *kit;
static int64_t gateway_ms;

static int mock_charge(amqp_bytes_t order) {
    (void)order;
    rmqr_kit_advance_ms(kit, gateway_ms);
    return mock_type(int);
}

static int make_kit(void **state) {
    (void)state;
    static payment_gateway gateway = {mock_charge};
    rmqr_error error;
    rmqr_options *options = order_options(NULL, &gateway);
    kit = rmqr_kit_new(options, &error);
    rmqr_options_free(options);
    gateway_ms = 0;
    if (!kit)
        print_error("%s\n", error.text);
    return kit ? 0 : -1;
}

static int free_kit(void **state) {
    (void)state;
    rmqr_kit_free(kit);
    return 0;
}

static void place_order(const char *body) {
    assert_int_equal(
        rmqr_kit_publish(kit, "shop", "order.placed", NULL, amqp_cstring_bytes(body), NULL),
        RMQR_OK);
}

static const rmqr_kit_result *expect(rmqr_outcome outcome, int64_t delay_ms) {
    const rmqr_kit_result *result = rmqr_kit_next(kit);
    assert_non_null(result);
    assert_int_equal(result->outcome, outcome);
    assert_int_equal(result->delay_ms, delay_ms);
    return result;
}

static void assert_text(amqp_bytes_t bytes, const char *text) {
    assert_int_equal(bytes.len, strlen(text));
    assert_memory_equal(bytes.bytes, text, bytes.len);
}

static void a_paid_order_is_announced(void **state) {
    (void)state;
    place_order("order 1");
    will_return(mock_charge, 0);
    const rmqr_kit_result *paid = expect(RMQR_DONE, 0);
    assert_int_equal(paid->follow_up_count, 1);
    assert_text(rmqr_message_routing_key(paid->follow_ups[0]), "order.paid");
    assert_text(rmqr_message_body(paid->follow_ups[0]), "order 1");
    assert_null(rmqr_kit_next(kit));
}

static void a_death_after_the_charge_does_not_lose_the_announcement(void **state) {
    (void)state;
    place_order("order 1");
    will_return(mock_charge, 0);
    assert_int_equal(rmqr_kit_redeliver(kit, expect(RMQR_DONE, 0), NULL), RMQR_OK);
    will_return(mock_charge, ALREADY_PAID);
    const rmqr_kit_result *again = expect(RMQR_DONE, 0);
    assert_int_equal(again->follow_up_count, 1);
    assert_text(rmqr_message_body(again->follow_ups[0]), "order 1");
}

static void a_declined_order_is_not_tried_again(void **state) {
    (void)state;
    place_order("order 2");
    will_return(mock_charge, DECLINED);
    const rmqr_kit_result *dead = expect(RMQR_DEAD, 0);
    assert_string_equal(dead->failure_class, "poison");
    assert_string_equal(dead->reason, "the gateway answered 402");
    assert_int_equal(dead->follow_up_count, 0);
}

static void an_outage_uses_up_the_retries(void **state) {
    (void)state;
    place_order("order 3");
    will_return_count(mock_charge, UNAVAILABLE, 3);
    expect(RMQR_RETRIED, 1000);
    expect(RMQR_RETRIED, 30000);
    const rmqr_kit_result *dead = expect(RMQR_DEAD, 0);
    assert_string_equal(dead->failure_class, "exhausted");
    assert_int_equal(dead->at_ms, 31000);
    assert_int_equal(rmqr_message_header(dead->message, "x-retry-count")->value.i32, 2);
}

static void rate_limits_spend_no_other_retries(void **state) {
    (void)state;
    place_order("order 4");
    will_return_count(mock_charge, RATE_LIMITED, 3);
    will_return(mock_charge, UNAVAILABLE);
    will_return(mock_charge, 0);
    for (int i = 0; i < 3; i++)
        expect(RMQR_RETRIED, 60000);
    expect(RMQR_RETRIED, 1000);
    assert_int_equal(expect(RMQR_DONE, 0)->attempt, 5);
}

static void a_late_payment_is_not_announced(void **state) {
    (void)state;
    place_order("order 5");
    gateway_ms = 6000;
    will_return(mock_charge, 0);
    const rmqr_kit_result *late = expect(RMQR_RETRIED, 1000);
    assert_int_equal(late->code, ETIMEDOUT);
    assert_int_equal(late->follow_up_count, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_paid_order_is_announced, make_kit, free_kit),
        cmocka_unit_test_setup_teardown(a_death_after_the_charge_does_not_lose_the_announcement,
                                        make_kit, free_kit),
        cmocka_unit_test_setup_teardown(a_declined_order_is_not_tried_again, make_kit, free_kit),
        cmocka_unit_test_setup_teardown(an_outage_uses_up_the_retries, make_kit, free_kit),
        cmocka_unit_test_setup_teardown(rate_limits_spend_no_other_retries, make_kit, free_kit),
        cmocka_unit_test_setup_teardown(a_late_payment_is_not_announced, make_kit, free_kit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
