/*
 * A fast handler needs a deep prefetch. Under a slow one, that would keep messages from other
 * workers and hold them past the broker's consumer timeout.
 *
 * A prefetch counts messages and not bytes, and follows the past. So when large bodies surprise it,
 * the connection is not read until the handlers have made room.
 */
#include "core/flow.h"

#include "core/channel.h"
#include "core/gate.h"
#include "core/inbox.h"
#include "core/report.h"

/* The prefetch aims at a message for each thread plus this much work, up to this many messages. */
#define MOST_MESSAGES 256
#define WORK_AHEAD_MS 1000
#define REVIEW_MS 1000
#define LEAST_FIRST_PREFETCH 4

/* To a distant broker, the prefetch also has to cover what the handlers do in a round trip. */
#define MOST_IN_TRANSIT 3840
#define FASTEST_QUEUE_PER_MS 150
#define REGAINED_PER_REVIEW 2 /* so what a lost connection takes off is back in half an hour */

/* A single active consumer is never replaced, so its first prefetch has to do. */
#define SINGLE_ACTIVE_PREFETCH 32

/* Under a rate limit, other workers could run what this one will not start within this time. */
#define RATE_AHEAD_MS 500

/* Large bodies are forgotten slowly, or mixed sizes would overfill the memory again and again. */
#define SIZE_MEMORY_REVIEWS 16

/* The broker hangs up after 30 s without being read, and other queues share the connection. */
#define MOST_PAUSE_MS 20000
#define MOST_SHARED_PAUSE_MS 2000

rmqr_flow rmqr_flow_new(void) {
    return (rmqr_flow){.most_in_transit = MOST_IN_TRANSIT, .paused_at_ms = RMQR_NEVER};
}

/* Some hosted brokers close a connection that holds 1,000 unacked messages. */
void rmqr_flow_lost(rmqr_flow *flow, int prefetch) {
    if (flow->in_transit > 0 && prefetch > MOST_MESSAGES)
        flow->in_transit = flow->most_in_transit = (prefetch - MOST_MESSAGES) / 4;
}

void rmqr_flow_arrived(rmqr_flow *flow, size_t body_size, bool redelivered) {
    flow->last_body_size = (int64_t)body_size;
    flow->arrived++;
    flow->arrived_bytes += (int64_t)body_size;
    flow->single_steps = redelivered ? (int)rmqr_max(0, flow->single_steps - 1) : 0;
}

static void review(rmqr_inbox *inbox) {
    const rmqr_core *core = inbox->core;
    rmqr_flow *flow = &inbox->flow;
    int64_t capacity = rmqr_capacity_most(&inbox->capacity);
    int64_t ahead = capacity * WORK_AHEAD_MS * flow->handled / (flow->handler_ms + 1);
    int64_t most = rmqr_max(MOST_MESSAGES, 2 * capacity);
    flow->by_time = (int)rmqr_min(most, capacity + rmqr_max(1, ahead));
    int64_t per_second =
        rmqr_min(ahead * 1000 / WORK_AHEAD_MS, 1000 * (int64_t)FASTEST_QUEUE_PER_MS);
    flow->most_in_transit =
        (int)rmqr_min(MOST_IN_TRANSIT, flow->most_in_transit + REGAINED_PER_REVIEW);
    flow->in_transit =
        (int)rmqr_min(flow->most_in_transit, per_second * core->round_trip_ms / 1000);
    if (flow->arrived > 0)
        flow->body_size = rmqr_max(flow->arrived_bytes / flow->arrived,
                                   flow->body_size - flow->body_size / SIZE_MEMORY_REVIEWS);
    flow->longest_ms -= flow->longest_ms / 8;
    flow->handled = flow->handler_ms = flow->arrived = flow->arrived_bytes = 0;
    /* The first reviews rest on too few messages to tell how fast a fast handler is. */
    int64_t soon_ms = flow->by_time == most ? (core->now_ms - core->started_ms) / 4 : REVIEW_MS;
    flow->review_at_ms = core->now_ms + rmqr_min(REVIEW_MS, soon_ms);
}

void rmqr_flow_handled(rmqr_inbox *inbox, int64_t elapsed_ms) {
    rmqr_flow *flow = &inbox->flow;
    flow->handler_ms += elapsed_ms;
    if (++flow->handled >= 2 * inbox->options->threads && inbox->core->now_ms >= flow->review_at_ms)
        review(inbox);
    flow->longest_ms = rmqr_max(flow->longest_ms, elapsed_ms);
}

static bool fits_memory(const rmqr_inbox *inbox, int64_t prefetch) {
    int64_t beside_threads = prefetch - inbox->options->threads;
    return beside_threads <= 0 ||
           (beside_threads + 1) * inbox->flow.body_size <= inbox->options->memory_budget_bytes;
}

static int64_t by_time(const rmqr_inbox *inbox) {
    if (inbox->flow.by_time > rmqr_capacity_most(&inbox->capacity))
        return inbox->flow.by_time + inbox->flow.in_transit;
    if (!inbox->traits.single_active)
        return rmqr_max(2 * rmqr_capacity_most(&inbox->capacity), LEAST_FIRST_PREFETCH);
    int64_t kept = inbox->options->will_keep ? inbox->options->max_kept : 0;
    return rmqr_max(2 * rmqr_max(rmqr_capacity_most(&inbox->capacity), kept),
                    SINGLE_ACTIVE_PREFETCH);
}

