/*
 * Publishing one queue's copies and follow-ups, or a publisher's parcels, again if need be, until
 * the broker has them. It has no I/O, threads or clock either, and is driven apart from the rest of
 * the core, since copies have a connection of their own.
 */
#ifndef RMQR_CORE_OUTBOX_H
#define RMQR_CORE_OUTBOX_H

#include "config/route.h"
#include "core/message.h"
#include "core/outbox_trials.h"

typedef struct rmqr_outbox rmqr_outbox;

typedef struct {
    /* How to reach config.queues[queue], for a message with this priority and first key. */
    rmqr_route (*route)(rmqr_outbox *outbox, size_t queue, uint8_t priority, amqp_bytes_t key);
    /* Sends it, and calls rmqr_confirms_expect. False, with nothing done, if there is no room. */
    bool (*publish)(rmqr_outbox *outbox, rmqr_publication *publication,
                    const amqp_basic_properties_t *properties);
} rmqr_outbox_driver;

/* When a jam may next try a copy. */
typedef struct {
    rmqr_pacing pacing;
    const rmqr_copy *probe; /* the one that awaits its answer, or NULL */
} rmqr_probing;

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
    rmqr_list jams;
    rmqr_probing exchange_probes; /* many keys may lead to one full queue, so they take turns */
    rmqr_draft draft;
    uint64_t added, added_at_last_send; /* counts of copies */
    bool alone;                         /* the copy on the wire must stay the only one */
    bool clearing;                      /* no copy is wanted any more */
    int in_grace;                       /* see outbox_unroutable.c */
    int64_t no_grace_until_ms;
    bool repair_due;
    int64_t repair_at_ms, sweep_at_ms;
    int64_t complain_at_ms[RMQR_MAX_QUEUES];
};

/* ---- For the driver ---- */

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
/* Nothing more is sent until the repair. False while confirms are due: then ask again. */
bool rmqr_outbox_ask_for_repair(rmqr_outbox *outbox);
void rmqr_outbox_repaired(rmqr_outbox *outbox);

/* Sends what it can, and returns when to step again if nothing happens sooner. */
int64_t rmqr_outbox_step(rmqr_outbox *outbox);

/* ---- For its own files. Each takes a copy that is in no list, unless it says otherwise. ---- */

/* outbox.c */
void rmqr_outbox_finish(rmqr_outbox *outbox, rmqr_copy *copy, bool confirmed);
/* Only lets its message go on. The copy may be on the wire, and stays where it is. */
void rmqr_outbox_detach(rmqr_outbox *outbox, rmqr_copy *copy, bool confirmed);
void rmqr_outbox_drop_unwanted(rmqr_outbox *outbox, rmqr_list *copies);

/* outbox_send.c. False if there is no room for it yet, or the queues must be repaired first. */
bool rmqr_outbox_send(rmqr_outbox *outbox, rmqr_copy *copy);

/* outbox_answers.c */
void rmqr_outbox_hear(void *context, rmqr_publication *publication, rmqr_confirm confirm);
/* For one that was returned, closed the channel, or cannot be sent. `status` is a parcel's. */
void rmqr_outbox_turn_away(rmqr_outbox *outbox, rmqr_copy *copy, rmqr_status status,
                           const char *cause);

/* outbox_jams.c */

/* True if the copy now waits in a jam. One that was `nacked` begins a jam, if there is memory. */
bool rmqr_jams_hold(rmqr_outbox *outbox, rmqr_copy *copy, bool nacked);
/* For every other end of a try. It does nothing unless a jam let the copy through. */
void rmqr_jams_leave(rmqr_copy *copy, bool confirmed);
/* Lets the copies whose turn has come through to `waiting`, and ends the jams that are empty. */
void rmqr_jams_release(rmqr_outbox *outbox);
void rmqr_jams_drop_unwanted(rmqr_outbox *outbox);

/* outbox_parcels.c */
void rmqr_parcel_end(rmqr_outbox *outbox, rmqr_parcel *parcel, bool confirmed);
/* Call it before the parcel fails. It may show that no earlier try has arrived. */
void rmqr_parcel_closed_channel(rmqr_outbox *outbox, rmqr_parcel *parcel, rmqr_status fault);
/* The status becomes RMQR_E_UNCONFIRMED if an earlier try may have arrived. */
void rmqr_parcel_fail(rmqr_outbox *outbox, rmqr_parcel *parcel, rmqr_status status,
                      const char *cause);

/* outbox_unroutable.c. True if the follow-up now stands for a dead letter. It stays in no list. */
bool rmqr_unroutable_store(rmqr_outbox *outbox, rmqr_copy *copy, const char *cause);
/* For any copy that is finished. */
void rmqr_unroutable_end(rmqr_outbox *outbox, rmqr_copy *copy, bool confirmed);

#endif
