#include "cli/publish/input.h"

#include "cli/export/format.h"

#include <errno.h>
#include <poll.h>

#define UTF8_MARK "\xef\xbb\xbf"

/* What a line may have beside its body: that mark, and a carriage return. */
#define LINE_EXTRAS 4

static input_result refuse(publish_input *input, const char *problem) {
    dlq_refuse(&input->problem, "%s", problem);
    return INPUT_BAD;
}

static input_result refuse_size(publish_input *input) {
    dlq_refuse(&input->problem,
               "it is larger than %zu MiB; if the broker takes more, raise --max-size",
               input->max_mib);
    return INPUT_BAD;
}

static input_result read_more(publish_input *input, int wait_ms) {
    cli_buffer *buffer = &input->buffer;
    if (input->start > 0) {
        buffer->length -= input->start;
        memmove(buffer->bytes, buffer->bytes + input->start, buffer->length);
        input->start = 0;
    }
    input->searched = buffer->length;
    if (buffer->length > (input->max_mib << 20) + LINE_EXTRAS)
        return refuse_size(input);
    if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, wait_ms) <= 0)
        return INPUT_WAITING;
    ssize_t got = cli_buffer_read(buffer, STDIN_FILENO);
    input->at_end = got == 0;
    if (got >= 0 || errno == EINTR || errno == EAGAIN)
        return INPUT_WAITING;
    dlq_refuse(&input->problem, "cannot read standard input: %s", strerror(errno));
    return INPUT_BAD;
}

static bool starts_with(amqp_bytes_t text, const char *start) {
    return text.len >= strlen(start) && memcmp(text.bytes, start, strlen(start)) == 0;
}

/* The mark may start any line, since files are joined with cat. */
static amqp_bytes_t trim(amqp_bytes_t line) {
    if (starts_with(line, UTF8_MARK))
        line = (amqp_bytes_t){line.len - strlen(UTF8_MARK), (char *)line.bytes + strlen(UTF8_MARK)};
    while (line.len > 0 && ((const char *)line.bytes)[line.len - 1] == '\r')
        line.len--;
    return line;
}

/* Returns why the line would be cut in the wrong places, or NULL. */
static const char *find_fault(amqp_bytes_t line, bool is_first, bool is_last) {
    if (memchr(line.bytes, '\0', line.len) || starts_with(line, "\xff\xfe") ||
        starts_with(line, "\xfe\xff"))
        return "it is binary or UTF-16, and --lines needs text; for UTF-16, use iconv -f UTF-16 -t "
               "UTF-8";
    if (is_first && is_last && memchr(line.bytes, '\r', line.len))
        return "the lines end in carriage returns only; use tr '\\r' '\\n'";
    if (is_first && line.len == 1 && (starts_with(line, "{") || starts_with(line, "[")))
        return "it is JSON that spans lines; use jq -c . for objects, or jq -c '.[]' for an array";
    return NULL;
}

/* The body ends at `line_feed`, or else with the input. */
static input_result take_body(publish_input *input, const char *line_feed, amqp_bytes_t *body) {
    char *start = input->buffer.bytes + input->start;
    size_t length = line_feed ? (size_t)(line_feed - start) : input->buffer.length - input->start;
    *body = (amqp_bytes_t){length, start};
    if (input->by_lines)
        *body = trim(*body);
    if (body->len > input->max_mib << 20)
        return refuse_size(input);
    const char *fault = input->by_lines ? find_fault(*body, input->line == 0, !line_feed) : NULL;
    if (fault)
        return refuse(input, fault);
    input->start += line_feed ? length + 1 : length;
    input->searched = input->start;
    input->line++;
    bool is_blank_line = input->by_lines && strspn(body->bytes, " \t") >= body->len;
    return is_blank_line ? INPUT_WAITING : INPUT_BODY;
}

input_result publish_input_next(publish_input *input, int wait_ms, amqp_bytes_t *body) {
    /* Most often the program before it in a pipeline has failed. */
    if (publish_input_is_spent(input) && input->line == 0 && !input->by_lines)
        return refuse(input, "standard input is empty");
    if (publish_input_is_spent(input))
        return INPUT_END;
    size_t unsearched = input->by_lines ? input->buffer.length - input->searched : 0;
    const char *line_feed =
        unsearched ? memchr(input->buffer.bytes + input->searched, '\n', unsearched) : NULL;
    return line_feed || input->at_end ? take_body(input, line_feed, body)
                                      : read_more(input, wait_ms);
}
