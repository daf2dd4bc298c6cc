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

/* ---- Options -------------------------------------------------------------------------------- */

/*
 * Setters copy their arguments and cannot fail. The call that takes the options checks and copies
 * them, and reports a bad value by name. NULL options are accepted everywhere and reported there as
 * RMQR_E_NO_MEMORY, so rmqr_options_new needs no check. Delays run from 1 ms to 365 days.
 */
typedef struct rmqr_options rmqr_options;

/*
 * `url` is amqp[s]://user:password@host:port/vhost, or several separated by spaces, which are
 * tried in turn; NULL with a connect hook. RabbitMQ's query parameters, such as ?heartbeat=10, take
 * the place of the options for that URL. `queue` is the main queue, the one that you consume; it
 * may be NULL if you only work on a DLQ, and name that with rmqr_options_set_dlq.
 */
RMQR_API rmqr_options *rmqr_options_new(const char *url, const char *queue);
RMQR_API void rmqr_options_free(rmqr_options *options);

/*
 * Sets an option from text, such as ("retries", "3") or ("delay", "5s"): see docs/options.md. A bad
 * value is RMQR_E_INVALID, and is also remembered, as a setter's is. A name that is no option is
 * RMQR_E_NOT_FOUND, and changes nothing.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_options_set(rmqr_options *options, const char *name,
                                                    const char *value, rmqr_error *error);
/*
 * Sets options from the variables that begin with `prefix`, such as ORDERS_RETRIES for "ORDERS_".
 * They replace what was set before. A variable that looks like a mistyped option counts as a bad
 * value. Any other that is no option gets a warning event, on the calling thread.
 */
RMQR_API void rmqr_options_read_environment(rmqr_options *options, const char *prefix);
/* Errors and events call the option `label`, such as your flag for it, and not "option <name>". */
RMQR_API void rmqr_options_set_label(rmqr_options *options, const char *name, const char *label);
/* Reads a duration as options do: 250ms, 1.5s, 1h30m. Returns NULL, or what is wrong with it. */
RMQR_API const char *rmqr_parse_duration(const char *text, int64_t *duration_ms);

/* Needed by the worker and by rmqr_dispatch. */
RMQR_API void rmqr_options_set_handler(rmqr_options *options, rmqr_handler handler, void *context);
/* Default: every failure is transient. */
RMQR_API void rmqr_options_set_classifier(rmqr_options *options, rmqr_classifier classifier,
                                          void *context);
RMQR_API void rmqr_options_set_event_callback(rmqr_options *options, rmqr_event_callback callback,
                                              void *context);
/*
 * Ready event callbacks. The context is a FILE *, or NULL for stderr. Each event is one line, which
 * is written in one piece and flushed. Nothing in a message can break the line or drive a terminal.
 *
 *     rmqr_options_set_event_callback(options, rmqr_log_text, stderr);
 */
RMQR_API void rmqr_log_text(const rmqr_event *event, void *file);
RMQR_API void rmqr_log_json(const rmqr_event *event, void *file);

/* Policy. By default: 5 retries, after 1, 2, 4, 8 and 16 s, each lengthened by 0 to 20%. */

/* Delayed retries before the DLQ, 0 to 1,000,000. Default 5, or the length of a list of delays. */
RMQR_API void rmqr_options_set_retries(rmqr_options *options, int retries);
/* The first delay. Default 1000. */
RMQR_API void rmqr_options_set_delay_ms(rmqr_options *options, int64_t delay_ms);
/* Each delay is this times the one before, 1 to 1000. 1 gives a fixed delay. Default 2. */
RMQR_API void rmqr_options_set_factor(rmqr_options *options, double factor);
/* Caps a delay before jitter is added. Default 60000, or the first delay if that is longer. */
RMQR_API void rmqr_options_set_max_delay_ms(rmqr_options *options, int64_t max_delay_ms);
/* Up to 64 delays, in place of the three options above. The last repeats if retries remain. */
RMQR_API void rmqr_options_set_delay_list_ms(rmqr_options *options, const int64_t *delays_ms,
                                             size_t count);
