/* While a suspect runs alone, and while the way is cleared for it, no other message starts. */
#ifndef RMQR_GUARDS_SOLITUDE_H
#define RMQR_GUARDS_SOLITUDE_H

#include "guards/hold.h"

/* One for all of a worker's queues. */
typedef struct {
    bool wanted;
    int64_t until_ms; /* when the wait for a handler ends, or RMQR_NEVER in a wait for a reply */
} rmqr_solitude;

static inline rmqr_hold rmqr_solitude_ask(const rmqr_solitude *solitude) {
    return solitude->wanted ? (rmqr_hold){RMQR_HOLD_SUSPECT, solitude->until_ms} : rmqr_go();
}

#endif
