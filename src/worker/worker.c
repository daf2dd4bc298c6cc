/* The worker's public calls. */
#include "worker/worker.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"

#include <stdlib.h>

/* How long past the stop timeout the loop may take to close its connection. */
#define GOODBYE_MS 1000

rmqr_worker *rmqr_worker_new(const rmqr_options *options, rmqr_error *error) {
    rmqr_worker *worker = calloc(1, sizeof *worker);
    if (!worker) {
        rmqr_error_no_memory(error);
        return NULL;
    }
    worker->engine = rmqr_engine_start(options, true, error);
    if (!worker->engine) {
        free(worker);
        return NULL;
    }
    worker->config = &worker->engine->config;
    worker->stop_at_ms = RMQR_NEVER;
    worker->stop_bell = worker->finished_bell = -1;
    worker->prefetch = rmqr_prefetch_start(options->threads, options->prefetch);
    rmqr_link_init(&worker->link, &worker->config->options, "consuming",
                   (rmqr_listener){rmqr_session_receive, rmqr_consumer_hear, worker});
    /* One bell wakes the loop for everything, and the loop looks at everything after each ring. */
    if (rmqr_pool_open(&worker->pool, worker->engine, rmqr_engine_fd(worker->engine), error) ||
        rmqr_wakeup_open(&worker->stop_bell, error) ||
        rmqr_wakeup_open(&worker->finished_bell, error)) {
        rmqr_worker_free(worker);
        return NULL;
    }
    return worker;
}

/* The loop has a thread of its own, which leaves this one free to enforce the stop's deadline. */
rmqr_status rmqr_worker_run(rmqr_worker *worker, rmqr_error *error) {
    if (atomic_exchange(&worker->has_run, true))
        return rmqr_error_set(error, RMQR_E_INVALID, "a worker runs once: make a new one");
    pthread_t loop;
    if (rmqr_thread_start(&loop, RMQR_IO_STACK, rmqr_loop_run, worker, error))
        return RMQR_E_SYSTEM;

    rmqr_wakeup_wait(worker->stop_bell, RMQR_NEVER);
    if (worker->connected)
        rmqr_wakeup_wait(worker->finished_bell,
                         worker->stop_at_ms + worker->config->options.stop_timeout_ms + GOODBYE_MS);
    rmqr_link_abort(&worker->link);
    pthread_join(loop, NULL);
    return worker->result.status ? rmqr_error_copy(error, &worker->result) : RMQR_OK;
}

void rmqr_worker_stop(rmqr_worker *worker) {
    int64_t never = RMQR_NEVER;
    if (!worker || !atomic_compare_exchange_strong(&worker->stop_at_ms, &never, rmqr_now_ms()))
        return;
    rmqr_wakeup_send(worker->pool.bell);
    /* Last, because the run cannot return, and the worker be freed, before this rings. */
    rmqr_wakeup_send(worker->stop_bell);
}

const rmqr_engine *rmqr_worker_engine(const rmqr_worker *worker) { return worker->engine; }

void rmqr_worker_free(rmqr_worker *worker) {
    if (!worker)
        return;
    rmqr_pool_close(&worker->pool);
    rmqr_link_destroy(&worker->link);
    rmqr_engine_free(worker->engine);
    rmqr_wakeup_close(worker->stop_bell);
    rmqr_wakeup_close(worker->finished_bell);
    free(worker);
}
