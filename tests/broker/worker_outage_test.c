/* Breakers that see too little of an outage, and failures that only look like one. */
#include "harness/numbered.h"

enum { BREAKER_FAILURES = 5 };

/* The workers take turns, so none sees five failures before the messages have used their retries.
 */
static void a_fleet_dead_letters_nothing_in_an_outage_that_outlasts_the_retries(void **state) {
    enum { WORKERS = 8, COUNT = 4, ATTEMPTS = 3 };
    test_scene *scene = *state;
    test_consumer *fleet[WORKERS];
    rmqr_options_set_breaker_failures(scene->options, BREAKER_FAILURES);
    rmqr_options_set_breaker_probe_ms(scene->options, 20);
    for (int i = 0; i < WORKERS; i++)
        fleet[i] = consumer_start(WAY_WORKER, NULL, NULL, scene->options, scene->journal);
    scene->outage = true;
    client_send_numbered(scene->client, scene->queue.text, COUNT);
    WAIT_UNTIL(scene->started > COUNT * (ATTEMPTS + 1) ||
                   journal_events(scene->journal, RMQR_EVENT_DEAD_LETTERED) > 0,
               PATIENCE_MS);
    scene->outage = false;
    WAIT_UNTIL(scene_succeeded(scene, COUNT) +
                       journal_events(scene->journal, RMQR_EVENT_DEAD_LETTERED) >=
                   COUNT,
               PATIENCE_MS);
    for (int i = 0; i < WORKERS; i++)
        consumer_stop(fleet[i]);
    assert_int_equal(client_depth(scene->client, scene->dlq.text), 0);
    assert_int_equal(scene_succeeded(scene, COUNT), COUNT);
}

/* Each opening costs the healthy messages a probe interval, so the openings are what is counted. */
static void a_tenant_that_always_fails_does_not_keep_opening_the_breaker(void **state) {
    enum { HEALTHY = 40, FAILING_EACH = 8, MOST_OPENINGS = 3 };
    test_scene *scene = *state;
    rmqr_options_set_breaker_failures(scene->options, BREAKER_FAILURES);
    rmqr_options_set_breaker_probe_ms(scene->options, 100);
    for (int number = 0; number < HEALTHY; number++) {
        for (int i = 0; i < FAILING_EACH; i++)
            scene_send(scene, "fail");
        scene_send(scene, format_name("%d", number).text);
    }
    scene_start(scene);
    WAIT_UNTIL(scene_succeeded(scene, HEALTHY) == HEALTHY, 2 * PATIENCE_MS);
    scene_stop(scene);

    /* Once only failures are left, they do look like an outage. */
    const int64_t done_ms =
        journal_await_call(scene->journal, format_name("%d", HEALTHY - 1).text, 1).at_ms;
    int openings = 0;
    for (int nth = journal_events(scene->journal, RMQR_EVENT_BREAKER_OPENED); nth > 0; nth--)
        openings +=
            journal_await_event(scene->journal, RMQR_EVENT_BREAKER_OPENED, nth).at_ms < done_ms;
    assert_in_range(openings, 0, MOST_OPENINGS);
    assert_int_equal(scene->started, HEALTHY);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKER_TEST_BOTH(a_fleet_dead_letters_nothing_in_an_outage_that_outlasts_the_retries),
        WORKER_TEST(a_tenant_that_always_fails_does_not_keep_opening_the_breaker),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
