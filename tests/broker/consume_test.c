/* rmqr_consume: what becomes of a message, and when the call returns. */
#include "harness/loop_rig.h"

#include "core/core.h"
#include "runtime/engine.h"

#include <pthread.h>
#include <stdlib.h>

enum { LONG_MS = 600000 };

static int succeed(rmqr_message *message, void *context) {
    (void)message, (void)context;
    return 0;
}

static void each_outcome_ends_in_its_queue(void **state) {
    loop_rig *rig = *state;
    test_scene *scene = rig->scene;
    scene_fixed_delay(scene, 1, 50);
    loop_start(rig);
    scene_send(scene, "ok");
    scene_send(scene, "poison");
    scene_send(scene, "flaky");
    scene_send(scene, "hopeless");
    LOOP_UNTIL(rig, loop_calls(rig, NULL) == 6);
    loop_finish(rig);
    received_free(scene_dead_letter(scene, "poison", 0));
    received_free(scene_dead_letter(scene, "exhausted", 1));
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 0);
    assert_int_equal(journal_await_call(scene->journal, "flaky", 2).attempt, 2);
    assert_int_equal(loop_count(rig, RMQR_COUNT_SUCCEEDED), 2);
    assert_int_equal(loop_count(rig, RMQR_COUNT_RETRIED), 2);
}

/* With a prefetch of 1, the second message comes only after the ack of the first. */
static void one_waiting_call_acks_a_copy_that_becomes_safe(void **state) {
    loop_rig *rig = *state;
    rig->prefetch = 1;
    scene_fill_dlq(rig->scene);
    loop_start(rig);
    scene_send(rig->scene, "poison");
    scene_send(rig->scene, "ok");
    LOOP_UNTIL(rig, loop_count(rig, RMQR_COUNT_REFUSALS) > 0);
    assert_int_equal(loop_consume(rig, 100), RMQR_CONSUME_TIMEOUT);
    scene_mend_dlq(rig->scene);
    assert_int_equal(loop_consume(rig, -1), RMQR_CONSUME_HANDLED);
    assert_int_equal(loop_calls(rig, "ok"), 1);
    loop_finish(rig);
}

static void a_refused_copy_stays_unacked_and_holds_nobody_up(void **state) {
    loop_rig *rig = *state;
    scene_fill_dlq(rig->scene);
    rmqr_options_set_stop_timeout_ms(rig->scene->options, 1000);
    scene_send(rig->scene, "poison");
    for (int i = 0; i < 2 * rig->prefetch; i++)
        scene_send(rig->scene, "ok");
    loop_start(rig);
    LOOP_UNTIL(rig, loop_calls(rig, "ok") == 2 * rig->prefetch);
    assert_int_equal(rmqr_consumer_finish(rig->consumer, rig->connection, &rig->error),
                     RMQR_E_TIMEOUT);
    assert_contains(rig->error.text, "copies not yet safe");
    loop_close(rig, 1);
    received *left = client_get(rig->scene->client, rig->scene->queue.text, PATIENCE_MS);
    assert_true(bytes_are(left->body, "poison"));
    received_free(left);
}

static void a_timeout_is_never_early_and_zero_still_makes_progress(void **state) {
    loop_rig *rig = *state;
    rig->prefetch = 1;
    loop_start(rig);
    assert_int_equal(loop_consume(rig, 0), RMQR_CONSUME_TIMEOUT);
    int64_t began_ms = now_ms();
    /* Long enough for the first look for suspects, whose replies are not the program's. */
    assert_int_equal(loop_consume(rig, 1300), RMQR_CONSUME_TIMEOUT);
    assert_in_range(now_ms() - began_ms, 1299, PATIENCE_MS);
    scene_send(rig->scene, "poison");
    scene_send(rig->scene, "ok");
    for (int i = 0; i < 2; i++)
        WAIT_UNTIL(loop_consume(rig, 0) == RMQR_CONSUME_HANDLED, PATIENCE_MS);
    assert_int_equal(loop_calls(rig, NULL), 2);
    loop_finish(rig);
}

