/* Large bodies stay within the memory budget, whatever came before them. */
#include "harness/allocations.h"
#include "harness/worker_rig.h"
#include "support/wait.h"

#include <stdio.h>
#include <string.h>

enum { LARGE = LARGE_BLOCK, BUDGET = 4 * LARGE, LARGE_COUNT = 40, SMALL_COUNT = 400, THREADS = 2 };

static void send_large(worker_rig *rig) {
    static char body[LARGE + 1];
    memset(body, ' ', LARGE);
    for (int i = 0; i < LARGE_COUNT; i++) {
        const test_name number = format_name("%d", SMALL_COUNT + i);
        memcpy(body, number.text, strlen(number.text));
        rig_send(rig, body);
    }
}

/* Returns once the prefetch is deep, and the small messages are done. */
static void start_with_small_messages(worker_rig *rig) {
    rmqr_options_set_threads(rig->options, THREADS);
    rmqr_options_set_memory_budget_bytes(rig->options, BUDGET);
    rig->gate = SMALL_COUNT;
    client_send_numbered(rig->client, rig->queue.text, SMALL_COUNT);
    rig_start(rig);
    WAIT_UNTIL(rig_succeeded(rig, SMALL_COUNT) == SMALL_COUNT, PATIENCE_MS);
    allocations_most_large();
}

static void expect_all_within_the_budget(worker_rig *rig) {
    rig->work_ms = 10;
    rig->gate = GATE_OPEN;
    rig_expect_each_once(rig, SMALL_COUNT + LARGE_COUNT);
    const long most_bodies = allocations_most_large();
    assert_in_range(most_bodies, THREADS + 1, BUDGET / LARGE + THREADS);
    assert_int_equal(rig_copies(rig), 0);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_CONNECTION_LOST), 0);
}

static void large_bodies_after_small_ones_wait_in_the_broker(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_heartbeat_s(rig->options, 1);
    start_with_small_messages(rig);
    send_large(rig);
    WAIT_UNTIL(rig->running == THREADS, PATIENCE_MS);
    expect_no_spinning();
    sleep_ms(3000); /* a connection that is not read must outlast two heartbeats */
    expect_all_within_the_budget(rig);
}

static void a_prefetch_that_the_program_chose_does_not_break_the_budget(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_prefetch(rig->options, 1000);
    start_with_small_messages(rig);
    send_large(rig);
    expect_all_within_the_budget(rig);
}

static void another_queue_is_not_held_up_for_long(void **state) {
    worker_rig *rig = *state;
    worker_rig *other = rig_new(QUEUE_CLASSIC);
    rmqr_options_set_memory_budget_bytes(rig->options, BUDGET);
    rmqr_options_set_threads(rig->options, THREADS);
    rmqr_options_set_prefetch(rig->options, 100);
    rig->gate = 0;
    send_large(rig);
    allocations_most_large();
    rig_start_with(rig, other);
    WAIT_UNTIL(rig->running == THREADS, PATIENCE_MS);
    rig_send(other, "ok");
    journal_await_call(other->journal, "ok", 1);

    rig->gate = GATE_OPEN;
    WAIT_UNTIL(rig_succeeded(rig, SMALL_COUNT + LARGE_COUNT) == LARGE_COUNT, PATIENCE_MS);
    rig_stop(rig);
    /* One more is being read, and then thrown away. */
    const long most_bodies = allocations_most_large();
    assert_in_range(most_bodies, THREADS + 1, BUDGET / LARGE + THREADS + 1);
    assert_int_equal(rig_copies(rig), 0);
    rig_free(other);
}

static void an_auto_delete_queue_is_not_deleted_to_make_room(void **state) {
    worker_rig *rig = *state;
    worker_rig *other = rig_new(QUEUE_CLASSIC);
    amqp_connection_state_t connection = rig->client->connection;
    client_delete(rig->client, rig->queue.text);
    amqp_queue_declare(connection, CLIENT_CHANNEL, amqp_cstring_bytes(rig->queue.text), 0, 1, 0, 1,
                       amqp_empty_table);
    check_reply(amqp_get_rpc_reply(connection), "declare an auto-delete queue");
    rmqr_options_set_memory_budget_bytes(rig->options, BUDGET);
    rmqr_options_set_prefetch(rig->options, 100);
    rig->gate = 0;
    send_large(rig);
    rig_start_with(rig, other);
    WAIT_UNTIL(rig->running == 1, PATIENCE_MS);
    sleep_ms(3000); /* longer than the worker leaves a shared connection unread */
    rig_send(other, "ok");
    journal_await_call(other->journal, "ok", 1);
    assert_true(rig_depth(rig) >= 0);

    rig->gate = GATE_OPEN;
    WAIT_UNTIL(rig_succeeded(rig, SMALL_COUNT + LARGE_COUNT) == LARGE_COUNT, PATIENCE_MS);
    rig_stop(rig);
    rig_free(other);
}

static void a_deleted_queues_messages_are_not_dropped_to_make_room(void **state) {
    worker_rig *rig = *state;
    enum { COUNT = 10, SIZE = 5000 };
    rmqr_options_set_memory_budget_bytes(rig->options, 1 << 16);
    rmqr_options_set_prefetch(rig->options, COUNT);
    rig->gate = 0;
    for (int i = 0; i < COUNT; i++) {
        char body[SIZE + 1];
        (void)snprintf(body, sizeof body, "%-*d", SIZE, i);
        rig_send(rig, body);
    }
    rig_start(rig);
    WAIT_UNTIL(rig->started == 1 && rig_depth(rig) == 0, PATIENCE_MS);
    client_delete(rig->client, rig->queue.text);
    journal_await_event(rig->journal, RMQR_EVENT_CONSUMER_LOST, 2);
    rig->gate = GATE_OPEN;
    WAIT_UNTIL(rig_succeeded(rig, COUNT) == COUNT, PATIENCE_MS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST_ON_BOTH(large_bodies_after_small_ones_wait_in_the_broker),
        RIG_TEST(a_prefetch_that_the_program_chose_does_not_break_the_budget),
        RIG_TEST(another_queue_is_not_held_up_for_long),
        RIG_TEST(an_auto_delete_queue_is_not_deleted_to_make_room),
        RIG_QUORUM_TEST(a_deleted_queues_messages_are_not_dropped_to_make_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
