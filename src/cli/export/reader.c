#include "cli/export/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

typedef struct {
    FILE *input;
    uint64_t line;
    int read_errno;
    rmqr_error *error;

    /* Of the record at hand. */
    size_t bytes, values;
    bool in_string, escaped;
} reader;

static bool refuse(reader *r, uint64_t line, const char *problem) {
    /* A failed read looks like the end of the file to the parser. */
    if (r->read_errno)
        problem = strerror(r->read_errno);
    r->error->status = RMQR_E_INVALID;
    snprintf(r->error->text, sizeof r->error->text, "line %" PRIu64 ": %.480s", line, problem);
    return false;
}

static int next_byte(reader *r) {
    int byte = getc_unlocked(r->input);
    if (byte == EOF && ferror(r->input))
        r->read_errno = errno;
    r->line += byte == '\n';
    return byte;
}

/* Skips blanks and byte order marks, which `cat` also leaves in the middle of a file. */
static int next_token(reader *r) {
    for (;;) {
        int byte = next_byte(r);
        if (byte == 0xef && next_byte(r) == 0xbb && next_byte(r) == 0xbf)
            continue;
        if (byte != ' ' && byte != '\t' && byte != '\r' && byte != '\n')
            return byte;
    }
}

static bool over_limit(const reader *r) {
    return r->bytes > DLQ_MAX_RECORD_BYTES || r->values > DLQ_MAX_RECORD_VALUES;
}

/*
 * Feeds jansson, stopping at each '}' so that it never takes a part of the next record. Values are
 * counted because each costs far more memory than the two bytes that it can be written in.
 */
static size_t feed(void *buffer, size_t size, void *context) {
    reader *r = context;
    size_t length = 0;
    int byte = 0;
    while (length < size && (byte != '}' || r->in_string) && (byte = next_byte(r)) != EOF) {
        ((char *)buffer)[length++] = (char)byte;
        r->values += !r->in_string && (byte == ',' || byte == '[' || byte == '{');
        r->in_string ^= byte == '"' && !r->escaped;
        r->escaped = byte == '\\' && !r->escaped;
    }
    r->bytes += length;
    return over_limit(r) ? (size_t)-1 : length;
}

static bool refuse_syntax(reader *r, uint64_t first_line, const json_error_t *syntax) {
    char problem[400];
    uint64_t line = first_line + (uint64_t)(syntax->line > 0 ? syntax->line - 1 : 0);
    if (over_limit(r)) {
        snprintf(problem, sizeof problem, "the record is over the limit of %d bytes or %d values",
                 DLQ_MAX_RECORD_BYTES, DLQ_MAX_RECORD_VALUES);
        return refuse(r, first_line, problem);
    }
    const char *text = json_error_code(syntax) == json_error_invalid_utf8
                           ? "not UTF-8: save the file as UTF-8"
                           : syntax->text;
    if (line == first_line)
        return refuse(r, line, text);
    snprintf(problem, sizeof problem, "%s, in the record that starts on line %" PRIu64, text,
             first_line);
    return refuse(r, line, problem);
}

static bool read_record(reader *r, int first_byte, dlq_record_callback callback, void *context) {
    if (first_byte == 0xff || first_byte == 0xfe || first_byte == 0)
        return refuse(r, r->line, "not UTF-8 (UTF-16, perhaps): save the file as UTF-8");
    if (first_byte != '{')
        return refuse(r, r->line,
                      first_byte == EOF ? "the file ends inside a list"
                                        : "expected a record: a JSON object, starting with '{'");
    ungetc(first_byte, r->input);
    uint64_t line = r->line;
    r->bytes = r->values = 0;

    /* As reals, so that jq's way of writing -0.0 and 1e19 keeps their value. */
    size_t flags =
        JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL;
    json_error_t syntax;
    json_t *object = json_load_callback(feed, r, flags, &syntax);
    if (!object)
        return refuse_syntax(r, line, &syntax);

    amqp_pool_t pool;
    init_amqp_pool(&pool, 4096);
    dlq_record record;
    rmqr_error cause = {0};
    bool valid = dlq_record_from_json(object, &pool, &record, &cause);
    record.line = line;
    bool taken = valid && callback(&record, context, &cause);
    empty_amqp_pool(&pool);
    json_decref(object);
    return taken || refuse(r, line, cause.text);
}

/* After the '['. */
static bool read_list(reader *r, dlq_record_callback callback, void *context) {
    int token = next_token(r);
    while (token != ']') {
        if (!read_record(r, token, callback, context))
            return false;
        /* Deleting records by hand leaves a comma too many or too few, with no doubt of the sense.
         */
        if ((token = next_token(r)) == ',')
            token = next_token(r);
    }
    return true;
}

bool dlq_read_records(FILE *input, dlq_record_callback callback, void *context, rmqr_error *error) {
    reader r = {.input = input, .line = 1, .error = error};
    for (int token; (token = next_token(&r)) != EOF;)
        if (token == '[' ? !read_list(&r, callback, context)
                         : !read_record(&r, token, callback, context))
            return false;
    return !r.read_errno || refuse(&r, r.line, "");
}