static int count_and_fail_a_tenth(rmqr_message *message, void *runs) {
    amqp_bytes_t body = rmqr_message_body(message);
    long number = strtol(format_name("%.*s", (int)body.len, (char *)body.bytes).text, NULL, 10);
    ((int *)runs)[number]++;
    return number % 10 ? 0 : TRANSIENT_CODE;
}

/* A quorum queue that is slow to commit acks would answer them after the finish has cancelled. */
static void await_answers_to_acks(loop_rig *rig, int sent) {
    const rmqr_subscription *subscription =
        &rmqr_consumer_engine(rig->consumer)->inbox->subscription;
    const int64_t acked = subscription->deliveries - subscription->held;
    WAIT_UNTIL(scene_depth(rig->scene) == sent - acked - rig->prefetch, PATIENCE_MS);
}

static void finishing_in_mid_flow_repeats_and_redelivers_nothing(void **state) {
    enum { COUNT = 2000 };
    loop_rig *rig = *state;
    test_scene *scene = rig->scene;
    int runs[COUNT] = {0};
    scene->handler = count_and_fail_a_tenth;
    scene->context = runs;
    scene_fixed_delay(scene, 1, LONG_MS);
    rig->prefetch = 100;
    client_send_numbered(scene->client, scene->queue.text, COUNT);
    loop_start(rig);
    LOOP_UNTIL(rig, loop_calls(rig, NULL) == 500);
    if (scene->type == QUEUE_QUORUM)
        await_answers_to_acks(rig, COUNT);
    assert_int_equal(rmqr_consumer_finish(rig->consumer, rig->connection, NULL), RMQR_OK);
    WAIT_UNTIL(client_consumers(scene->client, scene->queue.text) == 0, PATIENCE_MS);
    assert_in_range(loop_calls(rig, NULL), 500, COUNT - 1);
    loop_close(rig, COUNT - loop_calls(rig, NULL));

    /* A new consumer would give a strike to whatever is redelivered. */
    received *next = client_get(scene->client, scene->queue.text, PATIENCE_MS);
    assert_false(next->redelivered);
    client_publish(scene->client, "", scene->queue.text, NULL, next->body);
    received_free(next);
    rmqr_consumer_free(rig->consumer);
    loop_start(rig);
    LOOP_UNTIL(rig, loop_calls(rig, NULL) == COUNT);
    loop_finish(rig);
    for (int i = 0; i < COUNT; i++)
        assert_int_equal(runs[i], 1);
    assert_int_equal(loop_count(rig, RMQR_COUNT_SUSPECTED), 0);
    assert_int_equal(client_depth(scene->client, scene_lane(scene, LONG_MS).text), COUNT / 10);
}

static void finishing_needs_no_delivery_before_it(void **state) {
    loop_rig *rig = *state;
    loop_start(rig);
    assert_int_equal(loop_consume(rig, 0), RMQR_CONSUME_TIMEOUT);
    loop_finish(rig);
}

static int follow_health(rmqr_message *message, void *healthy) {
    (void)message;
    return *(bool *)healthy ? 0 : TRANSIENT_CODE;
}

static void the_breaker_spares_the_backlog_in_an_outage(void **state) {
    enum { COUNT = 60 };
    loop_rig *rig = *state;
    test_scene *scene = rig->scene;
    bool healthy = false;
    scene->handler = follow_health;
    scene->context = &healthy;
    scene_fixed_delay(scene, 1, 500);
    rmqr_options_set_breaker_failures(scene->options, 3);
    rmqr_options_set_breaker_probe_ms(scene->options, 2000);
    client_send_numbered(scene->client, scene->queue.text, COUNT);
    loop_start(rig);
    LOOP_UNTIL(rig, loop_count(rig, RMQR_COUNT_BREAKER_OPEN) == 1);
    LOOP_UNTIL(rig, loop_calls(rig, NULL) == 6);
    assert_in_range(journal_await_call(scene->journal, NULL, 6).at_ms -
                        journal_await_call(scene->journal, NULL, 3).at_ms,
                    199, PATIENCE_MS);
    healthy = true;
    LOOP_UNTIL(rig, loop_count(rig, RMQR_COUNT_SUCCEEDED) == COUNT);
    assert_int_equal(loop_count(rig, RMQR_COUNT_BREAKER_OPEN), 0);
    loop_finish(rig);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 0);
}

