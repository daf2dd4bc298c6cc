/* rmqretry waiting and retry-now. */
#include "harness/desk.h"
#include "support/api.h"

#include <signal.h>
#include <stdlib.h>

#define POLICY " --delays 1h,2h --no-quarantine "
#define WAITING "rmqretry waiting $Q" POLICY
#define RETRY_NOW "rmqretry retry-now $Q" POLICY
enum { HOUR_MS = 3600000 };

static test_name retry_queue(const test_desk *desk, int ttl_ms) {
    return format_name("%s.retry.%d", desk->queue.text, ttl_ms);
}

/* Retries with the bodies and message ids "<first>" on, as a worker writes them. */
static void add_retries(test_desk *desk, int ttl_ms, int delay_ms, int first, int count) {
    test_name queue = retry_queue(desk, ttl_ms);
    test_name delay = format_name("%d", delay_ms);
    int64_t depth = client_depth(desk->client, queue.text);
    amqp_connection_state_t connection = plain_connect(NULL);
    for (int i = first; i < first + count; i++) {
        test_name number = format_name("%d", i);
        amqp_basic_properties_t properties = {
            ._flags =
                AMQP_BASIC_HEADERS_FLAG | AMQP_BASIC_MESSAGE_ID_FLAG | AMQP_BASIC_EXPIRATION_FLAG,
            .headers = TABLE(entry_int("x-retry-count", ttl_ms / HOUR_MS),
                             entry_text("x-retry-counts-by-code", "75=1"),
                             entry_text("x-original-queue", desk->queue.text),
                             entry_text("x-failure-reason", "HTTP 503"),
                             entry_text("x-failed-at", "2020-01-02T03:00:00.000Z")),
            .message_id = amqp_cstring_bytes(number.text),
            .expiration = amqp_cstring_bytes(delay.text)};
        assert_int_equal(amqp_basic_publish(connection, CLIENT_CHANNEL, amqp_empty_bytes,
                                            amqp_cstring_bytes(queue.text), false, false,
                                            &properties, properties.message_id),
                         AMQP_STATUS_OK);
    }
    desk_expect_depth(desk, queue.text, depth + count);
    plain_close(connection);
}

/* A quorum main queue is the kind that would believe a delivery count. */
static int setup(void **state) {
    *state = &(queue_type){QUEUE_QUORUM};
    desk_setup(state);
    test_desk *desk = *state;
    client_delete(desk->client, desk->queue.text);
    desk_script(desk, "rmqretry declare $Q --quorum" POLICY, 0, "");
    return 0;
}

static int teardown(void **state) {
    test_desk *desk = *state;
    client_delete(desk->client, retry_queue(desk, HOUR_MS).text);
    client_delete(desk->client, retry_queue(desk, 2 * HOUR_MS).text);
    return desk_teardown(state);
}

static void waiting_says_where_a_message_is_and_when_it_is_due(void **state) {
    test_desk *desk = *state;
    desk_script(desk, WAITING, 0, "is waiting");
    desk_script(desk, WAITING, 0, "only --api finds");
    add_retries(desk, HOUR_MS, HOUR_MS - 60000, 4710, 2);
    add_retries(desk, 2 * HOUR_MS, 2 * HOUR_MS, 4712, 1);
    desk_script(desk, WAITING "--json | jq -sc 'map([.message_id, .attempt, .due_at[11:16]])'", 0,
                "[[\"4710\",2,\"03:59\"],[\"4711\",2,\"03:59\"],[\"4712\",3,\"05:00\"]]");
    desk_script(desk, WAITING "--message-id 4712 | tail -n +2 | tr -s ' ' | cut -d' ' -f2-", 0,
                "4712 3 2020-01-02T05:00:00Z now HTTP 503\n");
    desk_script(desk, WAITING "--json --limit 1 | wc -l", 0, "1\n");
    desk_script(desk, WAITING "--message-id 1", 0, "no match among the 3 waiting");
    desk_script(desk, "rmqretry waiting $Q --delays 3h --no-quarantine", 1, "match no retry queue");
    desk_script(desk, "rmqretry waiting $Q --delays 1h,3h --no-quarantine", 0, "do not exist");
    desk_script(desk, format_name("rmqretry waiting $Q --api %s --json | wc -l", api_url()).text, 0,
                "3\n");
    desk_script(desk, "rmqretry waiting $Q --delay 1h --retry-queue $DLQ --dlq other", 0,
                "waiting");
    desk_bury(desk, "a", "poison", "bad");
    desk_script(desk, "rmqretry retry-now $Q --delay 1h --retry-queue $DLQ --dlq other", 1,
                "is a retry queue");
}

