/* Sending letters back to queues, for a replay and for an import, on a link of its own. */
#ifndef RMQR_DLQ_SENDER_H
#define RMQR_DLQ_SENDER_H

#include "broker/publisher.h"
#include "message/draft.h"

#define RMQR_KNOWN_QUEUES 64

typedef struct {
    char name[RMQR_NAME_SIZE];
    bool exists;
    int64_t ask_again_at_ms;
} rmqr_known_queue;

typedef struct {
    rmqr_link link;
    rmqr_publisher publisher;
    rmqr_confirm_callback on_confirm;
    void *context;

    rmqr_draft draft;
    bool found_no_room;
    size_t unconfirmed, unconfirmed_bytes;
    int64_t blocked_at_ms;
    rmqr_known_queue known[RMQR_KNOWN_QUEUES];
    size_t next_known;
} rmqr_sender;

void rmqr_sender_init(rmqr_sender *sender, const rmqr_options *options, const char *purpose,
                      rmqr_confirm_callback on_confirm, void *context);
/* What is unconfirmed meets RMQR_UNCONFIRMED. */
void rmqr_sender_destroy(rmqr_sender *sender);

/* Connects, and checks the options' exchange. */
rmqr_status rmqr_sender_open(rmqr_sender *sender, rmqr_error *error);

/* RMQR_E_NOT_FOUND, or the link's failure. Answers are remembered. */
rmqr_status rmqr_sender_find(rmqr_sender *sender, const char *queue, rmqr_error *error);

/* Drafts the replay to `queue` of a message that has `ours`. The draft borrows the arguments. */
rmqr_draft_result rmqr_sender_draft(rmqr_sender *sender, const amqp_basic_properties_t *properties,
                                    const rmqr_headers *ours, const char *queue);

/* True while an alarm is on, or too much is unconfirmed. */
bool rmqr_sender_is_full(const rmqr_sender *sender);

/* Sends with the draft's properties. False, with nothing sent, if there is no room yet. */
bool rmqr_sender_send(rmqr_sender *sender, rmqr_publication *publication);

/* True if there may be more to send and only the socket has no room for it. */
bool rmqr_sender_awaits_room(const rmqr_sender *sender);

/* Waits as rmqr_link_wait does, and fails the link when confirms or an alarm take too long. */
void rmqr_sender_wait(rmqr_sender *sender, int64_t deadline_ms);

#endif
