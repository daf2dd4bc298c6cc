/*
 * The mends for queues that hold messages: doctor's commands are run as printed, and a message then
 * survives what would have deleted it. The queue "control" stays under the policy, and shows that.
 */
#include "harness/doctor.h"

#include <string.h>

#define NONE amqp_empty_table
#define DLQ "orders.dlq"
#define RETRY_QUEUE "orders.retry.3600000"
#define STORES "^(orders[.](dlq|suspect)|control)$"

static void declare(test_desk *desk, const char *delay) {
    desk_run(desk, ARGS("declare", "orders", "--delays", delay), 0);
    client_declare(desk->client, "control", QUEUE_QUORUM, NONE);
}

static const char *const stores[] = {DLQ, "orders.suspect", "control"};

static void send_to_stores(test_desk *desk, int count) {
    for (size_t i = 0; i < sizeof stores / sizeof *stores; i++)
        client_send_numbered(desk->client, stores[i], count);
}

static void expect_depths(test_desk *desk, int64_t mended, int64_t control) {
    desk_expect_depth(desk, "control", control);
    desk_expect_depth(desk, DLQ, mended);
    desk_expect_depth(desk, "orders.suspect", mended);
}

static void a_ttl_is_taken_off(void **state) {
    test_desk *desk = *state;
    declare(desk, "1h");
    api_set_policy(desk->vhost.text, "tidy", "^(orders[.]|control)", 0, "{\"message-ttl\": 1}");
    doctor_expect(desk, "orders", "loss:message-ttl advice:message-ttl ");
    assert_contains(child_stdout(desk->last), "comes from policy 'tidy'");
    assert_contains(child_stdout(desk->last), "already holds keep their TTL");
    doctor_run_commands(desk);
    client_send_numbered(desk->client, RETRY_QUEUE, 1);
    send_to_stores(desk, 1);
    expect_depths(desk, 1, 0);
    desk_expect_depth(desk, RETRY_QUEUE, 1);
    doctor_expect(desk, "orders", "");
}

static void an_operator_policy_is_mended_by_another(void **state) {
    test_desk *desk = *state;
    declare(desk, "1h");
    api_set_operator_policy(desk->vhost.text, "cap", STORES, 3, "{\"message-ttl\": 1}");
    doctor_expect(desk, "orders", "loss:message-ttl ");
    assert_contains(child_stdout(desk->last), "operator policy 'cap'");
    doctor_run_commands(desk);
    send_to_stores(desk, 1);
    expect_depths(desk, 1, 0);
    doctor_expect(desk, "orders", "");
}

static bool exists(const test_desk *desk, const char *queue) {
    json_t *found = api_call(
        "GET", format_name("queues/%s/%s?disable_stats=true", desk->vhost.text, queue).text, NULL);
    json_decref(found);
    sleep_ms(100);
    return found != NULL;
}

static void no_queue_expires(void **state) {
    test_desk *desk = *state;
    declare(desk, "1h");
    /* Consumers keep the queues until they are mended. */
    const char *const queues[] = {"orders", RETRY_QUEUE, DLQ, "orders.suspect", "control"};
    amqp_connection_state_t consumers = plain_connect(desk->url.text);
    for (size_t i = 0; i < sizeof queues / sizeof *queues; i++)
        amqp_basic_consume(consumers, CLIENT_CHANNEL, amqp_cstring_bytes(queues[i]),
                           amqp_empty_bytes, false, false, false, NONE);
    api_set_policy(desk->vhost.text, "tidy", "^orders$|retry|" STORES, 0, "{\"expires\": 1000}");
    doctor_expect(desk, "orders", "loss:expires ");
    doctor_run_commands(desk);
    plain_close(consumers);
    WAIT_UNTIL(!exists(desk, "control"), PATIENCE_MS);
    /* Each quorum queue checks at its own tick, so wait for a later one to go as well. */
    client_declare(desk->client, "control", QUEUE_QUORUM, NONE);
    WAIT_UNTIL(!exists(desk, "control"), PATIENCE_MS);
    for (size_t i = 0; strcmp(queues[i], "control") != 0; i++)
        assert_true(exists(desk, queues[i]));
}

