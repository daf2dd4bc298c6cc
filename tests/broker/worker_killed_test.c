/* Workers that are killed from outside, again and again, and queues whose order must survive. */
#include "harness/supervisor.h"

/* Each worker finishes one round of its handlers, and dies in the next. */
static void a_slow_worker_that_is_killed_again_and_again_blames_no_message(void **state) {
    enum { COUNT = 24, MOST_KILLS = 10 };
    test_scene *scene = *state;
    supervisor workers = {scene, "threads=4", .work_ms = 1100};
    client_send_numbered(scene->client, scene->queue.text, COUNT);
    for (int kills = 0; kills < MOST_KILLS; kills++) {
        const int64_t until_ms = now_ms() + workers.work_ms * 3 / 2;
        SUPERVISE_UNTIL(&workers, workers.consuming && now_ms() >= until_ms);
        supervisor_kill(&workers);
    }
    workers.work_ms = 0;
    assert_int_equal(supervisor_finish(&workers, COUNT, "no message", 0), 0);
}

static void make_single_active(test_scene *scene) {
    scene_redeclare(scene, TABLE(entry_bool("x-single-active-consumer", true)));
}

static void the_successors_of_a_single_active_consumer_keep_its_order(void **state) {
    enum { COUNT = 60 };
    test_scene *scene = *state;
    supervisor workers = {scene, .options = ""};
    make_single_active(scene);
    client_send_numbered(scene->client, scene->queue.text, COUNT);
    for (workers.hang_from = 5; workers.hang_from <= 15; workers.hang_from += 5) {
        SUPERVISE_UNTIL(&workers,
                        scene_succeeded(scene, COUNT) == workers.hang_from || workers.copies > 0);
        supervisor_kill(&workers);
    }
    workers.hang_from = 0;
    assert_int_equal(supervisor_finish(&workers, COUNT, "no message", 0), 0);
    assert_int_equal(workers.copies, 0);
    assert_int_equal(workers.out_of_order, 0);
}

/*
 * A crash can take the last acks with it, and then costs further crashes. That is up to the
 * broker's timing, so the bound on crashes is the simulator's, in `single-active-crash`.
 */
static void a_culprit_is_taken_out_of_a_single_active_queue_that_keeps_its_order(void **state) {
    enum { COUNT = 40 };
    supervisor workers = {*state, .options = ""};
    make_single_active(*state);
    supervisor_send(&workers, COUNT, "abort", (int[]){10}, 1);
    assert_int_equal(supervisor_finish(&workers, COUNT, "abort", 1), 1);
    assert_int_equal(workers.copies, 0);
    assert_int_equal(workers.out_of_order, 0);
}

int main(int argc, char **argv) {
    supervisor_init(argc, argv);
    const struct CMUnitTest tests[] = {
        WORKER_TEST(a_slow_worker_that_is_killed_again_and_again_blames_no_message),
        WORKER_TEST_BOTH(the_successors_of_a_single_active_consumer_keep_its_order),
        WORKER_TEST_BOTH(a_culprit_is_taken_out_of_a_single_active_queue_that_keeps_its_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
