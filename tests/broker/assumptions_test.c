/* What the simulator's model broker takes for granted, on a real one and without the library. */
#include "support/broker.h"
#include "support/received.h"
#include "support/test.h"
#include "support/wait.h"

#include <stdlib.h>

static struct fixture {
    queue_type type;
    test_name queue;
    test_client *client, *consumer;
} the;

static int set_up(void **state) {
    the = (struct fixture){*(queue_type *)*state, unique_name("assumed"), client_connect(NULL),
                           client_connect(NULL)};
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    client_close(the.consumer);
    client_delete(the.client, the.queue.text);
    client_close(the.client);
    return 0;
}

static void fill(amqp_table_t arguments, int count) {
    client_declare(the.client, the.queue.text, the.type, arguments);
    client_send_numbered(the.client, the.queue.text, count);
}

static void request(test_client *client, amqp_method_number_t id, void *method) {
    assert_int_equal(amqp_send_method(client->connection, CLIENT_CHANNEL, id, method), 0);
}

/* Skips whatever comes first. */
static void *await(test_client *client, amqp_method_number_t id) {
    for (;;) {
        amqp_frame_t frame = client_next_frame(client);
        if (frame.frame_type == AMQP_FRAME_METHOD && frame.payload.method.id == id)
            return frame.payload.method.decoded;
    }
}

static void consume(test_client *client, const char *tag, uint16_t prefetch) {
    request(client, AMQP_BASIC_QOS_METHOD, &(amqp_basic_qos_t){.prefetch_count = prefetch});
    request(client, AMQP_BASIC_CONSUME_METHOD,
            &(amqp_basic_consume_t){.queue = amqp_cstring_bytes(the.queue.text),
                                    .consumer_tag = amqp_cstring_bytes(tag)});
}

static void cancel(const char *tag) {
    request(the.consumer, AMQP_BASIC_CANCEL_METHOD,
            &(amqp_basic_cancel_t){.consumer_tag = amqp_cstring_bytes(tag)});
    await(the.consumer, AMQP_BASIC_CANCEL_OK_METHOD);
}

static void expect_deliveries(test_client *client, const char *tag, int count) {
    while (count-- > 0) {
        const amqp_basic_deliver_t *delivery = await(client, AMQP_BASIC_DELIVER_METHOD);
        assert_true(bytes_are(delivery->consumer_tag, tag));
    }
}

static void ack(uint64_t tag, bool multiple) {
    request(the.consumer, AMQP_BASIC_ACK_METHOD, &(amqp_basic_ack_t){tag, multiple});
}

static void await_depth(int64_t depth) {
    WAIT_UNTIL(client_depth(the.client, the.queue.text) == depth, PATIENCE_MS);
}

static void expect_next(const char *body, int64_t earlier_deliveries) {
    received *message = client_get(the.client, the.queue.text, PATIENCE_MS);
    assert_string_equal(message->body.bytes, body);
    assert_int_equal(message->redelivered, earlier_deliveries > 0);
    if (the.type == QUEUE_CLASSIC)
        assert_null(table_find(message->headers, "x-delivery-count"));
    else if (earlier_deliveries > 0)
        assert_int_equal(table_int(message->headers, "x-delivery-count"), earlier_deliveries);
    received_free(message);
}

/* With no goodbye, as in a crash. */
static void replace_consumer(void) {
    amqp_destroy_connection(the.consumer->connection);
    free(the.consumer);
    the.consumer = client_connect(NULL);
}

static void what_was_not_acked_returns_at_the_head_in_order(void **state) {
    (void)state;
    fill(amqp_empty_table, 7);
    consume(the.consumer, "first", 6);
    expect_deliveries(the.consumer, "first", 6);
    cancel("first");
    ack(2, true);
    ack(4, false);
    request(the.consumer, AMQP_CHANNEL_FLOW_METHOD, &(amqp_channel_flow_t){true});
    await(the.consumer, AMQP_CHANNEL_FLOW_OK_METHOD);
    replace_consumer();
    await_depth(4);
    expect_next("2", 1);
    expect_next("4", 1);
    expect_next("5", 1);
    expect_next("6", 0);
}

static void each_consumer_has_its_own_prefetch(void **state) {
    (void)state;
    fill(amqp_empty_table, 10);
    consume(the.consumer, "first", 2);
    expect_deliveries(the.consumer, "first", 2);
    consume(the.consumer, "second", 3);
    expect_deliveries(the.consumer, "second", 3);
    await_depth(5);
    ack(1, false);
    expect_deliveries(the.consumer, "first", 1);
    await_depth(4);
}

static void a_second_ack_of_a_tag_closes_the_channel(void **state) {
    (void)state;
    fill(amqp_empty_table, 1);
    consume(the.consumer, "first", 1);
    expect_deliveries(the.consumer, "first", 1);
    ack(1, false);
    ack(1, true);
    const amqp_channel_close_t *close = await(the.consumer, AMQP_CHANNEL_CLOSE_METHOD);
    assert_int_equal(close->reply_code, AMQP_PRECONDITION_FAILED);
}

