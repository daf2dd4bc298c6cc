/* Stopping a worker: from anywhere, within its deadline, and with nothing handled twice. */
#include "harness/numbered.h"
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

static void make_worker(test_scene *scene, rmqr_handler handler) {
    rmqr_options_set_handler(scene->options, handler, scene->journal);
    worker = rmqr_worker_new(scene->options, NULL);
    assert_non_null(worker);
}

static void a_signal_handler_stops_it_once_the_running_handler_is_done(void **state) {
    test_scene *scene = *state;
    scene->work_ms = 400;
    scene_send(scene, "0");
    make_worker(scene, signal_then_handle);
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = stop_on_signal}, NULL);
    assert_int_equal(rmqr_worker_run(worker, NULL), RMQR_OK);
    signal(SIGTERM, SIG_DFL);
    assert_int_equal(scene->successes[0], 1);
    rmqr_worker_free(worker);
    scene_expect_left(scene, NULL);
}

static void a_handler_stops_it_and_its_own_failure_is_still_settled(void **state) {
    test_scene *scene = *state;
    scene_send(scene, "poison");
    make_worker(scene, stop_then_handle);
    assert_int_equal(rmqr_worker_run(worker, NULL), RMQR_OK);
    rmqr_worker_free(worker);
    scene_expect_dead(scene, "poison", "poison");
    scene_expect_left(scene, NULL);
}

static void a_stop_before_the_run_takes_no_message(void **state) {
    test_scene *scene = *state;
    scene_send(scene, "ok");
    make_worker(scene, journal_handle);
    rmqr_worker_stop(worker);
    rmqr_worker_stop(worker);
    assert_int_equal(rmqr_worker_run(worker, NULL), RMQR_OK);
    assert_int_equal(rmqr_worker_run(worker, NULL), RMQR_E_INVALID);
    rmqr_worker_free(worker);

    received *message = client_get(scene->client, scene->queue.text, PATIENCE_MS);
    assert_false(message->redelivered);
    received_free(message);
}

static void a_stuck_handler_ends_the_run_at_the_deadline_and_is_not_acked(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_stop_timeout_ms(scene->options, 500);
    scene->gate = 0;
    scene_send(scene, "0");
    make_worker(scene, stop_then_handle);

    rmqr_error error;
    const int64_t began_ms = now_ms();
    assert_int_equal(rmqr_worker_run(worker, &error), RMQR_E_TIMEOUT);
    assert_in_range(now_ms() - began_ms, 500, 15000);
    assert_contains(error.text, "handler still running");
    WAIT_UNTIL(scene_depth(scene) == 1, PATIENCE_MS);

    scene->work_ms = 200;
    scene->gate = GATE_OPEN;
    rmqr_worker_free(worker);
    assert_int_equal(scene->successes[0], 1);
    scene_expect_left(scene, "0");
}

static void clean_stops_of_a_busy_worker_duplicate_nothing(void **state) {
    test_scene *scene = *state;
    enum { MESSAGES = 6000, ROUNDS = 5, FLAKY_EVERY = 20 };
    rmqr_options_set_threads(scene->options, 8);
    scene->work_ms = 1;
    scene->flaky_every = FLAKY_EVERY;
    client_send_numbered(scene->client, scene->queue.text, MESSAGES);
    for (int round = 0; round < ROUNDS; round++) {
        /* The gate makes sure that work is left, however late this thread is. */
        const int before = scene->started;
        scene->gate = before + 600;
        scene_start(scene);
        WAIT_UNTIL(scene->started > before + 300, PATIENCE_MS);
        rmqr_worker_stop(consumer_worker(scene->consumer));
        scene->gate = GATE_OPEN;
        scene_stop_now(scene);
    }
    scene_start(scene);
    scene_expect_each_once(scene, MESSAGES);
    assert_int_equal(scene->started, MESSAGES + MESSAGES / FLAKY_EVERY);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 0);
}

