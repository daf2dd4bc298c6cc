/* A replay that a memory alarm interrupts. */
#include "harness/dlq_rig.h"

static void sound_the_alarm(dlq_rig *rig, const rmqr_letter *letter) {
    (void)letter;
    rig->on_letter = NULL;
    broker_memory_alarm(1, true);
}

static void an_alarm_ends_a_replay_and_loses_nothing(void **state) {
    dlq_rig *rig = *state;
    enum { COUNT = 2000 };
    dlq_fill(rig, rig->queue, 0, COUNT, 0);
    rmqr_options_set_network_timeout_ms(rig->scene->options, 5000);
    rmqr_scan_set_rate(dlq_scan(rig), 10);
    rig->on_letter = sound_the_alarm;
    rmqr_status status = rmqr_scan_replay(rig->scan, &rig->error);
    broker_memory_alarm(1, false);
    dlq_check_refused(rig, status, RMQR_E_TIMEOUT, "alarm");
    int done = (int)rmqr_scan_get_totals(rig->scan)->done;
    assert_true(client_depth(rig->client, rig->queue) >= done);
    dlq_check_order(rig, done, 1, COUNT - done);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ONE_DLQ(an_alarm_ends_a_replay_and_loses_nothing, QUEUE_CLASSIC),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
