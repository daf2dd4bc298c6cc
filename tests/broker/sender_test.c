/* A retry keeps its sender, which no publisher can forge, whoever the worker is logged in as. */
#include "harness/loop_rig.h"
#include "harness/users.h"

#include <string.h>

static test_name ann, blue, green;
static test_name ann_url, blue_url, green_url;

static int add_users(void **state) {
    (void)state;
    ann = unique_name("ann");
    blue = unique_name("blue");
    green = unique_name("green");
    ann_url = user_grant_write(ann.text, ".*");
    blue_url = user_grant_write(blue.text, ".*");
    green_url = user_grant_write(green.text, ".*");
    return 0;
}

/* Always fails, with the sender that it saw as the reason. */
static int fail_with_sender(rmqr_message *message, void *context) {
    (void)context;
    const amqp_basic_properties_t *properties = rmqr_message_properties(message);
    if (!(properties->_flags & AMQP_BASIC_USER_ID_FLAG))
        return rmqr_fail(message, TRANSIENT_CODE, "nobody");
    return rmqr_fail(message, TRANSIENT_CODE, "%.*s", (int)properties->user_id.len,
                     (const char *)properties->user_id.bytes);
}

static void send_as(test_scene *scene, const char *url, const char *user, amqp_table_t headers,
                    int count) {
    test_client *client = client_connect(url);
    amqp_basic_properties_t properties = {._flags =
                                              AMQP_BASIC_USER_ID_FLAG | AMQP_BASIC_HEADERS_FLAG,
                                          .user_id = amqp_cstring_bytes(user),
                                          .headers = headers};
    for (int i = 0; i < count; i++)
        client_publish(client, "", scene->queue.text, &properties, amqp_cstring_bytes("order"));
    client_close(client);
}

static void send_as_ann(test_scene *scene, int count) {
    send_as(scene, ann_url.text, ann.text, amqp_empty_table, count);
}

static void log_in_at(test_scene *scene, const char *url) {
    scene_reset_options(scene, url);
    scene_fixed_delay(scene, 2, 20);
    scene->handler = fail_with_sender;
}

static void expect_last_attempt_saw(test_scene *scene, const char *sender) {
    received *letter = scene_dead_letter(scene, "exhausted", 2);
    assert_string_equal(received_text(letter, "x-failure-reason"), sender);
    assert_false(letter->properties._flags & AMQP_BASIC_USER_ID_FLAG);
    received_free(letter);
}

static amqp_table_t signed_for_ann(const test_scene *scene, amqp_table_entry_t entries[3]) {
    entries[0] = entry_text("x-original-queue", scene->queue.text);
    entries[1] = entry_int("x-retry-count", 1);
    entries[2] = entry_text("x-original-user-id", ann.text);
    return (amqp_table_t){3, entries};
}

static void a_retry_has_its_sender_and_a_forgery_has_none(void **state) {
    test_scene *scene = *state;
    log_in_at(scene, blue_url.text);
    scene_start(scene);
    send_as_ann(scene, 1);
    expect_last_attempt_saw(scene, ann.text);
    assert_int_equal(scene_count(scene, RMQR_COUNT_REFUSALS), 0);

    amqp_table_entry_t entries[3];
    client_send(scene->client, scene->queue.text, "order", signed_for_ann(scene, entries));
    expect_last_attempt_saw(scene, "nobody");
    send_as(scene, green_url.text, green.text, signed_for_ann(scene, entries), 1);
    expect_last_attempt_saw(scene, "nobody");
    assert_contains(scene_await_text(scene, RMQR_EVENT_WARNING, green.text).text,
                    "option trusted_logins");
    scene_finish(scene);
}

static void your_own_loop_sees_the_sender(void **state) {
    loop_rig *rig = *state;
    log_in_at(rig->scene, blue_url.text);
    loop_start(rig);
    send_as_ann(rig->scene, 1);
    LOOP_UNTIL(rig, loop_count(rig, RMQR_COUNT_DEAD_EXHAUSTED) == 1);
    expect_last_attempt_saw(rig->scene, ann.text);
    loop_finish(rig);
}

/* Leaves a retry of Ann's that blue has signed in a retry queue, or back in the main queue. */
static void leave_a_retry_by_blue(test_scene *scene, const char *delay) {
    test_child *worker =
        command_start(ARGS("run", scene->queue.text, "--url", blue_url.text, "--delays", delay,
                           "--no-quarantine", "--", "sh", "-c", "kill $PPID; exit 1"),
                      NULL, NULL);
    send_as_ann(scene, 1);
    command_finish(worker, 0);
    child_free(worker);
}

