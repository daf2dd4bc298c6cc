/* The server behind run --metrics. A stand-in for the worker holds a scrape for as long as we like.
 */
#include "cli/output/output.h"
#include "cli/run/metrics.h"
#include "harness/command.h"
#include "harness/http.h"
#include "support/name.h"
#include "support/test.h"
#include "support/wait.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TIMEOUT_MS = 3600000 };

extern const cli_command cli_run;

/* As if from: run orders --metrics 127.0.0.1:0 --timeout 1h */
static const cli_args args = {
    .operands = (const char *[]){"orders", NULL},
    .command = &cli_run,
    .values = (cli_value[]){{&(cli_flag){.name = "metrics"}, .text = "127.0.0.1:0"},
                            {&(cli_flag){.name = "timeout"}, .number = TIMEOUT_MS}},
    .value_count = 2};
static run_queue queue = {.args = &args, .name = "orders"};

static run_metrics server;
static int port;
static _Atomic rmqr_state queue_state;
static atomic_bool scrape_is_held;
static atomic_int scrapes_begun;

char *fake_rmqr_worker_metrics(const rmqr_worker *worker,
                               rmqr_error *error) __asm__("__wrap_rmqr_worker_metrics");
char *fake_rmqr_worker_metrics(const rmqr_worker *worker, rmqr_error *error) {
    (void)worker;
    (void)error;
    scrapes_begun++;
    while (scrape_is_held)
        sleep_ms(1);
    return strdup("the metrics\n");
}

rmqr_state fake_rmqr_worker_state(const rmqr_worker *worker,
                                  const char *name) __asm__("__wrap_rmqr_worker_state");
rmqr_state fake_rmqr_worker_state(const rmqr_worker *worker, const char *name) {
    (void)worker;
    (void)name;
    return queue_state;
}

static int start_server(void **state) {
    (void)state;
    queue.running = 0;
    queue_state = RMQR_STATE_CONSUMING;
    scrapes_begun = 0;
    assert_int_equal(run_metrics_listen(&server, &args), CLI_OK);
    struct sockaddr_in bound = {0};
    socklen_t size = sizeof bound;
    assert_int_equal(getsockname(server.listener, (struct sockaddr *)&bound, &size), 0);
    port = ntohs(bound.sin_port);
    return run_metrics_serve(&server, NULL, &queue);
}

static int stop_server(void **state) {
    (void)state;
    scrape_is_held = false;
    run_metrics_close(&server);
    return 0;
}

static void expect_probes_to_pass(void) {
    assert_contains(http_request(port, "GET /healthz"), " 200 ");
    assert_contains(http_request(port, "GET /readyz"), " 200 ");
}

static void probes_overtake_a_scrape(void **state) {
    (void)state;
    scrape_is_held = true;
    int scraper = http_connect(port);
    http_send(scraper, "GET /metrics HTTP/1.0\r\n\r\n");
    WAIT_UNTIL(scrapes_begun == 1, PATIENCE_MS);
    expect_probes_to_pass();
    assert_int_equal(recv(scraper, &(char){0}, 1, MSG_DONTWAIT), -1);
    scrape_is_held = false;
    assert_contains(http_response(scraper), "the metrics\n");
}

/* *state is what each slow client sends before it falls silent. */
static void slow_clients_do_not_shut_out_a_probe(void **state) {
    enum { CLIENTS = 2 * RUN_MAX_CLIENTS };
    int clients[CLIENTS];
    scrape_is_held = true;
    for (int i = 0; i < CLIENTS; i++) {
        clients[i] = http_connect(port);
        http_send(clients[i], *state);
        if (i % 64 == 63)
            expect_probes_to_pass();
    }
    /* The oldest has been cut off to make room. */
    assert_true(recv(clients[0], &(char){0}, 1, MSG_DONTWAIT) == 0 || errno == ECONNRESET);
    for (int i = 0; i < CLIENTS; i++)
        close(clients[i]);
}

static void only_a_stall_fails_healthz_and_only_consuming_passes_readyz(void **state) {
    (void)state;
    for (rmqr_state each = RMQR_STATE_CONSUMING; each <= RMQR_STATE_STOPPING; each++) {
        queue_state = each;
        const char *health = http_request(port, "GET /healthz");
        assert_contains(health, each == RMQR_STATE_STALLED ? " 503 " : " 200 ");
        assert_contains(health, format_name("orders: %s\n", rmqr_state_name(each)).text);
        assert_contains(http_request(port, "GET /readyz"),
                        each == RMQR_STATE_CONSUMING ? " 200 " : " 503 ");
    }
}

static void a_timeout_excuses_a_slow_program_only_until_it_has_passed(void **state) {
    (void)state;
    queue_state = RMQR_STATE_STALLED;
    queue.running = 1;
    queue.started_ms = cli_now_ms() - TIMEOUT_MS / 2;
    expect_probes_to_pass();
    queue.started_ms -= TIMEOUT_MS;
    assert_contains(http_request(port, "GET /healthz"), " 503 ");
}

#define SERVER_TEST(test, text)                                                                    \
    cmocka_unit_test_prestate_setup_teardown(test, start_server, stop_server, text)

int main(void) {
    const struct CMUnitTest tests[] = {
        SERVER_TEST(probes_overtake_a_scrape, NULL),
        SERVER_TEST(slow_clients_do_not_shut_out_a_probe, ""),
        SERVER_TEST(slow_clients_do_not_shut_out_a_probe, "GET /healthz HTTP/1.1\r\nHo"),
        SERVER_TEST(slow_clients_do_not_shut_out_a_probe, "GET /metrics HTTP/1.0\r\n\r\n"),
        SERVER_TEST(a_timeout_excuses_a_slow_program_only_until_it_has_passed, NULL),
        SERVER_TEST(only_a_stall_fails_healthz_and_only_consuming_passes_readyz, NULL),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
