/* One run of the simulator: its clock, its dice, and what it is made of. See docs/simulator.md. */
#ifndef SIMULATOR_WORLD_H
#define SIMULATOR_WORLD_H

#include "base/list.h"
#include "base/numbers.h"
#include "base/random.h"
#include "config/config.h"
#include "config/traits.h"
#include "message/content.h"

#define SECOND ((int64_t)1000)
#define MINUTE (60 * SECOND)

enum { MOST_SERVICES = 3, MOST_WORKERS = 16, MOST_ORDERS = 20000 };

/* A main queue, the queues around it, and how the workers are set up for it. */
typedef struct service {
    int index;
    rmqr_config config;
    rmqr_queue_traits traits;
    bool hides_traits; /* from the workers */
    bool keeps;        /* its handler keeps every message, and finishes it later */
    int batch_size;    /* if not 0, kept messages wait until there are this many, */
    int64_t batch_ms;  /* or until the first has waited this long */
    bool paused;
    int64_t outage_until_ms; /* of the handler's dependency */
    struct queue *queues;    /* as in config.queues, and then the one for follow-ups */

    /* What has been seen. */
    int last_started; /* the highest order that has run */
    int last_succeeded;
    int largest_batch;
} service;

typedef enum {
    GOOD,
    FLAKY,        /* its first `bad_runs` fail */
    RATE_LIMITED, /* the same, with a code that has a rule */
    SLOW,         /* its first `bad_runs` take `slow_ms` */
    FAILING,
    POISON,
    UNWANTED,   /* the program discards it */
    UNSENDABLE, /* it returns success, but emits a follow-up that cannot be sent */
    CRASHING,
    UNDELIVERABLE /* it breaks the connection that it is sent on */
} nature;

typedef enum { ROUTED, NO_QUEUE, NO_EXCHANGE } routing;

enum { CODE_TRANSIENT = 1, CODE_RATE_LIMITED, CODE_POISON, CODE_UNWANTED };

/* A producer's message, however many copies of it there are. */
typedef struct {
    service *service;
    nature nature;
    int bad_runs, follow_ups;
    int64_t run_ms, slow_ms;
    int64_t expiration_ms;  /* 0 for none */
    size_t size;            /* bodies of one size are identical */
    int earlier_deliveries; /* by a quorum queue, before the run began */
    routing route;          /* of its follow-ups */
    int key;                /* its correlation id; 0 for none */

    /* The ledger's. */
    int id;
    int runs, successes, failures, crashes, discards;
    int stored, copies, acks, dead, interrupted_alone;
    int turns; /* times that a thread took it: to run it, or to find it expired */
    int redeliveries;
    unsigned follow_ups_stored; /* a bit for each */
    bool follow_up_returned;
    int unroutable; /* dead letters of its follow-ups */
    bool deleted;   /* with its queue */
    int caught;     /* times that a cancel or a close has crossed its delivery */
    bool worn;      /* cancels have caught it on its way so often that it needs a copy */
    int64_t first_delivered_at_ms, first_run_at_ms, last_run_at_ms, succeeded_at_ms, dead_at_ms;
} order;

enum { MOST_EVENT_TYPES = 32 };

extern struct world {
    int64_t now_ms;
    rmqr_random dice;
    bool tracing, failed;
    char failure[512];

    int64_t latency_ms; /* the most, one way */
    int most_held; /* by a consumer, before the broker closes its connection; 0 for any number */
    bool loses_a_reply; /* to the next request that only asks for one */
    int64_t consumer_timeout_ms;
    bool timeout_cancels;  /* as from RabbitMQ 4.3; before, it closes the channel */
    int own_loop_prefetch; /* 0 unless the workers are programs with their own loop */
    bool shares_channel;   /* such a program has another consumer on the same channel */
    int64_t down_until_ms, alarm_until_ms;

    service *services[MOST_SERVICES];
    int service_count;
    struct process *workers[MOST_WORKERS];
    order *orders[MOST_ORDERS];
    int order_count;
    rmqr_list connections;
    const char *awaited_words; /* in the text of an event */

    /* What has been seen. */
    int unfinished; /* messages in the broker, other than dead letters and follow-ups */
    int runs, copies, suspects, overtakings, timeouts, most_consumers, closed_for_holding,
        may_fall_behind;
    int late_successes; /* first successes that came after a later order's */
    int late_acks;      /* for messages that the broker had already taken back */
    int fanned_out;     /* follow-ups that a fanout's healthy subscriber got */
    int events[MOST_EVENT_TYPES];
    int awaited_events; /* that had the words */
    int64_t most_bytes; /* of bodies, in one process */
    int most_stored;    /* of one order, at once */
    int deaths;
    int64_t died_at_ms[64];
} world;

void world_begin(uint64_t seed);
/* Frees what `allocate` and `hold` were given. */
void world_end(void);

/* Zeroed, and good until the run ends. */
void *allocate(size_t size);
/* Takes over a reference until the run ends. */
rmqr_content *hold(rmqr_content *content);

/* Both ends are included. */
int64_t between(int64_t least, int64_t most);
static inline bool one_in(int64_t n) { return between(1, n) == 1; }

/* What is due at the same time happens in the order of these calls. */
void after(int64_t delay_ms, void (*happen)(void *), void *argument);
void run_for(int64_t duration_ms);
/* False if the limit passes first. */
bool run_until(bool (*done)(void), int64_t limit_ms);

void trace(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* The first condition that is false ends the run. */
bool require(bool condition, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
