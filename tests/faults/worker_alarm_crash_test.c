/* A message that crashes the worker while an alarm keeps the broker from storing any evidence. */
#include "harness/supervisor.h"

static int tear_down(void **state) {
    broker_memory_alarm(1, false);
    return scene_teardown(state);
}

static void a_crash_in_an_alarm_neither_repeats_nor_multiplies_its_message(void **state) {
    enum { INNOCENTS = 20, ALARM_MS = 6000, MOST_CRASHES = 10 };
    test_scene *scene = *state;
    supervisor workers = {scene, .options = ""};
    supervisor_send(&workers, INNOCENTS, "abort", (int[]){5}, 1);
    broker_memory_alarm(1, true);
    SUPERVISE_UNTIL(&workers, workers.crashes > 0);
    const int64_t until_ms = now_ms() + ALARM_MS;
    SUPERVISE_UNTIL(&workers, now_ms() >= until_ms);
    broker_memory_alarm(1, false);
    const int letters = supervisor_finish(&workers, INNOCENTS, "abort", 1);
    assert_in_range(workers.crashes, 1, MOST_CRASHES);
    assert_in_range(letters, 1, 2);
}

int main(int argc, char **argv) {
    supervisor_init(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(
            a_crash_in_an_alarm_neither_repeats_nor_multiplies_its_message, numbered_setup_classic,
            tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
