/* What the quarantine, the breaker and the limit on kept messages may cost the healthy ones. */
#include "simulator/scenarios.h"

#include <inttypes.h>

static int count_dead(void) {
    int dead = 0;
    for (int i = 0; i < world.order_count; i++)
        dead += world.orders[i]->dead > 0;
    return dead;
}

static int count_good_successes(const service *owner) {
    int count = 0;
    for (int i = 0; i < world.order_count; i++) {
        const order *one = world.orders[i];
        count += one->service == owner && one->nature == GOOD && one->successes > 0;
    }
    return count;
}

/*
 * A message is near its delivery limit, and the broker does not take the copy that would save it.
 * The worker's other queue can go on as long as one more crash would not delete that message.
 */
static void play_held_copy(void) {
    enum { OTHERS = 450, REFUSED_S = 60 };
    service *worn = add_service(plain_queue(true), "%s", "");
    service *other = add_plain("");
    int deliveries = one_in(4) ? 20 : (int)between(16, 18);
    produce((order){worn, .run_ms = 10, .earlier_deliveries = deliveries}, 0);
    for (int i = 0; i < OTHERS; i++)
        produce((order){other, .run_ms = 10}, SECOND + i * 100);
    if (one_in(2))
        refuse_copies(worn, REFUSED_S * SECOND);
    else
        broker_alarm(REFUSED_S * SECOND);
    start_workers(1);
    run_for((REFUSED_S - 10) * SECOND);

    int handled = count_good_successes(other);
    bool safe = deliveries < 20;
    if (safe)
        figure("of the other queue's 450 handled", handled);
    require(world.orders[0]->successes > 0 ||
                process_state(world.workers[0], worn) == RMQR_STATE_BLOCKED,
            "the state of the queue whose message waits is '%s'",
            rmqr_state_name(process_state(world.workers[0], worn)));
    require(handled == OTHERS ||
                (!safe && process_state(world.workers[0], other) != RMQR_STATE_CONSUMING),
            "the other queue has had %d of %d handled, and its state is '%s'", handled, OTHERS,
            rmqr_state_name(process_state(world.workers[0], other)));
    require_finished(MINUTE);
    require_only_dead(GOOD);
}

/* An alarm blocks the producers too, so the messages are there before it. Returns the culprit. */
static const order *produce_backlog_with_culprit(void) {
    int threads = world.own_loop_prefetch || one_in(2) ? 1 : 4;
    service *only = add_service(plain_queue(false), "threads=%d", threads);
    produce_many((int)between(0, 600), (order){only, .run_ms = 5});
    const order *culprit = produce((order){only, CRASHING, .run_ms = 5}, 0);
    produce_many((int)between(0, 1000), (order){only, .run_ms = 5});
    run_for(1);
    return culprit;
}

static void sit_out_an_alarm(void) {
    int64_t alarm_ms = between(20, 120) * SECOND;
    broker_alarm(alarm_ms);
    start_workers((int)between(1, 2));
    run_for(alarm_ms);
}

static void require_quick_conviction(const order *culprit) {
    int in_alarm = culprit->crashes;
    require_finished(30 * MINUTE);
    figure("crashes in the alarm", in_alarm);
    figure("after it", culprit->crashes - in_alarm);
    figure("letters", culprit->dead);
    require(culprit->crashes - in_alarm <= 10 && culprit->dead <= 2,
            "%d crashes after the alarm, and %d dead letters", culprit->crashes - in_alarm,
            culprit->dead);
    require_only_dead(CRASHING);
}

/* The backlog may be the cause of the alarm, so all but the suspected must be handled meanwhile. */
static void play_alarm_crash(void) {
    enum { MOST_SUSPECTED = 2 * 256 };
    const order *culprit = produce_backlog_with_culprit();
    sit_out_an_alarm();
    require(culprit->crashes <= 3, "%d crashes in the alarm", culprit->crashes);
    require(world.unfinished <= MOST_SUSPECTED, "%d messages waited for the end of the alarm",
            world.unfinished);
    require_quick_conviction(culprit);
}

/* The broker has crashed too, so the whole backlog looks as suspect as the culprit. */
static void play_alarm_backlog(void) {
    const order *culprit = produce_backlog_with_culprit();
    broker_kill(0);
    sit_out_an_alarm();
    require(culprit->crashes <= 10, "%d crashes in the alarm", culprit->crashes);
    require_quick_conviction(culprit);
}

static void play_alarm_own_loop(void) {
    world.own_loop_prefetch = (int)between(1, 100);
    const order *culprit = produce_backlog_with_culprit();
    sit_out_an_alarm();
    require_quick_conviction(culprit);
}

