/*
 * Which of a worker's queues exist. Asking the broker about one that does not is an error in its
 * log, so a scrape of the metrics goes by this. Any thread may use it.
 */
#ifndef RMQR_TOPOLOGY_ROSTER_H
#define RMQR_TOPOLOGY_ROSTER_H

#include "config/config.h"

#include <stdatomic.h>

typedef enum {
    RMQR_UNSEEN,
    RMQR_PRESENT,
    RMQR_MISSING,
    RMQR_HIDDEN /* the broker does not let us look at it */
} rmqr_presence;

typedef struct {
    _Atomic(const rmqr_config *) config; /* which names them */
    _Atomic(rmqr_presence) presence[RMQR_MAX_QUEUES];
    atomic_bool unreadable[RMQR_MAX_QUEUES]; /* a scrape has found that we may not read it */
} rmqr_roster;

#endif
