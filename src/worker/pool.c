#include "worker/pool.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"

#include <stdlib.h>

/*
 * Waking the loop for each finished message would cost more than a fast handler does. So while
 * work is flowing the loop looks in by itself, and no ack waits longer than this.
 */
#define LINGER_MS 2

static bool may_start(const rmqr_pool *pool) {
    return !pool->paused && !pool->breaker.open && !rmqr_list_empty(&pool->ready);
}

static bool has_work(const rmqr_pool *pool) {
    return !rmqr_list_empty(&pool->urgent) || may_start(pool);
}

static void tell_breaker(rmqr_breaker *breaker, rmqr_delivery *delivery) {
    if (delivery->message.code == 0) {
        rmqr_breaker_succeeded(breaker, delivery->probe);
    } else if (!delivery->message.poison) {
        int64_t now_ms = rmqr_now_ms();
        delivery->spared = rmqr_breaker_failed(breaker, delivery->probe, now_ms);
        rmqr_breaker_hold(breaker, now_ms, delivery->message.retry_after_ms);
    }
}

/* Called with the lock, and lets it go while the handler runs. */
static void run_next(rmqr_pool *pool) {
    rmqr_list *node = rmqr_list_pop(rmqr_list_empty(&pool->urgent) ? &pool->ready : &pool->urgent);
    rmqr_delivery *delivery = rmqr_delivery_at(node);
    pool->running++;
    uint32_t era = pool->era;
    /* Each thread wakes the next, so that a batch wakes no more of them than it needs. */
    bool wake_another = pool->sleeping > 0 && has_work(pool);
    pthread_mutex_unlock(&pool->lock);
    if (wake_another)
        pthread_cond_signal(&pool->work);

    rmqr_engine_handle(pool->engine, &delivery->message);

    pthread_mutex_lock(&pool->lock);
    pool->running--;
    pool->overdue -= era != pool->era;
    tell_breaker(&pool->breaker, delivery);
    rmqr_list_append(&pool->done, node);
    if (!pool->rung && !(pool->lingering && has_work(pool))) {
        pool->rung = true;
        pthread_mutex_unlock(&pool->lock);
        rmqr_wakeup_send(pool->bell);
        pthread_mutex_lock(&pool->lock);
    }
}

static void *run_thread(void *argument) {
    rmqr_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    while (!pool->closing) {
        if (has_work(pool)) {
            run_next(pool);
            continue;
        }
        pool->sleeping++;
        pthread_cond_wait(&pool->work, &pool->lock);
        pool->sleeping--;
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

rmqr_status rmqr_pool_open(rmqr_pool *pool, rmqr_engine *engine, int bell, rmqr_error *error) {
    const rmqr_options *options = &engine->config.options;
    *pool = (rmqr_pool){.engine = engine, .bell = bell, .breaker = {.policy = options->breaker}};
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->work, NULL);
    rmqr_list_init(&pool->ready);
    rmqr_list_init(&pool->urgent);
    rmqr_list_init(&pool->done);
    pool->threads = calloc((size_t)options->threads, sizeof(pthread_t));
    if (!pool->threads)
        return rmqr_error_no_memory(error);
    for (; pool->thread_count < options->threads; pool->thread_count++)
        if (rmqr_thread_start(&pool->threads[pool->thread_count], 0, run_thread, pool, error))
            return RMQR_E_SYSTEM;
    return RMQR_OK;
}

void rmqr_pool_close(rmqr_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->work);
    pthread_mutex_unlock(&pool->lock);
    for (int i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    for (rmqr_list *node; (node = rmqr_list_pop(&pool->done));)
        rmqr_message_destroy(&rmqr_delivery_at(node)->message);
    free(pool->threads);
    pthread_cond_destroy(&pool->work);
    pthread_mutex_destroy(&pool->lock);
}

static void mark(rmqr_list *deliveries, bool in_pool) {
    RMQR_EACH(node, deliveries) { rmqr_delivery_at(node)->in_pool = in_pool; }
}

int64_t rmqr_pool_feed(rmqr_pool *pool, rmqr_list *ready, rmqr_list *urgent, bool paused,
                       bool busy) {
    busy |= !rmqr_list_empty(ready);
    mark(ready, true);
    mark(urgent, true);
    pthread_mutex_lock(&pool->lock);
    rmqr_list_splice(&pool->ready, ready);
    rmqr_list_splice(&pool->urgent, urgent);
    /* A loop that has just paused the pool is waiting to see it quiet. */
    bool due_now = paused && !pool->paused;
    pool->paused = paused;
    bool lingering = pool->lingering = busy && may_start(pool);
    due_now |= !lingering && !rmqr_list_empty(&pool->done);
    bool wake = pool->sleeping > 0 && has_work(pool);
    pthread_mutex_unlock(&pool->lock);
    if (wake)
        pthread_cond_signal(&pool->work);
    return due_now ? 0 : lingering ? rmqr_now_ms() + LINGER_MS : RMQR_NEVER;
}

rmqr_pool_view rmqr_pool_collect(rmqr_pool *pool, rmqr_list *done) {
    pthread_mutex_lock(&pool->lock);
    rmqr_list_splice(done, &pool->done);
    pool->rung = false;
    rmqr_pool_view view = {.quiet = pool->running == 0 && !has_work(pool),
                           .full = pool->running == pool->thread_count,
                           .overdue = pool->overdue > 0,
                           .breaker = pool->breaker};
    pthread_mutex_unlock(&pool->lock);
    mark(done, false);
    return view;
}

void rmqr_pool_mark_overdue(rmqr_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->era++;
    pool->overdue = pool->running;
    pthread_mutex_unlock(&pool->lock);
}

void rmqr_pool_recall(rmqr_pool *pool, rmqr_list *list, bool all) {
    pthread_mutex_lock(&pool->lock);
    rmqr_list_splice(list, &pool->ready);
    if (all)
        rmqr_list_splice(list, &pool->urgent);
    pthread_mutex_unlock(&pool->lock);
    mark(list, false);
}
