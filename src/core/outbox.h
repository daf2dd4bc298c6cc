/*
 * Publishing one queue's copies and follow-ups, or a publisher's parcels, again if need be, until
 * the broker has them. It has no I/O, threads or clock either, and is driven apart from the rest of
 * the core, since copies have a connection of their own.
 */
#ifndef RMQR_CORE_OUTBOX_H
#define RMQR_CORE_OUTBOX_H

#include "core/outbox_state.h"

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
