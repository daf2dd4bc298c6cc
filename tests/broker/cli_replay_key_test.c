/* With no flag, a message gets its producer's routing key back where its queue dead-letters by it.
 */
#include "harness/desk.h"
#include "harness/users.h"

#define DLQ "orders.dlq"

static amqp_table_entry_t route[3];

/* Whatever reaches "orders" expires at once, and is kept only if it has the producer's key. */
static void set_up_site(test_desk *desk) {
    client_declare_exchange(desk->client, "dead", "direct");
    client_declare(
        desk->client, "orders", QUEUE_CLASSIC,
        TABLE(entry_int("x-message-ttl", 0), entry_text("x-dead-letter-exchange", "dead")));
    client_declare(desk->client, "graveyard", QUEUE_CLASSIC, amqp_empty_table);
    client_bind(desk->client, "graveyard", "dead", "order.paid");
    client_declare(desk->client, DLQ, QUEUE_CLASSIC, amqp_empty_table);
    route[0] = entry_text("x-original-queue", "orders");
    route[1] = entry_text("x-original-exchange", "shop");
    route[2] = entry_text("x-original-routing-key", "order.paid");
    client_send(desk->client, DLQ, "order", (amqp_table_t){3, route});
}

static void a_replay_keeps_the_key_by_itself(void **state) {
    test_desk *desk = *state;
    set_up_site(desk);
    desk_run(desk, ARGS("replay", DLQ, "--dry-run"), 0);
    test_name exchange = format_name("exchanges/%s/orders.return", desk->vhost.text);
    assert_null(api_call("GET", exchange.text, NULL));
    desk_run(desk, ARGS("replay", DLQ), 0);
    assert_string_equal(child_stderr(desk->last), "");
    desk_expect_depth(desk, "graveyard", 1);
}

static void retry_now_keeps_it_whichever_retry_queue_has_the_message(void **state) {
    test_desk *desk = *state;
    set_up_site(desk);
    client_declare(desk->client, "orders.retry.3600000", QUEUE_QUORUM,
                   TABLE(entry_int("x-message-ttl", 3600000),
                         entry_text("x-overflow", "reject-publish"),
                         entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", "orders"),
                         entry_text("x-dead-letter-strategy", "at-least-once")));
    client_send(desk->client, "orders.retry.3600000", "plain", (amqp_table_t){3, route});
    desk_run(desk, ARGS("declare", "orders", "--delays", "1h", "--keep-routing-key"), 0);
    client_publish(desk->client, "orders.retry.keyed.3600000", "order.paid", NULL,
                   amqp_cstring_bytes("keyed"));
    assert_contains(desk_run(desk, ARGS("retry-now", "orders"), 0), "Sent back 2 of 2");
    desk_expect_depth(desk, "graveyard", 2);
}

static void a_user_who_may_not_keep_it_is_warned_and_goes_on(void **state) {
    test_desk *desk = *state;
    set_up_site(desk);
    test_name user = unique_name("operator");
    test_name url = broker_url_as(user.text, USER_PASSWORD, desk->vhost.text);
    api_set_user(user.text, USER_PASSWORD, "");
    /* First it may not make the exchange, and then it may make it but not publish to it. */
    static const char *const may_configure[] = {"^orders([.]dlq.*)?$", "^orders"};
    for (size_t i = 0; i < 2; i++) {
        api_set_permissions(desk->vhost.text, user.text, may_configure[i],
                            "^(amq[.]default|orders)$", ".*");
        command_expect(ARGS("replay", DLQ, "--url", url.text), 0,
                       "dead-letters by the producer's routing key");
        desk_expect_depth(desk, DLQ, 0);
        client_send(desk->client, DLQ, "order", (amqp_table_t){3, route});
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DESK_TEST_IN_VHOST(a_replay_keeps_the_key_by_itself),
        DESK_TEST_IN_VHOST(retry_now_keeps_it_whichever_retry_queue_has_the_message),
        DESK_TEST_IN_VHOST(a_user_who_may_not_keep_it_is_warned_and_goes_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
