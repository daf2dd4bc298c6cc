/* rmqretry replay and purge. */
#include "harness/desk.h"

#include <signal.h>

static void replay_moves_what_matches_and_counts_it(void **state) {
    test_desk *desk = *state;
    const char *dlq = desk->dlq.text;
    desk_bury(desk, "a", "poison", "bad");
    desk_bury(desk, "b", "exhausted", "slow");
    desk_bury(desk, "c", "exhausted", "slow");
    desk_expect_output(ARGS("replay", dlq, "--dry-run"), 0, "slow\nWould replay 3 of 3 letters.\n");
    test_child *replay =
        command_run(ARGS("replay", dlq, "--class", "exhausted", "--limit", "1"), 0);
    assert_string_equal(child_stdout(replay), "Replayed 1 of 3 letters.\n");
    assert_string_equal(child_stderr(replay), "");
    child_free(replay);
    received *copy = client_get(desk->client, desk->queue.text, PATIENCE_MS);
    assert_true(bytes_are(copy->body, "b"));
    received_free(copy);
    command_expect(ARGS("replay", dlq, "--id", "b"), 1, "has the id 'b'");
    command_expect(ARGS("replay", dlq, "--id", "a", "--id", "nope", "--dry-run"), 1,
                   "has the id 'nope'");
    desk_expect_output(ARGS("replay", dlq, "--id", "a", "--id", "c", "--limit", "1", "--dry-run"),
                       0, "Would replay 1 of 2");
    desk_expect_ids(desk, "a c ");
    desk_expect_depth(desk, desk->queue.text, 0);
}

static void stuck_letters_fail_the_run_and_skipped_ones_do_not(void **state) {
    test_desk *desk = *state;
    const char *dlq = desk->dlq.text;
    test_name gone = unique_name("gone");
    client_send(desk->client, dlq, "",
                TABLE(entry_text("x-failure-id", "worn"), entry_int("x-replay-count", 2),
                      entry_text("x-original-queue", desk->queue.text)));
    desk_expect_output(ARGS("replay", dlq, "--max-replays", "2"), 0, "0 of 1 letter; 1 skipped");
    for (int i = 0; i < 2; i++)
        client_send(desk->client, dlq, "", TABLE(entry_text("x-original-queue", gone.text)));
    test_child *replay = command_run(ARGS("replay", dlq, "--json"), 1);
    assert_contains(child_stdout(replay), "{\"replayed\":1,\"skipped\":0,\"stuck\":2,");
    assert_contains(child_stderr(replay),
                    format_name("2 stuck in the DLQ, bound for %s: ", gone.text).text);
    child_free(replay);
    command_expect(ARGS("replay", dlq, "--to", gone.text), 1, gone.text);
    desk_expect_output(ARGS("replay", dlq, "--to", desk->queue.text), 0, "Replayed 2 of 2");
    desk_expect_output(ARGS("replay", dlq), 0, "Replayed 0 of 0");
    desk_expect_depth(desk, desk->queue.text, 3);
}

static void ctrl_c_ends_a_replay_with_a_true_count_and_no_duplicate(void **state) {
    test_desk *desk = *state;
    enum { LETTERS = 1000 };
    client_send_numbered(desk->client, desk->dlq.text, LETTERS);
    /* A runner in the background passes SIGINT on as ignored. */
    signal(SIGINT, SIG_DFL);
    test_child *replay =
        desk_start(desk, "exec \"$RMQRETRY_CLI\" replay $DLQ --to $Q --rate 20 2>$TTY");
    desk_await_screen(desk, " of 1000\033[K");
    WAIT_UNTIL(client_depth(desk->client, desk->queue.text) > 0, PATIENCE_MS);
    command_expect(ARGS("list", desk->dlq.text), 1, "scan");
    child_signal(replay, SIGINT);
    command_finish(replay, 1);
    desk_await_screen(desk, "\r\033[Krmqretry: interrupted");
    int moved = (int)client_depth(desk->client, desk->queue.text);
    assert_in_range(moved, 1, LETTERS - 1);
    assert_string_equal(child_stdout(replay),
                        format_name("Replayed %d of 1000 letters.\n", moved).text);
    desk_expect_depth(desk, desk->dlq.text, LETTERS - moved);
    child_free(replay);
}

static void without_a_terminal_purge_needs_yes(void **state) {
    test_desk *desk = *state;
    const char *dlq = desk->dlq.text;
    desk_bury(desk, "a", "poison", "bad");
    desk_bury(desk, "b", "exhausted", "slow");
    desk_script(desk, "echo y | rmqretry purge $DLQ", 2, "--yes");
    desk_expect_output(ARGS("purge", dlq, "--dry-run", "--yes"), 0, "Would delete 2 of 2");
    command_expect(ARGS("purge", dlq, "--yes", "--reason", ""), 2, "--reason");
    desk_expect_output(ARGS("purge", dlq, "--yes", "--class", "poison"), 0, "Deleted 1 of 2");
    desk_expect_ids(desk, "b ");
}

