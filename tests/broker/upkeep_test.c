/* Our queues under policies: they outlive `expires`, and keeping them alive costs no message. */
#include "harness/scene.h"

#define SENTINEL "orders.dlq.sentinel"

static void leave_a_letter_and_a_retry(test_scene *scene) {
    client_declare(scene->client, "orders", QUEUE_CLASSIC, amqp_empty_table);
    scene_fixed_delay(scene, 1, 600000);
    scene_start(scene);
    scene_send(scene, "poison 1");
    scene_send(scene, "poison 2");
    scene_send(scene, "flaky");
    journal_await_event(scene->journal, RMQR_EVENT_RETRIED, 1);
    journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 2);
}

/* Returns whether the first letter has been delivered before. */
static bool expect_all_there(test_scene *scene) {
    assert_int_equal(scene_count(scene, RMQR_COUNT_QUEUES_VANISHED), 0);
    scene_stop(scene);
    WAIT_UNTIL(client_depth(scene->client, scene_lane(scene, 600000).text) == 1, PATIENCE_MS);
    WAIT_UNTIL(client_depth(scene->client, "orders.dlq") == 2, PATIENCE_MS);
    received *first = client_get(scene->client, "orders.dlq", PATIENCE_MS);
    assert_string_equal(first->body.bytes, "poison 1");
    bool redelivered = first->redelivered;
    received_free(first);
    return redelivered;
}

/* Both at once, since the first takes most of a minute. */
static void our_queues_outlive_expires_and_a_delivery_limit_is_never_spent(void **state) {
    (void)state;
    test_scene *expiring = scene_new_in_vhost(WAY_WORKER, NULL);
    test_scene *limited = scene_new_in_vhost(WAY_DISPATCH, NULL);
    api_set_policy(expiring->vhost.text, "tidy", "^orders", 0, "{\"expires\": 15000}");
    api_set_policy(limited->vhost.text, "limit", ".*", 0, "{\"delivery-limit\": 1}");
    leave_a_letter_and_a_retry(expiring);
    client_declare(limited->client, "orders", QUEUE_CLASSIC, amqp_empty_table);
    scene_start(limited);
    scene_send(limited, "poison");

    assert_contains(scene_await_text(limited, RMQR_EVENT_WARNING, "a policy").text,
                    "a delivery limit of 1,");
    WAIT_UNTIL(journal_events(expiring->journal, RMQR_EVENT_WARNING) > 0, 2 * PATIENCE_MS);
    assert_contains(scene_await_text(expiring, RMQR_EVENT_WARNING, "'expires'").text, SENTINEL);
    test_client *client = expiring->client;
    WAIT_UNTIL(client_depth(client, SENTINEL) == 0, PATIENCE_MS);
    WAIT_UNTIL(client_depth(client, SENTINEL) == -1, 2 * PATIENCE_MS);
    WAIT_UNTIL(client_depth(client, SENTINEL) == 0, PATIENCE_MS);
    assert_int_equal(expect_all_there(expiring), broker_major_version() >= 4);

    assert_int_equal(client_depth(limited->client, SENTINEL), 0);
    received *letter = scene_dead_letter(limited, "poison", 0);
    assert_false(letter->redelivered);
    received_free(letter);
    scene_free(expiring);
    scene_free(limited);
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
        cmocka_unit_test(our_queues_outlive_expires_and_a_delivery_limit_is_never_spent),
        cmocka_unit_test(a_deleted_queue_is_reported_counted_and_declared_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
