/* A replay that watches, and what a replay changes in a message. */
#include "harness/desk.h"
#include "harness/users.h"

#include <signal.h>

/* Letters with the bodies "0" on, which died of something else than the worker below does. */
static void bury_numbered(test_desk *desk, int count) {
    desk_script(desk,
                format_name("jq -nc 'range(%d) | {format: 1, body: tostring, headers: [{key: "
                            "\"x-failure-reason\", type: \"string\", value: \"timeout\"}]}' | "
                            "rmqretry import - --to $DLQ",
                            count)
                    .text,
                0, "Published");
}

/* It takes the messages from `first_bad` on for poison. */
static test_child *start_worker(test_desk *desk, int first_bad) {
    test_child *worker = desk_start(
        desk, format_name("exec \"$RMQRETRY_CLI\" run $Q --retries 0 --no-quarantine -- sh -c "
                          "'[ $(cat) -lt %d ] || { echo still broken >&2; exit 65; }'",
                          first_bad)
                  .text);
    WAIT_UNTIL(client_consumers(desk->client, desk->queue.text) > 0, PATIENCE_MS);
    return worker;
}

static void stop_worker(test_desk *desk, test_child *worker) {
    desk_expect_depth(desk, desk->queue.text, 0);
    child_signal(worker, SIGTERM);
    command_finish(worker, 0);
    child_free(worker);
}

static void canaries_that_come_back_stop_the_replay(void **state) {
    test_desk *desk = *state;
    bury_numbered(desk, 400);
    test_child *worker = start_worker(desk, 0);
    test_child *replay =
        desk_start(desk, "rmqretry replay $DLQ --to $Q --canary 5 --canary-wait 1h");
    command_finish(replay, 1);
    assert_contains(child_stdout(replay), "Replayed 5 of 400 letters; ");
    assert_contains(child_stderr(replay), "still broken");
    child_free(replay);
    stop_worker(desk, worker);
    desk_expect_depth(desk, desk->dlq.text, 400);
    desk_expect_numbers(desk, desk->dlq.text, 400);
}

static void the_watch_goes_on_after_the_canaries(void **state) {
    test_desk *desk = *state;
    bury_numbered(desk, 3000);
    test_child *worker = start_worker(desk, 20);
    desk_script(desk,
                "rmqretry replay $DLQ --to $Q --canary 3 --canary-wait 500ms --rate 30 --json >f; "
                "echo $? $(jq '.replayed > 20 and .replayed < 3000 and .returned > 0' f)",
                0, "1 true");
    stop_worker(desk, worker);
    desk_expect_depth(desk, desk->dlq.text, 2980);
}

static void letters_that_fail_after_the_last_is_sent_fail_the_run(void **state) {
    test_desk *desk = *state;
    bury_numbered(desk, 3);
    test_child *worker = start_worker(desk, 2);
    desk_script(desk, "rmqretry replay $DLQ --to $Q --canary 10 --canary-wait 1h", 1,
                "Replayed 3 of 3 letters; 1 came back.");
    stop_worker(desk, worker);
}

static void canaries_that_nobody_tries_stop_the_replay(void **state) {
    test_desk *desk = *state;
    bury_numbered(desk, 40);
    desk_script(desk, "rmqretry replay $DLQ --to $Q --canary 5 --canary-wait 100ms", 1,
                "has no consumer");
    desk_expect_depth(desk, desk->queue.text, 5);
    desk_expect_depth(desk, desk->dlq.text, 35);
}

