/* What happens after a failure, and when. No I/O and no AMQP: randomness is passed in. */
#ifndef RMQR_POLICY_POLICY_H
#define RMQR_POLICY_POLICY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RMQR_MAX_LISTED_DELAYS 64
#define RMQR_MAX_RULES 16

/* Retries for one error code. */
typedef struct {
    int code;
    int retries;
    int64_t list_ms[RMQR_MAX_LISTED_DELAYS];
    size_t list_length;
} rmqr_rule;

typedef struct {
    int retries;
    int immediate_retries;
    int64_t delay_ms;
    double factor;
    int64_t max_delay_ms;
    int64_t list_ms[RMQR_MAX_LISTED_DELAYS]; /* if not empty, in place of the three above */
    size_t list_length;
    double jitter;
    int lanes_per_delay;
    int64_t max_retry_after_ms; /* 0 for none */
    rmqr_rule rules[RMQR_MAX_RULES];
    size_t rule_count;
} rmqr_policy;

/* The worker holds the next probe while it waits, so this stays far below a consumer timeout. */
#define RMQR_MAX_PROBE_INTERVAL_MS 60000

typedef struct {
    int threshold; /* 0 for no breaker */
    int64_t probe_ms;
    int64_t max_outage_ms;
} rmqr_breaker_policy;

/* Why a message is a dead letter. */
typedef enum {
    RMQR_ALIVE,
    RMQR_CLASS_POISON,
    RMQR_CLASS_EXHAUSTED,
    RMQR_CLASS_CRASH,
    RMQR_CLASS_OVERSIZE,
    RMQR_CLASS_UNROUTABLE,
    RMQR_CLASS_EXPIRED
} rmqr_class;

/* NULL for RMQR_ALIVE. */
const char *rmqr_class_name(rmqr_class failure_class);

/* The delay, before jitter, for a message that has had `retry_count` retries. */
int64_t rmqr_policy_delay_ms(const rmqr_policy *policy, int retry_count);

/* The most that jitter adds to a delay. */
int64_t rmqr_policy_jitter_ms(const rmqr_policy *policy, int64_t delay_ms);

/* A pause that starts at `first_ms` and doubles with each earlier failure, up to `max_ms`. */
int64_t rmqr_doubling_ms(int64_t first_ms, int failures, int64_t max_ms);

#endif
