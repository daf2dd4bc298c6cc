/* Large bodies stay within the memory budget, whatever came before them. */
#include "harness/allocations.h"
#include "harness/numbered.h"
#include "support/wait.h"

#include <stdio.h>
#include <string.h>

enum { LARGE = LARGE_BLOCK, BUDGET = 4 * LARGE, LARGE_COUNT = 40, SMALL_COUNT = 400, THREADS = 2 };

static void send_large_range(test_scene *scene, int first, int end) {
    static char body[LARGE + 1];
    memset(body, ' ', LARGE);
    for (int i = first; i < end; i++) {
        const test_name number = format_name("%d", SMALL_COUNT + i);
        memcpy(body, number.text, strlen(number.text));
        scene_send(scene, body);
    }
}

static void send_large(test_scene *scene) { send_large_range(scene, 0, LARGE_COUNT); }

/* Returns once the prefetch is deep, and the small messages are done. */
static void start_with_small_messages(test_scene *scene) {
    rmqr_options_set_threads(scene->options, THREADS);
    rmqr_options_set_memory_budget_bytes(scene->options, BUDGET);
    scene->gate = SMALL_COUNT;
    client_send_numbered(scene->client, scene->queue.text, SMALL_COUNT);
    scene_start(scene);
    WAIT_UNTIL(scene_succeeded(scene, SMALL_COUNT) == SMALL_COUNT, PATIENCE_MS);
    allocations_most_large();
}

static void expect_all_within_the_budget(test_scene *scene) {
    scene->work_ms = 10;
    scene->gate = GATE_OPEN;
    scene_expect_each_once(scene, SMALL_COUNT + LARGE_COUNT);
    const long most_bodies = allocations_most_large();
    assert_in_range(most_bodies, THREADS + 1, BUDGET / LARGE + THREADS);
    assert_int_equal(scene_copies(scene), 0);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONNECTION_LOST), 0);
}

static void large_bodies_after_small_ones_wait_in_the_broker(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_heartbeat_s(scene->options, HEARTBEAT_S);
    start_with_small_messages(scene);
    send_large_range(scene, 0, LARGE_COUNT / 4);
    WAIT_UNTIL(scene->running == THREADS, PATIENCE_MS);
    /* The time to send the rest counts, because the worker ends a pause after 20 s. */
    const int64_t unread_since_ms = now_ms();
    send_large_range(scene, LARGE_COUNT / 4, LARGE_COUNT);
    expect_no_spinning();
    /* A connection that is not read must outlast the heartbeats, whatever the queue's type. */
    if (scene->type == QUEUE_CLASSIC)
        WAIT_UNTIL(now_ms() >= unread_since_ms + SILENCE_MS, PATIENCE_MS);
    expect_all_within_the_budget(scene);
}

static void a_prefetch_that_the_program_chose_does_not_break_the_budget(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_prefetch(scene->options, 1000);
    start_with_small_messages(scene);
    send_large(scene);
    expect_all_within_the_budget(scene);
}

/* Blocks that were kept from between large bodies would stop the heap from shrinking. */
static void an_idle_worker_keeps_no_memory_for_messages(void **state) {
    enum { COUNT = 200 };
    test_scene *scene = *state;
    rmqr_options_set_heartbeat_s(scene->options, HEARTBEAT_S);
    rmqr_options_set_prefetch(scene->options, COUNT);
    scene->gate = 0;
    scene_start(scene);
    const long before = allocations_live();
    client_send_numbered(scene->client, scene->queue.text, COUNT);
    WAIT_UNTIL(allocations_live() > before + COUNT * 3 / 2, PATIENCE_MS);
    scene->gate = GATE_OPEN;
    WAIT_UNTIL(scene_succeeded(scene, COUNT) == COUNT, PATIENCE_MS);
    /* The journal has a block for each call. */
    WAIT_UNTIL(allocations_live() < before + COUNT + COUNT / 4, PATIENCE_MS);
}

