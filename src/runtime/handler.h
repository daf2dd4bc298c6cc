/* Calling the program's handler, and timing it. */
#ifndef RMQR_RUNTIME_HANDLER_H
#define RMQR_RUNTIME_HANDLER_H

#include "core/message.h"

/*
 * Runs the handler, with any immediate retries, and judges its result, unless it kept the message
 * or is past its deadline. Returns the time at which it ended.
 */
int64_t rmqr_run_handler(rmqr_message *message);

/* The program's own connection, while a call of the library keeps it waiting. */
typedef struct rmqr_heartbeat {
    amqp_connection_state_t connection;
    int64_t due_ms;
    int status; /* librabbitmq's */
} rmqr_heartbeat;

/* Sends one if it is due. False if the connection is broken. */
bool rmqr_heartbeat_send(rmqr_heartbeat *heartbeat);

/* Tells one connection from the next, which may well reuse its address and descriptor. */
uint64_t rmqr_socket_id(amqp_connection_state_t connection);

#endif
