/* Starting the program for one message. */
#ifndef CLI_RUN_SPAWN_H
#define CLI_RUN_SPAWN_H

#include "cli/flags/command.h"

#include <sys/types.h>

typedef struct {
    pid_t pid;  /* also that of its process group */
    int errors; /* reads its stderr; you close it */
} run_child;

/* Returns 0 or an errno. */
int run_spawn(run_child *child, const cli_args *args, const rmqr_message *message);

#endif
