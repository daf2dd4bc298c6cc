#include "cli/commands.h"

#include <ctype.h>
#include <string.h>

enum { LONGEST_NAME = 24 };

extern const cli_command cli_run, cli_publish, cli_declare, cli_status, cli_doctor, cli_prune,
    cli_summary, cli_list, cli_show, cli_replay, cli_export, cli_import, cli_purge, cli_waiting,
    cli_retry_now, cli_completion;

const cli_command *cli_command_at(size_t index) {
    static const cli_command *const commands[] = {
        &cli_run,     &cli_publish, &cli_declare,   &cli_status,     &cli_doctor, &cli_prune,
        &cli_summary, &cli_list,    &cli_show,      &cli_replay,     &cli_export, &cli_import,
        &cli_purge,   &cli_waiting, &cli_retry_now, &cli_completion, NULL};
    return commands[index];
}

const cli_command *cli_command_named(const char *name) {
    size_t i = 0;
    while (cli_command_at(i) && strcmp(cli_command_at(i)->name, name) != 0)
        i++;
    return cli_command_at(i);
}

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

/* The fewest letters to add, drop, change or swap with a neighbour. */
static size_t distance(const char *typed, const char *name) {
    size_t rows = strnlen(typed, LONGEST_NAME);
    size_t columns = strnlen(name, LONGEST_NAME);
    size_t cost[LONGEST_NAME + 1][LONGEST_NAME + 1] = {{0}};
    for (size_t i = 0; i <= rows; i++)
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = i + j;
                continue;
            }
            bool differ = tolower((unsigned char)typed[i - 1]) != name[j - 1];
            cost[i][j] =
                least(least(cost[i - 1][j], cost[i][j - 1]) + 1, cost[i - 1][j - 1] + differ);
            if (i > 1 && j > 1 && typed[i - 1] == name[j - 2] && typed[i - 2] == name[j - 1])
                cost[i][j] = least(cost[i][j], cost[i - 2][j - 2] + 1);
        }
    return cost[rows][columns];
}

const cli_command *cli_command_like(const char *name) {
    size_t length = strlen(name);
    size_t best = length <= 4 ? 2 : 3;
    const cli_command *closest = NULL;
    const cli_command *command = NULL;
    for (size_t i = 0; (command = cli_command_at(i)); i++) {
        bool begins = length >= 3 && strncmp(command->name, name, length) == 0;
        size_t cost = begins ? 1 : distance(name, command->name);
        if (cost < best) {
            best = cost;
            closest = command;
        }
    }
    return closest;
}
