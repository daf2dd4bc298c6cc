/* The commands that work on a main queue and the queues beside it. */
#include "cli/flags/command.h"

extern const cli_command cli_run, cli_publish, cli_declare, cli_status, cli_doctor, cli_prune;

const cli_command *const cli_queue_commands[] = {
    &cli_run, &cli_publish, &cli_declare, &cli_status, &cli_doctor, &cli_prune, NULL};
