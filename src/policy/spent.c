#include "policy/spent.h"

#include "base/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The number of rules if there is none for the code. */
static size_t rule_for(const rmqr_policy *policy, long code) {
    size_t rule = 0;
    while (rule < policy->rule_count && policy->rules[rule].code != code)
        rule++;
    return rule;
}

rmqr_spent rmqr_spent_read(const rmqr_policy *policy, int total, const char *text, size_t length) {
    rmqr_spent spent = {.total = total, .by_policy = total};
    char copy[RMQR_RULE_COUNTS_SIZE];
    if (length == 0 || length >= sizeof copy)
        return spent;
    memcpy(copy, text, length);
    copy[length] = '\0';
    for (char *at = copy;; at++) {
        size_t rule = rule_for(policy, strtol(at, &at, 10));
        long count = *at == '=' ? strtol(at + 1, &at, 10) : 0;
        /* A replay by an older release clears the total and leaves these. */
        if (rule < policy->rule_count && count > 0 && count <= spent.by_policy) {
            spent.by_rule[rule] += (int)count;
            spent.by_policy -= (int)count;
        }
        if (*at != ',')
            return spent;
    }
}

void rmqr_spent_write(const rmqr_spent *spent, const rmqr_policy *policy,
                      char text[RMQR_RULE_COUNTS_SIZE]) {
    size_t used = 0;
    text[0] = '\0';
    for (size_t rule = 0; rule < policy->rule_count; rule++)
        if (spent->by_rule[rule] > 0)
            used +=
                (size_t)snprintf(text + used, RMQR_RULE_COUNTS_SIZE - used, "%s%d=%d",
                                 used ? "," : "", policy->rules[rule].code, spent->by_rule[rule]);
}

rmqr_decision rmqr_policy_decide(const rmqr_policy *policy, rmqr_spent *spent, rmqr_failure failure,
                                 double draw) {
    size_t index = rule_for(policy, failure.code);
    const rmqr_rule *rule = index < policy->rule_count ? &policy->rules[index] : NULL;
    int *count = rule ? &spent->by_rule[index] : &spent->by_policy;
    int retries = rule ? rule->retries : policy->retries;
    if (failure.poison)
        return (rmqr_decision){.failure_class = RMQR_CLASS_POISON};
    if (*count >= retries || spent->total == INT32_MAX)
        return (rmqr_decision){.failure_class = RMQR_CLASS_EXHAUSTED};

    int64_t delay_ms = failure.retry_after_ms;
    if (delay_ms == 0 && rule) {
        delay_ms = rule->list_ms[rmqr_min(*count, (int64_t)rule->list_length - 1)];
    } else if (delay_ms == 0) {
        delay_ms = rmqr_policy_delay_ms(policy, *count);
        delay_ms += (int64_t)((double)rmqr_policy_jitter_ms(policy, delay_ms) * draw);
    }
    spent->total++;
    return (rmqr_decision){RMQR_ALIVE, delay_ms, ++*count, retries};
}
