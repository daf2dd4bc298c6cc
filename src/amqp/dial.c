#include "amqp/dial.h"

#include "base/error.h"
#include "base/text.h"

#if __has_include(<rabbitmq-c/tcp_socket.h>)
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp_tcp_socket.h>
#endif

#include <ctype.h>
#include <stdio.h>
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

static struct timeval network_timeout(const rmqr_options *options) {
    int64_t timeout_ms = options->network_timeout_ms;
    return (struct timeval){timeout_ms / 1000, timeout_ms % 1000 * 1000};
}

rmqr_status rmqr_dial(amqp_connection_state_t connection, const rmqr_options *options,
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

    struct timeval timeout = network_timeout(options);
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

/* It quotes no secret. */
static rmqr_status explain_refusal(const struct amqp_connection_info *to, const rmqr_login *login,
                                   const amqp_connection_close_t *close, rmqr_error *error) {
    /* If lines or fields were swapped, a user from anywhere but the URL is really the password. */
    char who[sizeof login->user + 8] = "the user that the credentials name";
    if (strcmp(login->user, to->user) == 0)
        (void)snprintf(who, sizeof who, "user '%s'", login->user);
    size_t length = strlen(login->password);
    bool padded = length > 0 && (isblank((unsigned char)login->password[0]) ||
                                 isblank((unsigned char)login->password[length - 1]));
    return rmqr_error_set(
        error, rmqr_status_of_reply(close->reply_code),
        "%s:%d refused the login of %s to vhost '%s'%s: %.*s", to->host, to->port, who,
        login->vhost,
        padded ? " (a space at the password's start or end counts as a part of it)" : "",
        RMQR_BYTES_ARGS(close->reply_text));
}

static rmqr_status explain_failure(const rmqr_address *address, const rmqr_login *login,
                                   amqp_rpc_reply_t reply, rmqr_error *error) {
    const struct amqp_connection_info *to = &address->url.parts;
    if (reply.reply_type == AMQP_RESPONSE_SERVER_EXCEPTION)
        return explain_refusal(to, login, reply.reply.decoded, error);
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

static rmqr_status log_in_as(amqp_connection_state_t connection, const rmqr_options *options,
                             rmqr_address *address, const rmqr_login *login,
                             const amqp_table_t *client_properties, rmqr_error *error) {
    struct timeval timeout = network_timeout(options);
    amqp_set_handshake_timeout(connection, &timeout);
    amqp_rpc_reply_t reply = amqp_login_with_properties(
        connection, login->vhost, 0, FRAME_MAX, options->heartbeat_s, client_properties,
        AMQP_SASL_METHOD_PLAIN, login->user, login->password);
    if (reply.reply_type != AMQP_RESPONSE_NORMAL)
        return explain_failure(address, login, reply, error);
    rmqr_refresh_start(&address->refresh, &address->url, address->tls.session, login);
    /* Every JWT starts so. The broker takes the user's name from it, and ignores ours. */
    if (strncmp(login->password, "eyJ", 3) != 0)
        memcpy(address->user, login->user, sizeof address->user);
    return RMQR_OK;
}

rmqr_status rmqr_log_in(amqp_connection_state_t connection, const rmqr_options *options,
                        rmqr_address *address, const amqp_table_t *client_properties,
                        rmqr_error *error) {
    rmqr_login *login = malloc(sizeof *login);
    if (!login)
        return rmqr_error_no_memory(error);
    rmqr_status status = rmqr_credentials_read(options, &address->url, login, error);
    if (!status)
        status = log_in_as(connection, options, address, login, client_properties, error);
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