static void a_rule_has_its_own_count_and_delay(void **state) {
    loop_rig *rig = *state;
    scene_fixed_delay(rig->scene, 1, LONG_MS);
    rmqr_options_add_rule(rig->scene->options, TRANSIENT_CODE, 3, (int64_t[]){20}, 1);
    loop_start(rig);
    scene_send(rig->scene, "hopeless");
    LOOP_UNTIL(rig, loop_count(rig, RMQR_COUNT_DEAD_EXHAUSTED) == 1);
    assert_int_equal(loop_calls(rig, "hopeless"), 4);
    loop_finish(rig);
}

static int emit_and_follow_script(rmqr_message *message, void *queue) {
    rmqr_emit(message, "", queue, NULL, rmqr_message_body(message));
    return scripted_handler(message, NULL);
}

static void a_follow_up_is_sent_on_success_and_before_the_ack(void **state) {
    loop_rig *rig = *state;
    test_scene *scene = rig->scene;
    test_name out = unique_name("out");
    scene->handler = emit_and_follow_script;
    scene->context = out.text;
    rig->prefetch = 1;
    loop_start(rig);
    scene_send(scene, "ok");
    scene_send(scene, "poison");
    LOOP_UNTIL(rig, loop_count(rig, RMQR_COUNT_REFUSALS) > 0);
    assert_int_equal(loop_consume(rig, 100), RMQR_CONSUME_TIMEOUT);
    client_declare(scene->client, out.text, QUEUE_CLASSIC, amqp_empty_table);
    LOOP_UNTIL(rig, loop_calls(rig, "poison") == 1);
    loop_finish(rig);
    received *follow_up = client_get(scene->client, out.text, PATIENCE_MS);
    assert_true(bytes_are(follow_up->body, "ok"));
    received_free(follow_up);
    assert_int_equal(client_depth(scene->client, out.text), 0);
    assert_int_equal(loop_calls(rig, "ok"), 1);
    client_delete(scene->client, out.text);
}

typedef struct {
    rmqr_message *messages[8];
    int count;
} batch;

static int keep(rmqr_message *message, void *context) {
    batch *kept = context;
    assert_true(rmqr_message_keep(message));
    kept->messages[kept->count++] = message;
    return 0;
}

static void *finish_two(void *context) {
    batch *kept = context;
    sleep_ms(50);
    rmqr_message_finish(kept->messages[1], POISON_CODE);
    rmqr_message_finish(kept->messages[0], 0);
    return NULL;
}

static void kept_messages_are_acked_only_once_finished(void **state) {
    loop_rig *rig = *state;
    batch kept = {0};
    rig->scene->handler = keep;
    rig->scene->context = &kept;
    rmqr_options_set_max_kept(rig->scene->options, 2);
    rmqr_options_set_stop_timeout_ms(rig->scene->options, 1000);
    client_send_numbered(rig->scene->client, rig->scene->queue.text, 3);
    loop_start(rig);
    LOOP_UNTIL(rig, kept.count == 2);
    assert_int_equal(loop_consume(rig, 100), RMQR_CONSUME_TIMEOUT);

    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, finish_two, &kept), 0);
    assert_int_equal(loop_consume(rig, PATIENCE_MS), RMQR_CONSUME_HANDLED);
    pthread_join(thread, NULL);
    LOOP_UNTIL(rig, loop_count(rig, RMQR_COUNT_DEAD_POISON) == 1);
    assert_int_equal(rmqr_consumer_finish(rig->consumer, rig->connection, NULL), RMQR_E_TIMEOUT);
    loop_close(rig, 1);
    rmqr_consumer_free(rig->consumer);
    rig->consumer = NULL;
    rmqr_message_finish(kept.messages[2], 0);
}

