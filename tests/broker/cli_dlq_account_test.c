/* Mending letters as they are replayed, saying who did what, and working beside a colleague. */
#include "harness/desk.h"

#include <signal.h>
#include <string.h>
#include <zlib.h>

static void expect_message(test_desk *desk, const char *body, bool edited) {
    received *copy = client_get(desk->client, desk->queue.text, PATIENCE_MS);
    assert_true(bytes_are(copy->body, body));
    assert_int_equal(table_find(copy->headers, "x-edited-by") != NULL, edited);
    received_free(copy);
}

static void an_edit_is_previewed_and_then_replayed(void **state) {
    test_desk *desk = *state;
    desk_bury(desk, "EURO $(touch hacked)", "poison", "bad");
    desk_bury(desk, "USD", "poison", "bad");
    desk_script(desk, "rmqretry replay $DLQ --edit 'sed s/EURO/EUR/' --dry-run", 0,
                "Before: EURO $(touch hacked)\nAfter:  EUR $(touch hacked)\n");
    desk_expect_depth(desk, desk->queue.text, 0);
    desk_script(desk, "rmqretry replay $DLQ --edit 'sed s/EURO/EUR/' --rate 50 && ! test -e hacked",
                0, "Replayed 2 of 2");
    expect_message(desk, "EUR $(touch hacked)", true);
    expect_message(desk, "USD", false);
    desk_expect_depth(desk, desk->dlq.text, 0);
}

static void
a_preview_shows_a_change_at_the_end_of_a_long_body_and_says_if_there_is_none(void **state) {
    test_desk *desk = *state;
    desk_script(desk,
                "{ seq 3000; echo EURO; } | rmqretry publish $DLQ && "
                "rmqretry replay $DLQ --to $Q --edit 'sed s/EURO/EUR/' --dry-run | grep ^After",
                0, "3000\\nEUR\\n\n");
    desk_script(desk, "rmqretry replay $DLQ --to $Q --edit cat --dry-run", 0,
                "After:  (unchanged)");
}

static void a_letter_whose_edit_fails_stays_as_it_was(void **state) {
    test_desk *desk = *state;
    desk_bury(desk, "a", "poison", "bad");
    desk_bury(desk, "b", "poison", "bad");
    desk_script(desk, "rmqretry export $DLQ - | jq -c '[.id, .body]' >before", 0, "");
    desk_script(desk, "rmqretry replay $DLQ --edit 'echo half; echo oops >&2; exit 3'", 1,
                "exited with 3: oops");
    desk_script(desk, "rmqretry replay $DLQ --edit echo", 1, "printed nothing");
    desk_script(desk, "rmqretry replay $DLQ --edit 'echo half; kill -9 $$'", 1, "signal 9");
    desk_script(desk, "rmqretry replay $DLQ --id a --edit 'head -c 70000000 /dev/zero'", 1,
                "more than 64 MiB");
    desk_script(desk, "rmqretry export $DLQ - | jq -c '[.id, .body]' | cmp - before", 0, "");
    desk_expect_depth(desk, desk->queue.text, 0);

    desk_script(desk, "rmqretry replay $DLQ --edit 'grep b || sleep 1000'", 1,
                "did not end within 10 seconds");
    expect_message(desk, "b\n", true);
    desk_expect_ids(desk, "a ");
}

static void an_edit_is_all_that_the_command_prints(void **state) {
    test_desk *desk = *state;
    desk_bury(desk, "a", "poison", "bad");
    desk_script(desk, "rmqretry replay $DLQ --edit 'cat; printf b >/dev/stdout'", 0, "Replayed 1");
    expect_message(desk, "ab", true);
    desk_bury(desk, "a", "poison", "bad");
    desk_script(desk, "rmqretry replay $DLQ --edit 'cat; { sleep 0.3; printf b; } &'", 0,
                "Replayed 1");
    expect_message(desk, "ab", true);
}

static void an_edit_that_prints_without_end_dies_with_a_killed_replay(void **state) {
    test_desk *desk = *state;
    desk_bury(desk, "a", "poison", "bad");
    desk_script(desk,
                "rmqretry replay $DLQ --edit 'trap \"touch ended; exit\" PIPE; kill -9 $PPID; "
                "for i in $(seq 300); do echo more; sleep 0.1; done'; "
                "for i in $(seq 300); do test -e ended && break; sleep 0.1; done; ls",
                0, "ended");
    desk_await_scan_end(desk, desk->dlq.text);
    desk_expect_ids(desk, "a ");
}

