/* Workers that die, of a message or from outside. */
#include "harness/supervisor.h"

enum { CRASHES_TO_CONVICT = 5 };

/*
 * A channel holds acks back once 32 of them await a quorum queue's commit. A crash loses those, and
 * can then cost one more. With the culprit in the middle, no process sends that many before it
 * dies.
 */
static void expect_only_the_culprit_to_die(test_scene *scene, const char *culprit) {
    enum { INNOCENTS = 49 };
    supervisor workers = {scene, "threads=4 prefetch=50", .work_ms = 5};
    supervisor_send(&workers, INNOCENTS, culprit, (int[]){INNOCENTS / 2}, 1);
    assert_int_equal(supervisor_finish(&workers, INNOCENTS, culprit, 1), 1);
    assert_int_equal(workers.crashes, CRASHES_TO_CONVICT);
}

static void of_fifty_prefetched_only_the_one_that_aborts_is_dead_lettered(void **state) {
    expect_only_the_culprit_to_die(*state, "abort");
}

static void of_fifty_prefetched_only_the_one_that_segfaults_is_dead_lettered(void **state) {
    expect_only_the_culprit_to_die(*state, "segfault");
}

static void without_the_quarantine_a_crashing_message_stays_in_its_queue(void **state) {
    test_scene *scene = *state;
    supervisor workers = {scene, .options = "crash_quarantine=false"};
    scene_send(scene, "abort");
    SUPERVISE_UNTIL(&workers, workers.crashes > CRASHES_TO_CONVICT);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 0);
    assert_int_equal(client_depth(scene->client, scene->suspects.text), -1);
    scene_expect_left(scene, "abort");
}

static void killing_a_worker_dead_letters_nothing_even_with_no_retries(void **state) {
    enum { PREFETCH = 50 };
    test_scene *scene = *state;
    supervisor workers = {scene, "threads=4 prefetch=50", .work_ms = 10 * PATIENCE_MS};
    client_send_numbered(scene->client, scene->queue.text, PREFETCH);
    SUPERVISE_UNTIL(&workers, scene_depth(scene) == 0);
    supervisor_kill(&workers);

    rmqr_options_set_retries(scene->options, 0);
    rmqr_options_set_prefetch(scene->options, PREFETCH);
    scene_start(scene);
    scene_expect_each_once(scene, PREFETCH);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_SUSPECTED),
                     scene->type == QUEUE_QUORUM ? 0 : PREFETCH);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 0);
}

int main(int argc, char **argv) {
    supervisor_init(argc, argv);
    const struct CMUnitTest tests[] = {
        WORKER_TEST_QUORUM(of_fifty_prefetched_only_the_one_that_aborts_is_dead_lettered),
        WORKER_TEST(of_fifty_prefetched_only_the_one_that_segfaults_is_dead_lettered),
        WORKER_TEST(without_the_quarantine_a_crashing_message_stays_in_its_queue),
        WORKER_TEST_BOTH(killing_a_worker_dead_letters_nothing_even_with_no_retries),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
