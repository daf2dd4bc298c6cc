/*
 * The worker: a loop that owns the consuming connection, and handler threads for each queue. The
 * loop runs no handler, so heartbeats flow whatever a handler does.
 */
#include "runtime/consuming.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"

#include <string.h>

/*
 * Waking the loop for each finished message would cost more than a fast handler does. So while
 * work is flowing the loop looks in by itself, and no ack waits longer than this.
 */
#define LINGER_MS 2

#define NO_THREAD_PAUSE_MS 1000

struct rmqr_worker {
    rmqr_consuming consuming;
    int stop_fd, finished_fd;
    _Atomic int64_t stop_at_ms; /* when the stop was asked for, or RMQR_NEVER */
    atomic_bool connected, has_run;

    /* The loop's, until it has ended. */
    bool has_connected, has_lost;
    rmqr_error result;
};

static rmqr_inbox *first_inbox(const rmqr_worker *worker) { return worker->consuming.core.inboxes; }

rmqr_worker *rmqr_worker_new(const rmqr_options *options, rmqr_error *error) {
    rmqr_worker *worker = rmqr_consuming_new(sizeof *worker, options, RMQR_FOR_WORKER, error);
    if (!worker)
        return NULL;
    worker->stop_at_ms = RMQR_NEVER;
    worker->stop_fd = worker->finished_fd = -1;
    if (!rmqr_wakeup_open(&worker->stop_fd, error) &&
        !rmqr_wakeup_open(&worker->finished_fd, error))
        return worker;
    rmqr_worker_free(worker);
    return NULL;
}

const rmqr_engine *rmqr_worker_add_queue(rmqr_worker *worker, const rmqr_options *options,
                                         rmqr_error *error) {
    if (rmqr_options_check(options, error))
        return NULL;
    if (worker->has_run) {
        rmqr_error_set(error, RMQR_E_INVALID, "a queue cannot be added once the worker has run");
        return NULL;
    }
    if (*options->urls && strcmp(options->urls, first_inbox(worker)->options->urls) != 0) {
        rmqr_error_set(error, RMQR_E_INVALID,
                       "a worker's queues share its connections, so queue '%s' must have the same "
                       "URL as the first, or none",
                       options->queue);
        return NULL;
    }
    double shared_rate = worker->consuming.core.rate.per_second;
    if (shared_rate > 0 && rmqr_options_check_rate(options, shared_rate, error))
        return NULL;
    return rmqr_consuming_add(&worker->consuming, options, RMQR_FOR_WORKER, error);
}

/* Notes which handlers have work, and returns when to look in on them. */
static int64_t feed(rmqr_consuming *consuming) {
    rmqr_core *core = &consuming->core;
    int64_t wake_at_ms = RMQR_NEVER;
    consuming->lingering = false;
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next) {
        rmqr_pool *pool = rmqr_pool_of(inbox);
        if (rmqr_pool_fill(inbox, NULL))
            wake_at_ms = core->now_ms + NO_THREAD_PAUSE_MS;
        bool has_work = rmqr_core_can_start(inbox);
        pool->due_wakeup = has_work && pool->sleeping > 0;
        consuming->lingering |=
            pool->due_wakeup || (consuming->busy && rmqr_core_has_flowing_work(inbox));
    }
    consuming->busy = false;
    return consuming->lingering ? core->now_ms + LINGER_MS : wake_at_ms;
}

/* What is wrong from the start is a mistake to report, and not an outage to sit out. */
static const rmqr_error *mistake(const rmqr_worker *worker) {
    const rmqr_consuming *consuming = &worker->consuming;
    if (consuming->start_error.status)
        return &consuming->start_error;
    if (!worker->has_connected && consuming->link.error.status == RMQR_E_ACCESS)
        return &consuming->link.error;
    return rmqr_core_refused(&consuming->core);
}

/* False once the stop has ended. */
static bool take_turn(rmqr_worker *worker, int64_t *wake_at_ms) {
    rmqr_consuming *consuming = &worker->consuming;
    rmqr_core *core = &consuming->core;
    rmqr_consuming_begin_turn(consuming);
    const rmqr_error *fatal = mistake(worker);
    if (fatal && worker->stop_at_ms == RMQR_NEVER) {
        worker->result = *fatal;
        rmqr_worker_stop(worker);
    }
    core->stop.at_ms = worker->stop_at_ms;
    rmqr_core_step(core);
    if (rmqr_core_unanswered(core))
        rmqr_error_set(rmqr_link_failure(&consuming->link), RMQR_E_TIMEOUT,
                       "the broker has not answered within the network timeout");
    *wake_at_ms = rmqr_min(feed(consuming), rmqr_core_stop_deadline_ms(core));
    *wake_at_ms = rmqr_min(*wake_at_ms, core->wake_at_ms);
    rmqr_flood_aim(&consuming->flood);
    bool stopped = rmqr_consuming_stopped(consuming, &worker->result);
    rmqr_consuming_end_turn(consuming);
    for (rmqr_inbox *inbox = core->inboxes; inbox; inbox = inbox->next)
        if (rmqr_pool_of(inbox)->due_wakeup)
            pthread_cond_signal(&rmqr_pool_of(inbox)->work);
    return !stopped;
}