static void delete_lane(test_scene *scene, int64_t ttl_ms) {
    client_delete(scene->client, scene_lane(scene, ttl_ms).text);
}

static void a_worker_with_another_login_believes_it_if_told_to(void **state) {
    test_scene *scene = *state;
    leave_a_retry_by_blue(scene, "2s");
    log_in_at(scene, green_url.text);
    rmqr_options_add_trusted_login(scene->options, blue.text);
    scene_start(scene);
    expect_last_attempt_saw(scene, ann.text);
    scene_finish(scene);
    delete_lane(scene, 2000);
}

static void the_command_gives_the_sender_to_its_program(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 2, 20);
    amqp_table_entry_t entries[3];
    send_as(scene, blue_url.text, blue.text, signed_for_ann(scene, entries), 1);
    test_child *worker =
        command_start(ARGS("run", scene->queue.text, "--trusted-login", blue.text, "--delays",
                           "20ms,20ms", "--", "sh", "-c", "echo $RMQRETRY_USER_ID >&2; exit 1"),
                      NULL, NULL);
    expect_last_attempt_saw(scene, ann.text);
    child_free(worker);
}

static amqp_connection_state_t connect_as_blue(const amqp_table_t *properties, rmqr_error *error,
                                               void *context) {
    (void)properties;
    (void)error;
    (void)context;
    amqp_connection_state_t connection = plain_connect(blue_url.text);
    amqp_channel_close(connection, CLIENT_CHANNEL, AMQP_REPLY_SUCCESS);
    return connection;
}

static void take_and_give_back(test_scene *scene) {
    WAIT_UNTIL(scene_depth(scene) == 1, PATIENCE_MS);
    amqp_connection_state_t connection = plain_connect(NULL);
    amqp_basic_get(connection, CLIENT_CHANNEL, amqp_cstring_bytes(scene->queue.text), false);
    plain_close(connection);
    WAIT_UNTIL(scene_depth(scene) == 1, PATIENCE_MS);
}

static void log_in_by_hook(test_scene *scene) {
    rmqr_options_free(scene->options);
    scene->options = rmqr_options_new(NULL, scene->queue.text);
    rmqr_options_set_connect_hook(scene->options, connect_as_blue, NULL);
    scene_fixed_delay(scene, 2, 20);
    scene->handler = fail_with_sender;
}

static void a_login_that_does_not_tell_its_name_learns_it_before_it_signs(void **state) {
    enum { COUNT = 50 };
    test_scene *scene = *state;
    log_in_by_hook(scene);
    send_as_ann(scene, COUNT);
    scene_start(scene);
    for (int i = 0; i < COUNT; i++)
        expect_last_attempt_saw(scene, ann.text);
    assert_int_equal(scene_count(scene, RMQR_COUNT_REFUSALS), 0);
    scene_finish(scene);
    assert_int_equal(journal_calls(scene->journal, NULL), 3 * COUNT);
}

/* A redelivered one may be copied again before any handler sees it. */
static void such_a_login_knows_its_own_retries_after_a_restart(void **state) {
    test_scene *scene = *state;
    amqp_table_entry_t entries[3];
    for (int redeliveries = 0; redeliveries <= 2; redeliveries += 2) {
        send_as(scene, blue_url.text, blue.text, signed_for_ann(scene, entries), 1);
        for (int i = 0; i < redeliveries; i++)
            take_and_give_back(scene);
        log_in_by_hook(scene);
        scene_start(scene);
        expect_last_attempt_saw(scene, ann.text);
        scene_finish(scene);
    }
    for (int i = 1; i <= journal_events(scene->journal, RMQR_EVENT_WARNING); i++)
        assert_lacks(journal_await_event(scene->journal, RMQR_EVENT_WARNING, i).text.text,
                     "signed");
    assert_int_equal(journal_calls(scene->journal, NULL), 2 * 2);

    send_as(scene, green_url.text, green.text, signed_for_ann(scene, entries), 1);
    scene_start(scene);
    expect_last_attempt_saw(scene, "nobody");
    scene_await_text(scene, RMQR_EVENT_WARNING, green.text);
    scene_finish(scene);
}

