/* Starting up: each mistake gets a status and a text that names it, and never the password. */
#include "harness/scene.h"
#include "support/proxy.h"

#if __has_include(<rabbitmq-c/tcp_socket.h>)
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp_tcp_socket.h>
#endif

#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#define PASSWORD "hunter2"

static void expect_refusal(test_scene *scene, const char *url, rmqr_status status,
                           const char *const words[]) {
    scene_reset_options(scene, url);
    rmqr_options_set_retries(scene->options, 0);
    assert_null(strstr(scene_refused(scene, status, words).text, PASSWORD));
}

/* Bound and not listening, so that nothing else can answer there. */
static int hold_closed_port(int *port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, size), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &size), 0);
    *port = ntohs(address.sin_port);
    return fd;
}

static void a_bad_option_is_named(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_jitter(scene->options, 20);
    scene_refused(scene, RMQR_E_INVALID, ARGS("jitter is 20", "from 0 to 1"));
    client_delete(scene->client, scene->queue.text);
}

static void a_malformed_url_is_not_repeated(void **state) {
    static const char *const logins[] = {"http://user:" PASSWORD, "user:" PASSWORD,
                                         "amqp://user:" PASSWORD "%zz",
                                         "amqp://user:" PASSWORD "/x"};
    for (size_t i = 0; i < sizeof logins / sizeof *logins; i++) {
        test_name url = format_name("%s@127.0.0.1:%d", logins[i], broker_node_port(1));
        expect_refusal(*state, url.text, RMQR_E_INVALID, ARGS("URL 1", "amqp[s]://"));
    }
}

static void a_url_may_have_parameters_and_utf8(void **state) {
    test_scene *scene = *state;
    test_name user = unique_name("ann");
    api_set_user(user.text, "café", "");
    api_set_permissions("/", user.text, ".*", ".*", ".*");
    test_name url = format_name("amqp://%s:caf%%C3%%A9@127.0.0.1:%d//?heartbeat=7&channel_max=9",
                                user.text, broker_node_port(1));
    scene_reset_options(scene, url.text);
    scene_start(scene);
    char *connections = broker_ctl_output(ARGS("list_connections", "user", "timeout", "vhost"));
    assert_contains(connections, format_name("%s\t7\t/\n", user.text).text);
    free(connections);
    scene_finish(scene);
}

static void an_unknown_vhost_is_named(void **state) {
    expect_refusal(*state, broker_url_as("guest", "guest", "nowhere").text, RMQR_E_ACCESS,
                   ARGS("vhost 'nowhere'", "NOT_ALLOWED"));
}

static void a_wrong_password_names_the_user(void **state) {
    expect_refusal(*state, broker_url_as("guest", PASSWORD, "/").text, RMQR_E_ACCESS,
                   ARGS("user 'guest'", "ACCESS_REFUSED"));
}

static void an_unreachable_broker_is_named_and_the_next_url_is_tried(void **state) {
    test_scene *scene = *state;
    int port = 0;
    int fd = hold_closed_port(&port);
    test_name url = format_name("amqp://user:" PASSWORD "@127.0.0.1:%d", port);
    expect_refusal(scene, url.text, RMQR_E_CONNECTION,
                   ARGS(format_name("127.0.0.1:%d", port).text, "refused"));

    scene_reset_options(scene, format_name("%s %s", url.text, broker_url()).text);
    scene_fixed_delay(scene, 1, 20);
    scene_start(scene);
    scene_send(scene, "poison");
    received_free(scene_dead_letter(scene, "poison", 0));
    scene_finish(scene);
    close(fd);
}

static void a_silent_broker_costs_the_network_timeout(void **state) {
    test_scene *scene = *state;
    test_proxy *proxy = proxy_start(broker_node_port(1));
    proxy_stall(proxy);
    scene_reset_options(scene, broker_url_via(proxy_port(proxy)).text);
    rmqr_options_set_network_timeout_ms(scene->options, 200);
    int64_t started_ms = now_ms();
    scene_refused(scene, RMQR_E_CONNECTION, ARGS("timed out"));
    assert_in_range(now_ms() - started_ms, 199, 9000);
    proxy_free(proxy);
}

static void a_missing_main_queue_is_an_error_unless_a_worker_may_create_it(void **state) {
    test_scene *scene = *state;
    client_delete(scene->client, scene->queue.text);
    rmqr_options_set_declare(scene->options, scene->way != WAY_WORKER);
    scene_refused(scene, RMQR_E_NOT_FOUND, ARGS(scene->queue.text, "vhost '/'"));
    assert_int_equal(client_depth(scene->client, scene->queue.text), -1);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), -1);
}

