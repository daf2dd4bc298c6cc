/* rmqr_consume on a connection that the program goes on using, closing and opening again. */
#include "harness/loop_rig.h"

#include "support/proxy.h"

#include <poll.h>
#include <pthread.h>

enum { OTHER_CHANNEL = 2 };

static void publish(loop_rig *rig, const char *exchange, const char *key, const char *body) {
    assert_int_equal(amqp_basic_publish(rig->connection, CLIENT_CHANNEL,
                                        amqp_cstring_bytes(exchange), amqp_cstring_bytes(key), true,
                                        false, NULL, amqp_cstring_bytes(body)),
                     AMQP_STATUS_OK);
}

static void expect_content(loop_rig *rig, amqp_channel_t channel, const char *body) {
    amqp_message_t message;
    check_reply(amqp_read_message(rig->connection, channel, &message, 0), "read");
    assert_true(bytes_are(message.body, body));
    amqp_destroy_message(&message);
}

static bool look_for(loop_rig *rig, amqp_channel_t channel, const char *queue) {
    return amqp_queue_declare(rig->connection, channel, amqp_cstring_bytes(queue), true, false,
                              false, false, amqp_empty_table);
}

static void answer_close(loop_rig *rig) {
    assert_int_equal(amqp_send_method(rig->connection, CLIENT_CHANNEL, AMQP_CHANNEL_CLOSE_OK_METHOD,
                                      &(amqp_channel_close_ok_t){0}),
                     AMQP_STATUS_OK);
}

static void reopen(loop_rig *rig) {
    assert_non_null(amqp_channel_open(rig->connection, CLIENT_CHANNEL));
}

static void await_input(loop_rig *rig) {
    struct pollfd socket = {.fd = amqp_get_sockfd(rig->connection), .events = POLLIN};
    assert_int_equal(poll(&socket, 1, PATIENCE_MS), 1);
}

/* Lets it open its channel for suspects, which it first does after a second. */
static void idle_for_a_while(loop_rig *rig) {
    assert_int_equal(loop_consume(rig, 1300), RMQR_CONSUME_TIMEOUT);
}

static void another_channels_deliveries_stay_the_programs(void **state) {
    enum { COUNT = 30 };
    loop_rig *rig = *state;
    test_client *client = rig->scene->client;
    test_name other = unique_name("other");
    client_declare(client, other.text, QUEUE_CLASSIC, amqp_empty_table);
    loop_start(rig);
    assert_non_null(amqp_channel_open(rig->connection, OTHER_CHANNEL));
    assert_non_null(amqp_basic_consume(rig->connection, OTHER_CHANNEL,
                                       amqp_cstring_bytes(other.text), amqp_empty_bytes, false,
                                       false, false, amqp_empty_table));
    for (int i = 0; i < COUNT; i++) {
        scene_send(rig->scene, "ok");
        client_send(client, other.text, format_name("%d", i).text, amqp_empty_table);
    }
    /* This puts them all in librabbitmq's own queue, from which amqp_read_message can drop some. */
    assert_true(look_for(rig, OTHER_CHANNEL, other.text));
    for (int i = 0; i < COUNT; i++) {
        const amqp_basic_deliver_t *delivery =
            loop_expect_method(rig, OTHER_CHANNEL, AMQP_BASIC_DELIVER_METHOD);
        assert_int_equal(delivery->delivery_tag, i + 1);
        expect_content(rig, OTHER_CHANNEL, format_name("%d", i).text);
    }
    LOOP_UNTIL(rig, loop_calls(rig, "ok") == COUNT);
    loop_finish(rig);
    WAIT_UNTIL(client_depth(client, other.text) == COUNT, PATIENCE_MS);
    client_delete(client, other.text);
}