static void another_queue_is_not_held_up_for_long(void **state) {
    test_scene *scene = *state;
    test_scene *other = scene_new_numbered(QUEUE_CLASSIC);
    rmqr_options_set_memory_budget_bytes(scene->options, BUDGET);
    rmqr_options_set_threads(scene->options, THREADS);
    rmqr_options_set_prefetch(scene->options, 100);
    scene->gate = 0;
    send_large(scene);
    allocations_most_large();
    scene_start_with(scene, other);
    WAIT_UNTIL(scene->running == THREADS, PATIENCE_MS);
    scene_send(other, "ok");
    journal_await_call(other->journal, "ok", 1);

    scene->gate = GATE_OPEN;
    WAIT_UNTIL(scene_succeeded(scene, SMALL_COUNT + LARGE_COUNT) == LARGE_COUNT, PATIENCE_MS);
    scene_stop_now(scene);
    /* One more is being read, and then thrown away. */
    const long most_bodies = allocations_most_large();
    assert_in_range(most_bodies, THREADS + 1, BUDGET / LARGE + THREADS + 1);
    assert_int_equal(scene_copies(scene), 0);
    scene_free(other);
}

static void an_auto_delete_queue_is_not_deleted_to_make_room(void **state) {
    test_scene *scene = *state;
    test_scene *other = scene_new_numbered(QUEUE_CLASSIC);
    amqp_connection_state_t connection = scene->client->connection;
    client_delete(scene->client, scene->queue.text);
    amqp_queue_declare(connection, CLIENT_CHANNEL, amqp_cstring_bytes(scene->queue.text), 0, 1, 0,
                       1, amqp_empty_table);
    check_reply(amqp_get_rpc_reply(connection), "declare an auto-delete queue");
    rmqr_options_set_memory_budget_bytes(scene->options, BUDGET);
    rmqr_options_set_prefetch(scene->options, 100);
    scene->gate = 0;
    send_large(scene);
    scene_start_with(scene, other);
    WAIT_UNTIL(scene->running == 1, PATIENCE_MS);
    sleep_ms(3000); /* longer than the worker leaves a shared connection unread */
    scene_send(other, "ok");
    journal_await_call(other->journal, "ok", 1);
    assert_true(scene_depth(scene) >= 0);

    scene->gate = GATE_OPEN;
    WAIT_UNTIL(scene_succeeded(scene, SMALL_COUNT + LARGE_COUNT) == LARGE_COUNT, PATIENCE_MS);
    scene_stop_now(scene);
    scene_free(other);
}

static void a_deleted_queues_messages_are_not_dropped_to_make_room(void **state) {
    test_scene *scene = *state;
    enum { COUNT = 10, SIZE = 5000 };
    rmqr_options_set_memory_budget_bytes(scene->options, 1 << 16);
    rmqr_options_set_prefetch(scene->options, COUNT);
    scene->gate = 0;
    for (int i = 0; i < COUNT; i++) {
        char body[SIZE + 1];
        (void)snprintf(body, sizeof body, "%-*d", SIZE, i);
        scene_send(scene, body);
    }
    scene_start(scene);
    WAIT_UNTIL(scene->started == 1 && scene_depth(scene) == 0, PATIENCE_MS);
    client_delete(scene->client, scene->queue.text);
    journal_await_event(scene->journal, RMQR_EVENT_CONSUMER_LOST, 2);
    scene->gate = GATE_OPEN;
    WAIT_UNTIL(scene_succeeded(scene, COUNT) == COUNT, PATIENCE_MS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKER_TEST_BOTH(large_bodies_after_small_ones_wait_in_the_broker),
        WORKER_TEST(a_prefetch_that_the_program_chose_does_not_break_the_budget),
        WORKER_TEST(an_idle_worker_keeps_no_memory_for_messages),
        WORKER_TEST(another_queue_is_not_held_up_for_long),
        WORKER_TEST(an_auto_delete_queue_is_not_deleted_to_make_room),
        WORKER_TEST_QUORUM(a_deleted_queues_messages_are_not_dropped_to_make_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
