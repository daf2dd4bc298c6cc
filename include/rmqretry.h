/*
 * rmqretry: retries, backoff and a dead-letter queue for RabbitMQ consumers.
 * SPDX-License-Identifier: MIT
 *
 * You consume a queue, the "main queue". When your handler fails, the library publishes a "copy" of
 * the message to a retry queue, which returns it after a delay, or to the dead-letter queue (DLQ).
 * A copy is persistent, and is "safe" once the broker has confirmed it.
 *
 * The promise: a delivery is acked only when the handler succeeded, you chose to discard it, or its
 * copy is safe. A fault may duplicate a message and never loses one.
 *
 * There are three ways to use it:
 *   rmqr_worker_run           the library consumes, and calls your handler
 *   rmqr_consume              your librabbitmq loop calls it in place of amqp_consume_message
 *                             (or reads deliveries itself, for rmqr_dispatch or rmqr_settle)
 *   rmqr_submit, rmqr_poll    your event loop consumes and acks, and never blocks
 * A producer can publish its messages as safely, with rmqr_publish.
 *
 * Unless a declaration says otherwise:
 *   - a call does not block, and an object is used by one thread at a time;
 *   - arguments are borrowed for the call, and pointers must not be NULL;
 *   - a callback's `context` must stay valid for as long as the callback can be called;
 *   - a call that takes `error` fails by returning NULL or a status other than RMQR_OK;
 *   - `error` may be NULL, and is written only when the call fails;
 *   - you free what a *_new function returns with its *_free or *_close, which accepts NULL;
 *   - any other pointer that a call returns belongs to the library;
 *   - enums gain values, and structs that the library hands out gain fields at their end.
 *
 * The library prints warnings to stderr until you set an event callback. It installs no signal
 * handler and never exits. Its threads block asynchronous signals and do not survive fork(): create
 * engines and workers after forking.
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
#define RMQR_VERSION_MINOR 2
#define RMQR_VERSION_PATCH 0

#define RMQR_API __attribute__((visibility("default")))
#define RMQR_MUST_USE __attribute__((warn_unused_result))

#ifdef __cplusplus
extern "C" {
#endif

/* The version of the library that is running, such as "1.2.0". Any thread. */
RMQR_API const char *rmqr_version(void);

/* ---- Errors --------------------------------------------------------------------------------- */

