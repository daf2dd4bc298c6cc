#include "cli/flags/policy.h"

#include "cli/flags/values.h"
#include "cli/output/output.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_DELAYS = 64 };

const cli_flag_group cli_policy_flags = {
    "Policy",
    (const cli_flag[]){
        {"retries", CLI_INTEGER, "N",
         "retries before the DLQ (default 5, or one for each of --delays)", 0, 1000000, "retries"},
        {"delay", CLI_DURATION, "D", "the first delay (default 1s)", 1, CLI_YEAR_MS, "delay_ms"},
        {"factor", CLI_NUMBER, "X", "each delay is X times the one before (default 2)", 1, 1000,
         "factor"},
        {"max-delay", CLI_DURATION, "D", "caps a delay, before jitter (default 1m)", 1, CLI_YEAR_MS,
         "max_delay_ms"},
        {"delays", CLI_TEXT, "D,D...", "a list, in place of the three flags above",
         .option = "delay_list_ms"},
        {"jitter", CLI_NUMBER, "FRACTION",
         "lengthens each delay by up to this, from 0 to 1 (default 0.2; 0 for fixed or listed "
         "delays)",
         0, 1, "jitter"},
        {"lanes-per-delay", CLI_INTEGER, "N",
         "the most retry queues that share one delay's jitter (default 4)", 1, 16,
         "lanes_per_delay"},
        {"max-retry-after", CLI_DURATION, "D",
         "adds the retry queues of a C worker that honours a retry-after of up to D", 1,
         CLI_YEAR_MS, "max_retry_after_ms"},
        {"on-exit", CLI_TEXTS, "CODE=D,D...",
         "this exit code has its own retries, one after each delay; CODE=poison sends it straight "
         "to the DLQ (may be repeated)",
         .option = "rule"},
        {"breaker", CLI_INTEGER, "N",
         "after N transient failures in a row, take one message at a time and spend no retries, "
         "until one succeeds (default: off)",
         0, 1000000, "breaker_failures"},
        {"no-quarantine", CLI_SWITCH,
         .help = "handle redelivered messages at once, and never dead-letter one for being there "
                 "when workers died"},
        {0}}};

const cli_flag_group cli_queue_flags = {
    "Queues",
    (const cli_flag[]){
        {"quorum", CLI_SWITCH, .help = "create a missing QUEUE as a quorum queue",
         .option = "create_quorum"},
        {"bind", CLI_TEXTS, "EXCHANGE:KEY",
         "bind QUEUE to this exchange, which is created as a topic exchange if it is missing (may "
         "be repeated)",
         .option = "bind"},
        CLI_KEEP_ROUTING_KEY_FLAG,
        {"dlq", CLI_TEXT, "NAME", "the dead-letter queue (default QUEUE.dlq)", .option = "dlq"},
        {"dlq-ttl", CLI_DURATION, "D",
         "a DLQ that is created deletes letters after D (default: never)", 1, 10 * CLI_YEAR_MS,
         "dlq_ttl_ms"},
        {"lane-prefix", CLI_TEXT, "TEXT",
         "how the names of retry queues begin (default 'QUEUE.retry.')", .option = "lane_prefix"},
        {"retry-queue", CLI_TEXT, "NAME", "one retry queue, with the fixed --delay",
         .option = "retry_queue"},
        {"suspect-queue", CLI_TEXT, "NAME",
         "for messages that may crash a worker (default QUEUE.suspect)", .option = "suspect_queue"},
        {0}}};

void cli_set_int(rmqr_options *options, void (*set)(rmqr_options *, int), const cli_args *args,
                 const char *name) {
    if (cli_has(args, name))
        set(options, (int)cli_integer(args, name, 0));
}

void cli_set_ms(rmqr_options *options, void (*set)(rmqr_options *, int64_t), const cli_args *args,
                const char *name) {
    if (cli_has(args, name))
        set(options, cli_integer(args, name, 0));
}

static void set_number(rmqr_options *options, void (*set)(rmqr_options *, double),
                       const cli_args *args, const char *name) {
    if (cli_has(args, name))
        set(options, cli_number(args, name, 0));
}

static void set_text(rmqr_options *options, void (*set)(rmqr_options *, const char *),
                     const cli_args *args, const char *name) {
    if (cli_has(args, name))
        set(options, cli_text(args, name));
}

