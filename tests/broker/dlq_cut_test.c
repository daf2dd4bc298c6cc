/* A replay whose reading connection is cut with acks on their way. */
#include "harness/dlq_rig.h"
#include "support/proxy.h"

#if __has_include(<rabbitmq-c/tcp_socket.h>)
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp_tcp_socket.h>
#endif

static test_proxy *proxy;

static void fill_with_twins(dlq_rig *rig, int count) {
    for (int i = 0; i < count; i++)
        client_send(rig->client, rig->dlq, "0", TABLE(entry_text("x-original-queue", rig->queue)));
}

/* A replay connects first to publish. Only the connections that read go through the proxy. */
static amqp_connection_state_t connect_readers_by_proxy(const amqp_table_t *properties,
                                                        rmqr_error *error, void *connections) {
    int port = ++*(int *)connections == 1 ? broker_node_port(1) : proxy_port(proxy);
    amqp_connection_state_t connection = amqp_new_connection();
    if (amqp_socket_open(amqp_tcp_socket_new(connection), "127.0.0.1", port) == AMQP_STATUS_OK &&
        amqp_login_with_properties(connection, "/", 0, CLIENT_FRAME_MAX, 30, properties,
                                   AMQP_SASL_METHOD_PLAIN, "guest", "guest")
                .reply_type == AMQP_RESPONSE_NORMAL)
        return connection;
    amqp_destroy_connection(connection);
    *error = (rmqr_error){RMQR_E_CONNECTION, "the test could not connect"};
    return NULL;
}

enum { CUT_LETTERS = 20 };

/* They are all in the first window, so the replay goes on while its acks go nowhere. */
static void swallow_acks(dlq_rig *rig, const rmqr_letter *letter) {
    (void)letter;
    static int64_t cut_at;
    if (rig->count == 1) {
        proxy_stall(proxy);
        /* The replay may be ahead of this callback. */
        cut_at = client_depth(rig->client, rig->queue) + 3;
    }
    if (rig->count == cut_at) {
        proxy_cut(proxy);
        proxy_resume(proxy);
    }
}

static void read_by_proxy(dlq_rig *rig) {
    static int connections;
    connections = 0;
    proxy = proxy_start(broker_node_port(1));
    rmqr_options_free(rig->scene->options);
    rig->scene->options = rmqr_options_new(NULL, rig->queue);
    rmqr_options_set_connect_hook(rig->scene->options, connect_readers_by_proxy, &connections);
}

static void replay_and_lose_acks(dlq_rig *rig) {
    read_by_proxy(rig);
    rmqr_scan_set_rate(dlq_scan(rig), 3);
    rig->on_letter = swallow_acks;
    rmqr_status status = rmqr_scan_replay(rig->scan, &rig->error);
    proxy_free(proxy);
    int left = (int)client_depth(rig->client, rig->dlq);
    assert_true(left > 0);
    dlq_check_refused(rig, status, RMQR_E_CONNECTION, format_name("up to %d of", left).text);
    const rmqr_scan_totals *totals = rmqr_scan_get_totals(rig->scan);
    assert_int_equal(rig->count, CUT_LETTERS);
    assert_int_equal(totals->unknown, left);
    assert_int_equal(totals->done, CUT_LETTERS - left);
}

static void a_letter_whose_ack_is_lost_is_replayed_once_and_reported(void **state) {
    dlq_rig *rig = *state;
    dlq_fill(rig, rig->queue, 0, CUT_LETTERS, 0);
    replay_and_lose_acks(rig);
    int times[CUT_LETTERS] = {0};
    dlq_drain(rig, rig->queue, times, CUT_LETTERS);
    for (int i = 0; i < CUT_LETTERS; i++)
        assert_int_equal(times[i], 1);
}

static void a_lost_ack_costs_no_identical_letter_its_replay(void **state) {
    dlq_rig *rig = *state;
    fill_with_twins(rig, CUT_LETTERS);
    replay_and_lose_acks(rig);
    assert_int_equal(client_depth(rig->client, rig->queue), CUT_LETTERS);
}

enum { MANY = 900, CUT_AT = 600 };

static void cut_for_good(const rmqr_letter *letter, rmqr_review *review, void *reviews) {
    (void)letter;
    (void)review;
    if (++*(int *)reviews == CUT_AT) {
        proxy_refuse(proxy);
        proxy_cut(proxy);
    }
}

static void a_failed_run_counts_only_what_the_broker_confirmed(void **state) {
    dlq_rig *rig = *state;
    dlq_fill(rig, rig->queue, 0, MANY, 0);
    read_by_proxy(rig);
    int reviews = 0;
    rmqr_scan_set_review_callback(dlq_scan(rig), cut_for_good, &reviews);
    assert_int_not_equal(rmqr_scan_replay(rig->scan, &rig->error), RMQR_OK);
    proxy_free(proxy);
    WAIT_UNTIL(client_consumers(rig->client, rig->dlq) == 0 &&
                   client_depth(rig->client, rig->dlq) > MANY - CUT_AT,
               PATIENCE_MS);
    const rmqr_scan_totals *totals = rmqr_scan_get_totals(rig->scan);
    assert_in_range(totals->done, 1, MANY - client_depth(rig->client, rig->dlq));
    assert_true(totals->unknown > 0);
    assert_int_equal(totals->done + totals->unknown, client_depth(rig->client, rig->queue));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_DLQ(a_letter_whose_ack_is_lost_is_replayed_once_and_reported),
        EACH_DLQ(a_lost_ack_costs_no_identical_letter_its_replay),
        EACH_DLQ(a_failed_run_counts_only_what_the_broker_confirmed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
