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
        RMQR_TALLY_WRITTEN /* until the first message is settled */
    } phase;
    int marks;          /* found so far */
    uint64_t first_tag; /* of the first redelivery */
} rmqr_tally;

static inline rmqr_hold rmqr_tally_ask(const rmqr_tally *tally) {
    return rmqr_hold_if(tally->phase == RMQR_TALLY_READING || tally->phase == RMQR_TALLY_WRITING,
                        RMQR_HOLD_QUARANTINE);
}

#endif
