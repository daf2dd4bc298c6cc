/* How the files of the outbox call each other. */
#ifndef RMQR_CORE_OUTBOX_PARTS_H
#define RMQR_CORE_OUTBOX_PARTS_H

#include "core/outbox_state.h"

/* Each function that takes a copy wants one that is in no list, and finds it a place or an end. */

/* outbox_finish.c */
void rmqr_outbox_finish(rmqr_outbox *outbox, rmqr_copy *copy, bool confirmed);
/* Only lets its message go on. The copy may be on the wire, and stays where it is. */
void rmqr_outbox_detach(rmqr_outbox *outbox, rmqr_copy *copy, bool confirmed);

/* outbox_send.c */

/* Unlike the others, it takes the first copy that waits. False if there is no room for it yet. */
bool rmqr_outbox_send(rmqr_outbox *outbox, rmqr_copy *copy);
/* Its content if it can need a trial, and else NULL. */
const rmqr_content *rmqr_copy_on_trial(const rmqr_copy *copy);

/* outbox_answers.c */

/* The callback of the confirms, whose context is the outbox. */
void rmqr_outbox_hear(void *context, rmqr_publication *publication, rmqr_confirm confirm);
/* Reports that the copy was not taken, and tries it again after a pause. */
void rmqr_outbox_refuse(rmqr_outbox *outbox, rmqr_copy *copy, const char *cause);
/* For a copy that was returned, closed the channel, or cannot be sent. `status` is a parcel's. */
void rmqr_outbox_turn_away(rmqr_outbox *outbox, rmqr_copy *copy, rmqr_status status,
                           const char *cause);

/* outbox_parcels.c */
void rmqr_parcel_end(rmqr_outbox *outbox, rmqr_parcel *parcel, bool confirmed);
/* Call it before the parcel fails. It may show that no earlier try has arrived. */
void rmqr_parcel_closed_channel(rmqr_outbox *outbox, rmqr_parcel *parcel, rmqr_status fault);
/* The status becomes RMQR_E_UNCONFIRMED if an earlier try may have arrived. */
void rmqr_parcel_fail(rmqr_outbox *outbox, rmqr_parcel *parcel, rmqr_status status,
                      const char *cause);

/* outbox_unroutable.c */

/*
 * For a follow-up that has no way to a queue. True if it now stands for a dead letter, and false if
 * it is to be tried again. It stays in no list.
 */
bool rmqr_unroutable_store(rmqr_outbox *outbox, rmqr_copy *copy, const char *cause);
/* For any copy that is finished. */
void rmqr_unroutable_end(rmqr_outbox *outbox, rmqr_copy *copy, bool confirmed);

#endif