static void read_often(test_desk *desk, const char *queue) {
    for (int i = 0; i < 25; i++)
        json_decref(api_call(
            "POST", format_name("queues/%s/%s/get", desk->vhost.text, queue).text,
            "{\"count\": 1, \"ackmode\": \"reject_requeue_true\", \"encoding\": \"auto\"}"));
}

/* This DLQ has no limit of its own, so on RabbitMQ 4 the default one must be lifted too. */
static void reading_deletes_nothing(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, DLQ, QUEUE_QUORUM, NONE);
    declare(desk, "1h");
    api_set_policy(desk->vhost.text, "limit", STORES, 0, "{\"delivery-limit\": 1}");
    doctor_expect(desk, "orders", "loss:delivery-limit ");
    doctor_run_commands(desk);
    send_to_stores(desk, 1);
    for (size_t i = 0; i < sizeof stores / sizeof *stores; i++)
        read_often(desk, stores[i]);
    expect_depths(desk, 1, 0);
}

static void a_length_limit_is_taken_off(void **state) {
    test_desk *desk = *state;
    declare(desk, "1h");
    api_set_policy(desk->vhost.text, "short", STORES, 0,
                   "{\"max-length\": 1, \"overflow\": \"drop-head\"}");
    doctor_expect(desk, "orders", "loss:drop-head ");
    doctor_run_commands(desk);
    send_to_stores(desk, 5);
    expect_depths(desk, 5, 1);
}

/* A classic queue does not wait to hear that the DLQ has refused a dead letter. */
static void a_full_dlq_loses_what_the_broker_dead_letters(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, "orders", QUEUE_CLASSIC,
                   TABLE(entry_int("x-message-ttl", 0), entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", DLQ)));
    client_declare(desk->client, DLQ, QUEUE_CLASSIC, NONE);
    declare(desk, "1h");
    api_set_policy(desk->vhost.text, "short", "dlq$", 0,
                   "{\"max-length\": 1, \"overflow\": \"reject-publish\"}");
    client_send_numbered(desk->client, "orders", 3);
    doctor_expect(desk, "orders", "loss:max-length ");
    desk_expect_depth(desk, DLQ, 1);
    doctor_run_commands(desk);
    client_send_numbered(desk->client, "orders", 3);
    desk_expect_depth(desk, DLQ, 4);
}

static void a_retry_that_a_full_main_queue_refuses_is_held(void **state) {
    test_desk *desk = *state;
    desk_declare_full_queue(desk);
    declare(desk, "1ms");
    api_set_policy(desk->vhost.text, "drop", "retry", 0, "{\"overflow\": \"drop-head\"}");
    client_send_numbered(desk->client, "orders.retry.1", 1);
    doctor_expect(desk, "orders", "loss:retry-queue-type advice:resend ");
    doctor_run_commands(desk);
    client_send_numbered(desk->client, "orders.retry.1", 2);
    desk_expect_depth(desk, "orders.retry.1", 0);
    desk_await_statistic(desk, "orders.retry.1", "messages", 2);
}

static void a_dead_letter_whose_dlq_is_missing_is_held(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, "orders", QUEUE_QUORUM,
                   TABLE(entry_int("x-message-ttl", 1), entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", DLQ)));
    declare(desk, "1h");
    doctor_expect(desk, "orders", "advice:at-most-once ");
    doctor_run_commands(desk);
    client_delete(desk->client, DLQ);
    client_send_numbered(desk->client, "orders", 2);
    desk_expect_depth(desk, "orders", 0);
    desk_await_statistic(desk, "orders", "messages_dlx", 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DESK_TEST_IN_VHOST(a_ttl_is_taken_off),
        DESK_TEST_IN_VHOST(an_operator_policy_is_mended_by_another),
        DESK_TEST_IN_VHOST(no_queue_expires),
        DESK_TEST_IN_VHOST(reading_deletes_nothing),
        DESK_TEST_IN_VHOST(a_length_limit_is_taken_off),
        DESK_TEST_IN_VHOST(a_full_dlq_loses_what_the_broker_dead_letters),
        DESK_TEST_IN_VHOST(a_retry_that_a_full_main_queue_refuses_is_held),
        DESK_TEST_IN_VHOST(a_dead_letter_whose_dlq_is_missing_is_held),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
