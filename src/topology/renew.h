/* Restarting a queue's `expires` timer without using up a delivery of any message. */
#ifndef RMQR_TOPOLOGY_RENEW_H
#define RMQR_TOPOLOGY_RENEW_H

#include "topology/setup.h"

/*
 * For config->queues[queue], if it is on the roster. From RabbitMQ 4, a quorum queue that holds
 * messages is renewed only if `may_take`: what it delivers is then replaced by a confirmed copy.
 * An alarm can leave the link blocked, with nothing taken.
 */
rmqr_status rmqr_renew(rmqr_setup *setup, rmqr_link *link, size_t queue, bool may_take,
                       rmqr_error *error);

#endif
