/* Finding and comparing the values of a JSON body. */
#include "cli/dlq/fields.h"
#include "support/test.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FOUND_SIZE = 200 };

static void append(dlq_value value, void *found) {
    size_t used = strlen(found);
    snprintf((char *)found + used, FOUND_SIZE - used, value.is_string ? "<%.*s>" : "%.*s;",
             (int)value.text.len, (const char *)value.text.bytes);
}

/* The copy has no NUL after it, so a sanitizer sees any read past the end. */
static const char *find(const char *body, size_t length, const char *path, char *found) {
    char *copy = malloc(length > 0 ? length : 1);
    assert_non_null(copy);
    memcpy(copy, body, length);
    *found = '\0';
    const char *doubt = dlq_field_find((amqp_bytes_t){length, copy}, path, append, found);
    free(copy);
    return doubt;
}

static void expect(const char *const cases[][3], size_t count) {
    for (size_t i = 0; i < count; i++) {
        char found[FOUND_SIZE];
        const char *doubt = find(cases[i][0], strlen(cases[i][0]), cases[i][1], found);
        if (strcmp(doubt ? doubt : found, cases[i][2]) != 0)
            fail_msg("%s in %s gave '%s'", cases[i][1], cases[i][0], doubt ? doubt : found);
    }
}

static void a_path_finds_its_values_however_they_are_written(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"{\"a\":\"x\"}", "a", "<x>"},
        {"\xef\xbb\xbf\r\n{ \"b\" : [ ] ,\t\"a\"\n:\n1.50 }\n", "a", "1.50;"},
        {"{\"\\u0061\":\"caf\\u00e9 \\ud83d\\ude00 \\/\\\"\"}", "a", "<café 😀 /\">"},
        {"{\"clé\":\"é\"}", "clé", "<é>"},
        {"{\"a\":123456789012345678901234567890}", "a", "123456789012345678901234567890;"},
        {"{\"a\":[null,true,false,\"null\",\"\"]}", "a", "null;true;false;<null><>"},
        {"{\"ab\":1,\"\":2,\"a\\u0000\":3,\"A\":4,\"b\":{\"a\":5},\"c\":\"a\"}", "a", ""},
        {"{\"a\":{\"b\":1}}", "a", ""},
        {"{\"a\":1}", "a.b", ""},
        {"{\"a\":{\"b\":1}}", "a.b", "1;"},
        {"{\"a\":{\"c\":1},\"a.b\":2}", "a.b", "2;"},
        {"{\"a\":{\"b.c\":{\"d\":3}}}", "a.b.c.d", "3;"},
        {"{\"a\":[{\"b\":1},7,[{\"b\":[2,3]}],{}]}", "a.b", "1;2;3;"},
        {"{\"a\":[{\"b\":1},{\"b\":2}]}", "a.1.b", "2;"},
        {"{\"a\":[5,6]}", "a.2", ""},
        {"{\"a\":[5,6]}", "a.18446744073709551616", ""},
        {"{\"a\":{\"1\":5}}", "a.1", "5;"},
        {"[{\"3ds\":1},{\"3ds\":2}]", "3ds", "1;2;"},
        {"{\"b\":1,\"b\":\"\\ud800 \xe9\",\"a\":1}", "a", "1;"},
        {"42", "a", ""},
    };
    expect(cases, sizeof cases / sizeof *cases);
}

static void a_body_that_can_be_read_in_two_ways_or_in_none_is_in_doubt(void **state) {
    (void)state;
    static const char twice[] = "it has the field's key twice";
    static const char not_text[] = "the field's text is not UTF-8";
    static const char not_json[] = "it is not JSON";
    static const char *const cases[][3] = {
        {"{\"a\":1,\"\\u0061\":2}", "a", twice},
        {"{\"a\":{\"b\":1},\"a\":{}}", "a.b", twice},
        {"{\"a\":{\"b\":1},\"a.b\":2}", "a.b", twice},
        {"{\"a\":{},\"a.b\":2,\"a\":{}}", "a.b", twice},
        {"{\"a\":\"caf\xe9\"}", "a", not_text},
        {"{\"a\":\"\\ud800\"}", "a", not_text},
        {"", "a", not_json},
        {"{\"a\":1", "a", not_json},
        {"{\"a\":1}{\"a\":2}", "a", not_json},
        {"{\"a\":1,}", "a", not_json},
        {"{\"a\":01}", "a", not_json},
        {"{\"a\":1,\"b\":NaN}", "a", not_json},
    };
    expect(cases, sizeof cases / sizeof *cases);
}

