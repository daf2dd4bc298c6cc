/* One queue's handler threads. Everything here is under the consuming lock, but for the stop. */
#ifndef RMQR_RUNTIME_POOL_H
#define RMQR_RUNTIME_POOL_H

#include "core/core.h"

#include <pthread.h>

typedef struct {
    rmqr_inbox *inbox;
    pthread_t thread;
    enum { RMQR_THREAD_NONE, RMQR_THREAD_LIVE, RMQR_THREAD_ENDED } state;
    rmqr_message *message; /* the one that it is running */
} rmqr_pool_thread;

typedef struct {
    pthread_cond_t work;
    rmqr_pool_thread *threads; /* a thread's place here is its number */
    int live, sleeping;
    bool stopping;
    bool due_wakeup; /* the loop's: it signals once it has let the lock go */
} rmqr_pool;

void rmqr_pool_init(rmqr_pool *pool);
void rmqr_pool_destroy(rmqr_pool *pool);

/* Starts the threads that are missing: all at first, then one for each that has timed out. */
rmqr_status rmqr_pool_fill(rmqr_inbox *inbox, rmqr_error *error);
/* Waits for the handlers, but not for those that have timed out. */
void rmqr_pool_stop(rmqr_inbox *inbox);

#endif
