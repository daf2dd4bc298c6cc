/* Set-ups that would lose messages: each is refused, or warned of and found by the check. */
#include "harness/scene.h"

#include <stdlib.h>
#include <string.h>

static int set_up(void **state) {
    *state = scene_new_in_vhost(*(consumer_way *)*state, NULL);
    return 0;
}

static void note(const rmqr_finding *finding, void *context) {
    test_name *found = context;
    assert_true(*finding->text && *finding->fix);
    if (finding->severity != RMQR_SEVERITY_ADVICE)
        *found = format_name("%s%s%s:%s ", found->text,
                             finding->severity == RMQR_SEVERITY_UNCHECKED ? "?" : "",
                             finding->check, finding->queue);
}

/* All but advice, as "check:queue ", with a question mark before what could not be checked. */
static test_name findings(const test_scene *scene) {
    test_name found = {""};
    rmqr_error error;
    if (rmqr_queues_check(scene->options, note, &found, &error))
        fail_test("%s", error.text);
    return found;
}

static size_t queues_in(const test_scene *scene) {
    json_t *queues = api_call("GET", format_name("queues/%s", scene->vhost.text).text, NULL);
    size_t count = json_array_size(queues);
    json_decref(queues);
    return count;
}

/* Returns the queue's name. */
static test_name declare(test_scene *scene, amqp_queue_declare_t method) {
    amqp_connection_state_t connection = scene->client->connection;
    const amqp_queue_declare_ok_t *ok =
        amqp_queue_declare(connection, CLIENT_CHANNEL, method.queue, 0, method.durable,
                           method.exclusive, method.auto_delete, method.arguments);
    check_reply(amqp_get_rpc_reply(connection), "declare");
    return format_name("%.*s", (int)ok->queue.len, (const char *)ok->queue.bytes);
}

#define ORDERS .queue = amqp_cstring_bytes("orders")

/* The program still starts and retries. */
static void expect_warning(test_scene *scene, const char *found, const char *words) {
    assert_string_equal(findings(scene).text, found);
    scene_start(scene);
    scene_await_text(scene, RMQR_EVENT_WARNING, words);
    scene_send(scene, "flaky");
    journal_await_call(scene->journal, "flaky", 2);
}

static void a_sound_set_up_has_no_finding_and_the_check_creates_nothing(void **state) {
    test_scene *scene = *state;
    assert_int_equal(rmqr_queues_check(scene->options, note, NULL, NULL), RMQR_E_NOT_FOUND);
    client_declare(scene->client, "orders", QUEUE_CLASSIC, amqp_empty_table);
    assert_string_equal(findings(scene).text, "");
    WAIT_UNTIL(queues_in(scene) == 1, PATIENCE_MS);
    assert_int_equal(rmqr_queues_declare(scene->options, NULL), RMQR_OK);
    assert_string_equal(findings(scene).text, "");
    api_set_policy(scene->vhost.text, "limit", ".*", 0, "{\"delivery-limit\": 20}");
    assert_string_equal(findings(scene).text, "policy-delivery-limit:orders.dlq ");
}

static void a_policy_for_the_end_of_the_dlqs_name_is_found(void **state) {
    test_scene *scene = *state;
    client_declare(scene->client, "orders", QUEUE_CLASSIC, amqp_empty_table);
    rmqr_options_set_dlq(scene->options, "orders-dead");
    api_set_policy(scene->vhost.text, "limit", "-dead$", 0, "{\"delivery-limit\": 1}");
    assert_string_equal(findings(scene).text, "policy-delivery-limit:orders-dead ");
}

static void a_queue_that_cannot_keep_the_order_is_not_called_a_stream(void **state) {
    test_scene *scene = *state;
    declare(scene, (amqp_queue_declare_t){ORDERS, .durable = true});
    rmqr_options_set_order_by(scene->options, "routing-key");
    assert_string_equal(findings(scene).text, "order:orders ");
}

static void a_stream_is_refused_by_name(void **state) {
    test_scene *scene = *state;
    declare(scene,
            (amqp_queue_declare_t){ORDERS, .durable = true,
                                   .arguments = TABLE(entry_text("x-queue-type", "stream"))});
    scene_refused(scene, RMQR_E_CONFLICT, ARGS("'orders' is a stream"));
    assert_string_equal(findings(scene).text, "stream:orders ");
    assert_int_equal(client_depth(scene->client, "orders.dlq"), -1);
}

static void a_quorum_queue_needs_a_dead_letter_exchange_from_4_on(void **state) {
    test_scene *scene = *state;
    client_declare(scene->client, "orders", QUEUE_QUORUM, amqp_empty_table);
    if (broker_major_version() >= 4)
        expect_warning(scene, "no-dead-letter-exchange:orders ", "after 21 deliveries");
    else
        assert_string_equal(findings(scene).text, "");
}

