#include "message/lost_count.h"

#include "support/name.h"
#include "support/table.h"
#include "support/test.h"

enum { DELAY_MS = 1000, MINUTE_MS = 60000 };

static bool note(rmqr_lost_count *watch, const char *body, int64_t now_ms) {
    return rmqr_lost_count_note(watch, &(rmqr_content){.body = amqp_cstring_bytes(body)}, DELAY_MS,
                                now_ms);
}

static void warns_once_a_minute_of_a_message_that_returns_without_a_count(void **state) {
    (void)state;
    rmqr_lost_count watch = {0};
    assert_false(note(&watch, "order", 0));
    assert_true(note(&watch, "order", DELAY_MS));
    assert_false(note(&watch, "order", 2 * DELAY_MS));
    assert_true(note(&watch, "order", DELAY_MS + MINUTE_MS));
}

static void other_bodies_and_early_twins_are_no_evidence(void **state) {
    (void)state;
    rmqr_lost_count watch = {0};
    assert_false(note(&watch, "order", 0));
    assert_false(note(&watch, "order", DELAY_MS - 1));
    assert_false(note(&watch, "refund", 2 * DELAY_MS));
}

static void a_program_that_has_passed_a_count_is_trusted(void **state) {
    (void)state;
    rmqr_lost_count watch = {0};
    rmqr_content retried = {.properties = {._flags = AMQP_BASIC_HEADERS_FLAG,
                                           .headers = TABLE(entry_int("x-retry-count", 1))}};
    assert_false(note(&watch, "tick", 0));
    assert_false(rmqr_lost_count_note(&watch, &retried, DELAY_MS, DELAY_MS));
    assert_false(note(&watch, "tick", 2 * DELAY_MS));
}

static void a_flood_hides_nothing_and_old_samples_make_room(void **state) {
    (void)state;
    rmqr_lost_count watch = {0};
    for (int i = 0; i < 10000; i++)
        assert_false(note(&watch, format_name("%d", i).text, 0));
    assert_true(note(&watch, "0", DELAY_MS));
    assert_false(note(&watch, "late", 60 * MINUTE_MS));
    assert_true(note(&watch, "late", 61 * MINUTE_MS));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(warns_once_a_minute_of_a_message_that_returns_without_a_count),
        cmocka_unit_test(other_bodies_and_early_twins_are_no_evidence),
        cmocka_unit_test(a_program_that_has_passed_a_count_is_trusted),
        cmocka_unit_test(a_flood_hides_nothing_and_old_samples_make_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
