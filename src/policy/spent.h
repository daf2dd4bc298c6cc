/* The retries that a message has spent: in all, and under each rule for an error code. */
#ifndef RMQR_POLICY_SPENT_H
#define RMQR_POLICY_SPENT_H

#include "policy/policy.h"

/* For the text of the rules' counts, as in "75=2,9=1". */
#define RMQR_RULE_COUNTS_SIZE (RMQR_MAX_RULES * 24)

typedef struct {
    int total;
    int by_policy; /* the total less the rules' */
    int by_rule[RMQR_MAX_RULES];
} rmqr_spent;

/* The text has no NUL. What makes no sense, or has no rule now, counts as spent by the policy. */
rmqr_spent rmqr_spent_read(const rmqr_policy *policy, int total, const char *text, size_t length);
void rmqr_spent_write(const rmqr_spent *spent, const rmqr_policy *policy,
                      char text[RMQR_RULE_COUNTS_SIZE]);

typedef struct {
    int code;
    bool poison;
    int64_t retry_after_ms; /* 0 for none */
} rmqr_failure;

typedef struct {
    rmqr_class failure_class; /* RMQR_ALIVE for a retry */
    int64_t delay_ms;
    int retry, retries; /* as in "retry 2 of 5", by the rule that applies */
} rmqr_decision;

/* A retry is added to `spent`. `draw` is random, from 0 up to 1. */
rmqr_decision rmqr_policy_decide(const rmqr_policy *policy, rmqr_spent *spent, rmqr_failure failure,
                                 double draw);

#endif
