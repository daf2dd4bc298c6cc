/* rmqretry list, summary and show. */
#include "harness/desk.h"

#include <string.h>

static void bury_three(test_desk *desk) {
    desk_bury(desk, "a", "exhausted", "timeout after 31 ms");
    desk_bury(desk, "b", "poison", "no customer");
    desk_bury(desk, "c", "exhausted", "timeout after 2.5 ms");
}

static void letters_are_listed_and_summarised_and_stay_in_order(void **state) {
    test_desk *desk = *state;
    bury_three(desk);
    desk_expect_output(ARGS("list", desk->dlq.text), 0,
                       format_name("\nb   2020-01-02T03:04:05Z  %s  poison           5  no "
                                   "customer\n",
                                   desk->queue.text)
                           .text);
    desk_expect_output(ARGS("list", desk->dlq.text, "--json"), 0,
                       format_name("{\"id\":\"b\",\"queue\":\"%s\",\"class\":\"poison\",\"reason\":"
                                   "\"no customer\",\"retry_count\":5,\"replay_count\":0,"
                                   "\"failed_at\":\"2020-01-02T03:04:05.678Z\"}\n",
                                   desk->queue.text)
                           .text);
    desk_expect_output(ARGS("summary", desk->dlq.text), 0, "  timeout after # ms\n    1  ");
    desk_script(desk, "rmqretry summary $DLQ --json | jq -sc 'map([.count, .class, .reason])'", 0,
                "[[2,\"exhausted\",\"timeout after # ms\"],[1,\"poison\",\"no customer\"]]");
    desk_expect_ids(desk, "a b c ");
}

static void each_filter_narrows_the_list(void **state) {
    test_desk *desk = *state;
    bury_three(desk);
    client_send(desk->client, desk->dlq.text, "needle",
                TABLE(entry_text("x-failure-id", "d"), entry_text("tenant", "x=y")));
    desk_script(desk,
                "for filter in '--id c --id a' '--class poison' '--reason 2.5' \"--queue $Q\" "
                "'--header tenant=x=y' '--body eedl' '--older-than 1d --limit 2' '--newer-than 1d'"
                " '--class exhausted --reason 31'; do rmqretry list $DLQ --json $filter || exit; "
                "echo '{\"id\": \",\"}'; done | jq -j .id",
                0, "ac,b,c,abc,d,d,ab,,a,");
    command_expect(ARGS("list", desk->dlq.text, "--class", "nope"), 0, "no match among the 4");
    command_expect(ARGS("list", desk->dlq.text, "--class", "poison", "--class", "posion"), 0,
                   "warning: no matching letter has the class 'posion'");
    desk_script(desk, "echo [$(rmqretry list $DLQ --class poison --class crash 2>&1 >f)]", 0, "[]");
    command_expect(ARGS("show", desk->dlq.text, "a", "--id", "b"), 2, "no flag --id");
    command_expect(ARGS("list", desk->dlq.text, "--header", "tenant"), 2, "NAME=VALUE");
    command_expect(ARGS("show", desk->dlq.text, "nope"), 1, "has the id 'nope'");
}

static void escapes_and_binary_bodies_never_reach_the_terminal(void **state) {
    test_desk *desk = *state;
    const char *hostile = "caf\xc3\xa9\x1b[2J\xc2\x9b\r\x7f\xe2\x80\xae\xe2\x80\xac";
    client_send(desk->client, desk->dlq.text, hostile,
                TABLE(entry_text("x-failure-id", "a"), entry_text("x-failure-reason", hostile),
                      entry_text("x-original-queue", hostile),
                      entry_text("x-failure-class", hostile), entry_text(hostile, hostile)));
    client_send(desk->client, desk->dlq.text, "\xff\x1bok", TABLE(entry_text("x-failure-id", "a")));
    test_child *all = desk_start(
        desk, "for json in '' --json; do rmqretry list $DLQ $json && rmqretry summary $DLQ $json &&"
              " rmqretry show $DLQ a $json || exit; done; rmqretry export $DLQ - | tee f; "
              "rmqretry purge $DLQ --dry-run; rmqretry replay $DLQ --dry-run 2>&1; "
              "rmqretry import f 2>&1");
    command_finish(all, 1);
    const char *output = child_stdout(all);
    assert_null(strpbrk(output, "\x1b\x9b\r\x7f\xff\xae"));
    assert_contains(output, "Reason:       caf\xc3\xa9\\x1b[2J");
    assert_contains(output, "Body (4 bytes, binary):\n0000  ff 1b 6f 6b");
    child_free(all);
}

static void a_closed_pipe_loses_nothing(void **state) {
    test_desk *desk = *state;
    client_send_numbered(desk->client, desk->dlq.text, 2500);
    test_child *shell = desk_start(
        desk, "rmqretry list $DLQ | head -1; rmqretry export $DLQ - | head -1 >f; "
              "rmqretry export $DLQ - 2>log | jq .body | tr -d '\"' | cmp - <(seq 0 2499)");
    command_finish(shell, 0);
    assert_string_equal(child_stderr(shell), "");
    child_free(shell);
}

static void a_mistyped_name_is_an_error_and_creates_nothing(void **state) {
    test_desk *desk = *state;
    desk_script(
        desk,
        "for c in list summary replay 'purge --yes'; do rmqretry $c $DLQ-x; echo -n $?; "
        "done; rmqretry show $DLQ-x a; echo -n $?; rmqretry export $DLQ-x f; echo $? $(ls).",
        0, "111111 .");
    test_name typo = format_name("%s-x", desk->dlq.text);
    command_expect(ARGS("list", typo.text), 1, typo.text);
    assert_int_equal(client_depth(desk->client, typo.text), -1);
    command_expect(ARGS("summary", desk->dlq.text), 0, "is empty");
}

