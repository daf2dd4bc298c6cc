/* Follow-up messages: sent only on success, confirmed before the ack, and never dropped. */
#include "harness/submitter.h"
#include "support/proxy.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

static test_name first, second; /* the queues that get the follow-ups */

/* Emits to both queues, and then does what the body says. */
static int emit_two(rmqr_message *message, void *context) {
    test_name attempt = format_name("attempt %d", rmqr_message_attempt(message));
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_CORRELATION_ID_FLAG |
                                                    AMQP_BASIC_HEADERS_FLAG,
                                          .correlation_id = amqp_cstring_bytes(attempt.text),
                                          .headers = TABLE(entry_text("note", attempt.text))};
    rmqr_emit(message, "", first.text, &properties, amqp_cstring_bytes(attempt.text));
    rmqr_emit(message, "", second.text, NULL, rmqr_message_body(message));
    memset(attempt.text, 'x', sizeof attempt.text);
    return scripted_handler(message, context);
}

static void prepare(test_scene *scene) {
    first = unique_name("first");
    second = unique_name("second");
    client_declare(scene->client, first.text, QUEUE_CLASSIC, amqp_empty_table);
    scene->handler = emit_two;
    scene_fixed_delay(scene, 1, 50);
}

static void declare_second(test_scene *scene) {
    client_declare(scene->client, second.text, QUEUE_CLASSIC, amqp_empty_table);
}

static void declare_second_full(test_scene *scene) {
    client_declare(scene->client, second.text, QUEUE_CLASSIC,
                   TABLE(entry_int("x-max-length", 1), entry_text("x-overflow", "reject-publish")));
    client_send(scene->client, second.text, "older", amqp_empty_table);
}

static void expect_next(test_scene *scene, const char *queue, const char *body) {
    received *message = client_get(scene->client, queue, PATIENCE_MS);
    assert_string_equal(message->body.bytes, body);
    assert_int_equal(message->properties.delivery_mode, AMQP_DELIVERY_PERSISTENT);
    received_free(message);
}

static void expect_no_more(test_scene *scene) {
    scene_finish(scene);
    assert_int_equal(client_depth(scene->client, first.text), 0);
    assert_int_equal(client_depth(scene->client, second.text), 0);
}

static void only_the_attempt_that_succeeds_emits(void **state) {
    test_scene *scene = *state;
    prepare(scene);
    declare_second(scene);
    rmqr_options_set_immediate_retries(scene->options, 1);
    scene_start(scene);
    scene_send(scene, "poison");
    received_free(scene_dead_letter(scene, "poison", 0));
    scene_send(scene, "fail");
    received_free(scene_dead_letter(scene, "exhausted", 1));
    scene_send(scene, "flaky");

    received *follow_up = client_get(scene->client, first.text, PATIENCE_MS);
    assert_string_equal(follow_up->body.bytes, "attempt 2");
    assert_true(bytes_are(follow_up->properties.correlation_id, "attempt 2"));
    assert_string_equal(received_text(follow_up, "note"), "attempt 2");
    assert_int_equal(follow_up->headers.num_entries, 1);
    received_free(follow_up);
    expect_next(scene, second.text, "flaky");
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_FOLLOW_UPS) == 2, PATIENCE_MS);
    assert_int_equal(scene_count(scene, RMQR_COUNT_SUCCEEDED), 1);
    expect_no_more(scene);
}

static void the_delivery_is_not_acked_while_one_follow_up_is_missing(void **state) {
    test_scene *scene = *state;
    prepare(scene);
    declare_second_full(scene);
    if (scene->way == WAY_WORKER)
        rmqr_options_set_stop_timeout_ms(scene->options, 200);
    rmqr_options_set_settle_timeout_ms(scene->options, 200);
    scene_start(scene);
    scene_send(scene, "ok");
    expect_next(scene, first.text, "attempt 1");
    journal_await_event(scene->journal, RMQR_EVENT_COPY_REFUSED, 1);
    const rmqr_status status = consumer_finish(scene->consumer, NULL);
    scene->consumer = NULL;
    assert_int_equal(status, scene->way == WAY_WORKER ? RMQR_E_TIMEOUT : RMQR_OK);
    expect_next(scene, scene->queue.text, "ok");
}

