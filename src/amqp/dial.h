/* From a URL to a logged-in librabbitmq connection. */
#ifndef RMQR_AMQP_DIAL_H
#define RMQR_AMQP_DIAL_H

#include "amqp/refresh.h"
#include "amqp/tls.h"

/* Where a connection goes. It points into itself, so it is not copied. */
typedef struct {
    rmqr_url url;
    char user[RMQR_NAME_SIZE]; /* who has logged in; empty if the login does not tell */
    rmqr_tls_peer tls;
    rmqr_refresh refresh;
} rmqr_address;

/* Checks every URL, and that the TLS options go with them. A connect hook counts as one. */
rmqr_status rmqr_count_addresses(const rmqr_options *options, size_t *count, rmqr_error *error);

/* Opens a socket to address->url, with the options that reading it gave. `address` outlives it. */
rmqr_status rmqr_dial(amqp_connection_state_t connection, const rmqr_options *options,
                      rmqr_address *address, rmqr_error *error);

/* With the credentials as they are now. */
rmqr_status rmqr_log_in(amqp_connection_state_t connection, const rmqr_options *options,
                        rmqr_address *address, const amqp_table_t *client_properties,
                        rmqr_error *error);

/* The status for the reply code with which the broker closed a channel or a connection. */
rmqr_status rmqr_status_of_reply(uint16_t code);

#endif
