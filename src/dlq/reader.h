/*
 * Taking each letter off a queue once, and putting back, in order, those that are not acked.
 *
 * A letter that stays is held unacked to the end, and a consumer's prefetch has 16 bits. So a row
 * of consumers takes the letters, each a window that fits in memory. That is also how a scan
 * pauses: a broker hangs up on a client that stops reading its socket.
 */
#ifndef RMQR_DLQ_READER_H
#define RMQR_DLQ_READER_H

#include "dlq/ledger.h"
#include "dlq/probe.h"
#include "dlq/sender.h"

/* One delivery, on its way from the reader's inbox to the callback. */
typedef struct {
    rmqr_list node;
    rmqr_content *content;
    uint64_t fingerprint;
    size_t size; /* roughly, in memory */
    uint64_t tag;
    uint32_t consumer;
    int32_t returns; /* how often a quorum queue has counted it as put back */

    rmqr_publication copy;
    rmqr_letter_outcome outcome;
    const char *why;
    const struct rmqr_place *place;
    char *target; /* NULL unless a replay chose one */
} rmqr_item;

void rmqr_item_free(rmqr_item *item);

/* The newest consumer. */
typedef struct {
    uint32_t number;
    bool active;
    uint32_t prefetch;
    uint32_t unacked; /* of those, `held` will never be acked */
    uint32_t held;
    uint64_t arrivals, bytes;
    int64_t quiet_since_ms;
    int64_t look_at_ms; /* 0 while letters are coming */
    int empty_looks;
} rmqr_window;

/* What belongs to one connection. */
typedef struct {
    rmqr_window window;
    uint64_t unacked;
    uint64_t passed_over; /* letters of the start that are held, and not in the ledger */
    uint64_t newcomers;   /* letters that came after the start, and are held */
    uint64_t wanted;      /* more of those that a skim is to take */
    uint64_t acks_since_cancel;
    bool skimmed;
    size_t windows;   /* how many there have been */
    bool redelivered; /* the last arrival was */
    bool progressed;
    char claim[RMQR_NAME_SIZE]; /* the queue that announces the scan, or "" */
    bool exhausted;             /* the rest of the letters have expired or been taken */
} rmqr_pass;

typedef struct {
    rmqr_link link;
    rmqr_subject subject;
    rmqr_traits traits;
    uint64_t depth;
    uint64_t unarrived; /* of those that were there at the start */
    uint64_t missing;   /* put back, and not seen to return */
    bool closing;       /* arrivals are only held */

    rmqr_list inbox;
    size_t inbox_bytes;
    rmqr_ledger ledger;
    rmqr_pass pass;
    int64_t heartbeat_at_ms;
    int64_t most_returns; /* of any delivery so far */
    bool has_kept;        /* some letter goes back */

    /* If set, it sees every delivery, also of letters that are only held. */
    void (*on_arrival)(void *context, const rmqr_content *content);
    void *context;

    rmqr_list worn; /* letters that stay, and may be near a delivery limit */
    rmqr_sender renewer;
    uint64_t renewed;
    uint64_t unrenewed; /* near the limit, and put back all the same */
    uint64_t hastened;  /* retries that reach their queue's limit by this read */
} rmqr_reader;

/* reader_open.c */

void rmqr_reader_init(rmqr_reader *reader, const rmqr_options *options, rmqr_subject subject);
void rmqr_reader_destroy(rmqr_reader *reader);

/* Connects, claims the DLQ, makes sure that looking is safe and reads its depth. */
rmqr_status rmqr_reader_open(rmqr_reader *reader, rmqr_error *error);

/* After the link has failed and every item that was taken is settled. Fails if it cannot go on. */
rmqr_status rmqr_reader_resume(rmqr_reader *reader, rmqr_error *error);

/* After a skim: puts the letters back, and goes on with the first that was not taken. */
rmqr_status rmqr_reader_restart(rmqr_reader *reader, const atomic_bool *hurry, rmqr_error *error);

/*
 * Puts the letters back, and waits until the broker has them. Keeping their order can take time,
 * which is cut short soon after `*hurry` becomes true. Fails if an ack may have been lost.
 */
rmqr_status rmqr_reader_close(rmqr_reader *reader, const atomic_bool *hurry, rmqr_error *error);

/* reader.c */

rmqr_listener rmqr_reader_listener(rmqr_reader *reader);

/* The next letter, or NULL. It stays the reader's until it is taken. */
rmqr_item *rmqr_reader_peek(rmqr_reader *reader);
void rmqr_reader_take(rmqr_reader *reader, rmqr_item *item);

/* One of these settles each item that was taken. The caller still frees it. */
void rmqr_reader_keep(rmqr_reader *reader, const rmqr_item *item);
void rmqr_reader_ack(rmqr_reader *reader, const rmqr_item *item);

/* For renewal.c: the item stays unacked, and goes back with the others. */
void rmqr_reader_hold(rmqr_reader *reader, const rmqr_item *item);

/*
 * Passes over the rest of the queue, with the letters that came after the start. Call it until it
 * is true, once every item that was taken is settled.
 */
bool rmqr_reader_skim(rmqr_reader *reader);

/* How many letters have come since the start. Those on their way to us can make it too low. */
uint64_t rmqr_reader_count_newcomers(rmqr_reader *reader);

/* Cancels the last consumer. */
void rmqr_reader_close_window(rmqr_reader *reader);

/* Makes sure, after that, that the queue has taken the acks. One more letter may arrive. */
void rmqr_reader_land_acks(rmqr_reader *reader);

/* Asks the broker for more if the inbox is empty. */
void rmqr_reader_fetch(rmqr_reader *reader);

/* True if no letter of the start is left to take. */
bool rmqr_reader_at_end(const rmqr_reader *reader);

/* Gives up the inbox: to take no more letters, or because its tags have died. */
void rmqr_reader_drop_inbox(rmqr_reader *reader);

/* False while the inbox is too full for more. */
bool rmqr_reader_is_listening(const rmqr_reader *reader);

/* Reads what has come, or at least sends a heartbeat, without waiting. */
void rmqr_reader_tend(rmqr_reader *reader);

/* renewal.c */

void rmqr_renewal_init(rmqr_reader *reader);
void rmqr_renewal_destroy(rmqr_reader *reader);

/* For a letter that stays. True if the renewal will ack or hold it; the item stays the caller's. */
bool rmqr_renewal_offer(rmqr_reader *reader, const rmqr_item *item);

void rmqr_renewal_tend(rmqr_reader *reader);
bool rmqr_renewal_has_begun(const rmqr_reader *reader);
bool rmqr_renewal_is_busy(const rmqr_reader *reader);

#endif
