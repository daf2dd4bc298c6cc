/* How the files of the core call each other. */
#ifndef RMQR_CORE_PARTS_H
#define RMQR_CORE_PARTS_H

#include "base/text.h"
#include "core/core.h"
#include "core/report.h"

#define RMQR_OUT_OF_MEMORY_PAUSE_MS 100
#define RMQR_BREAKDOWNS_OF_STALL 3

/* True if the time has come. If not, the core is stepped again when it does. */
static inline bool rmqr_due(rmqr_core *core, int64_t at_ms) {
    if (core->now_ms < at_ms)
        core->wake_at_ms = rmqr_min(core->wake_at_ms, at_ms);
    return core->now_ms >= at_ms;
}

static inline rmqr_message *rmqr_unacked_at(rmqr_list *node) {
    return RMQR_ITEM(node, rmqr_message, unacked);
}

/* How many messages may be running at once. */
static inline int rmqr_capacity(const rmqr_inbox *inbox) {
    return (int)rmqr_max(inbox->options->threads, inbox->keeps ? inbox->options->max_kept : 0);
}

/* What has timed out still holds its thread, or if it was kept, its memory. */
static inline bool rmqr_is_out_of_threads(const rmqr_inbox *inbox) {
    int late_and_kept = inbox->timed_out_count - inbox->timed_out_handlers;
    return inbox->timed_out_handlers >= inbox->options->threads + RMQR_MAX_HUNG_THREADS ||
           late_and_kept >= inbox->options->max_kept + RMQR_MAX_HUNG_THREADS;
}

/* Without the permission to learn the queue's limit, the broker's default is assumed. */
static inline int64_t rmqr_likely_delivery_limit(const rmqr_inbox *inbox) {
    return inbox->traits.known ? inbox->traits.delivery_limit : RMQR_DEFAULT_LIMIT_FROM_4;
}

static inline void rmqr_core_heard(rmqr_core *core) {
    core->heard_at_ms = core->now_ms;
    core->unanswered = false;
}

/* channel.c */
void rmqr_channel_init(rmqr_channel *channel, rmqr_inbox *inbox);
void rmqr_channel_do(rmqr_channel *channel, rmqr_action action);
bool rmqr_channel_may_give_back(const rmqr_channel *channel);
/* Closing gives every unacked message back to the broker. */
void rmqr_channel_close(rmqr_channel *channel);
void rmqr_channel_lost(rmqr_channel *channel);
void rmqr_channel_ack(rmqr_channel *channel);

/* inbox.c */
void rmqr_inbox_step(rmqr_inbox *inbox);
/* For a message that has a plan. */
void rmqr_inbox_copy(rmqr_message *message);
void rmqr_inbox_orphan(rmqr_message *message);
/* The main queue was deleted: the orphans will not be delivered again, so they go on without. */
void rmqr_inbox_rescue_orphans(rmqr_inbox *inbox);
/* Frees it, or leaves that to the outbox. */
void rmqr_inbox_forget(rmqr_message *message);
void rmqr_inbox_mark_safe(rmqr_message *message);

/* handlers.c */
void rmqr_handlers_step(rmqr_inbox *inbox);
/* True if a handler is running, or there is time to start another before the stop's deadline. */
bool rmqr_handlers_busy(const rmqr_inbox *inbox);

/* subscription.c */
void rmqr_subscription_step(rmqr_inbox *inbox);
void rmqr_subscription_delivered(rmqr_inbox *inbox, uint32_t consumer);
void rmqr_subscription_replied(rmqr_inbox *inbox);
void rmqr_subscription_refused(rmqr_inbox *inbox, const rmqr_error *cause);
void rmqr_subscription_broken(rmqr_inbox *inbox, const rmqr_error *cause);
void rmqr_subscription_lost(rmqr_inbox *inbox);
bool rmqr_subscription_holds_acks(rmqr_inbox *inbox);
/* True if the broker can send nothing more until something is acked. */
bool rmqr_subscription_is_full(const rmqr_inbox *inbox);
/* True if the queue is paused, and its consumer cannot be cancelled for that. */
bool rmqr_subscription_pauses_handlers(const rmqr_inbox *inbox);

/* flow.c */
void rmqr_flow_init(rmqr_inbox *inbox);
void rmqr_flow_lost(rmqr_inbox *inbox, int prefetch);
void rmqr_flow_arrived(rmqr_inbox *inbox, size_t body_size, bool redelivered);
void rmqr_flow_handled(rmqr_inbox *inbox, int64_t elapsed_ms);
/* The prefetch to have, in place of `current` (0 for none). */
int rmqr_flow_prefetch(rmqr_inbox *inbox, int current);
/* True if the connection must not be read, for the sake of this inbox's memory. */
bool rmqr_flow_step(rmqr_inbox *inbox);

/* quarantine.c */
/* For a new arrival: true if it has been given a plan, and must be copied instead of run. */
bool rmqr_quarantine_admit(rmqr_message *message, bool redelivered);
/* The first waiting message that may start, or NULL. */
rmqr_message *rmqr_quarantine_pick(rmqr_inbox *inbox);
/* How many suspected messages wait for a slot, while others may pass them. */
int rmqr_quarantine_held_back(const rmqr_inbox *inbox);
void rmqr_quarantine_take_slot(rmqr_message *message, int degree);
void rmqr_quarantine_free_slot(rmqr_message *message, bool acked);
/* True while no handler may start, because a crash could delete a message that awaits its copy. */
bool rmqr_quarantine_forbids_crash(rmqr_core *core);
bool rmqr_quarantine_awaits_acks(const rmqr_inbox *inbox);
void rmqr_quarantine_step(rmqr_inbox *inbox);
void rmqr_quarantine_lost(rmqr_inbox *inbox);
/* The redeliveries to come are no sign of a crash. */
void rmqr_quarantine_excuse(rmqr_inbox *inbox);

/* suspects.c */
void rmqr_suspects_step(rmqr_core *core);
rmqr_message *rmqr_suspects_pick(rmqr_inbox *inbox);
void rmqr_suspects_replied(rmqr_core *core, uint32_t count);
void rmqr_suspects_refused(rmqr_core *core, const rmqr_error *cause);
static inline bool rmqr_suspects_pause_handlers(const rmqr_core *core) {
    return core->suspects.phase >= RMQR_SUSPECTS_DRAINING;
}

/* health.c */
void rmqr_health_step(rmqr_inbox *inbox);

#endif
