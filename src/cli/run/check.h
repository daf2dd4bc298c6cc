/* Finding out whether a program can be started, without running it. */
#ifndef CLI_RUN_CHECK_H
#define CLI_RUN_CHECK_H

#include <stdbool.h>

typedef struct {
    char text[1024];
} run_problem;

/* `name` is a path, or is looked up on PATH. If the result is false, `problem` says why. */
bool run_can_start(const char *name, run_problem *problem);

#endif
