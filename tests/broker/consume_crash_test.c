/* A program whose handler kills it. This one runs itself as that, as a supervisor would. */
#include "harness/loop_rig.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

enum { INNOCENTS = 30, CULPRIT_AT = 10, LEAST_CRASHES = 3, MOST_CRASHES = 8 };

static const char *self;
static volatile sig_atomic_t stopping;

static void stop(int signal_number) { stopping = signal_number; }

static int crash_or_print(rmqr_message *message, void *context) {
    (void)context;
    const amqp_bytes_t body = rmqr_message_body(message);
    if (bytes_are(body, "abort"))
        abort();
    printf("<%.*s>", (int)body.len, (const char *)body.bytes);
    return fflush(stdout);
}

static int be_the_program(const char *queue) {
    prctl(PR_SET_DUMPABLE, 0);
    signal(SIGTERM, stop);
    rmqr_options *options = rmqr_options_new(broker_url(), queue);
    rmqr_options_set_handler(options, crash_or_print, NULL);
    rmqr_options_set_stop_timeout_ms(options, 4000); /* a last run waits for three of these */
    loop_rig rig = {.scene = &(test_scene){.queue = format_name("%s", queue)}, .prefetch = 20};
    rig.consumer = rmqr_consumer_new(options, &rig.error);
    rmqr_options_free(options);
    if (!rig.consumer)
        fail_test("%s", rig.error.text);
    rig.connection = plain_connect(NULL);
    loop_subscribe(&rig);
    while (!stopping)
        loop_turn(&rig);
    rmqr_status status = rmqr_consumer_finish(rig.consumer, rig.connection, NULL);
    rmqr_consumer_free(rig.consumer);
    plain_close(rig.connection);
    return (int)status;
}

static bool is_settled(test_scene *scene, test_child *child, bool handled[INNOCENTS]) {
    bool all = true;
    for (int i = 0; i < INNOCENTS; i++)
        all &= handled[i] |= strstr(child_stdout(child), format_name("<%d>", i).text) != NULL;
    return all && client_depth(scene->client, scene->dlq.text) > 0;
}

static void only_the_culprit_is_dead_lettered(void **state) {
    test_scene *scene = ((loop_rig *)*state)->scene;
    for (int i = 0; i < INNOCENTS; i++) {
        if (i == CULPRIT_AT)
            scene_send(scene, "abort");
        scene_send(scene, format_name("%d", i).text);
    }
    bool handled[INNOCENTS] = {false};
    int crashes = -1;
    for (int status = 1; status != 0; assert_in_range(++crashes, 0, MOST_CRASHES)) {
        test_child *child = child_spawn(ARGS(self, scene->queue.text), NULL, NULL);
        WAIT_UNTIL(!child_running(child) || is_settled(scene, child, handled), PATIENCE_MS);
        child_signal(child, SIGTERM);
        status = child_wait(child, PATIENCE_MS);
        is_settled(scene, child, handled);
        if (status != 0 && status != 128 + SIGABRT)
            fail_test("it ended with %d: %s", status, child_stderr(child));
        child_free(child);
    }
    assert_in_range(crashes, LEAST_CRASHES, MOST_CRASHES);
    received *letter = scene_dead_letter(scene, "crash", 0);
    assert_true(bytes_are(letter->body, "abort"));
    received_free(letter);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 0);
    assert_int_equal(client_depth(scene->client, scene->queue.text), 0);
    assert_int_equal(client_depth(scene->client, format_name("%s.suspect", scene->queue.text).text),
                     0);
}

int main(int argc, char **argv) {
    if (argc == 2)
        return be_the_program(argv[1]);
    self = argv[0];
    const struct CMUnitTest tests[] = {LOOP_TEST_BOTH(only_the_culprit_is_dead_lettered)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