/* A second consumer, on a connection of its own. */
static test_client *join(uint16_t prefetch) {
    test_client *waiting = client_connect(NULL);
    consume(waiting, "second", prefetch);
    await(waiting, AMQP_BASIC_CONSUME_OK_METHOD);
    return waiting;
}

static void a_single_active_consumer_is_relieved_when_it_cancels(void **state) {
    (void)state;
    fill(TABLE(entry_bool("x-single-active-consumer", true)), 3);
    consume(the.consumer, "first", 1);
    expect_deliveries(the.consumer, "first", 1);
    test_client *waiting = join(5);
    for (uint64_t tag = 1; tag <= 3; tag++) {
        ack(tag, false);
        expect_deliveries(the.consumer, "first", tag < 3);
    }
    cancel("first");
    client_send(the.client, the.queue.text, "later", amqp_empty_table);
    expect_deliveries(waiting, "second", 1);
    client_close(waiting);
}

static void expect_numbers(test_client *client, int first, int last, bool redelivered) {
    for (int number = first; number <= last; number++) {
        const amqp_basic_deliver_t *delivery = await(client, AMQP_BASIC_DELIVER_METHOD);
        assert_int_equal(delivery->redelivered, redelivered);
        assert_int_equal(client_next_frame(client).frame_type, AMQP_FRAME_HEADER);
        assert_true(bytes_are(client_next_frame(client).payload.body_fragment,
                              format_name("%d", number).text));
    }
}

static void the_successor_of_a_dead_single_active_consumer_gets_all_in_order(void **state) {
    (void)state;
    fill(TABLE(entry_bool("x-single-active-consumer", true)), 6);
    consume(the.consumer, "first", 3);
    expect_numbers(the.consumer, 0, 2, false);
    test_client *waiting = join(6);
    replace_consumer();
    expect_numbers(waiting, 0, 2, true);
    expect_numbers(waiting, 3, 5, false);
    client_close(waiting);
}

/* A classic queue of RabbitMQ 3.10 does better, which the model does not count on. */
static void a_cancel_lets_the_next_single_active_consumer_overtake(void **state) {
    (void)state;
    fill(TABLE(entry_bool("x-single-active-consumer", true)), 4);
    consume(the.consumer, "first", 2);
    expect_numbers(the.consumer, 0, 1, false);
    test_client *waiting = join(4);
    cancel("first");
    expect_numbers(waiting, 2, 3, false);
    client_close(waiting);
}

static void die_holding(uint16_t count, int64_t depth) {
    consume(the.consumer, "first", count);
    expect_deliveries(the.consumer, "first", count);
    replace_consumer();
    await_depth(depth);
}

static void only_a_quorum_queue_puts_a_second_return_behind_the_first(void **state) {
    (void)state;
    fill(amqp_empty_table, 5);
    die_holding(4, 5);
    die_holding(2, 5);
    const int head = the.type == QUEUE_QUORUM ? 2 : 0;
    consume(the.consumer, "first", 5);
    expect_numbers(the.consumer, head, head + 1, true);
    expect_numbers(the.consumer, 2 - head, 3 - head, true);
    expect_numbers(the.consumer, 4, 4, false);
}

static void consumers_that_have_room_take_turns(void **state) {
    (void)state;
    fill(amqp_empty_table, 0);
    consume(the.consumer, "first", 10);
    await(the.consumer, AMQP_BASIC_CONSUME_OK_METHOD);
    test_client *other = join(10);
    client_send_numbered(the.client, the.queue.text, 6);
    expect_deliveries(the.consumer, "first", 3);
    expect_deliveries(other, "second", 3);
    client_close(other);
}

static void a_fanout_with_one_full_queue_nacks_and_still_feeds_the_others(void **state) {
    (void)state;
    const test_name full = unique_name("full");
    amqp_connection_state_t connection = the.consumer->connection;
    fill(amqp_empty_table, 0);
    client_declare(the.client, full.text, QUEUE_CLASSIC,
                   TABLE(entry_int("x-max-length", 0), entry_text("x-overflow", "reject-publish")));
    client_declare_exchange(the.client, full.text, "fanout");
    client_bind(the.client, full.text, full.text, "");
    client_bind(the.client, the.queue.text, full.text, "");
    assert_int_equal(amqp_basic_publish(connection, CLIENT_CHANNEL, amqp_cstring_bytes(full.text),
                                        amqp_empty_bytes, true, false, NULL, amqp_empty_bytes),
                     0);
    await(the.consumer, AMQP_BASIC_NACK_METHOD);
    await_depth(1);
    client_delete(the.client, full.text);
    amqp_exchange_delete(connection, CLIENT_CHANNEL, amqp_cstring_bytes(full.text), false);
}

static void a_passive_declare_of_a_missing_queue_closes_the_channel(void **state) {
    (void)state;
    request(the.consumer, AMQP_QUEUE_DECLARE_METHOD,
            &(amqp_queue_declare_t){.queue = amqp_cstring_bytes(the.queue.text), .passive = true});
    const amqp_channel_close_t *close = await(the.consumer, AMQP_CHANNEL_CLOSE_METHOD);
    assert_int_equal(close->reply_code, AMQP_NOT_FOUND);
}