static void an_edit_that_wrecks_json_is_refused(void **state) {
    test_desk *desk = *state;
    client_send(desk->client, desk->dlq.text, "{\"currency\":\"EURO\"}", amqp_empty_table);
#define EDIT "rmqretry replay $DLQ --to $Q --edit "
    desk_script(desk, EDIT "'{ head -c 9; exit 1; } | cat'", 1, "broken JSON");
    desk_script(desk, EDIT "'jq .order'", 1, "a single value");
    desk_script(desk, EDIT "'jq -j .currency | sed s/^/currency=/'", 0, "Replayed 1 of 1");
    expect_message(desk, "currency=EURO", true);
}

/* The replay reads the DLQ again after the canaries, and meets the letters that it left. */
static void a_canary_with_an_edit_counts_each_letter_once(void **state) {
    test_desk *desk = *state;
    static const char *const bodies[] = {"not JSON",          "{\"t\":1,\"n\":0}",
                                         "{\"t\":2,\"n\":1}", "{\"t\":1,\"n\":2}",
                                         "{\"t\":1,\"n\":3}", "{\"t\":1,\"n\":4}"};
    for (size_t i = 0; i < sizeof bodies / sizeof *bodies; i++)
        client_send(desk->client, desk->dlq.text, bodies[i], amqp_empty_table);
    desk_start_worker(desk, ARGS("--", "sh", "-c", "cat >>\"$DIR/handled\""));
    desk_script(desk,
                EDIT "'grep -v :0 | tr n m' --field t=1 --canary 1 --canary-wait 300ms >out 2>&1; "
                     "grep -q ' 1 body of' out && grep -q ' 1 stuck in' out && cat out || "
                     "{ cat out; false; }",
                0, "Replayed 3 of 6 letters; 1 stuck.");
    desk_script(desk,
                "for i in $(seq 300); do grep -qs 4 handled && break; sleep 0.1; done; "
                "jq -j .m handled; echo .",
                0, "234.");
    desk_stop_worker(desk);
    desk_expect_depth(desk, desk->dlq.text, 3);
}

static void a_trial_of_a_broken_command_ends_at_its_limit(void **state) {
    test_desk *desk = *state;
    client_send_numbered(desk->client, desk->dlq.text, 100);
    desk_script(desk, "rmqretry replay $DLQ --to $Q --edit false --dry-run --limit 3", 1,
                "0 of 100 letters; 3 stuck");
}

/* sed stands in for jq, whose later versions do not round. */
static void an_edit_that_rounds_an_id_is_refused(void **state) {
    test_desk *desk = *state;
    client_send(desk->client, desk->dlq.text,
                "{\"ids\":[9007199254740992,9007199254740993],\"n\":100000000000000000000}",
                amqp_empty_table);
    desk_script(desk, "rmqretry replay $DLQ --to $Q --edit 'sed s/993/992/'", 1,
                "rounded 9007199254740993");
    desk_script(desk, "rmqretry replay $DLQ --to $Q --edit 'sed -E \"s/409/407/g; s/0{20}/e+20/\"'",
                0, "Replayed 1 of 1");
    expect_message(desk, "{\"ids\":[9007199254740792,9007199254740793],\"n\":1e+20}", true);
}

static void bury_encoded(test_desk *desk, const char *encoding, amqp_bytes_t body) {
    amqp_basic_properties_t properties = {
        ._flags = AMQP_BASIC_HEADERS_FLAG | AMQP_BASIC_CONTENT_ENCODING_FLAG,
        .content_encoding = amqp_cstring_bytes(encoding),
        .headers = TABLE(entry_text("x-original-queue", desk->queue.text))};
    client_publish(desk->client, "", desk->dlq.text, &properties, body);
}

