/* The properties of a copy that replaces a stored message, and is to be taken for the same one. */
#ifndef RMQR_TOPOLOGY_REPLACEMENT_H
#define RMQR_TOPOLOGY_REPLACEMENT_H

#include "message/content.h"
#include "message/moment.h"

/* The id of a message that has no x-failure-id: the fingerprint that it had before any renewal. */
#define RMQR_RENEWED_ID_HEADER "x-renewed-id"

/* Start it zeroed and reuse it. `properties` points into it and into the original. */
typedef struct {
    amqp_basic_properties_t properties;
    char id[17];
    char failed_at[RMQR_MOMENT_SIZE];
    char expiration[24];
} rmqr_replacement;

/*
 * It keeps x-death, which may be all that tells of the failure. CC and user_id would misfire, and
 * move to our headers. The caller checks that the result fits a frame. False if out of memory.
 */
bool rmqr_replacement_draft(rmqr_replacement *replacement, const rmqr_content *original);

/*
 * For the draft of a retry from a queue with that TTL. It is due at x-failed-at plus its
 * expiration, and the broker counts from the copy's arrival, so both are written anew. Returns the
 * delay left. A message that only steps aside for a second has the time of some earlier failure,
 * and so is due at once.
 */
int64_t rmqr_replacement_keep_due_time(rmqr_replacement *replacement, int64_t ttl_ms,
                                       int64_t now_unix_ms);

void rmqr_replacement_release(rmqr_replacement *replacement);

#endif
