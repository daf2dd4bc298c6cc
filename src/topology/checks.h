/* Feeds the rules with what AMQP shows, and checks what it can of routes. It creates no queue. */
#ifndef RMQR_TOPOLOGY_CHECKS_H
#define RMQR_TOPOLOGY_CHECKS_H

#include "topology/rules.h"

/*
 * Learns the shape of config->queues[queue] and reports what is wrong with it. It fails as
 * rmqr_shape_learn does, and with RMQR_E_CONFLICT, and no finding, if the main queue is a stream.
 */
rmqr_status rmqr_check_queue(const rmqr_checker *checker, size_t queue, rmqr_shape *shape,
                             rmqr_error *error);

/* The same for a shape that is known already, and the `status` with which it was learned. */
rmqr_status rmqr_check_shape(const rmqr_checker *checker, size_t queue, const rmqr_shape *shape,
                             rmqr_status status, rmqr_error *error);

#endif
