/*
 * The core on a real connection: frames become its events, and its actions become frames. The
 * worker and a program's own loop are both this, with different ways of running handlers.
 */
#ifndef RMQR_RUNTIME_CONSUMING_H
#define RMQR_RUNTIME_CONSUMING_H

#include "core/core.h"
#include "runtime/engine.h"

typedef struct {
    rmqr_inbox *inbox;
    pthread_t thread;
    enum { RMQR_THREAD_NONE, RMQR_THREAD_LIVE, RMQR_THREAD_ENDED } state;
    rmqr_message *message; /* the one that it is running */
} rmqr_pool_thread;

/* One queue's handler threads: see pool.c. */
typedef struct {
    pthread_cond_t work;
    rmqr_pool_thread *threads; /* a thread's place here is its number */
    int live, sleeping;
    bool stopping;
    bool due_wakeup; /* the loop's: it signals once it has let the lock go */
} rmqr_pool;

typedef struct {
    rmqr_inbox inbox; /* first, so that an inbox leads to its pool */
    rmqr_pool pool;
} rmqr_served_queue;

/* The last large read: see flood.c. */
typedef struct {
    rmqr_inbox *inbox;
    int64_t until_ns, message_size;
    int wanted_bytes;
} rmqr_flood;

enum { RMQR_BATCH = 256 };

/* It must be at the start of its allocation. */
typedef struct {
    rmqr_core core; /* first, so that a core is its consuming */
    rmqr_publishing *publishing;
    int queue_count;

    pthread_mutex_t lock; /* guards the core, the pools and what follows */
    bool lingering;       /* the loop will be back within a moment, and need not be woken */
    bool woken;
    bool busy;  /* a message has arrived or finished since the last turn */
    bool freed; /* by its owner, so it lasts only for handlers that are late */
    /* Memory for messages. Freed in batches, it would go back to the system each time. */
    rmqr_message *spares[RMQR_BATCH];
    size_t spare_count;

    /* The loop's own. Both batches keep system calls out from under the lock. */
    rmqr_link link;
    unsigned news;
    rmqr_flood flood;
    size_t body_read;       /* the link's, at the last turn */
    rmqr_error start_error; /* why no queue could be set up, if that is a mistake */
    amqp_bytes_t own_tag;   /* in a program's own loop, its consumer's; empty until it is known */
    uint64_t first_ack;     /* and the first tag that was acked on its channel, or 0 */
    rmqr_arrival arrivals[RMQR_BATCH];
    size_t arrival_count;
    rmqr_action actions[RMQR_BATCH];
    size_t action_count;
    rmqr_list unposted;
} rmqr_consuming;

static inline rmqr_pool *rmqr_pool_of(rmqr_inbox *inbox) {
    return &((rmqr_served_queue *)inbox)->pool;
}
static inline rmqr_consuming *rmqr_consuming_of(rmqr_core *core) { return (rmqr_consuming *)core; }

/* Allocates `size` zeroed bytes that begin with one, and adds its first queue. NULL on failure. */
void *rmqr_consuming_new(size_t size, const rmqr_options *options, rmqr_use use, rmqr_error *error);
rmqr_engine *rmqr_consuming_add(rmqr_consuming *consuming, const rmqr_options *options,
                                rmqr_use use, rmqr_error *error);
/* The link must be closed, and the pools stopped. */
void rmqr_consuming_free(rmqr_consuming *consuming);

/* Takes the lock, and brings the core's clock up to `now_ms`. */
void rmqr_consuming_enter(rmqr_consuming *consuming, int64_t now_ms);
/* Lets it go, and frees what was only waiting for this caller. */
void rmqr_consuming_leave(rmqr_consuming *consuming);
/* With the lock: true if the caller must now send to `done_fd`, to wake the loop. */
bool rmqr_consuming_needs_wakeup(rmqr_consuming *consuming);

/* For one queue, or with a NULL `queue` the limit that they share. Any thread. */
rmqr_status rmqr_consuming_set_rate(rmqr_consuming *consuming, const char *queue, double per_second,
                                    rmqr_error *error);

/* For the loop: enters, and tells the core what has arrived and what has been copied. */
void rmqr_consuming_begin_turn(rmqr_consuming *consuming);
/* After the core's step: leaves, and carries out its actions. */
void rmqr_consuming_end_turn(rmqr_consuming *consuming);
/* Waits for frames, a wakeup or the deadline. */
void rmqr_consuming_wait(rmqr_consuming *consuming, int64_t deadline_ms);
/* Tells the core that the link has failed or is being closed. */
void rmqr_consuming_disconnect(rmqr_consuming *consuming);
/* Under the lock: true once a stop has ended, and then `result` is set if that was not clean. */
bool rmqr_consuming_stopped(rmqr_consuming *consuming, rmqr_error *result);
/* The reply proves that the broker has acted on the channel's acks. */
void rmqr_consuming_close(rmqr_consuming *consuming, const rmqr_channel *channel);

/* pool.c */

/* Starts the threads that are missing: all at first, then one for each that has timed out. */
rmqr_status rmqr_pool_fill(rmqr_inbox *inbox, rmqr_error *error);
/* Waits for the handlers, but not for those that have timed out. */
void rmqr_pool_stop(rmqr_inbox *inbox);

/* flood.c */

/* For a read of `count` messages. */
void rmqr_flood_note(rmqr_flood *flood, rmqr_inbox *inbox, const rmqr_content *last, size_t count);
/* Under the lock, after the core's step. */
void rmqr_flood_aim(rmqr_flood *flood);
/* Before a read. False if a wakeup came first, and the read can wait for another turn. */
bool rmqr_flood_gather(const rmqr_flood *flood, const rmqr_link *link, int wakeup_fd,
                       int64_t deadline_ms);

/* frames.c */
void rmqr_consuming_hear_message(void *context, const rmqr_arrival *arrival);
void rmqr_consuming_hear_method(void *context, amqp_channel_t number, const amqp_method_t *method);
/* Under the lock. */
void rmqr_consuming_deliver(rmqr_consuming *consuming);
void rmqr_consuming_recycle(rmqr_core *core, rmqr_message *message);
void rmqr_consuming_act(rmqr_core *core, const rmqr_action *action);
void rmqr_consuming_send(rmqr_consuming *consuming);

#endif
