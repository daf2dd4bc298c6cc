#include "cli/export/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#define FEED_FAILED ((size_t)-1)

/* Parsing is slow and keeps all that it reads, so a record past this size is measured first. */
enum { LARGE_RECORD_BYTES = DLQ_MEGABYTE };

/* The size of a record so far. An escape counts as one byte, however an editor has spelt it. */
typedef struct {
    size_t bytes, values;
    int depth, digits_to_skip;
    bool in_string, escaped;
} record_size;

typedef struct {
    FILE *input;
    size_t max_bytes;
    uint64_t line;
    int read_errno;
    rmqr_error *error;

    /* Of the record at hand. */
    record_size size;
    bool measured;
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

/* Values are counted because each costs far more memory than the two bytes that it can take. */
static void count_byte(record_size *size, int byte) {
    if (size->escaped) {
        size->escaped = false;
        size->digits_to_skip = byte == 'u' ? 4 : 0;
        return;
    }
    if (size->digits_to_skip > 0) {
        size->digits_to_skip--;
        return;
    }
    size->bytes++;
    if (byte == '"') {
        size->in_string = !size->in_string;
    } else if (size->in_string) {
        size->escaped = byte == '\\';
    } else if (byte == '[' || byte == '{') {
        size->values++;
        size->depth++;
    } else if (byte == ']' || byte == '}') {
        size->depth--;
    } else if (byte == ',') {
        size->values++;
    }
}

static bool over_limit(const reader *r, const record_size *size) {
    return size->bytes > r->max_bytes || size->values > DLQ_MAX_RECORD_VALUES;
}

/* Reads on to the record's end or to the limit, and comes back. False if it is over the limit. */
static bool look_ahead(reader *r) {
    r->measured = true;
    off_t start = ftello(r->input);
    record_size whole = r->size;
    while (whole.depth > 0 && !over_limit(r, &whole)) {
        int byte = getc_unlocked(r->input);
        /* The parser will report these. */
        if (byte == EOF || (byte == '\n' && whole.in_string))
            break;
        count_byte(&whole, byte);
    }
    if (over_limit(r, &whole)) {
        r->size = whole;
        return false;
    }
    if (fseeko(r->input, start, SEEK_SET) != 0)
        r->read_errno = errno;
    return !r->read_errno;
}

/* Feeds jansson, stopping at each '}' so that it never takes a part of the next record. */
static size_t feed(void *buffer, size_t room, void *context) {
    reader *r = context;
    size_t length = 0;
    for (int byte; length < room && (byte = next_byte(r)) != EOF;) {
        ((char *)buffer)[length++] = (char)byte;
        count_byte(&r->size, byte);
        if (byte == '}' && !r->size.in_string)
            break;
    }
    if (r->size.bytes > LARGE_RECORD_BYTES && !r->measured && !look_ahead(r))
        return FEED_FAILED;
    return over_limit(r, &r->size) ? FEED_FAILED : length;
}

static bool refuse_syntax(reader *r, uint64_t first_line, const json_error_t *syntax) {
    char problem[400];
    uint64_t line = first_line + (uint64_t)(syntax->line > 0 ? syntax->line - 1 : 0);
    if (r->size.bytes > r->max_bytes) {
        snprintf(problem, sizeof problem,
                 "the record is over the limit of %zu MB; if your broker takes such messages, "
                 "raise it with --max-record",
                 r->max_bytes / DLQ_MEGABYTE);
        return refuse(r, first_line, problem);
    }
    if (r->size.values > DLQ_MAX_RECORD_VALUES) {
        snprintf(problem, sizeof problem, "the record is over the limit of %d values",
                 DLQ_MAX_RECORD_VALUES);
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
    r->size = (record_size){0};
    r->measured = false;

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

bool dlq_read_records(FILE *input, size_t max_mb, dlq_record_callback callback, void *context,
                      rmqr_error *error) {
    reader r = {.input = input, .max_bytes = max_mb * DLQ_MEGABYTE, .line = 1, .error = error};
    for (int token; (token = next_token(&r)) != EOF;)
        if (token == '[' ? !read_list(&r, callback, context)
                         : !read_record(&r, token, callback, context))
            return false;
    return !r.read_errno || refuse(&r, r.line, "");
}
