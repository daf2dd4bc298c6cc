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
/* The most messages kept with rmqr_keep, 1 to 30,000, but at least one a thread. Default 256. */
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
