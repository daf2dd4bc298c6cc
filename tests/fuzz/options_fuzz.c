/* Any text as a list of URLs, as the value of each option, as a variable and as a token. */
#include "amqp/credentials.h"
#include "config/config.h"
#include "config/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static rmqr_config config;

static void require(bool condition) {
    if (!condition)
        abort();
}

/* A URL that librabbitmq accepts must mean the same to us. */
static void read_urls(const char *text) {
    rmqr_options *options = rmqr_options_new(text, "q");
    size_t count = rmqr_options_check(options, NULL) ? 0 : rmqr_url_count(options);
    for (size_t i = 0; i < count; i++) {
        rmqr_url url;
        rmqr_error error;
        rmqr_options *own = rmqr_url_read(&url, options, i, &error);
        require(own || error.status == RMQR_E_INVALID);
        char *copy = strdup(text);
        struct amqp_connection_info theirs;
        if (!strpbrk(text, " \t\r\n") && amqp_parse_url(copy, &theirs) == AMQP_STATUS_OK)
            require(own && url.parts.ssl == theirs.ssl && url.parts.port == theirs.port &&
                    !strcmp(url.parts.user, theirs.user) && !strcmp(url.parts.host, theirs.host) &&
                    !strcmp(url.parts.password, theirs.password) &&
                    !strcmp(url.parts.vhost, *theirs.vhost ? theirs.vhost : "/"));
        free(copy);
        rmqr_options_free(own);
    }
    rmqr_options_free(options);
}

static void set_each_option(const char *text) {
    for (const rmqr_option *option = rmqr_option_table; option->name; option++) {
        rmqr_options *options = rmqr_options_new("amqp://", "q");
        rmqr_error error;
        if (rmqr_options_set(options, option->name, text, &error))
            require(error.status == RMQR_E_INVALID && strstr(error.text, option->name));
        else
            rmqr_config_init(&config, options, true, &error);
        rmqr_options_free(options);
    }
}

static void read_variable(const char *text) {
    char *entries[] = {NULL, NULL};
    require(asprintf(entries, "ORDERS_%s", text) > 0);
    char **real = environ;
    environ = entries;
    rmqr_options *options = rmqr_options_new("amqp://", "q");
    rmqr_options_read_environment(options, "ORDERS_");
    environ = real;
    rmqr_config_init(&config, options, true, NULL);
    rmqr_options_free(options);
    free(*entries);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size);
    /* The first byte chooses, since to set every option is far slower than the rest. */
    if (*text == '!')
        set_each_option(text + 1);
    else if (*text == '$')
        read_variable(text + 1);
    else
        read_urls(text);
    require(rmqr_token_expiry_ms(text) >= 0);
    free(text);
    return 0;
}
