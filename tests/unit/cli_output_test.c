#include "cli/output/output.h"
#include "cli/output/table.h"
#include "support/test.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define BYTES(literal) ((amqp_bytes_t){sizeof(literal) - 1, literal})

static void assert_shown(amqp_bytes_t bytes, size_t max_columns, const char *expected) {
    char *text = cli_safe_text(bytes, max_columns);
    assert_string_equal(text, expected);
    free(text);
}

static void what_could_drive_a_terminal_is_escaped(void **state) {
    (void)state;
    assert_shown(BYTES("café 注文"), 0, "café 注文");
    assert_shown(BYTES("\0\t\r\n\x1b\x7f"), 0, "\\x00\\t\\r\\n\\x1b\\x7f");
    assert_shown(BYTES("\xc2\x9b\xff\xed\xa0\x80\xc3"), 0, "\\xc2\\x9b\\xff\\xed\\xa0\\x80\\xc3");
    char right_to_left_override[] = {'\xe2', '\x80', '\xae'};
    assert_shown((amqp_bytes_t){3, right_to_left_override}, 0, "\\xe2\\x80\\xae");
}

static void text_is_cut_by_columns_between_characters(void **state) {
    (void)state;
    assert_shown(BYTES("注文注文"), 8, "注文注文");
    assert_shown(BYTES("注文注文"), 6, "注...");
    assert_shown(BYTES("a\x1b\x1b"), 7, "a...");
}

static void any_bytes_make_a_json_string(void **state) {
    (void)state;
    json_t *string = cli_json_string(BYTES("é\0\xf4\x90\x80\x80\xc0"));
    assert_int_equal(json_string_length(string), 3 + 5 * 3);
    assert_memory_equal(json_string_value(string), "é\0\xef\xbf\xbd", 6);
    json_decref(string);
}

static void a_table_stays_aligned_across_wide_characters_and_batches(void **state) {
    (void)state;
    static const cli_column columns[] = {
        {.title = "Q"}, {.title = "N", .right = true}, {.title = "WHY"}};
    fflush(stdout);
    int real = dup(STDOUT_FILENO);
    int file = memfd_create("table", 0);
    dup2(file, STDOUT_FILENO);
    cli_table *table = cli_table_new(columns, 3);
    for (int row = 0; row < 2500; row++) {
        cli_table_format(table, "%s", row ? "a" : "注文");
        cli_table_format(table, "%d", row ? 7 : 100);
        cli_table_format(table, "%s", row ? "" : "\n");
    }
    cli_table_finish(table);
    fflush(stdout);
    dup2(real, STDOUT_FILENO);
    close(real);

    static const char head[] = "Q       N  WHY\n注文  100  \\n\n";
    static const char row[] = "a       7\n";
    static char text[32768];
    assert_int_equal(pread(file, text, sizeof text, 0), sizeof head - 1 + 2499 * (sizeof row - 1));
    close(file);
    assert_memory_equal(text, head, sizeof head - 1);
    assert_string_equal(text + sizeof head - 1 + 2498 * (sizeof row - 1), row);
}

int main(void) {
    cli_output_init();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_could_drive_a_terminal_is_escaped),
        cmocka_unit_test(text_is_cut_by_columns_between_characters),
        cmocka_unit_test(any_bytes_make_a_json_string),
        cmocka_unit_test(a_table_stays_aligned_across_wide_characters_and_batches),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
