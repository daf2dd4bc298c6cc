/* Looking at a worker's queues from outside, on a connection of our own. */
#ifndef RMQR_WATCH_SURVEY_H
#define RMQR_WATCH_SURVEY_H

#include "topology/setup.h"

/* How many messages each queue holds. */
typedef struct {
    const rmqr_config *config;
    bool taken;    /* if not, some depth could not be read, and none is to be believed */
    bool scanning; /* a scan holds the DLQ's letters */
    bool exists[RMQR_MAX_QUEUES];
    rmqr_depth depths[RMQR_MAX_QUEUES];
} rmqr_survey;

/* For a running worker. It asks nothing that the broker is known to refuse. */
void rmqr_survey_roster(rmqr_survey *survey, rmqr_roster *roster, rmqr_link *link);

/* For a caller that has only the options. */
typedef struct {
    rmqr_config config;
    rmqr_config *keyed; /* the same with the routing key kept, if workers may have chosen that */
    rmqr_link link;
    rmqr_survey survey;
    rmqr_survey plain; /* if they have: the other retry queues, and nothing else */
} rmqr_visit;

/* Connects. End the visit even after a failure. */
rmqr_status rmqr_visit_begin(rmqr_visit **visit, const rmqr_options *options, const char *purpose,
                             rmqr_error *error);
void rmqr_visit_end(rmqr_visit *visit);

/*
 * Takes the surveys, and disconnects. A missing main queue is an error: probably a typing one.
 * Without `looks_for_lock`, a scan shows only by its consumers.
 */
rmqr_status rmqr_visit_survey(rmqr_visit *visit, bool looks_for_lock, rmqr_error *error);

/* As rmqr_queue_look, for the lanes of a config that may be NULL. */
rmqr_status rmqr_lanes_look(rmqr_link *link, const rmqr_config *config);

#endif
