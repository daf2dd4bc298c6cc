/* Fails each allocation of a replay and of an import in turn: no letter is lost, and no memory. */
#include "harness/allocations.h"
#include "harness/dlq_rig.h"

enum { LETTERS = 3 };

/* One letter stays, and the others go. True if the allocation was reached. */
static bool replay_failing_at(dlq_rig *rig, long nth) {
    dlq_fill(rig, "other", 0, 1, 0);
    dlq_fill(rig, rig->queue, 1, LETTERS - 1, 0);
    const long live = allocations_live();
    allocations_fail(nth);
    rmqr_scan *scan = rmqr_scan_new(rig->scene->options);
    rmqr_scan_match_queue(scan, rig->queue);
    rmqr_status status = rmqr_scan_replay(scan, NULL);
    rmqr_scan_free(scan);
    bool failed = allocations_restore();
    assert_int_equal(status, failed ? RMQR_E_NO_MEMORY : RMQR_OK);
    assert_int_equal(allocations_live(), live);

    int times[LETTERS] = {0};
    WAIT_UNTIL(client_consumers(rig->client, rig->dlq) == 0, PATIENCE_MS);
    dlq_drain(rig, rig->queue, times, LETTERS);
    assert_int_equal(times[0], 0);
    WAIT_UNTIL((dlq_drain(rig, rig->dlq, times, LETTERS), times[0] && times[1] && times[2]),
               PATIENCE_MS);
    /* A failed run cannot say goodbye, so its claim takes a moment to go. */
    WAIT_UNTIL(rmqr_scan_delete(rig->scan, rig->dlq, NULL) == RMQR_OK, PATIENCE_MS);
    return failed;
}

static void a_replay_fails_cleanly(void **state) {
    long nth = 1;
    while (replay_failing_at(*state, nth))
        nth++;
    assert_true(nth > 10);
}

static void an_import_fails_cleanly(void **state) {
    dlq_rig *rig = *state;
    const long live = allocations_live();
    long nth = 0;
    for (bool failed = true; failed;) {
        rmqr_error error = {RMQR_OK, ""};
        allocations_fail(++nth);
        rmqr_import *import = rmqr_import_new(rig->scene->options, NULL, NULL, &error);
        if (import && !rmqr_import_send(import, rig->queue, NULL, amqp_empty_bytes, 0, &error))
            assert_int_equal(rmqr_import_finish(import, &error), RMQR_OK);
        rmqr_import_free(import);
        failed = allocations_restore();
        assert_int_equal(error.status, failed ? RMQR_E_NO_MEMORY : RMQR_OK);
        assert_int_equal(allocations_live(), live);
        assert_int_equal(client_depth(rig->client, rig->queue), !failed);
    }
    assert_true(nth > 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ONE_DLQ(a_replay_fails_cleanly, QUEUE_CLASSIC),
        ONE_DLQ(an_import_fails_cleanly, QUEUE_CLASSIC),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
