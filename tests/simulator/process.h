/* A process that drives the real core, as src/runtime does. */
#ifndef SIMULATOR_PROCESS_H
#define SIMULATOR_PROCESS_H

#include "core/core.h"
#include "core/outbox.h"
#include "simulator/broker.h"

/* What a process has for one main queue. */
typedef struct {
    rmqr_context context; /* first, so that a context leads here */
    rmqr_inbox inbox;
    rmqr_outbox outbox;
    rmqr_confirms confirms;
    struct process *process;
    service *service;
    bool barred[RMQR_MAX_QUEUES]; /* known to have wrong arguments */
    int busy_threads;
    int64_t excused_at_ms; /* the last time that it started a handler, or had a reason not to */
    int batched;           /* kept messages that wait for their batch to be committed */
    int64_t commit_at_ms;
} engine;

/* A thread that sleeps until the earliest time that it is asked for. */
typedef struct {
    struct process *process;
    void (*turn)(struct process *);
    int64_t at_ms;
} alarm_clock;

typedef struct process {
    rmqr_core core; /* first, so that a core leads here */
    int index;
    bool ended;
    engine *engines[MOST_SERVICES];
    connection *consuming, *publishing;
    alarm_clock loop, publisher;
    bool blocked;
    int64_t short_of_memory_until_ms;
    int64_t longest_run_ms; /* of those that have ended */
    rmqr_list runs, copied, bodies;
} process;

static inline engine *engine_of(rmqr_context *context) { return (engine *)context; }

/* process.c. A process that ends is started again. */
void process_start(int index);
void process_stop(process *self);
void process_kill(process *self);
void process_end(process *self);
void process_pause(service *which, bool paused);
/* As rmqr_worker_state gives it. */
rmqr_state process_state(process *self, const service *which);
void wake(alarm_clock *clock, int64_t at_ms);

/* consuming.c */
extern const rmqr_driver consuming_driver;
void consuming_connect(void *argument);
void consuming_turn(process *self);

/* publishing.c */
extern const rmqr_outbox_driver publishing_driver;
void publishing_connect(void *argument);
void publishing_turn(process *self);
void publishing_collect(engine *from);

/* holds.c: checks, until the process ends, that no queue stands still in silence. */
void holds_watch(void *argument);

/* handlers.c */
bool handlers_have_free_thread(const engine *on);
void handlers_start(engine *on);
/* The process is ending: gives the core its messages back. */
void handlers_abandon(process *self);

#endif
