/*
 * The engine: handler -> classifier -> policy -> copy -> confirm -> safe.
 *
 * Callers turn a failed message into a copy and put it in the inbox. The courier, on the engine's
 * thread, publishes it until the broker has it, and only then hands the message back.
 */
#ifndef RMQR_ENGINE_ENGINE_H
#define RMQR_ENGINE_ENGINE_H

#include "broker/publisher.h"
#include "broker/setup.h"
#include "engine/message.h"
#include "engine/stats.h"
#include "message/record.h"

#define RMQR_ID_SIZE 17

/* Why a copy is made. */
typedef enum {
    RMQR_COPY_FAILURE,  /* the handler failed: a retry or a dead letter */
    RMQR_COPY_DEFERRAL, /* the breaker is open, or the worker is stopping */
    RMQR_COPY_STRIKE    /* the message was redelivered, so it may have crashed a worker */
} rmqr_purpose;

typedef struct {
    rmqr_purpose purpose;
    size_t queue; /* its place in config.queues */
    rmqr_record record;
    bool optional;           /* if the broker cannot take it soon, the message comes back unsafe */
    int64_t wanted_delay_ms; /* a retry-after that was capped, else 0 */
} rmqr_plan;

typedef struct {
    rmqr_publication publication; /* its node is also the copy's place in any other list */
    rmqr_plan plan;
    rmqr_message *message; /* NULL once that has been handed back, or freed */
    rmqr_content *content;
    const char *target; /* the queue that it was last sent to */
    char id[RMQR_ID_SIZE];
    int refusals;
    bool alone; /* it was on a link that failed, and may have been the cause */
    int64_t resend_at_ms;
    int64_t give_up_at_ms;
} rmqr_copy;

/* Touched by the engine's thread alone. */
typedef struct {
    rmqr_link link;
    rmqr_publisher publisher;
    rmqr_draft draft;
    rmqr_list waiting;  /* copies to send */
    rmqr_list resting;  /* copies that were refused, until their time comes */
    rmqr_list finished; /* messages to hand back */
    bool alone;         /* the copy on the wire must stay the only one */
    bool repair_due;
    int64_t repair_at_ms;
    int64_t sweep_at_ms;
    int64_t complain_at_ms[RMQR_MAX_QUEUES];
    rmqr_setup setup;
} rmqr_courier;

typedef enum { RMQR_STARTING, RMQR_RUNNING, RMQR_STOPPING, RMQR_STOPPED } rmqr_engine_state;

struct rmqr_engine {
    rmqr_config config;
    char failed_by[RMQR_NAME_SIZE + 16];
    rmqr_random random;
    rmqr_stats stats;
    pthread_mutex_t event_lock;

    pthread_t thread;
    rmqr_courier courier;
    int inbox_bell;
    int outbox_bell;

    pthread_mutex_t lock; /* guards what follows, and the stage of each submitted message */
    pthread_cond_t changed;
    rmqr_engine_state state;
    rmqr_error trouble; /* why the start failed, or why copies are held up */
    rmqr_list inbox;    /* copies */
    rmqr_list outbox;   /* messages, for rmqr_poll */
};

rmqr_engine *rmqr_engine_start(const rmqr_options *options, bool for_worker, rmqr_error *error);

/* Runs the handler, with any immediate retries, and the classifier. Sets message->code. */
void rmqr_engine_handle(rmqr_engine *engine, rmqr_message *message);

/* For a failure that the host found by itself. */
void rmqr_engine_judge(rmqr_engine *engine, rmqr_message *message, int code, const char *reason);

/* Where the policy sends a message that has failed. */
rmqr_plan rmqr_plan_failure(rmqr_engine *engine, const rmqr_message *message);
/* Through the shortest lane, or by its retry-after, with no retry spent. */
rmqr_plan rmqr_plan_deferral(const rmqr_engine *engine, const rmqr_message *message);
/* One step nearer to the DLQ for a message that was redelivered. */
rmqr_plan rmqr_plan_strike(const rmqr_engine *engine, const rmqr_message *message, bool suspect);

/* Readies the message's copy and adds it to `batch`. False if there is no memory for it. */
bool rmqr_engine_prepare(rmqr_engine *engine, rmqr_message *message, const rmqr_plan *plan,
                         rmqr_list *batch);
/* Gives the batch to the courier. */
void rmqr_engine_post(rmqr_engine *engine, rmqr_list *batch);
/* Both, for one message. */
rmqr_status rmqr_engine_send(rmqr_engine *engine, rmqr_message *message, const rmqr_plan *plan,
                             rmqr_error *error);

/* Waits for a message that was marked `awaited`. If it is not back, `error` says why. */
bool rmqr_engine_await(rmqr_engine *engine, rmqr_message *message, int64_t deadline_ms,
                       rmqr_error *error);

/* For the courier: hands back its finished messages and takes the inbox. False once stopping. */
bool rmqr_engine_exchange(rmqr_engine *engine);

/* For the courier: why copies are held up, or NULL when they no longer are. */
void rmqr_engine_set_trouble(rmqr_engine *engine, const rmqr_error *trouble);

/* The engine's thread. */
void *rmqr_courier_run(void *argument);

#endif
