/* The ready event callbacks. The tests of `rmqretry run` cover events about a message. */
#include "harness/command.h"
#include "rmqretry.h"
#include "support/test.h"

#include <stdio.h>
#include <string.h>

#define HOSTILE "a\"\\\n\x1b[2J\xc2\x9b\xe2\x80\xa8\xff\xe2\x80 é😀 %s"

static struct {
    int writes;
    char text[1024];
} written;

static ssize_t record(void *cookie, const char *bytes, size_t size) {
    (void)cookie;
    if (size == 0) /* musl's flush */
        return 0;
    written.writes++;
    snprintf(written.text, sizeof written.text, "%.*s", (int)size, bytes);
    return (ssize_t)size;
}

static void log_with(rmqr_event_callback callback, int buffering) {
    FILE *file = fopencookie(NULL, "w", (cookie_io_functions_t){.write = record});
    setvbuf(file, NULL, buffering, 0);
    written.writes = 0;
    callback(
        &(rmqr_event){
            .name = "retried", .queue = "or\tders", .text = HOSTILE, .code = -3, .delay_ms = 1200},
        file);
    assert_int_equal(written.writes, 1);
    fclose(file);
}

static void text_is_one_harmless_line_in_one_write(void **state) {
    (void)state;
    log_with(rmqr_log_text, _IOFBF);
    log_with(rmqr_log_text, _IONBF);
    assert_string_equal(written.text + strlen("2026-01-02T03:04:05.678"),
                        "Z retried [or\\tders] a\"\\\\n\\x1b[2J\\xc2\\x9b\\xe2\\x80\\xa8\\xff\\xe2"
                        "\\x80 é😀 %s\n");
}

static void json_parses_to_the_same_text(void **state) {
    (void)state;
    log_with(rmqr_log_json, _IONBF);
    assert_contains(written.text, "\\u001B[2J\\u009B\\u2028");
    json_t *lines = parse_json_lines(written.text);
    const char *time = "", *event = "", *queue = "", *text = "";
    int code = 0, delay_ms = 0;
    assert_int_equal(json_unpack(lines, "[{ss ss ss ss si si!}!]", "time", &time, "event", &event,
                                 "queue", &queue, "text", &text, "code", &code, "delay_ms",
                                 &delay_ms),
                     0);
    assert_string_equal(queue, "or\tders");
    assert_string_equal(text, "a\"\\\n\x1b[2J\xc2\x9b\xe2\x80\xa8\uFFFD\uFFFD\uFFFD é😀 %s");
    assert_true(code == -3 && delay_ms == 1200);
    json_decref(lines);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_is_one_harmless_line_in_one_write),
        cmocka_unit_test(json_parses_to_the_same_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
