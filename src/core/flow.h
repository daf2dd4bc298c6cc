/* How much the worker takes in: its prefetch, and its memory. */
#ifndef RMQR_CORE_FLOW_H
#define RMQR_CORE_FLOW_H

#include "core/state.h"

typedef enum {
    RMQR_INPUT_READ,
    RMQR_INPUT_PAUSE,    /* do not read the connection, until the handlers have made room */
    RMQR_INPUT_GIVE_BACK /* that has taken too long: close the channel */
} rmqr_input;

rmqr_flow rmqr_flow_new(void);
void rmqr_flow_lost(rmqr_flow *flow, int prefetch);
void rmqr_flow_arrived(rmqr_flow *flow, size_t body_size, bool redelivered);
void rmqr_flow_handled(rmqr_inbox *inbox, int64_t elapsed_ms);
/* The prefetch to have, in place of `current` (0 for none). */
int rmqr_flow_prefetch(const rmqr_inbox *inbox, int current);
rmqr_input rmqr_flow_step(rmqr_inbox *inbox);

#endif
