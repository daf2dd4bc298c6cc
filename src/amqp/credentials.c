#include "amqp/credentials.h"

#include "base/clock.h"
#include "base/error.h"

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
    const char *problem = got < 0                      ? strerror(errno)
                          : length == size             ? "it may have at most 32767 bytes"
                          : memchr(text, '\0', length) ? "it is not text"
                                                       : NULL;
    close(file);
    while (!problem && length > 0 && (text[length - 1] == '\n' || text[length - 1] == '\r'))
        length--;
    text[problem ? 0 : length] = '\0';
    return problem || length > 0 ? problem : "it is empty";
}

static const char *read_credentials_file(const char *path, rmqr_login *login) {
    char *text = login->password;
    const char *problem = read_whole_file(path, text, sizeof login->password);
    const char *second = strchr(text, '\n');
    if (problem || !second++)
        return problem;
    size_t length = strcspn(text, "\r\n");
    if (strchr(second, '\n') || length >= sizeof login->user)
        return "it must have one line, the password or token, or two: the user and the password";
    *(char *)mempcpy(login->user, text, length) = '\0';
    memmove(text, second, strlen(second) + 1);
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
