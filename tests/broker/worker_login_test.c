/* Credentials, permissions and TLS: what is wrong at the start is an error that names its cause. */
#include "harness/users.h"
#include "harness/worker_rig.h"
#include "support/broker.h"
#include "support/wait.h"

#include <stdlib.h>
#include <string.h>

static void a_wrong_password_is_an_error_that_does_not_repeat_it(void **state) {
    worker_rig *rig = *state;
    rig_use_url(rig, broker_url_as("guest", "swordfish", "/").text);
    const rmqr_error error = rig_expect_no_start(rig, RMQR_E_ACCESS, "user 'guest'");
    assert_null(strstr(error.text, "swordfish"));
}

static void a_missing_vhost_is_an_error(void **state) {
    worker_rig *rig = *state;
    const test_name vhost = unique_name("nowhere");
    rig_use_url(rig, broker_url_as("guest", "guest", vhost.text).text);
    rig_expect_no_start(rig, RMQR_E_ACCESS, vhost.text);
}

static void a_queue_that_the_user_may_not_read_ends_the_run(void **state) {
    worker_rig *rig = *state;
    const test_name user = unique_name("blind");
    rig_use_url(rig, user_grant(user.text, ".*", ".*", "[.](retry|dlq|suspect)").text);
    rig_send(rig, "ok");

    rmqr_error error;
    rmqr_worker *worker = rmqr_worker_new(rig->options, &error);
    assert_non_null(worker);
    assert_int_equal(rmqr_worker_run(worker, &error), RMQR_E_ACCESS);
    rmqr_worker_free(worker);
    assert_contains(error.text, rig->queue.text);
    assert_contains(error.text, user.text);
    rig_expect_left(rig, "ok");
}

/* `ca` is the name of a certificate file, or NULL for the system's authorities. */
static void use_tls(worker_rig *rig, const char *host, const char *ca) {
    const char *port = strrchr(broker_tls_url(), ':');
    rig_use_url(rig, format_name("amqps://guest:guest@%s%s", host, port).text);
    if (ca)
        rmqr_options_set_ca_file(rig->options, broker_tls_file(ca).text);
}

static void use_client_certificate(worker_rig *rig, const char *certificate, const char *key) {
    use_tls(rig, "localhost", "ca.pem");
    rmqr_options_set_client_certificate(rig->options, broker_tls_file(certificate).text,
                                        broker_tls_file(key).text);
}

static void expect_a_retry_to_work(worker_rig *rig) {
    rig->flaky_every = 1;
    rig_start(rig);
    rig_send(rig, "0");
    rig_expect_each_once(rig, 1);
}

static void tls_carries_many_small_messages_and_a_large_one(void **state) {
    worker_rig *rig = *state;
    char *large = large_poison(3000000);
    use_tls(rig, "localhost", "ca.pem");
    rig->flaky_every = 10;
    rig_send(rig, large);
    client_send_numbered(rig->client, rig->queue.text, 1000);
    rig_start(rig);
    rig_expect_dead(rig, large, "poison");
    free(large);
    rig_expect_each_once(rig, 1000);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_CONNECTION_LOST), 0);
}

static void the_systems_authorities_are_the_default(void **state) {
    worker_rig *rig = *state;
    use_tls(rig, "localhost", NULL);
    rig_expect_no_start(rig, RMQR_E_TLS, "certificate");
    setenv("SSL_CERT_FILE", broker_tls_file("ca.pem").text, 1);
    expect_a_retry_to_work(rig);
    unsetenv("SSL_CERT_FILE");
}

static void a_given_authority_replaces_the_systems(void **state) {
    worker_rig *rig = *state;
    setenv("SSL_CERT_FILE", broker_tls_file("ca.pem").text, 1);
    use_tls(rig, "localhost", "other-ca.pem");
    rig_expect_no_start(rig, RMQR_E_TLS, "certificate");
    unsetenv("SSL_CERT_FILE");
}

static void a_host_name_that_is_not_in_the_certificate_is_refused(void **state) {
    worker_rig *rig = *state;
    /* The resolver takes this for 127.0.0.1, and OpenSSL for a name. */
    use_tls(rig, "127.1", "ca.pem");
    rig_expect_no_start(rig, RMQR_E_TLS, "mismatch");
}

static void an_ip_address_in_the_certificate_is_accepted(void **state) {
    use_tls(*state, "127.0.0.1", "ca.pem");
    expect_a_retry_to_work(*state);
}

static void a_client_certificate_that_the_broker_trusts_is_accepted(void **state) {
    use_client_certificate(*state, "client.pem", "client.key");
    expect_a_retry_to_work(*state);
}

static void a_client_certificate_from_another_authority_is_refused(void **state) {
    use_client_certificate(*state, "other-client.pem", "other-client.key");
    rig_expect_no_start(*state, RMQR_E_TLS, "client certificate");
}

static void a_file_that_cannot_be_used_is_named(void **state) {
    worker_rig *rig = *state;
    use_tls(rig, "localhost", "missing.pem");
    assert_contains(rig_expect_no_start(rig, RMQR_E_TLS, "missing.pem").text, "No such file");
    use_tls(rig, "localhost", "ca.key");
    rig_expect_no_start(rig, RMQR_E_TLS, "ca.key");
    use_client_certificate(rig, "missing.pem", "client.key");
    rig_expect_no_start(rig, RMQR_E_TLS, "missing.pem");
    use_client_certificate(rig, "client.pem", "missing.key");
    rig_expect_no_start(rig, RMQR_E_TLS, "missing.key");
    use_client_certificate(rig, "client.pem", "other-client.key");
    rig_expect_no_start(rig, RMQR_E_TLS, "other-client.key");
}

static void a_ca_file_with_a_plain_url_is_refused(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_ca_file(rig->options, broker_tls_file("ca.pem").text);
    rig_expect_no_start(rig, RMQR_E_INVALID, "amqps://");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_wrong_password_is_an_error_that_does_not_repeat_it),
        RIG_TEST(a_missing_vhost_is_an_error),
        RIG_TEST(a_queue_that_the_user_may_not_read_ends_the_run),
        RIG_TEST(tls_carries_many_small_messages_and_a_large_one),
        RIG_TEST(the_systems_authorities_are_the_default),
        RIG_TEST(a_given_authority_replaces_the_systems),
        RIG_TEST(a_host_name_that_is_not_in_the_certificate_is_refused),
        RIG_TEST(an_ip_address_in_the_certificate_is_accepted),
        RIG_TEST(a_client_certificate_that_the_broker_trusts_is_accepted),
        RIG_TEST(a_client_certificate_from_another_authority_is_refused),
        RIG_TEST(a_file_that_cannot_be_used_is_named),
        RIG_TEST(a_ca_file_with_a_plain_url_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
