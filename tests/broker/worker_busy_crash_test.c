/* Crashing messages among many that run at once. */
#include "harness/supervisor.h"

/* Six find a culprit on so many threads, and another's crash can give it one more run. */
enum { MOST_CRASHES_EACH = 7 };

static void culprits_in_a_busy_queue_are_each_found_once(void **state) {
    enum { INNOCENTS = 600, CULPRITS = 2 };
    supervisor workers = {*state, "threads=32", .work_ms = 20};
    supervisor_send(&workers, INNOCENTS, "abort", (int[]){40, 50}, CULPRITS);
    assert_int_equal(supervisor_finish(&workers, INNOCENTS, "abort", CULPRITS), CULPRITS);
    assert_in_range(workers.crashes, CULPRITS, CULPRITS * MOST_CRASHES_EACH);
}

int main(int argc, char **argv) {
    supervisor_init(argc, argv);
    const struct CMUnitTest tests[] = {
        WORKER_TEST_BOTH(culprits_in_a_busy_queue_are_each_found_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
