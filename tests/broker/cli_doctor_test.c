/* `rmqretry doctor`: what it finds, and what it says that it cannot know. */
#include "harness/doctor.h"

#include <string.h>

#define POLICY "--delays", "100ms,200ms"
#define NONE amqp_empty_table

static void declare(test_desk *desk, const char *queue) {
    desk_run(desk, ARGS("declare", queue, POLICY), 0);
}

static void a_sound_set_up_has_no_findings_and_missing_queues_are_advice(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, "orders", QUEUE_CLASSIC, NONE);
    doctor_expect_with(desk, ARGS("doctor", "orders", "--json", POLICY, "--dlq", "dead 'ones'"),
                       "advice:missing ");
    assert_int_equal(client_depth(desk->client, "orders.retry.100"), -1);
    doctor_run_commands(desk);
    doctor_expect_with(desk, ARGS("doctor", "orders", "--json", "--dlq", "dead 'ones'"), "");
    desk_run(desk, ARGS("doctor", "odrers"), 1);
    assert_contains(child_stderr(desk->last), "there is no queue 'odrers'");
}

static void without_the_api_it_says_what_it_could_not_check(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, "orders", QUEUE_CLASSIC, TABLE(entry_int("x-message-ttl", 9000)));
    desk->last = command_run(ARGS("doctor", "orders", "--url", desk->url.text), 1);
    const char *output = child_stdout(desk->last);
    assert_contains(output, "CAN LOSE MESSAGES (message-ttl): orders\n");
    assert_contains(output, "\n    rabbitmqctl set_policy ");
    assert_contains(output, "NOT CHECKED (api): orders\n  AMQP does not show policies");
    assert_contains(output, "180 s");
    assert_lacks(output, "guest");
}

static void amqp_and_the_api_find_the_same_in_arguments(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, "orders", QUEUE_QUORUM,
                   TABLE(entry_int("x-expires", 600000), entry_int("x-delivery-limit", 3),
                         entry_int("x-max-length", 9), entry_text("x-overflow", "reject-publish")));
    client_declare(desk->client, "orders.dlq", QUEUE_CLASSIC,
                   TABLE(entry_int("x-max-length", 9), entry_int("x-message-ttl", 600000)));
    declare(desk, "orders");
    const char *found = "loss:expires loss:no-dead-letter-exchange loss:drop-head advice:resend "
                        "advice:message-ttl ";
    doctor_expect(desk, "orders", found);
    test_name url = format_name("RMQRETRY_URL=%s", desk->url.text);
    desk->other = command_start(ARGS("doctor", "orders", "--json", POLICY), ARGS(url.text), NULL);
    command_finish(desk->other, 1);
    doctor_check_findings(child_stdout(desk->other), found);
}

static void a_catch_all_policy_is_shut_out_and_its_other_keys_are_kept(void **state) {
    test_desk *desk = *state;
    const char *queue = "it's $(a) \x1b(order)*\\ é";
    test_name dlq = format_name("%s.dlq", queue);
    declare(desk, queue);
    api_set_policy(desk->vhost.text, "all", "^(?!amq\\.)", 7,
                   "{\"delivery-limit\": 3, \"expires\": 600000, \"message-ttl\": 600000, "
                   "\"overflow\": \"drop-head\", \"max-in-memory-length\": 50}");
    /* The main queue is classic, and so the broker skips a policy with a delivery limit. */
    doctor_expect(desk, queue,
                  "loss:expires loss:message-ttl loss:delivery-limit "
                  "loss:retry-queue-type advice:delivery-limit ");
    assert_contains(child_stdout(desk->last), "Its delivery-limit comes from policy 'all'");
    assert_contains(child_stdout(desk->last), "max-in-memory-length");
    doctor_run_commands(desk);
    assert_lacks(desk_run(desk, ARGS("doctor", queue), 0), "\x1b");

    /* The broker agrees: more reads than the catch-all allowed delete nothing. */
    client_send_numbered(desk->client, dlq.text, 3);
    for (int read = 0; read < 6; read++)
        desk_expect_output(ARGS("summary", dlq.text, "--json", "--url", desk->url.text), 0,
                           "\"count\":3");
}

