/* How much the worker takes in: its prefetch, and its memory. */
#ifndef RMQR_CORE_FLOW_H
#define RMQR_CORE_FLOW_H

#include "core/state.h"

rmqr_flow rmqr_flow_new(void);
void rmqr_flow_lost(rmqr_flow *flow, int prefetch);
void rmqr_flow_arrived(rmqr_flow *flow, size_t body_size, bool redelivered);
void rmqr_flow_handled(rmqr_inbox *inbox, int64_t elapsed_ms);
/* The prefetch to have, in place of `current` (0 for none). */
int rmqr_flow_prefetch(const rmqr_inbox *inbox, int current);
/* True if the connection must not be read, until the handlers have made room. */
bool rmqr_flow_step(rmqr_inbox *inbox);

#endif
