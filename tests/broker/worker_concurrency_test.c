/* Handler threads, the prefetch, and the order of acks. */
#include "harness/numbered.h"
#include "support/wait.h"

/* Delivered and not acked, while the gate is shut and `sent` messages have been published. */
static int64_t held(test_scene *scene, int sent) { return sent - scene->gate - scene_depth(scene); }

static void send_range(test_scene *scene, int first, int end) {
    for (int number = first; number < end; number++)
        scene_send(scene, format_name("%d", number).text);
}

static void expect_no_redelivery(test_scene *scene) {
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_SUSPECTED), 0);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONNECTION_LOST), 0);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONSUMING), 1);
}

static void as_many_handlers_run_at_once_as_there_are_threads(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_threads(scene->options, 8);
    scene->gate = 0;
    client_send_numbered(scene->client, scene->queue.text, 100);
    scene_start(scene);
    WAIT_UNTIL(scene->running == 8, PATIENCE_MS);
    expect_no_spinning();

    scene->gate = GATE_OPEN;
    scene_expect_each_once(scene, 100);
    assert_int_equal(scene->most_running, 8);
}

static void by_default_messages_are_handled_one_at_a_time_and_in_order(void **state) {
    test_scene *scene = *state;
    client_send_numbered(scene->client, scene->queue.text, 500);
    scene_start(scene);
    scene_expect_each_once(scene, 500);
    assert_int_equal(scene->most_running, 1);
    for (int number = 0; number < 500; number++) {
        const journal_call call = journal_await_call(scene->journal, NULL, number + 1);
        assert_string_equal(call.body.text, format_name("%d", number).text);
    }
}

static void a_fixed_prefetch_stays_as_it_is_under_a_fast_handler(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_prefetch(scene->options, 5);
    scene->gate = 100;
    client_send_numbered(scene->client, scene->queue.text, 200);
    scene_start(scene);
    WAIT_UNTIL(scene->started > 100 && held(scene, 200) >= 5, PATIENCE_MS);
    send_range(scene, 200, 201);
    assert_int_equal(held(scene, 201), 5);

    scene->gate = GATE_OPEN;
    scene_expect_each_once(scene, 201);
}

/* A busy machine stretches the round trip, and so the limit: the simulator's `nearness` has it. */
static void the_default_prefetch_grows_under_a_fast_handler(void **state) {
    test_scene *scene = *state;
    scene->gate = 0;
    client_send_numbered(scene->client, scene->queue.text, 2000);
    scene_start(scene);
    scene_await_deep_prefetch(scene, 2000);

    scene->gate = GATE_OPEN;
    scene_expect_each_once(scene, 2000);
    expect_no_redelivery(scene);
}

/* A quorum queue takes back a message that is on its way to a consumer as that is cancelled. */
static void a_growing_prefetch_redelivers_nothing_that_arrives_meanwhile(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_threads(scene->options, 4);
    for (int run = 1; run <= 8; run++) {
        scene_start(scene);
        for (int pair = 0; pair < 10; pair++)
            client_send_numbered(scene->client, scene->queue.text, 2);
        WAIT_UNTIL(scene->successes[0] + scene->successes[1] == 20 * run, PATIENCE_MS);
        scene_stop_now(scene);
    }
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_SUSPECTED), 0);
}

static void the_default_prefetch_shrinks_when_the_handler_turns_slow(void **state) {
    test_scene *scene = *state;
    scene->gate = 2;
    send_range(scene, 0, 8);
    scene_start(scene);
    WAIT_UNTIL(scene->started > 2 && held(scene, 8) == 6, PATIENCE_MS);

    scene->work_ms = 350;
    scene->gate = 8;
    WAIT_UNTIL(scene_succeeded(scene, 8) == 8, PATIENCE_MS);
    send_range(scene, 8, 30);
    WAIT_UNTIL(held(scene, 30) >= 2, PATIENCE_MS);
    assert_in_range(held(scene, 30), 2, 3);

    scene->work_ms = 0;
    scene->gate = GATE_OPEN;
    scene_expect_each_once(scene, 30);
    expect_no_redelivery(scene);
}

/* More than the prefetch holds, so the last arrive only once earlier ones have been acked. */
static void pass_behind_the_first(test_scene *scene, int count) {
    for (int i = 0; i < count; i++)
        scene_send(scene, "ok");
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_SUCCEEDED) == (uint64_t)count, PATIENCE_MS);
}

