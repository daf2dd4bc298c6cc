/*
 * The API must be the URL's broker before a command trusts it. A relay in front of the real API
 * plays the other broker: it answers for a twin vhost, with the same cluster name and queues.
 */
#include "harness/desk.h"
#include "support/proxy.h"

#include <arpa/inet.h>
#include <curl/curl.h>
#include <microhttpd.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define TOKEN "eyJhbGciOiJub25lIn0.e30.x"
#define FLAGS "--delays", "100ms", "--no-quarantine"

static struct MHD_Daemon *server;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    test_name vhost, answering_vhost;
    int stale_lists;     /* so many more lists of connections are empty, as if they lagged */
    bool describes_none; /* the slower list, which has the connections' own names, stays empty */
} relay;

static void *keep_target(void *context, const char *target, struct MHD_Connection *connection) {
    (void)context, (void)connection;
    return strdup(target);
}

static long forward(const char *target, const char *login, FILE *body) {
    const char *vhost = strstr(target, relay.vhost.text);
    test_name url = vhost
                        ? format_name("%s%.*s%s%s", api_url(), (int)(vhost - target), target,
                                      relay.answering_vhost.text, vhost + strlen(relay.vhost.text))
                        : format_name("%s%s", api_url(), target);
    struct curl_slist *headers =
        curl_slist_append(NULL, format_name("Authorization: %s", login).text);
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_URL, url.text);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, body);
    long status = MHD_HTTP_BAD_GATEWAY;
    if (!curl_easy_perform(curl))
        curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    return status;
}

/* Another broker would not have the connections that were made to this vhost. */
static long forward_others(const char *target, const char *login, FILE *body) {
    char *text = NULL;
    size_t size = 0;
    FILE *whole = open_memstream(&text, &size);
    long status = forward(target, login, whole);
    fclose(whole);
    json_t *list = json_loads(text, 0, NULL);
    json_t *vhost = json_string(relay.vhost.text);
    for (size_t i = json_array_size(list); i-- > 0;)
        if (json_equal(json_object_get(json_array_get(list, i), "vhost"), vhost))
            json_array_remove(list, i);
    json_dumpf(list, body, 0);
    json_decref(vhost);
    json_decref(list);
    free(text);
    return status;
}

static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **target) {
    (void)context, (void)method, (void)version, (void)upload;
    *upload_size = 0;
    char *text = NULL;
    size_t size = 0;
    FILE *body = open_memstream(&text, &size);
    long status = MHD_HTTP_OK;
    pthread_mutex_lock(&lock);
    const char *login = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Authorization");
    /* The token stands for guest, but is no administrator's. */
    if (strcmp(login, "Bearer " TOKEN) == 0 && !strstr(path, "/permissions/"))
        login = "Basic Z3Vlc3Q6Z3Vlc3Q=";
    bool quick_list = strcmp(path, "/api/connections") == 0;
    if (quick_list && relay.stale_lists > 0) {
        relay.stale_lists--;
        fputs("[]", body);
    } else if (quick_list && strcmp(relay.vhost.text, relay.answering_vhost.text) != 0) {
        status = forward_others(*target, login, body);
    } else if (!quick_list && strstr(path, "/connections") && relay.describes_none) {
        fputs("[]", body);
    } else {
        status = forward(*target, login, body);
    }
    pthread_mutex_unlock(&lock);
    fclose(body);
    free(*target);
    struct MHD_Response *response =
        MHD_create_response_from_buffer(size, text, MHD_RESPMEM_MUST_FREE);
    enum MHD_Result result = MHD_queue_response(connection, (unsigned)status, response);
    MHD_destroy_response(response);
    return result;
}

/* Returns the flag that makes a command ask the relay. */
static test_name relay_to(const test_desk *desk, const test_desk *answering, int stale_lists) {
    pthread_mutex_lock(&lock);
    relay.vhost = desk->vhost;
    relay.answering_vhost = answering->vhost;
    relay.stale_lists = stale_lists;
    relay.describes_none = false;
    pthread_mutex_unlock(&lock);
    return format_name("--api=http://127.0.0.1:%d",
                       MHD_get_daemon_info(server, MHD_DAEMON_INFO_BIND_PORT)->port);
}

static void limit_the_dlq(test_desk *desk) {
    api_set_policy(desk->vhost.text, "limit", "^orders[.]dlq$", 0, "{\"delivery-limit\": 0}");
    client_send_numbered(desk->client, "orders.dlq", 3);
}

