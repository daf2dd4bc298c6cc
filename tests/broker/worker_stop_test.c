/* Stopping a worker: from anywhere, within its deadline, and with nothing handled twice. */
#include "harness/worker_rig.h"
#include "support/wait.h"

#include <signal.h>
#include <unistd.h>

static rmqr_worker *_Atomic worker;

static void stop_on_signal(int number) {
    (void)number;
    rmqr_worker_stop(worker); /* NOLINT(bugprone-signal-handler,cert-sig30-c): it is safe here */
}

static int signal_then_handle(rmqr_message *message, void *journal) {
    kill(getpid(), SIGTERM);
    return journal_handle(message, journal);
}

static int stop_then_handle(rmqr_message *message, void *journal) {
    rmqr_worker_stop(worker);
    return journal_handle(message, journal);
}

static void make_worker(worker_rig *rig, rmqr_handler handler) {
    rmqr_options_set_handler(rig->options, handler, rig->journal);
    worker = rmqr_worker_new(rig->options, NULL);
    assert_non_null(worker);
}

static void a_signal_handler_stops_it_once_the_running_handler_is_done(void **state) {
    worker_rig *rig = *state;
    rig->work_ms = 400;
    rig_send(rig, "0");
    make_worker(rig, signal_then_handle);
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = stop_on_signal}, NULL);
    assert_int_equal(rmqr_worker_run(worker, NULL), RMQR_OK);
    signal(SIGTERM, SIG_DFL);
    assert_int_equal(rig->successes[0], 1);
    rmqr_worker_free(worker);
    rig_expect_left(rig, NULL);
}

static void a_handler_stops_it_and_its_own_failure_is_still_settled(void **state) {
    worker_rig *rig = *state;
    rig_send(rig, "poison");
    make_worker(rig, stop_then_handle);
    assert_int_equal(rmqr_worker_run(worker, NULL), RMQR_OK);
    rmqr_worker_free(worker);
    rig_expect_dead(rig, "poison", "poison");
    rig_expect_left(rig, NULL);
}

static void a_stop_before_the_run_takes_no_message(void **state) {
    worker_rig *rig = *state;
    rig_send(rig, "ok");
    make_worker(rig, journal_handle);
    rmqr_worker_stop(worker);
    rmqr_worker_stop(worker);
    assert_int_equal(rmqr_worker_run(worker, NULL), RMQR_OK);
    assert_int_equal(rmqr_worker_run(worker, NULL), RMQR_E_INVALID);
    rmqr_worker_free(worker);

    received *message = client_get(rig->client, rig->queue.text, PATIENCE_MS);
    assert_false(message->redelivered);
    received_free(message);
}

static void a_stuck_handler_ends_the_run_at_the_deadline_and_is_not_acked(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_stop_timeout_ms(rig->options, 500);
    rig->gate = 0;
    rig_send(rig, "0");
    make_worker(rig, stop_then_handle);

    rmqr_error error;
    const int64_t began_ms = now_ms();
    assert_int_equal(rmqr_worker_run(worker, &error), RMQR_E_TIMEOUT);
    assert_in_range(now_ms() - began_ms, 500, 15000);
    assert_contains(error.text, "handler still running");
    WAIT_UNTIL(rig_depth(rig) == 1, PATIENCE_MS);

    rig->work_ms = 200;
    rig->gate = GATE_OPEN;
    rmqr_worker_free(worker);
    assert_int_equal(rig->successes[0], 1);
    rig_expect_left(rig, "0");
}

static void clean_stops_of_a_busy_worker_duplicate_nothing(void **state) {
    worker_rig *rig = *state;
    enum { MESSAGES = 6000, ROUNDS = 5, FLAKY_EVERY = 20 };
    rmqr_options_set_threads(rig->options, 8);
    rig->work_ms = 1;
    rig->flaky_every = FLAKY_EVERY;
    client_send_numbered(rig->client, rig->queue.text, MESSAGES);
    for (int round = 0; round < ROUNDS; round++) {
        /* The gate makes sure that work is left, however late this thread is. */
        const int before = rig->started;
        rig->gate = before + 600;
        rig_start(rig);
        WAIT_UNTIL(rig->started > before + 300, PATIENCE_MS);
        rmqr_worker_stop(consumer_worker(rig->consumer));
        rig->gate = GATE_OPEN;
        rig_stop(rig);
    }
    rig_start(rig);
    rig_expect_each_once(rig, MESSAGES);
    assert_int_equal(rig->started, MESSAGES + MESSAGES / FLAKY_EVERY);
    assert_int_equal(client_depth(rig->client, rig->dlq.text), 0);
}

