/* Heartbeats keep a sound connection, and end a silent one. */
#include "harness/numbered.h"
#include "support/wait.h"

static void a_handler_five_heartbeats_long_runs_once_on_the_same_connection(void **state) {
    test_scene *scene = *state;
    scene_use_proxy(scene);
    rmqr_options_set_heartbeat_s(scene->options, 2);
    scene->work_ms = 10000;
    scene_send(scene, "0");
    scene_start(scene);
    scene_expect_each_once(scene, 1);
    assert_int_equal(scene->started, 1);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONNECTION_LOST), 0);
    assert_int_equal(proxy_accepted(scene->proxy), 2); /* one consumes, one publishes */
}

static void a_silent_network_is_noticed_on_both_connections(void **state) {
    test_scene *scene = *state;
    scene_use_proxy(scene);
    rmqr_options_set_heartbeat_s(scene->options, 1);
    /* Only the heartbeats can tell: no call is made, and none would time out. */
    rmqr_options_set_crash_quarantine(scene->options, false);
    rmqr_options_set_network_timeout_ms(scene->options, 2 * PATIENCE_MS);
    scene_start(scene);

    proxy_stall(scene->proxy);
    for (int nth = 1; nth <= 2; nth++) {
        const journal_event lost =
            journal_await_event(scene->journal, RMQR_EVENT_CONNECTION_LOST, nth);
        assert_contains(lost.text.text, "heartbeat");
    }
    proxy_resume(scene->proxy);
    journal_await_event(scene->journal, RMQR_EVENT_RECONNECTED, 2);
    scene->flaky_every = 1;
    scene_send(scene, "0");
    WAIT_UNTIL(scene->successes[0] > 0, PATIENCE_MS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKER_TEST(a_handler_five_heartbeats_long_runs_once_on_the_same_connection),
        WORKER_TEST(a_silent_network_is_noticed_on_both_connections),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
