/* The loop of a process: frames become the core's events, and its actions become frames. */
#include "simulator/process.h"

#include "harness/allocations.h"
#include "message/wire.h"
#include "simulator/ledger.h"

#define BYTES_PER_TURN 131072
#define LEAST_WEIGHED_BODY 1024

static void act(rmqr_core *core, const rmqr_action *action) {
    static const frame_kind kinds[] = {[RMQR_DO_OPEN] = OPEN,
                                       [RMQR_DO_CONSUME] = CONSUME,
                                       [RMQR_DO_CANCEL] = CANCEL,
                                       [RMQR_DO_SYNC] = SYNC,
                                       [RMQR_DO_CLOSE] = CLOSE,
                                       [RMQR_DO_ACK] = ACK,
                                       [RMQR_DO_COUNT_SUSPECTS] = COUNT,
                                       [RMQR_DO_GET_SUSPECT] = GET,
                                       [RMQR_DO_FIND_MARK] = FIND_MARK,
                                       [RMQR_DO_SET_MARK] = SET_MARK,
                                       [RMQR_DO_CLEAR_MARK] = CLEAR_MARK};
    const rmqr_options *options = action->inbox->options;
    if (action->kind == RMQR_DO_CONSUME && !options->prefetch && !options->will_keep)
        require(action->prefetch <= rmqr_max(256, 2 * options->threads) + 150 * core->round_trip_ms,
                "a default prefetch of %d", action->prefetch);
    process *self = (process *)core;
    engine *on = engine_of(action->inbox->context);
    if (action->kind == RMQR_DO_COPY) {
        action->message->plan.record.failed_at_ms = on->outbox.now_ms = world.now_ms;
        rmqr_outbox_add(&on->outbox, action->message);
        wake(&self->publisher, world.now_ms + between(0, 1));
        return;
    }
    if (action->kind == RMQR_DO_REPAIR ||
        !require(self->consuming, "the core acted on a connection that is gone"))
        return;
    frame sent = {kinds[action->kind], action->channel->number, action->tag,
                  action->consumer,    action->prefetch,        .multiple = action->multiple};
    if (sent.kind == OPEN)
        self->consuming->last_tags_read[sent.channel] = 0;
    if (sent.kind == CLOSE)
        sent.tag = self->consuming->last_tags_read[sent.channel];
    if (action->mark)
        sent.number = action->mark;
    if (sent.kind == CONSUME || action->mark)
        sent.queue = on->service->queues;
    else if (sent.kind == COUNT || sent.kind == GET)
        sent.queue = &on->service->queues[rmqr_suspect_queue(&on->service->config)];
    network_send(&self->consuming->up, sent);
}

static void finish(rmqr_core *core, rmqr_message *message) {
    (void)core;
    rmqr_core_finished(message);
}

static int64_t read_clock(rmqr_core *core) {
    (void)core;
    return world.now_ms;
}

const rmqr_driver consuming_driver = {act, finish, read_clock};

static rmqr_channel *channel_numbered(process *self, int number) {
    return number ? &self->engines[number - 1]->inbox.channel : &self->core.suspects.channel;
}

static void hear_lost(void *argument) {
    connection *lost = argument;
    process *self = lost->process;
    if (self->ended || self->consuming != lost)
        return;
    trace("worker %d has lost its consuming connection", self->index);
    bool by_message = lost->broken_by_message_on >= 0;
    self->consuming = NULL;
    self->core.now_ms = world.now_ms;
    rmqr_core_disconnected(
        &self->core, &(rmqr_error){RMQR_E_CONNECTION, "cut"}, by_message,
        by_message && one_in(2) ? channel_numbered(self, lost->broken_by_message_on) : NULL);
    wake(&self->loop, world.now_ms);
    after(between(50, 200), consuming_connect, self);
}

static void hang_up(process *self) {
    network_close(self->consuming);
    hear_lost(self->consuming);
}

static void hear_arrival(connection *on) { wake(&on->process->loop, world.now_ms); }

void consuming_connect(void *argument) {
    process *self = argument;
    if (self->ended || rmqr_core_stopping(&self->core))
        return;
    if (world.now_ms < world.down_until_ms || (self->core.own_loop && !self->publishing)) {
        after(between(100, 500), consuming_connect, self);
        return;
    }
    self->consuming = network_connect(self, hear_arrival, hear_lost);
    self->core.now_ms = world.now_ms;
    self->core.cancels_on_timeout = world.timeout_cancels;
    rmqr_core_connected(&self->core);
    if (self->core.own_loop) {
        self->consuming->channels[0].state = IS_CLOSED;
        network_send(&self->consuming->up,
                     (frame){CONSUME, 1, .consumer = 1, .number = world.own_loop_prefetch,
                             .queue = world.services[0]->queues});
        rmqr_core_attached(self->core.inboxes);
    }
    wake(&self->loop, world.now_ms);
}