static amqp_connection_state_t dial(const amqp_table_t *client_properties, rmqr_error *error,
                                    void *context) {
    test_proxy *proxy = context;
    struct timeval limit = {.tv_sec = PATIENCE_MS / 1000};
    amqp_connection_state_t connection = amqp_new_connection();
    if (proxy &&
        amqp_socket_open_noblock(amqp_tcp_socket_new(connection), "127.0.0.1", proxy_port(proxy),
                                 &limit) == AMQP_STATUS_OK &&
        amqp_login_with_properties(connection, "/", 0, CLIENT_FRAME_MAX, 30, client_properties,
                                   AMQP_SASL_METHOD_PLAIN, "guest", "guest")
                .reply_type == AMQP_RESPONSE_NORMAL)
        return connection;
    amqp_destroy_connection(connection);
    *error = (rmqr_error){RMQR_E_TLS, "the vault is sealed"};
    return NULL;
}

static void use_hook(test_scene *scene, test_proxy *proxy) {
    rmqr_options_free(scene->options);
    scene->options = rmqr_options_new(NULL, scene->queue.text);
    rmqr_options_set_connect_hook(scene->options, dial, proxy);
    scene_fixed_delay(scene, 1, 20);
}

static void the_connect_hook_opens_every_connection_and_reopens_it(void **state) {
    test_scene *scene = *state;
    test_proxy *proxy = proxy_start(broker_node_port(1));
    const int connections = scene->way == WAY_WORKER ? 2 : 1;
    use_hook(scene, proxy);
    scene_start(scene);
    assert_int_equal(proxy_accepted(proxy), connections);
    proxy_cut(proxy);
    journal_await_event(scene->journal, RMQR_EVENT_RECONNECTED, connections);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONNECTION_LOST), connections);
    assert_int_equal(scene_count(scene, RMQR_COUNT_RECONNECTS), connections);
    assert_int_equal(proxy_accepted(proxy), 2 * connections);
    scene_send(scene, "doomed");
    received_free(scene_dead_letter(scene, "exhausted", 1));
    scene_finish(scene);
    proxy_free(proxy);
}

static void the_connect_hooks_error_is_passed_on(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_connect_hook(scene->options, dial, NULL);
    scene_refused(scene, RMQR_E_INVALID, ARGS("replaces the URL"));
    use_hook(scene, NULL);
    scene_refused(scene, RMQR_E_TLS, ARGS("connect hook", "the vault is sealed"));
}

static void a_copy_whose_confirm_is_lost_is_sent_again(void **state) {
    test_scene *scene = *state;
    test_proxy *proxy = proxy_start(broker_node_port(1));
    scene_reset_options(scene, broker_url_via(proxy_port(proxy)).text);
    rmqr_options_set_retries(scene->options, 0);
    scene_start(scene);
    proxy_stall_at_confirm(proxy);
    scene_send(scene, "poison");
    received *first = scene_dead_letter(scene, "poison", 0);
    assert_int_equal(scene_count(scene, RMQR_COUNT_COPIES_IN_FLIGHT), 1);
    proxy_cut(proxy);
    proxy_resume(proxy);
    received *again = scene_dead_letter(scene, "poison", 0);
    assert_string_equal(received_text(again, "x-failure-id"), received_text(first, "x-failure-id"));
    scene_finish(scene);
    assert_int_equal(journal_calls(scene->journal, NULL), 1);
    received_free(first);
    received_free(again);
    proxy_free(proxy);
}

/* The other ways share the engine's constructor. */
#define BOTH_CONSTRUCTORS(test) ONE_WAY(test, WAY_WORKER), ONE_WAY(test, WAY_DISPATCH)

int main(void) {
    const struct CMUnitTest tests[] = {
        BOTH_CONSTRUCTORS(a_bad_option_is_named),
        BOTH_CONSTRUCTORS(a_malformed_url_is_not_repeated),
        ONE_WAY(a_url_may_have_parameters_and_utf8, WAY_WORKER),
        BOTH_CONSTRUCTORS(an_unknown_vhost_is_named),
        BOTH_CONSTRUCTORS(a_wrong_password_names_the_user),
        BOTH_CONSTRUCTORS(an_unreachable_broker_is_named_and_the_next_url_is_tried),
        BOTH_CONSTRUCTORS(a_silent_broker_costs_the_network_timeout),
        BOTH_CONSTRUCTORS(a_missing_main_queue_is_an_error_unless_a_worker_may_create_it),
        BOTH_CONSTRUCTORS(the_connect_hook_opens_every_connection_and_reopens_it),
        BOTH_CONSTRUCTORS(the_connect_hooks_error_is_passed_on),
        ONE_WAY(a_copy_whose_confirm_is_lost_is_sent_again, WAY_DISPATCH),
        ONE_WAY(a_copy_whose_confirm_is_lost_is_sent_again, WAY_SUBMIT),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
