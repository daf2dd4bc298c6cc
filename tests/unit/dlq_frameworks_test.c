/* Reading the dead letters of other frameworks. */
#include "dlq/letter.h"
#include "harness/fields.h"
#include "support/test.h"

#define STAMP "X-Message-Stamp-Symfony\\Component\\Messenger\\Stamp\\"
#define DIED_AT_S 1700000000
#define DEATH(queue, reason, exchange)                                                             \
    entry_value("x-death",                                                                         \
                FIELD(ARRAY, array,                                                                \
                      {1, (amqp_field_value_t[]){FIELD(                                            \
                              TABLE, table,                                                        \
                              TABLE(entry_text("queue", queue), entry_text("reason", reason),      \
                                    entry_text("exchange", exchange),                              \
                                    entry_value("time", FIELD(TIMESTAMP, u64, DIED_AT_S))))}}))

/* As found in "named.dlq". Valid until the next call. */
static const rmqr_reading *expect(amqp_table_t headers, const char *queue,
                                  const char *failure_class, const char *reason) {
    static rmqr_content content;
    static rmqr_reading reading;
    static const rmqr_place place = {.name = "named.dlq", .guess = "named"};
    content.properties =
        (amqp_basic_properties_t){._flags = AMQP_BASIC_HEADERS_FLAG, .headers = headers};
    rmqr_letter_read(&reading, &content, 0);
    rmqr_letter_place(&reading, &place);
    assert_string_equal(reading.letter.queue, queue);
    assert_string_equal(reading.letter.failure_class, failure_class);
    assert_string_equal(reading.letter.reason, reason);
    return &reading;
}

static bool drops(const rmqr_reading *reading, const char *name) {
    return rmqr_framework_drops(reading->framework, amqp_empty_bytes, amqp_cstring_bytes(name));
}

static void spring_names_no_queue(void **state) {
    (void)state;
    amqp_table_entry_t reason = entry_text("x-exception-message", "boom");
    const rmqr_reading *reading = expect(TABLE(reason, entry_text("x-original-exchange", "shop"),
                                               entry_text("x-original-routingKey", "order.paid")),
                                         "named", "failed", "boom");
    assert_true(bytes_are(reading->letter.routing_key, "order.paid"));
    expect(TABLE(reason, DEATH("wait", "expired", "")), "named", "failed", "boom");
    expect(TABLE(reason, DEATH("orders", "rejected", "")), "orders", "rejected", "boom");
}

static void masstransit_names_it_in_an_address(void **state) {
    (void)state;
    static const char *const addresses[] = {"rabbitmq://host:5672/vhost/orders?durable=true&a=b/c",
                                            "rabbitmq://host/orders", "queue:orders"};
    for (size_t i = 0; i < sizeof addresses / sizeof *addresses; i++) {
        const rmqr_reading *reading =
            expect(TABLE(entry_text("MT-Fault-InputAddress", addresses[i]),
                         entry_text("MT-Fault-Message", "boom"),
                         entry_text("MT-Fault-ExceptionType", "System.Exception"),
                         entry_text("MT-Fault-Timestamp", "2026-04-29T22:06:16.4061660Z")),
                   "orders", "failed", "System.Exception: boom");
        assert_int_equal(reading->letter.failed_at_ms, 1777500376406);
    }
    expect(TABLE(entry_text("MT-Fault-Message", "boom")), "named", "failed", "boom");
}

static void nservicebus_has_a_time_format_of_its_own(void **state) {
    (void)state;
    const rmqr_reading *reading =
        expect(TABLE(entry_text("NServiceBus.FailedQ", "Sales"),
                     entry_text("NServiceBus.ExceptionInfo.Message", "boom"),
                     entry_text("NServiceBus.TimeOfFailure", "2026-04-29 22:06:16:406166 Z"),
                     DEATH("nsb.v2.delay-level-03", "expired", "")),
               "Sales", "failed", "boom");
    assert_int_equal(reading->letter.failed_at_ms, 1777500376406);
}

