/*
 * One main queue's retry queues, DLQ and suspect queue, from the start for as long as they are
 * used. It belongs to the thread of the link that publishes copies, and uses only its side channel.
 * Several can share a link.
 */
#ifndef RMQR_TOPOLOGY_SETUP_H
#define RMQR_TOPOLOGY_SETUP_H

#include "config/route.h"
#include "message/signer.h"
#include "topology/topology.h"

#include <stdatomic.h>

/* For RMQR_EVENT_WARNING and RMQR_EVENT_QUEUE_VANISHED. The receiver counts the second. */
typedef void (*rmqr_setup_callback)(void *context, rmqr_event_type type, const char *text);

/* Where retries with a high priority wait on RabbitMQ 4. */
typedef enum {
    RMQR_PRIORITIES_UNSEEN,
    RMQR_PRIORITIES_WANTED,   /* the next repair decides */
    RMQR_PRIORITIES_IN_PLACE, /* the retry queue is classic, and ignores them */
    RMQR_PRIORITIES_APART,    /* in the retry queues' twins */
    RMQR_PRIORITIES_LOWERED   /* with the others, at a normal priority */
} rmqr_priorities;

typedef enum {
    RMQR_UNSEEN,
    RMQR_PRESENT,
    RMQR_MISSING,
    RMQR_HIDDEN /* the broker does not let us look at it */
} rmqr_presence;

/*
 * Which of the queues exist. Asking the broker about one that does not is an error in its log, so a
 * scrape of the metrics goes by this. Any thread may use it.
 */
typedef struct {
    _Atomic(const rmqr_config *) config; /* which names them */
    _Atomic(rmqr_presence) presence[RMQR_MAX_QUEUES];
    atomic_bool unreadable[RMQR_MAX_QUEUES]; /* a scrape has found that we may not read it */
} rmqr_roster;

typedef struct {
    rmqr_type type;
    bool barred; /* it is not fit to take a copy */
    char *fault; /* why not; NULL if there was no memory to say */
} rmqr_queue_state;

typedef struct {
    /* The one that was given or, once the routing key is found to be needed, `keyed_config`. */
    const rmqr_config *config;
    rmqr_setup_callback on_event;
    void *context;
    rmqr_signer *signer;      /* the owner may set this */
    rmqr_queue_traits traits; /* of the main queue, from the last start or repair */
    rmqr_roster roster;
    rmqr_queue_state queues[RMQR_MAX_QUEUES];

    /* The rest is private. */
    rmqr_config *keyed_config;
    rmqr_shape main_shape;
    rmqr_priorities priorities;
} rmqr_setup;

void rmqr_setup_init(rmqr_setup *setup, const rmqr_config *config, rmqr_setup_callback on_event,
                     void *context);
/* Accepts a zeroed one. The roster, and the names in its routes, last until then. */
void rmqr_setup_release(rmqr_setup *setup);

/*
 * Declares everything, checks the queues and warns. If `we_consume`, on a connection of our own, a
 * missing main queue is created and an exclusive one is refused. Any fault is an error; the link
 * may still be sound. After a failure it may be called again.
 */
rmqr_status rmqr_setup_start(rmqr_setup *setup, rmqr_link *link, bool we_consume,
                             rmqr_error *error);

/* Declares again, after a reconnect or a returned copy. A fault bars only its own queue. */
void rmqr_setup_repair(rmqr_setup *setup, rmqr_link *link);

/* No I/O. For a copy to config->queues[queue], of a message with that priority and first key. */
rmqr_route rmqr_setup_route(rmqr_setup *setup, const rmqr_link *link, size_t queue,
                            uint8_t priority, amqp_bytes_t producers_key);

/*
 * Looks at a queue, and corrects the roster. True if it has been deleted since the last look, which
 * brings an event unless it is the main queue.
 */
bool rmqr_setup_misses(rmqr_setup *setup, rmqr_link *link, size_t queue);

/* Adds the retry queues' twins to the roster, if another worker has created them. */
void rmqr_setup_find_twins(rmqr_setup *setup, rmqr_link *link);

/* How many of config->queues this worker publishes to. */
size_t rmqr_setup_queue_count(const rmqr_setup *setup);

void rmqr_setup_tell(const rmqr_setup *setup, rmqr_event_type type, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
