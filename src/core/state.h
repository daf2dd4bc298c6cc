/* What the core knows, and what it asks of its driver. The other files of the core work on this. */
#ifndef RMQR_CORE_STATE_H
#define RMQR_CORE_STATE_H

#include "core/message.h"
#include "guards/breaker.h"
#include "guards/capacity.h"
#include "guards/copies.h"
#include "guards/pause.h"
#include "guards/rate.h"
#include "guards/solitude.h"
#include "guards/stop.h"
#include "guards/strikes.h"

#define RMQR_OUT_OF_MEMORY_PAUSE_MS 100
#define RMQR_BREAKDOWNS_OF_STALL 3

/* The suspect queue's name, this and one digit make the name of a mark. */
#define RMQR_MARK_INFIX ".death-"

typedef struct rmqr_core rmqr_core;
typedef struct rmqr_inbox rmqr_inbox;

typedef enum {
    /* The driver answers each of these with rmqr_core_replied. */
    RMQR_DO_OPEN,
    RMQR_DO_CONSUME,
    RMQR_DO_CANCEL,
    RMQR_DO_SYNC,           /* any round trip: it proves that the broker has read the acks */
    RMQR_DO_COUNT_SUSPECTS, /* the reply carries their number */
    RMQR_DO_GET_SUSPECT,    /* the reply comes after the delivery, if there is one */
    RMQR_DO_FIND_MARK,      /* a missing one closes the channel: see evidence.c */
    RMQR_DO_SET_MARK,
    RMQR_DO_CLEAR_MARK,

    RMQR_DO_CLOSE, /* answered with rmqr_core_closed */
    RMQR_DO_COPY,  /* give `message` to the outbox, and then to rmqr_core_copied */
    RMQR_DO_ACK,
    RMQR_DO_REPAIR /* the main queue may be a new one: bind it, and learn its traits */
} rmqr_action_kind;

/* One AMQP channel of the consuming connection. Delivery tags live and die with it. */
typedef struct rmqr_channel {
    rmqr_inbox *inbox; /* whose messages it carries */
    amqp_channel_t number;
    enum { RMQR_CHANNEL_CLOSED, RMQR_CHANNEL_OPEN, RMQR_CHANNEL_CLOSING } state;
    int awaited;            /* replies */
    rmqr_action_kind asked; /* the last request, */
    int asked_mark;         /* and its mark, or 0 */
    rmqr_list unacked;      /* in the order of their tags */
    rmqr_list safe;
    bool has_consumed; /* a consumer has been asked for since it opened */
    uint64_t last_tag;
    bool shared; /* it has had deliveries that we did not see, so no ack may cover others */
    int64_t ack_at_ms;
} rmqr_channel;

