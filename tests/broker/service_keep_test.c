/* Messages that a handler keeps, and that the test's own thread finishes. Also thread numbers. */
#include "harness/service_rig.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* In the order in which they were kept. */
static _Atomic(rmqr_message *) kept[SCENE_MAX_NUMBERS];
static atomic_int kept_count, classified;

static int keep(rmqr_message *message, void *context) {
    (void)context;
    if (!rmqr_message_keep(message))
        return rmqr_fail(message, POISON_CODE, "not kept");
    kept[kept_count++] = message;
    return EINVAL; /* which is ignored */
}

static rmqr_verdict classify(rmqr_message *message, int code, void *context) {
    (void)message, (void)context;
    classified++;
    return code == EINVAL ? RMQR_POISON : RMQR_TRANSIENT;
}

static test_scene *add_keeper(service_rig *service, queue_type type) {
    for (int i = 0; i < kept_count; i++)
        kept[i] = NULL;
    kept_count = classified = 0;
    test_scene *scene = service_add(service, type);
    rmqr_options_set_handler(scene->options, keep, NULL);
    rmqr_options_set_classifier(scene->options, classify, NULL);
    return scene;
}

static rmqr_message *await_kept(int index) {
    WAIT_UNTIL(kept[index] != NULL, PATIENCE_MS);
    return kept[index];
}

/* A retry in another queue takes long enough for one more handler to start, if it were going to. */
static void expect_kept_to_stay(int count, test_scene *other) {
    await_kept(count - 1);
    const int calls = journal_calls(other->journal, "flaky");
    scene_send(other, "flaky");
    journal_await_call(other->journal, "flaky", calls + 2);
    assert_int_equal(kept_count, count);
}

static void each_kept_message_gets_its_own_result_in_any_order(void **state) {
    service_rig *service = *state;
    test_scene *scene = add_keeper(service, QUEUE_QUORUM);
    test_scene *next = service_add(service, QUEUE_CLASSIC);
    service_start(service);
    client_send_numbered(scene->client, scene->queue.text, 4);
    rmqr_emit(await_kept(3), "", next->queue.text, NULL, amqp_cstring_bytes("ok"));
    rmqr_message_finish(kept[3], 0);
    journal_await_call(next->journal, "ok", 1);
    rmqr_message_finish(kept[1], rmqr_fail(kept[1], EINVAL, "no customer"));
    scene_expect_dead(scene, "1", "poison");
    rmqr_message_finish(kept[2], EAGAIN);
    assert_true(bytes_are(rmqr_message_body(await_kept(4)), "2"));
    assert_int_equal(rmqr_message_attempt(kept[4]), 2);
    rmqr_message_finish(kept[4], 0);
    assert_true(bytes_are(rmqr_message_body(kept[0]), "0"));
    rmqr_message_finish(kept[0], 0);
    service_stop(service);
    assert_int_equal(service_count(service, scene, RMQR_COUNT_SUCCEEDED), 3);
    scene_expect_left(scene, NULL);
}

static void *finish_as_success(void *message) {
    rmqr_message_finish(message, 0);
    return NULL;
}

/* Half of them on this thread, and half on another. */
static int finish_before_returning(rmqr_message *message, void *calls) {
    pthread_t thread;
    rmqr_message_keep(message);
    if ((*(atomic_int *)calls)++ % 2 == 0)
        rmqr_message_finish(message, 0);
    else if (pthread_create(&thread, NULL, finish_as_success, message) == 0)
        pthread_join(thread, NULL);
    return EINVAL;
}

static void a_message_may_be_finished_before_its_handler_returns(void **state) {
    service_rig *service = *state;
    test_scene *scene = service_add(service, QUEUE_CLASSIC);
    rmqr_options_set_handler(scene->options, finish_before_returning, &scene->started);
    rmqr_options_set_threads(scene->options, 3);
    client_send_numbered(scene->client, scene->queue.text, 500);
    service_start(service);
    WAIT_UNTIL(service_count(service, scene, RMQR_COUNT_SUCCEEDED) == 500, PATIENCE_MS);
    service_stop(service);
    assert_int_equal(scene->started, 500);
    service_expect_no_copies(service, scene);
    scene_expect_left(scene, NULL);
}

