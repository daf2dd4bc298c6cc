/* All commands, for the overview, the completions and the manual. */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "cli/flags/command.h"

/* NULL after the last. */
const cli_command *cli_command_at(size_t index);

/* NULL if there is none. */
const cli_command *cli_command_named(const char *name);

/* The command that a mistyped name most likely meant, or NULL. */
const cli_command *cli_command_like(const char *name);

#endif
