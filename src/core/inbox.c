/*
 * When a channel closes, the broker delivers its messages again. One that had started stays here as
 * an orphan, and takes the tag of its own redelivery, so that it need not run twice. If that is an
 * identical twin instead, nothing is lost: no ack was ever sent for the orphan, so its own message
 * is still to come, and there is one result for each ack.
 */
#include "core/inbox.h"

#include "base/text.h"
#include "core/order.h"
#include "message/fingerprint.h"

/* By then its redelivery has gone to another worker. */
#define ORPHAN_PATIENCE_MS 60000

static void move(rmqr_message *message, rmqr_stage stage, rmqr_list *list) {
    rmqr_list_remove(&message->node);
    message->stage = stage;
    if (list)
        rmqr_list_append(list, &message->node);
    message->turn.aside = false;
    rmqr_order_update(message);
}

void rmqr_inbox_mark_safe(rmqr_message *message) {
    move(message, RMQR_STAGE_SAFE, message->channel ? &message->channel->safe : NULL);
}

void rmqr_inbox_wait(rmqr_message *message) {
    move(message, RMQR_STAGE_WAITING, &message->inbox->waiting);
}

void rmqr_inbox_copy(rmqr_message *message) {
    move(message, RMQR_STAGE_NEEDS_COPY, &message->inbox->needs_copy);
}

void rmqr_inbox_forget(rmqr_message *message) {
    rmqr_inbox *inbox = message->inbox;
    inbox->bytes -= (int64_t)message->content->body.len;
    rmqr_order_leave(message);
    rmqr_list_remove(&message->unacked);
    if (message->stage == RMQR_STAGE_COPYING) {
        inbox->copies.count--;
        message->abandoned = true;
        return;
    }
    rmqr_list_remove(&message->node);
    if (inbox->core->recycle)
        inbox->core->recycle(inbox->core, message);
    else
        rmqr_message_destroy(message);
}

static bool has_started(const rmqr_message *message) {
    if (message->retried_in_place)
        return true;
    return message->stage != RMQR_STAGE_WAITING &&
           (message->stage != RMQR_STAGE_NEEDS_COPY || message->finished);
}

/* Puts a message in the list of its stage, or in none while it has to wait for a channel. */
static void relist(rmqr_message *message) {
    bool may_run = message->channel || message->rescued;
    if (message->stage == RMQR_STAGE_SAFE)
        rmqr_inbox_mark_safe(message);
    else if (message->stage == RMQR_STAGE_WAITING && may_run == rmqr_list_empty(&message->node))
        move(message, RMQR_STAGE_WAITING, may_run ? &message->inbox->waiting : NULL);
    else
        rmqr_order_update(message);
}

void rmqr_inbox_retry(rmqr_message *message) {
    rmqr_message_prepare_retry(message);
    message->turn.due_ms = message->inbox->core->now_ms + message->plan.record.delay_ms;
    /* At the front, since it is older than those that wait, and they may be waiting for it. */
    move(message, RMQR_STAGE_WAITING, message->channel ? message->inbox->waiting.next : NULL);
    rmqr_order_set_aside(message->inbox);
}

void rmqr_inbox_orphan(rmqr_message *message) {
    rmqr_quarantine_release(&message->inbox->quarantine, &message->suspicion.share);
    bool may_be_rescued = message->inbox->subscription.cancelled && !message->turn.ordered;
    if (!has_started(message) && !may_be_rescued) {
        rmqr_inbox_forget(message);
        return;
    }
    rmqr_list_remove(&message->unacked);
    rmqr_list_append(&message->inbox->orphans, &message->unacked);
    message->channel = NULL;
    message->fingerprint = rmqr_fingerprint(message->content);
    relist(message);
}

void rmqr_inbox_rescue_orphans(rmqr_inbox *inbox) {
    inbox->subscription.cancelled = false;
    /* Its node may only have been down, and then a standby would run the same keys. */
    if (rmqr_is_ordered(inbox->options))
        return;
    RMQR_EACH(node, &inbox->orphans) {
        rmqr_unacked_at(node)->rescued = true;
        relist(rmqr_unacked_at(node));
    }
}

/* Earlier messages of its key may be running again, and then its own success must come last. */
static bool must_run_again(const rmqr_message *orphan) {
    return orphan->turn.ordered &&
           (orphan->stage == RMQR_STAGE_RUNNING || orphan->result == RMQR_SUCCEEDED);
}