static void expect_bound(service_rig *service, test_scene *scene, int bound) {
    test_scene *other = service_add(service, QUEUE_CLASSIC);
    client_send_numbered(scene->client, scene->queue.text, bound + 10);
    service_start(service);
    expect_kept_to_stay(bound, other);
    char *metrics = rmqr_worker_metrics(service->worker, NULL);
    assert_contains(
        metrics,
        format_name("rmqretry_hold{queue=\"%s\",reason=\"max_kept\"} 1", scene->queue.text).text);
    free(metrics);
    rmqr_message_finish(kept[0], 0);
    expect_kept_to_stay(bound + 1, other);
    for (int i = 1; i < bound + 10; i++)
        rmqr_message_finish(await_kept(i), 0);
    service_stop(service);
    service_expect_no_copies(service, scene);
    scene_expect_left(scene, NULL);
}

static void by_default_256_are_kept(void **state) {
    expect_bound(*state, add_keeper(*state, QUEUE_QUORUM), 256);
}

static void no_more_than_max_kept_are_kept(void **state) {
    test_scene *scene = add_keeper(*state, QUEUE_CLASSIC);
    rmqr_options_set_threads(scene->options, 2);
    rmqr_options_set_max_kept(scene->options, 7);
    expect_bound(*state, scene, 7);
}

static void a_kept_message_times_out_and_its_late_result_is_ignored(void **state) {
    service_rig *service = *state;
    test_scene *scene = add_keeper(service, QUEUE_CLASSIC);
    rmqr_options_set_handler_timeout_ms(scene->options, 100);
    service_start(service);
    scene_send(scene, "slow");
    const journal_event dead = journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 1);
    assert_int_equal(dead.code, ETIMEDOUT);
    scene_expect_dead(scene, "slow", "exhausted");
    assert_int_equal(kept_count, 3);
    assert_int_equal(rmqr_message_time_left_ms(kept[0]), 0);
    assert_true(bytes_are(rmqr_message_body(kept[0]), "slow"));
    rmqr_emit(kept[0], "", scene->queue.text, NULL, amqp_cstring_bytes("too late"));
    rmqr_message_finish(kept[0], 0);
    rmqr_message_finish(kept[1], EINVAL);
    service_stop(service);
    assert_int_equal(service_count(service, scene, RMQR_COUNT_SUCCEEDED), 0);
    service_free_worker(service);
    rmqr_message_finish(kept[2], EINVAL);
    assert_int_equal(classified, 0);
    scene_expect_left(scene, NULL);
}

static void kept_messages_that_time_out_do_not_pile_up(void **state) {
    enum { MAX_KEPT = 20, COUNT = 200 };
    service_rig *service = *state;
    test_scene *scene = add_keeper(service, QUEUE_CLASSIC);
    rmqr_options_set_handler_timeout_ms(scene->options, 30);
    rmqr_options_set_max_kept(scene->options, MAX_KEPT);
    rmqr_options_set_retries(scene->options, 0);
    client_send_numbered(scene->client, scene->queue.text, COUNT);
    service_create(service);
    service_run(service);
    WAIT_UNTIL(service_state(service, scene) == RMQR_STATE_STALLED || kept_count == COUNT,
               PATIENCE_MS);
    assert_in_range(kept_count, MAX_KEPT, 2 * MAX_KEPT + RMQR_MAX_HUNG_THREADS);
    assert_contains(journal_await_event(scene->journal, RMQR_EVENT_STALLED, 1).text.text, "kept");
    for (int i = 0; i < COUNT; i++)
        rmqr_message_finish(await_kept(i), 0);
    service_stop(service);
    scene_expect_left(scene, NULL);
}

static void the_breaker_counts_kept_messages_and_probes_with_one(void **state) {
    service_rig *service = *state;
    test_scene *scene = add_keeper(service, QUEUE_CLASSIC);
    test_scene *other = service_add(service, QUEUE_CLASSIC);
    rmqr_options_set_breaker_failures(scene->options, 3);
    rmqr_options_set_breaker_probe_ms(scene->options, 10);
    service_start(service);
    client_send_numbered(scene->client, scene->queue.text, 10);
    await_kept(9);
    /* Or the first retry could be back before the third failure. */
    assert_int_equal(rmqr_worker_pause(service->worker, scene->queue.text, NULL), RMQR_OK);
    WAIT_UNTIL(client_consumers(scene->client, scene->queue.text) == 0, PATIENCE_MS);
    for (int i = 0; i < 10; i++)
        rmqr_message_finish(kept[i], EAGAIN);
    journal_await_event(scene->journal, RMQR_EVENT_BREAKER_OPENED, 1);
    assert_int_equal(rmqr_worker_resume(service->worker, scene->queue.text, NULL), RMQR_OK);
    expect_kept_to_stay(11, other);
    for (int i = 10; i < 20; i++)
        rmqr_message_finish(await_kept(i), 0);
    journal_await_event(scene->journal, RMQR_EVENT_BREAKER_CLOSED, 1);
    service_stop(service);
    assert_int_equal(service_count(service, scene, RMQR_COUNT_RETRIED), 3);
    assert_true(service_count(service, scene, RMQR_COUNT_DEFERRED) >= 7);
    scene_expect_left(scene, NULL);
}

