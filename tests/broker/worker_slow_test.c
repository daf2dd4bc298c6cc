/* Handlers that are slow beside the broker's consumer timeout, which is one second here. */
#include "harness/worker_rig.h"
#include "support/wait.h"

static void outlast_the_timeout(worker_rig *rig, int work_ms, int count) {
    rig->work_ms = work_ms;
    client_send_numbered(rig->client, rig->queue.text, count);
    rig_start(rig);
    journal_await_event(rig->journal, RMQR_EVENT_CONSUMER_LOST, 1);
    WAIT_UNTIL(rig_succeeded(rig, count) == count, 2 * PATIENCE_MS);
    WAIT_UNTIL(client_consumers(rig->client, rig->queue.text) <= 1, PATIENCE_MS);
    rig_finish(rig, NULL);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_SUSPECTED), 0);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_CONNECTION_LOST), 0);
    assert_int_equal(client_depth(rig->client, rig->dlq.text), 0);
    /* An ack can cross a timeout on its way. */
    assert_in_range(rig->started, count, count + 1 + count / 4);
}

static void what_timed_out_is_never_called_a_crash(void **state) {
    outlast_the_timeout(*state, 650, 8);
}

static void even_a_handler_that_takes_longer_than_the_timeout_gets_done(void **state) {
    outlast_the_timeout(*state, 1800, 2);
}

int main(void) {
    /* From RabbitMQ 4.3 only quorum queues have a consumer timeout. */
    const struct CMUnitTest tests[] = {
        RIG_QUORUM_TEST(what_timed_out_is_never_called_a_crash),
        RIG_QUORUM_TEST(even_a_handler_that_takes_longer_than_the_timeout_gets_done),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
