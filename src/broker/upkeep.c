#include "broker/setup.h"

#include "base/clock.h"

int64_t rmqr_setup_tend(rmqr_setup *setup, rmqr_link *link) {
    rmqr_upkeep *upkeep = &setup->upkeep;
    if (rmqr_now_ms() < upkeep->due_at_ms)
        return upkeep->due_at_ms;
    size_t queue = 1 + upkeep->turn++ % (rmqr_setup_queue_count(setup) - 1);
    if (rmqr_setup_misses(setup, link, queue))
        rmqr_setup_repair(setup, link);
    return upkeep->due_at_ms = rmqr_now_ms() + 1500;
}
