/* Reading and filtering letters, and what a scan refuses before it connects. */
#include "dlq/filter.h"
#include "dlq/ledger.h"
#include "dlq/letter.h"
#include "harness/fields.h"
#include "message/fingerprint.h"
#include "support/test.h"

#include <math.h>
#include <string.h>

#define DEATH(queue, reason)                                                                       \
    FIELD(TABLE, table,                                                                            \
          TABLE(entry_text("queue", queue), entry_text("reason", reason),                          \
                entry_value("time", FIELD(TIMESTAMP, u64, 1700000000))))
#define DEATHS(...)                                                                                \
    entry_value("x-death", FIELD(ARRAY, array, {2, (amqp_field_value_t[2]){__VA_ARGS__}}))

/* Valid until the next call. */
static const rmqr_reading *read_letter(amqp_table_t headers) {
    static rmqr_content content;
    static rmqr_reading reading;
    content.properties =
        (amqp_basic_properties_t){._flags = AMQP_BASIC_HEADERS_FLAG, .headers = headers};
    content.body = (amqp_bytes_t){9, "order\0two"};
    rmqr_letter_read(&reading, &content, rmqr_fingerprint(&content));
    return &reading;
}

static void check_source(amqp_table_t headers, const char *queue, const char *failure_class) {
    const rmqr_letter *letter = &read_letter(headers)->letter;
    assert_string_equal(letter->queue, queue);
    assert_string_equal(letter->failure_class, failure_class);
}

static void a_hand_written_letter_is_read(void **state) {
    (void)state;
    const rmqr_letter *letter = &read_letter(TABLE(entry_text("x-original-queue", "orders"),
                                                   entry_text("x-failure-reason", "bad \xff"),
                                                   entry_text("x-retry-count", "3")))
                                     ->letter;
    assert_string_equal(letter->queue, "orders");
    assert_string_equal(letter->failure_class, "unknown");
    assert_string_equal(letter->reason, "bad \xef\xbf\xbd");
    assert_int_equal(letter->retry_count, 3);
    assert_int_equal(letter->failed_at_ms, 0);
    assert_int_equal(strlen(letter->id), 16);
}

static void the_source_is_where_it_failed_and_not_a_delay_queue(void **state) {
    (void)state;
    amqp_table_entry_t ours = entry_text("x-failure-id", "id");
    amqp_table_entry_t in_orders = entry_text("x-original-queue", "orders");
    check_source(TABLE(DEATHS(DEATH("wait", "expired"), DEATH("orders", "rejected"))), "orders",
                 "rejected");
    check_source(TABLE(DEATHS(DEATH("orders", "expired"), DEATH("wait", "expired"))), "orders",
                 "expired");
    check_source(TABLE(in_orders, DEATHS(DEATH("wait", "expired"), DEATH("intake", "rejected"))),
                 "orders", "unknown");
    check_source(TABLE(ours, in_orders, entry_text("x-failure-class", "poison"),
                       DEATHS(DEATH("orders.dlq", "expired"))),
                 "orders", "poison");
    check_source(TABLE(ours, in_orders, DEATHS(DEATH("billing", "rejected"))), "billing",
                 "rejected");
    check_source(TABLE(entry_text("x-death", "nonsense"),
                       entry_text("x-first-death-queue", "orders"),
                       entry_text("x-first-death-reason", "maxlen")),
                 "orders", "maxlen");
    check_source(TABLE(DEATHS(FIELD(I32, i32, 1)), entry_int("x-original-queue", 1)), "",
                 "unknown");
}

static void an_earlier_services_death_is_not_the_source(void **state) {
    (void)state;
    check_source(TABLE(DEATHS(DEATH("billing", "expired"), DEATH("intake", "rejected"))), "billing",
                 "expired");
    amqp_table_entry_t ours = entry_text("x-failure-id", "id");
    amqp_table_entry_t in_intake = entry_text("x-original-queue", "intake");
    check_source(TABLE(ours, in_intake, DEATHS(DEATH("billing", "expired"))), "billing", "expired");
    check_source(TABLE(ours, in_intake, DEATHS(DEATH("later.5000", "expired"))), "intake",
                 "unknown");
}

static void a_mended_queue_name_is_not_replayed_to(void **state) {
    (void)state;
    assert_true(read_letter(TABLE(entry_text("x-original-queue", "é")))->queue_is_exact);
    assert_false(
        read_letter(TABLE(entry_value("x-original-queue", FIELD(UTF8, bytes, {3, "a\0b"}))))
            ->queue_is_exact);
}

static int64_t time_of(const char *text) {
    return read_letter(TABLE(entry_text("x-failed-at", text)))->letter.failed_at_ms;
}

static void times_are_read_in_any_zone(void **state) {
    (void)state;
    assert_int_equal(time_of("2023-11-14T22:13:20.123Z"), 1700000000123);
    assert_int_equal(time_of("2023-11-14T22:13:20.123999Z"), 1700000000123);
    assert_int_equal(time_of("2023-11-15T00:13:20+02:00"), 1700000000000);
    assert_int_equal(time_of("2023-11-14T22:13:20"), 0);
    assert_int_equal(time_of("yesterday"), 0);
}