/* Lengthens each delay by up to this fraction, 0 to 1. Default 0.2; 0 if fixed or listed. */
RMQR_API void rmqr_options_set_jitter(rmqr_options *options, double fraction);
/* The most retry queues ("lanes") that share one delay's jitter, 1 to 16. Default 4. */
RMQR_API void rmqr_options_set_lanes_per_delay(rmqr_options *options, int lanes);
/* Adds doubling lanes, so that rmqr_retry_after_ms is honoured up to this. Default: none added. */
RMQR_API void rmqr_options_set_max_retry_after_ms(rmqr_options *options, int64_t max_ms);
/* Calls the handler again at once, 0 to 100 times, before the first delayed retry. Not under
 * rmqr_settle or rmqr_submit, which call no handler. Default 0. */
RMQR_API void rmqr_options_set_immediate_retries(rmqr_options *options, int retries);
/*
 * Gives transient failures with this error code their own count of retries, 0 to 1,000,000, and up
 * to 64 delays, of which the last repeats. They spend no other retries. Up to 16 rules, and one
 * for each code.
 */
RMQR_API void rmqr_options_add_rule(rmqr_options *options, int code, int retries,
                                    const int64_t *delays_ms, size_t count);
/* Failures with this code are poison, and the classifier is not asked. Up to 64 codes. */
RMQR_API void rmqr_options_add_poison_code(rmqr_options *options, int code);

/* Queues. */

/*
 * Binds the main queue to an exchange, at the start and whenever the queue comes back. A missing
 * exchange is created, durable and of this type (NULL for "topic"). Up to 32 bindings.
 */
RMQR_API void rmqr_options_add_binding(rmqr_options *options, const char *exchange,
                                       const char *type, const char *routing_key);
/* True: retries and replays reach the main queue with the producer's routing key. Default false. */
RMQR_API void rmqr_options_set_keep_routing_key(rmqr_options *options, bool keep);
/* Default "<queue>.dlq". One that exists is used as it is. */
RMQR_API void rmqr_options_set_dlq(rmqr_options *options, const char *name);
/* A DLQ that the library creates deletes letters after this long. Default: never. */
RMQR_API void rmqr_options_set_dlq_ttl_ms(rmqr_options *options, int64_t ttl_ms);
/* Lanes are named "<prefix><TTL in ms>". Default "<queue>.retry.". Never share one. */
RMQR_API void rmqr_options_set_lane_prefix(rmqr_options *options, const char *prefix);
/* One retry queue in place of the lanes. Its TTL is the first delay, which is then fixed. */
RMQR_API void rmqr_options_set_retry_queue(rmqr_options *options, const char *name);
/* Where a worker keeps messages that may crash it. Default "<queue>.suspect". Never share one. */
RMQR_API void rmqr_options_set_suspect_queue(rmqr_options *options, const char *name);
/* Sends copies through this direct exchange, with each queue bound by its name. Default "". */
RMQR_API void rmqr_options_set_copy_exchange(rmqr_options *options, const char *name);
/* False: create and bind nothing; you vouch for the queues and their arguments. Default true. */
RMQR_API void rmqr_options_set_declare(rmqr_options *options, bool declare);
/* True: a worker makes a missing main queue quorum, dead-lettering to the DLQ. Default false. */
RMQR_API void rmqr_options_set_create_quorum(rmqr_options *options, bool quorum);

/* Connections. amqps always verifies the broker's certificate and host name. */

/* A PEM file of the authorities to trust. Default: the system's. */
RMQR_API void rmqr_options_set_ca_file(rmqr_options *options, const char *path);
/* PEM files of a client certificate and its unencrypted key. They are read at each connect. */
RMQR_API void rmqr_options_set_client_certificate(rmqr_options *options, const char *cert_path,
                                                  const char *key_path);
RMQR_API void rmqr_options_set_connect_hook(rmqr_options *options, rmqr_connect_hook hook,
                                            void *context);

/* It never grows. Each text ends with a NUL. */
typedef struct {
    char vhost[256];
    char user[256];
    char password[32768]; /* or an OAuth 2 token */
    int64_t valid_for_ms; /* 0: until the password's "exp" if it is a JWT, and else for ever */
} rmqr_login;

