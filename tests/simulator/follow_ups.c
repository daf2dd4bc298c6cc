/* Follow-ups that the broker does not take, and what they may cost the other messages. */
#include "simulator/scenarios.h"

#include <inttypes.h>

/* Every tenth reply is for a client that has gone, or an exchange that does not exist. */
static void play_unroutable(void) {
    enum { ORDERS = 3000, GAP_MS = 20, LATEST_MS = 3000 };
    service *only = add_plain(one_in(2) ? "" : "threads=4");
    routing bad_route = one_in(2) ? NO_QUEUE : NO_EXCHANGE;
    int64_t began_ms = world.now_ms;
    for (int i = 0; i < ORDERS; i++)
        produce(
            (order){only, .follow_ups = 1, .run_ms = 5, .route = i % 10 == 0 ? bad_route : ROUTED},
            i * GAP_MS);
    start_workers(1);
    require_finished(ORDERS * GAP_MS + MINUTE);
    for (int i = 0; i < ORDERS && !world.failed; i++) {
        const order *one = world.orders[i];
        int64_t waited_ms = one->succeeded_at_ms - (began_ms + i * GAP_MS);
        figure("ms of waiting", (double)waited_ms);
        require(waited_ms <= LATEST_MS, "order %d waited for %" PRId64 " ms", i, waited_ms);
        require(one->unroutable == (one->route != ROUTED), "order %d has %d unroutable letters", i,
                one->unroutable);
        require(one->route == ROUTED || one->dead_at_ms <= one->succeeded_at_ms + 30 * SECOND,
                "the follow-up of order %d took over 30 s to reach the DLQ", i);
    }
    require_undisturbed();
}

static int count_fanned_out_in(int64_t duration_ms) {
    int before = world.fanned_out;
    run_for(duration_ms);
    return world.fanned_out - before;
}

/* What was on its way at the first nack must be sent again, but only once there is room. */
static void play_full_subscriber(void) {
    enum { ORDERS = 200, MOST_PROBES = 30 };
    service *only = add_plain(one_in(2) ? "" : "threads=4");
    follow_up_queue(only)->behind_fanout = true;
    follow_up_queue(only)->full_until_ms = world.now_ms + 45 * SECOND;
    produce_many(ORDERS, (order){only, .follow_ups = 1, .run_ms = 1});
    start_workers(1);
    int first = count_fanned_out_in(2 * SECOND);
    int early = count_fanned_out_in(20 * SECOND);
    int late = count_fanned_out_in(20 * SECOND);
    rmqr_state state = process_state(world.workers[0], only);
    require_finished(MINUTE);
    figure("reached the other subscriber, for 200", world.fanned_out);
    require(late > 0 && late <= early && early + late <= MOST_PROBES,
            "%d follow-ups were sent in 20 s, and %d in the next 20 s", early, late);
    require(world.fanned_out <= ORDERS + first + MOST_PROBES && first <= ORDERS + MOST_PROBES,
            "the other subscriber got %d messages for %d", world.fanned_out, ORDERS);
    require(state == RMQR_STATE_BLOCKED, "the state was '%s'", rmqr_state_name(state));
    require_undisturbed();
}

const scenario follow_up_scenarios[] = {{"unroutable", play_unroutable, 10},
                                        {"full-subscriber", play_full_subscriber, 10},
                                        {NULL, NULL, 0}};
