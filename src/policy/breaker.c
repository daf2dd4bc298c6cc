#include "policy/breaker.h"

#include "policy/policy.h"

#define MAX_DOUBLINGS 5

void rmqr_breaker_succeeded(rmqr_breaker *breaker, bool probe) {
    /* A call that began before the outage is no evidence that it is over. */
    if (breaker->open && !probe)
        return;
    breaker->open = false;
    breaker->streak = 0;
}

bool rmqr_breaker_failed(rmqr_breaker *breaker, bool probe, int64_t now_ms) {
    const rmqr_breaker_policy *policy = &breaker->policy;
    if (!breaker->open) {
        if (policy->threshold > 0 && ++breaker->streak >= policy->threshold)
            *breaker = (rmqr_breaker){*policy, true, 0, now_ms, now_ms + policy->probe_ms};
        /* Even the failure that opens it pays, or one bad message could reopen it for ever. */
        return false;
    }
    if (probe) {
        if (breaker->streak < MAX_DOUBLINGS)
            breaker->streak++;
        breaker->probe_at_ms = now_ms + rmqr_doubling_ms(policy->probe_ms, breaker->streak,
                                                         RMQR_MAX_PROBE_INTERVAL_MS);
    }
    return now_ms - breaker->opened_at_ms < policy->max_outage_ms;
}

void rmqr_breaker_hold(rmqr_breaker *breaker, int64_t now_ms, int64_t delay_ms) {
    int64_t until_ms =
        now_ms + (delay_ms < RMQR_MAX_PROBE_INTERVAL_MS ? delay_ms : RMQR_MAX_PROBE_INTERVAL_MS);
    if (breaker->probe_at_ms < until_ms)
        breaker->probe_at_ms = until_ms;
}
