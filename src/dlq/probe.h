/* Finding out, before the first delivery, whether reading a queue can delete from it. */
#ifndef RMQR_DLQ_PROBE_H
#define RMQR_DLQ_PROBE_H

#include "amqp/link.h"

#define RMQR_NO_LIMIT INT64_MAX

/* What a scan knows of a queue beforehand. */
typedef struct {
    const char *name;
    const char *returns_to; /* the main queue of a retry queue; NULL for a DLQ */
    bool force;
    bool removes;                /* the scan acks letters */
    const atomic_bool *stopping; /* once this is true, long waits are cut short */
    int64_t limit;               /* the delivery limit in effect, RMQR_NO_LIMIT or RMQR_UNSET */
} rmqr_subject;

/* The routing key with which the broker sends a retry queue's messages back. */
typedef enum {
    RMQR_KEY_QUEUE, /* the main queue's name */
    RMQR_KEY_KEPT,  /* their own, through the main queue's return exchange */
    RMQR_KEY_OTHER  /* one that only a site's own exchange routes */
} rmqr_return_key;

typedef struct {
    rmqr_return_key return_key;
    bool classic;    /* for certain */
    bool serves_all; /* for certain, it has no single active consumer */
    int64_t ttl_ms;  /* its x-message-ttl, or 0 */
    int64_t limit;   /* the lowest delivery limit found so far, or RMQR_NO_LIMIT */
    int64_t cleared; /* no policy is known to set a limit below this */
    bool has_argument;
    bool may_publish;
    rmqr_error warning; /* due when a letter is put back, unless the text is empty */
} rmqr_traits;

/*
 * For a queue that exists. RMQR_E_CONFLICT if reading is unsafe, or the queue is of the wrong kind.
 * Force accepts a delivery limit that allows one read, or not knowing, and nothing else.
 */
rmqr_status rmqr_probe(rmqr_link *link, const rmqr_subject *subject, rmqr_traits *traits,
                       rmqr_error *error);

/* For a DLQ that reads as empty: RMQR_E_CONFLICT if the broker may be hiding its letters. */
rmqr_status rmqr_probe_empty(rmqr_link *link, const rmqr_subject *subject, rmqr_error *error);

/*
 * True if a letter that has been put back `returns` times is near a delivery limit. It may block
 * for seconds, to look for a higher limit than before.
 */
bool rmqr_is_worn(const rmqr_options *options, const rmqr_subject *subject, rmqr_traits *traits,
                  int64_t returns);

#endif
