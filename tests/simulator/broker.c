/* The model broker's channels, consumers, deliveries and acks. */
#include "simulator/broker.h"

#include "simulator/ledger.h"

#include <inttypes.h>

typedef struct {
    rmqr_list node;
    item *item; /* NULL once the queue has taken it back */
    channel *channel;
    consumer *consumer; /* NULL for basic.get */
    uint64_t tag;       /* 0 on its way from the queue to the channel */
} delivery;

static delivery *delivery_at(rmqr_list *node) { return RMQR_ITEM(node, delivery, node); }
static consumer *consumer_at(rmqr_list *node) { return RMQR_ITEM(node, consumer, node); }

static void answer(channel *on, frame sent) {
    sent.channel = on->number;
    network_send(&on->connection->down, sent);
}

static void dispatch_all(void) {
    for (int i = 0; i < world.service_count; i++)
        broker_dispatch(world.services[i]->queues);
}

static item *settle(delivery *sent) {
    item *settled = sent->item;
    if (settled && sent->consumer)
        sent->consumer->held--;
    sent->item = NULL;
    return settled;
}

static void take_back(delivery *sent) {
    if (sent->item)
        queue_take_back(settle(sent));
}

/*
 * No worker can keep a message from being published at the very moment of its cancel. A program
 * with its own loop does not even wait for those that are on their way.
 */
static void note_caught(const item *caught, bool needs_copy) {
    if (!caught)
        return;
    const service *owner = caught->queue->service;
    order *one = order_of(caught->content);
    one->caught++;
    one->worn |= needs_copy || caught->returns > 0 || owner->traits.delivery_limit == 2;
    /* It comes back under suspicion, and where handlers overlap, others pass it as it waits. */
    world.may_fall_behind += one->worn || owner->keeps || owner->config.options.threads > 1;
}

/* Nor can a single active consumer keep a delivery from crossing its close. */
static void note_caught_at_close(const channel *on, uint64_t last_tag_read) {
    RMQR_EACH(node, &on->unacked) {
        const item *caught = delivery_at(node)->item;
        if (caught && caught->queue->service->traits.single_active &&
            delivery_at(node)->tag > last_tag_read)
            note_caught(caught, caught->queue->forbids_marks);
    }
}

/* All of the channel's if `tag` is 0. */
static void remove_consumers(channel *on, uint32_t tag) {
    for (int i = 0; i < world.service_count; i++)
        RMQR_EACH(node, &world.services[i]->queues->consumers) {
            if (consumer_at(node)->channel == on && (!tag || consumer_at(node)->tag == tag)) {
                consumer_at(node)->channel = NULL;
                rmqr_list_remove(node);
            }
        }
}

/* RabbitMQ 3.10 stalls such a classic queue, and the others reorder it. */
static void forbid_replacing(const channel *on, uint32_t cancelled) {
    const service *owner = world.services[on->number - 1];
    const rmqr_list *consumers = &owner->queues->consumers;
    if (!owner->traits.single_active || rmqr_list_empty(consumers))
        return;
    const consumer *active = consumer_at(consumers->next);
    if (active->channel != on || active->tag != cancelled || active->timed_out)
        return;
    RMQR_EACH(node, consumers) {
        require(consumer_at(node) == active || consumer_at(node)->channel != on,
                "the single active consumer of '%s' was replaced", owner->queues->name);
    }
}

static void cancel(channel *on, uint32_t tag) {
    forbid_replacing(on, tag);
    remove_consumers(on, tag);
    const service *owner = world.services[on->number - 1];
    if (owner->traits.auto_delete && rmqr_list_empty(&owner->queues->consumers))
        queue_drop_all(owner->queues);
    RMQR_EACH(node, &on->unacked) {
        if (!delivery_at(node)->tag && !delivery_at(node)->consumer->channel) {
            rmqr_list_remove(node);
            note_caught(delivery_at(node)->item, false);
            take_back(delivery_at(node));
        }
    }
}

static void end_channel(channel *ended) {
    remove_consumers(ended, 0);
    for (rmqr_list *node; (node = rmqr_list_pop(&ended->unacked));) {
        if (!delivery_at(node)->tag)
            note_caught(delivery_at(node)->item, false);
        take_back(delivery_at(node));
    }
    while (!rmqr_list_empty(&ended->unconfirmed))
        rmqr_list_pop(&ended->unconfirmed);
    ended->last_tag = ended->foreign_tag = 0;
    ended->state = IS_CLOSED;
}

static void refuse(channel *on, rmqr_status status) {
    end_channel(on);
    on->state = IS_CLOSING;
    answer(on, (frame){CLOSE, .number = (int)status});
}

static void cancel_consumer(consumer *late) {
    RMQR_EACH(node, &late->channel->unacked) {
        if (delivery_at(node)->consumer == late)
            take_back(delivery_at(node));
    }
    late->timed_out = true;
    answer(late->channel, (frame){CANCELLED, .consumer = late->tag});
}

