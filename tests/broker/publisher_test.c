/* rmqr_publisher: each message ends exactly once, and costs the others nothing. */
#include "harness/allocations.h"
#include "harness/publisher_rig.h"
#include "harness/users.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static rmqr_error error;

static rmqr_status publish(publisher_rig *rig, const char *exchange, const char *key,
                           const amqp_basic_properties_t *properties, unsigned flags) {
    return rmqr_publish(rig->publisher, exchange, key, properties, amqp_cstring_bytes("0"), flags,
                        &error);
}

static void a_message_is_persistent_and_has_an_id_unless_it_says_otherwise(void **state) {
    publisher_rig *rig = *state;
    publisher_start(rig);
    assert_int_equal(publish(rig, "", rig->queue.text, NULL, 0), RMQR_OK);
    received *plain = client_try_get(rig->client, rig->queue.text);
    assert_int_equal(plain->properties.delivery_mode, AMQP_DELIVERY_PERSISTENT);
    assert_int_equal(plain->properties.message_id.len, 32);
    assert_int_equal(plain->headers.num_entries, 0);
    received_free(plain);

    const amqp_basic_properties_t own = {._flags = AMQP_BASIC_DELIVERY_MODE_FLAG |
                                                   AMQP_BASIC_MESSAGE_ID_FLAG |
                                                   AMQP_BASIC_HEADERS_FLAG,
                                         .delivery_mode = AMQP_DELIVERY_NONPERSISTENT,
                                         .message_id = amqp_cstring_bytes("order-7"),
                                         .headers = TABLE(entry_int("size", 3))};
    assert_int_equal(publish(rig, "", rig->queue.text, &own, 0), RMQR_OK);
    received *second = client_try_get(rig->client, rig->queue.text);
    assert_int_equal(second->properties.delivery_mode, AMQP_DELIVERY_NONPERSISTENT);
    assert_true(bytes_are(second->properties.message_id, "order-7"));
    assert_int_equal(table_int(second->headers, "size"), 3);
    received_free(second);
}

static void each_end_has_its_status_and_names_the_cause(void **state) {
    publisher_rig *rig = *state;
    const test_name missing = unique_name("missing");
    publisher_start(rig);
    assert_int_equal(publish(rig, "", missing.text, NULL, 0), RMQR_E_UNROUTABLE);
    assert_contains(error.text, missing.text);
    assert_int_equal(publish(rig, "", missing.text, NULL, RMQR_PUBLISH_ALLOW_UNROUTABLE), RMQR_OK);
    assert_int_equal(publish(rig, missing.text, "", NULL, 0), RMQR_E_REFUSED);
    assert_contains(error.text, "no exchange");

    client_declare_exchange(rig->client, missing.text, "fanout");
    client_declare(rig->client, missing.text, QUEUE_CLASSIC,
                   TABLE(entry_int("x-max-length", 1), entry_text("x-overflow", "reject-publish")));
    client_bind(rig->client, missing.text, missing.text, "");
    assert_int_equal(publish(rig, missing.text, "", NULL, 0), RMQR_OK);
    assert_int_equal(publish(rig, missing.text, "", NULL, 0), RMQR_E_REFUSED);
    assert_contains(error.text, "full");
    client_delete(rig->client, missing.text);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_CONNECTION_LOST), 0);
}

static void what_no_broker_would_take_is_not_sent(void **state) {
    publisher_rig *rig = *state;
    publisher_start(rig);
    const char *queue = rig->queue.text;
    assert_int_equal(publish(rig, "", format_name("%0256d", 0).text, NULL, 0), RMQR_E_INVALID);
    assert_int_equal(publish(rig, "", queue, NULL, 64), RMQR_E_INVALID);
    const amqp_basic_properties_t expiring = {._flags = AMQP_BASIC_EXPIRATION_FLAG,
                                              .expiration = amqp_cstring_bytes("5s")};
    assert_int_equal(publish(rig, "", queue, &expiring, 0), RMQR_E_INVALID);
    assert_contains(error.text, "expiration");
    const amqp_basic_properties_t copied = {._flags = AMQP_BASIC_HEADERS_FLAG,
                                            .headers = TABLE(entry_text("CC", "other"))};
    assert_int_equal(publish(rig, "", queue, &copied, 0), RMQR_E_INVALID);
    const amqp_bytes_t huge = {(size_t)1 << 30, &error};
    assert_int_equal(rmqr_publish(rig->publisher, "", queue, NULL, huge, 0, NULL), RMQR_E_INVALID);
    assert_int_equal(
        rmqr_publish_async(rig->publisher, "", queue, NULL, amqp_empty_bytes, 0, NULL, NULL, NULL),
        RMQR_E_INVALID);
    assert_int_equal(publisher_close(rig, -1), 0);
    assert_int_equal(client_depth(rig->client, queue), 0);
}

