/*
 * usage: ordered-worker LEDGER URLS
 *
 * A consumer on trial: the library's worker, with order per key.
 */
#include "chaos/consumer.h"

#include "support/fail.h"

static int handle(rmqr_message *message, void *ledger) {
    return (int)ledger_work(ledger, rmqr_message_body(message));
}

static amqp_bytes_t key_of(const rmqr_message *message, void *ledger) {
    static int key;
    key = ledger_number(ledger, rmqr_message_body(message)) % LEDGER_KEYS;
    return (amqp_bytes_t){sizeof key, &key};
}

int main(int argc, char **argv) {
    if (argc != 3)
        fail_test("usage: ordered-worker LEDGER URLS");
    chaos_ledger *ledger = ledger_join(argv[1]);
    rmqr_options *options = consumer_options(argv[2], ledger->queue.text, handle, ledger);
    rmqr_options_set_create_quorum(options, true);
    rmqr_options_set_threads(options, 8);
    rmqr_options_set_order_callback(options, key_of, ledger);
    /* A key waits for its retries, and the messages have to get through in the same time. */
    rmqr_options_set_delay_ms(options, 50);
    rmqr_error error;
    rmqr_worker *worker = rmqr_worker_new(options, &error);
    rmqr_options_free(options);
    return worker ? consumer_run_worker(worker) : consumer_exit_status(&error);
}
