/* Set-ups that would lose messages: each is refused, or warned of and found by the check. */
#include "harness/site.h"

#include <stdlib.h>
#include <string.h>

static int open_site(void **state) {
    static test_site site;
    site = site_new(*(consumer_way *)*state, NULL);
    *state = &site;
    return 0;
}

static int close_site(void **state) {
    site_free(*state);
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
static test_name findings(const test_site *site) {
    test_name found = {""};
    rmqr_error error;
    if (rmqr_queues_check(site->scene->options, note, &found, &error))
        fail_test("%s", error.text);
    return found;
}

static size_t queues_in(const test_site *site) {
    json_t *queues = api_call("GET", format_name("queues/%s", site->vhost.text).text, NULL);
    size_t count = json_array_size(queues);
    json_decref(queues);
    return count;
}

/* Returns the queue's name. */
static test_name declare(test_site *site, amqp_queue_declare_t method) {
    amqp_connection_state_t connection = site->scene->client->connection;
    const amqp_queue_declare_ok_t *ok =
        amqp_queue_declare(connection, CLIENT_CHANNEL, method.queue, 0, method.durable,
                           method.exclusive, method.auto_delete, method.arguments);
    check_reply(amqp_get_rpc_reply(connection), "declare");
    return format_name("%.*s", (int)ok->queue.len, (const char *)ok->queue.bytes);
}

#define ORDERS .queue = amqp_cstring_bytes("orders")

/* The program still starts and retries. */
static void expect_warning(test_site *site, const char *found, const char *words) {
    assert_string_equal(findings(site).text, found);
    site_start(site);
    site_await(site, RMQR_EVENT_WARNING, words);
    scene_send(site->scene, "flaky");
    journal_await_call(site->scene->journal, "flaky", 2);
}

static void a_sound_set_up_has_no_finding_and_the_check_creates_nothing(void **state) {
    test_site *site = *state;
    assert_int_equal(rmqr_queues_check(site->scene->options, note, NULL, NULL), RMQR_E_NOT_FOUND);
    client_declare(site->scene->client, "orders", QUEUE_CLASSIC, amqp_empty_table);
    assert_string_equal(findings(site).text, "");
    WAIT_UNTIL(queues_in(site) == 1, PATIENCE_MS);
    assert_int_equal(rmqr_queues_declare(site->scene->options, NULL), RMQR_OK);
    assert_string_equal(findings(site).text, "");
    api_set_policy(site->vhost.text, "limit", ".*", 0, "{\"delivery-limit\": 20}");
    assert_string_equal(findings(site).text, "policy-delivery-limit:orders.dlq ");
}

static void a_policy_for_the_end_of_the_dlqs_name_is_found(void **state) {
    test_site *site = *state;
    client_declare(site->scene->client, "orders", QUEUE_CLASSIC, amqp_empty_table);
    rmqr_options_set_dlq(site->scene->options, "orders-dead");
    api_set_policy(site->vhost.text, "limit", "-dead$", 0, "{\"delivery-limit\": 1}");
    assert_string_equal(findings(site).text, "policy-delivery-limit:orders-dead ");
}

static void a_stream_is_refused_by_name(void **state) {
    test_site *site = *state;
    declare(site, (amqp_queue_declare_t){ORDERS, .durable = true,
                                         .arguments = TABLE(entry_text("x-queue-type", "stream"))});
    scene_refused(site->scene, RMQR_E_CONFLICT, ARGS("'orders' is a stream"));
    assert_string_equal(findings(site).text, "stream:orders ");
    assert_int_equal(client_depth(site->scene->client, "orders.dlq"), -1);
}

static void a_quorum_queue_needs_a_dead_letter_exchange_from_4_on(void **state) {
    test_site *site = *state;
    client_declare(site->scene->client, "orders", QUEUE_QUORUM, amqp_empty_table);
    if (broker_major_version() >= 4)
        expect_warning(site, "no-dead-letter-exchange:orders ", "after 21 deliveries");
    else
        assert_string_equal(findings(site).text, "");
}

static void under_a_quorum_default_we_create_no_such_queue(void **state) {
    (void)state;
    test_site site = site_new(WAY_WORKER, "quorum");
    site_start(&site);
    assert_string_equal(findings(&site).text, "");
    if (broker_major_version() >= 4)
        client_declare(site.scene->client, "orders", QUEUE_QUORUM,
                       TABLE(entry_text("x-dead-letter-exchange", ""),
                             entry_text("x-dead-letter-routing-key", "orders.dlq"),
                             entry_text("x-dead-letter-strategy", "at-least-once"),
                             entry_text("x-overflow", "reject-publish")));
    scene_send(site.scene, "doomed");
    received_free(scene_dead_letter(site.scene, "exhausted", 1));
    site_free(&site);
}

static void a_dead_letter_exchange_without_a_key_is_warned_of_unless_it_is_fanout(void **state) {
    test_site *site = *state;
    test_client *client = site->scene->client;
    client_declare(client, "orders", QUEUE_CLASSIC,
                   TABLE(entry_text("x-dead-letter-exchange", "dead")));
    assert_string_equal(findings(site).text,
                        "dead-letter-exchange-missing:orders dead-letter-routing-key:orders ");
    client_declare_exchange(client, "dead", "fanout");
    assert_string_equal(findings(site).text, "");
    amqp_exchange_delete(client->connection, CLIENT_CHANNEL, amqp_cstring_bytes("dead"), 0);
    client_declare_exchange(client, "dead", "topic");
    expect_warning(site, "dead-letter-routing-key:orders ", "the routing key 'orders'");
    rmqr_options_set_keep_routing_key(site->scene->options, true);
    assert_string_equal(findings(site).text, "");
}

static void what_queues_drop_by_themselves_is_warned_of(void **state) {
    test_site *site = *state;
    test_client *client = site->scene->client;
    client_declare(client, "orders", QUEUE_CLASSIC,
                   TABLE(entry_int("x-message-ttl", 600000), entry_int("x-expires", 600000)));
    client_declare(client, "orders.dlq", QUEUE_CLASSIC, TABLE(entry_int("x-max-length", 9)));
    expect_warning(site, "expires:orders message-ttl:orders drop-head:orders.dlq ",
                   "deletes its oldest message");
}

static void a_way_round_through_a_wrong_retry_queue_is_found(void **state) {
    test_site *site = *state;
    client_declare(site->scene->client, "orders", QUEUE_CLASSIC,
                   TABLE(entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", "orders.retry.20")));
    client_declare(site->scene->client, "orders.retry.20", QUEUE_CLASSIC,
                   TABLE(entry_int("x-message-ttl", 20)));
    assert_string_equal(findings(site).text,
                        "dead-letter-cycle:orders retry-queue-arguments:orders.retry.20 ");
}

static void an_auto_delete_queue_is_warned_of(void **state) {
    declare(*state, (amqp_queue_declare_t){ORDERS, .durable = true, .auto_delete = true});
    expect_warning(*state, "auto-delete:orders ", "is auto-delete");
}

static void a_main_queue_that_is_declared_anew_is_checked_again(void **state) {
    test_site *site = *state;
    site_start(site);
    client_delete(site->scene->client, "orders");
    client_declare(site->scene->client, "orders", QUEUE_QUORUM,
                   TABLE(entry_int("x-delivery-limit", 7)));
    /* A queue that vanishes brings a repair, if the main queue's return has not. */
    client_delete(site->scene->client, "orders.dlq");
    site_await(site, RMQR_EVENT_WARNING, "after 8 deliveries");
}

static void a_transient_queue_is_warned_of(void **state) {
    /* From 4.3 on, the broker refuses to create one. */
    const char *version = getenv("RMQRETRY_BROKER_VERSION");
    if (version && strverscmp(version, "4.3") >= 0)
        skip();
    declare(*state, (amqp_queue_declare_t){ORDERS});
    expect_warning(*state, "transient:orders ", "is transient");
}

static void an_exclusive_queue_is_refused_by_a_worker_and_warned_of_by_an_engine(void **state) {
    test_site *site = *state;
    declare(site, (amqp_queue_declare_t){ORDERS, .exclusive = true});
    assert_string_equal(findings(site).text, "exclusive:orders ");
    scene_refused(site->scene, RMQR_E_BUSY, ARGS("exclusive to another", "use a durable queue"));
    rmqr_engine *engine = rmqr_engine_new(site->scene->options, NULL);
    assert_non_null(engine);
    site_await(site, RMQR_EVENT_WARNING, "is exclusive");
    rmqr_engine_free(engine);
}

static void a_server_named_queue_is_explained(void **state) {
    test_site *site = *state;
    site->scene->queue = declare(site, (amqp_queue_declare_t){.durable = true});
    scene_reset_options(site->scene, site->url.text);
    scene_refused(site->scene, RMQR_E_ACCESS, ARGS("server-named", "a name of your own"));
    site_await(site, RMQR_EVENT_WARNING, "is server-named");
}

static void a_queue_limit_is_named_with_a_way_to_need_fewer(void **state) {
    test_site *site = *state;
    api_set_vhost_limit(site->vhost.text, "max-queues", 2);
    rmqr_error error = scene_refused(site->scene, RMQR_E_REFUSED,
                                     ARGS("queue limit", "need 4 queues", "lanes_per_delay"));
    assert_null(strstr(error.text, "other arguments"));
}

static void without_configure_permission_it_starts_and_says_what_was_not_checked(void **state) {
    test_site *site = *state;
    test_scene *scene = site->scene;
    client_declare(scene->client, "orders", QUEUE_CLASSIC, amqp_empty_table);
    test_name user = unique_name("user");
    api_set_user(user.text, "pw", "");
    api_set_permissions(site->vhost.text, user.text, "^orders[.]", "^amq[.]default$", "^orders");
    scene_reset_options(scene, broker_url_as(user.text, "pw", site->vhost.text).text);
    scene_fixed_delay(scene, 1, 20);
    assert_string_equal(findings(site).text, "?arguments:orders ");
    site_start(site);
    scene_send(scene, "doomed");
    received_free(scene_dead_letter(scene, "exhausted", 1));
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_WARNING), 0);
}

/* A TTL policy alone leaves what is there, and those letters keep the newer ones from expiring. */
static void a_ttl_policy_works_once_the_older_letters_are_purged(void **state) {
    test_site *site = *state;
    test_scene *scene = site->scene;
    site_start(site);
    scene_send(scene, "poison old");
    journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 1);
    api_set_policy(site->vhost.text, "retention", "^orders[.]dlq$", 0, "{\"message-ttl\": 1}");
    scene_send(scene, "poison new");
    journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 2);
    sleep_ms(50);
    assert_int_equal(client_depth(scene->client, "orders.dlq"), 2);

    child_free(command_run(
        ARGS("purge", "orders.dlq", "--url", site->url.text, "--older-than", "1ms", "--yes"), 0));
    assert_int_equal(client_depth(scene->client, "orders.dlq"), 0);
    scene_send(scene, "poison later");
    journal_await_event(scene->journal, RMQR_EVENT_DEAD_LETTERED, 3);
    WAIT_UNTIL(client_depth(scene->client, "orders.dlq") == 0, PATIENCE_MS);
}

