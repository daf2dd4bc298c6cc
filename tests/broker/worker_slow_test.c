/* Handlers that are slow beside the broker's consumer timeout, which is one second here. */
#include "harness/numbered.h"
#include "support/wait.h"

/* How often a handler runs again depends on which acks cross a timeout. The simulator counts that.
 */
static void handle_all(test_scene *scene, int work_ms, int count) {
    scene->work_ms = work_ms;
    client_send_numbered(scene->client, scene->queue.text, count);
    scene_start(scene);
    journal_await_event(scene->journal, RMQR_EVENT_CONSUMER_LOST, 1);
    WAIT_UNTIL(scene_succeeded(scene, count) == count, 2 * PATIENCE_MS);
    WAIT_UNTIL(client_consumers(scene->client, scene->queue.text) <= 1, PATIENCE_MS);
    scene_end(scene, NULL);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_SUSPECTED), 0);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONNECTION_LOST), 0);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 0);
}

static void what_timed_out_is_never_called_a_crash(void **state) { handle_all(*state, 650, 8); }

static void even_a_handler_that_takes_longer_than_the_timeout_gets_done(void **state) {
    handle_all(*state, 1800, 2);
}

int main(void) {
    /* From RabbitMQ 4.3 only quorum queues have a consumer timeout. */
    const struct CMUnitTest tests[] = {
        WORKER_TEST_QUORUM(what_timed_out_is_never_called_a_crash),
        WORKER_TEST_QUORUM(even_a_handler_that_takes_longer_than_the_timeout_gets_done),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
