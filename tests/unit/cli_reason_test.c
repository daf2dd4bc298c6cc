/* The files in stderr/ are what Node 20, Python 3.11, Java 17 and Go 1.26 printed. */
#include "cli/run/reason.h"
#include "support/name.h"
#include "support/test.h"

#include <stdio.h>
#include <string.h>

static const struct {
    const char *file, *reason;
} reports[] = {
    {"node-type-error", "TypeError: Cannot read properties of null (reading 'id')"},
    {"node-cause", "Error: gateway down"},
    {"node-string", "no customer"},
    {"node-properties", "Error: ENOENT: no such file or directory, open 'missing.json'"},
    {"node-object", "{ code: 5, why: 'declined' }"},
    {"node-printed", "RangeError: too many"},
    {"python-chained", "ValueError: 2 validation errors ... field required"},
    {"python-group", "ExceptionGroup: batch failed (2 sub-exceptions)"},
    {"python-syntax", "SyntaxError: invalid syntax"},
    {"python-json", "json.decoder.JSONDecodeError: Expecting property name enclosed in double "
                    "quotes: line 1 column 2 (char 1)"},
    {"java-cause", "java.lang.IllegalStateException: bad order; caused by "
                   "java.lang.NumberFormatException: For input string: \"x\""},
    {"go-nil", "panic: runtime error: invalid memory address or nil pointer dereference"},
    {"go-lines", "panic: no customer"},
    {"go-deadlock", "fatal error: all goroutines are asleep - deadlock!"},
};
enum { REPORTS = sizeof reports / sizeof *reports };

static void add_report(run_reason *reason, size_t index) {
    FILE *file = fopen(format_name("tests/unit/stderr/%s.txt", reports[index].file).text, "re");
    assert_non_null(file);
    for (char line[512]; fgets(line, sizeof line, file);) {
        line[strcspn(line, "\n")] = '\0';
        if (*line)
            run_reason_add(reason, line);
    }
    fclose(file);
}

static void the_reason_names_the_uncaught_error(void **state) {
    (void)state;
    for (size_t i = 0; i < REPORTS; i++) {
        run_reason reason = {0};
        run_reason_add(&reason, "starting");
        add_report(&reason, i);
        assert_string_equal(run_reason_finish(&reason, 1), reports[i].reason);
    }
}

static void the_last_of_two_errors_counts(void **state) {
    (void)state;
    for (size_t first = 0; first < REPORTS; first++)
        for (size_t second = 0; second < REPORTS; second++) {
            if (strncmp(reports[first].file, reports[second].file, 2) != 0 ||
                strcmp(reports[second].file, "python-syntax") == 0) /* it comes before any other */
                continue;
            run_reason reason = {0};
            add_report(&reason, first);
            add_report(&reason, second);
            assert_string_equal(run_reason_finish(&reason, 1), reports[second].reason);
        }
}

static void a_program_that_goes_on_has_the_last_word(void **state) {
    (void)state;
    for (size_t i = 0; i < REPORTS; i++) {
        run_reason reason = {0};
        add_report(&reason, i);
        run_reason_add(&reason, "order 7 has no customer");
        assert_string_equal(run_reason_finish(&reason, 65), "order 7 has no customer");
    }
    run_reason reason = {0};
    assert_string_equal(run_reason_finish(&reason, 1), "");
    run_reason_add(&reason, "exit status 3");
    assert_string_equal(run_reason_finish(&reason, 1), "exit status 3");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_reason_names_the_uncaught_error),
        cmocka_unit_test(the_last_of_two_errors_counts),
        cmocka_unit_test(a_program_that_goes_on_has_the_last_word),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
