/* A main queue that dead-letters by the producer's routing key needs no option to be safe. */
#include "harness/scene.h"

#include <string.h>

/* Long enough for a stop to come before the retry, on a busy machine too. */
enum { DELAY_MS = 5000 };
#define PLAIN "orders.retry.5000"
#define KEYED "orders.retry.keyed.5000"

static int set_up(void **state) {
    test_scene *scene = *state = scene_new_in_vhost(*(consumer_way *)*state, NULL);
    client_declare_exchange(scene->client, "dead", "topic");
    client_declare(scene->client, "parked", QUEUE_CLASSIC, amqp_empty_table);
    client_bind(scene->client, "parked", "dead", "order.*");
    client_declare(scene->client, "orders", QUEUE_CLASSIC,
                   TABLE(entry_text("x-dead-letter-exchange", "dead")));
    client_declare_exchange(scene->client, "shop", "topic");
    client_bind(scene->client, "orders", "shop", "order.*");
    scene_fixed_delay(scene, 1, DELAY_MS);
    return 0;
}

/* Returns the retry queue that it goes to. */
static test_name fail_an_order(test_scene *scene) {
    int retried = journal_events(scene->journal, RMQR_EVENT_RETRIED);
    client_publish(scene->client, "shop", "order.paid", NULL, amqp_cstring_bytes("flaky"));
    return journal_await_event(scene->journal, RMQR_EVENT_RETRIED, retried + 1).target;
}

static void run_as(test_scene *scene, const char *write) {
    test_name user = unique_name("user");
    api_set_user(user.text, "pw", "");
    api_set_permissions(scene->vhost.text, user.text, "^orders", write, "^orders");
    scene_reset_options(scene, broker_url_as(user.text, "pw", scene->vhost.text).text);
    scene_fixed_delay(scene, 1, DELAY_MS);
}

static void note_loss(const rmqr_finding *finding, void *found) {
    if (finding->severity == RMQR_SEVERITY_LOSS)
        *(test_name *)found = format_name("%s%s ", ((test_name *)found)->text, finding->check);
}

static test_name losses(const test_scene *scene) {
    test_name found = {""};
    assert_int_equal(rmqr_queues_check(scene->options, note_loss, &found, NULL), RMQR_OK);
    return found;
}

static void note_retry_queue(const rmqr_queue *queue, void *found) {
    if (strstr(queue->name, "5000"))
        *(test_name *)found = format_name("%s%s%s ", ((test_name *)found)->text,
                                          queue->exists ? "" : "missing:", queue->name);
}

static test_name inspected(const test_scene *scene) {
    test_name found = {""};
    assert_int_equal(rmqr_queues_inspect(scene->options, note_retry_queue, &found, NULL), RMQR_OK);
    return found;
}

/* The retry returns while nobody consumes, and the site's own TTL then dead-letters it. */
static void a_retry_that_then_expires_reaches_the_sites_dlq(void **state) {
    test_scene *scene = *state;
    /* A message that finds a consumer waiting is delivered, however short the TTL. */
    api_set_policy(scene->vhost.text, "ttl", "^orders$", 0, "{\"message-ttl\": 1}");
    assert_string_equal(losses(scene).text, "");
    scene_start(scene);
    assert_string_equal(fail_an_order(scene).text, KEYED);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_WARNING), 0);
    scene_stop(scene);
    received *parked = client_get(scene->client, "parked", PATIENCE_MS);
    assert_string_equal(parked->routing_key, "order.paid");
    assert_int_equal(table_int(parked->headers, "x-retry-count"), 1);
    received_free(parked);
    assert_string_equal(losses(scene).text, "");
    assert_string_equal(inspected(scene).text, KEYED " ");
}