/* Returns NULL, or what is wrong with the list. */
static const char *read_delays(const char *list, int64_t *delays_ms, size_t *length) {
    size_t count = 0;
    char *copy = cli_must(strdup(list));
    const char *problem = NULL;
    for (char *rest = copy; rest && !problem; count++) {
        const char *item = strsep(&rest, ",");
        problem = count == MAX_DELAYS
                      ? "it may have at most 64 delays"
                      : cli_parse_duration(item + strspn(item, " "), &delays_ms[count]);
        if (!problem && (delays_ms[count] < 1 || delays_ms[count] > CLI_YEAR_MS))
            problem = "each delay must be from 1ms to 365d";
    }
    free(copy);
    *length = count;
    return problem;
}

static const char *set_delays(rmqr_options *options, const char *list) {
    int64_t delays_ms[MAX_DELAYS];
    size_t count = 0;
    const char *problem = read_delays(list, delays_ms, &count);
    if (!problem)
        rmqr_options_set_delay_list_ms(options, delays_ms, count);
    return problem;
}

static const char *add_rule(rmqr_options *options, const char *text) {
    char *rest = NULL;
    int code = (int)strtol(text, &rest, 10);
    if (rest == text || *rest++ != '=')
        return "write CODE=D,D... or CODE=poison";
    if (strcmp(rest, "poison") == 0) {
        rmqr_options_add_poison_code(options, code);
        return NULL;
    }
    int64_t delays_ms[MAX_DELAYS];
    size_t count = 0;
    const char *problem = read_delays(rest, delays_ms, &count);
    if (!problem)
        rmqr_options_add_rule(options, code, (int)count, delays_ms, count);
    return problem;
}

static const char *add_binding(rmqr_options *options, const char *text) {
    const char *colon = strchr(text, ':');
    if (!colon)
        return "write EXCHANGE:KEY";
    char *exchange = cli_must(strndup(text, (size_t)(colon - text)));
    rmqr_options_add_binding(options, exchange, NULL, colon + 1);
    free(exchange);
    return NULL;
}

static int apply_each(rmqr_options *options, const char *(*apply)(rmqr_options *, const char *),
                      const cli_args *args, const char *name) {
    const char *text = NULL;
    for (size_t i = 0; (text = cli_text_at(args, name, i)); i++) {
        const char *problem = apply(options, text);
        if (problem)
            return cli_usage_error(args, "--%s '%s': %s", name, text, problem);
    }
    return CLI_OK;
}

rmqr_options *cli_worker_options_new(const cli_args *args) {
    rmqr_options *options = cli_must(cli_options_new(args, args->operands[0]));
    if (apply_each(options, set_delays, args, "delays") ||
        apply_each(options, add_rule, args, "on-exit") ||
        apply_each(options, add_binding, args, "bind")) {
        rmqr_options_free(options);
        return NULL;
    }
    cli_set_int(options, rmqr_options_set_retries, args, "retries");
    cli_set_ms(options, rmqr_options_set_delay_ms, args, "delay");
    set_number(options, rmqr_options_set_factor, args, "factor");
    cli_set_ms(options, rmqr_options_set_max_delay_ms, args, "max-delay");
    set_number(options, rmqr_options_set_jitter, args, "jitter");
    cli_set_int(options, rmqr_options_set_lanes_per_delay, args, "lanes-per-delay");
    cli_set_ms(options, rmqr_options_set_max_retry_after_ms, args, "max-retry-after");
    cli_set_int(options, rmqr_options_set_breaker_failures, args, "breaker");
    rmqr_options_set_crash_quarantine(options, !cli_has(args, "no-quarantine"));
    rmqr_options_set_create_quorum(options, cli_has(args, "quorum"));
    rmqr_options_set_keep_routing_key(options, cli_has(args, "keep-routing-key"));
    set_text(options, rmqr_options_set_dlq, args, "dlq");
    cli_set_ms(options, rmqr_options_set_dlq_ttl_ms, args, "dlq-ttl");
    set_text(options, rmqr_options_set_lane_prefix, args, "lane-prefix");
    set_text(options, rmqr_options_set_retry_queue, args, "retry-queue");
    set_text(options, rmqr_options_set_suspect_queue, args, "suspect-queue");
    return options;
}
