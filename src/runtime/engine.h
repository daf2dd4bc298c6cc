/*
 * An engine is one main queue's outbox at work. Its owner posts a message that needs copies; the
 * publishing thread publishes them; the event thread tells the program; and the owner has the
 * message back. The engines of a worker share those two threads and one connection.
 */
#ifndef RMQR_RUNTIME_ENGINE_H
#define RMQR_RUNTIME_ENGINE_H

#include "amqp/pipeline.h"
#include "core/outbox.h"
#include "core/report.h"
#include "message/lost_count.h"
#include "topology/claim.h"
#include "topology/upkeep.h"

/* How long the broker may take over its last replies, once the time for a stop is up. */
#define RMQR_GOODBYE_MS 1000

enum { RMQR_TIME_BOUND_COUNT = 14, RMQR_MAX_NOTICES = 128 };

/* The upper bounds of the buckets for a handler's times. One more bucket takes the rest. */
extern const int64_t rmqr_time_bounds_ns[RMQR_TIME_BOUND_COUNT];

typedef struct {
    _Atomic uint64_t runs[RMQR_TIME_BOUND_COUNT + 1]; /* not cumulative */
    _Atomic uint64_t total_ns;
} rmqr_histogram;

/* What waits for the event thread. */
typedef struct {
    pthread_t thread;
    pthread_cond_t work;
    bool busy, closing;
    rmqr_list messages; /* that go back to their owners once the program has heard of them */
    size_t first, count, dropped;
    struct rmqr_notice {
        rmqr_context *context;
        rmqr_event_type type;
        char text[RMQR_EVENT_TEXT_SIZE];
    } notices[RMQR_MAX_NOTICES];
} rmqr_events;

/* The program's own connection, while a call of the library keeps it waiting. */
typedef struct rmqr_heartbeat {
    amqp_connection_state_t connection;
    int64_t due_ms;
    int status; /* librabbitmq's */
} rmqr_heartbeat;

typedef struct rmqr_publishing rmqr_publishing;

typedef enum { RMQR_FOR_ENGINE, RMQR_FOR_OWN_LOOP, RMQR_FOR_WORKER, RMQR_FOR_PUBLISHER } rmqr_use;

struct rmqr_engine {
    rmqr_context context; /* first, so that a message's context is its engine */
    rmqr_use use;
    rmqr_publishing *publishing;
    rmqr_histogram handler_times;
    struct rmqr_inbox *inbox;   /* NULL unless the library consumes for it */
    rmqr_lost_count lost_count; /* the event thread's */
    atomic_bool repair_asked;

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
    rmqr_list posted;          /* messages, or a publisher's parcels */
    rmqr_publisher *publisher; /* NULL unless the engine is one's */
    rmqr_error trouble;        /* why it has not started, or why copies are held up */
    bool described;            /* it has started, and `traits` says what its main queue is like */
    rmqr_queue_traits traits;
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

/* engine_start.c */

/* Blocks until its queues are set up. It joins `first`, unless that is NULL. */
rmqr_engine *rmqr_engine_start(const rmqr_options *options, rmqr_use use, rmqr_engine *first,
                               rmqr_error *error);
/* Both take the first engine, and cover those that joined it. Stop hands every message back. */
void rmqr_engine_stop(rmqr_engine *first);
void rmqr_engine_destroy(rmqr_engine *first);

/* mailbox.c */

/* Takes a list of messages that have begun copying, of engines that share `publishing`. */
void rmqr_post(rmqr_publishing *publishing, rmqr_list *messages);
/* Plans and posts one message that has been judged. */
rmqr_status rmqr_post_result(rmqr_message *message, rmqr_error *error);
/* Waits for a message that was marked `awaited`. If it is not back, `error` says why. */
bool rmqr_await(rmqr_engine *engine, rmqr_message *message, int64_t deadline_ms, rmqr_error *error);
/* Under the lock: gives a message back to its owner. */
void rmqr_hand_back(rmqr_publishing *publishing, rmqr_message *message);

/* publishing.c: the thread. */
void *rmqr_publishing_run(void *argument);

/* outboxes.c: between that thread's link and its outboxes. */
extern const rmqr_outbox_driver rmqr_link_outbox_driver;
void rmqr_outboxes_listen(rmqr_publishing *publishing);
void rmqr_outboxes_forget_channel(rmqr_engine *engine);

/* events.c */
void *rmqr_events_run(void *argument);
/* Waits until the program has heard of everything so far, or until the deadline. */
void rmqr_events_flush(rmqr_publishing *publishing, int64_t deadline_ms);
/* Tells the rest, and ends the thread. */
void rmqr_events_stop(rmqr_publishing *publishing);
/* For rmqr_context.notify. Not under the lock. */
void rmqr_events_notify(rmqr_context *context, rmqr_event_type type, const char *text);
/* Under the lock: hands a finished message back, once the program has heard what it wants to. */
void rmqr_events_pass_on(rmqr_publishing *publishing, rmqr_message *message);
/* Tells of a connection that is lost or back, and counts the second for every engine. */
void rmqr_report_link(rmqr_engine *first, const rmqr_link *link, rmqr_link_change change);

/* login_name.c */

/* On the publishing thread, when the signer is asking. It waits for the broker's answer. */
void rmqr_login_name_ask(rmqr_publishing *publishing);
/* Before a handler runs: waits briefly, if the message's sender depends on that answer. */
void rmqr_login_name_await(rmqr_message *message);

/* handler.c */

/*
 * Runs the handler, with any immediate retries, and judges its result, unless it kept the message
 * or is past its deadline. Returns the time at which it ended.
 */
int64_t rmqr_run_handler(rmqr_message *message);
/* Sends one if it is due. False if the connection is broken. */
bool rmqr_heartbeat_send(rmqr_heartbeat *heartbeat);
/* Tells one connection from the next, which may well reuse its address and descriptor. */
uint64_t rmqr_socket_id(amqp_connection_state_t connection);

#endif
