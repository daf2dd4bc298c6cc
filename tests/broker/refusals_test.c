/* While a queue cannot take a copy, the original stays unacked and only the copy is tried again. */
#include "harness/scene.h"

static void expect_refusal(test_scene *scene, const char *queue, const char *cause) {
    journal_event refusal = journal_await_event(scene->journal, RMQR_EVENT_COPY_REFUSED, 1);
    assert_contains(refusal.text.text, queue);
    assert_contains(refusal.text.text, cause);
}

static void expect_patience(test_scene *scene) {
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_REFUSALS) >= 3, PATIENCE_MS);
    /* Pauses of 100 and 200 ms come before the third try. */
    assert_in_range(now_ms() - journal_await_call(scene->journal, "poison", 1).at_ms, 300,
                    2 * PATIENCE_MS);
    assert_int_equal(scene_count(scene, RMQR_COUNT_COPIES_IN_FLIGHT), 1);
    assert_int_equal(scene_count(scene, RMQR_COUNT_DEAD_POISON), 0);
}

static void expect_one_letter_from_one_call(test_scene *scene) {
    received_free(scene_dead_letter(scene, "poison", 0));
    scene_finish(scene);
    assert_int_equal(journal_calls(scene->journal, "poison"), 1);
}

static void a_full_dlq_gets_the_letter_once_it_has_room(void **state) {
    test_scene *scene = *state;
    scene_fill_dlq(scene);
    scene_fixed_delay(scene, 1, 20);
    rmqr_options_set_settle_timeout_ms(scene->options, 50);
    scene_start(scene);
    scene_send(scene, "poison");
    expect_refusal(scene, scene->dlq.text, "full");
    expect_patience(scene);
    scene_mend_dlq(scene);
    expect_one_letter_from_one_call(scene);
}

static void a_missing_dlq_that_may_not_be_declared_is_waited_for(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_declare(scene->options, false);
    scene_fixed_delay(scene, 1, 20);
    scene_start(scene);
    scene_send(scene, "poison");
    expect_refusal(scene, scene->dlq.text, "does not exist");
    expect_patience(scene);
    client_declare(scene->client, scene->dlq.text, QUEUE_CLASSIC, amqp_empty_table);
    expect_one_letter_from_one_call(scene);
}

/* Whether a returned copy or the library's own look finds the loss first is a matter of chance. */
static void a_deleted_dlq_and_lane_are_declared_again(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 20);
    scene_start(scene);
    client_delete(scene->client, scene_lane(scene, 20).text);
    scene_send(scene, "flaky");
    assert_int_equal(journal_await_call(scene->journal, "flaky", 2).attempt, 2);
    client_delete(scene->client, scene->dlq.text);
    scene_send(scene, "poison");
    expect_one_letter_from_one_call(scene);
}

static int count_calls(test_scene *scene, int attempt) {
    int count = 0;
    for (int nth = journal_calls(scene->journal, NULL); nth > 0; nth--)
        count += journal_await_call(scene->journal, NULL, nth).attempt == attempt;
    return count;
}

/* A return names no sequence number, so equal bodies are the hardest to tell apart. */
static void equal_messages_that_a_missing_lane_returned_all_get_their_retry(void **state) {
    enum { COUNT = 10 };
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 20);
    rmqr_options_set_declare(scene->options, false);
    for (int i = 0; i < COUNT; i++)
        scene_send(scene, "flaky");
    scene_start(scene);
    expect_refusal(scene, scene_lane(scene, 20).text, "does not exist");
    rmqr_options_set_declare(scene->options, true);
    assert_int_equal(rmqr_queues_declare(scene->options, NULL), RMQR_OK);
    /* A copy that crosses the declare may be sent twice, so each may have more than one retry. */
    WAIT_UNTIL(count_calls(scene, 1) == COUNT && count_calls(scene, 2) >= COUNT, PATIENCE_MS);
    scene_stop(scene);
    assert_int_equal(count_calls(scene, 1), COUNT);
}

static void a_refused_message_is_still_in_its_queue_after_a_stop(void **state) {
    test_scene *scene = *state;
    scene_fill_dlq(scene);
    scene_fixed_delay(scene, 1, 20);
    rmqr_options_set_settle_timeout_ms(scene->options, 50);
    if (scene->way == WAY_WORKER)
        rmqr_options_set_stop_timeout_ms(scene->options, 50);
    scene_start(scene);
    scene_send(scene, "poison");
    expect_refusal(scene, scene->dlq.text, "full");
    if (scene->way == WAY_WORKER || scene->way == WAY_SUBMIT) {
        /* Those behind it are retried and acked meanwhile, and their acks do not cover it. */
        scene_send(scene, "flaky");
        journal_await_call(scene->journal, "flaky", 2);
    }
    rmqr_status status = consumer_finish(scene->consumer, NULL);
    scene->consumer = NULL;
    assert_int_equal(status, scene->way == WAY_WORKER ? RMQR_E_TIMEOUT : RMQR_OK);
    received *original = client_get(scene->client, scene->queue.text, PATIENCE_MS);
    assert_true(bytes_are(original->body, "poison"));
    assert_true(original->redelivered);
    received_free(original);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_WAY(a_full_dlq_gets_the_letter_once_it_has_room),
        EACH_WAY(a_missing_dlq_that_may_not_be_declared_is_waited_for),
        EACH_WAY(a_deleted_dlq_and_lane_are_declared_again),
        EACH_WAY(equal_messages_that_a_missing_lane_returned_all_get_their_retry),
        EACH_WAY(a_refused_message_is_still_in_its_queue_after_a_stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
