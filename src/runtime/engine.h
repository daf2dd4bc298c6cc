/*
 * An engine is one main queue's outbox at work. Its owner posts a message that needs copies; the
 * publishing thread publishes them; the event thread tells the program; and the owner has the
 * message back. The engines of a worker share those two threads and one connection.
 */
#ifndef RMQR_RUNTIME_ENGINE_H
#define RMQR_RUNTIME_ENGINE_H

#include "amqp/pipeline.h"
#include "core/outbox.h"
#include "message/lost_count.h"
#include "runtime/histogram.h"
#include "runtime/notices.h"
#include "topology/claim.h"
#include "topology/upkeep.h"

typedef struct rmqr_publishing rmqr_publishing;

typedef enum { RMQR_FOR_ENGINE, RMQR_FOR_OWN_LOOP, RMQR_FOR_WORKER, RMQR_FOR_PUBLISHER } rmqr_use;

struct rmqr_engine {
    rmqr_context context; /* first, so that a message's context is its engine */
    rmqr_use use;
    rmqr_publishing *publishing;
    rmqr_histogram handler_times;
    struct rmqr_inbox *inbox;   /* NULL unless the library consumes for it */
    rmqr_lost_count lost_count; /* the event thread's */

    /* The publishing thread's. */
    rmqr_engine *next;
    rmqr_setup setup;
    rmqr_upkeep upkeep;
    rmqr_pipeline pipeline;
    rmqr_outbox outbox;
    bool channel_open, started;
    rmqr_error start_error;
    int64_t start_at_ms;

    /* Under the lock. */
    bool joined;
    rmqr_list posted;
    rmqr_publisher *publisher; /* NULL unless the engine is one's */
    rmqr_error trouble;        /* why it has not started, or why copies are held up */
    bool described;            /* it has started, and `traits` says what its main queue is like */
    rmqr_queue_traits traits;
    bool repair_asked;
};

struct rmqr_publishing {
    char failed_by[RMQR_NAME_SIZE + 16];
    rmqr_signer signer;
    pthread_t thread;
    int wakeup_fd; /* the thread's */
    int done_fd;   /* readable while `done` has messages */
    atomic_bool connected;
    atomic_size_t address; /* the URL that it uses */
    atomic_uint news;      /* rises when an engine is described */

    /* The thread's. */
    rmqr_link link;
    rmqr_claim claim;
    rmqr_engine *engines;
    rmqr_error outage; /* why the connection is down or blocked */
    bool needs_room;   /* in the socket */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    rmqr_engine *joining; /* set by its creator, and cleared by the thread */
    bool login_asked;     /* engines have joined since the claim was sent */
    bool stopping, stopped;
    rmqr_list done; /* messages, for rmqr_poll */
    rmqr_events events;
};

#define RMQR_EACH_ENGINE(engine, publishing)                                                       \
    for (rmqr_engine * (engine) = (publishing)->engines; (engine); (engine) = (engine)->next)

static inline rmqr_engine *rmqr_engine_of(rmqr_context *context) { return (rmqr_engine *)context; }

static inline bool rmqr_has_queues(const rmqr_engine *engine) {
    return engine->use != RMQR_FOR_PUBLISHER;
}

/* True if a start that failed so is a mistake to report, and not an outage to sit out. */
static inline bool rmqr_is_mistake(rmqr_status status) {
    return status != RMQR_OK && status != RMQR_E_CONNECTION && status != RMQR_E_TIMEOUT &&
           status != RMQR_E_NOT_FOUND;
}

/* mailbox.c */

/* Takes a list of messages that have begun copying, of engines that share `publishing`. */
void rmqr_post(rmqr_publishing *publishing, rmqr_list *messages);
/* Plans and posts one message that has been judged. */
rmqr_status rmqr_post_result(rmqr_message *message, rmqr_error *error);
/* Waits for a message that was marked `awaited`. If it is not back, `error` says why. */
bool rmqr_await(rmqr_engine *engine, rmqr_message *message, int64_t deadline_ms, rmqr_error *error);
/* Moves every message that is back to `list`, and leaves `done_fd` as it is. */
void rmqr_take_done(rmqr_publishing *publishing, rmqr_list *list);
/* Under the lock: gives a message back to its owner. */
void rmqr_hand_back(rmqr_publishing *publishing, rmqr_message *message);

/* publishing.c: the thread. */
void *rmqr_publishing_run(void *argument);

/* outboxes.c: between that thread's link and its outboxes. */
extern const rmqr_outbox_driver rmqr_link_outbox_driver;
void rmqr_outboxes_listen(rmqr_publishing *publishing);
void rmqr_outboxes_lose_channel(rmqr_engine *engine, const rmqr_error *cause);

#endif
