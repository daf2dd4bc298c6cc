/* Keeping the right consumer on the main queue. */
#ifndef RMQR_CORE_SUBSCRIPTION_H
#define RMQR_CORE_SUBSCRIPTION_H

#include "core/state.h"

void rmqr_subscription_step(rmqr_inbox *inbox);
void rmqr_subscription_delivered(rmqr_inbox *inbox, uint32_t consumer);
void rmqr_subscription_replied(rmqr_inbox *inbox);
void rmqr_subscription_refused(rmqr_inbox *inbox, const rmqr_error *cause);
void rmqr_subscription_broken(rmqr_inbox *inbox, const rmqr_error *cause);
bool rmqr_subscription_holds_acks(rmqr_inbox *inbox);

/* These two are for drivers. The first says that the broker has cancelled a consumer. */
void rmqr_core_cancelled(rmqr_channel *channel);
/* Why no queue could ever be consumed from, if that is a mistake and not an outage; else NULL. */
const rmqr_error *rmqr_core_refused(const rmqr_core *core);

#endif