/* The runs and the round trip count twice, since a prefetch stays until it is off by half. */
static int64_t by_rate(const rmqr_inbox *inbox, const rmqr_rate *rate) {
    /* No other worker could run a single active consumer's messages. */
    if (rate->per_second == 0 || inbox->traits.single_active)
        return UINT16_MAX;
    int64_t run_ms = inbox->flow.longest_ms;
    if (inbox->capacity.running > 0)
        run_ms = rmqr_max(run_ms,
                          inbox->core->now_ms - rmqr_message_at(inbox->running.next)->started_ms);
    int64_t ahead_ms = RATE_AHEAD_MS + 2 * (run_ms + inbox->core->round_trip_ms);
    return 1 + ((int64_t)(rate->per_second * (double)ahead_ms) + 500) / 1000;
}

int rmqr_flow_prefetch(const rmqr_inbox *inbox, int current) {
    const rmqr_options *options = inbox->options;
    /* If a consumer with a smaller prefetch than the last one's dies, a quorum queue reorders. */
    if (rmqr_is_ordered(options))
        return options->prefetch;
    bool long_outage = rmqr_breaker_is_long_open(&inbox->breaker, inbox->core->now_ms);
    if (inbox->flow.single_steps > 0 || (long_outage && current > 0))
        return 1;
    int64_t allowed = rmqr_min(by_rate(inbox, &inbox->rate), by_rate(inbox, &inbox->core->rate));
    int64_t wanted = options->prefetch ? options->prefetch : rmqr_min(by_time(inbox), allowed);
    if (!fits_memory(inbox, wanted))
        wanted = options->threads + options->memory_budget_bytes / 2 / inbox->flow.body_size;
    /* A change costs a new consumer, so small ones are not made. */
    bool near = wanted < 2 * current && current < 2 * wanted && wanted != options->prefetch;
    bool feeds_threads = current >= options->threads || wanted == allowed;
    return near && feeds_threads && fits_memory(inbox, current) ? current : (int)wanted;
}

static bool is_out_of_room(const rmqr_inbox *inbox) {
    const rmqr_subscription *subscription = &inbox->subscription;
    /* After a cancel the orphans stay until the broker has answered, so that must be read. */
    if (subscription->cancelled)
        return false;
    /* Messages that their keys or a tally hold make no room, and cannot go back in order. */
    bool awaits_tally = rmqr_tally_ask(&inbox->tally, UINT64_MAX).reason != RMQR_GO;
    if (rmqr_is_ordered(inbox->options) && (awaits_tally || !rmqr_gate_has_work(inbox)))
        return false;
    bool more_may_come = inbox->channel.awaited > 0 ||
                         (subscription->consumer && !rmqr_subscription_is_full(subscription));
    /* Only this channel's messages are sure to make room, and an accused suspect is not one. */
    return more_may_come && !rmqr_list_empty(&inbox->channel.unacked) && inbox->bytes > 0 &&
           inbox->bytes + inbox->flow.last_body_size > inbox->options->memory_budget_bytes;
}

bool rmqr_flow_step(rmqr_inbox *inbox) {
    rmqr_core *core = inbox->core;
    rmqr_flow *flow = &inbox->flow;
    bool shared = core->inboxes->next != NULL;
    if (!is_out_of_room(inbox)) {
        /* Many short pauses hold up the other queues as much as a long one. But if the handlers
         * keep up, there is nothing to give back, and a close only duplicates what has started. */
        if (!shared || core->now_ms - flow->full_at_ms > MOST_SHARED_PAUSE_MS ||
            rmqr_list_empty(&inbox->waiting))
            flow->paused_at_ms = RMQR_NEVER;
        return false;
    }
    flow->full_at_ms = core->now_ms;
    flow->paused_at_ms = rmqr_min(flow->paused_at_ms, core->now_ms);
    flow->body_size = rmqr_max(flow->body_size, flow->last_body_size);
    flow->arrived = flow->arrived_bytes = 0;
    /* A program's own loop waits for its runs to make room, which an ordered retry never does. */
    bool ordered = rmqr_is_ordered(inbox->options);
    if ((core->own_loop && !ordered) ||
        !rmqr_due(core, flow->paused_at_ms + (shared ? MOST_SHARED_PAUSE_MS : MOST_PAUSE_MS)))
        return true;
    if (ordered || !rmqr_inbox_may_give_back(inbox))
        return false; /* so the budget has to give */
    /* What is on its way is thrown away as it comes, and the next consumer takes fewer. */
    flow->paused_at_ms = RMQR_NEVER;
    rmqr_report(
        inbox->context, RMQR_EVENT_WARNING,
        "large messages have filled the memory budget of queue '%s', so those that have not "
        "started go back to it",
        inbox->options->queue);
    rmqr_channel_close(&inbox->channel);
    return false;
}
