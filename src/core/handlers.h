/* Starting the message that the gate lets through, and acting on its result or its timeout. */
#ifndef RMQR_CORE_HANDLERS_H
#define RMQR_CORE_HANDLERS_H

#include "core/state.h"

bool rmqr_core_can_start(const rmqr_inbox *inbox);
/* True if a thread that finishes now can go straight on, without a step in between. */
bool rmqr_core_has_flowing_work(const rmqr_inbox *inbox);
/* The next message for a free thread, or NULL. */
rmqr_message *rmqr_core_start(rmqr_inbox *inbox);
/* The handler has returned: it kept the message, is past its deadline, or has been judged. */
void rmqr_core_returned(rmqr_message *message);
/* A kept message has its result. This may come before the handler has returned. */
void rmqr_core_finished(rmqr_message *message);

void rmqr_handlers_step(rmqr_inbox *inbox);

#endif