static void deleting_a_missing_queue_succeeds(void **state) {
    (void)state;
    request(the.consumer, AMQP_QUEUE_DELETE_METHOD,
            &(amqp_queue_delete_t){.queue = amqp_cstring_bytes(the.queue.text), .if_empty = true});
    assert_int_equal(client_next_frame(the.consumer).payload.method.id,
                     AMQP_QUEUE_DELETE_OK_METHOD);
}

static void a_message_is_deleted_once_it_passes_the_delivery_limit(void **state) {
    (void)state;
    fill(TABLE(entry_int("x-delivery-limit", 2)), 2);
    for (int i = 0; i < 3; i++) {
        await_depth(2);
        consume(the.consumer, "first", 1);
        expect_deliveries(the.consumer, "first", 1);
        replace_consumer();
        WAIT_UNTIL(client_consumers(the.client, the.queue.text) == 0, PATIENCE_MS);
    }
    expect_next("1", 0);
}

static void each_unroutable_twin_is_returned_before_it_is_acked(void **state) {
    (void)state;
    for (int i = 0; i < 3; i++)
        assert_int_equal(amqp_basic_publish(the.consumer->connection, CLIENT_CHANNEL,
                                            amqp_empty_bytes, amqp_cstring_bytes(the.queue.text),
                                            true, false, NULL, amqp_cstring_bytes("twin")),
                         0);
    for (uint64_t returns = 0, acked = 0; acked < 3;) {
        amqp_frame_t frame = client_next_frame(the.consumer);
        if (frame.frame_type != AMQP_FRAME_METHOD)
            continue;
        returns += frame.payload.method.id == AMQP_BASIC_RETURN_METHOD;
        if (frame.payload.method.id == AMQP_BASIC_ACK_METHOD)
            acked = ((amqp_basic_ack_t *)frame.payload.method.decoded)->delivery_tag;
        assert_true(acked <= returns);
    }
}

static void a_retry_queue_with_no_way_back_confirms_and_loses(void **state) {
    (void)state;
    fill(TABLE(entry_int("x-message-ttl", 1), entry_text("x-dead-letter-exchange", "")), 3);
    await_depth(0);
}

/* A race, so it is tried until it is seen. */
static void a_cancel_takes_back_what_is_on_its_way(void **state) {
    (void)state;
    fill(amqp_empty_table, 0);
    bool taken_back = false;
    for (int64_t end_ms = now_ms() + PATIENCE_MS; !taken_back && now_ms() < end_ms;) {
        consume(the.consumer, "first", 1000);
        await(the.consumer, AMQP_BASIC_CONSUME_OK_METHOD);
        for (int i = 0; i < 20; i++)
            assert_int_equal(amqp_basic_publish(the.consumer->connection, CLIENT_CHANNEL,
                                                amqp_empty_bytes,
                                                amqp_cstring_bytes(the.queue.text), false, false,
                                                NULL, amqp_empty_bytes),
                             0);
        cancel("first");
        for (received *left; (left = client_try_get(the.client, the.queue.text));
             received_free(left))
            taken_back |= left->redelivered;
    }
    assert_true(taken_back);
}

int main(void) {
    static queue_type classic = QUEUE_CLASSIC;
    static queue_type quorum = QUEUE_QUORUM;
#define ON(type, name)                                                                             \
    { #name " (" #type ")", name, set_up, tear_down, &(type) }
    const struct CMUnitTest tests[] = {
        ON(classic, what_was_not_acked_returns_at_the_head_in_order),
        ON(quorum, what_was_not_acked_returns_at_the_head_in_order),
        ON(classic, each_consumer_has_its_own_prefetch),
        ON(quorum, each_consumer_has_its_own_prefetch),
        ON(classic, a_second_ack_of_a_tag_closes_the_channel),
        ON(classic, a_single_active_consumer_is_relieved_when_it_cancels),
        ON(quorum, a_single_active_consumer_is_relieved_when_it_cancels),
        ON(classic, the_successor_of_a_dead_single_active_consumer_gets_all_in_order),
        ON(quorum, the_successor_of_a_dead_single_active_consumer_gets_all_in_order),
        ON(quorum, a_cancel_lets_the_next_single_active_consumer_overtake),
        ON(classic, only_a_quorum_queue_puts_a_second_return_behind_the_first),
        ON(quorum, only_a_quorum_queue_puts_a_second_return_behind_the_first),
        ON(classic, consumers_that_have_room_take_turns),
        ON(quorum, consumers_that_have_room_take_turns),
        ON(classic, a_fanout_with_one_full_queue_nacks_and_still_feeds_the_others),
        ON(classic, a_passive_declare_of_a_missing_queue_closes_the_channel),
        ON(classic, deleting_a_missing_queue_succeeds),
        ON(quorum, a_message_is_deleted_once_it_passes_the_delivery_limit),
        ON(classic, each_unroutable_twin_is_returned_before_it_is_acked),
        ON(classic, a_retry_queue_with_no_way_back_confirms_and_loses),
        ON(quorum, a_cancel_takes_back_what_is_on_its_way),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
