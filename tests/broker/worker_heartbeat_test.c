/* Heartbeats keep a sound connection, and end a silent one. */
#include "harness/worker_rig.h"
#include "support/wait.h"

static void a_handler_five_heartbeats_long_runs_once_on_the_same_connection(void **state) {
    worker_rig *rig = *state;
    rig_use_proxy(rig);
    rmqr_options_set_heartbeat_s(rig->options, 2);
    rig->work_ms = 10000;
    rig_send(rig, "0");
    rig_start(rig);
    rig_expect_each_once(rig, 1);
    assert_int_equal(rig->started, 1);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_CONNECTION_LOST), 0);
    assert_int_equal(proxy_accepted(rig->proxy), 2); /* one consumes, one publishes */
}

static void a_silent_network_is_noticed_on_both_connections(void **state) {
    worker_rig *rig = *state;
    rig_use_proxy(rig);
    rmqr_options_set_heartbeat_s(rig->options, 1);
    /* Only the heartbeats can tell: no call is made, and none would time out. */
    rmqr_options_set_crash_quarantine(rig->options, false);
    rmqr_options_set_network_timeout_ms(rig->options, 2 * PATIENCE_MS);
    rig_start(rig);

    proxy_stall(rig->proxy);
    for (int nth = 1; nth <= 2; nth++) {
        const journal_event lost =
            journal_await_event(rig->journal, RMQR_EVENT_CONNECTION_LOST, nth);
        assert_contains(lost.text.text, "heartbeat");
    }
    proxy_resume(rig->proxy);
    journal_await_event(rig->journal, RMQR_EVENT_RECONNECTED, 2);
    rig->flaky_every = 1;
    rig_send(rig, "0");
    WAIT_UNTIL(rig->successes[0] > 0, PATIENCE_MS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_handler_five_heartbeats_long_runs_once_on_the_same_connection),
        RIG_TEST(a_silent_network_is_noticed_on_both_connections),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