static void bury_under_delivery_limit(test_desk *desk, int limit) {
    client_delete(desk->client, desk->dlq.text);
    client_declare(desk->client, desk->dlq.text, QUEUE_QUORUM,
                   TABLE(entry_int("x-delivery-limit", limit)));
    desk_bury(desk, "a", "poison", "rare");
}

static void a_delivery_limit_needs_force(void **state) {
    test_desk *desk = *state;
    bury_under_delivery_limit(desk, 5);
    command_expect(ARGS("list", desk->dlq.text), 1, "--force");
    desk_expect_output(ARGS("list", desk->dlq.text, "--force"), 0, "rare");
    desk_script(desk, "rmqretry purge $DLQ --force <$TTY 2>$TTY", 2, "");
    desk_await_screen(desk, "with --force, add --yes");
    desk_expect_output(ARGS("purge", desk->dlq.text, "--force", "--yes"), 0, "Deleted 1 of 1");
}

static void force_spends_no_letter_that_can_be_renewed(void **state) {
    test_desk *desk = *state;
    bury_under_delivery_limit(desk, 1);
    for (int i = 0; i < 4; i++)
        desk_expect_output(ARGS("list", desk->dlq.text, "--force"), 0, "rare");
    desk_expect_depth(desk, desk->dlq.text, 1);
}

static void ids_and_times_select_letters(void **state) {
    test_desk *desk = *state;
    static const char *const letters[][4] = {
        {"aaaa111111111111", "4711", "flow", "2026-01-02T03:00:00Z"},
        {"aaaa222222222222", "47110", "flow", "2026-01-02T04:00:00Z"},
        {"order-123", "4712", "other", "2026-01-03T00:00:00Z"}};
    for (size_t i = 0; i < 3; i++) {
        amqp_basic_properties_t properties = {
            ._flags = AMQP_BASIC_HEADERS_FLAG | AMQP_BASIC_MESSAGE_ID_FLAG |
                      AMQP_BASIC_CORRELATION_ID_FLAG,
            .headers = TABLE(entry_text("x-failure-id", letters[i][0]),
                             entry_text("x-original-queue", desk->queue.text),
                             entry_text("x-failed-at", letters[i][3])),
            .message_id = amqp_cstring_bytes(letters[i][1]),
            .correlation_id = amqp_cstring_bytes(letters[i][2])};
        client_publish(desk->client, "", desk->dlq.text, &properties, amqp_empty_bytes);
    }
    desk_script(desk,
                "for filter in '--message-id 4711' '--correlation-id flow' '--since 2026-01-03' "
                "'--since 2026-01-02T05:00+01:00' '--until 2026-01-02T04:00:00Z' '--id aaaa2' "
                "'--id order-1'; do rmqretry list $DLQ --json $filter | jq -j '.message_id, \" \"'"
                " || exit; echo -n ,; done",
                0, "4711 ,4711 47110 ,4712 ,47110 4712 ,4711 ,47110 ,4712 ,");
    const char *dlq = desk->dlq.text;
    desk_expect_output(ARGS("list", dlq, "--json"), 0, "\"correlation_id\":\"other\"");
    desk_expect_output(ARGS("show", dlq, "aaaa1"), 0, "Id:           aaaa111111111111");
    command_expect(ARGS("list", dlq, "--since", "2026-01-02 03:00"), 2, "with its zone");
    command_expect(ARGS("list", dlq, "--until", "2026-02-30"), 2, "with its zone");
    command_expect(ARGS("purge", dlq, "--yes", "--id", "aaaa"), 1, "several ids start with");
    command_expect(ARGS("purge", dlq, "--yes", "--id", "order-12"), 1, "has the id 'order-12'");
    desk_expect_output(ARGS("purge", dlq, "--yes", "--id", "aaaa2"), 0, "Deleted 1 of 3");
    desk_expect_ids(desk, "aaaa111111111111 order-123 ");
}

static void a_summarys_reason_selects_its_group(void **state) {
    test_desk *desk = *state;
    desk_bury(desk, "a", "exhausted", "HTTP 503 from billing for order 1");
    desk_bury(desk, "b", "exhausted", "HTTP 401 from billing for order 2");
    desk_bury(desk, "c", "exhausted", "HTTP 503 from billing for order 33");
    desk_bury(desk, "d", "exhausted", "HTTP 503 from billing for order 4, twice");
    desk_script(desk,
                "rmqretry summary $DLQ --json | jq -r .reason | while read -r reason; do "
                "rmqretry list $DLQ --json --reason \"$reason\" | jq -j .id; echo -n ,; done",
                0, "ac,b,d,");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_EACH_DLQ(letters_are_listed_and_summarised_and_stay_in_order),
        AT_DESK(each_filter_narrows_the_list, QUEUE_CLASSIC),
        AT_DESK(escapes_and_binary_bodies_never_reach_the_terminal, QUEUE_CLASSIC),
        ON_EACH_DLQ(a_closed_pipe_loses_nothing),
        AT_DESK(a_mistyped_name_is_an_error_and_creates_nothing, QUEUE_CLASSIC),
        AT_DESK(a_delivery_limit_needs_force, QUEUE_CLASSIC),
        AT_DESK(force_spends_no_letter_that_can_be_renewed, QUEUE_CLASSIC),
        AT_DESK(ids_and_times_select_letters, QUEUE_QUORUM),
        AT_DESK(a_summarys_reason_selects_its_group, QUEUE_CLASSIC),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
