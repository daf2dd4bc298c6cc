/*
 * The rules of consuming, with no I/O, no threads and no clock.
 *
 * A driver tells the core what has happened, and then calls rmqr_core_step, which answers with
 * actions. The worker, a program's own loop, the test kit and the simulator are such drivers. Only
 * one call may be in the core at a time, and the driver sets `now_ms` before it.
 */
#ifndef RMQR_CORE_CORE_H
#define RMQR_CORE_CORE_H

#include "base/numbers.h"
#include "config/traits.h"
#include "core/message.h"
#include "policy/breaker.h"

#include <errno.h>

typedef struct rmqr_core rmqr_core;
typedef struct rmqr_inbox rmqr_inbox;

/* One AMQP channel of the consuming connection. Delivery tags live and die with it. */
typedef struct rmqr_channel {
    rmqr_inbox *inbox; /* whose messages it carries */
    amqp_channel_t number;
    enum { RMQR_CHANNEL_CLOSED, RMQR_CHANNEL_OPEN, RMQR_CHANNEL_CLOSING } state;
    int awaited;       /* replies */
    rmqr_list unacked; /* in the order of their tags */
    rmqr_list safe;
    uint64_t last_tag;
    bool shared; /* it has had deliveries that we did not see, so no ack may cover others */
    int64_t ack_at_ms;
} rmqr_channel;

typedef enum {
    /* The driver answers each of these with rmqr_core_replied. */
    RMQR_DO_OPEN,
    RMQR_DO_CONSUME,
    RMQR_DO_CANCEL,
    RMQR_DO_SYNC,           /* any round trip: it proves that the broker has read the acks */
    RMQR_DO_COUNT_SUSPECTS, /* the reply carries their number */
    RMQR_DO_GET_SUSPECT,    /* the reply comes after the delivery, if there is one */

    RMQR_DO_CLOSE, /* answered with rmqr_core_closed */
    RMQR_DO_COPY,  /* give `message` to the outbox, and then to rmqr_core_copied */
    RMQR_DO_ACK,
    RMQR_DO_REPAIR /* the main queue may be a new one: bind it, and learn its traits */
} rmqr_action_kind;

typedef struct {
    rmqr_action_kind kind;
    rmqr_channel *channel;
    rmqr_inbox *inbox;
    uint32_t consumer;
    int prefetch;
    uint64_t tag;
    bool multiple;
    rmqr_message *message;
} rmqr_action;

typedef struct {
    /* Must not call the core. */
    void (*act)(rmqr_core *core, const rmqr_action *action);
    /* These two are called from any thread, and from outside the core. The first passes a kept
     * message on to rmqr_core_finished. */
    void (*finish)(rmqr_core *core, rmqr_message *message);
    int64_t (*now_ms)(rmqr_core *core);
} rmqr_driver;

/* The consumer on the main queue: subscription.c. */
typedef struct {
    uint32_t consumer; /* 0 for none */
    uint32_t replaced; /* the one before, until it is cancelled */
    uint32_t consumers_made;
    int prefetch;
    int held; /* the consumer's unacked deliveries */
    int64_t deliveries;
    bool confirmed; /* by the broker, since the channel opened or the queue was resumed */
    bool ever_confirmed;
    bool cancelled; /* by the broker, and not yet known why */
    int64_t subscribe_at_ms, confirmed_at_ms;
    int64_t busy_at_ms;    /* the last time that the broker sent or could send more */
    int64_t holding_at_ms; /* since when acks wait for a change of consumer, or RMQR_NEVER */
    int failures;          /* in a row */
    int breakdowns;        /* connections in a row that one of its messages may have broken */
    rmqr_error trouble;    /* why the broker last closed the channel */
} rmqr_subscription;

/* What the prefetch follows: flow.c. */
typedef struct {
    int by_time;
    int in_transit, most_in_transit; /* what a distant broker adds to it */
    int single_steps;                /* deliveries left to take one at a time */
    int64_t body_size, last_body_size;
    int64_t longest_ms; /* of recent handler runs */
    int64_t review_at_ms;
    int64_t handled, handler_ms, arrived, arrived_bytes; /* since the last review */
    int64_t paused_at_ms; /* since when its bodies keep the connection from being read */
    int64_t full_at_ms;   /* the last time that they did */
} rmqr_flow;

/* For each degree of suspicion; 0 stands for strikes on their way. See quarantine.c. */
enum { RMQR_DEGREES = 3 };
typedef struct {
    int redelivered[RMQR_DEGREES]; /* in a row */
    int taken[RMQR_DEGREES];       /* slots: started, and not yet known to be acked */
    int acked[RMQR_DEGREES], syncing[RMQR_DEGREES];
    int64_t acked_at_ms;
    int64_t excused_until_ms; /* 0 unless this process has lived through a lost channel */
    int64_t count_at_ms;      /* when to look for suspects */
    bool strike_refused;      /* in this run of redeliveries, so a culprit may be waiting */
} rmqr_quarantine;

/* Running one suspect alone: suspects.c. */
typedef struct {
    rmqr_channel channel; /* its inbox is the one whose suspects are in hand */
    enum {
        RMQR_SUSPECTS_IDLE,
        RMQR_SUSPECTS_COUNTING,
        RMQR_SUSPECTS_DRAINING, /* from here on, no other handler starts */
        RMQR_SUSPECTS_FETCHING,
        RMQR_SUSPECTS_RUNNING,
        RMQR_SUSPECTS_SYNCING
    } phase;
    int64_t began_ms, fetched_ms, rest_until_ms;
} rmqr_suspects;

