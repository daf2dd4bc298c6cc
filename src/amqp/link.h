/*
 * One connection to the broker, which can be opened again, and the one place that reads its frames.
 * librabbitmq's own calls for reading a message or a reply drop frames that they do not expect.
 *
 * Failure is sticky: after the first, `error` keeps its cause and calls do nothing until the link
 * is opened again. A link belongs to one thread, except for rmqr_link_abort.
 */
#ifndef RMQR_AMQP_LINK_H
#define RMQR_AMQP_LINK_H

#include "amqp/dial.h"
#include "base/error.h"
#include "base/random.h"
#include "message/content.h"

#include <poll.h>
#include <pthread.h>

/* The broker closing this channel fails the link, so that no tag can outlive its channel. */
#define RMQR_MAIN_CHANNEL 1
/* For questions that the broker may answer by closing the channel. It reopens when needed. */
#define RMQR_SIDE_CHANNEL 2
/* From here on, each serves one queue, whose trouble then closes no other's channel. */
#define RMQR_FIRST_QUEUE_CHANNEL 3
#define RMQR_ANY_CHANNEL (-1)

/* The client property that carries a link's `claim`. */
#define RMQR_CLAIM_PROPERTY "rmqretry_retry_queues"

/* The largest frame of properties that can be read. */
#define RMQR_MAX_INBOUND_FRAME (16 << 20)

/* The most that may be sent after rmqr_link_has_room with no risk of blocking. */
#define RMQR_SEND_CHUNK 16384

/* A small message's body and properties are each at most this, which fits any broker's frame. */
#define RMQR_JOINED_PART 4000

typedef struct {
    amqp_method_number_t method; /* basic.deliver, basic.return or basic.get-ok */
    amqp_channel_t channel;
    uint64_t tag;
    uint32_t consumer; /* the number that was given to rmqr_consumer_tag */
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
    rmqr_listener side_listener; /* if it is set, it hears the side channel instead */

    /* The owner may set these. */
    int queue_channels; /* how many open with the link */
    /* Hears every method on those channels that is no message and no awaited reply. */
    void (*on_queue_method)(void *context, amqp_channel_t channel, const amqp_method_t *method);
    /* On a borrowed connection: true for a frame that is its owner's. Reading stops there. */
    bool (*diverts)(void *context, const amqp_frame_t *frame);
    const char *claim;   /* the retry queues that it uses; NULL for none */
    int64_t deadline_ms; /* for everything that it does; 0 for none */
    bool deaf;           /* read nothing for now, and only send heartbeats */

    amqp_connection_state_t connection; /* NULL while closed */
    rmqr_error error;
    size_t frame_max;                  /* for what we send */
    long major_version, minor_version; /* the broker's */
    bool blocked;                      /* by a broker alarm */
    int64_t blocked_at_ms;
    int64_t round_trip_ms; /* of the quickest call so far */

    /* A message may have caused the failure: on this channel, or any if it is 0. */
    bool broken_by_message;
    amqp_channel_t broken_channel;
    int64_t reconnect_at_ms; /* 0 unless rmqr_link_reconnect is waiting */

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

    amqp_channel_t last_channel; /* of the last frame read */
    size_t bytes_read;           /* of bodies, in this wait */
    bool corked;
    bool side_channel_open;

    int awaited_channel; /* or RMQR_ANY_CHANNEL */
    int replies_due;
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

/* Tries each URL once, starting after the last that was used, and opens the channels. */
rmqr_status rmqr_link_open(rmqr_link *link);

/* Says goodbye if the link is sound, so that the broker has acted on all that was sent. */
void rmqr_link_close(rmqr_link *link);

typedef enum { RMQR_LINK_UNCHANGED, RMQR_LINK_OPENED, RMQR_LINK_LOST } rmqr_link_change;

/*
 * The one way to stay connected: call it in turn with rmqr_link_wait. It closes a link that has
 * failed, and opens it after a pause that grows, with jitter, while tries fail. Each failure is
 * told once, with its cause in `error`.
 */
rmqr_link_change rmqr_link_reconnect(rmqr_link *link);

/* Works on somebody else's connection, with every channel a queue's, until it is given NULL. */
void rmqr_link_borrow(rmqr_link *link, amqp_connection_state_t connection);

/* From any thread: makes what the link is doing fail at once, and keeps it from opening again. */
void rmqr_link_abort(rmqr_link *link);

static inline bool rmqr_link_ok(const rmqr_link *link) {
    return link->connection && link->error.status == RMQR_OK;
}

/* True if the broker has that version or a later one. */
static inline bool rmqr_broker_is_from(const rmqr_link *link, long major, long minor) {
    return link->major_version > major ||
           (link->major_version == major && link->minor_version >= minor);
}

/* RMQR_OK, or a copy of the link's failure. */
static inline rmqr_status rmqr_link_status(const rmqr_link *link, rmqr_error *error) {
    return link->error.status ? rmqr_error_copy(error, &link->error) : RMQR_OK;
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

/* For a caller that polls several links, and then waits on each. It may lower the deadline. */
struct pollfd rmqr_link_pollfd(const rmqr_link *link, bool for_room, int64_t *deadline_ms);

/*
 * Sends a method and waits, within the network timeout, for the reply. `*reply` (optional) is valid
 * until the link next reads. A refusal, but on the main channel, is returned and leaves the link
 * sound.
 */
rmqr_status rmqr_link_call(rmqr_link *link, amqp_channel_t channel, amqp_method_number_t id,
                           void *method, amqp_method_t *reply, rmqr_error *error);

/* The same on the side channel, where only success or refusal matters. */
rmqr_status rmqr_link_ask(rmqr_link *link, amqp_method_number_t id, void *method,
                          rmqr_error *error);

/* Opens the channels from `first` to `last`, in one round trip. */
void rmqr_link_open_channels(rmqr_link *link, int first, int last);

/* Sends are held back, to share packets, until the next flush, wait or call. */
void rmqr_link_send(rmqr_link *link, const amqp_frame_t *frame);
void rmqr_link_send_method(rmqr_link *link, amqp_channel_t channel, amqp_method_number_t id,
                           void *method);
/*
 * A small message's three frames in one system call, given room for all but the body. False if it
 * has sent nothing, as on a connect hook's connection, whose TLS session we do not know.
 */
bool rmqr_link_send_joined(rmqr_link *link, amqp_channel_t channel, amqp_basic_publish_t *publish,
                           const amqp_basic_properties_t *properties, amqp_bytes_t body);
void rmqr_link_flush(rmqr_link *link);
/* For a frame that is probably all there is to send: holding it back would cost two calls. */
void rmqr_link_send_now(rmqr_link *link, const amqp_frame_t *frame);

/* True if about `size` more bytes can be sent without blocking. */
bool rmqr_link_has_room(rmqr_link *link, size_t size);

/* A consumer is known by a number of the caller's choice. */
amqp_bytes_t rmqr_consumer_tag(char buffer[32], uint32_t consumer);
uint32_t rmqr_consumer_number(amqp_bytes_t consumer_tag);

#endif
