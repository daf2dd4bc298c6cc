/*
 * rmqretry: retries, backoff and a dead-letter queue for RabbitMQ consumers.
 * SPDX-License-Identifier: MIT
 *
 * The promise: a delivery is acked only when it is safe. Safe means that the handler succeeded,
 * or that the broker confirmed a persistent copy in a retry queue or the dead-letter queue (DLQ).
 * A fault may duplicate a message and never loses one.
 *
 * Three ways in:
 *   rmqr_worker_run           the library consumes, and calls your handler
 *   rmqr_consume              your librabbitmq loop calls it in place of amqp_consume_message
 *                             (or reads deliveries itself, for rmqr_dispatch or rmqr_settle)
 *   rmqr_submit, rmqr_poll    your event loop consumes and acks, and never blocks
 *
 * Unless a declaration says otherwise:
 *   - a call does not block, and an object is used by one thread at a time;
 *   - arguments are borrowed for the call, and pointers must not be NULL;
 *   - `error` may be NULL, and is written only when the call fails;
 *   - a *_free function accepts NULL;
 *   - enums gain values, and structs that the library hands out gain fields at their end.
 *
 * The library prints nothing unasked, installs no signal handler and never exits. Its threads block
 * asynchronous signals and do not survive fork(): create engines and workers after forking.
 */
#ifndef RMQRETRY_H
#define RMQRETRY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* librabbitmq 0.12 moved its headers. */
#if __has_include(<rabbitmq-c/amqp.h>)
#include <rabbitmq-c/amqp.h>
#else
#include <amqp.h>
#endif

#define RMQR_VERSION_MAJOR 1
#define RMQR_VERSION_MINOR 0
#define RMQR_VERSION_PATCH 0

#define RMQR_API __attribute__((visibility("default")))
#define RMQR_MUST_USE __attribute__((warn_unused_result))