static void more_than_it_can_hold_arrive_once_and_in_order(void **state) {
    enum { COUNT = 20000 };
    publisher_rig *rig = *state;
    publisher_start(rig);
    publisher_send(rig, 0, COUNT);
    assert_int_equal(rmqr_publisher_flush(rig->publisher, -1), 0);
    publisher_expect(0, COUNT, RMQR_OK);
    assert_int_equal(publisher_drain(rig, COUNT), 0);
}

enum { GOOD = 1000, BAD_EVERY = 50, BAD = GOOD / BAD_EVERY };

/* The bad ones have the marks from GOOD on, and the same body as a good one. */
static void check_among_good_ones(publisher_rig *rig, const char *exchange,
                                  const amqp_basic_properties_t *properties, rmqr_status status,
                                  const char *cause) {
    publisher_start(rig);
    for (int bad = 0; bad < BAD; bad++) {
        publisher_send(rig, bad * BAD_EVERY, BAD_EVERY);
        assert_int_equal(rmqr_publish_async(rig->publisher, exchange, rig->queue.text, properties,
                                            amqp_cstring_bytes("0"), 0, publisher_record,
                                            publisher_mark(GOOD + bad), NULL),
                         RMQR_OK);
    }
    assert_int_equal(publisher_close(rig, -1), 0);
    publisher_expect(0, GOOD, RMQR_OK);
    publisher_expect(GOOD, BAD, status);
    assert_contains(publisher_last_failure().text, cause);
    assert_int_equal(publisher_drain(rig, GOOD), 0);
}

static void a_missing_exchange_fails_alone(void **state) {
    check_among_good_ones(*state, unique_name("missing").text, NULL, RMQR_E_REFUSED, "NOT_FOUND");
}

static void a_forbidden_exchange_fails_alone(void **state) {
    publisher_use_url(*state, user_grant_write(unique_name("user").text, "^amq\\.default$").text);
    check_among_good_ones(*state, "amq.direct", NULL, RMQR_E_REFUSED, "ACCESS_REFUSED");
}

static void another_users_id_fails_alone(void **state) {
    publisher_use_url(*state, user_grant_write(unique_name("user").text, ".*").text);
    const amqp_basic_properties_t forged = {._flags = AMQP_BASIC_USER_ID_FLAG,
                                            .user_id = amqp_cstring_bytes("somebody")};
    check_among_good_ones(*state, "", &forged, RMQR_E_REFUSED, "user_id");
}

static void an_unroutable_message_fails_alone(void **state) {
    check_among_good_ones(*state, "amq.direct", NULL, RMQR_E_UNROUTABLE, "amq.direct");
}

/* Nothing warns of this one, so the good ones that were before it may come twice. */
static void an_exchange_that_is_deleted_fails_only_its_own_messages(void **state) {
    publisher_rig *rig = *state;
    const test_name exchange = unique_name("deleted");
    client_declare_exchange(rig->client, exchange.text, "direct");
    publisher_start(rig);
    assert_int_equal(publish(rig, exchange.text, "", NULL, 0), RMQR_E_UNROUTABLE);
    assert_non_null(amqp_exchange_delete(rig->client->connection, CLIENT_CHANNEL,
                                         amqp_cstring_bytes(exchange.text), false));
    publisher_send(rig, 0, GOOD / 2);
    assert_int_equal(rmqr_publish_async(rig->publisher, exchange.text, "", NULL, amqp_empty_bytes,
                                        0, publisher_record, publisher_mark(GOOD), NULL),
                     RMQR_OK);
    publisher_send(rig, GOOD / 2, GOOD / 2);
    assert_int_equal(publisher_close(rig, -1), 0);
    publisher_expect(0, GOOD, RMQR_OK);
    publisher_expect(GOOD, 1, RMQR_E_REFUSED);
    assert_in_range(publisher_drain(rig, GOOD), 0, GOOD / 2);
}