static void hear_opened(rmqr_worker *worker) {
    rmqr_consuming *consuming = &worker->consuming;
    rmqr_consuming_enter(consuming, rmqr_now_ms());
    const rmqr_link *link = &consuming->link;
    consuming->core.cancels_on_timeout =
        link->major_version > 4 || (link->major_version == 4 && link->minor_version >= 3);
    consuming->core.round_trip_ms = link->round_trip_ms;
    rmqr_core_connected(&consuming->core);
    rmqr_consuming_leave(consuming);
    if (worker->has_lost)
        rmqr_report_link(rmqr_engine_of(first_inbox(worker)->context), &consuming->link,
                         RMQR_LINK_OPENED);
    worker->connected = worker->has_connected = true;
}

static void keep_connected(rmqr_worker *worker) {
    rmqr_link *link = &worker->consuming.link;
    rmqr_link_change change = rmqr_link_reconnect(link);
    if (change == RMQR_LINK_OPENED)
        hear_opened(worker);
    if (change != RMQR_LINK_LOST)
        return;
    if (worker->connected)
        rmqr_consuming_disconnect(&worker->consuming);
    worker->connected = false;
    worker->has_lost = true;
    if (worker->stop_at_ms == RMQR_NEVER)
        rmqr_report_link(rmqr_engine_of(first_inbox(worker)->context), link, RMQR_LINK_LOST);
}

static void say_goodbye(rmqr_worker *worker) {
    rmqr_consuming *consuming = &worker->consuming;
    rmqr_link *link = &consuming->link;
    bool had_deliveries = false;
    for (rmqr_inbox *inbox = first_inbox(worker); inbox; inbox = inbox->next) {
        had_deliveries |= inbox->channel.last_tag > 0;
        rmqr_consuming_close(consuming, &inbox->channel);
    }
    rmqr_consuming_close(consuming, &consuming->core.suspects.channel);
    rmqr_link_close(link);
    link->broken_by_message = false;
    link->reconnect_at_ms = 0;
    rmqr_consuming_disconnect(consuming);
    worker->connected = false;
    if (had_deliveries && link->error.status && !worker->result.status)
        rmqr_error_set(&worker->result, RMQR_E_CONNECTION,
                       "the connection failed during the stop, so the last messages may be "
                       "delivered again: %s",
                       link->error.text);
}

static void *run_loop(void *argument) {
    rmqr_worker *worker = argument;
    rmqr_consuming *consuming = &worker->consuming;
    for (;;) {
        if (worker->stop_at_ms == RMQR_NEVER)
            keep_connected(worker);
        else if (!rmqr_link_ok(&consuming->link))
            say_goodbye(worker);
        int64_t wake_at_ms = 0;
        if (!take_turn(worker, &wake_at_ms))
            break;
        if (rmqr_flood_gather(&consuming->flood, &consuming->link, consuming->publishing->done_fd,
                              wake_at_ms))
            rmqr_consuming_wait(consuming, wake_at_ms);
    }
    say_goodbye(worker);
    rmqr_wakeup_send(worker->finished_fd);
    return NULL;
}

static rmqr_status prepare_run(rmqr_worker *worker, rmqr_error *error) {
    rmqr_consuming *consuming = &worker->consuming;
    rmqr_publishing *publishing = consuming->publishing;
    rmqr_status status = RMQR_OK;
    consuming->link.queue_channels = 1 + consuming->queue_count;
    rmqr_consuming_enter(consuming, rmqr_now_ms());
    consuming->core.started_ms = consuming->core.now_ms;
    for (rmqr_inbox *inbox = first_inbox(worker); inbox && !status; inbox = inbox->next)
        status = rmqr_pool_fill(inbox, error);
    rmqr_consuming_leave(consuming);

    pthread_mutex_lock(&publishing->lock);
    publishing->login_asked = consuming->queue_count > 1;
    pthread_mutex_unlock(&publishing->lock);
    rmqr_wakeup_send(publishing->wakeup_fd);
    return status;
}

