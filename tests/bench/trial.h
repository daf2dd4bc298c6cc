/* One consumer, in a process of its own, working off a queue that was filled beforehand. */
#ifndef BENCH_TRIAL_H
#define BENCH_TRIAL_H

#include "support/client.h"
#include "support/name.h"

/* PREFETCH is that of the hand-written loops, and what the default comes to on loopback. */
enum { PREFETCH = 256, BODY_SIZE = 256, SLEEPING_THREADS = 32 };

/* Long, so that no retry comes back during a trial. */
#define LANE_TTL_MS 3600000
#define LANE_SUFFIX ".retry.3600000"
#define FAILURE_REASON "the payment service did not answer"

typedef struct {
    const char *queue;
    int count;
    int fail_every; /* 0: none fails; 1: all do; 10: one in ten. A follow-up counts as a failure. */
    int prefetch;   /* a worker's; 0 for the default */
    int queues;     /* a worker's, which share the messages evenly */
} trial;

static inline test_name trial_queue(const char *first, int index) {
    return index ? format_name("%s-%d", first, index) : format_name("%s", first);
}

static inline bool trial_fails(const trial *work, int index) {
    return work->fail_every > 0 && index % work->fail_every == 0;
}

/* A consumer calls these once it is connected, and once the broker has had its last ack. */
void trial_begin(void);
void trial_end(void);

/* `bench trial NAME`, with the fields of `work`, prints seconds, CPU seconds and peak resident KiB.
 */
int trial_main(const char *name, const trial *work);

/* The properties that the library gives a first retry. They point into `storage`. */
typedef struct {
    amqp_table_entry_t entries[11];
    char id[17], time[32];
} failure_storage;
amqp_basic_properties_t failure_properties(failure_storage *storage, const char *queue,
                                           uint64_t serial);

/* plain_loops.c */
amqp_connection_state_t open_publisher(void);
uint64_t next_confirm(amqp_connection_state_t connection);
amqp_connection_state_t consumer_begin(const trial *work);
void consumer_take(amqp_connection_state_t connection, amqp_envelope_t *envelope);
void consumer_end(amqp_connection_state_t connection);
void loop_ack_cumulative(const trial *work);
void loop_usual(const trial *work); /* one ack each, and a wait for each confirm */
void loop_pipelined(const trial *work);
void loop_pipelined_follow_ups(const trial *work);
void bare_sleepers(const trial *work);

/* library_loops.c */
void library_worker(const trial *work);
void library_unguarded_worker(const trial *work);
void library_worker_follow_ups(const trial *work);
void library_sleepers(const trial *work);
void library_ordered_worker(const trial *work);
void library_ordered_sleepers(const trial *work);
void library_dispatch(const trial *work);
void library_consume(const trial *work);
void library_consume_follow_ups(const trial *work);

/* producers.c: their names in trial.c begin with "produce", and their queue starts empty. */
void produce_pipelined(const trial *work);
void produce_async(const trial *work);
void produce_waiting(const trial *work);
void produce_waiting_on_threads(const trial *work);

/* stage.c: sets a trial up, runs it, and checks that it did all of its work. */
typedef struct {
    const char *consumer; /* a name in trial.c, or a command of rmqretry */
    int count;
    int fail_every;
    bool dead_letters; /* the queue is filled with these, and not with plain messages */
    size_t body_size;  /* 0 for BODY_SIZE */
    bool redelivered;
    int prefetch, queues; /* 0 for the default, and for one queue */
    int round_trip_ms;
    int keys; /* how many correlation ids the messages have among them; 0 for none */
} trial_plan;

typedef struct {
    double rate;
    double cpu_us; /* for each message */
    double resident_mb;
    int count;
} trial_result;

trial_result stage_trial(test_client *client, const trial_plan *plan, queue_type type);

void sort_numbers(double *numbers, size_t count);

/* distance.c: the port of a relay to the broker, which runs until the process ends. */
int relay_start(int round_trip_ms);

/* lateness.c */
void measure_lateness(test_client *client);

#endif
