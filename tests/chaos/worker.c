/*
 * usage: worker LEDGER URLS
 *
 * A consumer on trial: the library's worker, within the last release's API.
 */
#include "chaos/consumer.h"

#include "support/fail.h"

static int handle(rmqr_message *message, void *ledger) {
    return (int)ledger_work(ledger, rmqr_message_body(message));
}

int main(int argc, char **argv) {
    if (argc != 3)
        fail_test("usage: worker LEDGER URLS");
    chaos_ledger *ledger = ledger_join(argv[1]);
    rmqr_options *options = consumer_options(argv[2], ledger->queue.text, handle, ledger);
    rmqr_options_set_create_quorum(options, true);
    rmqr_options_set_threads(options, 4);
    rmqr_error error;
    rmqr_worker *worker = rmqr_worker_new(options, &error);
    rmqr_options_free(options);
    return worker ? consumer_run_worker(worker) : consumer_exit_status(&error);
}
