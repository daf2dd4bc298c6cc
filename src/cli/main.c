/* The rmqretry command: finds the command that was asked for. */
#include "cli/commands.h"
#include "cli/output/output.h"

#include <string.h>

static int print_overview(FILE *stream) {
    fputs("Usage: rmqretry COMMAND [FLAG]... [ARGUMENT]...\n\n"
          "Retries, backoff and a dead-letter queue (DLQ) for RabbitMQ consumers.\n\n"
          "Commands:\n",
          stream);
    const cli_command *command = NULL;
    for (size_t i = 0; (command = cli_command_at(i)); i++)
        fprintf(stream, "  %-10s %s\n", command->name, command->summary);
    fputs("\n'rmqretry COMMAND --help' shows its flags, 'rmqretry --version' the version.\n"
          "The exit code is 0, 1 for a failure, or 2 for wrong usage.\n\n"
          "Example:\n"
          "  export RMQRETRY_URL=amqp://user:password@localhost\n"
          "  rmqretry run orders -- ./handle-order\n"
          "  rmqretry summary orders.dlq\n",
          stream);
    return stream == stdout ? CLI_OK : CLI_USAGE;
}

static int dispatch(int argc, char **argv) {
    if (argc < 1)
        return print_overview(stderr);
    if (strcmp(argv[0], "--version") == 0) {
        printf("rmqretry %s\n", rmqr_version());
        return CLI_OK;
    }
    bool help = !strcmp(argv[0], "--help") || !strcmp(argv[0], "-h") || !strcmp(argv[0], "help");
    if (help && argc == 1)
        return print_overview(stdout);
    const char *name = argv[help];
    const cli_command *command = cli_command_named(name);
    if (command && !help)
        return cli_invoke(command, argc, argv);
    if (command) {
        cli_print_help(command);
        return CLI_OK;
    }
    if (*name == '-')
        cli_message("the command comes first, and flags such as %.*s after it",
                    (int)strcspn(name, "="), name);
    else if ((command = cli_command_like(name)))
        cli_message("there is no command '%s': did you mean '%s'?", name, command->name);
    else
        cli_message("there is no command '%s'", name);
    fputs("Try 'rmqretry --help'.\n", stderr);
    return CLI_USAGE;
}

int main(int argc, char **argv) {
    cli_output_init();
    return cli_stdout_finish(dispatch(argc - 1, argv + 1));
}
