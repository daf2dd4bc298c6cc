/* A process's life: its start, its stop and its death. */
#include "simulator/process.h"

#include <string.h>

static void ring(void *argument) {
    alarm_clock *clock = argument;
    if (clock->process->ended || world.now_ms < clock->at_ms)
        return;
    clock->at_ms = RMQR_NEVER;
    clock->turn(clock->process);
}

void wake(alarm_clock *clock, int64_t at_ms) {
    if (at_ms >= clock->at_ms)
        return;
    clock->at_ms = at_ms;
    after(at_ms - world.now_ms, ring, clock);
}

static void notify(rmqr_context *context, rmqr_event_type type, const char *text) {
    world.events[type]++;
    world.awaited_events += world.awaited_words && strstr(text, world.awaited_words);
    trace("worker %d says: %s", engine_of(context)->process->index, text);
}

static int64_t read_wall_clock(const rmqr_context *context) {
    (void)context;
    return world.now_ms;
}

static void add_engine(process *self, service *served) {
    engine *added = self->engines[served->index] = allocate(sizeof *added);
    added->process = self;
    added->service = served;
    added->context.config = served->config;
    added->context.random.state = rmqr_random_next(&world.dice);
    added->context.failed_by = "simulator:1";
    added->context.notify = notify;
    added->context.unix_ms = read_wall_clock;
    rmqr_core_add(&self->core, &added->inbox, &added->context);
    added->inbox.channel.number = (amqp_channel_t)(1 + served->index);
    added->inbox.pause.asked = served->paused;
    rmqr_outbox_init(&added->outbox, &publishing_driver, &added->context, &added->confirms);
    added->outbox.trials.patience_ms = served->config.options.network_timeout_ms / 2;
}

void process_start(int index) {
    trace("worker %d starts", index);
    process *self = world.workers[index] = allocate(sizeof *self);
    self->index = index;
    self->loop = (alarm_clock){self, consuming_turn, RMQR_NEVER};
    self->publisher = (alarm_clock){self, publishing_turn, RMQR_NEVER};
    rmqr_list_init(&self->runs);
    rmqr_list_init(&self->copied);
    rmqr_list_init(&self->bodies);
    rmqr_core_init(&self->core, &consuming_driver, world.now_ms);
    self->core.own_loop = world.own_loop_prefetch > 0;
    self->core.round_trip_ms = 2 * world.latency_ms;
    for (int i = 0; i < world.service_count; i++)
        add_engine(self, world.services[i]);
    after(between(1, 20), publishing_connect, self);
    after(between(20, 40), consuming_connect, self);
    after(0, holds_watch, self);
}

static void restart(void *ended) { process_start(((process *)ended)->index); }

void process_end(process *self) {
    if (self->ended)
        return;
    trace("worker %d ends", self->index);
    self->ended = true;
    self->core.now_ms = world.now_ms;
    network_close(self->consuming);
    network_close(self->publishing);
    rmqr_core_disconnected(&self->core, NULL, false, NULL);
    for (int i = 0; i < world.service_count; i++) {
        rmqr_outbox_clear(&self->engines[i]->outbox);
        publishing_collect(self->engines[i]);
    }
    for (rmqr_list *node; (node = rmqr_list_pop(&self->copied));)
        rmqr_core_copied(rmqr_message_at(node));
    handlers_abandon(self);
    rmqr_core_clear(&self->core);
    after(between(100, SECOND), restart, self);
}

void process_stop(process *self) {
    if (self->ended || rmqr_core_stopping(&self->core))
        return;
    trace("worker %d is asked to stop", self->index);
    self->core.stop.at_ms = world.now_ms;
    wake(&self->loop, world.now_ms);
}

void process_kill(process *self) {
    if (self->ended)
        return;
    trace("worker %d dies", self->index);
    if (world.deaths < (int)(sizeof world.died_at_ms / sizeof *world.died_at_ms))
        world.died_at_ms[world.deaths++] = world.now_ms;
    /* A socket that dies with unread input is reset, which discards what it had sent. */
    if (one_in(2))
        network_cut(self->consuming, 0, between(0, 5));
    network_cut(self->publishing, 0, between(0, 5));
    process_end(self);
}

rmqr_state process_state(process *self, const service *which) {
    self->core.now_ms = world.now_ms;
    return rmqr_core_state(&self->engines[which->index]->inbox);
}

void process_pause(service *which, bool paused) {
    trace("'%s' is %s", which->queues->name, paused ? "paused" : "resumed");
    which->paused = paused;
    for (int i = 0; i < MOST_WORKERS && world.workers[i]; i++) {
        world.workers[i]->engines[which->index]->inbox.pause.asked = paused;
        wake(&world.workers[i]->loop, world.now_ms);
    }
}