static void await_refusals(test_scene *scene, const char *cause) {
    scene_start(scene);
    scene_send(scene, "ok");
    const journal_event event = journal_await_event(scene->journal, RMQR_EVENT_COPY_REFUSED, 1);
    assert_contains(event.text.text, second.text);
    assert_contains(event.text.text, cause);
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_REFUSALS) >= 2, PATIENCE_MS);
}

static void expect_each_once(test_scene *scene) {
    expect_next(scene, second.text, "ok");
    expect_next(scene, first.text, "attempt 1");
    expect_no_more(scene);
    assert_int_equal(journal_calls(scene->journal, "ok"), 1);
}

static void an_unroutable_follow_up_is_reported_and_sent_again(void **state) {
    test_scene *scene = *state;
    prepare(scene);
    await_refusals(scene, "does not exist");
    declare_second(scene);
    expect_each_once(scene);
}

static void a_refused_follow_up_is_reported_and_sent_again(void **state) {
    test_scene *scene = *state;
    prepare(scene);
    declare_second_full(scene);
    await_refusals(scene, "full");
    expect_next(scene, second.text, "older");
    expect_each_once(scene);
}

static test_proxy *proxy;

static int stall_and_emit(rmqr_message *message, void *context) {
    if (bytes_are(rmqr_message_body(message), "ok"))
        proxy_stall_at_confirm(proxy);
    return emit_two(message, context);
}

static void a_lost_confirm_repeats_the_follow_ups_and_not_the_handler(void **state) {
    test_scene *scene = *state;
    proxy = proxy_start(broker_node_port(1));
    assert_non_null(proxy);
    scene_reset_options(scene, broker_url_via(proxy_port(proxy)).text);
    prepare(scene);
    declare_second(scene);
    scene->handler = stall_and_emit;
    scene_start(scene);
    /* The very first follow-up goes alone, and the second would wait for its confirm. */
    scene_send(scene, "ok, before");
    expect_next(scene, first.text, "attempt 1");
    expect_next(scene, second.text, "ok, before");
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_FOLLOW_UPS) == 2, PATIENCE_MS);
    scene_send(scene, "ok");
    expect_next(scene, first.text, "attempt 1");
    expect_next(scene, second.text, "ok");
    assert_int_equal(scene_count(scene, RMQR_COUNT_FOLLOW_UPS), 2);
    proxy_cut(proxy);
    proxy_resume(proxy);
    journal_await_event(scene->journal, RMQR_EVENT_CONNECTION_LOST, 1);
    if (scene->way == WAY_WORKER) {
        journal_await_event(scene->journal, RMQR_EVENT_CONSUMING, 2);
        WAIT_UNTIL(client_depth(scene->client, scene->queue.text) == 0, PATIENCE_MS);
    }
    expect_each_once(scene);
    proxy_free(proxy);
}

static int emit_one_too_long(rmqr_message *message, void *context) {
    rmqr_emit(message, "", format_name("%0256d", 0).text, NULL, amqp_empty_bytes);
    return emit_two(message, context);
}

static void a_follow_up_that_cannot_be_sent_fails_the_message(void **state) {
    test_scene *scene = *state;
    prepare(scene);
    declare_second(scene);
    scene->handler = emit_one_too_long;
    scene_start(scene);
    scene_send(scene, "ok");
    received *letter = scene_dead_letter(scene, "exhausted", 1);
    assert_int_equal(table_int(letter->headers, "x-failure-code"), EMSGSIZE);
    assert_contains(received_text(letter, "x-failure-reason"), "255 bytes");
    received_free(letter);
    expect_no_more(scene);
}

