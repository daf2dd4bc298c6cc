/* Finding out, before the first delivery, whether looking at a queue can delete from it. */
#ifndef RMQR_DLQ_PROBE_H
#define RMQR_DLQ_PROBE_H

#include "broker/link.h"

/* Each is true only if that is certain. */
typedef struct {
    bool classic;
    bool limited; /* it has a low delivery limit that no policy can lift */
} rmqr_traits;

/*
 * For a queue that exists. RMQR_E_CONFLICT if looking is unsafe, or it is a lane. `force` accepts a
 * delivery limit that allows one look, or not knowing, and nothing else.
 */
rmqr_status rmqr_probe(rmqr_link *link, const char *queue, bool force, rmqr_traits *traits,
                       rmqr_error *error);

#endif
