/* The ways into the main queue: bindings, and retries that keep their routing key and priority. */
#include "harness/scene.h"

/* Long enough for a stop to come before the retry, on a busy machine too. */
enum { DELAY_MS = 5000 };

static void send_by(test_scene *scene, const char *exchange, const char *key, uint8_t priority,
                    const char *body) {
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_PRIORITY_FLAG, .priority = priority};
    client_publish(scene->client, exchange, key, &properties, amqp_cstring_bytes(body));
}

static size_t bindings_of_orders(const test_scene *scene) {
    json_t *list =
        api_call("GET", format_name("queues/%s/orders/bindings", scene->vhost.text).text, NULL);
    size_t count = json_array_size(list);
    json_decref(list);
    return count;
}

static void bindings_are_declared_and_come_back_with_the_queue(void **state) {
    test_scene *scene = scene_new_in_vhost(*(consumer_way *)*state, NULL);
    client_declare(scene->client, "orders", QUEUE_CLASSIC, amqp_empty_table);
    client_declare_exchange(scene->client, "legacy", "fanout");
    rmqr_options_add_binding(scene->options, "shop", NULL, "order.*");
    rmqr_options_add_binding(scene->options, "legacy", "direct", "x");
    scene_start(scene);
    client_declare_exchange(scene->client, "shop", "topic");
    send_by(scene, "shop", "order.paid", 0, "ok 1");
    send_by(scene, "legacy", "any", 0, "ok 2");
    journal_await_call(scene->journal, NULL, 2);

    /* Those two, the default one, and the one whose loss shows that the queue was deleted. */
    WAIT_UNTIL(bindings_of_orders(scene) == 4, PATIENCE_MS);
    client_delete(scene->client, "orders");
    client_declare(scene->client, "orders", QUEUE_CLASSIC, amqp_empty_table);
    WAIT_UNTIL(bindings_of_orders(scene) == 4, PATIENCE_MS);
    send_by(scene, "shop", "order.sent", 0, "ok 3");
    scene_free(scene);
}

static void printed_definitions_are_enough_for_a_worker_that_declares_nothing(void **state) {
    (void)state;
    test_scene *scene = scene_new_in_vhost(WAY_WORKER, NULL);
    test_child *printed =
        command_run(ARGS("declare", "orders", "--print", "--url", scene->url.text, "--retries", "1",
                         "--delay", "20ms", "--factor", "1", "--keep-routing-key", "--bind",
                         "shop:order.*", "--bind", "shop:refund.*"),
                    0);
    json_decref(api_call("POST", "definitions", child_stdout(printed)));
    child_free(printed);
    rmqr_options_set_keep_routing_key(scene->options, true);
    rmqr_options_set_declare(scene->options, false);
    scene_start(scene);
    send_by(scene, "shop", "refund.due", 0, "doomed");
    received_free(scene_dead_letter(scene, "exhausted", 1));
    scene_free(scene);
}

/* The retry returns while nobody consumes, and the site's own TTL then dead-letters it. */
static void a_retry_with_its_routing_key_reaches_the_sites_dlq(void **state) {
    test_scene *scene = scene_new_in_vhost(*(consumer_way *)*state, NULL);
    client_declare_exchange(scene->client, "dead", "topic");
    client_declare(scene->client, "parked", QUEUE_CLASSIC, amqp_empty_table);
    client_bind(scene->client, "parked", "dead", "order.*");
    client_declare(scene->client, "orders", QUEUE_CLASSIC,
                   TABLE(entry_text("x-dead-letter-exchange", "dead")));
    rmqr_options_add_binding(scene->options, "shop", NULL, "order.*");
    rmqr_options_set_keep_routing_key(scene->options, true);
    scene_fixed_delay(scene, 1, DELAY_MS);
    /* A message that finds a consumer waiting is delivered, however short the TTL. */
    api_set_policy(scene->vhost.text, "ttl", "^orders$", 0, "{\"message-ttl\": 1}");
    scene_start(scene);
    send_by(scene, "shop", "order.paid", 0, "flaky");
    assert_string_equal(journal_await_event(scene->journal, RMQR_EVENT_RETRIED, 1).target.text,
                        "orders.retry.keyed.5000");
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_WARNING), 0);
    scene_stop(scene);
    received *parked = client_get(scene->client, "parked", PATIENCE_MS);
    assert_string_equal(parked->routing_key, "order.paid");
    assert_int_equal(table_int(parked->headers, "x-retry-count"), 1);
    received_free(parked);
    scene_free(scene);
}

