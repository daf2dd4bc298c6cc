/* Credentials, permissions and TLS: what is wrong at the start is an error that names its cause. */
#include "harness/numbered.h"
#include "harness/users.h"
#include "support/broker.h"
#include "support/wait.h"

#include <stdlib.h>
#include <string.h>

static void a_wrong_password_is_an_error_that_does_not_repeat_it(void **state) {
    test_scene *scene = *state;
    scene_use_url(scene, broker_url_as("guest", "swordfish", "/").text);
    const rmqr_error error = scene_refused(scene, RMQR_E_ACCESS, ARGS("user 'guest'"));
    assert_null(strstr(error.text, "swordfish"));
}

static void a_missing_vhost_is_an_error(void **state) {
    test_scene *scene = *state;
    const test_name vhost = unique_name("nowhere");
    scene_use_url(scene, broker_url_as("guest", "guest", vhost.text).text);
    scene_refused(scene, RMQR_E_ACCESS, ARGS(vhost.text));
}

static void a_queue_that_the_user_may_not_read_ends_the_run(void **state) {
    test_scene *scene = *state;
    const test_name user = unique_name("blind");
    scene_use_url(scene, user_grant(user.text, ".*", ".*", "[.](retry|dlq|suspect)").text);
    scene_send(scene, "ok");

    rmqr_error error;
    rmqr_worker *worker = rmqr_worker_new(scene->options, &error);
    assert_non_null(worker);
    assert_int_equal(rmqr_worker_run(worker, &error), RMQR_E_ACCESS);
    rmqr_worker_free(worker);
    assert_contains(error.text, scene->queue.text);
    assert_contains(error.text, user.text);
    scene_expect_left(scene, "ok");
}

/* `ca` is the name of a certificate file, or NULL for the system's authorities. */
static void use_tls(test_scene *scene, const char *host, const char *ca) {
    const char *port = strrchr(broker_tls_url(), ':');
    scene_use_url(scene, format_name("amqps://guest:guest@%s%s", host, port).text);
    if (ca)
        rmqr_options_set_ca_file(scene->options, broker_tls_file(ca).text);
}

static void use_client_certificate(test_scene *scene, const char *certificate, const char *key) {
    use_tls(scene, "localhost", "ca.pem");
    rmqr_options_set_client_certificate(scene->options, broker_tls_file(certificate).text,
                                        broker_tls_file(key).text);
}

static void expect_a_retry_to_work(test_scene *scene) {
    scene->flaky_every = 1;
    scene_start(scene);
    scene_send(scene, "0");
    scene_expect_each_once(scene, 1);
}

static void tls_carries_many_small_messages_and_a_large_one(void **state) {
    test_scene *scene = *state;
    char *large = large_poison(3000000);
    use_tls(scene, "localhost", "ca.pem");
    scene->flaky_every = 10;
    scene_send(scene, large);
    client_send_numbered(scene->client, scene->queue.text, 1000);
    scene_start(scene);
    scene_expect_dead(scene, large, "poison");
    free(large);
    scene_expect_each_once(scene, 1000);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONNECTION_LOST), 0);
}

static void the_systems_authorities_are_the_default(void **state) {
    test_scene *scene = *state;
    use_tls(scene, "localhost", NULL);
    scene_refused(scene, RMQR_E_TLS, ARGS("certificate"));
    setenv("SSL_CERT_FILE", broker_tls_file("ca.pem").text, 1);
    expect_a_retry_to_work(scene);
    unsetenv("SSL_CERT_FILE");
}

static void a_given_authority_replaces_the_systems(void **state) {
    test_scene *scene = *state;
    setenv("SSL_CERT_FILE", broker_tls_file("ca.pem").text, 1);
    use_tls(scene, "localhost", "other-ca.pem");
    scene_refused(scene, RMQR_E_TLS, ARGS("certificate"));
    unsetenv("SSL_CERT_FILE");
}

static void a_host_name_that_is_not_in_the_certificate_is_refused(void **state) {
    test_scene *scene = *state;
    /* The resolver takes this for 127.0.0.1, and OpenSSL for a name. */
    use_tls(scene, "127.1", "ca.pem");
    scene_refused(scene, RMQR_E_TLS, ARGS("mismatch"));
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
    scene_refused(*state, RMQR_E_TLS, ARGS("client certificate"));
}

static void a_file_that_cannot_be_used_is_named(void **state) {
    test_scene *scene = *state;
    use_tls(scene, "localhost", "missing.pem");
    assert_contains(scene_refused(scene, RMQR_E_TLS, ARGS("missing.pem")).text, "No such file");
    use_tls(scene, "localhost", "ca.key");
    scene_refused(scene, RMQR_E_TLS, ARGS("ca.key"));
    use_client_certificate(scene, "missing.pem", "client.key");
    scene_refused(scene, RMQR_E_TLS, ARGS("missing.pem"));
    use_client_certificate(scene, "client.pem", "missing.key");
    scene_refused(scene, RMQR_E_TLS, ARGS("missing.key"));
    use_client_certificate(scene, "client.pem", "other-client.key");
    scene_refused(scene, RMQR_E_TLS, ARGS("other-client.key"));
}

static void a_ca_file_with_a_plain_url_is_refused(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_ca_file(scene->options, broker_tls_file("ca.pem").text);
    scene_refused(scene, RMQR_E_INVALID, ARGS("amqps://"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKER_TEST(a_wrong_password_is_an_error_that_does_not_repeat_it),
        WORKER_TEST(a_missing_vhost_is_an_error),
        WORKER_TEST(a_queue_that_the_user_may_not_read_ends_the_run),
        WORKER_TEST(tls_carries_many_small_messages_and_a_large_one),
        WORKER_TEST(the_systems_authorities_are_the_default),
        WORKER_TEST(a_given_authority_replaces_the_systems),
        WORKER_TEST(a_host_name_that_is_not_in_the_certificate_is_refused),
        WORKER_TEST(an_ip_address_in_the_certificate_is_accepted),
        WORKER_TEST(a_client_certificate_that_the_broker_trusts_is_accepted),
        WORKER_TEST(a_client_certificate_from_another_authority_is_refused),
        WORKER_TEST(a_file_that_cannot_be_used_is_named),
        WORKER_TEST(a_ca_file_with_a_plain_url_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