static void a_stop_waits_for_kept_messages(void **state) {
    service_rig *service = *state;
    test_scene *scene = add_keeper(service, QUEUE_CLASSIC);
    service_start(service);
    client_send_numbered(scene->client, scene->queue.text, 2);
    await_kept(1);
    rmqr_worker_stop(service->worker);
    WAIT_UNTIL(client_consumers(scene->client, scene->queue.text) == 0, PATIENCE_MS);
    rmqr_message_finish(kept[1], 0);
    rmqr_message_finish(kept[0], EINVAL);
    service_stop(service);
    scene_expect_dead(scene, "0", "poison");
    scene_expect_left(scene, NULL);
}

static void what_outlasts_the_stop_returns_and_can_be_finished_after_the_free(void **state) {
    service_rig *service = *state;
    test_scene *scene = add_keeper(service, QUEUE_CLASSIC);
    rmqr_options_set_stop_timeout_ms(scene->options, 100);
    rmqr_options_set_breaker_failures(scene->options, 1);
    service_start(service);
    client_send_numbered(scene->client, scene->queue.text, 4);
    await_kept(3);
    assert_int_equal(service_finish(service), RMQR_E_TIMEOUT);
    rmqr_message_finish(kept[0], 0);
    service_free_worker(service);
    rmqr_emit(kept[1], "", scene->queue.text, NULL, amqp_cstring_bytes("too late"));
    rmqr_message_finish(kept[1], 0);
    rmqr_message_finish(kept[2], EAGAIN);
    assert_true(bytes_are(rmqr_message_body(kept[3]), "3"));
    rmqr_message_finish(kept[3], EINVAL);
    WAIT_UNTIL(scene_depth(scene) == 4, PATIENCE_MS);
    /* The program has every right to have freed the classifier's context by now. */
    assert_int_equal(classified, 0);
}

static void a_kept_message_outlives_its_connection_and_does_not_run_again(void **state) {
    service_rig *service = *state;
    test_scene *scene = add_keeper(service, QUEUE_CLASSIC);
    scene_use_proxy(scene);
    rmqr_options_set_handler(scene->options, keep, NULL);
    service_start(service);
    client_send_numbered(scene->client, scene->queue.text, 20);
    await_kept(19);
    proxy_refuse(scene->proxy);
    proxy_cut(scene->proxy);
    WAIT_UNTIL(scene_depth(scene) == 20, PATIENCE_MS);
    for (int i = 0; i < 10; i++)
        rmqr_message_finish(kept[i], i == 5 ? EINVAL : 0);
    proxy_resume(scene->proxy);
    scene_send(scene, "last");
    assert_true(bytes_are(rmqr_message_body(await_kept(20)), "last"));
    for (int i = 10; i <= 20; i++)
        rmqr_message_finish(kept[i], 0);
    scene_expect_dead(scene, "5", "poison");
    service_stop(service);
    scene_expect_left(scene, NULL);
}

enum { BATCH_SIZE = 40, CULPRIT = 17, CRASHED = 9 };

/* Finishes what has been kept every 20 ms, and dies on a batch that has the culprit in it. */
static void *finish_batches(void *successes) {
    for (int begin = 0, end = 0;; begin = end, sleep_ms(20)) {
        long numbers[SCENE_MAX_NUMBERS];
        for (; kept[end]; end++) {
            const amqp_bytes_t body = rmqr_message_body(kept[end]);
            numbers[end] =
                strtol(format_name("%.*s", (int)body.len, (char *)body.bytes).text, 0, 10);
            if (numbers[end] == CULPRIT)
                _exit(CRASHED);
        }
        for (int i = begin; i < end; i++) {
            ((atomic_int *)successes)[numbers[i]]++;
            rmqr_message_finish(kept[i], 0);
        }
    }
    return NULL;
}

static pid_t fork_worker(test_scene *scene, atomic_int *successes) {
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child > 0)
        return child;
    pthread_t thread;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    rmqr_worker *worker = rmqr_worker_new(scene->options, NULL);
    _exit(!worker || pthread_create(&thread, NULL, finish_batches, successes) ||
          rmqr_worker_run(worker, NULL));
}

static bool is_sorted_out(test_scene *scene, const atomic_int *successes) {
    for (int number = 0; number < BATCH_SIZE; number++)
        if (number != CULPRIT && successes[number] == 0)
            return false;
    return client_depth(scene->client, scene->dlq.text) > 0;
}

