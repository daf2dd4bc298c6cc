/* Deciding what becomes of a message. */
#ifndef RMQR_CORE_PLAN_H
#define RMQR_CORE_PLAN_H

#include "core/message.h"

/* Each of these fills in message->plan. */

/* For a message that has been judged: what the policy says of its failure, or its follow-ups. */
void rmqr_plan_result(rmqr_message *message);
/* Through the shortest retry queue, or by its retry-after. */
void rmqr_plan_deferral(rmqr_message *message, const char *why);
/* Through the shortest retry queue, unless `to_suspects` or the strikes convict it. */
void rmqr_plan_strike(rmqr_message *message, int strikes, bool to_suspects);
/* For a failure that has retries left, and no time for them. */
void rmqr_plan_exhaustion(rmqr_message *message);

#endif
