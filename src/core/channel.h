/* A channel's requests, and its end. */
#ifndef RMQR_CORE_CHANNEL_H
#define RMQR_CORE_CHANNEL_H

#include "core/state.h"

void rmqr_channel_init(rmqr_channel *channel, rmqr_inbox *inbox);
/* Opens the channel first, if it is closed. */
void rmqr_channel_do(rmqr_channel *channel, rmqr_action action);
/* Closing gives every unacked message back to the broker. */
void rmqr_channel_close(rmqr_channel *channel);
/* For an end that the broker has not announced, so that deliveries may have gone unread. */
void rmqr_channel_abandon(rmqr_channel *channel);
void rmqr_channel_lost(rmqr_channel *channel);

#endif