static void canaries_that_die_into_another_dlq_stop_the_replay(void **state) {
    test_desk *desk = *state;
    test_name errors = format_name("%s_error", desk->queue.text);
    client_declare(desk->client, errors.text, QUEUE_CLASSIC, amqp_empty_table);
    client_send_numbered(desk->client, errors.text, 20);
    desk_bury(desk, "earlier", "poison", "bad");
    test_child *worker = start_worker(desk, 1);
    /* The first is handled, and what the DLQ held before does not count. */
    desk_script(desk, "rmqretry replay ${Q}_error --to $Q --limit 1 --canary 1 --canary-wait 1s", 0,
                "Replayed 1 of 20");
    desk_script(desk, "rmqretry replay ${Q}_error --to $Q --canary 2 --canary-wait 1h", 1,
                format_name("'%s' has grown", desk->dlq.text).text);
    stop_worker(desk, worker);
    desk_expect_depth(desk, errors.text, 17);
    client_delete(desk->client, errors.text);
}

/* It holds one message and leaves the rest, as a worker does while its breaker is open. */
static amqp_connection_state_t start_idle_consumer(test_desk *desk) {
    amqp_connection_state_t connection = plain_connect(NULL);
    assert_non_null(amqp_basic_qos(connection, CLIENT_CHANNEL, 0, 1, false));
    assert_non_null(amqp_basic_consume(connection, CLIENT_CHANNEL,
                                       amqp_cstring_bytes(desk->queue.text), amqp_empty_bytes,
                                       false, false, false, amqp_empty_table));
    return connection;
}

static void send_letter_of(test_desk *desk, const char *queue) {
    client_send(desk->client, desk->dlq.text, "", TABLE(entry_text("x-original-queue", queue)));
}

static void every_canarys_queue_needs_a_consumer(void **state) {
    test_desk *desk = *state;
    test_name unserved = unique_name("unserved");
    client_declare(desk->client, unserved.text, QUEUE_CLASSIC, amqp_empty_table);
    amqp_connection_state_t idle = start_idle_consumer(desk);
    for (int i = 0; i < 4; i++)
        send_letter_of(desk, i % 3 ? desk->queue.text : unserved.text);
    desk_script(desk, "rmqretry replay $DLQ --canary 2 --canary-wait 100ms", 1,
                format_name("'%s' has no consumer", unserved.text).text);
    desk_expect_depth(desk, desk->dlq.text, 2);
    /* For a queue that turns up after the canaries, it is too late to stop. */
    desk_script(desk, "rmqretry replay $DLQ --canary 1 --canary-wait 100ms", 0,
                format_name("warning: queue '%s' has no consumer", unserved.text).text);
    plain_close(idle);
    client_delete(desk->client, unserved.text);
}

/* Every broker refuses to describe another connection's exclusive queue. */
static void a_canary_says_what_it_cannot_check(void **state) {
    test_desk *desk = *state;
    test_name names[] = {unique_name("exclusive"), {{0}}};
    names[1] = format_name("%s.dlq", names[0].text);
    for (int i = 0; i < 2; i++)
        assert_non_null(amqp_queue_declare(desk->client->connection, CLIENT_CHANNEL,
                                           amqp_cstring_bytes(names[i].text), false, false, true,
                                           false, amqp_empty_table));
    send_letter_of(desk, names[0].text);
    test_child *replay = desk_start(desk, "rmqretry replay $DLQ --canary 1 --canary-wait 100ms");
    command_finish(replay, 0);
    assert_contains(child_stderr(replay), "cannot tell whether the messages replayed");
    assert_contains(child_stderr(replay), "cannot see whether replayed messages fail again");
    child_free(replay);
}

static void other_newcomers_neither_stop_the_replay_nor_join_it(void **state) {
    test_desk *desk = *state;
    desk_bury(desk, "kept", "poison", "bad");
    bury_numbered(desk, 200);
    amqp_connection_state_t idle = start_idle_consumer(desk);
    test_child *replay =
        desk_start(desk, "rmqretry replay $DLQ --to $Q --reason timeout --canary 5 "
                         "--canary-wait 2s --rate 200");
    WAIT_UNTIL(client_depth(desk->client, desk->queue.text) >= 4, PATIENCE_MS);
    desk_bury(desk, "new", "exhausted", "timeout");
    WAIT_UNTIL(client_depth(desk->client, desk->queue.text) >= 20, PATIENCE_MS);
    desk_bury(desk, "newer", "exhausted", "timeout");
    command_finish(replay, 0);
    assert_string_equal(child_stdout(replay), "Replayed 200 of 201 letters.\n");
    assert_contains(child_stderr(replay), "may not have been tried");
    child_free(replay);
    plain_close(idle);
    desk_expect_ids(desk, "kept new newer ");
    desk_expect_depth(desk, desk->queue.text, 200);
    desk_expect_numbers(desk, desk->queue.text, 200);
}

