#include "chaos/consumer.h"

#include "support/wait.h"

#include <signal.h>
#include <stdio.h>
#include <sysexits.h>
#include <unistd.h>

static rmqr_worker *running;

static rmqr_verdict classify(rmqr_message *message, int code, void *context) {
    (void)message;
    (void)context;
    return code == WORK_POISONED || code == WORK_NEEDS_MENDING ? RMQR_POISON : RMQR_TRANSIENT;
}

static void log_line(int number, const char *name, const char *text) {
    fprintf(stderr, "%lld [%d] #%d %s: %s\n", (long long)now_ms(), getpid(), number, name, text);
}

void consumer_log(const char *name, const char *text) { log_line(-1, name, text); }

static void on_event(const rmqr_event *event, void *context) {
    chaos_ledger *ledger = context;
    ledger->alarms_heard += event->type == RMQR_EVENT_BLOCKED;
    log_line(event->message ? ledger_number(ledger, rmqr_message_body(event->message)) : -1,
             event->name, event->text);
}

rmqr_options *consumer_options(const char *urls, const char *queue, rmqr_handler handler,
                               chaos_ledger *ledger) {
    rmqr_options *options = rmqr_options_new(urls, queue);
    rmqr_options_set_handler(options, handler, ledger);
    rmqr_options_set_classifier(options, classify, NULL);
    rmqr_options_set_event_callback(options, on_event, ledger);
    /* None to spare, so a retry that a fault used up shows as a flaky message in the DLQ. */
    rmqr_options_set_retries(options, MOST_FLAKY_FAILURES);
    rmqr_options_set_delay_ms(options, 500);
    if (ledger->pace.heartbeat_s)
        rmqr_options_set_heartbeat_s(options, ledger->pace.heartbeat_s);
    if (ledger->pace.network_timeout_ms)
        rmqr_options_set_network_timeout_ms(options, ledger->pace.network_timeout_ms);
    if (ledger->pace.stop_timeout_ms)
        rmqr_options_set_stop_timeout_ms(options, ledger->pace.stop_timeout_ms);
    return options;
}

int consumer_exit_status(const rmqr_error *error) {
    if (error->status)
        consumer_log("exit", error->text);
    return error->status ? EX_TEMPFAIL : EX_OK;
}

static void stop(int signal_number) {
    (void)signal_number;
    rmqr_worker_stop(running); // NOLINT(bugprone-signal-handler,cert-sig30-c): documented as safe
}

int consumer_run_worker(rmqr_worker *worker) {
    rmqr_error error = {0};
    running = worker;
    signal(SIGTERM, stop);
    error.status = rmqr_worker_run(worker, &error);
    signal(SIGTERM, SIG_IGN);
    rmqr_worker_free(worker);
    return consumer_exit_status(&error);
}
