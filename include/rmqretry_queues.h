/* ---- Declaring and watching queues ---------------------------------------------------------- */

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
} rmqr_queue;

/* Called for the main queue, the DLQ, the lanes from the shortest, and the suspect queue. */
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

/* The same depths as Prometheus text, which you free(). NULL on failure. */
RMQR_API char *rmqr_queues_metrics(const rmqr_options *options, rmqr_error *error);

/*
 * Prometheus text, which you free(), for engines of different queues: their counters, handler times
 * and queue depths. Any thread but a callback's. The depths take a brief connection, which blocks
 * for up to 2 s a step; if that fails, they are left out and rmqretry_depths_up is 0. NULL on
 * failure.
 */
RMQR_API char *rmqr_metrics(const rmqr_engine *const *engines, size_t count, rmqr_error *error);
