#include "bench/trial.h"

#include "support/fail.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static double seconds, cpu_seconds;

static double read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void trial_begin(void) {
    seconds = -read_clock(CLOCK_MONOTONIC);
    cpu_seconds = -read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

void trial_end(void) {
    seconds += read_clock(CLOCK_MONOTONIC);
    cpu_seconds += read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

/* Not getrusage, whose peak includes the parent's from before the exec. */
static long peak_resident_kib(void) {
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    long peak = 0;
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, "VmHWM:", 6) == 0)
            peak = strtol(line + 6, NULL, 10);
    if (!status || fclose(status) != 0 || peak == 0)
        fail_test("cannot read the peak resident size");
    return peak;
}

int trial_main(const char *name, const trial *work) {
    static const struct {
        const char *name;
        void (*run)(const trial *);
    } consumers[] = {
        {"usual", loop_usual},
        {"ack-cumulative", loop_ack_cumulative},
        {"pipelined", loop_pipelined},
        {"pipelined-follow-ups", loop_pipelined_follow_ups},
        {"bare-sleepers", bare_sleepers},
        {"worker", library_worker},
        {"unguarded-worker", library_unguarded_worker},
        {"worker-follow-ups", library_worker_follow_ups},
        {"sleepers", library_sleepers},
        {"ordered-worker", library_ordered_worker},
        {"ordered-sleepers", library_ordered_sleepers},
        {"dispatch", library_dispatch},
        {"consume", library_consume},
        {"consume-follow-ups", library_consume_follow_ups},
        {"produce-pipelined", produce_pipelined},
        {"produce-async", produce_async},
        {"produce-waiting", produce_waiting},
        {"produce-waiting-on-threads", produce_waiting_on_threads},
    };
    for (size_t i = 0; i < sizeof consumers / sizeof *consumers; i++) {
        if (strcmp(name, consumers[i].name) != 0)
            continue;
        consumers[i].run(work);
        printf("%f %f %ld\n", seconds, cpu_seconds, peak_resident_kib());
        return 0;
    }
    fail_test("no consumer is named %s", name);
}

amqp_basic_properties_t failure_properties(failure_storage *storage, const char *queue,
                                           uint64_t serial) {
    time_t now = time(NULL);
    struct tm utc;
    strftime(storage->time, sizeof storage->time, "%Y-%m-%dT%H:%M:%S.000Z", gmtime_r(&now, &utc));
    snprintf(storage->id, sizeof storage->id, "%016" PRIx64, serial);
    amqp_table_entry_t entries[] = {
        entry_int("x-retry-count", 1),
        entry_text("x-original-queue", queue),
        entry_text("x-original-routing-key", queue),
        entry_text("x-original-exchange", ""),
        entry_text("x-failure-id", storage->id),
        entry_int("x-failure-code", 5),
        entry_text("x-failed-at", storage->time),
        entry_text("x-failure-reason", FAILURE_REASON),
        entry_text("x-first-failed-at", storage->time),
        entry_text("x-failed-by", "host:12345"),
    };
    memcpy(storage->entries, entries, sizeof entries);
    return (amqp_basic_properties_t){
        ._flags =
            AMQP_BASIC_HEADERS_FLAG | AMQP_BASIC_DELIVERY_MODE_FLAG | AMQP_BASIC_EXPIRATION_FLAG,
        .headers = {sizeof entries / sizeof *entries, storage->entries},
        .delivery_mode = AMQP_DELIVERY_PERSISTENT,
        .expiration = amqp_cstring_bytes("3600000")};
}
