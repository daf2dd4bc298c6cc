/* Workers that die. This program runs itself as the worker, and restarts it as a supervisor would.
 */
#include "harness/numbered.h"
#include "support/broker.h"
#include "support/wait.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { PREFETCH = 50, INNOCENTS = PREFETCH - 1, CRASHES_TO_CONVICT = 5 };

/* A worker waits this long for a strike's copy and ack. A crash after that can double the culprit.
 */
enum { STRIKE_PATIENCE_MS = 2000 };

static const char *self;
static rmqr_worker *worker;

static void segfault(void) {
    volatile char *page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *page = 0;
}

/* Prints each body that it has handled. */
static int crash_or_print(rmqr_message *message, void *context) {
    (void)context;
    const amqp_bytes_t body = rmqr_message_body(message);
    sleep_ms(5);
    if (bytes_are(body, "abort"))
        abort();
    if (bytes_are(body, "segfault"))
        segfault();
    printf("%.*s\n", (int)body.len, (const char *)body.bytes);
    return fflush(stdout);
}

static int never_return(rmqr_message *message, void *context) {
    (void)message;
    (void)context;
    return pause();
}

static void stop_on_signal(int number) {
    (void)number;
    rmqr_worker_stop(worker); /* NOLINT(bugprone-signal-handler,cert-sig30-c): it is safe here */
}

static int be_the_worker(const char *queue, const char *mode) {
    /* No core files, and no sanitizer's report of the intended fault. */
    prctl(PR_SET_DUMPABLE, 0);
    signal(SIGSEGV, SIG_DFL);
    rmqr_options *options = numbered_options(broker_url(), queue);
    rmqr_options_set_handler(options, strcmp(mode, "slow") == 0 ? never_return : crash_or_print,
                             NULL);
    rmqr_options_set_threads(options, 4);
    rmqr_options_set_prefetch(options, PREFETCH);
    if (strcmp(mode, "unguarded") == 0)
        rmqr_options_set_crash_quarantine(options, false);
    rmqr_error error;
    worker = rmqr_worker_new(options, &error);
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = stop_on_signal}, NULL);
    if (!worker || rmqr_worker_run(worker, &error) != RMQR_OK)
        fprintf(stderr, "%s\n", error.text);
    else
        error.status = RMQR_OK;
    fflush(stderr);
    _exit((int)error.status);
}

static test_child *spawn_worker(test_scene *scene, const char *mode) {
    return child_spawn(ARGS(self, scene->queue.text, mode), NULL, NULL);
}

static bool all_are_settled(test_scene *scene, test_child *child) {
    char *end = NULL;
    for (const char *line = child_stdout(child); strchr(line, '\n'); line = end + 1)
        scene->successes[strtol(line, &end, 10)] = 1;
    return scene_succeeded(scene, INNOCENTS) == INNOCENTS &&
           client_depth(scene->client, scene->dlq.text) > 0;
}

/* Runs a worker until it dies or has nothing left to do, and returns its exit status. */
static int run_a_worker(test_scene *scene, const char *mode) {
    test_child *child = spawn_worker(scene, mode);
    WAIT_UNTIL(!child_running(child) || all_are_settled(scene, child), PATIENCE_MS);
    child_signal(child, SIGTERM);
    const int status = child_wait(child, PATIENCE_MS);
    all_are_settled(scene, child);
    fputs(child_stderr(child), stderr);
    child_free(child);
    return status;
}

/* False if the count is off, and a worker lived for so long that a stall can be the reason. */
static bool convict(test_scene *scene, const char *culprit, int fatal_signal) {
    for (int number = 0; number < INNOCENTS; number++) {
        if (number == 10)
            scene_send(scene, culprit);
        scene_send(scene, format_name("%d", number).text);
    }
    int crashes = 0;
    bool stalled = false;
    for (;;) {
        const int64_t began_ms = now_ms();
        const int status = run_a_worker(scene, "guarded");
        if (status == 0)
            break;
        assert_int_equal(status, 128 + fatal_signal);
        stalled |= now_ms() - began_ms >= STRIKE_PATIENCE_MS;
        if (++crashes > CRASHES_TO_CONVICT && stalled)
            return false;
        assert_in_range(crashes, 1, CRASHES_TO_CONVICT);
    }
    assert_int_equal(crashes, CRASHES_TO_CONVICT);
    scene_expect_dead(scene, culprit, "crash");
    const int64_t left = client_depth(scene->client, scene->dlq.text) +
                         client_depth(scene->client, scene->suspects.text);
    assert_true(left == 0 || stalled);
    return left == 0;
}

static void expect_only_the_culprit_to_die(void **state, const char *culprit, int fatal_signal) {
    for (int tries = 1; !convict(*state, culprit, fatal_signal); tries++) {
        assert_in_range(tries, 1, 2);
        numbered_renew(state);
    }
}

static void of_fifty_prefetched_only_the_one_that_aborts_is_dead_lettered(void **state) {
    expect_only_the_culprit_to_die(state, "abort", SIGABRT);
}

static void of_fifty_prefetched_only_the_one_that_segfaults_is_dead_lettered(void **state) {
    expect_only_the_culprit_to_die(state, "segfault", SIGSEGV);
}

static void without_the_quarantine_a_crashing_message_stays_in_its_queue(void **state) {
    test_scene *scene = *state;
    scene_send(scene, "abort");
    for (int run = 0; run <= CRASHES_TO_CONVICT; run++)
        assert_int_equal(run_a_worker(scene, "unguarded"), 128 + SIGABRT);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 0);
    assert_int_equal(client_depth(scene->client, scene->suspects.text), -1);
    scene_expect_left(scene, "abort");
}

static void killing_a_worker_dead_letters_nothing_even_with_no_retries(void **state) {
    test_scene *scene = *state;
    client_send_numbered(scene->client, scene->queue.text, PREFETCH);
    test_child *child = spawn_worker(scene, "slow");
    WAIT_UNTIL(scene_depth(scene) == 0, PATIENCE_MS);
    child_free(child);

    rmqr_options_set_retries(scene->options, 0);
    rmqr_options_set_prefetch(scene->options, PREFETCH);
    scene_start(scene);
    scene_expect_each_once(scene, PREFETCH);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_SUSPECTED),
                     scene->type == QUEUE_QUORUM ? 0 : PREFETCH);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 0);
}

int main(int argc, char **argv) {
    if (argc == 3)
        return be_the_worker(argv[1], argv[2]);
    self = argv[0];
    const struct CMUnitTest tests[] = {
        WORKER_TEST_BOTH(of_fifty_prefetched_only_the_one_that_aborts_is_dead_lettered),
        WORKER_TEST(of_fifty_prefetched_only_the_one_that_segfaults_is_dead_lettered),
        WORKER_TEST(without_the_quarantine_a_crashing_message_stays_in_its_queue),
        WORKER_TEST_BOTH(killing_a_worker_dead_letters_nothing_even_with_no_retries),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
