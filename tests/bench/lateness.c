/* How long after its lane's TTL a retry reaches the handler, on an idle broker. */
#include "bench/trial.h"

#include "rmqretry.h"
#include "support/broker.h"
#include "support/wait.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { RETRIES = 400, DELAY_MS = 500, SPACING_MS = 20 };

typedef struct {
    rmqr_worker *worker;
    double failed_at_ms[RETRIES];
    double late_ms[RETRIES];
    int back;
} timings;

static int handle(rmqr_message *message, void *context) {
    timings *seen = context;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    double at_ms = (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
    int index = rmqr_message_header(message, "index")->value.i32;
    if (rmqr_message_attempt(message) == 1) {
        seen->failed_at_ms[index] = at_ms;
        return 1;
    }
    seen->late_ms[index] = at_ms - seen->failed_at_ms[index] - DELAY_MS;
    if (++seen->back == RETRIES)
        rmqr_worker_stop(seen->worker);
    return 0;
}

static void *run(void *worker) {
    rmqr_error error;
    if (rmqr_worker_run(worker, &error) != RMQR_OK)
        fail_test("%s", error.text);
    return NULL;
}

void measure_lateness(test_client *client) {
    static timings seen;
    test_name queue = unique_name("lateness");
    rmqr_error error;
    rmqr_options *options = rmqr_options_new(broker_url(), queue.text);
    rmqr_options_set_handler(options, handle, &seen);
    rmqr_options_set_delay_ms(options, DELAY_MS);
    rmqr_options_set_factor(options, 1);
    seen.worker = rmqr_worker_new(options, &error);
    rmqr_options_free(options);
    pthread_t thread;
    if (!seen.worker || pthread_create(&thread, NULL, run, seen.worker) != 0)
        fail_test("cannot start the worker: %s", seen.worker ? "no thread" : error.text);
    for (int i = 0; i < RETRIES; i++) {
        sleep_ms(SPACING_MS);
        client_send(client, queue.text, "order", TABLE(entry_int("index", i)));
    }
    pthread_join(thread, NULL);
    rmqr_worker_free(seen.worker);

    sort_numbers(seen.late_ms, RETRIES);
    printf("\nLateness of %d retries past a TTL of %d ms, from the handler's failure\n"
           "  least %.1f ms, median %.1f ms, p99 %.1f ms (target: never early, p99 under 25 ms)\n",
           RETRIES, DELAY_MS, seen.late_ms[0], seen.late_ms[RETRIES / 2],
           seen.late_ms[RETRIES * 99 / 100]);
}
