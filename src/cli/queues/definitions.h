/* Queues, exchanges and bindings in the form that `rabbitmqctl import_definitions` reads. */
#ifndef CLI_DEFINITIONS_H
#define CLI_DEFINITIONS_H

#include "cli/api/json.h"

typedef struct {
    const char *vhost;
    json_t *queues, *exchanges, *bindings; /* arrays */
    json_t *document;                      /* which holds them, and lasts until the command exits */
    bool unwritable;                       /* a name that is not UTF-8 was left out */
} cli_definitions;

cli_definitions cli_definitions_new(const char *vhost);

/* Defines the queue with its bindings. It fits rmqr_queue_callback. */
void cli_define_queue(const rmqr_queue *queue, void *definitions);

/* Defines the binding, and its exchange unless the type is NULL. */
void cli_define_binding(cli_definitions *all, const char *queue, rmqr_queue_binding binding);

#endif
