/* Reading a dead letter: ours, the broker's or a hand-written consumer's. */
#ifndef RMQR_DLQ_LETTER_H
#define RMQR_DLQ_LETTER_H

#include "config/options.h"
#include "message/headers.h"

/* `letter` points into it and into the content, so it is not copied. */
typedef struct {
    rmqr_letter letter;
    rmqr_headers headers; /* those of ours that apply, with the route that the broker recorded */
    bool queue_is_exact;  /* letter.queue is a name that a replay can use */

    char id[128];
    char queue[RMQR_NAME_SIZE];
    char failure_class[64];
    char reason[RMQR_MAX_REASON + 1];
} rmqr_reading;

/* The content's absent properties must be zero. It does not recurse, so any thread may call it. */
void rmqr_letter_read(rmqr_reading *reading, const rmqr_content *content, uint64_t fingerprint);

#endif