static void nesting_has_a_limit(void **state) {
    (void)state;
    static char body[1000000];
    char found[FOUND_SIZE];
    memset(body, '[', sizeof body);
    assert_string_equal(find(body, sizeof body, "a", found), "it is nested more than 500 deep");
    memset(body + DLQ_DEEPEST_JSON, ']', DLQ_DEEPEST_JSON);
    assert_null(find(body, 2 * DLQ_DEEPEST_JSON, "a", found));
}

/* Each byte of a sample is replaced by each mark in turn, and the sample is cut at each byte. */
static void what_is_json_is_what_jansson_takes_for_it(void **state) {
    (void)state;
    static const char sample[] =
        "{\"a\": [1, -0.5e+1, {\"b\": \"x\\n\\u0041\"}, [], {}], \"c\": [true, false, null]}";
    static const char marks[] = "{}[]\",:.-+eE01\\ux \t\f";
    for (size_t at = 0; at < strlen(sample); at++) {
        char found[FOUND_SIZE];
        assert_non_null(find(sample, at, "a.b", found));
        for (const char *mark = marks; *mark; mark++) {
            char body[sizeof sample];
            memcpy(body, sample, sizeof sample);
            body[at] = *mark;
            json_t *parsed = json_loads(body, JSON_ALLOW_NUL, NULL);
            if (!parsed != (find(body, strlen(body), "a.b", found) != NULL))
                fail_msg("%s", body);
            json_decref(parsed);
        }
    }
}

static bool equals(bool found_string, const char *found, bool wanted_string, const char *wanted) {
    return dlq_value_equals((dlq_value){found_string, amqp_cstring_bytes(found)},
                            (dlq_value){wanted_string, amqp_cstring_bytes(wanted)});
}

static void numbers_are_equal_only_if_every_digit_is(void **state) {
    (void)state;
    static const char *const same[][2] = {{"1.50", "1.5"}, {"100", "1E+2"},  {"0.015", "15e-3"},
                                          {"-0", "0.00"},  {"-42.0", "-42"}, {"1e400", "10e399"}};
    static const char *const different[][2] = {{"9007199254740993", "9007199254740992"},
                                               {"18446744073709551617", "1"},
                                               {"0.1", "0.10000000000000000001"},
                                               {"1e400", "1e401"},
                                               {"1e18446744073709551616", "1"},
                                               {"10", "1"},
                                               {"-1", "1"},
                                               {"0", "0.01"},
                                               {"7", "007"},
                                               {"42", "42x"},
                                               {"1", "true"},
                                               {"0", "null"}};
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; i < sizeof same / sizeof *same; i++)
            assert_true(equals(false, same[i][side], false, same[i][1 - side]));
        for (size_t i = 0; i < sizeof different / sizeof *different; i++)
            assert_false(equals(false, different[i][side], false, different[i][1 - side]));
    }
    assert_true(equals(true, "42", false, "42"));
    assert_false(equals(true, "42.0", false, "42"));
    assert_false(equals(false, "42", true, "42"));
    assert_false(equals(false, "null", true, "null"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_path_finds_its_values_however_they_are_written),
        cmocka_unit_test(a_body_that_can_be_read_in_two_ways_or_in_none_is_in_doubt),
        cmocka_unit_test(nesting_has_a_limit),
        cmocka_unit_test(what_is_json_is_what_jansson_takes_for_it),
        cmocka_unit_test(numbers_are_equal_only_if_every_digit_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