static void returns_and_confirms_come_back(void **state) {
    loop_rig *rig = *state;
    loop_start(rig);
    assert_non_null(amqp_confirm_select(rig->connection, CLIENT_CHANNEL));
    publish(rig, "", "nowhere", "returned");
    const amqp_basic_return_t *returned =
        loop_expect_method(rig, CLIENT_CHANNEL, AMQP_BASIC_RETURN_METHOD);
    assert_true(bytes_are(returned->routing_key, "nowhere"));
    expect_content(rig, CLIENT_CHANNEL, "returned");
    const amqp_basic_ack_t *confirm =
        loop_expect_method(rig, CLIENT_CHANNEL, AMQP_BASIC_ACK_METHOD);
    assert_int_equal(confirm->delivery_tag, 1);

    /* With no place for frames, they are dropped, content and all. */
    publish(rig, "", "nowhere", "returned");
    publish(rig, "", rig->scene->queue.text, "ok");
    assert_int_equal(
        rmqr_consume(rig->consumer, rig->connection, CLIENT_CHANNEL, PATIENCE_MS, NULL, NULL),
        RMQR_CONSUME_HANDLED);
    assert_int_equal(loop_calls(rig, NULL), loop_calls(rig, "ok"));
    loop_finish(rig);
}

static void a_cancel_comes_back_and_the_program_can_subscribe_again(void **state) {
    loop_rig *rig = *state;
    test_scene *scene = rig->scene;
    loop_start(rig);
    client_delete(scene->client, scene->queue.text);
    loop_expect_method(rig, CLIENT_CHANNEL, AMQP_BASIC_CANCEL_METHOD);
    journal_await_event(scene->journal, RMQR_EVENT_CONSUMER_LOST, 1);
    client_declare(scene->client, scene->queue.text, QUEUE_CLASSIC, amqp_empty_table);
    loop_subscribe(rig);
    scene_send(scene, "ok");
    LOOP_UNTIL(rig, loop_calls(rig, "ok") == 1);
    client_delete(scene->client, scene->queue.text);
    loop_expect_failure(rig, RMQR_E_NOT_FOUND, "cancelled the consumer");
}

static void a_channel_close_comes_back_and_the_program_can_reopen(void **state) {
    loop_rig *rig = *state;
    loop_start(rig);
    publish(rig, "missing", "", "");
    const amqp_channel_close_t *close =
        loop_expect_method(rig, CLIENT_CHANNEL, AMQP_CHANNEL_CLOSE_METHOD);
    assert_int_equal(close->reply_code, AMQP_NOT_FOUND);
    answer_close(rig);
    reopen(rig);
    loop_subscribe(rig);
    scene_send(rig->scene, "ok");
    LOOP_UNTIL(rig, loop_calls(rig, "ok") == 1);
    publish(rig, "missing", "", "");
    loop_expect_failure(rig, RMQR_E_NOT_FOUND, "no exchange 'missing'");
    assert_int_equal(rmqr_consumer_finish(rig->consumer, rig->connection, NULL), RMQR_E_CONNECTION);
    loop_close(rig, 0);
}

static void a_connection_close_comes_back(void **state) {
    loop_rig *rig = *state;
    loop_start(rig);
    assert_int_equal(amqp_basic_ack(rig->connection, OTHER_CHANNEL, 1, false), AMQP_STATUS_OK);
    const amqp_connection_close_t *close = loop_expect_method(rig, 0, AMQP_CONNECTION_CLOSE_METHOD);
    assert_int_equal(close->reply_code, AMQP_CHANNEL_ERROR);
    amqp_destroy_connection(rig->connection);
    rig->connection = loop_connect(broker_url(), 0, 0);
    assert_int_equal(amqp_basic_ack(rig->connection, OTHER_CHANNEL, 1, false), AMQP_STATUS_OK);
    loop_expect_failure(rig, RMQR_E_CONNECTION, "CHANNEL_ERROR");
}

