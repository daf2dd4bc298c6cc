/* Turning bytes from anywhere into text that a header or a log can hold. */
#ifndef RMQR_BASE_TEXT_H
#define RMQR_BASE_TEXT_H

#include "rmqretry.h"

#include <stdarg.h>
#include <string.h>

#define RMQR_CUT_MARK "...[cut]"

/*
 * Writes `source` to `out` as valid UTF-8 with a NUL. Invalid bytes and NULs become U+FFFD. Text
 * that does not fit is cut at a character and ends in RMQR_CUT_MARK, which `size` must exceed.
 */
void rmqr_text_valid(char *out, size_t size, amqp_bytes_t source);

/* The same, and control characters become spaces, so that it is one harmless line. */
void rmqr_text_line(char *out, size_t size, amqp_bytes_t source);

/* The length of the UTF-8 character that starts `text`, or 0 for a NUL or an invalid one. */
size_t rmqr_text_decode(amqp_bytes_t text, uint32_t *character);
/* What can end a line, drive a terminal or reverse the text after it. */
bool rmqr_is_control(uint32_t character);

/* Formats a line as rmqr_text_line would write it, of at most 4,096 bytes. The arguments may point
 * into `out`. */
void rmqr_text_vformat(char *out, size_t size, const char *format, va_list arguments)
    __attribute__((format(printf, 3, 0)));
void rmqr_text_format(char *out, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static inline bool rmqr_bytes_equal(amqp_bytes_t a, amqp_bytes_t b) {
    return a.len == b.len && (a.len == 0 || memcmp(a.bytes, b.bytes, a.len) == 0);
}

static inline bool rmqr_bytes_are(amqp_bytes_t bytes, const char *text) {
    return bytes.len == strlen(text) &&
           (bytes.len == 0 || memcmp(bytes.bytes, text, bytes.len) == 0);
}

static inline bool rmqr_bytes_start(amqp_bytes_t bytes, const char *prefix) {
    return bytes.len >= strlen(prefix) &&
           rmqr_bytes_are((amqp_bytes_t){strlen(prefix), bytes.bytes}, prefix);
}

/* The two arguments that "%.*s" takes. */
#define RMQR_BYTES_ARGS(value) (int)(value).len, ((value).len ? (const char *)(value).bytes : "")

#endif
