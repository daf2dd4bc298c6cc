/* A TLS socket that verifies its peer. */
#ifndef RMQR_BROKER_TLS_H
#define RMQR_BROKER_TLS_H

#include "config/options.h"

/* The handshake writes its verdict on the peer to `*verdict`, which must outlive the socket. */
rmqr_status rmqr_tls_socket_new(amqp_socket_t **socket, amqp_connection_state_t connection,
                                const rmqr_options *options, const char *host, int *verdict,
                                rmqr_error *error);

/* For a librabbitmq status. */
bool rmqr_is_tls_failure(int status);

/* Why TLS has just failed on this thread. */
const char *rmqr_tls_cause(int verdict);

#endif