/* Once it has stopped expiring, no worker renews the other queues. */
static void the_sentinel_is_the_last_to_be_taken_from_expires(void **state) {
    test_desk *desk = *state;
    declare(desk, "orders");
    api_set_policy(desk->vhost.text, "tidy", "^orders.", 0, "{\"expires\": 600000}");
    doctor_expect(desk, "orders", "loss:expires ");
    json_t *findings = parse_json_lines(child_stdout(desk->last));
    const json_t *commands = json_object_get(json_array_get(findings, 0), "commands");
    assert_int_equal(json_array_size(commands), 3);
    const char *last = json_string_value(json_array_get(commands, 2));
    assert_contains(last, "sentinel");
    assert_contains(last, broker_major_version() >= 4 ? "--apply-to quorum_queues "
                                                      : "--apply-to queues ");
    json_decref(findings);
}

static void the_policy_of_a_missing_queue_is_not_guessed(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, "orders", QUEUE_CLASSIC, NONE);
    api_set_policy(desk->vhost.text, "cap", "dlq$", 3, "{\"message-ttl\": 60000}");
    doctor_expect(desk, "orders", "advice:missing ");
    assert_contains(child_stdout(desk->last),
                    "\"policies\",\"severity\":\"unchecked\",\"queues\":[\"orders.dlq\"]");
    declare(desk, "orders");
    doctor_expect(desk, "orders", "loss:message-ttl ");
    assert_lacks(child_stdout(desk->last), "\"policies\"");
}

static void the_bindings_must_match_each_routing_key(void **state) {
    test_desk *desk = *state;
    client_declare_exchange(desk->client, "shop", "topic");
    client_declare_exchange(desk->client, "dlx", "topic");
    declare(desk, "orders");
    /* A worker cannot see this, and so does not keep the producer's key unasked. */
    api_set_policy(desk->vhost.text, "dlx", "^orders$", 0, "{\"dead-letter-exchange\": \"dlx\"}");
    client_bind(desk->client, "orders", "shop", "order.*");
    client_bind(desk->client, "orders.dlq", "dlx", "order.#");
    doctor_expect_with(desk, ARGS("doctor", "orders", "--json", "--keep-routing-key", POLICY),
                       "advice:missing ");
    doctor_expect(desk, "orders", "loss:dead-letter-routing-key ");
    assert_contains(child_stdout(desk->last), "the routing key 'orders', which a retry");

    client_bind(desk->client, "orders.dlq", "dlx", "orders");
    client_bind(desk->client, "orders", "shop", "refund.made");
    doctor_expect(desk, "orders", "loss:dead-letter-routing-key ");
    assert_contains(child_stdout(desk->last), "'refund.made', which its producers use");

    /* An alternate exchange, set by a policy, that leads on through another exchange. */
    client_declare_exchange(desk->client, "rest", "fanout");
    client_declare_exchange(desk->client, "last", "topic");
    client_bind(desk->client, "orders.dlq", "last", "#.made");
    api_call("POST", format_name("bindings/%s/e/rest/e/last", desk->vhost.text).text, "{}");
    api_call("PUT", format_name("policies/%s/ae", desk->vhost.text).text,
             "{\"pattern\": \"^dlx$\", \"definition\": {\"alternate-exchange\": \"rest\"}}");
    doctor_expect(desk, "orders", "");
    assert_lacks(child_stdout(desk->last), "dead-letter-route");

    /* The exchanges know some keys of this pattern, and only the producers know the rest. */
    client_bind(desk->client, "orders", "shop", "#");
    doctor_expect(desk, "orders", "");
    assert_contains(child_stdout(desk->last), "dead-letter-route");
}

static void a_key_that_workers_keep_unasked_needs_no_binding_by_name(void **state) {
    test_desk *desk = *state;
    /* These retry queues are as a worker leaves them that does not keep the key. */
    declare(desk, "orders");
    client_delete(desk->client, "orders");
    client_declare_exchange(desk->client, "shop", "topic");
    client_declare_exchange(desk->client, "dlx", "topic");
    client_declare(
        desk->client, "orders", QUEUE_CLASSIC,
        TABLE(entry_text("x-dead-letter-exchange", "dlx"), entry_int("x-message-ttl", 0)));
    client_bind(desk->client, "orders", "shop", "order.*");
    client_bind(desk->client, "orders.dlq", "dlx", "order.#");
    doctor_expect(desk, "orders", "loss:dead-letter-routing-key ");
    declare(desk, "orders");
    assert_contains(child_stdout(desk->last), "orders.retry.keyed.100\n");
    doctor_expect_with(desk, ARGS("doctor", "orders", "--json", POLICY), "");
    assert_lacks(child_stdout(desk->last), "dead-letter-route");
    client_publish(desk->client, "orders.retry.keyed.100", "order.paid", NULL, amqp_empty_bytes);
    desk_expect_depth(desk, "orders.dlq", 1);
}

