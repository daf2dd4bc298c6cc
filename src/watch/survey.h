/* How many messages each of a worker's queues holds. */
#ifndef RMQR_WATCH_SURVEY_H
#define RMQR_WATCH_SURVEY_H

#include "broker/topology.h"

typedef struct {
    bool taken;
    bool scanning; /* a scan holds the DLQ's letters */
    bool exists[RMQR_MAX_QUEUES];
    rmqr_depth depths[RMQR_MAX_QUEUES];
} rmqr_survey;

/* On a connection of its own, which waits at most `timeout_ms` a step. It creates nothing. */
rmqr_status rmqr_survey_take(rmqr_survey *survey, const rmqr_config *config, int64_t timeout_ms,
                             rmqr_error *error);

/* The same for a user's options, where a missing main queue is an error: probably a typing one. */
rmqr_status rmqr_survey_options(rmqr_survey *survey, rmqr_config *config,
                                const rmqr_options *options, rmqr_error *error);

const char *rmqr_queue_role(const rmqr_config *config, size_t queue);

#endif
