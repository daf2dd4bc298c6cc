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