/* The loop has a thread of its own, which leaves this one free to enforce the stop's deadline. */
rmqr_status rmqr_worker_run(rmqr_worker *worker, rmqr_error *error) {
    if (atomic_exchange(&worker->has_run, true))
        return rmqr_error_set(error, RMQR_E_INVALID, "a worker runs once: make a new one");
    pthread_t loop;
    rmqr_status status = prepare_run(worker, error);
    if (status || (status = rmqr_thread_start(&loop, RMQR_IO_STACK, run_loop, worker, error)))
        return status;

    rmqr_wakeup_wait(worker->stop_fd, RMQR_NEVER);
    /* ThreadSanitizer knows that the stop came before the free only from a read, not a poll. */
    rmqr_wakeup_clear(worker->stop_fd);
    int64_t deadline_ms =
        worker->stop_at_ms + first_inbox(worker)->options->stop_timeout_ms + RMQR_GOODBYE_MS;
    if (worker->connected)
        rmqr_wakeup_wait(worker->finished_fd, deadline_ms);
    rmqr_link_abort(&worker->consuming.link);
    pthread_join(loop, NULL);
    rmqr_events_flush(worker->consuming.publishing, rmqr_now_ms() + RMQR_GOODBYE_MS);
    return worker->result.status ? rmqr_error_copy(error, &worker->result) : RMQR_OK;
}

void rmqr_worker_stop(rmqr_worker *worker) {
    int64_t never = RMQR_NEVER;
    if (!worker || !atomic_compare_exchange_strong(&worker->stop_at_ms, &never, rmqr_now_ms()))
        return;
    rmqr_wakeup_send(worker->consuming.publishing->done_fd);
    /* Last, because the run cannot return, and the worker be freed, before this is sent. */
    rmqr_wakeup_send(worker->stop_fd);
}

static bool is_named(const rmqr_inbox *inbox, const char *queue) {
    return !queue || strcmp(queue, inbox->options->queue) == 0;
}

static rmqr_status set_paused(rmqr_worker *worker, const char *queue, bool paused,
                              rmqr_error *error) {
    bool found = false;
    rmqr_consuming_enter(&worker->consuming, rmqr_now_ms());
    for (rmqr_inbox *inbox = first_inbox(worker); inbox; inbox = inbox->next)
        if (is_named(inbox, queue)) {
            inbox->pause.asked = paused;
            found = true;
        }
    rmqr_wakeup_send(worker->consuming.publishing->done_fd);
    rmqr_consuming_leave(&worker->consuming);
    return found ? RMQR_OK
                 : rmqr_error_set(error, RMQR_E_NOT_FOUND, "the worker has no queue '%s'", queue);
}

rmqr_status rmqr_worker_pause(rmqr_worker *worker, const char *queue, rmqr_error *error) {
    return set_paused(worker, queue, true, error);
}

rmqr_status rmqr_worker_resume(rmqr_worker *worker, const char *queue, rmqr_error *error) {
    return set_paused(worker, queue, false, error);
}

rmqr_status rmqr_worker_set_rate(rmqr_worker *worker, const char *queue, double per_second,
                                 rmqr_error *error) {
    return rmqr_consuming_set_rate(&worker->consuming, queue, per_second, error);
}

rmqr_state rmqr_worker_state(const rmqr_worker *worker, const char *queue) {
    rmqr_consuming *consuming = (rmqr_consuming *)&worker->consuming;
    int worst = -1;
    rmqr_consuming_enter(consuming, rmqr_now_ms());
    for (const rmqr_inbox *inbox = first_inbox(worker); inbox; inbox = inbox->next)
        if (is_named(inbox, queue))
            worst = (int)rmqr_max(worst, rmqr_core_state(inbox));
    rmqr_consuming_leave(consuming);
    if (worst < 0)
        return RMQR_STATE_UNKNOWN;
    return worker->stop_at_ms == RMQR_NEVER ? (rmqr_state)worst : RMQR_STATE_STOPPING;
}

const rmqr_engine *rmqr_worker_engine(const rmqr_worker *worker) {
    return rmqr_engine_of(first_inbox(worker)->context);
}

void rmqr_worker_free(rmqr_worker *worker) {
    if (!worker)
        return;
    /* A late handler may still ask for a stop, which must then touch no descriptor. */
    worker->stop_at_ms = 0;
    rmqr_wakeup_close(worker->stop_fd);
    rmqr_wakeup_close(worker->finished_fd);
    worker->consuming.core.ended = true;
    for (rmqr_inbox *inbox = first_inbox(worker); inbox; inbox = inbox->next)
        rmqr_pool_stop(inbox);
    rmqr_consuming_free(&worker->consuming);
}