static void the_quarantine_finds_the_message_that_crashes_a_batch(void **state) {
    test_scene *scene = add_keeper(*state, QUEUE_CLASSIC);
    rmqr_options_set_stop_timeout_ms(scene->options,
                                     4000); /* a last run waits for three of these */
    const size_t size = BATCH_SIZE * sizeof(atomic_int);
    atomic_int *successes =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(successes != MAP_FAILED);
    client_send_numbered(scene->client, scene->queue.text, BATCH_SIZE);
    for (int crashes = 0;; crashes++) {
        assert_in_range(crashes, 0, 8);
        const pid_t child = fork_worker(scene, successes);
        int status = 0;
        WAIT_UNTIL(waitpid(child, &status, WNOHANG) == child || is_sorted_out(scene, successes),
                   PATIENCE_MS);
        if (status == 0) {
            kill(child, SIGKILL);
            waitpid(child, NULL, 0);
            break;
        }
        assert_int_equal(WEXITSTATUS(status), CRASHED);
    }
    assert_true(is_sorted_out(scene, successes));
    munmap(successes, size);
    scene_expect_dead(scene, format_name("%d", CULPRIT).text, "crash");
}

static atomic_int users_of[4 + RMQR_MAX_HUNG_THREADS], clashes;

static int use_own_resource(rmqr_message *message, void *context) {
    test_scene *scene = context;
    atomic_int *users = &users_of[rmqr_message_thread(message)];
    clashes += ++*users != 1;
    scene->running++;
    while (scene->gate == 0)
        sleep_ms(2);
    --*users;
    scene->running--;
    return 0;
}

static void expect_numbers_in_use(test_scene *scene, int count) {
    WAIT_UNTIL(scene->running == count, PATIENCE_MS);
    for (int number = 0; number < count; number++)
        assert_int_equal(users_of[number], 1);
    scene->gate = GATE_OPEN;
    WAIT_UNTIL(scene->running == 0, PATIENCE_MS);
}

static void threads_are_numbered_from_0_in_each_queue(void **state) {
    service_rig *service = *state;
    service_add(service, QUEUE_CLASSIC);
    test_scene *scene = service_add(service, QUEUE_CLASSIC);
    rmqr_options_set_handler(scene->options, use_own_resource, scene);
    rmqr_options_set_threads(scene->options, 4);
    scene->gate = 0;
    service_start(service);
    client_send_numbered(scene->client, scene->queue.text, 300);
    expect_numbers_in_use(scene, 4);
    WAIT_UNTIL(service_count(service, scene, RMQR_COUNT_SUCCEEDED) == 300, PATIENCE_MS);
    assert_int_equal(clashes, 0);
}

static void a_thread_that_hangs_keeps_its_number(void **state) {
    service_rig *service = *state;
    test_scene *scene = service_add(service, QUEUE_CLASSIC);
    rmqr_options_set_handler(scene->options, use_own_resource, scene);
    rmqr_options_set_handler_timeout_ms(scene->options, 50);
    scene->gate = 0;
    service_start(service);
    scene_send(scene, "hangs");
    scene_expect_dead(scene, "hangs", "exhausted");
    expect_numbers_in_use(scene, 3);
    assert_int_equal(clashes, 0);
}

static void nothing_is_kept_under_dispatch(void **state) {
    test_scene *scene = *state;
    scene->handler = keep;
    scene_start(scene);
    scene_send(scene, "ok");
    received_free(scene_dead_letter(scene, "poison", 0));
    scene_finish(scene);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(each_kept_message_gets_its_own_result_in_any_order),
        SERVICE_TEST(a_message_may_be_finished_before_its_handler_returns),
        SERVICE_TEST(by_default_256_are_kept),
        SERVICE_TEST(no_more_than_max_kept_are_kept),
        SERVICE_TEST(a_kept_message_times_out_and_its_late_result_is_ignored),
        SERVICE_TEST(kept_messages_that_time_out_do_not_pile_up),
        SERVICE_TEST(the_breaker_counts_kept_messages_and_probes_with_one),
        SERVICE_TEST(a_stop_waits_for_kept_messages),
        SERVICE_TEST(what_outlasts_the_stop_returns_and_can_be_finished_after_the_free),
        SERVICE_TEST(a_kept_message_outlives_its_connection_and_does_not_run_again),
        SERVICE_TEST(the_quarantine_finds_the_message_that_crashes_a_batch),
        SERVICE_TEST(threads_are_numbered_from_0_in_each_queue),
        SERVICE_TEST(a_thread_that_hangs_keeps_its_number),
        ONE_WAY(nothing_is_kept_under_dispatch, WAY_DISPATCH),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