#ifdef __cplusplus
extern "C" {
#endif

/* The version of the library that is running, such as "1.0.0". Any thread. */
RMQR_API const char *rmqr_version(void);

/* ---- Errors --------------------------------------------------------------------------------- */

/* How a library call went. A handler's own error codes are plain ints, and never these. */
typedef enum {
    RMQR_OK = 0,
    RMQR_E_INVALID = 1,     /* a bad option, URL or argument, or a call out of turn */
    RMQR_E_NO_MEMORY = 2,   /* an allocation failed */
    RMQR_E_SYSTEM = 3,      /* no thread or file descriptor to be had */
    RMQR_E_CONNECTION = 4,  /* the broker is unreachable, or the connection broke */
    RMQR_E_TLS = 5,         /* a certificate, key or handshake is wrong */
    RMQR_E_ACCESS = 6,      /* the login, the vhost or a permission was refused */
    RMQR_E_NOT_FOUND = 7,   /* a queue or exchange does not exist */
    RMQR_E_CONFLICT = 8,    /* a queue or exchange exists with other arguments */
    RMQR_E_BUSY = 9,        /* another connection holds the queue */
    RMQR_E_REFUSED = 10,    /* the broker would not take a message */
    RMQR_E_TIMEOUT = 11,    /* a wait reached its limit */
    RMQR_E_UNSUPPORTED = 12 /* the broker is not RabbitMQ 3.10 or later */
} rmqr_status;

/* You allocate this one, so it never grows. */
typedef struct {
    rmqr_status status;
    char text[512]; /* one printable line of UTF-8 that names the cause, and never a password */
} rmqr_error;

/* ---- Messages ------------------------------------------------------------------------------- */

/* One delivery. What the accessors return lives as long as the message. */
typedef struct rmqr_message rmqr_message;

/* Not terminated by a NUL. */
RMQR_API amqp_bytes_t rmqr_message_body(const rmqr_message *message);
/*
 * Test `_flags` before reading a field. After a retry, a crash strike or an open breaker, the
 * producer's `expiration` and `user_id` are only in x-original-* headers, which anyone can write.
 */
RMQR_API const amqp_basic_properties_t *rmqr_message_properties(const rmqr_message *message);
/* The first header of that name, or NULL. */
RMQR_API const amqp_field_value_t *rmqr_message_header(const rmqr_message *message,
                                                       const char *name);
/* Where the producer published the message: the same on every attempt, and after a replay. */
RMQR_API amqp_bytes_t rmqr_message_exchange(const rmqr_message *message);
RMQR_API amqp_bytes_t rmqr_message_routing_key(const rmqr_message *message);
/* 1 at first and after a replay, and one more for each retry, immediate or delayed. */
RMQR_API int rmqr_message_attempt(const rmqr_message *message);
/*
 * True if the policy has no retries left. A rule for the error's code, or an open breaker, may
 * still spare the message.
 */
RMQR_API bool rmqr_message_is_last_attempt(const rmqr_message *message);
/* True if the message has come back from the DLQ, by a replay or by hand. */
RMQR_API bool rmqr_message_is_replayed(const rmqr_message *message);
/* The text of this attempt's failure, or "". For classifiers and event callbacks. */
RMQR_API const char *rmqr_message_reason(const rmqr_message *message);

/*
 * Records why the handler fails, and gives back `code` for it to return:
 *
 *     return rmqr_fail(message, EINVAL, "order %s has no customer", id);
 *
 * The code is yours and is no verdict: only a classifier makes a failure poison. A code of 0 would
 * mean success, so it becomes -1. The text is cut to 1 KiB of valid UTF-8.
 */
RMQR_API RMQR_MUST_USE int rmqr_fail(rmqr_message *message, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/*
 * If this attempt fails as transient, retry after `delay_ms` instead of the policy's delay, and
 * skip the immediate retries, which count as spent. It spends a delayed retry as usual. A delay
 * beyond the longest retry queue is capped and reported: see rmqr_options_set_max_retry_after_ms.
 * For handlers and classifiers.
 */
RMQR_API void rmqr_retry_after_ms(rmqr_message *message, int64_t delay_ms);

/*
 * Under rmqr_consume and rmqr_dispatch, sends a heartbeat on your connection when one is due: a
 * slow handler calls it at least once a heartbeat interval. False if that connection is broken, in
 * which case the message will be delivered again. Elsewhere it does nothing and returns true.
 */
RMQR_API bool rmqr_keep_alive(rmqr_message *message);

/*
 * Adds a follow-up message, which is published only if the handler succeeds. The delivery is acked
 * once the broker has confirmed all of its follow-ups, so each is sent at least once. One that the
 * broker refuses or cannot route is reported and sent again, and the handler does not run again.
 *
 * The arguments are copied. `exchange` is "" for the default one, and `properties` may be NULL. The
 * follow-up is persistent unless they say otherwise. If it cannot be sent at all, or there is no
 * memory for it, a success becomes a transient failure with the code EMSGSIZE.
 */
RMQR_API void rmqr_emit(rmqr_message *message, const char *exchange, const char *routing_key,
                        const amqp_basic_properties_t *properties, amqp_bytes_t body);

/*
 * Keeps the message after the handler returns, for a batch or for asynchronous I/O. The handler's
 * return value is then ignored. Call this before any other thread can see the message, and then
 * rmqr_finish exactly once. No more handlers start while option max_kept messages are kept.
 * False, and nothing is kept, under rmqr_dispatch.
 */
RMQR_API bool rmqr_keep(rmqr_message *message);

/*
 * Gives a kept message its result, as a handler would return it, and ends your use of it. Any
 * thread; the classifier runs on it. It is still due after a timeout, a stop or rmqr_worker_free,
 * although the result is then ignored. There are no immediate retries.
 */
RMQR_API void rmqr_finish(rmqr_message *message, int code);

/* Until option handler_timeout_ms gives up on the message: 0 after that, INT64_MAX if not set. */
RMQR_API int64_t rmqr_message_time_left_ms(const rmqr_message *message);

/* The most handlers of one queue that may time out, go on running, and have their thread replaced.
 */
#define RMQR_MAX_TIMED_OUT 64

/*
 * The number of the handler's thread among its queue's, for per-thread resources: from 0, and below
 * option threads. With a handler timeout it can be up to RMQR_MAX_TIMED_OUT higher, since a thread
 * that hangs keeps its number.
 */
RMQR_API int rmqr_message_thread(const rmqr_message *message);

/* ---- Callbacks ------------------------------------------------------------------------------ */

/*
 * Returns 0 for success, else an error code of your own. The message is yours until you return.
 * A worker calls it on its own threads, on several at once if you ask for them.
 */
typedef int (*rmqr_handler)(rmqr_message *message, void *context);

/* For classifiers. From a handler, either would be just another error code. */
typedef enum {
    RMQR_TRANSIENT = 1, /* retry, while retries are left */
    RMQR_POISON = 2     /* straight to the DLQ */
} rmqr_verdict;

/* Judges a failure, on the thread where it happened. */
typedef rmqr_verdict (*rmqr_classifier)(rmqr_message *message, int code, void *context);

typedef enum {
    RMQR_EVENT_RETRIED = 0,         /* a copy is safe in a retry queue */
    RMQR_EVENT_DEAD_LETTERED = 1,   /* a copy is safe in the DLQ */
    RMQR_EVENT_DEFERRED = 2,        /* a message was put off, with no retry spent */
    RMQR_EVENT_SUSPECTED = 3,       /* a redelivered message got a crash strike */
    RMQR_EVENT_DELAY_CAPPED = 4,    /* a retry-after was longer than the longest retry queue */
    RMQR_EVENT_COPY_REFUSED = 5,    /* the original stays unacked; at most one a second */
    RMQR_EVENT_BLOCKED = 6,         /* a broker alarm has paused the copies */
    RMQR_EVENT_UNBLOCKED = 7,       /* the alarm is over, on the same connection */
    RMQR_EVENT_CONNECTION_LOST = 8, /* also for each failed try to reconnect */
    RMQR_EVENT_RECONNECTED = 9,     /* a lost connection is back */
    RMQR_EVENT_CONSUMING = 10,      /* the worker has started, or resumed, consuming */
    RMQR_EVENT_CONSUMER_LOST = 11,  /* the broker cancelled the consumer, or the queue is gone */
    RMQR_EVENT_BREAKER_OPENED = 12,
    RMQR_EVENT_BREAKER_CLOSED = 13,
    RMQR_EVENT_WARNING = 14,        /* something that an operator should look at */
    RMQR_EVENT_QUEUE_VANISHED = 15, /* one of the library's queues was deleted, with any messages */
    RMQR_EVENT_STALLED = 16         /* work cannot go on, and the text says why */
} rmqr_event_type;

/* Valid during the callback. */
typedef struct {
    rmqr_event_type type;
    const char *name;  /* the type in lower case, such as "dead_lettered" */
    const char *text;  /* one printable line for a log */
    const char *queue; /* the main queue */

    /* For an event about one message; else NULL or 0. */
    const rmqr_message *message;
    const char *target;        /* the queue that took the copy */
    const char *failure_id;    /* x-failure-id; NULL if the copy records no failure */
    const char *failure_class; /* of a dead letter: "poison", "exhausted", "crash", "oversize" */
    int code;                  /* the handler's error code */
    int64_t delay_ms;          /* until the message returns */
} rmqr_event;

/*
 * Called on a thread of the library, one event at a time for each engine or worker. Return soon:
 * failed messages stay unacked meanwhile, and past 128 other events are dropped. It may read the
 * message, counters and state, and stop or pause a worker, and must call nothing else of this
 * library.
 */
typedef void (*rmqr_event_callback)(const rmqr_event *event, void *context);

/*
 * Opens a connection in place of the URL, for your own TLS, SASL or failover. Log in with
 * amqp_login_with_properties, passing `client_properties`, a frame_max of 131072 and a heartbeat;
 * open no channel; and give each step a timeout. The library owns what you return. On failure
 * return NULL and fill in `error`. May be called on two threads at once.
 */
typedef amqp_connection_state_t (*rmqr_connect_hook)(const amqp_table_t *client_properties,
                                                     rmqr_error *error, void *context);

#include "rmqretry_options.h"

/* ---- The engine ----------------------------------------------------------------------------- */

/* Makes the copies for one queue, on a connection and a thread of its own. Threads may share it. */
typedef struct rmqr_engine rmqr_engine;

/*
 * Connects and declares the retry queues and the DLQ; the main queue must exist. Blocks, within
 * the network timeout for each step. NULL on failure. Later it reconnects by itself.
 */
RMQR_API rmqr_engine *rmqr_engine_new(const rmqr_options *options, rmqr_error *error);

/*
 * Abandons the copies that are not yet safe. You still free your messages, before or after.
 * Blocks for up to a second, or until a connect that is under way times out.
 */
RMQR_API void rmqr_engine_free(rmqr_engine *engine);

typedef enum {
    RMQR_COUNT_SUCCEEDED = 0, /* successes that a handler returned or rmqr_settle was told of */
    RMQR_COUNT_RETRIED = 1,
    RMQR_COUNT_DEAD_POISON = 2,
    RMQR_COUNT_DEAD_EXHAUSTED = 3,
    RMQR_COUNT_DEAD_CRASH = 4,
    RMQR_COUNT_DEAD_OVERSIZE = 5,
    RMQR_COUNT_DEFERRED = 6,
    RMQR_COUNT_SUSPECTED = 7,
    RMQR_COUNT_REFUSALS = 8,
    RMQR_COUNT_RECONNECTS = 9,
    RMQR_COUNT_COPIES_IN_FLIGHT = 10, /* now: submitted and not yet safe */
    RMQR_COUNT_BLOCKED = 11,          /* now: 1 while a broker alarm pauses the copies */
    RMQR_COUNT_BREAKER_OPEN = 12,     /* now: 1 while the breaker is open */
    RMQR_COUNT_QUEUES_VANISHED = 13,  /* the library's queues that were deleted under it */
    RMQR_COUNT_FOLLOW_UPS = 14        /* that the broker has confirmed */
} rmqr_counter;

/* Any thread. 0 for a counter that this version lacks. */
RMQR_API uint64_t rmqr_engine_count(const rmqr_engine *engine, rmqr_counter counter);

/* ---- Way 1: the worker ---------------------------------------------------------------------- */

typedef struct rmqr_worker rmqr_worker;

/* As rmqr_engine_new, but needs a handler, and creates the main queue if it is missing. */
RMQR_API rmqr_worker *rmqr_worker_new(const rmqr_options *options, rmqr_error *error);

/*
 * Before the run: adds a queue with its own handler, policy, threads and breaker, and blocks as
 * rmqr_worker_new does. The connections, their options and the stop timeout are the first queue's,
 * so the URL may be NULL; so is the event callback, unless these options have one. Returns the
 * queue's engine, for its counters, or NULL on failure, which leaves the worker as it was.
 */
RMQR_API const rmqr_engine *rmqr_worker_add_queue(rmqr_worker *worker, const rmqr_options *options,
                                                  rmqr_error *error);

/*
 * Consumes until rmqr_worker_stop, reconnecting as needed. Call it once. Returns RMQR_OK after a
 * clean stop, which duplicates nothing. After RMQR_E_TIMEOUT (the stop timeout passed) or
 * RMQR_E_CONNECTION (the connection failed during the stop) the broker delivers the unfinished
 * messages again. Any other status is why it could not begin, such as RMQR_E_ACCESS. A stop during
 * a TCP connect or a TLS handshake waits for that, up to the network timeout.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_worker_run(rmqr_worker *worker, rmqr_error *error);

/* Asks rmqr_worker_run to finish. Safe in a signal handler, on any thread, before the run and with
 * NULL. */
RMQR_API void rmqr_worker_stop(rmqr_worker *worker);

/*
 * Pauses or resumes a queue, or all of them if `queue` is NULL. What was prefetched is finished,
 * and no message is copied. Any thread, and before the run. RMQR_E_NOT_FOUND for another name.
 */
RMQR_API rmqr_status rmqr_worker_pause(rmqr_worker *worker, const char *queue, bool paused);

/* From the best to the worst. A liveness check should fail only on RMQR_STATE_STALLED. */
typedef enum {
    RMQR_STATE_CONSUMING = 0,
    RMQR_STATE_PAUSED = 1,
    RMQR_STATE_BREAKER_OPEN = 2,
    RMQR_STATE_BLOCKED = 3,      /* the broker takes no copies: an alarm, or a full queue */
    RMQR_STATE_RECONNECTING = 4, /* a connection or the queue is missing; also before the run */
    RMQR_STATE_STALLED = 5,      /* every handler hangs, or a message cannot be delivered */
    RMQR_STATE_STOPPING = 6      /* also once it has stopped */
} rmqr_state;

/*
 * The state of one queue, or the worst of all if `queue` is NULL. A name that the worker does not
 * have is RMQR_STATE_STALLED. Any thread; it asks nothing of the broker.
 */
RMQR_API rmqr_state rmqr_worker_state(const rmqr_worker *worker, const char *queue);
/* In lower case, such as "breaker_open". */
RMQR_API const char *rmqr_state_name(rmqr_state state);

/* The first queue's engine, for counters. Any thread. */
RMQR_API const rmqr_engine *rmqr_worker_engine(const rmqr_worker *worker);
/* rmqr_metrics for all of the worker's queues. */
RMQR_API char *rmqr_worker_metrics(const rmqr_worker *worker, rmqr_error *error);

/*
 * Not during the run. Waits for handlers that outlasted the stop timeout, since a thread cannot be
 * killed: a program that must not wait exits without this call. It does not wait for those that
 * passed option handler_timeout_ms, so their context must stay valid.
 */
RMQR_API void rmqr_worker_free(rmqr_worker *worker);

/* ---- Way 2: your own librabbitmq loop ------------------------------------------------------- */

/* The worker's rules, on a connection, a channel and a thread that stay yours. */
typedef struct rmqr_consumer rmqr_consumer;

/*
 * As rmqr_engine_new, but needs a handler. It takes a worker's options, except for threads,
 * prefetch, handler_timeout_ms, wait_for_broker and create_quorum. Use one for each connection.
 */
RMQR_API rmqr_consumer *rmqr_consumer_new(const rmqr_options *options, rmqr_error *error);

/* This enum never grows. */
typedef enum {
    RMQR_CONSUME_HANDLED = 0, /* the handler ran for one message */
    RMQR_CONSUME_TIMEOUT = 1,
    RMQR_CONSUME_FRAME = 2, /* `*frame` is for you, as from amqp_simple_wait_frame */
    RMQR_CONSUME_FAILED = 3 /* `error` says why; what is unacked returns when you close */
} rmqr_consume_result;

/*
 * Stands where amqp_consume_message stood. It waits for a delivery, runs the handler, starts any
 * copy without waiting for it, and acks earlier deliveries as they become safe, also while idle. So
 * call it again soon. A negative `timeout_ms` waits without limit.
 *
 * Every delivery on `channel` must come from one manual-ack consumer of the options' queue; it
 * cannot check that. Any other frame is given to you. If `frame` is NULL those are dropped, and one
 * that ends the deliveries is RMQR_CONSUME_FAILED. It releases the buffers of frames that it has
 * read before, and uses the connection's highest channel number for crash suspects. You may
 * publish and make requests on the connection, but must not wait for frames yourself. After a
 * request it makes one of its own, which blocks as yours did.
 *
 * After a failure, connect again and go on with the same consumer.
 */
RMQR_API RMQR_MUST_USE rmqr_consume_result rmqr_consume(rmqr_consumer *consumer,
                                                        amqp_connection_state_t connection,
                                                        amqp_channel_t channel, int timeout_ms,
                                                        amqp_frame_t *frame, rmqr_error *error);

/*
 * Call it before you close the channel or the connection. It cancels your AMQP consumer, handles
 * what has arrived, and waits for the last copies, within the stop timeout; other frames are
 * dropped meanwhile. Its results are those of rmqr_worker_run. If your channel has closed already,
 * pass NULL for `connection` before you open another: it then only forgets the old deliveries,
 * whose tags would ack other messages.
 */
RMQR_API rmqr_status rmqr_consumer_finish(rmqr_consumer *consumer,
                                          amqp_connection_state_t connection, rmqr_error *error);

/* For counters and metrics. Any thread. */
RMQR_API const rmqr_engine *rmqr_consumer_engine(const rmqr_consumer *consumer);
/* It does not touch your connection. Blocks as rmqr_engine_free does. */
RMQR_API void rmqr_consumer_free(rmqr_consumer *consumer);

/* Below RMQR_PENDING the delivery is acked, and from there on it is not. This enum never grows. */
typedef enum {
    RMQR_DONE = 0,     /* acked: it succeeded */
    RMQR_RETRIED = 1,  /* acked: a copy is safe in a retry queue */
    RMQR_DEAD = 2,     /* acked: a copy is safe in the DLQ */
    RMQR_PENDING = 3,  /* not acked: the copy is not safe yet, and `error` says why */
    RMQR_UNSETTLED = 4 /* not acked, and `error` says why; it returns when your channel closes */
} rmqr_outcome;

/*
 * Runs the handler on a delivery from a manual-ack consumer of the engine's queue (it cannot check
 * either), waits until the delivery is safe, and acks it. The wait lasts up to the settle timeout,
 * and keeps your heartbeats going. The library never reads from `connection`, keeps it or releases
 * its buffers. You still destroy the envelope.
 *
 *     rmqr_message *pending = NULL;
 *     while (rmqr_dispatch(engine, connection, &envelope, &pending, &error) >= RMQR_PENDING) {
 *         fprintf(stderr, "%s\n", error.text);
 *         if (!pending)
 *             return reconnect();
 *     }
 *
 * `*pending` must start as NULL, and is NULL again after any outcome but RMQR_PENDING. After that
 * one, either repeat the call, which waits for the same copy and does not run the handler again,
 * or give up with rmqr_message_free(*pending) and close the channel.
 */
RMQR_API RMQR_MUST_USE rmqr_outcome rmqr_dispatch(rmqr_engine *engine,
                                                  amqp_connection_state_t connection,
                                                  const amqp_envelope_t *envelope,
                                                  rmqr_message **pending, rmqr_error *error);

/* The same for a delivery that you handled. `code` is 0 or your error; `reason` may be NULL. */
RMQR_API RMQR_MUST_USE rmqr_outcome rmqr_settle(rmqr_engine *engine,
                                                amqp_connection_state_t connection,
                                                const amqp_envelope_t *envelope, int code,
                                                const char *reason, rmqr_message **pending,
                                                rmqr_error *error);

/* ---- Way 3: an event loop that acks for itself ---------------------------------------------- */

/*
 * Copies the parts of a delivery from the engine's queue. The retry count is a header, so
 * `properties` may be NULL only if the delivery has none. NULL on failure. You free the result.
 */
RMQR_API rmqr_message *rmqr_message_new(const rmqr_engine *engine,
                                        const amqp_basic_properties_t *properties,
                                        amqp_bytes_t body, amqp_bytes_t exchange,
                                        amqp_bytes_t routing_key, rmqr_error *error);

/*
 * rmqr_message_new for a client that is not librabbitmq. `properties` is AMQP 0-9-1's own encoding
 * of them, which most clients can write: the two bytes of flags, then the properties that are set.
 * Anything else is RMQR_E_INVALID.
 */
RMQR_API rmqr_message *rmqr_message_from_wire(const rmqr_engine *engine, amqp_bytes_t properties,
                                              amqp_bytes_t body, amqp_bytes_t exchange,
                                              amqp_bytes_t routing_key, rmqr_error *error);

/*
 * Not for the message that a callback is given. Freeing a message whose copy is pending abandons
 * the copy, which may still arrive: do not ack that delivery.
 */
RMQR_API void rmqr_message_free(rmqr_message *message);

/*
 * Classifies a failure (`code` is not 0; `reason` may be NULL) and starts its copy, which the
 * engine sends again until it is safe. Once for each message from rmqr_message_new, which stays
 * yours. On failure nothing is started: submit again, or leave the delivery unacked.
 * After rmqr_emit, a `code` of 0 starts the follow-ups instead.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_submit(rmqr_engine *engine, rmqr_message *message, int code,
                                               const char *reason, void *context,
                                               rmqr_error *error);

/* Readable while rmqr_poll has a message. It never changes; do not read or close it. */
RMQR_API int rmqr_engine_fd(const rmqr_engine *engine);

/*
 * The next submitted message whose copy is safe, or NULL. Ack its delivery, unless the channel
 * that delivered it has closed since, and free it. `context`, if not NULL, receives what you gave
 * to rmqr_submit.
 */
RMQR_API rmqr_message *rmqr_poll(rmqr_engine *engine, void **context);

#include "rmqretry_queues.h"

#include "rmqretry_dlq.h"

#include "rmqretry_kit.h"

#ifdef __cplusplus
}
#endif

#endif
