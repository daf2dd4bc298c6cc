/* A message that breaks the connection each time that the broker tries to deliver it. */
#include "harness/worker_rig.h"
#include "support/broker.h"
#include "support/wait.h"

enum { NEIGHBOURS = 20 };

static void send_with_neighbours(worker_rig *rig) {
    test_child *child =
        child_spawn(ARGS(SYSTEM_PYTHON, "tests/broker/send_uuid.py", broker_url(), rig->queue.text),
                    NULL, NULL);
    if (child_wait(child, PATIENCE_MS) != 0)
        fail_test("cannot send over AMQP 1.0: %s", child_stderr(child));
    child_free(child);
    client_send_numbered(rig->client, rig->queue.text, NEIGHBOURS);
    rmqr_options_set_prefetch(rig->options, 2 * NEIGHBOURS);
}

static void only_it_reaches_the_delivery_limit_and_an_event_names_the_cause(void **state) {
    worker_rig *rig = *state;
    assert_int_equal(rmqr_queues_declare(rig->options, NULL), RMQR_OK);
    rig_redeclare(rig,
                  TABLE(entry_int("x-delivery-limit", 4), entry_text("x-dead-letter-exchange", ""),
                        entry_text("x-dead-letter-routing-key", rig->dlq.text)));
    send_with_neighbours(rig);
    rig->consumer = consumer_start_worker(rig->options, rig->journal);
    const journal_event stall = journal_await_event(rig->journal, RMQR_EVENT_STALLED, 1);
    assert_contains(stall.text.text, rig->queue.text);
    assert_contains(stall.text.text, "uuid");
    /* The neighbours may get through before it has had its last try. */
    WAIT_UNTIL(client_depth(rig->client, rig->dlq.text) >= 1, 4 * PATIENCE_MS);
    rig_expect_each_once(rig, NEIGHBOURS);
    assert_int_equal(client_depth(rig->client, rig->dlq.text), 1);
}

static void the_workers_other_queues_go_on(void **state) {
    worker_rig *rig = *state, *other = rig_new(QUEUE_CLASSIC);
    send_with_neighbours(other);
    rig_start_with(rig, other);
    journal_await_event(other->journal, RMQR_EVENT_STALLED, 2);
    client_send_numbered(rig->client, rig->queue.text, 100);
    WAIT_UNTIL(rig_succeeded(rig, 100) == 100, PATIENCE_MS);
    assert_int_equal(rmqr_worker_state(consumer_worker(rig->consumer), other->queue.text),
                     RMQR_STATE_STALLED);
    rig_finish(rig, NULL);
    WAIT_UNTIL(rig_depth(other) == 1 + NEIGHBOURS, PATIENCE_MS);
    rig_free(other);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_QUORUM_TEST(only_it_reaches_the_delivery_limit_and_an_event_names_the_cause),
        RIG_TEST(the_workers_other_queues_go_on),
    };
    /* RabbitMQ 3 converts an AMQP 1.0 message as it arrives, so it has no such messages. */
    return broker_major_version() < 4 ? 0 : cmocka_run_group_tests(tests, NULL, NULL);
}
