/*
 * What a queue's settings do to its messages. rules.c has the rules, which do no I/O, so AMQP or
 * the management API can feed them. checks.c adds what AMQP shows of the routes, and of the
 * options.
 */
#ifndef RMQR_TOPOLOGY_RULES_H
#define RMQR_TOPOLOGY_RULES_H

#include "topology/topology.h"

/* One queue that is being checked. */
typedef struct {
    rmqr_finding_callback on_finding;
    void *context;
    const char *queue; /* "" if it has no name, and the texts call it "it" */
    rmqr_role role;
    const rmqr_shape *shape;
} rmqr_checker;

/* The text follows "queue 'NAME' ". With no `fix`, it advises how to replace the queue safely. */
void rmqr_check_report(const rmqr_checker *at, rmqr_severity severity, const char *check,
                       const char *fix, const char *format, ...)
    __attribute__((format(printf, 5, 6)));

void rmqr_apply_rules(const rmqr_checker *at);

/*
 * Reports what is wrong with config->queues[queue], once its shape has been learned. It fails with
 * the link, and with RMQR_E_CONFLICT and no finding if a worker must refuse its main queue.
 */
rmqr_status rmqr_check_queue(const rmqr_checker *at, rmqr_link *link, const rmqr_config *config,
                             size_t queue, rmqr_error *error);

/* Nobody reads a queue a million times. */
static inline bool rmqr_limit_is_low(int64_t delivery_limit) {
    return delivery_limit >= 0 && delivery_limit < 1000000;
}

#endif
