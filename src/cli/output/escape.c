/* Any bytes as text for a terminal, or for JSON. */
#include "cli/output/buffer.h"

#include <wchar.h>
#include <wctype.h>

typedef struct {
    const char *bytes;
    size_t length;
    wchar_t code; /* negative for a byte that is not UTF-8 */
} character;

static character character_at(amqp_bytes_t text, size_t at) {
    const char *bytes = (const char *)text.bytes + at;
    if ((unsigned char)*bytes < 0x80)
        return (character){bytes, 1, (unsigned char)*bytes};
    wchar_t code = 0;
    size_t length = mbrtowc(&code, bytes, text.len - at, &(mbstate_t){0});
    return length > 4 || code > 0x10ffff ? (character){bytes, 1, (wchar_t)-1}
                                         : (character){bytes, length, code};
}

static bool is_valid(character c) { return c.code != (wchar_t)-1; }

static bool is_safe(character c) {
    /* These count as printable, yet reverse the text after them. */
    bool reorders =
        (c.code >= 0x202a && c.code <= 0x202e) || (c.code >= 0x2066 && c.code <= 0x2069);
    return is_valid(c) && iswprint((wint_t)c.code) && !reorders;
}

typedef struct {
    char text[sizeof "\\xf0\\x90\\x80\\x80"];
    size_t columns;
} glyph;

static glyph glyph_of(character c) {
    glyph out = {0};
    if (is_safe(c)) {
        memcpy(out.text, c.bytes, c.length);
        out.columns = (size_t)wcwidth(c.code);
    } else if (c.code == '\n' || c.code == '\r' || c.code == '\t') {
        out = (glyph){{'\\', (char)(c.code == '\n' ? 'n' : c.code == '\r' ? 'r' : 't')}, 2};
    } else {
        for (size_t i = 0; i < c.length; i++)
            out.columns += (size_t)snprintf(out.text + out.columns, sizeof out.text - out.columns,
                                            "\\x%02x", (unsigned char)c.bytes[i]);
    }
    return out;
}

char *cli_safe_text(amqp_bytes_t bytes, size_t max_columns) {
    cli_buffer text = {0};
    size_t columns = 0;
    size_t cut_length = 0; /* of what leaves room for the dots */
    cli_buffer_add(&text, "", 0);
    for (size_t at = 0; at < bytes.len;) {
        character c = character_at(bytes, at);
        glyph shown = glyph_of(c);
        columns += shown.columns;
        if (max_columns > 0 && columns > max_columns) {
            text.length = cut_length;
            cli_buffer_add(&text, "...", 3);
            break;
        }
        cli_buffer_add(&text, shown.text, strlen(shown.text));
        if (columns + 3 <= max_columns)
            cut_length = text.length;
        at += c.length;
    }
    return text.bytes;
}

static void print_safe(FILE *stream, amqp_bytes_t bytes, bool keep_layout) {
    for (size_t at = 0; at < bytes.len;) {
        character c = character_at(bytes, at);
        if (keep_layout && (c.code == '\n' || c.code == '\t'))
            fputc(*c.bytes, stream);
        else
            fputs(glyph_of(c).text, stream);
        at += c.length;
    }
}

void cli_print_safe(FILE *stream, amqp_bytes_t bytes) { print_safe(stream, bytes, false); }

void cli_print_safe_lines(FILE *stream, amqp_bytes_t bytes) { print_safe(stream, bytes, true); }

size_t cli_columns(const char *safe_text) {
    amqp_bytes_t bytes = amqp_cstring_bytes(safe_text);
    size_t columns = 0;
    for (size_t at = 0; at < bytes.len;) {
        character c = character_at(bytes, at);
        columns += (size_t)wcwidth(c.code);
        at += c.length;
    }
    return columns;
}

json_t *cli_json_string(amqp_bytes_t bytes) {
    json_t *exact = json_stringn(bytes.len ? bytes.bytes : "", bytes.len);
    if (exact)
        return exact;
    cli_buffer text = {0};
    for (size_t at = 0; at < bytes.len;) {
        character c = character_at(bytes, at);
        cli_buffer_add(&text, is_valid(c) ? c.bytes : "\xef\xbf\xbd", is_valid(c) ? c.length : 3);
        at += c.length;
    }
    json_t *mended = json_stringn(text.bytes, text.length);
    free(text.bytes);
    return mended;
}

json_t *cli_json_text(const char *text) {
    return text ? cli_json_string(amqp_cstring_bytes(text)) : json_null();
}

/* jansson escapes only the ASCII controls, or else every accent. No piece splits a character. */
static int add_json_piece(const char *piece, size_t length, void *line) {
    size_t copied = 0;
    for (size_t at = 0; at < length;) {
        character c = character_at((amqp_bytes_t){length, (void *)piece}, at);
        if (c.code > '~' && c.code <= 0xffff && !is_safe(c)) {
            char escape[sizeof "\\uFFFF"];
            snprintf(escape, sizeof escape, "\\u%04X", (unsigned)c.code);
            cli_buffer_add(line, piece + copied, at - copied);
            cli_buffer_add(line, escape, strlen(escape));
            copied = at + c.length;
        }
        at += c.length;
    }
    cli_buffer_add(line, piece + copied, length - copied);
    return 0;
}

void cli_print_json(FILE *stream, json_t *value) {
    cli_buffer line = {0};
    int failed = json_dump_callback(value, add_json_piece, &line, JSON_COMPACT | JSON_ENCODE_ANY);
    cli_buffer_add(&line, "\n", 1);
    fwrite(cli_must(failed ? NULL : line.bytes), 1, line.length, stream);
    free(line.bytes);
    json_decref(value);
}