/*
 * Changes `login`, which holds what the URL says. Called at each connect, and again halfway to the
 * password's expiry, so that the connection is given a new one in time. That connection waits
 * meanwhile, so return soon. May be called on several threads at once.
 */
typedef rmqr_status (*rmqr_login_callback)(rmqr_login *login, rmqr_error *error, void *context);
RMQR_API void rmqr_options_set_login_callback(rmqr_options *options, rmqr_login_callback callback,
                                              void *context);
/* The same from a file of one line, the password or token, or of two: the user and the password. */
RMQR_API void rmqr_options_set_credentials_file(rmqr_options *options, const char *path);
/* The login that a connection to the first URL would use now. It waits for the callback or file. */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_options_login(const rmqr_options *options,
                                                      rmqr_login *login, rmqr_error *error);

/* 1 to 3600. Two intervals of silence end a connection. Default 30. */
RMQR_API void rmqr_options_set_heartbeat_s(rmqr_options *options, int seconds);
/* For a connect, a login or a reply; three times it for a halt in confirms. Default 10000. */
RMQR_API void rmqr_options_set_network_timeout_ms(rmqr_options *options, int64_t timeout_ms);
/* How long one rmqr_dispatch or rmqr_settle waits for a copy. Default 5000. */
RMQR_API void rmqr_options_set_settle_timeout_ms(rmqr_options *options, int64_t timeout_ms);

/* The worker. An engine refuses these options. */

/* Handler threads, 1 to 1024. Default 1. */
RMQR_API void rmqr_options_set_threads(rmqr_options *options, int threads);
/*
 * The most unacked messages, from the number of threads to 65535. By default it follows the work,
 * up to about 256. Either way it shrinks to fit the memory budget.
 */
RMQR_API void rmqr_options_set_prefetch(rmqr_options *options, int messages);
/* How many bytes of messages may wait in memory, beside those that handlers have. Default 64 MiB.
 */
RMQR_API void rmqr_options_set_memory_budget_bytes(rmqr_options *options, int64_t bytes);
/*
 * A message that takes longer fails as transient with the code ETIMEDOUT, and the handler's late
 * result is ignored. Its thread is replaced, while fewer than RMQR_MAX_TIMED_OUT such handlers are
 * still running. Default: no limit.
 */
RMQR_API void rmqr_options_set_handler_timeout_ms(rmqr_options *options, int64_t timeout_ms);
/*
 * The most messages kept with rmqr_keep, 1 to 30,000, but at least one a thread. Default 256. Set
 * it if your batches wait to fill: then the quarantine lets half as many suspected messages in at
 * once.
 */
RMQR_API void rmqr_options_set_max_kept(rmqr_options *options, int messages);
/*
 * True: if the broker or the queue's node is down at the start, the worker waits for it, as a
 * running worker does. Default false: that is an error.
 */
RMQR_API void rmqr_options_set_wait_for_broker(rmqr_options *options, bool wait);
/* How long a stop may take over prefetched messages and pending copies. Default 20000. */
RMQR_API void rmqr_options_set_stop_timeout_ms(rmqr_options *options, int64_t timeout_ms);
/*
 * Finds the message that keeps killing the process, by running it alone in this worker, and
 * dead-letters it. A crash in another worker of the same process counts too. Default true.
 */
RMQR_API void rmqr_options_set_crash_quarantine(rmqr_options *options, bool enabled);
/*
 * After this many transient failures in a row, stops taking messages and probes with one at a time
 * until one succeeds. Failures spend no retries meanwhile. Default 0: no breaker.
 */
RMQR_API void rmqr_options_set_breaker_failures(rmqr_options *options, int failures);
/* The wait for the first probe, and between those of a long outage, up to 60000. Default 1000. */
RMQR_API void rmqr_options_set_breaker_probe_ms(rmqr_options *options, int64_t interval_ms);
/* Once the breaker has been open this long, probes spend retries again. Default 3600000. */
RMQR_API void rmqr_options_set_breaker_max_outage_ms(rmqr_options *options, int64_t max_ms);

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
 * and no message is copied. If the queue is auto-delete, or the worker lacks the configure
 * permission to see that it is not, the consumer stays and what was prefetched waits, unacked. Any
 * thread, and before the run. RMQR_E_NOT_FOUND for another name.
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

