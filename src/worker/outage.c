/*
 * The worker while its breaker is open. It holds one message, the next probe, and puts the rest
 * off through a lane: a requeue would use up a quorum queue's delivery limit, and would bring the
 * same message straight back.
 */
#include "worker/worker.h"

#include "base/clock.h"
#include "engine/events.h"

static void report_change(rmqr_worker *worker) {
    const rmqr_breaker *breaker = &worker->view.breaker;
    if (breaker->open == worker->breaker_open)
        return;
    worker->breaker_open = breaker->open;
    rmqr_stats_set(&worker->engine->stats, RMQR_COUNT_BREAKER_OPEN, breaker->open);
    if (breaker->open)
        rmqr_report(worker->engine, RMQR_EVENT_BREAKER_OPENED,
                    "the breaker is open after %d transient failures in a row: probing with one "
                    "message at a time",
                    breaker->policy.threshold);
    else
        rmqr_report(worker->engine, RMQR_EVENT_BREAKER_CLOSED,
                    "the breaker is closed: a probe succeeded");
}

static void defer_prefetched(rmqr_worker *worker) {
    rmqr_session *session = &worker->session;
    RMQR_EACH(node, &session->arrived) {
        rmqr_delivery *delivery = rmqr_delivery_at(node);
        if (session->consumer_probes && delivery->consumer == session->consumer)
            continue;
        rmqr_list_remove(node);
        rmqr_plan plan = rmqr_plan_deferral(worker->engine, &delivery->message);
        rmqr_session_copy(worker, delivery, &plan);
    }
}

int64_t rmqr_steer_outage(rmqr_worker *worker, int64_t now_ms, bool stopping) {
    rmqr_session *session = &worker->session;
    report_change(worker);
    if (!worker->view.breaker.open || stopping)
        return RMQR_NEVER;
    rmqr_pool_recall(&worker->pool, &session->arrived, false);
    defer_prefetched(worker);
    if (session->probe || rmqr_list_empty(&session->arrived))
        return RMQR_NEVER;
    if (now_ms < worker->view.breaker.probe_at_ms)
        return worker->view.breaker.probe_at_ms;
    rmqr_list *node = rmqr_list_pop(&session->arrived);
    session->probe = rmqr_delivery_at(node);
    session->probe->probe = true;
    rmqr_list_append(&session->urgent, node);
    return RMQR_NEVER;
}
