/* Connections: frames arrive late and in order, until the connection breaks. */
#ifndef SIMULATOR_NETWORK_H
#define SIMULATOR_NETWORK_H

#include "simulator/world.h"

typedef enum {
    /* To the broker. */
    OPEN,
    CONSUME,
    CANCEL,
    SYNC,
    COUNT,
    GET,
    ACK,
    PUBLISH,
    /* Either way. */
    CLOSE,
    CLOSE_OK,
    /* From the broker. */
    REPLY,
    DELIVER,
    CANCELLED,
    RETURN,
    CONFIRM,
    NACK,
    BLOCKED,
    UNBLOCKED,
    /* To the broker, about the empty queues that count deaths. */
    FIND_MARK,
    SET_MARK,
    CLEAR_MARK
} frame_kind;

typedef struct {
    frame_kind kind;
    int channel;  /* 0 for suspects, and else one more than the service's index */
    uint64_t tag; /* in a worker's close, the last that it has read */
    uint32_t consumer;
    int number; /* a prefetch, a count of messages or of earlier deliveries, or a status */
    bool multiple, redelivered, mandatory;
    struct queue *queue;
    rmqr_content *content;

    rmqr_list node;
    struct direction *direction;
} frame;

typedef struct connection connection;

typedef struct direction {
    connection *connection;
    rmqr_list arrived; /* and not yet read */
    int64_t last_at_ms;
    bool broken;
    void (*on_arrival)(connection *);
} direction;

/* The broker's end of a channel. */
typedef struct {
    connection *connection;
    int number;
    enum { IS_CLOSED, IS_OPEN, IS_CLOSING } state;
    uint64_t last_tag;
    uint64_t foreign_tag; /* the first that another consumer of the program got, or 0 */
    rmqr_list unacked, unconfirmed;
} channel;

struct connection {
    rmqr_list node; /* in world.connections, while the broker takes it for open */
    struct process *process;
    direction up, down;
    channel channels[1 + MOST_SERVICES];
    uint64_t last_tags_read[1 + MOST_SERVICES]; /* by the worker, on each of them */
    bool blocked;   /* by an alarm: the broker reads nothing, not even the connection's end */
    bool abandoned; /* it has ended meanwhile */
    int broken_by_message_on; /* a channel, or -1 */
    void (*on_lost)(void *connection);
};

connection *network_connect(struct process *owner, void (*on_arrival)(connection *),
                            void (*on_lost)(void *));
void network_send(direction *way, frame sent);
/* NULL if nothing has arrived. */
frame *network_read(direction *way);

/* What is on its way is lost, and each end notices after its delay. */
void network_cut(connection *cut, int64_t worker_ms, int64_t broker_ms);
/* The worker closes it, so what it has sent still arrives. */
void network_close(connection *closed);

#endif
