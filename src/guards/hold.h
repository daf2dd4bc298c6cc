/* A guard's answer to "may this message start?": go, or hold, with the reason. */
#ifndef RMQR_GUARDS_HOLD_H
#define RMQR_GUARDS_HOLD_H

#include "base/numbers.h"

#include <stdbool.h>

/* From the mildest to the gravest. core/health.c gives each its name and its state. */
typedef enum {
    RMQR_GO,

    /* These are part of healthy work. If one outlasts its time, the gate makes it a stall. */
    RMQR_HOLD_BUSY, /* the handlers have all that they can take */
    RMQR_HOLD_KEPT, /* as many messages are kept as may be */
    RMQR_HOLD_KEY,  /* an earlier message of the same key has yet to succeed */
    RMQR_HOLD_RATE,
    RMQR_HOLD_COPYING,    /* the broker has yet to confirm copies */
    RMQR_HOLD_QUARANTINE, /* only so many suspected messages run at once */
    RMQR_HOLD_SUSPECT,    /* a suspect is to run alone */

    /* These show in the state, and may last. */
    RMQR_HOLD_PAUSED,
    RMQR_HOLD_BREAKER,
    RMQR_HOLD_KEYS_FULL, /* the prefetch is full of messages that wait for a retry of their key */
    RMQR_HOLD_REFUSED,   /* the broker does not take the copies */
    RMQR_HOLD_ALARM,     /* the same, because of a memory or disk alarm */
    RMQR_HOLD_DELIVERY_LIMIT, /* a crash could delete a message that waits for its copy */
    RMQR_HOLD_DISCONNECTED,   /* a connection or the consumer is missing */
    RMQR_HOLD_STANDSTILL,     /* nothing runs, and what the messages wait for has not come */
    RMQR_HOLD_NEVER_FINISHED, /* the kept messages are not finished */
    RMQR_HOLD_HUNG,
    RMQR_HOLD_KEY_HUNG, /* a handler that timed out long ago still holds its key */
    RMQR_HOLD_NO_THREADS,
    RMQR_HOLD_UNDELIVERABLE,
    RMQR_HOLD_STOPPING,
    RMQR_HOLD_COUNT
} rmqr_hold_reason;

typedef struct {
    rmqr_hold_reason reason;
    int64_t until_ms; /* when to ask again, or RMQR_NEVER if only an event can end it */
} rmqr_hold;

static inline rmqr_hold rmqr_go(void) { return (rmqr_hold){RMQR_GO, RMQR_NEVER}; }

static inline rmqr_hold rmqr_hold_if(bool condition, rmqr_hold_reason reason) {
    return (rmqr_hold){condition ? reason : RMQR_GO, RMQR_NEVER};
}

static inline rmqr_hold rmqr_hold_until(int64_t until_ms, int64_t now_ms, rmqr_hold_reason reason) {
    return now_ms < until_ms ? (rmqr_hold){reason, until_ms} : rmqr_go();
}

/* Two answers as one: the graver reason, and the earlier time. */
static inline void rmqr_hold_add(rmqr_hold *hold, rmqr_hold other) {
    if (other.reason > hold->reason)
        hold->reason = other.reason;
    hold->until_ms = rmqr_min(hold->until_ms, other.until_ms);
}

#endif