/* How a library call went. A handler's own error codes are plain ints, and never these. */
typedef enum {
    RMQR_OK = 0,
    RMQR_E_INVALID = 1,      /* a bad option, URL or argument, or a call in the wrong order */
    RMQR_E_NO_MEMORY = 2,    /* an allocation failed */
    RMQR_E_SYSTEM = 3,       /* a thread or file descriptor could not be created */
    RMQR_E_CONNECTION = 4,   /* the broker is unreachable, or the connection broke */
    RMQR_E_TLS = 5,          /* a certificate, key or handshake is wrong */
    RMQR_E_ACCESS = 6,       /* the login, the vhost or a permission was refused */
    RMQR_E_NOT_FOUND = 7,    /* a queue or exchange does not exist */
    RMQR_E_CONFLICT = 8,     /* a queue or exchange exists with other arguments */
    RMQR_E_BUSY = 9,         /* another connection holds the queue */
    RMQR_E_REFUSED = 10,     /* the broker would not take a message */
    RMQR_E_TIMEOUT = 11,     /* a wait reached its limit */
    RMQR_E_UNSUPPORTED = 12, /* the broker is not RabbitMQ 3.10 or later */
    RMQR_E_UNROUTABLE = 13,  /* a published message reached no queue */
    RMQR_E_UNCONFIRMED = 14, /* a published message may or may not have arrived */
    RMQR_E_FULL = 15         /* a publisher has no room for another message */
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
 * Test `_flags` before reading a field. `user_id` is the producer's on a retry too, but absent
 * after a replay, or if the retry was signed by a login that is neither yours nor trusted. Never
 * trust the header x-original-user-id, which any publisher can write. After the first delivery, the
 * producer's `expiration` is only in x-original-expiration.
 */
RMQR_API const amqp_basic_properties_t *rmqr_message_properties(const rmqr_message *message);
/* The first header of that name, or NULL. */
RMQR_API const amqp_field_value_t *rmqr_message_header(const rmqr_message *message,
                                                       const char *name);
/* Where the producer published the message: the same on every attempt, and after a replay. */
RMQR_API amqp_bytes_t rmqr_message_exchange(const rmqr_message *message);
RMQR_API amqp_bytes_t rmqr_message_routing_key(const rmqr_message *message);
/* Starts at 1, also after a replay from the DLQ. Each retry, immediate or delayed, adds one. */
RMQR_API int rmqr_message_attempt(const rmqr_message *message);
/*
 * True if the policy has no retries left. A failure may still be retried if a rule covers its error
 * code (see rmqr_options_add_rule), or if the circuit breaker is open.
 */
RMQR_API bool rmqr_message_is_last_attempt(const rmqr_message *message);
/* True if the message has come back from the DLQ, by a replay or by hand. */
RMQR_API bool rmqr_message_is_replayed(const rmqr_message *message);
/*
 * True for a retry that has come too late for the producer's `expiration`. No handler is called for
 * one. If you run your own code, skip it and give rmqr_settle or rmqr_submit a transient failure.
 */
RMQR_API bool rmqr_message_is_expired(const rmqr_message *message);
/* The text of this attempt's failure, or "". For classifiers and event callbacks. */
RMQR_API const char *rmqr_message_reason(const rmqr_message *message);

/*
 * Records why the handler fails, and gives back `code` for it to return:
 *
 *     return rmqr_fail(message, EINVAL, "order %s has no customer", id);
 *
 * The code is your own. The failure is retried unless a classifier or rmqr_options_add_poison_code
 * says otherwise. A code of 0 would mean success, so it becomes -1. The text is cut to 1 KiB of
 * valid UTF-8.
 */
RMQR_API RMQR_MUST_USE int rmqr_fail(rmqr_message *message, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/*
 * As rmqr_fail, for a message that deserves neither a retry nor the DLQ, such as a stale one. If
 * the handler returns the result, the message is acked and gone, and its follow-ups are not sent.
 * That is counted, and reported with this reason and the code ECANCELED.
 */
RMQR_API RMQR_MUST_USE int rmqr_discard(rmqr_message *message, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/*
 * For handlers and classifiers. If this attempt fails as transient, it is retried after `delay_ms`
 * instead of the policy's delay. That uses up one delayed retry, and all the immediate ones. A
 * delay beyond the longest retry queue is capped and reported: see
 * rmqr_options_set_max_retry_after_ms.
 */
RMQR_API void rmqr_retry_after_ms(rmqr_message *message, int64_t delay_ms);

/*
 * Under rmqr_consume and rmqr_dispatch, a slow handler must call this at least once in each
 * heartbeat interval. It sends a heartbeat on your connection when one is due. Returns false if
 * that connection is broken, in which case the message will be delivered again. Elsewhere, and for
 * a kept message, it does nothing and returns true.
 */
RMQR_API bool rmqr_keep_alive(rmqr_message *message);

/*
 * Adds a "follow-up": a message that is published only if the handler succeeds. The delivery is
 * acked once the broker has confirmed all of its follow-ups, so each is sent at least once. One
 * that a full queue refuses is sent again, and one that reaches no queue goes to the DLQ with the
 * class "unroutable". The handler is not rerun for either. A direct reply (amq.rabbitmq.reply-to)
 * is dropped if its client has gone.
 *
 * If the process dies first, the message comes again and its follow-ups may never have been sent.
 * So a handler that skips the work of a duplicate must still emit them.
 *
 * The arguments are copied. `exchange` is "" for the default one, and `properties` may be NULL. The
 * follow-up is persistent unless they say otherwise. If it could never be sent, or there is no
 * memory for it, the handler's success becomes a transient failure with the code EMSGSIZE.
 *
 * You may pass the message's own properties. The library leaves out its own headers, the broker's,
 * and a `user_id` that you took from the message and is not your login. It adds the message's
 * traceparent and tracestate, unless you set a traceparent.
 */
RMQR_API void rmqr_emit(rmqr_message *message, const char *exchange, const char *routing_key,
                        const amqp_basic_properties_t *properties, amqp_bytes_t body);

/*
 * Keeps the message after the handler returns, for a batch or for asynchronous I/O. The handler's
 * return value is then ignored. Call this before any other thread can see the message, and then
 * call rmqr_message_finish exactly once. No more handlers start while the number of kept messages
 * is at option max_kept. Under rmqr_dispatch it keeps nothing and returns false.
 */
RMQR_API bool rmqr_message_keep(rmqr_message *message);

/*
 * Gives a kept message its result: 0 or your error code. Do not use the message afterwards. Any
 * thread may call it, and the classifier runs on that thread. You must call it even after a
 * timeout, a stop or rmqr_worker_free, although the result is then ignored. A kept message gets no
 * immediate retries.
 */
RMQR_API void rmqr_message_finish(rmqr_message *message, int code);

/* The time until the handler timeout: 0 once it has passed, and INT64_MAX if none is set. */
RMQR_API int64_t rmqr_message_time_left_ms(const rmqr_message *message);

/* For each queue, how many threads a worker replaces while their timed-out handlers still run. */
#define RMQR_MAX_HUNG_THREADS 64

/*
 * The index of the handler's thread, for per-thread resources. Each queue numbers its threads from
 * 0 to option threads minus 1. With a handler timeout the index can be up to RMQR_MAX_HUNG_THREADS
 * higher, because a thread that hangs keeps its index.
 */
RMQR_API int rmqr_message_thread(const rmqr_message *message);

/* ---- Callbacks ------------------------------------------------------------------------------ */

/*
 * Returns 0 for success, else an error code of your own. The message is yours until you return.
 * A worker calls it on its own threads, on several at once if you ask for them.
 */
typedef int (*rmqr_handler)(rmqr_message *message, void *context);

/* What a classifier returns. If a handler returns one, it is just another error code. */
typedef enum {
    RMQR_TRANSIENT = 1, /* retry, while retries are left */
    RMQR_POISON = 2,    /* straight to the DLQ */
    RMQR_DISCARD = 3    /* acked and gone, as after rmqr_discard */
} rmqr_verdict;

/* Decides whether a failure is worth a retry. It runs on the thread where the failure happened. */
typedef rmqr_verdict (*rmqr_classifier)(rmqr_message *message, int code, void *context);

typedef enum {
    RMQR_EVENT_RETRIED = 0,         /* a copy is safe in a retry queue, or it waits in place */
    RMQR_EVENT_DEAD_LETTERED = 1,   /* a copy is safe in the DLQ */
    RMQR_EVENT_DEFERRED = 2,        /* a message was put off without using up a retry */
    RMQR_EVENT_SUSPECTED = 3,       /* a redelivered message is suspected of a crash */
    RMQR_EVENT_DELAY_CAPPED = 4,    /* a retry-after was longer than the longest retry queue */
    RMQR_EVENT_COPY_REFUSED = 5,    /* the delivery stays unacked; at most once a second */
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
    RMQR_EVENT_STALLED = 16,        /* work cannot go on, and the text says why */
    RMQR_EVENT_DISCARDED = 17       /* a message is dropped, as you chose */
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
    const char *failure_class; /* of a dead letter (see rmqr_letter), or an expired discard */
    int code;                  /* the handler's error code */
    int64_t delay_ms;          /* until the message returns */
} rmqr_event;

/*
 * Called on a thread of the library, one event at a time for each engine or worker. Return soon:
 * failed messages stay unacked meanwhile, and once 128 other events are waiting, more are dropped.
 * It may read the message, counters and state, and stop or pause a worker. It must call nothing
 * else in this library.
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
 * them, and reports a bad value by name. Every call accepts NULL options, which that check reports
 * as RMQR_E_NO_MEMORY, so you need not test rmqr_options_new. Delays run from 1 ms to 365 days.
 */
typedef struct rmqr_options rmqr_options;

/*
 * `url` is amqp[s]://user:password@host:port/vhost, or several such URLs separated by spaces, which
 * are tried in turn. Pass NULL if you set a connect hook. RabbitMQ's query parameters, such as
 * ?heartbeat=10, override the options for that URL. `queue` is the main queue. It may be NULL if
 * you only work on a DLQ, which you then name with rmqr_options_set_dlq.
 */
RMQR_API rmqr_options *rmqr_options_new(const char *url, const char *queue);
RMQR_API void rmqr_options_free(rmqr_options *options);

/*
 * Sets an option from text, such as ("retries", "3") or ("delay", "5s"): see docs/options.md. A bad
 * value is RMQR_E_INVALID, and later calls with these options report it again. An unknown name is
 * RMQR_E_NOT_FOUND, and changes nothing.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_options_set(rmqr_options *options, const char *name,
                                                    const char *value, rmqr_error *error);
/*
 * Sets options from the environment variables that begin with `prefix`, such as ORDERS_RETRIES for
 * "ORDERS_". They replace what was set before. A variable that looks like a mistyped option counts
 * as a bad value. Other unknown ones cause a warning event, on the calling thread.
 */
RMQR_API void rmqr_options_read_environment(rmqr_options *options, const char *prefix);
/* Makes errors and events say `label`, such as your own flag, in place of "option <name>". */
RMQR_API void rmqr_options_set_label(rmqr_options *options, const char *name, const char *label);
/*
 * Reads a duration such as 250ms, 1.5s or 1h30m. Anything else is RMQR_E_INVALID, and leaves
 * `duration_ms` alone. Any thread.
 */
RMQR_API rmqr_status rmqr_parse_duration(const char *text, int64_t *duration_ms, rmqr_error *error);

/* Needed by the worker and by rmqr_dispatch. */
RMQR_API void rmqr_options_set_handler(rmqr_options *options, rmqr_handler handler, void *context);
/* Default: every failure is transient. */
RMQR_API void rmqr_options_set_classifier(rmqr_options *options, rmqr_classifier classifier,
                                          void *context);
/*
 * By default, warnings and errors go to stderr, and retries do not. That never blocks or raises a
 * signal: a line that stderr cannot take is dropped. A NULL callback silences the library.
 */
RMQR_API void rmqr_options_set_event_callback(rmqr_options *options, rmqr_event_callback callback,
                                              void *context);
/*
 * Event callbacks that log. The context is a FILE *, or NULL for stderr. Each event is one line,
 * which is written in one piece and flushed, and so may block. Control characters are escaped, so a
 * message cannot break the line or drive a terminal.
 *
 *     rmqr_options_set_event_callback(options, rmqr_log_text, stderr);
 */
RMQR_API void rmqr_log_text(const rmqr_event *event, void *file);
RMQR_API void rmqr_log_json(const rmqr_event *event, void *file);

/* The retry policy. By default: 5 retries, after 1, 2, 4, 8 and 16 s, each plus 0 to 20%. */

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
/* Jitter spreads a delay over up to this many retry queues ("lanes"), 1 to 16. Default 4. */
RMQR_API void rmqr_options_set_lanes_per_delay(rmqr_options *options, int lanes);
/* Adds retry queues with doubling delays, for rmqr_retry_after_ms up to this. Default: none. */
RMQR_API void rmqr_options_set_max_retry_after_ms(rmqr_options *options, int64_t max_ms);
/*
 * How often to call the handler again at once, before the first delayed retry: 0 to 100. It has no
 * effect on rmqr_settle and rmqr_submit, which call no handler. Default 0.
 */
RMQR_API void rmqr_options_set_immediate_retries(rmqr_options *options, int retries);
/*
 * Gives transient failures with this error code their own number of retries, 0 to 1,000,000, and
 * their own list of up to 64 delays. The last delay repeats. Such failures do not use up the
 * retries of other codes. You can add up to 16 rules, and only one for each code.
 */
RMQR_API void rmqr_options_add_rule(rmqr_options *options, int code, int retries,
                                    const int64_t *delays_ms, size_t count);
/* Failures with this code go straight to the DLQ, without the classifier. Up to 64 codes. */
RMQR_API void rmqr_options_add_poison_code(rmqr_options *options, int code);
/* The same, but such failures are dropped, as after rmqr_discard. */
RMQR_API void rmqr_options_add_discard_code(rmqr_options *options, int code);

typedef enum {
    RMQR_EXPIRY_DEAD_LETTER = 0, /* with the class "expired" */
    RMQR_EXPIRY_DISCARD = 1,
    RMQR_EXPIRY_RUN = 2
} rmqr_on_expiry;
/*
 * A producer's `expiration` is a deadline, counted from the first delivery. This says what becomes
 * of a retry that would be due, or whose turn comes, after it. Default dead-letter.
 */
RMQR_API void rmqr_options_set_on_expiry(rmqr_options *options, rmqr_on_expiry what);

/* Queues. */

/*
 * Binds the main queue to an exchange, at the start and whenever the queue is created again. A
 * missing exchange is created, durable and of this type (NULL for "topic"). Up to 32 bindings.
 */
RMQR_API void rmqr_options_add_binding(rmqr_options *options, const char *exchange,
                                       const char *type, const char *routing_key);
/*
 * True: retries and replays reach the main queue with the producer's routing key. If you do not set
 * it, the key is kept where the main queue's arguments show that it dead-letters by that key.
 */
RMQR_API void rmqr_options_set_keep_routing_key(rmqr_options *options, bool keep);
/* Default "<queue>.dlq". One that exists is used as it is. */
RMQR_API void rmqr_options_set_dlq(rmqr_options *options, const char *name);
/* If the library creates the DLQ, dead letters expire after this long. Default: never. */
RMQR_API void rmqr_options_set_dlq_ttl_ms(rmqr_options *options, int64_t ttl_ms);
/*
 * Retry queues are named "<prefix><TTL in ms>". Each main queue needs a prefix of its own.
 * Default "<queue>.retry.".
 */
RMQR_API void rmqr_options_set_lane_prefix(rmqr_options *options, const char *prefix);
/* Uses this one retry queue for all retries. The delay is then fixed, at option delay_ms. */
RMQR_API void rmqr_options_set_retry_queue(rmqr_options *options, const char *name);
/*
 * Where a worker keeps messages that it suspects of crashing the process. Each main queue needs its
 * own. Default "<queue>.suspect".
 */
RMQR_API void rmqr_options_set_suspect_queue(rmqr_options *options, const char *name);
/* Sends copies through this direct exchange, with each queue bound by its name. Default "". */
RMQR_API void rmqr_options_set_copy_exchange(rmqr_options *options, const char *name);
/* False: the library creates and binds nothing, and refuses no retry queue. Default true. */
RMQR_API void rmqr_options_set_declare(rmqr_options *options, bool declare);
/*
 * True: if the main queue is missing, a worker creates it as a quorum queue that dead-letters to
 * the DLQ. Default false.
 */
RMQR_API void rmqr_options_set_create_quorum(rmqr_options *options, bool quorum);

/* Connections. amqps always verifies the broker's certificate and host name. */

/* A PEM file of the authorities to trust. Default: the system's. */
RMQR_API void rmqr_options_set_ca_file(rmqr_options *options, const char *path);
/* PEM files of a client certificate and its unencrypted key. They are read at each connect. */
RMQR_API void rmqr_options_set_client_certificate(rmqr_options *options, const char *cert_path,
                                                  const char *key_path);
RMQR_API void rmqr_options_set_connect_hook(rmqr_options *options, rmqr_connect_hook hook,
                                            void *context);

/* Credentials, as NUL-terminated strings. You may allocate this struct, so it never grows. */
typedef struct {
    char vhost[256];
    char user[256];
    char password[32768]; /* or an OAuth 2 token */
    int64_t valid_for_ms; /* 0 means until a JWT's "exp", or for ever for other passwords */
} rmqr_login;

/*
 * Supplies credentials by changing `login`, which starts with those of the URL. On failure, fill in
 * `error` and return its status. It is called at each connect, and again halfway to the password's
 * expiry, to renew the password on the open connection. That connection waits meanwhile, so return
 * soon. May be called on several threads at once.
 */
typedef rmqr_status (*rmqr_login_callback)(rmqr_login *login, rmqr_error *error, void *context);
RMQR_API void rmqr_options_set_login_callback(rmqr_options *options, rmqr_login_callback callback,
                                              void *context);
/* As a login callback, from a file: one line (password or token) or two (user and password). */
RMQR_API void rmqr_options_set_credentials_file(rmqr_options *options, const char *path);
/* Gets the credentials that the first URL would use now. Blocks while the callback or file does. */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_options_get_login(const rmqr_options *options,
                                                          rmqr_login *login, rmqr_error *error);

/*
 * A worker signs a retry with its login, and believes the sender only on one that has its own
 * signature. Add the logins of the queue's other workers here. If you call rmqr_message_new and use
 * a token or a connect hook, add your own first. A name that ends in '*' covers all that start so.
 * Up to 16.
 */
RMQR_API void rmqr_options_add_trusted_login(rmqr_options *options, const char *login);

/* The heartbeat interval, 1 to 3600. Two intervals of silence end a connection. Default 30. */
RMQR_API void rmqr_options_set_heartbeat_s(rmqr_options *options, int seconds);
/*
 * How long to wait for a connect, a login or a reply. A connection also counts as lost if the
 * broker confirms nothing for three times as long. Default 10000.
 */
RMQR_API void rmqr_options_set_network_timeout_ms(rmqr_options *options, int64_t timeout_ms);
/* How long one rmqr_dispatch or rmqr_settle waits for a copy. Default 5000. */
RMQR_API void rmqr_options_set_settle_timeout_ms(rmqr_options *options, int64_t timeout_ms);
/* How long a publisher tries to get a message confirmed, and waits for room. Default 60000. */
RMQR_API void rmqr_options_set_publish_timeout_ms(rmqr_options *options, int64_t timeout_ms);

/* The worker. An engine refuses these options. */

/* Handler threads, 1 to 1024. Default 1. */
RMQR_API void rmqr_options_set_threads(rmqr_options *options, int threads);
/*
 * The most unacked messages, from the number of threads to 65535. By default it adapts to the
 * handler's speed, up to about 256. Either way it shrinks to fit the memory budget.
 */
RMQR_API void rmqr_options_set_prefetch(rmqr_options *options, int messages);
/* The memory for prefetched messages that are still waiting for a handler. Default 64 MiB. */
RMQR_API void rmqr_options_set_memory_budget_bytes(rmqr_options *options, int64_t bytes);
/*
 * A message that takes longer than this fails as transient with the code ETIMEDOUT, and the
 * handler's late result is ignored. A new thread takes the handler's place, unless
 * RMQR_MAX_HUNG_THREADS such handlers are still running. Default: no limit.
 */
RMQR_API void rmqr_options_set_handler_timeout_ms(rmqr_options *options, int64_t timeout_ms);
/*
 * The most messages that rmqr_message_keep may hold, 1 to 30,000. It is raised to the number of
 * threads. Set it if your batches wait to fill: after a crash, up to half this many suspected
 * messages may then run at once, instead of half the number of threads. Default 256.
 */
RMQR_API void rmqr_options_set_max_kept(rmqr_options *options, int messages);
/*
 * True: if the broker or the queue's node is down at the start, the worker waits for it, as a
 * running worker does. False: that is an error. Default false.
 */
RMQR_API void rmqr_options_set_wait_for_broker(rmqr_options *options, bool wait);
/* How long a stop may take to finish prefetched messages and pending copies. Default 20000. */
RMQR_API void rmqr_options_set_stop_timeout_ms(rmqr_options *options, int64_t timeout_ms);
/*
 * Finds a message that keeps crashing the process, and moves it to the DLQ. A redelivered message
 * becomes a "suspect", and after repeated crashes it runs alone in this worker. A crash in another
 * worker of the same process also counts against it. See docs/crashes.md. Default true.
 */
RMQR_API void rmqr_options_set_crash_quarantine(rmqr_options *options, bool enabled);
/*
 * The circuit breaker opens after this many transient failures in a row. The worker then tries only
 * one message at a time, a "probe", until one succeeds. Failures use up no retries meanwhile.
 * Also, a message runs out of retries only once another has succeeded since it first failed, or the
 * longest outage has passed. Default 0: no breaker.
 */
RMQR_API void rmqr_options_set_breaker_failures(rmqr_options *options, int failures);
/* The wait before the first probe, and between those of a long outage: 1 to 60000. Default 1000. */
RMQR_API void rmqr_options_set_breaker_probe_ms(rmqr_options *options, int64_t interval_ms);
/* The longest outage: after this, failures use up retries and reach the DLQ. Default 3600000. */
RMQR_API void rmqr_options_set_breaker_max_outage_ms(rmqr_options *options, int64_t max_ms);

/*
 * Keeps the order per key, through retries. `key` is "header:NAME", "routing-key" or
 * "correlation-id". The messages of one key run one at a time. One that fails stays unacked and is
 * retried in place, while later ones of its key wait and other keys go on. Messages with no key
 * share one. The queue needs a single active consumer, and attempts are counted in memory. See
 * docs/order.md. Default: no order.
 */
RMQR_API void rmqr_options_set_order_by(rmqr_options *options, const char *key);
/*
 * Returns a message's key: a part of the message, or bytes that last until the next call. It runs
 * on the thread that reads the connection, so return at once, and call only the message's
 * accessors.
 */
typedef amqp_bytes_t (*rmqr_order_callback)(const rmqr_message *message, void *context);
/* As rmqr_options_set_order_by, with the key that the callback returns. */
RMQR_API void rmqr_options_set_order_callback(rmqr_options *options, rmqr_order_callback callback,
                                              void *context);
/* The broker's consumer_timeout, which an ordered queue's delays must fit in. Default 1800000. */
RMQR_API void rmqr_options_set_consumer_timeout_ms(rmqr_options *options, int64_t timeout_ms);
/*
 * The most handler starts in a second for this queue, retries included: 0.001 to 1e9. No second has
 * more than 5% and one start over it. It cannot go with immediate retries. Default: no limit.
 */
RMQR_API void rmqr_options_set_rate(rmqr_options *options, double per_second);

/* ---- The engine ----------------------------------------------------------------------------- */

/*
 * An engine publishes the copies for one main queue, on a connection and a thread of its own. Your
 * threads may share it.
 */
typedef struct rmqr_engine rmqr_engine;

/*
 * Connects, and declares the retry queues and the DLQ. The main queue must exist. Blocks for up to
 * the network timeout at each step, and returns NULL on failure. Later it reconnects by itself.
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
    RMQR_COUNT_COPIES_IN_FLIGHT = 10, /* gauge: submitted and not yet safe */
    RMQR_COUNT_BLOCKED = 11,          /* gauge: 1 while a broker alarm pauses the copies */
    RMQR_COUNT_BREAKER_OPEN = 12,     /* gauge: 1 while the breaker is open */
    RMQR_COUNT_QUEUES_VANISHED = 13,  /* times that one of the library's queues was deleted */
    RMQR_COUNT_FOLLOW_UPS = 14,       /* follow-ups that the broker has confirmed */
    RMQR_COUNT_DEAD_UNROUTABLE = 15,  /* follow-ups that went to the DLQ instead */
    RMQR_COUNT_DEAD_EXPIRED = 16,
    RMQR_COUNT_DISCARDED = 17,
    RMQR_COUNT_KEYS_HELD = 18,  /* gauge: keys that wait for a message that has failed */
    RMQR_COUNT_KEY_HELD_MS = 19 /* gauge: for how long the oldest of them has waited */
} rmqr_counter;

/* Reads a counter, on any thread. Returns 0 for one that this version does not have. */
RMQR_API uint64_t rmqr_engine_count(const rmqr_engine *engine, rmqr_counter counter);

/* ---- Way 1: the worker ---------------------------------------------------------------------- */

/* Consumes one or more queues on its own connections, and runs your handlers on its own threads. */
typedef struct rmqr_worker rmqr_worker;

/* As rmqr_engine_new, but needs a handler, and creates the main queue if it is missing. */
RMQR_API rmqr_worker *rmqr_worker_new(const rmqr_options *options, rmqr_error *error);

/*
 * Adds a queue with its own handler, policy, threads and breaker. Call it before rmqr_worker_run.
 * It blocks as rmqr_worker_new does. The connections, their options and the stop timeout come from
 * the first queue, so the URL may be NULL. So does the event callback, unless these options set
 * one. Returns the queue's engine, for its counters; the worker owns it. On failure it returns NULL
 * and leaves the worker as it was.
 */
RMQR_API const rmqr_engine *rmqr_worker_add_queue(rmqr_worker *worker, const rmqr_options *options,
                                                  rmqr_error *error);

/*
 * Blocks and consumes until rmqr_worker_stop, reconnecting as needed. Call it once. A stop during a
 * TCP connect or a TLS handshake waits for that, up to the network timeout. Returns:
 *   RMQR_OK             a clean stop, which duplicates nothing
 *   RMQR_E_TIMEOUT      the stop timeout passed; the broker delivers unfinished messages again
 *   RMQR_E_CONNECTION   the connection failed during the stop, with the same effect
 *   any other status    why it could not begin, such as RMQR_E_ACCESS
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_worker_run(rmqr_worker *worker, rmqr_error *error);

/*
 * Asks rmqr_worker_run to finish, and does not wait. You may call it in a signal handler, on any
 * thread, before the run, and with NULL.
 */
RMQR_API void rmqr_worker_stop(rmqr_worker *worker);

/*
 * Pauses or resumes a queue, or all queues if `queue` is NULL. Call it on any thread, also before
 * the run. A queue that the worker does not have is RMQR_E_NOT_FOUND.
 *
 * A pause cancels the consumer and finishes the prefetched messages, so it copies none. But a
 * cancel would delete an auto-delete queue, and reorder one with option order_by. On such a queue,
 * or if the worker lacks the configure permission to check, the consumer stays and the prefetched
 * messages wait unacked.
 */
RMQR_API rmqr_status rmqr_worker_pause(rmqr_worker *worker, const char *queue, rmqr_error *error);
RMQR_API rmqr_status rmqr_worker_resume(rmqr_worker *worker, const char *queue, rmqr_error *error);

/*
 * Changes a queue's option rate. If `queue` is NULL, it sets a further limit that all the queues
 * share. Call it on any thread, also before the run. A bad rate is RMQR_E_INVALID, and a queue that
 * the worker does not have is RMQR_E_NOT_FOUND.
 */
RMQR_API rmqr_status rmqr_worker_set_rate(rmqr_worker *worker, const char *queue, double per_second,
                                          rmqr_error *error);

/* A liveness check should fail only on RMQR_STATE_STALLED. */
typedef enum {
    RMQR_STATE_CONSUMING = 0,
    RMQR_STATE_PAUSED = 1,
    RMQR_STATE_BREAKER_OPEN = 2,
    RMQR_STATE_BLOCKED = 3,      /* an alarm, a full queue, or a prefetch full of held keys */
    RMQR_STATE_RECONNECTING = 4, /* a connection or the queue is missing; also before the run */
    RMQR_STATE_STALLED = 5,      /* the work cannot go on by itself, and an event says why */
    RMQR_STATE_STOPPING = 6,     /* also once it has stopped */
    RMQR_STATE_UNKNOWN = 7       /* the worker has no queue of that name */
} rmqr_state;

/*
 * The state of one queue, or the worst of all if `queue` is NULL. Any thread; it asks nothing of
 * the broker.
 */
RMQR_API rmqr_state rmqr_worker_state(const rmqr_worker *worker, const char *queue);
/* The state in lower case, such as "breaker_open". Any thread. */
RMQR_API const char *rmqr_state_name(rmqr_state state);

/* The first queue's engine, for counters. The worker owns it. Any thread. */
RMQR_API const rmqr_engine *rmqr_worker_engine(const rmqr_worker *worker);
/* As rmqr_metrics, for all of the worker's queues. It blocks, and you free() the result. */
RMQR_API char *rmqr_worker_metrics(const rmqr_worker *worker, rmqr_error *error);

/*
 * Do not call it during rmqr_worker_run. It waits for handlers that outlasted the stop timeout,
 * since a thread cannot be killed; if you cannot wait, exit without calling it. It does not wait
 * for handlers that outlasted option handler_timeout_ms, so their context must stay valid.
 */
RMQR_API void rmqr_worker_free(rmqr_worker *worker);

/* ---- Way 2: your own librabbitmq loop ------------------------------------------------------- */

/* Handles deliveries as a worker does, but on your own connection, channel and thread. */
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
    RMQR_CONSUME_FAILED = 3 /* `error` says why; closing the channel requeues unacked messages */
} rmqr_consume_result;

/*
 * Call it in place of amqp_consume_message, and call it again soon after it returns. It waits for a
 * delivery, runs the handler, and starts any copy without waiting for the confirm. It also acks
 * earlier deliveries as they become safe, even while idle. A negative `timeout_ms` waits for ever.
 *
 * Every delivery on `channel` must come from one manual-ack consumer of the options' queue. Log in
 * with the capability consumer_cancel_notify, or nothing tells you that the queue has gone.
 *
 * Any other frame is returned in `frame`. If `frame` is NULL such frames are dropped, and one that
 * ends the deliveries gives RMQR_CONSUME_FAILED. Each call may release the buffers of earlier
 * frames. It reads the suspect queue on the connection's highest channel number.
 *
 * You may publish and make requests on the connection, but must not wait for frames yourself. After
 * a request of yours it makes one of its own, to check the channel, which blocks as yours did.
 * After a failure, connect again and go on with the same rmqr_consumer. The handler must not
 * destroy the connection.
 */
RMQR_API RMQR_MUST_USE rmqr_consume_result rmqr_consume(rmqr_consumer *consumer,
                                                        amqp_connection_state_t connection,
                                                        amqp_channel_t channel, int timeout_ms,
                                                        amqp_frame_t *frame, rmqr_error *error);

/*
 * Call it before you close the channel or the connection. It cancels your AMQP consumer, handles
 * the messages that have arrived, and waits for the last copies. It blocks for up to the stop
 * timeout, drops other frames meanwhile, and returns what rmqr_worker_run would. With option
 * order_by it cancels nothing and starts no message: your close gives them back in order.
 *
 * If your channel has closed already, call it with a NULL `connection` before you open another. It
 * then only forgets the old deliveries, whose tags would ack other messages on the new channel.
 */
RMQR_API rmqr_status rmqr_consumer_finish(rmqr_consumer *consumer,
                                          amqp_connection_state_t connection, rmqr_error *error);

/* Changes option rate, on any thread. A bad rate is RMQR_E_INVALID. */
RMQR_API rmqr_status rmqr_consumer_set_rate(rmqr_consumer *consumer, double per_second,
                                            rmqr_error *error);

/* The consumer's engine, for counters and metrics. The consumer owns it. Any thread. */
RMQR_API const rmqr_engine *rmqr_consumer_engine(const rmqr_consumer *consumer);
/* It does not touch your connection. Blocks as rmqr_engine_free does. */
RMQR_API void rmqr_consumer_free(rmqr_consumer *consumer);

/* Values below RMQR_PENDING mean that the delivery is acked. This enum never grows. */
typedef enum {
    RMQR_DONE = 0,     /* acked: it succeeded, or was discarded */
    RMQR_RETRIED = 1,  /* acked: a copy is safe in a retry queue */
    RMQR_DEAD = 2,     /* acked: a copy is safe in the DLQ */
    RMQR_PENDING = 3,  /* not acked: the copy is not safe yet, and `error` says why */
    RMQR_UNSETTLED = 4 /* not acked, and `error` says why; closing your channel requeues it */
} rmqr_outcome;

/*
 * Runs the handler on a delivery, waits until any copy is safe, and acks the delivery. It must come
 * from a manual-ack consumer of the engine's queue; the library cannot check this. The wait lasts
 * up to the settle timeout, and keeps your heartbeats going. The library never reads from
 * `connection`, keeps it or releases its buffers. You still destroy the envelope.
 *
 *     rmqr_message *pending = NULL;
 *     while (rmqr_dispatch(engine, connection, &envelope, &pending, &error) >= RMQR_PENDING) {
 *         fprintf(stderr, "%s\n", error.text);
 *         if (!pending)
 *             return reconnect();
 *     }
 *
 * `*pending` must start as NULL, and is NULL again after any outcome but RMQR_PENDING. After
 * RMQR_PENDING, repeat the call: it waits for the same copy and does not run the handler again. Or
 * give up: call rmqr_message_free(*pending) and close the channel.
 */
RMQR_API RMQR_MUST_USE rmqr_outcome rmqr_dispatch(rmqr_engine *engine,
                                                  amqp_connection_state_t connection,
                                                  const amqp_envelope_t *envelope,
                                                  rmqr_message **pending, rmqr_error *error);

/* As rmqr_dispatch, if you ran your own code. `code` is 0 or your error; `reason` may be NULL. */
RMQR_API RMQR_MUST_USE rmqr_outcome rmqr_settle(rmqr_engine *engine,
                                                amqp_connection_state_t connection,
                                                const amqp_envelope_t *envelope, int code,
                                                const char *reason, rmqr_message **pending,
                                                rmqr_error *error);

/* ---- Way 3: an event loop that acks for itself ---------------------------------------------- */

/*
 * Makes a message from the parts of a delivery of the engine's queue, and copies them. Pass NULL
 * for `properties` only if the delivery has none, because the retry count is in a header. Returns
 * NULL on failure. Free the result with rmqr_message_free.
 */
RMQR_API rmqr_message *rmqr_message_new(const rmqr_engine *engine,
                                        const amqp_basic_properties_t *properties,
                                        amqp_bytes_t body, amqp_bytes_t exchange,
                                        amqp_bytes_t routing_key, rmqr_error *error);

/*
 * As rmqr_message_new, for a client that is not librabbitmq. `properties` is in the AMQP 0-9-1 wire
 * format, which most clients can write: two bytes of flags, then the properties that are set.
 * Anything else is RMQR_E_INVALID.
 */
RMQR_API rmqr_message *rmqr_message_from_wire(const rmqr_engine *engine, amqp_bytes_t properties,
                                              amqp_bytes_t body, amqp_bytes_t exchange,
                                              amqp_bytes_t routing_key, rmqr_error *error);

/*
 * Do not free a message that a callback was given. Freeing a message whose copy is pending abandons
 * the copy, which may or may not arrive: do not ack that delivery.
 */
RMQR_API void rmqr_message_free(rmqr_message *message);

/*
 * Reports a failure: `code` is not 0, and `reason` may be NULL. It runs the classifier and starts
 * the copy, which the engine sends again until it is safe; rmqr_poll then returns the message.
 * After rmqr_emit, a `code` of 0 starts the follow-ups instead.
 *
 * Submit each message from rmqr_message_new once; you still own it. If the call fails, nothing was
 * started: submit again, or leave the delivery unacked.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_submit(rmqr_engine *engine, rmqr_message *message, int code,
                                               const char *reason, void *context,
                                               rmqr_error *error);

/*
 * A descriptor that is readable while rmqr_poll has a message. It never changes. Watch it in your
 * event loop, but do not read or close it.
 */
RMQR_API int rmqr_engine_fd(const rmqr_engine *engine);

/*
 * Returns the next submitted message whose copy is safe, or NULL. Ack its delivery, unless the
 * channel that delivered it has closed since. Then free the message. `context`, if not NULL,
 * receives what you gave to rmqr_submit.
 */
RMQR_API rmqr_message *rmqr_poll(rmqr_engine *engine, void **context);

/* ---- Publishing ----------------------------------------------------------------------------- */

/*
 * Publishes with confirms, on a connection and threads of its own. It keeps its heartbeats, and
 * reconnects by itself. Any number of your threads may publish and flush at once.
 */
typedef struct rmqr_publisher rmqr_publisher;

/*
 * Connects, blocking for up to the network timeout at each step, and declares nothing. Of the
 * options it uses those for connections, the event callback, publish_timeout_ms,
 * memory_budget_bytes and wait_for_broker. It needs no queue and no handler.
 */
RMQR_API rmqr_publisher *rmqr_publisher_new(const rmqr_options *options, rmqr_error *error);

/* The flags of a publish, to be joined with |. The usual value is 0. */
enum {
    RMQR_PUBLISH_FAIL_IF_FULL = 1,    /* do not wait for room */
    RMQR_PUBLISH_ALLOW_UNROUTABLE = 2 /* not mandatory: it is confirmed even if no queue takes it */
};

/*
 * Publishes a message and blocks until it has ended, for up to the publish timeout. `exchange` is
 * "" for the default one, and `properties` may be NULL. The message is persistent unless they say
 * otherwise, and gets a message_id if it has none. After a lost connection it is sent again with
 * the same id, so it may arrive twice. It ends as one of these:
 *   RMQR_OK              the broker has confirmed it
 *   RMQR_E_UNROUTABLE    no queue is bound for it
 *   RMQR_E_REFUSED       a queue is full, the exchange is missing or forbidden, or it is too large
 *   RMQR_E_UNCONFIRMED   it may or may not have arrived
 *
 * With any other status it was not sent. RMQR_E_FULL means that the publisher already holds its
 * memory budget or 16,384 messages, and that no room came free within the timeout.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_publish(rmqr_publisher *publisher, const char *exchange,
                                                const char *routing_key,
                                                const amqp_basic_properties_t *properties,
                                                amqp_bytes_t body, unsigned flags,
                                                rmqr_error *error);

/*
 * `result->status` is one of those four ends. A publisher's callbacks run one at a time on a thread
 * of its own, and not always in the order of the messages. They may publish, but get no wait for
 * room or for a flush. They must not close the publisher.
 */
typedef void (*rmqr_publish_callback)(const rmqr_error *result, void *context);

/*
 * As rmqr_publish, but copies the message and blocks only for room, after which its timeout starts.
 * If it returns RMQR_OK, `callback` is called exactly once, maybe before the return; else never.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_publish_async(rmqr_publisher *publisher,
                                                      const char *exchange, const char *routing_key,
                                                      const amqp_basic_properties_t *properties,
                                                      amqp_bytes_t body, unsigned flags,
                                                      rmqr_publish_callback callback, void *context,
                                                      rmqr_error *error);

/*
 * Blocks until the messages that were published before this call have ended and their callbacks
 * have returned. Returns how many of them are left after `timeout_ms`, and those go on. A negative
 * timeout sets no limit but the messages' own.
 */
RMQR_API size_t rmqr_publisher_flush(rmqr_publisher *publisher, int64_t timeout_ms);

/*
 * Flushes, ends the messages that are left as RMQR_E_UNCONFIRMED, and frees the publisher once
 * their callbacks have returned. Returns how many those were. After the flush it blocks as
 * rmqr_engine_free does. No other thread of yours may be using the publisher. Accepts NULL.
 */
RMQR_API size_t rmqr_publisher_close(rmqr_publisher *publisher, int64_t timeout_ms);

/* ---- Declaring and watching queues ---------------------------------------------------------- */

/* An exchange, always durable, and the key by which a queue is bound to it. It never grows. */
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
    bool scanning;     /* a scan or a consumer is reading this DLQ, so `messages` is too low */
    uint32_t messages; /* ready ones, and not those that a consumer holds */
    uint32_t consumers;

    const rmqr_queue_binding *bindings; /* all of them, including the one to `exchange` */
    size_t binding_count;
} rmqr_queue;

