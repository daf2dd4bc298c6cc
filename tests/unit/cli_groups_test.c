/* How `rmqretry summary` groups reasons. */
#include "cli/dlq/groups.h"
#include "rmqretry.h"
#include "support/test.h"

static void numbers_and_ids_are_masked_and_words_are_not(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", ""},
        {"order 17 not found", "order # not found"},
        {"balance -1,200.50 after 30ms.", "balance # after #."},
        {"request deadbeef-abcd-4bcd-8bcd-abcdefabcdef failed", "request # failed"},
        {"no cus_NffrFeUfNV2Hib or cus_NffrFeUfNVxHib", "no cus_# or cus_#"},
        {"commit deadbeef is a facade", "commit # is a facade"},
        {"connect to 10.0.0.7:5432 at 2026-01-02T03:04:05Z", "connect to # at #"},
        {"items [1, 22, 333]", "items [#]"},
        {"bounce from jo.b+x@example.org", "bounce from #"},
        {"payments-db-2 is down", "payments-db-# is down"},
        {"NullPointerException in getUserById", "NullPointerException in getUserById"},
        {"ERR_CONNECTION_REFUSED: missing \"clé\"", "ERR_CONNECTION_REFUSED: missing \"clé\""},
        {"- -", "- -"},
        {"HTTP 401 from billing for order 503", "HTTP 401 from billing for order #"},
        {"HTTP/1.1 503 after 200 ms", "HTTP/1.1 503 after # ms"},
        {"order 7: 404 Not Found", "order #: 404 Not Found"},
        {"exit status 75: order 12", "exit status 75: order #"},
        {"statusCode=429, zip code 90210", "statusCode=429, zip code #"},
        {"SQLSTATE 40P01 in row 9", "SQLSTATE 40P01 in row #"},
        {"got 199.99, error 1234", "got #, error #"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char pattern[100];
        rmqr_reason_pattern(cases[i][0], pattern, sizeof pattern);
        assert_string_equal(pattern, cases[i][1]);
    }
    char short_pattern[8];
    rmqr_reason_pattern("order 4711 is unknown", short_pattern, sizeof short_pattern);
    assert_string_equal(short_pattern, "order #");
}

static void a_group_has_one_queue_and_class_and_spans_its_times(void **state) {
    (void)state;
    dlq_groups groups = {0};
    dlq_groups_add(&groups, "q1", "crash", "HTTP 500", 5);
    dlq_groups_add(&groups, "q2", "poison", "HTTP 500", 5);
    const int64_t times[] = {0, 20, 10, 30, 0};
    for (size_t i = 0; i < 5; i++)
        dlq_groups_add(&groups, "q1", "poison", i ? "order 500" : "order 503", times[i]);
    dlq_groups_keep(&groups, DLQ_MAX_GROUPS);
    assert_int_equal(groups.count, 3);
    assert_memory_equal(&groups.list[0]->tally, (&(dlq_tally){5, 10, 30}), sizeof(dlq_tally));
    assert_true(groups.list[0]->varied);
    assert_false(groups.list[1]->varied);
    dlq_groups_keep(&groups, 0);
}

static void a_common_reason_stands_out_behind_very_many_rare_ones(void **state) {
    (void)state;
    dlq_groups groups = {0};
    for (int i = 0; i < 50000; i++) {
        char rare[5] = "";
        for (int place = 0, rest = i; place < 4; place++, rest /= 26)
            rare[place] = (char)('a' + rest % 26);
        dlq_groups_add(&groups, "q", "poison", rare, 1);
        if (i >= 40000 && i % 10 == 0)
            dlq_groups_add(&groups, "q", "poison", "the common one", 1);
        assert_true(groups.count <= DLQ_MAX_GROUPS);
    }
    dlq_groups_keep(&groups, 1);
    assert_string_equal(groups.list[0]->example, "the common one");
    assert_int_equal(groups.list[0]->tally.count, 1000);
    assert_int_equal(groups.other.count, 50000);
    dlq_groups_keep(&groups, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_and_ids_are_masked_and_words_are_not),
        cmocka_unit_test(a_group_has_one_queue_and_class_and_spans_its_times),
        cmocka_unit_test(a_common_reason_stands_out_behind_very_many_rare_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
