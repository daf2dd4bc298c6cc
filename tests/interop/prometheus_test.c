/* The command's metrics and examples/alerts.yml, as Prometheus itself judges them. */
#include "harness/desk.h"
#include "harness/http.h"

#include <stdlib.h>
#include <string.h>

static void promtool(const char *const argv[], const char *input) {
    test_child *tool = child_spawn(argv, NULL, input);
    command_finish(tool, 0);
    child_free(tool);
}

/* Returns the port of a worker that has dead-lettered one message. */
static int start_with_metrics(test_desk *desk) {
    desk_start_worker(
        desk, ARGS("--metrics", "127.0.0.1:0", "--retries=0", "--no-quarantine", "--", "false"));
    client_send(desk->client, desk->queue.text, "order", amqp_empty_table);
    desk_await_log(desk, "dead_lettered");
    return http_port_after(child_stderr(desk->worker), "http://127.0.0.1:");
}

static void the_alert_rules_pass_their_tests(void **state) {
    (void)state;
    promtool(ARGS("promtool", "test", "rules", "tests/interop/alerts_test.yml"), NULL);
}

static void promtool_accepts_the_text_of_run_and_status(void **state) {
    test_desk *desk = *state;
    desk->queue = unique_name("odd\"na\\mé");
    int port = start_with_metrics(desk);
    const char *response = http_request(port, "GET /metrics");
    assert_contains(response, "class=\"exhausted\"} 1\n");
    promtool(ARGS("promtool", "check", "metrics"), strstr(response, "\r\n\r\n") + 4);

    desk->other = command_run(ARGS("status", desk->queue.text, "--prometheus"), 0);
    assert_contains(child_stdout(desk->other), "role=\"dlq\"");
    promtool(ARGS("promtool", "check", "metrics"), child_stdout(desk->other));
    desk_stop_worker(desk);
}

/* A metric may be described only once, however many queues have it. */
static void promtool_accepts_the_text_of_several_queues(void **state) {
    test_desk *desk = *state;
    desk_start_worker(desk, ARGS("a \"calm\"\\", "refunds", "--url", desk->url.text, "--metrics",
                                 "127.0.0.1:0", "--retries=0", "--no-quarantine", "--", "false"));
    WAIT_UNTIL(client_consumers(desk->client, "refunds") == 1, PATIENCE_MS);
    client_send(desk->client, "refunds", "order", amqp_empty_table);
    desk_await_log(desk, "dead_lettered");
    const int port = http_port_after(child_stderr(desk->worker), "http://127.0.0.1:");
    const char *response = http_request(port, "GET /metrics");
    assert_contains(response, "queue=\"orders\"");
    assert_contains(response, "queue=\"refunds\"");
    promtool(ARGS("promtool", "check", "metrics"), strstr(response, "\r\n\r\n") + 4);

    desk_await_statistic(desk, "refunds.dlq", "messages", 1);
    const char *vhost = desk_run(desk, ARGS("status", "--prometheus"), 0);
    assert_contains(vhost, "calm");
    assert_contains(vhost, "queue=\"refunds\"");
    promtool(ARGS("promtool", "check", "metrics"), vhost);
    desk_stop_worker(desk);
}

static bool has_answer(const char *server, const char *query) {
    sleep_ms(500);
    test_child *tool = child_spawn(ARGS("promtool", "query", "instant", server, query), NULL, NULL);
    bool answered = child_wait(tool, PATIENCE_MS) == 0 && strstr(child_stdout(tool), "=>");
    child_free(tool);
    return answered;
}

static void prometheus_scrapes_a_worker_and_sees_the_dead_letter(void **state) {
    test_desk *desk = *state;
    char *rules = realpath("examples/alerts.yml", NULL);
    test_name config = format_name(
        "global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: ['%s']\n"
        "scrape_configs: [{job_name: worker, static_configs: [{targets: ['127.0.0.1:%d']}]}]\n",
        rules, start_with_metrics(desk));
    free(rules);
    test_name file = desk_write(desk, "prometheus.yml", config.text, 0600);
    desk->other =
        child_spawn(ARGS("prometheus", "--web.listen-address=127.0.0.1:0", "--config.file",
                         file.text, "--storage.tsdb.path", desk->folder.text),
                    NULL, NULL);
    const char *marker = "\"Listening on\" address=127.0.0.1:";
    WAIT_UNTIL(strstr(child_stderr(desk->other), marker), PATIENCE_MS);
    test_name server =
        format_name("http://127.0.0.1:%d", http_port_after(child_stderr(desk->other), marker));
    /* Every metric that the rules name, so that one renamed cannot leave a rule silent. */
    const char *query =
        "ALERTS{alertname='RmqretryDeadLetters'} and on (queue) rmqretry_breaker_open == 0 "
        "and on (queue) rmqretry_copy_refusals_total == 0 "
        "and on (queue) rmqretry_dlq_scanning == 0 and on (queue) rmqretry_depths_up == 1";
    WAIT_UNTIL(has_answer(server.text, query), 2 * (int64_t)PATIENCE_MS);
    desk_stop_worker(desk);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_alert_rules_pass_their_tests),
        DESK_TEST(promtool_accepts_the_text_of_run_and_status),
        DESK_TEST_IN_VHOST(promtool_accepts_the_text_of_several_queues),
        DESK_TEST(prometheus_scrapes_a_worker_and_sees_the_dead_letter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
