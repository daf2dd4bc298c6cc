/* What many idle queues cost. It is a program of its own, since it measures the whole process. */
#include "harness/service_rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED
#endif

enum { QUEUES = 50, MOST_BYTES = 20000000, SET_UP_MS = 4 * PATIENCE_MS };

static void expect_small(const char *when) {
    char line[128] = "";
    char *resident = NULL;
    FILE *statm = fopen("/proc/self/statm", "r");
    assert_non_null(statm);
    assert_non_null(fgets(line, sizeof line, statm));
    (void)fclose(statm);
    (void)strtol(line, &resident, 10);
    const long bytes = strtol(resident, NULL, 10) * sysconf(_SC_PAGESIZE);
    print_message("%s: %.1f MB resident\n", when, (double)bytes / 1e6);
#ifndef SANITIZED /* their own memory is many times the worker's */
    assert_in_range(bytes, 1, MOST_BYTES);
#endif
}

/* The queues are as few as can be, to spare the broker: names cost the worker the same anyway. */
static rmqr_options *options_for(test_scene *scene, int number) {
    rmqr_options *options =
        numbered_options(NULL, format_name("%s-%d", scene->queue.text, number).text);
    rmqr_options_set_handler(options, journal_handle, scene->journal);
    rmqr_options_set_dlq(options, scene->dlq.text);
    return options;
}

static void delete_queue(const rmqr_queue *queue, void *client) {
    client_delete(client, queue->name);
}

static void fifty_idle_queues_take_under_20_mb(void **state) {
    service_rig *service = *state;
    test_scene *scene = service_add(service, QUEUE_CLASSIC);
    scene_use_proxy(scene);
    const int64_t began_ms = now_ms();
    service_create(service);
    for (int number = 1; number < QUEUES; number++) {
        rmqr_error error;
        rmqr_options *options = options_for(scene, number);
        const rmqr_engine *engine = rmqr_worker_add_queue(service->worker, options, &error);
        rmqr_options_free(options);
        if (!engine)
            fail_test("queue %d: %s", number, error.text);
    }
    service_run(service);
    journal_await_event(scene->journal, RMQR_EVENT_CONSUMING, QUEUES);
    expect_small(format_name("started in %d ms", (int)(now_ms() - began_ms)).text);

    /* A copy shows that the publishing connection is at work too. */
    for (int round = 1; round <= 2; round++) {
        scene_send(scene, "flaky");
        WAIT_UNTIL(journal_calls(scene->journal, "flaky") == 2 * round, SET_UP_MS);
        if (round == 2)
            break;
        proxy_cut(scene->proxy);
        journal_await_event(scene->journal, RMQR_EVENT_CONSUMING, 2 * QUEUES);
    }
    expect_small("after a reconnect");

    /* With this many channels their buffers are small, and a frame must not have to fit one. */
    char *large = large_poison(300000);
    scene_send(scene, large);
    scene_expect_dead(scene, large, "poison");
    free(large);
    service_stop(service);

    for (int number = 1; number < QUEUES; number++) {
        rmqr_options *options = options_for(scene, number);
        assert_int_equal(rmqr_queues_describe(options, delete_queue, scene->client, NULL), RMQR_OK);
        rmqr_options_free(options);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {SERVICE_TEST(fifty_idle_queues_take_under_20_mb)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
