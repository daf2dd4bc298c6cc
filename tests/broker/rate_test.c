/*
 * The rate limit on a real broker, and both it and the order in a program's own loop and in the
 * command. A busy machine can only make a worker slower, so how much of a rate it uses is checked
 * in the simulator.
 */
#include "harness/desk.h"
#include "harness/loop_rig.h"
#include "harness/numbered.h"

#include <math.h>

/* Counted from before the start, since a handler may be called long after it was let go. */
static void expect_no_faster(int64_t since_ms, int starts, int rate) {
    const int64_t elapsed_ms = now_ms() - since_ms;
    if (starts > 1 + rate * (elapsed_ms + 50) / 1000)
        fail_test("%d starts in %d ms, at a rate of %d", starts, (int)elapsed_ms, rate);
}

static void retries_count_and_waiting_is_no_timeout(void **state) {
    enum { COUNT = 40, RATE = 10 };
    test_scene *scene = *state;
    rmqr_options_set_rate(scene->options, RATE);
    rmqr_options_set_threads(scene->options, 8);
    rmqr_options_set_prefetch(scene->options, COUNT);
    rmqr_options_set_handler_timeout_ms(scene->options, 3000);
    scene->flaky_every = 2;
    client_send_numbered(scene->client, scene->queue.text, COUNT);
    const int64_t since_ms = now_ms();
    scene_start(scene);
    WAIT_UNTIL(scene_succeeded(scene, COUNT) == COUNT, PATIENCE_MS);
    expect_no_faster(since_ms, COUNT + COUNT / 2, RATE);
    assert_int_equal(journal_calls(scene->journal, NULL), COUNT + COUNT / 2);
}

static void a_slow_worker_hoards_nothing_and_can_be_sped_up(void **state) {
    enum { COUNT = 300 };
    test_scene *scene = *state;
    rmqr_options_set_rate(scene->options, 0.01);
    rmqr_options_set_threads(scene->options, 32);
    client_send_numbered(scene->client, scene->queue.text, COUNT);
    scene_start(scene);
    WAIT_UNTIL(scene->started == 1 && scene_depth(scene) == COUNT - 2, PATIENCE_MS);
    expect_no_spinning();
    assert_int_equal(scene->started, 1);
    assert_int_equal(scene_state(scene), RMQR_STATE_CONSUMING);

    rmqr_worker *worker = consumer_worker(scene->consumer);
    const char *queue = scene->queue.text;
    assert_int_equal(rmqr_worker_set_rate(worker, queue, 0, NULL), RMQR_E_INVALID);
    assert_int_equal(rmqr_worker_set_rate(worker, NULL, NAN, NULL), RMQR_E_INVALID);
    assert_int_equal(rmqr_worker_set_rate(worker, "other", 5, NULL), RMQR_E_NOT_FOUND);
    assert_int_equal(rmqr_worker_set_rate(worker, queue, 1e6, NULL), RMQR_OK);
    scene_expect_each_once(scene, COUNT);
}

static void a_stop_does_not_wait_for_a_start_that_is_far_off(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_rate(scene->options, 0.001);
    rmqr_options_set_stop_timeout_ms(scene->options, 600000);
    client_send_numbered(scene->client, scene->queue.text, 2);
    scene_start(scene);
    WAIT_UNTIL(scene->started == 1 && scene_depth(scene) == 0, PATIENCE_MS);
    scene_stop_now(scene);
    scene_expect_left(scene, "1");
}

static void a_programs_own_loop_has_both(void **state) {
    loop_rig *rig = *state;
    test_scene *scene = rig->scene;
    scene_redeclare(scene, TABLE(entry_bool("x-single-active-consumer", true)));
    scene_fixed_delay(scene, 1, SCENE_DELAY_MS);
    rmqr_options_set_order_by(scene->options, "header:account");
    rmqr_options_set_rate(scene->options, 0.001);
    client_send(scene->client, scene->queue.text, "flaky", TABLE(entry_int("account", 1)));
    client_send(scene->client, scene->queue.text, "ok", TABLE(entry_int("account", 1)));
    loop_start(rig);
    LOOP_UNTIL(rig, loop_count(rig, RMQR_COUNT_RETRIED) == 1);
    assert_int_equal(loop_consume(rig, 3 * SCENE_DELAY_MS), RMQR_CONSUME_TIMEOUT);
    assert_int_equal(rmqr_consumer_set_rate(rig->consumer, 1000, NULL), RMQR_OK);
    LOOP_UNTIL(rig, loop_calls(rig, "ok") == 1);
    assert_int_equal(loop_calls(rig, "flaky"), 2);
    loop_finish(rig);
}

static void the_command_has_both(void **state) {
    test_desk *desk = *state;
    const char *queue = desk->queue.text;
    desk_script(desk, "rmqretry run $Q --order-by routing-key -- true", 1, "single active");
    desk_script(desk, "rmqretry declare $Q --order-by body", 2, "--order-by 'body': it must be");
    desk_script(desk, "rmqretry run $Q --rate 0 -- true", 2, "--rate '0': it must be at least");
    desk_script(desk, "rmqretry declare $Q --order-by routing-key --delays 1h", 2,
                "give its value in --consumer-timeout");
    desk_script(desk, "rmqretry declare $Q --order-by routing-key --print", 0,
                "\"x-single-active-consumer\": true");
    client_delete(desk->client, queue);
    desk_script(desk, "rmqretry declare $Q --order-by header:id --quorum --delays 50ms", 0, queue);

    const char *const bodies[] = {"a", "b", "c", "d"};
    for (size_t i = 0; i < 4; i++)
        client_send(desk->client, queue, bodies[i], TABLE(entry_text("id", "1")));
    const int64_t since_ms = now_ms();
    desk_start_worker(desk, ARGS("--order-by", "header:id", "--rate", "5", "--workers", "4",
                                 "--delays", "50ms", "--", "sh", "-c",
                                 "cat; printf $RMQRETRY_ATTEMPT; [ $RMQRETRY_ATTEMPT = 2 ]"));
    desk_await_output(desk, "a1a2b1b2c1c2d1d2");
    expect_no_faster(since_ms, 8, 5);
    desk_stop_worker(desk);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKER_TEST(retries_count_and_waiting_is_no_timeout),
        WORKER_TEST_BOTH(a_slow_worker_hoards_nothing_and_can_be_sped_up),
        WORKER_TEST(a_stop_does_not_wait_for_a_start_that_is_far_off),
        LOOP_TEST_BOTH(a_programs_own_loop_has_both),
        DESK_TEST(the_command_has_both),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