/* One main queue's deliveries. */
struct rmqr_inbox {
    rmqr_core *core;
    rmqr_inbox *next;
    rmqr_context *context;
    const rmqr_options *options;

    bool paused; /* the driver may set this at any time */
    bool described;
    rmqr_queue_traits traits;

    rmqr_channel channel;
    rmqr_list waiting, running, needs_copy; /* each from the oldest */
    rmqr_list orphans; /* started, and then their channel closed: see inbox.c */
    int running_count, copying_count;
    int64_t copying_since_ms;
    int timed_out_handlers; /* that are still running */
    int timed_out_count;    /* those, and kept messages that timed out and are not finished */
    bool keeps;             /* its handler has kept a message */
    int64_t bytes;          /* of bodies, without those that are on a handler's thread */
    int64_t progress_at_ms;
    int64_t still_since_ms; /* since when messages wait and none runs, or RMQR_NEVER */

    rmqr_subscription subscription;
    rmqr_flow flow;
    rmqr_quarantine quarantine;
    rmqr_breaker breaker;
    bool probing;
    bool reported_stall;
};

struct rmqr_core {
    const rmqr_driver *driver;
    rmqr_inbox *inboxes;
    bool own_loop; /* the program opens the channel and starts the consumer */

    /* The driver sets these. */
    int64_t now_ms;
    int64_t stop_at_ms;      /* when a stop was asked for, or RMQR_NEVER */
    int64_t round_trip_ms;   /* to the broker */
    bool cancels_on_timeout; /* the broker does, from RabbitMQ 4.3 */
    bool can_publish;        /* the publishing connection is up */
    atomic_bool ended;       /* its owner has freed it, so no result matters any more */

    /* A step sets these. */
    int64_t wake_at_ms; /* when to step again, if nothing happens sooner */
    bool input_paused;  /* memory is full: do not read the connection */

    bool connected;
    int64_t started_ms;
    int64_t striking_until_ms; /* how long handlers wait for the quarantine's copies */
    int64_t heard_at_ms;
    bool unanswered; /* a request has been sent since then */
    rmqr_suspects suspects;
};

/* Set `core->suspects.channel.number` and each `inbox->channel.number` afterwards. */
void rmqr_core_init(rmqr_core *core, const rmqr_driver *driver, int64_t now_ms);
void rmqr_core_add(rmqr_core *core, rmqr_inbox *inbox, rmqr_context *context);
/* Frees every message but those that a handler or the outbox still has. */
void rmqr_core_clear(rmqr_core *core);

/* ---- What has happened ---- */

/* The queues are set up, so consuming may begin. Again whenever the traits change. */
void rmqr_core_described(rmqr_inbox *inbox, rmqr_queue_traits traits);
/* The connection has opened, and unless `own_loop`, so has every channel. */
void rmqr_core_connected(rmqr_core *core);
/* Under `own_loop`, after connecting: the program's channel is open, and has its consumer. */
void rmqr_core_attached(rmqr_inbox *inbox);
/*
 * `by_a_message` if the cause could be a message that cannot be delivered or read. `culprit` is the
 * channel that it was on, or NULL if that is not known.
 */
void rmqr_core_disconnected(rmqr_core *core, const rmqr_error *cause, bool by_a_message,
                            const rmqr_channel *culprit);

/* Takes over the message. `consumer` is 0 for a suspect. */
void rmqr_core_delivered(rmqr_channel *channel, rmqr_message *message, uint64_t tag,
                         uint32_t consumer, bool redelivered);
void rmqr_core_replied(rmqr_channel *channel, uint32_t count);
/* The broker has cancelled a consumer. */
void rmqr_core_cancelled(rmqr_channel *channel);
/* `cause` is NULL for the reply to RMQR_DO_CLOSE. */
void rmqr_core_closed(rmqr_channel *channel, const rmqr_error *cause);
/* The outbox has handed the message back. */
void rmqr_core_copied(rmqr_message *message);

/* ---- Handlers ---- */

bool rmqr_core_can_start(rmqr_inbox *inbox);
/* True if a thread that finishes now can go straight on, without a step in between. */
bool rmqr_core_has_flowing_work(const rmqr_inbox *inbox);
/* True if the results so far are successes, and too few to be worth an ack yet. */
bool rmqr_core_results_can_wait(rmqr_inbox *inbox);
/* The next message for a free thread, or NULL. */
rmqr_message *rmqr_core_start(rmqr_inbox *inbox);
/* The handler has returned: it kept the message, is past its deadline, or has been judged. */
void rmqr_core_returned(rmqr_message *message);
/* A kept message has its result. This may come before the handler has returned. */
void rmqr_core_finished(rmqr_message *message);

/* ---- What to do ---- */

void rmqr_core_step(rmqr_core *core);

static inline bool rmqr_core_stopping(const rmqr_core *core) {
    return core->stop_at_ms != RMQR_NEVER;
}
int64_t rmqr_core_stop_deadline_ms(const rmqr_core *core);
/* True once a stop has finished all that it can. */
bool rmqr_core_stopped(const rmqr_core *core);
/* True if a reply is awaited and the broker has been silent for the network timeout. */
bool rmqr_core_unanswered(rmqr_core *core);
/* Why no queue could ever be consumed from, if that is a mistake and not an outage; else NULL. */
const rmqr_error *rmqr_core_refused(const rmqr_core *core);

/* health.c */
rmqr_state rmqr_core_state(const rmqr_inbox *inbox);
/* 0 if no handler is running. */
int64_t rmqr_core_oldest_handler_ms(const rmqr_inbox *inbox);

#endif
