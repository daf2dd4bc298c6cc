#include "policy/policy.h"

const char *rmqr_class_name(rmqr_class failure_class) {
    static const char *const names[] = {NULL,       "poison",     "exhausted", "crash",
                                        "oversize", "unroutable", "expired"};
    return names[failure_class];
}

int64_t rmqr_policy_delay_ms(const rmqr_policy *policy, int retry_count) {
    if (policy->list_length > 0) {
        size_t last = policy->list_length - 1;
        return policy->list_ms[(size_t)retry_count < last ? (size_t)retry_count : last];
    }
    /* A power by squaring, which spares users libm. Overflow gives infinity, which is capped. */
    double delay = (double)policy->delay_ms;
    double power = policy->factor;
    for (int exponent = retry_count; exponent > 0; exponent /= 2) {
        if (exponent % 2)
            delay *= power;
        power *= power;
    }
    if (delay >= (double)policy->max_delay_ms)
        return policy->max_delay_ms;
    return (int64_t)(2 * delay + 1) / 2;
}

int64_t rmqr_policy_jitter_ms(const rmqr_policy *policy, int64_t delay_ms) {
    return (int64_t)(2 * (double)delay_ms * policy->jitter + 1) / 2;
}

int64_t rmqr_doubling_ms(int64_t first_ms, int failures, int64_t max_ms) {
    int64_t pause_ms = first_ms;
    for (int i = 0; i < failures && pause_ms < max_ms; i++)
        pause_ms *= 2;
    return pause_ms < max_ms ? pause_ms : max_ms;
}