static void a_watched_replay_loses_nothing_when_it_is_stopped_or_killed(void **state) {
    test_desk *desk = *state;
    bury_numbered(desk, 1500);
    amqp_connection_state_t idle = start_idle_consumer(desk);
    /* While it waits for the canaries, and while it sends the rest. */
    for (int round = 0; round < 4; round++) {
        int signal_number = round < 2 ? SIGKILL : SIGTERM;
        int64_t due = client_depth(desk->client, desk->queue.text) + (round % 2 ? 40 : 4);
        test_child *replay =
            desk_start(desk, format_name("exec \"$RMQRETRY_CLI\" replay $DLQ --to $Q --rate 200 "
                                         "--canary 5 --canary-wait %s",
                                         round % 2 ? "100ms" : "1h")
                                 .text);
        WAIT_UNTIL(client_depth(desk->client, desk->queue.text) >= due, PATIENCE_MS);
        child_signal(replay, signal_number);
        command_finish(replay, signal_number == SIGKILL ? 128 + SIGKILL : 1);
        child_free(replay);
        desk_await_scan_end(desk, desk->dlq.text);
    }
    plain_close(idle);
    desk_script(desk, "rmqretry replay $DLQ --to $Q", 0, "Replayed");
    desk_expect_numbers(desk, desk->queue.text, 1500);
}

static void listed_letters_are_replayed_without_the_dropped_headers(void **state) {
    test_desk *desk = *state;
    desk_bury(desk, "a", "poison", "bad");
    client_send(desk->client, desk->dlq.text, "b",
                TABLE(entry_text("x-failure-id", "b"), entry_int("attempts", 9),
                      entry_text("x-retry-counts-by-code", "75=2"), entry_text("tenant", "t"),
                      entry_text("x-failure-reason", "a secret")));
    desk_script(desk, ": >ids; rmqretry replay $DLQ --ids-from ids", 0, "has no ids");
    desk_script(desk, "rmqretry replay $DLQ --canary-wait 1s", 2, "needs --canary");
    desk_script(desk,
                "echo b >ids; rmqretry replay $DLQ --ids-from ids --drop-header attempts "
                "--drop-header x-failure-reason",
                0, format_name("taken to be from '%s'", desk->queue.text).text);
    received *copy = client_get(desk->client, desk->queue.text, PATIENCE_MS);
    assert_string_equal(received_text(copy, "tenant"), "t");
    assert_null(table_find(copy->headers, "attempts"));
    assert_null(table_find(copy->headers, "x-failure-reason"));
    assert_null(table_find(copy->headers, "x-retry-counts-by-code"));
    received_free(copy);
    desk_expect_ids(desk, "a ");
}

static void expect_key(test_desk *desk, const char *key) {
    received *copy = client_get(desk->client, desk->queue.text, PATIENCE_MS);
    assert_string_equal(copy->routing_key, key);
    received_free(copy);
}