static void headers_from_an_earlier_failure_do_not_hide_a_later_one(void **state) {
    (void)state;
    amqp_table_entry_t queue = entry_text("NServiceBus.FailedQ", "Sales");
    amqp_table_entry_t reason = entry_text("NServiceBus.ExceptionInfo.Message", "old");
    amqp_table_entry_t time = entry_text("NServiceBus.TimeOfFailure", "2020-01-01 00:00:00:000 Z");
    expect(TABLE(queue, reason, time, DEATH("Billing", "maxlen", "")), "Billing", "maxlen",
           "its queue was full");
    expect(TABLE(queue, reason, time, entry_text("x-original-queue", "orders"),
                 entry_text("x-failure-class", "poison"), entry_text("x-failure-reason", "new")),
           "orders", "poison", "new");
}

static void a_later_expiry_is_not_taken_for_the_old_failure(void **state) {
    (void)state;
    amqp_table_entry_t queue = entry_text("NServiceBus.FailedQ", "Sales");
    amqp_table_entry_t reason = entry_text("NServiceBus.ExceptionInfo.Message", "old");
    amqp_table_entry_t time = entry_text("NServiceBus.TimeOfFailure", "2020-01-01 00:00:00:000 Z");
    amqp_table_entry_t replayed = entry_text("x-original-queue", "Sales2");
    amqp_table_entry_t expiry = DEATH("Sales2", "expired", "");
    const int64_t expired_at_ms = (int64_t)DIED_AT_S * 1000;
    const rmqr_reading *reading = expect(TABLE(queue, reason, time, replayed, expiry), "Sales2",
                                         "expired", "its TTL ran out");
    assert_int_equal(reading->letter.failed_at_ms, expired_at_ms);
    /* Another tool sent these back, and left no header of ours. */
    reading = expect(TABLE(queue, reason, time, DEATH("Sales", "expired", "")), "Sales", "expired",
                     "its TTL ran out");
    assert_int_equal(reading->letter.failed_at_ms, expired_at_ms);
    reading = expect(TABLE(queue, reason, time, expiry), "Sales", "failed", "old");
    assert_int_equal(reading->letter.failed_at_ms, expired_at_ms);

    time = entry_text("NServiceBus.TimeOfFailure", "2026-01-01 00:00:00:000 Z");
    expect(TABLE(queue, reason, time, replayed, expiry), "Sales", "failed", "old");
}

static void symfony_is_never_sent_to_its_delay_queue(void **state) {
    (void)state;
    assert_null(expect(TABLE(DEATH("delay_messages__1000_retry", "expired", "delays")), "",
                       "unknown", RMQR_SYMFONY_OBSTACLE)
                    ->guess);
    const rmqr_reading *reading =
        expect(TABLE(entry_text(STAMP "SentToFailureTransportStamp", "[]"),
                     DEATH("renamed", "expired", "other")),
               "", "failed", RMQR_SYMFONY_OBSTACLE);
    assert_true(drops(reading, STAMP "SentToFailureTransportStamp"));
    assert_false(drops(reading, STAMP "BusNameStamp"));
}

static void only_celery_loses_a_header_named_retries(void **state) {
    (void)state;
    amqp_table_entry_t death = DEATH("celery", "rejected", "");
    const char *reason = "a consumer rejected it";
    assert_true(
        drops(expect(TABLE(death, entry_text("argsrepr", "()")), "celery", "rejected", reason),
              "retries"));
    assert_false(drops(expect(TABLE(death), "celery", "rejected", reason), "retries"));
}

static void a_dlqs_name_points_to_its_queue(void **state) {
    (void)state;
    static const char *const named[] = {"orders.dlq", "orders_error", "orders-DLQ"};
    char guess[RMQR_NAME_SIZE];
    for (size_t i = 0; i < sizeof named / sizeof *named; i++) {
        assert_true(rmqr_guess_queue(guess, named[i]));
        assert_string_equal(guess, "orders");
    }
    assert_false(rmqr_guess_queue(guess, "error") || rmqr_guess_queue(guess, ".dlq") ||
                 rmqr_guess_queue(guess, "terror"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spring_names_no_queue),
        cmocka_unit_test(masstransit_names_it_in_an_address),
        cmocka_unit_test(nservicebus_has_a_time_format_of_its_own),
        cmocka_unit_test(headers_from_an_earlier_failure_do_not_hide_a_later_one),
        cmocka_unit_test(a_later_expiry_is_not_taken_for_the_old_failure),
        cmocka_unit_test(symfony_is_never_sent_to_its_delay_queue),
        cmocka_unit_test(only_celery_loses_a_header_named_retries),
        cmocka_unit_test(a_dlqs_name_points_to_its_queue),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
