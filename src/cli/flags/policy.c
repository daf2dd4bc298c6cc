#include "cli/flags/policy.h"

#include <string.h>

const cli_flag_group cli_policy_flags = {
    "Retries",
    (const cli_flag[]){
        {"retries", CLI_INTEGER, "N",
         "retries before the DLQ (default 5, or one for each of --delays)", .option = "retries"},
        {"delay", CLI_DURATION, "D", "the first delay (default 1s)", .option = "delay"},
        {"factor", CLI_NUMBER, "X", "each delay is X times the one before (default 2)",
         .option = "factor"},
        {"max-delay", CLI_DURATION, "D", "caps a delay, before jitter (default 1m)",
         .option = "max_delay"},
        {"delays", CLI_TEXT, "D,D...", "a list, in place of the three flags above",
         .option = "delay_list"},
        {"jitter", CLI_NUMBER, "FRACTION",
         "lengthens each delay by up to this, from 0 to 1 (default 0.2; 0 for fixed or listed "
         "delays)",
         .option = "jitter"},
        {"lanes-per-delay", CLI_INTEGER, "N",
         "the most retry queues that share one delay's jitter (default 4)",
         .option = "lanes_per_delay"},
        {"max-retry-after", CLI_DURATION, "D",
         "adds the retry queues of a C worker that honours a retry-after of up to D",
         .option = "max_retry_after"},
        {"on-exit", CLI_TEXTS, "CODE=D,D...",
         "this exit code has its own retries, one after each delay; CODE=poison sends it straight "
         "to the DLQ, and CODE=discard drops it with a line in the log (may be repeated)",
         .option = "rules"},
        {"breaker", CLI_INTEGER, "N",
         "after N transient failures in a row, take one message at a time and spend no retries, "
         "until one succeeds (default: off)",
         .option = "breaker_failures"},
        {"no-quarantine", CLI_SWITCH,
         .help = "handle redelivered messages at once, and never dead-letter one for being there "
                 "when workers died",
         .option = "crash_quarantine"},
        {0}}};

const cli_flag_group cli_queue_flags = {
    "Queues",
    (const cli_flag[]){
        {"quorum", CLI_SWITCH, .help = "create a missing QUEUE as a quorum queue",
         .option = "create_quorum"},
        {"order-by", CLI_TEXT, "KEY",
         "keep the order of the messages that share this key, through retries: header:NAME, "
         "routing-key or correlation-id. QUEUE needs a single active consumer, and a missing one "
         "is created so",
         .option = "order_by"},
        {"consumer-timeout", CLI_DURATION, "D",
         "the broker's consumer_timeout, which the delays must fit in with --order-by (default "
         "30m)",
         .option = "consumer_timeout"},
        {"bind", CLI_TEXTS, "EXCHANGE:KEY",
         "bind QUEUE to this exchange, which is created as a topic exchange if it is missing (may "
         "be repeated)",
         .option = "bindings"},
        CLI_KEEP_ROUTING_KEY_FLAG,
        {"dlq", CLI_TEXT, "NAME", "the dead-letter queue (default QUEUE.dlq)", .option = "dlq"},
        {"dlq-ttl", CLI_DURATION, "D",
         "a DLQ that is created deletes letters after D (default: never)", .option = "dlq_ttl"},
        {"lane-prefix", CLI_TEXT, "TEXT",
         "how the names of retry queues begin (default 'QUEUE.retry.')", .option = "lane_prefix"},
        {"retry-queue", CLI_TEXT, "NAME", "one retry queue, with the fixed --delay",
         .option = "retry_queue"},
        {"suspect-queue", CLI_TEXT, "NAME",
         "for messages that may crash a worker (default QUEUE.suspect)", .option = "suspect_queue"},
        {0}}};

bool cli_group_has(const cli_flag_group *group, const char *flag) {
    const cli_flag *found = group->flags;
    while (found->name && strcmp(found->name, flag) != 0)
        found++;
    return found->name;
}

bool cli_names_retry_queues(const cli_args *args) {
    for (size_t i = 0; i < args->value_count; i++)
        if (cli_group_has(&cli_policy_flags, args->values[i].flag->name))
            return true;
    return cli_has(args, "lane-prefix") || cli_has(args, "retry-queue") ||
           cli_has(args, "keep-routing-key");
}