static void time_out(void *argument) {
    delivery *sent = argument;
    if (!sent->item)
        return;
    world.timeouts++;
    trace("order %d passes the consumer timeout", order_of(sent->item->content)->id);
    if (world.timeout_cancels && sent->consumer && sent->consumer->channel)
        cancel_consumer(sent->consumer);
    else
        refuse(sent->channel, RMQR_E_CONFLICT);
    dispatch_all();
}

static void reach_channel(void *argument) {
    delivery *sent = argument;
    connection *over = sent->channel->connection;
    if (!sent->item)
        return;
    if (world.shares_channel && sent->consumer && !sent->channel->foreign_tag && one_in(8))
        sent->channel->foreign_tag = ++sent->channel->last_tag;
    sent->tag = ++sent->channel->last_tag;
    if (order_of(sent->item->content)->nature == UNDELIVERABLE && !over->up.broken) {
        trace("order %d breaks the connection", order_of(sent->item->content)->id);
        over->broken_by_message_on = sent->channel->number;
        network_cut(over, between(0, world.latency_ms), 0);
    }
    answer(sent->channel,
           (frame){DELIVER, .tag = sent->tag, .consumer = sent->consumer ? sent->consumer->tag : 0,
                   .number = sent->item->returns, .redelivered = sent->item->redelivered,
                   .queue = sent->item->queue, .content = sent->item->content});
    if (world.consumer_timeout_ms)
        after(world.consumer_timeout_ms, time_out, sent);
}

static void deliver(item *next, channel *on, consumer *to) {
    delivery *sent = allocate(sizeof *sent);
    *sent = (delivery){.item = next, .channel = on, .consumer = to};
    rmqr_list_append(&on->unacked, &sent->node);
    ledger_delivered(next, on->connection->process);
    if (to && next->queue->service->traits.quorum)
        after(2, reach_channel, sent);
    else
        reach_channel(sent);
}

static consumer *next_consumer(queue *source) {
    bool single = source->service->traits.single_active;
    RMQR_EACH(node, &source->consumers) {
        consumer *next = consumer_at(node);
        if (!next->timed_out && next->held < next->prefetch) {
            if (!single) {
                rmqr_list_remove(node);
                rmqr_list_append(&source->consumers, node);
            }
            return next;
        }
        if (single)
            break;
    }
    return NULL;
}

void broker_dispatch(queue *source) {
    for (consumer *to; !rmqr_list_empty(&source->ready) && (to = next_consumer(source));) {
        if (++to->held == world.most_held && !to->channel->connection->up.broken) {
            world.closed_for_holding++;
            network_cut(to->channel->connection, world.latency_ms, 0);
        }
        deliver(queue_pop(source), to->channel, to);
    }
}

static void consume(channel *on, const frame *request) {
    queue *source = request->queue;
    if (world.now_ms < source->down_until_ms) {
        refuse(on, RMQR_E_NOT_FOUND);
        return;
    }
    consumer *added = allocate(sizeof *added);
    *added = (consumer){.channel = on, .tag = request->consumer, .prefetch = request->number};
    require(added->prefetch > 0 && added->prefetch <= UINT16_MAX, "a prefetch of %d",
            added->prefetch);
    rmqr_list_append(&source->consumers, &added->node);
    int count = 0;
    RMQR_EACH(node, &source->consumers) { count += consumer_at(node)->channel == on; }
    world.most_consumers = (int)rmqr_max(world.most_consumers, count);
    /* A program with its own loop reads this reply itself. */
    if (!world.own_loop_prefetch)
        answer(on, (frame){.kind = REPLY});
}

static void ack(channel *on, const frame *request) {
    bool known = false;
    require(!request->multiple || !on->foreign_tag || request->tag < on->foreign_tag,
            "a message of the program's other consumer is lost: a cumulative ack covered it");
    RMQR_EACH(node, &on->unacked) {
        delivery *sent = delivery_at(node);
        if (sent->tag > request->tag)
            break;
        if (!sent->tag || (sent->tag < request->tag && !request->multiple))
            continue;
        known = sent->tag == request->tag;
        rmqr_list_remove(node);
        if (sent->item)
            ledger_acked(settle(sent));
        else
            world.late_acks++;
    }
    require(known, "tag %" PRIu64 " was acked twice, or never delivered", request->tag);
}

static void read_suspects(channel *on, const frame *request) {
    if (request->queue->missing && rmqr_list_empty(&request->queue->ready)) {
        refuse(on, RMQR_E_NOT_FOUND);
        return;
    }
    int count = 0;
    RMQR_EACH(node, &request->queue->ready) { count++; }
    if (request->kind == GET && count > 0)
        deliver(queue_pop(request->queue), on, NULL);
    answer(on, (frame){REPLY, .number = request->kind == COUNT ? count : 0});
}

