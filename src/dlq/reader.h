/*
 * Taking each letter off a queue once, and putting back, in order, those that are not acked.
 *
 * A letter that stays is held unacked to the end of the *pass* over the queue. A
 * consumer's prefetch has 16 bits, so a row of consumers takes the letters, each a *window* that
 * fits in memory. That is also how a scan pauses: a broker hangs up on a client that stops reading
 * its socket. A window opens only when every letter of the one before it is acked or held.
 *
 * An ack costs the broker time for each letter that its channel holds. So a scan that removes
 * letters gives each window a channel of its own. One that only reads keeps to one channel, whose
 * letters go back in order even if the process is killed.
 *
 * A spent window is cancelled, or each ack would bring it another letter. Before RabbitMQ 4.3, a
 * quorum queue overlooks cancelled consumers when their node fails. If their channel had no other
 * consumer, it takes their letters back only under its next leader.
 */
#ifndef RMQR_DLQ_READER_H
#define RMQR_DLQ_READER_H

#include "dlq/ledger.h"
#include "dlq/probe.h"
#include "dlq/sender.h"
#include "topology/depth.h"
#include "topology/lock.h"
#include "topology/replacement.h"

/* What a channel should hold if letters are acked on it, and the most channels to use for that. */
#define RMQR_CHANNEL_LETTERS 1000
#define RMQR_MAX_SCAN_CHANNELS 1024

#define RMQR_SCAN_POLL_MS 10
/* How long letters may take to be back in their queue once their channel has closed. */
#define RMQR_RETURN_MS 1000

/* One delivery, on its way from the reader's inbox to the callback. */
typedef struct {
    rmqr_list node;
    rmqr_content *content; /* NULL for a warning, which travels the same way in `text` */
    uint64_t fingerprint;
    size_t size; /* roughly, in memory */
    uint64_t tag;
    int32_t returns; /* how often a quorum queue has counted it as put back */

    const rmqr_place *place;
    rmqr_letter_outcome outcome;
    const char *why;     /* NULL unless it is skipped or stuck */
    rmqr_target *target; /* NULL unless a replay chose one */
    rmqr_publication copy;

    /* What the review callback makes of it. */
    bool under_review;
    bool passed_over;
    char *text;            /* its objection, or NULL */
    amqp_bytes_t new_body; /* NULL bytes for none */
} rmqr_item;

void rmqr_item_free(rmqr_item *item);

/* The newest consumer. */
typedef struct {
    bool active;
    uint32_t prefetch;
    uint32_t unacked; /* of those, `held` will never be acked */
    uint32_t held;
    uint64_t arrivals, bytes;
    uint64_t acks_at_open, acks_at_cancel; /* of the pass */
    int64_t quiet_since_ms;
    int64_t look_at_ms; /* 0 while letters are coming */
    int empty_looks;
} rmqr_window;

typedef struct {
    rmqr_window window;
    size_t windows;     /* how many there have been */
    int channel;        /* the window's, counted from 0 */
    uint64_t acked_tag; /* on that channel, every letter up to this one is acked */
    uint64_t sent_tag;  /* how far the broker has been told so */
    uint64_t unacked;
    uint64_t acks;
    uint64_t confirmed_acks; /* AMQP answers none, but the queue's later answers vouch for these */
    uint64_t passed_over;    /* letters of the start that are held, and not in the ledger */
    uint64_t newcomers;      /* letters that came after the start, and are held */
    uint64_t wanted;         /* more of those that a skim is to take */
    bool skimmed;
    bool anchored;    /* an earlier window has been left open */
    bool redelivered; /* the last arrival was */
    bool progressed;
    bool exhausted; /* the rest of the letters have expired or been taken */
    rmqr_error cut; /* why the broker has taken letters back, while the link is still sound */
} rmqr_pass;

typedef struct {
    rmqr_link link;
    rmqr_subject subject;
    rmqr_traits traits;
    rmqr_queue_lock lock;
    bool released; /* between two passes */
    bool closed[RMQR_MAX_SCAN_CHANNELS];
    uint64_t depth;
    uint64_t unarrived; /* of those that were there at the start */
    uint64_t missing;   /* put back, and not seen to return */

    rmqr_list inbox;
    size_t inbox_bytes;
    rmqr_ledger ledger;
    rmqr_pass pass;
    int64_t most_returns; /* of any delivery so far */
    uint64_t hastened;    /* retries that reach their queue's limit by this read */

    /* If set, it sees every delivery, also of letters that are only held. */
    void (*on_arrival)(void *context, const rmqr_content *content);
    void *context;

    bool renewing;
    rmqr_sender renewer;
    rmqr_replacement replacement;
    uint64_t renewed;
    uint64_t unrenewed; /* near the limit, and put back all the same */
} rmqr_reader;

