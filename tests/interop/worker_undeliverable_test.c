/* A message that breaks the connection each time that the broker tries to deliver it. */
#include "harness/numbered.h"
#include "support/broker.h"
#include "support/wait.h"

enum { NEIGHBOURS = 20 };

static void send_with_neighbours(test_scene *scene) {
    test_child *child = child_spawn(
        ARGS(SYSTEM_PYTHON, "tests/interop/send_uuid.py", broker_url(), scene->queue.text), NULL,
        NULL);
    if (child_wait(child, PATIENCE_MS) != 0)
        fail_test("cannot send over AMQP 1.0: %s", child_stderr(child));
    child_free(child);
    client_send_numbered(scene->client, scene->queue.text, NEIGHBOURS);
    rmqr_options_set_prefetch(scene->options, 2 * NEIGHBOURS);
}

static void only_it_reaches_the_delivery_limit_and_an_event_names_the_cause(void **state) {
    test_scene *scene = *state;
    assert_int_equal(rmqr_queues_declare(scene->options, NULL), RMQR_OK);
    scene_redeclare(scene, TABLE(entry_int("x-delivery-limit", 4),
                                 entry_text("x-dead-letter-exchange", ""),
                                 entry_text("x-dead-letter-routing-key", scene->dlq.text)));
    send_with_neighbours(scene);
    scene->consumer = consumer_start_worker(scene->options, scene->journal);
    const journal_event stall = journal_await_event(scene->journal, RMQR_EVENT_STALLED, 1);
    assert_contains(stall.text.text, scene->queue.text);
    assert_contains(stall.text.text, "uuid");
    /* The neighbours may get through before it has had its last try. */
    WAIT_UNTIL(client_depth(scene->client, scene->dlq.text) >= 1, 4 * PATIENCE_MS);
    scene_expect_each_once(scene, NEIGHBOURS);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 1);
}

static void the_workers_other_queues_go_on(void **state) {
    test_scene *scene = *state, *other = scene_new_numbered(QUEUE_CLASSIC);
    send_with_neighbours(other);
    scene_start_with(scene, other);
    journal_await_event(other->journal, RMQR_EVENT_STALLED, 2);
    client_send_numbered(scene->client, scene->queue.text, 100);
    WAIT_UNTIL(scene_succeeded(scene, 100) == 100, PATIENCE_MS);
    assert_int_equal(rmqr_worker_state(consumer_worker(scene->consumer), other->queue.text),
                     RMQR_STATE_STALLED);
    scene_end(scene, NULL);
    WAIT_UNTIL(scene_depth(other) == 1 + NEIGHBOURS, PATIENCE_MS);
    scene_free(other);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKER_TEST_QUORUM(only_it_reaches_the_delivery_limit_and_an_event_names_the_cause),
        WORKER_TEST(the_workers_other_queues_go_on),
    };
    /* RabbitMQ 3 converts an AMQP 1.0 message as it arrives, so it has no such messages. */
    return broker_major_version() < 4 ? 0 : cmocka_run_group_tests(tests, NULL, NULL);
}