static void a_retry_returns_with_its_priority_ahead_of_a_backlog(void **state) {
    test_scene *scene = scene_new_in_vhost(WAY_WORKER, NULL);
    bool quorum = *(queue_type *)*state == QUEUE_QUORUM;
    client_declare(scene->client, "orders", *(queue_type *)*state,
                   quorum ? amqp_empty_table : TABLE(entry_int("x-max-priority", 10)));
    scene_fixed_delay(scene, 1, DELAY_MS);
    scene_start(scene);
    scene_send(scene, "after 20");
    journal_await_call(scene->journal, NULL, 2);
    assert_int_equal(client_depth(scene->client, "orders.retry.high.5000"), -1);

    send_by(scene, "", "orders", 9, "flaky");
    assert_string_equal(journal_await_event(scene->journal, RMQR_EVENT_RETRIED, 2).target.text,
                        broker_major_version() >= 4 ? "orders.retry.high.5000"
                                                    : "orders.retry.5000");
    assert_int_equal(scene_count(scene, RMQR_COUNT_REFUSALS), 0);
    scene_stop(scene);
    for (int i = 0; i < 3; i++)
        send_by(scene, "", "orders", quorum ? 4 : 5, "backlog");
    WAIT_UNTIL(client_depth(scene->client, "orders") == 4, PATIENCE_MS);
    received *first = client_get(scene->client, "orders", PATIENCE_MS);
    /* Before RabbitMQ 4 a quorum queue has no priorities. */
    while (quorum && broker_major_version() < 4 && bytes_are(first->body, "backlog")) {
        received_free(first);
        first = client_get(scene->client, "orders", PATIENCE_MS);
    }
    assert_string_equal(first->body.bytes, "flaky");
    assert_int_equal(first->properties.priority, 9);
    received_free(first);
    scene_free(scene);
}

static void with_no_room_for_more_queues_a_high_priority_still_retries(void **state) {
    (void)state;
    test_scene *scene = scene_new_in_vhost(WAY_WORKER, NULL);
    client_declare(scene->client, "orders", QUEUE_CLASSIC, TABLE(entry_int("x-max-priority", 10)));
    api_set_vhost_limit(scene->vhost.text, "max-queues", 4);
    scene_start(scene);
    send_by(scene, "", "orders", 9, "doomed");
    received *letter = scene_dead_letter(scene, "exhausted", 1);
    assert_int_equal(letter->properties.priority, 9);
    received_free(letter);
    if (broker_major_version() >= 4)
        scene_await_text(scene, RMQR_EVENT_WARNING, "return with priority 4");
    scene_free(scene);
}

#define WITH(test, type, value)                                                                    \
    {                                                                                              \
#test " " #value, test, NULL, NULL, &(type) { value }                                      \
    }

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH(bindings_are_declared_and_come_back_with_the_queue, consumer_way, WAY_WORKER),
        WITH(bindings_are_declared_and_come_back_with_the_queue, consumer_way, WAY_SUBMIT),
        cmocka_unit_test(printed_definitions_are_enough_for_a_worker_that_declares_nothing),
        WITH(a_retry_with_its_routing_key_reaches_the_sites_dlq, consumer_way, WAY_WORKER),
        WITH(a_retry_with_its_routing_key_reaches_the_sites_dlq, consumer_way, WAY_DISPATCH),
        WITH(a_retry_returns_with_its_priority_ahead_of_a_backlog, queue_type, QUEUE_CLASSIC),
        WITH(a_retry_returns_with_its_priority_ahead_of_a_backlog, queue_type, QUEUE_QUORUM),
        cmocka_unit_test(with_no_room_for_more_queues_a_high_priority_still_retries),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