/* Under a burst of single acks a quorum queue's channel holds some back, and a close drops them. */
static void a_burst_of_acks_at_the_end_of_a_stop_is_not_dropped(void **state) {
    test_scene *scene = *state;
    enum { THREADS = 200 };
    rmqr_options_set_threads(scene->options, THREADS);
    scene->gate = 0;
    client_send_numbered(scene->client, scene->queue.text, THREADS);
    scene_start(scene);
    WAIT_UNTIL(scene->running == THREADS, PATIENCE_MS);
    rmqr_worker_stop(consumer_worker(scene->consumer));
    scene->work_ms = 300; /* so that they end after the consumer is cancelled */
    scene->gate = GATE_OPEN;
    scene_expect_each_once(scene, THREADS);
}

static void a_stop_gives_back_what_there_is_no_time_for(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_prefetch(scene->options, 50);
    rmqr_options_set_stop_timeout_ms(scene->options, 4000);
    scene->work_ms = 300;
    client_send_numbered(scene->client, scene->queue.text, 50);
    scene_start(scene);
    WAIT_UNTIL(scene->started > 0 && scene_depth(scene) == 0, PATIENCE_MS);
    scene_stop_now(scene);
    assert_in_range(scene->started, 2, 25);
    assert_int_equal(scene_succeeded(scene, 50), scene->started);
    WAIT_UNTIL(scene_depth(scene) == 50 - scene->started, PATIENCE_MS);
}

static void start_with_only_the_stop_timeout_to_end_a_wait(test_scene *scene) {
    scene_use_proxy(scene);
    rmqr_options_set_stop_timeout_ms(scene->options, 300);
    rmqr_options_set_network_timeout_ms(scene->options, 2 * PATIENCE_MS);
    scene_start(scene);
}

static rmqr_status finish_promptly(test_scene *scene) {
    const int64_t began_ms = now_ms();
    const rmqr_status status = scene_end(scene, NULL);
    assert_in_range(now_ms() - began_ms, 0, PATIENCE_MS / 2);
    return status;
}

static void a_silent_network_does_not_hold_up_a_stop(void **state) {
    test_scene *scene = *state;
    start_with_only_the_stop_timeout_to_end_a_wait(scene);
    proxy_stall(scene->proxy);
    finish_promptly(scene);
}

static void a_stop_whose_acks_never_arrive_is_not_called_clean(void **state) {
    test_scene *scene = *state;
    scene->gate = 0;
    scene_send(scene, "0");
    start_with_only_the_stop_timeout_to_end_a_wait(scene);
    WAIT_UNTIL(scene->started == 1, PATIENCE_MS);
    proxy_stall(scene->proxy);
    scene->gate = GATE_OPEN;
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_SUCCEEDED) == 1, PATIENCE_MS);
    assert_int_equal(finish_promptly(scene), RMQR_E_CONNECTION);
}

static void a_login_that_gets_no_answer_does_not_hold_up_a_stop(void **state) {
    test_scene *scene = *state;
    start_with_only_the_stop_timeout_to_end_a_wait(scene);
    proxy_stall(scene->proxy);
    proxy_cut(scene->proxy);
    WAIT_UNTIL(proxy_accepted(scene->proxy) >= 4, PATIENCE_MS);
    assert_int_equal(finish_promptly(scene), RMQR_OK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKER_TEST(a_signal_handler_stops_it_once_the_running_handler_is_done),
        WORKER_TEST(a_handler_stops_it_and_its_own_failure_is_still_settled),
        WORKER_TEST(a_stop_before_the_run_takes_no_message),
        WORKER_TEST(a_stuck_handler_ends_the_run_at_the_deadline_and_is_not_acked),
        WORKER_TEST_BOTH(clean_stops_of_a_busy_worker_duplicate_nothing),
        WORKER_TEST_QUORUM(a_burst_of_acks_at_the_end_of_a_stop_is_not_dropped),
        WORKER_TEST(a_stop_gives_back_what_there_is_no_time_for),
        WORKER_TEST(a_silent_network_does_not_hold_up_a_stop),
        WORKER_TEST(a_stop_whose_acks_never_arrive_is_not_called_clean),
        WORKER_TEST(a_login_that_gets_no_answer_does_not_hold_up_a_stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
