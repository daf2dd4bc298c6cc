/* Which of a channel's publications the broker has confirmed, returned or nacked. */
#ifndef RMQR_CORE_CONFIRMS_H
#define RMQR_CORE_CONFIRMS_H

#include "base/list.h"
#include "message/content.h"

/* The caller's, and untouched by it from rmqr_confirms_expect until the callback. */
typedef struct {
    rmqr_list node;
    amqp_bytes_t exchange;
    amqp_bytes_t routing_key;
    amqp_bytes_t body;
    amqp_bytes_t message_id; /* optional: it tells apart returns that have one body */
    uint64_t headers;        /* optional too: what rmqr_routing_headers gives */
    uint64_t sequence;
    bool needs_no_queue; /* so it is not mandatory */
    bool returned;
} rmqr_publication;

typedef enum {
    RMQR_CONFIRMED,  /* acked, and not returned */
    RMQR_RETURNED,   /* no queue took it */
    RMQR_NACKED,     /* the queue is full, or failed */
    RMQR_UNCONFIRMED /* the channel failed first; it may have arrived */
} rmqr_confirm;

typedef void (*rmqr_confirm_callback)(void *context, rmqr_publication *publication,
                                      rmqr_confirm confirm);

typedef struct {
    rmqr_list unconfirmed; /* oldest first */
    size_t count;          /* of those */
    uint64_t sequence;
    rmqr_confirm_callback callback;
    void *context;
} rmqr_confirms;

void rmqr_confirms_init(rmqr_confirms *confirms, rmqr_confirm_callback callback, void *context);

/* A hash of the headers that an exchange may route by, and that the broker returns unchanged. */
uint64_t rmqr_routing_headers(const amqp_basic_properties_t *properties);

/* For each publication, as it is sent. */
void rmqr_confirms_expect(rmqr_confirms *confirms, rmqr_publication *publication);

/* basic.ack, or basic.nack if not `acked`. */
void rmqr_confirms_settle(rmqr_confirms *confirms, uint64_t sequence, bool multiple, bool acked);

/* basic.return. */
void rmqr_confirms_return(rmqr_confirms *confirms, const rmqr_content *returned);

/* The channel has closed. The next one counts from 1 again. */
void rmqr_confirms_abandon(rmqr_confirms *confirms);

static inline bool rmqr_confirms_idle(const rmqr_confirms *confirms) {
    return rmqr_list_empty(&confirms->unconfirmed);
}

/* Why a publication that was returned or nacked is not safe. */
const char *rmqr_confirm_explain(const rmqr_publication *publication, rmqr_confirm confirm);

#endif