static void a_sites_retry_queue_returns_by_the_keys_that_it_is_bound_with(void **state) {
    test_desk *desk = *state;
    declare(desk, "orders");
    client_declare_exchange(desk->client, "shop", "direct");
    client_declare_exchange(desk->client, "later", "direct");
    client_declare(desk->client, "retry-orders", QUEUE_QUORUM,
                   TABLE(entry_text("x-dead-letter-exchange", "shop"),
                         entry_int("x-message-ttl", 1),
                         entry_text("x-dead-letter-strategy", "at-least-once"),
                         entry_text("x-overflow", "reject-publish")));
    client_bind(desk->client, "orders", "shop", "paid");
    client_bind(desk->client, "retry-orders", "later", "paid");
    doctor_expect(desk, "orders", "");
    client_bind(desk->client, "retry-orders", "later", "refunded");
    doctor_expect(desk, "orders", "loss:way-back ");
    doctor_mend(desk, "orders");
    client_publish(desk->client, "later", "refunded", NULL, amqp_empty_bytes);
    desk_expect_depth(desk, "orders", 1);
}

static void a_fanout_exchange_that_duplicates_is_reported(void **state) {
    test_desk *desk = *state;
    client_declare_exchange(desk->client, "dlx", "fanout");
    client_declare(
        desk->client, "orders", QUEUE_CLASSIC,
        TABLE(entry_text("x-dead-letter-exchange", "dlx"), entry_int("x-message-ttl", 0)));
    declare(desk, "orders");
    client_declare(desk->client, "refunds.dlq", QUEUE_CLASSIC, NONE);
    client_bind(desk->client, "orders.dlq", "dlx", "orders");
    doctor_expect(desk, "orders", "");
    client_bind(desk->client, "refunds.dlq", "dlx", "refunds");
    doctor_expect(desk, "orders", "advice:dead-letter-duplicates ");
    assert_contains(child_stdout(desk->last), "'refunds.dlq'");
    client_send_numbered(desk->client, "orders", 1);
    desk_expect_depth(desk, "orders.dlq", 1);
    desk_expect_depth(desk, "refunds.dlq", 1);
}

static void the_type_and_the_lifetime_are_checked(void **state) {
    test_desk *desk = *state;
    const char *const queues[][3] = {
        {"log", "{\"durable\": true, \"arguments\": {\"x-queue-type\": \"stream\"}}", "stream"},
        {"brief", "{\"durable\": true, \"auto_delete\": true}", "auto-delete"},
        {"idle", "{\"durable\": true, \"arguments\": {\"x-expires\": 600000}}", "expires"}};
    for (size_t i = 0; i < sizeof queues / sizeof *queues; i++) {
        api_call("PUT", format_name("queues/%s/%s", desk->vhost.text, queues[i][0]).text,
                 queues[i][1]);
        doctor_expect(desk, queues[i][0],
                      format_name("loss:%s advice:missing ", queues[i][2]).text);
        /* No policy changes an argument. */
        assert_lacks(child_stdout(desk->last), "set_policy");
    }
}

static void permissions_and_limits_are_advice_and_their_commands_let_a_worker_start(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, "orders", QUEUE_CLASSIC, NONE);
    test_name user = unique_name("worker");
    api_set_user(user.text, "hunter2", "monitoring");
    api_set_permissions(desk->vhost.text, user.text, "", "", "^orders$");
    api_set_vhost_limit(desk->vhost.text, "max-queues", 2);
    api_set_vhost_limit(desk->vhost.text, "max-connections", 40);
    test_name url = broker_url_as(user.text, "hunter2", desk->vhost.text);
    test_name as_admin = format_name("http://guest:guest@%s", api_url() + strlen("http://"));

    assert_contains(desk_run(desk, ARGS("doctor", "orders", "--url", url.text), 0),
                    "NOT CHECKED (permissions)");
#define AS_WORKER "orders", "--url", url.text, POLICY
    desk_run(desk, ARGS("doctor", AS_WORKER, "--json", "--api", as_admin.text), 0);
    assert_contains(child_stdout(desk->last), "may not write 'amq.default'");
    assert_contains(child_stdout(desk->last), "\\\"max-connections\\\":40");
    assert_lacks(child_stdout(desk->last), "hunter2");
    doctor_run_commands(desk);
    desk_run(desk, ARGS("declare", AS_WORKER), 0);
    doctor_expect_with(desk, ARGS("doctor", AS_WORKER, "--json", "--api", as_admin.text), "");
}

