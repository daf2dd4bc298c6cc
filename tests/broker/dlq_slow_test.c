/* Scans that outlast the broker's consumer timeout, which is 3 s here, and its heartbeats. */
#include "harness/dlq_rig.h"
#include "support/broker.h"

#include <stdlib.h>

/* How often the broker's log tells of a channel that it has closed for the consumer timeout. */
static long timeouts(void) {
    test_name log = format_name("%s/node1/log", getenv("RMQRETRY_BROKER_DIR"));
    test_child *grep = child_spawn(ARGS("grep", "-c", "timed out", log.text), NULL, NULL);
    child_wait(grep, PATIENCE_MS);
    long count = strtol(child_stdout(grep), NULL, 10);
    child_free(grep);
    return count;
}

static void a_slow_replay_survives_the_consumer_timeout(void **state) {
    dlq_rig *rig = *state;
    dlq_fill(rig, "other", 0, 30, 0);
    dlq_fill(rig, rig->queue, 0, 60, 0);
    dlq_fill(rig, "nowhere", 30, 10, 0);
    long earlier = timeouts();
    rmqr_scan_match_queue(rig->scan, rig->queue);
    rmqr_scan_match_queue(rig->scan, "nowhere");
    rmqr_scan_set_rate(rig->scan, 9);
    rmqr_status status = rmqr_scan_replay(rig->scan, &rig->error);
    const rmqr_scan_totals *totals = rmqr_scan_get_totals(rig->scan);
    assert_int_equal(totals->done + totals->unknown, 60);
    assert_int_equal(totals->stuck, 10);
    assert_int_equal(totals->vanished, 0);
    assert_int_equal(totals->examined, 100);
    WAIT_UNTIL(timeouts() > earlier, PATIENCE_MS);

    int times[60] = {0};
    dlq_drain(rig, rig->queue, times, 60);
    for (int i = 0; i < 60; i++)
        assert_int_equal(times[i], 1);
    /* Now and then an ack crosses the broker's close. That letter stays too, and the run says so.
     */
    if (status) {
        dlq_check_refused(rig, status, RMQR_E_CONNECTION, "may still be in");
        assert_true(client_depth(rig->client, rig->dlq) > 40);
    } else {
        dlq_check_order(rig, 0, 1, 40);
    }
}

/* The first channel times out while the letters of a later one are being replayed. */
static void a_replay_over_several_channels_survives_it_too(void **state) {
    enum { KEPT = 1200, SENT = 50 };
    dlq_rig *rig = *state;
    dlq_fill(rig, "other", 0, KEPT, 0);
    dlq_fill(rig, rig->queue, 0, SENT, 0);
    long earlier = timeouts();
    rmqr_scan_match_queue(rig->scan, rig->queue);
    rmqr_scan_set_rate(rig->scan, 9);
    rmqr_status status = rmqr_scan_replay(rig->scan, &rig->error);
    const rmqr_scan_totals *totals = rmqr_scan_get_totals(rig->scan);
    if (status)
        dlq_check_refused(rig, status, RMQR_E_CONNECTION, "may still be in");
    WAIT_UNTIL(timeouts() > earlier, PATIENCE_MS);
    assert_int_equal(totals->done + totals->unknown, SENT);
    assert_in_range(client_depth(rig->client, rig->dlq), KEPT, KEPT + totals->unknown);
    int times[SENT] = {0};
    dlq_drain(rig, rig->queue, times, SENT);
    for (int i = 0; i < SENT; i++)
        assert_int_equal(times[i], 1);
}

static void a_forced_replay_spends_only_one_look(void **state) {
    dlq_rig *rig = *state;
    dlq_remake(rig, QUEUE_QUORUM, TABLE(entry_int("x-delivery-limit", 1)));
    dlq_fill(rig, rig->queue, 0, 100, 0);
    rmqr_scan_set_force(rig->scan, true);
    rmqr_scan_set_rate(rig->scan, 5);
    dlq_check_refused(rig, rmqr_scan_replay(rig->scan, &rig->error), RMQR_E_CONFLICT,
                      "not resuming");
    WAIT_UNTIL(client_depth(rig->client, rig->dlq) + client_depth(rig->client, rig->queue) >= 100,
               PATIENCE_MS);
}

static void dawdle(dlq_rig *rig, const rmqr_letter *letter) {
    (void)letter;
    rig->on_letter = NULL;
    /* Longer than the broker waits for a heartbeat, which is the point. */
    sleep_ms(6500);
}

static void a_callback_that_blocks_misses_nothing(void **state) {
    dlq_rig *rig = *state;
    dlq_fill(rig, rig->queue, 0, 100, 50000);
    long earlier = timeouts();
    rmqr_options_set_heartbeat_s(rig->scene->options, 2);
    dlq_scan(rig);
    rig->on_letter = dawdle;
    dlq_check(rig, rmqr_scan_look(rig->scan, &rig->error), 100, 0, 0);
    for (int i = 0; i < 100; i++)
        assert_int_equal(rig->numbers[i], i);
    WAIT_UNTIL(timeouts() > earlier, PATIENCE_MS);

    /* The connection that publishes is never opened again, so this needs its heartbeats. */
    dlq_scan(rig);
    rig->on_letter = dawdle;
    dlq_check(rig, rmqr_scan_replay(rig->scan, &rig->error), 100, 0, 0);
    assert_int_equal(client_depth(rig->client, rig->queue), 100);
    assert_int_equal(client_depth(rig->client, rig->dlq), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_DLQ(a_slow_replay_survives_the_consumer_timeout),
        ONE_DLQ(a_replay_over_several_channels_survives_it_too, QUEUE_QUORUM),
        ONE_DLQ(a_forced_replay_spends_only_one_look, QUEUE_CLASSIC),
        EACH_DLQ(a_callback_that_blocks_misses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
