/* Order per key in the inbox: which key a message has, and where it waits for its turn. */
#ifndef RMQR_CORE_ORDER_H
#define RMQR_CORE_ORDER_H

#include "core/state.h"

/* For a delivery from the main queue, before the inbox takes it. */
void rmqr_order_admit(rmqr_inbox *inbox, rmqr_message *message);

/* After a change of its stage or channel: it holds a place in its key's line while it may run. */
void rmqr_order_update(rmqr_message *message);
void rmqr_order_leave(rmqr_message *message);

/* Clears the head of `waiting` of what a key holds, so that the gate need not look past it. */
void rmqr_order_set_aside(rmqr_inbox *inbox);
/* Why the messages that are set aside wait. */
rmqr_hold rmqr_order_ask(const rmqr_inbox *inbox);

void rmqr_order_step(rmqr_inbox *inbox);

#endif
