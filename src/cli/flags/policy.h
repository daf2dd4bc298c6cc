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

/* Options for the queue that is the first operand. NULL after a usage error has been printed. */
rmqr_options *cli_worker_options_new(const cli_args *args);

/* Each calls the setter if the flag was given. */
void cli_set_int(rmqr_options *options, void (*set)(rmqr_options *, int), const cli_args *args,
                 const char *name);
void cli_set_ms(rmqr_options *options, void (*set)(rmqr_options *, int64_t), const cli_args *args,
                const char *name);

#endif
