/*
 * A publisher is an engine with no queues, whose outbox is given parcels in place of messages.
 * publisher.c takes them in, and publisher_results.c tells the program how each has ended.
 */
#ifndef RMQR_RUNTIME_PUBLISHER_H
#define RMQR_RUNTIME_PUBLISHER_H

#include "runtime/engine.h"

/*
 * One message. It is freed once its result has been told and the outbox has handed it back. After
 * a timeout the result comes first, because what is on the wire cannot be taken back.
 */
typedef struct {
    rmqr_parcel parcel;
    size_t size;

    /* Under the lock. */
    rmqr_list untold, due; /* its places in those lists */
    uint64_t number;
    int64_t deadline_ms;
    enum { RMQR_TICKET_OPEN, RMQR_TICKET_ANSWERED, RMQR_TICKET_EXPIRED, RMQR_TICKET_TOLD } state;
    bool in_outbox;

    /* Either a thread waits for it, or it has a callback. */
    pthread_cond_t *waiter;
    rmqr_publish_callback callback;
    void *context;
} rmqr_ticket;

struct rmqr_publisher {
    rmqr_engine *engine;
    const rmqr_options *options;
    pthread_mutex_t *lock; /* the publishing thread's */
    pthread_t callback_thread;
    uint64_t id_prefix;

    /* Under the lock. */
    pthread_cond_t has_results; /* for the callback thread */
    pthread_cond_t has_freed;   /* for threads that wait for room, or flush */
    rmqr_list untold;           /* every ticket whose result has not been told, oldest first */
    rmqr_list due;              /* those whose callback is to be called */
    uint64_t accepted;
    size_t held, held_bytes; /* of the tickets that exist */
    size_t cut_short;        /* by the close */
    bool closing, closed;
};

/* publisher_results.c */

/* The callback thread, whose argument is the publisher. */
void *rmqr_publisher_call_back(void *argument);
/* Waits for a ticket that has no callback, and is done with it. */
rmqr_status rmqr_publisher_await(rmqr_publisher *publisher, rmqr_ticket *ticket, rmqr_error *error);
/* Under the lock: takes back what the outbox has ended, and gives it what is posted. */
void rmqr_publisher_exchange(rmqr_publisher *publisher, rmqr_outbox *outbox);
/* Under the lock: why messages are held up. */
const char *rmqr_publisher_trouble(const rmqr_publisher *publisher);

#endif
