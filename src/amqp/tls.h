/* A TLS socket that verifies its peer. */
#ifndef RMQR_AMQP_TLS_H
#define RMQR_AMQP_TLS_H

#include "config/options.h"

/* What the handshake leaves behind. */
typedef struct {
    int verdict;            /* OpenSSL's, on the broker's certificate */
    struct ssl_st *session; /* librabbitmq owns it */
} rmqr_tls_peer;

/* `peer` must outlive the socket. */
rmqr_status rmqr_tls_socket_new(amqp_socket_t **socket, amqp_connection_state_t connection,
                                const rmqr_options *options, const char *host, rmqr_tls_peer *peer,
                                rmqr_error *error);

/* For a librabbitmq status. */
bool rmqr_is_tls_failure(int status);

/* Why TLS has just failed on this thread. */
const char *rmqr_tls_cause(int verdict);

#endif
