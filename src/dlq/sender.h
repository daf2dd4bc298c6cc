/* Sending letters to queues, for a replay, an import or a renewal, on a link of its own. */
#ifndef RMQR_DLQ_SENDER_H
#define RMQR_DLQ_SENDER_H

#include "amqp/pipeline.h"
#include "config/config.h"
#include "dlq/letter.h"
#include "message/draft.h"

/* Names the watched replay that sent a message. */
#define RMQR_MARK_HEADER "x-replay-id"

typedef struct {
    char (*list)[RMQR_NAME_SIZE];
    size_t count;
} rmqr_names;

/* An unroutable follow-up was never in the main queue, so it goes to its own exchange and key. */
typedef enum { RMQR_TO_QUEUE, RMQR_TO_FOLLOW_UPS_QUEUE, RMQR_TO_FOLLOW_UPS_EXCHANGE } rmqr_way;

/* Where letters go. It lasts as long as its sender. */
typedef struct {
    rmqr_way way;
    const char *name;
    const char *return_exchange; /* by which a copy keeps its routing key */
    bool exists;
    bool bound, routed;          /* to the options' exchange, and to the return exchange */
    bool key_decided, keeps_key; /* unless the user has chosen */
    int64_t ask_again_at_ms;
} rmqr_target;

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

    char who[128]; /* the system's user and the host, as in "alice@ops1" */
    char when[32]; /* the start, in RFC 3339 */
    rmqr_draft draft;
    amqp_pool_t pool; /* for tables that the draft borrows */
    void *targets;    /* a tsearch tree */
    size_t unconfirmed_bytes;
    bool found_no_room;
    bool told_of_lost_senders;
} rmqr_sender;

/* Gives a warning to the options' event callback. */
void rmqr_warn(const rmqr_options *options, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void rmqr_sender_init(rmqr_sender *sender, const rmqr_options *options, const char *purpose,
                      rmqr_confirm_callback on_confirm, void *context);
/* What is unconfirmed meets RMQR_UNCONFIRMED. */
void rmqr_sender_destroy(rmqr_sender *sender);

/* Connects, and checks the options' exchange. */
rmqr_status rmqr_sender_open(rmqr_sender *sender, rmqr_error *error);

/* True while an alarm is on, or too much is unconfirmed. */
bool rmqr_sender_is_full(const rmqr_sender *sender);

/* False, with nothing sent, if there is no room yet. */
bool rmqr_sender_send(rmqr_sender *sender, rmqr_publication *publication,
                      const amqp_basic_properties_t *properties);

/* True if there may be more to send and only the socket has no room for it. */
bool rmqr_sender_awaits_room(const rmqr_sender *sender);

/* Waits as rmqr_link_wait does, and fails the link when confirms or an alarm take too long. */
void rmqr_sender_wait(rmqr_sender *sender, int64_t deadline_ms);

/* targets.c: where a letter goes, and by which way. */

/* RMQR_E_NOT_FOUND, which still sets `*found`, or the link's failure. Answers are remembered. */
rmqr_status rmqr_sender_find(rmqr_sender *sender, const char *queue, rmqr_target **found,
                             rmqr_error *error);

/* As rmqr_sender_find, and RMQR_E_INVALID if no message can have the letter's route. */
rmqr_status rmqr_sender_find_follow_up(rmqr_sender *sender, const rmqr_letter *letter,
                                       rmqr_target **found, rmqr_error *error);

/*
 * Fills in the way to the target, and makes sure of the binding. A letter that knows the producer's
 * routing key lends it, to go through the return exchange, if it must or if the queue needs it.
 */
rmqr_status rmqr_sender_address(rmqr_sender *sender, rmqr_target *target, const rmqr_letter *letter,
                                bool must_keep_key, rmqr_publication *publication,
                                rmqr_error *error);

/* drafts.c: each writes the sender's `draft`, which borrows from the arguments. */

rmqr_draft_result rmqr_sender_draft(rmqr_sender *sender, const rmqr_reading *reading,
                                    const rmqr_target *target, bool edited);
/* A waiting retry, as it would have come back by itself. */
rmqr_draft_result rmqr_sender_draft_retry(rmqr_sender *sender,
                                          const amqp_basic_properties_t *retry);

#endif
