/* Keeping the right consumer on the main queue: none, one that feeds probes, or the usual one. */
#include "worker/worker.h"

#include "base/clock.h"
#include "base/error.h"
#include "broker/topology.h"
#include "engine/events.h"

#define WAIT_FOR_QUEUE_MS 500

/* On a slow network a fast handler may never be seen with a full prefetch, yet need a deeper one.
 */
#define MOST_TURNS_OUTGROWN 1000

void rmqr_consumer_hear(void *context, const amqp_method_t *method) {
    rmqr_worker *worker = context;
    const amqp_basic_cancel_t *cancel = method->decoded;
    if (method->id != AMQP_BASIC_CANCEL_METHOD ||
        rmqr_consumer_number(cancel->consumer_tag) != worker->session.consumer)
        return;
    worker->session.consumer = 0;
    rmqr_report(worker->engine, RMQR_EVENT_CONSUMER_LOST,
                "the broker cancelled the consumer: queue '%s' was deleted, or its node is down",
                worker->config->options.queue);
}

/* A queue that vanishes is waited for, since only its owner knows its arguments. */
static bool queue_is_there(rmqr_worker *worker) {
    rmqr_error error;
    rmqr_status status =
        rmqr_queue_ensure(&worker->link, worker->config, RMQR_MAIN_QUEUE, false, &error);
    if (status && status != RMQR_E_NOT_FOUND)
        rmqr_error_copy(rmqr_link_failure(&worker->link), &error);
    else if (status && !worker->session.queue_missing)
        rmqr_report(worker->engine, RMQR_EVENT_CONSUMER_LOST, "waiting for the queue: %s",
                    error.text);
    worker->session.queue_missing = status == RMQR_E_NOT_FOUND;
    return status == RMQR_OK;
}

/* A prefetch binds only new consumers. The old one goes last, or an auto-delete queue would too. */
static void subscribe(rmqr_worker *worker, int prefetch, bool probes) {
    rmqr_session *session = &worker->session;
    const char *queue = worker->config->options.queue;
    uint32_t old = session->consumer;
    session->consumer = worker->consumers_made + 1;
    session->consumer_prefetch = prefetch;
    session->consumer_probes = probes;
    session->turns_outgrown = 0;
    if (rmqr_link_consume(&worker->link, queue, session->consumer, prefetch))
        return;
    worker->consumers_made++;
    if (old)
        rmqr_link_cancel(&worker->link, old);
    else
        rmqr_report(worker->engine, RMQR_EVENT_CONSUMING, "consuming from queue '%s'", queue);
}

static bool is_full(const rmqr_session *session) {
    int held = 0;
    RMQR_EACH(node, &session->unacked) {
        held += RMQR_ITEM(node, rmqr_delivery, unacked)->consumer == session->consumer;
    }
    return held == session->consumer_prefetch;
}

/*
 * A quorum queue takes back, as redelivered, what is on its way to a consumer that is cancelled.
 * Nothing is on its way to a full one, so growth, which is in no hurry, waits for that moment.
 */
static bool should_replace(rmqr_session *session, int prefetch, bool probes) {
    if (probes != session->consumer_probes || prefetch < session->consumer_prefetch)
        return true;
    if (prefetch > session->consumer_prefetch)
        return is_full(session) || ++session->turns_outgrown > MOST_TURNS_OUTGROWN;
    return false;
}

void rmqr_steer_consumer(rmqr_worker *worker, int64_t now_ms, bool stopping) {
    rmqr_session *session = &worker->session;
    if (stopping) {
        uint32_t consumer = session->consumer;
        session->consumer = 0;
        if (consumer)
            rmqr_link_cancel(&worker->link, consumer);
        return;
    }
    bool probes = worker->view.breaker.open;
    int prefetch = probes ? 1 : rmqr_prefetch_review(&worker->prefetch, now_ms);
    if (session->consumer) {
        if (should_replace(session, prefetch, probes))
            subscribe(worker, prefetch, probes);
    } else if (now_ms >= session->subscribe_at_ms) {
        session->subscribe_at_ms = now_ms + WAIT_FOR_QUEUE_MS;
        if (queue_is_there(worker))
            subscribe(worker, prefetch, probes);
    }
}
