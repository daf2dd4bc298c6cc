/* `make bench`: the library beside hand-written loops, in turns, with medians and ratios. */
#include "bench/trial.h"

#include "support/broker.h"
#include "support/fail.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ROUNDS = 31, MAX_ROWS = 6 };

static const char *const type_names[] = {[QUEUE_CLASSIC] = "classic", [QUEUE_QUORUM] = "quorum"};

typedef struct {
    const char *label;
    trial_plan plan;
} row;

/* A ratio between two rows of a contest, or to the best of the others. */
enum { BEST = -1 };
typedef enum { RATE, CPU, MEMORY } measure;
typedef struct {
    int of, to;
    const char *target;
    measure of_what;
} ratio;

static const struct {
    const char *part, *title;
    row rows[MAX_ROWS + 1];
    ratio ratios[7];
    bool classic_only;
} contests[] = {
    {"healthy",
     "Healthy traffic",
     {{"usual loop", {"usual", .count = 100000}},
      {"ceiling", {"ack-cumulative", .count = 200000}},
      {"worker", {"worker", .count = 200000}},
      {"rmqr_dispatch", {"dispatch", .count = 100000}},
      {"rmqr_consume", {"consume", .count = 200000}}},
     {{2, 1, "at least 0.95", RATE},
      {2, 1, "at most 1.3", CPU},
      {2, 0, "at least 1", RATE},
      {4, 0, "at least 1", RATE},
      {3, 0, "at most 1.05", CPU}},
     false},
    {"failing",
     "Every message fails",
     {{"usual loop", {"usual", .count = 1500, 1}},
      {"ceiling", {"pipelined", .count = 80000, 1}},
      {"worker", {"worker", .count = 80000, 1}},
      {"rmqretry replay", {"replay", .count = 40000, 1, true}},
      {"rmqr_consume", {"consume", .count = 80000, 1}},
      {"replay of every second", {"replay", .count = 40000, 2, true}}},
     {{2, 1, "at least 0.95", RATE},
      {2, 1, "at most 1.3", CPU},
      {2, 0, "at least 1", RATE},
      {4, 2, "at least 0.8", RATE},
      {3, 1, "at least 0.8", RATE},
      {5, 3, "at least 0.5", RATE}},
     false},
    {"mixed",
     "One in ten fails",
     {{"usual loop", {"usual", .count = 10000, 10}},
      {"worker", {"worker", .count = 80000, 10}},
      {"rmqr_consume", {"consume", .count = 80000, 10}}},
     {{1, 0, "at least 1", RATE}, {2, 1, "at least 0.8", RATE}},
     false},
    {"distance",
     "Healthy traffic, with a round trip of 2 ms",
     {{"default prefetch", {"worker", .count = 200000, .round_trip_ms = 2}},
      {"prefetch 256", {"worker", .count = 200000, .prefetch = 256, .round_trip_ms = 2}},
      {"prefetch 1,024", {"worker", .count = 200000, .prefetch = 1024, .round_trip_ms = 2}},
      {"prefetch 4,096", {"worker", .count = 200000, .prefetch = 4096, .round_trip_ms = 2}}},
     {{0, BEST, "at least 0.8", RATE}},
     false},
    {"distance",
     "Healthy traffic, with a round trip of 20 ms",
     {{"default prefetch", {"worker", .count = 200000, .round_trip_ms = 20}},
      {"prefetch 256", {"worker", .count = 40000, .prefetch = 256, .round_trip_ms = 20}},
      {"prefetch 1,024", {"worker", .count = 200000, .prefetch = 1024, .round_trip_ms = 20}},
      {"prefetch 4,096", {"worker", .count = 200000, .prefetch = 4096, .round_trip_ms = 20}}},
     {{0, BEST, "at least 0.8", RATE}},
     false},
    {"growth",
     "Ten times the messages",
     {{"worker, 100,000", {"worker", .count = 100000}},
      {"worker, 1,000,000", {"worker", .count = 1000000}},
      {"ceiling, 100,000", {"ack-cumulative", .count = 100000}},
      {"ceiling, 1,000,000", {"ack-cumulative", .count = 1000000}}},
     {{1, 0, "at least the ceiling's", RATE}, {3, 2, "none", RATE}, {1, 0, "at most 10", MEMORY}},
     false},
    {"growth",
     "Ten times the queues, with 5,000 messages in each",
     {{"5 queues", {"worker", .count = 25000, .queues = 5}},
      {"50 queues", {"worker", .count = 250000, .queues = 50}}},
     {{1, 0, "at least 1", RATE}, {1, 0, "at most 10", MEMORY}},
     false},
    {"large",
     "Bodies of 10 MB, of which one in ten fails",
     {{"worker", {"worker", .count = 60, 10, false, 10000000}}},
     {{0}},
     true},
    {"follow-ups",
     "Every message emits a follow-up",
     {{"ceiling", {"pipelined-follow-ups", .count = 60000, 1}},
      {"worker", {"worker-follow-ups", .count = 60000, 1}},
      {"rmqr_consume", {"consume-follow-ups", .count = 60000, 1}}},
     {{1, 0, "at least 0.8", RATE}, {2, 0, "at least 0.8", RATE}},
     false},
    {"publishing",
     "Publishing with confirms",
     {{"ceiling", {"produce-pipelined", .count = 100000}},
      {"rmqr_publish_async", {"produce-async", .count = 100000}},
      {"1 thread waits", {"produce-waiting", .count = 3000}},
      {"16 threads wait", {"produce-waiting-on-threads", .count = 30000}}},
     {{1, 0, "at least 0.9", RATE}, {3, 2, "at least 8", RATE}},
     false},
    {"publishing",
     "Publishing with confirms, with a round trip of 2 ms",
     {{"1 thread waits", {"produce-waiting", .count = 500, .round_trip_ms = 2}},
      {"16 threads wait", {"produce-waiting-on-threads", .count = 8000, .round_trip_ms = 2}}},
     {{1, 0, "at least 8", RATE}},
     false},
    {"redelivered",
     "The whole backlog is redelivered, as after a broker's crash",
     {{"quarantine off", {"unguarded-worker", .count = 20000, .redelivered = true}},
      {"quarantine on", {"worker", .count = 20000, .redelivered = true}}},
     {{1, 0, "within 3 s", RATE}},
     true},
    {"threads",
     "The handler sleeps 1 ms, on 32 threads",
     {{"bare threads", {"bare-sleepers", .count = 40000}},
      {"worker", {"sleepers", .count = 40000}}},
     {{1, 0, "at least 0.9", RATE}},
     false},
    {"order",
     "10,000 keys, and nothing fails",
     {{"worker", {"worker", .count = 200000, .keys = 10000}},
      {"in order", {"ordered-worker", .count = 200000, .keys = 10000}},
      {"32 threads", {"sleepers", .count = 40000, .keys = 10000}},
      {"32 threads, in order", {"ordered-sleepers", .count = 40000, .keys = 10000}}},
     {{1, 0, "at least 0.7", RATE}, {3, 2, "at least 0.7", RATE}},
     false},
    {"summary",
     "Reading dead letters",
     {{"ceiling", {"ack-cumulative", .count = 40000, 0, true}},
      {"rmqretry summary", {"summary", .count = 40000, 0, true}}},
     {{1, 0, "at least 0.8", RATE}},
     false},
    {"summary",
     "Reading ten times as many dead letters",
     {{"ceiling", {"ack-cumulative", .count = 400000, 0, true}},
      {"rmqretry summary", {"summary", .count = 400000, 0, true}}},
     {{1, 0, "at least 0.8", RATE}},
     false},
};

