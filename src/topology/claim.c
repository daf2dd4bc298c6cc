#include "topology/claim.h"

#include "base/clock.h"
#include "topology/depth.h"
#include "topology/lock.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { POLL_MS = 100, LONGEST_PRUNE_MS = 60000 };

void rmqr_claim_add(rmqr_claim *claim, const rmqr_config *config) {
    if (strcmp(claim->text, "*") == 0)
        return;
    const size_t size = sizeof claim->text;
    size_t used = strlen(claim->text);
    for (size_t lane = 0; lane < config->lanes.count && used < size; lane++)
        used += (size_t)snprintf(claim->text + used, size - used, "%" PRId64 ",",
                                 config->lanes.ttl_ms[lane]);
    if (used < size)
        used += (size_t)snprintf(claim->text + used, size - used, " %s\n",
                                 config->queues[RMQR_MAIN_QUEUE]);
    if (used >= size)
        *claim = (rmqr_claim){"*"};
}

/* A scan that holds many retries has a consumer for each of its channels. */
static bool is_marked(rmqr_link *link, const char *queue, const rmqr_depth *depth) {
    return depth->consumers == RMQR_PRUNE_CONSUMERS ||
           (depth->consumers > RMQR_PRUNE_CONSUMERS && !rmqr_is_locked(link, queue));
}

rmqr_status rmqr_claim_await_prune(rmqr_link *link, const char *queue, rmqr_error *error) {
    int64_t deadline_ms = rmqr_now_ms() + LONGEST_PRUNE_MS;
    for (; rmqr_now_ms() < deadline_ms; rmqr_link_wait(link, -1, false, rmqr_now_ms() + POLL_MS)) {
        rmqr_depth depth = {0, 0};
        rmqr_error cause;
        rmqr_status status = rmqr_queue_count(link, queue, &depth, &cause);
        if (!rmqr_link_ok(link) || rmqr_says_deleted(status, &cause))
            return rmqr_error_copy(error, &cause);
        /* A queue that we may not ask about must not keep us from working. */
        if (status || !is_marked(link, queue, &depth))
            return RMQR_OK;
    }
    return rmqr_error_set(error, RMQR_E_BUSY,
                          "retry queue '%s' is being pruned: let 'rmqretry prune' end, or stop the "
                          "queue's consumers",
                          queue);
}