static void purge_deletes_only_the_ids_in_a_file(void **state) {
    test_desk *desk = *state;
    static const char *const ids[] = {"a", "b", "c", "c", "d", "a"};
    for (size_t i = 0; i < sizeof ids / sizeof *ids; i++)
        desk_bury(desk, ids[i], "poison", "bad");
#define PURGE "rmqretry purge $DLQ --yes --ids-from ids"
    desk_script(desk, PURGE, 1, "cannot read 'ids'");
    desk_script(desk, "mkdir ids; " PURGE "; s=$?; rmdir ids; exit $s", 1, "Is a directory");
    desk_script(desk, ": >ids; " PURGE, 0, "has no ids");
    desk_script(desk, "printf '\\n\\r\\n' >ids; " PURGE, 0, "has no ids");
    desk_script(desk, "printf 'a\\0\\n\\0' >ids; " PURGE, 1, "UTF-16");
    desk_script(desk, "echo a >ids; " PURGE " --id b", 2, "choose one");
    desk_script(desk, "echo a >ids; " PURGE " --dry-run", 0, "Would delete 1 of 6");
    desk_expect_ids(desk, "a b c c d a ");

    desk_script(desk, "printf '\\xef\\xbb\\xbfc\\r\\n\\na\\r\\nc' >ids; " PURGE, 0,
                "Deleted 3 of 6");
    desk_expect_ids(desk, "b d a ");
    desk_script(desk, "printf 'd\\ngone\\n' >ids; " PURGE, 0, "1 of the 2 listed ids");
    desk_expect_ids(desk, "b a ");
}

static void a_listed_id_does_not_spend_another_ids_turn(void **state) {
    test_desk *desk = *state;
    static const char *const ids[] = {"a", "a", "b"};
    for (size_t i = 0; i < sizeof ids / sizeof *ids; i++)
        desk_bury(desk, ids[i], "poison", "bad");
    desk_script(desk, "printf 'a\\nb\\n' >ids; " PURGE, 0, "Deleted 2 of 3");
    desk_expect_ids(desk, "a ");
}

#define FIRST "0123456789abcdef"
#define SECOND "fedcba9876543210"

static void ids_are_taken_as_people_paste_them(void **state) {
    test_desk *desk = *state;
    static const char *const ids[] = {FIRST, "3", SECOND, "order 7"};
    for (size_t i = 0; i < sizeof ids / sizeof *ids; i++)
        desk_bury(desk, ids[i], "poison", "bad");
    static const char *const files[] = {
        "printf '  " FIRST " \\r\\xc2\\xa0" SECOND "\\t\\r'",
        "printf 'Letters\\n\\nretries;id\\n3;" FIRST "\\n3;\"" SECOND "\"\\n;;\\n'",
        "printf '=\"" FIRST "\"\\n\\x27" SECOND "\\n'",
        "echo '[\"" FIRST "\", \"" SECOND "\"]'",
        "printf '10:02 dead_lettered id=" FIRST " attempt=3\\n{\"id\":\"" SECOND "\"}\\n'",
        "printf '" FIRST "\\r\\n" SECOND "\\r\\n' | iconv -t UTF-16",
        "printf '\"order 7\",\\n" FIRST ",\\n'",
        "printf 'id=\\e[1;31m" FIRST "\\e[0m\\n\\e[32morder 7\\e[m\\n'",
        "rmqretry list $DLQ --id " FIRST " --id " SECOND};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        desk_script(desk, format_name("%s >ids; " PURGE " --dry-run", files[i]).text, 0,
                    "Would delete 2 of 4");
    desk_script(desk, "printf '3\\n1.2E+15\\ngone\\n' >ids; " PURGE " 2>&1 | grep -o \"id '.*\"", 0,
                "id '1.2E+15'\nid 'gone'\n");
}

static void a_letter_that_mentions_another_does_not_select_it(void **state) {
    test_desk *desk = *state;
    desk_bury(desk, FIRST, "poison", "a duplicate of " SECOND);
    desk_bury(desk, SECOND, "exhausted", "slow");
    desk_bury(desk, "not " SECOND, "crash", "died");
    static const char *const listings[] = {"export $DLQ - --class crash",
                                           "export $DLQ - --class crash | jq .",
                                           "list $DLQ --class poison",
                                           "list $DLQ --class poison --json",
                                           "export $DLQ - --class poison",
                                           "export $DLQ - --class poison | jq .",
                                           "export $DLQ - --class poison | jq -s .",
                                           "export $DLQ - --class poison | jq -sc ."};
    for (size_t i = 0; i < sizeof listings / sizeof *listings; i++)
        desk_script(desk,
                    format_name("rmqretry %s >ids; " PURGE
                                " --dry-run --json | jq -sc 'map(.class)'",
                                listings[i])
                        .text,
                    0, i < 2 ? "[\"crash\"]" : "[\"poison\"]");
    desk_script(desk, "echo '" FIRST "  " SECOND "' >ids; " PURGE, 0, "Deleted 2 of 3");
}

