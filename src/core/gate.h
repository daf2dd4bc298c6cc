/* The one place that decides whether a handler may start, and on which message. */
#ifndef RMQR_CORE_GATE_H
#define RMQR_CORE_GATE_H

#include "core/state.h"

typedef struct {
    rmqr_message *message; /* the next to start, or NULL */
    rmqr_hold hold;        /* why there is none; "go" if that is only because none waits */
} rmqr_gate_answer;

rmqr_gate_answer rmqr_gate_ask(const rmqr_inbox *inbox);

/* The gravest reason why the queue's work does not go on, be it in hand or still in the broker. */
rmqr_hold rmqr_gate_hold(const rmqr_inbox *inbox);

/* True if a handler is running, or a message waits that neither a stop nor a pause holds back. */
bool rmqr_gate_has_work(const rmqr_inbox *inbox);

/* When the rates allow the queue's next start; 0 if it has none. */
int64_t rmqr_gate_rate_due_ms(const rmqr_inbox *inbox);

/* When a running message counts as hung, or times out. */
int64_t rmqr_gate_overdue_at_ms(const rmqr_message *message);

#endif