static void packed_bodies_are_edited_and_packed_in_the_same_way(void **state) {
    test_desk *desk = *state;
    static const struct {
        const char *encoding;
        int window_bits;
    } ways[] = {{"gzip", 31}, {"deflate", 15}, {"deflate", -15}, {"gzip:UTF-8", 31}, {"gzip", 15}};
    enum { WAYS = sizeof ways / sizeof *ways };
    Bytef buffer[100];
    for (size_t i = 0; i < WAYS; i++) {
        z_stream stream = {.next_in = (Bytef *)"EURO",
                           .avail_in = 4,
                           .next_out = buffer,
                           .avail_out = sizeof buffer};
        deflateInit2(&stream, 6, Z_DEFLATED, ways[i].window_bits, 8, Z_DEFAULT_STRATEGY);
        assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
        bury_encoded(desk, ways[i].encoding, (amqp_bytes_t){stream.total_out, buffer});
        deflateEnd(&stream);
    }
    bury_encoded(desk, "gzip", amqp_cstring_bytes("\037\213EURO"));
    desk_script(desk, "rmqretry replay $DLQ --edit 'sed s/EURO/EUR/'", 1, "is not packed as");
    for (size_t i = 0; i < WAYS; i++) {
        received *copy = client_get(desk->client, desk->queue.text, PATIENCE_MS);
        z_stream stream = {.next_in = copy->body.bytes,
                           .avail_in = (uInt)copy->body.len,
                           .next_out = buffer,
                           .avail_out = sizeof buffer};
        inflateInit2(&stream, ways[i].window_bits);
        assert_int_equal(inflate(&stream, Z_FINISH), Z_STREAM_END);
        assert_true(bytes_are((amqp_bytes_t){stream.total_out, buffer}, "EUR"));
        inflateEnd(&stream);
        received_free(copy);
    }
    desk_expect_depth(desk, desk->dlq.text, 1);
}

static void show_tells_of_the_last_replay(void **state) {
    test_desk *desk = *state;
    desk_bury(desk, "a", "poison", "bad");
    desk_start_worker(desk, ARGS("--retries", "0", "--", "false"));
    desk_script(desk,
                "rmqretry replay $DLQ --note 'ticket 42' --edit 'tr a b' --canary 1 "
                "--canary-wait 1h",
                1, "1 came back");
    desk_script(desk,
                "rmqretry show $DLQ a >out; grep -qx \"Replayed by:  $(id -un)@$(uname -n)\" out &&"
                " grep -q '^Replayed at:  20.*Z$' out && grep -q '^Edited by:' out && cat out",
                0, "Replay note:  ticket 42\n");
    desk_script(desk, "rmqretry replay $DLQ", 0, "Replayed 1");
    desk_expect_depth(desk, desk->dlq.text, 1);
    desk_script(desk, "rmqretry show $DLQ a | grep -c '^Replayed by\\|^Edited by\\|ticket'", 0,
                "2\n");
    desk_script(desk, "rmqretry replay $DLQ --note \"$(seq 300)\"", 2, "500 bytes");
    desk_stop_worker(desk);
}

static void purge_prints_what_it_deletes_and_import_reads_that(void **state) {
    test_desk *desk = *state;
    desk_bury(desk, "a", "poison", "bad");
    desk_bury(desk, "b", "exhausted", "slow");
    desk_bury(desk, "c", "poison", "bad");
    desk_script(desk, "rmqretry purge $DLQ --json --yes >/dev/full", 1, "the other letters stay");
    desk_script(desk, "rmqretry purge $DLQ --json --dry-run | jq -j .id", 0, "abc");
    desk_expect_ids(desk, "a b c ");
    desk_script(desk, "rmqretry purge $DLQ --json --yes --class poison >kept", 0, "Deleted 2 of 3");
    desk_expect_ids(desk, "b ");
    desk_script(desk, "rmqretry import kept", 0, "");
    expect_message(desk, "a", false);
    expect_message(desk, "c", false);
}

static void a_purge_onto_a_full_disk_leaves_only_whole_records(void **state) {
    test_desk *desk = *state;
    client_send_numbered(desk->client, desk->dlq.text, 100);
    desk_script(desk, "ulimit -f 4; rmqretry purge $DLQ --json --yes >>kept", 1, "letters stay");
    desk_script(desk,
                "rmqretry purge $DLQ --json --yes >>kept; jq -r .body kept | cmp - <(seq 0 99)", 0,
                "");
}

static void half_a_record_from_a_killed_purge_spoils_no_other(void **state) {
    test_desk *desk = *state;
    desk_bury(desk, "a", "poison", "bad");
    desk_script(desk,
                "printf '{\"format\":1,\"bo' >kept; rmqretry purge $DLQ --json --yes >>kept; "
                "tail -n 1 kept | jq -c '[.body]'",
                0, "[\"a\"]");
}

