/*
 * Narrowing a crash down to the message that causes it, beside the ordinary work.
 *
 * A message that kills the process never gets to fail. It comes back as redelivered, but so do its
 * prefetched neighbours, and after a broker's crash a classic queue's whole backlog. What was
 * running comes back first, and in order. So a strike goes only to the first messages of a run of
 * redeliveries, and the more a message is suspected, the fewer of its kind run at once:
 *
 *   degree   how many may run at once   after a crash
 *   0        any                        the first prefetch of them get strike 1
 *   1        half of the threads        that many get strike 2
 *   2        an eighth of them          that many get strike 3
 *   3        one                        that one goes to the suspect queue, to run alone
 *
 * With few threads the table ends sooner, at its first row of one. Each message takes a slot from
 * its start until the broker has its ack, so the count is exact.
 */
#ifndef RMQR_GUARDS_QUARANTINE_H
#define RMQR_GUARDS_QUARANTINE_H

#include "base/random.h"
#include "config/options.h"
#include "config/traits.h"
#include "guards/hold.h"

/* From here on a message is copied, which starts its count again, before a limit can delete it. */
#define RMQR_MOST_DELIVERIES 8

/* There are slots for each degree. Degree 0 needs none, so its place counts strikes on their way.
 */
enum { RMQR_STRIKE_SLOT = 0, RMQR_DEGREES = 4 };

/* What is known against one message. */
typedef struct {
    bool redelivered;
    int deliveries; /* before this one, as a quorum queue counts them */
    int degree;
    bool in_place; /* it is suspected without a copy: see tally.h */
    bool has_slot;
    int slot;
    bool unstruck; /* its strike could not be stored */
    bool accused;  /* see core/suspects.c */
} rmqr_suspicion;

typedef struct {
    int slots[RMQR_DEGREES];
    int struck[RMQR_DEGREES]; /* in this run of redeliveries */
    int further;              /* how many more first strikes this run gets */
    int taken[RMQR_DEGREES];  /* started, and not yet known to be acked */
    int acked[RMQR_DEGREES], syncing[RMQR_DEGREES];
    int64_t acked_at_ms;
    int in_place;    /* messages suspected so, in this run of redeliveries */
    bool one_by_one; /* they run so, because the last death was not the first */
    bool must_copy;  /* there can be no tally */
    bool ordered;    /* a copy would break the order of its key */
    int64_t excuse_ms;
    int64_t excused_until_ms; /* 0 unless this process has lived through a lost channel */
} rmqr_quarantine;

typedef enum {
    RMQR_REMEDY_NONE,
    RMQR_REMEDY_TALLY,   /* no copy: count the death */
    RMQR_REMEDY_STRIKE,  /* a copy with the next degree */
    RMQR_REMEDY_ISOLATE, /* a copy in the suspect queue */
    RMQR_REMEDY_RENEW    /* a copy with the same degree, and a new count of deliveries */
} rmqr_remedy;

void rmqr_quarantine_init(rmqr_quarantine *quarantine, const rmqr_options *options);

/* The redeliveries to come are no sign of a crash. */
void rmqr_quarantine_excuse(rmqr_quarantine *quarantine);
/* For each arrival: true if a redelivery is no sign of a crash. */
bool rmqr_quarantine_is_excused(rmqr_quarantine *quarantine, bool redelivered, int64_t now_ms);
/* For each arrival while the broker does not take the strikes. */
void rmqr_quarantine_strikes_stuck(rmqr_quarantine *quarantine, rmqr_random *random);
/* True if a message that has had so many deliveries needs a copy, which starts its count again. */
bool rmqr_quarantine_is_near_limit(const rmqr_quarantine *quarantine,
                                   const rmqr_queue_traits *traits, int deliveries);
/* For each arrival from the main queue. `idle_ms` is how long no other message has been held. */
rmqr_remedy rmqr_quarantine_admit(rmqr_quarantine *quarantine, rmqr_suspicion *suspicion,
                                  const rmqr_queue_traits *traits, int64_t idle_ms, int64_t now_ms);

rmqr_hold rmqr_quarantine_ask(const rmqr_quarantine *quarantine, const rmqr_suspicion *suspicion);

void rmqr_quarantine_take_slot(rmqr_quarantine *quarantine, rmqr_suspicion *suspicion, int slot);
void rmqr_quarantine_free_slot(rmqr_quarantine *quarantine, rmqr_suspicion *suspicion);
/* A crash can discard an ack that was sent, so the slot stays taken until a round trip later. */
void rmqr_quarantine_acked(rmqr_quarantine *quarantine, rmqr_suspicion *suspicion, int64_t now_ms);
/* The last round trip is over. True if there are newer acks, which need another. */
bool rmqr_quarantine_synced(rmqr_quarantine *quarantine);
bool rmqr_quarantine_awaits_acks(const rmqr_quarantine *quarantine);
/* The channel has closed, and every message has freed its slot. */
void rmqr_quarantine_lost(rmqr_quarantine *quarantine);

#endif
