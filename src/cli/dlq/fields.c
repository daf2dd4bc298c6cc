#include "cli/dlq/fields.h"

#include <jansson.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#define END_OF_TEXT (-1)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct {
    const char *at, *end;
} cursor;

static int peek(const cursor *text) {
    return text->at < text->end ? (unsigned char)*text->at : END_OF_TEXT;
}

static bool take(cursor *text, int wanted) {
    if (peek(text) != wanted)
        return false;
    text->at++;
    return true;
}

static bool take_word(cursor *text, const char *word) {
    size_t length = strlen(word);
    if ((size_t)(text->end - text->at) < length || memcmp(text->at, word, length) != 0)
        return false;
    text->at += length;
    return true;
}

static bool take_one_of(cursor *text, const char *set) {
    return peek(text) > 0 && strchr(set, peek(text)) && take(text, peek(text));
}

static void skip_space(cursor *text) {
    while (peek(text) <= ' ' && take_one_of(text, " \n\r\t"))
        continue;
}

static bool take_mark(cursor *text, char mark) {
    skip_space(text);
    return take(text, mark);
}

static bool take_digits(cursor *text) {
    const char *start = text->at;
    while (peek(text) >= '0' && peek(text) <= '9')
        text->at++;
    return text->at > start;
}

static cursor cursor_of(amqp_bytes_t bytes) {
    const char *start = bytes.len > 0 ? bytes.bytes : "";
    return (cursor){start, start + bytes.len};
}

/* ---- Numbers, which are compared digit by digit ---- */

typedef struct {
    bool negative;
    cursor digits;     /* with any '.' between them */
    const char *point; /* the end of the whole part */
    cursor exponent;   /* with its sign */
} number;

static bool take_number(cursor *text, number *out) {
    out->negative = take(text, '-');
    out->digits.at = text->at;
    if (!take(text, '0') && !take_digits(text))
        return false;
    out->point = text->at;
    if (take(text, '.') && !take_digits(text))
        return false;
    out->digits.end = text->at;
    bool has_exponent = take_one_of(text, "eE");
    out->exponent.at = text->at;
    if (has_exponent)
        take_one_of(text, "+-");
    bool valid = !has_exponent || take_digits(text);
    out->exponent.end = text->at;
    return valid;
}

/* Leaves only the digits from the first to the last that is not 0, and gives the first's power. */
static bool read_number(amqp_bytes_t bytes, number *out, long long *power) {
    char exponent[19] = ""; /* what fits here fits a long long */
    cursor text = cursor_of(bytes);
    if (!take_number(&text, out) || peek(&text) != END_OF_TEXT ||
        out->exponent.end - out->exponent.at >= (ptrdiff_t)sizeof exponent)
        return false;
    memcpy(exponent, out->exponent.at, (size_t)(out->exponent.end - out->exponent.at));
    cursor *digits = &out->digits;
    while (take_one_of(digits, "0."))
        continue;
    while (digits->at < digits->end && strchr("0.", digits->end[-1]))
        digits->end--;
    *power = strtoll(exponent, NULL, 10) + (out->point - digits->at) - (digits->at < out->point);
    return true;
}

bool dlq_numbers_equal(amqp_bytes_t first, amqp_bytes_t second) {
    number a;
    number b;
    long long powers[2];
    if (!read_number(first, &a, &powers[0]) || !read_number(second, &b, &powers[1]))
        return false;
    bool is_zero = peek(&a.digits) == END_OF_TEXT;
    while (peek(&a.digits) != END_OF_TEXT && take(&b.digits, peek(&a.digits))) {
        a.digits.at++;
        take(&a.digits, '.');
        take(&b.digits, '.');
    }
    bool same_digits = peek(&a.digits) == END_OF_TEXT && peek(&b.digits) == END_OF_TEXT;
    return same_digits && (is_zero || (a.negative == b.negative && powers[0] == powers[1]));
}

bool dlq_value_equals(dlq_value found, dlq_value wanted) {
    if (wanted.is_string && !found.is_string)
        return false;
    if (found.text.len == wanted.text.len &&
        memcmp(found.text.bytes, wanted.text.bytes, found.text.len) == 0)
        return true;
    return !found.is_string && dlq_numbers_equal(found.text, wanted.text);
}

/* ---- The walk. `path` is what is left to follow: "" at the field, and NULL off the way ---- */

typedef struct {
    cursor text;
    dlq_value_callback callback;
    void *context;
    bool wants_every_number;
    int depth;
    size_t found;
    const char *doubt;
} walk;

static bool take_escape(cursor *text) {
    if (!take(text, 'u'))
        return take_one_of(text, "\"\\/bfnrt");
    for (int i = 0; i < 4; i++)
        if (!take_one_of(text, "0123456789abcdefABCDEF"))
            return false;
    return true;
}

typedef struct {
    amqp_bytes_t text; /* its bytes are NULL if it is not Unicode */
    json_t *decoded;   /* which holds the text, unless that is in the body */
} string;