/* Nobody reads the pipe until the purge has been killed, so that is in the middle. */
static void a_killed_purge_has_printed_all_that_it_deleted(void **state) {
    test_desk *desk = *state;
    client_send_numbered(desk->client, desk->dlq.text, 3000);
    desk_script(desk,
                "mkfifo pipe; \"$RMQRETRY_CLI\" purge $DLQ --json --yes >pipe & exec <pipe; "
                "for i in $(seq 200); do read -r line; echo \"$line\"; done >kept; "
                "kill -9 $!; wait; cat >>kept",
                0, "");
    desk_await_scan_end(desk, desk->dlq.text);
    assert_in_range(client_depth(desk->client, desk->dlq.text), 1, 2999);
    desk_script(desk, "rmqretry export $DLQ - | cat - kept | jq .body | sort -u | wc -l", 0,
                "3000\n");
}

static void a_second_command_is_told_who_holds_the_dlq(void **state) {
    test_desk *desk = *state;
    client_send_numbered(desk->client, desk->dlq.text, 1000);
    desk->other = desk_start(desk, "echo $$ >pid; exec \"$RMQRETRY_CLI\" replay $DLQ --to $Q "
                                   "--rate 1");
    WAIT_UNTIL(client_depth(desk->client, desk->queue.text) > 0, PATIENCE_MS);
    desk_script(desk,
                "! rmqretry list $DLQ 2>said; cat said; "
                "grep -q \"of $(id -un)@$(uname -n) since 20.*Z, pid $(cat pid)[.]\" said",
                0, "another scan");
    child_signal(desk->other, SIGKILL);
    test_name nameplate = format_name("%s.scan.by", desk->dlq.text);
    WAIT_UNTIL(client_depth(desk->client, nameplate.text) == -1, PATIENCE_MS);
}

static void colleagues_can_read_while_a_canary_waits(void **state) {
    test_desk *desk = *state;
    static const char *const ids[] = {"a", "b", "c"};
    for (size_t i = 0; i < 3; i++)
        desk_bury(desk, ids[i], "poison", "bad");
    desk->other = desk_start(desk, "rmqretry replay $DLQ --canary 1 --canary-wait 1h");
    received *canary = client_get(desk->client, desk->queue.text, PATIENCE_MS);
    desk_await_scan_end(desk, desk->dlq.text);
    desk_expect_ids(desk, "b c ");
    desk_script(desk, "rmqretry summary $DLQ", 0, "2 of 2");

    /* It is still watching. */
    client_send(desk->client, desk->dlq.text, "a", canary->headers);
    received_free(canary);
    command_finish(desk->other, 1);
    assert_contains(child_stdout(desk->other), "Replayed 1 of 3 letters; 1 came back");
    desk_expect_ids(desk, "b c a ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        AT_DESK(an_edit_is_previewed_and_then_replayed, QUEUE_QUORUM),
        DESK_TEST(a_preview_shows_a_change_at_the_end_of_a_long_body_and_says_if_there_is_none),
        DESK_TEST(a_letter_whose_edit_fails_stays_as_it_was),
        DESK_TEST(an_edit_is_all_that_the_command_prints),
        DESK_TEST(an_edit_that_prints_without_end_dies_with_a_killed_replay),
        DESK_TEST(an_edit_that_wrecks_json_is_refused),
        ON_EACH_DLQ(a_canary_with_an_edit_counts_each_letter_once),
        DESK_TEST(half_a_record_from_a_killed_purge_spoils_no_other),
        DESK_TEST(a_trial_of_a_broken_command_ends_at_its_limit),
        DESK_TEST(an_edit_that_rounds_an_id_is_refused),
        DESK_TEST(packed_bodies_are_edited_and_packed_in_the_same_way),
        DESK_TEST(show_tells_of_the_last_replay),
        DESK_TEST(purge_prints_what_it_deletes_and_import_reads_that),
        DESK_TEST(a_purge_onto_a_full_disk_leaves_only_whole_records),
        DESK_TEST(a_killed_purge_has_printed_all_that_it_deleted),
        DESK_TEST(a_second_command_is_told_who_holds_the_dlq),
        ON_EACH_DLQ(colleagues_can_read_while_a_canary_waits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