static void keep_mark(channel *on, const frame *request) {
    bool *exists = &request->queue->marks[request->number];
    if (request->kind != FIND_MARK && request->queue->forbids_marks) {
        refuse(on, RMQR_E_ACCESS);
        return;
    }
    if (request->kind != FIND_MARK)
        *exists = request->kind == SET_MARK;
    if (request->kind == FIND_MARK && !*exists)
        refuse(on, RMQR_E_NOT_FOUND);
    else
        answer(on, (frame){.kind = REPLY});
}

static void serve(channel *on, const frame *request) {
    if (on->state == IS_CLOSING) {
        world.late_acks += request->kind == ACK;
        if (request->kind == CLOSE)
            answer(on, (frame){.kind = CLOSE_OK});
        on->state = request->kind == CLOSE_OK ? IS_CLOSED : IS_CLOSING;
        return;
    }
    if (!require((on->state == IS_CLOSED) == (request->kind == OPEN),
                 "channel %d was used while closed, or opened twice", on->number))
        return;
    switch (request->kind) {
    case CONSUME:
        consume(on, request);
        break;
    case ACK:
        ack(on, request);
        break;
    case COUNT:
    case GET:
        read_suspects(on, request);
        break;
    case FIND_MARK:
    case SET_MARK:
    case CLEAR_MARK:
        keep_mark(on, request);
        break;
    case PUBLISH:
        if (request->content->exchange.len > 0) /* the only one that exists is the default */
            refuse(on, RMQR_E_NOT_FOUND);
        else
            broker_publish(on, request);
        break;
    case CLOSE:
        note_caught_at_close(on, request->tag);
        end_channel(on);
        answer(on, (frame){.kind = CLOSE_OK});
        break;
    default:
        if (request->kind == CANCEL)
            cancel(on, request->consumer);
        on->state = IS_OPEN;
        if (request->kind == SYNC && world.loses_a_reply)
            world.loses_a_reply = false;
        else
            answer(on, (frame){.kind = REPLY});
    }
}

void broker_read(connection *from) {
    while (!from->blocked && !rmqr_list_empty(&from->up.arrived)) {
        if (world.now_ms < world.alarm_until_ms &&
            RMQR_ITEM(from->up.arrived.next, frame, node)->kind == PUBLISH) {
            broker_block(from);
            return;
        }
        const frame *request = network_read(&from->up);
        serve(&from->channels[request->channel], request);
        dispatch_all();
    }
}

void broker_drop(void *ended) {
    connection *dropped = ended;
    dropped->up.broken = dropped->down.broken = true;
    if (dropped->blocked) {
        dropped->abandoned = true;
        return;
    }
    rmqr_list_remove(&dropped->node);
    for (int i = 0; i <= MOST_SERVICES; i++)
        end_channel(&dropped->channels[i]);
    dispatch_all();
}

bool broker_holds_unstarted(const channel *on) {
    RMQR_EACH(node, &on->unacked) {
        if (delivery_at(node)->item && !ledger_has_run(delivery_at(node)->item))
            return true;
    }
    return false;
}

bool broker_is_delivering(const channel *on) {
    RMQR_EACH(node, &on->unacked) {
        if (delivery_at(node)->item && !delivery_at(node)->tag)
            return true;
    }
    return false;
}

void broker_kill(int64_t down_ms) {
    trace("the broker is killed");
    world.down_until_ms = rmqr_max(world.down_until_ms, world.now_ms + down_ms);
    for (int i = 0; i < world.service_count; i++)
        RMQR_EACH(node, &world.services[i]->queues->consumers) {
            consumer_at(node)->timed_out = true;
        }
    RMQR_EACH(node, &world.connections) {
        RMQR_ITEM(node, connection, node)->blocked = false;
        network_cut(RMQR_ITEM(node, connection, node), between(0, 5), 0);
    }
    /* A classic queue does not know which of its messages it had delivered. */
    for (int i = 0; i < world.service_count; i++)
        RMQR_EACH(node, &world.services[i]->queues->ready) {
            if (!world.services[i]->traits.quorum)
                ledger_redelivered(RMQR_ITEM(node, item, node), false);
        }
}

void broker_delete(queue *main_queue, int64_t missing_ms) {
    broker_take_down(main_queue, missing_ms);
    trace("'%s' is deleted", main_queue->name);
    RMQR_EACH(node, &main_queue->ready) {
        order_of(RMQR_ITEM(node, item, node)->content)->deleted = true;
    }
    queue_drop_all(main_queue);
}

void broker_take_down(queue *main_queue, int64_t down_ms) {
    trace("the node of '%s' goes down", main_queue->name);
    main_queue->down_until_ms = world.now_ms + down_ms;
    for (rmqr_list *node; (node = rmqr_list_pop(&main_queue->consumers));)
        cancel_consumer(consumer_at(node));
}
