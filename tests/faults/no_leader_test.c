/* A quorum queue with no leader tells a passive declare that it is empty. We must not pass that on.
 */
#include "harness/scene.h"

#include <stdlib.h>
#include <string.h>

#define DLQ_DEPTH "rmqretry_queue_messages{queue=\"orders\",role=\"dlq\",name=\"orders.dlq\"}"

static void declare_dlq_on(int node, const char *name, int members) {
    test_client *client = client_connect(broker_node_url(node));
    client_declare(client, name, QUEUE_QUORUM,
                   TABLE(entry_int("x-quorum-initial-group-size", members)));
    client_send(client, name, "dead", amqp_empty_table);
    client_close(client);
}

static void ignore_queue(const rmqr_queue *queue, void *context) {
    (void)queue;
    (void)context;
}

static bool scrape_has(const rmqr_engine *engine, const char *text) {
    char *page = rmqr_metrics(&engine, 1, NULL);
    assert_non_null(page);
    bool found = strstr(page, text);
    free(page);
    return found;
}

static void expect_unreadable(const char *queue) {
    rmqr_options *options = rmqr_options_new(broker_url(), queue);
    rmqr_options_set_network_timeout_ms(options, 3000);
    rmqr_error error;
    assert_int_not_equal(rmqr_queues_inspect(options, ignore_queue, NULL, &error), RMQR_OK);
    assert_contains(error.text, "could not read queue");
    assert_contains(error.text, "no leader");
    assert_null(rmqr_queues_metrics(options, NULL));
    rmqr_options_free(options);
    command_expect(ARGS("status", queue, "--max-dead", "0"), 1, "could not read");
    test_name dlq = format_name("%s.dlq", queue);
    command_expect(ARGS("list", dlq.text, "--network-timeout", "3s"), 1, "could not read");
    command_expect(ARGS("export", dlq.text, "-", "--network-timeout", "3s"), 1, "could not read");
    command_expect(ARGS("replay", dlq.text, "--network-timeout", "3s"), 1, "could not read");
}

static void a_depth_that_cannot_be_read_is_never_zero(void **state) {
    (void)state;
    test_client *client = client_connect(NULL);
    client_declare(client, "orders", QUEUE_CLASSIC, amqp_empty_table);
    client_declare(client, "refunds", QUEUE_CLASSIC, amqp_empty_table);
    declare_dlq_on(2, "orders.dlq", 3);
    declare_dlq_on(3, "refunds.dlq", 1);
    rmqr_options *options = rmqr_options_new(broker_url(), "orders");
    rmqr_options_set_retries(options, 1);
    assert_int_equal(rmqr_queues_declare(options, NULL), RMQR_OK);
    /* So that no renewal is under way when a node is killed. */
    rmqr_options_set_declare(options, false);
    rmqr_engine *engine = rmqr_engine_new(options, NULL);
    assert_non_null(engine);
    WAIT_UNTIL(scrape_has(engine, DLQ_DEPTH " 1"), PATIENCE_MS);

    /* Only the DLQ whose one member was there is affected. */
    broker_kill(3);
    assert_int_equal(client_depth(client, "refunds.dlq"), 0);
    expect_unreadable("refunds");
    WAIT_UNTIL(scrape_has(engine, DLQ_DEPTH " 1"), PATIENCE_MS);

    broker_kill(2);
    assert_int_equal(client_depth(client, "orders.dlq"), 0);
    expect_unreadable("orders");
    assert_false(scrape_has(engine, DLQ_DEPTH));
    assert_true(scrape_has(engine, "rmqretry_depths_up{queue=\"orders\"} 0"));

    /* None of that asking has delivered the dead letter. */
    broker_start(2);
    WAIT_UNTIL(scrape_has(engine, DLQ_DEPTH " 1"), 2 * PATIENCE_MS);
    rmqr_engine_free(engine);
    received *letter = client_get(client, "orders.dlq", PATIENCE_MS);
    assert_false(letter->redelivered);
    received_free(letter);
    rmqr_options_free(options);
    client_close(client);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_depth_that_cannot_be_read_is_never_zero)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