static rmqr_message *orphan_like(const rmqr_inbox *inbox, const rmqr_content *content) {
    if (rmqr_list_empty(&inbox->orphans))
        return NULL;
    uint64_t fingerprint = rmqr_fingerprint(content);
    RMQR_EACH(node, &inbox->orphans) {
        const rmqr_content *known = rmqr_unacked_at(node)->content;
        if (rmqr_unacked_at(node)->fingerprint == fingerprint &&
            !must_run_again(rmqr_unacked_at(node)) &&
            rmqr_bytes_equal(known->body, content->body) &&
            rmqr_bytes_equal(known->exchange, content->exchange) &&
            rmqr_bytes_equal(known->routing_key, content->routing_key))
            return rmqr_unacked_at(node);
    }
    return NULL;
}

static void enrol(rmqr_message *message, rmqr_channel *channel, uint64_t tag, uint32_t consumer) {
    message->channel = channel;
    message->tag = tag;
    message->consumer = consumer;
    rmqr_list_remove(&message->unacked);
    rmqr_list_append(&channel->unacked, &message->unacked);
    channel->shared |= tag != channel->last_tag + 1;
    channel->last_tag = tag;
}

bool rmqr_inbox_take(rmqr_channel *channel, rmqr_message *message, uint64_t tag,
                     uint32_t consumer) {
    rmqr_inbox *inbox = channel->inbox;
    /* An orphan that waits in place could use up its deliveries, so the quarantine must see it. */
    bool near_limit =
        message->turn.ordered && rmqr_quarantine_is_near_limit(&inbox->quarantine, &inbox->traits,
                                                               message->suspicion.deliveries);
    rmqr_message *orphan =
        message->suspicion.redelivered && !near_limit ? orphan_like(inbox, message->content) : NULL;
    if (orphan) {
        rmqr_message_destroy(message);
        enrol(orphan, channel, tag, consumer);
        orphan->rescued = false;
        relist(orphan);
        return false;
    }
    message->inbox = inbox;
    inbox->bytes += (int64_t)message->content->body.len;
    enrol(message, channel, tag, consumer);
    return true;
}

/* A close deletes an auto-delete queue, and costs each message one of a limited number of
 * deliveries. */
bool rmqr_inbox_may_give_back(const rmqr_inbox *inbox) {
    int64_t limit = rmqr_likely_delivery_limit(inbox);
    RMQR_EACH(node, &inbox->channel.unacked) {
        if (limit >= 0 && rmqr_message_deliveries(rmqr_unacked_at(node)) >= limit / 2)
            return false;
    }
    return !inbox->traits.auto_delete;
}

static void start_copies(rmqr_inbox *inbox) {
    RMQR_EACH(node, &inbox->needs_copy) {
        rmqr_message *message = rmqr_message_at(node);
        /* An orphan's copy would be a duplicate, unless its redelivery comes here. */
        if (!message->channel && !message->rescued)
            continue;
        if (!rmqr_message_begin_copying(message)) {
            rmqr_due(inbox->core, inbox->core->now_ms + RMQR_OUT_OF_MEMORY_PAUSE_MS);
            return;
        }
        rmqr_list_remove(node);
        if (inbox->copies.count++ == 0)
            inbox->copies.since_ms = inbox->core->now_ms;
        inbox->core->driver->act(
            inbox->core, &(rmqr_action){.kind = RMQR_DO_COPY, .inbox = inbox, .message = message});
    }
}

static void forget_orphans(rmqr_inbox *inbox) {
    const rmqr_subscription *subscription = &inbox->subscription;
    /* After a cancel they may be all that is left of a deleted queue. */
    if (rmqr_list_empty(&inbox->orphans) || subscription->cancelled)
        return;
    bool late = subscription->confirmed &&
                rmqr_due(inbox->core, subscription->confirmed_at_ms + ORPHAN_PATIENCE_MS);
    RMQR_EACH(node, &inbox->orphans) {
        if (!late && inbox->bytes <= inbox->options->memory_budget_bytes / 2)
            return;
        rmqr_message *orphan = rmqr_unacked_at(node);
        if (orphan->rescued ? orphan->stage == RMQR_STAGE_SAFE
                            : orphan->stage != RMQR_STAGE_RUNNING)
            rmqr_inbox_forget(orphan);
    }
}

void rmqr_inbox_step(rmqr_inbox *inbox) {
    start_copies(inbox);
    forget_orphans(inbox);
}
