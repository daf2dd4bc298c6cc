/*
 * rmqretry: retries, backoff and a dead-letter queue for RabbitMQ consumers.
 * SPDX-License-Identifier: MIT
 *
 * The promise: a delivery is acked only when it is safe. Safe means that the handler succeeded,
 * or that the broker confirmed a persistent copy in a retry queue or the dead-letter queue (DLQ).
 * A fault may duplicate a message and never loses one.
 *
 * Three ways in:
 *   rmqr_worker_run               the library consumes, and calls your handler
 *   rmqr_dispatch, rmqr_settle    your librabbitmq loop consumes, the library acks
 *   rmqr_submit, rmqr_poll        your event loop consumes and acks, and never blocks
 *
 * Unless a declaration says otherwise:
 *   - a call does not block, and an object is used by one thread at a time;
 *   - arguments are borrowed for the call, and pointers must not be NULL;
 *   - `error` may be NULL, and is written only when the call fails;
 *   - a *_free function accepts NULL;
 *   - enums gain values, and structs that the library hands out gain fields at their end.
 *
 * The library prints nothing, installs no signal handler and never exits. Its threads block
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
    RMQR_E_UNSUPPORTED = 12 /* the broker is older than RabbitMQ 3.10 */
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
/* True if no retries are left. (An open breaker may still spare the message.) */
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
 * Under rmqr_dispatch, sends a heartbeat on your connection when one is due: a slow handler calls
 * it at least once a heartbeat interval. False if that connection is broken, in which case the
 * message will be delivered again. Elsewhere it does nothing and returns true.
 */
RMQR_API bool rmqr_keep_alive(rmqr_message *message);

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
    RMQR_EVENT_DEFERRED = 2,        /* the breaker or a stop put a message off, at no cost */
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
 * Called on the library's threads, one event at a time for each engine or worker. Return soon:
 * copies wait meanwhile. It may read the message and counters and call rmqr_worker_stop, and must
 * call nothing else of this library.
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
    RMQR_COUNT_QUEUES_VANISHED = 13   /* the library's queues that were deleted under it */
} rmqr_counter;

/* Any thread. 0 for a counter that this version lacks. */
RMQR_API uint64_t rmqr_engine_count(const rmqr_engine *engine, rmqr_counter counter);

/* ---- Way 1: the worker ---------------------------------------------------------------------- */

typedef struct rmqr_worker rmqr_worker;

/* As rmqr_engine_new, but needs a handler, and creates the main queue if it is missing. */
RMQR_API rmqr_worker *rmqr_worker_new(const rmqr_options *options, rmqr_error *error);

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

/* The worker's engine, for counters and metrics. Any thread. */
RMQR_API const rmqr_engine *rmqr_worker_engine(const rmqr_worker *worker);

/*
 * Not during the run. Waits for handlers that outlasted the stop timeout, since a thread cannot be
 * killed: a program that must not wait exits without this call.
 */
RMQR_API void rmqr_worker_free(rmqr_worker *worker);

/* ---- Way 2: your own librabbitmq loop ------------------------------------------------------- */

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
 * Copies the parts of a delivery from the engine's queue; `properties` may be NULL. NULL on
 * failure. You free the result.
 */
RMQR_API rmqr_message *rmqr_message_new(const rmqr_engine *engine,
                                        const amqp_basic_properties_t *properties,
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

#ifdef __cplusplus
}
#endif

#endif