static void kill_again_and_again(int64_t most_spare_ms) {
    int64_t run_ms = between(1, 3) * SECOND;
    int64_t life_ms = run_ms + between(SECOND, most_spare_ms);
    bool regular = one_in(2);
    produce_many(100, (order){add_plain(one_in(2) ? "" : "threads=4"), .run_ms = run_ms});
    start_workers(1);
    for (int kills = 0; kills < 200 && world.unfinished > 0 && !world.failed; kills++) {
        run_for(regular ? life_ms : between(life_ms / 2, life_ms * 3 / 2));
        process_kill(world.workers[0]);
    }
    require_finished(20 * MINUTE);
    figure("dead letters", count_dead());
    require_only_dead(GOOD);
}

/* Each process lives long enough to finish a message or two, as under a failing liveness probe. */
static void play_killed_often(void) { kill_again_and_again(3 * SECOND); }

/* The kills are up to 43 s apart, so many a process looks sound. */
static void play_killed_far_apart(void) { kill_again_and_again(26 * SECOND); }

/* Returns a healthy message whose first run alone has been cut short. */
static const order *kill_until_accused(void) {
    const order *slow = produce((order){add_plain(""), .run_ms = 3 * SECOND}, 0);
    start_workers(1);
    while (slow->interrupted_alone == 0 && slow->successes == 0 && !world.failed) {
        run_for(2500);
        process_kill(world.workers[0]);
    }
    require(slow->successes == 0, "the message has escaped the kills");
    return slow;
}

/* One process dies while no handler runs, and the next ones each live long enough to look sound. */
static void play_killed_seldom(void) {
    kill_until_accused();
    run_for(5 * SECOND);
    for (int kills = 0; kills < 5; kills++) {
        process_kill(world.workers[0]);
        run_for(12 * SECOND);
    }
    require_finished(5 * MINUTE);
    require_only_dead(GOOD);
}

/* The worst of kills that are up to 43 s apart: each comes as soon as the message runs. */
static void play_killed_in_last_run(void) {
    const order *slow = kill_until_accused();
    for (int kills = 0; kills < 5; kills++) {
        int runs = slow->runs;
        for (int seconds = 0; seconds < 43 && slow->runs == runs; seconds++)
            run_for(SECOND);
        process_kill(world.workers[0]);
    }
    require_finished(5 * MINUTE);
    require_only_dead(GOOD);
}

/* As under cron or frequent deploys, no process lives for three stop timeouts. */
static void play_short_lives(void) {
    bool crashes = one_in(2);
    if (crashes) {
        produce((order){add_plain(""), CRASHING, .run_ms = 20}, 0);
        start_workers(1);
    } else {
        kill_until_accused();
    }
    for (int stops = 0; stops < 10; stops++) {
        run_for(between(15 * SECOND, 45 * SECOND));
        process_stop(world.workers[0]);
    }
    require(world.unfinished == 0, "the suspect still waits for its last run");
    require_finished(MINUTE);
    require_only_dead(crashes ? CRASHING : GOOD);
}

/* Each crash between a copy and its ack doubles a message, so crashes must not come in a loop. */
static void play_crash_loops(void) {
    enum { ORDERS = 40, MOST_COPIES = 12 };
    world.own_loop_prefetch = one_in(4) ? 20 : 0;
    rmqr_queue_traits traits = plain_queue(one_in(2));
    traits.single_active = one_in(2);
    service *only = add_service(traits, "retries=2 delay=200ms threads=%d",
                                world.own_loop_prefetch || one_in(2) ? 1 : 7);
    for (int i = 0; i < ORDERS; i++)
        produce((order){only,
                        i % 10 == 5 ? CRASHING
                        : i % 2     ? GOOD
                                    : FLAKY,
                        1, .run_ms = between(0, 3)},
                0);
    start_workers((int)between(1, 3));
    run_for(between(0, 3 * SECOND));
    int64_t trouble = between(0, 2);
    queue *lane = &only->queues[RMQR_FIRST_LANE];
    if (trouble == 1)
        broker_alarm(MINUTE);
    if (trouble == 2)
        lane->unbound_until_ms = world.now_ms + 30 * SECOND;
    require_finished(20 * MINUTE);
    /* Each copy that slips through a binding that comes and goes is a duplicate. */
    require(world.most_stored <= MOST_COPIES + rmqr_min(lane->slips, MOST_SLIPS),
            "%d copies of one message at once", world.most_stored);
    figure("copies of one message at once", world.most_stored);
    require_only_dead(CRASHING);
}

/* It fills the memory budget for as long as it is accused, and nothing can make room. */
static void play_large_suspect(void) {
    world.own_loop_prefetch = 10;
    service *only = add_plain("memory_budget_bytes=1048576");
    produce((order){only, CRASHING, .run_ms = 5, .size = 900000}, 0);
    start_workers(1);
    run_for(20 * SECOND);
    for (int i = 0; i < 5; i++)
        produce((order){only, .run_ms = 5, .size = 300000}, i * SECOND);
    require(run_until(have_good_ones_succeeded, 10 * SECOND), "a good message waits after 10 s");
    require_finished(5 * MINUTE);
    require_only_dead(CRASHING);
}

