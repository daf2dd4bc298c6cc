/* After the broker is killed, a classic queue marks its whole backlog as redelivered. */
#include "harness/numbered.h"
#include "support/broker.h"
#include "support/wait.h"

static void kill_and_start_broker(test_scene *scene) {
    client_close(scene->client);
    /* RabbitMQ 3.10 writes a new queue's record late, and a kill before that erases the queue. */
    broker_ctl(ARGS("eval", "catch mnesia:sync_log()."));
    broker_kill(1);
    broker_start(1);
    scene->client = client_connect(NULL);
}

static void only_the_first_of_it_are_copied_and_none_becomes_a_suspect(void **state) {
    test_scene *scene = *state;
    enum { BACKLOG = 5000, FIRST_OF_A_RUN = 256 };
    client_send_numbered(scene->client, scene->queue.text, BACKLOG);
    kill_and_start_broker(scene);
    scene_start(scene);
    scene_expect_each_once(scene, BACKLOG);
    assert_int_equal(scene_copies(scene), FIRST_OF_A_RUN);
    for (int nth = 1; nth <= FIRST_OF_A_RUN; nth++) {
        const journal_event strike = journal_await_event(scene->journal, RMQR_EVENT_SUSPECTED, nth);
        assert_string_equal(strike.target.text, scene->lane.text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKER_TEST(only_the_first_of_it_are_copied_and_none_becomes_a_suspect),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
