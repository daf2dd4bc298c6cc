#include "core/order.h"

#include "base/text.h"
#include "core/report.h"
#include "message/record.h"
#include "message/wire.h"

#include <inttypes.h>
#include <stdio.h>

#define WARN_OF_CROWD_MS 600000

/* A handler that is this far past its timeout is not expected back. */
#define LATE_PATIENCE_MS 30000

enum { DIGITS_SIZE = 24, SHOWN_KEY_SIZE = 80 };

/* Producers in different languages write one number with different types, or as text. */
static amqp_bytes_t key_in(const amqp_field_value_t *field, char digits[DIGITS_SIZE]) {
    amqp_bytes_t text = amqp_empty_bytes;
    int64_t number = 0;
    if (rmqr_field_text(field, &text) || !rmqr_field_whole(field, &number))
        return text;
    (void)snprintf(digits, DIGITS_SIZE, "%" PRId64, number);
    return amqp_cstring_bytes(digits);
}

static amqp_bytes_t key_of(const rmqr_message *message, char digits[DIGITS_SIZE]) {
    const rmqr_order *order = &message->context->config.options.order;
    const amqp_basic_properties_t *properties = &message->content->properties;
    switch (order->by) {
    case RMQR_KEY_FROM_HEADER:
        return key_in(rmqr_message_header(message, order->header), digits);
    case RMQR_KEY_FROM_ROUTING_KEY:
        return rmqr_message_routing_key(message);
    case RMQR_KEY_FROM_CORRELATION_ID:
        return properties->_flags & AMQP_BASIC_CORRELATION_ID_FLAG ? properties->correlation_id
                                                                   : amqp_empty_bytes;
    default:
        return order->callback(message, order->context);
    }
}

void rmqr_order_admit(rmqr_inbox *inbox, rmqr_message *message) {
    if (!rmqr_is_ordered(inbox->options))
        return;
    char digits[DIGITS_SIZE];
    amqp_bytes_t key = key_of(message, digits);
    size_t length = key.bytes ? key.len : 0;
    rmqr_turn_init(&message->turn, rmqr_hash(key.bytes, length));
    if (length == 0 && !inbox->order.warned_of_no_key) {
        inbox->order.warned_of_no_key = true;
        rmqr_report(inbox->context, RMQR_EVENT_WARNING,
                    "a message of queue '%s' has no key for %s, or one that is neither text nor a "
                    "whole number; all such messages share one key, and run one at a time",
                    inbox->options->queue, RMQR_OPTION(inbox->options, "order_by"));
    }
    const amqp_basic_properties_t *properties = &message->content->properties;
    if (inbox->traits.prioritized && properties->_flags & AMQP_BASIC_PRIORITY_FLAG &&
        properties->priority > RMQR_NORMAL_PRIORITY && !inbox->order.warned_of_priority) {
        inbox->order.warned_of_priority = true;
        rmqr_report(inbox->context, RMQR_EVENT_WARNING,
                    "a message of queue '%s' has priority %d, so the broker may have let it "
                    "overtake others of its key; publish to an ordered queue with no priority",
                    inbox->options->queue, properties->priority);
    }
}

/* It has been at the head before, so it is older than those that are still there. */
static void bring_back(rmqr_message *message) {
    message->turn.aside = false;
    rmqr_list_remove(&message->node);
    rmqr_list_append(message->inbox->waiting.next, &message->node);
}

void rmqr_order_leave(rmqr_message *message) {
    rmqr_turn *next = rmqr_keys_leave(&message->inbox->keys, &message->turn);
    if (next && next->aside)
        bring_back(RMQR_ITEM(next, rmqr_message, turn));
}

void rmqr_order_update(rmqr_message *message) {
    if (!message->turn.ordered)
        return;
    bool may_run = message->stage != RMQR_STAGE_SAFE && message->channel;
    if (may_run || message->stage == RMQR_STAGE_RUNNING)
        rmqr_keys_join(&message->inbox->keys, &message->turn);
    else
        rmqr_order_leave(message);
}