/* Caution about kills from outside must not keep a producer's bad batch from ever being found. */
static void play_many_crashers(void) {
    service *only = add_plain(one_in(2) ? "" : "threads=4");
    int crashers = (int)between(10, 40);
    for (int i = 0; i < crashers; i++) {
        produce((order){only, CRASHING, .run_ms = 5}, 0);
        produce_many((int)between(0, 5), (order){only, .run_ms = 5});
    }
    start_workers((int)between(1, 2));
    require_finished(crashers * MINUTE);
    require_only_dead(CRASHING);
    int crashes = 0;
    for (int i = 0; i < world.order_count; i++)
        crashes += world.orders[i]->crashes;
    figure("crashes for each", (double)crashes / crashers);
    require(crashes <= 8 * crashers, "%d crashes for %d messages", crashes, crashers);
}

static service *add_single_active(void) {
    rmqr_queue_traits traits = plain_queue(one_in(2));
    traits.single_active = true;
    return add_service(traits, "%s", "");
}

static void require_good_ones_in_place(void) {
    int copied = 0;
    for (int i = 0; i < world.order_count; i++)
        copied += world.orders[i]->nature == GOOD && world.orders[i]->copies > 0;
    figure("copied", copied);
    figure("out of order", world.late_successes);
    require(copied == 0 && world.late_successes == 0,
            "%d healthy messages were copied, and %d succeeded out of order", copied,
            world.late_successes);
}

static void kill_the_active_consumer(const service *owner) {
    const rmqr_list *consumers = &owner->queues->consumers;
    if (!rmqr_list_empty(consumers))
        process_kill(RMQR_ITEM(consumers->next, consumer, node)->channel->connection->process);
}

static void play_single_active_kills(void) {
    service *only = add_single_active();
    produce_many(300, (order){only, .run_ms = between(10, 100)});
    start_workers((int)between(1, 3));
    for (int64_t kills = between(1, 3); kills > 0; kills--) {
        run_for(between(100, 2 * SECOND));
        kill_the_active_consumer(only);
    }
    require_finished(2 * MINUTE);
    require_only_dead(GOOD);
    require_good_ones_in_place();
}

/* Keeping the order must not let a message crash the workers for ever. */
static void play_single_active_crash(void) {
    service *only = add_single_active();
    produce_many((int)between(0, 100), (order){only, .follow_ups = one_in(2), .run_ms = 20});
    const order *culprit = produce((order){only, CRASHING, .run_ms = between(0, 20)}, 0);
    produce_many(100, (order){only, .run_ms = 20});
    start_workers((int)between(1, 3));
    require_finished(5 * MINUTE);
    figure("crashes", culprit->crashes);
    require(culprit->crashes <= 10, "%d crashes", culprit->crashes);
    require_only_dead(CRASHING);
    require_good_ones_in_place();
}

/* Looking for a mark gives back the suspect that the standby holds, and that excuses no crash. */
static void play_standby_with_suspect(void) {
    service *only = add_single_active();
    only->queues->forbids_marks = true;
    produce((order){only, CRASHING, .run_ms = 20}, 0);
    start_workers(1);
    run_for(20 * SECOND);
    process_start(1);
    run_for(2 * SECOND);
    process_kill(world.workers[0]); /* it comes back as the standby, and fetches the suspect */
    run_for(3 * SECOND);
    const order *second = produce((order){only, CRASHING, .run_ms = 20}, 0);
    require_finished(5 * MINUTE);
    require(second->crashes <= 4, "%d crashes", second->crashes);
    require_only_dead(CRASHING);
}

static int64_t time_good_ones(int64_t limit_ms) {
    int64_t began_ms = world.now_ms;
    start_workers(1);
    require(run_until(have_good_ones_succeeded, limit_ms), "good messages wait after %" PRId64 " s",
            limit_ms / SECOND);
    return world.now_ms - began_ms;
}

static void require_at_most(int times, int64_t troubled_ms, int64_t plain_ms) {
    figure("times as long", (double)troubled_ms / (double)plain_ms);
    require(troubled_ms <= times * plain_ms, "the good ones took %" PRId64 " ms, against %" PRId64,
            troubled_ms, plain_ms);
}