/* Those that begin with an "x" go to the second queue. */
static int forward(rmqr_message *message, void *context) {
    (void)context;
    const amqp_bytes_t body = rmqr_message_body(message);
    rmqr_emit(message, "", *(const char *)body.bytes == 'x' ? second.text : first.text, NULL, body);
    return 0;
}

static void follow_ups_keep_their_order(void **state) {
    enum { COUNT = 500 };
    test_scene *scene = *state;
    prepare(scene);
    declare_second(scene);
    scene->handler = forward;
    client_send_numbered(scene->client, scene->queue.text, COUNT);
    scene_start(scene);
    for (int number = 0; number < COUNT; number++)
        expect_next(scene, first.text, format_name("%d", number).text);
    expect_no_more(scene);
}

static void tell_second_queue(const char *action) {
    broker_ctl(ARGS("eval", format_name("sys:%s('%%2F_%s').", action, second.text).text));
}

/* Each silence of the broker's confirms ends the connection. None may be waited out in turn. */
static void follow_ups_that_get_no_answer_hold_up_no_others(void **state) {
    enum { STUCK = 4 };
    test_scene *scene = *state;
    prepare(scene);
    client_declare(scene->client, second.text, QUEUE_QUORUM, amqp_empty_table);
    assert_int_equal(rmqr_queues_declare(scene->options, NULL), RMQR_OK);
    rmqr_options_set_declare(scene->options, false); /* which can outlast this timeout */
    rmqr_options_set_network_timeout_ms(scene->options, 4000);
    scene->handler = forward;
    scene_start(scene);
    tell_second_queue("suspend");
    for (int i = 0; i < STUCK; i++)
        scene_send(scene, "x");
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_REFUSALS) >= STUCK, PATIENCE_MS);
    sleep_ms(1000); /* for them to be sent again */
    scene_send(scene, "ok");
    expect_next(scene, first.text, "ok");
    const int losses = journal_events(scene->journal, RMQR_EVENT_CONNECTION_LOST);
    tell_second_queue("resume");
    assert_true(losses < STUCK);
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_FOLLOW_UPS) == STUCK + 1, PATIENCE_MS);
    scene_finish(scene);
}

static int answer(rmqr_message *message, void *context) {
    (void)context;
    const amqp_bytes_t address = rmqr_message_properties(message)->reply_to;
    rmqr_emit(message, "", format_name("%.*s", (int)address.len, (char *)address.bytes).text, NULL,
              amqp_cstring_bytes("answer"));
    return 0;
}

static void a_direct_reply_is_sent_once(void **state) {
    test_scene *scene = *state;
    scene->handler = answer;
    scene_start(scene);
    amqp_connection_state_t caller = plain_connect(NULL);
    const amqp_basic_properties_t properties = {._flags = AMQP_BASIC_REPLY_TO_FLAG,
                                                .reply_to =
                                                    amqp_cstring_bytes("amq.rabbitmq.reply-to")};
    assert_non_null(amqp_basic_consume(caller, CLIENT_CHANNEL, properties.reply_to,
                                       amqp_empty_bytes, false, true, false, amqp_empty_table));
    assert_int_equal(amqp_basic_publish(caller, CLIENT_CHANNEL, amqp_empty_bytes,
                                        amqp_cstring_bytes(scene->queue.text), false, false,
                                        &properties, amqp_cstring_bytes("question")),
                     AMQP_STATUS_OK);
    amqp_envelope_t reply;
    check_reply(amqp_consume_message(caller, &reply, &(struct timeval){PATIENCE_MS / 1000, 0}, 0),
                "await the reply");
    assert_true(bytes_are(reply.message.body, "answer"));
    amqp_destroy_envelope(&reply);
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_FOLLOW_UPS) == 1, PATIENCE_MS);
    assert_int_equal(scene_count(scene, RMQR_COUNT_REFUSALS), 0);
    plain_close(caller);
    scene_finish(scene);
}

