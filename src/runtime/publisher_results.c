/*
 * Telling the program how each message has ended, exactly once. Timeouts are kept here, and not in
 * the outbox, so that they hold while the publishing thread waits for a connect.
 */
#include "runtime/publisher.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"

#include <inttypes.h>
#include <stdlib.h>

/* Bounds the time for which finished messages still take up room. */
#define CALLBACKS_AT_ONCE 256

const char *rmqr_publisher_trouble(const rmqr_publisher *publisher) {
    const rmqr_error *trouble = &publisher->engine->trouble;
    return trouble->status ? trouble->text : "the broker has not answered yet";
}

static void free_if_done(rmqr_publisher *publisher, rmqr_ticket *ticket) {
    if (ticket->in_outbox || ticket->state != RMQR_TICKET_TOLD)
        return;
    publisher->held--;
    publisher->held_bytes -= ticket->size;
    free(ticket);
}

static void mark_told(rmqr_publisher *publisher, rmqr_ticket *ticket) {
    ticket->state = RMQR_TICKET_TOLD;
    rmqr_list_remove(&ticket->untold);
    free_if_done(publisher, ticket);
}

static void expire(rmqr_ticket *ticket) {
    ticket->state = RMQR_TICKET_EXPIRED;
    ticket->parcel.abandoned = true;
}

static rmqr_status explain_expiry(const rmqr_publisher *publisher, rmqr_error *error) {
    return rmqr_error_set(error, RMQR_E_UNCONFIRMED,
                          "it may or may not have arrived, with no confirm in %" PRId64 " ms: %s",
                          publisher->options->publish_timeout_ms,
                          rmqr_publisher_trouble(publisher));
}

static void take_back(rmqr_publisher *publisher, rmqr_ticket *ticket) {
    ticket->in_outbox = false;
    if (ticket->state != RMQR_TICKET_OPEN) {
        free_if_done(publisher, ticket);
        pthread_cond_broadcast(&publisher->has_freed);
        return;
    }
    ticket->state = RMQR_TICKET_ANSWERED;
    if (publisher->closing && ticket->parcel.result.status == RMQR_E_UNCONFIRMED)
        publisher->cut_short++;
    if (ticket->callback)
        rmqr_list_append(&publisher->due, &ticket->due);
    else if (ticket->waiter)
        pthread_cond_signal(ticket->waiter);
}

void rmqr_publisher_exchange(rmqr_publisher *publisher, rmqr_outbox *outbox) {
    for (rmqr_list *node; (node = rmqr_list_pop(&outbox->ended));)
        take_back(publisher, RMQR_ITEM(node, rmqr_ticket, parcel.copy.publication.node));
    if (!rmqr_list_empty(&publisher->due))
        pthread_cond_signal(&publisher->has_results);
    rmqr_outbox_add_parcels(outbox, &publisher->engine->posted);
}

rmqr_status rmqr_publisher_await(rmqr_publisher *publisher, rmqr_ticket *ticket,
                                 rmqr_error *error) {
    /* A condition of its own, so that a confirm wakes only this thread. */
    pthread_cond_t answered;
    rmqr_cond_init(&answered);
    pthread_mutex_lock(publisher->lock);
    ticket->waiter = &answered;
    for (bool in_time = true; in_time && ticket->state == RMQR_TICKET_OPEN;)
        in_time = rmqr_cond_wait(&answered, publisher->lock, ticket->deadline_ms);
    ticket->waiter = NULL;
    rmqr_status status = RMQR_OK;
    if (ticket->state == RMQR_TICKET_OPEN) {
        expire(ticket);
        status = explain_expiry(publisher, error);
    } else if (ticket->parcel.result.status) {
        status = rmqr_error_copy(error, &ticket->parcel.result);
    }
    mark_told(publisher, ticket);
    pthread_cond_broadcast(&publisher->has_freed);
    pthread_mutex_unlock(publisher->lock);
    pthread_cond_destroy(&answered);
    return status;
}

/* Returns when the next ticket that has a callback can expire. */
static int64_t expire_overdue(rmqr_publisher *publisher) {
    int64_t now_ms = rmqr_now_ms();
    RMQR_EACH(node, &publisher->untold) {
        rmqr_ticket *ticket = RMQR_ITEM(node, rmqr_ticket, untold);
        if (!ticket->callback || ticket->state != RMQR_TICKET_OPEN)
            continue;
        if (ticket->deadline_ms > now_ms)
            return ticket->deadline_ms;
        expire(ticket);
        rmqr_list_append(&publisher->due, &ticket->due);
    }
    return now_ms + publisher->options->publish_timeout_ms;
}

/* It lets go of the lock meanwhile. No other thread changes the state of a ticket that is due. */
static void call_some(rmqr_publisher *publisher) {
    rmqr_ticket *batch[CALLBACKS_AT_ONCE];
    size_t count = 0;
    rmqr_error expiry = {RMQR_OK, ""};
    while (count < CALLBACKS_AT_ONCE && !rmqr_list_empty(&publisher->due)) {
        batch[count] = RMQR_ITEM(rmqr_list_pop(&publisher->due), rmqr_ticket, due);
        if (batch[count++]->state == RMQR_TICKET_EXPIRED && !expiry.status)
            explain_expiry(publisher, &expiry);
    }
    pthread_mutex_unlock(publisher->lock);
    for (size_t i = 0; i < count; i++) {
        const rmqr_ticket *ticket = batch[i];
        ticket->callback(ticket->state == RMQR_TICKET_EXPIRED ? &expiry : &ticket->parcel.result,
                         ticket->context);
    }
    pthread_mutex_lock(publisher->lock);
    for (size_t i = 0; i < count; i++)
        mark_told(publisher, batch[i]);
    pthread_cond_broadcast(&publisher->has_freed);
}

void *rmqr_publisher_call_back(void *argument) {
    rmqr_publisher *publisher = argument;
    int64_t expire_at_ms = 0;
    pthread_mutex_lock(publisher->lock);
    for (;;) {
        if (rmqr_now_ms() >= expire_at_ms)
            expire_at_ms = expire_overdue(publisher);
        if (!rmqr_list_empty(&publisher->due))
            call_some(publisher);
        else if (publisher->closed)
            break;
        else
            rmqr_cond_wait(&publisher->has_results, publisher->lock, expire_at_ms);
    }
    pthread_mutex_unlock(publisher->lock);
    return NULL;
}