static void under_a_quorum_default_we_create_no_such_queue(void **state) {
    (void)state;
    test_scene *scene = scene_new_in_vhost(WAY_WORKER, "quorum");
    scene_start(scene);
    assert_string_equal(findings(scene).text, "");
    if (broker_major_version() >= 4)
        client_declare(scene->client, "orders", QUEUE_QUORUM,
                       TABLE(entry_text("x-dead-letter-exchange", ""),
                             entry_text("x-dead-letter-routing-key", "orders.dlq"),
                             entry_text("x-dead-letter-strategy", "at-least-once"),
                             entry_text("x-overflow", "reject-publish")));
    scene_send(scene, "doomed");
    received_free(scene_dead_letter(scene, "exhausted", 1));
    scene_free(scene);
}

static void a_dead_letter_exchange_without_a_key_is_warned_of_unless_it_is_fanout(void **state) {
    test_scene *scene = *state;
    test_client *client = scene->client;
    client_declare(client, "orders", QUEUE_CLASSIC,
                   TABLE(entry_text("x-dead-letter-exchange", "dead")));
    rmqr_options_set_keep_routing_key(scene->options, false);
    assert_string_equal(findings(scene).text,
                        "dead-letter-exchange-missing:orders dead-letter-routing-key:orders ");
    client_declare_exchange(client, "dead", "fanout");
    assert_string_equal(findings(scene).text, "");
    amqp_exchange_delete(client->connection, CLIENT_CHANNEL, amqp_cstring_bytes("dead"), 0);
    client_declare_exchange(client, "dead", "topic");
    expect_warning(scene, "dead-letter-routing-key:orders ", "the routing key 'orders'");
    rmqr_options_set_keep_routing_key(scene->options, true);
    assert_string_equal(findings(scene).text, "");
}

static void what_queues_drop_by_themselves_is_warned_of(void **state) {
    test_scene *scene = *state;
    test_client *client = scene->client;
    client_declare(client, "orders", QUEUE_CLASSIC,
                   TABLE(entry_int("x-message-ttl", 600000), entry_int("x-expires", 600000)));
    client_declare(client, "orders.dlq", QUEUE_CLASSIC, TABLE(entry_int("x-max-length", 9)));
    expect_warning(scene, "expires:orders message-ttl:orders drop-head:orders.dlq ",
                   "deletes its oldest message");
}

static void a_way_round_through_a_wrong_retry_queue_is_found(void **state) {
    test_scene *scene = *state;
    client_declare(scene->client, "orders", QUEUE_CLASSIC,
                   TABLE(entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", "orders.retry.20")));
    client_declare(scene->client, "orders.retry.20", QUEUE_CLASSIC,
                   TABLE(entry_int("x-message-ttl", 20)));
    assert_string_equal(findings(scene).text,
                        "dead-letter-cycle:orders retry-queue-arguments:orders.retry.20 ");
}

static void an_auto_delete_queue_is_warned_of(void **state) {
    declare(*state, (amqp_queue_declare_t){ORDERS, .durable = true, .auto_delete = true});
    expect_warning(*state, "auto-delete:orders ", "is auto-delete");
}

static void a_main_queue_that_is_declared_anew_is_checked_again(void **state) {
    test_scene *scene = *state;
    scene_start(scene);
    client_delete(scene->client, "orders");
    client_declare(scene->client, "orders", QUEUE_QUORUM, TABLE(entry_int("x-delivery-limit", 7)));
    /* A queue that vanishes brings a repair, if the main queue's return has not. */
    client_delete(scene->client, "orders.dlq");
    scene_await_text(scene, RMQR_EVENT_WARNING, "after 8 deliveries");
}

static void a_transient_queue_is_warned_of(void **state) {
    /* From 4.3 on, the broker refuses to create one. */
    if (broker_is_at_least("4.3"))
        skip();
    declare(*state, (amqp_queue_declare_t){ORDERS});
    expect_warning(*state, "transient:orders ", "is transient");
}

static void an_exclusive_queue_is_refused_by_a_worker_and_warned_of_by_an_engine(void **state) {
    test_scene *scene = *state;
    declare(scene, (amqp_queue_declare_t){ORDERS, .exclusive = true});
    assert_string_equal(findings(scene).text, "exclusive:orders ");
    scene_refused(scene, RMQR_E_BUSY, ARGS("exclusive to another", "use a durable queue"));
    rmqr_engine *engine = rmqr_engine_new(scene->options, NULL);
    assert_non_null(engine);
    scene_await_text(scene, RMQR_EVENT_WARNING, "is exclusive");
    rmqr_engine_free(engine);
}

static void a_server_named_queue_is_explained(void **state) {
    test_scene *scene = *state;
    scene->queue = declare(scene, (amqp_queue_declare_t){.durable = true});
    scene_reset_options(scene, scene->url.text);
    scene_refused(scene, RMQR_E_ACCESS, ARGS("server-named", "a name of your own"));
    scene_await_text(scene, RMQR_EVENT_WARNING, "is server-named");
}

static void a_queue_limit_is_named_with_a_way_to_need_fewer(void **state) {
    test_scene *scene = *state;
    api_set_vhost_limit(scene->vhost.text, "max-queues", 2);
    rmqr_error error = scene_refused(scene, RMQR_E_REFUSED,
                                     ARGS("queue limit", "need 4 queues", "lanes_per_delay"));
    assert_null(strstr(error.text, "other arguments"));
}

static void without_configure_permission_it_starts_and_says_what_was_not_checked(void **state) {
    test_scene *scene = *state;
    client_declare(scene->client, "orders", QUEUE_CLASSIC, amqp_empty_table);
    test_name user = unique_name("user");
    api_set_user(user.text, "pw", "");
    api_set_permissions(scene->vhost.text, user.text, "^orders[.]", "^amq[.]default$", "^orders");
    scene_reset_options(scene, broker_url_as(user.text, "pw", scene->vhost.text).text);
    scene_fixed_delay(scene, 1, 20);
    assert_string_equal(findings(scene).text, "?arguments:orders ");
    scene_start(scene);
    scene_send(scene, "doomed");
    received_free(scene_dead_letter(scene, "exhausted", 1));
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_WARNING), 0);
}

