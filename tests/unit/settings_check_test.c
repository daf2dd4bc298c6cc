/* rmqr_queues_check_settings, as a program that has read the management API calls it. */
#include "rmqretry.h"
#include "support/name.h"
#include "support/table.h"
#include "support/test.h"

#define QUORUM(version) entry_text("type", "quorum"), entry_text("rabbitmq_version", version)

static void note(const rmqr_finding *finding, void *context) {
    test_name *found = context;
    assert_string_equal(finding->queue, "");
    assert_memory_equal(finding->text, "it ", 3);
    *found = format_name("%s%s%s ", found->text,
                         finding->severity == RMQR_SEVERITY_LOSS ? "loss:" : "", finding->check);
}

static void expect(const char *role, amqp_table_t settings, const char *expected) {
    test_name found = {""};
    assert_int_equal(rmqr_queues_check_settings(role, &settings, note, &found, NULL), RMQR_OK);
    assert_string_equal(found.text, expected);
}

static void the_version_decides_the_default_and_a_negative_limit(void **state) {
    (void)state;
    expect("main", TABLE(QUORUM("3.13.7")), "");
    expect("main", TABLE(QUORUM("4.2.5")), "loss:no-dead-letter-exchange ");
    expect("dlq", TABLE(QUORUM("3.13.7"), entry_int("delivery-limit", -1)), "loss:delivery-limit ");
    expect("dlq", TABLE(QUORUM("4.2.5"), entry_int("delivery-limit", -1)), "");
}

static void only_a_dlqs_own_ttl_is_taken_as_meant(void **state) {
    (void)state;
    expect("dlq", TABLE(QUORUM("3.10"), entry_int("x-message-ttl", 9)), "message-ttl ");
    expect("dlq", TABLE(QUORUM("3.10"), entry_int("message-ttl", 9)), "loss:message-ttl ");
    expect("suspect", TABLE(QUORUM("3.10"), entry_int("x-message-ttl", 9)), "loss:message-ttl ");
}

static void lifetime_and_delayed_retry_are_read(void **state) {
    (void)state;
    expect("dlq",
           TABLE(QUORUM("3.10"), entry_bool("durable", false), entry_bool("auto_delete", true),
                 entry_text("delayed-retry-type", "all")),
           "loss:auto-delete loss:transient delayed-retry ");
}

static void a_bad_role_or_a_missing_fact_is_refused(void **state) {
    (void)state;
    assert_int_equal(rmqr_queues_check_settings("lane", &TABLE(QUORUM("4")), note, NULL, NULL),
                     RMQR_E_INVALID);
    assert_int_equal(
        rmqr_queues_check_settings("main", &TABLE(entry_text("type", "quorum")), note, NULL, NULL),
        RMQR_E_INVALID);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_version_decides_the_default_and_a_negative_limit),
        cmocka_unit_test(only_a_dlqs_own_ttl_is_taken_as_meant),
        cmocka_unit_test(lifetime_and_delayed_retry_are_read),
        cmocka_unit_test(a_bad_role_or_a_missing_fact_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
