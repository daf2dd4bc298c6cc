/* What is left of a reason without its numbers and ids, so that like failures form a group. */
#include "rmqretry.h"

#include <string.h>
#include <strings.h>

/* In ASCII, whatever the locale. A summary asks these of each byte of each reason. */
static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_capital(char c) { return c >= 'A' && c <= 'Z'; }
static bool is_letter(char c) { return is_capital(c) || (c >= 'a' && c <= 'z'); }
static bool is_hex(char c) {
    return is_digit(c) || (c >= 'a' && c <= 'f') || (c >= 'A' && c <= 'F');
}
static bool is_in_word(char c) { return is_letter(c) || is_digit(c); }
static bool is_in_host(char c) { return is_in_word(c) || c == '.' || c == '-'; }
static bool is_in_user(char c) { return is_in_host(c) || c == '_' || c == '+'; }

static inline size_t span(const char *text, bool (*belongs)(char)) {
    size_t length = 0;
    while (belongs(text[length]))
        length++;
    return length;
}

static size_t uuid_length(const char *text) {
    static const size_t parts[] = {8, 4, 4, 4, 12};
    size_t length = 0;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        if (i > 0 && text[length++] != '-')
            return 0;
        if (span(text + length, is_hex) != parts[i])
            return 0;
        length += parts[i];
    }
    return length;
}

static size_t email_length(const char *text) {
    size_t user = 0;
    while (user < 64 && is_in_user(text[user]))
        user++;
    size_t host = user > 0 && text[user] == '@' ? span(text + user + 1, is_in_host) : 0;
    return host ? user + 1 + host : 0;
}

/* One random id in ten has no digit. It has far more capitals than a name in CamelCase. */
static bool looks_random(const char *word, size_t length) {
    if (length < 12)
        return false;
    size_t capitals = 0;
    size_t humps = 0;
    for (size_t i = 0; i < length; i++) {
        if (is_capital(word[i])) {
            capitals++;
            humps += i > 0 && !is_capital(word[i - 1]);
        }
    }
    return capitals * 3 >= length && humps >= 2;
}

/* The length of the number or id that `text` starts with, or 0. */
static size_t id_length(const char *text) {
    size_t length = uuid_length(text);
    if (length || (length = email_length(text)))
        return length;
    length = span(text, is_in_word);
    bool has_digit = span(text, is_letter) < length;
    bool is_hash = length >= 8 && span(text, is_hex) == length;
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
    size_t length = is_digit(*at) ? span(at, is_in_word) : 0;
    if (length == 0 || length > 5 ||
        (at[length] && strchr(".,-/", at[length]) && is_digit(at[length + 1])))
        return 0;
    const char *end = at;
    while (end > reason && strchr(" :=([\"'_", end[-1]))
        end--;
    const char *word = end;
    while (word > reason && is_letter(word[-1]))
        word--;
    size_t size = (size_t)(end - word);
    if (is_among(word, size, WORDS("sqlstate")))
        return length;
    if (length > 3 || span(at, is_digit) < length)
        return 0;
    if (is_among(word, size, WORDS("status", "code", "errno", "exit", "signal")) ||
        ends_with_code(word, size))
        return length;
    if (length < 3 || *at < '1' || *at > '5')
        return 0;
    const char *next = at + length + (at[length] == ' ');
    bool phrase = *at >= '4' && is_capital(*next) &&
                  is_among(next, span(next, is_letter),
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
    if (*at != 'H' || strncmp(at, "HTTP/", 5) != 0)
        return 0;
    size_t length = 5 + strspn(at + 5, "0123456789.");
    return at[length] == ' ' && span(at + length + 1, is_in_word) == 3 ? length + 4 : 0;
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
        bool is_sign = *at == '-' && (at == reason || !is_in_word(at[-1]));
        size_t length = is_in_user(*at) ? id_length(at + is_sign) : 0;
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
            length = span(at, is_in_word);
            length += length == 0;
            pattern = append(pattern, end, at, length);
            at += length;
        }
    }
    *pattern = '\0';
}
