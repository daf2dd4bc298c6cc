/* Finding out, before the first delivery, whether looking at a queue can delete from it. */
#ifndef RMQR_DLQ_PROBE_H
#define RMQR_DLQ_PROBE_H

#include "broker/link.h"

/*
 * For a queue that exists. RMQR_E_CONFLICT if looking is unsafe; `force` accepts a delivery limit,
 * and nothing else. `*classic` becomes true only if the queue is known to be a classic one.
 */
rmqr_status rmqr_probe(rmqr_link *link, const char *queue, bool force, bool *classic,
                       rmqr_error *error);

#endif
