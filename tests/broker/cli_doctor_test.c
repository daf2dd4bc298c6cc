/* `rmqretry doctor`: each hazard is found, and the printed commands make it go. */
#include "harness/desk.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define POLICY "--delays", "100ms,200ms"
#define NONE amqp_empty_table

static const char *text_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

/* Such as "loss:expires advice:missing ", in the printed order. You free it. */
static char *list_findings(const char *output) {
    char *list = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&list, &size);
    json_t *findings = parse_json_lines(output);
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        if (strcmp(text_at(finding, "severity"), "unchecked") != 0)
            fprintf(stream, "%s:%s ", text_at(finding, "severity"), text_at(finding, "check"));
    }
    json_decref(findings);
    fclose(stream);
    return list;
}

static void expect_findings(test_desk *desk, const char *const args[], const char *expected) {
    char *list = list_findings(desk_run(desk, args, strstr(expected, "loss:") ? 1 : 0));
    if (strcmp(list, expected) != 0)
        fail_test("expected \"%s\", found \"%s\":\n%s", expected, list, child_stdout(desk->last));
    free(list);
}

static void expect(test_desk *desk, const char *queue, const char *expected) {
    expect_findings(desk, ARGS("doctor", queue, "--json"), expected);
}

static bool is_clean(test_desk *desk, const char *queue) {
    test_child *doctor = desk_start_command(desk, ARGS("doctor", queue));
    bool clean = child_wait(doctor, PATIENCE_MS) == 0;
    child_free(doctor);
    return clean;
}

/* Pastes each distinct command of the last run into a shell. */
static void run_the_commands(test_desk *desk) {
    char *script = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&script, &size);
    fputs("set -e\nrabbitmqctl() { \"$RMQRETRY_BROKER_CTL\" ctl \"$@\"; }\n"
          "rmqretry() { \"$RMQRETRY_CLI\" \"$@\"; }\n",
          stream);
    json_t *findings = parse_json_lines(child_stdout(desk->last));
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *commands = json_object_get(json_array_get(findings, i), "commands");
        for (size_t j = 0; j < json_array_size(commands); j++) {
            const char *command = json_string_value(json_array_get(commands, j));
            if (fflush(stream) == 0 && !strstr(script, command))
                fprintf(stream, "%s\n", command);
        }
    }
    json_decref(findings);
    fclose(stream);
    test_name url = format_name("RMQRETRY_URL=%s", desk->url.text);
    test_child *shell = child_spawn(ARGS("bash", "-c", script), ARGS(url.text), NULL);
    /* Each rabbitmqctl starts an Erlang machine, and there can be a dozen. */
    if (child_wait(shell, 10 * (int64_t)PATIENCE_MS) != 0)
        fail_test("%s\nfailed: %.4000s", script, child_stderr(shell));
    child_free(shell);
    free(script);
}

/* An import of definitions goes on after its command has ended. */
static void mend(test_desk *desk, const char *queue) {
    run_the_commands(desk);
    WAIT_UNTIL(is_clean(desk, queue), PATIENCE_MS);
}

static void declare(test_desk *desk, const char *queue) {
    desk_run(desk, ARGS("declare", queue, POLICY), 0);
}

static void a_sound_set_up_has_no_findings_and_missing_queues_are_advice(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, "orders", QUEUE_CLASSIC, NONE);
    expect_findings(desk, ARGS("doctor", "orders", "--json", POLICY, "--dlq", "dead 'ones'"),
                    "advice:missing ");
    assert_int_equal(client_depth(desk->client, "orders.retry.100"), -1);
    run_the_commands(desk);
    expect_findings(desk, ARGS("doctor", "orders", "--json", "--dlq", "dead 'ones'"), "");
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

