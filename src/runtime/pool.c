/* One queue's handler threads. Everything here is under the consuming lock, but for the stop. */
#include "runtime/consuming.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"

#include <stdlib.h>

static int threads_wanted(const rmqr_inbox *inbox) {
    return inbox->options->threads +
           (int)rmqr_min(inbox->capacity.late_handlers, RMQR_MAX_HUNG_THREADS);
}

/* Called with the lock, and lets it go while the handler runs. */
static void run_message(rmqr_pool_thread *self, rmqr_message *message) {
    rmqr_consuming *consuming = rmqr_consuming_of(self->inbox->core);
    rmqr_pool *pool = rmqr_pool_of(self->inbox);
    self->message = message;
    message->runtime.thread = (int)(self - pool->threads);
    /* Each thread wakes the next, so that a batch wakes no more of them than it needs. */
    bool wake_thread = pool->sleeping > 0 && rmqr_core_can_start(self->inbox);
    bool wake_loop = !consuming->lingering && rmqr_consuming_needs_wakeup(consuming);
    pthread_mutex_unlock(&consuming->lock);
    if (wake_thread)
        pthread_cond_signal(&pool->work);
    if (wake_loop)
        rmqr_wakeup_send(consuming->publishing->done_fd);

    rmqr_consuming_enter(consuming, rmqr_run_handler(message));
    self->message = NULL;
    consuming->busy = true;
    rmqr_core_returned(message);
}

static void *run_thread(void *argument) {
    rmqr_pool_thread *self = argument;
    rmqr_inbox *inbox = self->inbox;
    rmqr_consuming *consuming = rmqr_consuming_of(inbox->core);
    rmqr_pool *pool = rmqr_pool_of(inbox);
    rmqr_consuming_enter(consuming, rmqr_now_ms());
    for (bool has_results = false; !pool->stopping && pool->live <= threads_wanted(inbox);) {
        rmqr_message *message = rmqr_core_start(inbox);
        if (message) {
            run_message(self, message);
        } else if (has_results && !(consuming->lingering && rmqr_core_results_can_wait(inbox)) &&
                   rmqr_consuming_needs_wakeup(consuming)) {
            pthread_mutex_unlock(&consuming->lock);
            rmqr_wakeup_send(consuming->publishing->done_fd);
            rmqr_consuming_enter(consuming, rmqr_now_ms());
        } else {
            pool->sleeping++;
            pthread_cond_wait(&pool->work, &consuming->lock);
            pool->sleeping--;
            consuming->core.now_ms = rmqr_max(consuming->core.now_ms, rmqr_now_ms());
        }
        has_results = message != NULL;
    }
    /* What it was woken for, or has just finished, is now for others to see to. */
    rmqr_wakeup_send(consuming->publishing->done_fd);
    if (pool->stopping)
        pthread_cond_broadcast(&pool->work);
    pool->live--;
    if (self->state == RMQR_THREAD_LIVE)
        self->state = RMQR_THREAD_ENDED;
    rmqr_consuming_leave(consuming);
    return NULL;
}

rmqr_status rmqr_pool_fill(rmqr_inbox *inbox, rmqr_error *error) {
    rmqr_pool *pool = rmqr_pool_of(inbox);
    size_t most = (size_t)inbox->options->threads + RMQR_MAX_HUNG_THREADS;
    if (!pool->threads && !(pool->threads = calloc(most, sizeof *pool->threads)))
        return rmqr_error_no_memory(error);
    for (rmqr_pool_thread *slot = pool->threads; pool->live < threads_wanted(inbox); slot++) {
        if (slot->state == RMQR_THREAD_LIVE)
            continue;
        if (slot->state == RMQR_THREAD_ENDED)
            pthread_join(slot->thread, NULL);
        *slot = (rmqr_pool_thread){.inbox = inbox};
        if (rmqr_thread_start(&slot->thread, RMQR_HANDLER_STACK, run_thread, slot, error))
            return RMQR_E_SYSTEM;
        slot->state = RMQR_THREAD_LIVE;
        pool->live++;
    }
    return RMQR_OK;
}

void rmqr_pool_stop(rmqr_inbox *inbox) {
    rmqr_consuming *consuming = rmqr_consuming_of(inbox->core);
    rmqr_pool *pool = rmqr_pool_of(inbox);
    pthread_mutex_lock(&consuming->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->work);
    for (int i = 0; pool->threads && i < inbox->options->threads + RMQR_MAX_HUNG_THREADS; i++) {
        rmqr_pool_thread *slot = &pool->threads[i];
        if (slot->state == RMQR_THREAD_NONE)
            continue;
        slot->state = RMQR_THREAD_NONE;
        /* The loop has ended, so a handler can pass its deadline with nobody to time it out. */
        while (slot->message && rmqr_now_ms() < slot->message->deadline_ms)
            rmqr_cond_wait(&pool->work, &consuming->lock, slot->message->deadline_ms);
        if (slot->message) {
            pthread_detach(slot->thread);
            continue;
        }
        pthread_mutex_unlock(&consuming->lock);
        pthread_join(slot->thread, NULL);
        pthread_mutex_lock(&consuming->lock);
    }
    pthread_mutex_unlock(&consuming->lock);
}