static int64_t time_busy_queue(uint64_t seed, int crashing) {
    enum { BACKLOG = 3000 };
    start_over(seed);
    produce_many(BACKLOG, (order){add_plain("threads=32"), .run_ms = 500});
    for (int i = 0; i < crashing; i++) {
        order *chosen = world.orders[between(0, BACKLOG - 1)];
        chosen->nature = CRASHING;
        chosen->run_ms = between(0, 500);
    }
    int64_t took_ms = time_good_ones(10 * MINUTE);
    require_finished(10 * MINUTE);
    require_only_dead(CRASHING);
    return took_ms;
}

static void play_busy_crashes(void) {
    uint64_t seed = rmqr_random_next(&world.dice);
    int64_t faultless_ms = time_busy_queue(seed, 0);
    if (!world.failed)
        require_at_most(2, time_busy_queue(seed, 5), faultless_ms);
}

/* The messages take turns among the workers, so that none of them sees five failures soon. */
static void play_fleet_outage(void) {
    service *only = add_plain("breaker_failures=5");
    int workers = (int)between(6, MOST_WORKERS);
    start_workers(workers);
    run_for(SECOND);
    produce_many(between(0, 1) ? workers : 0, (order){only, .run_ms = 10});
    run_for(SECOND);
    int64_t outage_ms = between(3, 10) * MINUTE;
    only->outage_until_ms = world.now_ms + outage_ms;
    for (int i = 0; i < 18; i++)
        produce((order){only, .run_ms = 10}, i * outage_ms / 24);
    require_finished(outage_ms + 5 * MINUTE);
    figure("of 18 dead-lettered", count_dead());
    require_only_dead(GOOD);
}

static int64_t time_beside_bad_tenant(uint64_t seed, int breaker_failures) {
    start_over(seed);
    service *only = add_service(plain_queue(one_in(2)), "threads=%d breaker_failures=%d",
                                one_in(2) ? 1 : 4, breaker_failures);
    int64_t run_ms = 2 * only->config.options.threads;
    int64_t bad_percent = between(60, 90);
    for (int i = 0; i < 1000; i++)
        produce((order){only, between(1, 100) <= bad_percent ? FAILING : GOOD, .run_ms = run_ms},
                0);
    return time_good_ones(10 * MINUTE);
}

static void play_bad_tenant(void) {
    uint64_t seed = rmqr_random_next(&world.dice);
    int64_t without_ms = time_beside_bad_tenant(seed, 0);
    if (world.failed)
        return;
    require_at_most(3, time_beside_bad_tenant(seed, 5), without_ms);
    require_finished(3 * 60 * MINUTE);
    require_only_dead(FAILING);
}

/* A batch is committed when it is full or its time is up, which in some runs is all but never. */
static void play_batches(void) {
    service *only = add_plain("");
    only->keeps = true;
    only->batch_size = (int)(one_in(2) ? between(50, 256) : between(300, 1000));
    only->batch_ms = one_in(2) ? between(200, 5 * SECOND) : 600 * MINUTE;
    produce_many(10 * only->batch_size, (order){only, .run_ms = 20});
    world.awaited_words = "max_kept";
    start_workers(1);
    run_for(MINUTE);
    if (only->largest_batch < only->batch_size)
        require(only->batch_size > 256 && world.awaited_events > 0,
                "the largest batch had %d of %d messages, and %d events named max_kept",
                only->largest_batch, only->batch_size, world.awaited_events);
    else
        require(world.unfinished == 0, "%d messages are left", world.unfinished);
    require(world.awaited_events <= 6, "%d events named max_kept", world.awaited_events);
    require(world.runs > 256 || process_state(world.workers[0], only) != RMQR_STATE_CONSUMING,
            "no batch is ever committed, and the state is 'consuming'");
}

const scenario protection_scenarios[] = {{"held-copy", play_held_copy, 20},
                                         {"alarm-crash", play_alarm_crash, 20},
                                         {"alarm-backlog", play_alarm_backlog, 10},
                                         {"alarm-own-loop", play_alarm_own_loop, 20},
                                         {"many-crashers", play_many_crashers, 20},
                                         {"killed-often", play_killed_often, 20},
                                         {"killed-far-apart", play_killed_far_apart, 20},
                                         {"killed-in-last-run", play_killed_in_last_run, 5},
                                         {"short-lives", play_short_lives, 20},
                                         {"crash-loops", play_crash_loops, 40},
                                         {"large-suspect", play_large_suspect, 5},
                                         {"killed-seldom", play_killed_seldom, 5},
                                         {"single-active-kills", play_single_active_kills, 20},
                                         {"single-active-crash", play_single_active_crash, 20},
                                         {"standby-with-suspect", play_standby_with_suspect, 10},
                                         {"busy-crashes", play_busy_crashes, 10},
                                         {"fleet-outage", play_fleet_outage, 20},
                                         {"bad-tenant", play_bad_tenant, 20},
                                         {"batches", play_batches, 20},
                                         {NULL, NULL, 0}};
