/* Each attempt's story, from the handler to the operator. */
#include "harness/desk.h"
#include "harness/scene.h"

#include <unistd.h>

static void a_dead_letter_tells_of_every_attempt(void **state) {
    test_scene *scene = *state;
    const int immediate = scene->way == WAY_WORKER || scene->way == WAY_DISPATCH ? 1 : 0;
    scene_fixed_delay(scene, 2, 20);
    rmqr_options_set_immediate_retries(scene->options, immediate);
    scene_start(scene);
    scene_send(scene, "doomed");
    received *letter = scene_dead_letter(scene, "exhausted", 2);
    rmqr_attempt attempts[8];
    assert_int_equal(rmqr_history_read(&letter->properties, attempts, 8), 3 + immediate);
    for (int i = 0; i < 3 + immediate; i++) {
        assert_int_equal(attempts[i].number, i + 1);
        assert_int_equal(attempts[i].code, TRANSIENT_CODE);
        assert_string_equal(attempts[i].reason, format_name("attempt %d failed", i + 1).text);
        assert_contains(attempts[i].failed_by, format_name(":%d", (int)getpid()).text);
        assert_true(attempts[i].failed_at_ms > 0);
    }
    received_free(letter);
    scene_finish(scene);
}

static void await_letter(test_desk *desk, const char *reason) {
    desk_await_log(desk, format_name("as exhausted: %s", reason).text);
    desk_expect_depth(desk, desk->dlq.text, 1);
}

static void show_and_the_export_give_it_and_a_replay_keeps_it(void **state) {
    test_desk *desk = *state;
    desk_start_worker(desk, ARGS("--delays", "20ms", "--", "sh"));
    client_send(desk->client, desk->queue.text,
                "printf 'round %s,\\t\\033try %s' $RMQRETRY_REPLAYED $RMQRETRY_ATTEMPT >&2;"
                "exit 1$RMQRETRY_ATTEMPT",
                TABLE(entry_text("x-failure-id", "a")));
    await_letter(desk, "round 0");
    desk_script(desk, "rmqretry replay $DLQ", 0, "1 of 1");
    await_letter(desk, "round 1");
    desk_stop_worker(desk);

    desk_script(desk, "rmqretry show $DLQ a | grep -A4 ^Attempts: | sed 's/  20.*  code/ code/'", 0,
                "  1 code 11: round 0,  try 1\n"
                "  2 code 12: round 0,  try 2\n"
                "  1 code 11: round 1,  try 1\n"
                "  2 code 12: round 1,  try 2\n");
    desk_script(desk,
                "rmqretry show $DLQ a --json >shown.json && jq -c '.history | map(.code), "
                "(last | [.attempt, .reason, (.failed_at | length), (.failed_by | test(\":\"))])' "
                "shown.json",
                0, "[11,12,11,12]\n[2,\"round 1,  try 2\",24,true]\n");
    desk_script(desk,
                "rmqretry export $DLQ - | "
                "jq -j '.headers | from_entries | .\"x-failure-history\" // \"\"' | cut -f 1,3,5",
                0, "2\t12\tround 0,  try 2\n1\t11\tround 1,  try 1\n");
    desk_script(desk, "rmqretry import shown.json", 0, "");
    desk_expect_depth(desk, desk->queue.text, 1);
}

static void a_letter_with_no_history_opens(void **state) {
    test_desk *desk = *state;
    desk_bury(desk, "a", "poison", "bad");
    assert_lacks(desk_run(desk, ARGS("show", desk->dlq.text, "a"), 0), "Attempts:");
    desk_script(desk, "rmqretry show $DLQ a --json | jq -c '[.id, .history]'", 0, "[\"a\",null]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_WAY(a_dead_letter_tells_of_every_attempt),
        DESK_TEST(show_and_the_export_give_it_and_a_replay_keeps_it),
        DESK_TEST(a_letter_with_no_history_opens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
