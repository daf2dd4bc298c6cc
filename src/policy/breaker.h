/* The circuit breaker's state machine. Time is passed in. */
#ifndef RMQR_POLICY_BREAKER_H
#define RMQR_POLICY_BREAKER_H

#include <stdbool.h>
#include <stdint.h>

/* The worker holds the next probe while it waits, so this stays far below a consumer timeout. */
#define RMQR_MAX_PROBE_INTERVAL_MS 60000

typedef struct {
    int threshold; /* 0 for no breaker */
    int64_t probe_ms;
    int64_t max_outage_ms;
} rmqr_breaker_policy;

typedef struct {
    rmqr_breaker_policy policy;
    bool open;
    int streak; /* failures in a row while closed; failed probes while open */
    int64_t opened_at_ms;
    int64_t probe_at_ms;
} rmqr_breaker;

/* Poison says nothing of the dependency, so there is no call for it. */
void rmqr_breaker_succeeded(rmqr_breaker *breaker, bool probe);

/* Records a transient failure. True if the outage is to blame, so that it spends no retry. */
bool rmqr_breaker_failed(rmqr_breaker *breaker, bool probe, int64_t now_ms);

/* Keeps the next probe from coming sooner than the dependency has asked, within the limit. */
void rmqr_breaker_hold(rmqr_breaker *breaker, int64_t now_ms, int64_t delay_ms);

#endif
