/* The way of each delivery: it arrives, is handled or copied, becomes safe, and is acked. */
#include "worker/worker.h"

#include "base/clock.h"
#include "base/error.h"

#include <stdlib.h>

/*
 * Each ack costs the broker about as much as a delivery. So for this long after one, the next
 * waits to cover more, if the prefetch has this many messages that the threads can do without.
 */
#define ACK_PAUSE_MS 5
#define LEAST_SPARE 64

static rmqr_delivery *unacked_at(rmqr_list *node) {
    return RMQR_ITEM(node, rmqr_delivery, unacked);
}

void rmqr_session_begin(rmqr_worker *worker) {
    rmqr_session *session = &worker->session;
    *session = (rmqr_session){0};
    rmqr_list_init(&session->unacked);
    rmqr_list_init(&session->arrived);
    rmqr_list_init(&session->urgent);
    rmqr_list_init(&session->safe);
    rmqr_list_init(&session->unposted);
}

/* Dropping the connection needs no memory, and gives every delivery back to the broker. */
static void out_of_memory(rmqr_worker *worker) {
    rmqr_error_no_memory(rmqr_link_failure(&worker->link));
}

void rmqr_session_copy(rmqr_worker *worker, rmqr_delivery *delivery, const rmqr_plan *plan) {
    rmqr_session *session = &worker->session;
    if (!rmqr_engine_prepare(worker->engine, &delivery->message, plan, &session->unposted)) {
        out_of_memory(worker);
        return;
    }
    session->copies++;
    session->last_copy_at_ms = rmqr_now_ms();
    /* Any other copy may wait without end, so it must hold no handler up. */
    delivery->striking = plan->optional;
    session->strikes += delivery->striking;
}

static void queue_for_handler(rmqr_session *session, rmqr_delivery *delivery) {
    rmqr_list_append(delivery->suspect ? &session->urgent : &session->arrived,
                     &delivery->message.node);
}

void rmqr_session_receive(void *context, const rmqr_arrival *arrival) {
    rmqr_worker *worker = context;
    rmqr_session *session = &worker->session;
    rmqr_delivery *delivery = malloc(sizeof *delivery);
    if (!delivery) {
        rmqr_content_release(arrival->content);
        out_of_memory(worker);
        return;
    }
    rmqr_message_init(&delivery->message, worker->config, arrival->content);
    rmqr_list_append(&session->unacked, &delivery->unacked);
    delivery->tag = arrival->tag;
    delivery->consumer = arrival->consumer;
    delivery->suspect = arrival->method == AMQP_BASIC_GET_OK_METHOD;
    delivery->in_pool = delivery->stale = delivery->probe = false;
    delivery->spared = delivery->striking = delivery->safe = false;
    if (delivery->suspect)
        session->suspect = delivery;
    session->has_delivered = true;

    if (arrival->redelivered && worker->config->options.crash_quarantine) {
        rmqr_plan plan = rmqr_plan_strike(worker->engine, &delivery->message, delivery->suspect);
        rmqr_session_copy(worker, delivery, &plan);
    } else {
        queue_for_handler(session, delivery);
    }
}

static void mark_safe(rmqr_session *session, rmqr_delivery *delivery) {
    delivery->safe = true;
    rmqr_list_append(&session->safe, &delivery->message.node);
}

static void take_copied(rmqr_worker *worker, rmqr_delivery *delivery) {
    rmqr_session *session = &worker->session;
    rmqr_outcome outcome = delivery->message.outcome;
    session->copies--;
    session->strikes -= delivery->striking;
    session->strikes_sent |= delivery->striking;
    if (outcome == RMQR_RETRIED || outcome == RMQR_DEAD)
        mark_safe(session, delivery);
    else
        queue_for_handler(session, delivery); /* the broker could not take its strike */
}

static void take_handled(rmqr_worker *worker, rmqr_delivery *delivery) {
    rmqr_message *message = &delivery->message;
    if (delivery->stale) {
        rmqr_message_destroy(message);
        return;
    }
    if (delivery == worker->session.probe)
        worker->session.probe = NULL;
    rmqr_prefetch_note(&worker->prefetch, message->content->body.len, message->handler_ns);
    if (message->code == 0) {
        mark_safe(&worker->session, delivery);
        return;
    }
    rmqr_plan plan = delivery->spared ? rmqr_plan_deferral(worker->engine, message)
                                      : rmqr_plan_failure(worker->engine, message);
    rmqr_session_copy(worker, delivery, &plan);
}

static uint64_t retire(rmqr_session *session, rmqr_delivery *delivery) {
    uint64_t tag = delivery->tag;
    if (delivery == session->suspect)
        session->suspect = NULL;
    rmqr_list_remove(&delivery->unacked);
    rmqr_list_remove(&delivery->message.node);
    rmqr_message_destroy(&delivery->message);
    return tag;
}

static int safe_at_front(const rmqr_session *session) {
    int count = 0;
    RMQR_EACH(node, &session->unacked) {
        if (!unacked_at(node)->safe)
            break;
        count++;
    }
    return count;
}

/*
 * The worker's only acks. One covers the run of safe deliveries at the front, and never passes one
 * that is not safe. Those behind a slow one are acked singly, and do not wait for it.
 */
int64_t rmqr_session_ack(rmqr_worker *worker, int64_t now_ms, bool at_once) {
    rmqr_session *session = &worker->session;
    if (rmqr_list_empty(&session->safe))
        return RMQR_NEVER;
    int spare = session->consumer_prefetch - 2 * worker->config->options.threads;
    bool due = at_once || spare < LEAST_SPARE || now_ms >= session->ack_at_ms;
    int run = safe_at_front(session);
    if (!due && run < spare / 4)
        return session->ack_at_ms;

    uint64_t through = 0;
    while (run-- > 0)
        through = retire(session, unacked_at(session->unacked.next));
    if (through)
        rmqr_link_ack(&worker->link, through, true);
    for (rmqr_list *node; due && (node = rmqr_list_pop(&session->safe));)
        rmqr_link_ack(&worker->link, retire(session, rmqr_delivery_at(node)), false);
    rmqr_link_flush(&worker->link);
    session->ack_at_ms = now_ms + ACK_PAUSE_MS;
    return rmqr_list_empty(&session->safe) ? RMQR_NEVER : session->ack_at_ms;
}

bool rmqr_session_collect(rmqr_worker *worker) {
    rmqr_session *session = &worker->session;
    for (rmqr_message *message; session->copies && (message = rmqr_poll(worker->engine, NULL));)
        take_copied(worker, rmqr_delivery_at(&message->node));

    rmqr_list done;
    rmqr_list_init(&done);
    worker->view = rmqr_pool_collect(&worker->pool, &done);
    bool busy = !rmqr_list_empty(&done);
    for (rmqr_list *node; (node = rmqr_list_pop(&done));)
        take_handled(worker, rmqr_delivery_at(node));
    rmqr_engine_post(worker->engine, &session->unposted);
    return busy;
}

void rmqr_session_end(rmqr_worker *worker) {
    rmqr_session *session = &worker->session;
    rmqr_pool_recall(&worker->pool, &session->arrived, true);
    for (rmqr_list *node; (node = rmqr_list_pop(&session->unacked));) {
        rmqr_delivery *delivery = unacked_at(node);
        if (delivery->in_pool)
            delivery->stale = true;
        else
            rmqr_message_free(&delivery->message);
    }
    /* Only now, when they are abandoned, so that the courier frees them and sends none. */
    rmqr_engine_post(worker->engine, &session->unposted);
    rmqr_session_begin(worker);
}
