/* Healthy messages are not copied, reordered or repeated by a restart or a change of prefetch. */
#include "harness/numbered.h"
#include "harness/users.h"
#include "support/wait.h"

enum { MESSAGES = 1500 };

static void expect_each_once_in_order(test_scene *scene, int count) {
    WAIT_UNTIL(scene_succeeded(scene, count) == count, 2 * PATIENCE_MS);
    scene_stop_now(scene);
    assert_int_equal(journal_calls(scene->journal, NULL), count);
    for (int number = 0; number < count; number++) {
        const journal_call call = journal_await_call(scene->journal, NULL, number + 1);
        assert_string_equal(call.body.text, format_name("%d", number).text);
    }
    assert_int_equal(scene_copies(scene), 0);
}

static void restart_three_times(test_scene *scene) {
    scene->work_ms = 1;
    client_send_numbered(scene->client, scene->queue.text, MESSAGES);
    for (int restart = 0; restart < 3; restart++) {
        /* The gate makes sure that work is left, however late this thread is. */
        scene->gate = scene->started + 120;
        scene_start(scene);
        WAIT_UNTIL(scene->started > scene->gate - 60, PATIENCE_MS);
        rmqr_worker_stop(consumer_worker(scene->consumer));
        scene->gate = GATE_OPEN;
        scene_stop_now(scene);
    }
    assert_in_range(scene->started, 1, MESSAGES - 1);
    scene->work_ms = 0;
    scene_start(scene);
    expect_each_once_in_order(scene, MESSAGES);
}

static void clean_restarts_change_nothing(void **state) { restart_three_times(*state); }

static void use_a_single_active_consumer(test_scene *scene) {
    scene_redeclare(scene, TABLE(entry_bool("x-single-active-consumer", true)));
}

static void nor_do_they_under_a_single_active_consumer(void **state) {
    use_a_single_active_consumer(*state);
    restart_three_times(*state);
}

static void a_second_worker_takes_over_in_order(void **state) {
    test_scene *scene = *state;
    enum { PREFETCH = 32 };
    use_a_single_active_consumer(scene);
    rmqr_options_set_prefetch(scene->options, PREFETCH);
    scene->work_ms = 2;
    scene->gate = 100;
    client_send_numbered(scene->client, scene->queue.text, 400);
    scene_start(scene);
    test_consumer *first = scene->consumer;
    scene_start(scene);
    /* Until the broker has caught up with the acks, a delivery could cross the cancel. */
    WAIT_UNTIL(scene->started > 100 && scene_depth(scene) == 400 - 100 - PREFETCH, PATIENCE_MS);
    rmqr_worker_stop(consumer_worker(first));
    scene->gate = GATE_OPEN;
    consumer_stop(first);
    expect_each_once_in_order(scene, 400);
    assert_int_equal(scene->most_running, 1);
}

/* Without configure permission on the main queue, its arguments cannot be learned. */
static void hide_the_arguments(test_scene *scene) {
    scene_use_url(scene, user_grant(unique_name("narrow").text,
                                    format_name("^%s[.]", scene->queue.text).text, ".*", ".*")
                             .text);
}

static void a_single_active_consumer_keeps_its_order_even_if_we_cannot_see_it(void **state) {
    test_scene *scene = *state;
    use_a_single_active_consumer(scene);
    hide_the_arguments(scene);
    client_send_numbered(scene->client, scene->queue.text, 500);
    scene_start(scene);
    expect_each_once_in_order(scene, 500);
}

/* The old consumer stays until the new one has had a delivery, and the queue may have run empty. */
static bool has_one_consumer_or_send(test_scene *scene, int *sent) {
    if (client_consumers(scene->client, scene->queue.text) == 1)
        return true;
    scene_send(scene, format_name("%d", (*sent)++).text);
    return false;
}

static void the_prefetch_of_an_ordinary_queue_still_grows_then(void **state) {
    test_scene *scene = *state;
    hide_the_arguments(scene);
    int sent = 2000;
    scene->gate = 0;
    client_send_numbered(scene->client, scene->queue.text, sent);
    scene_start(scene);
    scene_await_deep_prefetch(scene, sent);
    WAIT_UNTIL(has_one_consumer_or_send(scene, &sent), PATIENCE_MS);
    scene->gate = GATE_OPEN;
    scene_expect_each_once(scene, sent);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKER_TEST_BOTH(clean_restarts_change_nothing),
        WORKER_TEST_BOTH(nor_do_they_under_a_single_active_consumer),
        WORKER_TEST_BOTH(a_second_worker_takes_over_in_order),
        WORKER_TEST_BOTH(a_single_active_consumer_keeps_its_order_even_if_we_cannot_see_it),
        WORKER_TEST(the_prefetch_of_an_ordinary_queue_still_grows_then),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
