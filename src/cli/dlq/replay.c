/* rmqretry replay. */
#include "cli/dlq/scan.h"
#include "cli/flags/policy.h"

#define DEFAULT_CANARY_WAIT_MS 60000

static const cli_flag_group replay_flags = {
    "Replay",
    (const cli_flag[]){
        {"to", CLI_TEXT, "QUEUE", "send all to this queue (default: the one where each failed)",
         .option = "target"},
        {"max-replays", CLI_INTEGER, "N", "skip letters that have been replayed N times already", 1,
         INT32_MAX, "max_replays"},
        {"canary", CLI_INTEGER, "N",
         "replay N, wait, and go on only if none came back; keep watching, and stop when one does",
         1, INT32_MAX, NULL},
        {"canary-wait", CLI_DURATION, "D",
         "how long to wait after those, and again at the end; make it longer than the retries last "
         "(default 1m)",
         1, 24.0 * 86400000, NULL},
        {"edit", CLI_TEXT, "COMMAND",
         "replay what this shell command prints when it is given the body on stdin; gzip and "
         "deflate bodies are unpacked for it, and packed again",
         .option = NULL},
        {"note", CLI_TEXT, "TEXT",
         "why you replay; the messages record it, with who you are and when", .option = NULL},
        {"drop-header", CLI_TEXTS, "NAME", "leave out this header (may be repeated)",
         .option = NULL},
        CLI_KEEP_ROUTING_KEY_FLAG,
        {0}}};

static void configure(rmqr_scan *scan, const cli_args *args) {
    if (cli_has(args, "to"))
        rmqr_scan_set_target(scan, cli_text(args, "to"));
    if (cli_has(args, "note"))
        rmqr_scan_set_note(scan, cli_text(args, "note"));
    if (cli_has(args, "max-replays"))
        rmqr_scan_set_max_replays(scan, (int)cli_integer(args, "max-replays", 0));
    if (cli_has(args, "canary"))
        rmqr_scan_set_canary(scan, (uint64_t)cli_integer(args, "canary", 0),
                             cli_integer(args, "canary-wait", DEFAULT_CANARY_WAIT_MS));
    const char *header = NULL;
    for (size_t i = 0; (header = cli_text_at(args, "drop-header", i)); i++)
        rmqr_scan_drop_header(scan, header);
}

static int replay(const cli_args *args) {
    if (cli_has(args, "canary-wait") && !cli_has(args, "canary"))
        return cli_usage_error(args, "--canary-wait needs --canary, the number to try first");
    dlq_scan scan = {.args = args, .ids_from = cli_text(args, "ids-from"), .removes = true};
    int exit_code = dlq_scan_open(&scan);
    configure(scan.scan, args);
    if (exit_code == CLI_OK)
        exit_code = dlq_send(&scan);
    dlq_scan_close(&scan);
    return exit_code;
}

const cli_command cli_replay = {
    .name = "replay",
    .operands = "DLQ",
    .summary = "send dead letters back to their queues",
    .description =
        "Sends each letter straight to the queue where it failed, with a fresh retry budget. An "
        "unroutable follow-up goes to its own exchange and routing key instead. A letter leaves "
        "the DLQ once the broker has confirmed its copy. Only the letters that were "
        "there at the start are covered, so it always ends. Ctrl-C stops it once the copies in "
        "flight are settled. A letter that missed its producer's deadline is skipped, unless you "
        "choose it with --class expired or --id.\n\n"
        "The counts go to stdout and problems to stderr. The exit code is 0 even if letters were "
        "skipped or there were none. It is 1 after a failure or Ctrl-C, or if a letter is stuck: "
        "its queue is unknown, gone or full, so it stays in the DLQ. An --id that matches nothing "
        "is a failure too, and so is a letter that comes back under --canary. Add --rate to that, "
        "or all may be sent before one can fail. A canary needs a running worker, and proves "
        "nothing while that worker's breaker is open.\n\n"
        "With --edit, a letter is stuck if the command fails, prints nothing, takes over 10 "
        "seconds, turns a JSON object or array into broken JSON or a single value, or rounds a "
        "long JSON integer, as jq 1.6 does. --dry-run runs the command too, and shows the first 50 "
        "bodies before and after.\n\n"
        "The dead letters of Spring AMQP, MassTransit, NServiceBus, Rascal and Celery lose the "
        "headers that would spend their new budget. A letter that names no queue goes to 'orders' "
        "if the DLQ is 'orders.dlq' or 'orders_error' and that queue exists.",
    .example =
        "rmqretry replay orders.dlq --reason timeout --dry-run\n"
        "rmqretry replay orders.dlq --class exhausted --rate 100 --canary 10 --canary-wait 2m\n"
        "rmqretry replay orders.dlq --reason currency --edit \"sed s/EURO/EUR/\" --note 'ticket "
        "42'",
    .groups = {&dlq_send_flags, &replay_flags, &dlq_filter_flags, &dlq_listed_flags,
               &cli_api_flags},
    .run = replay,
};
