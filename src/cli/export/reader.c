#include "cli/export/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

/* Integers are read as reals, so that jq's way of writing -0.0 and 1e19 keeps their value. */
#define PARSER_FLAGS                                                                               \
    (JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL)

typedef struct {
    FILE *input;
    size_t max_mib;
    dlq_record_callback callback;
    void *context;
    rmqr_error *error;
    uint64_t line;       /* that has been reached */
    uint64_t first_line; /* of the record at hand */
} reader;

static int next_byte(reader *r) {
    int byte = getc_unlocked(r->input);
    if (byte == '\n')
        r->line++;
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

/* After a backslash. */
static void skip_escape(reader *r) {
    for (int digits = next_byte(r) == 'u' ? 4 : 0; digits > 0; digits--)
        next_byte(r);
}

/*
 * Parsing is slow and keeps all that it reads, so this first reads from the '{' to the record's
 * end. An escape counts as one byte, however an editor has spelt it. Values are counted because
 * each costs far more memory than the two bytes that it can take.
 */
static bool is_within_limits(reader *r) {
    bool in_string = false;
    size_t values = 0;
    for (size_t bytes = 1, depth = 1; depth > 0; bytes++) {
        int byte = next_byte(r);
        if (byte == EOF || (in_string && byte == '\n'))
            break; /* the parser reports these */
        if (byte == '"')
            in_string = !in_string;
        else if (in_string && byte == '\\')
            skip_escape(r);
        else if (!in_string && (byte == '[' || byte == '{'))
            depth++;
        else if (!in_string && (byte == ']' || byte == '}'))
            depth--;
        bool adds_value = !in_string && (byte == ',' || byte == '[' || byte == '{');
        if (adds_value && ++values > DLQ_MAX_RECORD_VALUES)
            return dlq_refuse(r->error, "the record is over the limit of %d values",
                              DLQ_MAX_RECORD_VALUES);
        if (bytes >= r->max_mib << 20)
            return dlq_refuse(r->error,
                              "the record is over the limit of %zu MiB; if your broker takes such "
                              "messages, raise it with --max-record",
                              r->max_mib);
    }
    return true;
}

static bool refuse_syntax(reader *r, const json_error_t *syntax) {
    const char *text = json_error_code(syntax) == json_error_invalid_utf8
                           ? "not UTF-8: save the file as UTF-8"
                           : syntax->text;
    if (syntax->line <= 1)
        return dlq_refuse(r->error, "%s", text);
    dlq_refuse(r->error, "%s, in the record that starts on line %" PRIu64, text, r->first_line);
    r->first_line += (uint64_t)syntax->line - 1;
    return false;
}

/* A record that only lacks its last bracket seems too large, so a fault in its start comes first.
 */
static bool refuse_large(reader *r) {
    char start[65536];
    size_t length = fread(start, 1, sizeof start, r->input);
    json_error_t syntax = {0};
    json_decref(json_loadb(start, length, PARSER_FLAGS, &syntax));
    return (size_t)syntax.position < length / 2 && refuse_syntax(r, &syntax);
}

static bool read_record(reader *r, int first_byte) {
    r->first_line = r->line;
    if (first_byte == 0xff || first_byte == 0xfe || first_byte == 0)
        return dlq_refuse(r->error, "not UTF-8 (UTF-16, perhaps): save the file as UTF-8");
    if (first_byte == EOF)
        return dlq_refuse(r->error, "the file ends inside a list");
    if (first_byte != '{')
        return dlq_refuse(r->error, "expected a record: a JSON object, starting with '{'");
    off_t start = ftello(r->input) - 1;
    bool fits = is_within_limits(r);
    if (fseeko(r->input, start, SEEK_SET) != 0)
        return dlq_refuse(r->error, "%s", strerror(errno));
    if (!fits)
        return refuse_large(r);
    json_error_t syntax;
    json_t *object = json_loadf(r->input, PARSER_FLAGS, &syntax);
    if (!object)
        return refuse_syntax(r, &syntax);

    amqp_pool_t pool;
    init_amqp_pool(&pool, 4096);
    dlq_record record;
    bool valid = dlq_record_from_json(object, &pool, &record, r->error);
    record.line = r->first_line;
    bool taken = valid && r->callback(&record, r->context, r->error);
    empty_amqp_pool(&pool);
    json_decref(object);
    return taken;
}

/* After the '['. Deleting records by hand leaves a comma too many or too few, which is harmless. */
static bool read_list(reader *r) {
    for (int token; (token = next_token(r)) != ']';)
        if (token != ',' && !read_record(r, token))
            return false;
    return true;
}

bool dlq_read_records(FILE *input, size_t max_mib, dlq_record_callback callback, void *context,
                      rmqr_error *error) {
    reader r = {input, max_mib, callback, context, error, .line = 1};
    bool valid = true;
    for (int token; valid && (token = next_token(&r)) != EOF;)
        valid = token == '[' ? read_list(&r) : read_record(&r, token);
    /* A failed read looks like the end of the file to the parser. */
    if (ferror(input))
        return dlq_refuse(error, "line %" PRIu64 ": %s", r.line, strerror(errno));
    return valid || dlq_refuse(error, "line %" PRIu64 ": %s", r.first_line, error->text);
}
