/*
 * The worker: an I/O loop that owns the consuming connection, a pool of handler threads, and an
 * engine for the copies. The loop runs no handler, so heartbeats flow whatever a handler does.
 */
#ifndef RMQR_WORKER_WORKER_H
#define RMQR_WORKER_WORKER_H

#include "worker/pool.h"
#include "worker/prefetch.h"

/* What lasts as long as one connection. Only the loop's thread touches it. */
typedef struct {
    /* Deliveries. Each is in `unacked`, and in one other list or with the pool or the engine. */
    rmqr_list unacked; /* in the order of their tags */
    rmqr_list arrived;
    rmqr_list urgent;
    rmqr_list safe;
    int64_t ack_at_ms;
    bool has_delivered;

    rmqr_list unposted; /* copies */
    int copies;
    int64_t last_copy_at_ms;

    uint32_t consumer; /* 0 for none */
    int consumer_prefetch;
    bool consumer_probes;
    int64_t subscribe_at_ms;
    int turns_outgrown; /* of the loop, while a deeper prefetch was wanted */
    bool queue_missing;

    rmqr_delivery *probe;
    rmqr_delivery *suspect;
    int strikes;       /* strike copies in flight */
    bool strikes_sent; /* and acked, but the broker may not have read those acks yet */
    bool hunting;      /* suspects are waiting, and the pool is paused for them */
    int64_t hunt_began_ms;
    int hunts_given_up; /* in a row */
    int64_t look_at_ms;
} rmqr_session;

struct rmqr_worker {
    rmqr_engine *engine;
    const rmqr_config *config;
    rmqr_pool pool;
    rmqr_link link;

    int stop_bell;
    int finished_bell;
    _Atomic int64_t stop_at_ms; /* when the stop was asked for, or RMQR_NEVER */
    atomic_bool connected;
    atomic_bool has_run;

    /* The loop's own, until it has ended. */
    rmqr_session session;
    rmqr_pool_view view;
    rmqr_prefetch prefetch;
    uint32_t consumers_made;
    int64_t suspects_barred_until_ms;
    bool breaker_open; /* as last reported */
    rmqr_error result;
};

/* loop.c: the loop's thread. */
void *rmqr_loop_run(void *argument);

/* deliveries.c: the way of each delivery, from its arrival to its ack. */
void rmqr_session_begin(rmqr_worker *worker);
void rmqr_session_receive(void *context, const rmqr_arrival *arrival);
/* Takes in what the pool and the engine have finished. True if a handler has. */
bool rmqr_session_collect(rmqr_worker *worker);
/* Returns when the acks that it holds back are due. */
int64_t rmqr_session_ack(rmqr_worker *worker, int64_t now_ms, bool at_once);
void rmqr_session_copy(rmqr_worker *worker, rmqr_delivery *delivery, const rmqr_plan *plan);
/* Forgets every delivery: the broker will make them again. */
void rmqr_session_end(rmqr_worker *worker);

/* Each of these takes its next step, and returns when it must be called again at the latest. */
int64_t rmqr_steer_outage(rmqr_worker *worker, int64_t now_ms, bool stopping);
int64_t rmqr_steer_quarantine(rmqr_worker *worker, int64_t now_ms, bool stopping);

/* consumer.c. While there is no consumer, the next step is due at `subscribe_at_ms`. */
void rmqr_steer_consumer(rmqr_worker *worker, int64_t now_ms, bool stopping);
void rmqr_consumer_hear(void *context, const amqp_method_t *method);

/* quarantine.c: true while no ordinary handler may start. */
bool rmqr_quarantine_pauses(const rmqr_worker *worker);
/*
 * For a stop: puts off, through a lane, what has a strike and will not start. Given back, it would
 * get a second, and two routine restarts would leave a whole prefetch to be run alone.
 */
void rmqr_quarantine_spare_unstarted(rmqr_worker *worker);

#endif
