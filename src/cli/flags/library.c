/* The connection flags, and the library's errors in the words of the command. */
#include "cli/flags/command.h"
#include "cli/flags/values.h"
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>

const cli_flag_group cli_connection_flags = {
    "Connection",
    (const cli_flag[]){
        {"url", CLI_TEXTS, "URL",
         "amqp[s]://user:password@host:port/vhost; repeat it for other nodes (default: "
         "$RMQRETRY_URL, which keeps the password out of ps, else amqp://localhost)",
         .option = "url"},
        {"ca-file", CLI_TEXT, "FILE", "the authorities to trust, as PEM (default: the system's)",
         .option = "ca_file"},
        {"cert-file", CLI_TEXT, "FILE", "a client certificate, as PEM", .option = "cert_file"},
        {"key-file", CLI_TEXT, "FILE", "its unencrypted key (default: it is in --cert-file)",
         .option = "key_file"},
        {"exchange", CLI_TEXT, "NAME", "publish through this direct exchange, not the default one",
         .option = "copy_exchange"},
        {"heartbeat", CLI_DURATION, "D", "rounded up to seconds (default 30s)", 1000, 3600000,
         "heartbeat_s"},
        {"network-timeout", CLI_DURATION, "D", "the limit on a connect or a reply (default 10s)", 1,
         CLI_DAY_MS, "network_timeout_ms"},
        {0}}};

char *cli_urls(const cli_args *args) {
    char *urls = NULL;
    size_t length = 0;
    FILE *stream = cli_must(open_memstream(&urls, &length));
    const char *url = NULL;
    for (size_t i = 0; (url = cli_text_at(args, "url", i)); i++)
        fprintf(stream, "%s%s", i ? " " : "", url);
    if (!cli_has(args, "url"))
        fputs((url = getenv("RMQRETRY_URL")) ? url : "amqp://localhost", stream);
    fclose(stream);
    return cli_must(urls);
}

rmqr_options *cli_options_new(const cli_args *args, const char *queue) {
    char *urls = cli_urls(args);
    rmqr_options *options = rmqr_options_new(urls, queue);
    free(urls);
    const char *certificate = cli_text(args, "cert-file");
    const char *key = cli_text(args, "key-file");
    if (certificate || key)
        rmqr_options_set_client_certificate(options, certificate ? certificate : "",
                                            key ? key : certificate);
    if (cli_has(args, "ca-file"))
        rmqr_options_set_ca_file(options, cli_text(args, "ca-file"));
    if (cli_has(args, "exchange"))
        rmqr_options_set_copy_exchange(options, cli_text(args, "exchange"));
    if (cli_has(args, "heartbeat"))
        rmqr_options_set_heartbeat_s(options,
                                     (int)((cli_integer(args, "heartbeat", 0) + 999) / 1000));
    if (cli_has(args, "network-timeout"))
        rmqr_options_set_network_timeout_ms(options, cli_integer(args, "network-timeout", 0));
    return options;
}

static size_t word_length(const char *text) { return strspn(text, "abcdefghijklmnopqrstuvwxyz_"); }

static const cli_flag *flag_for(const cli_args *args, const char *word) {
    size_t length = word_length(word);
    for (size_t i = 0; i < args->flag_count; i++) {
        const char *option = args->flags[i]->option;
        if (option && strlen(option) == length && strncmp(option, word, length) == 0)
            return args->flags[i];
    }
    return NULL;
}

/* A text about options lists them without saying "option" before each. Quoted names are kept. */
static char *name_flags(const cli_args *args, const char *text, bool about_options) {
    char *result = NULL;
    size_t size = 0;
    FILE *stream = cli_must(open_memstream(&result, &size));
    while (*text) {
        size_t prefix = strncmp(text, "option ", 7) == 0    ? 7
                        : strncmp(text, "options ", 8) == 0 ? 8
                                                            : 0;
        const cli_flag *flag = prefix || about_options ? flag_for(args, text + prefix) : NULL;
        if (flag) {
            fprintf(stream, "--%s", flag->name);
            text += prefix + word_length(text + prefix);
        }
        size_t length = *text == '\'' ? 1 + strcspn(text + 1, "'") : 0;
        length += strcspn(text + length, " ");
        length += text[length] == ' ';
        fwrite(text, 1, length, stream);
        text += length;
    }
    fclose(stream);
    return cli_must(result);
}

char *cli_name_flags(const cli_args *args, const char *text) {
    return name_flags(args, text, false);
}

int cli_library_error(const cli_args *args, const rmqr_error *error) {
    bool invalid = error->status == RMQR_E_INVALID;
    char *text = name_flags(args, error->text, invalid);
    int exit_code = invalid ? cli_usage_error(args, "%s", text) : cli_fail("%s", text);
    free(text);
    return exit_code;
}