static void a_catch_all_policy_is_shut_out_and_its_other_keys_are_kept(void **state) {
    test_desk *desk = *state;
    const char *queue = "it's $(a) \x1b(order)*\\ é";
    test_name dlq = format_name("%s.dlq", queue);
    declare(desk, queue);
    api_set_policy(desk->vhost.text, "all", "^(?!amq\\.)", 7,
                   "{\"delivery-limit\": 3, \"expires\": 600000, \"message-ttl\": 600000, "
                   "\"overflow\": \"drop-head\", \"max-length\": 50}");
    /* The main queue is classic, and so the broker passes over a policy with a delivery limit. */
    expect(desk, queue,
           "loss:expires loss:message-ttl loss:delivery-limit loss:drop-head "
           "loss:retry-queue-type advice:delivery-limit ");
    assert_contains(child_stdout(desk->last), "policy 'all' sets delivery-limit to 3");
    mend(desk, queue);
    assert_contains(desk_run(desk, ARGS("doctor", queue), 0), "sets max-length to 50");
    assert_lacks(child_stdout(desk->last), "\x1b");

    /* The broker agrees: more reads than the catch-all allowed delete nothing. */
    client_send_numbered(desk->client, dlq.text, 3);
    for (int read = 0; read < 6; read++)
        assert_contains(desk_run(desk, ARGS("summary", dlq.text, "--json"), 0), "\"count\":3");
}

/* Once it has stopped expiring, no worker renews the other queues. */
static void the_sentinel_is_the_last_to_be_taken_from_expires(void **state) {
    test_desk *desk = *state;
    declare(desk, "orders");
    api_set_policy(desk->vhost.text, "tidy", "^orders.", 0, "{\"expires\": 600000}");
    expect(desk, "orders", "loss:expires ");
    json_t *findings = parse_json_lines(child_stdout(desk->last));
    const json_t *commands = json_object_get(json_array_get(findings, 0), "commands");
    assert_int_equal(json_array_size(commands), 3);
    assert_contains(json_string_value(json_array_get(commands, 2)), "sentinel");
    json_decref(findings);
}

static void an_operator_policy_is_mended_by_another(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, "orders", QUEUE_CLASSIC, NONE);
    api_set_operator_policy(desk->vhost.text, "cap", "dlq$", 3, "{\"message-ttl\": 60000}");
    /* Before the DLQ exists, and so before the broker has anything to say about it. */
    expect(desk, "orders", "loss:message-ttl advice:missing ");
    assert_contains(child_stdout(desk->last), "operator policy 'cap'");
    mend(desk, "orders");
    expect(desk, "orders", "");
}

static void a_main_queue_that_drops_gets_a_way_to_the_dlq(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, "orders", QUEUE_QUORUM,
                   TABLE(entry_int("x-max-length", 100), entry_int("x-message-ttl", 50)));
    declare(desk, "orders");
    expect(desk, "orders",
           broker_major_version() >= 4
               ? "loss:drop-head loss:message-ttl loss:no-dead-letter-exchange "
               : "loss:drop-head loss:message-ttl ");
    mend(desk, "orders");
    expect(desk, "orders", "advice:resend ");
    client_send_numbered(desk->client, "orders", 1);
    WAIT_UNTIL(client_depth(desk->client, "orders.dlq") == 1, PATIENCE_MS);
}

