/* Messages that are not worth another attempt: those past their deadline, and discarded ones. */
#include "harness/desk.h"
#include "harness/fields.h"
#include "harness/loop_rig.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { HOUR_MS = 3600000 };

/* Long enough that the broker delivers it on the busiest machine, and shorter than an hour. */
#define TEN_MINUTES "600000"

static void send_expiring(test_client *client, const char *queue, const char *body) {
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_EXPIRATION_FLAG,
                                          .expiration = amqp_cstring_bytes(TEN_MINUTES)};
    client_publish(client, "", queue, &properties, amqp_cstring_bytes(body));
}

/* A copy as it comes out of a retry queue, whose deadline was in 1970. */
static void send_overdue(test_scene *scene) {
    client_send(scene->client, scene->queue.text, "ok",
                TABLE(entry_text("x-original-queue", scene->queue.text),
                      entry_int("x-retry-count", 1), entry_text("x-failure-reason", "timeout"),
                      entry_text("x-original-expiration", "1000"),
                      entry_value("x-retry-deadline", FIELD(I64, i64, 1000))));
}

/* As the manual tells a program that runs its own code to. */
static int skip_the_expired(rmqr_message *message, void *context) {
    if (rmqr_message_is_expired(message))
        return rmqr_fail(message, ETIME, "timeout");
    return scripted_handler(message, context);
}

static void expect_expired(test_scene *scene, int retry_count, const char *reason) {
    received *letter = scene_dead_letter(scene, "expired", retry_count);
    assert_string_equal(received_text(letter, "x-failure-reason"), reason);
    received_free(letter);
}

static void a_retry_that_would_be_late_or_comes_late_is_a_dead_letter(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_delay_list_ms(scene->options, (int64_t[]){20, HOUR_MS}, 2);
    scene->handler = skip_the_expired;
    scene_start(scene);
    send_expiring(scene->client, scene->queue.text, "doomed");
    expect_expired(scene, 1, "attempt 2 failed");
    send_overdue(scene);
    expect_expired(scene, 1, "timeout");
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_DEAD_EXPIRED) == 2, PATIENCE_MS);
    assert_int_equal(scene_count(scene, RMQR_COUNT_SUCCEEDED), 0);
    scene_finish(scene);
    bool runs_own_code = scene->way == WAY_SETTLE || scene->way == WAY_SUBMIT;
    assert_int_equal(journal_calls(scene->journal, "ok"), runs_own_code);
}

static int discard_the_stale(rmqr_message *message, void *context) {
    if (bytes_are(rmqr_message_body(message), "stale"))
        return rmqr_discard(message, "version 3 is stale");
    return skip_the_expired(message, context);
}

static void a_discard_is_acked_counted_and_told(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 2, 20);
    rmqr_options_set_on_expiry(scene->options, RMQR_EXPIRY_DISCARD);
    scene->handler = discard_the_stale;
    scene_start(scene);
    scene_send(scene, "stale");
    journal_event event = journal_await_event(scene->journal, RMQR_EVENT_DISCARDED, 1);
    assert_string_equal(event.name.text, "discarded");
    assert_string_equal(event.body.text, "stale");
    assert_contains(event.text.text, "discarded: version 3 is stale");
    assert_int_equal(event.code, ECANCELED);
    send_overdue(scene);
    event = journal_await_event(scene->journal, RMQR_EVENT_DISCARDED, 2);
    assert_string_equal(event.failure_class.text, "expired");
    assert_int_equal(scene_count(scene, RMQR_COUNT_DISCARDED), 2);
    assert_int_equal(scene_count(scene, RMQR_COUNT_SUCCEEDED), 0);
    assert_int_equal(scene_count(scene, RMQR_COUNT_RETRIED), 0);
    assert_int_equal(scene_count(scene, RMQR_COUNT_DEAD_EXPIRED), 0);
    scene_finish(scene);
}

static void your_own_loop_expires_and_discards_and_the_metrics_say_so(void **state) {
    loop_rig *rig = *state;
    test_scene *scene = rig->scene;
    scene_fixed_delay(scene, 2, 20);
    scene->handler = discard_the_stale;
    loop_start(rig);
    send_overdue(scene);
    scene_send(scene, "stale");
    LOOP_UNTIL(rig, loop_count(rig, RMQR_COUNT_DEAD_EXPIRED) == 1 &&
                        loop_count(rig, RMQR_COUNT_DISCARDED) == 1);
    expect_expired(scene, 1, "timeout");
    assert_int_equal(loop_calls(rig, "ok"), 0);
    const rmqr_engine *engine = rmqr_consumer_engine(rig->consumer);
    char *metrics = rmqr_metrics(&engine, 1, NULL);
    assert_contains(metrics, "class=\"expired\"} 1\n");
    assert_contains(metrics, "outcome=\"discarded\"} 1\n");
    free(metrics);
    loop_finish(rig);
}

static void a_replay_sends_an_expired_letter_only_when_it_is_named(void **state) {
    test_desk *desk = *state;
    desk_bury(desk, "a", "expired", "timeout");
    desk_bury(desk, "b", "expired", "timeout");
    desk_bury(desk, "c", "exhausted", "timeout");
    desk_script(desk, "rmqretry replay $DLQ --reason timeout", 0, "--class expired");
    desk_expect_ids(desk, "a b ");
    desk_script(desk, "rmqretry replay $DLQ --id a", 0, "1 of 2");
    desk_script(desk, "rmqretry replay $DLQ --class expired", 0, "1 of 1");
    desk_expect_depth(desk, desk->queue.text, 3);
}

static void the_command_dead_letters_by_default_and_a_replay_clears_the_deadline(void **state) {
    test_desk *desk = *state;
    desk_start_worker(desk, ARGS("--delays", "1h", "--no-quarantine", "--", "false"));
    send_expiring(desk->client, desk->queue.text, "order");
    desk_await_log(desk, "as expired: exit code 1");
    desk_expect_depth(desk, desk->dlq.text, 1);
    desk_script(desk, "rmqretry replay $DLQ --class expired", 0, "1 of 1");
    desk_await_log(desk, "retry 1 of 1 in 3600000 ms");
    desk_stop_worker(desk);
}

static void the_command_discards(void **state) {
    test_desk *desk = *state;
    desk_start_worker(desk, ARGS("--delays", "1h", "--no-quarantine", "--on-expiry", "discard",
                                 "--on-exit", "65=discard", "--", "sh"));
    client_send(desk->client, desk->queue.text, "echo a duplicate >&2; exit 65", amqp_empty_table);
    desk_await_log(desk, "discarded: a duplicate");
    send_expiring(desk->client, desk->queue.text, "exit 1");
    desk_await_log(desk, "discarded as expired: exit code 1");
    desk_stop_worker(desk);
    assert_int_equal(client_depth(desk->client, desk->queue.text), 0);
    assert_int_equal(client_depth(desk->client, desk->dlq.text), 0);
    command_expect(ARGS("run", desk->queue.text, "--on-expiry", "drop", "--", "true"), 2,
                   "--on-expiry 'drop': it must be dead-letter, discard or run");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_WAY(a_retry_that_would_be_late_or_comes_late_is_a_dead_letter),
        EACH_WAY(a_discard_is_acked_counted_and_told),
        LOOP_TEST(your_own_loop_expires_and_discards_and_the_metrics_say_so),
        DESK_TEST(a_replay_sends_an_expired_letter_only_when_it_is_named),
        DESK_TEST(the_command_dead_letters_by_default_and_a_replay_clears_the_deadline),
        DESK_TEST(the_command_discards),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
