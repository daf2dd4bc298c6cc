#include "amqp/credentials.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Longer than any process runs, and short enough to add to a clock. */
#define LONGEST_VALIDITY_S INT64_C(100000000000)

#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* What follows the key "exp" of the outermost object, or NULL. */
static const char *find_expiry_claim(const char *json) {
    for (int depth = 0; *json; json++) {
        depth += (*json == '{' || *json == '[') - (*json == '}' || *json == ']');
        if (*json != '"')
            continue;
        bool wanted = depth == 1 && strncmp(json, "\"exp\"", 5) == 0;
        for (json++; *json && *json != '"'; json++)
            json += *json == '\\' && json[1];
        if (!*json)
            break;
        const char *next = json + 1 + strspn(json + 1, " \t\r\n");
        if (wanted && *next == ':')
            return next + 1;
    }
    return NULL;
}

int64_t rmqr_token_expiry_ms(const char *token) {
    const char *claims = strchr(token, '.');
    const char *end = claims ? strchr(++claims, '.') : NULL;
    if (!end)
        return 0;
    size_t length = (size_t)(end - claims);
    size_t padded = (length + 3) / 4 * 4;
    unsigned char *base64 = calloc(2, padded + 1);
    if (!base64)
        return 0;
    for (size_t i = 0; i < padded; i++)
        base64[i] = i >= length        ? '='
                    : claims[i] == '-' ? '+'
                    : claims[i] == '_' ? '/'
                                       : (unsigned char)claims[i];
    unsigned char *json = base64 + padded + 1;
    const char *claim =
        EVP_DecodeBlock(json, base64, (int)padded) > 0 ? find_expiry_claim((char *)json) : NULL;
    int64_t expiry_s = claim ? strtoll(claim, NULL, 10) : 0;
    free(base64);
    return rmqr_max(0, rmqr_min(expiry_s, LONGEST_VALIDITY_S)) * 1000;
}

/* Returns NULL, or what is wrong with the file. */
static const char *read_whole_file(const char *path, char *text, size_t size) {
    /* Without O_NONBLOCK, a named pipe would hold the connection up for ever. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return strerror(errno);
    size_t length = 0;
    ssize_t got = 0;
    while (length < size && (got = read(file, text + length, size - length)) > 0)
        length += (size_t)got;
    int read_errno = errno;
    close(file);
    if (got < 0)
        return strerror(read_errno);
    if (length == size)
        return "it may have at most 32767 bytes";
    if (memchr(text, '\0', length))
        return "it is not UTF-8 text (UTF-16, perhaps): save it as UTF-8";
    text[length] = '\0';
    return NULL;
}

/* Cuts the next line that is not blank out of `*rest`. NULL if there is none. */
static char *next_line(char **rest) {
    char *line = NULL;
    do {
        line = strsep(rest, "\r\n");
    } while (line && !line[strspn(line, BLANKS)]);
    return line;
}

static char *trim(char *line) {
    line += strspn(line, BLANKS);
    size_t length = strlen(line);
    while (length > 0 && strchr(BLANKS, line[length - 1]))
        length--;
    line[length] = '\0';
    return line;
}

/* A password keeps its spaces, since they may be a part of it. */
static const char *read_credentials_file(const char *path, rmqr_login *login) {
    char *rest = login->password;
    const char *problem = read_whole_file(path, rest, sizeof login->password);
    if (problem)
        return problem;
    if (strncmp(rest, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        rest += strlen(BYTE_ORDER_MARK);
    char *first = next_line(&rest);
    char *second = next_line(&rest);
    if (!first)
        return "it is empty";
    if (next_line(&rest) || (second && strlen(first) >= sizeof login->user))
        return "it must have one line, the password or token, or two: the user and the password";
    if (second)
        (void)snprintf(login->user, sizeof login->user, "%s", trim(first));
    const char *password = second ? second : first;
    memmove(login->password, password, strlen(password) + 1);
    return NULL;
}

static rmqr_status ask_for_login(const rmqr_options *options, rmqr_login *login,
                                 rmqr_error *error) {
    rmqr_error cause = {RMQR_OK, "it gave no reason"};
    rmqr_status status = options->login_callback(login, &cause, options->login_context);
    if (status)
        return rmqr_error_set(error, status, "the login callback failed: %.*s",
                              (int)sizeof cause.text, cause.text);
    if (!memchr(login->password, '\0', sizeof login->password) ||
        !memchr(login->user, '\0', sizeof login->user) ||
        !memchr(login->vhost, '\0', sizeof login->vhost))
        return rmqr_error_set(error, RMQR_E_INVALID, "the login callback left a text unterminated");
    return RMQR_OK;
}

rmqr_status rmqr_credentials_read(const rmqr_options *options, const rmqr_url *url,
                                  rmqr_login *login, rmqr_error *error) {
    const struct amqp_connection_info *parts = &url->parts;
    if (strlen(parts->user) >= sizeof login->user || strlen(parts->vhost) >= sizeof login->vhost)
        return rmqr_error_set(error, RMQR_E_INVALID, "a URL's user and vhost may have 255 bytes");
    (void)snprintf(login->vhost, sizeof login->vhost, "%s", parts->vhost);
    (void)snprintf(login->user, sizeof login->user, "%s", parts->user);
    (void)snprintf(login->password, sizeof login->password, "%s", parts->password);
    login->valid_for_ms = 0;
    if (!rmqr_credentials_change(options))
        return RMQR_OK;

    const char *path = options->credentials_file;
    const char *problem = *path ? read_credentials_file(path, login) : NULL;
    if (problem)
        return rmqr_error_set(error, RMQR_E_ACCESS, "cannot use %s '%s': %s",
                              RMQR_OPTION(options, "credentials_file"), path, problem);
    rmqr_status status = options->login_callback ? ask_for_login(options, login, error) : RMQR_OK;
    int64_t expiry_ms = status || login->valid_for_ms ? 0 : rmqr_token_expiry_ms(login->password);
    if (expiry_ms) {
        int64_t left_ms = expiry_ms - rmqr_unix_ms();
        login->valid_for_ms = left_ms ? left_ms : -1;
    }
    login->valid_for_ms = rmqr_min(login->valid_for_ms, LONGEST_VALIDITY_S * 1000);
    return status;
}

void rmqr_login_free(rmqr_login *login) {
    if (login)
        OPENSSL_cleanse(login, sizeof *login);
    free(login);
}

rmqr_status rmqr_options_get_login(const rmqr_options *options, rmqr_login *login,
                                   rmqr_error *error) {
    rmqr_error cause;
    rmqr_url url;
    rmqr_options *own =
        rmqr_options_check(options, &cause) ? NULL : rmqr_url_read(&url, options, 0, &cause);
    if (!own)
        return rmqr_error_copy(error, &cause);
    rmqr_options_free(own);
    return rmqr_credentials_read(options, &url, login, error);
}
