/* What must be published before a message is safe, if its handler's success is not enough. */
#ifndef RMQR_CORE_PLANNED_H
#define RMQR_CORE_PLANNED_H

#include "message/record.h"
#include "policy/spent.h"

#define RMQR_ID_SIZE 17

/* The x-crash-count of a message that enters the suspect queue, and of one that is convicted. */
#define RMQR_STRIKES_OF_SUSPECT 2
#define RMQR_STRIKES_OF_DEAD 4

typedef enum {
    RMQR_FOR_FAILURE,   /* a retry or a dead letter */
    RMQR_FOR_DEFERRAL,  /* through a retry queue, with no retry spent */
    RMQR_FOR_STRIKE,    /* it may have crashed a worker */
    RMQR_FOR_DISCARD,   /* nothing is published: it only has to be counted and told of */
    RMQR_FOR_FOLLOW_UPS /* it succeeded, and the handler emitted messages */
} rmqr_purpose;

/* The record points into the message, and into the plan. */
typedef struct {
    rmqr_purpose purpose;
    size_t queue;       /* its place in config.queues */
    const char *target; /* the queue that the copy was last sent to */
    const char *why_deferred;
    rmqr_record record;
    bool in_place;           /* it keeps its order by waiting unacked, so nothing is published */
    bool optional;           /* if the broker cannot take it soon, the message comes back unsafe */
    int retry, retries;      /* as in "retry 2 of 5", by the rule that applies */
    int64_t wanted_delay_ms; /* a retry-after that was capped, else 0 */
    char id[RMQR_ID_SIZE];
    char rule_counts[RMQR_RULE_COUNTS_SIZE];
} rmqr_plan;

#endif
