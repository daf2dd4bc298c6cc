#include "amqp/tls.h"

#include "base/error.h"

#if __has_include(<rabbitmq-c/ssl_socket.h>)
#include <rabbitmq-c/ssl_socket.h>
#else
#include <amqp_ssl_socket.h>
#endif

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <string.h>

static int verify_and_remember(X509_STORE_CTX *store, void *context) {
    rmqr_tls_peer *peer = context;
    int trusted = X509_verify_cert(store);
    peer->verdict = X509_STORE_CTX_get_error(store);
    peer->session = X509_STORE_CTX_get_ex_data(store, SSL_get_ex_data_X509_STORE_CTX_idx());
    return trusted > 0;
}

/* librabbitmq 0.11 does not match IP addresses, so OpenSSL checks the name instead. */
static bool expect_host(amqp_socket_t *socket, SSL_CTX *tls, const char *host) {
    X509_VERIFY_PARAM *expected = SSL_CTX_get0_param(tls);
    X509_VERIFY_PARAM_set_hostflags(expected, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (!*host || (!X509_VERIFY_PARAM_set1_ip_asc(expected, host) &&
                   !X509_VERIFY_PARAM_set1_host(expected, host, 0)))
        return false;
    amqp_ssl_socket_set_verify_hostname(socket, false);
    return true;
}

rmqr_status rmqr_tls_socket_new(amqp_socket_t **socket, amqp_connection_state_t connection,
                                const rmqr_options *options, const char *host, rmqr_tls_peer *peer,
                                rmqr_error *error) {
    *peer = (rmqr_tls_peer){X509_V_OK, NULL};
    ERR_clear_error();
    *socket = amqp_ssl_socket_new(connection);
    if (!*socket)
        return rmqr_error_set(error, RMQR_E_TLS, "cannot set up TLS: %s", rmqr_tls_cause(0));
    SSL_CTX *tls = amqp_ssl_socket_get_context(*socket);
    SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION);
    SSL_CTX_set_verify(tls, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_cert_verify_callback(tls, verify_and_remember, peer);
    /* Without a passphrase to try, OpenSSL would ask for one at the terminal. */
    SSL_CTX_set_default_passwd_cb_userdata(tls, "");
    if (!expect_host(*socket, tls, host))
        return rmqr_error_set(error, RMQR_E_TLS, "cannot verify the host name '%s'", host);

    const char *ca_file = options->ca_file;
    if (!(*ca_file ? SSL_CTX_load_verify_locations(tls, ca_file, NULL)
                   : SSL_CTX_set_default_verify_paths(tls)))
        return rmqr_error_set(error, RMQR_E_TLS, "cannot load CA certificates from '%s': %s",
                              *ca_file ? ca_file : "the system", rmqr_tls_cause(0));
    if (*options->cert_file && !SSL_CTX_use_certificate_chain_file(tls, options->cert_file))
        return rmqr_error_set(error, RMQR_E_TLS, "cannot load the client certificate '%s': %s",
                              options->cert_file, rmqr_tls_cause(0));
    const char *key_file = *options->key_file ? options->key_file : options->cert_file;
    if (*key_file && !(SSL_CTX_use_PrivateKey_file(tls, key_file, SSL_FILETYPE_PEM) &&
                       SSL_CTX_check_private_key(tls)))
        return rmqr_error_set(error, RMQR_E_TLS,
                              "cannot use the key '%s', which must be unencrypted PEM and match "
                              "the certificate: %s",
                              key_file, rmqr_tls_cause(0));
    return RMQR_OK;
}

bool rmqr_is_tls_failure(int status) {
    return status <= AMQP_STATUS_SSL_ERROR && status > AMQP_STATUS_SSL_ERROR - 0x100;
}

const char *rmqr_tls_cause(int verdict) {
    if (verdict != X509_V_OK)
        return X509_verify_cert_error_string(verdict);
    unsigned long first = ERR_peek_error();
    const char *cause = ERR_GET_LIB(first) == ERR_LIB_SYS ? strerror(ERR_GET_REASON(first))
                                                          : ERR_reason_error_string(first);
    return cause ? cause : "the peer closed the connection";
}
