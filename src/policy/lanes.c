#include "policy/lanes.h"

#include <string.h>

/* A narrower share of a jitter window is not worth a queue. */
#define MIN_LANE_WIDTH_MS 500

static bool add(rmqr_lanes *lanes, int64_t ttl_ms) {
    size_t at = 0;
    while (at < lanes->count && lanes->ttl_ms[at] < ttl_ms)
        at++;
    if (at < lanes->count && lanes->ttl_ms[at] == ttl_ms)
        return true;
    if (lanes->count == RMQR_MAX_LANES)
        return false;
    memmove(&lanes->ttl_ms[at + 1], &lanes->ttl_ms[at], (lanes->count - at) * sizeof(int64_t));
    lanes->ttl_ms[at] = ttl_ms;
    lanes->count++;
    return true;
}

static bool add_window(rmqr_lanes *lanes, const rmqr_policy *policy, int64_t delay_ms) {
    int64_t window_ms = rmqr_policy_jitter_ms(policy, delay_ms);
    int64_t shares = window_ms / MIN_LANE_WIDTH_MS;
    shares = shares < 1 ? 1 : shares > policy->lanes_per_delay ? policy->lanes_per_delay : shares;
    for (int64_t share = 1; share <= shares; share++)
        if (!add(lanes, delay_ms + window_ms * share / shares))
            return false;
    return true;
}

/* A rule's delay shares a lane in which it is late by no more than a quarter. */
static bool add_rule(rmqr_lanes *lanes, const rmqr_rule *rule) {
    for (size_t i = 0; i < rule->list_length && i < (size_t)rule->retries; i++) {
        int64_t delay_ms = rule->list_ms[i];
        int64_t ttl_ms = lanes->count ? lanes->ttl_ms[rmqr_lanes_choose(lanes, delay_ms)] : 0;
        if ((ttl_ms < delay_ms || ttl_ms > delay_ms + delay_ms / 4) && !add(lanes, delay_ms))
            return false;
    }
    return true;
}

bool rmqr_lanes_plan(rmqr_lanes *lanes, const rmqr_policy *policy, bool with_short_lane) {
    lanes->count = 0;
    int64_t previous_ms = 0;
    for (int count = 0; count < policy->retries; count++) {
        int64_t delay_ms = rmqr_policy_delay_ms(policy, count);
        if (delay_ms != previous_ms && !add_window(lanes, policy, delay_ms))
            return false;
        previous_ms = delay_ms;
    }
    while (lanes->count > 0 && lanes->ttl_ms[lanes->count - 1] < policy->max_retry_after_ms)
        if (!add(lanes,
                 rmqr_doubling_ms(lanes->ttl_ms[lanes->count - 1], 1, policy->max_retry_after_ms)))
            return false;
    for (size_t rule = 0; rule < policy->rule_count; rule++)
        if (!add_rule(lanes, &policy->rules[rule]))
            return false;
    bool has_short_lane = lanes->count > 0 && lanes->ttl_ms[0] / 2 <= RMQR_SHORT_DELAY_MS;
    return !with_short_lane || has_short_lane || add(lanes, RMQR_SHORT_DELAY_MS);
}

size_t rmqr_lanes_choose(const rmqr_lanes *lanes, int64_t delay_ms) {
    size_t lane = 0;
    while (lane + 1 < lanes->count && lanes->ttl_ms[lane] < delay_ms)
        lane++;
    return lane;
}