static void what_the_program_gets_on_the_channel_is_never_acked(void **state) {
    loop_rig *rig = *state;
    test_scene *scene = rig->scene;
    test_name other = unique_name("other");
    client_declare(scene->client, other.text, QUEUE_CLASSIC, amqp_empty_table);
    client_send(scene->client, other.text, "mine", amqp_empty_table);
    loop_start(rig);
    scene_send(scene, "ok");
    LOOP_UNTIL(rig, loop_calls(rig, "ok") == 1);
    amqp_rpc_reply_t got =
        amqp_basic_get(rig->connection, CLIENT_CHANNEL, amqp_cstring_bytes(other.text), false);
    assert_int_equal(got.reply.id, AMQP_BASIC_GET_OK_METHOD);
    expect_content(rig, CLIENT_CHANNEL, "mine");
    for (int i = 0; i < 5; i++)
        scene_send(scene, "ok");
    LOOP_UNTIL(rig, loop_calls(rig, "ok") == 6);
    loop_finish(rig);
    WAIT_UNTIL(client_depth(scene->client, other.text) == 1, PATIENCE_MS);
    client_delete(scene->client, other.text);
}

static int use_the_channel(rmqr_message *message, void *context) {
    (void)message;
    loop_rig *rig = context;
    publish(rig, "", rig->scene->dlq.text, "reply");
    assert_true(look_for(rig, CLIENT_CHANNEL, rig->scene->queue.text));
    return 0;
}

static void a_handler_may_publish_and_make_requests(void **state) {
    enum { COUNT = 100 };
    loop_rig *rig = *state;
    rig->scene->handler = use_the_channel;
    rig->scene->context = rig;
    client_send_numbered(rig->scene->client, rig->scene->queue.text, COUNT);
    loop_start(rig);
    LOOP_UNTIL(rig, loop_calls(rig, NULL) == COUNT);
    loop_finish(rig);
    assert_int_equal(loop_calls(rig, NULL), COUNT);
}

static int keep_or_follow_script(rmqr_message *message, void *kept) {
    if (!bytes_are(rmqr_message_body(message), "kept"))
        return scripted_handler(message, NULL);
    *(rmqr_message **)kept = message;
    return rmqr_message_keep(message) ? 0 : -1;
}

/*
 * Tag 1 becomes safe just as `replace` has given that tag to another message, which can never be
 * safe. So that one must be in the queue at the end.
 */
static void expect_no_old_tag_to_be_acked(loop_rig *rig, void (*lose)(loop_rig *),
                                          void (*replace)(loop_rig *)) {
    test_scene *scene = rig->scene;
    rmqr_message *kept = NULL;
    scene->handler = keep_or_follow_script;
    scene->context = &kept;
    scene_fill_dlq(scene);
    loop_start(rig);
    /* Twice, because the second time may look just like the first. */
    for (int round = 1; round <= 2; round++, kept = NULL) {
        scene_send(scene, "kept");
        LOOP_UNTIL(rig, loop_calls(rig, "kept") == round);
        lose(rig);
        received_free(client_get(scene->client, scene->queue.text, PATIENCE_MS));
        scene_send(scene, "poison");
        rmqr_message_finish(kept, 0);
        replace(rig);
        /* A frame for the program comes first, and hides the delivery that gives the change away.
         */
        publish(rig, "", "nowhere", "returned");
        WAIT_UNTIL(look_for(rig, CLIENT_CHANNEL, scene->queue.text) &&
                       amqp_frames_enqueued(rig->connection),
                   PATIENCE_MS);
        loop_subscribe(rig);
        WAIT_UNTIL(scene_depth(scene) == 0, PATIENCE_MS);
        loop_expect_method(rig, CLIENT_CHANNEL, AMQP_BASIC_RETURN_METHOD);
        expect_content(rig, CLIENT_CHANNEL, "returned");
        LOOP_UNTIL(rig, loop_calls(rig, "poison") == round);
        lose(rig);
        received *victim = client_get(scene->client, scene->queue.text, PATIENCE_MS);
        assert_true(bytes_are(victim->body, "poison"));
        received_free(victim);
        replace(rig);
        loop_subscribe(rig);
    }
}

static void close_channel(loop_rig *rig) {
    check_reply(amqp_channel_close(rig->connection, CLIENT_CHANNEL, AMQP_REPLY_SUCCESS), "close");
}