static void expect_fresh_retries(test_desk *desk, int count) {
    desk_expect_depth(desk, desk->queue.text, count);
    for (int i = 0; i < count; i++) {
        received *retry = client_get(desk->client, desk->queue.text, PATIENCE_MS);
        assert_int_equal(strtol(retry->body.bytes, NULL, 10), i);
        assert_false(retry->redelivered);
        assert_false(retry->properties._flags & AMQP_BASIC_EXPIRATION_FLAG);
        assert_true(!table_find(retry->headers, "x-delivery-count") ||
                    table_int(retry->headers, "x-delivery-count") == 0);
        assert_int_equal(table_int(retry->headers, "x-retry-count"), 1);
        assert_string_equal(received_text(retry, "x-retry-counts-by-code"), "75=1");
        assert_null(table_find(retry->headers, "x-replay-count"));
        assert_null(table_find(retry->headers, "x-original-expiration"));
        received_free(retry);
    }
}

static void retries_that_were_read_fall_due_and_do_not_look_redelivered(void **state) {
    test_desk *desk = *state;
    add_retries(desk, HOUR_MS, 20000, 0, 50);
    desk_script(desk, WAITING "--limit 1 && " WAITING, 0, "HTTP 503");
    expect_fresh_retries(desk, 50);
}

/* Only the head of a queue expires, so a change of order would delay retries. */
static void reading_keeps_the_order(void **state) {
    test_desk *desk = *state;
    add_retries(desk, HOUR_MS, HOUR_MS, 0, 5000);
    desk_script(desk,
                "for limit in 1 5000 20 5000; do " WAITING "--json --limit $limit | jq -r "
                ".message_id | cmp - <(seq 0 $((limit - 1))) || exit; done",
                0, "");
}

/* Where the broker's default limit counts these reads, it sends the retries back. */
static void no_number_of_reads_loses_a_retry(void **state) {
    test_desk *desk = *state;
    add_retries(desk, HOUR_MS, HOUR_MS, 0, 10);
    test_child *reads = desk_start(desk, "for i in {1..23}; do " WAITING ">f || exit; done");
    assert_int_equal(child_wait(reads, 4 * PATIENCE_MS), 0);
    if (client_depth(desk->client, retry_queue(desk, HOUR_MS).text) == 0)
        assert_contains(child_stderr(reads), "sends them back early");
    child_free(reads);
    desk_script(desk, RETRY_NOW, 0, "Sent back");
    expect_fresh_retries(desk, 10);
}

static void retry_now_sends_what_matches_with_its_counts(void **state) {
    test_desk *desk = *state;
    add_retries(desk, HOUR_MS, HOUR_MS, 0, 60);
    add_retries(desk, 2 * HOUR_MS, 2 * HOUR_MS, 60, 2);
    desk_script(desk, RETRY_NOW "--dry-run", 0, "  send    HTTP 503\nWould send back 62 of 62");
    desk_script(desk, RETRY_NOW "--header x-retry-count=1 --rate 500", 0, "Sent back 60 of 62");
    expect_fresh_retries(desk, 60);
    desk_script(desk, RETRY_NOW "--json --limit 1", 0, "{\"retried\":1,");
    desk_expect_depth(desk, retry_queue(desk, 2 * HOUR_MS).text, 1);
    desk_expect_depth(desk, retry_queue(desk, HOUR_MS).text, 0);
}

static void a_killed_retry_now_loses_nothing(void **state) {
    test_desk *desk = *state;
    enum { RETRIES = 1500 };
    test_name queue = retry_queue(desk, HOUR_MS);
    add_retries(desk, HOUR_MS, HOUR_MS, 0, RETRIES);
    for (int round = 0; round < 3; round++) {
        int64_t before = client_depth(desk->client, desk->queue.text);
        test_child *command =
            desk_start(desk, "exec \"$RMQRETRY_CLI\" retry-now $Q --rate 300" POLICY);
        WAIT_UNTIL(client_depth(desk->client, desk->queue.text) > before + round * 20, PATIENCE_MS);
        child_signal(command, SIGKILL);
        command_finish(command, 128 + SIGKILL);
        child_free(command);
        desk_await_scan_end(desk, queue.text);
    }
    desk_script(desk, RETRY_NOW, 0, "Sent back");
    desk_expect_numbers(desk, desk->queue.text, RETRIES);
}

