/* Our queues under policies: they outlive `expires`, and keeping them alive costs no message. */
#include "harness/scene.h"
#include "message/fingerprint.h"

#include <inttypes.h>
#include <stdio.h>

#define SENTINEL "orders.dlq.sentinel"

/* The broker's check of it can be 5 s late, so the sentinel expires twice during one delay. */
#define EXPIRES "\"expires\": 15000"
enum { DELAY_MS = 45000, WORKERS = 20, LETTERS = 5 };

static bool is_marked(const test_scene *scene) {
    json_t *marker =
        api_call("GET", format_name("exchanges/%s/" SENTINEL, scene->vhost.text).text, NULL);
    json_decref(marker);
    return marker;
}

static void await_renewal(const test_scene *scene) {
    WAIT_UNTIL(!is_marked(scene), 2 * PATIENCE_MS);
    WAIT_UNTIL(is_marked(scene), 2 * PATIENCE_MS);
}

static test_scene *scene_under(const char *pattern, const char *policy) {
    test_scene *scene = scene_new_in_vhost(WAY_WORKER, NULL);
    api_set_policy(scene->vhost.text, "site", pattern, 0, policy);
    client_declare(scene->client, "orders", QUEUE_CLASSIC, amqp_empty_table);
    scene_fixed_delay(scene, 1, DELAY_MS);
    return scene;
}

static void fail_in_turn(test_scene *scene, const char *fate, rmqr_event_type outcome) {
    for (int i = 1; i <= LETTERS; i++) {
        amqp_basic_properties_t properties = {._flags = AMQP_BASIC_USER_ID_FLAG,
                                              .user_id = amqp_cstring_bytes("guest")};
        client_publish(scene->client, "", "orders", &properties,
                       amqp_cstring_bytes(format_name("%s %d", fate, i).text));
        journal_await_event(scene->journal, outcome, i);
    }
}

static void expect_letters_untouched(test_scene *scene) {
    assert_int_equal(scene_count(scene, RMQR_COUNT_QUEUES_VANISHED), 0);
    scene_stop(scene);
    assert_int_equal(client_depth(scene->client, "orders.dlq"), LETTERS);
    for (int i = 1; i <= LETTERS; i++) {
        received *letter = client_get(scene->client, "orders.dlq", PATIENCE_MS);
        journal_event death = journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, i);
        assert_string_equal(letter->body.bytes, death.body.text);
        assert_string_equal(received_text(letter, "x-failure-id"), death.failure_id.text);
        assert_false(letter->redelivered);
        received_free(letter);
    }
}

static atomic_int calls_with_no_sender;

static int note_sender(rmqr_message *message, void *context) {
    calls_with_no_sender += !(rmqr_message_properties(message)->_flags & AMQP_BASIC_USER_ID_FLAG);
    return scripted_handler(message, context);
}

/* Under a delivery limit of 0, a message that is given back even once is gone. */
static void twenty_idle_workers_delete_and_hasten_nothing(void **state) {
    (void)state;
    test_scene *scene = scene_under("^orders[.]", "{" EXPIRES ", \"delivery-limit\": 0}");
    rmqr_options_set_keep_routing_key(scene->options, true);
    scene->handler = note_sender;
    scene_start(scene);
    fail_in_turn(scene, "poison", RMQR_EVENT_DEAD_LETTERED);
    fail_in_turn(scene, "flaky", RMQR_EVENT_RETRIED);
    rmqr_worker *idle[WORKERS - 1];
    for (int i = 0; i < WORKERS - 1; i++)
        assert_non_null(idle[i] = rmqr_worker_new(scene->options, NULL));

    assert_contains(scene_await_text(scene, RMQR_EVENT_WARNING, "'expires'").text, SENTINEL);
    WAIT_UNTIL(journal_calls(scene->journal, NULL) == 3 * LETTERS, DELAY_MS + PATIENCE_MS);
    for (int i = 1; i <= LETTERS; i++) {
        test_name body = format_name("flaky %d", i);
        /* A renewal that began the delay anew would add 20 s or more. */
        assert_in_range(scene_gap_ms(scene, body.text, 2), DELAY_MS, DELAY_MS + 15000);
        assert_int_equal(journal_await_call(scene->journal, body.text, 2).attempt, 2);
    }
    assert_int_equal(calls_with_no_sender, 0);
    /* A worker that stops in the midst of a renewal does give a message back. */
    await_renewal(scene);
    for (int i = 0; i < WORKERS - 1; i++)
        rmqr_worker_free(idle[i]);
    expect_letters_untouched(scene);
    scene_free(scene);
}

static void declare_dlq(test_scene *scene) {
    client_declare(scene->client, "orders.dlq", QUEUE_QUORUM, amqp_empty_table);
}