static void fail_a_request(loop_rig *rig) {
    assert_false(look_for(rig, CLIENT_CHANNEL, "missing"));
    answer_close(rig);
    amqp_maybe_release_buffers(rig->connection);
}

static void drop_connection(loop_rig *rig) {
    amqp_destroy_connection(rig->connection);
    rig->connection = NULL;
}

static void reconnect(loop_rig *rig) { rig->connection = loop_connect(broker_url(), 0, 0); }

static void a_channel_reopened_without_a_word_gets_no_old_ack(void **state) {
    expect_no_old_tag_to_be_acked(*state, close_channel, reopen);
}

static void a_channel_reopened_after_a_refusal_gets_no_old_ack(void **state) {
    expect_no_old_tag_to_be_acked(*state, fail_a_request, reopen);
}

static void a_connection_replaced_without_a_word_gets_no_old_ack(void **state) {
    expect_no_old_tag_to_be_acked(*state, drop_connection, reconnect);
}

/* librabbitmq keeps what arrives during the close, and hands it out on the next channel. */
static void a_delivery_left_over_from_the_closed_channel_is_dropped(void **state) {
    loop_rig *rig = *state;
    test_scene *scene = rig->scene;
    loop_start(rig);
    scene_send(scene, "ok");
    LOOP_UNTIL(rig, loop_calls(rig, "ok") == 1);
    idle_for_a_while(rig);
    scene_send(scene, "ok, but left over");
    await_input(rig);
    close_channel(rig);
    assert_int_equal(rmqr_consumer_finish(rig->consumer, NULL, NULL), RMQR_OK);
    received_free(client_get(scene->client, scene->queue.text, PATIENCE_MS));
    reopen(rig);
    loop_subscribe(rig);
    /* Its channel for suspects is still open, and the next look must not open it again. */
    assert_int_equal(loop_consume(rig, 5300), RMQR_CONSUME_TIMEOUT);
    scene_send(scene, "ok");
    LOOP_UNTIL(rig, loop_calls(rig, "ok") == 2);
    loop_finish(rig);
    assert_int_equal(loop_calls(rig, NULL), 2);
}

/* Its tag is 1, as that of the new channel's first delivery will be. */
static void a_first_delivery_left_over_acks_no_other_message(void **state) {
    loop_rig *rig = *state;
    test_scene *scene = rig->scene;
    rmqr_options_set_crash_quarantine(scene->options, false); /* no reply looks like a delivery */
    loop_start(rig);
    loop_turn(rig);
    scene_send(scene, "ok, but left over");
    await_input(rig);
    close_channel(rig);
    assert_int_equal(rmqr_consumer_finish(rig->consumer, NULL, NULL), RMQR_OK);
    received_free(client_get(scene->client, scene->queue.text, PATIENCE_MS));
    reopen(rig);
    loop_subscribe(rig);
    idle_for_a_while(rig);
    scene_send(scene, "ok");
    LOOP_UNTIL(rig, loop_calls(rig, "ok") == 1);
    loop_finish(rig);
    assert_int_equal(loop_calls(rig, NULL), 1);
}

static void deliveries_that_only_look_left_over_are_each_handled_once(void **state) {
    enum { COUNT = 50 };
    loop_rig *rig = *state;
    test_scene *scene = rig->scene;
    loop_start(rig);
    loop_turn(rig);
    close_channel(rig);
    assert_int_equal(rmqr_consumer_finish(rig->consumer, NULL, NULL), RMQR_OK);
    for (int number = 0; number < COUNT; number++)
        scene_send(scene, format_name("ok %d", number).text);
    reopen(rig);
    loop_subscribe(rig);
    WAIT_UNTIL(look_for(rig, CLIENT_CHANNEL, scene->queue.text) &&
                   amqp_frames_enqueued(rig->connection),
               PATIENCE_MS);
    LOOP_UNTIL(rig, loop_calls(rig, NULL) >= COUNT);
    loop_finish(rig);
    for (int number = 0; number < COUNT; number++)
        assert_int_equal(loop_calls(rig, format_name("ok %d", number).text), 1);
}

