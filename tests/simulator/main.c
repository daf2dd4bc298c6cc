/* usage: simulate [SCENARIO=NAME] [SEED=N] [SEEDS=N | SECONDS=N] [TRACE=1] */
#include "simulator/scenarios.h"

#include "base/clock.h"
#include "harness/allocations.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_FAILURES_SHOWN 5
#define MOST_FIGURES 4

static const scenario *const families[] = {random_scenarios,
                                           progress_scenarios,
                                           memory_scenarios,
                                           protection_scenarios,
                                           follow_up_scenarios,
                                           order_scenarios,
                                           NULL};

/* Seeds that once failed. They are played with their scenario's usual ones. */
static const struct {
    const char *scenario;
    int64_t seed;
} hard_seeds[] = {
    {"busy-crashes", 100021},  {"busy-crashes", 200034},     {"busy-crashes", 200102},
    {"killed-far-apart", 147}, {"killed-far-apart", 379},    {"single-active", 2000095},
    {"bad-tenant", 3000161},   {"faults", 379163},           {"faults", 634373},
    {"faults", 10021738},      {"deploys", 30007411},        {"faults", 40011309},
    {"faults", 60021325},      {"faults", 60110605},         {"deploys", 60006538},
    {"deploys", 80007361},     {"ordered-faults", 70027768}, {"deleted-queue", 50000057},
    {"faults", 140081080},     {"faults", 150166697},        {"deploys", 190038504}};

static struct range {
    const char *name;
    double least, most;
} figures[MOST_FIGURES];

static const char *only;
static int64_t first_seed, seeds, seconds, tracing;
static char replay[128];

void figure(const char *name, double value) {
    struct range *range = figures;
    while (range < &figures[MOST_FIGURES - 1] && range->name && strcmp(range->name, name) != 0)
        range++;
    if (!range->name)
        *range = (struct range){name, value, value};
    if (value < range->least)
        range->least = value;
    if (value > range->most)
        range->most = value;
}

static void print_and_clear_figures(void) {
    for (size_t i = 0; i < MOST_FIGURES && figures[i].name; i++)
        printf("; %.4g to %.4g %s", figures[i].least, figures[i].most, figures[i].name);
    memset(figures, 0, sizeof figures);
}

static void name_the_seed(int signal_number) {
    (void)signal_number;
    (void)!write(STDERR_FILENO, replay, strlen(replay));
    _exit(1);
}

static void play(const scenario *chosen, int64_t seed, int *failures) {
    (void)snprintf(replay, sizeof replay,
                   "    make simulate SCENARIO=%s SEED=%" PRId64 " TRACE=1\n", chosen->name, seed);
    long blocks = allocations_live();
    world.tracing = tracing;
    world_begin((uint64_t)seed);
    chosen->play();
    end_workers();
    world_end();
    require(allocations_live() == blocks, "%ld blocks leaked", allocations_live() - blocks);
    if (world.failed && ++*failures <= MOST_FAILURES_SHOWN)
        printf("FAIL %s: %s\n%s", chosen->name, world.failure, replay);
}

/* Returns how many seeds failed, or -1 if the scenario was not asked for. */
static int play_seeds(const scenario *chosen, int64_t round) {
    if (only && strcmp(only, chosen->name) != 0)
        return -1;
    int64_t count = seeds ? seeds : first_seed && !seconds ? 1 : chosen->seeds;
    int64_t from = rmqr_max(1, first_seed) + round * count;
    int64_t seed = from;
    int failures = 0;
    for (; seed < from + count; seed++)
        play(chosen, seed, &failures);
    for (size_t i = 0; from == 1 && !first_seed && i < sizeof hard_seeds / sizeof *hard_seeds; i++)
        if (strcmp(hard_seeds[i].scenario, chosen->name) == 0)
            play(chosen, hard_seeds[i].seed, &failures);
    if (failures > 0)
        printf("FAIL %s: %d of the", chosen->name, failures);
    else
        printf("PASS %s:", chosen->name);
    printf(" seeds %" PRId64 " to %" PRId64, from, seed - 1);
    print_and_clear_figures();
    putchar('\n');
    return failures;
}

static bool read_number(const char *argument, const char *name, int64_t *number) {
    char *end = NULL;
    if (strncmp(argument, name, strlen(name)) != 0)
        return false;
    *number = strtoll(argument + strlen(name), &end, 10);
    return *number > 0 && *number < INT64_MAX / 2048 && !*end;
}

static int usage(const char *problem) {
    fprintf(stderr,
            "simulate: '%s' is not understood. SEED, SEEDS, SECONDS and TRACE take a number "
            "from 1, and SCENARIO one of:",
            problem);
    for (const scenario *const *family = families; *family; family++)
        for (const scenario *each = *family; each->name; each++)
            fprintf(stderr, " %s", each->name);
    fputc('\n', stderr);
    return 2;
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        if (strncmp(argv[i], "SCENARIO=", strlen("SCENARIO=")) == 0)
            only = strchr(argv[i], '=') + 1;
        else if (!read_number(argv[i], "SEED=", &first_seed) &&
                 !read_number(argv[i], "SEEDS=", &seeds) &&
                 !read_number(argv[i], "SECONDS=", &seconds) &&
                 !read_number(argv[i], "TRACE=", &tracing))
            return usage(argv[i]);
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGABRT, name_the_seed);

    int64_t end_ms = rmqr_now_ms() + seconds * SECOND;
    int worst = -1;
    int64_t round = 0;
    do {
        for (const scenario *const *family = families; *family; family++)
            for (const scenario *each = *family; each->name; each++)
                worst = (int)rmqr_max(worst, play_seeds(each, round));
        round++;
    } while (worst >= 0 && rmqr_now_ms() < end_ms);
    return worst < 0 ? usage(only) : worst > 0;
}
