/*
 * Whoever holds a queue's messages also holds its lock: an exclusive queue, which tells others that
 * the depth reads too low, and vanishes with its connection. Nobody else can ask about such a
 * queue, so a second one, the nameplate, says who the holder is.
 */
#ifndef RMQR_TOPOLOGY_LOCK_H
#define RMQR_TOPOLOGY_LOCK_H

#include "amqp/link.h"

/* A lock is named as its queue, plus this. */
#define RMQR_SCAN_SUFFIX ".scan"

/* This holder is soon done, so others wait for it. */
#define RMQR_RENEWING_WORKER "a worker's renewal"

/* Start it zeroed. */
typedef struct {
    char name[RMQR_NAME_SIZE]; /* empty unless we hold it */
    bool has_nameplate;
} rmqr_queue_lock;

/*
 * RMQR_E_BUSY if another connection still has it after `patience_ms`. With an `error`, it names the
 * holder, and waits longer for a renewal. Whoever may not make the lock goes on without it.
 */
rmqr_status rmqr_queue_lock_take(rmqr_queue_lock *lock, rmqr_link *link, const char *queue,
                                 int64_t patience_ms, rmqr_error *error);

/* Tells others who has the lock, and since when, if the permissions allow. */
void rmqr_queue_lock_sign(rmqr_queue_lock *lock, rmqr_link *link, const char *who);

/* The queues would go with the connection, but not always before the next scan asks. */
void rmqr_queue_lock_release(rmqr_queue_lock *lock, rmqr_link *link);

/* True if another connection has it. Either answer is an error in the broker's log. */
bool rmqr_is_locked(rmqr_link *link, const char *queue);

#endif