static int emit_large(rmqr_message *message, void *body) {
    rmqr_emit(message, "", first.text, NULL, *(amqp_bytes_t *)body);
    rmqr_emit(message, "", second.text, NULL, amqp_empty_bytes);
    return 0;
}

static void a_large_and_an_empty_follow_up_arrive_whole(void **state) {
    test_scene *scene = *state;
    static char text[6 << 20];
    static amqp_bytes_t body = {sizeof text - 1, text};
    for (size_t i = 0; i < body.len; i++)
        text[i] = (char)('a' + i % 23);
    prepare(scene);
    declare_second(scene);
    scene->handler = emit_large;
    scene->context = &body;
    scene_start(scene);
    scene_send(scene, "ok");
    expect_next(scene, first.text, text);
    expect_next(scene, second.text, "");
    expect_no_more(scene);
}

static rmqr_message *submit_with_follow_ups(rmqr_engine *engine, const char *body) {
    rmqr_message *message = rmqr_message_new(engine, NULL, amqp_cstring_bytes(body),
                                             amqp_empty_bytes, amqp_empty_bytes, NULL);
    assert_non_null(message);
    assert_int_equal(rmqr_submit(engine, message, emit_two(message, NULL), NULL, message, NULL),
                     RMQR_OK);
    return message;
}

static void a_submitted_success_is_safe_once_its_follow_ups_are(void **state) {
    test_scene *scene = *state;
    prepare(scene);
    rmqr_engine *engine = start_engine(scene);
    submit_with_follow_ups(engine, "poison");
    rmqr_message_free(await_safe(engine, RMQR_DEAD));

    submit_with_follow_ups(engine, "ok");
    WAIT_UNTIL(rmqr_engine_count(engine, RMQR_COUNT_REFUSALS) >= 2, PATIENCE_MS);
    assert_null(rmqr_poll(engine, NULL));
    declare_second(scene);
    rmqr_message_free(await_safe(engine, RMQR_DONE));
    assert_int_equal(client_depth(scene->client, first.text), 1);
    assert_int_equal(client_depth(scene->client, second.text), 1);

    /* One that is given up on is freed with the follow-ups that it still had. */
    client_delete(scene->client, second.text);
    rmqr_message_free(submit_with_follow_ups(engine, "ok"));
    WAIT_UNTIL(rmqr_engine_count(engine, RMQR_COUNT_COPIES_IN_FLIGHT) == 0, PATIENCE_MS);
    rmqr_engine_free(engine);
}

#define WITH_A_HANDLER(test) ONE_WAY(test, WAY_WORKER), ONE_WAY(test, WAY_DISPATCH)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_A_HANDLER(only_the_attempt_that_succeeds_emits),
        WITH_A_HANDLER(the_delivery_is_not_acked_while_one_follow_up_is_missing),
        ONE_WAY(an_unroutable_follow_up_is_reported_and_sent_again, WAY_WORKER),
        WITH_A_HANDLER(a_refused_follow_up_is_reported_and_sent_again),
        WITH_A_HANDLER(a_lost_confirm_repeats_the_follow_ups_and_not_the_handler),
        WITH_A_HANDLER(a_follow_up_that_cannot_be_sent_fails_the_message),
        ONE_WAY(follow_ups_keep_their_order, WAY_WORKER),
        ONE_WAY(follow_ups_that_get_no_answer_hold_up_no_others, WAY_WORKER),
        ONE_WAY(a_direct_reply_is_sent_once, WAY_WORKER),
        ONE_WAY(a_large_and_an_empty_follow_up_arrive_whole, WAY_WORKER),
        ONE_WAY(a_submitted_success_is_safe_once_its_follow_ups_are, WAY_SUBMIT),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