/* ---- Declaring and watching queues ---------------------------------------------------------- */

/* An exchange, always durable, and the key by which a queue is bound to it. */
typedef struct {
    const char *exchange;
    const char *type; /* what the exchange is created as, such as "topic" */
    const char *routing_key;
} rmqr_queue_binding;

/* One of the queues that a worker with the same options uses. Valid during the callback. */
typedef struct {
    const char *name;
    const char *role;              /* "main", "dlq", "retry" or "suspect" */
    const amqp_table_t *arguments; /* what it is created with; it is always durable */
    const char *exchange;          /* the direct exchange that it is bound to by name, or "" */

    /* From rmqr_queues_inspect; else 0. */
    bool exists;
    bool scanning;     /* a scan or a consumer holds this DLQ's letters: `messages` is too low */
    uint32_t messages; /* ready ones, and not those that a consumer holds */
    uint32_t consumers;

    const rmqr_queue_binding *bindings; /* all of them, the one to `exchange` too */
    size_t binding_count;
} rmqr_queue;

/*
 * Called for the main queue, the DLQ, the retry queues from the shortest, and the suspect queue.
 * rmqr_queues_inspect then adds the retry queues for high priorities, if they exist.
 */
typedef void (*rmqr_queue_callback)(const rmqr_queue *queue, void *context);

/* Describes the queues without connecting. */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_queues_describe(const rmqr_options *options,
                                                        rmqr_queue_callback callback, void *context,
                                                        rmqr_error *error);

/*
 * Sets up the queues as a worker would at its start. Blocks, within the network timeout for each
 * step. Warnings go to the event callback, on this thread.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_queues_declare(const rmqr_options *options,
                                                       rmqr_error *error);

/*
 * Reads depths, and creates nothing. Blocks as above. A missing main queue is RMQR_E_NOT_FOUND, and
 * a DLQ given as the main queue is RMQR_E_INVALID.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_queues_inspect(const rmqr_options *options,
                                                       rmqr_queue_callback callback, void *context,
                                                       rmqr_error *error);

/*
 * For before you conclude that a DLQ holds few dead letters. From RabbitMQ 4.3, delayed retry hides
 * them from every depth for a while after each read: that is RMQR_E_CONFLICT. A scratch queue tells
 * whether a policy sets it, and RMQR_E_ACCESS means that you may not make one. Blocks as above.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_queues_check_dlq_depth(const rmqr_options *options,
                                                               rmqr_error *error);

typedef enum {
    RMQR_SEVERITY_LOSS = 0,     /* this can lose messages */
    RMQR_SEVERITY_ADVICE = 1,   /* this loses nothing that you did not ask for */
    RMQR_SEVERITY_UNCHECKED = 2 /* the check could not be made */
} rmqr_severity;

/* Valid during the callback. */
typedef struct {
    const char *check; /* a name that does not change, such as "auto-delete" */
    const char *queue;
    rmqr_severity severity;
    const char *text; /* one printable line: what is wrong, and what would be lost */
    const char *fix;  /* one printable line: what to do */
} rmqr_finding;

typedef void (*rmqr_finding_callback)(const rmqr_finding *finding, void *context);

/*
 * Checks the conditions of the guarantee, as far as AMQP shows them: it shows a queue's arguments,
 * and of its policy only a low delivery limit, on a scratch queue. It takes none of your messages
 * and leaves nothing behind. Blocks as above. Findings do
 * not fail the call; a missing main queue is RMQR_E_NOT_FOUND.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_queues_check(const rmqr_options *options,
                                                     rmqr_finding_callback callback, void *context,
                                                     rmqr_error *error);

/* Whether the queue may be deleted now. It may block for less than the heartbeat interval. */
typedef bool (*rmqr_prune_callback)(const char *name, void *context);

