/* Brokers that cannot keep the promise: the test broker, with the greeting of another. */
#include "harness/scene.h"

typedef struct {
    const char *product, *platform, *version;
} greeting;

static void replace(const amqp_table_t *table, const char *key, const char *text) {
    for (int i = 0; i < table->num_entries; i++)
        if (bytes_are(table->entries[i].key, key))
            table->entries[i] = entry_text(key, text);
}

static amqp_connection_state_t connect_as(const amqp_table_t *properties, rmqr_error *error,
                                          void *context) {
    (void)properties;
    (void)error;
    const greeting *other = context;
    amqp_connection_state_t connection = plain_connect(NULL);
    amqp_channel_close(connection, CLIENT_CHANNEL, AMQP_REPLY_SUCCESS);
    const amqp_table_t *server = amqp_get_server_properties(connection);
    replace(server, "product", other->product);
    replace(server, "platform", other->platform);
    replace(server, "version", other->version);
    return connection;
}

static rmqr_error refusal_of(greeting other) {
    rmqr_options *options = rmqr_options_new(NULL, "orders");
    rmqr_options_set_connect_hook(options, connect_as, &other);
    rmqr_error error;
    assert_int_equal(rmqr_queues_declare(options, &error), RMQR_E_UNSUPPORTED);
    rmqr_options_free(options);
    return error;
}

static void another_broker_is_named_whatever_its_version(void **state) {
    (void)state;
    assert_contains(refusal_of((greeting){"LavinMQ", "Crystal 1.15", "2.4.0"}).text,
                    "LavinMQ 2.4.0, not RabbitMQ");
    assert_contains(refusal_of((greeting){"qpid", "Java", "9.2.0"}).text, "not RabbitMQ");
}

static void an_old_rabbitmq_is_told_the_version_that_it_needs(void **state) {
    (void)state;
    assert_contains(refusal_of((greeting){"RabbitMQ", "Erlang/OTP 24", "3.9.29"}).text,
                    "3.10 or later");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_broker_is_named_whatever_its_version),
        cmocka_unit_test(an_old_rabbitmq_is_told_the_version_that_it_needs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
