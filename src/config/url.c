#include "config/url.h"

#include "base/error.h"
#include "config/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define URL_SEPARATORS " \t\r\n"

/* Parameters of this and other clients that only tune a connection, and which we do without. */
static const char *const harmless_parameters[] = {"channel_max",
                                                  "frame_max",
                                                  "channelMax",
                                                  "frameMax",
                                                  "locale",
                                                  "name",
                                                  "connection_name",
                                                  "connection_attempts",
                                                  "retry_delay",
                                                  "socket_timeout",
                                                  "stack_timeout",
                                                  "blocked_connection_timeout",
                                                  "heartbeat_interval",
                                                  NULL};

/* The URL at `index`, and its length, which is 0 if the list is shorter. */
static const char *find_url(const char *urls, size_t index, size_t *length) {
    *length = 0;
    for (size_t i = 0; i <= index; i++) {
        urls += *length + strspn(urls + *length, URL_SEPARATORS);
        *length = strcspn(urls, URL_SEPARATORS);
    }
    return urls;
}

size_t rmqr_url_count(const rmqr_options *options) {
    size_t count = 0;
    for (size_t length = 0; find_url(options->urls, count, &length) && length > 0;)
        count++;
    return count;
}

/* The byte that a %XX at `text` stands for, or -1. */
static int escaped_byte(const char *text) {
    if (*text != '%' || strspn(text + 1, "0123456789abcdefABCDEF") < 2)
        return -1;
    return (int)strtol((char[]){text[1], text[2], '\0'}, NULL, 16);
}

static bool decode_in_place(char *text) {
    char *end = text;
    while (*text) {
        int byte = *text == '%' ? escaped_byte(text) : (unsigned char)*text;
        if (byte <= 0)
            return false;
        text += *text == '%' ? 3 : 1;
        *end++ = (char)byte;
    }
    *end = '\0';
    return true;
}

/*
 * Writes the URL, less its query, in the narrower form that amqp_parse_url takes: that refuses an
 * upper-case scheme, escapes beyond ASCII, and the : and @ that a vhost may have. Returns the
 * query, or NULL if the URL is malformed.
 */
static const char *narrow_url(char *out, const char *url) {
    const char *scheme = strncasecmp(url, "amqps://", 8) == 0 ? "amqps://" : "amqp://";
    if (strncasecmp(url, scheme, strlen(scheme)) != 0)
        return NULL;
    out = stpcpy(out, scheme);
    url += strlen(scheme);
    const char *path = url + strcspn(url, "/?");
    const char *query = url + strcspn(url, "?");
    /* A later @ more likely ends a password that has a / or ? in it, which no error may show. */
    size_t authority = (size_t)(path - url);
    if (strpbrk(query, "@#") ||
        (strchr(path, '@') && memchr(url, ':', authority) && !memchr(url, '@', authority)))
        return NULL;
    /* Celery and others write the vhost "/" unescaped. */
    const char *end = query - path == 2 && path[1] == '/' ? path : query;
    for (const char *at = url; at < end; at++) {
        if (escaped_byte(at) >= 0x80) {
            *out++ = (char)escaped_byte(at);
            at += 2;
        } else if (at > path && (*at == ':' || *at == '@')) {
            out = stpcpy(out, *at == ':' ? "%3A" : "%40");
        } else {
            *out++ = *at;
        }
    }
    *out = '\0';
    return query + (*query == '?');
}

typedef struct {
    rmqr_options *options;
    const struct amqp_connection_info *parts;
    size_t number;
    bool names_mechanism, allows_password;
} url_query;

static void set_from_parameter(url_query *query, const rmqr_option *option, const char *value) {
    /* 0 asks for no heartbeat or no timeout, with which a dead connection would go unnoticed. */
    if (option->kind != RMQR_KIND_TEXT && strcmp(value, "0") == 0)
        return;
    rmqr_label label;
    (void)snprintf(label.text, sizeof label.text, "parameter %s of URL %zu", option->url_parameter,
                   query->number);
    rmqr_options_set_label(query->options, option->name, label.text);
    rmqr_status remembered = rmqr_options_set(query->options, option->name, value, NULL);
    (void)remembered;
}

