/* Storing the quarantine's evidence against a message, so that it outlives the next crash. */
#ifndef RMQR_CORE_EVIDENCE_H
#define RMQR_CORE_EVIDENCE_H

#include "core/state.h"

/* Before the inbox takes the first delivery on its channel. */
void rmqr_evidence_first_delivery(rmqr_inbox *inbox, bool redelivered);
/* For a message that has come from the main queue: it waits for a handler, or is copied. */
void rmqr_evidence_admit(rmqr_message *message);
/* A suspected message has run, and is not yet safe. */
void rmqr_evidence_leave_room(rmqr_message *message);
/* The broker could not take a strike that the message may do without, so it runs in place. */
void rmqr_evidence_not_stored(rmqr_message *message);
/* The answer to a request about a mark. `refusal` is NULL if it was granted. */
void rmqr_evidence_answered(const rmqr_channel *channel, const rmqr_error *refusal);
void rmqr_evidence_step(rmqr_core *core);

#endif
