/* Rules for error codes, and lists of poison codes. */
#include "harness/scene.h"

#include <stdlib.h>

enum { RATE_LIMITED = 'r', TIMED_OUT = 't', OTHER = 'o', MALFORMED = 'm' };
enum { RATE_LIMITED_MS = 150, TIMED_OUT_MS = 45, POLICY_MS = 50 };

/* The body has a letter for each attempt, which is that attempt's error code. Then it succeeds. */
static int fail_as_spelt(rmqr_message *message, void *context) {
    (void)context;
    const amqp_bytes_t body = rmqr_message_body(message);
    const size_t attempt = (size_t)rmqr_message_attempt(message);
    return attempt <= body.len ? ((const char *)body.bytes)[attempt - 1] : 0;
}

static void start_with_rules(test_scene *scene) {
    scene->handler = fail_as_spelt;
    scene_fixed_delay(scene, 1, POLICY_MS);
    rmqr_options_add_rule(scene->options, RATE_LIMITED, 3, (int64_t[]){RATE_LIMITED_MS}, 1);
    rmqr_options_add_rule(scene->options, TIMED_OUT, 2, (int64_t[]){TIMED_OUT_MS}, 1);
    rmqr_options_add_poison_code(scene->options, MALFORMED);
    scene_start(scene);
}

static void expect_retry(test_scene *scene, int nth, const char *text, int64_t delay_ms,
                         int64_t lane_ms) {
    const journal_event event = journal_await_event(scene->journal, RMQR_EVENT_RETRIED, nth);
    assert_contains(event.text.text, text);
    assert_int_equal(event.delay_ms, delay_ms);
    assert_string_equal(event.target.text, scene_lane(scene, lane_ms).text);
}

static void each_rule_has_its_own_count_and_delays(void **state) {
    test_scene *scene = *state;
    start_with_rules(scene);
    scene_send(scene, "rrrtto");
    assert_int_equal(journal_await_call(scene->journal, "rrrtto", 7).attempt, 7);
    expect_retry(scene, 1, "retry 1 of 3", RATE_LIMITED_MS, RATE_LIMITED_MS);
    expect_retry(scene, 3, "retry 3 of 3", RATE_LIMITED_MS, RATE_LIMITED_MS);
    expect_retry(scene, 4, "retry 1 of 2", TIMED_OUT_MS, POLICY_MS);
    expect_retry(scene, 6, "retry 1 of 1", POLICY_MS, POLICY_MS);
    assert_true(scene_gap_ms(scene, "rrrtto", 2) >= RATE_LIMITED_MS - 1);
    assert_int_equal(client_depth(scene->client, scene_lane(scene, TIMED_OUT_MS).text), -1);
    scene_finish(scene);
}

static void a_spent_rule_is_exhausted_and_the_count_is_the_total(void **state) {
    test_scene *scene = *state;
    start_with_rules(scene);
    scene_send(scene, "trtot");
    received *letter = scene_dead_letter(scene, "exhausted", 4);
    assert_int_equal(table_int(letter->headers, "x-failure-code"), TIMED_OUT);
    received_free(letter);
    scene_send(scene, "oro");
    received_free(scene_dead_letter(scene, "exhausted", 2));
    scene_finish(scene);
}

static void a_replay_starts_every_count_again(void **state) {
    test_scene *scene = *state;
    start_with_rules(scene);
    scene_send(scene, "ttt");
    journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 1);
    child_free(command_run(ARGS("replay", scene->dlq.text), 0));
    received_free(scene_dead_letter(scene, "exhausted", 2));
    assert_int_equal(journal_calls(scene->journal, "ttt"), 6);
    assert_true(journal_await_call(scene->journal, "ttt", 4).replayed);
    scene_finish(scene);
}

static void a_poison_code_needs_no_classifier(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_classifier(scene->options, NULL, NULL);
    start_with_rules(scene);
    scene_send(scene, "m");
    received_free(scene_dead_letter(scene, "poison", 0));
    scene_send(scene, "rm");
    received_free(scene_dead_letter(scene, "poison", 1));
    scene_finish(scene);
}

static void a_rule_needs_no_retries_in_the_policy(void **state) {
    test_scene *scene = *state;
    scene->handler = fail_as_spelt;
    rmqr_options_set_retries(scene->options, 0);
    rmqr_options_add_rule(scene->options, TIMED_OUT, 3, (int64_t[]){20, 60}, 2);
    scene_start(scene);
    scene_send(scene, "ttto");
    received_free(scene_dead_letter(scene, "exhausted", 3));
    expect_retry(scene, 1, "retry 1 of 3", 20, 20);
    expect_retry(scene, 3, "retry 3 of 3", 60, 60);
    scene_finish(scene);
}

static void the_environment_replaces_the_programs_rules(void **state) {
    test_scene *scene = *state;
    scene->handler = fail_as_spelt;
    scene_fixed_delay(scene, 0, POLICY_MS);
    rmqr_options_add_rule(scene->options, TIMED_OUT, 5, (int64_t[]){20}, 1);
    setenv("TUNED_RULES", format_name("%d=30ms", RATE_LIMITED).text, 1);
    rmqr_options_read_environment(scene->options, "TUNED_");
    scene_start(scene);
    scene_send(scene, "rt");
    received_free(scene_dead_letter(scene, "exhausted", 1));
    scene_finish(scene);
}

static void rules_that_contradict_are_refused(void **state) {
    test_scene *scene = *state;
    rmqr_options_add_rule(scene->options, 429, 1, (int64_t[]){20}, 1);
    rmqr_options_add_rule(scene->options, 429, 2, (int64_t[]){20}, 1);
    scene_refused(scene, RMQR_E_INVALID, ARGS("429"));
    scene_reset_options(scene, NULL);
    rmqr_options_add_rule(scene->options, 429, 1, (int64_t[]){20}, 1);
    rmqr_options_add_poison_code(scene->options, 429);
    scene_refused(scene, RMQR_E_INVALID, ARGS("429"));
    scene_reset_options(scene, NULL);
    rmqr_options_add_rule(scene->options, 429, 1, NULL, 0);
    scene_refused(scene, RMQR_E_INVALID, ARGS("rule"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_WAY(each_rule_has_its_own_count_and_delays),
        ONE_WAY(a_spent_rule_is_exhausted_and_the_count_is_the_total, WAY_WORKER),
        ONE_WAY(a_replay_starts_every_count_again, WAY_WORKER),
        ONE_WAY(a_poison_code_needs_no_classifier, WAY_WORKER),
        ONE_WAY(a_poison_code_needs_no_classifier, WAY_SUBMIT),
        ONE_WAY(a_rule_needs_no_retries_in_the_policy, WAY_DISPATCH),
        ONE_WAY(the_environment_replaces_the_programs_rules, WAY_WORKER),
        ONE_WAY(rules_that_contradict_are_refused, WAY_WORKER),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
