#include "broker/dial.h"

#include "base/error.h"
#include "base/text.h"
#include "broker/tls.h"

#if __has_include(<rabbitmq-c/tcp_socket.h>)
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp_tcp_socket.h>
#endif

#include <sys/time.h>

#define SPACES " \t\r\n"

/* RabbitMQ 4 drops a connection that asks for no limit, or for the protocol's minimum. */
#define FRAME_MAX 131072

/* Copies out the URL at `index`. False if the list is shorter. */
static bool pick_url(const char *urls, size_t index, char *out) {
    size_t length = 0;
    for (size_t i = 0; i <= index; i++) {
        urls += length + strspn(urls + length, SPACES);
        length = strcspn(urls, SPACES);
    }
    memcpy(out, urls, length);
    out[length] = '\0';
    return length > 0;
}

static rmqr_status parse(rmqr_address *address, size_t index, rmqr_error *error) {
    /* The text is never repeated: in a malformed URL, any part may be the password. */
    if (amqp_parse_url(address->text, &address->parts) != AMQP_STATUS_OK)
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "URL %zu is not of the form amqp[s]://user:password@host:port/vhost "
                              "(percent-encode @ : / ? # and %% in a part, leave out any query, "
                              "and separate several URLs with spaces)",
                              index + 1);
    /* People end a URL with a slash and mean the default vhost. */
    if (!*address->parts.vhost)
        address->parts.vhost = "/";
    return RMQR_OK;
}

rmqr_status rmqr_count_addresses(const rmqr_options *options, size_t *count, rmqr_error *error) {
    bool tls_options = *options->ca_file || *options->cert_file;
    *count = 1;
    if (options->connect_hook && (*options->urls || tls_options))
        return rmqr_error_set(error, RMQR_E_INVALID,
                              "a connect hook replaces the URL and the TLS options: set one or the "
                              "others");
    if (options->connect_hook)
        return RMQR_OK;

    rmqr_address address;
    for (*count = 0; pick_url(options->urls, *count, address.text); ++*count) {
        if (parse(&address, *count, error))
            return RMQR_E_INVALID;
        if (tls_options && !address.parts.ssl)
            return rmqr_error_set(error, RMQR_E_INVALID,
                                  "a CA file or client certificate is set, but URL %zu is not "
                                  "amqps:// and would not be encrypted",
                                  *count + 1);
    }
    return *count ? RMQR_OK
                  : rmqr_error_set(error, RMQR_E_INVALID,
                                   "option url is missing: give one such as amqp://localhost");
}

static struct timeval network_timeout(const rmqr_options *options) {
    return (struct timeval){options->network_timeout_ms / 1000,
                            options->network_timeout_ms % 1000 * 1000};
}

rmqr_status rmqr_dial(amqp_connection_state_t connection, const rmqr_options *options, size_t index,
                      rmqr_address *address, rmqr_error *error) {
    pick_url(options->urls, index, address->text);
    if (parse(address, index, error))
        return RMQR_E_INVALID;
    const char *host = address->parts.host;
    int port = address->parts.port;

    amqp_socket_t *socket = NULL;
    if (address->parts.ssl) {
        rmqr_status status =
            rmqr_tls_socket_new(&socket, connection, options, host, &address->tls_verdict, error);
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
                              rmqr_tls_cause(address->tls_verdict));
    return rmqr_error_set(error, RMQR_E_CONNECTION, "cannot connect to %s:%d: %s", host, port,
                          result == AMQP_STATUS_SOCKET_ERROR
                              ? "connection refused or host unreachable; is the broker running?"
                              : amqp_error_string2(result));
}

rmqr_status rmqr_log_in(amqp_connection_state_t connection, const rmqr_options *options,
                        const rmqr_address *address, const amqp_table_t *client_properties,
                        rmqr_error *error) {
    const struct amqp_connection_info *to = &address->parts;
    struct timeval timeout = network_timeout(options);
    amqp_set_handshake_timeout(connection, &timeout);
    amqp_rpc_reply_t reply = amqp_login_with_properties(
        connection, to->vhost, 0, FRAME_MAX, options->heartbeat_s, client_properties,
        AMQP_SASL_METHOD_PLAIN, to->user, to->password);
    if (reply.reply_type == AMQP_RESPONSE_NORMAL)
        return RMQR_OK;

    if (reply.reply_type == AMQP_RESPONSE_SERVER_EXCEPTION) {
        const amqp_connection_close_t *close = reply.reply.decoded;
        return rmqr_error_set(error, rmqr_status_of_reply(close->reply_code),
                              "%s:%d refused the login of user '%s' to vhost '%s': %.*s", to->host,
                              to->port, to->user, to->vhost, RMQR_BYTES_ARGS(close->reply_text));
    }
    /* In TLS 1.3 the broker's verdict on our certificate comes after the handshake. */
    if (rmqr_is_tls_failure(reply.library_error))
        return rmqr_error_set(error, RMQR_E_TLS,
                              "TLS with %s:%d failed at login: %s; does the broker want a client "
                              "certificate, or another one?",
                              to->host, to->port, rmqr_tls_cause(address->tls_verdict));
    if (reply.library_error == AMQP_STATUS_NO_MEMORY)
        return rmqr_error_no_memory(error);
    return rmqr_error_set(
        error, RMQR_E_CONNECTION, "no login at %s:%d: %s; is that the broker's %s port?", to->host,
        to->port, amqp_error_string2(reply.library_error), to->ssl ? "amqps" : "plain amqp");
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
