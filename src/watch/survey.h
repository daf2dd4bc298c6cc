/* How many messages each of a worker's queues holds. Nothing here creates a queue. */
#ifndef RMQR_WATCH_SURVEY_H
#define RMQR_WATCH_SURVEY_H

#include "topology/roster.h"
#include "topology/topology.h"

typedef struct {
    const rmqr_config *config;
    bool taken;    /* if not, some depth could not be read, and none is to be believed */
    bool scanning; /* a scan holds the DLQ's letters */
    bool exists[RMQR_MAX_QUEUES];
    rmqr_depth depths[RMQR_MAX_QUEUES];
} rmqr_survey;

/* For a running worker. It asks nothing that the broker is known to refuse. */
void rmqr_survey_roster(rmqr_survey *survey, rmqr_roster *roster, rmqr_link *link);

typedef struct {
    rmqr_config config;
    rmqr_config *keyed_config;
    rmqr_survey survey;
    /* If workers have chosen to keep the routing key: the other retry queues, and nothing else. */
    rmqr_survey plain;
} rmqr_inspection;

/*
 * Finds the queues from the options alone, on a connection of its own. A missing main queue is an
 * error: probably a typing one. Without `looks_for_lock`, a scan shows only by its consumers.
 */
rmqr_inspection *rmqr_inspection_new(const rmqr_options *options, bool looks_for_lock,
                                     rmqr_error *error);
void rmqr_inspection_free(rmqr_inspection *inspection);

const char *rmqr_queue_role(const rmqr_config *config, size_t queue);

#endif