static void check_twins(publisher_rig *rig, const char *message_id) {
    const test_name exchange = unique_name("by-header");
    client_declare_exchange(rig->client, exchange.text, "headers");
    assert_non_null(amqp_queue_bind(
        rig->client->connection, CLIENT_CHANNEL, amqp_cstring_bytes(rig->queue.text),
        amqp_cstring_bytes(exchange.text), amqp_empty_bytes, TABLE(entry_int("odd", 1))));
    publisher_start(rig);
    for (int number = 0; number < GOOD; number++) {
        const amqp_basic_properties_t properties = {._flags = AMQP_BASIC_HEADERS_FLAG |
                                                              AMQP_BASIC_MESSAGE_ID_FLAG,
                                                    .message_id = amqp_cstring_bytes(message_id),
                                                    .headers = TABLE(entry_int("odd", number % 2))};
        assert_int_equal(rmqr_publish_async(rig->publisher, exchange.text, "", &properties,
                                            amqp_empty_bytes, 0, publisher_record,
                                            publisher_mark(number), NULL),
                         RMQR_OK);
    }
    assert_int_equal(publisher_close(rig, -1), 0);
    for (int number = 0; number < GOOD; number++)
        publisher_expect(number, 1, number % 2 ? RMQR_OK : RMQR_E_UNROUTABLE);
}

static void a_return_is_not_taken_for_a_twin_that_was_routed(void **state) {
    check_twins(*state, "");
}

static void twins_that_share_an_id_are_told_apart_by_their_headers(void **state) {
    check_twins(*state, "order-7");
}

enum { THREADS = 32, EACH = 100 };
static atomic_int next_thread;

/* Half of the threads wait for each message. The others are called back, and flush. */
static void *publish_share(void *argument) {
    publisher_rig *rig = argument;
    const int thread = next_thread++;
    for (int number = thread * EACH; number < (thread + 1) * EACH; number++) {
        rmqr_error result = {RMQR_OK, ""};
        if (thread % 2) {
            result.status = rmqr_publish(rig->publisher, "", rig->queue.text, NULL,
                                         amqp_cstring_bytes("waited"), 0, &result);
            publisher_record(&result, publisher_mark(number));
        } else if (publisher_try(rig, number, 0) == RMQR_OK && number % 10 == 0) {
            rmqr_publisher_flush(rig->publisher, -1);
        }
    }
    return NULL;
}

static void many_threads_share_a_publisher_that_is_often_full(void **state) {
    publisher_rig *rig = *state;
    rmqr_options_set_memory_budget_bytes(rig->options, 1 << 16);
    publisher_start(rig);
    pthread_t threads[THREADS];
    next_thread = 0;
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, publish_share, rig), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(publisher_close(rig, -1), 0);
    publisher_expect(0, THREADS * EACH, RMQR_OK);
    assert_int_equal(client_depth(rig->client, rig->queue.text), THREADS * EACH);
}

static void a_lost_confirm_repeats_the_message_with_its_id_and_in_order(void **state) {
    enum { COUNT = 3000 };
    publisher_rig *rig = *state;
    publisher_use_proxy(rig);
    publisher_start(rig);
    publisher_send(rig, 0, 1);
    assert_int_equal(rmqr_publisher_flush(rig->publisher, -1), 0);
    proxy_stall_at_confirm(rig->proxy);
    publisher_send(rig, 1, COUNT - 1);
    WAIT_UNTIL(client_depth(rig->client, rig->queue.text) > 2048, PATIENCE_MS);
    assert_int_equal(rmqr_publisher_flush(rig->publisher, 0), COUNT - 1);
    proxy_cut(rig->proxy);
    proxy_resume(rig->proxy);
    assert_int_equal(publisher_close(rig, -1), 0);
    publisher_expect(0, COUNT, RMQR_OK);
    assert_int_equal(publisher_drain(rig, COUNT), 2048);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_RECONNECTED), 1);
}

static void a_message_that_arrived_is_not_called_unroutable_when_its_resend_is(void **state) {
    publisher_rig *rig = *state;
    publisher_use_proxy(rig);
    publisher_start(rig);
    proxy_stall_at_confirm(rig->proxy);
    publisher_send(rig, 0, 1);
    received_free(client_get(rig->client, rig->queue.text, PATIENCE_MS));
    client_delete(rig->client, rig->queue.text);
    proxy_cut(rig->proxy);
    proxy_resume(rig->proxy);
    assert_int_equal(rmqr_publisher_flush(rig->publisher, -1), 0);
    publisher_expect(0, 1, RMQR_E_UNCONFIRMED);
    assert_contains(publisher_last_failure().text, "the queue does not exist");
}

