/* Bad days, each with a bound on what it may cost the healthy messages. */
#include "simulator/scenarios.h"

#include <inttypes.h>

static void play_restarts(void) {
    int64_t run_ms = between(1, 20);
    produce_many(1500, (order){add_plain(""), .run_ms = run_ms});
    start_workers(1);
    for (int i = 0; i < 3; i++) {
        run_for(SECOND + between(0, 300 * run_ms));
        process_stop(world.workers[0]);
    }
    require_finished(MINUTE);
    require_undisturbed();
    require_in_order();
}

/* A new worker has no memory of the broker's death, and so no excuse for the redeliveries. */
static int64_t time_backlog(uint64_t seed, bool quarantine) {
    start_over(seed);
    int64_t began_ms = world.now_ms;
    service *only = add_service(plain_queue(false), "threads=%d crash_quarantine=%s",
                                one_in(2) ? 1 : 4, quarantine ? "true" : "false");
    produce_many(MOST_ORDERS, (order){only, .run_ms = 1});
    bool fresh_worker = one_in(2);
    if (!fresh_worker)
        start_workers(1);
    run_for(between(100, SECOND));
    broker_kill(5 * SECOND);
    if (fresh_worker)
        start_workers(1);
    require_finished(2 * MINUTE);
    require(world.copies <= 512, "%d messages were copied", world.copies);
    require_only_dead(GOOD);
    return world.now_ms - began_ms;
}

static void play_backlog(void) {
    uint64_t seed = rmqr_random_next(&world.dice);
    int64_t without_ms = time_backlog(seed, false);
    int64_t with_ms = world.failed ? 0 : time_backlog(seed, true);
    require(with_ms <= without_ms + 3 * SECOND, "the quarantine cost %" PRId64 " ms",
            with_ms - without_ms);
}

enum { RATE = 40, STREAM_S = 120, WINDOW_S = 10 };

static void start_stream(int crashing) {
    service *only = add_plain("threads=32");
    for (int i = 0; i < RATE * STREAM_S; i++)
        produce((order){only, .run_ms = 500}, i * SECOND / RATE);
    int64_t spread = one_in(2) ? 2 * RATE : 30 * RATE;
    while (crashing > 0) {
        order *chosen = world.orders[RATE + between(0, spread)];
        crashing -= chosen->nature != CRASHING;
        chosen->nature = CRASHING;
        chosen->run_ms = between(0, 500);
    }
    start_workers(1);
}

static void require_pace(int64_t began_ms) {
    for (int second = 0; second + WINDOW_S <= STREAM_S; second++) {
        int64_t from_ms = began_ms + second * SECOND;
        int64_t to_ms = from_ms + WINDOW_S * SECOND;
        bool calm = true;
        for (int i = 0; i < world.deaths; i++)
            calm &= world.died_at_ms[i] < from_ms || world.died_at_ms[i] >= to_ms;
        int handled = 0;
        for (int i = 0; i < world.order_count; i++)
            handled += world.orders[i]->succeeded_at_ms >= from_ms &&
                       world.orders[i]->succeeded_at_ms < to_ms;
        if (calm)
            figure("handled in 10 s with no crash", handled);
        require(!calm || handled >= RATE * WINDOW_S * 8 / 10,
                "only %d were handled in the %d s from second %d, which had no crash", handled,
                WINDOW_S, second);
    }
}

static void play_crashes(void) {
    int64_t began_ms = world.now_ms;
    start_stream(5);
    require_finished(10 * MINUTE);
    require_only_dead(CRASHING);
    for (int i = 0; i < world.order_count; i++)
        /* An accused message that is renewed before a delivery limit gets one more run.
         * Five culprits at once have no sure bound: a rare seed passes this by a crash or two. */
        require(world.orders[i]->crashes <= 6 + world.deaths / 8,
                "order %d crashed the worker %d times", i, world.orders[i]->crashes);
    require_pace(began_ms);
}

static void play_kills(void) {
    int64_t began_ms = world.now_ms;
    start_stream(0);
    for (int i = 0; i < 12; i++) {
        run_for(between(1100, 4 * SECOND));
        process_kill(world.workers[0]);
    }
    require_finished(10 * MINUTE);
    require_only_dead(GOOD);
    require_pace(began_ms);
}

