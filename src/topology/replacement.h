/* The properties of a copy that replaces a stored message, and is to be taken for the same one. */
#ifndef RMQR_TOPOLOGY_REPLACEMENT_H
#define RMQR_TOPOLOGY_REPLACEMENT_H

#include "message/content.h"

/* The id of a message that has no x-failure-id: the fingerprint that it had before any renewal. */
#define RMQR_RENEWED_ID_HEADER "x-renewed-id"

/* Start it zeroed and reuse it. `properties` points into it and into the original. */
typedef struct {
    amqp_basic_properties_t properties;
    char id[17];
} rmqr_replacement;

/*
 * It keeps x-death, which may be all that tells of the failure. CC and user_id would misfire, and
 * move to our headers. The caller checks that the result fits a frame. False if out of memory.
 */
bool rmqr_replacement_draft(rmqr_replacement *replacement, const rmqr_content *original);

void rmqr_replacement_release(rmqr_replacement *replacement);

#endif
