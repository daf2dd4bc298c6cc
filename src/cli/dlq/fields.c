#include "cli/dlq/fields.h"

#include <jansson.h>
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

static cursor take_digits(cursor *text) {
    const char *start = text->at;
    while (peek(text) >= '0' && peek(text) <= '9')
        text->at++;
    return (cursor){start, text->at};
}

static int64_t length_of(cursor text) { return text.end - text.at; }

static cursor cursor_of(amqp_bytes_t bytes) {
    const char *start = bytes.len > 0 ? bytes.bytes : "";
    return (cursor){start, start + bytes.len};
}

/* ---- Numbers, which are compared digit by digit ---- */

typedef struct {
    bool negative, exponent_negative;
    cursor whole, fraction, exponent;
} number;

static bool take_number(cursor *text, number *out) {
    *out = (number){false, false, {text->at, text->at}, {text->at, text->at}, {text->at, text->at}};
    out->negative = take(text, '-');
    out->whole = take_digits(text);
    if (length_of(out->whole) == 0 || (length_of(out->whole) > 1 && *out->whole.at == '0'))
        return false;
    if (take(text, '.')) {
        out->fraction = take_digits(text);
        if (length_of(out->fraction) == 0)
            return false;
    }
    if (!take(text, 'e') && !take(text, 'E'))
        return true;
    out->exponent_negative = peek(text) == '-';
    take_one_of(text, "+-");
    out->exponent = take_digits(text);
    return length_of(out->exponent) > 0;
}

/* Of the whole part and then the fraction. */
static int digit_at(const number *value, int64_t index) {
    int64_t whole = length_of(value->whole);
    if (index < whole)
        return value->whole.at[index];
    return index - whole < length_of(value->fraction) ? value->fraction.at[index - whole] : '0';
}

static int64_t count_digits(const number *value) {
    return length_of(value->whole) + length_of(value->fraction);
}

static int64_t count_leading_zeros(const number *value) {
    int64_t zeros = 0;
    while (zeros < count_digits(value) && digit_at(value, zeros) == '0')
        zeros++;
    return zeros;
}

/* How far the decimal point is behind the first digit that is not 0. */
static int64_t magnitude(const number *value) {
    int64_t exponent = 0;
    for (const char *digit = value->exponent.at; digit < value->exponent.end; digit++)
        exponent = exponent * 10 + (*digit - '0');
    return length_of(value->whole) - count_leading_zeros(value) +
           (value->exponent_negative ? -exponent : exponent);
}

static bool read_number(amqp_bytes_t bytes, number *out) {
    enum { LONGEST_EXPONENT = 18 };
    cursor text = cursor_of(bytes);
    return take_number(&text, out) && peek(&text) == END_OF_TEXT &&
           length_of(out->exponent) <= LONGEST_EXPONENT;
}

static bool numbers_equal(const number *a, const number *b) {
    int64_t a_zeros = count_leading_zeros(a);
    int64_t b_zeros = count_leading_zeros(b);
    for (int64_t i = 0; i < count_digits(a) || i < count_digits(b); i++)
        if (digit_at(a, a_zeros + i) != digit_at(b, b_zeros + i))
            return false;
    bool both_zero = a_zeros == count_digits(a);
    return both_zero || (a->negative == b->negative && magnitude(a) == magnitude(b));
}

bool dlq_value_equals(dlq_value found, dlq_value wanted) {
    if (wanted.is_string && !found.is_string)
        return false;
    if (found.text.len == wanted.text.len &&
        memcmp(found.text.bytes, wanted.text.bytes, found.text.len) == 0)
        return true;
    number a;
    number b;
    return !found.is_string && read_number(found.text, &a) && read_number(wanted.text, &b) &&
           numbers_equal(&a, &b);
}

/* ---- The walk. Its `path` is what is left to follow: "" at the field, and NULL off the way ----
 */

typedef struct {
    cursor text;
    bool wants_every_number;
    int depth;
    size_t found;
    const char *doubt;
    dlq_value_callback callback;
    void *context;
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

/* One bit for each key that a path can begin with. */
static uint64_t bit_of(const char *rest) {
    unsigned keys = *rest ? 1 : 0;
    for (; *rest; rest++)
        if (*rest == '.')
            keys++;
    return UINT64_C(1) << keys % 64;
}

static bool walk_value(walk *json, const char *path);

static bool take_mark(cursor *text, char mark) {
    skip_space(text);
    return take(text, mark);
}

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
        bool found_twice = found_before > found_at_start && json->found > found_before;
        if (found_twice || (keys_followed & bit_of(rest)))
            json->doubt = "it has the field's key twice";
        keys_followed |= bit_of(rest);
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

const char *dlq_field_find(amqp_bytes_t body, const char *path, dlq_value_callback callback,
                           void *context) {
    walk json = {.text = cursor_of(body), .callback = callback, .context = context};
    take_word(&json.text, BYTE_ORDER_MARK);
    bool whole = walk_value(&json, path);
    skip_space(&json.text);
    if (whole && peek(&json.text) == END_OF_TEXT)
        return json.doubt;
    return json.depth > DLQ_DEEPEST_JSON ? "it is nested more than 500 deep" : "it is not JSON";
}

void dlq_each_number(amqp_bytes_t body, dlq_value_callback callback, void *context) {
    walk json = {.text = cursor_of(body),
                 .wants_every_number = true,
                 .callback = callback,
                 .context = context};
    take_word(&json.text, BYTE_ORDER_MARK);
    walk_value(&json, NULL);
}

dlq_shape dlq_shape_of(amqp_bytes_t body) {
    cursor text = cursor_of(body);
    take_word(&text, BYTE_ORDER_MARK);
    bool opens = take_mark(&text, '{') || take(&text, '[');
    /* With no path, nothing is called back. */
    if (dlq_field_find(body, NULL, NULL, NULL))
        return opens ? DLQ_JSON_BROKEN : DLQ_NOT_JSON;
    return opens ? DLQ_JSON_DOCUMENT : DLQ_JSON_SCALAR;
}
