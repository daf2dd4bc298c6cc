/*
 * usage: worker LEDGER URLS
 *
 * The consumer on trial: the library's worker, with its events in the ledger's log.
 */
#include "chaos/ledger.h"

#include "support/wait.h"

#include <rmqretry.h>

#include <signal.h>
#include <stdio.h>
#include <sysexits.h>
#include <unistd.h>

static rmqr_worker *worker;

static int handle(rmqr_message *message, void *ledger) {
    return (int)ledger_work(ledger, rmqr_message_body(message));
}

static rmqr_verdict classify(rmqr_message *message, int code, void *context) {
    (void)message, (void)context;
    return code == WORK_POISONED ? RMQR_POISON : RMQR_TRANSIENT;
}

static void log_line(int number, const char *name, const char *text) {
    fprintf(stderr, "%lld [%d] #%d %s: %s\n", (long long)now_ms(), getpid(), number, name, text);
}

static void on_event(const rmqr_event *event, void *context) {
    chaos_ledger *ledger = context;
    ledger->alarms_heard += event->type == RMQR_EVENT_BLOCKED;
    log_line(event->message ? ledger_number(ledger, rmqr_message_body(event->message)) : -1,
             event->name, event->text);
}

static void stop(int signal_number) {
    (void)signal_number;
    rmqr_worker_stop(worker); // NOLINT(bugprone-signal-handler,cert-sig30-c): documented as safe
}

int main(int argc, char **argv) {
    if (argc != 3)
        fail_test("usage: worker LEDGER URLS");
    chaos_ledger *ledger = ledger_join(argv[1]);
    rmqr_options *options = rmqr_options_new(argv[2], ledger->queue.text);
    rmqr_options_set_handler(options, handle, ledger);
    rmqr_options_set_classifier(options, classify, NULL);
    rmqr_options_set_event_callback(options, on_event, ledger);
    rmqr_options_set_create_quorum(options, true);
    rmqr_options_set_threads(options, 4);
    /* None to spare, so a retry that a fault used up shows as a flaky message in the DLQ. */
    rmqr_options_set_retries(options, MOST_FLAKY_FAILURES);
    rmqr_options_set_delay_ms(options, 500);
    rmqr_options_set_heartbeat_s(options, 2);
    rmqr_options_set_network_timeout_ms(options, 5000);

    rmqr_error error = {0};
    worker = rmqr_worker_new(options, &error);
    rmqr_options_free(options);
    if (worker) {
        signal(SIGTERM, stop);
        if (rmqr_worker_run(worker, &error) == RMQR_OK)
            error.status = RMQR_OK;
        signal(SIGTERM, SIG_IGN);
        rmqr_worker_free(worker);
    }
    if (error.status)
        log_line(-1, "exit", error.text);
    return error.status ? EX_TEMPFAIL : EX_OK;
}
