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

static void a_letter_with_no_history_opens(void **state) {
    test_desk *desk = *state;
    desk_bury(desk, "a", "poison", "bad");
    assert_lacks(desk_run(desk, ARGS("show", desk->dlq.text, "a"), 0), "Attempts:");
    desk_script(desk, "rmqretry show $DLQ a --json | jq -c '[.id, .history]'", 0, "[\"a\",null]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_WAY(a_dead_letter_tells_of_every_attempt),
        DESK_TEST(a_letter_with_no_history_opens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
