/*
 * The rules of consuming, with no I/O, no threads and no clock.
 *
 * A driver tells the core what has happened, and then calls rmqr_core_step, which answers with
 * actions. The worker, a program's own loop, the test kit and the simulator are such drivers. Only
 * one call may be in the core at a time, and the driver sets `now_ms` before it.
 */
#ifndef RMQR_CORE_CORE_H
#define RMQR_CORE_CORE_H

#include "core/handlers.h"
#include "core/health.h"
#include "core/subscription.h"

/* Set `core->suspects.channel.number` and each `inbox->channel.number` afterwards. */
void rmqr_core_init(rmqr_core *core, const rmqr_driver *driver, int64_t now_ms);
void rmqr_core_add(rmqr_core *core, rmqr_inbox *inbox, rmqr_context *context);
/* Frees every message but those that a handler or the outbox still has. */
void rmqr_core_clear(rmqr_core *core);

/* ---- What has happened ---- */

/* The queues are set up, so consuming may begin. Again whenever the traits change. */
void rmqr_core_described(rmqr_inbox *inbox, rmqr_queue_traits traits);
/* The connection has opened, and unless `own_loop`, so has every channel. */
void rmqr_core_connected(rmqr_core *core);
/* Under `own_loop`, after connecting: the program's channel is open, and has its consumer. */
void rmqr_core_attached(rmqr_inbox *inbox);
/*
 * `by_a_message` if the cause could be a message that cannot be delivered or read. `culprit` is the
 * channel that it was on, or NULL if that is not known.
 */
void rmqr_core_disconnected(rmqr_core *core, const rmqr_error *cause, bool by_a_message,
                            const rmqr_channel *culprit);

/* Takes over the message. `consumer` is 0 for a suspect. */
void rmqr_core_delivered(rmqr_channel *channel, rmqr_message *message, uint64_t tag,
                         uint32_t consumer, bool redelivered);
void rmqr_core_replied(rmqr_channel *channel, uint32_t count);
/* `cause` is NULL for the reply to RMQR_DO_CLOSE. */
void rmqr_core_closed(rmqr_channel *channel, const rmqr_error *cause);
/* The outbox has handed the message back. */
void rmqr_core_copied(rmqr_message *message);

/* ---- What to do ---- */

void rmqr_core_step(rmqr_core *core);

/* True if the results so far are successes, and too few to be worth a step for their ack. */
bool rmqr_core_results_can_wait(rmqr_inbox *inbox);

int64_t rmqr_core_stop_deadline_ms(const rmqr_core *core);
/* True once a stop has finished all that it can. */
bool rmqr_core_stopped(const rmqr_core *core);
/* True if a reply is awaited and the broker has been silent for the network timeout. */
bool rmqr_core_unanswered(rmqr_core *core);

#endif
