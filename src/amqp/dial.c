#include "amqp/dial.h"

#include "base/error.h"
#include "base/text.h"

#if __has_include(<rabbitmq-c/tcp_socket.h>)
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp_tcp_socket.h>
#endif

#include <stdlib.h>
#include <sys/time.h>

/* RabbitMQ 4 drops a connection that asks for no limit, or for the protocol's minimum. */
#define FRAME_MAX 131072

/* Until a broker has seen the login, it takes no larger frame, unless it is set up to. */
#define INITIAL_FRAME_MAX 4096

rmqr_status rmqr_count_addresses(const rmqr_options *options, size_t *count, rmqr_error *error) {
    *count = options->connect_hook ? 1 : rmqr_url_count(options);
    if (options->connect_hook && (*options->urls || *options->ca_file || *options->cert_file ||
                                  rmqr_credentials_change(options)))
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "a connect hook replaces the URL, the credentials and the TLS "
                              "options: set one or the others");
    if (*count == 0)
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "%s is missing: give one such as amqp://localhost",
                              RMQR_OPTION(options, "url"));
    for (size_t i = 0; !options->connect_hook && i < *count; i++) {
        rmqr_url url;
        rmqr_error cause;
        rmqr_options *own = rmqr_url_read(&url, options, i, &cause);
        if (!own)
            return rmqr_error_copy(error, &cause);
        rmqr_options_free(own);
    }
    return RMQR_OK;
}

static struct timeval network_timeout(const rmqr_address *address) {
    return (struct timeval){address->timeout_ms / 1000, address->timeout_ms % 1000 * 1000};
}

static rmqr_status open_socket(amqp_connection_state_t connection, const rmqr_options *options,
                               rmqr_address *address, rmqr_error *error) {
    const char *host = address->url.parts.host;
    int port = address->url.parts.port;
    amqp_socket_t *socket = NULL;
    if (address->url.parts.ssl) {
        rmqr_status status =
            rmqr_tls_socket_new(&socket, connection, options, host, &address->tls, error);
        if (status)
            return status;
    } else if (!(socket = amqp_tcp_socket_new(connection))) {
        return rmqr_error_no_memory(error);
    }

    struct timeval timeout = network_timeout(address);
    int result = amqp_socket_open_noblock(socket, host, port, &timeout);
    if (result == AMQP_STATUS_OK)
        return RMQR_OK;
    if (rmqr_is_tls_failure(result))
        return rmqr_error_set(error, RMQR_E_TLS, "TLS with %s:%d failed: %s", host, port,
                              rmqr_tls_cause(address->tls.verdict));
    return rmqr_error_set(error, RMQR_E_CONNECTION, "cannot connect to %s:%d: %s", host, port,
                          result == AMQP_STATUS_SOCKET_ERROR
                              ? "connection refused or host unreachable; is the broker running?"
                              : amqp_error_string2(result));
}

rmqr_status rmqr_dial(amqp_connection_state_t connection, const rmqr_options *options, size_t index,
                      rmqr_address *address, rmqr_error *error) {
    memset(address, 0, sizeof *address);
    rmqr_error cause;
    rmqr_options *own = rmqr_url_read(&address->url, options, index, &cause);
    if (!own)
        return rmqr_error_copy(error, &cause);
    address->heartbeat_s = own->heartbeat_s;
    address->timeout_ms = own->network_timeout_ms;
    rmqr_status status = open_socket(connection, own, address, error);
    rmqr_options_free(own);
    return status;
}

static rmqr_status log_in_as(amqp_connection_state_t connection, const rmqr_address *address,
                             const rmqr_login *login, const amqp_table_t *client_properties,
                             rmqr_error *error) {
    const struct amqp_connection_info *to = &address->url.parts;
    struct timeval timeout = network_timeout(address);
    amqp_set_handshake_timeout(connection, &timeout);
    amqp_rpc_reply_t reply = amqp_login_with_properties(
        connection, login->vhost, 0, FRAME_MAX, address->heartbeat_s, client_properties,
        AMQP_SASL_METHOD_PLAIN, login->user, login->password);
    if (reply.reply_type == AMQP_RESPONSE_NORMAL)
        return RMQR_OK;

    if (reply.reply_type == AMQP_RESPONSE_SERVER_EXCEPTION) {
        const amqp_connection_close_t *close = reply.reply.decoded;
        return rmqr_login_refused(&address->url, login, rmqr_status_of_reply(close->reply_code),
                                  close->reply_text, error);
    }
    /* In TLS 1.3 the broker's verdict on our certificate comes after the handshake. */
    if (rmqr_is_tls_failure(reply.library_error))
        return rmqr_error_set(error, RMQR_E_TLS,
                              "TLS with %s:%d failed at login: %s; does the broker want a client "
                              "certificate, or another one?",
                              to->host, to->port, rmqr_tls_cause(address->tls.verdict));
    if (reply.library_error == AMQP_STATUS_NO_MEMORY)
        return rmqr_error_no_memory(error);
    /* The client's properties share that frame. */
    if (strlen(login->password) > INITIAL_FRAME_MAX - 1024)
        return rmqr_error_set(error, RMQR_E_CONNECTION,
                              "no login at %s:%d: %s; for a token of %zu bytes, the broker's "
                              "initial_frame_max may have to be raised",
                              to->host, to->port, amqp_error_string2(reply.library_error),
                              strlen(login->password));
    return rmqr_error_set(
        error, RMQR_E_CONNECTION, "no login at %s:%d: %s; is that the broker's %s port?", to->host,
        to->port, amqp_error_string2(reply.library_error), to->ssl ? "amqps" : "plain amqp");
}

rmqr_status rmqr_log_in(amqp_connection_state_t connection, const rmqr_options *options,
                        rmqr_address *address, const amqp_table_t *client_properties,
                        rmqr_error *error) {
    rmqr_login *login = malloc(sizeof *login);
    if (!login)
        return rmqr_error_no_memory(error);
    rmqr_status status = rmqr_credentials_read(options, &address->url, login, error);
    if (!status)
        status = log_in_as(connection, address, login, client_properties, error);
    if (!status)
        rmqr_renewal_start(&address->renewal, &address->url, address->tls.session, login);
    /* Every JWT starts so. The broker takes the user's name from it, and ignores ours. */
    if (!status && strncmp(login->password, "eyJ", 3) != 0)
        memcpy(address->user, login->user, sizeof address->user);
    rmqr_login_free(login);
    return status;
}

rmqr_status rmqr_status_of_reply(uint16_t code) {
    switch (code) {
    case AMQP_ACCESS_REFUSED:
    case AMQP_NOT_ALLOWED:
        return RMQR_E_ACCESS;
    case AMQP_NOT_FOUND:
        return RMQR_E_NOT_FOUND;
    case AMQP_RESOURCE_LOCKED:
        return RMQR_E_BUSY;
    case AMQP_PRECONDITION_FAILED:
        return RMQR_E_CONFLICT;
    default:
        return RMQR_E_CONNECTION;
    }
}