/* Returns NULL, or why the parameter is refused. */
static const char *take_parameter(url_query *query, const char *name, const char *value) {
    for (const rmqr_option *option = rmqr_option_table; option->name; option++)
        if (option->url_parameter && strcmp(option->url_parameter, name) == 0) {
            set_from_parameter(query, option, value);
            return NULL;
        }
    for (const char *const *harmless = harmless_parameters; *harmless; harmless++)
        if (strcmp(*harmless, name) == 0)
            return NULL;
    if (strcmp(name, "auth_mechanism") == 0) {
        query->names_mechanism = true;
        query->allows_password |= !strcasecmp(value, "plain") || !strcasecmp(value, "amqplain");
        return NULL;
    }
    bool verify = strcmp(name, "verify") == 0;
    if (!verify && strcmp(name, "server_name_indication") != 0)
        return "is not one that we know, and may be meant for security: remove it";
    /* The certificate and its name are verified all the same. */
    if (strcmp(value, verify ? "verify_none" : "disable") == 0)
        return NULL;
    if (!query->parts->ssl)
        return "is for TLS, and the connection would not be encrypted: write amqps://";
    if (verify)
        return strcmp(value, "verify_peer") == 0 ? NULL : "must be verify_peer or verify_none";
    return strcasecmp(value, query->parts->host) == 0
               ? NULL
               : "must be the URL's host, against which the certificate is verified";
}

/* Cuts `text` into pieces. */
static void apply_query(url_query *query, char *text) {
    rmqr_error *problem = &query->options->problem;
    while (text && !problem->status) {
        char *value = strsep(&text, "&");
        char *name = strsep(&value, "=");
        if (!*name && !value)
            continue;
        const char *why = decode_in_place(name) && (!value || decode_in_place(value))
                              ? take_parameter(query, name, value ? value : "")
                              : "has a % that is not of the form %2F";
        if (why)
            rmqr_error_set(problem, RMQR_E_INVALID, "parameter '%.64s' of URL %zu %s", name,
                           query->number, why);
    }
    if (!problem->status && query->names_mechanism && !query->allows_password)
        rmqr_error_set(problem, RMQR_E_INVALID,
                       "parameter 'auth_mechanism' of URL %zu rules out a password, with which we "
                       "log in: allow plain, or use a connect hook",
                       query->number);
}

static void check_tls_files(rmqr_options *options, const rmqr_url *url, size_t number) {
    if (*options->key_file && !*options->cert_file)
        rmqr_option_refuse(options, "cert_file", "is missing, and %s needs it",
                           RMQR_OPTION(options, "key_file"));
    else if ((*options->ca_file || *options->cert_file) && !url->parts.ssl)
        rmqr_option_refuse(options, *options->ca_file ? "ca_file" : "cert_file",
                           "is set, but URL %zu is not amqps:// and would not be encrypted",
                           number);
}

static void read_url_into(rmqr_url *url, rmqr_options *options, size_t index) {
    size_t length = 0;
    char *text = (char *)find_url(options->urls, index, &length);
    text[length] = '\0';
    char *query = (char *)narrow_url(url->text, text);
    /* The text is never repeated: in a malformed URL, any part may be the password. */
    if (!query || amqp_parse_url(url->text, &url->parts) != AMQP_STATUS_OK) {
        rmqr_error_set(&options->problem, RMQR_E_INVALID,
                       "URL %zu is not of the form amqp[s]://user:password@host:port/vhost?query "
                       "(percent-encode @ : / ? # and %% in a part, and separate several URLs "
                       "with spaces)",
                       index + 1);
        return;
    }
    /* People end a URL with a slash and mean the default vhost. */
    if (!*url->parts.vhost)
        url->parts.vhost = "/";
    apply_query(&(url_query){.options = options, .parts = &url->parts, .number = index + 1}, query);
    check_tls_files(options, url, index + 1);
}

rmqr_options *rmqr_url_read(rmqr_url *url, const rmqr_options *options, size_t index,
                            rmqr_error *error) {
    rmqr_options *own = malloc(sizeof *own);
    if (own) {
        *own = *options;
        read_url_into(url, own, index);
    }
    if (!rmqr_options_check(own, error))
        return own;
    free(own);
    return NULL;
}