/* Of each row's messages. Less than 100 only shows that the rows run. */
static int percent;

static trial_result run_row(test_client *client, const row *chosen, queue_type type) {
    trial_plan plan = chosen->plan;
    /* Whole tens in each queue, for one in ten to fail. */
    const int step = 10 * (plan.queues ? plan.queues : 1);
    plan.count = (plan.count * percent + 100 * step - 1) / (100 * step) * step;
    return stage_trial(client, &plan, type);
}

static double median(double *numbers, int count) {
    sort_numbers(numbers, (size_t)count);
    return numbers[count / 2];
}

static double figure(const trial_result *result, measure of_what) {
    return of_what == RATE ? result->rate : of_what == CPU ? result->cpu_us : result->resident_mb;
}

/* Leaves `sorted` with the row's figures, from the least. */
static double median_of(const trial_result results[], int rounds, measure of_what,
                        double sorted[]) {
    for (int round = 0; round < rounds; round++)
        sorted[round] = figure(&results[round], of_what);
    return median(sorted, rounds);
}

static void run_contest(test_client *client, size_t contest, queue_type type, int rounds) {
    const row *rows = contests[contest].rows;
    trial_result results[MAX_ROWS][MAX_ROUNDS] = {0};
    int row_count = 0;
    while (rows[row_count].label)
        row_count++;
    /* Each round starts one row later, so that none always follows the same neighbour's wake. */
    for (int round = 0; round < rounds; round++)
        for (int turn = 0; turn < row_count; turn++) {
            int at = (round + turn) % row_count;
            results[at][round] = run_row(client, &rows[at], type);
        }

    printf("\n%s, %s queue\n", contests[contest].title, type_names[type]);
    double sorted[MAX_ROUNDS], rates[MAX_ROWS] = {0};
    for (int at = 0; at < row_count; at++) {
        double cpu_us = median_of(results[at], rounds, CPU, sorted);
        double resident_mb = median_of(results[at], rounds, MEMORY, sorted);
        rates[at] = median_of(results[at], rounds, RATE, sorted);
        printf("  %-22s %7.0f a second (%.0f to %.0f), %.2f s, %.1f us of CPU each", rows[at].label,
               rates[at], sorted[0], sorted[rounds - 1], results[at][0].count / rates[at], cpu_us);
        if (resident_mb > 0)
            printf(", %.1f MB", resident_mb);
        printf("\n");
    }
    static const char *const labels[] = {[RATE] = "", [CPU] = ", CPU", [MEMORY] = ", memory"};
    for (const ratio *pair = contests[contest].ratios; pair->target; pair++) {
        int to = pair->to == BEST ? row_count - 1 : pair->to;
        for (int at = 0; pair->to == BEST && at < row_count; at++)
            if (at != pair->of && rates[at] > rates[to])
                to = at;
        for (int round = 0; round < rounds; round++)
            sorted[round] = figure(&results[pair->of][round], pair->of_what) /
                            figure(&results[to][round], pair->of_what);
        double middle = median(sorted, rounds);
        printf("  => %s / %s%s: %.2f (%.2f to %.2f; target: %s)\n", rows[pair->of].label,
               rows[to].label, labels[pair->of_what], middle, sorted[0], sorted[rounds - 1],
               pair->target);
    }
}