#define SITE(test, way)                                                                            \
    {                                                                                              \
#test, test, open_site, close_site, &(consumer_way) { way }                                \
    }

int main(void) {
    const struct CMUnitTest tests[] = {
        SITE(a_sound_set_up_has_no_finding_and_the_check_creates_nothing, WAY_WORKER),
        SITE(a_policy_for_the_end_of_the_dlqs_name_is_found, WAY_WORKER),
        SITE(a_stream_is_refused_by_name, WAY_WORKER),
        SITE(a_quorum_queue_needs_a_dead_letter_exchange_from_4_on, WAY_DISPATCH),
        cmocka_unit_test(under_a_quorum_default_we_create_no_such_queue),
        SITE(a_dead_letter_exchange_without_a_key_is_warned_of_unless_it_is_fanout, WAY_WORKER),
        SITE(what_queues_drop_by_themselves_is_warned_of, WAY_SUBMIT),
        SITE(a_way_round_through_a_wrong_retry_queue_is_found, WAY_WORKER),
        SITE(an_auto_delete_queue_is_warned_of, WAY_WORKER),
        SITE(a_main_queue_that_is_declared_anew_is_checked_again, WAY_WORKER),
        SITE(a_transient_queue_is_warned_of, WAY_SETTLE),
        SITE(an_exclusive_queue_is_refused_by_a_worker_and_warned_of_by_an_engine, WAY_WORKER),
        SITE(a_server_named_queue_is_explained, WAY_DISPATCH),
        SITE(a_queue_limit_is_named_with_a_way_to_need_fewer, WAY_WORKER),
        SITE(without_configure_permission_it_starts_and_says_what_was_not_checked, WAY_WORKER),
        SITE(a_ttl_policy_works_once_the_older_letters_are_purged, WAY_WORKER),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