/* False while there is no pass that can give letters. */
static inline bool rmqr_reader_ok(const rmqr_reader *reader) {
    return rmqr_link_ok(&reader->link) && !reader->pass.cut.status && !reader->released;
}

/* passes.c: how a reader begins, resumes and ends. `error` is scratch space on success too. */

/* Connects, claims the queue, makes sure that reading is safe and learns its depth. */
rmqr_status rmqr_reader_open(rmqr_reader *reader, const rmqr_options *options, rmqr_subject subject,
                             rmqr_error *error);
/* Also after an open that has failed. */
void rmqr_reader_destroy(rmqr_reader *reader);

/* The next three are for when every item that was taken is settled. */

/* Puts the letters back, and lets other scans have them. */
rmqr_status rmqr_reader_release(rmqr_reader *reader, rmqr_error *error);
/*
 * After a release or a failure: starts a pass that goes on with the first letter that was not
 * taken. While another scan has the released letters, it succeeds and does nothing.
 */
rmqr_status rmqr_reader_resume(rmqr_reader *reader, rmqr_error *error);
/* Puts the letters back, and waits until the broker has them. Fails if an ack may be lost. */
rmqr_status rmqr_reader_close(rmqr_reader *reader, rmqr_error *error);

/* How many of the letters given to rmqr_reader_ack may still be in the queue. */
uint64_t rmqr_reader_unconfirmed(const rmqr_reader *reader);

/* reader.c: the flow of letters. */

/* For the link, whose context is the reader. */
void rmqr_reader_hear_message(void *context, const rmqr_arrival *arrival);

/* The next letter, or NULL. It stays the reader's until it is taken. */
rmqr_item *rmqr_reader_peek(rmqr_reader *reader);
void rmqr_reader_take(rmqr_reader *reader, rmqr_item *item);

/* One of these settles each item that was taken. The caller still frees it. */
void rmqr_reader_keep(rmqr_reader *reader, const rmqr_item *item);
void rmqr_reader_ack(rmqr_reader *reader, const rmqr_item *item);

/* Gives up the inbox: to take no more letters, or because its tags have died. */
void rmqr_reader_drop_inbox(rmqr_reader *reader);

/* True if no letter of the start is left to take. */
bool rmqr_reader_at_end(const rmqr_reader *reader);

/*
 * Passes over the rest of the queue, with the letters that came after the start. Call it until it
 * is true, once every item that was taken is settled.
 */
bool rmqr_reader_skim(rmqr_reader *reader);

/* How many letters have come since the start. Those on their way to us can make it too low. */
uint64_t rmqr_reader_count_newcomers(rmqr_reader *reader);

/* False while the inbox is too full for more. */
bool rmqr_reader_is_listening(const rmqr_reader *reader);
/* Sends the acks, and reads what has come or at least keeps heartbeats going, without waiting. */
void rmqr_reader_listen(rmqr_reader *reader);

/* windows.c: the row of consumers, and their channels. */

/* Asks the broker for more if the inbox is empty. */
void rmqr_reader_fetch(rmqr_reader *reader);

/* For the link, whose context is the reader. */
void rmqr_window_hear_method(void *context, amqp_channel_t channel, const amqp_method_t *method);

/* For a letter of the window. It may wait for the next flush. False if its channel has closed. */
bool rmqr_window_ack(rmqr_reader *reader, uint64_t tag);
void rmqr_window_flush(rmqr_reader *reader);

/* On the window's channel, so that the answer comes after its deliveries. Zero if it fails. */
rmqr_depth rmqr_window_ask_depth(rmqr_reader *reader);

/* Cancels the last consumer. */
void rmqr_window_close(rmqr_reader *reader);
/* Makes sure, after the last window, that the queue has taken the acks. One letter may arrive. */
void rmqr_window_land_acks(rmqr_reader *reader);
/* Gives back every letter that is held, in order. */
void rmqr_window_close_channels(rmqr_reader *reader);

/* renewal.c */

/* For a letter that stays. True if the renewal will ack or hold it; the item stays the caller's. */
bool rmqr_renewal_offer(rmqr_reader *reader, const rmqr_item *item);
/* Waits a moment for confirms, or for room to send. */
void rmqr_renewal_wait(rmqr_reader *reader);
void rmqr_renewal_hear_confirm(void *context, rmqr_publication *copy, rmqr_confirm confirm);

#endif