/* A message that the program got from the channel rules out acks for several at once. */
static void share_the_channel_and_fill_the_prefetch(loop_rig *rig) {
    test_scene *scene = rig->scene;
    rig->prefetch = 500;
    rmqr_options_set_stop_timeout_ms(scene->options, 4000);
    loop_start(rig);
    scene_send(scene, "poison");
    LOOP_UNTIL(rig, loop_count(rig, RMQR_COUNT_DEAD_POISON) == 1);
    amqp_rpc_reply_t got =
        amqp_basic_get(rig->connection, CLIENT_CHANNEL, amqp_cstring_bytes(scene->dlq.text), true);
    assert_int_equal(got.reply.id, AMQP_BASIC_GET_OK_METHOD);
    expect_content(rig, CLIENT_CHANNEL, "poison");
    for (int i = 0; i < rig->prefetch; i++)
        publish(rig, "", scene->queue.text, "ok");
    assert_true(look_for(rig, CLIENT_CHANNEL, scene->queue.text));
    scene_send(scene, "ok"); /* confirmed, so the others are in the queue too */
    WAIT_UNTIL(scene_depth(scene) <= 2, PATIENCE_MS);
    assert_true(look_for(rig, CLIENT_CHANNEL, scene->queue.text));
}

static void a_finish_that_leaves_acks_unsent_says_so(void **state) {
    loop_rig *rig = *state;
    share_the_channel_and_fill_the_prefetch(rig);
    assert_int_equal(rmqr_consumer_finish(rig->consumer, rig->connection, &rig->error),
                     RMQR_E_TIMEOUT);
    assert_contains(rig->error.text, "acks not yet sent");
}

static void a_finish_on_a_classic_queue_sends_all_its_acks(void **state) {
    loop_rig *rig = *state;
    share_the_channel_and_fill_the_prefetch(rig);
    assert_int_equal(rmqr_consumer_finish(rig->consumer, rig->connection, NULL), RMQR_OK);
    loop_close(rig, rig->prefetch + 1 - loop_calls(rig, "ok"));
}

static void a_crash_strike_after_a_long_silence_is_no_stall(void **state) {
    loop_rig *rig = *state;
    test_scene *scene = rig->scene;
    amqp_connection_state_t peer = plain_connect(NULL);
    scene_send(scene, "ok");
    amqp_rpc_reply_t got =
        amqp_basic_get(peer, CLIENT_CHANNEL, amqp_cstring_bytes(scene->queue.text), false);
    assert_int_equal(got.reply.id, AMQP_BASIC_GET_OK_METHOD);
    loop_start(rig);
    assert_int_equal(loop_consume(rig, 5300), RMQR_CONSUME_TIMEOUT);
    const int64_t returned_ms = now_ms();
    plain_close(peer);
    LOOP_UNTIL(rig, loop_calls(rig, "ok") == 1);
    loop_finish(rig);
    if (journal_events(scene->journal, RMQR_EVENT_STALLED) > 0)
        assert_true(journal_await_event(scene->journal, RMQR_EVENT_STALLED, 1).at_ms >=
                    returned_ms + 5000);
}

static void after_a_lost_connection_the_same_consumer_goes_on(void **state) {
    loop_rig *rig = *state;
    test_scene *scene = rig->scene;
    test_proxy *proxy = proxy_start(broker_node_port(1));
    assert_non_null(proxy);
    scene_fill_dlq(scene);
    rig->connection = loop_connect(broker_url_via(proxy_port(proxy)).text, 0, 0);
    loop_start(rig);
    scene_send(scene, "poison");
    LOOP_UNTIL(rig, loop_count(rig, RMQR_COUNT_REFUSALS) > 0);
    proxy_free(proxy);
    loop_expect_failure(rig, RMQR_E_CONNECTION, "the connection broke");
    assert_int_equal(rmqr_consumer_finish(rig->consumer, rig->connection, NULL), RMQR_OK);
    drop_connection(rig);
    WAIT_UNTIL(client_depth(scene->client, scene->queue.text) == 1, PATIENCE_MS);
    scene_send(scene, "ok");
    reconnect(rig);
    loop_subscribe(rig);
    scene_mend_dlq(scene);
    LOOP_UNTIL(rig, loop_calls(rig, "ok") == 1 && loop_count(rig, RMQR_COUNT_DEAD_POISON) == 1);
    loop_finish(rig);
    assert_int_equal(loop_calls(rig, "poison"), 1);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 1);
    assert_int_equal(loop_count(rig, RMQR_COUNT_SUSPECTED), 0);
}

