/*
 * The mends for what the main queue drops or dead-letters. In each test a message is lost, doctor's
 * commands are run as printed, and a message that is sent in the same way is found.
 */
#include "harness/doctor.h"

#define NONE amqp_empty_table
#define DLX(name) entry_text("x-dead-letter-exchange", name)
#define DLX_KEY(key) entry_text("x-dead-letter-routing-key", key)
#define EXPIRING entry_int("x-message-ttl", 0)
#define FLAGS "--delays", "100ms"

static void declare(test_desk *desk, queue_type type, amqp_table_t arguments) {
    client_declare(desk->client, "orders", type, arguments);
    desk_run(desk, ARGS("declare", "orders", FLAGS), 0);
}

typedef void sender(test_desk *desk, const char *body);

static void send_plainly(test_desk *desk, const char *body) {
    client_send(desk->client, "orders", body, NONE);
    desk_expect_depth(desk, "orders", 0);
}

/* If the first message had been kept, it would be ahead of the second. */
static void expect_mend(test_desk *desk, const char *findings, sender *send, const char *keeper) {
    send(desk, "before");
    doctor_expect(desk, "orders", findings);
    doctor_mend(desk, "orders");
    send(desk, "after");
    received *message = client_get(desk->client, keeper, PATIENCE_MS);
    assert_string_equal(message->body.bytes, "after");
    received_free(message);
}

/* ---- Policies that the broker skips ---- */

/* A key for which the broker skips a whole policy on a classic queue. */
static const char *foreign_key(void) {
    return broker_major_version() >= 4 ? "\"max-in-memory-length\": 9"
                                       : "\"queue-leader-locator\": \"client-local\"";
}

static void a_skipped_policy_protects_nothing_and_is_not_copied(void **state) {
    test_desk *desk = *state;
    declare(desk, QUEUE_CLASSIC, NONE);
    api_set_policy(desk->vhost.text, "applied", "^orders$", 0, "{\"message-ttl\": 0}");
    api_set_policy(desk->vhost.text, "skipped", "^orders$", 5,
                   format_name("{\"dead-letter-exchange\": \"\", "
                               "\"dead-letter-routing-key\": \"orders.dlq\", %s}",
                               foreign_key())
                       .text);
    expect_mend(desk, "loss:message-ttl ", send_plainly, "orders.dlq");
}

static void a_skipped_policy_raises_no_alarm(void **state) {
    test_desk *desk = *state;
    declare(desk, QUEUE_CLASSIC, NONE);
    api_set_policy(desk->vhost.text, "skipped", "^orders$", 0,
                   format_name("{\"message-ttl\": 0, %s}", foreign_key()).text);
    client_send(desk->client, "orders", "kept", NONE);
    doctor_expect(desk, "orders", "");
    assert_int_equal(client_depth(desk->client, "orders"), 1);
}

/* ---- No dead-letter exchange ---- */

static void a_ttl_leads_to_a_dlq_that_is_yet_to_be_declared(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, "orders", QUEUE_CLASSIC, TABLE(EXPIRING));
    expect_mend(desk, "loss:message-ttl advice:missing ", send_plainly, "orders.dlq");
}

static void the_mend_without_the_api_works_and_shuts_out_no_policy(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, "orders", QUEUE_CLASSIC, TABLE(EXPIRING));
    desk->last = command_run(ARGS("doctor", "orders", "--json", "--url", desk->url.text, FLAGS), 1);
    doctor_run_commands(desk);
    send_plainly(desk, "ours");
    desk_expect_depth(desk, "orders.dlq", 1);

    client_declare(desk->client, "dead", QUEUE_CLASSIC, NONE);
    api_set_policy(desk->vhost.text, "site", "^orders$", -1,
                   "{\"dead-letter-exchange\": \"\", \"dead-letter-routing-key\": \"dead\"}");
    send_plainly(desk, "theirs");
    desk_expect_depth(desk, "dead", 1);
}

static void overflow(test_desk *desk, const char *body) {
    received_free(client_try_get(desk->client, "orders"));
    client_send(desk->client, "orders", body, NONE);
    client_send(desk->client, "orders", "newer", NONE);
}

/* client_send would fail if the mend made the queue refuse a message. */
static void a_full_queue_goes_on_taking_messages_and_keeps_its_oldest(void **state) {
    test_desk *desk = *state;
    declare(desk, QUEUE_QUORUM,
            TABLE(entry_int("x-max-length", 1), entry_int("x-delivery-limit", INT32_MAX)));
    expect_mend(desk, "loss:drop-head ", overflow, "orders.dlq");
}

static void crash_on(test_desk *desk, const char *body) {
    client_send(desk->client, "orders", body, NONE);
    json_decref(
        api_call("POST", format_name("queues/%s/orders/get", desk->vhost.text).text,
                 "{\"count\": 1, \"ackmode\": \"reject_requeue_true\", \"encoding\": \"auto\"}"));
}

static void a_delivery_limit_leads_to_the_dlq(void **state) {
    test_desk *desk = *state;
    declare(desk, QUEUE_QUORUM, TABLE(entry_int("x-delivery-limit", 0)));
    expect_mend(desk, "loss:no-dead-letter-exchange ", crash_on, "orders.dlq");
}

/* ---- A dead-letter exchange that keeps nothing ---- */

static void a_missing_exchange_is_created(void **state) {
    test_desk *desk = *state;
    declare(desk, QUEUE_CLASSIC, TABLE(EXPIRING, DLX("gone"), DLX_KEY("dead")));
    expect_mend(desk, "loss:dead-letter-exchange-missing ", send_plainly, "orders.dlq");
}

