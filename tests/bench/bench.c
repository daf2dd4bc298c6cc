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

/* A ratio between two rows of a contest. */
typedef struct {
    int of, to;
    const char *target;
    bool cpu;
} ratio;

static const struct {
    const char *part, *title;
    row rows[MAX_ROWS + 1];
    ratio ratios[5];
    bool classic_only;
} contests[] = {
    {"healthy",
     "Healthy traffic",
     {{"usual loop", {"usual", .count = 60000}},
      {"ceiling", {"ack-cumulative", .count = 60000}},
      {"worker", {"worker", .count = 60000}},
      {"worker, default prefetch", {"default-worker", .count = 60000}},
      {"rmqr_dispatch", {"dispatch", .count = 60000}},
      {"rmqr_consume", {"consume", .count = 60000}}},
     {{2, 0, "at least 1.3", false},
      {2, 1, "at least 0.9", false},
      {4, 0, "at most 1.05", true},
      {5, 0, "at least 1", false}},
     false},
    {"failing",
     "Every message fails",
     {{"usual safe loop", {"usual", .count = 1500, 1}},
      {"no confirms (unsafe)", {"no-confirms", .count = 20000, 1}},
      {"ceiling", {"pipelined", .count = 20000, 1}},
      {"worker", {"worker", .count = 20000, 1}},
      {"rmqretry replay", {"replay", .count = 20000, 1, true}},
      {"rmqr_consume", {"consume", .count = 20000, 1}}},
     {{3, 0, "at least 12", false},
      {3, 2, "at least 0.9", false},
      {4, 2, "at least 0.8", false},
      {5, 3, "at least 0.8", false}},
     false},
    {"mixed",
     "One in ten fails",
     {{"usual safe loop", {"usual", .count = 10000, 10}},
      {"worker", {"worker", .count = 40000, 10}},
      {"rmqr_consume", {"consume", .count = 40000, 10}}},
     {{1, 0, "at least 5", false}, {2, 1, "at least 0.8", false}},
     false},
    {"follow-ups",
     "Every message emits a follow-up",
     {{"ceiling", {"pipelined-follow-ups", .count = 20000, 1}},
      {"worker", {"worker-follow-ups", .count = 20000, 1}},
      {"rmqr_consume", {"consume-follow-ups", .count = 20000, 1}}},
     {{1, 0, "at least 0.8", false}, {2, 0, "at least 0.8", false}},
     false},
    {"redelivered",
     "The whole backlog is redelivered, as after a broker's crash",
     {{"quarantine off", {"unguarded-worker", .count = 20000, .redelivered = true}},
      {"quarantine on", {"default-worker", .count = 20000, .redelivered = true}}},
     {{1, 0, "within 3 s", false}},
     true},
    {"threads",
     "The handler sleeps 1 ms, on 32 threads",
     {{"bare threads", {"bare-sleepers", .count = 40000}},
      {"worker", {"sleepers", .count = 40000}}},
     {{1, 0, "at least 0.9", false}},
     false},
    {"summary",
     "Reading dead letters",
     {{"ceiling", {"ack-cumulative", .count = 40000, 0, true}},
      {"rmqretry summary", {"summary", .count = 40000, 0, true}}},
     {{1, 0, "at least 0.8", false}},
     false},
};

/* Of each row's messages. Less than 100 only shows that the rows run. */
static int percent;

static trial_result run_row(test_client *client, const row *chosen, queue_type type) {
    trial_plan plan = chosen->plan;
    plan.count = (plan.count * percent + 999) / 1000 * 10; /* whole tens, for one in ten to fail */
    return stage_trial(client, &plan, type);
}

static double median(double *numbers, int count) {
    sort_numbers(numbers, (size_t)count);
    return numbers[count / 2];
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
    double rates[MAX_ROUNDS], cpu[MAX_ROUNDS], ratios[MAX_ROUNDS];
    for (int at = 0; at < row_count; at++) {
        for (int round = 0; round < rounds; round++) {
            rates[round] = results[at][round].rate;
            cpu[round] = results[at][round].cpu_us;
        }
        double rate = median(rates, rounds);
        printf("  %-26s %7.0f a second (%.0f to %.0f), %.2f s, %.1f us of CPU each\n",
               rows[at].label, rate, rates[0], rates[rounds - 1], results[at][0].count / rate,
               median(cpu, rounds));
    }
    for (const ratio *pair = contests[contest].ratios; pair->target; pair++) {
        for (int round = 0; round < rounds; round++) {
            const trial_result *of = &results[pair->of][round], *to = &results[pair->to][round];
            ratios[round] = pair->cpu ? of->cpu_us / to->cpu_us : of->rate / to->rate;
        }
        printf("  => %s / %s%s: %.2f (target: %s)\n", rows[pair->of].label, rows[pair->to].label,
               pair->cpu ? ", CPU" : "", median(ratios, rounds), pair->target);
    }
}

static void measure_memory(test_client *client) {
    static const row rows[] = {
        {"100,000 small messages", {"default-worker", .count = 100000, 10}},
        {"1,000,000 small messages", {"default-worker", .count = 1000000, 10}},
        {"60 bodies of 10 MB", {"default-worker", .count = 60, 10, false, 10000000}},
    };
    printf("\nPeak resident memory of a default worker, one in ten failing\n");
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        printf("  %-26s %7.1f MB\n", rows[i].label,
               run_row(client, &rows[i], QUEUE_CLASSIC).resident_mb);
}

static int number(const char *text) { return (int)strtol(text, NULL, 10); }

static bool is_wanted(const char *parts, const char *part) {
    return !*parts || strstr(parts, part);
}

int main(int argc, char **argv) {
    if (argc == 6 && strcmp(argv[1], "trial") == 0)
        return trial_main(argv[2], &(trial){argv[3], number(argv[4]), number(argv[5])});
    int rounds = argc == 5 ? number(argv[1]) : 0;
    percent = argc == 5 ? number(argv[4]) : 0;
    if (rounds < 1 || rounds > MAX_ROUNDS || percent < 1 || percent > 1000)
        fail_test("usage: bench ROUNDS PARTS QUEUE_TYPES PERCENT, with 1 to %d rounds and 1 to "
                  "1000 percent",
                  MAX_ROUNDS);

    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("RabbitMQ %s, prefetch %d, %d-byte persistent bodies, medians of %d rounds\n",
           must_getenv("RMQRETRY_BROKER_VERSION"), PREFETCH, BODY_SIZE, rounds);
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
    if (is_wanted(argv[2], "memory"))
        measure_memory(client);
    client_close(client);
    return 0;
}
