/* A real Rascal consumer makes a dead letter, and gets its replay. */
#include "harness/desk.h"

static void a_real_rascal_consumer_handles_its_replayed_letter(void **state) {
    test_desk *desk = *state;
    client_delete(desk->client, desk->queue.text);
    client_declare(desk->client, desk->queue.text, QUEUE_CLASSIC,
                   TABLE(entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", desk->dlq.text)));
    test_child *consumer =
        desk_start(desk, "NODE_PATH=$RMQRETRY_BUILD/rascal/node_modules exec node "
                         "\"$ROOT/tests/interop/rascal_consumer.js\" $Q");
    client_send(desk->client, desk->queue.text, "order 7", amqp_empty_table);
    WAIT_UNTIL(client_depth(desk->client, desk->dlq.text) == 1 || !child_running(consumer),
               PATIENCE_MS);
    assert_string_equal(child_stderr(consumer), "");
    desk_script(
        desk,
        "rmqretry list $DLQ --json | jq -c '[.queue == $q, .reason, .failed_at > \"2020\"]' "
        "--arg q $Q",
        0, "[true,\"billing is down\",true]");
    desk_script(desk, "rmqretry replay $DLQ", 0, "Replayed 1 of 1");
    command_finish(consumer, 0);
    assert_string_equal(child_stdout(consumer), "failed order 7\nhandled order 7\n");
    child_free(consumer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        AT_DESK(a_real_rascal_consumer_handles_its_replayed_letter, QUEUE_CLASSIC),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