static void a_replay_an_import_and_a_retry_can_keep_the_routing_key(void **state) {
    test_desk *desk = *state;
    amqp_table_t headers = TABLE(entry_text("x-original-queue", desk->queue.text),
                                 entry_text("x-original-exchange", "shop"),
                                 entry_text("x-original-routing-key", "order.paid"));
    for (int i = 0; i < 2; i++)
        client_send(desk->client, desk->dlq.text, "", headers);
    desk_bury(desk, "keyless", "poison", "bad");
    desk_script(desk, "rmqretry export $DLQ - --limit 1 | rmqretry import - --keep-routing-key", 0,
                "Published 1");
    expect_key(desk, "order.paid");
    desk_script(desk, "rmqretry replay $DLQ --limit 1", 0, "without --keep-routing-key");
    expect_key(desk, desk->queue.text);
    desk_script(desk, "rmqretry replay $DLQ --keep-routing-key", 0, "Replayed 2");
    expect_key(desk, "order.paid");
    expect_key(desk, desk->queue.text);

#define KEYED " $Q --delays 1h --no-quarantine --keep-routing-key"
    test_name retries = format_name("%s.retry.keyed.3600000", desk->queue.text);
    desk_script(desk, "rmqretry declare" KEYED, 0, "");
    client_publish(desk->client, retries.text, "order.paid", NULL, amqp_empty_bytes);
    desk_script(desk, "rmqretry retry-now" KEYED, 0, "Sent back 1");
    expect_key(desk, "order.paid");
    client_delete(desk->client, retries.text);
}

static void a_copy_reaches_its_queue_although_another_has_its_key(void **state) {
    test_desk *desk = *state;
    static const char *const commands[] = {"rmqretry export $DLQ - | rmqretry import -",
                                           "rmqretry replay $DLQ"};
    test_name other = unique_name("other");
    client_declare(desk->client, other.text, QUEUE_CLASSIC, amqp_empty_table);
    desk_bury(desk, "a", "poison", "bad");
    for (int i = 0; i < 2; i++) {
        test_name exchange = unique_name("direct");
        client_declare_exchange(desk->client, exchange.text, "direct");
        client_bind(desk->client, other.text, exchange.text, desk->queue.text);
        test_name command = format_name("%s --exchange %s", commands[i], exchange.text);
        desk_script(desk, command.text, 0, "1 of 1");
        assert_int_equal(client_depth(desk->client, desk->queue.text), i + 1);
    }
    client_delete(desk->client, other.text);
}

static void a_user_who_may_not_bind_is_warned_and_goes_on(void **state) {
    test_desk *desk = *state;
    client_bind(desk->client, desk->queue.text, "amq.direct", desk->queue.text);
    desk_bury(desk, "a", "poison", "bad");
    test_name flags = format_name("--exchange amq.direct --url %s",
                                  user_grant_write("no-binding", "^amq[.]").text);
    desk_script(desk, format_name("rmqretry export $DLQ - | rmqretry import - %s", flags.text).text,
                0, "warning: cannot make sure");
    desk_script(desk, format_name("rmqretry replay $DLQ %s", flags.text).text, 0,
                "warning: cannot make sure");
    desk_expect_depth(desk, desk->queue.text, 2);
}

static void a_large_dry_run_prints_groups(void **state) {
    test_desk *desk = *state;
    bury_numbered(desk, 2500);
    desk_bury(desk, "a", "poison", "bad");
    desk_script(
        desk, "rmqretry replay $DLQ --to $Q --dry-run | sed \"s/$Q/Q/\" | tr -s ' '", 0,
        "COUNT TO ACTION REASON\n 2500 Q replay timeout\n 1 Q replay bad\nWould replay 2501");
}

