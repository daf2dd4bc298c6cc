/* The runbook's commands, taken from the page, lead from a full DLQ to an empty one. */
#include "harness/desk.h"
#include "support/api.h"

#include <signal.h>
#include <stdlib.h>

#define HANDLER                                                                                    \
    "body=$(cat); case $body in *EURO*) echo unknown currency >&2; exit 65;; esac; "               \
    "if [ -e down ]; then echo HTTP 503 from billing for order $$ >&2; exit 75; fi; "              \
    "echo \"$body\" >>handled"

/* One file for each section that has commands. Nobody is there to answer. */
#define EXTRACT                                                                                    \
    "mkdir steps && sed -E 's/^rmqretry prune/& --yes/' "                                          \
    "\"$ROOT/docs/runbook.md\" | awk '/^##+ /{sub(/^#+ /, \"\"); file = \"steps/\" $0} "           \
    "/^```$/{kind = \"\"} kind == \"```cron\"{sub(/.*\\* /, \"\")} kind{print >file} "             \
    "/^```(sh|cron)$/{kind = $0}'"

static void follow(test_desk *desk, const char *section, const char *const expected[]) {
    test_child *shell =
        desk_start(desk, format_name("set -e; . 'steps/%s'; rm 'steps/%s'", section, section).text);
    if (child_wait(shell, 4 * PATIENCE_MS) != 0)
        fail_test("%s:\n%s%s", section, child_stdout(shell), child_stderr(shell));
    for (; *expected; expected++)
        assert_contains(child_stdout(shell), *expected);
    child_free(shell);
}

static test_child *start_worker(test_desk *desk, test_client *client, const char *delays) {
    test_child *worker =
        desk_start(desk, format_name("exec \"$RMQRETRY_CLI\" run orders --delays %s -- sh -c '%s'",
                                     delays, HANDLER)
                             .text);
    WAIT_UNTIL(client_consumers(client, "orders") > 0, PATIENCE_MS);
    return worker;
}

static void stop_worker(test_child *worker) {
    child_signal(worker, SIGTERM);
    command_finish(worker, 0);
    child_free(worker);
}

static void send_order(test_client *client, int number, const char *currency) {
    test_name id = format_name("%d", number);
    test_name body = format_name("{\"order\":%d,\"currency\":\"%s\"}", number, currency);
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_MESSAGE_ID_FLAG,
                                          .message_id = amqp_cstring_bytes(id.text)};
    client_publish(client, "", "orders", &properties, amqp_cstring_bytes(body.text));
}

/* Leaves 12 exhausted orders and 2 poison ones in the DLQ, and 3 retries waiting. */
static test_child *have_an_outage(test_desk *desk, test_client *client) {
    desk_script(desk, "touch down handled", 0, "");
    test_child *worker = start_worker(desk, client, "10ms");
    for (int number = 1; number <= 14; number++)
        send_order(client, number, number > 12 ? "EURO" : "EUR");
    WAIT_UNTIL(client_depth(client, "orders.dlq") == 14, PATIENCE_MS);
    stop_worker(worker);
    worker = start_worker(desk, client, "1h");
    for (int number = 4710; number <= 4712; number++)
        send_order(client, number, "EUR");
    WAIT_UNTIL(client_depth(client, "orders.retry.3600000") == 3, PATIENCE_MS);
    return worker;
}

static void an_incident_ends_with_every_order_handled_once(void **state) {
    test_desk *desk = *state;
    test_name vhost = api_new_vhost(NULL);
    test_name url = broker_url_as("guest", "guest", vhost.text);
    test_client *client = client_connect(url.text);
    setenv("RMQRETRY_URL", url.text, true);
    setenv("RMQRETRY_API", api_url(), true);
    test_child *worker = have_an_outage(desk, client);
    desk_script(desk, EXTRACT, 0, "");

    /* incident_test.c follows the first screen. */
    desk_script(desk, "rm 'steps/From the alert to an empty DLQ'", 0, "");
    follow(desk, "Find the cause", ARGS("orders", "unknown currency", "\"EURO\""));
    follow(desk, "Find one order", ARGS("  4711  ", "HTTP 503"));
    desk_script(desk, "rm down", 0, "");
    follow(desk, "Retry now", ARGS("Would send back 3 of 3", "Sent back 3 of 3"));
    follow(desk, "Mend a payload", ARGS("Replayed 2 of 14"));
    desk_script(desk, "rmqretry replay orders.dlq --reason 'HTTP 503'", 0, "Replayed 12 of 12");
    follow(desk, "Afterwards", ARGS("orders.retry.10"));
    assert_int_equal(client_depth(client, "orders.retry.10"), -1);
    assert_int_equal(client_depth(client, "orders.retry.3600000"), 0);
    WAIT_UNTIL(client_depth(client, "orders") == 0, PATIENCE_MS);
    stop_worker(worker);
    desk_script(desk, "jq .order handled | sort -n | cmp - <(seq 14; seq 4710 4712)", 0, "");

    for (int i = 0; i < 2; i++)
        client_send(client, "orders.dlq", "",
                    TABLE(entry_text("x-failed-at", "2020-01-02T03:04:05Z"),
                          entry_text("x-failure-class", i ? "poison" : "exhausted")));
    follow(desk, "On a schedule", ARGS(""));
    assert_int_equal(client_depth(client, "orders"), 1);
    assert_int_equal(client_depth(client, "orders.dlq"), 0);
    /* It fails if the page has commands that were not run. */
    desk_script(desk, "rmdir steps", 0, "");
    client_close(client);
    api_delete_vhost(vhost.text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        AT_DESK(an_incident_ends_with_every_order_handled_once, QUEUE_CLASSIC),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
