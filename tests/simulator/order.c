/* Order per key and the rate limit: their checks, and the scenarios that are about them alone. */
#include "simulator/order.h"

#include "simulator/scenarios.h"

#include <inttypes.h>

static bool is_ordered(const order *one) { return rmqr_is_ordered(&one->service->config.options); }

bool share_a_key(const order *one, const order *other) {
    return is_ordered(one) && one->service == other->service && one->key == other->key;
}

void require_its_turn(const order *one) {
    for (int i = 0; is_ordered(one) && i < one->id; i++) {
        const order *earlier = world.orders[i];
        if (share_a_key(one, earlier) &&
            earlier->successes + earlier->discards + earlier->dead == 0)
            require(false, "order %d overtook order %d, which has the same key", one->id, i);
    }
}

/* ---- Order ---- */

static service *add_ordered(const char *options) {
    rmqr_queue_traits traits = plain_queue(one_in(2));
    traits.single_active = true;
    traits.delivery_limit = -1;
    return add_service(traits, "order_by=correlation-id %s", options);
}

static int count_successes(void) {
    int count = 0;
    for (int i = 0; i < world.order_count; i++)
        count += world.orders[i]->successes > 0;
    return count;
}

static void require_state(const service *of, rmqr_state state) {
    rmqr_state found = process_state(world.workers[0], of);
    require(found == state, "the state is '%s', and not '%s'", rmqr_state_name(found),
            rmqr_state_name(state));
}

static void play_other_keys(void) {
    enum { OTHERS = 2000, BEHIND = 50, THREADS = 8, RUN_MS = 10 };
    service *only = add_ordered("threads=8 retries=2 delay=10s factor=1");
    const order *failing = produce((order){only, FAILING, .key = 1}, 0);
    produce_many(BEHIND, (order){only, .key = 1});
    for (int i = 0; i < OTHERS; i++)
        produce((order){only, .run_ms = RUN_MS, .key = (int)between(2, 100)}, 0);
    start_workers(2);
    run_for(OTHERS * RUN_MS / THREADS * 5 / 4);
    require(count_successes() == OTHERS, "%d messages of other keys have run", count_successes());
    require_finished(MINUTE);
    require(failing->runs == 3 && world.copies == 1, "%d runs and %d copies", failing->runs,
            world.copies);
    require_only_dead(FAILING);
}

static void play_full_prefetch(void) {
    service *only = add_ordered("threads=4 delay=20s");
    produce((order){only, FLAKY, .bad_runs = 1, .key = 1}, 0);
    produce_many(600, (order){only, .key = 1});
    world.awaited_words = "such as '1', fill the prefetch";
    start_workers(1);
    run_for(10 * SECOND);
    require_state(only, RMQR_STATE_BLOCKED);
    require(world.awaited_events == 1, "%d warnings", world.awaited_events);
    require_finished(MINUTE);
    run_for(SECOND);
    require_state(only, RMQR_STATE_CONSUMING);
}

static void play_hung_key(void) {
    service *only = add_ordered("threads=2 handler_timeout=1s");
    const order *hung = produce((order){only, SLOW, .bad_runs = 1, .slow_ms = MINUTE, .key = 1}, 0);
    produce((order){only, .key = 1}, 0);
    produce_many(10, (order){only, .key = 2});
    start_workers(1);
    run_for(45 * SECOND);
    require(hung->runs == 1 && count_successes() == 10, "%d runs of the message that hangs",
            hung->runs);
    require_state(only, RMQR_STATE_STALLED);
    require_finished(MINUTE);
    require_only_dead(GOOD);
}

/* Each crash forgets the attempts of the failing message, which is first and is not to blame. */
static void play_ordered_crash(void) {
    world.own_loop_prefetch = one_in(4) ? 100 : 0;
    service *only = add_ordered(world.own_loop_prefetch || one_in(2) ? "" : "threads=8");
    const order *failing = produce((order){only, FAILING, .run_ms = 5, .key = 1}, 0);
    for (int i = (int)between(0, 50); i > 0; i--)
        produce((order){only, .run_ms = 5, .key = (int)between(1, 5)}, 0);
    const order *culprit = produce((order){only, CRASHING, .run_ms = 5, .key = 2}, 0);
    for (int i = 0; i < 200; i++)
        produce((order){only, .run_ms = 5, .key = (int)between(1, 5)}, 0);
    start_workers((int)between(1, 2));
    require_finished(10 * MINUTE);
    figure("crashes", culprit->crashes);
    require(culprit->dead > 0 && culprit->crashes <= 10, "%d crashes", culprit->crashes);
    require(failing->dead > 0 && count_successes() == world.order_count - 2, "%d have succeeded",
            count_successes());
}

/* Every one of them gives the failing message back, and none may count against it. */
static void play_restarts(void) {
    service *only = add_ordered("threads=4");
    only->outage_until_ms = world.now_ms + MINUTE;
    for (int i = 0; i < 700; i++)
        produce((order){only, .run_ms = 5, .key = (int)between(1, 20)}, 0);
    start_workers(1);
    for (bool kills = one_in(2); world.now_ms < only->outage_until_ms;) {
        run_for(between(2, 4) * SECOND);
        if (kills)
            process_kill(world.workers[0]);
        else
            process_stop(world.workers[0]);
    }
    require_finished(2 * MINUTE);
    require_only_dead(GOOD);
    require(world.copies == 0, "%d messages were copied", world.copies);
}

