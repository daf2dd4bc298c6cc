/* Fails each allocation of the layers that need no broker. */
#include "harness/allocations.h"
#include "harness/fields.h"
#include "message/record.h"
#include "support/test.h"

static void options_that_could_not_be_made_are_reported_where_they_are_used(void **state) {
    (void)state;
    allocations_fail(1);
    rmqr_options *options = rmqr_options_new("amqp://localhost", "orders");
    assert_true(allocations_restore());
    assert_null(options);
    rmqr_options_set_handler(options, NULL, NULL);
    rmqr_options_set_classifier(options, NULL, NULL);
    rmqr_options_set_event_callback(options, NULL, NULL);
    rmqr_options_set_connect_hook(options, NULL, NULL);
    rmqr_options_set_retries(options, -1);
    rmqr_options_set_delay_ms(options, 1);
    rmqr_options_set_delay_list_ms(options, (int64_t[]){1}, 1);
    rmqr_options_set_copy_exchange(options, "");
    rmqr_options_set_suspect_queue(options, "suspects");
    rmqr_options_set_client_certificate(options, "cert", "key");
    rmqr_options_set_declare(options, false);
    rmqr_options_set_create_quorum(options, true);
    rmqr_options_set_threads(options, 2);
    rmqr_options_set_crash_quarantine(options, true);
    rmqr_options_set_breaker_failures(options, 3);
    rmqr_error error = {RMQR_OK, ""};
    assert_null(rmqr_engine_new(options, &error));
    assert_int_equal(error.status, RMQR_E_NO_MEMORY);
    assert_null(rmqr_worker_new(options, NULL));
    rmqr_options_free(options);
}

/* False if memory ran out, which must leave the draft fit for another try. */
static bool copy(rmqr_draft *draft, amqp_table_t headers) {
    rmqr_content *content = rmqr_content_clone(
        &(rmqr_content){.properties = {._flags = AMQP_BASIC_HEADERS_FLAG, .headers = headers}});
    if (!content)
        return false;
    rmqr_record record = {.queue = "orders", .failure_class = RMQR_CLASS_POISON};
    rmqr_draft_result result = rmqr_record_draft(draft, content, &record, 131072);
    assert_int_equal(record.failure_class, RMQR_CLASS_POISON);
    if (result == RMQR_DRAFT_WHOLE)
        assert_has_entries(draft->properties.headers, headers);
    else
        assert_int_equal(result, RMQR_DRAFT_NO_MEMORY);
    rmqr_content_release(content);
    return result == RMQR_DRAFT_WHOLE;
}

static void making_copies_reports_each_failure_and_leaks_nothing(void **state) {
    (void)state;
    const amqp_table_t tables[] = {TABLE(entry_int("a", 1)),
                                   TABLE(entry_int("a", 1), entry_int("b", 2))};
    const long live = allocations_live();
    long nth = 0;
    for (bool failed = true; failed;) {
        rmqr_draft draft = {0};
        int failures = 0;
        allocations_fail(++nth);
        for (int i = 0; i < 2; i++)
            while (!copy(&draft, tables[i]))
                assert_int_equal(++failures, 1);
        failed = allocations_restore();
        assert_int_equal(failures, failed);
        rmqr_draft_release(&draft);
        assert_int_equal(allocations_live(), live);
    }
    assert_true(nth > 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_that_could_not_be_made_are_reported_where_they_are_used),
        cmocka_unit_test(making_copies_reports_each_failure_and_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