static void the_bindings_must_match_a_retrys_routing_key(void **state) {
    test_desk *desk = *state;
    client_declare_exchange(desk->client, "shop", "topic");
    client_declare_exchange(desk->client, "dlx", "topic");
    client_declare(
        desk->client, "orders", QUEUE_CLASSIC,
        TABLE(entry_text("x-dead-letter-exchange", "dlx"), entry_int("x-message-ttl", 50)));
    declare(desk, "orders");
    client_bind(desk->client, "orders", "shop", "order.*");
    client_bind(desk->client, "orders.dlq", "dlx", "order.#");
    expect_findings(desk, ARGS("doctor", "orders", "--json", "--keep-routing-key", POLICY),
                    "advice:missing ");
    expect(desk, "orders", "loss:dead-letter-routing-key ");
    assert_contains(child_stdout(desk->last), "the routing key 'orders', which a retry");
    mend(desk, "orders");
    client_send_numbered(desk->client, "orders.retry.100", 1);
    WAIT_UNTIL(client_depth(desk->client, "orders.dlq") == 1, PATIENCE_MS);

    client_bind(desk->client, "orders", "shop", "refund.made");
    expect(desk, "orders", "loss:dead-letter-routing-key ");
    assert_contains(child_stdout(desk->last), "'refund.made', which its producers use");

    /* An alternate exchange, set by a policy, that leads on through another exchange. */
    client_declare_exchange(desk->client, "rest", "fanout");
    client_declare_exchange(desk->client, "last", "topic");
    client_bind(desk->client, "orders.dlq", "last", "#.made");
    api_call("POST", format_name("bindings/%s/e/rest/e/last", desk->vhost.text).text, "{}");
    api_call("PUT", format_name("policies/%s/ae", desk->vhost.text).text,
             "{\"pattern\": \"^dlx$\", \"definition\": {\"alternate-exchange\": \"rest\"}}");
    expect(desk, "orders", "");
}

static void a_missing_exchange_and_a_cycle_are_found(void **state) {
    test_desk *desk = *state;
    client_declare(desk->client, "orders", QUEUE_CLASSIC,
                   TABLE(entry_text("x-dead-letter-exchange", "gone"),
                         entry_text("x-dead-letter-routing-key", "dead")));
    declare(desk, "orders");
    expect(desk, "orders", "loss:dead-letter-exchange-missing ");
    mend(desk, "orders");

    declare(desk, "refunds");
    api_set_policy(desk->vhost.text, "loop", "^refunds$", 0,
                   "{\"dead-letter-exchange\": \"\", "
                   "\"dead-letter-routing-key\": \"refunds.retry.100\"}");
    expect(desk, "refunds", "loss:dead-letter-cycle ");
    mend(desk, "refunds");
}

static void a_retry_queue_whose_binding_went_with_the_main_queue_is_found(void **state) {
    test_desk *desk = *state;
    desk_run(desk, ARGS("declare", "orders", POLICY, "--exchange", "copies"), 0);
    client_delete(desk->client, "orders");
    client_declare(desk->client, "orders", QUEUE_CLASSIC, NONE);
    expect(desk, "orders", "loss:way-back ");
    mend(desk, "orders");
    client_send_numbered(desk->client, "orders.retry.100", 1);
    WAIT_UNTIL(client_depth(desk->client, "orders") == 1, PATIENCE_MS);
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
        expect(desk, queues[i][0], format_name("loss:%s advice:missing ", queues[i][2]).text);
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
    run_the_commands(desk);
    desk_run(desk, ARGS("declare", AS_WORKER), 0);
    expect_findings(desk, ARGS("doctor", AS_WORKER, "--json", "--api", as_admin.text), "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DESK_TEST_IN_VHOST(a_sound_set_up_has_no_findings_and_missing_queues_are_advice),
        DESK_TEST_IN_VHOST(without_the_api_it_says_what_it_could_not_check),
        DESK_TEST_IN_VHOST(a_catch_all_policy_is_shut_out_and_its_other_keys_are_kept),
        DESK_TEST_IN_VHOST(the_sentinel_is_the_last_to_be_taken_from_expires),
        DESK_TEST_IN_VHOST(an_operator_policy_is_mended_by_another),
        DESK_TEST_IN_VHOST(a_main_queue_that_drops_gets_a_way_to_the_dlq),
        DESK_TEST_IN_VHOST(the_bindings_must_match_a_retrys_routing_key),
        DESK_TEST_IN_VHOST(a_missing_exchange_and_a_cycle_are_found),
        DESK_TEST_IN_VHOST(a_retry_queue_whose_binding_went_with_the_main_queue_is_found),
        DESK_TEST_IN_VHOST(the_type_and_the_lifetime_are_checked),
        DESK_TEST_IN_VHOST(permissions_and_limits_are_advice_and_their_commands_let_a_worker_start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
