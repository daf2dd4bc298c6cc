/* An incident with three causes, worked with the commands of the runbook's first screen. */
#include "harness/desk.h"
#include "topology/lock.h"

#include <signal.h>
#include <stdlib.h>

#define HANDLER                                                                                    \
    "read -r body; case $body in *EURO*) echo unknown currency >&2; exit 65;; "                    \
    "*sandbox*) echo test order >&2; exit 65;; esac; "                                             \
    "if [ -e down ]; then echo HTTP 503 from billing for order $$ >&2; exit 75; fi; "              \
    "echo \"$body\" >>handled"

/*
 * 30 orders of acme have the wrong currency. Billing is down for 30 good ones, 10 of them acme's.
 * The 40 test orders are long, so that their records fill a pipe.
 */
#define ORDERS                                                                                     \
    "seq 100 | jq -c '{order: ., tenant: (if . <= 40 then \"acme\" else \"acme2\" end), "          \
    "currency: (if . <= 30 then \"EURO\" else \"EUR\" end)} + "                                    \
    "if . > 60 then {note: (\"sandbox \" * 300)} else {} end' >sent"

/* A file for each numbered step. Nobody is there to answer, or to wait for minutes. */
#define EXTRACT                                                                                    \
    "sed -n '/^```sh$/,/^```$/p; /^## Find/q' \"$ROOT/docs/runbook.md\" | "                        \
    "sed 's/^rmqretry purge/& --yes/; s/-wait 2m/-wait 1s/' | "                                    \
    "awk '/^# [0-9]/{file = \"step\" ($2 + 0)} file && !/^```/{print >file}'; ! test -e step6"

static void follow(test_desk *desk, int step, const char *const expected[]) {
    test_child *shell = desk_start(desk, format_name("set -e; . ./step%d 2>&1", step).text);
    if (child_wait(shell, 4 * PATIENCE_MS) != 0)
        fail_test("step %d:\n%s", step, child_stdout(shell));
    for (; *expected; expected++)
        assert_contains(child_stdout(shell), *expected);
    child_free(shell);
}

static test_desk *have_an_incident(void **state) {
    test_desk *desk = *state;
    setenv("RMQRETRY_URL", desk->url.text, true);
    setenv("RMQRETRY_API", api_url(), true);
    desk_script(desk, "touch down handled; " ORDERS, 0, "");
    desk_script(desk, EXTRACT, 0, "");
    desk->other = desk_start(
        desk, "exec \"$RMQRETRY_CLI\" run orders --retries 0 --quiet -- sh -c '" HANDLER "' 2>log");
    WAIT_UNTIL(client_consumers(desk->client, "orders") > 0, PATIENCE_MS);
    desk_script(desk, "rmqretry publish orders --lines <sent", 0, "");
    WAIT_UNTIL(client_depth(desk->client, "orders.dlq") == 100, 4 * PATIENCE_MS);
    desk_script(desk, "rm down; . ./step5", 1, "");
    return desk;
}

/* `merge` is what sort does with a message that is there twice. */
static void account_for_every_order(test_desk *desk, const char *merge) {
    follow(desk, 5, ARGS("orders.dlq"));
    desk_expect_depth(desk, "orders", 0);
    child_signal(desk->other, SIGTERM);
    command_finish(desk->other, 0);
    desk_script(desk,
                format_name("sort %s handled | diff - <(head -60 sent | sed s/EURO/EUR/ | sort) && "
                            "jq -r .body INC-42.jsonl | sort %s | diff - <(tail -40 sent | sort)",
                            merge, merge)
                    .text,
                0, "");
    desk_expect_depth(desk, "orders.dlq", 0);
}

static void every_order_is_handled_or_on_record_once(void **state) {
    test_desk *desk = have_an_incident(state);
    follow(desk, 1,
           ARGS("HTTP 503 from billing for order #", "unknown currency", "test order",
                "Z  acme\n\n30 of 100 letters."));
    follow(desk, 2, ARGS("Replayed 30 of 100 letters."));
    follow(desk, 3, ARGS("\"currency\":\"EUR\"", "Would replay 3 of 70", "Replayed 30 of 70"));
    follow(desk, 4, ARGS("Deleted 40 of 40"));
    account_for_every_order(desk, "");
}

/*
 * Starts the step's last command slowly, and kills it once `condition` has been met. Its exit code
 * shows that it was still running.
 */
static void kill_half_way(test_desk *desk, int step, const char *condition) {
    desk_script(desk,
                format_name("sed 's/--rate 500/--rate 1/' step%d | tac | sed '/^rmqretry/q' | "
                            "tac | sed 's/^rmqretry/exec \"$RMQRETRY_CLI\"/' >last; "
                            "bash last & %s; kill -9 $!; wait $!; echo \"exit $?\"",
                            step, condition)
                    .text,
                0, "exit 137");
    WAIT_UNTIL(client_depth(desk->client, "orders.dlq.scan.by") == -1, PATIENCE_MS);
}

#define THREE_MORE_HANDLED                                                                         \
    "goal=$(($(wc -l <handled) + 3)); until [ $(wc -l <handled) -ge $goal ]; do sleep 0.1; done"

static void no_order_is_lost_when_each_command_is_killed_half_way(void **state) {
    test_desk *desk = have_an_incident(state);
    desk_script(desk, "sed -i.whole 's/--canary 5/--canary 1/' step2 step3", 0, "");
    kill_half_way(desk, 2, THREE_MORE_HANDLED);
    desk_script(desk, "mv step2.whole step2", 0, "");
    follow(desk, 2, ARGS("Replayed"));
    kill_half_way(desk, 3, THREE_MORE_HANDLED);
    desk_script(desk, "mv step3.whole step3; mkfifo INC-42.jsonl", 0, "");
    follow(desk, 3, ARGS("Replayed"));
    kill_half_way(desk, 4,
                  "exec 3<INC-42.jsonl; rm INC-42.jsonl; "
                  "for i in 1 2 3; do read -ru 3 line; echo \"$line\"; done >INC-42.jsonl; "
                  "trap 'cat <&3 >>INC-42.jsonl' EXIT");
    follow(desk, 4, ARGS("Deleted"));
    account_for_every_order(desk, "-u");
}

/* A worker that renews the DLQ holds its lock, and says so. */
static void a_command_outwaits_a_renewal(void **state) {
    test_desk *desk = *state;
    setenv("RMQRETRY_URL", desk->url.text, true);
    desk_script(desk, "rmqretry declare orders && echo 1 | rmqretry publish orders.dlq", 0, "");
    rmqr_options *options = rmqr_options_new(desk->url.text, "orders");
    rmqr_link worker;
    rmqr_link_init(&worker, options, "testing", (rmqr_listener){0});
    assert_int_equal(rmqr_link_open(&worker), RMQR_OK);
    rmqr_queue_lock lock = {0};
    assert_int_equal(rmqr_queue_lock_take(&lock, &worker, "orders.dlq", 0, NULL), RMQR_OK);
    rmqr_queue_lock_sign(&lock, &worker, RMQR_RENEWING_WORKER);
    test_child *summary = desk_start(desk, "rmqretry summary orders.dlq");
    /* Longer than it waits for a colleague's command. */
    sleep_ms(4000);
    rmqr_link_destroy(&worker);
    rmqr_options_free(options);
    command_finish(summary, 0);
    child_free(summary);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DESK_TEST_IN_VHOST(every_order_is_handled_or_on_record_once),
        DESK_TEST_IN_VHOST(no_order_is_lost_when_each_command_is_killed_half_way),
        DESK_TEST_IN_VHOST(a_command_outwaits_a_renewal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