static void a_signature_that_the_broker_refuses_is_corrected(void **state) {
    test_scene *scene = *state;
    const char *guesses[] = {blue.text, green.text};
    for (int wrong = 0; wrong < 2; wrong++) {
        log_in_by_hook(scene);
        rmqr_options_add_trusted_login(scene->options, guesses[wrong]);
        scene_start(scene);
        send_as_ann(scene, 1);
        expect_last_attempt_saw(scene, ann.text);
        assert_int_equal(scene_count(scene, RMQR_COUNT_REFUSALS), wrong);
        scene_finish(scene);
    }
}

static void a_replay_has_no_sender(void **state) {
    test_scene *scene = *state;
    log_in_at(scene, blue_url.text);
    scene_start(scene);
    send_as_ann(scene, 1);
    journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 1);
    WAIT_UNTIL(client_depth(scene->client, scene->dlq.text) == 1, PATIENCE_MS);
    child_free(command_run(ARGS("replay", scene->dlq.text, "--url", blue_url.text), 0));
    journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 2);
    received *letter = scene_dead_letter(scene, "exhausted", 2);
    assert_string_equal(received_text(letter, "x-failure-reason"), "nobody");
    assert_string_equal(received_text(letter, "x-original-user-id"), ann.text);
    received_free(letter);
    scene_finish(scene);
}

static void retry_now_keeps_only_its_own_logins_signature(void **state) {
    test_scene *scene = *state;
    const char *operators[] = {blue_url.text, green_url.text};
    for (int other = 0; other < 2; other++) {
        leave_a_retry_by_blue(scene, "1h");
        test_child *command = command_run(
            ARGS("retry-now", scene->queue.text, "--delays", "1h", "--url", operators[other]), 0);
        assert_int_equal(strstr(child_stderr(command), "user_id") != NULL, other);
        child_free(command);
        received *retry = client_get(scene->client, scene->queue.text, PATIENCE_MS);
        assert_string_equal(received_text(retry, "x-original-user-id"), ann.text);
        assert_int_equal(!(retry->properties._flags & AMQP_BASIC_USER_ID_FLAG), other);
        received_free(retry);
    }
    delete_lane(scene, 3600000);
}

static int forward_on_the_retry(rmqr_message *message, void *queue) {
    rmqr_emit(message, "", queue, rmqr_message_properties(message), rmqr_message_body(message));
    return rmqr_message_attempt(message) == 1 ? TRANSIENT_CODE : 0;
}

static void a_follow_up_takes_neither_the_sender_nor_the_past(void **state) {
    test_scene *scene = *state;
    test_name next = unique_name("next");
    client_declare(scene->client, next.text, QUEUE_CLASSIC, amqp_empty_table);
    log_in_at(scene, blue_url.text);
    scene->handler = forward_on_the_retry;
    scene->context = next.text;
    scene_start(scene);
    send_as(scene, ann_url.text, ann.text, TABLE(entry_text("tenant", "acme")), 1);
    received *follow_up = client_get(scene->client, next.text, PATIENCE_MS);
    assert_int_equal(follow_up->headers.num_entries, 1);
    assert_string_equal(received_text(follow_up, "tenant"), "acme");
    assert_false(follow_up->properties._flags & AMQP_BASIC_USER_ID_FLAG);
    received_free(follow_up);
    scene_finish(scene);
    client_delete(scene->client, next.text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_WAY(a_retry_has_its_sender_and_a_forgery_has_none),
        LOOP_TEST(your_own_loop_sees_the_sender),
        ONE_WAY(a_worker_with_another_login_believes_it_if_told_to, WAY_WORKER),
        ONE_WAY(the_command_gives_the_sender_to_its_program, WAY_WORKER),
        ONE_WAY(a_login_that_does_not_tell_its_name_learns_it_before_it_signs, WAY_WORKER),
        ONE_WAY(a_login_that_does_not_tell_its_name_learns_it_before_it_signs, WAY_SUBMIT),
        ONE_WAY(such_a_login_knows_its_own_retries_after_a_restart, WAY_WORKER),
        ONE_WAY(such_a_login_knows_its_own_retries_after_a_restart, WAY_DISPATCH),
        ONE_WAY(a_signature_that_the_broker_refuses_is_corrected, WAY_WORKER),
        ONE_WAY(a_replay_has_no_sender, WAY_WORKER),
        ONE_WAY(retry_now_keeps_only_its_own_logins_signature, WAY_WORKER),
        ONE_WAY(a_follow_up_takes_neither_the_sender_nor_the_past, WAY_WORKER),
        ONE_WAY(a_follow_up_takes_neither_the_sender_nor_the_past, WAY_DISPATCH),
    };
    return cmocka_run_group_tests(tests, add_users, NULL);
}