typedef struct {
    rmqr_action_kind kind;
    rmqr_channel *channel;
    rmqr_inbox *inbox;
    uint32_t consumer;
    int prefetch;
    int mark; /* from 1 */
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

typedef enum {
    RMQR_SUSPECTS_IDLE,
    RMQR_SUSPECTS_COUNTING,
    RMQR_SUSPECTS_DRAINING, /* from here on, no other handler starts */
    RMQR_SUSPECTS_FETCHING,
    RMQR_SUSPECTS_RUNNING,
    RMQR_SUSPECTS_SYNCING
} rmqr_suspects_phase;

/* Running one suspect alone: suspects.c. */
typedef struct {
    rmqr_channel channel; /* its inbox is the one that it was last used for */
    rmqr_suspects_phase phase;
    int64_t began_ms, fetched_ms, rest_until_ms;
} rmqr_suspects;

/* Waiting messages that their key holds: order.c. */
typedef struct {
    rmqr_list behind;  /* another message of their key */
    rmqr_list resting; /* until their retry, from the soonest */
    rmqr_list late;    /* not waiting: their handlers have timed out, and hold the key */
    bool warned_of_no_key, warned_of_priority;
    int64_t warn_of_crowd_at_ms;
} rmqr_ordering;

/* One main queue's deliveries. */
struct rmqr_inbox {
    rmqr_core *core;
    rmqr_inbox *next;
    rmqr_context *context;
    const rmqr_options *options;
    bool described;
    rmqr_queue_traits traits;

    rmqr_channel channel;
    rmqr_subscription subscription;
    rmqr_flow flow;
    rmqr_ordering order;
    rmqr_list waiting, running, needs_copy; /* each from the oldest */
    rmqr_list orphans; /* started, and then their channel closed: see inbox.c */
    int64_t bytes;     /* of bodies, without those that are on a handler's thread */
    int64_t count_suspects_at_ms;
    int64_t share_acked_ms; /* when a message with a share of the quarantine was last acked */

    /* The guards that the gate asks. */
    rmqr_pause pause;
    rmqr_capacity capacity;
    rmqr_breaker breaker;
    rmqr_quarantine quarantine;
    rmqr_tally tally;
    rmqr_copies copies;
    rmqr_keys keys;
    rmqr_rate rate;
    uint64_t last_shared_start; /* which of the starts under the core's rate was its last */

    int64_t progress_at_ms;
    int64_t still_since_ms; /* since when messages wait for an event and none runs, or RMQR_NEVER */
    rmqr_hold_reason last_reason;
    bool warned_of_kept;
};

struct rmqr_core {
    const rmqr_driver *driver;
    rmqr_inbox *inboxes;
    bool own_loop; /* the program opens the channel and starts the consumer */

    /* The driver sets these. */
    int64_t now_ms;
    int64_t round_trip_ms;   /* to the broker */
    bool cancels_on_timeout; /* the broker does, from RabbitMQ 4.3 */
    bool can_publish;        /* the publishing connection is up */
    atomic_bool ended;       /* its owner has freed it, so no result matters any more */
    /* Optional: takes the place of rmqr_message_destroy for a delivery that is done with. */
    void (*recycle)(rmqr_core *core, rmqr_message *message);

    /* A step sets these. */
    int64_t wake_at_ms; /* when to step again, if nothing happens sooner */
    bool input_paused;  /* memory is full: do not read the connection */

    /* The guards that all of its queues share. */
    rmqr_stop stop;
    rmqr_strikes strikes;
    rmqr_solitude solitude;
    rmqr_rate rate;

    bool connected;
    int64_t started_ms;
    int64_t heard_at_ms;
    bool unanswered; /* a request has been sent since then */
    rmqr_suspects suspects;
};

/* True if the time has come. If not, the core is stepped again when it does. */
static inline bool rmqr_due(rmqr_core *core, int64_t at_ms) {
    if (core->now_ms < at_ms)
        core->wake_at_ms = rmqr_min(core->wake_at_ms, at_ms);
    return core->now_ms >= at_ms;
}

static inline rmqr_message *rmqr_unacked_at(rmqr_list *node) {
    return RMQR_ITEM(node, rmqr_message, unacked);
}

static inline bool rmqr_core_stopping(const rmqr_core *core) {
    return core->stop.at_ms != RMQR_NEVER;
}

/* The channel for suspects also carries the requests about marks. */
static inline bool rmqr_suspects_channel_is_free(const rmqr_core *core) {
    return core->connected && core->suspects.phase == RMQR_SUSPECTS_IDLE &&
           core->suspects.channel.awaited == 0;
}

/* True if the broker can send nothing more until something is acked. */
static inline bool rmqr_subscription_is_full(const rmqr_subscription *subscription) {
    return subscription->prefetch > 0 && subscription->held >= subscription->prefetch;
}

/* Without the permission to learn the queue's limit, the broker's default is assumed. */
static inline int64_t rmqr_likely_delivery_limit(const rmqr_inbox *inbox) {
    return inbox->traits.known ? inbox->traits.delivery_limit : RMQR_DEFAULT_LIMIT_FROM_4;
}

#endif
