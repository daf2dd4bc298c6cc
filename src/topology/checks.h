/* Feeds the rules with what AMQP shows, and checks what it can of routes. It creates no queue. */
#ifndef RMQR_TOPOLOGY_CHECKS_H
#define RMQR_TOPOLOGY_CHECKS_H

#include "config/config.h"
#include "topology/shape.h"

typedef struct {
    rmqr_link *link;
    const rmqr_config *config;
    rmqr_finding_callback on_finding;
    void *context;
} rmqr_checker;

/*
 * Learns the shape of config->queues[queue] and reports what is wrong with it. It fails as
 * rmqr_shape_learn does, and with RMQR_E_CONFLICT, and no finding, if the main queue is a stream.
 */
rmqr_status rmqr_check_queue(const rmqr_checker *checker, size_t queue, rmqr_shape *shape,
                             rmqr_error *error);

/* The same for a shape that is known already, and the `status` with which it was learned. */
rmqr_status rmqr_check_shape(const rmqr_checker *checker, size_t queue, const rmqr_shape *shape,
                             rmqr_status status, rmqr_error *error);

void rmqr_check_report(const rmqr_checker *checker, rmqr_finding finding, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Nobody reads a queue a million times. */
static inline bool rmqr_limit_is_low(int64_t delivery_limit) {
    return delivery_limit >= 0 && delivery_limit < 1000000;
}

#endif