static void *resume_later(void *proxy) {
    sleep_ms(500);
    proxy_resume(proxy);
    return NULL;
}

static void a_first_delivery_during_the_finish_still_gets_the_consumer_cancelled(void **state) {
    loop_rig *rig = *state;
    test_scene *scene = rig->scene;
    test_proxy *proxy = proxy_start(broker_node_port(1));
    assert_non_null(proxy);
    rig->connection = loop_connect(broker_url_via(proxy_port(proxy)).text, 0, 0);
    loop_start(rig);
    loop_turn(rig);
    proxy_stall_replies(proxy);
    scene_send(scene, "ok");
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, resume_later, proxy), 0);
    assert_int_equal(rmqr_consumer_finish(rig->consumer, rig->connection, NULL), RMQR_OK);
    pthread_join(thread, NULL);
    assert_int_equal(loop_calls(rig, "ok"), 1);
    assert_int_equal(client_consumers(scene->client, scene->queue.text), 0);
    loop_close(rig, 0);
    proxy_free(proxy);
}

static void the_quarantine_needs_a_second_channel(void **state) {
    loop_rig *rig = *state;
    rig->connection = loop_connect(broker_url(), 1, 0);
    loop_start(rig);
    loop_expect_failure(rig, RMQR_E_INVALID, "channel_max");
    rmqr_consumer_free(rig->consumer);
    rmqr_options_set_crash_quarantine(rig->scene->options, false);
    rig->consumer = rmqr_consumer_new(rig->scene->options, NULL);
    assert_non_null(rig->consumer);
    scene_send(rig->scene, "ok");
    LOOP_UNTIL(rig, loop_calls(rig, "ok") == 1);
    idle_for_a_while(rig);
    loop_finish(rig);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        LOOP_TEST(another_channels_deliveries_stay_the_programs),
        LOOP_TEST(returns_and_confirms_come_back),
        LOOP_TEST(a_cancel_comes_back_and_the_program_can_subscribe_again),
        LOOP_TEST(a_channel_close_comes_back_and_the_program_can_reopen),
        LOOP_TEST(a_connection_close_comes_back),
        LOOP_TEST(what_the_program_gets_on_the_channel_is_never_acked),
        LOOP_TEST(a_handler_may_publish_and_make_requests),
        LOOP_TEST_BOTH(a_channel_reopened_without_a_word_gets_no_old_ack),
        LOOP_TEST_BOTH(a_channel_reopened_after_a_refusal_gets_no_old_ack),
        LOOP_TEST(a_connection_replaced_without_a_word_gets_no_old_ack),
        LOOP_TEST(a_delivery_left_over_from_the_closed_channel_is_dropped),
        LOOP_TEST_BOTH(a_first_delivery_left_over_acks_no_other_message),
        LOOP_TEST_BOTH(deliveries_that_only_look_left_over_are_each_handled_once),
        LOOP_TEST_QUORUM(a_finish_that_leaves_acks_unsent_says_so),
        LOOP_TEST(a_finish_on_a_classic_queue_sends_all_its_acks),
        LOOP_TEST(a_crash_strike_after_a_long_silence_is_no_stall),
        LOOP_TEST(after_a_lost_connection_the_same_consumer_goes_on),
        LOOP_TEST(a_first_delivery_during_the_finish_still_gets_the_consumer_cancelled),
        LOOP_TEST(the_quarantine_needs_a_second_channel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
