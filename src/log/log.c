/* The ready event callbacks: one line for each event, as text or as JSON. */
#include "base/clock.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* A character, or one byte that is not UTF-8. */
typedef struct {
    const unsigned char *bytes;
    size_t length;
    bool valid;
    bool safe; /* it cannot end the line or drive a terminal */
} log_character;

static bool survives(void (*clean)(char *, size_t, amqp_bytes_t), amqp_bytes_t bytes) {
    char cleaned[32];
    clean(cleaned, sizeof cleaned, bytes);
    return rmqr_bytes_equal(amqp_cstring_bytes(cleaned), bytes);
}

static log_character log_character_at(amqp_bytes_t text, size_t at) {
    unsigned char *bytes = (unsigned char *)text.bytes + at;
    if (*bytes < 0x80)
        return (log_character){bytes, 1, true, *bytes >= ' ' && *bytes != 0x7f};
    amqp_bytes_t whole = {*bytes < 0xe0 ? 2 : *bytes < 0xf0 ? 3 : 4, bytes};
    if (whole.len > text.len - at || !survives(rmqr_text_valid, whole))
        return (log_character){bytes, 1, false, false};
    return (log_character){bytes, whole.len, true, survives(rmqr_text_line, whole)};
}

static void escape_for_json(FILE *line, log_character c) {
    unsigned code = c.length == 1 ? c.bytes[0] : c.bytes[0] & (0x7fU >> c.length);
    for (size_t i = 1; i < c.length; i++)
        code = code << 6 | (c.bytes[i] & 0x3fU);
    (void)fprintf(line, "\\u%04X", c.valid ? code : 0xfffdU);
}

static void write_escaped(FILE *line, amqp_bytes_t text, bool json) {
    for (size_t at = 0; at < text.len;) {
        log_character c = log_character_at(text, at);
        at += c.length;
        if (json && (*c.bytes == '"' || *c.bytes == '\\'))
            (void)fputc('\\', line);
        if (c.safe)
            (void)fwrite(c.bytes, 1, c.length, line);
        else if (*c.bytes == '\n' || *c.bytes == '\r' || *c.bytes == '\t')
            (void)fprintf(line, "\\%c", *c.bytes == '\n' ? 'n' : *c.bytes == '\r' ? 'r' : 't');
        else if (json)
            escape_for_json(line, c);
        else
            for (size_t i = 0; i < c.length; i++)
                (void)fprintf(line, "\\x%02x", c.bytes[i]);
    }
}

/* Nothing if the text is empty. */
static void write_between(FILE *line, const char *before, amqp_bytes_t text, const char *after) {
    if (text.len == 0)
        return;
    (void)fputs(before, line);
    write_escaped(line, text, false);
    (void)fputs(after, line);
}

static amqp_bytes_t bytes_or_empty(const char *text) {
    return text ? amqp_cstring_bytes(text) : amqp_empty_bytes;
}

static amqp_bytes_t logged_id(const rmqr_message *message) {
    const amqp_basic_properties_t *properties = message ? rmqr_message_properties(message) : NULL;
    return properties && properties->_flags & AMQP_BASIC_MESSAGE_ID_FLAG ? properties->message_id
                                                                         : amqp_empty_bytes;
}

static void write_text_line(FILE *line, const char *time, const rmqr_event *event) {
    (void)fputs(time, line);
    write_between(line, " ", bytes_or_empty(event->name), "");
    write_between(line, " [", bytes_or_empty(event->queue), "]");
    /* The text about a copy has the id already, and in the same form. */
    write_between(line, " (", logged_id(event->target ? NULL : event->message), ")");
    write_between(line, " ", bytes_or_empty(event->text), "");
}

static void write_member(FILE *line, const char *key, amqp_bytes_t text) {
    (void)fprintf(line, ",\"%s\":\"", key);
    write_escaped(line, text, true);
    (void)fputc('"', line);
}

static void write_optional_member(FILE *line, const char *key, const char *text) {
    if (text)
        write_member(line, key, amqp_cstring_bytes(text));
}

static void write_json_line(FILE *line, const char *time, const rmqr_event *event) {
    (void)fprintf(line, "{\"time\":\"%s\"", time);
    write_optional_member(line, "event", event->name);
    write_optional_member(line, "queue", event->queue);
    write_optional_member(line, "text", event->text);
    if (logged_id(event->message).len)
        write_member(line, "message_id", logged_id(event->message));
    if (event->message)
        (void)fprintf(line, ",\"attempt\":%d", rmqr_message_attempt(event->message));
    write_optional_member(line, "target", event->target);
    write_optional_member(line, "id", event->failure_id);
    write_optional_member(line, "class", event->failure_class);
    if (event->code)
        (void)fprintf(line, ",\"code\":%d", event->code);
    if (event->code && event->message)
        write_optional_member(line, "reason", rmqr_message_reason(event->message));
    if (event->delay_ms)
        (void)fprintf(line, ",\"delay_ms\":%" PRId64, event->delay_ms);
    (void)fputc('}', line);
}

static void log_line(const rmqr_event *event, FILE *file,
                     void (*compose)(FILE *, const char *, const rmqr_event *)) {
    int64_t now_ms = rmqr_unix_ms();
    struct tm parts;
    char time[48];
    size_t used = strftime(time, sizeof time, "%FT%T", gmtime_r(&(time_t){now_ms / 1000}, &parts));
    (void)snprintf(time + used, sizeof time - used, ".%03dZ", (int)(now_ms % 1000));

    /* Composed in memory, so that processes which share the file do not mix their lines. */
    char *text = NULL;
    size_t length = 0;
    FILE *line = open_memstream(&text, &length);
    if (!line)
        return;
    compose(line, time, event);
    bool whole = fputc('\n', line) != EOF && !ferror(line);
    if (fclose(line) == 0 && whole && text) {
        flockfile(file);
        (void)fwrite(text, 1, length, file);
        (void)fflush(file);
        funlockfile(file);
    }
    free(text);
}

void rmqr_log_text(const rmqr_event *event, void *file) {
    log_line(event, file ? file : stderr, write_text_line);
}

void rmqr_log_json(const rmqr_event *event, void *file) {
    log_line(event, file ? file : stderr, write_json_line);
}
