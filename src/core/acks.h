/* When acks are sent, and how they are gathered into one. */
#ifndef RMQR_CORE_ACKS_H
#define RMQR_CORE_ACKS_H

#include "core/state.h"

void rmqr_acks_step(rmqr_channel *channel);
/* How many messages one ack waits to cover; 0 if each is acked at once. */
int rmqr_acks_batch(rmqr_inbox *inbox);
/* True if there are too few for a cumulative ack to be worth sending yet. */
bool rmqr_acks_can_wait(rmqr_channel *channel);

#endif