static void a_content_id_ignores_what_a_look_changes(void **state) {
    (void)state;
    char id[128];
    memcpy(id, read_letter(TABLE(entry_int("a", 1), entry_int("b", 2)))->id, sizeof id);
    assert_string_equal(
        read_letter(TABLE(entry_int("x-delivery-count", 5), entry_int("b", 2), entry_int("a", 1)))
            ->id,
        id);
    assert_string_not_equal(read_letter(TABLE(entry_int("a", 2), entry_int("b", 1)))->id, id);
}

enum { NOW_MS = 60000 };

static bool passes(rmqr_filter_kind kind, const char *name, const char *value, int64_t age_ms) {
    amqp_table_t headers = TABLE(
        entry_text("x-failure-id", "id-1"), entry_text("x-original-queue", "orders"),
        entry_text("x-failure-class", "poison"), entry_text("x-failure-reason", "no customer"),
        entry_text("x-failed-at", "1970-01-01T00:00:50Z"), entry_text("zip", "007"),
        entry_value("big", FIELD(I64, i64, 1LL << 40)), entry_bool("paid", true),
        entry_value("price", FIELD(DECIMAL, decimal, {2, 1999})));
    rmqr_filter *filters = NULL;
    assert_true(rmqr_filter_add(&filters, kind, name, amqp_cstring_bytes(value), age_ms));
    bool passed = rmqr_filter_matches(filters, &read_letter(headers)->letter, NOW_MS);
    rmqr_filter_free(filters);
    return passed;
}

static void each_filter_takes_one_and_leaves_another(void **state) {
    (void)state;
    const struct {
        rmqr_filter_kind kind;
        const char *name, *hit, *miss;
    } cases[] = {{RMQR_BY_ID, "", "id-1", "id-"},
                 {RMQR_BY_CLASS, "", "poison", "Poison"},
                 {RMQR_BY_QUEUE, "", "orders", "order"},
                 {RMQR_BY_REASON, "", "custom", "customers"},
                 {RMQR_BY_BODY, "", "two", "three"},
                 {RMQR_BY_HEADER, "zip", "007", "7"},
                 {RMQR_BY_HEADER, "big", "1099511627776", "0"},
                 {RMQR_BY_HEADER, "paid", "true", "false"},
                 {RMQR_BY_HEADER, "price", "19.99", "1999"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_true(passes(cases[i].kind, cases[i].name, cases[i].hit, 0));
        assert_false(passes(cases[i].kind, cases[i].name, cases[i].miss, 0));
    }
    assert_false(passes(RMQR_BY_HEADER, "absent", "", 0));
    assert_true(passes(RMQR_BY_OLDER, "", "", 10000) && !passes(RMQR_BY_OLDER, "", "", 10001));
    assert_true(passes(RMQR_BY_NEWER, "", "", 10001) && !passes(RMQR_BY_NEWER, "", "", 10000));
}

static void repeats_are_alternatives_and_kinds_all_apply(void **state) {
    (void)state;
    amqp_table_t headers = TABLE(entry_text("a", "1"), entry_text("b", "2"));
    const rmqr_letter *letter = &read_letter(headers)->letter;
    rmqr_filter *filters = NULL;
    const struct {
        const char *name, *value;
        bool passes;
    } steps[] = {{"a", "9", false}, {"b", "2", false}, {"a", "1", true}, {"b", "9", true}};
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        assert_true(rmqr_filter_add(&filters, RMQR_BY_HEADER, steps[i].name,
                                    amqp_cstring_bytes(steps[i].value), 0));
        assert_int_equal(rmqr_filter_matches(filters, letter, NOW_MS), steps[i].passes);
    }
    /* A letter with no time is not old, so that a purge by age spares it. */
    assert_true(rmqr_filter_add(&filters, RMQR_BY_OLDER, "", amqp_empty_bytes, 1));
    assert_false(rmqr_filter_matches(filters, letter, NOW_MS));
    rmqr_filter_free(filters);
}

static void the_ledger_counts_identical_letters(void **state) {
    (void)state;
    rmqr_ledger ledger = {0};
    assert_true(rmqr_ledger_add(&ledger, 7, RMQR_LEDGER_KEPT));
    assert_true(rmqr_ledger_add(&ledger, 3, RMQR_LEDGER_OWED));
    assert_true(rmqr_ledger_add(&ledger, 7, RMQR_LEDGER_KEPT));
    assert_int_equal(rmqr_ledger_meet(&ledger, 7, true), RMQR_LEDGER_NEW);
    for (int pass = 0; pass < 2; pass++) {
        rmqr_ledger_rewind(&ledger);
        assert_int_equal(rmqr_ledger_meet(&ledger, 7, true), RMQR_LEDGER_KEPT);
        assert_int_equal(rmqr_ledger_meet(&ledger, 3, true),
                         pass ? RMQR_LEDGER_NEW : RMQR_LEDGER_OWED);
        assert_int_equal(rmqr_ledger_meet(&ledger, 3, true), RMQR_LEDGER_NEW);
        assert_int_equal(rmqr_ledger_meet(&ledger, 7, true), RMQR_LEDGER_KEPT);
        assert_int_equal(rmqr_ledger_meet(&ledger, 7, true), RMQR_LEDGER_NEW);
    }
    rmqr_ledger_release(&ledger);
}

