/* The flags that decide which queues a worker has, shared by run, declare and status. */
#ifndef CLI_POLICY_H
#define CLI_POLICY_H

#include "cli/flags/command.h"

extern const cli_flag_group cli_policy_flags, cli_queue_flags;

/* A row for a table of flags. */
#define CLI_KEEP_ROUTING_KEY_FLAG                                                                  \
    {                                                                                              \
        "keep-routing-key", CLI_SWITCH,                                                            \
            .help = "retries and replays reach the queue with the producer's routing key",         \
            .option = "keep_routing_key"                                                           \
    }

/* Options with every flag applied. */
rmqr_options *cli_queue_options_new(const cli_args *args, const char *queue);

/* The same for the queue that is the first operand. */
rmqr_options *cli_worker_options_new(const cli_args *args);

#endif
