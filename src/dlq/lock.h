/*
 * One scan at a time. The lock is an exclusive queue, about which nobody else can ask. So a second
 * queue, which also goes with the connection, names the holder.
 */
#ifndef RMQR_DLQ_LOCK_H
#define RMQR_DLQ_LOCK_H

#include "amqp/link.h"

/* Start it zeroed. */
typedef struct {
    const char *queue; /* that it has locked, or NULL */
    bool has_nameplate;
} rmqr_lock;

/*
 * RMQR_E_BUSY if another scan still has `queue` after `patience_ms`. A scan that may not make the
 * lock goes on without it, and others see it as a consumer.
 */
rmqr_status rmqr_lock_take(rmqr_lock *lock, rmqr_link *link, const char *queue, int64_t patience_ms,
                           rmqr_error *error);

/* Tells others who has the lock, and since when, if the permissions allow. */
void rmqr_lock_sign(rmqr_lock *lock, rmqr_link *link);

/* The queues would go with the connection, but not always before the next scan asks. */
void rmqr_lock_release(rmqr_lock *lock, rmqr_link *link);

#endif