/*
 * Deletes retry queues. First it marks them all, so that a worker or engine that connects from then
 * on waits before it uses one. Then it asks `may_delete` about each in turn. You must answer from
 * what you learn after the first call, since AMQP shows neither the retries that the broker holds
 * back nor who is connected already: `rmqretry prune` asks the management API. It stops at the
 * first failure, and with RMQR_E_BUSY if a message turns up. Blocks as above.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_queues_prune(const rmqr_options *options,
                                                     const char *const *names, size_t count,
                                                     rmqr_prune_callback may_delete, void *context,
                                                     rmqr_error *error);

/* The depths of rmqr_queues_inspect as Prometheus text, which you free(). NULL on failure. */
RMQR_API char *rmqr_queues_metrics(const rmqr_options *options, rmqr_error *error);

/*
 * Prometheus text, which you free(), for engines of different queues: their counters, handler times
 * and queue depths. Any thread but a callback's. The depths take a brief connection, which blocks
 * for up to 2 s a step; if that fails, they are left out and rmqretry_depths_up is 0. NULL on
 * failure.
 */
RMQR_API char *rmqr_metrics(const rmqr_engine *const *engines, size_t count, rmqr_error *error);

/* ---- Dead letters --------------------------------------------------------------------------- */

typedef enum {
    RMQR_LETTER_SEEN = 0,     /* it stays: this is a look, or a dry run that would have taken it */
    RMQR_LETTER_REPLAYED = 1, /* a copy is safe in `target`, and the letter is acked */
    RMQR_LETTER_DELETED = 2,
    RMQR_LETTER_SKIPPED = 3, /* it stays by rule: replayed too often, or newer than the scan */
    RMQR_LETTER_STUCK = 4    /* it stays because it cannot be replayed */
} rmqr_letter_outcome;

/*
 * A dead letter, whether this library, the broker or another consumer made it, or a waiting retry.
 * Valid during the callback. Its strings are valid UTF-8, "" if unknown, and may hold control
 * characters.
 */
typedef struct {
    const char *id;    /* x-failure-id, or a hash of the content that is the same at every look */
    const char *queue; /* where it failed */
    /*
     * Ours: "poison", "exhausted", "crash" or "oversize". The broker's: "rejected", "expired",
     * "maxlen" or "delivery_limit". Another framework's: "failed". A retry: "waiting". Else what
     * x-failure-class says, or "unknown".
     */
    const char *failure_class;
    const char *reason; /* at most 1 KiB */
    int code;           /* the handler's error code, or 0 */
    int retry_count;
    int replay_count;
    int64_t failed_at_ms; /* since 1970; 0 if unknown */
    int64_t first_failed_at_ms;
    amqp_bytes_t exchange; /* where the producer published; both empty if unknown */
    amqp_bytes_t routing_key;
    const amqp_basic_properties_t *properties; /* as delivered; absent ones are zero */
    amqp_bytes_t body;

    rmqr_letter_outcome outcome;
    const char *target; /* the queue that a replay chose for it, or "" */
    const char *why;    /* one printable line if it is skipped or stuck, else "" */

    /* Of a waiting retry; else "" and 0. */
    const char *retry_queue;
    int64_t due_at_ms; /* by the clock of the worker where it failed; 0 if unknown */
} rmqr_letter;

/*
 * Writes the reason with '#' for each number and id but a status code, so that like failures read
 * the same: "HTTP 503 for order #". `pattern` needs as much room as `reason`.
 */
RMQR_API void rmqr_reason_pattern(const char *reason, char *pattern);

/*
 * Reads a time such as "2026-01-02T03:04:05.678Z" or "2026-01-02 03:04+01:00". A time of day needs
 * its zone, and a date alone is midnight in UTC. False, leaving `unix_ms` alone, for anything else.
 */
RMQR_API bool rmqr_parse_time(const char *text, int64_t *unix_ms);

/* The last run's counts. In a dry run, `done` counts what a real one would have taken. */
typedef struct {
    uint64_t depth;    /* letters in the DLQ at the start */
    uint64_t examined; /* of those; fewer after a limit, a stop or a failure, or if some expired */
    uint64_t done;     /* seen, replayed or deleted */
    uint64_t skipped;
    uint64_t stuck;
    uint64_t vanished; /* put back, and not seen to return: a TTL or a delivery limit took them */
    bool stopped;      /* by rmqr_scan_stop */
    bool watching;     /* a replay with a canary is waiting for letters to come back */
    uint64_t returned; /* replayed by this run, and seen in the DLQ again; only with a canary */
} rmqr_scan_totals;

