/* While a message runs alone, and while the way is cleared for it, no other message starts. */
#ifndef RMQR_GUARDS_SOLITUDE_H
#define RMQR_GUARDS_SOLITUDE_H

#include "guards/tally.h"

/* One for all of a worker's queues. */
typedef struct {
    bool wanted;             /* for a message from a suspect queue */
    const rmqr_tally *tally; /* or for the first message of this one's queue */
    int64_t until_ms; /* when the wait for a handler ends, or RMQR_NEVER in a wait for a reply */
} rmqr_solitude;

static inline rmqr_hold rmqr_solitude_ask(const rmqr_solitude *solitude, const rmqr_tally *own) {
    bool held = solitude->wanted || (solitude->tally && solitude->tally != own);
    return held ? (rmqr_hold){RMQR_HOLD_SUSPECT, solitude->until_ms} : rmqr_go();
}

#endif
