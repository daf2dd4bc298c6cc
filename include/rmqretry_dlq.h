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
