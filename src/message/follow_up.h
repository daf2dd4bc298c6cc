/* A follow-up is a new message, even if the handler gave it the properties of the old one. */
#ifndef RMQR_MESSAGE_FOLLOW_UP_H
#define RMQR_MESSAGE_FOLLOW_UP_H

#include "message/content.h"

/*
 * As rmqr_content_clone, without the headers in which we and the broker record a message's past.
 * With those, the next service would start with a spent count. It carries on the trace of `cause`,
 * unless it has its own, or would then take more than `budget` encoded bytes.
 */
rmqr_content *rmqr_follow_up_new(const rmqr_content *parts, const amqp_basic_properties_t *cause,
                                 size_t budget);

#endif
