/*
 * Publishing one queue's copies and follow-ups, or a publisher's parcels, again if need be, until
 * the broker has them. It has no I/O, threads or clock either, and is driven apart from the rest of
 * the core, since copies have a connection of their own.
 */
#ifndef RMQR_CORE_OUTBOX_H
#define RMQR_CORE_OUTBOX_H

#include "config/route.h"
#include "core/message.h"
#include "core/outbox_jams.h"
#include "core/outbox_trials.h"

typedef struct rmqr_outbox rmqr_outbox;

typedef struct {
    /* How to reach config.queues[queue], for a message with this priority and first key. */
    rmqr_route (*route)(rmqr_outbox *outbox, size_t queue, uint8_t priority, amqp_bytes_t key);
    /* Sends it, and calls rmqr_confirms_expect. False, with nothing done, if there is no room. */
    bool (*publish)(rmqr_outbox *outbox, rmqr_publication *publication,
                    const amqp_basic_properties_t *properties);
} rmqr_outbox_driver;

struct rmqr_outbox {
    const rmqr_outbox_driver *driver;
    rmqr_context *context;
    rmqr_confirms *confirms; /* the driver tells it of the broker's answers */

    /* The driver sets these. */
    int64_t now_ms;
    bool open; /* the channel is, and no alarm blocks it */
    size_t frame_max;
    rmqr_trials trials; /* only their patience, if its broker may close the channel */

    /* The driver reads these. */
    rmqr_list finished; /* messages to hand back, each with its outcome */
    rmqr_list ended;    /* parcels to hand back, each with its result */
    rmqr_error trouble; /* why the last copy was refused, until all are through */
    bool needs_repair;  /* declare the queues again, and then call rmqr_outbox_repaired */

    rmqr_list waiting;    /* copies to send */
    rmqr_list resting;    /* copies that were refused, until their time comes */
    rmqr_list unanswered; /* copies that were on a channel, while its end is dealt with */
    rmqr_jams jams;
    rmqr_draft draft;
    uint64_t added, added_at_last_send; /* counts of copies */
    bool alone;                         /* the copy on the wire must stay the only one */
    int in_grace;                       /* see outbox_unroutable.c */
    int64_t no_grace_until_ms;
    bool repair_due;
    int64_t repair_at_ms, sweep_at_ms;
    int64_t complain_at_ms[RMQR_MAX_QUEUES];
};

/* It sets the callback of `confirms`. */
void rmqr_outbox_init(rmqr_outbox *outbox, const rmqr_outbox_driver *driver, rmqr_context *context,
                      rmqr_confirms *confirms);
/* Finishes every message that is left, as RMQR_UNSETTLED, and ends every parcel. */
void rmqr_outbox_clear(rmqr_outbox *outbox);

/* For a message that has begun copying. */
void rmqr_outbox_add(rmqr_outbox *outbox, rmqr_message *message);
/* Takes a list of parcels, by the nodes of their publications. */
void rmqr_outbox_add_parcels(rmqr_outbox *outbox, rmqr_list *parcels);
/* The connection has ended: what was unconfirmed is sent again. */
void rmqr_outbox_lost(rmqr_outbox *outbox, const rmqr_error *cause);
/* The broker has closed the channel over one of the unconfirmed copies. */
void rmqr_outbox_closed(rmqr_outbox *outbox, const rmqr_error *cause);
void rmqr_outbox_repaired(rmqr_outbox *outbox);

/* Sends what it can, and returns when to step again if nothing happens sooner. */
int64_t rmqr_outbox_step(rmqr_outbox *outbox);

#endif
