/* Healthy messages are not copied, reordered or repeated by a restart or a change of prefetch. */
#include "harness/users.h"
#include "harness/worker_rig.h"
#include "support/wait.h"

enum { MESSAGES = 1500 };

static void expect_each_once_in_order(worker_rig *rig, int count) {
    WAIT_UNTIL(rig_succeeded(rig, count) == count, 2 * PATIENCE_MS);
    rig_stop(rig);
    assert_int_equal(journal_calls(rig->journal, NULL), count);
    for (int number = 0; number < count; number++) {
        const journal_call call = journal_await_call(rig->journal, NULL, number + 1);
        assert_string_equal(call.body.text, format_name("%d", number).text);
    }
    assert_int_equal(rig_copies(rig), 0);
}

static void restart_three_times(worker_rig *rig) {
    rig->work_ms = 1;
    client_send_numbered(rig->client, rig->queue.text, MESSAGES);
    for (int restart = 0; restart < 3; restart++) {
        /* The gate makes sure that work is left, however late this thread is. */
        rig->gate = rig->started + 120;
        rig_start(rig);
        WAIT_UNTIL(rig->started > rig->gate - 60, PATIENCE_MS);
        rmqr_worker_stop(consumer_worker(rig->consumer));
        rig->gate = GATE_OPEN;
        rig_stop(rig);
    }
    assert_in_range(rig->started, 1, MESSAGES - 1);
    rig->work_ms = 0;
    rig_start(rig);
    expect_each_once_in_order(rig, MESSAGES);
}

static void clean_restarts_change_nothing(void **state) { restart_three_times(*state); }

static void use_a_single_active_consumer(worker_rig *rig) {
    rig_redeclare(rig, TABLE(entry_bool("x-single-active-consumer", true)));
}

static void nor_do_they_under_a_single_active_consumer(void **state) {
    use_a_single_active_consumer(*state);
    restart_three_times(*state);
}

static void a_second_worker_takes_over_in_order(void **state) {
    worker_rig *rig = *state;
    use_a_single_active_consumer(rig);
    rig->work_ms = 2;
    rig->gate = 100;
    client_send_numbered(rig->client, rig->queue.text, 400);
    rig_start(rig);
    test_consumer *first = rig->consumer;
    rig_start(rig);
    WAIT_UNTIL(rig->started > 100, PATIENCE_MS);
    rmqr_worker_stop(consumer_worker(first));
    rig->gate = GATE_OPEN;
    consumer_stop(first);
    expect_each_once_in_order(rig, 400);
    assert_int_equal(rig->most_running, 1);
}

/* Without configure permission on the main queue, its arguments cannot be learned. */
static void hide_the_arguments(worker_rig *rig) {
    rig_use_url(rig, user_grant(unique_name("narrow").text,
                                format_name("^%s[.]", rig->queue.text).text, ".*", ".*")
                         .text);
}

static void a_single_active_consumer_keeps_its_order_even_if_we_cannot_see_it(void **state) {
    worker_rig *rig = *state;
    use_a_single_active_consumer(rig);
    hide_the_arguments(rig);
    client_send_numbered(rig->client, rig->queue.text, 500);
    rig_start(rig);
    expect_each_once_in_order(rig, 500);
}

static void the_prefetch_of_an_ordinary_queue_still_grows_then(void **state) {
    worker_rig *rig = *state;
    hide_the_arguments(rig);
    rig->gate = 300;
    client_send_numbered(rig->client, rig->queue.text, 1000);
    rig_start(rig);
    WAIT_UNTIL(rig_depth(rig) < 500 && client_consumers(rig->client, rig->queue.text) == 1,
               PATIENCE_MS);
    rig->gate = GATE_OPEN;
    rig_expect_each_once(rig, 1000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST_ON_BOTH(clean_restarts_change_nothing),
        RIG_TEST_ON_BOTH(nor_do_they_under_a_single_active_consumer),
        RIG_TEST_ON_BOTH(a_second_worker_takes_over_in_order),
        RIG_TEST_ON_BOTH(a_single_active_consumer_keeps_its_order_even_if_we_cannot_see_it),
        RIG_TEST(the_prefetch_of_an_ordinary_queue_still_grows_then),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