static void overtake_a_slow_handler(test_scene *scene, int prefetch) {
    rmqr_options_set_threads(scene->options, 2);
    rmqr_options_set_prefetch(scene->options, prefetch);
    rmqr_options_set_stop_timeout_ms(scene->options, 500);
    scene->gate = 0;
    scene_send(scene, "0");
    scene_start(scene);
    pass_behind_the_first(scene, 5 * prefetch);
    /* A stop has time for few acks. These fit beside the first only once all have arrived. */
    send_range(scene, 1, prefetch);
    WAIT_UNTIL(scene_depth(scene) == 0 && scene->running == 2, PATIENCE_MS);

    rmqr_worker_stop(consumer_worker(scene->consumer));
    WAIT_UNTIL(scene_depth(scene) >= prefetch, PATIENCE_MS);
    scene->gate = GATE_OPEN;
    assert_int_equal(scene_end(scene, NULL), RMQR_E_TIMEOUT);
    for (int left = 0; left < prefetch; left++) {
        received *message = client_get(scene->client, scene->queue.text, PATIENCE_MS);
        assert_string_not_equal(message->body.bytes, "ok");
        received_free(message);
    }
    scene_expect_left(scene, NULL);
}

static void acks_neither_wait_for_a_slow_handler_nor_cover_its_message(void **state) {
    overtake_a_slow_handler(*state, 2);
}

static void nor_do_the_gathered_acks_of_a_deep_prefetch(void **state) {
    overtake_a_slow_handler(*state, 100);
}

static void acks_neither_wait_for_a_refused_copy_nor_cover_its_message(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_prefetch(scene->options, 2);
    rmqr_options_set_stop_timeout_ms(scene->options, 500);
    scene_declare_full(scene, scene->dlq.text);
    scene_send(scene, "poison");
    scene_start(scene);
    journal_await_event(scene->journal, RMQR_EVENT_COPY_REFUSED, 1);
    pass_behind_the_first(scene, 10);

    rmqr_error error;
    assert_int_equal(scene_end(scene, &error), RMQR_E_TIMEOUT);
    assert_contains(error.text, "copies not yet safe");
    scene_expect_left(scene, "poison");
}

static void workers_in_one_process_do_not_disturb_each_other(void **state) {
    test_scene *stuck = *state;
    stuck->gate = 0;
    scene_send(stuck, "0");
    scene_start(stuck);
    WAIT_UNTIL(stuck->running == 1, PATIENCE_MS);

    test_scene *others[] = {scene_new_numbered(QUEUE_CLASSIC), scene_new_numbered(QUEUE_QUORUM)};
    for (int i = 0; i < 2; i++) {
        others[i]->flaky_every = 10;
        rmqr_options_set_threads(others[i]->options, 3);
        scene_start(others[i]);
    }
    for (int i = 0; i < 2; i++)
        client_send_numbered(others[i]->client, others[i]->queue.text, 300);
    for (int i = 0; i < 2; i++) {
        scene_expect_each_once(others[i], 300);
        assert_int_equal(journal_events(others[i]->journal, RMQR_EVENT_RETRIED), 30);
        scene_free(others[i]);
    }

    assert_int_equal(consumer_count(stuck->consumer, RMQR_COUNT_SUCCEEDED), 0);
    assert_int_equal(consumer_count(stuck->consumer, RMQR_COUNT_RETRIED), 0);
    stuck->gate = GATE_OPEN;
    scene_send(stuck, "1");
    scene_expect_each_once(stuck, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKER_TEST(as_many_handlers_run_at_once_as_there_are_threads),
        WORKER_TEST_BOTH(by_default_messages_are_handled_one_at_a_time_and_in_order),
        WORKER_TEST_BOTH(a_fixed_prefetch_stays_as_it_is_under_a_fast_handler),
        WORKER_TEST_BOTH(the_default_prefetch_grows_under_a_fast_handler),
        WORKER_TEST_QUORUM(a_growing_prefetch_redelivers_nothing_that_arrives_meanwhile),
        WORKER_TEST_BOTH(the_default_prefetch_shrinks_when_the_handler_turns_slow),
        WORKER_TEST_BOTH(acks_neither_wait_for_a_slow_handler_nor_cover_its_message),
        WORKER_TEST(nor_do_the_gathered_acks_of_a_deep_prefetch),
        WORKER_TEST(acks_neither_wait_for_a_refused_copy_nor_cover_its_message),
        WORKER_TEST(workers_in_one_process_do_not_disturb_each_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
