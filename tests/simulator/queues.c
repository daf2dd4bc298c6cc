/* The model broker's queues: their order, their TTLs and their delivery limits. */
#include "simulator/broker.h"

#include "base/text.h"
#include "simulator/ledger.h"

static item *item_at(rmqr_list *node) { return RMQR_ITEM(node, item, node); }

void queues_declare(service *owner) {
    size_t count = owner->config.queue_count;
    owner->queues = allocate((count + 1) * sizeof *owner->queues);
    for (size_t i = 0; i <= count; i++) {
        queue *made = &owner->queues[i];
        *made = (queue){.name = i < count ? owner->config.queues[i] : "follow-ups",
                        .service = owner,
                        .index = i};
        rmqr_list_init(&made->ready);
        rmqr_list_init(&made->consumers);
    }
}

queue *queue_named(service *owner, amqp_bytes_t name) {
    queue *found = owner->queues;
    while (found != follow_up_queue(owner) &&
           !rmqr_bytes_equal(name, amqp_cstring_bytes(found->name)))
        found++;
    return found;
}

static void enqueue(queue *target, item *added) {
    static uint64_t places;
    added->queue = target;
    added->place = ++places;
    rmqr_list_append(&target->ready, &added->node);
    broker_dispatch(target);
}

static void expire(void *argument) {
    item *expired = argument;
    if (world.now_ms < world.down_until_ms) {
        after(world.down_until_ms - world.now_ms, expire, expired);
        return;
    }
    expired->content->properties._flags &= ~(amqp_flags_t)AMQP_BASIC_EXPIRATION_FLAG;
    enqueue(&expired->queue->service->queues[RMQR_MAIN_QUEUE], expired);
}

static int64_t delay_of(const queue *lane, const amqp_basic_properties_t *properties) {
    int64_t ttl_ms = rmqr_ttl_of(&lane->service->config, lane->index);
    return properties->_flags & AMQP_BASIC_EXPIRATION_FLAG
               ? rmqr_min(ttl_ms, number_in(properties->expiration))
               : ttl_ms;
}

void queue_store(queue *target, rmqr_content *content) {
    if (target == follow_up_queue(target->service)) {
        ledger_follow_up(content);
        return;
    }
    if (target->index == RMQR_DLQ) {
        ledger_dead_letter(content);
        return;
    }
    item *added = allocate(sizeof *added);
    *added = (item){.queue = target, .content = content};
    ledger_stored(target, content);
    if (target->index == RMQR_MAIN_QUEUE && order_of(content)->earlier_deliveries > 0) {
        added->returns = order_of(content)->earlier_deliveries;
        ledger_redelivered(added, false);
    }
    if (!rmqr_is_lane(&target->service->config, target->index)) {
        enqueue(target, added);
    } else if (world.now_ms < target->misconfigured_until_ms) {
        ledger_removed(content, "dropped by a retry queue with wrong arguments");
    } else {
        /* Only the head of a queue expires. */
        target->last_expiry_ms =
            rmqr_max(target->last_expiry_ms, world.now_ms + delay_of(target, &content->properties));
        after(target->last_expiry_ms - world.now_ms, expire, added);
    }
}

/* A quorum queue keeps returned messages in the order of their return, ahead of all others. */
static bool stays_ahead(const item *ready, const item *returned) {
    return returned->queue->service->traits.quorum ? ready->redelivered
                                                   : ready->place < returned->place;
}

void queue_take_back(item *returned) {
    queue *home = returned->queue;
    const rmqr_queue_traits *traits = &home->service->traits;
    bool is_main = home->index == RMQR_MAIN_QUEUE;
    ledger_redelivered(returned, true);
    returned->returns += traits->quorum || !is_main;
    if (!is_main) {
        ledger_interrupted_alone(returned->content);
    } else if (traits->delivery_limit >= 0 && returned->returns > traits->delivery_limit) {
        ledger_reached_limit(returned->content);
        return;
    }
    rmqr_list *next = home->ready.next;
    while (next != &home->ready && stays_ahead(item_at(next), returned))
        next = next->next;
    rmqr_list_append(next, &returned->node);
}

item *queue_pop(queue *source) {
    rmqr_list *node = rmqr_list_pop(&source->ready);
    return node ? item_at(node) : NULL;
}

void queue_drop_all(queue *deleted) {
    for (const item *dropped; (dropped = queue_pop(deleted));)
        ledger_removed(dropped->content, "deleted with its queue");
}

bool queue_remove_undeliverable(queue *source) {
    bool found = false;
    RMQR_EACH(node, &source->ready) {
        if (order_of(item_at(node)->content)->nature == UNDELIVERABLE) {
            rmqr_list_remove(node);
            ledger_removed(item_at(node)->content, "removed by an operator");
            found = true;
        }
    }
    return found;
}
