/* Scenarios in which the seed chooses the queues, the options, the messages and the faults. */
#include "simulator/scenarios.h"

#include <stdio.h>

#define LARGE_BODY 300000
#define HANDLER_TIMEOUT_MS 2000

static int worker_count;
static bool ordered;

static int some(int least, int most) { return (int)between(least, most); }
static service *any_service(void) { return world.services[between(0, world.service_count - 1)]; }
static process *any_worker(void) { return world.workers[between(0, worker_count - 1)]; }
static int64_t any_duration_ms(void) { return between(10, one_in(4) ? 30 * SECOND : 2 * SECOND); }

static void add_random_service(bool gentle) {
    rmqr_queue_traits traits = plain_queue(one_in(2));
    traits.single_active = one_in(6);
    if (traits.quorum && one_in(2)) {
        traits.dead_letters = true;
        traits.delivery_limit = one_in(2) ? -1 : between(2, 20);
    }
    /* Under a delivery limit, an ordered queue gives up the order or the message in the end. */
    if (ordered) {
        traits.single_active = true;
        traits.delivery_limit = -1;
    }
    bool worker = !world.own_loop_prefetch;
    int threads = worker && one_in(2) ? some(2, 8) : 1;
    char prefetch[32] = "";
    if (worker && one_in(4))
        (void)snprintf(prefetch, sizeof prefetch, "prefetch=%d", threads + some(0, 20));
    service *added = add_service(
        traits,
        "threads=%d retries=%d delay=%dms lanes_per_delay=2 max_kept=%d %s %s %s %s %s %s %s",
        threads, some(1, 3), some(50, 1000), some(1, 20), prefetch,
        ordered ? "order_by=correlation-id" : "",
        one_in(4)              ? "immediate_retries=1"
        : ordered && one_in(4) ? "rate=20"
                               : "",
        one_in(5) ? "crash_quarantine=false" : "",
        one_in(4) ? "breaker_failures=3 breaker_max_outage=1m" : "",
        worker && one_in(3) ? "handler_timeout=2s" : "",
        !gentle && one_in(4) ? "memory_budget_bytes=1048576" : "");
    added->queues->forbids_marks = traits.single_active && !ordered && one_in(4);
    added->keeps = one_in(4);
    /* A quorum queue takes back what is published just as a stop cancels the consumer. A worker
     * that cannot tell what the queue is must copy that message. */
    added->hides_traits = one_in(8) && !(gentle && traits.quorum) && !ordered;
    trace("it keeps messages: %d; its traits are hidden: %d", added->keeps, added->hides_traits);
}

static void set_up(bool gentle, bool with_order) {
    ordered = with_order;
    world.own_loop_prefetch = one_in(6) ? some(1, 20) : 0;
    world.shares_channel = world.own_loop_prefetch && one_in(3);
    trace("the prefetch of the program's own loop: %d", world.own_loop_prefetch);
    for (int count = world.own_loop_prefetch || one_in(2) ? 1 : some(2, 3); count > 0; count--)
        add_random_service(gentle);
    worker_count = one_in(2) ? 1 : one_in(8) ? some(4, MOST_WORKERS) : some(2, 3);
    start_workers(worker_count);
}

/* With no quarantine, a queue is defenceless against a crash, even one that another causes. */
static nature any_trouble(void) {
    nature chosen = (nature)between(FLAKY, CRASHING);
    bool may_crash = one_in(3);
    for (int i = 0; i < world.service_count; i++)
        may_crash &= world.services[i]->config.options.crash_quarantine;
    return chosen == CRASHING && !may_crash ? FAILING : chosen;
}

/* A result that comes just as the time runs out races the timeout. */
static int64_t any_slow_ms(const rmqr_options *options) {
    if (options->handler_timeout_ms && one_in(3))
        return ordered ? MINUTE : 60 * MINUTE;
    return HANDLER_TIMEOUT_MS + (one_in(2) ? between(-2, 2) : between(0, 3 * HANDLER_TIMEOUT_MS));
}

/* Returns when the last is published. `rarity` is of troubled ones; 0 for none. */
static int64_t produce_some(int count, int rarity) {
    int64_t at_ms = 0;
    int64_t most_gap_ms = one_in(2) ? 0 : between(1, 200);
    int64_t most_run_ms = one_in(2) ? 3 : 200;
    bool emitting = one_in(3);
    for (int i = 0; i < count; i++) {
        service *target = any_service();
        const rmqr_options *options = &target->config.options;
        bool large = options->memory_budget_bytes < 4 * LARGE_BODY && one_in(3);
        order like = {target, .nature = rarity && one_in(rarity) ? any_trouble() : GOOD};
        like.bad_runs = some(1, 4);
        like.follow_ups = emitting ? some(0, 3) : 0;
        like.route =
            rarity && one_in(4 * rarity) ? (routing)between(NO_QUEUE, NO_EXCHANGE) : ROUTED;
        like.expiration_ms = rarity && one_in(4) ? between(1, 10 * SECOND) : 0;
        like.run_ms = between(0, most_run_ms);
        like.slow_ms = any_slow_ms(options);
        like.size = large ? LARGE_BODY : (size_t)between(0, 1);
        like.key = ordered ? some(0, 5) : 0;
        at_ms += between(0, most_gap_ms);
        produce(like, at_ms);
    }
    return at_ms;
}

