/*
 * Narrowing a crash down to the message that causes it, beside the ordinary work.
 *
 * A message that kills the process never gets to fail. It comes back as redelivered, but so do its
 * prefetched neighbours, and after a broker's crash a classic queue's whole backlog. So only the
 * first messages of a run of redeliveries get a strike, which gives them degree 1.
 *
 * Suspected messages start in their order, as far as they fit in a room of half of the threads. One
 * of degree 1 takes one place there, one of degree 2 four places, and one of degree 3 all of them.
 * Each keeps its places until the broker has its ack. So after a crash, the first redeliveries that
 * fill the room are exactly those that were running, and only they get the next strike. One that
 * left no room for another of its degree goes to the suspect queue instead, to run alone.
 */
#ifndef RMQR_GUARDS_QUARANTINE_H
#define RMQR_GUARDS_QUARANTINE_H

#include "config/options.h"
#include "config/traits.h"
#include "guards/hold.h"

#define RMQR_TOP_DEGREE 3

/* From here on a message is copied, which starts its count again, before a limit can delete it. */
#define RMQR_MOST_DELIVERIES 8

/* What stays taken until the broker has an ack: places in the room, and strikes on their way. */
typedef struct {
    int places, strikes;
} rmqr_share;

/* What is known against one message. */
typedef struct {
    bool redelivered;
    int deliveries; /* before this one, as a quorum queue counts them */
    int degree;
    rmqr_share share;
    bool in_place; /* it is suspected without a copy: see tally.h */
    bool accused;  /* see core/suspects.c */
} rmqr_suspicion;

typedef struct {
    int room;
    int first_of_a_run; /* how many redeliveries can come under suspicion */
    struct {
        int struck;   /* messages of degree 0 */
        int further;  /* how many more of them may be */
        int places;   /* of those with a higher degree */
        int in_place; /* messages suspected so */
    } run;            /* of redeliveries, since the last first delivery */
    rmqr_share taken; /* by all messages, and of that, */
    rmqr_share acked; /* by those whose acks a crash could still discard */
    bool one_by_one;  /* those in place run so, because the last death was not the first */
    bool unstruck;    /* a strike could not be stored, and its message is to run without */
    bool must_copy;   /* there can be no tally */
    bool ordered;     /* a copy would break the order of its key */
    int64_t excuse_ms;
    /* A process that has lost a channel and lived knows why its messages come back. It sets this to
     * RMQR_NEVER, and the excuse runs from the next delivery. */
    int64_t excused_until_ms;
} rmqr_quarantine;

typedef enum {
    RMQR_REMEDY_NONE,
    RMQR_REMEDY_TALLY,   /* no copy: count the death */
    RMQR_REMEDY_STRIKE,  /* a copy with the next degree */
    RMQR_REMEDY_ISOLATE, /* a copy in the suspect queue */
    RMQR_REMEDY_RENEW    /* a copy with the same degree, and a new count of deliveries */
} rmqr_remedy;

rmqr_quarantine rmqr_quarantine_for(const rmqr_options *options);

/* For each arrival: true if a redelivery is no sign of a crash. */
bool rmqr_quarantine_is_excused(rmqr_quarantine *quarantine, bool redelivered, int64_t now_ms);
/* True if a message that has had so many deliveries needs a copy, which starts its count again. */
bool rmqr_quarantine_is_near_limit(const rmqr_quarantine *quarantine,
                                   const rmqr_queue_traits *traits, int deliveries);
/* For each arrival from the main queue. `only_one` if the channel holds no other message. */
rmqr_remedy rmqr_quarantine_admit(rmqr_quarantine *quarantine, rmqr_suspicion *suspicion,
                                  const rmqr_queue_traits *traits, bool only_one, int64_t now_ms);

/* `overtakes` if an earlier message waits for room. */
rmqr_hold rmqr_quarantine_ask(const rmqr_quarantine *quarantine, const rmqr_suspicion *suspicion,
                              bool overtakes);
void rmqr_quarantine_started(rmqr_quarantine *quarantine, rmqr_suspicion *suspicion);
/* Gives up a message's share, or `acked` once the broker is known to have those acks. */
void rmqr_quarantine_release(rmqr_quarantine *quarantine, rmqr_share *share);
void rmqr_quarantine_lost(rmqr_quarantine *quarantine);

static inline bool rmqr_share_is_taken(rmqr_share share) {
    return share.places + share.strikes > 0;
}

#endif
