/* Order per key on a real broker. The simulator has the rarer faults. */
#include "harness/accounts.h"
#include "harness/supervisor.h"
#include "harness/users.h"

#include <stdlib.h>

static void fill(test_scene *scene, int count) {
    accounts_begin(scene);
    accounts_declare(scene);
    rmqr_options_set_threads(scene->options, 8);
    scene->flaky_every = 11;
    client_send_numbered(scene->client, scene->queue.text, count);
}

static void retries_and_deploys_keep_the_order(void **state) {
    enum { COUNT = 1500, DEPLOYS = 5 };
    test_scene *scene = *state;
    fill(scene, COUNT);
    scene->work_ms = 2;
    scene_start(scene);
    for (int deploy = 1; deploy <= DEPLOYS; deploy++) {
        test_consumer *old = scene->consumer;
        scene_start(scene);
        WAIT_UNTIL(scene_succeeded(scene, COUNT) >= 100 * deploy, PATIENCE_MS);
        consumer_stop(old);
    }
    accounts_expect_order(scene, COUNT);
    assert_in_range(scene->most_running, 2, 8);
    assert_true(journal_events(scene->journal, RMQR_EVENT_RETRIED) >= COUNT / 11);
    scene_finish(scene);
}

static void lost_connections_keep_it(void **state) {
    enum { COUNT = 1500 };
    test_scene *scene = *state;
    scene_use_proxy(scene);
    fill(scene, COUNT);
    scene->work_ms = 2;
    scene_start(scene);
    for (int cut = 1; cut <= 3; cut++) {
        WAIT_UNTIL(scene_succeeded(scene, COUNT) >= 200 * cut, PATIENCE_MS);
        proxy_cut(scene->proxy);
        journal_await_event(scene->journal, RMQR_EVENT_CONSUMING, 1 + cut);
    }
    accounts_expect_order(scene, COUNT);
}

static void a_pause_lets_no_standby_overtake(void **state) {
    enum { COUNT = 700 };
    test_scene *scene = *state;
    fill(scene, COUNT);
    scene->gate = 50;
    scene_start(scene);
    test_consumer *first = scene->consumer;
    scene_start(scene);
    assert_int_equal(rmqr_worker_pause(consumer_worker(first), NULL, NULL), RMQR_OK);
    scene->gate = GATE_OPEN;
    WAIT_UNTIL(scene->running == 0, PATIENCE_MS);
    expect_no_spinning();
    assert_int_equal(client_consumers(scene->client, scene->queue.text), 2);
    assert_int_equal(rmqr_worker_resume(consumer_worker(first), NULL, NULL), RMQR_OK);
    accounts_expect_order(scene, COUNT);
    consumer_stop(first);
}

static void a_held_key_shows_and_so_does_a_full_prefetch(void **state) {
    test_scene *scene = *state;
    accounts_begin(scene);
    accounts_declare(scene);
    scene_fixed_delay(scene, 1, 600000);
    rmqr_options_set_prefetch(scene->options, 8);
    scene->flaky_every = 1000;
    client_send_numbered(scene->client, scene->queue.text, 10 * ACCOUNTS);
    scene_start(scene);
    scene_await_text(scene, RMQR_EVENT_WARNING, "such as 'a', fill the prefetch");
    WAIT_UNTIL(scene_state(scene) == RMQR_STATE_BLOCKED, PATIENCE_MS);
    assert_int_equal(scene_succeeded(scene, 10 * ACCOUNTS), 7 * (ACCOUNTS - 1));
    assert_int_equal(scene_count(scene, RMQR_COUNT_KEYS_HELD), 1);
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_KEY_HELD_MS) >= 100, PATIENCE_MS);
    char *metrics = rmqr_worker_metrics(consumer_worker(scene->consumer), NULL);
    const char *queue = scene->queue.text;
    assert_contains(metrics, format_name("rmqretry_keys_held{queue=\"%s\"} 1", queue).text);
    assert_contains(metrics, format_name("oldest_held_key_seconds{queue=\"%s\"} ", queue).text);
    assert_contains(metrics, "reason=\"keys_fill_prefetch\"} 1");
    free(metrics);
    expect_no_spinning();
    scene_stop_now(scene);
}

/* With no key, all the messages share one. */
static supervisor supervise(test_scene *scene) {
    rmqr_options_set_order_by(scene->options, "header:account");
    accounts_declare(scene);
    return (supervisor){scene, "order_by=header:account threads=4", .work_ms = 1};
}

