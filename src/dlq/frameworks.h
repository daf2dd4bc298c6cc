/* The dead letters of other frameworks: where each writes what we need, and what a replay drops. */
#ifndef RMQR_DLQ_FRAMEWORKS_H
#define RMQR_DLQ_FRAMEWORKS_H

#include "rmqretry.h"

#define RMQR_SYMFONY_OBSTACLE                                                                      \
    "Symfony Messenger names a transport and no queue: use its command messenger:failed:retry"

/* Each member names a header, or is NULL. "a/b" is b in the table a, and "a*" starts with a. */
typedef struct {
    const char *marks[3]; /* any of these shows that the letter is this framework's */
    const char *queue;
    bool queue_is_address; /* a URI, whose path ends with the queue */
    const char *reason, *error_type;
    const char *time;
    const char *routing_key;
    const char *drops[4]; /* they would spend the budget of a replayed message */

    /* These are no header names. */
    const char *type;     /* a mark too: how the `type` property starts */
    const char *obstacle; /* why its queue cannot be known */
    bool wrapped;         /* the body is not the message, so no replay is right */
} rmqr_framework;

/* NULL if the message is no known framework's. */
const rmqr_framework *rmqr_framework_of(const amqp_basic_properties_t *properties);

/* The value that a name of the above kind leads to, or NULL. `path` may be NULL. */
const amqp_field_value_t *rmqr_framework_find(const amqp_table_t *headers, const char *path);

/* True if a replay leaves out that header, or that member of the header `table` (else empty). */
bool rmqr_framework_drops(const rmqr_framework *framework, amqp_bytes_t table, amqp_bytes_t name);

#endif
