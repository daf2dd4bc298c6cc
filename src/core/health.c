#include "core/health.h"

#include "base/text.h"
#include "core/channel.h"
#include "core/gate.h"
#include "core/inbox.h"
#include "core/report.h"

#include <inttypes.h>

static const struct {
    const char *name;
    rmqr_state state;
    const char *complaint; /* for a `stalled` event, if no other event tells of it */
} reasons[RMQR_HOLD_COUNT] = {
    [RMQR_GO] = {NULL, RMQR_STATE_CONSUMING, NULL},
    [RMQR_HOLD_BUSY] = {"busy", RMQR_STATE_CONSUMING, NULL},
    [RMQR_HOLD_KEPT] = {"max_kept", RMQR_STATE_CONSUMING, NULL},
    [RMQR_HOLD_KEY] = {"key", RMQR_STATE_CONSUMING, NULL},
    [RMQR_HOLD_RATE] = {"rate", RMQR_STATE_CONSUMING, NULL},
    [RMQR_HOLD_COPYING] = {"copying", RMQR_STATE_CONSUMING, NULL},
    [RMQR_HOLD_QUARANTINE] = {"quarantine", RMQR_STATE_CONSUMING, NULL},
    [RMQR_HOLD_SUSPECT] = {"suspect", RMQR_STATE_CONSUMING, NULL},
    [RMQR_HOLD_PAUSED] = {"paused", RMQR_STATE_PAUSED, NULL},
    [RMQR_HOLD_BREAKER] = {"breaker", RMQR_STATE_BREAKER_OPEN, NULL},
    [RMQR_HOLD_KEYS_FULL] = {"keys_fill_prefetch", RMQR_STATE_BLOCKED, NULL},
    [RMQR_HOLD_REFUSED] = {"copies_refused", RMQR_STATE_BLOCKED,
                           "every message that it holds waits for the broker to take a copy or a "
                           "follow-up, as it does when a queue is full"},
    [RMQR_HOLD_ALARM] = {"alarm", RMQR_STATE_BLOCKED, NULL},
    [RMQR_HOLD_DELIVERY_LIMIT] = {"delivery_limit", RMQR_STATE_BLOCKED,
                                  "the broker has not taken the copy of a message that is near its "
                                  "delivery limit, so a crash or a restart could delete it"},
    [RMQR_HOLD_DISCONNECTED] = {"disconnected", RMQR_STATE_RECONNECTING, NULL},
    [RMQR_HOLD_STANDSTILL] = {"standstill", RMQR_STATE_STALLED,
                              "its messages wait for a reply that the broker has not sent"},
    [RMQR_HOLD_NEVER_FINISHED] =
        {"kept_unfinished", RMQR_STATE_STALLED,
         "no more messages can start until the program finishes those "
         "that it has kept; finish a batch on a timer, not when it is full"},
    [RMQR_HOLD_HUNG] = {"hung", RMQR_STATE_STALLED, NULL},
    [RMQR_HOLD_KEY_HUNG] = {"key_hung", RMQR_STATE_STALLED,
                            "a handler has timed out and not returned, so no message of its key "
                            "can run; restart the program"},
    [RMQR_HOLD_NO_THREADS] = {"no_threads", RMQR_STATE_STALLED,
                              "so many handlers or kept messages have timed out and not finished "
                              "that no more are started; restart the program"},
    [RMQR_HOLD_UNDELIVERABLE] = {"undeliverable", RMQR_STATE_STALLED, NULL},
    [RMQR_HOLD_STOPPING] = {"stopping", RMQR_STATE_STOPPING, NULL},
};

rmqr_state rmqr_core_state(const rmqr_inbox *inbox) {
    return reasons[rmqr_gate_hold(inbox).reason].state;
}

const char *rmqr_core_hold_name(const rmqr_inbox *inbox) {
    return reasons[rmqr_gate_hold(inbox).reason].name;
}

const char *rmqr_state_name(rmqr_state state) {
    static const char *const names[] = {"consuming",    "paused",  "breaker_open", "blocked",
                                        "reconnecting", "stalled", "stopping"};
    return (size_t)state < sizeof names / sizeof *names ? names[state] : "unknown";
}

int64_t rmqr_core_oldest_handler_ms(const rmqr_inbox *inbox) {
    return inbox->capacity.running > 0
               ? inbox->core->now_ms - rmqr_message_at(inbox->running.next)->started_ms
               : 0;
}

/* Of a batch of kept messages, only the oldest is reported. */
static void report_hung_handlers(rmqr_inbox *inbox) {
    RMQR_EACH(node, &inbox->running) {
        rmqr_message *message = rmqr_message_at(node);
        if (!rmqr_due(inbox->core, rmqr_gate_overdue_at_ms(message)))
            return;
        if (message->reported || !(message->in_handler || node == inbox->running.next))
            continue;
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

static void report_hold(rmqr_inbox *inbox, rmqr_hold_reason reason) {
    const rmqr_options *options = inbox->options;
    if (reasons[reason].complaint)
        rmqr_report(inbox->context, RMQR_EVENT_STALLED, "queue '%s' makes no progress: %s",
                    options->queue, reasons[reason].complaint);
    if (reason == RMQR_HOLD_KEPT && !options->will_keep && !inbox->warned_of_kept) {
        inbox->warned_of_kept = true;
        rmqr_report(inbox->context, RMQR_EVENT_WARNING,
                    "the handler of queue '%s' has kept %d messages, and gets no more until it "
                    "finishes some; set %s to the most that it should hold",
                    options->queue, inbox->capacity.running, RMQR_OPTION(options, "max_kept"));
    }
}

void rmqr_health_step(rmqr_inbox *inbox) {
    rmqr_core *core = inbox->core;
    bool still = false;
    if (inbox->capacity.running == 0 && !rmqr_list_empty(&inbox->waiting)) {
        rmqr_hold hold = rmqr_gate_ask(inbox).hold;
        still =
            hold.reason != RMQR_GO && hold.reason < RMQR_HOLD_PAUSED && hold.until_ms == RMQR_NEVER;
    }
    inbox->still_since_ms = still ? rmqr_min(inbox->still_since_ms, core->now_ms) : RMQR_NEVER;

    if (!inbox->options->handler_timeout_ms)
        report_hung_handlers(inbox);
    rmqr_hold hold = rmqr_gate_hold(inbox);
    rmqr_due(core, hold.until_ms);
    if (hold.reason != inbox->last_reason)
        report_hold(inbox, hold.reason);
    inbox->last_reason = hold.reason;

    /* Whatever it is that the messages wait for, it ends with their channel. */
    if (hold.reason == RMQR_HOLD_STANDSTILL && !core->own_loop &&
        inbox->channel.state == RMQR_CHANNEL_OPEN && rmqr_inbox_may_give_back(inbox))
        rmqr_channel_close(&inbox->channel);
}