static void play_single_active(void) {
    rmqr_queue_traits traits = plain_queue(one_in(2));
    traits.single_active = true;
    service *only = add_service(traits, "%s", "");
    produce_many(300, (order){only, .run_ms = 1});
    produce_many(100, (order){only, .run_ms = 100});
    produce_many(300, (order){only, .run_ms = 1});
    start_workers(2);
    for (int i = 0; i < 3; i++) {
        run_for(between(100, 5 * SECOND));
        process_stop(world.workers[between(0, 1)]);
    }
    require_finished(MINUTE);
    require_in_order();
    require_undisturbed();
}

static service *add_with_breaker(void) {
    return add_service(plain_queue(one_in(2)), "threads=%d breaker_failures=5", one_in(2) ? 1 : 4);
}

static void play_bad_run(void) {
    service *only = add_with_breaker();
    produce_many(100, (order){only, FAILING, .run_ms = 2});
    produce_many(1000, (order){only, .run_ms = 2});
    start_workers(1);
    require(run_until(have_good_ones_succeeded, 30 * SECOND), "good messages wait after 30 s");
}

static void play_one_bad_message(void) {
    service *only = add_with_breaker();
    const order *bad = produce((order){only, FAILING, .run_ms = 2}, 0);
    /* Only another's success, or the longest outage, shows that the message is to blame. */
    bool alone = one_in(2);
    if (!alone)
        produce((order){only, .run_ms = 2}, 2 * MINUTE);
    start_workers(1);
    run_for(alone ? 59 * MINUTE : 2 * MINUTE);
    require(bad->dead == 0, "it was dead-lettered in what may be an outage");
    require_finished(2 * MINUTE);
    require(world.events[RMQR_EVENT_BREAKER_OPENED] == 0, "one message opened the breaker");
}

static void play_outage(void) {
    service *only = add_with_breaker();
    produce_many(one_in(2) ? 10 : 1000, (order){only, .run_ms = 2});
    only->outage_until_ms = world.now_ms + 5 * MINUTE;
    start_workers(1);
    run_for(MINUTE);
    int runs = world.runs;
    run_for(3 * MINUTE);
    require(world.runs - runs <= 181, "%d probes in 180 s", world.runs - runs);
    require_finished(3 * MINUTE);
    require_only_dead(GOOD);
}

static int depth_of(const service *owner) {
    int depth = 0;
    RMQR_EACH(node, &owner->queues[0].ready) { depth++; }
    return depth;
}

/* A failed probe is back from the retry queue well before the next, so the depth is exact. */
static void play_outage_backlog(void) {
    enum { BACKLOG = 1000, THREADS = 4, FAILURES = 3, QUICK_PROBES = 200, INTERVALS = 30 };
    const int64_t interval_ms = 5 * SECOND;
    service *only = add_service(plain_queue(one_in(2)),
                                "threads=%d prefetch=20 breaker_failures=%d breaker_probe=5s",
                                THREADS, FAILURES);
    produce_many(BACKLOG, (order){only, .run_ms = 2});
    only->outage_until_ms = world.now_ms + (2 * INTERVALS + 1) * interval_ms;
    start_workers(1);
    run_for(INTERVALS * interval_ms);
    const rmqr_context *context = &world.workers[0]->engines[0]->context;
    int deferred = (int)context->counters[RMQR_COUNT_DEFERRED];
    require(deferred >= QUICK_PROBES && deferred <= THREADS + QUICK_PROBES + INTERVALS,
            "%d messages were put off", deferred);
    for (int i = 0; i < INTERVALS; i++) {
        int runs = world.runs, deepest = 0;
        for (int step = 0; step < 10; step++) {
            run_for(interval_ms / 10);
            deepest = (int)rmqr_max(deepest, depth_of(only));
        }
        require(deepest == BACKLOG - 1, "the outage left %d messages in the queue", deepest);
        require(world.runs - runs == 1, "%d probes in one interval", world.runs - runs);
    }
    require_finished(MINUTE);
    require_only_dead(GOOD);
    int retries = (int)context->counters[RMQR_COUNT_RETRIED];
    require(retries == FAILURES, "%d retries were spent", retries);
}