/* With no dead-letter exchange the broker would delete it, and that is worse than disorder. */
static void play_ordered_limit(void) {
    rmqr_queue_traits traits = plain_queue(true);
    traits.single_active = true;
    service *only = add_service(traits, "order_by=correlation-id delay=5m retries=1");
    produce((order){only, FLAKY, .bad_runs = 1}, 0);
    start_workers(1);
    for (int cuts = 0; cuts < 30; cuts++) {
        run_for(SECOND);
        network_cut(world.workers[0]->consuming, 0, 0);
    }
    require_finished(10 * MINUTE);
    require_only_dead(GOOD);
}

/* Each consumer timeout hands the queue to the other worker, which counts from the start. */
static void play_lone_failure(void) {
    world.consumer_timeout_ms = 30 * MINUTE;
    world.timeout_cancels = one_in(2);
    bool slow = one_in(2);
    service *only = add_ordered(slow ? "retries=5" : "breaker_failures=5");
    produce((order){only, FAILING, .run_ms = slow ? 8 * MINUTE : 5, .key = 1}, 0);
    produce_many(10, (order){only, .key = 1});
    start_workers(2);
    require_finished(180 * MINUTE);
    require_only_dead(FAILING);
}

static void play_stop_after_timeout(void) {
    service *only = add_ordered("threads=2 handler_timeout=1s delay=100ms");
    const order *slow =
        produce((order){only, SLOW, .bad_runs = 1, .slow_ms = 10 * SECOND, .key = 1}, 0);
    start_workers(1);
    run_for(2 * SECOND);
    process_start(1);
    run_for(SECOND);
    process_stop(world.workers[0]);
    require_finished(MINUTE);
    require(slow->last_run_at_ms >= slow->first_run_at_ms + slow->slow_ms,
            "the standby ran a key whose handler had not returned");
}

static bool has_run_four_times(void) { return world.orders[0]->runs == 4; }

/* One worker is killed three times while a healthy message runs. */
static service *bring_to_last_run(void) {
    service *only = add_ordered("");
    produce((order){only, .run_ms = 8 * SECOND, .key = 1}, 0);
    start_workers(1);
    for (int deaths = 0; deaths < 3; deaths++) {
        while (!world.failed && world.orders[0]->runs == deaths)
            run_for(SECOND);
        process_kill(world.workers[0]);
    }
    return only;
}

static void play_cut_last_run(void) {
    bring_to_last_run();
    require(run_until(has_run_four_times, MINUTE), "it has had no last run");
    process_start(1);
    run_for(SECOND);
    network_cut(world.workers[0]->consuming, 0, 0);
    require_finished(2 * MINUTE);
    require_only_dead(GOOD);
}

static bool is_first_acked(void) { return world.orders[0]->acks > 0; }

static void play_kill_after_last_run(void) {
    produce((order){bring_to_last_run(), .run_ms = SECOND, .key = 1}, 0);
    require(run_until(is_first_acked, MINUTE), "it has had no last run");
    process_kill(world.workers[0]);
    require_finished(2 * MINUTE);
    require_only_dead(GOOD);
}

/* The standby has lost a connection before, so it takes the redelivery for no crash. */
static void play_excused_standby(void) {
    produce((order){bring_to_last_run(), .run_ms = 8 * SECOND, .key = 1}, 0);
    require(run_until(has_run_four_times, MINUTE), "it has had no last run");
    process_start(1);
    run_for(SECOND);
    network_cut(world.workers[1]->consuming, 0, 0);
    run_for(SECOND);
    process_kill(world.workers[0]);
    require(run_until(is_first_acked, MINUTE), "the standby has not handled it");
    run_for(SECOND);
    process_kill(world.workers[1]);
    require_finished(2 * MINUTE);
    require_only_dead(GOOD);
}

static bool has_last_mark_or_succeeded(void) {
    return world.services[0]->queues->marks[RMQR_LAST_MARK] || world.orders[0]->successes > 0;
}

/* Another queue's culprit must not bring a slow message to where one kill convicts it. */
static void play_ordered_neighbours(void) {
    produce((order){add_ordered(""), .run_ms = 3 * SECOND}, 0);
    produce((order){add_ordered(""), CRASHING, .run_ms = 50}, 0);
    start_workers(1);
    require(run_until(has_last_mark_or_succeeded, MINUTE), "the slow message is stuck");
    process_kill(world.workers[0]);
    require_finished(2 * MINUTE);
    require_only_dead(CRASHING);
}

static void play_paused_last_run(void) {
    service *only = bring_to_last_run();
    run_for(8 * SECOND);
    process_pause(only, true);
    run_for(MINUTE);
    process_kill(world.workers[0]);
    process_pause(only, false);
    require_finished(2 * MINUTE);
    require_only_dead(GOOD);
}

