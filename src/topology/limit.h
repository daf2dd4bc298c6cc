/*
 * Measuring a delivery limit that a policy sets. AMQP does not show policies, so a message is
 * delivered and given back, again and again, in a scratch queue that the same policies match.
 */
#ifndef RMQR_TOPOLOGY_LIMIT_H
#define RMQR_TOPOLOGY_LIMIT_H

#include "amqp/link.h"

typedef struct {
    int64_t returns; /* less than were asked for is the delivery limit, unless `delayed` */
    bool delayed;    /* the queue has delayed retry, and hid the message that was given back */
    bool delayed_after_nack; /* it did so only for a nack, which is tried last */
} rmqr_measurement;

/*
 * How often, up to `most`, a message in a quorum queue named like `queue` can be given back and
 * come again. With `has_argument`, the scratch queue shuts out the broker's default limit as
 * x-delivery-limit does.
 *
 * It takes configure and read permission on the scratch queue, write permission on amq.default,
 * and a brief connection of its own. The scratch queue has a fixed name, because the broker never
 * frees the name of a quorum queue. So hold the lock of `queue` meanwhile.
 */
rmqr_status rmqr_limit_measure(const rmqr_options *options, const char *queue, bool has_argument,
                               int64_t most, rmqr_measurement *found, rmqr_error *error);

/* True from RabbitMQ 4.3, which brought delayed retry. The link is open. */
static inline bool rmqr_may_delay_returns(const rmqr_link *link) {
    return rmqr_broker_is_from(link, 4, 3);
}

#endif