static int number(const char *text) { return (int)strtol(text, NULL, 10); }

static bool is_wanted(const char *parts, const char *part) {
    return !*parts || strstr(parts, part);
}

int main(int argc, char **argv) {
    if (argc == 8 && strcmp(argv[1], "trial") == 0)
        return trial_main(argv[2], &(trial){argv[3], number(argv[4]), number(argv[5]),
                                            number(argv[6]), number(argv[7])});
    int rounds = argc == 5 ? number(argv[1]) : 0;
    percent = argc == 5 ? number(argv[4]) : 0;
    if (rounds < 1 || rounds > MAX_ROUNDS || percent < 1 || percent > 1000)
        fail_test("usage: bench ROUNDS PARTS QUEUE_TYPES PERCENT, with 1 to %d rounds and 1 to "
                  "1000 percent",
                  MAX_ROUNDS);

    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("RabbitMQ %s, %d-byte persistent bodies, medians of %d rounds\n",
           must_getenv("RMQRETRY_BROKER_VERSION"), BODY_SIZE, rounds);
    if (percent != 100)
        printf("With %d%% of the usual number of messages\n", percent);
    test_client *client = client_connect(NULL);
    if (is_wanted(argv[2], "lateness"))
        measure_lateness(client);
    for (size_t contest = 0; contest < sizeof contests / sizeof *contests; contest++)
        for (queue_type type = QUEUE_CLASSIC; type <= QUEUE_QUORUM; type++)
            if (is_wanted(argv[2], contests[contest].part) &&
                (contests[contest].classic_only ? type == QUEUE_CLASSIC
                                                : is_wanted(argv[3], type_names[type])))
                run_contest(client, contest, type, rounds);
    client_close(client);
    return 0;
}
