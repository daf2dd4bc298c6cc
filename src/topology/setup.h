/*
 * One main queue's retry queues, DLQ and suspect queue, from the start for as long as they are
 * used. It belongs to the thread of the link that publishes copies, and uses only its side channel.
 * Several can share a link. The link's listener may be given a basic.deliver, and just releases it.
 */
#ifndef RMQR_TOPOLOGY_SETUP_H
#define RMQR_TOPOLOGY_SETUP_H

#include "config/route.h"
#include "topology/topology.h"
#include "topology/trial.h"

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

typedef struct {
    bool seen;    /* it existed when we last looked */
    bool hidden;  /* we may not look at it */
    bool quorum;  /* known only of a queue that is not a lane */
    bool limited; /* it has, or may have, a delivery limit of its own that reads could use up */
    bool barred;  /* it is not fit to take a copy */
    char *fault;  /* why not; NULL if there was no memory to say */
} rmqr_queue_state;

typedef struct {
    int64_t look_at_ms;
    size_t turn;
    rmqr_limit limit; /* that a policy puts on the DLQ */
    int trials;
    bool sentinel_seen;
    bool expiry_seen;    /* the sentinel has vanished */
    int64_t watch_at_ms; /* when to try again, if it could not be created; else 0 */
    int rounds_left;     /* of touching every queue */
    int64_t round_at_ms;
    bool gentle;      /* this round delivers nothing */
    size_t untouched; /* in this round: the queues from this place down to the DLQ */
} rmqr_upkeep;

typedef struct {
    const rmqr_config *config;
    rmqr_setup_callback on_event;
    void *context;
    rmqr_queue_traits traits; /* of the main queue, from the last start or repair */

    /* The rest is private. */
    bool main_ignores_priorities;
    rmqr_priorities priorities;
    rmqr_upkeep upkeep;
    rmqr_queue_state queues[RMQR_MAX_QUEUES];
} rmqr_setup;

void rmqr_setup_init(rmqr_setup *setup, const rmqr_config *config, rmqr_setup_callback on_event,
                     void *context);
/* Accepts a zeroed one. */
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

/*
 * Does a little upkeep if any is due, and returns when to call it again. Call it only while the
 * link is sound, is not blocked and has no half-sent message.
 */
int64_t rmqr_setup_tend(rmqr_setup *setup, rmqr_link *link);

/* No I/O. For a copy to config->queues[queue], of a message with that priority and first key. */
rmqr_route rmqr_setup_route(rmqr_setup *setup, const rmqr_link *link, size_t queue,
                            uint8_t priority, amqp_bytes_t producers_key);

/* For upkeep.c. */
void rmqr_setup_tell(const rmqr_setup *setup, rmqr_event_type type, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void rmqr_setup_warn(const rmqr_finding *finding, void *setup);
/* Looks at one of our queues. True, with an event, if it has been deleted since the last look. */
bool rmqr_setup_misses(rmqr_setup *setup, rmqr_link *link, size_t queue);
/* How many of config->queues are in use. */
size_t rmqr_setup_queue_count(const rmqr_setup *setup);

#endif
