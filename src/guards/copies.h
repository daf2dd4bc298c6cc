/* Messages that wait for the broker to take their copies or follow-ups hold up those behind them.
 */
#ifndef RMQR_GUARDS_COPIES_H
#define RMQR_GUARDS_COPIES_H

#include "guards/hold.h"

#define RMQR_COPIES_PATIENCE_MS 5000

typedef struct {
    int count;        /* of messages that the outbox has */
    int64_t since_ms; /* when that was last 0 */
} rmqr_copies;

static inline rmqr_hold rmqr_copies_ask(const rmqr_copies *copies, int64_t progress_at_ms,
                                        int64_t now_ms) {
    int64_t until_ms = rmqr_max(progress_at_ms, copies->since_ms) + RMQR_COPIES_PATIENCE_MS;
    if (copies->count > 0 && now_ms < until_ms)
        return (rmqr_hold){RMQR_HOLD_COPYING, until_ms};
    return rmqr_hold_if(copies->count > 0, RMQR_HOLD_REFUSED);
}

#endif