static void leave_a_strangers_letter(test_scene *scene, char id[17]) {
    rmqr_content letter = {
        .body = amqp_cstring_bytes("theirs"),
        .properties = {._flags = AMQP_BASIC_USER_ID_FLAG, .user_id = amqp_cstring_bytes("guest")}};
    snprintf(id, 17, "%016" PRIx64, rmqr_fingerprint(&letter));
    declare_dlq(scene);
    client_publish(scene->client, "", "orders.dlq", &letter.properties, letter.body);
}

static void expect_the_strangers_letter(test_scene *scene, const char *id) {
    assert_int_equal(client_depth(scene->client, "orders.dlq"), 1);
    received *letter = client_get(scene->client, "orders.dlq", PATIENCE_MS);
    assert_false(letter->redelivered);
    if (broker_major_version() >= 4) {
        assert_string_equal(received_text(letter, "x-renewed-id"), id);
        assert_string_equal(received_text(letter, "x-original-user-id"), "guest");
    }
    received_free(letter);
}

/* Only the first letter is replaced, and goes to the end. */
static void expect_a_long_queue_whole(test_scene *scene, int count) {
    assert_int_equal(client_depth(scene->client, "orders.dlq"), count);
    for (int i = 0; i < count; i++) {
        received *letter = client_get(scene->client, "orders.dlq", PATIENCE_MS);
        int expected = broker_major_version() >= 4 ? (i + 1) % count : i;
        assert_string_equal(letter->body.bytes, format_name("%d", expected).text);
        assert_false(letter->redelivered);
        received_free(letter);
    }
}

/* It will refuse the copy. */
static int overfill(test_scene *scene) {
    declare_dlq(scene);
    client_send_numbered(scene->client, "orders.dlq", 9);
    api_set_policy(scene->vhost.text, "full", "^orders[.]dlq$", 1,
                   "{\"max-length\": 1, \"overflow\": \"reject-publish\"}");
    return 9;
}

/* All at once, so that they share the wait for the sentinel's lead. */
static void the_first_renewal_loses_nothing_and_is_finished_by_the_next_worker(void **state) {
    (void)state;
    enum { OURS, STRANGERS, LONG, FULL, SCENES, LONG_QUEUE = 150 };
    test_scene *scenes[SCENES];
    for (int i = 0; i < SCENES; i++)
        scenes[i] = scene_under("^orders[.]dlq$", "{\"delivery-limit\": 1}");
    char id[17];
    leave_a_strangers_letter(scenes[STRANGERS], id);
    declare_dlq(scenes[LONG]);
    client_send_numbered(scenes[LONG]->client, "orders.dlq", LONG_QUEUE);
    int held = overfill(scenes[FULL]);
    for (int i = 0; i < SCENES; i++)
        scene_start(scenes[i]);
    fail_in_turn(scenes[OURS], "poison", RMQR_EVENT_DEAD_LETTERED);

    WAIT_UNTIL(client_depth(scenes[OURS]->client, SENTINEL) == 0, PATIENCE_MS);
    scene_stop(scenes[OURS]);
    scene_start(scenes[OURS]);
    for (int i = 0; i < SCENES; i++)
        WAIT_UNTIL(is_marked(scenes[i]), 2 * PATIENCE_MS);
    expect_letters_untouched(scenes[OURS]);
    expect_the_strangers_letter(scenes[STRANGERS], id);
    expect_a_long_queue_whole(scenes[LONG], LONG_QUEUE);
    if (broker_major_version() >= 4)
        scene_await_text(scenes[FULL], RMQR_EVENT_WARNING, "had to be put back");
    WAIT_UNTIL(client_depth(scenes[FULL]->client, "orders.dlq") == held, PATIENCE_MS);
    for (int i = 0; i < SCENES; i++)
        scene_free(scenes[i]);
}

static void a_deleted_queue_is_reported_counted_and_declared_again(void **state) {
    (void)state;
    test_scene *scene = scene_new_in_vhost(WAY_WORKER, NULL);
    scene_start(scene);
    client_delete(scene->client, "orders.dlq");
    assert_contains(scene_await_text(scene, RMQR_EVENT_QUEUE_VANISHED, "'orders.dlq'").text,
                    "lost");
    WAIT_UNTIL(client_depth(scene->client, "orders.dlq") == 0, PATIENCE_MS);

    /* Its copies follow the repair, which would silently declare a queue deleted meanwhile. */
    scene_send(scene, "poison");
    received_free(scene_dead_letter(scene, "poison", 0));

    client_delete(scene->client, "orders.retry.20");
    scene_send(scene, "doomed");
    scene_await_text(scene, RMQR_EVENT_QUEUE_VANISHED, "'orders.retry.20'");
    received_free(scene_dead_letter(scene, "exhausted", 1));
    assert_int_equal(scene_count(scene, RMQR_COUNT_QUEUES_VANISHED), 2);
    scene_free(scene);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(twenty_idle_workers_delete_and_hasten_nothing),
        cmocka_unit_test(the_first_renewal_loses_nothing_and_is_finished_by_the_next_worker),
        cmocka_unit_test(a_deleted_queue_is_reported_counted_and_declared_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
