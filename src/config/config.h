/* The options once checked against each other, with the queues that follow from them. */
#ifndef RMQR_CONFIG_CONFIG_H
#define RMQR_CONFIG_CONFIG_H

#include "config/options.h"
#include "policy/lanes.h"

/* Places in rmqr_config.queues. The suspect queue, if there is one, follows the lanes. */
enum { RMQR_MAIN_QUEUE, RMQR_DLQ, RMQR_FIRST_LANE };

#define RMQR_MAX_QUEUES (RMQR_FIRST_LANE + RMQR_MAX_LANES + 1)

typedef struct {
    rmqr_options options; /* with nothing RMQR_UNSET */
    bool for_worker;
    rmqr_lanes lanes;
    char queues[RMQR_MAX_QUEUES][RMQR_NAME_SIZE];
    size_t queue_count;
} rmqr_config;

rmqr_status rmqr_config_init(rmqr_config *config, const rmqr_options *options, bool for_worker,
                             rmqr_error *error);

static inline size_t rmqr_suspect_queue(const rmqr_config *config) {
    return RMQR_FIRST_LANE + config->lanes.count;
}

static inline bool rmqr_is_lane(const rmqr_config *config, size_t queue) {
    return queue >= RMQR_FIRST_LANE && queue < rmqr_suspect_queue(config);
}

#endif