/* ---- Rate ---- */

static int starts_in(int64_t duration_ms) {
    int before = world.runs;
    run_for(duration_ms);
    return world.runs - before;
}

static void require_rate(int rate) {
    enum { SECONDS = 10, STEPS_A_SECOND = 10 };
    int starts[SECONDS * STEPS_A_SECOND];
    int total = 0;
    int in_last_second = 0;
    for (int step = 0; step < SECONDS * STEPS_A_SECOND; step++) {
        starts[step] = starts_in(SECOND / STEPS_A_SECOND);
        total += starts[step];
        in_last_second +=
            starts[step] - (step < STEPS_A_SECOND ? 0 : starts[step - STEPS_A_SECOND]);
        require(in_last_second <= rate + rate / 20 + 1, "%d starts in a second, at a rate of %d",
                in_last_second, rate);
    }
    figure("of the rate used", (double)total / (SECONDS * rate));
    require(10 * total >= 9 * SECONDS * rate, "%d starts in 10 s, at a rate of %d", total, rate);
}

static void play_rate(void) {
    int rate = (int)between(2, one_in(2) ? 10 : 200);
    int64_t run_ms = one_in(2) ? 1 : between(1, 20 * SECOND / rate);
    service *only = add_service(plain_queue(one_in(2)),
                                "threads=64 rate=%d delay=100ms handler_timeout=%" PRId64 "ms",
                                rate, run_ms + 10);
    for (int i = 0; i < 55 * rate; i++)
        produce((order){only, one_in(5) ? FLAKY : GOOD, .bad_runs = 1, .run_ms = run_ms}, 0);
    start_workers(1);
    run_for(15 * SECOND);
    require_rate(rate);
    rmqr_inbox *inbox = &world.workers[0]->engines[0]->inbox;
    int waiting = inbox->subscription.held - inbox->capacity.running;
    require(waiting <= 3 + rate * (SECOND + 3 * run_ms) / SECOND,
            "%d messages are hoarded, at a rate of %d", waiting, rate);

    rate = one_in(2) ? 2 * rate : rate / 2;
    inbox->rate.per_second = rate;
    wake(&world.workers[0]->loop, world.now_ms);
    run_for(SECOND);
    require_rate(rate);
    require_finished(5 * MINUTE);
    for (int i = 0; i < world.order_count; i++)
        require(world.orders[i]->runs == 1 + (world.orders[i]->nature == FLAKY),
                "order %d ran %d times", i, world.orders[i]->runs);
}

static void play_shared_rate(void) {
    int rate = (int)between(6, 300);
    for (int i = 0; i < MOST_SERVICES; i++)
        produce_many(12 * rate, (order){add_plain("threads=4"), .run_ms = 1});
    start_workers(1);
    world.workers[0]->core.rate.per_second = rate;
    run_for(SECOND);
    require_rate(rate);
    for (int i = 0; i < MOST_SERVICES; i++) {
        int runs = 0;
        for (int j = 0; j < world.order_count; j++)
            runs += world.orders[j]->service == world.services[i] ? world.orders[j]->runs : 0;
        figure("of the starts for one of three queues", (double)runs / world.runs);
        require(4 * runs >= world.runs, "one queue has had %d of %d starts", runs, world.runs);
    }
}

/* Another worker has left them in the suspect queue. */
static void play_suspects_rate(void) {
    enum { RATE = 2, SUSPECTS = 10 };
    service *only = add_service(plain_queue(one_in(2)), "rate=%d", RATE);
    produce_many(SUSPECTS, (order){only, .run_ms = 1});
    run_for(1);
    rmqr_list_splice(&only->queues[rmqr_suspect_queue(&only->config)].ready, &only->queues->ready);
    start_workers(1);
    for (int second = 0; second < SUSPECTS; second++) {
        int starts = starts_in(SECOND);
        require(starts <= RATE + 1, "%d starts in a second, at a rate of %d", starts, RATE);
    }
    require_finished(MINUTE);
}

const scenario order_scenarios[] = {{"other-keys", play_other_keys, 5},
                                    {"full-prefetch", play_full_prefetch, 5},
                                    {"hung-key", play_hung_key, 5},
                                    {"ordered-crash", play_ordered_crash, 40},
                                    {"ordered-restarts", play_restarts, 10},
                                    {"ordered-limit", play_ordered_limit, 5},
                                    {"lone-failure", play_lone_failure, 6},
                                    {"stop-after-timeout", play_stop_after_timeout, 5},
                                    {"cut-last-run", play_cut_last_run, 10},
                                    {"paused-last-run", play_paused_last_run, 5},
                                    {"kill-after-last-run", play_kill_after_last_run, 20},
                                    {"excused-standby", play_excused_standby, 5},
                                    {"ordered-neighbours", play_ordered_neighbours, 10},
                                    {"suspects-rate", play_suspects_rate, 5},
                                    {"rate", play_rate, 20},
                                    {"shared-rate", play_shared_rate, 10},
                                    {NULL, NULL, 0}};
