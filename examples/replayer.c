/*
 * On a schedule, gives messages that ran out of retries another go. Poison stays in the DLQ for a
 * person, and so does a message that has been replayed three times.
 *
 *     cc replayer.c $(pkg-config --cflags --libs rmqretry)
 *     RMQRETRY_URL=amqp://localhost ./a.out QUEUE INTERVAL_SECONDS
 */
#include <err.h>
#include <inttypes.h>
#include <rmqretry.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_REPLAYS = 3, PER_SECOND = 50, MAX_INTERVAL_S = 7 * 24 * 3600 };

static rmqr_scan *scan;
static volatile sig_atomic_t stopping;

static void stop(int signal_number) {
    (void)signal_number;
    stopping = true;
    rmqr_scan_stop(scan);
}

static void log_stuck(const rmqr_letter *letter, void *log) {
    if (letter->outcome == RMQR_LETTER_STUCK)
        fprintf(log, "stuck: %s\n", letter->why);
}

static void replay(void) {
    rmqr_error error;
    rmqr_status status = rmqr_scan_replay(scan, &error);
    const rmqr_scan_totals *totals = rmqr_scan_get_totals(scan);
    fprintf(stderr, "replayed %" PRIu64 ", skipped %" PRIu64 ", stuck %" PRIu64 "\n", totals->done,
            totals->skipped, totals->stuck);
    /* An outage or someone else's scan will pass. The other failures need a person. */
    if (status == RMQR_E_CONNECTION || status == RMQR_E_TIMEOUT || status == RMQR_E_REFUSED ||
        status == RMQR_E_BUSY)
        warnx("%s; trying again at the next turn", error.text);
    else if (status != RMQR_OK)
        errx(1, "%s", error.text);
}

static _Noreturn void usage(void) {
    errx(2, "usage: RMQRETRY_URL=amqp://HOST replayer QUEUE SECONDS (1 to %d)", MAX_INTERVAL_S);
}

int main(int argc, char **argv) {
    if (argc != 3)
        usage();
    char *end;
    int64_t interval_s = strtol(argv[2], &end, 10);
    if (*end != '\0' || interval_s < 1 || interval_s > MAX_INTERVAL_S)
        usage();

    rmqr_options *options = rmqr_options_new(getenv("RMQRETRY_URL"), argv[1]);
    scan = rmqr_scan_new(options);
    rmqr_options_free(options);
    rmqr_scan_match_class(scan, "exhausted");
    /* What failed a moment ago would only fail again. */
    rmqr_scan_match_older_than_ms(scan, 1000 * interval_s);
    rmqr_scan_set_max_replays(scan, MAX_REPLAYS);
    rmqr_scan_set_rate(scan, PER_SECOND);
    rmqr_scan_set_callback(scan, log_stuck, stderr);

    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    while (!stopping) {
        replay();
        for (int64_t waited_s = 0; waited_s < interval_s && !stopping; waited_s++)
            sleep(1);
    }
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    rmqr_scan_free(scan);
    return 0;
}
