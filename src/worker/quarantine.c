/*
 * Running crash suspects alone. A suspect is fetched only once nothing else runs, so that it is
 * never held while some other message kills the process.
 */
#include "worker/worker.h"

#include "base/clock.h"
#include "broker/topology.h"

/* For suspects that another worker filed. */
#define LOOK_MS 5000

/* A crash now would duplicate pending copies, but stuck ones must not stop the work. */
#define COPY_PATIENCE_MS 2000

bool rmqr_quarantine_pauses(const rmqr_worker *worker) {
    const rmqr_session *session = &worker->session;
    /* A crash between a strike's copy and its ack would double the message, perhaps the culprit. */
    if (session->strikes > 0 || session->strikes_sent || session->hunting)
        return true;
    return session->suspect && (session->suspect->in_pool || !rmqr_list_empty(&session->urgent));
}

/* A reply proves that the broker has read the acks before it, which a crash could still discard. */
static void flush_strikes(rmqr_worker *worker) {
    rmqr_session *session = &worker->session;
    session->strikes_sent = false;
    session->look_at_ms = 0;
    rmqr_link_call(&worker->link, RMQR_MAIN_CHANNEL, AMQP_BASIC_QOS_METHOD,
                   &(amqp_basic_qos_t){.prefetch_count = 1}, NULL, NULL);
}

static int64_t hunt(rmqr_worker *worker, const char *queue, int64_t now_ms) {
    rmqr_session *session = &worker->session;
    if (!worker->view.quiet || session->strikes > 0 || !rmqr_list_empty(&session->urgent))
        return RMQR_NEVER;
    if (session->copies > 0 && now_ms < session->last_copy_at_ms + COPY_PATIENCE_MS)
        return session->last_copy_at_ms + COPY_PATIENCE_MS;
    if (session->suspect) {
        session->hunting = false; /* until the last one's copy is safe */
        return RMQR_NEVER;
    }
    rmqr_link_call(&worker->link, RMQR_MAIN_CHANNEL, AMQP_BASIC_GET_METHOD,
                   &(amqp_basic_get_t){.queue = amqp_cstring_bytes(queue)}, NULL, NULL);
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
    if (session->suspect)
        return RMQR_NEVER;
    if (now_ms >= session->look_at_ms) {
        rmqr_depth depth;
        rmqr_queue_look(&worker->link, queue, &depth, NULL);
        session->hunting = depth.messages > 0;
        session->look_at_ms = now_ms + LOOK_MS;
    }
    return session->hunting ? 0 : session->look_at_ms;
}
