/* Starting a program with a message's body on its stdin. */
#ifndef CLI_RUN_SPAWN_H
#define CLI_RUN_SPAWN_H

#include "rmqretry.h"

#include <sys/types.h>

typedef struct {
    pid_t pid;          /* also that of its process group */
    int output, errors; /* read its stdout and stderr; you close each that is not -1 */
} run_child;

/* Once, first: keeps what our parent left behind from reaching the programs. */
void run_spawn_prepare(void);

/* Returns 0 or an errno. Unless `capture_output`, the program shares our stdout. */
int run_spawn(run_child *child, char **argv, char **environment, amqp_bytes_t input,
              bool capture_output);

#endif
