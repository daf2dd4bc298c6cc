/* The ready event callbacks: one line for each event, as text or as JSON. */
#include "base/clock.h"
#include "base/text.h"
#include "message/moment.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void write_escaped(FILE *line, amqp_bytes_t text, bool json) {
    for (size_t at = 0; at < text.len;) {
        unsigned char *bytes = (unsigned char *)text.bytes + at;
        uint32_t c = 0;
        size_t length = rmqr_text_decode((amqp_bytes_t){text.len - at, bytes}, &c);
        const bool valid = length > 0 || *bytes == 0; /* a NUL has an escape */
        length = length > 0 ? length : 1;
        if (json && (*bytes == '"' || *bytes == '\\'))
            (void)fputc('\\', line);
        if (valid && !rmqr_is_control(c))
            (void)fwrite(bytes, 1, length, line);
        else if (*bytes == '\n' || *bytes == '\r' || *bytes == '\t')
            (void)fprintf(line, "\\%c", *bytes == '\n' ? 'n' : *bytes == '\r' ? 'r' : 't');
        else if (json)
            (void)fprintf(line, "\\u%04X", valid ? c : 0xfffdU);
        else
            for (size_t i = 0; i < length; i++)
                (void)fprintf(line, "\\x%02x", bytes[i]);
        at += length;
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
    char time[RMQR_MOMENT_SIZE];
    rmqr_moment_write(time, rmqr_unix_ms());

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
