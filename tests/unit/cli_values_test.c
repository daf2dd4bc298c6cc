#include "cli/flags/values.h"
#include "rmqretry.h"
#include "support/test.h"

static void durations_are_exact(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int64_t ms;
        const char *printed;
    } cases[] = {{"0", 0, "0s"},
                 {"250ms", 250, "250ms"},
                 {"1.1s", 1100, "1s100ms"},
                 {".5m", 30000, "30s"},
                 {"90m", 5400000, "1h30m"},
                 {"1m5ms", 60005, "1m5ms"},
                 {"7d", 604800000, "7d"},
                 {"9223372036854775807ms", INT64_MAX, "106751991167d7h12m55s807ms"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        int64_t ms = -1;
        assert_int_equal(rmqr_parse_duration(cases[i].text, &ms, NULL), RMQR_OK);
        assert_int_equal(ms, cases[i].ms);
        assert_string_equal(cli_format_duration(ms).text, cases[i].printed);
    }
}

static void doubtful_durations_are_refused(void **state) {
    (void)state;
    const char *const texts[] = {"",
                                 "5",
                                 "s",
                                 "-1s",
                                 "5 s",
                                 "5S",
                                 "1M",
                                 "5sec",
                                 "1h30",
                                 "1s5m",
                                 "5s5s",
                                 ".s",
                                 "1.s",
                                 "1.2.3s",
                                 "0.5ms",
                                 "1e3s",
                                 "9223372036854775808ms",
                                 "106751991168d",
                                 "106751991167d8h"};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        if (rmqr_parse_duration(texts[i], &(int64_t){0}, NULL) != RMQR_E_INVALID)
            fail_msg("'%s' was accepted", texts[i]);
}

static void numbers_are_decimal_and_stand_alone(void **state) {
    (void)state;
    double number = 0;
    assert_true(cli_parse_number("010.5", &number) && number == 10.5);
    const char *const texts[] = {"", " 1", "1 ", "0x10", "inf", "nan", "1,5", "-", ".", "1e"};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        assert_false(cli_parse_number(texts[i], &number));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations_are_exact),
        cmocka_unit_test(doubtful_durations_are_refused),
        cmocka_unit_test(numbers_are_decimal_and_stand_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
