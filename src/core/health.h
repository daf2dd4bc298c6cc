/* The state and the events that follow from the gate's reason. */
#ifndef RMQR_CORE_HEALTH_H
#define RMQR_CORE_HEALTH_H

#include "core/state.h"

rmqr_state rmqr_core_state(const rmqr_inbox *inbox);
/* The gate's reason in lower case, such as "breaker", or NULL if nothing is held. */
const char *rmqr_core_hold_name(const rmqr_inbox *inbox);
/* 0 if no handler is running. */
int64_t rmqr_core_oldest_handler_ms(const rmqr_inbox *inbox);

void rmqr_health_step(rmqr_inbox *inbox);

#endif
