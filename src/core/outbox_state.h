/* What an outbox holds, and what it needs of its driver. */
#ifndef RMQR_CORE_OUTBOX_STATE_H
#define RMQR_CORE_OUTBOX_STATE_H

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

#endif
