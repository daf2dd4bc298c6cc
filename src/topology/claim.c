#include "topology/claim.h"

#include "base/clock.h"
#include "base/error.h"
#include "topology/topology.h"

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

rmqr_status rmqr_claim_await_prune(rmqr_link *link, const rmqr_config *config, rmqr_error *error) {
    int64_t deadline_ms = rmqr_now_ms() + LONGEST_PRUNE_MS;
    for (size_t queue = RMQR_FIRST_LANE; rmqr_is_lane(config, queue) && rmqr_link_ok(link);) {
        rmqr_depth depth = {0, 0};
        /* A queue that is missing, or that we may not ask about, must not keep us from working. */
        if (rmqr_queue_count(link, config->queues[queue], &depth, NULL) ||
            depth.consumers < RMQR_PRUNE_CONSUMERS)
            queue++;
        else if (rmqr_now_ms() < deadline_ms)
            rmqr_link_wait(link, -1, false, rmqr_now_ms() + POLL_MS);
        else
            return rmqr_error_set(error, RMQR_E_BUSY,
                                  "retry queue '%s' is being pruned: let 'rmqretry prune' end, or "
                                  "stop the queue's consumers",
                                  config->queues[queue]);
    }
    return rmqr_link_ok(link) ? RMQR_OK : rmqr_error_copy(error, &link->error);
}
