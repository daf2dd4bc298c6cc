/* How many messages each of a worker's queues holds. */
#ifndef RMQR_WATCH_SURVEY_H
#define RMQR_WATCH_SURVEY_H

#include "topology/topology.h"

typedef struct {
    bool taken;
    bool scanning; /* a scan holds the DLQ's letters */
    bool exists[RMQR_MAX_QUEUES];
    rmqr_depth depths[RMQR_MAX_QUEUES];
} rmqr_survey;

/* It creates nothing. */
rmqr_status rmqr_survey_look(rmqr_survey *survey, const rmqr_config *config, rmqr_link *link,
                             rmqr_error *error);

/* The same on a connection of its own. A missing main queue is an error: probably a typing one. */
rmqr_status rmqr_survey_options(rmqr_survey *survey, rmqr_config *config,
                                const rmqr_options *options, rmqr_error *error);

const char *rmqr_queue_role(const rmqr_config *config, size_t queue);

#endif