static void killed_workers_keep_it(void **state) {
    enum { COUNT = 800 };
    supervisor boss = supervise(*state);
    supervisor_send(&boss, COUNT, NULL, NULL, 0);
    for (int kills = 0; kills < 3; kills++) {
        SUPERVISE_UNTIL(&boss, boss.finished >= 50 || boss.highest == COUNT - 1);
        supervisor_kill(&boss);
    }
    assert_int_equal(supervisor_finish(&boss, COUNT, "abort", 0), 0);
    assert_int_equal(boss.out_of_order + boss.copies, 0);
}

/*
 * A crash can take the last acks with it, and then costs further crashes. That is up to the
 * broker's timing, so the bound on crashes is the simulator's, in `ordered-crash`.
 */
static void a_crashing_message_is_found_and_the_others_keep_it(void **state) {
    enum { COUNT = 100 };
    supervisor boss = supervise(*state);
    supervisor_send(&boss, COUNT, "abort", (int[]){30}, 1);
    assert_int_equal(supervisor_finish(&boss, COUNT, "abort", 1), 1);
    assert_true(boss.crashes >= 4);
    assert_int_equal(boss.out_of_order + boss.copies, 0);
}

static void a_queue_that_cannot_keep_it_is_refused(void **state) {
    test_scene *scene = *state;
    accounts_begin(scene);
    scene_refused(scene, RMQR_E_CONFLICT, ARGS("no single active consumer", "rmqretry declare"));
    scene_redeclare(
        scene, TABLE(entry_bool("x-single-active-consumer", true), entry_int("x-max-priority", 5)));
    scene_refused(scene, RMQR_E_CONFLICT, ARGS("x-max-priority"));
}

static void a_delivery_limit_is_warned_of(void **state) {
    test_scene *scene = *state;
    accounts_begin(scene);
    scene_redeclare(scene, TABLE(entry_bool("x-single-active-consumer", true),
                                 entry_int("x-delivery-limit", 30)));
    scene_start(scene);
    scene_await_text(scene, RMQR_EVENT_WARNING, "each restart of an ordered worker");
}

static void a_priority_that_can_overtake_is_warned_of(void **state) {
    test_scene *scene = *state;
    accounts_begin(scene);
    accounts_declare(scene);
    const int from_declaring = journal_events(scene->journal, RMQR_EVENT_WARNING);
    client_publish(scene->client, "", scene->queue.text,
                   &(amqp_basic_properties_t){AMQP_BASIC_PRIORITY_FLAG, .priority = 9},
                   amqp_cstring_bytes("0"));
    scene_start(scene);
    accounts_expect_order(scene, 1);
    scene_stop(scene);
    if (broker_major_version() >= 4)
        scene_await_text(scene, RMQR_EVENT_WARNING, "has priority 9");
    else
        assert_int_equal(journal_events(scene->journal, RMQR_EVENT_WARNING), from_declaring);
}

static void a_queue_that_cannot_be_checked_is_warned_of(void **state) {
    test_scene *scene = *state;
    const test_name its_own = format_name("^%s[.]", scene->queue.text);
    scene_use_url(scene, user_grant(unique_name("narrow").text, its_own.text, ".*", ".*").text);
    accounts_begin(scene);
    scene_start(scene);
    scene_await_text(scene, RMQR_EVENT_WARNING, "may not keep the order");
}

int main(int argc, char **argv) {
    supervisor_init(argc, argv);
    const struct CMUnitTest tests[] = {
        WORKER_TEST_BOTH(retries_and_deploys_keep_the_order),
        WORKER_TEST_BOTH(lost_connections_keep_it),
        WORKER_TEST(a_pause_lets_no_standby_overtake),
        WORKER_TEST(a_held_key_shows_and_so_does_a_full_prefetch),
        WORKER_TEST_BOTH(killed_workers_keep_it),
        WORKER_TEST_QUORUM(a_crashing_message_is_found_and_the_others_keep_it),
        WORKER_TEST(a_queue_that_cannot_keep_it_is_refused),
        WORKER_TEST_QUORUM(a_delivery_limit_is_warned_of),
        WORKER_TEST_QUORUM(a_priority_that_can_overtake_is_warned_of),
        WORKER_TEST(a_queue_that_cannot_be_checked_is_warned_of),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
