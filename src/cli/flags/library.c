/* The connection flags, and the way from flags to the library's options. */
#include "cli/flags/command.h"
#include "cli/keep.h"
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
        {"credentials-file", CLI_TEXT, "FILE",
         "the password or OAuth 2 token, or the user and the password on two lines; read at each "
         "connect, and again before a token expires",
         .option = "credentials_file"},
        {"ca-file", CLI_TEXT, "FILE", "the authorities to trust, as PEM (default: the system's)",
         .option = "ca_file"},
        {"cert-file", CLI_TEXT, "FILE", "a client certificate, as PEM", .option = "cert_file"},
        {"key-file", CLI_TEXT, "FILE", "its unencrypted key (default: it is in --cert-file)",
         .option = "key_file"},
        {"exchange", CLI_TEXT, "NAME", "publish through this direct exchange, not the default one",
         .option = "copy_exchange"},
        {"heartbeat", CLI_DURATION, "D", "rounded up to seconds (default 30s)",
         .option = "heartbeat"},
        {"network-timeout", CLI_DURATION, "D", "the limit on a connect or a reply (default 10s)",
         .option = "network_timeout"},
        {0}}};

const char *cli_first_url(const cli_args *args) {
    const char *url = cli_has(args, "url") ? cli_text(args, "url") : getenv("RMQRETRY_URL");
    return url ? url : "amqp://localhost";
}

static void label_option(rmqr_options *options, const char *option, const cli_flag *flag) {
    char label[64];
    snprintf(label, sizeof label, "--%s", flag->name);
    rmqr_options_set_label(options, option, label);
}

/* A bad value is remembered in the options. Some names are not options, and get only a label. */
static void set_option(rmqr_options *options, const char *option, const char *text) {
    rmqr_status remembered = rmqr_options_set(options, option, text, NULL);
    (void)remembered;
}

/* In the library, poison codes and discard codes are options of their own. */
static void add_exit_rule(rmqr_options *options, const cli_flag *flag, const char *text) {
    size_t length = strcspn(text, "=");
    const char *codes = NULL;
    if (length > 0 && strcmp(text + length, "=poison") == 0)
        codes = "poison_codes";
    else if (length > 0 && strcmp(text + length, "=discard") == 0)
        codes = "discard_codes";
    char *value = cli_must(strndup(text, codes ? length : SIZE_MAX));
    label_option(options, "poison_codes", flag);
    label_option(options, "discard_codes", flag);
    set_option(options, codes ? codes : flag->option, value);
    free(value);
}

static void apply_flag(rmqr_options *options, const cli_args *args, const cli_flag *flag) {
    label_option(options, flag->option, flag);
    if (flag->kind == CLI_SWITCH && cli_has(args, flag->name))
        set_option(options, flag->option, strncmp(flag->name, "no-", 3) == 0 ? "false" : "true");
    /* The library takes these all at once. */
    if (strcmp(flag->option, "url") == 0)
        return;
    const char *text = NULL;
    for (size_t i = 0; (text = cli_text_at(args, flag->name, i)); i++) {
        if (strcmp(flag->option, "rules") == 0)
            add_exit_rule(options, flag, text);
        else
            set_option(options, flag->option, text);
    }
}

static rmqr_options *options_without_url(const cli_args *args, const char *queue) {
    rmqr_options *options = cli_must(rmqr_options_new(NULL, queue));
    rmqr_options_set_event_callback(options, NULL, NULL); /* each command prints its own way */
    const cli_flag *flag = NULL;
    for (size_t i = 0; (flag = cli_flag_at(args->command, i)); i++)
        if (flag->option)
            apply_flag(options, args, flag);
    return options;
}

rmqr_options *cli_options_new(const cli_args *args, const char *queue) {
    rmqr_options *options = options_without_url(args, queue);
    const char *urls = cli_first_url(args);
    for (size_t i = 1; cli_text_at(args, "url", i); i++)
        urls = cli_keep_format("%s %s", urls, cli_text_at(args, "url", i));
    set_option(options, "url", urls);
    return options;
}

rmqr_options *cli_worker_options_new(const cli_args *args) {
    return cli_options_new(args, args->operands[0]);
}

int cli_check_options(const cli_args *args) {
    rmqr_options *options = options_without_url(args, NULL);
    /* A good value, which brings out the first bad one. */
    rmqr_error error;
    rmqr_status status = rmqr_options_set(options, "retries", "0", &error);
    rmqr_options_free(options);
    return status ? cli_library_error(args, &error) : CLI_OK;
}

int cli_login_of(const cli_args *args, rmqr_login *login) {
    rmqr_options *options = cli_options_new(args, NULL);
    rmqr_error error;
    rmqr_status status = rmqr_options_get_login(options, login, &error);
    rmqr_options_free(options);
    return status ? cli_library_error(args, &error) : CLI_OK;
}

int cli_library_error(const cli_args *args, const rmqr_error *error) {
    return error->status == RMQR_E_INVALID ? cli_usage_error(args, "%s", error->text)
                                           : cli_fail("%s", error->text);
}
