/* The worker's I/O loop: connect, serve, reconnect, stop. */
#include "worker/worker.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"
#include "engine/events.h"

#include <inttypes.h>

/* After a stop, prefetched messages still start for this long, so fast handlers finish them. */
#define STOP_GRACE_MS 250

static bool is_stopping(const rmqr_worker *worker) { return worker->stop_at_ms != RMQR_NEVER; }

static int64_t stop_deadline_ms(const rmqr_worker *worker) {
    return worker->stop_at_ms + worker->config->options.stop_timeout_ms;
}

static int64_t last_start_ms(const rmqr_worker *worker) {
    return worker->stop_at_ms +
           rmqr_min(STOP_GRACE_MS, worker->config->options.stop_timeout_ms / 4);
}

static void time_out(rmqr_worker *worker) {
    rmqr_error_set(&worker->result, RMQR_E_TIMEOUT,
                   "the stop timeout of %" PRId64 " ms passed with %s; the broker will deliver the "
                   "unfinished messages again",
                   worker->config->options.stop_timeout_ms,
                   worker->view.quiet ? "copies not yet safe" : "a handler still running");
}

/* Gives the pool its work, and returns when to look at it again. */
static int64_t feed(rmqr_worker *worker, bool halted, bool busy) {
    rmqr_session *session = &worker->session;
    rmqr_list none;
    rmqr_list_init(&none);
    rmqr_engine_post(worker->engine, &session->unposted);
    bool paused = halted || rmqr_quarantine_pauses(worker);
    return rmqr_pool_feed(&worker->pool, worker->view.breaker.open ? &none : &session->arrived,
                          &session->urgent, paused, busy);
}

/* Returns when the link has failed, or a stop has finished all that it can. */
static void serve(rmqr_worker *worker) {
    rmqr_session *session = &worker->session;
    int bell = worker->pool.bell;
    bool halted = false;
    while (rmqr_link_ok(&worker->link)) {
        bool busy = rmqr_session_collect(worker);
        bool stopping = is_stopping(worker);
        int64_t now_ms = rmqr_now_ms();
        rmqr_steer_consumer(worker, now_ms, stopping);
        /* Whatever is unacked when a suspect kills the process would get a strike. */
        bool urgent = stopping || session->suspect || rmqr_quarantine_pauses(worker);
        int64_t wake_at_ms = rmqr_session_ack(worker, now_ms, urgent);
        /* A call to the broker reads frames, which only the steps after it see. */
        wake_at_ms = rmqr_min(wake_at_ms, rmqr_steer_quarantine(worker, now_ms, stopping));
        if (!session->consumer)
            wake_at_ms = rmqr_min(wake_at_ms, session->subscribe_at_ms);
        wake_at_ms = rmqr_min(wake_at_ms, rmqr_steer_outage(worker, now_ms, stopping));
        if (stopping) {
            if (halted && worker->config->options.crash_quarantine)
                rmqr_quarantine_spare_unstarted(worker);
            if (rmqr_list_empty(&session->unacked) ||
                (halted && worker->view.quiet && session->copies == 0))
                return;
            if (now_ms >= stop_deadline_ms(worker)) {
                time_out(worker);
                return;
            }
            bool was_halted = halted;
            halted = now_ms >= last_start_ms(worker);
            wake_at_ms = was_halted ? stop_deadline_ms(worker) : last_start_ms(worker);
        }
        if (!rmqr_link_ok(&worker->link))
            return;
        wake_at_ms = rmqr_min(wake_at_ms, feed(worker, halted, busy));
        if (rmqr_link_wait(&worker->link, bell, false, wake_at_ms))
            rmqr_wakeup_clear(bell);
    }
}

/* Between connections there is only what stale handlers finish, to be thrown away. */
static void idle_until(rmqr_worker *worker, int64_t deadline_ms) {
    if (rmqr_wakeup_wait(worker->pool.bell, deadline_ms))
        rmqr_wakeup_clear(worker->pool.bell);
    rmqr_session_collect(worker);
}

/* What is wrong from the start is a mistake to report, and not an outage to sit out. */
static bool is_fatal(const rmqr_worker *worker) {
    rmqr_status status = worker->link.error.status;
    return worker->consumers_made == 0 &&
           (status == RMQR_E_ACCESS || status == RMQR_E_CONFLICT || status == RMQR_E_BUSY);
}

static void connect_and_serve(rmqr_worker *worker, bool again) {
    if (rmqr_link_open(&worker->link))
        return;
    worker->connected = true;
    if (again)
        rmqr_report_reconnected(worker->engine, &worker->link);
    serve(worker);
    bool had_deliveries = worker->session.has_delivered;
    /* Before the goodbye, so that no handler starts on a message that is going back. */
    rmqr_session_end(worker);
    rmqr_link_land_acks(&worker->link, worker->config->options.queue);
    rmqr_link_close(&worker->link);
    rmqr_session_end(worker);
    if (is_stopping(worker) && had_deliveries && worker->link.error.status &&
        !worker->result.status)
        rmqr_error_set(&worker->result, RMQR_E_CONNECTION,
                       "the connection failed during the stop, so the last messages may be "
                       "delivered again: %s",
                       worker->link.error.text);
    worker->connected = false;
}

void *rmqr_loop_run(void *argument) {
    rmqr_worker *worker = argument;
    rmqr_session_begin(worker);
    for (bool again = false; !is_stopping(worker); again = true) {
        connect_and_serve(worker, again);
        if (is_stopping(worker))
            break;
        if (is_fatal(worker)) {
            rmqr_error_set(&worker->result, worker->link.error.status,
                           "cannot consume from queue '%s': %s", worker->config->options.queue,
                           worker->link.error.text);
            rmqr_worker_stop(worker);
            break;
        }
        int64_t reconnect_at_ms = rmqr_report_lost(worker->engine, &worker->link);
        while (!is_stopping(worker) && rmqr_now_ms() < reconnect_at_ms)
            idle_until(worker, reconnect_at_ms);
    }

    idle_until(worker, 0);
    while (!worker->view.quiet && rmqr_now_ms() < stop_deadline_ms(worker))
        idle_until(worker, stop_deadline_ms(worker));
    if (!worker->view.quiet)
        time_out(worker);
    rmqr_wakeup_send(worker->finished_bell);
    return NULL;
}
