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
