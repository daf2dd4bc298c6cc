#include "simulator/network.h"

#include "simulator/broker.h"
#include "simulator/ledger.h"
#include "simulator/process.h"

#include <inttypes.h>
#include <stdio.h>

#define BYTES_PER_MS 200000

static void init_direction(direction *way, connection *owner, void (*on_arrival)(connection *)) {
    *way = (direction){.connection = owner, .on_arrival = on_arrival};
    rmqr_list_init(&way->arrived);
}

connection *network_connect(process *owner, void (*on_arrival)(connection *),
                            void (*on_lost)(void *)) {
    connection *made = allocate(sizeof *made);
    *made = (connection){.process = owner, .broken_by_message_on = -1, .on_lost = on_lost};
    init_direction(&made->up, made, broker_read);
    init_direction(&made->down, made, on_arrival);
    for (int i = 0; i <= MOST_SERVICES; i++) {
        made->channels[i] = (channel){.connection = made, .number = i, .state = IS_OPEN};
        rmqr_list_init(&made->channels[i].unacked);
        rmqr_list_init(&made->channels[i].unconfirmed);
    }
    rmqr_list_append(&world.connections, &made->node);
    return made;
}

static void arrive(void *argument) {
    frame *arriving = argument;
    direction *way = arriving->direction;
    if (way->broken)
        return;
    rmqr_list_append(&way->arrived, &arriving->node);
    way->on_arrival(way->connection);
}

static void trace_frame(const direction *way, const frame *sent) {
    static const char *const names[] = {
        "open",    "consume", "cancel",   "sync",      "count",     "get",       "ack",
        "publish", "close",   "close-ok", "reply",     "deliver",   "cancelled", "return",
        "confirm", "nack",    "blocked",  "unblocked", "find-mark", "set-mark",  "clear-mark"};
    char text[256] = "";
    FILE *line = fmemopen(text, sizeof text, "w");
    if (sent->content)
        fprintf(line, " order %d", order_of(sent->content)->id);
    if (sent->queue)
        fprintf(line, " '%s'", sent->queue->name);
    if (sent->tag)
        fprintf(line, " tag %" PRIu64, sent->tag);
    if (sent->consumer)
        fprintf(line, " consumer %" PRIu32, sent->consumer);
    if (sent->number)
        fprintf(line, " (%d)", sent->number);
    fclose(line);
    trace("worker %d %s channel %d: %s%s%s%s", way->connection->process->index,
          way == &way->connection->up ? "->" : "<-", sent->channel, names[sent->kind], text,
          sent->multiple ? " multiple" : "", sent->redelivered ? " redelivered" : "");
}

void network_send(direction *way, frame sent) {
    if (world.tracing && !way->broken)
        trace_frame(way, &sent);
    frame *copy = allocate(sizeof *copy);
    *copy = sent;
    copy->direction = way;
    way->last_at_ms = rmqr_max(way->last_at_ms, world.now_ms + between(0, world.latency_ms)) +
                      (sent.content ? (int64_t)sent.content->body.len / BYTES_PER_MS : 0);
    after(way->last_at_ms - world.now_ms, arrive, copy);
}

frame *network_read(direction *way) {
    rmqr_list *node = rmqr_list_pop(&way->arrived);
    return node ? RMQR_ITEM(node, frame, node) : NULL;
}

void network_cut(connection *cut, int64_t worker_ms, int64_t broker_ms) {
    if (!cut)
        return;
    cut->up.broken = cut->down.broken = true;
    after(worker_ms, cut->on_lost, cut);
    after(broker_ms, broker_drop, cut);
}

void network_close(connection *closed) {
    if (!closed || closed->down.broken)
        return;
    closed->down.broken = true;
    after(closed->up.last_at_ms - world.now_ms, broker_drop, closed);
}
