/* What an outbox publishes. */
#ifndef RMQR_CORE_OUTBOX_COPY_H
#define RMQR_CORE_OUTBOX_COPY_H

#include "core/confirms.h"
#include "policy/policy.h"

#define RMQR_LONGEST_RESEND_MS 5000

/* Pauses between tries, each twice as long as the last. */
typedef struct {
    int doublings;
    int64_t next_try_ms;
} rmqr_pacing;

static inline void rmqr_pace(rmqr_pacing *pacing, int64_t now_ms, int64_t longest_ms) {
    enum { FIRST_RESEND_MS = 100 };
    int64_t pause_ms = rmqr_doubling_ms(FIRST_RESEND_MS, pacing->doublings, longest_ms);
    pacing->next_try_ms = now_ms + pause_ms;
    if (pause_ms < longest_ms)
        pacing->doublings++;
}

/* One thing to publish: a message's own copy, a follow-up, or a parcel. */
typedef struct {
    rmqr_publication publication; /* its node is also the copy's place in any other list */
    rmqr_message *message;        /* NULL once that no longer waits for it */
    rmqr_content *content;
    bool follow_up; /* or a parcel: then the content says where it goes; else `queue` does */
    size_t queue;
    struct rmqr_parcel *parcel; /* the one that it is part of, and then it has no message */

    /* The rest is the outbox's. */
    uint64_t serial;      /* its place in the order in which copies were added */
    rmqr_message *letter; /* the dead letter that it has become, if it was a follow-up */
    struct rmqr_jam *jam; /* the one that has let it through, until the broker answers */
    rmqr_pacing pacing;
    int losses; /* connections that ended while it was on them */
    bool alone; /* it may have ended a channel, so nothing else is on the wire with it */
    int64_t added_at_ms;
    int64_t grace_ends_at_ms; /* 0 unless it is unroutable and is being tried again */
} rmqr_copy;

/* What a publisher is given. Its owner fills in the content, which the outbox releases. */
typedef struct rmqr_parcel {
    rmqr_copy copy;
    atomic_bool abandoned; /* its owner no longer waits, so it is not sent again */
    bool may_have_arrived; /* by a try that got no answer */
    rmqr_error result;     /* once it has ended */
} rmqr_parcel;

static inline rmqr_copy *rmqr_copy_at(rmqr_list *node) {
    return RMQR_ITEM(node, rmqr_copy, publication.node);
}

#endif