/*
 * Called on your thread, in this order: the main queue, the DLQ, the retry queues from the shortest
 * delay, and the suspect queue. rmqr_queues_inspect then adds any retry queues for high priorities.
 * If workers have chosen to keep the routing key, it reports those retry queues, and any others
 * last.
 */
typedef void (*rmqr_queue_callback)(const rmqr_queue *queue, void *context);

/* Describes the queues without connecting. */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_queues_describe(const rmqr_options *options,
                                                        rmqr_queue_callback callback, void *context,
                                                        rmqr_error *error);

/*
 * Sets up the queues as a worker would at its start. Blocks for up to the network timeout at each
 * step. Warnings go to the event callback, on this thread.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_queues_declare(const rmqr_options *options,
                                                       rmqr_error *error);

/*
 * Reads the queues' depths, and creates nothing. Blocks as rmqr_queues_declare does. A missing main
 * queue is RMQR_E_NOT_FOUND, and a DLQ given as the main queue is RMQR_E_INVALID. A quorum queue
 * with no leader fails the call. To tell, an empty DLQ and retry queue are asked for a message.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_queues_inspect(const rmqr_options *options,
                                                       rmqr_queue_callback callback, void *context,
                                                       rmqr_error *error);

/*
 * Call this before you trust a low DLQ depth. From RabbitMQ 4.3, the broker's "delayed retry"
 * setting hides messages from the depth for a while after each read. Returns RMQR_E_CONFLICT if the
 * DLQ has that setting. To learn whether a policy sets it, the call creates a temporary queue;
 * RMQR_E_ACCESS means that you lack the permission. Blocks as rmqr_queues_declare does.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_queues_check_delayed_retry(const rmqr_options *options,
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
 * Looks for set-ups that could lose messages, and calls `callback` on this thread for each finding.
 * AMQP shows a queue's arguments but not its policy, so of policies it finds only a low delivery
 * limit, by testing a temporary queue. It takes none of your messages and leaves nothing behind.
 * Blocks as rmqr_queues_declare does. Findings do not fail the call, but a missing main queue is
 * RMQR_E_NOT_FOUND.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_queues_check(const rmqr_options *options,
                                                     rmqr_finding_callback callback, void *context,
                                                     rmqr_error *error);

/*
 * Applies the same rules to one queue's settings that you have found yourself, say in the
 * management API, and does not connect. It cannot check where dead letters are routed. `role` is as
 * in rmqr_queue, and `settings` holds:
 *   "type", "rabbitmq_version"   strings, such as "quorum" and "4.2.5"; both are required
 *   "durable", "auto_delete"     booleans
 *   each setting in force        a string, I32 or I64 under its argument's name ("x-expires"), or
 *                                under the policy's key ("expires") if a policy sets it
 * A finding's `queue` is "", and its text calls the queue "it".
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_queues_check_settings(const char *role,
                                                              const amqp_table_t *settings,
                                                              rmqr_finding_callback callback,
                                                              void *context, rmqr_error *error);

/* Returns whether the queue may be deleted now. It must return within the heartbeat interval. */
typedef bool (*rmqr_prune_callback)(const char *name, void *context);

