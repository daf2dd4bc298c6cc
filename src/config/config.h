/* The options once checked against each other, with the queues that follow from them. */
#ifndef RMQR_CONFIG_CONFIG_H
#define RMQR_CONFIG_CONFIG_H

#include "config/options.h"
#include "policy/lanes.h"

/* Places in rmqr_config.queues. The suspect queue, if there is one, follows the lanes. */
enum { RMQR_MAIN_QUEUE, RMQR_DLQ, RMQR_FIRST_LANE };

#define RMQR_MAX_QUEUES (RMQR_FIRST_LANE + 2 * RMQR_MAX_LANES + 1)

/* With option keep_routing_key, this and a queue's name make the fanout exchange that feeds it. */
#define RMQR_RETURN_SUFFIX ".return"

typedef struct {
    rmqr_options options; /* with nothing RMQR_UNSET */
    bool for_worker;
    rmqr_lanes lanes;
    char queues[RMQR_MAX_QUEUES][RMQR_NAME_SIZE];
    size_t queue_count;
    /* After those come the lanes' twins for high priorities, which exist only once needed. */
    size_t name_count;
    char return_exchange[RMQR_NAME_SIZE];
    char sentinel[RMQR_NAME_SIZE]; /* see topology/expiry.c; empty if the name would be too long */
} rmqr_config;

rmqr_status rmqr_config_init(rmqr_config *config, const rmqr_options *options, bool for_worker,
                             rmqr_error *error);

/* Makes it what it would be with option keep_routing_key. It is unusable after a failure. */
rmqr_status rmqr_config_keep_routing_key(rmqr_config *config, rmqr_error *error);

static inline size_t rmqr_suspect_queue(const rmqr_config *config) {
    return RMQR_FIRST_LANE + config->lanes.count;
}

static inline bool rmqr_is_lane(const rmqr_config *config, size_t queue) {
    return queue >= RMQR_FIRST_LANE && queue < rmqr_suspect_queue(config);
}

static inline size_t rmqr_twin_of(const rmqr_config *config, size_t lane_queue) {
    return config->queue_count + lane_queue - RMQR_FIRST_LANE;
}

/* The TTL of a lane or a twin, and 0 for any other queue. */
static inline int64_t rmqr_ttl_of(const rmqr_config *config, size_t queue) {
    if (queue >= config->queue_count)
        return config->lanes.ttl_ms[queue - config->queue_count];
    return rmqr_is_lane(config, queue) ? config->lanes.ttl_ms[queue - RMQR_FIRST_LANE] : 0;
}

/* True if copies pass through this queue with the producer's routing key. */
static inline bool rmqr_is_keyed(const rmqr_config *config, size_t queue) {
    return config->options.keep_routing_key && rmqr_ttl_of(config, queue) > 0;
}

#endif
