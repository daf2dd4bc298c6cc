/* Finding a policy's delivery limit by experiment, on the side channel. */
#ifndef RMQR_TOPOLOGY_TRIAL_H
#define RMQR_TOPOLOGY_TRIAL_H

#include "topology/checks.h"

typedef enum {
    RMQR_LIMIT_UNTRIED,
    RMQR_LIMIT_UNKNOWN,
    RMQR_LIMIT_FOUND,
    RMQR_LIMIT_NONE
} rmqr_limit;

/*
 * Reports a limit as a finding. It publishes, so an alarm blocks the link. Never UNTRIED, but
 * UNKNOWN if a delivery takes longer than `patience_ms`, as under a policy that drops messages.
 */
rmqr_limit rmqr_try_policy(const rmqr_checker *checker, int64_t patience_ms);

#endif
