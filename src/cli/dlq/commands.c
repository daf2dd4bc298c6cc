/* The commands that read or move messages. */
#include "cli/flags/command.h"

extern const cli_command cli_summary, cli_list, cli_show, cli_replay, cli_export, cli_import,
    cli_purge, cli_waiting, cli_retry_now;

const cli_command *const cli_message_commands[] = {
    &cli_summary, &cli_list,  &cli_show,    &cli_replay,    &cli_export,
    &cli_import,  &cli_purge, &cli_waiting, &cli_retry_now, NULL};