static void a_user_without_the_permissions_is_warned_and_the_advice_works(void **state) {
    test_scene *scene = *state;
    run_as(scene, "^amq[.]default$");
    scene_start(scene);
    assert_contains(scene_await_text(scene, RMQR_EVENT_WARNING, "own routing key").text, "'dead'");
    assert_string_equal(fail_an_order(scene).text, PLAIN);
    assert_null(
        api_call("GET", format_name("exchanges/%s/orders.return", scene->vhost.text).text, NULL));
    assert_string_equal(losses(scene).text, "dead-letter-routing-key ");
    scene_stop(scene);

    run_as(scene, "^(amq[.]default|orders.*)$");
    scene_start(scene);
    assert_string_equal(fail_an_order(scene).text, KEYED);
    journal_await_call(scene->journal, "flaky", 4);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_WARNING), 1);
    assert_string_equal(inspected(scene).text, KEYED " " PLAIN " ");
}

static void with_no_room_for_more_queues_it_goes_on_and_says_why(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_keep_routing_key(scene->options, false);
    assert_int_equal(rmqr_queues_declare(scene->options, NULL), RMQR_OK);
    api_set_vhost_limit(scene->vhost.text, "max-queues", 6);
    scene_reset_options(scene, NULL);
    scene_fixed_delay(scene, 1, DELAY_MS);
    scene_start(scene);
    assert_contains(scene_await_text(scene, RMQR_EVENT_WARNING, "cannot keep").text, "queue limit");
    assert_string_equal(fail_an_order(scene).text, PLAIN);
}

static void the_option_wins(void **state) {
    test_scene *scene = *state;
    rmqr_options_set_keep_routing_key(scene->options, false);
    scene_start(scene);
    scene_await_text(scene, RMQR_EVENT_WARNING, "own routing key");
    assert_string_equal(fail_an_order(scene).text, PLAIN);
}

static void declaring_serves_a_worker_that_declares_nothing_too(void **state) {
    test_scene *scene = *state;
    assert_int_equal(rmqr_queues_declare(scene->options, NULL), RMQR_OK);
    assert_string_equal(inspected(scene).text, KEYED " " PLAIN " ");
    rmqr_options_set_declare(scene->options, false);
    scene_start(scene);
    scene_await_text(scene, RMQR_EVENT_WARNING, "own routing key");
    assert_string_equal(fail_an_order(scene).text, PLAIN);
}

static void replace_orders(test_scene *scene, amqp_table_t arguments) {
    scene_redeclare(scene, arguments);
    client_bind(scene->client, "orders", "shop", "order.*");
}

static void only_a_queue_that_needs_it_gets_it_also_when_declared_anew(void **state) {
    test_scene *scene = *state;
    client_declare_exchange(scene->client, "all", "fanout");
    replace_orders(scene, TABLE(entry_text("x-dead-letter-exchange", "dead"),
                                entry_text("x-dead-letter-routing-key", "order.dead")));
    assert_int_equal(rmqr_queues_declare(scene->options, NULL), RMQR_OK);
    replace_orders(scene, TABLE(entry_text("x-dead-letter-exchange", "all")));
    scene_start(scene);
    assert_string_equal(inspected(scene).text, PLAIN " ");

    replace_orders(scene, TABLE(entry_text("x-dead-letter-exchange", "dead")));
    /* A queue that vanishes brings a repair, if the main queue's return has not. */
    client_delete(scene->client, "orders.dlq");
    WAIT_UNTIL(client_depth(scene->client, KEYED) == 0, PATIENCE_MS);
    assert_string_equal(fail_an_order(scene).text, KEYED);
}

#define IN_VHOST(test, way)                                                                        \
    {                                                                                              \
#test " " #way, test, set_up, scene_teardown, &(consumer_way) { way }                      \
    }

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_VHOST(a_retry_that_then_expires_reaches_the_sites_dlq, WAY_WORKER),
        IN_VHOST(a_retry_that_then_expires_reaches_the_sites_dlq, WAY_DISPATCH),
        IN_VHOST(a_user_without_the_permissions_is_warned_and_the_advice_works, WAY_WORKER),
        IN_VHOST(with_no_room_for_more_queues_it_goes_on_and_says_why, WAY_WORKER),
        IN_VHOST(the_option_wins, WAY_SUBMIT),
        IN_VHOST(declaring_serves_a_worker_that_declares_nothing_too, WAY_WORKER),
        IN_VHOST(only_a_queue_that_needs_it_gets_it_also_when_declared_anew, WAY_WORKER),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
