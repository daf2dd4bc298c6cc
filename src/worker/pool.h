/* The handler threads. The I/O loop feeds them and collects from them, a batch at a time. */
#ifndef RMQR_WORKER_POOL_H
#define RMQR_WORKER_POOL_H

#include "engine/engine.h"
#include "worker/delivery.h"

typedef struct {
    rmqr_engine *engine;
    int bell; /* the I/O loop's */
    pthread_t *threads;
    int thread_count;

    pthread_mutex_t lock;
    pthread_cond_t work;
    rmqr_list ready;
    rmqr_list urgent; /* a probe or a suspect: it runs when nothing else may */
    rmqr_list done;
    int running;
    int sleeping;
    int overdue; /* running handlers that started in an earlier era */
    uint32_t era;
    bool paused;
    bool closing;
    bool lingering; /* the loop will be back within a moment, and needs no bell */
    bool rung;
    /* Here, and not in the loop, so that no handler starts after the failure that opens it. */
    rmqr_breaker breaker;
} rmqr_pool;

/* The pool at the moment of a collection. */
typedef struct {
    bool quiet;   /* no handler runs, and none is about to */
    bool full;    /* every thread is in a handler */
    bool overdue; /* a handler that was marked so is still running */
    rmqr_breaker breaker;
} rmqr_pool_view;

/* rmqr_pool_close is due even if this fails. */
rmqr_status rmqr_pool_open(rmqr_pool *pool, rmqr_engine *engine, int bell, rmqr_error *error);
/* Waits for running handlers, and frees what they had. */
void rmqr_pool_close(rmqr_pool *pool);

/*
 * Takes `ready` and `urgent`. While `paused`, only urgent deliveries start. `busy` tells that the
 * loop has just had work. Returns when the loop must collect, if the bell has not rung by then.
 */
int64_t rmqr_pool_feed(rmqr_pool *pool, rmqr_list *ready, rmqr_list *urgent, bool paused,
                       bool busy);

/* Moves what has been handled to `done`. */
rmqr_pool_view rmqr_pool_collect(rmqr_pool *pool, rmqr_list *done);

/* Marks the handlers that are running now. */
void rmqr_pool_mark_overdue(rmqr_pool *pool);

/* Moves what has not started to `list`, leaving urgent deliveries unless `all`. */
void rmqr_pool_recall(rmqr_pool *pool, rmqr_list *list, bool all);

#endif
