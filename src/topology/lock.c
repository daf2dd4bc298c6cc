#include "topology/lock.h"

#include "topology/depth.h"

#include <stdio.h>

static bool name_lock(char lock[RMQR_NAME_SIZE], const char *queue) {
    return snprintf(lock, RMQR_NAME_SIZE, "%s" RMQR_SCAN_SUFFIX, queue) < RMQR_NAME_SIZE;
}

rmqr_status rmqr_scan_lock(rmqr_link *link, const char *queue) {
    char lock[RMQR_NAME_SIZE];
    if (!name_lock(lock, queue))
        return RMQR_E_INVALID;
    amqp_queue_declare_t declare = {.queue = amqp_cstring_bytes(lock), .exclusive = true};
    rmqr_status status =
        rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_QUEUE_DECLARE_METHOD, &declare, NULL, NULL);
    /* Whoever may not declare a lock still respects one. */
    return status == RMQR_E_ACCESS && rmqr_scan_is_locked(link, queue) ? RMQR_E_BUSY : status;
}

void rmqr_scan_unlock(rmqr_link *link, const char *queue) {
    char lock[RMQR_NAME_SIZE];
    if (name_lock(lock, queue))
        rmqr_link_call(link, RMQR_SIDE_CHANNEL, AMQP_QUEUE_DELETE_METHOD,
                       &(amqp_queue_delete_t){.queue = amqp_cstring_bytes(lock)}, NULL, NULL);
}

bool rmqr_scan_is_locked(rmqr_link *link, const char *queue) {
    char lock[RMQR_NAME_SIZE];
    return name_lock(lock, queue) && rmqr_queue_look(link, lock, NULL, NULL) == RMQR_E_BUSY;
}