static void play_lone_probe(void) {
    service *only = add_service(plain_queue(one_in(2)), "breaker_failures=1 breaker_probe=2s");
    const order *probe = produce((order){only, .run_ms = 2}, 0);
    only->outage_until_ms = world.now_ms + 4 * MINUTE;
    start_workers(1);
    run_for(SECOND);
    const int64_t gaps_ms[] = {2000, 4000, 8000, 16000, 32000, 60000, 60000};
    for (int i = 0; i < 7; i++) {
        int64_t before_ms = probe->last_run_at_ms;
        run_for(before_ms + gaps_ms[i] + 100 - world.now_ms);
        int64_t gap_ms = probe->last_run_at_ms - before_ms;
        require(probe->runs == i + 2 && gap_ms >= gaps_ms[i],
                "probe %d came after %" PRId64 " ms, as run %d", i + 1, gap_ms, probe->runs);
    }
    require_finished(3 * MINUTE);
    require_only_dead(GOOD);
}

/* With no round trip to cover, the default prefetch has a fixed limit. */
static void play_nearness(void) {
    enum { FAST = 3000, BEHIND = 1000 };
    world.latency_ms = 0;
    service *only = add_plain("");
    produce_many(FAST, (order){only, .run_ms = 1});
    produce_many(1, (order){only, .run_ms = 20 * SECOND});
    produce_many(BEHIND, (order){only, .run_ms = 1});
    start_workers(1);
    run_for(10 * SECOND);
    int held = 1 + BEHIND - depth_of(only);
    require(world.runs == FAST + 1 && held == 256, "it holds %d messages after %d runs", held,
            world.runs);
    require_finished(MINUTE);
    require_undisturbed();
}

static void play_hang(void) {
    bool timeout = one_in(2);
    service *only = add_plain(timeout ? "threads=2 handler_timeout=1s" : "threads=2");
    produce((order){only, SLOW, .bad_runs = 100, .slow_ms = 600 * MINUTE}, 0);
    produce_many(300, (order){only, .run_ms = 10});
    start_workers((int)between(1, 2));
    require(run_until(have_good_ones_succeeded, 10 * SECOND), "good messages wait after 10 s");
    if (timeout) {
        require_finished(MINUTE);
        require_only_dead(SLOW);
    } else {
        run_for(MINUTE);
        require(world.events[RMQR_EVENT_STALLED] > 0, "the hung handler was not reported");
    }
}

/* A run is repeated only if its ack has crossed a timeout on its way. */
static void play_slow_handler(void) {
    int64_t unit_ms = one_in(2) ? SECOND : 100;
    world.consumer_timeout_ms = 60 * unit_ms;
    world.timeout_cancels = one_in(2);
    int64_t run_ms = (one_in(2) ? between(31, 59) : between(62, 110)) * unit_ms;
    produce_many(30, (order){add_plain(""), .run_ms = run_ms});
    start_workers(1);
    require_finished(120 * MINUTE);
    require_only_dead(GOOD);
    require(world.timeouts > 0, "the scenario caused no timeout");
    require(world.suspects == 0, "%d became suspects", world.suspects);
    /* A result waits a minute for its redelivery, which a quorum queue may send later than that. */
    int repeats =
        unit_ms == SECOND && world.services[0]->traits.quorum ? world.timeouts : world.late_acks;
    require(world.runs <= 30 + repeats, "%d runs for 30 messages", world.runs);
}

static void play_consumer_timeout(void) {
    world.consumer_timeout_ms = 5 * SECOND;
    world.timeout_cancels = one_in(2);
    service *only = add_service(plain_queue(true), "threads=4");
    for (int i = 0; i < 600; i++)
        produce((order){only, i % 200 == 50 ? SLOW : GOOD, 1, .run_ms = 100, .slow_ms = 8 * SECOND},
                0);
    start_workers(1);
    require_finished(2 * MINUTE);
    require_only_dead(GOOD);
    require(world.timeouts > 0, "the scenario caused no timeout");
    require(world.most_consumers <= 2, "a channel had %d consumers", world.most_consumers);
    require(world.runs <= 600 + 8 * world.timeouts, "%d runs for 600 messages", world.runs);
}

static void play_undeliverable(void) {
    service *only = add_plain("threads=4");
    int place = (int)between(0, 299);
    for (int i = 0; i < 300; i++)
        produce((order){only, i == place ? UNDELIVERABLE : GOOD, .run_ms = 20}, 0);
    start_workers((int)between(1, 2));
    run_for(between(1, 60) * MINUTE);
    require(world.events[RMQR_EVENT_STALLED] > 0, "no event named the cause");
    while (world.orders[place]->stored > 0 && !world.failed &&
           !queue_remove_undeliverable(only->queues))
        run_for(SECOND);
    require_finished(11 * MINUTE);
}

