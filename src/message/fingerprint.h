/* A hash by which a message is known again. */
#ifndef RMQR_MESSAGE_FINGERPRINT_H
#define RMQR_MESSAGE_FINGERPRINT_H

#include "message/content.h"

/*
 * Of the body and properties, less the counts that a delivery changes. Users see it as an id, so it
 * is the same on every machine and in every version. It recurses into nested headers.
 */
uint64_t rmqr_fingerprint(const rmqr_content *content);

#endif
