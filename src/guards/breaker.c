#include "guards/breaker.h"

#include <stdlib.h>

#define MAX_DOUBLINGS 5

/*
 * A run of bad messages looks like an outage. To get past one, the first probes come this many to
 * an interval, until there have been that many, or that many intervals have passed.
 */
#define QUICK_PROBES_AN_INTERVAL 100
#define QUICK_PROBES 200
#define QUICK_INTERVALS 25

/*
 * A breaker that one of those closes was wrong to open. It then asks for a run of failures this
 * many times as long, until it has seen no such run for a while.
 */
#define WRONG_RUNS_TO_OPEN INT64_C(4)
#define MOST_FAILURES_ASKED 1000
#define WRONG_FOR_MS 60000

rmqr_hold rmqr_breaker_ask(const rmqr_breaker *breaker, uint64_t message, int64_t now_ms) {
    if (breaker->probing)
        return (rmqr_hold){RMQR_HOLD_BUSY, RMQR_NEVER};
    return rmqr_hold_until(rmqr_breaker_probe_at_ms(breaker, message, now_ms), now_ms,
                           RMQR_HOLD_BREAKER);
}

bool rmqr_breaker_started(rmqr_breaker *breaker) {
    breaker->probing = breaker->open;
    return breaker->probing;
}

static int failures_to_open(const rmqr_breaker *breaker, int64_t now_ms) {
    int64_t asked = now_ms < breaker->wrong_until_ms ? WRONG_RUNS_TO_OPEN * breaker->wrong_run : 0;
    return (int)rmqr_max(breaker->policy.threshold, rmqr_min(asked, MOST_FAILURES_ASKED));
}

void rmqr_breaker_succeeded(rmqr_breaker *breaker, bool probe, int64_t started_ms, int64_t now_ms) {
    breaker->succeeded_at_ms = rmqr_max(breaker->succeeded_at_ms, started_ms);
    /* A call that began before the outage is no evidence that it is over. */
    if (breaker->open && !probe)
        return;
    if (breaker->open) {
        bool wrong = !rmqr_breaker_is_long_open(breaker, now_ms);
        breaker->wrong_run = wrong ? breaker->failures + breaker->probes : 0;
    } else if (now_ms >= breaker->wrong_until_ms) {
        breaker->wrong_run = 0;
    }
    if (breaker->failures >= breaker->policy.threshold)
        breaker->wrong_until_ms = now_ms + WRONG_FOR_MS;
    breaker->open = breaker->several = false;
    breaker->failures = 0;
}

static void count(rmqr_breaker *breaker, const rmqr_breaker_failure *failure, int64_t now_ms) {
    const rmqr_breaker_policy *policy = &breaker->policy;
    /* One that failed before, while others succeeded, is probably to blame itself. */
    if (policy->threshold == 0 ||
        (breaker->failures == 0 && !failure->first && breaker->succeeded_at_ms))
        return;
    breaker->several |= breaker->failures > 0 && failure->message != breaker->last;
    breaker->failures += breaker->failures < INT32_MAX - QUICK_PROBES;
    breaker->last = failure->message;
    if (breaker->failures < failures_to_open(breaker, now_ms) ||
        (!breaker->several && policy->threshold > 1))
        return;
    breaker->open = true;
    breaker->probes = breaker->repeats = 0;
    breaker->opened_at_ms = breaker->probed_at_ms = now_ms;
    breaker->not_before_ms = now_ms + policy->probe_ms;
}

bool rmqr_breaker_failed(rmqr_breaker *breaker, const rmqr_breaker_failure *failure,
                         int64_t now_ms) {
    /* Even the failure that opens it pays, or one bad message could reopen it for ever. */
    bool spared = breaker->open && now_ms - breaker->opened_at_ms < breaker->policy.max_outage_ms;
    if (!breaker->open) {
        count(breaker, failure, now_ms);
    } else if (failure->probe) {
        breaker->probes += breaker->probes < QUICK_PROBES;
        breaker->repeats = failure->message == breaker->last
                               ? (int)rmqr_min(breaker->repeats + 1, MAX_DOUBLINGS)
                               : 0;
        breaker->last = failure->message;
        breaker->probed_at_ms = failure->started_ms;
    }
    int64_t asked_ms = rmqr_min(failure->retry_after_ms, RMQR_MAX_PROBE_INTERVAL_MS);
    breaker->not_before_ms = rmqr_max(breaker->not_before_ms, now_ms + asked_ms);
    return spared;
}

bool rmqr_breaker_blames_message(const rmqr_breaker *breaker, int64_t failing_for_ms,
                                 int64_t now_ms) {
    const rmqr_breaker_policy *policy = &breaker->policy;
    /* A time far in the future is nonsense, and must not keep the message going for ever. */
    if (policy->threshold == 0 || llabs(failing_for_ms) >= policy->max_outage_ms)
        return true;
    /* An open breaker lets a message spend retries only once the longest outage has passed. */
    if (breaker->open && now_ms - breaker->opened_at_ms >= policy->max_outage_ms)
        return true;
    return breaker->succeeded_at_ms && breaker->succeeded_at_ms >= now_ms - failing_for_ms;
}

bool rmqr_breaker_is_long_open(const rmqr_breaker *breaker, int64_t now_ms) {
    return breaker->open &&
           (breaker->probes >= QUICK_PROBES ||
            now_ms - breaker->opened_at_ms >= QUICK_INTERVALS * breaker->policy.probe_ms);
}

int64_t rmqr_breaker_probe_at_ms(const rmqr_breaker *breaker, uint64_t message, int64_t now_ms) {
    int64_t interval_ms = breaker->policy.probe_ms;
    if (message == breaker->last)
        interval_ms = rmqr_doubling_ms(interval_ms, breaker->repeats, RMQR_MAX_PROBE_INTERVAL_MS);
    else if (!rmqr_breaker_is_long_open(breaker, now_ms))
        interval_ms /= QUICK_PROBES_AN_INTERVAL;
    return rmqr_max(breaker->not_before_ms, breaker->probed_at_ms + interval_ms);
}
