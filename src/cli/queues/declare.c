/* rmqretry declare */
#include "cli/flags/policy.h"
#include "cli/queues/definitions.h"

static int print_definitions(const cli_args *args, const rmqr_options *options) {
    /* Only the URL's vhost is needed, and --credentials-file may be on another machine. */
    rmqr_options *only_url = cli_must(rmqr_options_new(cli_first_url(args), NULL));
    rmqr_login login;
    rmqr_error error;
    rmqr_status status = rmqr_options_get_login(only_url, &login, &error);
    rmqr_options_free(only_url);
    cli_definitions all = cli_definitions_new(login.vhost);
    if (status || rmqr_queues_describe(options, cli_define_queue, &all, &error))
        return cli_library_error(args, &error);
    if (all.unwritable)
        return cli_usage_error(args, "a name is not valid UTF-8, so JSON cannot hold it");
    json_dumpf(all.document, stdout, JSON_INDENT(2));
    putchar('\n');
    return CLI_OK;
}

static void print_warning(const rmqr_event *event, void *unused) {
    (void)unused;
    cli_message("warning: %s", event->text);
}

static void print_name(const rmqr_queue *queue, void *unused) {
    (void)unused;
    cli_print_safe(stdout, amqp_cstring_bytes(queue->name));
    putchar('\n');
}

static int declare_queues(const cli_args *args, rmqr_options *options) {
    rmqr_options_set_event_callback(options, print_warning, NULL);
    rmqr_error error;
    if (rmqr_queues_declare(options, &error))
        return cli_library_error(args, &error);
    /* Only the broker shows the retry queues that keep the key unasked, and it may refuse to. */
    if (rmqr_queues_inspect(options, print_name, NULL, NULL) &&
        rmqr_queues_describe(options, print_name, NULL, &error))
        return cli_library_error(args, &error);
    return CLI_OK;
}

static int run_declare(const cli_args *args) {
    rmqr_options *options = cli_worker_options_new(args);
    int exit_code =
        cli_has(args, "print") ? print_definitions(args, options) : declare_queues(args, options);
    rmqr_options_free(options);
    return exit_code;
}

static const cli_flag_group flags = {
    "Flags",
    (const cli_flag[]){
        {"print", CLI_SWITCH,
         .help = "do not connect, but print RabbitMQ definitions for the vhost in the URL"},
        {0}}};

const cli_command cli_declare = {
    .name = "declare",
    .operands = "QUEUE",
    .summary = "set up the queues, or print them as RabbitMQ definitions",
    .description =
        "Sets up QUEUE, its retry queues and its DLQ as a worker with the same flags would, "
        "and prints their names. A QUEUE or DLQ that exists is left as it is.",
    .example = "rmqretry declare orders --quorum --retries 3\n"
               "rmqretry declare orders --print >orders.json\n"
               "rabbitmqctl import_definitions orders.json",
    .groups = {&flags, &cli_policy_flags, &cli_queue_flags},
    .run = run_declare};
