#include "topology/lock.h"

#include "base/clock.h"
#include "topology/depth.h"

#include <stdio.h>

/* Each try at a lock that is taken is an error in the broker's log. */
#define POLL_MS 500

static bool name_lock(char lock[RMQR_NAME_SIZE], const char *queue) {
    return snprintf(lock, RMQR_NAME_SIZE, "%s" RMQR_SCAN_SUFFIX, queue) < RMQR_NAME_SIZE;
}

static rmqr_status try_lock(rmqr_link *link, const char *queue) {
    char lock[RMQR_NAME_SIZE];
    if (!name_lock(lock, queue))
        return RMQR_E_INVALID;
    amqp_queue_declare_t declare = {.queue = amqp_cstring_bytes(lock), .exclusive = true};
    rmqr_status status =
        rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_QUEUE_DECLARE_METHOD, &declare, NULL, NULL);
    /* Whoever may not declare a lock still respects one. */
    return status == RMQR_E_ACCESS && rmqr_scan_is_locked(link, queue) ? RMQR_E_BUSY : status;
}

rmqr_status rmqr_scan_lock(rmqr_link *link, const char *queue, int64_t patience_ms) {
    int64_t deadline_ms = rmqr_now_ms() + patience_ms;
    for (;; rmqr_link_wait(link, -1, false, rmqr_now_ms() + POLL_MS)) {
        bool last = rmqr_now_ms() >= deadline_ms;
        rmqr_status status = try_lock(link, queue);
        if (status != RMQR_E_BUSY || last)
            return status;
    }
}

void rmqr_scan_unlock(rmqr_link *link, const char *queue) {
    char lock[RMQR_NAME_SIZE];
    if (name_lock(lock, queue))
        rmqr_queue_delete(link, lock, NULL);
}

bool rmqr_scan_is_locked(rmqr_link *link, const char *queue) {
    char lock[RMQR_NAME_SIZE];
    return name_lock(lock, queue) && rmqr_queue_look(link, lock, NULL, NULL) == RMQR_E_BUSY;
}
