/*
 * On a queue with a single active consumer, a copy would lose its place. So there the evidence of a
 * crash is a count of the deaths since the queue last moved, and no message starts until this one
 * is counted. core/evidence.c keeps the count in the broker, as marks.
 *
 * A death after the last mark is blamed on the first message. On an ordered queue that leads
 * straight to the DLQ, so there it runs alone under each of the last two marks.
 */
#ifndef RMQR_GUARDS_TALLY_H
#define RMQR_GUARDS_TALLY_H

#include "guards/hold.h"

#define RMQR_LAST_MARK 3

typedef struct {
    enum {
        RMQR_TALLY_COUNTED,
        RMQR_TALLY_CUT_SHORT, /* by the end of the channel, so the next one counts the death */
        RMQR_TALLY_READING,
        RMQR_TALLY_TO_WRITE,
        RMQR_TALLY_WRITING
    } phase;
    bool ordered;
    int marks;          /* that may stand */
    uint64_t first_tag; /* of the first redelivery; 0 once its channel has closed */
    int64_t began_ms;   /* when this process first tried to count the death */
} rmqr_tally;

static inline void rmqr_tally_lost(rmqr_tally *tally) {
    tally->first_tag = 0;
    if (tally->phase == RMQR_TALLY_WRITING)
        tally->phase = RMQR_TALLY_COUNTED;
    if (tally->phase != RMQR_TALLY_COUNTED)
        *tally = (rmqr_tally){RMQR_TALLY_CUT_SHORT, .began_ms = tally->began_ms};
}

/* True while a death would count against an ordered queue's first message alone. */
static inline bool rmqr_tally_singles_out(const rmqr_tally *tally) {
    return tally->ordered && tally->marks > 1;
}

static inline rmqr_hold rmqr_tally_ask(const rmqr_tally *tally, uint64_t tag) {
    bool blames_another = rmqr_tally_singles_out(tally) && tag > tally->first_tag;
    return rmqr_hold_if(tally->phase >= RMQR_TALLY_READING || blames_another, RMQR_HOLD_QUARANTINE);
}

#endif