static void go_down(publisher_rig *rig) {
    proxy_refuse(rig->proxy);
    proxy_cut(rig->proxy);
    journal_await_event(rig->journal, RMQR_EVENT_CONNECTION_LOST, 1);
}

static void in_an_outage_it_fills_up_and_then_goes_on(void **state) {
    publisher_rig *rig = *state;
    publisher_use_proxy(rig);
    rmqr_options_set_memory_budget_bytes(rig->options, 1 << 20);
    publisher_start(rig);
    go_down(rig);
    int held = 0;
    while (publisher_try(rig, held, RMQR_PUBLISH_FAIL_IF_FULL) == RMQR_OK)
        held++;
    assert_in_range(held, 500, 2000);
    assert_int_equal(publish(rig, "", rig->queue.text, NULL, RMQR_PUBLISH_FAIL_IF_FULL),
                     RMQR_E_FULL);
    assert_int_equal(rmqr_publisher_flush(rig->publisher, 20), held);
    proxy_resume(rig->proxy);
    publisher_send(rig, held, 100);
    assert_int_equal(publisher_close(rig, -1), 0);
    publisher_expect(0, held + 100, RMQR_OK);
    assert_int_equal(publisher_drain(rig, held + 100), 0);
}

/* The publishing thread is stuck in a login meanwhile. */
static void a_message_ends_at_its_timeout_and_is_not_sent_later(void **state) {
    publisher_rig *rig = *state;
    publisher_use_proxy(rig);
    rmqr_options_set_publish_timeout_ms(rig->options, 300);
    publisher_start(rig);
    proxy_stall(rig->proxy);
    proxy_cut(rig->proxy);
    WAIT_UNTIL(proxy_accepted(rig->proxy) == 2, PATIENCE_MS);
    publisher_send(rig, 0, 10);
    assert_int_equal(publish(rig, "", rig->queue.text, NULL, 0), RMQR_E_UNCONFIRMED);
    assert_contains(error.text, "300 ms");
    assert_int_equal(rmqr_publisher_flush(rig->publisher, PATIENCE_MS), 0);
    proxy_resume(rig->proxy);
    journal_await_event(rig->journal, RMQR_EVENT_RECONNECTED, 1);
    assert_int_equal(publisher_close(rig, -1), 0);
    publisher_expect(0, 10, RMQR_E_UNCONFIRMED);
    assert_int_equal(client_depth(rig->client, rig->queue.text), 0);
}

static void a_confirm_after_the_timeout_is_not_told(void **state) {
    publisher_rig *rig = *state;
    publisher_use_proxy(rig);
    rmqr_options_set_publish_timeout_ms(rig->options, 2000);
    publisher_start(rig);
    proxy_stall_at_confirm(rig->proxy);
    publisher_send(rig, 0, 1);
    assert_int_equal(rmqr_publisher_flush(rig->publisher, PATIENCE_MS), 0);
    proxy_resume(rig->proxy);
    assert_int_equal(publisher_close(rig, -1), 0);
    publisher_expect(0, 1, RMQR_E_UNCONFIRMED);
}

static void a_close_reports_what_is_left(void **state) {
    publisher_rig *rig = *state;
    publisher_use_proxy(rig);
    publisher_start(rig);
    publisher_send(rig, 0, 5);
    assert_int_equal(rmqr_publisher_flush(rig->publisher, -1), 0);
    proxy_stall(rig->proxy);
    publisher_send(rig, 5, 3000);
    assert_int_equal(publisher_close(rig, 50), 3000);
    publisher_expect(0, 5, RMQR_OK);
    publisher_expect(5, 3000, RMQR_E_UNCONFIRMED);
}

static void it_can_start_before_the_broker(void **state) {
    publisher_rig *rig = *state;
    publisher_use_proxy(rig);
    proxy_refuse(rig->proxy);
    assert_null(rmqr_publisher_new(rig->options, &error));
    assert_int_equal(error.status, RMQR_E_CONNECTION);
    rmqr_options_set_wait_for_broker(rig->options, true);
    publisher_start(rig);
    publisher_send(rig, 0, 10);
    proxy_resume(rig->proxy);
    assert_int_equal(publisher_close(rig, -1), 0);
    assert_int_equal(publisher_drain(rig, 10), 0);
}

static publisher_rig *chain;
enum { LINKS = 50 };