/*
 * Called on the thread that runs the scan, for each letter that matches, once its outcome is
 * settled. A look reports in the queue's order. It may block, which pauses the scan, and may call
 * rmqr_scan_stop and rmqr_scan_get_totals.
 */
typedef void (*rmqr_letter_callback)(const rmqr_letter *letter, void *context);

/* Called in the same way, a few times a second, even while no letter matches. */
typedef void (*rmqr_progress_callback)(const rmqr_scan_totals *totals, void *context);

/*
 * Says which letters of a DLQ to work on, and how. It can be run any number of times. In a DLQ that
 * several queues share it covers the letters of all, unless rmqr_scan_match_queue narrows it.
 */
typedef struct rmqr_scan rmqr_scan;

/*
 * Copies the options, for their connection, exchange and DLQ, and does not connect. As with
 * options, setters copy their arguments and cannot fail, a run reports a bad value, and a NULL scan
 * is accepted everywhere and reported by a run as RMQR_E_NO_MEMORY. Warnings go to the options'
 * event callback, on the thread that runs the scan.
 */
RMQR_API rmqr_scan *rmqr_scan_new(const rmqr_options *options);
RMQR_API void rmqr_scan_free(rmqr_scan *scan);

/*
 * Reads this retry queue of the options' queue, and any others that you add, in place of the DLQ;
 * rmqr_queues_inspect has their names. A look then lists the waiting retries, and a replay sends
 * them back now, with their counts. A retry cannot fall due while the run holds its queue, so let
 * the callback return soon. On RabbitMQ 4.0 to 4.2, one that is read 21 times goes back early.
 */
RMQR_API void rmqr_scan_add_retry_queue(rmqr_scan *scan, const char *name);

/*
 * Filters. A letter must match each kind that is given. Repeats of a kind (for headers, of a name)
 * are alternatives. Case matters, and only a header's value may be empty.
 */

RMQR_API void rmqr_scan_match_id(rmqr_scan *scan, const char *id);
RMQR_API void rmqr_scan_match_class(rmqr_scan *scan, const char *failure_class);
RMQR_API void rmqr_scan_match_queue(rmqr_scan *scan, const char *queue);
RMQR_API void rmqr_scan_match_message_id(rmqr_scan *scan, const char *id);
RMQR_API void rmqr_scan_match_correlation_id(rmqr_scan *scan, const char *id);
/* These two match any part. A reason also matches the whole of its rmqr_reason_pattern. */
RMQR_API void rmqr_scan_match_reason(rmqr_scan *scan, const char *part);
RMQR_API void rmqr_scan_match_body(rmqr_scan *scan, amqp_bytes_t part);
/* A string as it is, a number in decimal, a boolean as "true" or "false". */
RMQR_API void rmqr_scan_match_header(rmqr_scan *scan, const char *name, const char *value);
/* By the last failure's age at the start of the run. A letter with no time matches neither. */
RMQR_API void rmqr_scan_match_older_than_ms(rmqr_scan *scan, int64_t age_ms);
RMQR_API void rmqr_scan_match_newer_than_ms(rmqr_scan *scan, int64_t age_ms);
/* By its time, in milliseconds since 1970: from the first on, and before the second. Likewise. */
RMQR_API void rmqr_scan_match_since_ms(rmqr_scan *scan, int64_t unix_ms);
RMQR_API void rmqr_scan_match_until_ms(rmqr_scan *scan, int64_t unix_ms);

RMQR_API void rmqr_scan_set_callback(rmqr_scan *scan, rmqr_letter_callback callback, void *context);
RMQR_API void rmqr_scan_set_progress_callback(rmqr_scan *scan, rmqr_progress_callback callback,
                                              void *context);
