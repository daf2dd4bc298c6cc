#include "base/text.h"

#include <stdio.h>

size_t rmqr_text_decode(amqp_bytes_t text, uint32_t *character) {
    const unsigned char *at = text.bytes;
    static const uint32_t smallest[] = {0, 1, 0x80, 0x800, 0x10000};
    size_t length = at[0] < 0x80 ? 1 : at[0] < 0xc0 ? 0 : at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4;
    if (length == 0 || length > text.len || at[0] > 0xf4)
        return 0;
    uint32_t value = length == 1 ? at[0] : at[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        value = value << 6 | (at[i] & 0x3fU);
    }
    *character = value;
    bool surrogate = value >= 0xd800 && value <= 0xdfff;
    return value < smallest[length] || value > 0x10ffff || surrogate ? 0 : length;
}

bool rmqr_is_control(uint32_t c) {
    return c < 0x20 || (c >= 0x7f && c <= 0x9f) || (c >= 0x2028 && c <= 0x202e) ||
           (c >= 0x2066 && c <= 0x2069);
}

static bool is_plain(const unsigned char *bytes, size_t length) {
    bool plain = true;
    for (size_t i = 0; i < length; i++)
        plain &= bytes[i] >= ' ' && bytes[i] <= '~';
    return plain;
}

static void clean(char *out, size_t size, amqp_bytes_t source, bool one_line) {
    unsigned char *bytes = source.bytes;
    if (source.len > 0 && source.len < size && is_plain(bytes, source.len)) {
        *(char *)mempcpy(out, bytes, source.len) = '\0';
        return;
    }
    size_t used = 0;
    size_t room_for_mark = 0;
    for (size_t at = 0; at < source.len;) {
        uint32_t character = 0;
        size_t length = rmqr_text_decode((amqp_bytes_t){source.len - at, bytes + at}, &character);
        const void *piece = bytes + at;
        at += length ? length : 1;
        if (length == 0) {
            piece = "\xef\xbf\xbd";
            length = 3;
        } else if (one_line && rmqr_is_control(character)) {
            piece = " ";
            length = 1;
        }
        if (used + length >= size) {
            memcpy(out + room_for_mark, RMQR_CUT_MARK, sizeof RMQR_CUT_MARK);
            return;
        }
        memcpy(out + used, piece, length);
        used += length;
        if (used + sizeof RMQR_CUT_MARK <= size)
            room_for_mark = used;
    }
    out[used] = '\0';
}

void rmqr_text_valid(char *out, size_t size, amqp_bytes_t source) {
    clean(out, size, source, false);
}

void rmqr_text_line(char *out, size_t size, amqp_bytes_t source) { clean(out, size, source, true); }

void rmqr_text_vformat(char *out, size_t size, const char *format, va_list arguments) {
    /* Longer than any line, so that the cut is made, and marked, at a whole character. */
    char raw[2 * 4096];
    raw[0] = '\0';
    (void)vsnprintf(raw, sizeof raw, format, arguments);
    rmqr_text_line(out, size, amqp_cstring_bytes(raw));
}

void rmqr_text_format(char *out, size_t size, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    rmqr_text_vformat(out, size, format, arguments);
    va_end(arguments);
}
