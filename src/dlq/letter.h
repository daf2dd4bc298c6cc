/* Reading a dead letter: ours, the broker's, a framework's or a hand-written consumer's. */
#ifndef RMQR_DLQ_LETTER_H
#define RMQR_DLQ_LETTER_H

#include "config/options.h"
#include "dlq/frameworks.h"
#include "message/headers.h"

/* `letter` points into it and into the content, so it is not copied. */
typedef struct {
    rmqr_letter letter;
    rmqr_headers headers; /* those of ours that apply, with the route that the broker recorded */
    bool queue_is_exact;  /* letter.queue is a name that a replay can use */
    bool is_follow_up;
    const char *guess; /* its queue by the DLQ's name, if nothing else tells; or NULL */
    const rmqr_framework *framework; /* or NULL */
    const char *obstacle;            /* why its queue cannot be known, or NULL */

    char id[128];
    char queue[RMQR_NAME_SIZE];
    char failure_class[64];
    char reason[RMQR_MAX_REASON + 1];
} rmqr_reading;

/* The content's absent properties must be zero. It does not recurse, so any thread may call it. */
void rmqr_letter_read(rmqr_reading *reading, const rmqr_content *content, uint64_t fingerprint);

/* The queue that a letter was found in. */
typedef struct {
    const char *name;
    bool has_retries;
    int64_t ttl_ms;             /* or 0 */
    char guess[RMQR_NAME_SIZE]; /* the queue that a DLQ's name points to, if it exists; else "" */
} rmqr_place;

/* Adds what the place tells of a letter that has been read. */
void rmqr_letter_place(rmqr_reading *reading, const rmqr_place *place);

/* The name that a queue's DLQ has by default. False if that would be too long. */
bool rmqr_name_dlq(char dlq[RMQR_NAME_SIZE], const char *queue);

/* "orders" for "orders.dlq", "orders_error" and the like. False if the name has no such ending. */
bool rmqr_guess_queue(char guess[RMQR_NAME_SIZE], const char *dlq);

#endif
