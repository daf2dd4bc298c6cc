/* The model broker's side of publishing: returns, confirms, nacks and alarms. */
#include "simulator/broker.h"

#include "simulator/ledger.h"

typedef struct {
    rmqr_list node;
    channel *channel;
    frame published;
    enum { WRITING, TO_ACK, TO_NACK } state;
} publication;

static publication *publication_at(rmqr_list *node) { return RMQR_ITEM(node, publication, node); }

/* A run at the front is answered with one frame, and those that have overtaken others singly. */
static void send_confirms(void *argument) {
    channel *on = argument;
    bool at_front = true;
    bool multiple = false;
    RMQR_EACH(node, &on->unconfirmed) {
        const publication *done = publication_at(node);
        at_front &= done->state != WRITING;
        if (done->state == WRITING)
            continue;
        bool covered = at_front && node->next != &on->unconfirmed &&
                       publication_at(node->next)->state == done->state;
        rmqr_list_remove(node);
        if (!covered)
            network_send(&on->connection->down,
                         (frame){done->state == TO_ACK ? CONFIRM : NACK, on->number,
                                 done->published.tag, .multiple = multiple});
        multiple = covered;
    }
}

static void finish_writing(void *argument) {
    publication *written = argument;
    queue *target = written->published.queue;
    /* If its channel has ended, it may have arrived, or not. */
    if (rmqr_list_empty(&written->node) && one_in(2))
        return;
    written->state = world.now_ms < target->full_until_ms ? TO_NACK : TO_ACK;
    world.fanned_out += target->behind_fanout;
    if (written->state == TO_ACK)
        queue_store(target, written->published.content);
    after(between(0, 2), send_confirms, written->channel);
}

static void end_alarm(void *argument) {
    connection *blocked = argument;
    if (!blocked->blocked)
        return;
    if (world.now_ms < world.alarm_until_ms) {
        after(world.alarm_until_ms - world.now_ms, end_alarm, blocked);
        return;
    }
    blocked->blocked = false;
    network_send(&blocked->down, (frame){.kind = UNBLOCKED});
    broker_read(blocked);
    if (blocked->abandoned)
        broker_drop(blocked);
}

void broker_block(connection *publisher) {
    publisher->blocked = true;
    network_send(&publisher->down, (frame){.kind = BLOCKED});
    after(0, end_alarm, publisher);
}

/*
 * A binding that comes and goes between identical copies makes the worker send them all again. Each
 * such change is a fault that can double a message, so a run has few of them.
 */
static bool is_unbound(queue *target) {
    return world.now_ms < target->unbound_until_ms && (one_in(2) || ++target->slips > MOST_SLIPS);
}

void broker_publish(channel *on, const frame *published) {
    queue *target = published->queue;
    publication *added = allocate(sizeof *added);
    *added = (publication){.channel = on, .published = *published};
    added->published.tag = ++on->last_tag;
    rmqr_list_append(&on->unconfirmed, &added->node);
    bool follow_up = target == follow_up_queue(target->service);
    if (target->missing || is_unbound(target) ||
        (follow_up && order_of(published->content)->route == NO_QUEUE)) {
        if (follow_up)
            ledger_follow_up_returned(published->content);
        if (published->mandatory)
            network_send(&on->connection->down,
                         (frame){RETURN, on->number, .content = published->content});
        added->state = TO_ACK;
        after(between(0, 2), send_confirms, on);
    } else {
        target->last_stored_ms = rmqr_max(target->last_stored_ms, world.now_ms + between(1, 20));
        after(target->last_stored_ms - world.now_ms, finish_writing, added);
    }
}

void broker_alarm(int64_t duration_ms) {
    trace("an alarm begins");
    world.alarm_until_ms = rmqr_max(world.alarm_until_ms, world.now_ms + duration_ms);
}
