/* A Python client on both sides of a worker. */
#include "harness/scene.h"

static void pika_publishes_an_order_and_reads_its_dead_letter(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 3, 20);
    scene_start(scene);
    test_child *python = child_spawn(
        ARGS(SYSTEM_PYTHON, "tests/interop/pika_round_trip.py", broker_url(), scene->queue.text),
        NULL, NULL);
    if (child_wait(python, 2 * PATIENCE_MS) != 0)
        fail_test("%s", child_stderr(python));
    child_free(python);
    scene_finish(scene);
    assert_int_equal(journal_calls(scene->journal, NULL), 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ONE_WAY(pika_publishes_an_order_and_reads_its_dead_letter, WAY_WORKER),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
