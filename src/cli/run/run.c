/* rmqretry run: a worker, and the signals that stop it. */
#include "cli/flags/policy.h"
#include "cli/flags/values.h"
#include "cli/output/output.h"
#include "cli/run/check.h"
#include "cli/run/handler.h"
#include "cli/run/log.h"
#include "cli/run/metrics.h"
#include "cli/run/spawn.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Long enough for acks to leave, and for a wrapper to have passed on a Ctrl-C that we also got. */
enum { SETTLE_MS = 500 };

typedef struct {
    const cli_args *args;
    run_queue *queues;
    run_metrics metrics;
    rmqr_worker *worker;
    sigset_t stop_signals;
    atomic_bool finished;
} service;

/* Exits, since the handlers never return and so the worker cannot be freed. */
static _Noreturn void give_up(service *self, const char *why) {
    run_handler_abandon(self->queues);
    run_log(self->args, "failed", "%s", why);
    _exit(CLI_FAILED);
}

static void block_stop_signals(sigset_t *signals) {
    sigemptyset(signals);
    sigaddset(signals, SIGINT);
    sigaddset(signals, SIGTERM);
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* not under nohup */
        sigaddset(signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, signals, NULL);
}

/* Whether all that is left are messages whose program cannot be started. */
static bool is_stuck(const run_queue *queues) {
    int waiting = 0;
    for (const run_queue *queue = queues; queue->name; queue++) {
        if (queue->running > 0)
            return false;
        waiting += queue->waiting;
    }
    return waiting > 0;
}

/* It gets one more signal when the worker has finished. */
static void *obey_signals(void *context) {
    service *self = context;
    int signal = 0;
    sigwait(&self->stop_signals, &signal);
    if (self->finished)
        return NULL;
    int64_t stopped_ms = cli_now_ms();
    rmqr_worker_stop(self->worker);
    run_log(self->args, "stopping", "letting running programs finish%s",
            signal == SIGINT ? "; Ctrl-C again kills them" : "");
    for (;;) {
        bool was_stuck = is_stuck(self->queues);
        signal = sigtimedwait(&self->stop_signals, NULL,
                              &(struct timespec){.tv_nsec = SETTLE_MS * 1000000L});
        if (self->finished)
            return NULL;
        if (signal < 0 && was_stuck && is_stuck(self->queues))
            give_up(self, "stopped while the program could not be started; the broker will deliver "
                          "the waiting messages again");
        if (signal == SIGINT && cli_now_ms() - stopped_ms >= SETTLE_MS)
            give_up(self, "interrupted; the broker will deliver the unfinished messages again");
    }
}

static int consume_until_stopped(service *self) {
    pthread_t thread;
    int failure = pthread_create(&thread, NULL, obey_signals, self);
    if (failure)
        return cli_fail("cannot start a thread: %s", strerror(failure));
    rmqr_error error;
    rmqr_status status = rmqr_worker_run(self->worker, &error);
    self->finished = true;
    pthread_kill(thread, SIGINT);
    pthread_join(thread, NULL);
    if (status)
        give_up(self, error.text);
    run_log(self->args, "stopped", "all that was started is settled");
    return CLI_OK;
}

/* The first makes the worker. */
static bool add_queue(service *self, run_queue *queue, rmqr_error *error) {
    rmqr_options *options = cli_options_new(self->args, queue->name);
    run_handler_install(queue, options);
    bool added = self->worker ? rmqr_worker_add_queue(self->worker, options, error) != NULL
                              : (self->worker = rmqr_worker_new(options, error)) != NULL;
    rmqr_options_free(options);
    return added;
}

static int serve(service *self) {
    const cli_args *args = self->args;
    run_problem problem;
    if (!run_can_start(args->program[0], &problem))
        return cli_fail("cannot start the program: %s", problem.text);
    rmqr_error error;
    for (size_t i = 0; args->operands[i]; i++) {
        self->queues[i] = (run_queue){.args = args, .name = args->operands[i]};
        if (!add_queue(self, &self->queues[i], &error))
            return cli_library_error(args, &error);
    }
    if (cli_has(args, "rate") &&
        rmqr_worker_set_rate(self->worker, NULL, cli_number(args, "rate", 0), &error))
        return cli_library_error(args, &error);
    /* Only now, so that a signal during a slow connect ends us at once; no message is held yet. */
    block_stop_signals(&self->stop_signals);
    int exit_code = run_metrics_serve(&self->metrics, self->worker, self->queues);
    return exit_code ? exit_code : consume_until_stopped(self);
}

static int check_usage(const cli_args *args) {
    if (!cli_integer(args, "breaker", 0) &&
        (cli_has(args, "breaker-probe") || cli_has(args, "breaker-max-outage")))
        return cli_usage_error(args, "--breaker-probe and --breaker-max-outage need --breaker N");
    static const char *const private_queues[] = {"lane-prefix", "retry-queue", "suspect-queue"};
    for (size_t i = 0; i < sizeof private_queues / sizeof *private_queues; i++)
        if (args->operands[1] && cli_has(args, private_queues[i]))
            return cli_usage_error(args,
                                   "--%s names what only one queue may use: leave it out, or run "
                                   "each queue by itself",
                                   private_queues[i]);
    for (const char **queue = args->operands; *queue; queue++)
        for (const char **earlier = args->operands; earlier < queue; earlier++)
            if (strcmp(*earlier, *queue) == 0)
                return cli_usage_error(args, "queue '%s' is given twice", *queue);
    const char *rule = NULL;
    for (size_t i = 0; (rule = cli_text_at(args, "on-exit", i)); i++)
        if (strtol(rule, NULL, 10) < 1 || strtol(rule, NULL, 10) > UINT8_MAX)
            return cli_usage_error(args, "--on-exit '%s': an exit code is from 1 to 255", rule);
    return CLI_OK;
}