static void publish_next(const rmqr_error *result, void *context) {
    publisher_record(result, context);
    const int next = publisher_results();
    rmqr_publisher_flush(chain->publisher, -1);
    if (next < LINKS &&
        rmqr_publish_async(chain->publisher, "", chain->queue.text, NULL, amqp_empty_bytes, 0,
                           publish_next, publisher_mark(next), NULL))
        abort();
}

static void a_close_waits_for_what_callbacks_publish(void **state) {
    chain = *state;
    publisher_start(chain);
    assert_int_equal(rmqr_publish_async(chain->publisher, "", chain->queue.text, NULL,
                                        amqp_empty_bytes, 0, publish_next, publisher_mark(0), NULL),
                     RMQR_OK);
    assert_int_equal(publisher_close(chain, -1), 0);
    publisher_expect(0, LINKS, RMQR_OK);
}

static void outsleep_heartbeats(const rmqr_error *result, void *context) {
    sleep_ms(SILENCE_MS);
    publisher_record(result, context);
}

static void heartbeats_go_on_while_it_is_idle_and_a_callback_blocks(void **state) {
    publisher_rig *rig = *state;
    publisher_use_url(rig, broker_tls_url());
    rmqr_options_set_ca_file(rig->options, broker_tls_file("ca.pem").text);
    rmqr_options_set_heartbeat_s(rig->options, HEARTBEAT_S);
    publisher_start(rig);
    assert_int_equal(rmqr_publish_async(rig->publisher, "", rig->queue.text, NULL, amqp_empty_bytes,
                                        0, outsleep_heartbeats, publisher_mark(0), NULL),
                     RMQR_OK);
    assert_int_equal(rmqr_publisher_flush(rig->publisher, -1), 0);
    assert_int_equal(publish(rig, "", rig->queue.text, NULL, 0), RMQR_OK);
    assert_int_equal(publisher_close(rig, -1), 0);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_CONNECTION_LOST), 0);
}

static void each_allocation_may_fail(void **state) {
    publisher_rig *rig = *state;
    rmqr_options_set_event_callback(rig->options, NULL, NULL);
    const long before = allocations_live();
    int confirmed = 0;
    for (long nth = 1, failed = true; failed; nth++) {
        allocations_fail(nth);
        rig->publisher = rmqr_publisher_new(rig->options, &error);
        const rmqr_status status =
            rig->publisher ? publish(rig, "", rig->queue.text, NULL, 0) : error.status;
        publisher_close(rig, 0);
        failed = allocations_restore();
        assert_true(status == RMQR_OK || (failed && status == RMQR_E_NO_MEMORY));
        assert_int_equal(allocations_live(), before);
        confirmed += status == RMQR_OK;
    }
    assert_int_equal(client_depth(rig->client, rig->queue.text), confirmed);
}

#define CLASSIC(test) PUBLISHER_TEST(test, QUEUE_CLASSIC)
#define QUORUM(test) PUBLISHER_TEST(test, QUEUE_QUORUM)

int main(void) {
    const struct CMUnitTest tests[] = {
        CLASSIC(a_message_is_persistent_and_has_an_id_unless_it_says_otherwise),
        CLASSIC(each_end_has_its_status_and_names_the_cause),
        CLASSIC(what_no_broker_would_take_is_not_sent),
        CLASSIC(more_than_it_can_hold_arrive_once_and_in_order),
        QUORUM(a_missing_exchange_fails_alone),
        CLASSIC(a_forbidden_exchange_fails_alone),
        CLASSIC(another_users_id_fails_alone),
        CLASSIC(an_unroutable_message_fails_alone),
        CLASSIC(an_exchange_that_is_deleted_fails_only_its_own_messages),
        QUORUM(a_return_is_not_taken_for_a_twin_that_was_routed),
        QUORUM(twins_that_share_an_id_are_told_apart_by_their_headers),
        CLASSIC(a_message_that_arrived_is_not_called_unroutable_when_its_resend_is),
        QUORUM(many_threads_share_a_publisher_that_is_often_full),
        CLASSIC(a_lost_confirm_repeats_the_message_with_its_id_and_in_order),
        CLASSIC(in_an_outage_it_fills_up_and_then_goes_on),
        CLASSIC(a_message_ends_at_its_timeout_and_is_not_sent_later),
        CLASSIC(a_confirm_after_the_timeout_is_not_told),
        CLASSIC(a_close_reports_what_is_left),
        CLASSIC(it_can_start_before_the_broker),
        CLASSIC(a_close_waits_for_what_callbacks_publish),
        CLASSIC(heartbeats_go_on_while_it_is_idle_and_a_callback_blocks),
        CLASSIC(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
