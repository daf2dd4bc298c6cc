/* What a queue's settings do to its messages. The rules do no I/O: AMQP or the API feeds them. */
#ifndef RMQR_TOPOLOGY_RULES_H
#define RMQR_TOPOLOGY_RULES_H

#include "config/config.h"
#include "topology/shape.h"

typedef struct {
    rmqr_link *link;
    const rmqr_config *config;
    rmqr_finding_callback on_finding;
    void *context;
} rmqr_checker;

void rmqr_check_report(const rmqr_checker *checker, rmqr_finding finding, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Nobody reads a queue a million times. */
static inline bool rmqr_limit_is_low(int64_t delivery_limit) {
    return delivery_limit >= 0 && delivery_limit < 1000000;
}

typedef enum { RMQR_ROLE_MAIN, RMQR_ROLE_DLQ, RMQR_ROLE_RETRY, RMQR_ROLE_SUSPECT } rmqr_role;

/* Uses only the checker's callback. */
void rmqr_apply_rules(const rmqr_checker *checker, const char *queue, rmqr_role role,
                      const rmqr_shape *shape);

/* How to be rid of such a queue and lose nothing. */
const char *rmqr_advice_to_replace(rmqr_role role);

#endif
