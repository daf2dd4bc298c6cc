/* The circuit breaker: in an outage, one message at a time finds out whether it is over. */
#ifndef RMQR_GUARDS_BREAKER_H
#define RMQR_GUARDS_BREAKER_H

#include "guards/hold.h"
#include "policy/policy.h"

typedef struct {
    rmqr_breaker_policy policy;
    bool open;
    bool probing;            /* a probe is running */
    int64_t succeeded_at_ms; /* when the latest run that succeeded began; 0 for none */
    int failures;            /* in a row, while it was closed */
    bool several;            /* they were not all one message's */
    uint64_t last;           /* the message that failed last */
    int probes;              /* that have failed */
    int repeats;             /* of those, the last in a row that were the same message again */
    int wrong_run; /* the failures that last opened it although there was no outage, or 0 */
    int64_t wrong_until_ms;
    int64_t opened_at_ms, probed_at_ms, not_before_ms;
} rmqr_breaker;

/* A transient failure. Poison says nothing of the dependency. */
typedef struct {
    uint64_t message; /* the same number in each of its attempts */
    bool first;       /* it has never failed before */
    bool probe;
    int64_t started_ms;
    int64_t retry_after_ms; /* 0 for none */
} rmqr_breaker_failure;

/* Only while it is open. */
rmqr_hold rmqr_breaker_ask(const rmqr_breaker *breaker, uint64_t message, int64_t now_ms);

/* True if the message is a probe. Clear `probing` when it has ended. */
bool rmqr_breaker_started(rmqr_breaker *breaker);

void rmqr_breaker_succeeded(rmqr_breaker *breaker, bool probe, int64_t started_ms, int64_t now_ms);

/* True if the outage is to blame, so that the failure spends no retry. */
bool rmqr_breaker_failed(rmqr_breaker *breaker, const rmqr_breaker_failure *failure,
                         int64_t now_ms);

/*
 * True if a message that first failed so long ago may run out of retries. In a fleet, each worker
 * may see too few of an outage's failures to open, so it takes a success since then to blame the
 * message.
 */
bool rmqr_breaker_blames_message(const rmqr_breaker *breaker, int64_t failing_for_ms,
                                 int64_t now_ms);

/* While it is open: when this message may be the next probe. */
int64_t rmqr_breaker_probe_at_ms(const rmqr_breaker *breaker, uint64_t message, int64_t now_ms);

/* True once it has been open for so long that a run of bad messages is not the likely cause. */
bool rmqr_breaker_is_long_open(const rmqr_breaker *breaker, int64_t now_ms);

#endif
