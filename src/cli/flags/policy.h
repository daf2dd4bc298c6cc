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

/* Whether the flag is one of the group's. */
bool cli_group_has(const cli_flag_group *group, const char *flag);

/* Whether any flag was given that decides the names of the retry queues. */
bool cli_names_retry_queues(const cli_args *args);

#endif