static void another_brokers_word_deletes_nothing(void **state) {
    test_desk *desk = *state;
    test_desk *twin = desk_new_in_vhost(NULL);
    desk_run(twin, ARGS("declare", "orders", FLAGS), 0);
    desk_run(desk, ARGS("declare", "orders", FLAGS), 0);
    limit_the_dlq(desk);
    test_name api = relay_to(desk, twin, 0);
    const char *const commands[][3] = {{"prune", "orders", "--yes"},
                                       {"list", "orders.dlq", "--json"},
                                       {"doctor", "orders", "--json"}};
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        const char *const *words = commands[i];
        desk_run(desk, ARGS(words[0], words[1], words[2], api.text, "--network-timeout=2s"), 1);
        assert_contains(child_stderr(desk->last), "another broker");
    }
    assert_int_equal(client_depth(desk->client, "orders.retry.100"), 0);
    assert_int_equal(client_depth(desk->client, "orders.dlq"), 3);
    desk_free(twin);
}

static void a_worker_is_seen_although_the_list_of_connections_lags(void **state) {
    test_desk *desk = *state;
    desk->worker = desk_start_command(desk, ARGS("run", "orders", FLAGS, "--", "true"));
    desk_await_log(desk, "consuming");
    assert_contains(
        desk_run(desk, ARGS("prune", "orders", "--yes", relay_to(desk, desk, 4).text), 0),
        "keep: a running worker or engine can use it");
}

static void an_api_that_cannot_be_checked_only_makes_a_scan_more_careful(void **state) {
    test_desk *desk = *state;
    desk_run(desk, ARGS("declare", "orders", FLAGS), 0);
    test_name user = unique_name("viewer");
    api_set_user(user.text, "secret", "management");
    api_set_permissions(desk->vhost.text, user.text, "", "", "");
    test_name api =
        format_name("--api=http://%s:secret@%s", user.text, api_url() + strlen("http://"));
    desk_run(desk, ARGS("list", "orders.dlq", api.text), 0);
    assert_contains(child_stderr(desk->last), "vouches for nothing");
    limit_the_dlq(desk);
    desk_run(desk, ARGS("list", "orders.dlq", api.text), 1);
    assert_contains(child_stderr(desk->last), "the real one may be lower");
    assert_int_equal(client_depth(desk->client, "orders.dlq"), 3);

    /* A user always sees its own connections. */
    api_set_permissions(desk->vhost.text, user.text, ".*", ".*", ".*");
    test_name url = broker_url_as(user.text, "secret", desk->vhost.text);
    desk_run(desk, ARGS("list", "orders.dlq", "--url", url.text), 1);
    assert_contains(child_stderr(desk->last), "delivery limit of 0");
    assert_lacks(child_stderr(desk->last), "vouches for nothing");
}

static void only_a_connection_through_a_proxy_waits_for_the_statistics(void **state) {
    test_desk *desk = *state;
    desk_run(desk, ARGS("declare", "orders", FLAGS), 0);
    test_proxy *proxy = proxy_start(broker_node_port(1));
    test_name url =
        format_name("--url=amqp://127.0.0.1:%d/%s", proxy_port(proxy), desk->vhost.text);
    test_name api = relay_to(desk, desk, 0);
    desk_run(desk, ARGS("list", "orders.dlq", api.text, url.text), 0);

    pthread_mutex_lock(&lock);
    relay.describes_none = true;
    pthread_mutex_unlock(&lock);
    desk_run(desk, ARGS("list", "orders.dlq", api.text), 0);
    desk_run(desk, ARGS("list", "orders.dlq", api.text, url.text, "--network-timeout=2s"), 1);
    assert_contains(child_stderr(desk->last), "another broker");
    proxy_free(proxy);
}

static void a_token_is_still_sent_after_one_request_was_refused(void **state) {
    test_desk *desk = *state;
    desk_run(desk, ARGS("declare", "orders", FLAGS), 0);
    test_name plain = relay_to(desk, desk, 0);
    test_name api =
        format_name("--api=http://guest:" TOKEN "@%s", plain.text + strlen("--api=http://"));
    const char *output = desk_run(desk, ARGS("doctor", "orders", api.text), 0);
    assert_contains(output, "NOT CHECKED (permissions)");
    assert_lacks(output, "NOT CHECKED (limits)");
}

int main(void) {
    curl_global_init(CURL_GLOBAL_DEFAULT);
    struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    server = MHD_start_daemon(MHD_USE_INTERNAL_POLLING_THREAD, 0, NULL, NULL, answer, NULL,
                              MHD_OPTION_SOCK_ADDR, &loopback, MHD_OPTION_URI_LOG_CALLBACK,
                              keep_target, NULL, MHD_OPTION_END);
    if (!server)
        fail_test("cannot start the server");
    const struct CMUnitTest tests[] = {
        DESK_TEST_IN_VHOST(another_brokers_word_deletes_nothing),
        DESK_TEST_IN_VHOST(a_worker_is_seen_although_the_list_of_connections_lags),
        DESK_TEST_IN_VHOST(an_api_that_cannot_be_checked_only_makes_a_scan_more_careful),
        DESK_TEST_IN_VHOST(only_a_connection_through_a_proxy_waits_for_the_statistics),
        DESK_TEST_IN_VHOST(a_token_is_still_sent_after_one_request_was_refused),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    MHD_stop_daemon(server);
    return failures;
}
