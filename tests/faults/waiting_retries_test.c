/* A broker restart, for every way in at once. */
#include "harness/submitter.h"

/* It runs out while the broker is down, so that the lanes fire before their targets have started.
 */
enum { DELAY_MS = 4000, MESSAGES = 10 };

static test_scene *start_on_quorum_queue(consumer_way way) {
    test_scene *scene = scene_new(way);
    client_delete(scene->client, scene->queue.text);
    client_declare(scene->client, scene->queue.text, QUEUE_QUORUM, amqp_empty_table);
    scene_fixed_delay(scene, 1, DELAY_MS);
    scene_start(scene);
    return scene;
}

static void waiting_retries_and_a_copy_made_meanwhile_survive_a_restart(void **state) {
    (void)state;
    test_scene *scenes[WAY_COUNT + 1];
    test_scene *by_hand = scenes[WAY_COUNT] = scene_new(WAY_SUBMIT);
    rmqr_options_set_retries(by_hand->options, 0);
    rmqr_engine *engine = start_engine(by_hand);
    for (int way = 0; way < WAY_COUNT; way++)
        scenes[way] = start_on_quorum_queue((consumer_way)way);
    for (int way = 0; way < WAY_COUNT; way++) {
        test_scene *scene = scenes[way];
        for (int i = 0; i < MESSAGES; i++)
            scene_send(scene, format_name("flaky %d", i).text);
        journal_await_event(scene->journal, RMQR_EVENT_RETRIED, MESSAGES);
        /* The worker reconnects by itself. The harness's host does not. */
        if (way != WAY_WORKER)
            scene_stop(scene);
    }
    const int64_t due_ms = now_ms() + DELAY_MS;
    for (int i = 0; i <= WAY_COUNT; i++)
        client_close(scenes[i]->client);

    broker_stop(1);
    journal_await_event(by_hand->journal, RMQR_EVENT_CONNECTION_LOST, 1);
    submit_failure(engine, NULL, amqp_cstring_bytes("order"), POISON_CODE);
    WAIT_UNTIL(now_ms() > due_ms, PATIENCE_MS);
    assert_false(engine_is_readable(engine, 0));
    broker_start(1);

    for (int i = 0; i <= WAY_COUNT; i++)
        scenes[i]->client = client_connect(NULL);
    for (int way = 0; way < WAY_COUNT; way++) {
        test_scene *scene = scenes[way];
        if (way != WAY_WORKER)
            scene_start(scene);
        for (int i = 0; i < MESSAGES; i++)
            assert_int_equal(
                journal_await_call(scene->journal, format_name("flaky %d", i).text, 2).attempt, 2);
        scene_free(scene);
    }
    rmqr_message_free(await_safe(engine, RMQR_DEAD));
    received_free(scene_dead_letter(by_hand, "poison", 0));
    rmqr_engine_free(engine);
    scene_free(by_hand);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(waiting_retries_and_a_copy_made_meanwhile_survive_a_restart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