/* Ends the run once this many are done, from 1. Default: no limit. */
RMQR_API void rmqr_scan_set_limit(rmqr_scan *scan, uint64_t letters);
/* The most letters to replay or delete in a second, from 0.001. Default: no limit. */
RMQR_API void rmqr_scan_set_rate(rmqr_scan *scan, double per_second);
/* A replay skips letters that have been replayed this often, from 1. Default: no limit. */
RMQR_API void rmqr_scan_set_max_replays(rmqr_scan *scan, int replays);
/* Replays to this queue. Default: the one where each letter failed. */
RMQR_API void rmqr_scan_set_target(rmqr_scan *scan, const char *queue);
/* A replay leaves out this header, as well as those that would spend a known framework's budget. */
RMQR_API void rmqr_scan_drop_header(rmqr_scan *scan, const char *name);
/*
 * A replay sends this many letters, waits, and goes on only if none came back to the DLQ. It keeps
 * watching, also for one more wait at its end. When a letter comes back it stops with
 * RMQR_E_REFUSED, and the text has the new reason. Make the wait longer than the retries last.
 */
RMQR_API void rmqr_scan_set_canary(rmqr_scan *scan, uint64_t letters, int64_t wait_ms);
/* True: a replay or a delete reports what it would do, at full speed. Default false. */
RMQR_API void rmqr_scan_set_dry_run(rmqr_scan *scan, bool dry_run);
/*
 * Reading a DLQ counts as a delivery, and a quorum queue's delivery limit deletes a letter that is
 * read too often. A run learns the DLQ's arguments, and tries its policies on a scratch queue whose
 * name starts with "<dlq>.probe". It warns if it may not. Under a limit that it finds, it replaces
 * a letter that nears the limit by a fresh copy at the DLQ's tail, or refuses to run. A policy for
 * the DLQ's whole name does not show there: if you know the limit in effect, say from the
 * management API, give it here. A negative one is none.
 */
RMQR_API void rmqr_scan_set_delivery_limit(rmqr_scan *scan, int64_t limit);
/*
 * True: runs although the DLQ has or may have a delivery limit or delayed retry, unless one read is
 * known to delete its letters. Without configure permission, it also vouches that the DLQ is not
 * auto-delete. Default false.
 */
RMQR_API void rmqr_scan_set_force(rmqr_scan *scan, bool force);

/*
 * The three runs. Each blocks, covers only the letters that were there at its start, and puts those
 * that stay back in order. Letters that are skipped or stuck are counted, and are no failure; nor
 * is a stop. A failure loses nothing. After a cut or the broker's consumer timeout a run resumes.
 * If acks may have been lost there, it leaves those letters in the DLQ, finishes, and returns
 * RMQR_E_CONNECTION. Besides the failures of a connection:
 *   RMQR_E_NOT_FOUND   no such DLQ, target or exchange
 *   RMQR_E_BUSY        another scan is running, or the DLQ has consumers
 *   RMQR_E_CONFLICT    looking could delete letters, or the queue is no DLQ: it is a retry queue,
 *                      or "<its name>.dlq" exists. The text says what to do
 */

/* Changes nothing, unless it must renew letters under a delivery limit. */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_scan_look(rmqr_scan *scan, rmqr_error *error);

/*
 * Sends each letter straight to its queue with a fresh retry budget, and removes it from the DLQ
 * once the broker has confirmed the copy. A fault may leave a letter in both. With option
 * keep_routing_key, the copy has the producer's routing key where the letter records one.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_scan_replay(rmqr_scan *scan, rmqr_error *error);

/*
 * Deletes for good, before the callback is told. To confirm, `dlq` must repeat the DLQ's name. A
 * scan that has a target or max_replays is RMQR_E_INVALID, since neither narrows a delete.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_scan_delete(rmqr_scan *scan, const char *dlq,
                                                    rmqr_error *error);

/*
 * Ends the run, and any later one, once the copies in flight are settled. Safe in a signal handler,
 * on any thread and before the run.
 */
RMQR_API void rmqr_scan_stop(rmqr_scan *scan);

/* In the callback, or after a run, even a failed one. Never NULL; lives as long as the scan. */
RMQR_API const rmqr_scan_totals *rmqr_scan_get_totals(const rmqr_scan *scan);

/* ---- Importing ------------------------------------------------------------------------------ */

/*
 * Publishes messages from their parts, with many confirms outstanding. It is no general publisher:
 * as in a replay, each gets x-replayed-from-dlq and a fresh budget, and loses its expiration. An
 * x-failure-id is replaced, so that it names only the original, which is still in the DLQ.
 */
