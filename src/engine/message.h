/* A delivery on its way through the engine. */
#ifndef RMQR_ENGINE_MESSAGE_H
#define RMQR_ENGINE_MESSAGE_H

#include "base/list.h"
#include "config/config.h"
#include "message/headers.h"

/* The host's end of a delivery under rmqr_dispatch, for as long as that call lasts. */
typedef struct {
    amqp_connection_state_t connection;
    int64_t beat_at_ms;
    int status; /* librabbitmq's */
} rmqr_host;

struct rmqr_message {
    rmqr_content *content;
    rmqr_history history;
    int tries; /* immediate retries made in this delivery */
    int immediate_retries;
    int retries;
    rmqr_host *host;

    int code;
    bool poison;
    int64_t retry_after_ms;
    int64_t handler_ns;

    /* From the submit until the owner has it back, the engine's lock guards these. */
    _Atomic(rmqr_engine *) engine; /* not NULL while the engine knows of the message */
    atomic_bool abandoned;         /* the owner has freed it, and the engine must finish that */
    bool awaited;                  /* by a blocking call, not by rmqr_poll */
    bool in_outbox;
    rmqr_list node;
    void *context;
    rmqr_outcome verdict; /* the courier's; RMQR_UNSETTLED if it gave the copy up */
    rmqr_outcome outcome; /* the verdict, once the owner has the message back */

    /* What a repeated blocking call must match. */
    uint64_t delivery_tag;
    amqp_channel_t channel;
    uint64_t socket_id;

    char reason[RMQR_MAX_REASON + 1];
};

/* Takes over the reference to `content`. */
void rmqr_message_init(rmqr_message *message, const rmqr_config *config, rmqr_content *content);

/* Frees a message that the engine does not know of. It must be at the start of its allocation. */
void rmqr_message_destroy(rmqr_message *message);

/* Sends a heartbeat on the host's connection if one is due. False if that connection is broken. */
bool rmqr_host_beat(rmqr_host *host);

#endif
