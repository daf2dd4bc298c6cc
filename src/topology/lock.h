/*
 * Whoever holds a queue's messages also holds its lock: an exclusive queue, which tells others that
 * the depth reads too low, and vanishes with its connection. All on the side channel.
 */
#ifndef RMQR_TOPOLOGY_LOCK_H
#define RMQR_TOPOLOGY_LOCK_H

#include "amqp/link.h"

/* A lock is named as its queue, plus this. */
#define RMQR_SCAN_SUFFIX ".scan"

/*
 * RMQR_E_BUSY if another connection still has it after `patience_ms`. After any other failure,
 * nobody is known to have it.
 */
rmqr_status rmqr_scan_lock(rmqr_link *link, const char *queue, int64_t patience_ms);
/* Only after rmqr_scan_lock has succeeded. */
void rmqr_scan_unlock(rmqr_link *link, const char *queue);

/* True if another connection has it. Either answer is an error in the broker's log. */
bool rmqr_scan_is_locked(rmqr_link *link, const char *queue);

#endif
