/* The publishing thread of a process: it drives the real outboxes. */
#include "simulator/process.h"

#include "harness/allocations.h"
#include "simulator/ledger.h"

static rmqr_route route(rmqr_outbox *outbox, size_t index, uint8_t priority, amqp_bytes_t key) {
    (void)priority;
    (void)key;
    const char *name = outbox->context->config.queues[index];
    return (rmqr_route){.queue = name,
                        .routing_key = amqp_cstring_bytes(name),
                        .fault =
                            engine_of(outbox->context)->barred[index] ? "wrong arguments" : NULL};
}

static bool publish(rmqr_outbox *outbox, rmqr_publication *publication,
                    const amqp_basic_properties_t *properties) {
    engine *on = engine_of(outbox->context);
    rmqr_content parts = {.properties = *properties,
                          .body = publication->body,
                          .exchange = publication->exchange,
                          .routing_key = publication->routing_key};
    rmqr_content *content = one_in(20) ? NULL : clone_but_body(parts);
    if (!content) { /* the socket is full */
        wake(&on->process->publisher, world.now_ms + 1);
        return false;
    }
    rmqr_confirms_expect(&on->confirms, publication);
    network_send(&on->process->publishing->up,
                 (frame){PUBLISH, 1 + on->service->index, .content = hold(content),
                         .mandatory = !publication->needs_no_queue,
                         .queue = queue_named(on->service, parts.routing_key)});
    return true;
}

const rmqr_outbox_driver publishing_driver = {route, publish};

static void repair(engine *on) {
    service *served = on->service;
    for (size_t i = 0; i < served->config.queue_count; i++) {
        served->queues[i].missing = false;
        on->barred[i] = world.now_ms < served->queues[i].misconfigured_until_ms;
    }
    on->outbox.now_ms = world.now_ms;
    rmqr_outbox_repaired(&on->outbox);
    rmqr_core_described(&on->inbox, served->hides_traits ? (rmqr_queue_traits){.delivery_limit = -1}
                                                         : served->traits);
}

static void set_blocked(process *self, bool blocked) {
    self->blocked = blocked;
    for (int i = 0; i < world.service_count; i++)
        rmqr_gauge(&self->engines[i]->context, RMQR_COUNT_BLOCKED, blocked);
}

static void hear_lost(void *argument) {
    connection *lost = argument;
    process *self = lost->process;
    if (self->ended || self->publishing != lost)
        return;
    trace("worker %d has lost its publishing connection", self->index);
    self->publishing = NULL;
    set_blocked(self, false);
    for (int i = 0; i < world.service_count; i++) {
        self->engines[i]->outbox.now_ms = world.now_ms;
        rmqr_outbox_lost(&self->engines[i]->outbox, &(rmqr_error){RMQR_E_CONNECTION, "cut"});
    }
    wake(&self->publisher, world.now_ms);
    after(between(50, 200), publishing_connect, self);
}

static void hear_arrival(connection *on) { wake(&on->process->publisher, world.now_ms); }

void publishing_connect(void *argument) {
    process *self = argument;
    if (self->ended)
        return;
    if (world.now_ms < world.down_until_ms) {
        after(between(100, 500), publishing_connect, self);
        return;
    }
    self->publishing = network_connect(self, hear_arrival, hear_lost);
    for (int i = 0; i < world.service_count; i++)
        repair(self->engines[i]);
    wake(&self->publisher, world.now_ms);
    wake(&self->loop, world.now_ms);
}

static void reopen(engine *on, const frame *close) {
    direction *to_broker = &on->process->publishing->up;
    rmqr_outbox_closed(&on->outbox, &(rmqr_error){(rmqr_status)close->number, "channel closed"});
    network_send(to_broker, (frame){CLOSE_OK, .channel = close->channel});
    network_send(to_broker, (frame){OPEN, .channel = close->channel});
}

static void hear(process *self, const frame *heard) {
    if (heard->kind == BLOCKED || heard->kind == UNBLOCKED) {
        set_blocked(self, heard->kind == BLOCKED);
        return;
    }
    engine *on = self->engines[heard->channel - 1];
    on->outbox.now_ms = world.now_ms;
    if (heard->kind == RETURN)
        rmqr_confirms_return(&on->confirms, heard->content);
    else if (heard->kind == CLOSE)
        reopen(on, heard);
    else if (heard->kind != REPLY)
        rmqr_confirms_settle(&on->confirms, heard->tag, heard->multiple, heard->kind == CONFIRM);
}

void publishing_collect(engine *from) {
    if (rmqr_list_empty(&from->outbox.finished))
        return;
    rmqr_list_splice(&from->process->copied, &from->outbox.finished);
    wake(&from->process->loop, world.now_ms + between(0, 1));
}

void publishing_turn(process *self) {
    for (frame *heard; self->publishing && (heard = network_read(&self->publishing->down));)
        hear(self, heard);
    for (int i = 0; i < world.service_count; i++) {
        engine *on = self->engines[i];
        rmqr_outbox *outbox = &on->outbox;
        outbox->now_ms = world.now_ms;
        outbox->open = self->publishing && !self->blocked;
        outbox->frame_max = AMQP_DEFAULT_FRAME_SIZE;
        if (outbox->needs_repair && outbox->open)
            repair(on);
        allocations_fail(world.now_ms < self->short_of_memory_until_ms ? between(1, 4) : 0);
        int64_t wake_at_ms = rmqr_outbox_step(outbox);
        allocations_restore();
        wake(&self->publisher,
             outbox->needs_repair && outbox->open ? world.now_ms + 1 : wake_at_ms);
        publishing_collect(on);
    }
}
