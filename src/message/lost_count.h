/*
 * Notices a program that keeps a delivery's headers from rmqr_message_new. The retry count is a
 * header, so such a message is retried for ever.
 *
 * No single message shows the mistake, since a first delivery may truly have no headers. But every
 * copy has a count, so a message that looks the same after its delay, and still has none, does.
 * Two messages can look the same, which is why this only warns.
 */
#ifndef RMQR_MESSAGE_LOST_COUNT_H
#define RMQR_MESSAGE_LOST_COUNT_H

#include "message/content.h"

#define RMQR_LOST_COUNT_WARNING                                                                    \
    "a retried message seems to have come back without its retry count, so it would be retried "   \
    "for ever and lose its properties: pass the delivery's properties, with all their headers, "   \
    "to rmqr_message_new or rmqr_message_from_wire"

enum { RMQR_LOST_COUNT_SAMPLES = 32 };

/* Starts as zeros. For one thread. */
typedef struct {
    struct {
        uint64_t fingerprint;
        int64_t due_ms; /* 0 if the place is free */
    } samples[RMQR_LOST_COUNT_SAMPLES];
    bool has_seen_a_count;
    int64_t quiet_until_ms;
} rmqr_lost_count;

/*
 * For each message from rmqr_message_new that has gone to a retry queue with this delay. True if
 * the warning is due, which is at most once a minute.
 */
bool rmqr_lost_count_note(rmqr_lost_count *watch, const rmqr_content *content, int64_t delay_ms,
                          int64_t now_ms);

#endif