/* Under a burst of single acks a quorum queue's channel holds some back, and a close drops them. */
static void a_burst_of_acks_at_the_end_of_a_stop_is_not_dropped(void **state) {
    worker_rig *rig = *state;
    enum { THREADS = 200 };
    rmqr_options_set_threads(rig->options, THREADS);
    rig->gate = 0;
    client_send_numbered(rig->client, rig->queue.text, THREADS);
    rig_start(rig);
    WAIT_UNTIL(rig->running == THREADS, PATIENCE_MS);
    rmqr_worker_stop(consumer_worker(rig->consumer));
    rig->work_ms = 300; /* so that they end after the consumer is cancelled */
    rig->gate = GATE_OPEN;
    rig_expect_each_once(rig, THREADS);
}

static void a_stop_gives_back_what_there_is_no_time_for(void **state) {
    worker_rig *rig = *state;
    rmqr_options_set_prefetch(rig->options, 50);
    rmqr_options_set_stop_timeout_ms(rig->options, 4000);
    rig->work_ms = 300;
    client_send_numbered(rig->client, rig->queue.text, 50);
    rig_start(rig);
    WAIT_UNTIL(rig->started > 0 && rig_depth(rig) == 0, PATIENCE_MS);
    rig_stop(rig);
    assert_in_range(rig->started, 2, 25);
    assert_int_equal(rig_succeeded(rig, 50), rig->started);
    WAIT_UNTIL(rig_depth(rig) == 50 - rig->started, PATIENCE_MS);
}

static void start_with_only_the_stop_timeout_to_end_a_wait(worker_rig *rig) {
    rig_use_proxy(rig);
    rmqr_options_set_stop_timeout_ms(rig->options, 300);
    rmqr_options_set_network_timeout_ms(rig->options, 2 * PATIENCE_MS);
    rig_start(rig);
}

static rmqr_status finish_promptly(worker_rig *rig) {
    const int64_t began_ms = now_ms();
    const rmqr_status status = rig_finish(rig, NULL);
    assert_in_range(now_ms() - began_ms, 0, PATIENCE_MS / 2);
    return status;
}

static void a_silent_network_does_not_hold_up_a_stop(void **state) {
    worker_rig *rig = *state;
    start_with_only_the_stop_timeout_to_end_a_wait(rig);
    proxy_stall(rig->proxy);
    finish_promptly(rig);
}

static void a_stop_whose_acks_never_arrive_is_not_called_clean(void **state) {
    worker_rig *rig = *state;
    rig->gate = 0;
    rig_send(rig, "0");
    start_with_only_the_stop_timeout_to_end_a_wait(rig);
    WAIT_UNTIL(rig->started == 1, PATIENCE_MS);
    proxy_stall(rig->proxy);
    rig->gate = GATE_OPEN;
    WAIT_UNTIL(rig->successes[0] == 1, PATIENCE_MS);
    assert_int_equal(finish_promptly(rig), RMQR_E_CONNECTION);
}

static void a_login_that_gets_no_answer_does_not_hold_up_a_stop(void **state) {
    worker_rig *rig = *state;
    start_with_only_the_stop_timeout_to_end_a_wait(rig);
    proxy_stall(rig->proxy);
    proxy_cut(rig->proxy);
    WAIT_UNTIL(proxy_accepted(rig->proxy) >= 4, PATIENCE_MS);
    assert_int_equal(finish_promptly(rig), RMQR_OK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_signal_handler_stops_it_once_the_running_handler_is_done),
        RIG_TEST(a_handler_stops_it_and_its_own_failure_is_still_settled),
        RIG_TEST(a_stop_before_the_run_takes_no_message),
        RIG_TEST(a_stuck_handler_ends_the_run_at_the_deadline_and_is_not_acked),
        RIG_TEST_ON_BOTH(clean_stops_of_a_busy_worker_duplicate_nothing),
        RIG_QUORUM_TEST(a_burst_of_acks_at_the_end_of_a_stop_is_not_dropped),
        RIG_TEST(a_stop_gives_back_what_there_is_no_time_for),
        RIG_TEST(a_silent_network_does_not_hold_up_a_stop),
        RIG_TEST(a_stop_whose_acks_never_arrive_is_not_called_clean),
        RIG_TEST(a_login_that_gets_no_answer_does_not_hold_up_a_stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