/* A TTL policy alone leaves what is there, and those letters keep the newer ones from expiring. */
static void a_ttl_policy_works_once_the_older_letters_are_purged(void **state) {
    test_scene *scene = *state;
    /* A worker that declares also renews the DLQ, and on RabbitMQ 4 that borrows its first letter.
     */
    client_declare(scene->client, "orders", QUEUE_CLASSIC, amqp_empty_table);
    assert_int_equal(rmqr_queues_declare(scene->options, NULL), RMQR_OK);
    rmqr_options_set_declare(scene->options, false);
    scene_start(scene);
    scene_send(scene, "poison old");
    journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 1);
    api_set_policy(scene->vhost.text, "retention", "^orders[.]dlq$", 0, "{\"message-ttl\": 1}");
    scene_send(scene, "poison new");
    journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 2);
    sleep_ms(50);
    assert_int_equal(client_depth(scene->client, "orders.dlq"), 2);

    child_free(command_run(
        ARGS("purge", "orders.dlq", "--url", scene->url.text, "--older-than", "1ms", "--yes"), 0));
    assert_int_equal(client_depth(scene->client, "orders.dlq"), 0);
    scene_send(scene, "poison later");
    journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 3);
    WAIT_UNTIL(client_depth(scene->client, "orders.dlq") == 0, PATIENCE_MS);
}

#define IN_VHOST(test, way)                                                                        \
    {                                                                                              \
#test, test, set_up, scene_teardown, &(consumer_way) { way }                               \
    }

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_VHOST(a_sound_set_up_has_no_finding_and_the_check_creates_nothing, WAY_WORKER),
        IN_VHOST(a_policy_for_the_end_of_the_dlqs_name_is_found, WAY_WORKER),
        IN_VHOST(a_queue_that_cannot_keep_the_order_is_not_called_a_stream, WAY_WORKER),
        IN_VHOST(a_stream_is_refused_by_name, WAY_WORKER),
        IN_VHOST(a_quorum_queue_needs_a_dead_letter_exchange_from_4_on, WAY_DISPATCH),
        cmocka_unit_test(under_a_quorum_default_we_create_no_such_queue),
        IN_VHOST(a_dead_letter_exchange_without_a_key_is_warned_of_unless_it_is_fanout, WAY_WORKER),
        IN_VHOST(what_queues_drop_by_themselves_is_warned_of, WAY_SUBMIT),
        IN_VHOST(a_way_round_through_a_wrong_retry_queue_is_found, WAY_WORKER),
        IN_VHOST(an_auto_delete_queue_is_warned_of, WAY_WORKER),
        IN_VHOST(a_main_queue_that_is_declared_anew_is_checked_again, WAY_WORKER),
        IN_VHOST(a_transient_queue_is_warned_of, WAY_SETTLE),
        IN_VHOST(an_exclusive_queue_is_refused_by_a_worker_and_warned_of_by_an_engine, WAY_WORKER),
        IN_VHOST(a_server_named_queue_is_explained, WAY_DISPATCH),
        IN_VHOST(a_queue_limit_is_named_with_a_way_to_need_fewer, WAY_WORKER),
        IN_VHOST(without_configure_permission_it_starts_and_says_what_was_not_checked, WAY_WORKER),
        IN_VHOST(a_ttl_policy_works_once_the_older_letters_are_purged, WAY_WORKER),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
