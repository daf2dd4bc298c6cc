/* After the broker is killed, a classic queue marks its whole backlog as redelivered. */
#include "harness/worker_rig.h"
#include "support/broker.h"
#include "support/wait.h"

static void kill_and_start_broker(worker_rig *rig) {
    client_close(rig->client);
    broker_kill(1);
    broker_start(1);
    rig->client = client_connect(NULL);
}

static void only_the_first_of_it_are_copied_and_none_becomes_a_suspect(void **state) {
    worker_rig *rig = *state;
    enum { BACKLOG = 5000, FIRST_OF_A_RUN = 256 };
    client_send_numbered(rig->client, rig->queue.text, BACKLOG);
    kill_and_start_broker(rig);
    rig_start(rig);
    rig_expect_each_once(rig, BACKLOG);
    assert_int_equal(rig_copies(rig), FIRST_OF_A_RUN);
    for (int nth = 1; nth <= FIRST_OF_A_RUN; nth++) {
        const journal_event strike = journal_await_event(rig->journal, RMQR_EVENT_SUSPECTED, nth);
        assert_string_equal(strike.target.text, rig->lane.text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIG_TEST(only_the_first_of_it_are_copied_and_none_becomes_a_suspect),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
