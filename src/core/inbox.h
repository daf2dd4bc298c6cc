/* A message's way through its stages. */
#ifndef RMQR_CORE_INBOX_H
#define RMQR_CORE_INBOX_H

#include "core/state.h"

/* Takes over a delivery. False if an orphan has taken its place, and it has been freed. */
bool rmqr_inbox_take(rmqr_channel *channel, rmqr_message *message, uint64_t tag, uint32_t consumer);
void rmqr_inbox_wait(rmqr_message *message);
/* For a message whose plan is to wait in place. */
void rmqr_inbox_retry(rmqr_message *message);
/* For a message that has a plan. */
void rmqr_inbox_copy(rmqr_message *message);
void rmqr_inbox_mark_safe(rmqr_message *message);
void rmqr_inbox_orphan(rmqr_message *message);
/* The main queue was deleted: the orphans will not be delivered again, so they go on without. */
void rmqr_inbox_rescue_orphans(rmqr_inbox *inbox);
/* Frees it, or leaves that to the outbox. */
void rmqr_inbox_forget(rmqr_message *message);
/* False if closing its channel could delete messages. */
bool rmqr_inbox_may_give_back(const rmqr_inbox *inbox);

void rmqr_inbox_step(rmqr_inbox *inbox);

#endif
