/*
 * The model of RabbitMQ. Each assumption has a test against a real broker. assumptions_test has:
 *
 * - Unacked messages return in order, marked as redelivered, at the head of the queue. A quorum
 *   queue puts them behind earlier returns, counts their deliveries, and drops them beyond its
 * limit.
 * - Once the broker replies to a request, it has acted on the earlier acks. It accepts acks after a
 *   cancel. A cumulative ack covers no later tag, and a second ack closes the channel.
 * - A consumer keeps its first prefetch, and consumers that have room take turns. At a cancel, a
 *   quorum queue takes back the messages that were on their way.
 * - A single active consumer stays active until it cancels or dies. After a death the next one gets
 *   the messages in order, and after a cancel it overtakes those that are held.
 * - A fanout with one full queue nacks a message, and its other queues still get it. Each
 *   unroutable message is returned before it is confirmed. A retry queue with the wrong arguments
 *   confirms a copy, and loses it.
 * - A passive declare of a missing queue closes the channel, and a delete of one succeeds.
 *
 * The others are in these tests:
 *
 * - refusals, follow_up_refusals: a full queue nacks, and a missing exchange closes the channel.
 * - delays: a retry comes back after its expiration or its queue's TTL.
 * - worker_reconnect: when a queue goes, its consumer is cancelled and a new one is refused.
 * - worker_slow: a consumer timeout closes the channel, or from 4.3 cancels the consumer.
 * - worker_undeliverable: certain messages break the connection at each delivery.
 * - worker_breaker: an auto-delete queue goes with its last consumer.
 * - worker_alarm, alarm_assumptions: an alarm blocks only publishing connections, and not declares.
 *   What they sent may be stored after it, even for a dead process.
 * - worker_backlog: a crash of the broker marks a classic queue's whole backlog as redelivered.
 * - waiting_retries: confirmed copies survive a restart.
 */
#ifndef SIMULATOR_BROKER_H
#define SIMULATOR_BROKER_H

#include "simulator/network.h"

enum { MOST_SLIPS = 8 };

typedef struct queue {
    const char *name;
    service *service;
    size_t index;
    rmqr_list ready, consumers;
    int64_t last_stored_ms, last_expiry_ms;
    bool marks[10]; /* of a main queue */

    /* Faults. */
    bool missing;                   /* until a worker declares it */
    int64_t unbound_until_ms;       /* some of what is published to it is returned */
    int slips;                      /* how many it has taken while it was unbound */
    int64_t full_until_ms;          /* it nacks */
    bool follows_a_death;           /* its last delivery was unaccounted */
    bool forbids_marks;             /* the workers may not declare them */
    bool behind_fanout;             /* another queue takes even what this one nacks */
    int64_t misconfigured_until_ms; /* a retry queue that confirms messages, and loses them */
    int64_t down_until_ms;          /* a main queue whose node is */
} queue;

typedef struct {
    rmqr_list node;
    channel *channel; /* NULL once it is cancelled */
    uint32_t tag;
    int prefetch, held;
    bool timed_out;
} consumer;

/* A message in a queue. */
typedef struct {
    rmqr_list node; /* among the queue's ready ones, or the channel's unacked ones */
    queue *queue;
    rmqr_content *content;
    uint64_t place;
    int returns;
    bool redelivered;

    /* The ledger's. */
    const struct process *holder; /* the last that it was delivered to */
    int turns_before;             /* of its order, when that process first got it */
    bool unaccounted;             /* it was redelivered for a reason that the holder cannot know */
} item;

static inline queue *follow_up_queue(const service *owner) {
    return &owner->queues[owner->config.queue_count];
}

/* queues.c */
void queues_declare(service *owner);
queue *queue_named(service *owner, amqp_bytes_t name);
void queue_store(queue *target, rmqr_content *content);
/* Puts a delivered message back in its place, or drops it at the delivery limit. */
void queue_take_back(item *returned);
item *queue_pop(queue *source);
/* The queue is deleted. */
void queue_drop_all(queue *deleted);
/* What an operator does about messages that cannot be delivered. False if there was none. */
bool queue_remove_undeliverable(queue *source);

/* broker.c */
void broker_read(connection *from);
void broker_dispatch(queue *source);
/* The broker notices that the connection has ended. */
void broker_drop(void *ended);
/* True if the channel holds a message that its process has not run. */
bool broker_holds_unstarted(const channel *on);
/* True if a message has left its queue for the channel, and has not reached it. */
bool broker_is_delivering(const channel *on);
void broker_kill(int64_t down_ms);
void broker_take_down(queue *main_queue, int64_t down_ms);
/* An operator deletes it with its messages, and declares it again later. */
void broker_delete(queue *main_queue, int64_t missing_ms);

/* confirming.c */
void broker_publish(channel *on, const frame *published);
void broker_alarm(int64_t duration_ms);
/* Stops reading the connection until the alarm ends. */
void broker_block(connection *publisher);

#endif