static void rest(rmqr_list *resting, rmqr_message *message) {
    rmqr_list *earlier = resting->prev;
    while (earlier != resting && rmqr_message_at(earlier)->turn.due_ms > message->turn.due_ms)
        earlier = earlier->prev;
    rmqr_list_append(earlier->next, &message->node);
}

void rmqr_order_set_aside(rmqr_inbox *inbox) {
    RMQR_EACH(node, &inbox->waiting) {
        rmqr_message *message = rmqr_message_at(node);
        rmqr_hold hold = rmqr_keys_ask(&message->turn, inbox->core->now_ms);
        if (hold.reason == RMQR_GO)
            return;
        rmqr_list_remove(node);
        message->turn.aside = hold.until_ms == RMQR_NEVER;
        if (message->turn.aside)
            rmqr_list_append(&inbox->order.behind, node);
        else
            rest(&inbox->order.resting, message);
    }
}

rmqr_hold rmqr_order_ask(const rmqr_inbox *inbox) {
    const rmqr_list *resting = &inbox->order.resting;
    rmqr_hold hold = rmqr_go();
    RMQR_EACH(node, &inbox->order.late) {
        int64_t until_ms = rmqr_message_at(node)->deadline_ms + LATE_PATIENCE_MS;
        if (!rmqr_keys_next(&inbox->keys, &rmqr_message_at(node)->turn))
            continue;
        if (inbox->core->now_ms >= until_ms)
            return (rmqr_hold){RMQR_HOLD_KEY_HUNG, RMQR_NEVER};
        rmqr_hold_add(&hold, (rmqr_hold){RMQR_HOLD_KEY, until_ms});
    }
    if (!rmqr_list_empty(resting))
        rmqr_hold_add(&hold,
                      (rmqr_hold){RMQR_HOLD_KEY, rmqr_message_at(resting->next)->turn.due_ms});
    return hold;
}

/* The newest of those that wait is likely to be of the key that has the most. */
static void warn_of_crowd(rmqr_inbox *inbox) {
    int prefetch = inbox->subscription.prefetch;
    if (prefetch == 0 || 4 * inbox->keys.behind < 3 * prefetch ||
        !rmqr_list_empty(&inbox->waiting) || rmqr_list_empty(&inbox->order.behind) ||
        rmqr_capacity_ask(&inbox->capacity).reason != RMQR_GO ||
        (inbox->options->threads == 1 && rmqr_list_empty(&inbox->keys.failed)) ||
        inbox->core->now_ms < inbox->order.warn_of_crowd_at_ms)
        return;
    inbox->order.warn_of_crowd_at_ms = inbox->core->now_ms + WARN_OF_CROWD_MS;
    char digits[DIGITS_SIZE];
    char key[SHOWN_KEY_SIZE];
    amqp_bytes_t newest = key_of(rmqr_message_at(inbox->order.behind.prev), digits);
    rmqr_text_line(key, sizeof key, newest.bytes ? newest : amqp_empty_bytes);
    rmqr_report(inbox->context, RMQR_EVENT_WARNING,
                "messages that wait for their key, such as '%s', fill the prefetch of queue '%s' "
                "(%d of %d), so other keys wait in the broker; %s sets how far those can run ahead",
                key, inbox->options->queue, inbox->keys.behind, prefetch,
                RMQR_OPTION(inbox->options, "prefetch"));
}

void rmqr_order_step(rmqr_inbox *inbox) {
    if (!rmqr_is_ordered(inbox->options))
        return;
    rmqr_order_set_aside(inbox);
    RMQR_EACH(node, &inbox->order.resting) {
        if (!rmqr_due(inbox->core, rmqr_message_at(node)->turn.due_ms))
            break;
        bring_back(rmqr_message_at(node));
    }
    int64_t since_ms = 0;
    inbox->context->counters[RMQR_COUNT_KEYS_HELD] =
        (uint64_t)rmqr_keys_count_held(&inbox->keys, &since_ms);
    inbox->context->key_held_since_ms = since_ms;
    warn_of_crowd(inbox);
}
