/*
 * What may start while the quarantine's copies are on their way. A crash between a copy and its ack
 * would double the message, and each crash costs it a delivery, of which it may have few left.
 */
#ifndef RMQR_GUARDS_STRIKES_H
#define RMQR_GUARDS_STRIKES_H

#include "guards/hold.h"

/* Copies that take longer than this are stuck, and the other messages go on. */
#define RMQR_STRIKES_PATIENCE_MS 2000

#define RMQR_ALARM_PATIENCE_MS 300000

/* One for all of a worker's queues, since a crash ends them all. Zero while there are none. */
typedef struct {
    int64_t stuck_at_ms;
    bool near_limit; /* one could not afford a message that crashes again and again */
    bool at_limit;   /* one could hardly afford any crash */
} rmqr_strikes;

/* `deliveries_left` is how often the message can go back to its queue without being deleted. */
static inline void rmqr_strikes_add(rmqr_strikes *strikes, int64_t deliveries_left,
                                    int64_t now_ms) {
    if (!strikes->stuck_at_ms || now_ms < strikes->stuck_at_ms)
        strikes->stuck_at_ms = now_ms + RMQR_STRIKES_PATIENCE_MS;
    if (deliveries_left <= 4)
        strikes->near_limit = true;
    if (deliveries_left <= 1)
        strikes->at_limit = true;
}

static inline bool rmqr_strikes_are_stuck(const rmqr_strikes *strikes, int64_t now_ms) {
    return strikes->stuck_at_ms && now_ms >= strikes->stuck_at_ms;
}

/* A message that has never been delivered before can cause one crash, and is then redelivered. */
static inline rmqr_hold rmqr_strikes_ask(const rmqr_strikes *strikes, bool redelivered,
                                         int64_t now_ms) {
    if (!rmqr_strikes_are_stuck(strikes, now_ms))
        return rmqr_hold_until(strikes->stuck_at_ms, now_ms, RMQR_HOLD_COPYING);
    return rmqr_hold_if(redelivered ? strikes->near_limit : strikes->at_limit,
                        RMQR_HOLD_DELIVERY_LIMIT);
}

/*
 * For a suspected message, once an alarm has held up a strike. The broker may store that later, so
 * each crash could add a duplicate. The alarm may need the queue to drain, so the message does run
 * in the end, but so late that a crash repeats only slowly. Nothing signals the alarm's end.
 */
static inline rmqr_hold rmqr_strikes_ask_in_alarm(int64_t started_ms, int64_t now_ms) {
    int64_t until_ms = rmqr_min(started_ms + RMQR_ALARM_PATIENCE_MS, now_ms + 1000);
    return rmqr_hold_until(until_ms, now_ms, RMQR_HOLD_QUARANTINE);
}

#endif
