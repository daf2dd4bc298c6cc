/* Our headers: their names, and what they say of a delivery's past. */
#ifndef RMQR_MESSAGE_HEADERS_H
#define RMQR_MESSAGE_HEADERS_H

#include "message/content.h"

/* The most bytes of x-failure-reason. */
#define RMQR_MAX_REASON 1024

/* From the most needed to the least: that is the order in which they get a tight frame's room. */
typedef enum {
    /* The producer's own data, under other names. */
    RMQR_H_USER_ID,
    RMQR_H_EXPIRATION,
    RMQR_H_CC,
    RMQR_H_PRIORITY,
    /* Without these a retry could loop or run too late, and a dead letter is hard to place. */
    RMQR_H_QUEUE,
    RMQR_H_CLASS,
    RMQR_H_RETRY_COUNT,
    RMQR_H_RULE_COUNTS,
    RMQR_H_CRASH_COUNT,
    RMQR_H_REPLAY_COUNT,
    RMQR_H_DEADLINE,
    /* These are shed when there is no room. */
    RMQR_H_OMITTED,
    RMQR_H_ALTERED,
    RMQR_H_ROUTING_KEY,
    RMQR_H_EXCHANGE,
    RMQR_H_ID,
    RMQR_H_REPLAYED,
    RMQR_H_CODE,
    RMQR_H_FAILED_AT,
    RMQR_H_REASON,
    RMQR_H_FIRST_FAILED_AT,
    RMQR_H_FAILED_AGAIN_AT,
    RMQR_H_FAILED_BY,
    RMQR_H_FIRST_REASON,
    RMQR_H_HISTORY,
    RMQR_HEADER_COUNT
} rmqr_header;

extern const amqp_bytes_t rmqr_header_names[RMQR_HEADER_COUNT];

/* A value for each of our headers, pointing into a message. Kind 0 means absent. */
typedef struct {
    amqp_field_value_t values[RMQR_HEADER_COUNT];
} rmqr_headers;

/* RMQR_HEADER_COUNT for a name that is not ours. */
rmqr_header rmqr_header_named(amqp_bytes_t name);

/* True for a header in which the broker records a message's deaths or deliveries. */
bool rmqr_is_brokers_header(amqp_bytes_t name);

/* Ours as they stand in the message, whoever wrote them. */
void rmqr_headers_read(rmqr_headers *headers, const amqp_basic_properties_t *properties);

/* Ours as they count for a consumer of `queue`. */
void rmqr_headers_read_for(rmqr_headers *headers, const amqp_basic_properties_t *properties,
                           amqp_bytes_t queue);

/* Makes a dead letter's headers a replayed message's: a fresh budget, and no deadline. */
void rmqr_headers_replay(rmqr_headers *headers);

/* Nonsense counts as 0. The next copy overwrites it, so it cannot loop. */
int rmqr_headers_count(const rmqr_headers *headers, rmqr_header header);

/* True if they are those of a copy that has come through a retry queue or the suspect queue. */
bool rmqr_headers_are_a_copys(const rmqr_headers *headers);

/* The sender that a signed copy names, or nothing if this is no such copy. See signer.h. */
amqp_bytes_t rmqr_signed_sender(const rmqr_headers *headers,
                                const amqp_basic_properties_t *properties);

typedef struct {
    int retry_count;
    amqp_bytes_t rule_counts;   /* the retries that each rule has spent, as in "75=2,9=1" */
    amqp_bytes_t failure_id;    /* empty if it has never failed */
    int64_t first_failed_at_ms; /* since 1970, and after any replay; 0 for none */
    int crash_count;
    bool replayed;
    uint8_t priority;      /* the producer's, if a lane lowered it; else 0 */
    amqp_bytes_t exchange; /* where the producer published */
    amqp_bytes_t routing_key;
    bool is_copy;
    amqp_bytes_t signed_sender; /* which only counts if the signature is one that we trust */
    int64_t expires_at_ms;      /* the producer's deadline, since 1970; 0 for none */
} rmqr_history;

rmqr_history rmqr_history_of(const rmqr_content *content, amqp_bytes_t queue);

#endif
