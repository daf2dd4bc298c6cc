/*
 * Before RabbitMQ 4.3, a quorum queue overlooks the cancelled consumers of a node that fails, and
 * a scan has such consumers. Their letters must not pass for gone, and the advice must free them.
 */
#include "harness/scene.h"

#define DLQ "orders.dlq"

enum { LETTERS = 2000, LEADER = 1, SCANS_NODE = 2 };

static rmqr_scan *scan_on(int node) {
    rmqr_options *options = rmqr_options_new(broker_node_url(node), "orders");
    rmqr_options_set_network_timeout_ms(options, 5000);
    rmqr_scan *scan = rmqr_scan_new(options);
    rmqr_options_free(options);
    return scan;
}

static void kill_node_at_the_last(const rmqr_letter *letter, rmqr_review *review, void *context) {
    (void)letter;
    int *seen = context;
    review->pass_over = true;
    if (++*seen == LETTERS)
        broker_kill(SCANS_NODE);
}

static void fail_during_a_purge(void) {
    int seen = 0;
    rmqr_scan *scan = scan_on(SCANS_NODE);
    rmqr_scan_set_review_callback(scan, kill_node_at_the_last, &seen);
    assert_int_not_equal(rmqr_scan_delete(scan, DLQ, NULL), RMQR_OK);
    assert_int_equal(seen, LETTERS);
    rmqr_scan_free(scan);
    broker_start(SCANS_NODE);
}

static void expect_advice(void) {
    rmqr_error error;
    rmqr_scan *scan = scan_on(LEADER);
    assert_int_equal(rmqr_scan_look(scan, &error), RMQR_E_BUSY);
    assert_contains(error.text, "restart the node that leads the queue");
    rmqr_scan_free(scan);
}

static void the_advice_brings_every_letter_back(void **state) {
    (void)state;
    test_client *client = client_connect(broker_node_url(LEADER));
    client_declare(client, DLQ, QUEUE_QUORUM, TABLE(entry_int("x-delivery-limit", INT32_MAX)));
    client_send_numbered(client, DLQ, LETTERS);
    client_close(client);

    fail_during_a_purge();
    if (!broker_is_at_least("4.3"))
        expect_advice();

    broker_stop(LEADER);
    broker_start(LEADER);
    client = client_connect(NULL);
    WAIT_UNTIL(client_depth(client, DLQ) == LETTERS, 3 * PATIENCE_MS);
    assert_int_equal(client_consumers(client, DLQ), 0);
    client_close(client);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_advice_brings_every_letter_back)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
