/* How a queue's work is going, and saying so when it cannot go on. */
#include "core/parts.h"

#include <inttypes.h>

/* With no timeout, a handler counts as hung after this long, and this many of the longest runs. */
#define LEAST_HANG_MS 30000
#define RUNS_OF_HANG 4

#define COPY_STALL_MS 5000

/* No rule keeps every thread idle for this long while messages wait. */
#define STANDSTILL_MS 30000

static int64_t hung_at_ms(const rmqr_message *message) {
    const rmqr_inbox *inbox = message->inbox;
    if (inbox->options->handler_timeout_ms)
        return RMQR_NEVER;
    return message->started_ms + rmqr_max(LEAST_HANG_MS, RUNS_OF_HANG * inbox->flow.longest_ms);
}

/* The open breaker runs one message at a time, so that one is enough. */
static bool are_all_handlers_hung(const rmqr_inbox *inbox) {
    bool full = inbox->running_count >= rmqr_capacity(inbox) || inbox->probing ||
                rmqr_subscription_is_full(inbox);
    return full && inbox->running_count > 0 &&
           inbox->core->now_ms >= hung_at_ms(rmqr_message_at(inbox->running.prev));
}

static bool awaits_only_copies(const rmqr_inbox *inbox) {
    return inbox->copying_count > 0 && inbox->running_count == 0 &&
           rmqr_list_empty(&inbox->waiting) &&
           (inbox->core->own_loop || inbox->context->queue_full ||
            rmqr_subscription_is_full(inbox));
}

static int64_t copies_stall_at_ms(const rmqr_inbox *inbox) {
    return rmqr_max(inbox->progress_at_ms, inbox->copying_since_ms) + COPY_STALL_MS;
}

rmqr_state rmqr_core_state(const rmqr_inbox *inbox) {
    const rmqr_core *core = inbox->core;
    if (rmqr_core_stopping(core))
        return RMQR_STATE_STOPPING;
    if (are_all_handlers_hung(inbox) || rmqr_is_out_of_threads(inbox) ||
        inbox->subscription.breakdowns >= RMQR_BREAKDOWNS_OF_STALL)
        return RMQR_STATE_STALLED;
    if (!core->connected || !core->can_publish || !(inbox->subscription.confirmed || inbox->paused))
        return RMQR_STATE_RECONNECTING;
    if (inbox->context->counters[RMQR_COUNT_BLOCKED] ||
        (awaits_only_copies(inbox) && core->now_ms >= copies_stall_at_ms(inbox)))
        return RMQR_STATE_BLOCKED;
    if (inbox->breaker.open)
        return RMQR_STATE_BREAKER_OPEN;
    return inbox->paused ? RMQR_STATE_PAUSED : RMQR_STATE_CONSUMING;
}

const char *rmqr_state_name(rmqr_state state) {
    static const char *const names[] = {"consuming",    "paused",  "breaker_open", "blocked",
                                        "reconnecting", "stalled", "stopping"};
    return (size_t)state < sizeof names / sizeof *names ? names[state] : "unknown";
}

int64_t rmqr_core_oldest_handler_ms(const rmqr_inbox *inbox) {
    return inbox->running_count > 0
               ? inbox->core->now_ms - rmqr_message_at(inbox->running.next)->started_ms
               : 0;
}

static void report_hung_handlers(rmqr_inbox *inbox) {
    RMQR_EACH(node, &inbox->running) {
        rmqr_message *message = rmqr_message_at(node);
        if (message->reported)
            continue;
        if (!rmqr_due(inbox->core, hung_at_ms(message)))
            return;
        message->reported = true;
        amqp_bytes_t id = message->content->properties.message_id;
        rmqr_report(inbox->context, RMQR_EVENT_STALLED,
                    "a handler has had %s%.*s for %" PRId64
                    " s; if it hangs, %s lets the work go on",
                    id.len ? "message " : "one message", RMQR_BYTES_ARGS(id),
                    (inbox->core->now_ms - message->started_ms) / 1000,
                    RMQR_OPTION(inbox->options, "handler_timeout_ms"));
    }
}

/* Whatever it is that the waiting messages wait for, it ends with their channel. */
static void end_standstill(rmqr_inbox *inbox) {
    rmqr_core *core = inbox->core;
    if (rmqr_list_empty(&inbox->waiting) || inbox->running_count > 0 || inbox->paused ||
        inbox->breaker.open || rmqr_is_out_of_threads(inbox) || rmqr_core_stopping(core) ||
        rmqr_quarantine_forbids_crash(core) || core->suspects.phase == RMQR_SUSPECTS_RUNNING ||
        inbox->channel.state != RMQR_CHANNEL_OPEN)
        inbox->still_since_ms = RMQR_NEVER;
    else
        inbox->still_since_ms = rmqr_min(inbox->still_since_ms, core->now_ms);
    if (inbox->still_since_ms == RMQR_NEVER || core->own_loop ||
        !rmqr_due(core, rmqr_max(inbox->still_since_ms, inbox->progress_at_ms) + STANDSTILL_MS))
        return;
    inbox->still_since_ms = RMQR_NEVER;
    rmqr_report(
        inbox->context, RMQR_EVENT_STALLED,
        "messages of queue '%s' wait and none starts, with %d replies of the broker missing",
        inbox->options->queue, inbox->channel.awaited + core->suspects.channel.awaited);
    if (rmqr_channel_may_give_back(&inbox->channel))
        rmqr_channel_close(&inbox->channel);
}

void rmqr_health_step(rmqr_inbox *inbox) {
    report_hung_handlers(inbox);
    end_standstill(inbox);
    bool no_threads = rmqr_is_out_of_threads(inbox);
    bool stalled = no_threads ||
                   (awaits_only_copies(inbox) && rmqr_due(inbox->core, copies_stall_at_ms(inbox)));
    if (stalled && !inbox->reported_stall)
        rmqr_report(inbox->context, RMQR_EVENT_STALLED, "queue '%s' makes no progress: %s",
                    inbox->options->queue,
                    no_threads ? "so many handlers or kept messages have timed out and not "
                                 "finished that no more are started; restart the program"
                               : "every message that it holds waits for the broker to take a copy "
                                 "or a follow-up");
    inbox->reported_stall = stalled;
}
