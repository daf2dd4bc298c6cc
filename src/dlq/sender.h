/* Sending letters back to queues, for a replay and for an import, on a link of its own. */
#ifndef RMQR_DLQ_SENDER_H
#define RMQR_DLQ_SENDER_H

#include "amqp/pipeline.h"
#include "config/config.h"
#include "dlq/letter.h"
#include "dlq/signature.h"
#include "message/draft.h"
#include "topology/replacement.h"

#include <string.h>

#define RMQR_KNOWN_QUEUES 64

/* Names the watched replay that sent a message. */
#define RMQR_MARK_HEADER "x-replay-id"

typedef struct {
    char (*list)[RMQR_NAME_SIZE];
    size_t count;
} rmqr_names;

typedef struct {
    char name[RMQR_NAME_SIZE];
    bool exists;
    bool bound;                  /* its binding to the options' exchange has been seen to */
    bool routed;                 /* its exchange for keep_routing_key has been seen to */
    bool key_decided, keeps_key; /* unless the user has chosen */
    int64_t ask_again_at_ms;
} rmqr_known_queue;

typedef struct {
    rmqr_link link;
    rmqr_pipeline pipeline;
    rmqr_confirm_callback on_confirm;
    void *context;

    /* For the owner to set. */
    rmqr_names dropped; /* headers that a replay leaves out */
    const char *mark;   /* the value of RMQR_MARK_HEADER, or NULL */
    const char *note;   /* why the replay is run; NULL or "" for none */
    bool dry_run;       /* addressing creates nothing */

    rmqr_signature signature;
    /* Of the last rmqr_sender_address, unless their text is empty. */
    rmqr_error key_warning, binding_warning;
    rmqr_draft draft;
    rmqr_replacement replacement;
    amqp_pool_t pool; /* for tables that the draft borrows */
    bool found_no_room;
    size_t unconfirmed, unconfirmed_bytes;
    int64_t blocked_at_ms;
    rmqr_known_queue known[RMQR_KNOWN_QUEUES];
    size_t next_known;
    char last_exchange[RMQR_NAME_SIZE]; /* that a follow-up was for */
    bool last_exchange_missing;
} rmqr_sender;

void rmqr_sender_init(rmqr_sender *sender, const rmqr_options *options, const char *purpose,
                      rmqr_confirm_callback on_confirm, void *context);
/* What is unconfirmed meets RMQR_UNCONFIRMED. */
void rmqr_sender_destroy(rmqr_sender *sender);

/* Connects, and checks the options' exchange. */
rmqr_status rmqr_sender_open(rmqr_sender *sender, rmqr_error *error);

/* What it knows of a queue. The entry may serve another after the next call. */
rmqr_known_queue *rmqr_sender_recall(rmqr_sender *sender, const char *queue);

/* RMQR_E_NOT_FOUND, or the link's failure. Answers are remembered. */
rmqr_status rmqr_sender_find(rmqr_sender *sender, const char *queue, rmqr_error *error);

/* The bytes that rmqr_sender_address needs for a queue's names. */
#define RMQR_ADDRESS_SIZE(queue) (2 * strlen(queue) + 1 + sizeof RMQR_RETURN_SUFFIX)

/*
 * routes.c: fills in the way to a queue, and makes sure of the binding. `names` starts with its
 * name, has RMQR_ADDRESS_SIZE bytes and must outlive the publication. A letter that knows the
 * producer's routing key gets it again, through the queue's return exchange, if it must or if the
 * queue needs it. This may leave warnings for the owner to pass on.
 */
rmqr_status rmqr_sender_address(rmqr_sender *sender, const rmqr_letter *letter, bool must_keep_key,
                                char *names, rmqr_publication *publication, rmqr_error *error);

/*
 * drafts.c: drafts for the next send, which borrow their arguments: the replay of a letter to
 * `queue`; a retry as it would have come back by itself; and a letter unchanged.
 */
rmqr_draft_result rmqr_sender_draft(rmqr_sender *sender, const rmqr_reading *reading,
                                    const char *queue, bool edited);
rmqr_draft_result rmqr_sender_draft_retry(rmqr_sender *sender,
                                          const amqp_basic_properties_t *properties);
rmqr_draft_result rmqr_sender_draft_renewal(rmqr_sender *sender, const rmqr_content *content);

/*
 * follow_ups.c: such a letter is sent to its own exchange and routing key. Drafting it fails with
 * RMQR_E_NOT_FOUND if that exchange is missing.
 */
bool rmqr_is_follow_up(const rmqr_letter *letter);
rmqr_status rmqr_sender_draft_follow_up(rmqr_sender *sender, const rmqr_reading *reading,
                                        bool edited, rmqr_error *error);

/* True while an alarm is on, or too much is unconfirmed. */
bool rmqr_sender_is_full(const rmqr_sender *sender);

/* Sends with the draft's properties. False, with nothing sent, if there is no room yet. */
bool rmqr_sender_send(rmqr_sender *sender, rmqr_publication *publication);

/* True if there may be more to send and only the socket has no room for it. */
bool rmqr_sender_awaits_room(const rmqr_sender *sender);

/* Waits as rmqr_link_wait does, and fails the link when confirms or an alarm take too long. */
void rmqr_sender_wait(rmqr_sender *sender, int64_t deadline_ms);

#endif
