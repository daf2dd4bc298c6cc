/* Large bodies stay within the memory budget, and cost other messages little. */
#include "simulator/scenarios.h"

#include <inttypes.h>

#define MEGABYTE 1000000

static void play_memory(void) {
    service *only = add_plain("threads=8");
    if (one_in(2))
        produce_many(3000, (order){only, .run_ms = 5});
    produce_many(40, (order){only, .run_ms = between(50, 5 * SECOND), .size = 8 * MEGABYTE});
    start_workers(1);
    require_finished(2 * MINUTE);
    require_only_dead(GOOD);
    require(world.most_bytes <= only->config.options.memory_budget_bytes + 8 * 8 * MEGABYTE,
            "the worker held %" PRId64 " MB of bodies", world.most_bytes / MEGABYTE);
}

/* Each time that large messages go back to make room, they come nearer to the delivery limit. */
static void play_full_memory(void) {
    add_plain("");
    service *large = add_service(plain_queue(true), "threads=8 memory_budget_bytes=1048576");
    refuse_copies(large, 5 * MINUTE);
    for (int i = 0; i < 30; i++)
        produce((order){large, .run_ms = 2 * SECOND, .size = 300000}, 0);
    start_workers(1);
    for (int kills = 0; kills < 20; kills++) {
        run_for(1500);
        process_kill(world.workers[0]);
    }
    require_finished(20 * MINUTE);
    require_only_dead(GOOD);
}

/* Their copies fill the memory again and again, but the handlers keep up, so none may go back. */
static void play_large_failures(void) {
    add_plain("");
    service *large = add_plain("threads=8 memory_budget_bytes=1048576 delay=50ms");
    start_workers(2);
    for (int i = 0; i < 2000; i++)
        produce((order){large, FLAKY, i % 3, .run_ms = between(1, 20), .size = 300000}, 2 * i);
    require_finished(5 * MINUTE);
    for (int i = 0; i < world.order_count; i++)
        require(world.orders[i]->successes == 1, "order %d succeeded %d times", i,
                world.orders[i]->successes);
}

/* The first large bodies are a surprise. The later ones must not be. */
static void play_mixed_sizes(void) {
    add_plain("");
    service *mixed = add_service(plain_queue(false), "threads=8 prefetch=50");
    for (int i = 0; i < 4000; i++) {
        size_t size = one_in(4) ? 8 * MEGABYTE : 2000;
        produce((order){mixed, .run_ms = between(100, 1500), .size = size}, 0);
    }
    world.awaited_words = "filled the memory budget";
    start_workers(2);
    require_finished(10 * MINUTE);
    require_only_dead(GOOD);
    figure("times given back", world.awaited_events);
    require(world.awaited_events <= 10, "messages went back %d times", world.awaited_events);
}

/* Each run that ends makes room for one more body, so the pauses are short, but many. */
static void play_busy_threads(void) {
    enum { SMALL_ORDERS = 500, GAP_MS = 200 };
    service *small = add_service(plain_queue(false), "%s", "");
    service *large = add_service(plain_queue(false), "threads=32 memory_budget_bytes=1048576");
    int64_t began_ms = world.now_ms;
    for (int i = 0; i < SMALL_ORDERS; i++)
        produce((order){small, .run_ms = 1}, (int64_t)i * GAP_MS);
    for (int i = 0; i < 300; i++)
        produce((order){large, .run_ms = between(10 * SECOND, 30 * SECOND), .size = 125000}, 0);
    start_workers(2);
    require_finished(10 * MINUTE);
    require_only_dead(GOOD);
    int64_t worst_ms = 0;
    for (int i = 0; i < SMALL_ORDERS; i++)
        worst_ms =
            rmqr_max(worst_ms, world.orders[i]->succeeded_at_ms - began_ms - (int64_t)i * GAP_MS);
    figure("ms was the other queue's longest wait", (double)worst_ms);
    require(worst_ms <= 6 * SECOND, "the other queue waited for %" PRId64 " ms", worst_ms);
}

const scenario memory_scenarios[] = {{"memory", play_memory, 10},
                                     {"full-memory", play_full_memory, 10},
                                     {"large-failures", play_large_failures, 4},
                                     {"mixed-sizes", play_mixed_sizes, 4},
                                     {"busy-threads", play_busy_threads, 4},
                                     {NULL, NULL, 0}};