/*
 * Deletes the named retry queues. First it marks them all, so that a worker or engine that connects
 * later waits before it uses one. Then it calls `may_delete` for each in turn, on this thread.
 *
 * The callback must check that the broker holds back no retries in the queue, and that no connected
 * worker uses it. AMQP shows neither, so `rmqretry prune` asks the management API. Use only facts
 * that you fetch after the first callback begins, when the marks are in place.
 *
 * It stops at the first failure, which is RMQR_E_BUSY if a message or another consumer turns up.
 * Blocks as rmqr_queues_declare does.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_queues_prune(const rmqr_options *options,
                                                     const char *const *names, size_t count,
                                                     rmqr_prune_callback may_delete, void *context,
                                                     rmqr_error *error);

/* As rmqr_queues_inspect, but returns Prometheus text, which you free(). NULL on failure. */
RMQR_API char *rmqr_queues_metrics(const rmqr_options *options, rmqr_error *error);

/*
 * Returns the engines' counters, handler times and queue depths as Prometheus text, which you
 * free(), or NULL on failure. Each engine must serve a different queue. Call it on any thread, but
 * not from a callback. It opens a brief connection for the depths, which blocks for up to 2 s at
 * each step. If that fails, the depths are left out and rmqretry_depths_up is 0.
 */
