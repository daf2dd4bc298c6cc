/* Starting the program for one message. */
#ifndef CLI_RUN_SPAWN_H
#define CLI_RUN_SPAWN_H

#include "rmqretry.h"

#include <sys/types.h>

typedef struct {
    pid_t pid;  /* also that of its process group */
    int errors; /* reads its stderr; you close it */
} run_child;

/* Once, first: keeps what our parent left behind from reaching the programs. */
void run_spawn_prepare(void);

/* Returns 0 or an errno. */
int run_spawn(run_child *child, char **argv, const char *queue, const rmqr_message *message);

#endif