/* Whatever is wrong with one queue, another of the same worker keeps its pace. */
static void play_neighbours(void) {
    service *healthy = add_plain("");
    service *troubled = add_plain("breaker_failures=5 memory_budget_bytes=1048576");
    order like = {troubled, .run_ms = 10};
    int64_t until_ms = world.now_ms + 2 * MINUTE;
    switch (between(0, 4)) {
    case 0:
        troubled->outage_until_ms = until_ms;
        break;
    case 1:
        troubled->queues->down_until_ms = until_ms;
        break;
    case 2:
        like.follow_ups = 1;
        follow_up_queue(troubled)->full_until_ms = until_ms;
        break;
    case 3:
        like.size = 400000;
        like.run_ms = 10 * SECOND;
        break;
    default:
        like.run_ms = 600 * MINUTE;
    }
    int64_t began_ms = world.now_ms;
    for (int i = 0; i < 600; i++)
        produce((order){healthy, .run_ms = 10}, i * 100);
    produce_many(100, like);
    start_workers(1);
    run_for(70 * SECOND);
    for (int i = 0; i < 600; i++) {
        const order *one = world.orders[i];
        require(one->successes == 1 && one->copies == 0 &&
                    one->succeeded_at_ms <= began_ms + i * 100 + 3 * SECOND,
                "order %d of the healthy queue was held up, copied or repeated", i);
    }
}

static void play_distance(void) {
    world.latency_ms = between(20, 40);
    world.most_held = one_in(2) ? 1000 : 0;
    int64_t began_ms = world.now_ms;
    produce_many(MOST_ORDERS, (order){.service = add_plain("")});
    start_workers(1);
    require_finished(MINUTE);
    require_only_dead(GOOD);
    require(world.closed_for_holding <= 2, "the broker closed the connection %d times",
            world.closed_for_holding);
    /* A prefetch of 256 would need 78. */
    int64_t round_trips = (world.now_ms - began_ms) / (2 * world.latency_ms);
    require(world.most_held || round_trips <= 39, "it took %" PRId64 " round trips", round_trips);
}

/* The busy neighbour keeps the connection from ever looking silent. */
static void play_standstill(void) {
    service *busy = add_plain("");
    service *struck = add_service(plain_queue(true), "%s", "");
    for (int i = 0; i < 1200; i++)
        produce((order){busy, .run_ms = 1}, 5 * SECOND + i * 100);
    produce_many(20, (order){struck, .run_ms = 200});
    start_workers(1);
    run_for(SECOND);
    process_kill(world.workers[0]);
    world.loses_a_reply = true;
    run_for(MINUTE);
    require(world.events[RMQR_EVENT_STALLED] == 1, "%d standstills were reported",
            world.events[RMQR_EVENT_STALLED]);
    for (int i = 1200; i < world.order_count; i++)
        require(world.orders[i]->successes > 0, "order %d still waits after a minute", i);
}

/* No copy can be made, and a classic queue's culprit goes on crashing a quorum queue's worker. */
static void play_no_copies(void) {
    service *classic = add_service(plain_queue(false), "threads=4 memory_budget_bytes=1048576");
    service *quorum = add_service(plain_queue(true), "%s", "");
    start_workers(1);
    run_for(SECOND);
    /* In some runs the culprit's neighbours fill the memory, so the other queue is not read. */
    produce((order){classic, CRASHING, .run_ms = 10}, 0);
    produce_many(between(0, 1) ? 12 : 0, (order){classic, .run_ms = 50, .size = 300000});
    produce_many(3, (order){quorum, .run_ms = 3 * SECOND});
    refuse_copies(classic, 5 * MINUTE);
    refuse_copies(quorum, 5 * MINUTE);
    require_finished(10 * MINUTE);
    require_only_dead(CRASHING);
}

/* A worker that has lost a connection expects redeliveries, but not for ever. */
static void play_bystander(void) {
    rmqr_queue_traits traits = plain_queue(true);
    traits.delivery_limit = 2;
    traits.dead_letters = true;
    service *only = add_service(traits, "%s", "");
    start_workers(3);
    run_for(SECOND);
    network_cut(world.workers[0]->consuming, 0, 0);
    run_for(SECOND);
    produce_many((int)between(0, 2), (order){.service = only});
    produce((order){only, CRASHING, .run_ms = 50}, SECOND);
    require_finished(5 * MINUTE);
    require_only_dead(CRASHING);
}

