/*
 * usage: publisher LEDGER URL...
 *
 * Sends numbered messages in bursts, which fill the consumers' prefetch. It uses rmqr_publisher, so
 * the run also fails if that reports a confirm for a message that the broker does not have.
 */
#include "chaos/ledger.h"

#include "support/wait.h"

#include <rmqretry.h>
#include <stdio.h>

static chaos_ledger *ledger;

static void on_result(const rmqr_error *result, void *context) {
    ledger_entry *entry = context;
    if (result->status) {
        fprintf(stderr, "publisher: message %td: %s\n", entry - ledger->entries, result->text);
        return;
    }
    entry->confirmed = true;
    ledger->confirmed++;
}

static void send_next(rmqr_publisher *publisher) {
    const int number = ledger->sent++;
    const test_name body = format_name("%d", number);
    rmqr_error error;
    if (rmqr_publish_async(publisher, "", ledger->queue.text, NULL, amqp_cstring_bytes(body.text),
                           0, on_result, &ledger->entries[number], &error))
        fail_test("publish: %s", error.text);
}

static rmqr_publisher *connect_publisher(char **urls) {
    test_name list = format_name("%s", *urls);
    while (*++urls)
        list = format_name("%s %s", list.text, *urls);
    rmqr_options *options = rmqr_options_new(list.text, NULL);
    rmqr_options_set_wait_for_broker(options, true);
    rmqr_error error;
    rmqr_publisher *publisher = rmqr_publisher_new(options, &error);
    rmqr_options_free(options);
    if (!publisher)
        fail_test("%s", error.text);
    return publisher;
}

int main(int argc, char **argv) {
    if (argc < 3)
        fail_test("usage: publisher LEDGER URL...");
    ledger = ledger_join(argv[1]);
    rmqr_publisher *publisher = connect_publisher(argv + 2);
    const chaos_pace *pace = &ledger->pace;
    for (int64_t due_ms = 0;
         ledger->publishing && ledger->sent + pace->burst <= ledger->capacity;) {
        if (rmqr_publisher_flush(publisher, 10) > 0)
            continue;
        if (now_ms() < due_ms || ledger->confirmed - ledger->seen > pace->most_backlog) {
            sleep_ms(10);
            continue;
        }
        due_ms = now_ms() + pace->burst_every_ms;
        for (int i = 0; i < pace->burst; i++)
            send_next(publisher);
    }
    rmqr_publisher_close(publisher, PATIENCE_MS);
    return 0;
}
