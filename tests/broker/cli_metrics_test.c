/* The metrics and health probes that `rmqretry run` serves. */
#include "harness/desk.h"
#include "harness/http.h"
#include "support/proxy.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void metrics_are_served_beside_a_silent_client_and_mistakes_are_refused(void **state) {
    test_desk *desk = *state;
    desk_start_worker(
        desk, ARGS("--metrics", "127.0.0.1:0", "--retries=0", "--no-quarantine", "--", "false"));
    client_send(desk->client, desk->queue.text, "order", amqp_empty_table);
    desk_await_log(desk, "dead_lettered");
    int port = http_port_after(child_stderr(desk->worker), "http://127.0.0.1:");
    int silent_client = http_connect(port);
    const char *response = http_request(port, "GET /metrics");
    assert_contains(response, "Content-Type: text/plain; version=0.0.4");
    assert_contains(response, "class=\"exhausted\"} 1\n");
    assert_contains(http_request(port, "GET /"), " 404 ");
    assert_contains(http_request(port, "DELETE /metrics"), " 405 ");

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
    int port = http_port_after(child_stderr(desk->worker), "http://127.0.0.1:");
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
    return http_port_after(child_stderr(desk->worker), "http://127.0.0.1:");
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
    int port = http_port_after(child_stderr(desk->worker), "http://127.0.0.1:");
    unlink(path.text);
    client_send(desk->client, desk->queue.text, "order", amqp_empty_table);
    WAIT_UNTIL(strstr(http_request(port, "GET /healthz"), " 503 "), PATIENCE_MS);
    assert_int_equal(rename(desk_write(desk, "next", script, 0700).text, path.text), 0);
    desk_await_output(desk, "ran");
    WAIT_UNTIL(strstr(http_request(port, "GET /healthz"), " 200 "), PATIENCE_MS);
    desk_stop_worker(desk);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DESK_TEST(metrics_are_served_beside_a_silent_client_and_mistakes_are_refused),
        DESK_TEST(probes_follow_the_state),
        DESK_TEST(a_hung_program_fails_healthz_unless_it_is_within_its_timeout),
        DESK_TEST(a_program_that_cannot_start_fails_healthz_while_threads_are_free),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