/* Of three identical letters, one was kept and two were acked. How many acks are in doubt? */
static size_t acks_doubted(uint64_t found, uint64_t due, bool redelivered) {
    rmqr_ledger ledger = {0};
    assert_true(rmqr_ledger_add(&ledger, 7, RMQR_LEDGER_ACKED));
    assert_true(rmqr_ledger_add(&ledger, 7, RMQR_LEDGER_KEPT));
    assert_true(rmqr_ledger_add(&ledger, 7, RMQR_LEDGER_ACKED));
    rmqr_ledger_rewind(&ledger);
    ledger.doubts = 2;
    rmqr_ledger_audit(&ledger, found, due);
    assert_int_equal(rmqr_ledger_meet(&ledger, 7, true), RMQR_LEDGER_KEPT);
    size_t doubted = 0;
    while (rmqr_ledger_meet(&ledger, 7, redelivered) == RMQR_LEDGER_ACKED)
        doubted++;
    assert_int_equal(ledger.unsure, doubted);
    rmqr_ledger_release(&ledger);
    return doubted;
}

static void an_ack_is_doubted_only_if_it_can_have_been_lost(void **state) {
    (void)state;
    assert_int_equal(acks_doubted(5, 5, true), 0);
    assert_int_equal(acks_doubted(6, 5, true), 1);
    assert_int_equal(acks_doubted(60, 5, true), 2);
    assert_int_equal(acks_doubted(60, 5, false), 0);
    assert_int_equal(acks_doubted(4, 5, true), 2);
}

/* With no URL, so that nothing can connect. */
static rmqr_scan *scan_of(const char *queue, const char *dlq) {
    rmqr_options *options = rmqr_options_new(NULL, queue);
    if (dlq)
        rmqr_options_set_dlq(options, dlq);
    rmqr_scan *scan = rmqr_scan_new(options);
    rmqr_options_free(options);
    return scan;
}

static void check_invalid(rmqr_scan *scan, const char *word) {
    rmqr_error error;
    assert_int_equal(rmqr_scan_replay(scan, &error), RMQR_E_INVALID);
    assert_non_null(strstr(error.text, word));
    rmqr_scan_free(scan);
}

static void bad_values_are_reported_by_the_run(void **state) {
    (void)state;
    check_invalid(scan_of(NULL, NULL), "needs option dlq");
    check_invalid(scan_of("orders", "orders"), "main queue");
    rmqr_scan *scan = scan_of("orders", NULL);
    rmqr_scan_match_reason(scan, "");
    check_invalid(scan, "reason filter is empty");
    rmqr_scan_set_rate(scan = scan_of("orders", NULL), NAN);
    check_invalid(scan, "rate");
    rmqr_scan_set_limit(scan = scan_of("orders", NULL), 0);
    check_invalid(scan, "limit");
    rmqr_scan_set_target(scan = scan_of("orders", NULL), "orders.dlq");
    check_invalid(scan, "DLQ itself");
    assert_int_equal(rmqr_scan_look(rmqr_scan_new(NULL), NULL), RMQR_E_NO_MEMORY);
}

static void a_scan_that_was_stopped_does_not_begin(void **state) {
    (void)state;
    rmqr_scan *scan = scan_of(NULL, "letters");
    rmqr_scan_stop(scan);
    assert_int_equal(rmqr_scan_delete(scan, "letters", NULL), RMQR_OK);
    assert_true(rmqr_scan_get_totals(scan)->stopped);
    rmqr_scan_free(scan);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hand_written_letter_is_read),
        cmocka_unit_test(the_source_is_where_it_failed_and_not_a_delay_queue),
        cmocka_unit_test(an_earlier_services_death_is_not_the_source),
        cmocka_unit_test(a_mended_queue_name_is_not_replayed_to),
        cmocka_unit_test(times_are_read_in_any_zone),
        cmocka_unit_test(a_content_id_ignores_what_a_look_changes),
        cmocka_unit_test(each_filter_takes_one_and_leaves_another),
        cmocka_unit_test(repeats_are_alternatives_and_kinds_all_apply),
        cmocka_unit_test(the_ledger_counts_identical_letters),
        cmocka_unit_test(an_ack_is_doubted_only_if_it_can_have_been_lost),
        cmocka_unit_test(bad_values_are_reported_by_the_run),
        cmocka_unit_test(a_scan_that_was_stopped_does_not_begin),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
