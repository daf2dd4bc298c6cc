/* Inputs for property tests. The seed is fixed, so that a failure repeats. */
#ifndef HARNESS_ARBITRARY_H
#define HARNESS_ARBITRARY_H

#include "policy/policy.h"
#include "rmqretry.h"

/* Both ends are included. */
int64_t any_between(int64_t least, int64_t most);
double any_fraction(void);

/* Within the limits of the options. */
rmqr_policy any_policy(void);

/* These live in the pool. Fields are of every sendable type, nested too, and no header is ours. */
amqp_bytes_t any_bytes(amqp_pool_t *pool, size_t longest);
amqp_basic_properties_t any_properties(amqp_pool_t *pool);

#endif
