/* Any bytes as text for a terminal, or for JSON. */
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>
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

/* How many of the bytes fit in `*columns`, which becomes the columns that they take. */
static size_t fit(amqp_bytes_t bytes, size_t *columns) {
    size_t used = 0;
    size_t at = 0;
    while (at < bytes.len) {
        character c = character_at(bytes, at);
        size_t width = glyph_of(c).columns;
        if (width > *columns - used)
            break;
        used += width;
        at += c.length;
    }
    *columns = used;
    return at;
}

size_t cli_columns(const char *safe_text) {
    size_t columns = SIZE_MAX;
    fit(amqp_cstring_bytes(safe_text), &columns);
    return columns;
}

char *cli_safe_text(amqp_bytes_t bytes, size_t max_columns) {
    bool cut = max_columns > 0 && fit(bytes, &(size_t){max_columns}) < bytes.len;
    if (cut)
        bytes.len = fit(bytes, &(size_t){max_columns > 3 ? max_columns - 3 : 0});
    char *text = NULL;
    size_t length = 0;
    FILE *stream = cli_must(open_memstream(&text, &length));
    cli_print_safe(stream, bytes);
    fputs(cut ? "..." : "", stream);
    fclose(stream);
    return cli_must(text);
}

json_t *cli_json_string(amqp_bytes_t bytes) {
    json_t *exact = json_stringn(bytes.len ? bytes.bytes : "", bytes.len);
    if (exact)
        return exact;
    char *text = cli_must(calloc(bytes.len + 1, 3));
    char *end = text;
    for (size_t at = 0; at < bytes.len;) {
        character c = character_at(bytes, at);
        end = is_valid(c) ? mempcpy(end, c.bytes, c.length) : stpcpy(end, "\xef\xbf\xbd");
        at += c.length;
    }
    json_t *mended = json_stringn(text, (size_t)(end - text));
    free(text);
    return mended;
}

json_t *cli_json_text(const char *text) {
    return text ? cli_json_string(amqp_cstring_bytes(text)) : json_null();
}

void cli_print_json(FILE *stream, json_t *value) {
    char *dump = cli_must(json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY));
    json_decref(value);
    amqp_bytes_t json = amqp_cstring_bytes(dump);
    char *line = NULL;
    size_t length = 0;
    FILE *buffer = cli_must(open_memstream(&line, &length));
    /* jansson escapes only the ASCII controls, or else every accent. */
    size_t copied = 0;
    for (size_t at = 0; at < json.len;) {
        character c = character_at(json, at);
        if (is_valid(c) && c.code <= 0xffff && !is_safe(c)) {
            fwrite(dump + copied, 1, at - copied, buffer);
            fprintf(buffer, "\\u%04X", (unsigned)c.code);
            copied = at + c.length;
        }
        at += c.length;
    }
    fprintf(buffer, "%s\n", dump + copied);
    bool complete = !ferror(buffer);
    fclose(buffer);
    fwrite(cli_must(complete ? line : NULL), 1, length, stream);
    free(line);
    free(dump);
}