/* The broker sends all that the socket will take. What matters is how much is read from it. */
static void an_unlimited_prefetch_stays_within_the_memory_budget(void **state) {
    enum { COUNT = 100, SIZE = 100000, BUDGET = 10 * SIZE, ONE_READ = 400000 };
    loop_rig *rig = *state;
    test_scene *scene = rig->scene;
    batch kept = {0};
    scene->handler = keep;
    scene->context = &kept;
    rmqr_options_set_max_kept(scene->options, 1);
    rmqr_options_set_memory_budget_bytes(scene->options, BUDGET);
    amqp_bytes_t body = {SIZE, must_alloc(SIZE)};
    for (int i = 0; i < COUNT; i++)
        client_publish(scene->client, "", scene->queue.text, NULL, body);
    free(body.bytes);
    rig->prefetch = 0;
    loop_start(rig);
    LOOP_UNTIL(rig, kept.count == 1);
    const rmqr_inbox *inbox = rmqr_consumer_engine(rig->consumer)->inbox;
    LOOP_UNTIL(rig, inbox->bytes + SIZE > BUDGET);
    for (int i = 0; i < 20; i++)
        assert_int_equal(loop_consume(rig, 10), RMQR_CONSUME_TIMEOUT);
    scene->handler = succeed;
    rmqr_message_finish(kept.messages[0], 0);
    while (loop_calls(rig, NULL) < COUNT) {
        assert_in_range(inbox->bytes, 0, BUDGET + ONE_READ);
        assert_int_equal(loop_consume(rig, PATIENCE_MS), RMQR_CONSUME_HANDLED);
    }
    loop_finish(rig);
}

static int work_slowly(rmqr_message *message, void *context) {
    (void)context;
    for (int64_t end_ms = now_ms() + SILENCE_MS; now_ms() < end_ms; sleep_ms(20))
        assert_true(rmqr_keep_alive(message));
    return 0;
}

static void heartbeats_go_on_in_a_slow_handler_and_while_idle(void **state) {
    loop_rig *rig = *state;
    rig->scene->handler = work_slowly;
    loop_start(rig);
    loop_close(rig, 0); /* the start may take longer than a heartbeat */
    scene_send(rig->scene, "slow");
    rig->connection = loop_connect(broker_url(), 0, HEARTBEAT_S);
    loop_subscribe(rig);
    assert_int_equal(loop_consume(rig, PATIENCE_MS), RMQR_CONSUME_HANDLED);
    assert_int_equal(loop_consume(rig, SILENCE_MS), RMQR_CONSUME_TIMEOUT);
    loop_finish(rig);
}

static void it_works_over_tls(void **state) {
    enum { COUNT = 300, SIZE = 300000 };
    loop_rig *rig = *state;
    test_scene *scene = rig->scene;
    scene->handler = succeed;
    client_send_numbered(scene->client, scene->queue.text, COUNT);
    amqp_bytes_t body = {SIZE, must_alloc(SIZE)};
    client_publish(scene->client, "", scene->queue.text, NULL, body);
    free(body.bytes);
    rig->connection = loop_connect(broker_tls_url(), 0, 0);
    loop_start(rig);
    for (int i = 0; i <= COUNT; i++)
        assert_int_equal(loop_consume(rig, PATIENCE_MS), RMQR_CONSUME_HANDLED);
    loop_finish(rig);
}

