/* The producer's orders, what became of each, and the safety checks on that. */
#ifndef SIMULATOR_LEDGER_H
#define SIMULATOR_LEDGER_H

#include "simulator/broker.h"

/* Publishes an order like this one, after a delay. */
order *produce(order like, int64_t delay_ms);
void produce_many(int count, order like);

/* A message's id is its order's. */
order *order_of(const rmqr_content *content);
int64_t number_in(amqp_bytes_t digits);
/* A clone that shares the body, so that large ones cost nothing. NULL if there is no memory. */
rmqr_content *clone_but_body(rmqr_content parts);

/* What the broker does. */
void ledger_stored(const queue *target, const rmqr_content *content);
void ledger_delivered(item *delivered, const struct process *to);
/* Marks the message. `held` if it comes back from a process. */
void ledger_redelivered(item *marked, bool held);
void ledger_acked(const item *acked);
void ledger_removed(const rmqr_content *content, const char *how);
void ledger_reached_limit(const rmqr_content *content);
void ledger_dead_letter(const rmqr_content *content);
void ledger_follow_up(const rmqr_content *content);
void ledger_follow_up_returned(const rmqr_content *content);
void ledger_interrupted_alone(const rmqr_content *content);

/* Whether a thread has taken its order since the process that holds it first got it. */
bool ledger_has_run(const item *held);

/* Runs until only dead letters and follow-ups are left, which must be within the limit. */
void require_finished(int64_t limit_ms);
/* Every order of this nature is a dead letter, and no other. GOOD stands for none. */
void require_only_dead(nature guilty);
/* No order was copied or run twice. */
void require_undisturbed(void);
void require_in_order(void);

#endif
