#include "message/story.h"

#include "base/text.h"
#include "message/headers.h"
#include "message/moment.h"
#include "message/wire.h"

#include <stdlib.h>

enum { NUMBER, TIME, CODE, PROCESS, REASON, FIELD_COUNT };

/* Takes the text up to the separator off `rest`, or all of it if there is none. */
static amqp_bytes_t take_until(amqp_bytes_t *rest, char separator) {
    char *start = rest->bytes;
    const char *end = rest->len > 0 ? memchr(start, separator, rest->len) : NULL;
    amqp_bytes_t taken = {end ? (size_t)(end - start) : rest->len, start};
    *rest =
        end ? (amqp_bytes_t){rest->len - taken.len - 1, start + taken.len + 1} : amqp_empty_bytes;
    return taken;
}

/* The last whole lines that fit in `room` bytes. */
static amqp_bytes_t newest(amqp_bytes_t lines, size_t room) {
    if (lines.len <= room)
        return lines;
    amqp_bytes_t rest = {room + 1, (char *)lines.bytes + lines.len - room - 1};
    take_until(&rest, '\n');
    return rest;
}

void rmqr_story_append(rmqr_story *story, amqp_bytes_t lines) {
    lines = newest(lines, sizeof story->text);
    /* An unfinished line would run into the next. */
    while (lines.len > 0 && ((const char *)lines.bytes)[lines.len - 1] != '\n')
        lines.len--;
    if (lines.len == 0)
        return;
    amqp_bytes_t kept = newest(rmqr_story_text(story), sizeof story->text - lines.len);
    if (kept.len > 0 && kept.len < story->length)
        memmove(story->text, kept.bytes, kept.len);
    memcpy(story->text + kept.len, lines.bytes, lines.len);
    story->length = kept.len + lines.len;
}

/* Every failure takes this path, and snprintf would double the cost of its story. */
static char *put_number(char *end, int number) {
    char digits[10];
    size_t count = 0;
    for (long long rest = llabs(number); count == 0 || rest > 0; rest /= 10)
        digits[count++] = (char)('0' + rest % 10);
    if (number < 0)
        *end++ = '-';
    while (count > 0)
        *end++ = digits[--count];
    *end = '\t';
    return end + 1;
}

static char *put_text(char *end, const char *text, size_t size, char separator) {
    size_t length = strcspn(text, "\t\n");
    if (length < size && !text[length]) {
        memcpy(end, text, length);
    } else {
        rmqr_text_line(end, size, amqp_cstring_bytes(text));
        length = strlen(end);
    }
    end[length] = separator;
    return end + length + 1;
}

void rmqr_story_add(rmqr_story *story, const rmqr_story_line *line) {
    const rmqr_attempt *sizes = NULL;
    char text[sizeof *sizes + 64];
    char *end = put_number(text, line->attempt);
    end = put_text(end, line->failed_at, RMQR_MOMENT_SIZE, '\t');
    end = put_number(end, line->code);
    end = put_text(end, line->failed_by, sizeof sizes->failed_by, '\t');
    end = put_text(end, line->reason, sizeof sizes->reason, '\n');
    rmqr_story_append(story, (amqp_bytes_t){(size_t)(end - text), text});
}

static bool read_number(amqp_bytes_t text, int *number) {
    amqp_field_value_t value = rmqr_bytes_field(text);
    return rmqr_field_int(&value, number);
}

/* Any further fields are a later release's. */
static bool read_line(amqp_bytes_t line, rmqr_attempt *attempt) {
    amqp_bytes_t fields[FIELD_COUNT];
    for (int i = 0; i < FIELD_COUNT; i++)
        fields[i] = take_until(&line, '\t');
    attempt->failed_at_ms = rmqr_moment_read(fields[TIME]);
    rmqr_text_line(attempt->failed_by, sizeof attempt->failed_by, fields[PROCESS]);
    rmqr_text_line(attempt->reason, sizeof attempt->reason, fields[REASON]);
    return read_number(fields[NUMBER], &attempt->number) &&
           read_number(fields[CODE], &attempt->code);
}

size_t rmqr_history_read(const amqp_basic_properties_t *properties, rmqr_attempt *attempts,
                         size_t capacity) {
    rmqr_headers ours;
    rmqr_headers_read(&ours, properties);
    amqp_bytes_t lines = amqp_empty_bytes;
    rmqr_field_text(&ours.values[RMQR_H_HISTORY], &lines);
    lines = newest(lines, RMQR_STORY_SIZE);
    size_t count = 0;
    for (rmqr_attempt attempt; lines.len > 0 && capacity > 0;) {
        if (!read_line(take_until(&lines, '\n'), &attempt))
            continue;
        if (count == capacity)
            memmove(attempts, attempts + 1, --count * sizeof *attempts);
        attempts[count++] = attempt;
    }
    return count;
}