static void other_frameworks_letters_are_replayed_or_left_alone(void **state) {
    test_desk *desk = *state;
    const char *dlq = desk->dlq.text;
    client_send(desk->client, dlq, "spring",
                TABLE(entry_text("x-exception-message", "boom"), entry_int("retry-count", 3)));
    client_send(desk->client, dlq, "masstransit",
                TABLE(entry_text("MT-Fault-InputAddress",
                                 format_name("rabbitmq://host/%s", desk->queue.text).text),
                      entry_text("MT-Reason", "fault"), entry_int("MT-Redelivery-Count", 3),
                      entry_text("MT-Activity-Id", "kept")));
    amqp_basic_properties_t wrapper = {
        ._flags = AMQP_BASIC_TYPE_FLAG,
        .type = amqp_cstring_bytes("EasyNetQ.SystemMessages.Error, EasyNetQ")};
    client_publish(desk->client, "", dlq, &wrapper, amqp_cstring_bytes("{}"));
    command_expect(ARGS("list", dlq), 0, "going by the name");
    desk_expect_output(ARGS("replay", dlq), 1, "Replayed 2 of 3 letters; 1 stuck");
    command_expect(ARGS("replay", dlq, "--to", desk->queue.text), 1, "EasyNetQ has wrapped");
    for (int i = 0; i < 2; i++) {
        received *copy = client_get(desk->client, desk->queue.text, PATIENCE_MS);
        assert_non_null(table_find(copy->headers, i ? "MT-Activity-Id" : "x-exception-message"));
        static const char *const spent[] = {"retry-count", "MT-Reason", "MT-Redelivery-Count",
                                            "MT-Fault-InputAddress"};
        for (size_t name = 0; name < sizeof spent / sizeof *spent; name++)
            assert_null(table_find(copy->headers, spent[name]));
        received_free(copy);
    }
    client_delete(desk->client, desk->queue.text);
    client_send(desk->client, dlq, "spring", TABLE(entry_text("x-exception-message", "boom")));
    command_expect(ARGS("replay", dlq), 1, "the queue where it failed is unknown");
}

static void a_framework_letter_that_expires_after_its_replay_is_new(void **state) {
    test_desk *desk = *state;
    client_delete(desk->client, desk->queue.text);
    client_declare(desk->client, desk->queue.text, QUEUE_CLASSIC,
                   TABLE(entry_int("x-message-ttl", 0), entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", desk->dlq.text)));
    client_send(desk->client, desk->dlq.text, "",
                TABLE(entry_text("NServiceBus.FailedQ", "sales"),
                      entry_text("NServiceBus.TimeOfFailure", "2020-01-02 03:04:05:000000 Z")));
    desk_script(desk, "rmqretry replay $DLQ --to $Q", 0, "Replayed 1 of 1");
    desk_expect_depth(desk, desk->dlq.text, 1);
    desk_script(desk,
                "rmqretry purge $DLQ --older-than 30d --yes && rmqretry list $DLQ --json | "
                "jq -c '[.queue == $q, .reason]' --arg q $Q",
                0, "[true,\"its TTL ran out\"]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_EACH_DLQ(canaries_that_come_back_stop_the_replay),
        ON_EACH_DLQ(canaries_that_nobody_tries_stop_the_replay),
        ON_EACH_DLQ(canaries_that_die_into_another_dlq_stop_the_replay),
        DESK_TEST(every_canarys_queue_needs_a_consumer),
        DESK_TEST(a_canary_says_what_it_cannot_check),
        ON_EACH_DLQ(the_watch_goes_on_after_the_canaries),
        AT_DESK(letters_that_fail_after_the_last_is_sent_fail_the_run, QUEUE_QUORUM),
        ON_EACH_DLQ(other_newcomers_neither_stop_the_replay_nor_join_it),
        AT_DESK(a_watched_replay_loses_nothing_when_it_is_stopped_or_killed, QUEUE_QUORUM),
        AT_DESK(listed_letters_are_replayed_without_the_dropped_headers, QUEUE_CLASSIC),
        AT_DESK(a_replay_an_import_and_a_retry_can_keep_the_routing_key, QUEUE_QUORUM),
        DESK_TEST(a_copy_reaches_its_queue_although_another_has_its_key),
        DESK_TEST(a_user_who_may_not_bind_is_warned_and_goes_on),
        AT_DESK(a_large_dry_run_prints_groups, QUEUE_CLASSIC),
        AT_DESK(other_frameworks_letters_are_replayed_or_left_alone, QUEUE_QUORUM),
        DESK_TEST(a_framework_letter_that_expires_after_its_replay_is_new),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
