/* The API client against a server of our own, for what a test broker cannot be made to do cheaply.
 */
#include "harness/command.h"
#include "support/name.h"
#include "support/test.h"
#include "support/wait.h"

#include <arpa/inet.h>
#include <microhttpd.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { QUEUES = 10000, WORST = 9876 };

static struct MHD_Daemon *server;
static atomic_int first_queue;
static atomic_bool ending;

static long number_in(struct MHD_Connection *connection, const char *key) {
    const char *text = MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, key);
    return text ? strtol(text, NULL, 10) : 1;
}

/* When `shrinks`, the first queue goes once the first page has been read. */
static char *page_of_queues(struct MHD_Connection *connection, bool figures, bool shrinks) {
    long page = number_in(connection, "page");
    long size = number_in(connection, "page_size");
    long first = shrinks ? atomic_exchange(&first_queue, 1) : 0;
    json_t *items = json_array();
    for (long i = first + (page - 1) * size; i < first + page * size && i < QUEUES; i++) {
        json_t *queue = json_pack("{so ss s{}}", "name", json_sprintf("q%05ld", i), "type",
                                  "classic", "arguments");
        int depth = i == WORST ? 7 : 0;
        if (figures)
            json_object_update_new(queue,
                                   json_pack("{si si si si}", "messages", depth, "messages_ready",
                                             depth, "messages_unacknowledged", 0, "consumers", 0));
        json_array_append_new(items, queue);
    }
    json_t *reply =
        json_pack("{so sI sI}", "items", items, "total_count", (json_int_t)(QUEUES - first),
                  "page_count", (json_int_t)((QUEUES - first + size - 1) / size));
    char *text = json_dumps(reply, 0);
    json_decref(reply);
    return text;
}

/* Two of three nodes have gone, and the statistics are from before that. */
static char *page_with_no_leader(struct MHD_Connection *connection) {
    bool fresh = MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, "disable_stats");
    return strdup(format_name("{\"total_count\": 1, \"page_count\": 1, \"items\": [{"
                              "\"name\": \"orders\", \"type\": \"quorum\", \"state\": \"running\", "
                              "\"messages\": 0, \"messages_ready\": 0, \"consumers\": 0, "
                              "\"messages_unacknowledged\": 0, \"members\": [\"a\", \"b\", \"c\"], "
                              "\"online\": [\"a\"%s]}]}",
                              fresh ? "" : ", \"b\", \"c\"")
                      .text);
}

/* The first segment of the path says how to behave. */
static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **request) {
    (void)context, (void)method, (void)version, (void)upload, (void)request;
    *upload_size = 0;
    while (strstr(path, "/silent/") && !ending)
        sleep_ms(10);
    unsigned status = strstr(path, "/forbidden/") ? 403 : strstr(path, "/moved/") ? 302 : 200;
    char *body =
        status != 200 || strstr(path, "/website/") ? strdup("<html>\x1b[2J</html>")
        : strstr(path, "/no-leader/")              ? page_with_no_leader(connection)
        : strstr(path, "/other-json/")
            ? strdup("{}")
            : page_of_queues(connection, !strstr(path, "/no-figures/"), strstr(path, "/shrinks/"));
    struct MHD_Response *response =
        MHD_create_response_from_buffer(strlen(body), body, MHD_RESPMEM_MUST_FREE);
    MHD_add_response_header(response, "Location", "/whole/api/queues");
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static test_name address(const char *behaviour) {
    return format_name("--api=http://user:hunter2@127.0.0.1:%d/%s",
                       MHD_get_daemon_info(server, MHD_DAEMON_INFO_BIND_PORT)->port, behaviour);
}

static size_t count_lines(const char *text) {
    size_t lines = 0;
    for (; *text; text++)
        lines += *text == '\n';
    return lines;
}

static void ten_thousand_queues_are_read_page_by_page(void **state) {
    (void)state;
    const char *const behaviours[] = {"whole", "shrinks"};
    for (size_t i = 0; i < 2; i++) {
        test_child *status = command_run(ARGS("status", "--json", address(behaviours[i]).text), 0);
        assert_int_equal(count_lines(child_stdout(status)), QUEUES);
        assert_memory_equal(child_stdout(status), "{\"name\":\"q09876\"", 16);
        child_free(status);
    }
}

static void missing_figures_are_unknown_and_not_zero(void **state) {
    (void)state;
    test_name api = address("no-figures");
    test_child *status = command_run(ARGS("status", "q00001", api.text), 0);
    assert_contains(child_stdout(status), "main   unknown  unknown  unknown");
    assert_contains(child_stderr(status), "statistics are switched off");
    child_free(status);
    status = command_run(ARGS("status", "q00001", "--prometheus", api.text), 0);
    assert_lacks(child_stdout(status), "rmqretry_queue_messages{");
    assert_contains(child_stdout(status), "rmqretry_depths_up{queue=\"q00001\"} 0\n");
    child_free(status);
}

static void the_last_figures_of_a_queue_with_no_leader_are_not_shown(void **state) {
    (void)state;
    test_child *status =
        command_run(ARGS("status", "orders", "--prometheus", address("no-leader").text), 1);
    assert_lacks(child_stdout(status), "rmqretry_queue_messages{");
    assert_contains(child_stdout(status), "rmqretry_depths_up{queue=\"orders\"} 0\n");
    assert_contains(child_stderr(status), "could not read queue 'orders'");
    child_free(status);
}

static void each_failure_names_its_cause(void **state) {
    (void)state;
    const char *const cases[][3] = {{"forbidden", "refused user 'user' (HTTP 403)", "30s"},
                                    {"moved", "a redirect", "30s"},
                                    {"website", "as RabbitMQ does", "30s"},
                                    {"other-json", "as RabbitMQ does", "30s"},
                                    {"silent", "--network-timeout sets the limit", "200ms"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        test_child *status = command_run(
            ARGS("status", address(cases[i][0]).text, "--network-timeout", cases[i][2]), 1);
        assert_contains(child_stderr(status), cases[i][1]);
        assert_lacks(child_stderr(status), "hunter2");
        assert_string_equal(child_stdout(status), "");
        child_free(status);
    }
}

int main(void) {
    struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    server = MHD_start_daemon(MHD_USE_INTERNAL_POLLING_THREAD, 0, NULL, NULL, answer, NULL,
                              MHD_OPTION_SOCK_ADDR, &loopback, MHD_OPTION_END);
    if (!server)
        fail_test("cannot start the server");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ten_thousand_queues_are_read_page_by_page),
        cmocka_unit_test(missing_figures_are_unknown_and_not_zero),
        cmocka_unit_test(the_last_figures_of_a_queue_with_no_leader_are_not_shown),
        cmocka_unit_test(each_failure_names_its_cause),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    ending = true;
    MHD_stop_daemon(server);
    return failures;
}
