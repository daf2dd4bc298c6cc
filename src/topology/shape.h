/* What refused declares tell of a queue: its type, lifetime and arguments, but not its policies. */
#ifndef RMQR_TOPOLOGY_SHAPE_H
#define RMQR_TOPOLOGY_SHAPE_H

#include "amqp/link.h"
#include "config/traits.h"

#define RMQR_MAX_SHAPE_ARGUMENTS 24

#define RMQR_DLX "x-dead-letter-exchange"
#define RMQR_DLX_KEY "x-dead-letter-routing-key"

typedef enum { RMQR_TYPE_UNKNOWN, RMQR_TYPE_CLASSIC, RMQR_TYPE_QUORUM, RMQR_TYPE_STREAM } rmqr_type;

typedef struct {
    char name[48];
    char value[RMQR_NAME_SIZE]; /* as text, whatever its type */
    bool unread;                /* the queue has it, but the broker's text ended within its value */
    bool from_policy;           /* which only the management API shows */
} rmqr_shape_argument;

/* Whatever it holds is certain. What it lacks is certainly absent only if it is `complete`. */
typedef struct {
    bool complete;
    rmqr_error obstacle; /* why not; RMQR_E_CONFLICT is for a text that was cut */
    rmqr_type type;
    bool transient;
    bool auto_delete;
    long major_version; /* the broker's */
    size_t count;
    rmqr_shape_argument arguments[RMQR_MAX_SHAPE_ARGUMENTS];
} rmqr_shape;

/*
 * On the side channel. It never creates or changes a queue, and takes no message. Each wrong guess
 * is an error in the broker's log, so pass the arguments of a quorum queue that you expect to find
 * as `likely`, or NULL. Learning too little is no failure: see shape->complete. It fails with
 * RMQR_E_NOT_FOUND, RMQR_E_BUSY for another connection's exclusive queue, or the link's error.
 */
rmqr_status rmqr_shape_learn(rmqr_link *link, const char *queue, const amqp_table_t *likely,
                             rmqr_shape *shape, rmqr_error *error);

/* The shape of a durable queue that has just been declared with those arguments. */
rmqr_shape rmqr_shape_declared(const rmqr_link *link, rmqr_type type,
                               const amqp_table_t *arguments);

/* True if the shape is complete and the queue still has it, which leaves no error in the log. */
bool rmqr_shape_holds(rmqr_link *link, const char *queue, const rmqr_shape *shape);

/* False unless `value` is a string, an integer or a boolean, and the shape has no such argument. */
bool rmqr_shape_add(rmqr_shape *shape, const char *name, const amqp_field_value_t *value);

/* NULL if absent. */
const rmqr_shape_argument *rmqr_shape_find(const rmqr_shape *shape, const char *name);
bool rmqr_shape_has(const rmqr_shape *shape, const char *name);
bool rmqr_shape_is(const rmqr_shape *shape, const char *name, const char *value);
/* NULL if absent or unread. */
const char *rmqr_shape_text(const rmqr_shape *shape, const char *name);
/* False, leaving `number` alone, if absent or unread. */
bool rmqr_shape_number(const rmqr_shape *shape, const char *name, int64_t *number);

/* True if it has the delayed retry of RabbitMQ 4.3, which hides a message that is put back. */
bool rmqr_shape_delays_returns(const rmqr_shape *shape);

rmqr_queue_traits rmqr_shape_traits(const rmqr_shape *shape);

#endif