/* With `out` NULL, it only passes the string. */
static bool take_string(cursor *text, string *out) {
    const char *start = text->at;
    bool plain = true;
    if (!take(text, '"'))
        return false;
    for (int next; (next = peek(text)) != '"';) {
        if (next < ' ')
            return false;
        text->at++;
        if (next == '\\' && !take_escape(text))
            return false;
        if (next == '\\' || next > '~')
            plain = false;
    }
    text->at++;
    size_t length = (size_t)(text->at - start);
    if (out && plain) {
        *out = (string){{length - 2, (void *)(start + 1)}, NULL};
    } else if (out) {
        json_t *decoded = json_loadb(start, length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        *out = (string){{json_string_length(decoded), (void *)json_string_value(decoded)}, decoded};
    }
    return true;
}

/* What is left of the path after `key`, which may itself have dots. */
static const char *follow(const char *path, amqp_bytes_t key) {
    if (!path || key.len == 0 || strnlen(path, key.len) < key.len ||
        memcmp(path, key.bytes, key.len) != 0)
        return NULL;
    if (path[key.len] == '.')
        return path + key.len + 1;
    return path[key.len] == '\0' ? path + key.len : NULL;
}

static bool walk_value(walk *json, const char *path);

/* Parsers differ on which of two equal keys counts, so we cannot know what the handler saw. */
static bool walk_object(walk *json, const char *path) {
    uint64_t keys_followed = 0;
    size_t found_at_start = json->found;
    if (take_mark(&json->text, '}'))
        return true;
    do {
        string key = {0};
        skip_space(&json->text);
        if (!take_string(&json->text, path ? &key : NULL))
            return false;
        const char *rest = follow(path, key.text);
        json_decref(key.decoded);
        size_t found_before = json->found;
        if (!take_mark(&json->text, ':') || !walk_value(json, rest))
            return false;
        if (!rest)
            continue;
        uint64_t key_bit = UINT64_C(1) << strlen(rest) % 64; /* "a" and "a.b" may both be keys */
        bool found_twice = found_before > found_at_start && json->found > found_before;
        if (found_twice || (keys_followed & key_bit))
            json->doubt = "it has the field's key twice";
        keys_followed |= key_bit;
    } while (take_mark(&json->text, ','));
    return take(&json->text, '}');
}

static bool walk_array(walk *json, const char *path) {
    size_t digits = path ? strspn(path, "0123456789") : 0;
    const char *after_index = follow(path, (amqp_bytes_t){digits, (void *)path});
    unsigned long long wanted = after_index ? strtoull(path, NULL, 10) : 0;
    if (take_mark(&json->text, ']'))
        return true;
    size_t index = 0;
    do {
        const char *rest = path;
        if (after_index)
            rest = index++ == wanted ? after_index : NULL;
        if (!walk_value(json, rest))
            return false;
    } while (take_mark(&json->text, ','));
    return take(&json->text, ']');
}

static bool walk_scalar(walk *json, bool wanted) {
    cursor *text = &json->text;
    const char *start = text->at;
    bool is_string = peek(text) == '"';
    string value = {0};
    if (is_string) {
        if (!take_string(text, wanted ? &value : NULL))
            return false;
    } else if (!take_word(text, "true") && !take_word(text, "false") && !take_word(text, "null")) {
        if (!take_number(text, &(number){0}))
            return false;
        wanted = wanted || json->wants_every_number;
    }
    if (!is_string)
        value.text = (amqp_bytes_t){(size_t)(text->at - start), (void *)start};
    if (!wanted)
        return true;
    json->found++;
    if (value.text.bytes)
        json->callback((dlq_value){is_string, value.text}, json->context);
    else
        json->doubt = "the field's text is not UTF-8";
    json_decref(value.decoded);
    return true;
}

static bool walk_value(walk *json, const char *path) {
    bool is_object = take_mark(&json->text, '{');
    if (!is_object && !take(&json->text, '['))
        return walk_scalar(json, path && !*path);
    if (++json->depth > DLQ_DEEPEST_JSON)
        return false;
    if (!(is_object ? walk_object(json, path) : walk_array(json, path)))
        return false;
    json->depth--;
    return true;
}

static dlq_shape walk_body(walk *json, const char *path) {
    take_word(&json->text, BYTE_ORDER_MARK);
    skip_space(&json->text);
    bool opens = peek(&json->text) == '{' || peek(&json->text) == '[';
    bool valid = walk_value(json, path);
    skip_space(&json->text);
    if (valid && peek(&json->text) == END_OF_TEXT)
        return opens ? DLQ_JSON_DOCUMENT : DLQ_JSON_SCALAR;
    json->doubt =
        json->depth > DLQ_DEEPEST_JSON ? "it is nested more than 500 deep" : "it is not JSON";
    return opens ? DLQ_JSON_BROKEN : DLQ_NOT_JSON;
}

const char *dlq_field_find(amqp_bytes_t body, const char *path, dlq_value_callback callback,
                           void *context) {
    walk json = {cursor_of(body), callback, context, .wants_every_number = false};
    walk_body(&json, path);
    return json.doubt;
}

dlq_shape dlq_each_number(amqp_bytes_t body, dlq_value_callback callback, void *context) {
    return walk_body(&(walk){cursor_of(body), callback, context, .wants_every_number = true}, NULL);
}
