/* What a queue's settings do to its messages. The rules do no I/O: AMQP or the API feeds them. */
#ifndef RMQR_TOPOLOGY_RULES_H
#define RMQR_TOPOLOGY_RULES_H

#include "topology/checks.h"

typedef enum { RMQR_ROLE_MAIN, RMQR_ROLE_DLQ, RMQR_ROLE_RETRY, RMQR_ROLE_SUSPECT } rmqr_role;

/* Uses only the checker's callback. */
void rmqr_apply_rules(const rmqr_checker *checker, const char *queue, rmqr_role role,
                      const rmqr_shape *shape);

/* How to be rid of such a queue and lose nothing. */
const char *rmqr_advice_to_replace(rmqr_role role);

#endif