/* A site's own, with one message in it. `key` may be NULL. */
static void add_site_retry(test_desk *desk, const char *name, const char *exchange,
                           const char *key) {
    amqp_table_t arguments =
        TABLE(entry_int("x-message-ttl", HOUR_MS), entry_text("x-dead-letter-exchange", exchange),
              entry_text("x-dead-letter-routing-key", key ? key : ""));
    arguments.num_entries -= !key;
    client_declare(desk->client, name, QUEUE_CLASSIC, arguments);
    client_send(desk->client, name, name, amqp_empty_table);
}

static void add_bound_queue(test_desk *desk, const char *name, const char *exchange,
                            const char *key) {
    client_declare(desk->client, name, QUEUE_CLASSIC, amqp_empty_table);
    client_bind(desk->client, name, exchange, key);
}

static void expect_no_retry_queues(test_desk *desk, const char *queue) {
    desk_run(desk, ARGS("retry-now", queue), 1);
    assert_contains(child_stderr(desk->last), "has no retry queues");
}

static void a_sites_retry_queue_belongs_where_the_broker_routes_it(void **state) {
    test_desk *desk = *state;
    add_bound_queue(desk, "shop", "amq.topic", "order.*");
    add_bound_queue(desk, "mail.eu", "amq.fanout", "");
    assert_non_null(amqp_exchange_bind(
        desk->client->connection, CLIENT_CHANNEL, amqp_cstring_bytes("amq.fanout"),
        amqp_cstring_bytes("amq.topic"), amqp_cstring_bytes("*.due"), amqp_empty_table));
    add_bound_queue(desk, "mail", "amq.direct", "other");
    add_site_retry(desk, "any.retry", "amq.topic", NULL);
    add_site_retry(desk, "both.retry", "amq.topic", "order.due");
    add_site_retry(desk, "fanout.retry", "amq.fanout", "mail");
    add_site_retry(desk, "nowhere.retry", "amq.direct", "mail");
    add_site_retry(desk, "onward.retry", "amq.topic", "invoice.due");
    expect_no_retry_queues(desk, "shop");
    expect_no_retry_queues(desk, "mail");
    const char *listed = desk_run(desk, ARGS("waiting", "mail.eu", "--json"), 0);
    assert_contains(listed, "fanout.retry");
    assert_contains(listed, "onward.retry");
}

static void a_retry_that_would_lose_its_routing_key_stays(void **state) {
    test_desk *desk = *state;
    client_declare_exchange(desk->client, "shop.returns", "topic");
    add_bound_queue(desk, "shop", "shop.returns", "#");
    add_site_retry(desk, "own-key.retry", "shop.returns", NULL);
    add_site_retry(desk, "fixed-key.retry", "shop.returns", "order.again");
    add_site_retry(desk, "by-name.retry", "shop.returns", "shop");
    client_send(desk->client, "fixed-key.retry", "a worker's",
                TABLE(entry_text("x-original-queue", "shop")));
    assert_contains(desk_run(desk, ARGS("waiting", "shop", "--json"), 0), "own-key.retry");
    assert_contains(desk_run(desk, ARGS("retry-now", "shop", "--keep-routing-key"), 1),
                    "Sent back 2 of 4 retries; 2 stuck");
    assert_contains(child_stderr(desk->last), "would change its routing key");
    desk_expect_depth(desk, "own-key.retry", 1);
    desk_expect_depth(desk, "fixed-key.retry", 1);
    desk_expect_depth(desk, "shop", 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)
        TEST(waiting_says_where_a_message_is_and_when_it_is_due),
        TEST(retries_that_were_read_fall_due_and_do_not_look_redelivered),
        TEST(reading_keeps_the_order),
        TEST(no_number_of_reads_loses_a_retry),
        TEST(retry_now_sends_what_matches_with_its_counts),
        TEST(a_killed_retry_now_loses_nothing),
        DESK_TEST_IN_VHOST(a_sites_retry_queue_belongs_where_the_broker_routes_it),
        DESK_TEST_IN_VHOST(a_retry_that_would_lose_its_routing_key_stays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
