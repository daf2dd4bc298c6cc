/*
 * Running crash suspects alone. A suspect is fetched only once nothing else runs, so that it is
 * never held while some other message kills the process.
 */
#include "worker/worker.h"

#include "base/clock.h"
#include "broker/topology.h"
#include "engine/events.h"

#include <inttypes.h>

/* For suspects that another worker filed. */
#define LOOK_MS 5000

/* A crash now would duplicate pending copies, but stuck ones must not stop the work. */
#define COPY_PATIENCE_MS 2000

/* How long idle threads wait for a running handler. It doubles, so slow handlers get their time. */
#define HANDLER_PATIENCE_MS 5000
#define MAX_HANDLER_PATIENCE_MS 3600000

/* A refused fetch costs the connection, and so gives every prefetched message a strike. */
#define BARRED_MS 600000

bool rmqr_quarantine_pauses(const rmqr_worker *worker) {
    const rmqr_session *session = &worker->session;
    /* A crash between a strike's copy and its ack would double the message, perhaps the culprit. */
    if (session->strikes > 0 || session->strikes_sent || session->hunting)
        return true;
    return session->suspect && (session->suspect->in_pool || !rmqr_list_empty(&session->urgent));
}

void rmqr_quarantine_spare_unstarted(rmqr_worker *worker) {
    rmqr_session *session = &worker->session;
    rmqr_pool_recall(&worker->pool, &session->arrived, false);
    RMQR_EACH(node, &session->arrived) {
        rmqr_delivery *delivery = rmqr_delivery_at(node);
        if (delivery->message.history.crash_count == 0 || delivery->striking)
            continue;
        rmqr_list_remove(node);
        rmqr_plan plan = rmqr_plan_deferral(worker->engine, &delivery->message);
        plan.optional = true;
        rmqr_session_copy(worker, delivery, &plan);
    }
}

/* A reply proves that the broker has read the acks before it, which a crash could still discard. */
static void flush_strikes(rmqr_worker *worker) {
    rmqr_session *session = &worker->session;
    session->strikes_sent = false;
    session->look_at_ms = 0;
    rmqr_link_call(&worker->link, RMQR_MAIN_CHANNEL, AMQP_BASIC_QOS_METHOD,
                   &(amqp_basic_qos_t){.prefetch_count = 1}, NULL, NULL);
}

/* One handler that hangs must not keep the other threads paused for ever. */
static int64_t await_handlers(rmqr_worker *worker, const char *queue, int64_t now_ms) {
    rmqr_session *session = &worker->session;
    int64_t patience_ms =
        rmqr_doubling_ms(HANDLER_PATIENCE_MS, session->hunts_given_up, MAX_HANDLER_PATIENCE_MS);
    if (now_ms < session->hunt_began_ms + patience_ms)
        return session->hunt_began_ms + patience_ms;
    session->hunting = false;
    session->hunts_given_up += patience_ms < MAX_HANDLER_PATIENCE_MS;
    rmqr_pool_mark_overdue(&worker->pool);
    rmqr_report(worker->engine, RMQR_EVENT_WARNING,
                "a handler has run for over %" PRId64
                " ms, so the messages in '%s', which must run alone, wait until it returns",
                patience_ms, queue);
    return 0;
}

static int64_t hunt(rmqr_worker *worker, const char *queue, int64_t now_ms) {
    rmqr_session *session = &worker->session;
    if (!worker->view.quiet && !worker->view.full && !session->suspect)
        return await_handlers(worker, queue, now_ms);
    if (!worker->view.quiet || session->strikes > 0 || !rmqr_list_empty(&session->urgent))
        return RMQR_NEVER;
    if (session->copies > 0 && now_ms < session->last_copy_at_ms + COPY_PATIENCE_MS)
        return session->last_copy_at_ms + COPY_PATIENCE_MS;
    if (session->suspect) {
        session->hunting = false; /* until the last one's copy is safe */
        return RMQR_NEVER;
    }
    if (rmqr_link_call(&worker->link, RMQR_MAIN_CHANNEL, AMQP_BASIC_GET_METHOD,
                       &(amqp_basic_get_t){.queue = amqp_cstring_bytes(queue)}, NULL,
                       NULL) == RMQR_E_ACCESS)
        worker->suspects_barred_until_ms = now_ms + BARRED_MS;
    session->hunts_given_up = 0;
    session->hunting = session->suspect != NULL;
    return 0;
}

int64_t rmqr_steer_quarantine(rmqr_worker *worker, int64_t now_ms, bool stopping) {
    rmqr_session *session = &worker->session;
    if (session->strikes_sent && session->strikes == 0)
        flush_strikes(worker);
    if (!worker->config->options.crash_quarantine || stopping || worker->view.breaker.open) {
        session->hunting = false;
        return RMQR_NEVER;
    }
    const char *queue = worker->config->queues[rmqr_suspect_queue(worker->config)];
    if (session->hunting)
        return hunt(worker, queue, now_ms);
    if (session->suspect || worker->view.overdue)
        return RMQR_NEVER;
    session->look_at_ms = rmqr_max(session->look_at_ms, worker->suspects_barred_until_ms);
    if (now_ms >= session->look_at_ms) {
        rmqr_depth depth;
        rmqr_queue_look(&worker->link, queue, &depth, NULL);
        session->hunting = depth.messages > 0;
        session->hunt_began_ms = now_ms;
        session->look_at_ms = now_ms + LOOK_MS;
    }
    return session->hunting ? 0 : session->look_at_ms;
}
