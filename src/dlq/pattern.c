/* What is left of a reason without its numbers and ids, so that like failures form a group. */
#include "rmqretry.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

/* Not strspn, which builds a table at each call, and was a fifth of a summary's work. */
static size_t span(const char *text, int (*belongs)(int)) {
    size_t length = 0;
    while (belongs((unsigned char)text[length]))
        length++;
    return length;
}

static int is_in_host(int c) { return isalnum(c) || c == '.' || c == '-'; }
static int is_in_user(int c) { return is_in_host(c) || c == '_' || c == '+'; }

static size_t uuid_length(const char *text) {
    static const size_t parts[] = {8, 4, 4, 4, 12};
    size_t length = 0;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        if (i > 0 && text[length++] != '-')
            return 0;
        if (span(text + length, isxdigit) != parts[i])
            return 0;
        length += parts[i];
    }
    return length;
}

static size_t email_length(const char *text) {
    size_t user = 0;
    while (user < 64 && is_in_user((unsigned char)text[user]))
        user++;
    size_t host = user > 0 && text[user] == '@' ? span(text + user + 1, is_in_host) : 0;
    return host ? user + 1 + host : 0;
}

/* One random id in ten has no digit. It has far more capitals than a name in CamelCase. */
static bool looks_random(const char *word, size_t length) {
    size_t capitals = 0;
    size_t humps = 0;
    for (size_t i = 0; i < length; i++) {
        if (isupper((unsigned char)word[i])) {
            capitals++;
            humps += i > 0 && !isupper((unsigned char)word[i - 1]);
        }
    }
    return length >= 12 && capitals * 3 >= length && humps >= 2;
}

/* The length of the number or id that `text` starts with, or 0. */
static size_t id_length(const char *text) {
    size_t length = uuid_length(text);
    if (length || (length = email_length(text)))
        return length;
    length = span(text, isalnum);
    bool has_digit = span(text, isalpha) < length;
    bool is_hash = length >= 8 && span(text, isxdigit) == length;
    return has_digit || is_hash || looks_random(text, length) ? length : 0;
}

static bool is_among(const char *word, size_t length, const char *const *words) {
    for (; *words; words++)
        if (strlen(*words) == length && strncasecmp(word, *words, length) == 0)
            return true;
    return false;
}

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

static bool ends_with_code(const char *word, size_t length) {
    return length > 4 && is_among(word + length - 4, 4, WORDS("Code")) && word[length - 4] == 'C';
}

/*
 * The length of the status code at `at`, or 0. A code says what went wrong, where other numbers say
 * to whom. The word before it tells them apart, or HTTP's own phrase after it.
 */
static size_t code_length(const char *reason, const char *at) {
    size_t length = span(at, isalnum);
    if (!isdigit((unsigned char)*at) || length > 5 ||
        (at[length] && strchr(".,-/", at[length]) && isdigit((unsigned char)at[length + 1])))
        return 0;
    const char *end = at;
    while (end > reason && strchr(" :=([\"'_", end[-1]))
        end--;
    const char *word = end;
    while (word > reason && isalpha((unsigned char)word[-1]))
        word--;
    size_t size = (size_t)(end - word);
    if (is_among(word, size, WORDS("sqlstate")))
        return length;
    if (length > 3 || span(at, isdigit) < length)
        return 0;
    if (is_among(word, size, WORDS("status", "code", "errno", "exit", "signal")) ||
        ends_with_code(word, size))
        return length;
    if (length < 3 || *at < '1' || *at > '5')
        return 0;
    const char *next = at + length + (at[length] == ' ');
    bool phrase = *at >= '4' && isupper((unsigned char)*next) &&
                  is_among(next, span(next, isalpha),
                           WORDS("Bad", "Unauthorized", "Payment", "Forbidden", "Not", "Method",
                                 "Request", "Conflict", "Gone", "Unprocessable", "Too", "Internal",
                                 "Service", "Gateway", "Client", "Server"));
    return phrase || is_among(word, size,
                              WORDS("http", "https", "error", "httperror", "returned", "responded",
                                    "response", "answered", "replied", "got"))
               ? length
               : 0;
}

/* The length of "HTTP/1.1 503" at `at`, or 0. */
static size_t status_line_length(const char *at) {
    if (strncmp(at, "HTTP/", 5) != 0)
        return 0;
    size_t length = 5 + strspn(at + 5, "0123456789.");
    return at[length] == ' ' && span(at + length + 1, isalnum) == 3 ? length + 4 : 0;
}

#define JOINERS " .,:/+-"

/* The length of a further number or id that belongs to the one before `at`, or 0. */
static size_t next_length(const char *reason, const char *at) {
    at += strspn(at, JOINERS);
    return code_length(reason, at) ? 0 : id_length(at);
}

static char *append(char *to, const char *end, const char *from, size_t length) {
    return mempcpy(to, from, length < (size_t)(end - to) ? length : (size_t)(end - to));
}

void rmqr_reason_pattern(const char *reason, char *pattern, size_t size) {
    if (size == 0)
        return;
    const char *end = pattern + size - 1;
    const char *at = reason;
    while (*at) {
        bool is_sign = *at == '-' && (at == reason || !isalnum((unsigned char)at[-1]));
        size_t length = id_length(at + is_sign);
        size_t kept = code_length(reason, at) + status_line_length(at);
        if (kept) {
            pattern = append(pattern, end, at, kept);
            at += kept;
        } else if (length) {
            /* 19.99, 1,000, 10.0.0.1:80, a date or a list of ids is one value. */
            for (at += is_sign; length; length = next_length(reason, at))
                at += strspn(at, JOINERS) + length;
            pattern = append(pattern, end, "#", 1);
        } else {
            length = span(at, isalnum);
            length += length == 0;
            pattern = append(pattern, end, at, length);
            at += length;
        }
    }
    *pattern = '\0';
}
