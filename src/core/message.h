/* One delivery, from its arrival to its ack. */
#ifndef RMQR_CORE_MESSAGE_H
#define RMQR_CORE_MESSAGE_H

#include "core/context.h"
#include "core/outbox_copy.h"
#include "core/planned.h"
#include "guards/key.h"
#include "guards/quarantine.h"

/*
 *   WAITING ──► RUNNING ──────────────────────────► SAFE ──► acked and freed
 *      │           │ failed, or emitted              ▲
 *      └───────────┴──► NEEDS_COPY ──► COPYING ──────┘ confirmed
 *     a crash strike
 *
 * A retry in place has no copy, and goes from COPYING back to WAITING.
 */
typedef enum {
    RMQR_STAGE_WAITING,
    RMQR_STAGE_RUNNING, /* a handler has it, or has kept it */
    RMQR_STAGE_NEEDS_COPY,
    RMQR_STAGE_COPYING,
    RMQR_STAGE_SAFE,
    RMQR_STAGE_TIMED_OUT /* a stand-in has taken its place, and it only waits to be freed */
} rmqr_stage;

/* What came of a handler's run. Zero is no success, so that a forgotten case cannot ack. */
typedef enum { RMQR_UNJUDGED, RMQR_SUCCEEDED, RMQR_FAILED } rmqr_result;

/* How a failure that gets no retry ends. */
typedef enum {
    RMQR_ENDS_DEAD,
    RMQR_ENDS_DISCARDED,
    RMQR_ENDS_UNRUN /* its deadline had passed, so the handler was not called */
} rmqr_ending;

struct rmqr_message {
    rmqr_stage stage;
    rmqr_list node; /* in the list of its stage */
    rmqr_context *context;
    rmqr_content *content;
    rmqr_history history;

    /* The handler's, while it is running. */
    int tries; /* immediate retries made in this delivery */
    int immediate_retries;
    bool retries_left;
    bool kept;
    rmqr_result result;
    int code;           /* of a failure */
    bool poison;        /* it gets no retry, and says nothing of the handler's dependencies */
    rmqr_ending ending; /* if it is poison */
    int64_t retry_after_ms;
    rmqr_list copies;         /* until the outbox takes them */
    const char *emit_failure; /* why a follow-up is missing from them */

    /* The inbox's. */
    struct rmqr_inbox *inbox;
    struct rmqr_channel *channel; /* NULL once that has closed, and the tag has died with it */
    rmqr_list unacked;
    uint64_t tag;
    uint32_t consumer;
    uint64_t fingerprint; /* only once the channel has closed */
    int64_t started_ms, deadline_ms;
    rmqr_suspicion suspicion;
    rmqr_turn turn;
    bool retried_in_place;
    int64_t in_place_ms;   /* what its runs and their delays add up to */
    bool may_run_unstruck; /* if its headers leave no room for a strike */
    bool in_handler, finished, probe, reported;
    bool rescued; /* its queue may be gone, so it is seen through even with no channel */

    /* The outbox's, while it is copying. */
    int copies_left;
    bool copy_given_up;
    bool stored_for_follow_up; /* it goes to the DLQ in place of a follow-up that is too large */
    rmqr_outcome outcome;      /* RMQR_PENDING until the outbox hands it back */
    atomic_bool abandoned;     /* its owner no longer waits: whoever gets it back frees it */

    /* The runtime's. */
    struct {
        _Atomic(rmqr_engine *) engine; /* not NULL from its posting until its owner has it back */
        bool awaited;                  /* by a blocking call, and not by rmqr_poll */
        bool pollable;
        void *context;
        struct rmqr_heartbeat *heartbeat; /* of the program's own connection */
        int thread;
        amqp_channel_t channel; /* with the tag, what a repeated blocking call must match */
        uint64_t socket_id;
    } runtime;

    /* What follows is large, and is not cleared for a new message. */
    char reason[RMQR_MAX_REASON + 1];
    rmqr_plan plan;
    rmqr_story story;              /* of attempts in this delivery that failed with no copy */
    amqp_basic_properties_t shown; /* of a signed copy: with the sender as its user_id */
    /* Once it is retried in place: what a copy would carry in its headers. */
    char rule_counts[RMQR_RULE_COUNTS_SIZE];
    char first_reason[RMQR_MAX_REASON + 1];
};

/* FNV-1a. */
static inline uint64_t rmqr_hash(const void *bytes, size_t length) {
    uint64_t hash = 0xcbf29ce484222325U;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3U;
    return hash;
}

static inline rmqr_message *rmqr_message_at(rmqr_list *node) {
    return RMQR_ITEM(node, rmqr_message, node);
}

/* Both take over the reference to `content`. Out of memory, the second releases it. */
void rmqr_message_init(rmqr_message *message, rmqr_context *context, rmqr_content *content);
rmqr_message *rmqr_message_create(rmqr_context *context, rmqr_content *content);
void rmqr_message_destroy(rmqr_message *message);

rmqr_spent rmqr_message_spent(const rmqr_message *message);
/* For a signed copy: fills in `shown`. It may be repeated until a handler has the message. */
void rmqr_message_check_signature(rmqr_message *message);
bool rmqr_message_doubts_signature(const rmqr_message *message);
/* True if the producer's deadline counts, and passes by the end of this delay. */
bool rmqr_message_expires_within(const rmqr_message *message, int64_t delay_ms);
/* A number that is the same in each of its attempts, from its failure id. */
uint64_t rmqr_message_identity(const rmqr_message *message);
/* Before this one, as a quorum queue counts them. */
int rmqr_message_deliveries(const rmqr_message *message);

/* Takes over the reference to `content`, and releases it if there is no memory. */
rmqr_copy *rmqr_message_add_copy(rmqr_message *message, rmqr_content *content);
void rmqr_message_drop_copies(rmqr_message *message);
/* The copy must be in no list. */
void rmqr_copy_free(rmqr_copy *copy);

/* Makes a message that has a plan ready for the outbox. False if there is no memory. */
bool rmqr_message_begin_copying(rmqr_message *message);

/* For a message whose plan is to wait in place: makes it what its copy would have been. */
void rmqr_message_prepare_retry(rmqr_message *message);
/* Gives a stand-in the attempts that were made in place. */
void rmqr_message_take_attempts(rmqr_message *message, const rmqr_message *from);

/* judge.c */

/* Records a handler's result and classifies it. */
void rmqr_judge(rmqr_message *message, int code);
/* In place of the handler: true, with the message judged, if it is too late to run it. */
bool rmqr_judge_expired(rmqr_message *message);
/* Moves a result, and any follow-ups, to another message of the same delivery. */
void rmqr_take_judgement(rmqr_message *message, rmqr_message *judged);
/* For a failure that is retried with no copy: keeps its story for the next copy. */
void rmqr_note_attempt(rmqr_message *message);
/* For a message that was just judged: true, with the try counted, if it runs again at once. */
bool rmqr_take_immediate_retry(rmqr_message *message);

#endif
