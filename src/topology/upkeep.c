/*
 * Noticing that a queue or a binding is gone. While all is well this only reads, because a declare
 * or a bind can be a write to the cluster's metadata even if it changes nothing.
 */
#include "topology/upkeep.h"

#include "base/clock.h"
#include "topology/bindings.h"

#define LOOK_EVERY_MS 1500

/* Each look at a missing queue is an error in the broker's log, so that is done once a minute. */
#define SEARCH_EVERY_TURNS (60000 / LOOK_EVERY_MS)

/* The main queue's owner may have deleted and declared it between two looks. */
static void keep_bound(rmqr_upkeep *upkeep, const rmqr_config *config, rmqr_link *link) {
    rmqr_bindings bindings;
    rmqr_bindings_of(&bindings, config, RMQR_MAIN_QUEUE);
    if (bindings.count == 0 || !config->options.declare)
        return;
    const char *exchange = bindings.items[upkeep->turn / 2 % bindings.count].exchange;
    if (upkeep->bound && !(upkeep->watched && rmqr_bindings_are_gone(link, config)) &&
        rmqr_exchange_declare(link, exchange, NULL, NULL) != RMQR_E_NOT_FOUND)
        return;
    upkeep->watched = !rmqr_bindings_watch(link, config);
    upkeep->bound = !rmqr_bindings_ensure(link, config, RMQR_MAIN_QUEUE, NULL);
}

static void look_at_main(rmqr_upkeep *upkeep, rmqr_setup *setup, rmqr_link *link) {
    bool was_missing = setup->roster.presence[RMQR_MAIN_QUEUE] == RMQR_MISSING;
    rmqr_setup_misses(setup, link, RMQR_MAIN_QUEUE);
    if (setup->roster.presence[RMQR_MAIN_QUEUE] == RMQR_MISSING)
        return;
    if (was_missing)
        rmqr_setup_repair(setup, link);
    keep_bound(upkeep, setup->config, link);
}

static void look_at(rmqr_setup *setup, rmqr_link *link, size_t queue) {
    if (setup->roster.presence[queue] != RMQR_MISSING && rmqr_setup_misses(setup, link, queue))
        rmqr_setup_repair(setup, link);
}

static void search(rmqr_setup *setup, rmqr_link *link) {
    for (size_t queue = RMQR_DLQ; queue < rmqr_setup_queue_count(setup); queue++)
        if (setup->roster.presence[queue] == RMQR_MISSING)
            rmqr_setup_misses(setup, link, queue);
}

/* At the DLQ each time, at the main queue every second time, and at the other queues in turn. */
static void look_around(rmqr_upkeep *upkeep, rmqr_setup *setup, rmqr_link *link) {
    if (upkeep->turn % 2 == 0)
        look_at_main(upkeep, setup, link);
    look_at(setup, link, RMQR_DLQ);
    size_t others = setup->config->name_count - RMQR_FIRST_LANE;
    for (size_t tries = 0; tries < others; tries++) {
        upkeep->other = (upkeep->other + 1) % others;
        if (setup->roster.presence[RMQR_FIRST_LANE + upkeep->other] == RMQR_PRESENT) {
            look_at(setup, link, RMQR_FIRST_LANE + upkeep->other);
            break;
        }
    }
    if (++upkeep->turn % SEARCH_EVERY_TURNS == 0)
        search(setup, link);
}

int64_t rmqr_upkeep_tend(rmqr_upkeep *upkeep, rmqr_setup *setup, rmqr_link *link) {
    if (rmqr_now_ms() >= upkeep->look_at_ms) {
        /* The first call comes straight after the start, which has seen every queue. */
        if (upkeep->look_at_ms)
            look_around(upkeep, setup, link);
        upkeep->look_at_ms = rmqr_now_ms() + LOOK_EVERY_MS;
    }
    return rmqr_min(upkeep->look_at_ms, rmqr_expiry_tend(&upkeep->expiry, setup, link));
}