static int run_worker(const cli_args *args) {
    if (check_usage(args))
        return CLI_USAGE;
    size_t count = 1;
    while (args->operands[count])
        count++;
    service self = {.args = args, .queues = cli_must(calloc(count + 1, sizeof(run_queue)))};
    run_spawn_prepare();
    int exit_code = run_metrics_listen(&self.metrics, args);
    if (exit_code == CLI_OK)
        exit_code = serve(&self);
    run_metrics_close(&self.metrics);
    rmqr_worker_free(self.worker);
    free(self.queues);
    return exit_code;
}

static const cli_flag_group flags = {
    "Flags",
    (const cli_flag[]){
        {"workers", CLI_INTEGER, "N", "programs that may run at once for each queue (default 1)",
         .option = "threads"},
        {"prefetch", CLI_INTEGER, "N", "the most unacked messages (default: about a second's work)",
         .option = "prefetch"},
        {"rate", CLI_NUMBER, "N",
         "start at most N programs a second, for all queues together and retries included "
         "(default: no limit)",
         .option = "rate"},
        {"memory-budget", CLI_TEXT, "SIZE",
         "how much of a queue's messages may wait in memory (default 64MiB)",
         .option = "memory_budget"},
        {"timeout", CLI_DURATION, "D",
         "kill a program and its process group after D, as a transient failure (default: never, "
         "but if all programs take over 30s and far longer than any before, that counts as a "
         "stall)",
         1, CLI_YEAR_MS, NULL},
        {"stop-timeout", CLI_DURATION, "D",
         "how long SIGTERM or Ctrl-C lets programs finish, and prefetched messages run (default "
         "20s)",
         .option = "stop_timeout"},
        {"breaker-probe", CLI_DURATION, "D",
         "an open breaker's wait between trial messages (default 1s)", .option = "breaker_probe"},
        {"breaker-max-outage", CLI_DURATION, "D",
         "after this, an open breaker spends retries again (default 1h)",
         .option = "breaker_max_outage"},
        {"on-expiry", CLI_TEXT, "WHAT",
         "for a retry that is too late for the producer's expiration: dead-letter (the default), "
         "discard or run",
         .option = "on_expiry"},
        {"trusted-login", CLI_TEXTS, "NAME",
         "believe the sender on retries that a worker with this other login has signed; NAME may "
         "end in * (may be repeated)",
         .option = "trusted_logins"},
        {"no-declare", CLI_SWITCH, .help = "create and bind nothing: the queues are set up already",
         .option = "declare"},
        {"wait-for-broker", CLI_SWITCH,
         .help =
             "if the broker or the queue's node is down at the start, wait for it and do not exit",
         .option = "wait_for_broker"},
        {"metrics", CLI_TEXT, "HOST:PORT",
         "serve Prometheus metrics there, at /metrics; /healthz fails only if a queue is stalled, "
         "and /readyz passes only if all are being consumed",
         .option = NULL},
        {"json", CLI_SWITCH, .help = "log JSON objects"},
        {"quiet", CLI_SWITCH, .help = "do not log successes"},
        {0}}};

const cli_command cli_run = {
    .name = "run",
    .operands = "QUEUE...",
    .takes_program = true,
    .summary = "consume queues, with any program as the handler",
    .description =
        "Runs PROGRAM for each message of each QUEUE, with the body on stdin and no shell. The "
        "flags apply to each queue. Exit code 0 "
        "is success, 65 is poison and goes straight to the DLQ, and anything else is retried. The "
        "reason is the last line on stderr, or the error that ended a Node, Python, Java or Go "
        "program.\n\n"
        "PROGRAM sees RMQRETRY_QUEUE, RMQRETRY_ATTEMPT, RMQRETRY_RETRY_COUNT, "
        "RMQRETRY_LAST_ATTEMPT, RMQRETRY_REPLAYED, RMQRETRY_EXCHANGE and RMQRETRY_ROUTING_KEY. "
        "It sees the properties as RMQRETRY_MESSAGE_ID, RMQRETRY_CORRELATION_ID, "
        "RMQRETRY_CONTENT_TYPE, RMQRETRY_CONTENT_ENCODING, RMQRETRY_REPLY_TO, RMQRETRY_TYPE, "
        "RMQRETRY_APP_ID, RMQRETRY_USER_ID, RMQRETRY_EXPIRATION, RMQRETRY_PRIORITY, "
        "RMQRETRY_TIMESTAMP and RMQRETRY_DELIVERY_MODE, and each header as RMQRETRY_HEADER_NAME. "
        "RMQRETRY_OMITTED_HEADERS counts those that did not fit.",
    .example = "rmqretry run orders --workers 4 --timeout 30s -- ./charge.py\n"
               "rmqretry run orders refunds --on-exit 75=1m,5m --metrics 0.0.0.0:9464 -- ./handle",
    .groups = {&flags, &cli_policy_flags, &cli_queue_flags},
    .run = run_worker};
