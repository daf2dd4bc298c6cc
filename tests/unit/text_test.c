#include "base/error.h"
#include "base/text.h"
#include "harness/arbitrary.h"
#include "support/test.h"

#include <locale.h>
#include <stdlib.h>
#include <wctype.h>

#define BAD "\xef\xbf\xbd"

static const char *valid(size_t size, const char *text) {
    static char out[64];
    rmqr_text_valid(out, size, amqp_cstring_bytes(text));
    return out;
}

static void invalid_bytes_become_replacement_characters(void **state) {
    (void)state;
    assert_string_equal(valid(64, "é € \xf0\x9f\x93\xa6\n"), "é € \xf0\x9f\x93\xa6\n");
    assert_string_equal(valid(64, "caf\xe9!"), "caf" BAD "!");
    assert_string_equal(valid(64, "\xc0\xaf"), BAD BAD);                 /* overlong */
    assert_string_equal(valid(64, "\xed\xa0\x80"), BAD BAD BAD);         /* a surrogate */
    assert_string_equal(valid(64, "\xf4\x90\x80\x80"), BAD BAD BAD BAD); /* beyond Unicode */
    assert_string_equal(valid(64, "\xe2\x82"), BAD BAD);
    char out[16];
    rmqr_text_valid(out, sizeof out, (amqp_bytes_t){3, "a\0b"});
    assert_string_equal(out, "a" BAD "b");
    rmqr_text_valid(out, sizeof out, amqp_empty_bytes);
    assert_string_equal(out, "");
}

static void only_text_that_does_not_fit_is_cut_and_at_a_character(void **state) {
    (void)state;
    assert_string_equal(valid(12, "12345678901"), "12345678901");
    assert_string_equal(valid(12, "123456789012"), "123" RMQR_CUT_MARK);
    assert_string_equal(valid(12, "éééééé"), "é" RMQR_CUT_MARK);
}

static void a_line_cannot_drive_a_terminal_or_forge_a_log_entry(void **state) {
    (void)state;
    const unsigned char override[] = {'a', 0xe2, 0x80, 0xae, 'b'};
    char out[64];
    rmqr_text_line(out, sizeof out, amqp_cstring_bytes("a\r\nb\x1b[2J\x7f\xc2\x9b!"));
    assert_string_equal(out, "a  b [2J  !");
    rmqr_text_line(out, sizeof out, (amqp_bytes_t){sizeof override, (void *) override});
    assert_string_equal(out, "a b");
}

static void any_bytes_make_a_line_that_the_c_library_can_read(void **state) {
    (void)state;
    assert_non_null(setlocale(LC_CTYPE, "C.UTF-8"));
    amqp_pool_t pool;
    init_amqp_pool(&pool, 4096);
    for (int round = 0; round < 20000; round++) {
        size_t size = (size_t)any_between(sizeof RMQR_CUT_MARK, 99);
        char out[100], again[100];
        wchar_t wide[100];
        out[size] = '#';
        rmqr_text_line(out, size, any_bytes(&pool, 60));
        assert_int_equal(out[size], '#');
        size_t characters = mbstowcs(wide, out, 100);
        assert_in_range(characters, 0, size - 1);
        for (size_t i = 0; i < characters; i++)
            assert_false(iswcntrl((wint_t)wide[i]));
        rmqr_text_line(again, size, amqp_cstring_bytes(out));
        assert_string_equal(again, out);
    }
    empty_amqp_pool(&pool);
}

static void an_error_can_quote_itself_and_stays_one_line(void **state) {
    (void)state;
    rmqr_error error;
    rmqr_error_set(&error, RMQR_E_TLS, "the\ncause");
    assert_int_equal(rmqr_error_set(&error, RMQR_E_BUSY, "context: %s", error.text), RMQR_E_BUSY);
    assert_string_equal(error.text, "context: the cause");
    rmqr_error_set(&error, RMQR_E_BUSY, "%5000s", "long");
    assert_string_equal(error.text + sizeof error.text - sizeof RMQR_CUT_MARK, RMQR_CUT_MARK);
    assert_int_equal(rmqr_error_no_memory(NULL), RMQR_E_NO_MEMORY);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(invalid_bytes_become_replacement_characters),
        cmocka_unit_test(only_text_that_does_not_fit_is_cut_and_at_a_character),
        cmocka_unit_test(a_line_cannot_drive_a_terminal_or_forge_a_log_entry),
        cmocka_unit_test(any_bytes_make_a_line_that_the_c_library_can_read),
        cmocka_unit_test(an_error_can_quote_itself_and_stays_one_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