/* Each lost connection costs the prefetched messages a delivery, and none of them is a crash. */
static void play_flapping(void) {
    produce_many(40, (order){add_service(plain_queue(true), "prefetch=40"), .run_ms = 2 * SECOND});
    start_workers(1);
    for (int cuts = 0; cuts < 50; cuts++) {
        run_for(between(500, 1500));
        network_cut(world.workers[0]->consuming, 0, 0);
    }
    require_finished(5 * MINUTE);
    require_only_dead(GOOD);
}

/* A retry may be in time when it is scheduled, and too late once it has waited behind a backlog. */
static void play_deadlines(void) {
    enum { EXPIRING = 100 };
    service *only = add_plain(one_in(2) ? "" : "immediate_retries=2");
    for (int i = 0; i < EXPIRING; i++)
        produce((order){only, FLAKY, (int)between(0, 4), .run_ms = 20,
                        .expiration_ms = i % 2 ? between(1, 20 * SECOND) : 60 * MINUTE},
                0);
    produce((order){only, FLAKY, 4, .run_ms = 20, .expiration_ms = 500}, 0); /* sure to expire */
    produce_many((int)between(0, 1000), (order){only, .run_ms = 20});
    start_workers((int)between(1, 2));
    require_finished(5 * MINUTE);
    int dead = 0;
    for (int i = 0; i <= EXPIRING; i++) {
        const order *one = world.orders[i];
        dead += one->dead;
        require(one->runs > 0 && one->last_run_at_ms <= one->first_run_at_ms + one->expiration_ms,
                "order %d never ran, or ran after its deadline", i);
    }
    require(dead > 0, "the scenario let nothing expire");
}

/* Neither a pause, nor a change of prefetch, nor an open breaker may cancel the only consumer. */
static void play_auto_delete(void) {
    rmqr_queue_traits traits = plain_queue(false);
    traits.auto_delete = true;
    service *only = add_service(traits, "threads=%d breaker_failures=5", one_in(2) ? 1 : 4);
    produce_many(2000, (order){only, .run_ms = 10});
    start_workers(1);
    run_for(between(100, 2 * SECOND));
    process_pause(only, true);
    run_for(between(100, 2 * SECOND));
    process_pause(only, false);
    only->outage_until_ms = world.now_ms + between(0, MINUTE);
    require_finished(5 * MINUTE);
    require_only_dead(GOOD);
}

/* What the worker holds is all that is left of the queue, so it must see those messages through. */
static void play_deleted_queue(void) {
    enum { PREFETCH = 20 };
    service *only = add_service(plain_queue(one_in(2)), "prefetch=%d", PREFETCH);
    for (int i = 0; i < PREFETCH; i++)
        produce((order){only, one_in(3) ? FLAKY : GOOD, 1, .run_ms = 500}, 0);
    start_workers(1);
    run_for(between(200, 2 * SECOND));
    /* A retry that is back in the queue, and not yet with the worker, cannot be saved. */
    while (broker_is_delivering(&world.workers[0]->consuming->channels[1]))
        run_for(1);
    broker_delete(only->queues, between(1, 30) * SECOND);
    run_for(2 * MINUTE);
    for (int i = 0; i < PREFETCH; i++)
        require(world.orders[i]->successes > 0, "order %d is lost with its queue", i);
}

const scenario progress_scenarios[] = {{"restarts", play_restarts, 10},
                                       {"backlog", play_backlog, 3},
                                       {"crashes", play_crashes, 10},
                                       {"kills", play_kills, 6},
                                       {"single-active", play_single_active, 10},
                                       {"bad-run", play_bad_run, 10},
                                       {"one-bad-message", play_one_bad_message, 10},
                                       {"outage", play_outage, 10},
                                       {"outage-backlog", play_outage_backlog, 4},
                                       {"lone-probe", play_lone_probe, 4},
                                       {"nearness", play_nearness, 4},
                                       {"hang", play_hang, 10},
                                       {"slow-handler", play_slow_handler, 10},
                                       {"consumer-timeout", play_consumer_timeout, 10},
                                       {"undeliverable", play_undeliverable, 10},
                                       {"neighbours", play_neighbours, 20},
                                       {"distance", play_distance, 4},
                                       {"standstill", play_standstill, 5},
                                       {"no-copies", play_no_copies, 10},
                                       {"bystander", play_bystander, 20},
                                       {"deadlines", play_deadlines, 10},
                                       {"flapping", play_flapping, 10},
                                       {"auto-delete", play_auto_delete, 10},
                                       {"deleted-queue", play_deleted_queue, 10},
                                       {NULL, NULL, 0}};
