/* Running a suspect alone: the only run that can convict it. */
#ifndef RMQR_CORE_SUSPECTS_H
#define RMQR_CORE_SUSPECTS_H

#include "core/state.h"

/* For a message that has come from the suspect queue. */
void rmqr_suspects_admit(rmqr_message *suspect);
void rmqr_suspects_step(rmqr_core *core);
void rmqr_suspects_replied(rmqr_core *core, uint32_t count);
void rmqr_suspects_refused(rmqr_core *core, const rmqr_error *cause);

#endif