static void an_exclusive_server_named_queue_gets_its_retries(void **state) {
    loop_rig *rig = *state;
    test_scene *scene = rig->scene;
    client_delete(scene->client, scene->queue.text);
    test_name prefix = scene->queue;
    rig->connection = loop_connect(broker_url(), 0, 0);
    const amqp_queue_declare_ok_t *made =
        amqp_queue_declare(rig->connection, CLIENT_CHANNEL, amqp_empty_bytes, false, false, true,
                           false, amqp_empty_table);
    assert_non_null(made);
    scene->queue = format_name("%.*s", (int)made->queue.len, (char *)made->queue.bytes);
    scene_reset_options(scene, NULL);
    journal_attach(scene->journal, scene->options);
    assert_null(rmqr_consumer_new(scene->options, &rig->error));
    assert_contains(rig->error.text, "server-named");

    scene_fixed_delay(scene, 1, 50);
    rmqr_options_set_lane_prefix(scene->options, prefix.text);
    rmqr_options_set_dlq(scene->options, scene->dlq.text);
    rmqr_options_set_suspect_queue(scene->options, format_name("%s.suspect", prefix.text).text);
    loop_start(rig);
    scene_send(scene, "hopeless");
    LOOP_UNTIL(rig, loop_count(rig, RMQR_COUNT_DEAD_EXHAUSTED) == 1);
    received_free(scene_dead_letter(scene, "exhausted", 1));
    assert_int_equal(rmqr_consumer_finish(rig->consumer, rig->connection, NULL), RMQR_OK);
    assert_non_null(amqp_queue_delete(rig->connection, CLIENT_CHANNEL,
                                      amqp_cstring_bytes(scene->queue.text), false, false));
}

static void what_only_a_worker_can_do_is_refused_by_name(void **state) {
    static const char *const settings[][2] = {{"threads", "2"},
                                              {"prefetch", "10"},
                                              {"handler_timeout_ms", "1000"},
                                              {"wait_for_broker", "true"},
                                              {"create_quorum", "true"}};
    loop_rig *rig = *state;
    test_scene *scene = rig->scene;
    assert_null(rmqr_consumer_new(scene->options, &rig->error));
    assert_contains(rig->error.text, "handler");
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        journal_attach(scene->journal, scene->options);
        if (rmqr_options_set(scene->options, settings[i][0], settings[i][1], &rig->error))
            fail_test("%s", rig->error.text);
        assert_null(rmqr_consumer_new(scene->options, &rig->error));
        assert_int_equal(rig->error.status, RMQR_E_INVALID);
        assert_contains(rig->error.text, settings[i][0]);
        scene_reset_options(scene, NULL);
    }
    assert_null(rmqr_consumer_new(NULL, &rig->error));
    client_delete(scene->client, scene->queue.text);
    journal_attach(scene->journal, scene->options);
    assert_null(rmqr_consumer_new(scene->options, &rig->error));
    assert_int_equal(rig->error.status, RMQR_E_NOT_FOUND);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        LOOP_TEST_BOTH(each_outcome_ends_in_its_queue),
        LOOP_TEST(one_waiting_call_acks_a_copy_that_becomes_safe),
        LOOP_TEST(a_refused_copy_stays_unacked_and_holds_nobody_up),
        LOOP_TEST(a_timeout_is_never_early_and_zero_still_makes_progress),
        LOOP_TEST_BOTH(finishing_in_mid_flow_repeats_and_redelivers_nothing),
        LOOP_TEST(finishing_needs_no_delivery_before_it),
        LOOP_TEST(the_breaker_spares_the_backlog_in_an_outage),
        LOOP_TEST(a_rule_has_its_own_count_and_delay),
        LOOP_TEST(a_follow_up_is_sent_on_success_and_before_the_ack),
        LOOP_TEST(kept_messages_are_acked_only_once_finished),
        LOOP_TEST(an_unlimited_prefetch_stays_within_the_memory_budget),
        LOOP_TEST(heartbeats_go_on_in_a_slow_handler_and_while_idle),
        LOOP_TEST(it_works_over_tls),
        LOOP_TEST(an_exclusive_server_named_queue_gets_its_retries),
        LOOP_TEST(what_only_a_worker_can_do_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
