/*
 * usage: pipeline LEDGER URLS
 *
 * A consumer on trial: one worker on two queues. It keeps the main queue's messages, for threads of
 * its own to finish and emit follow-ups from, and takes everybody's follow-ups from the second.
 */
#include "chaos/consumer.h"

#include "support/fail.h"

#include <pthread.h>
#include <unistd.h>

enum { FINISHERS = 4, MOST_KEPT = 32, FAIL_ONE_IN = 20 };

static int kept[2]; /* a pipe of pointers */

static int keep(rmqr_message *message, void *ledger) {
    (void)ledger;
    void *pointer = message;
    if (!rmqr_message_keep(message) || write(kept[1], &pointer, sizeof pointer) != sizeof pointer)
        fail_test("cannot keep a message");
    return 0;
}

static void *finish_kept(void *context) {
    chaos_ledger *ledger = context;
    for (void *message; read(kept[0], &message, sizeof message) == sizeof message;) {
        rmqr_emit(message, "", ledger->follow_up_queue.text, NULL, rmqr_message_body(message));
        rmqr_message_finish(message, (int)ledger_work_and_emit(ledger, rmqr_message_body(message)));
    }
    fail_test("cannot read a kept message");
}

/* Some fail once, so that both queues have copies on the one connection. */
static int take_follow_up(rmqr_message *message, void *context) {
    chaos_ledger *ledger = context;
    int number = ledger_number(ledger, rmqr_message_body(message));
    if (number % FAIL_ONE_IN == 0 && rmqr_message_attempt(message) == 1)
        return WORK_FAILED;
    ledger->entries[number].follow_ups++;
    return WORK_DONE;
}

int main(int argc, char **argv) {
    if (argc != 3 || pipe(kept) != 0)
        fail_test("usage: pipeline LEDGER URLS");
    chaos_ledger *ledger = ledger_join(argv[1]);
    pthread_t thread;
    for (int i = 0; i < FINISHERS; i++)
        if (pthread_create(&thread, NULL, finish_kept, ledger) != 0)
            fail_test("cannot start a thread");

    rmqr_options *first = consumer_options(argv[2], ledger->queue.text, keep, ledger);
    rmqr_options_set_create_quorum(first, true);
    rmqr_options_set_max_kept(first, MOST_KEPT);
    rmqr_options *second =
        consumer_options(argv[2], ledger->follow_up_queue.text, take_follow_up, ledger);
    rmqr_error error;
    rmqr_worker *worker = rmqr_worker_new(first, &error);
    bool ready = worker && rmqr_worker_add_queue(worker, second, &error);
    rmqr_options_free(first);
    rmqr_options_free(second);
    if (ready)
        return consumer_run_worker(worker);
    rmqr_worker_free(worker);
    return consumer_exit_status(&error);
}
