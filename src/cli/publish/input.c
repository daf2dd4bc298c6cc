#include "cli/publish/input.h"

#include "cli/output/output.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define READ_SIZE 65536
#define UTF8_MARK "\xef\xbb\xbf"

/* What a line may have beside its body: that mark, and a carriage return. */
#define LINE_EXTRAS 4

static input_result refuse(publish_input *input, const char *problem) {
    snprintf(input->problem, sizeof input->problem, "%s", problem);
    return INPUT_BAD;
}

static input_result refuse_size(publish_input *input) {
    snprintf(input->problem, sizeof input->problem,
             "it is larger than %zu MiB; if the broker takes more, raise --max-size",
             input->max_size >> 20);
    return INPUT_BAD;
}

static void make_room(publish_input *input) {
    if (input->start > 0) {
        memmove(input->buffer, input->buffer + input->start, input->end - input->start);
        input->searched -= input->start;
        input->end -= input->start;
        input->start = 0;
    }
    if (input->capacity - input->end < READ_SIZE) {
        input->capacity = 2 * input->end + READ_SIZE;
        input->buffer = cli_must(realloc(input->buffer, input->capacity));
    }
}

static input_result read_more(publish_input *input, int wait_ms) {
    if (input->end - input->start > input->max_size + LINE_EXTRAS)
        return refuse_size(input);
    if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, wait_ms) <= 0)
        return INPUT_WAITING;
    make_room(input);
    ssize_t got = read(STDIN_FILENO, input->buffer + input->end, READ_SIZE);
    if (got < 0 && errno != EINTR && errno != EAGAIN) {
        snprintf(input->problem, sizeof input->problem, "cannot read standard input: %s",
                 strerror(errno));
        return INPUT_BAD;
    }
    if (got > 0)
        input->end += (size_t)got;
    input->at_end = got == 0;
    return INPUT_WAITING;
}

static bool starts_with(amqp_bytes_t text, const char *start) {
    return text.len >= strlen(start) && memcmp(text.bytes, start, strlen(start)) == 0;
}

static bool is_blank(amqp_bytes_t line) {
    const char *text = line.bytes;
    size_t length = 0;
    while (length < line.len && (text[length] == ' ' || text[length] == '\t'))
        length++;
    return length == line.len;
}

/* The mark may start any line, since files are joined with cat. */
static amqp_bytes_t trim(amqp_bytes_t line) {
    if (starts_with(line, UTF8_MARK))
        line = (amqp_bytes_t){line.len - strlen(UTF8_MARK), (char *)line.bytes + strlen(UTF8_MARK)};
    while (line.len > 0 && ((const char *)line.bytes)[line.len - 1] == '\r')
        line.len--;
    return line;
}

static input_result take_line(publish_input *input, const char *line_feed, amqp_bytes_t *body) {
    char *start = input->buffer + input->start;
    size_t length = (size_t)((line_feed ? line_feed : input->buffer + input->end) - start);
    *body = trim((amqp_bytes_t){length, start});
    if (body->len > input->max_size)
        return refuse_size(input);
    /* Either would be cut in the wrong places, and published without a word. */
    if (memchr(start, '\0', length) || starts_with(*body, "\xff\xfe") ||
        starts_with(*body, "\xfe\xff"))
        return refuse(input, "it is binary or UTF-16, and --lines needs text; for UTF-16, use "
                             "iconv -f UTF-16 -t UTF-8");
    if (input->line == 0 && !line_feed && memchr(body->bytes, '\r', body->len))
        return refuse(input, "the lines end in carriage returns only; use tr '\\r' '\\n'");
    input->start += line_feed ? length + 1 : length;
    input->searched = input->start;
    input->line++;
    return is_blank(*body) ? INPUT_WAITING : INPUT_BODY;
}

static input_result next_line(publish_input *input, int wait_ms, amqp_bytes_t *body) {
    const char *line_feed = NULL;
    if (input->searched < input->end)
        line_feed = memchr(input->buffer + input->searched, '\n', input->end - input->searched);
    if (line_feed || (input->at_end && input->start < input->end))
        return take_line(input, line_feed, body);
    input->searched = input->end;
    return input->at_end ? INPUT_END : read_more(input, wait_ms);
}

input_result publish_input_next(publish_input *input, int wait_ms, amqp_bytes_t *body) {
    if (input->by_lines)
        return next_line(input, wait_ms, body);
    if (!input->at_end)
        return read_more(input, wait_ms);
    if (input->line > 0)
        return INPUT_END;
    if (input->end > input->max_size)
        return refuse_size(input);
    *body = (amqp_bytes_t){input->end, input->buffer};
    input->start = input->end;
    input->line = 1;
    return INPUT_BODY;
}

bool publish_input_has_more(const publish_input *input) {
    return !input->at_end || input->start < input->end;
}

void publish_input_release(publish_input *input) { free(input->buffer); }
