/* A worker that must ask the broker for its login's name, while it cannot publish. */
#include "harness/scene.h"

#include <sys/socket.h>

static atomic_int calls, calls_with_sender;
static atomic_int publishing_socket; /* the first to be opened */
static atomic_bool refuses_logins;

static amqp_connection_state_t log_in(const amqp_table_t *properties, rmqr_error *error,
                                      void *context) {
    (void)properties;
    (void)context;
    if (refuses_logins) {
        *error = (rmqr_error){.status = RMQR_E_CONNECTION, .text = "no token"};
        return NULL;
    }
    amqp_connection_state_t connection = plain_connect(NULL);
    amqp_channel_close(connection, CLIENT_CHANNEL, AMQP_REPLY_SUCCESS);
    if (!publishing_socket)
        publishing_socket = amqp_get_sockfd(connection);
    return connection;
}

static int count_senders(rmqr_message *message, void *context) {
    (void)context;
    if (bytes_are(rmqr_message_properties(message)->user_id, "ann"))
        calls_with_sender++;
    calls++;
    return 0;
}

static void send_signed_retry(test_scene *scene) {
    test_name url = scene->url;
    struct amqp_connection_info login;
    amqp_default_connection_info(&login);
    assert_int_equal(amqp_parse_url(url.text, &login), AMQP_STATUS_OK);
    amqp_basic_properties_t properties = {
        ._flags = AMQP_BASIC_USER_ID_FLAG | AMQP_BASIC_HEADERS_FLAG,
        .user_id = amqp_cstring_bytes(login.user),
        .headers = TABLE(entry_text("x-original-queue", scene->queue.text),
                         entry_int("x-retry-count", 1), entry_text("x-original-user-id", "ann"))};
    client_publish(scene->client, "", scene->queue.text, &properties, amqp_cstring_bytes("order"));
}

static void senders_are_known_once_the_connection_is_back(void **state) {
    test_scene *scene = *state;
    rmqr_options_free(scene->options);
    scene->options = rmqr_options_new(NULL, scene->queue.text);
    rmqr_options_set_connect_hook(scene->options, log_in, NULL);
    scene->handler = count_senders;
    scene_start(scene);
    refuses_logins = true;
    shutdown(publishing_socket, SHUT_RDWR);
    scene_await_text(scene, RMQR_EVENT_CONNECTION_LOST, "publishing");
    send_signed_retry(scene);
    WAIT_UNTIL(calls == 1, PATIENCE_MS);

    refuses_logins = false;
    scene_await_text(scene, RMQR_EVENT_RECONNECTED, "publishing");
    send_signed_retry(scene);
    WAIT_UNTIL(calls == 2, PATIENCE_MS);
    assert_int_equal(calls_with_sender, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ONE_WAY(senders_are_known_once_the_connection_is_back, WAY_WORKER),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
