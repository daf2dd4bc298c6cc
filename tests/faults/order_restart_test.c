/* An ordered queue's worker and its standby live through a killed broker. */
#include "harness/accounts.h"

static void the_order_outlasts_a_killed_broker(void **state) {
    enum { COUNT = 2000, BEFORE_THE_KILL = 500 };
    test_scene *scene = *state;
    accounts_begin(scene);
    accounts_declare(scene);
    rmqr_options_set_threads(scene->options, 4);
    scene->flaky_every = 11;
    scene->gate = BEFORE_THE_KILL;
    client_send_numbered(scene->client, scene->queue.text, COUNT);
    scene_start(scene);
    test_consumer *first = scene->consumer;
    scene_start(scene);
    WAIT_UNTIL(scene->started > BEFORE_THE_KILL, PATIENCE_MS);

    client_close(scene->client);
    /* A new queue's records are written late, and a kill before that erases the queue. */
    broker_ctl(ARGS("eval", "timer:sleep(3000), catch mnesia:sync_log()."));
    broker_kill(1);
    scene->gate = GATE_OPEN;
    broker_start(1);
    scene->client = client_connect(NULL);
    accounts_expect_order(scene, COUNT);
    consumer_stop(first);
}

int main(void) {
    const struct CMUnitTest tests[] = {WORKER_TEST_BOTH(the_order_outlasts_a_killed_broker)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
