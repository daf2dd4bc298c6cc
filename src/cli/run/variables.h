/* The environment of the program: what it is told of the message, and what it inherits. */
#ifndef CLI_RUN_VARIABLES_H
#define CLI_RUN_VARIABLES_H

#include "rmqretry.h"

typedef struct {
    char **list; /* ends with NULL */
    size_t count;
} run_variables;

run_variables run_variables_new(const char *queue, const rmqr_message *message);
void run_variables_free(run_variables *all);

#endif