/* Comparing each letter with each id would take minutes. */
static void purge_takes_many_ids(void **state) {
    test_desk *desk = *state;
    client_send_numbered(desk->client, desk->dlq.text, 20000);
    desk_script(desk,
                "{ seq 500000; rmqretry list $DLQ --json | jq -r .id | tail -n +2; } >ids && " PURGE
                " 2>said",
                0, "Deleted 19999 of 20000");
    desk_script(desk, "tail -n 1 said", 0, "500000 of the 519999 listed ids");
    desk_script(desk, "echo named $(grep -c 'has the id' said).", 0, "named 100.");
}

/* The letters' times run backwards through the next minute, so some fall within the purge. */
static void purge_counts_the_letters_that_it_skips(void **state) {
    desk_script(
        *state,
        "jq -nc 'now as $now | range(6000; 0; -1) | ($now + . / 100) | {format: 1, body: "
        "\"\", headers: [{key: \"x-failed-at\", type: \"string\", value: (todate[:19] + "
        "\".\" + (. * 100 | floor | tostring)[-2:] + \"Z\")}]}' | rmqretry import - --to $DLQ"
        " && rmqretry purge $DLQ --yes",
        0, " skipped (newer than this run).\n");
}

static test_child *purge_until_it_asks(test_desk *desk) {
    test_child *purge =
        desk_start(desk, "rmqretry purge $DLQ --class poison --older-than 1d <$TTY 2>$TTY");
    desk_await_screen(desk, "for good? [y/N] ");
    return purge;
}

static void answer(test_desk *desk, test_child *purge, const char *reply, int exit_code,
                   const char *screen) {
    desk_type(desk, reply);
    command_finish(purge, exit_code);
    desk_await_screen(desk, screen);
    child_free(purge);
}

static void purge_deletes_only_what_it_asked_about(void **state) {
    test_desk *desk = *state;
    desk_bury(desk, "a", "poison", "bad");
    desk_bury(desk, "b", "exhausted", "slow");
    desk_bury(desk, "c", "poison", "bad");
    answer(desk, purge_until_it_asks(desk), "\n", 1, "nothing was deleted");
    answer(desk, purge_until_it_asks(desk), "\4", 1, "nothing was deleted");

    test_child *purge = purge_until_it_asks(desk);
    desk_expect_output(ARGS("replay", desk->dlq.text, "--id", "a"), 0, "Replayed 1");
    desk_bury(desk, "d", "poison", "bad");
    answer(desk, purge, "y\n", 1, "1 of the letters in the question had left");
    desk_expect_ids(desk, "b d ");

    purge = purge_until_it_asks(desk);
    desk_bury(desk, "e", "poison", "bad");
    answer(desk, purge, "Yes\n", 0, "");
    desk_expect_ids(desk, "b e ");
}

static void purge_spares_a_newcomer_that_takes_the_place_of_a_letter_being_peeked_at(void **state) {
    test_desk *desk = *state;
    desk_bury(desk, "a", "poison", "bad");
    desk_bury(desk, "twin", "poison", "bad");
    test_child *purge = purge_until_it_asks(desk);
    desk_bury(desk, "twin", "poison", "bad");
    desk_bury(desk, "new", "poison", "bad");
    amqp_connection_state_t peeker = plain_connect(NULL);
    check_reply(amqp_basic_get(peeker, CLIENT_CHANNEL, amqp_cstring_bytes(desk->dlq.text), false),
                "peek");
    answer(desk, purge, "y\n", 1, "another client held them");
    amqp_destroy_connection(peeker);
    desk_expect_depth(desk, desk->dlq.text, 3);
    desk_expect_ids(desk, "a twin new ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_EACH_DLQ(replay_moves_what_matches_and_counts_it),
        AT_DESK(stuck_letters_fail_the_run_and_skipped_ones_do_not, QUEUE_CLASSIC),
        ON_EACH_DLQ(ctrl_c_ends_a_replay_with_a_true_count_and_no_duplicate),
        AT_DESK(without_a_terminal_purge_needs_yes, QUEUE_CLASSIC),
        ON_EACH_DLQ(purge_deletes_only_the_ids_in_a_file),
        DESK_TEST(a_listed_id_does_not_spend_another_ids_turn),
        DESK_TEST(ids_are_taken_as_people_paste_them),
        DESK_TEST(a_letter_that_mentions_another_does_not_select_it),
        AT_DESK(purge_takes_many_ids, QUEUE_CLASSIC),
        AT_DESK(purge_counts_the_letters_that_it_skips, QUEUE_QUORUM),
        ON_EACH_DLQ(purge_deletes_only_what_it_asked_about),
        DESK_TEST(purge_spares_a_newcomer_that_takes_the_place_of_a_letter_being_peeked_at),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