typedef struct {
    rmqr_list node;
    rmqr_content *content;
} body;

/* By the references that the core holds, and not by its own account. */
static void weigh(process *self, rmqr_content *arrived) {
    body *added = allocate(sizeof *added);
    added->content = hold(rmqr_content_retain(arrived));
    rmqr_list_append(&self->bodies, &added->node);
    int64_t bytes = 0;
    RMQR_EACH(node, &self->bodies) {
        const rmqr_content *content = RMQR_ITEM(node, body, node)->content;
        if (content->references > 1)
            bytes += (int64_t)content->body.len;
        else
            rmqr_list_remove(node);
    }
    world.most_bytes = rmqr_max(world.most_bytes, bytes);
}

static rmqr_content *decode(const frame *delivered) {
    amqp_table_entry_t entries[32] = {
        rmqr_entry("x-delivery-count", rmqr_long_field(delivered->number))};
    rmqr_content parts = *delivered->content;
    amqp_table_t *headers = &parts.properties.headers;
    if (delivered->number > 0) {
        for (int i = 0; i < headers->num_entries; i++)
            entries[1 + i] = headers->entries[i];
        *headers = (amqp_table_t){1 + headers->num_entries, entries};
        parts.properties._flags |= AMQP_BASIC_HEADERS_FLAG;
    }
    parts.routing_key = amqp_cstring_bytes(delivered->queue->name);
    return clone_but_body(parts);
}

static void hear_delivery(process *self, rmqr_channel *on, const frame *delivered) {
    self->consuming->last_tags_read[delivered->channel] = delivered->tag;
    rmqr_message *message = rmqr_message_create(on->inbox->context, decode(delivered));
    if (!message) {
        hang_up(self);
        return;
    }
    if (message->content->body.len >= LEAST_WEIGHED_BODY)
        weigh(self, message->content);
    rmqr_core_delivered(on, message, delivered->tag, delivered->consumer, delivered->redelivered);
}

static void hear(process *self, const frame *heard) {
    rmqr_channel *on = channel_numbered(self, heard->channel);
    if (heard->content) {
        hear_delivery(self, on, heard);
    } else if (heard->kind == REPLY) {
        rmqr_core_replied(on, (uint32_t)heard->number);
    } else if (heard->kind == CLOSE_OK) {
        rmqr_core_closed(on, NULL);
    } else {
        if (heard->kind == CLOSE) {
            network_send(&self->consuming->up, (frame){CLOSE_OK, .channel = heard->channel});
            rmqr_core_closed(on, &(rmqr_error){(rmqr_status)heard->number, "channel closed"});
        } else {
            rmqr_core_cancelled(on);
        }
        /* As most programs do when rmqr_consume fails. */
        if (self->core.own_loop && heard->channel > 0)
            hang_up(self);
    }
}

static bool has_input(const process *self) {
    return self->consuming && !self->core.input_paused &&
           !rmqr_list_empty(&self->consuming->down.arrived);
}

static void step(process *self) {
    rmqr_core *core = &self->core;
    for (size_t bytes = 0; bytes < BYTES_PER_TURN && has_input(self);) {
        const frame *heard = network_read(&self->consuming->down);
        bytes += heard->content ? heard->content->body.len : 0;
        hear(self, heard);
    }
    for (rmqr_list *node; (node = rmqr_list_pop(&self->copied));)
        rmqr_core_copied(rmqr_message_at(node));
    core->can_publish = self->publishing != NULL;
    rmqr_core_step(core);
}

void consuming_turn(process *self) {
    rmqr_core *core = &self->core;
    if (core->own_loop && self->engines[0]->busy_threads > 0)
        return;
    core->now_ms = world.now_ms;
    allocations_fail(world.now_ms < self->short_of_memory_until_ms ? between(1, 8) : 0);
    step(self);
    allocations_restore();
    if (!core->own_loop && rmqr_core_unanswered(core)) {
        require(self->consuming->down.broken, "the worker gave up on a broker that had answered");
        hang_up(self);
    }
    for (int i = 0; i < world.service_count; i++) {
        rmqr_core_can_start(&self->engines[i]->inbox); /* as the worker asks, it sets wake_at_ms */
        handlers_start(self->engines[i]);
    }
    int64_t deadline_ms = rmqr_core_stop_deadline_ms(core);
    if (rmqr_core_stopped(core) || world.now_ms >= deadline_ms)
        process_end(self);
    else
        wake(&self->loop, has_input(self) ? world.now_ms : rmqr_min(core->wake_at_ms, deadline_ms));
}
