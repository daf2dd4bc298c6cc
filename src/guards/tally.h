/*
 * On a queue with a single active consumer, a copy would lose its place. So there the evidence of a
 * crash is a count of the deaths since the queue last moved, and no message starts until this one
 * is counted. core/evidence.c keeps the count in the broker.
 */
#ifndef RMQR_GUARDS_TALLY_H
#define RMQR_GUARDS_TALLY_H

#include "guards/hold.h"

typedef struct {
    enum {
        RMQR_TALLY_IDLE,
        RMQR_TALLY_READING,
        RMQR_TALLY_WRITING,
        RMQR_TALLY_WRITTEN,   /* until the first message is settled */
        RMQR_TALLY_RETRACTING /* the last mark, since the channel ended and the process did not */
    } phase;
    int marks;          /* found so far */
    uint64_t first_tag; /* of the first redelivery */
    int64_t began_ms;
    bool retraction_sent;
    bool at_last_mark; /* an ordered queue has all of its marks, until they are known to be gone */
} rmqr_tally;

/* The channel has closed. Its first message will be the first of the next. */
static inline void rmqr_tally_lost(rmqr_tally *tally) {
    if (tally->at_last_mark)
        *tally = (rmqr_tally){.phase = RMQR_TALLY_RETRACTING, .first_tag = 1, .at_last_mark = true};
    else if (tally->phase != RMQR_TALLY_IDLE)
        *tally = (rmqr_tally){.phase = RMQR_TALLY_WRITTEN, .first_tag = 1};
}

static inline rmqr_hold rmqr_tally_ask(const rmqr_tally *tally) {
    return rmqr_hold_if(tally->phase == RMQR_TALLY_READING || tally->phase == RMQR_TALLY_WRITING,
                        RMQR_HOLD_QUARANTINE);
}

/* Any other message's crash would now be blamed on the first. */
static inline rmqr_hold rmqr_tally_ask_about(const rmqr_tally *tally, uint64_t tag) {
    return rmqr_hold_if(tally->at_last_mark && tag != tally->first_tag, RMQR_HOLD_QUARANTINE);
}

/*
 * On an ordered queue, the death after the last mark sends the first message to the DLQ. So while
 * that mark stands, the worker's other queues start nothing. One for all of a worker's queues.
 */
typedef struct {
    const rmqr_tally *tally; /* whose run it is, or NULL */
    int64_t until_ms;
} rmqr_last_run;

static inline rmqr_hold rmqr_last_run_ask(const rmqr_last_run *run, const rmqr_tally *own,
                                          int64_t now_ms) {
    return run->tally && run->tally != own
               ? rmqr_hold_until(run->until_ms, now_ms, RMQR_HOLD_SUSPECT)
               : rmqr_go();
}

#endif
