/* What the simulator's model broker takes for granted of an alarm, without the library. */
#include "support/broker.h"
#include "support/received.h"
#include "support/test.h"
#include "support/wait.h"

#if __has_include(<rabbitmq-c/tcp_socket.h>)
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp_tcp_socket.h>
#endif

enum { PUBLISHES = 3 };

static amqp_connection_state_t connect_asking_to_hear_of_alarms(void) {
    amqp_connection_state_t connection = amqp_new_connection();
    assert_int_equal(
        amqp_socket_open(amqp_tcp_socket_new(connection), "127.0.0.1", broker_node_port(1)), 0);
    const amqp_field_value_t capabilities = {
        AMQP_FIELD_KIND_TABLE, .value.table = TABLE(entry_bool("connection.blocked", true))};
    check_reply(amqp_login_with_properties(connection, "/", 0, CLIENT_FRAME_MAX, 0,
                                           &TABLE(entry_value("capabilities", capabilities)),
                                           AMQP_SASL_METHOD_PLAIN, "guest", "guest"),
                "log in");
    amqp_channel_open(connection, CLIENT_CHANNEL);
    amqp_confirm_select(connection, CLIENT_CHANNEL);
    check_reply(amqp_get_rpc_reply(connection), "select confirms");
    return connection;
}

static void publish_and_die(const char *queue) {
    test_client doomed = {.connection = connect_asking_to_hear_of_alarms()};
    assert_false(amqp_frames_enqueued(doomed.connection));
    for (int i = 0; i < PUBLISHES; i++)
        assert_int_equal(amqp_basic_publish(doomed.connection, CLIENT_CHANNEL, amqp_empty_bytes,
                                            amqp_cstring_bytes(queue), true, false, NULL,
                                            amqp_cstring_bytes("late")),
                         0);
    assert_int_equal(client_next_frame(&doomed).payload.method.id, AMQP_CONNECTION_BLOCKED_METHOD);
    amqp_destroy_connection(doomed.connection);
}

static void what_a_dead_process_published_in_an_alarm_is_stored_only_afterwards(void **state) {
    (void)state;
    const test_name queue = unique_name("assumed");
    test_client *client = client_connect(NULL);
    broker_memory_alarm(1, true);
    /* A connection that has not published can still declare. */
    client_declare(client, queue.text, QUEUE_CLASSIC, amqp_empty_table);
    publish_and_die(queue.text);
    publish_and_die(queue.text);
    const int64_t stored_meanwhile = client_depth(client, queue.text);
    broker_memory_alarm(1, false);
    assert_int_equal(stored_meanwhile, 0);
    WAIT_UNTIL(client_depth(client, queue.text) > 0, PATIENCE_MS);
    client_delete(client, queue.text);
    client_close(client);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_a_dead_process_published_in_an_alarm_is_stored_only_afterwards),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
