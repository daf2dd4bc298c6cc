/*
 * One connection to the broker, which can be opened again, and the one place that reads its frames.
 * librabbitmq's own calls for reading a message or a reply drop frames that they do not expect.
 *
 * Failure is sticky: after the first, `error` keeps its cause and calls do nothing until the link
 * is opened again. A link belongs to one thread, except for rmqr_link_abort.
 */
#ifndef RMQR_BROKER_LINK_H
#define RMQR_BROKER_LINK_H

#include "base/random.h"
#include "broker/dial.h"
#include "message/content.h"

#include <pthread.h>

/* The broker closing this channel fails the link, so that no tag can outlive its channel. */
#define RMQR_MAIN_CHANNEL 1
/* For questions that the broker may answer by closing the channel. It reopens when needed. */
#define RMQR_SIDE_CHANNEL 2

/* The largest frame of properties that can be read. */
#define RMQR_MAX_INBOUND_FRAME (16 << 20)

/* The most that may be sent after rmqr_link_has_room with no risk of blocking. */
#define RMQR_SEND_CHUNK 16384

typedef struct {
    amqp_method_number_t method; /* basic.deliver, basic.get-ok or basic.return */
    uint64_t tag;
    uint32_t consumer; /* the number that was given to rmqr_link_consume */
    bool redelivered;
    rmqr_content *content; /* the listener's to release */
} rmqr_arrival;

/* Called from inside rmqr_link_wait and rmqr_link_call. Neither may be called from here. */
typedef struct {
    void (*on_message)(void *context, const rmqr_arrival *arrival);
    /* Confirms, a consumer's cancellation, and connection.blocked and unblocked. */
    void (*on_notice)(void *context, const amqp_method_t *method);
    void *context;
} rmqr_listener;

typedef struct {
    const rmqr_options *options;
    const char *purpose; /* shown in the broker's list of connections */
    rmqr_listener listener;

    amqp_connection_state_t connection; /* NULL while closed */
    rmqr_error error;
    size_t frame_max;      /* for what we send */
    long major_version;    /* the broker's */
    bool blocked;          /* by a broker alarm */
    int64_t round_trip_ms; /* of the quickest call so far */

    /* The rest is private. */
    pthread_mutex_t abort_lock;
    int socket; /* our own duplicate, because librabbitmq may close its one at any time */
    bool aborted;

    rmqr_address address;
    size_t next_address;
    int failures;
    rmqr_random random;
    int64_t opened_at_ms;
    int64_t tick_at_ms;
    size_t room;
    uint64_t acks_since_cancel;
    bool corked;
    bool side_channel_open;

    amqp_channel_t awaited_channel;
    bool awaiting;
    amqp_method_t reply;

    rmqr_arrival arrival; /* a message that is partly read */
    size_t body_read;
    char exchange[RMQR_NAME_SIZE], routing_key[RMQR_NAME_SIZE];
    rmqr_content route;
} rmqr_link;

/* The listener's functions may be NULL. */
void rmqr_link_init(rmqr_link *link, const rmqr_options *options, const char *purpose,
                    rmqr_listener listener);
void rmqr_link_destroy(rmqr_link *link);

/* Tries each URL once, starting after the last that was used, and opens both channels. */
rmqr_status rmqr_link_open(rmqr_link *link);

/* Says goodbye if the link is sound, so that the broker has acted on all that was sent. */
void rmqr_link_close(rmqr_link *link);

/* How long to pause before the next rmqr_link_open: it grows, with jitter, while tries fail. */
int64_t rmqr_link_backoff_ms(rmqr_link *link);

/* From any thread: makes what the link is doing fail at once, and keeps it from opening again. */
void rmqr_link_abort(rmqr_link *link);

static inline bool rmqr_link_ok(const rmqr_link *link) {
    return link->connection && link->error.status == RMQR_OK;
}

/* Where to record a cause that fails the link: nowhere, if it has failed already. */
static inline rmqr_error *rmqr_link_failure(rmqr_link *link) {
    return link->error.status ? NULL : &link->error;
}

/*
 * Waits for frames, the `wakeup_fd` (or -1), the deadline or, if asked, room to send. Gives the
 * frames to the listener and keeps heartbeats going. It may return early. True if the wakeup_fd has
 * rung.
 */
bool rmqr_link_wait(rmqr_link *link, int wakeup_fd, bool for_room, int64_t deadline_ms);

/*
 * Sends a method and waits, within the network timeout, for the reply. `*reply` (optional) is valid
 * until the link next reads. A refusal on the side channel is returned and leaves the link sound.
 */
rmqr_status rmqr_link_call(rmqr_link *link, amqp_channel_t channel, amqp_method_number_t id,
                           void *method, amqp_method_t *reply, rmqr_error *error);

/* Sends are held back, to share packets, until the next flush, wait or call. */
void rmqr_link_send(rmqr_link *link, const amqp_frame_t *frame);
void rmqr_link_send_method(rmqr_link *link, amqp_channel_t channel, amqp_method_number_t id,
                           void *method);
void rmqr_link_flush(rmqr_link *link);

/* True if about `size` more bytes can be sent without blocking. */
bool rmqr_link_has_room(rmqr_link *link, size_t size);

/* On the main channel. A consumer is known by a number of the caller's choice. */
rmqr_status rmqr_link_consume(rmqr_link *link, const char *queue, uint32_t consumer, int prefetch);
rmqr_status rmqr_link_cancel(rmqr_link *link, uint32_t consumer);
void rmqr_link_ack(rmqr_link *link, uint64_t tag, bool and_all_before);

/*
 * For after the last consumer is cancelled and before the link closes: makes sure that `queue` has
 * taken the acks. It may borrow one more message from the queue, as consumer 0.
 */
void rmqr_link_land_acks(rmqr_link *link, const char *queue);

uint32_t rmqr_consumer_number(amqp_bytes_t consumer_tag);

#endif