RMQR_API char *rmqr_metrics(const rmqr_engine *const *engines, size_t count, rmqr_error *error);

/* ---- Dead letters --------------------------------------------------------------------------- */

typedef enum {
    RMQR_LETTER_SEEN = 0,     /* it stays in the queue: this is rmqr_scan_look or a dry run */
    RMQR_LETTER_REPLAYED = 1, /* a copy is safe in `target`, and the letter is acked */
    RMQR_LETTER_DELETED = 2,
    RMQR_LETTER_SKIPPED = 3, /* it stays: replayed too often, expired, or newer than the run */
    RMQR_LETTER_STUCK = 4    /* it stays because it cannot be replayed */
} rmqr_letter_outcome;

/*
 * A "letter" is a message in a DLQ, whether this library, the broker or another consumer put it
 * there. A waiting retry is described in the same way. Valid during the callback. Its strings are
 * valid UTF-8, "" if unknown, and may hold control characters.
 */
typedef struct {
    const char *id;    /* x-failure-id, or a hash of the content that is the same at every read */
    const char *queue; /* where it failed */
    /*
     * From this library: "poison", "exhausted", "crash", "oversize", "expired" or "unroutable".
     * From the broker: "rejected", "expired", "maxlen" or "delivery_limit". From another framework:
     * "failed". For a waiting retry: "waiting". Otherwise the value of x-failure-class, or
     * "unknown".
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

/* One failed run of a handler. You allocate it, so it never grows. Each text is one line. */
typedef struct {
    int number; /* as rmqr_message_attempt gave it, so it starts again after a replay */
    int code;
    int64_t failed_at_ms; /* since 1970; 0 if unknown */
    char failed_by[80];   /* "host:pid" */
    char reason[104];     /* its start, if it was longer */
} rmqr_attempt;

/*
 * Reads the latest failed attempts from the properties of a letter or a message, oldest first, and
 * returns how many it wrote. The library keeps at least the last 9, and never more than 64, unless
 * the frame has no room for them. Any thread.
 */
RMQR_API size_t rmqr_history_read(const amqp_basic_properties_t *properties, rmqr_attempt *attempts,
                                  size_t capacity);

/*
 * Copies `reason` to `pattern` with '#' in place of each number and id, so that similar failures
 * read the same. Status codes are kept: "HTTP 503 for order #". The result is cut to fit `size`
 * bytes, and is never longer than `reason`. Any thread.
 */
RMQR_API void rmqr_reason_pattern(const char *reason, char *pattern, size_t size);

/*
 * Reads a time such as "2026-01-02T03:04:05.678Z" or "2026-01-02 03:04+01:00". A time of day needs
 * its zone, and a date alone is midnight in UTC. Anything else is RMQR_E_INVALID, and leaves
 * `unix_ms` alone. Any thread.
 */
RMQR_API rmqr_status rmqr_parse_time(const char *text, int64_t *unix_ms, rmqr_error *error);

/* The counts of a scan's last run. In a dry run, `done` is what a real run would have done. */
typedef struct {
    uint64_t depth;    /* letters in the DLQ at the start */
    uint64_t examined; /* below `depth` after a limit, stop or failure, or if some expired */
    uint64_t done;     /* seen; or replayed or deleted, and at the end not `unknown` */
    uint64_t skipped;
    uint64_t stuck;
    uint64_t vanished; /* put back but then missing: a TTL or a delivery limit deleted them */
    bool stopped;      /* by rmqr_scan_stop */
    bool watching;     /* a replay with a canary is waiting for letters to come back */
    uint64_t returned; /* replayed by this run, and seen in the DLQ again; only with a canary */
    /*
     * Set when the run ends: letters that were reported as replayed or deleted, but whose removal
     * the broker did not confirm. They may still be in their queue, and the run has failed.
     */
    uint64_t unknown;
} rmqr_scan_totals;

/*
 * Called on the thread that runs the scan, for each letter that matches, once its outcome is final.
 * rmqr_scan_look reports in the queue's order. The callback may block, which pauses the scan, and
 * may call rmqr_scan_stop and rmqr_scan_get_totals.
 */
typedef void (*rmqr_letter_callback)(const rmqr_letter *letter, void *context);

/* What a review callback may change. It starts zeroed, and what it points to is copied. */
typedef struct {
    bool pass_over;        /* the letter stays, as if no filter had matched it */
    const char *objection; /* if not NULL, the letter is stuck, and this is why */
    amqp_bytes_t new_body; /* unless its bytes are NULL, a replay sends this, marked as edited */
} rmqr_review;

/*
 * Called in the same way, and in the queue's order, for each letter that matches, before anything
 * is done to it. Its `outcome` is what is planned. If that is skipped or stuck, only `pass_over`
 * counts. What `review` points to must last until the next callback.
 */
typedef void (*rmqr_review_callback)(const rmqr_letter *letter, rmqr_review *review, void *context);

/* Called in the same way, a few times a second, even while no letter matches. */
typedef void (*rmqr_progress_callback)(const rmqr_scan_totals *totals, void *context);

/*
 * A scan selects letters in a DLQ, to read, replay or delete them. You can run it any number of
 * times. If several queues share the DLQ it covers them all, unless you call rmqr_scan_match_queue.
 */
typedef struct rmqr_scan rmqr_scan;

/*
 * Copies the options, for their connection, exchange and DLQ, and does not connect. The scan's
 * setters copy their arguments and cannot fail: a run reports a bad value. Every call accepts a
 * NULL scan, which a run reports as RMQR_E_NO_MEMORY. Warnings go to the options' event callback,
 * on the thread that runs the scan.
 */
RMQR_API rmqr_scan *rmqr_scan_new(const rmqr_options *options);
RMQR_API void rmqr_scan_free(rmqr_scan *scan);

/*
 * Scans this retry queue of the main queue, and any others that you add, in place of the DLQ.
 * rmqr_queues_inspect gives their names. rmqr_scan_look then lists the waiting retries, and
 * rmqr_scan_replay sends them back now, keeping their retry counts. No retry returns by itself
 * while the scan holds its queue, so let the callback return soon. On RabbitMQ 4.0 to 4.2, a retry
 * that is read 21 times goes back early.
 *
 * A retry that this library did not write is stuck if the broker would send it back with a routing
 * key other than the main queue's name, unless it does so through the exchange "<queue>.return".
 */
RMQR_API void rmqr_scan_add_retry_queue(rmqr_scan *scan, const char *name);

/*
 * Filters. A letter must match every kind of filter that you give. If you repeat a kind (or a
 * header's name), any one of the values may match. Case matters, and only a header's value may be
 * empty.
 */

RMQR_API void rmqr_scan_match_id(rmqr_scan *scan, const char *id);
RMQR_API void rmqr_scan_match_class(rmqr_scan *scan, const char *failure_class);
RMQR_API void rmqr_scan_match_queue(rmqr_scan *scan, const char *queue);
RMQR_API void rmqr_scan_match_message_id(rmqr_scan *scan, const char *id);
RMQR_API void rmqr_scan_match_correlation_id(rmqr_scan *scan, const char *id);
/* These two match a substring. `part` may also be the reason's whole rmqr_reason_pattern. */
RMQR_API void rmqr_scan_match_reason(rmqr_scan *scan, const char *part);
RMQR_API void rmqr_scan_match_body(rmqr_scan *scan, amqp_bytes_t part);
/* Write a string as it is, a number in decimal, and a boolean as "true" or "false". */
RMQR_API void rmqr_scan_match_header(rmqr_scan *scan, const char *name, const char *value);
/* By the last failure's age at the start of the run. A letter with no time matches neither. */
RMQR_API void rmqr_scan_match_older_than_ms(rmqr_scan *scan, int64_t age_ms);
RMQR_API void rmqr_scan_match_newer_than_ms(rmqr_scan *scan, int64_t age_ms);
/*
 * By the last failure's time since 1970: at or after "since", and before "until". A letter with no
 * time matches neither.
 */
RMQR_API void rmqr_scan_match_since_ms(rmqr_scan *scan, int64_t unix_ms);
RMQR_API void rmqr_scan_match_until_ms(rmqr_scan *scan, int64_t unix_ms);

RMQR_API void rmqr_scan_set_callback(rmqr_scan *scan, rmqr_letter_callback callback, void *context);
RMQR_API void rmqr_scan_set_review_callback(rmqr_scan *scan, rmqr_review_callback callback,
                                            void *context);
RMQR_API void rmqr_scan_set_progress_callback(rmqr_scan *scan, rmqr_progress_callback callback,
                                              void *context);
/* Ends the run once this many letters are done: at least 1. Default: no limit. */
RMQR_API void rmqr_scan_set_limit(rmqr_scan *scan, uint64_t letters);
/* The most letters to replay or delete in a second: at least 0.001. Default: no limit. */
RMQR_API void rmqr_scan_set_rate(rmqr_scan *scan, double per_second);
/* A replay skips letters that have been replayed this often: at least 1. Default: no limit. */
RMQR_API void rmqr_scan_set_max_replays(rmqr_scan *scan, int replays);
/* Replays to this queue. Default: the one where each letter failed. */
RMQR_API void rmqr_scan_set_target(rmqr_scan *scan, const char *queue);
/*
 * Says why you replay, in 1 to 500 bytes. Each copy has it in x-replay-note, beside x-replayed-by
 * (the system's user and the host) and x-replayed-at.
 */
RMQR_API void rmqr_scan_set_note(rmqr_scan *scan, const char *note);
/* A replay leaves out this header. It always drops the retry counts of frameworks that it knows. */
RMQR_API void rmqr_scan_drop_header(rmqr_scan *scan, const char *name);
/*
 * Makes a replay cautious. It sends this many letters, waits `wait_ms`, and goes on only if none
 * came back to the DLQ. It keeps watching, and waits once more at the end. If a letter comes back
 * it stops with RMQR_E_REFUSED, and the error gives the new reason. It also stops if one of the
 * first letters waits in a queue that has no consumer, or if "<target>.dlq" is another queue than
 * the scan's DLQ and grows. It warns if it cannot check those, and it watches no other DLQ. Make
 * the wait longer than all of a message's retries take. While a worker's breaker is open, no letter
 * comes back. Other scans can read the DLQ during the wait.
 */
RMQR_API void rmqr_scan_set_canary(rmqr_scan *scan, uint64_t letters, int64_t wait_ms);
/* True: a replay or a delete reports what it would do, at full speed. Default false. */
RMQR_API void rmqr_scan_set_dry_run(rmqr_scan *scan, bool dry_run);
/*
 * Tells the scan the DLQ's delivery limit, if you know it, say from the management API. A negative
 * value means that there is none.
 *
 * Reading a DLQ counts as a delivery, and a quorum queue's delivery limit deletes a letter that is
 * read too often. So a run first checks the DLQ's arguments, and tests its policies on a temporary
 * queue whose name starts with "<dlq>.probe"; it warns if it lacks the permission. That test misses
 * a policy that matches only the DLQ's exact name. Under a limit, a run either refuses to start, or
 * replaces each letter that nears the limit by a fresh copy at the end of the DLQ.
 */
RMQR_API void rmqr_scan_set_delivery_limit(rmqr_scan *scan, int64_t limit);
/*
 * True: the scan runs even if the DLQ has, or may have, a delivery limit or the broker's delayed
 * retry. It still refuses if one read is known to delete letters. If you lack the configure
 * permission, this also tells the scan that the DLQ is not auto-delete. Default false.
 */
RMQR_API void rmqr_scan_set_force(rmqr_scan *scan, bool force);

/*
 * The next three calls run a scan. Each blocks, covers only the letters that were there at its
 * start, and puts the remaining ones back in order. A failure loses nothing. A stop is not a
 * failure, and nor are skipped or stuck letters, which are counted.
 *
 * A run resumes after a lost connection or the broker's consumer timeout. If acks may have been
 * lost then, it leaves those letters in the DLQ, counts them as unknown, finishes, and returns
 * RMQR_E_CONNECTION. Besides connection errors, it can return:
 *   RMQR_E_NOT_FOUND   no such DLQ, target or exchange
 *   RMQR_E_BUSY        another scan is running, or the DLQ has consumers
 *   RMQR_E_REFUSED     letters near a delivery limit could not be replaced, or a canary failed
 *   RMQR_E_CONFLICT    reading could delete letters, or the queue is not a DLQ: it is a retry
 *                      queue, or "<its name>.dlq" exists. The text says what to do
 */

/* Reads the letters. It changes nothing, unless it must replace some under a delivery limit. */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_scan_look(rmqr_scan *scan, rmqr_error *error);

/*
 * Sends each letter straight to its queue with its retry count reset, and removes it from the DLQ
 * once the broker has confirmed the copy. A fault may leave a letter in both queues. With option
 * keep_routing_key, the copy has the producer's routing key if the letter records one. Unless the
 * scan has a target, an unroutable follow-up goes to its own exchange and routing key. A letter
 * that missed its deadline is skipped, unless a filter names its class or its id. The copy has no
 * deadline and no `user_id`.
 *
 * With option copy_exchange, it first binds the queue to that exchange by its name, as a worker
 * does, and the binding stays. If the broker refuses, it warns and goes on. Then, and when option
 * declare is false, the binding must exist: the broker also confirms a copy that only another queue
 * took.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_scan_replay(rmqr_scan *scan, rmqr_error *error);

/*
 * Deletes the letters for good, each before the callback hears of it. As a safeguard, `dlq` must
 * repeat the DLQ's name. A scan that has a target or max_replays is RMQR_E_INVALID, because those
 * settings would not limit what is deleted.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_scan_delete(rmqr_scan *scan, const char *dlq,
                                                    rmqr_error *error);

/*
 * Asks the run to end once its pending copies are settled. Later runs of this scan stop too. You
 * may call it in a signal handler, on any thread, and before the run.
 */
RMQR_API void rmqr_scan_stop(rmqr_scan *scan);

/* Call it in a callback, or after any run. The result is never NULL, and the scan owns it. */
RMQR_API const rmqr_scan_totals *rmqr_scan_get_totals(const rmqr_scan *scan);

/* ---- Importing ------------------------------------------------------------------------------ */

/*
 * Publishes exported dead letters to their queues, without waiting for each confirm. It is not a
 * general publisher: as in a replay, each message gets x-replayed-from-dlq, has its retry count
 * reset, and loses its expiration. Any x-failure-id is replaced, so that the old id names only the
 * original, which is still in the DLQ. It binds queues as rmqr_scan_replay does, and warnings go to
 * the options' event callback, from inside rmqr_import_send.
 */
typedef struct rmqr_import rmqr_import;

/*
 * Called once for each message that rmqr_import_send accepted, from inside a call on the import.
 * `why` is NULL if the message is safe in its queue, and else one printable line. Return soon, and
 * do not call the import.
 */
typedef void (*rmqr_import_callback)(uint64_t mark, const char *why, void *context);

/* Connects, blocking for up to the network timeout at each step. `callback` may be NULL. */
RMQR_API rmqr_import *rmqr_import_new(const rmqr_options *options, rmqr_import_callback callback,
                                      void *context, rmqr_error *error);

/*
 * Checks a message without publishing it. Returns RMQR_E_NOT_FOUND if the queue does not exist, and
 * RMQR_E_INVALID if the properties (which may be NULL) cannot be sent whole. It blocks only to ask
 * the broker about a queue that it has not seen before.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_import_check(rmqr_import *import, const char *queue,
                                                     const amqp_basic_properties_t *properties,
                                                     rmqr_error *error);

/*
 * Makes the same check, copies the message and starts to publish it. The callback gets `mark`, a
 * number of your choice such as a line number. Blocks while too many messages are unconfirmed, for
 * up to three network timeouts.
 */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_import_send(rmqr_import *import, const char *queue,
                                                    const amqp_basic_properties_t *properties,
                                                    amqp_bytes_t body, uint64_t mark,
                                                    rmqr_error *error);

/* Blocks for the confirms in the same way. RMQR_OK only if every message sent so far is safe. */
RMQR_API RMQR_MUST_USE rmqr_status rmqr_import_finish(rmqr_import *import, rmqr_error *error);

/* Unconfirmed messages may or may not arrive, and the callback is told so. */
RMQR_API void rmqr_import_free(rmqr_import *import);

/* ---- Testing a handler, with no broker ------------------------------------------------------ */

/*
 * The test kit is a worker whose queues are in memory and whose clock is simulated. Your handler,
 * classifier and event callback run on your thread, inside rmqr_kit_next or rmqr_message_finish.
 * The same calls always give the same results.
 */
typedef struct rmqr_kit rmqr_kit;

/* One run of the handler. It, and all that it points to, lasts until rmqr_kit_free. */
typedef struct {
    /*
     * RMQR_DONE, RMQR_RETRIED or RMQR_DEAD. RMQR_PENDING if the handler kept the message, whose
     * result comes later. RMQR_UNSETTLED if the kit ran out of memory: all you can do is free it.
     * A discard is RMQR_DONE with a code and a reason.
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
    const rmqr_message *const *follow_ups; /* those that were published, in order */
    size_t follow_up_count;
} rmqr_kit_result;

/* Takes a worker's options, whose URL may be NULL. NULL on failure. */
RMQR_API rmqr_kit *rmqr_kit_new(const rmqr_options *options, rmqr_error *error);
/* As with a worker, you must still call rmqr_message_finish for each kept message. */
RMQR_API void rmqr_kit_free(rmqr_kit *kit);

/* Puts a message in the queue, as if a producer had published it. `properties` may be NULL. */
RMQR_API rmqr_status rmqr_kit_publish(rmqr_kit *kit, const char *exchange, const char *routing_key,
                                      const amqp_basic_properties_t *properties, amqp_bytes_t body,
                                      rmqr_error *error);

/*
 * Returns the next result, running the handler once if none is waiting. If no message is ready, it
 * first moves the clock to the next retry, breaker probe or timeout. Returns NULL if nothing is
 * left to happen.
 */
RMQR_API const rmqr_kit_result *rmqr_kit_next(rmqr_kit *kit);

/*
 * Delivers a result's message again, as if the process had died after the handler returned: what
 * the handler stored remains, and the follow-ups may never have been sent. Check that the next run
 * repeats the follow-ups and not the work. The message goes behind those that are ready now.
 */
RMQR_API rmqr_status rmqr_kit_redeliver(rmqr_kit *kit, const rmqr_kit_result *result,
                                        rmqr_error *error);

/* Moves the clock forward. Call it from a mock in place of sleeping. Any thread. */
RMQR_API void rmqr_kit_advance_ms(rmqr_kit *kit, int64_t elapsed_ms);

#ifdef __cplusplus
}
#endif

#endif
