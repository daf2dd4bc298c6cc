/* During an alarm no copy can be confirmed, so a renewal must take nothing. */
#include "harness/scene.h"

static bool exchange_exists(const char *name) {
    amqp_connection_state_t connection = plain_connect(NULL);
    bool exists = amqp_exchange_declare(connection, CLIENT_CHANNEL, amqp_cstring_bytes(name),
                                        amqp_empty_bytes, 1, 0, 0, 0, amqp_empty_table);
    amqp_connection_close(connection, AMQP_REPLY_SUCCESS);
    amqp_destroy_connection(connection);
    return exists;
}

static void a_renewal_waits_for_the_end_of_an_alarm(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 20);
    assert_int_equal(rmqr_queues_declare(scene->options, NULL), RMQR_OK);
    client_send(scene->client, scene->dlq.text, "dead", amqp_empty_table);
    test_name marker = format_name("%s.sentinel", scene->dlq.text);

    broker_memory_alarm(1, true);
    scene_start(scene);
    /* Before RabbitMQ 4 a renewal publishes nothing. */
    if (broker_major_version() >= 4)
        journal_await_event(scene->journal, RMQR_EVENT_BLOCKED, 1);
    else
        WAIT_UNTIL(exchange_exists(marker.text), PATIENCE_MS);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 1);
    broker_memory_alarm(1, false);

    WAIT_UNTIL(exchange_exists(marker.text), PATIENCE_MS);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 1);
    received *letter = client_get(scene->client, scene->dlq.text, PATIENCE_MS);
    assert_false(letter->redelivered);
    assert_int_equal(table_find(letter->headers, "x-renewed-id") != NULL,
                     broker_major_version() >= 4);
    received_free(letter);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_WARNING), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ONE_WAY(a_renewal_waits_for_the_end_of_an_alarm, WAY_WORKER),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
