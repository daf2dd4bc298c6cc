/* The command's metrics and examples/alerts.yml, as Prometheus itself judges them. */
#include "harness/desk.h"
#include "harness/http.h"
#include "support/proxy.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void promtool(const char *const argv[], const char *input) {
    test_child *tool = child_spawn(argv, NULL, input);
    command_finish(tool, 0);
    child_free(tool);
}

static int port_after(const char *log, const char *marker) {
    assert_contains(log, marker);
    return (int)strtol(strstr(log, marker) + strlen(marker), NULL, 10);
}

/* Returns the port of a worker that has dead-lettered one message. */
static int start_with_metrics(test_desk *desk) {
    desk_start_worker(
        desk, ARGS("--metrics", "127.0.0.1:0", "--retries=0", "--no-quarantine", "--", "false"));
    client_send(desk->client, desk->queue.text, "order", amqp_empty_table);
    desk_await_log(desk, "dead_lettered");
    return port_after(child_stderr(desk->worker), "http://127.0.0.1:");
}

static void the_alert_rules_pass_their_tests(void **state) {
    (void)state;
    promtool(ARGS("promtool", "test", "rules", "tests/broker/cli_alerts_test.yml"), NULL);
}

static void promtool_accepts_the_text_of_run_and_status(void **state) {
    test_desk *desk = *state;
    desk->queue = unique_name("odd\"na\\mé");
    int port = start_with_metrics(desk);
    int silent_client = http_connect(port);
    const char *response = http_request(port, "GET /metrics");
    assert_contains(response, "Content-Type: text/plain; version=0.0.4");
    assert_contains(response, "class=\"exhausted\"} 1\n");
    promtool(ARGS("promtool", "check", "metrics"), strstr(response, "\r\n\r\n") + 4);
    assert_contains(http_request(port, "GET /"), " 404 ");
    assert_contains(http_request(port, "DELETE /metrics"), " 405 ");

    desk->other = command_run(ARGS("status", desk->queue.text, "--prometheus"), 0);
    assert_contains(child_stdout(desk->other), "role=\"dlq\"");
    promtool(ARGS("promtool", "check", "metrics"), child_stdout(desk->other));

    test_name taken = format_name("127.0.0.1:%d", port);
    command_expect(ARGS("run", desk->queue.text, "--metrics", taken.text, "--", "true"), 1,
                   strerror(EADDRINUSE));
    desk_stop_worker(desk);
    close(silent_client);
}

static void probes_follow_the_state(void **state) {
    test_desk *desk = *state;
    test_proxy *proxy = proxy_start(broker_node_port(1));
    test_name url = broker_url_via(proxy_port(proxy));
    desk_start_worker(desk, ARGS("--metrics", "127.0.0.1:0", "--url", url.text, "--", "true"));
    int port = port_after(child_stderr(desk->worker), "http://127.0.0.1:");
    WAIT_UNTIL(strstr(http_request(port, "GET /readyz"), " 200 "), PATIENCE_MS);
    assert_contains(http_request(port, "GET /healthz"), ": consuming\n");

    proxy_refuse(proxy);
    proxy_cut(proxy);
    WAIT_UNTIL(strstr(http_request(port, "GET /readyz"), " 503 "), PATIENCE_MS);
    const char *alive = http_request(port, "GET /healthz");
    assert_contains(alive, " 200 ");
    assert_contains(alive, ": reconnecting\n");
    proxy_resume(proxy);
    WAIT_UNTIL(strstr(http_request(port, "GET /readyz"), " 200 "), PATIENCE_MS);
    desk_stop_worker(desk);
    proxy_free(proxy);
}

/* Returns the port of a worker whose one program waits for the file "done". */
static int start_slow_program(test_desk *desk, const char *flag) {
    desk_start_worker(desk,
                      ARGS("--metrics", "127.0.0.1:0", flag, "--", "sh", "-c",
                           "echo began; while [ -d $DIR -a ! -e $DIR/done ]; do sleep 1; done"));
    client_send(desk->client, desk->queue.text, "order", amqp_empty_table);
    desk_await_output(desk, "began");
    return port_after(child_stderr(desk->worker), "http://127.0.0.1:");
}

static void a_hung_program_fails_healthz_unless_it_is_within_its_timeout(void **state) {
    test_desk *desk = *state;
    int patient = start_slow_program(desk, "--timeout=1h");
    desk->other = desk->worker;
    desk->worker = NULL;
    desk->queue = unique_name("hung");
    int port = start_slow_program(desk, "--quiet");
    for (int seconds = 0; seconds < 90 && !strstr(http_request(port, "GET /healthz"), " 503 ");
         seconds++)
        sleep_ms(1000);
    assert_contains(http_request(port, "GET /healthz"), " 503 ");
    assert_contains(http_request(port, "GET /readyz"), ": stalled\n");
    desk_await_log(desk, "--timeout");
    assert_contains(http_request(patient, "GET /healthz"), " 200 ");
    assert_lacks(child_stderr(desk->other), "stalled");
    desk_write(desk, "done", "", 0600);
    WAIT_UNTIL(strstr(http_request(port, "GET /healthz"), " 200 "), PATIENCE_MS);
    desk_stop_worker(desk);
}

static void a_program_that_cannot_start_fails_healthz_while_threads_are_free(void **state) {
    test_desk *desk = *state;
    const char *script = "#!/bin/sh\necho ran\n";
    test_name path = desk_write(desk, "program", script, 0700);
    desk_start_worker(desk, ARGS("--metrics", "127.0.0.1:0", "--workers=4", "--", path.text));
    int port = port_after(child_stderr(desk->worker), "http://127.0.0.1:");
    unlink(path.text);
    client_send(desk->client, desk->queue.text, "order", amqp_empty_table);
    WAIT_UNTIL(strstr(http_request(port, "GET /healthz"), " 503 "), PATIENCE_MS);
    assert_int_equal(rename(desk_write(desk, "next", script, 0700).text, path.text), 0);
    desk_await_output(desk, "ran");
    WAIT_UNTIL(strstr(http_request(port, "GET /healthz"), " 200 "), PATIENCE_MS);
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
        format_name("http://127.0.0.1:%d", port_after(child_stderr(desk->other), marker));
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
        DESK_TEST(probes_follow_the_state),
        DESK_TEST(a_hung_program_fails_healthz_unless_it_is_within_its_timeout),
        DESK_TEST(a_program_that_cannot_start_fails_healthz_while_threads_are_free),
        DESK_TEST(prometheus_scrapes_a_worker_and_sees_the_dead_letter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