typedef struct rmqr_import rmqr_import;

/*
 * Called once for each message that rmqr_import_send accepted, from inside a call on the import.
 * `why` is NULL if the message is safe in its queue, and else one printable line. Return soon, and
 * do not call the import.
 */
typedef void (*rmqr_import_callback)(uint64_t mark, const char *why, void *context);

/* Connects. Blocks, within the network timeout for each step. `callback` may be NULL. */
RMQR_API rmqr_import *rmqr_import_new(const rmqr_options *options, rmqr_import_callback callback,
                                      void *context, rmqr_error *error);

/*
 * Publishes nothing. RMQR_E_NOT_FOUND if the queue does not exist, and RMQR_E_INVALID if the
 * properties (which may be NULL) cannot be sent whole. Blocks only to ask about a new queue.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_import_check(rmqr_import *import, const char *queue,
                                                     const amqp_basic_properties_t *properties,
                                                     rmqr_error *error);

/*
 * Makes the same check, copies the message and starts to publish it. `mark` is yours, such as a
 * line number. Blocks while too much is unconfirmed, for up to three network timeouts.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_import_send(rmqr_import *import, const char *queue,
                                                    const amqp_basic_properties_t *properties,
                                                    amqp_bytes_t body, uint64_t mark,
                                                    rmqr_error *error);

/* Waits for the confirms, as above. RMQR_OK only if every message sent so far is safe. */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_import_finish(rmqr_import *import, rmqr_error *error);

/* Unconfirmed messages may or may not arrive, and the callback is told so. */
RMQR_API void rmqr_import_free(rmqr_import *import);

/* ---- Testing a handler, with no broker ------------------------------------------------------ */

/*
 * A worker whose queues are in memory and whose clock is simulated. Your handler, classifier and
 * event callback run inside rmqr_kit_next, on its thread. The same calls give the same results.
 */
typedef struct rmqr_kit rmqr_kit;

/* One run of the handler. It, and all that it points to, lasts until rmqr_kit_free. */
typedef struct {
    /*
     * RMQR_DONE, RMQR_RETRIED or RMQR_DEAD. RMQR_PENDING if the handler kept the message, whose
     * result comes later. RMQR_UNSETTLED if the kit ran out of memory, and can only be freed.
     */
    rmqr_outcome outcome;
    int attempt;               /* as rmqr_message_attempt told the handler */
    int code;                  /* the handler's error code */
    const char *reason;        /* "" unless it failed */
    const char *failure_class; /* "" unless it is dead: see rmqr_event */
    int64_t delay_ms;          /* until the retry; 0 for an immediate one */
    int64_t at_ms;             /* on the simulated clock, which starts at 0 */
    /* The copy in the retry queue or the DLQ, with its headers. If there is none, the delivery. */
    const rmqr_message *message;
    const rmqr_message *const *emitted; /* the follow-ups that were published, in order */
    size_t emitted_count;
} rmqr_kit_result;

/* Takes a worker's options, whose URL may be NULL. NULL on failure. */
RMQR_API rmqr_kit *rmqr_kit_new(const rmqr_options *options, rmqr_error *error);
/* As with a worker, rmqr_finish is still due for each message that is kept. */
RMQR_API void rmqr_kit_free(rmqr_kit *kit);

/* Puts a message in the queue, as if it had been published so. `properties` may be NULL. */
RMQR_API rmqr_status rmqr_kit_publish(rmqr_kit *kit, const char *exchange, const char *routing_key,
                                      const amqp_basic_properties_t *properties, amqp_bytes_t body,
                                      rmqr_error *error);

/*
 * The next result. If there is none yet it runs the handler once, and if no message is ready it
 * first moves the clock to the next retry, probe or timeout. NULL if nothing is left to happen.
 */
RMQR_API const rmqr_kit_result *rmqr_kit_next(rmqr_kit *kit);

/* Moves the clock forward. A handler's mock calls it to be slow. Any thread. */
RMQR_API void rmqr_kit_advance_ms(rmqr_kit *kit, int64_t elapsed_ms);

#ifdef __cplusplus
}
#endif

#endif
