/*
 * The delay mechanism: a set of retry queues, "lanes", each with one TTL.
 *
 * A queue expires only its head, so in a single queue a short delay would wait behind a long one
 * and jitter would collapse. A copy goes to the shortest lane that covers its delay, and carries
 * that delay as its expiration. It is never early, and late by at most the gap to the lane's TTL.
 */
#ifndef RMQR_POLICY_LANES_H
#define RMQR_POLICY_LANES_H

#include "policy/policy.h"

#define RMQR_MAX_LANES 100

/* The delay of a message that is only stepping aside: a crash strike, or the breaker's. */
#define RMQR_SHORT_DELAY_MS 1000

typedef struct {
    int64_t ttl_ms[RMQR_MAX_LANES]; /* ascending */
    size_t count;
} rmqr_lanes;

/* False if the policy needs more than RMQR_MAX_LANES. */
bool rmqr_lanes_plan(rmqr_lanes *lanes, const rmqr_policy *policy, bool with_short_lane);

/* The shortest lane that covers the delay, or else the longest. There must be one. */
size_t rmqr_lanes_choose(const rmqr_lanes *lanes, int64_t delay_ms);

#endif