static void resume(void *paused) { process_pause(paused, false); }

static void stop_or_pause(bool gentle) {
    service *paused = any_service();
    /* Its consumer might hold an auto-delete queue up, so it keeps messages that a stop returns. */
    if (world.own_loop_prefetch || (gentle && paused->hides_traits) || one_in(2)) {
        process_stop(any_worker());
        return;
    }
    process_pause(paused, true);
    after(between(0, 3 * SECOND), resume, paused);
}

static void trouble_targets(service *owner, int64_t until_ms) {
    int kind = some(0, 2);
    trace("queues around '%s' are %s", owner->queues->name,
          (const char *[]){"full", "unbound", "missing"}[kind]);
    for (queue *target = &owner->queues[RMQR_DLQ]; target <= follow_up_queue(owner); target++) {
        if (one_in(3))
            continue;
        if (kind == 0)
            target->full_until_ms = until_ms;
        else if (kind == 1)
            target->unbound_until_ms = until_ms;
        else
            target->missing = target != follow_up_queue(owner);
    }
}

static void cut(connection *chosen, int64_t duration_ms) {
    trace("a connection is cut");
    int64_t worker_ms = one_in(4) ? duration_ms : between(0, 5);
    network_cut(chosen, worker_ms, one_in(4) ? duration_ms : between(0, 5));
}

static void cause_fault(void) {
    int64_t duration_ms = any_duration_ms();
    int64_t until_ms = world.now_ms + duration_ms;
    switch (between(0, 11)) {
    case 0:
        process_kill(any_worker());
        break;
    case 1:
        cut(any_worker()->consuming, duration_ms);
        break;
    case 2:
        cut(any_worker()->publishing, duration_ms);
        break;
    case 3:
        broker_kill(duration_ms);
        break;
    case 4:
        broker_alarm(duration_ms);
        break;
    case 5:
        broker_take_down(any_service()->queues, duration_ms);
        break;
    case 6:
        trace("a dependency is down");
        any_service()->outage_until_ms = until_ms;
        break;
    case 7:
        trace("allocations begin to fail");
        any_worker()->short_of_memory_until_ms = world.now_ms + between(1, 200);
        break;
    case 8:
        stop_or_pause(false);
        break;
    default:
        trouble_targets(any_service(), until_ms);
    }
}

static void go_through_faults(void) {
    world.consumer_timeout_ms = one_in(4) ? between(10, 30) * SECOND : 0;
    world.timeout_cancels = one_in(2);
    if (one_in(8))
        any_service()->queues[RMQR_FIRST_LANE + 1].misconfigured_until_ms =
            world.now_ms + any_duration_ms();
    int64_t span_ms = produce_some(some(5, 60), some(2, 10));
    for (int faults = some(0, 8); faults > 0; faults--) {
        run_for(between(0, one_in(2) ? 100 : span_ms / 4 + SECOND));
        cause_fault();
    }
    require_finished(20 * MINUTE);
}

static void play_faults(void) {
    set_up(false, false);
    go_through_faults();
}

static void play_ordered_faults(void) {
    set_up(false, true);
    go_through_faults();
}

/* Healthy messages, with nothing worse than clean stops and pauses. */
static void go_through_deploys(void) {
    int64_t span_ms = produce_some(some(5, 150), 0);
    for (int changes = some(1, 5); changes > 0; changes--) {
        run_for(between(0, one_in(2) ? 100 : span_ms / 4 + SECOND));
        stop_or_pause(true);
    }
    require_finished(2 * MINUTE);
    require_undisturbed();
}

static void play_ordered_deploys(void) {
    set_up(true, true);
    go_through_deploys();
}

static void play_deploys(void) {
    set_up(true, false);
    go_through_deploys();
    if (worker_count == 1)
        require_in_order();
}

const scenario random_scenarios[] = {{"faults", play_faults, 2500},
                                     {"deploys", play_deploys, 500},
                                     {"ordered-faults", play_ordered_faults, 1000},
                                     {"ordered-deploys", play_ordered_deploys, 200},
                                     {NULL, NULL, 0}};