static void the_permissions_cover_the_exchanges_that_a_worker_declares(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, "orders", QUEUE_CLASSIC, NONE);
    test_name user = unique_name("worker");
    api_set_user(user.text, "hunter2", "");
    api_set_permissions(desk->vhost.text, user.text, "", "", "^orders$");
    test_name url = broker_url_as(user.text, "hunter2", desk->vhost.text);
    test_name as_admin = format_name("http://guest:guest@%s", api_url() + strlen("http://"));
#define ROUTES "--keep-routing-key", "--bind", "shop:order.*"
    desk_run(desk, ARGS("doctor", AS_WORKER, ROUTES, "--json", "--api", as_admin.text), 0);
    doctor_run_commands(desk);
    desk_run(desk, ARGS("declare", AS_WORKER, ROUTES), 0);
}

static void the_api_hides_no_finding_about_order(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, "orders", QUEUE_QUORUM,
                   TABLE(entry_bool("x-single-active-consumer", true),
                         entry_int("x-delivery-limit", 3), entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", "orders.dlq")));
    declare(desk, "orders");
    doctor_expect_with(desk, ARGS("doctor", "orders", "--json", "--order-by=routing-key"),
                       "loss:order-delivery-limit advice:at-most-once ");
    declare(desk, "plain");
    doctor_expect_with(desk, ARGS("doctor", "plain", "--json", "--order-by=routing-key"),
                       "loss:order ");
}

static void the_order_goes_by_the_delivery_limit_that_is_in_force(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, "orders", QUEUE_QUORUM,
                   TABLE(entry_bool("x-single-active-consumer", true),
                         entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", "orders.dlq")));
    declare(desk, "orders");
    const char *const *doctor = ARGS("doctor", "orders", "--json", "--order-by=routing-key");
    api_set_policy(desk->vhost.text, "few", "^orders$", 0, "{\"delivery-limit\": 5}");
    doctor_expect_with(desk, doctor, "loss:order-delivery-limit advice:at-most-once ");
    assert_contains(child_stdout(desk->last), "limit of 5,");
    assert_contains(child_stdout(desk->last), "comes from policy 'few'");
    doctor_expect(desk, "orders", "advice:at-most-once ");

    /* This lifts the default limit of RabbitMQ 4 too. */
    api_set_policy(desk->vhost.text, "many", "^orders$", 1, "{\"delivery-limit\": 2147483647}");
    doctor_expect_with(desk, doctor, "advice:at-most-once ");
}

/* The strategy does nothing without the overflow reject-publish. */
static void a_full_dlq_is_a_loss_unless_dead_lettering_is_really_at_least_once(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, "orders", QUEUE_QUORUM,
                   TABLE(entry_int("x-message-ttl", 1),
                         entry_text("x-dead-letter-strategy", "at-least-once"),
                         entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", "orders.dlq")));
    declare(desk, "orders");
    api_set_policy(desk->vhost.text, "short", "dlq$", 0, "{\"max-length\": 1}");
    doctor_expect(desk, "orders", "loss:max-length advice:at-most-once ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DESK_TEST_IN_VHOST(a_sound_set_up_has_no_findings_and_missing_queues_are_advice),
        DESK_TEST_IN_VHOST(without_the_api_it_says_what_it_could_not_check),
        DESK_TEST_IN_VHOST(amqp_and_the_api_find_the_same_in_arguments),
        DESK_TEST_IN_VHOST(a_catch_all_policy_is_shut_out_and_its_other_keys_are_kept),
        DESK_TEST_IN_VHOST(the_sentinel_is_the_last_to_be_taken_from_expires),
        DESK_TEST_IN_VHOST(the_policy_of_a_missing_queue_is_not_guessed),
        DESK_TEST_IN_VHOST(the_bindings_must_match_each_routing_key),
        DESK_TEST_IN_VHOST(a_key_that_workers_keep_unasked_needs_no_binding_by_name),
        DESK_TEST_IN_VHOST(a_sites_retry_queue_returns_by_the_keys_that_it_is_bound_with),
        DESK_TEST_IN_VHOST(a_fanout_exchange_that_duplicates_is_reported),
        DESK_TEST_IN_VHOST(the_type_and_the_lifetime_are_checked),
        DESK_TEST_IN_VHOST(permissions_and_limits_are_advice_and_their_commands_let_a_worker_start),
        DESK_TEST_IN_VHOST(the_permissions_cover_the_exchanges_that_a_worker_declares),
        DESK_TEST_IN_VHOST(the_api_hides_no_finding_about_order),
        DESK_TEST_IN_VHOST(the_order_goes_by_the_delivery_limit_that_is_in_force),
        DESK_TEST_IN_VHOST(a_full_dlq_is_a_loss_unless_dead_lettering_is_really_at_least_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
