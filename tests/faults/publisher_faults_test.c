/* A publisher under a broker that is killed, or raises an alarm. */
#include "harness/publisher_rig.h"

#include <pthread.h>
#include <string.h>

static atomic_bool going;
static atomic_int sent;

/* It keeps some messages in flight at all times, and few enough to last through the faults. */
static void *keep_publishing(void *rig) {
    while (going && sent < MOST_PUBLISHED) {
        if (sent - publisher_results() >= 50)
            sleep_ms(10);
        else if (publisher_try(rig, sent, 0) == RMQR_OK)
            sent++;
    }
    return NULL;
}

static void await_traffic(void) {
    const int enough = publisher_results() + 500;
    WAIT_UNTIL(publisher_results() >= enough, 2 * PATIENCE_MS);
}

/* A quorum queue that is killed in its first moments can come back empty, and nothing shows when.
 */
static void let_the_queue_be_stored(void) {
    sleep_ms(3000);
    broker_ctl(ARGS("eval", "catch mnesia:sync_log()."));
}

static void kill_and_restart(publisher_rig *rig) {
    client_close(rig->client);
    broker_kill(1);
    broker_start(1);
    rig->client = client_connect(NULL);
}

static void a_killed_broker_loses_no_message(void **state) {
    publisher_rig *rig = *state;
    rmqr_options_set_publish_timeout_ms(rig->options, (int64_t)10 * PATIENCE_MS);
    let_the_queue_be_stored();
    publisher_start(rig);
    going = true;
    sent = 0;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, keep_publishing, rig), 0);
    await_traffic();
    kill_and_restart(rig);
    await_traffic();
    going = false;
    pthread_join(thread, NULL);
    assert_int_equal(publisher_close(rig, -1), 0);
    publisher_expect(0, sent, RMQR_OK);
    assert_in_range(publisher_drain(rig, sent), 0, 50);
    assert_true(journal_events(rig->journal, RMQR_EVENT_RECONNECTED) >= 1);
}

static void a_killed_broker_loses_no_line_of_the_command(void **state) {
    enum { LINES = 3000 };
    publisher_rig *rig = *state;
    const test_name script =
        format_name("seq 0 %d | \"$RMQRETRY_CLI\" publish %s --lines --rate 500 --timeout 5m",
                    LINES - 1, rig->queue.text);
    let_the_queue_be_stored();
    test_child *command = child_spawn(ARGS("sh", "-c", script.text), NULL, NULL);
    WAIT_UNTIL(client_depth(rig->client, rig->queue.text) > 0, PATIENCE_MS);
    kill_and_restart(rig);
    assert_int_equal(child_wait(command, (int64_t)4 * PATIENCE_MS), 0);
    assert_contains(child_stderr(command), "connection is back");
    child_free(command);
    publisher_drain(rig, LINES);
}

static char body[1 << 20];

static rmqr_status try_large(publisher_rig *rig, int number, unsigned flags, rmqr_error *error) {
    return rmqr_publish_async(rig->publisher, "", rig->queue.text, NULL,
                              (amqp_bytes_t){sizeof body, body}, flags, publisher_record,
                              publisher_mark(number), error);
}

/* More than the socket takes, which is where amqp_basic_publish would block for ever. */
static int fill_in_alarm(publisher_rig *rig) {
    enum { BUDGET = 32 };
    rmqr_options_set_memory_budget_bytes(rig->options, BUDGET * (int64_t)sizeof body);
    rmqr_options_set_publish_timeout_ms(rig->options, (int64_t)10 * PATIENCE_MS);
    publisher_start(rig);
    broker_memory_alarm(1, true);
    int count = 0;
    for (; count < BUDGET; count++)
        assert_int_equal(try_large(rig, count, 0, NULL), RMQR_OK);
    journal_await_event(rig->journal, RMQR_EVENT_BLOCKED, 1);
    rmqr_error error;
    while (try_large(rig, count, RMQR_PUBLISH_FAIL_IF_FULL, &error) == RMQR_OK)
        count++;
    assert_int_equal(error.status, RMQR_E_FULL);
    assert_in_range(count - publisher_results(), 1, BUDGET);
    WAIT_UNTIL(try_large(rig, count, RMQR_PUBLISH_FAIL_IF_FULL, &error) == RMQR_E_FULL &&
                   strstr(error.text, "alarm"),
               PATIENCE_MS);
    return count;
}

static void an_alarm_fills_it_and_then_all_arrive_once(void **state) {
    publisher_rig *rig = *state;
    rmqr_options_set_heartbeat_s(rig->options, HEARTBEAT_S);
    const int count = fill_in_alarm(rig);
    assert_int_equal(rmqr_publisher_flush(rig->publisher, SILENCE_MS), count);
    broker_memory_alarm(1, false);
    assert_int_equal(try_large(rig, count, 0, NULL), RMQR_OK);
    assert_int_equal(publisher_close(rig, -1), 0);
    publisher_expect(0, count + 1, RMQR_OK);
    assert_int_equal(client_depth(rig->client, rig->queue.text), count + 1);
    assert_int_equal(journal_events(rig->journal, RMQR_EVENT_CONNECTION_LOST), 0);
}

static void a_close_in_an_alarm_returns_and_reports_the_rest(void **state) {
    publisher_rig *rig = *state;
    const int count = fill_in_alarm(rig);
    const size_t left = publisher_close(rig, 100);
    broker_memory_alarm(1, false);
    assert_int_equal(left, count);
    publisher_expect(0, count, RMQR_E_UNCONFIRMED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PUBLISHER_TEST(a_killed_broker_loses_no_message, QUEUE_QUORUM),
        PUBLISHER_TEST(a_killed_broker_loses_no_line_of_the_command, QUEUE_QUORUM),
        PUBLISHER_TEST(an_alarm_fills_it_and_then_all_arrive_once, QUEUE_CLASSIC),
        PUBLISHER_TEST(a_close_in_an_alarm_returns_and_reports_the_rest, QUEUE_CLASSIC),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
