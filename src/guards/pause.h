/* The program has paused the queue. What is prefetched still runs, unless more would follow it. */
#ifndef RMQR_GUARDS_PAUSE_H
#define RMQR_GUARDS_PAUSE_H

#include "guards/hold.h"

typedef struct {
    bool asked;          /* the driver may set this at any time */
    bool keeps_consumer; /* it cannot be cancelled safely */
} rmqr_pause;

static inline rmqr_hold rmqr_pause_ask(const rmqr_pause *pause) {
    return rmqr_hold_if(pause->asked && pause->keeps_consumer, RMQR_HOLD_PAUSED);
}

#endif