static void a_missing_queue_is_created(void **state) {
    test_desk *desk = *state;
    declare(desk, QUEUE_CLASSIC, TABLE(EXPIRING, DLX(""), DLX_KEY("dead")));
    expect_mend(desk, "loss:dead-letter-routing-key ", send_plainly, "dead");
}

static void send_to_shop(test_desk *desk, const char *body) {
    client_publish(desk->client, "shop", "order.paid", NULL, amqp_cstring_bytes(body));
    desk_expect_depth(desk, "orders", 0);
}

static void a_pattern_of_keys_reaches_the_dlq_by(test_desk *desk, const char *type) {
    client_declare_exchange(desk->client, "shop", "topic");
    client_declare_exchange(desk->client, "dlx", type);
    declare(desk, QUEUE_CLASSIC, TABLE(EXPIRING, DLX("dlx")));
    client_bind(desk->client, "orders", "shop", "order.*");
    client_bind(desk->client, "orders.dlq", "dlx", "orders");
    expect_mend(desk, "loss:dead-letter-routing-key ", send_to_shop, "orders.dlq");
}

static void a_pattern_of_keys_passes_a_topic_exchange(void **state) {
    a_pattern_of_keys_reaches_the_dlq_by(*state, "topic");
}

static void a_pattern_of_keys_passes_a_direct_exchange(void **state) {
    a_pattern_of_keys_reaches_the_dlq_by(*state, "direct");
}

/* ---- Cycles, through queues whose names say nothing ---- */

static void declare_way_round(test_desk *desk) {
    client_declare_exchange(desk->client, "later", "direct");
    client_declare(desk->client, "wait", QUEUE_CLASSIC,
                   TABLE(EXPIRING, DLX(""), DLX_KEY("linger")));
    client_declare(desk->client, "linger", QUEUE_CLASSIC, NONE);
    api_set_policy(desk->vhost.text, "back", "^linger$", 0,
                   "{\"message-ttl\": 0, \"dead-letter-exchange\": \"\", "
                   "\"dead-letter-routing-key\": \"orders\"}");
    client_bind(desk->client, "wait", "later", "again");
}

static void a_cycle_by_arguments_gets_a_way_out(void **state) {
    test_desk *desk = *state;
    declare(desk, QUEUE_CLASSIC, TABLE(EXPIRING, DLX("later"), DLX_KEY("again")));
    declare_way_round(desk);
    expect_mend(desk, "loss:dead-letter-cycle ", send_plainly, "orders.dlq");
}

static void a_cycle_by_policy_is_cut(void **state) {
    test_desk *desk = *state;
    declare(desk, QUEUE_CLASSIC, TABLE(EXPIRING));
    declare_way_round(desk);
    api_set_policy(desk->vhost.text, "loop", "^orders$", 0,
                   "{\"dead-letter-exchange\": \"later\", \"dead-letter-routing-key\": \"again\"}");
    expect_mend(desk, "loss:dead-letter-cycle ", send_plainly, "orders.dlq");
}

/* The site's DLQ is under the same policy, and so dead-letters into itself. */
static void a_catch_all_ttl_is_taken_off_the_sites_own_dlq(void **state) {
    test_desk *desk = *state;
    declare(desk, QUEUE_CLASSIC, NONE);
    client_declare_exchange(desk->client, "dlx", "fanout");
    client_declare(desk->client, "dead", QUEUE_CLASSIC, NONE);
    client_bind(desk->client, "dead", "dlx", "");
    api_set_policy(desk->vhost.text, "all", "^(orders|dead)$", 0,
                   "{\"message-ttl\": 0, \"dead-letter-exchange\": \"dlx\"}");
    expect_mend(desk, "loss:message-ttl ", send_plainly, "dead");
}

static void a_retry_queue_is_bound_to_a_main_queue_that_was_declared_anew(void **state) {
    test_desk *desk = *state;
    desk_run(desk, ARGS("declare", "orders", FLAGS, "--exchange", "copies"), 0);
    client_delete(desk->client, "orders");
    client_declare(desk->client, "orders", QUEUE_CLASSIC, NONE);
    doctor_expect(desk, "orders", "loss:way-back ");
    doctor_mend(desk, "orders");
    client_send_numbered(desk->client, "orders.retry.100", 1);
    desk_expect_depth(desk, "orders", 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DESK_TEST_IN_VHOST(a_skipped_policy_protects_nothing_and_is_not_copied),
        DESK_TEST_IN_VHOST(a_skipped_policy_raises_no_alarm),
        DESK_TEST_IN_VHOST(a_ttl_leads_to_a_dlq_that_is_yet_to_be_declared),
        DESK_TEST_IN_VHOST(the_mend_without_the_api_works_and_shuts_out_no_policy),
        DESK_TEST_IN_VHOST(a_full_queue_goes_on_taking_messages_and_keeps_its_oldest),
        DESK_TEST_IN_VHOST(a_delivery_limit_leads_to_the_dlq),
        DESK_TEST_IN_VHOST(a_missing_exchange_is_created),
        DESK_TEST_IN_VHOST(a_missing_queue_is_created),
        DESK_TEST_IN_VHOST(a_pattern_of_keys_passes_a_topic_exchange),
        DESK_TEST_IN_VHOST(a_pattern_of_keys_passes_a_direct_exchange),
        DESK_TEST_IN_VHOST(a_cycle_by_arguments_gets_a_way_out),
        DESK_TEST_IN_VHOST(a_cycle_by_policy_is_cut),
        DESK_TEST_IN_VHOST(a_catch_all_ttl_is_taken_off_the_sites_own_dlq),
        DESK_TEST_IN_VHOST(a_retry_queue_is_bound_to_a_main_queue_that_was_declared_anew),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
