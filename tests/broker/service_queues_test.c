/* Several queues in one worker: what they share, and what they must not. */
#include "harness/service_rig.h"
#include "harness/users.h"

#include <arpa/inet.h>
#include <stdlib.h>

enum { MESSAGES = 200 };

static void send_and_await(test_scene *scene, int count) {
    client_send_numbered(scene->client, scene->queue.text, count);
    WAIT_UNTIL(scene_succeeded(scene, count) == count, PATIENCE_MS);
}

static void expect_each_once(const service_rig *service, test_scene *scene, int count) {
    for (int number = 0; number < count; number++)
        assert_int_equal(scene->successes[number], 1);
    service_expect_no_copies(service, scene);
}

/* Healthy messages flow, a failing one gets its copy, and the consumer is the one it began with. */
static void expect_undisturbed(service_rig *service, test_scene *scene) {
    send_and_await(scene, MESSAGES);
    expect_each_once(service, scene, MESSAGES);
    scene_send(scene, "poison");
    scene_expect_dead(scene, "poison", "poison");
    assert_int_equal(service_state(service, scene), RMQR_STATE_CONSUMING);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONSUMING), 1);
    assert_int_equal(service_count(service, scene, RMQR_COUNT_RECONNECTS), 0);
    assert_int_equal(service_count(service, scene, RMQR_COUNT_REFUSALS), 0);
}

static void share_a_proxy(service_rig *service) {
    scene_use_proxy(service->scenes[0]);
    for (int i = 1; i < service->count; i++)
        scene_use_url(service->scenes[i],
                      broker_url_via(proxy_port(service->scenes[0]->proxy)).text);
}

/* This process's connections to the proxy. Several descriptors may lead to one. */
static int open_connections(const service_rig *service) {
    bool seen[UINT16_MAX + 1] = {false};
    int count = 0;
    for (int fd = 0; fd < 1024; fd++) {
        struct sockaddr_in peer = {0}, own = {0};
        if (getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) != 0 ||
            getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof own}) != 0 ||
            ntohs(peer.sin_port) != proxy_port(service->scenes[0]->proxy))
            continue;
        count += !seen[own.sin_port];
        seen[own.sin_port] = true;
    }
    return count;
}

static void three_queues_share_two_connections_one_stop_and_one_metrics_text(void **state) {
    service_rig *service = *state;
    for (int i = 0; i < 3; i++)
        service_add(service, i == 1 ? QUEUE_QUORUM : QUEUE_CLASSIC);
    share_a_proxy(service);
    for (int i = 0; i < 3; i++) {
        rmqr_options_set_threads(service->scenes[i]->options, i + 1);
        rmqr_options_set_retries(service->scenes[i]->options, i);
        service->scenes[i]->gate = 0;
    }
    service_start(service);
    for (int i = 0; i < 3; i++) {
        test_scene *scene = service->scenes[i];
        client_send_numbered(scene->client, scene->queue.text, 20 + i);
        WAIT_UNTIL(scene->running == i + 1, PATIENCE_MS);
        scene->gate = GATE_OPEN;
        scene_send(scene, "fail");
        scene_expect_dead(scene, "fail", "exhausted");
        WAIT_UNTIL(service_count(service, scene, RMQR_COUNT_SUCCEEDED) == 20U + (unsigned)i,
                   PATIENCE_MS);
        assert_int_equal(journal_calls(scene->journal, "fail"), i + 1);
        assert_int_equal(scene->most_running, i + 1);
    }
    assert_int_equal(open_connections(service), 2);

    char *text = rmqr_worker_metrics(service->worker, NULL);
    assert_non_null(text);
    for (int i = 0; i < 3; i++)
        assert_contains(text, format_name("queue=\"%s\",outcome=\"succeeded\"} %d\n",
                                          service->scenes[i]->queue.text, 20 + i)
                                  .text);
    free(text);

    service_stop(service);
    assert_int_equal(rmqr_worker_state(service->worker, NULL), RMQR_STATE_STOPPING);
    for (int i = 0; i < 3; i++)
        scene_expect_left(service->scenes[i], NULL);
}

static void every_queue_comes_back_after_a_lost_connection(void **state) {
    service_rig *service = *state;
    service_add(service, QUEUE_CLASSIC);
    service_add(service, QUEUE_QUORUM);
    share_a_proxy(service);
    service_start(service);
    proxy_cut(service->scenes[0]->proxy);
    for (int i = 0; i < 2; i++) {
        journal_await_event(service->scenes[i]->journal, RMQR_EVENT_CONSUMING, 2);
        scene_send(service->scenes[i], "flaky");
        journal_await_call(service->scenes[i]->journal, "flaky", 2);
    }
    assert_int_equal(open_connections(service), 2);
    service_stop(service);
}

/* What is published before the binding is back goes nowhere. */
static void await_binding(test_scene *scene, const char *exchange) {
    amqp_connection_state_t producer = plain_connect(NULL);
    WAIT_UNTIL(amqp_basic_publish(producer, CLIENT_CHANNEL, amqp_cstring_bytes(exchange),
                                  amqp_cstring_bytes("order.new"), 0, 0, NULL,
                                  amqp_cstring_bytes("ok bound")) == AMQP_STATUS_OK &&
                   journal_calls(scene->journal, "ok bound") > 0,
               PATIENCE_MS);
    plain_close(producer);
}

static void a_deleted_queue_troubles_no_other_and_gets_its_bindings_back(void **state) {
    service_rig *service = *state;
    test_scene *deleted = service_add(service, QUEUE_CLASSIC);
    test_scene *healthy = service_add(service, QUEUE_CLASSIC);
    const test_name exchange = unique_name("shop");
    rmqr_options_add_binding(deleted->options, exchange.text, NULL, "order.*");
    service_start(service);
    client_publish(deleted->client, exchange.text, "order.new", NULL, amqp_cstring_bytes("ok"));
    journal_await_call(deleted->journal, "ok", 1);

    client_delete(deleted->client, deleted->queue.text);
    journal_await_event(deleted->journal, RMQR_EVENT_CONSUMER_LOST, 1);
    expect_undisturbed(service, healthy);
    assert_int_equal(service_state(service, deleted), RMQR_STATE_RECONNECTING);
    assert_int_equal(rmqr_worker_state(service->worker, NULL), RMQR_STATE_RECONNECTING);

    client_declare(deleted->client, deleted->queue.text, QUEUE_QUORUM, amqp_empty_table);
    await_binding(deleted, exchange.text);
    service_stop(service);
}

static void a_queue_that_is_recreated_during_a_pause_gets_its_bindings_back(void **state) {
    service_rig *service = *state;
    test_scene *scene = service_add(service, QUEUE_CLASSIC);
    const test_name exchange = unique_name("shop");
    rmqr_options_add_binding(scene->options, exchange.text, NULL, "order.*");
    service_start(service);
    assert_int_equal(rmqr_worker_pause(service->worker, NULL, NULL), RMQR_OK);
    WAIT_UNTIL(client_consumers(scene->client, scene->queue.text) == 0, PATIENCE_MS);
    client_delete(scene->client, scene->queue.text);
    client_declare(scene->client, scene->queue.text, QUEUE_CLASSIC, amqp_empty_table);
    assert_int_equal(rmqr_worker_resume(service->worker, NULL, NULL), RMQR_OK);
    await_binding(scene, exchange.text);
    service_stop(service);
}

static test_name relayed, sink;
static atomic_bool relaying;

static int relay(rmqr_message *message, void *context) {
    static char bulk[20000];
    if (relaying) {
        rmqr_emit(message, "", sink.text, NULL, (amqp_bytes_t){sizeof bulk, bulk});
        rmqr_emit(message, "", relayed.text, NULL, rmqr_message_body(message));
    }
    return scripted_handler(message, context);
}

/* Messages go round on a slow network, and a quorum queue confirms late, so some always wait. */
static void a_recreated_queue_is_checked_again_amid_follow_ups(void **state) {
    enum { CIRCLING = 150 };
    service_rig *service = *state;
    test_scene *scene = service_add(service, QUEUE_CLASSIC);
    scene_use_proxy(scene);
    rmqr_options_set_prefetch(scene->options, 4 * CIRCLING);
    scene->handler = relay;
    relayed = scene->queue;
    sink = unique_name("sink");
    relaying = true;
    client_declare(scene->client, sink.text, QUEUE_QUORUM, TABLE(entry_int("x-max-length", 1)));
    service_start(service);
    proxy_throttle(scene->proxy);
    for (int i = 0; i < CIRCLING; i++)
        scene_send(scene, "ok");
    WAIT_UNTIL(journal_calls(scene->journal, "ok") > CIRCLING, PATIENCE_MS);
    client_delete(scene->client, scene->queue.text);
    client_declare(scene->client, scene->queue.text, QUEUE_QUORUM,
                   TABLE(entry_int("x-delivery-limit", 7)));
    scene_await_text(scene, RMQR_EVENT_WARNING, "after 8 deliveries");
    relaying = false;
    service_stop(service);
    client_delete(scene->client, sink.text);
}

static void a_queue_that_may_not_be_read_troubles_no_other(void **state) {
    service_rig *service = *state;
    test_scene *barred = service_add(service, QUEUE_CLASSIC);
    test_scene *healthy = service_add(service, QUEUE_CLASSIC);
    const test_name user = unique_name("reader");
    const test_name all_but_one = format_name("^(?!%s$)", barred->queue.text);
    const test_name url = user_grant(user.text, ".*", ".*", ".*");
    scene_use_url(barred, url.text);
    scene_use_url(healthy, url.text);
    service_create(service);
    user_grant(user.text, ".*", ".*", all_but_one.text);
    service_run(service);
    assert_contains(journal_await_event(barred->journal, RMQR_EVENT_CONSUMER_LOST, 1).text.text,
                    "ACCESS_REFUSED");
    expect_undisturbed(service, healthy);
    assert_int_equal(service_state(service, barred), RMQR_STATE_RECONNECTING);

    user_grant(user.text, ".*", ".*", ".*");
    send_and_await(barred, 1);
    service_stop(service);
}

static void a_full_dlq_troubles_no_other_queue(void **state) {
    service_rig *service = *state;
    test_scene *full = service_add(service, QUEUE_CLASSIC);
    test_scene *healthy = service_add(service, QUEUE_CLASSIC);
    scene_declare_full(full, full->dlq.text);
    rmqr_options_set_prefetch(full->options, 2);
    rmqr_options_set_stop_timeout_ms(full->options, 1000);
    service_start(service);
    for (int i = 0; i < 3; i++)
        scene_send(full, "poison");
    journal_await_event(full->journal, RMQR_EVENT_COPY_REFUSED, 1);
    expect_undisturbed(service, healthy);
    WAIT_UNTIL(service_state(service, full) == RMQR_STATE_BLOCKED, PATIENCE_MS);

    assert_int_equal(service_finish(service), RMQR_E_TIMEOUT);
    WAIT_UNTIL(scene_depth(full) == 3, PATIENCE_MS);
    scene_expect_left(healthy, NULL);
}

static void an_open_breaker_troubles_no_other_queue(void **state) {
    service_rig *service = *state;
    test_scene *down = service_add(service, QUEUE_CLASSIC);
    test_scene *healthy = service_add(service, QUEUE_CLASSIC);
    rmqr_options_set_breaker_failures(down->options, 2);
    rmqr_options_set_breaker_probe_ms(down->options, 50);
    rmqr_options_set_breaker_failures(healthy->options, 2);
    down->outage = true;
    service_start(service);
    client_send_numbered(down->client, down->queue.text, 10);
    journal_await_event(down->journal, RMQR_EVENT_BREAKER_OPENED, 1);
    expect_undisturbed(service, healthy);
    assert_int_equal(service_state(service, down), RMQR_STATE_BREAKER_OPEN);

    down->outage = false;
    WAIT_UNTIL(scene_succeeded(down, 10) == 10, PATIENCE_MS);
    service_stop(service);
}

static void a_hung_handler_troubles_no_other_queue(void **state) {
    service_rig *service = *state;
    test_scene *hung = service_add(service, QUEUE_CLASSIC);
    test_scene *healthy = service_add(service, QUEUE_CLASSIC);
    hung->gate = 0;
    service_start(service);
    client_send_numbered(hung->client, hung->queue.text, 10);
    WAIT_UNTIL(hung->running == 1, PATIENCE_MS);
    expect_undisturbed(service, healthy);

    hung->gate = GATE_OPEN;
    WAIT_UNTIL(scene_succeeded(hung, 10) == 10, PATIENCE_MS);
    service_stop(service);
    expect_each_once(service, hung, 10);
}

static int emit_to(rmqr_message *message, void *exchange) {
    rmqr_emit(message, exchange, "key", NULL, rmqr_message_body(message));
    return 0;
}

static void a_follow_up_to_a_missing_exchange_troubles_no_other_queue(void **state) {
    service_rig *service = *state;
    test_scene *emitting = service_add(service, QUEUE_CLASSIC);
    test_scene *healthy = service_add(service, QUEUE_CLASSIC);
    static test_name exchange;
    exchange = unique_name("missing");
    rmqr_options_set_handler(emitting->options, emit_to, exchange.text);
    service_start(service);
    scene_send(emitting, "ok");
    assert_contains(journal_await_event(emitting->journal, RMQR_EVENT_COPY_REFUSED, 1).text.text,
                    exchange.text);
    expect_undisturbed(service, healthy);

    client_declare_exchange(healthy->client, exchange.text, "fanout");
    client_bind(healthy->client, healthy->queue.text, exchange.text, "");
    journal_await_call(healthy->journal, "ok", 1);
    service_stop(service);
    scene_expect_left(emitting, NULL);
}

static void expect_not_added(service_rig *service, rmqr_options *options, rmqr_status status,
                             const char *cause) {
    rmqr_error error = {RMQR_OK, "the queue was added"};
    const rmqr_engine *engine = rmqr_worker_add_queue(service->worker, options, &error);
    rmqr_options_free(options);
    assert_contains(error.text, cause);
    assert_int_equal(error.status, status);
    assert_null(engine);
}

static rmqr_options *options_for(const char *url, const test_scene *scene) {
    rmqr_options *options = numbered_options(url, scene->queue.text);
    rmqr_options_set_handler(options, journal_handle, scene->journal);
    return options;
}

static void bad_options_name_their_cause_and_leave_the_worker_usable(void **state) {
    service_rig *service = *state;
    test_scene *first = service_add(service, QUEUE_CLASSIC);
    service_create(service);
    test_scene *second = service_add(service, QUEUE_CLASSIC);

    expect_not_added(service, NULL, RMQR_E_NO_MEMORY, "memory");
    expect_not_added(service, options_for(NULL, first), RMQR_E_INVALID, "already uses");
    expect_not_added(service, numbered_options(NULL, second->queue.text), RMQR_E_INVALID,
                     "handler");
    expect_not_added(service, numbered_options(NULL, NULL), RMQR_E_INVALID, "queue");
    expect_not_added(service, options_for(broker_url_as("a", "b", "c").text, second),
                     RMQR_E_INVALID, "same URL");
    rmqr_options *options = options_for(NULL, second);
    rmqr_options_set_threads(options, 0);
    expect_not_added(service, options, RMQR_E_INVALID, "option threads");
    options = options_for(NULL, second);
    rmqr_options_set_suspect_queue(options, first->suspects.text);
    expect_not_added(service, options, RMQR_E_INVALID, first->suspects.text);
    options = options_for(NULL, second);
    rmqr_options_add_binding(options, "amq.mine", NULL, "#");
    expect_not_added(service, options, RMQR_E_ACCESS, "amq.mine");
    client_delete(second->client, second->lane.text);
    client_declare(second->client, second->lane.text, QUEUE_CLASSIC, amqp_empty_table);
    expect_not_added(service, options_for(NULL, second), RMQR_E_CONFLICT, second->lane.text);
    client_delete(second->client, second->lane.text);

    /* With no URL and no event callback, it has the first queue's. */
    options = options_for(NULL, second);
    service->engines[1] = rmqr_worker_add_queue(service->worker, options, NULL);
    rmqr_options_free(options);
    assert_non_null(service->engines[1]);
    service_run(service);
    scene_send(second, "flaky");
    assert_string_equal(journal_await_event(first->journal, RMQR_EVENT_RETRIED, 1).queue.text,
                        second->queue.text);
    journal_await_call(second->journal, "flaky", 2);
    send_and_await(first, 10);
    expect_not_added(service, numbered_options(NULL, "late"), RMQR_E_INVALID, "has run");
    assert_int_equal(rmqr_worker_pause(service->worker, "late", NULL), RMQR_E_NOT_FOUND);
    assert_int_equal(rmqr_worker_state(service->worker, "late"), RMQR_STATE_UNKNOWN);
    service_stop(service);
}

/* The other queue's round trips give a paused queue the time to misbehave. */
static void pass_time(test_scene *other) {
    const int calls = journal_calls(other->journal, "flaky");
    scene_send(other, "flaky");
    journal_await_call(other->journal, "flaky", calls + 2);
}

/* A pause finishes what was prefetched, which may be the whole backlog. So each gets a new one. */
static void pause_and_resume(service_rig *service, test_scene *scene, int consumers_in_pause) {
    enum { BACKLOG = 500, PAUSES = 3 };
    test_scene *other = service_add(service, QUEUE_CLASSIC);
    rmqr_options_set_threads(scene->options, 2);
    scene->gate = 0;
    client_send_numbered(scene->client, scene->queue.text, BACKLOG);
    service_start(service);
    for (int pause = 0; pause < PAUSES; pause++) {
        scene->gate = scene->started + 50;
        WAIT_UNTIL(scene->started > scene->gate &&
                       client_consumers(scene->client, scene->queue.text) > 0,
                   PATIENCE_MS);
        assert_int_equal(rmqr_worker_pause(service->worker, scene->queue.text, NULL), RMQR_OK);
        scene->gate = GATE_OPEN;
        WAIT_UNTIL(client_consumers(scene->client, scene->queue.text) == consumers_in_pause,
                   PATIENCE_MS);
        const test_name late = format_name("ok, sent in pause %d", pause);
        scene_send(scene, late.text);
        for (int started = -1; started != scene->started; pass_time(other))
            started = scene->started;
        assert_int_equal(journal_calls(scene->journal, late.text), 0);
        assert_int_equal(service_state(service, scene), RMQR_STATE_PAUSED);
        assert_int_equal(service_state(service, other), RMQR_STATE_CONSUMING);
        scene->gate = scene->started;
        client_send_numbered(scene->client, scene->queue.text, BACKLOG);
        assert_int_equal(rmqr_worker_resume(service->worker, scene->queue.text, NULL), RMQR_OK);
    }
    scene->gate = GATE_OPEN;
    /* Changes that come faster than the broker can answer. */
    for (int change = 1; change <= 40; change++, sleep_ms(change % 7))
        assert_int_equal((change % 2 ? rmqr_worker_pause : rmqr_worker_resume)(
                             service->worker, scene->queue.text, NULL),
                         RMQR_OK);
    WAIT_UNTIL(service_count(service, scene, RMQR_COUNT_SUCCEEDED) >=
                   (PAUSES + 1) * BACKLOG + PAUSES,
               PATIENCE_MS);
    service_stop(service);
    for (int number = 0; number < BACKLOG; number++)
        assert_int_equal(scene->successes[number], PAUSES + 1);
    service_expect_no_copies(service, scene);
}

static void a_pause_copies_and_repeats_nothing_on_a_classic_queue(void **state) {
    pause_and_resume(*state, service_add(*state, QUEUE_CLASSIC), 0);
}

static void a_pause_copies_and_repeats_nothing_on_a_quorum_queue(void **state) {
    pause_and_resume(*state, service_add(*state, QUEUE_QUORUM), 0);
}

static void a_pause_keeps_an_auto_delete_queue_and_its_backlog(void **state) {
    test_scene *scene = service_add(*state, QUEUE_CLASSIC);
    client_delete(scene->client, scene->queue.text);
    amqp_queue_declare(scene->client->connection, CLIENT_CHANNEL,
                       amqp_cstring_bytes(scene->queue.text), 0, 1, 0, 1, amqp_empty_table);
    check_reply(amqp_get_rpc_reply(scene->client->connection), "declare");
    pause_and_resume(*state, scene, 1);
}

static void a_queue_that_is_paused_before_the_run_is_not_read(void **state) {
    service_rig *service = *state;
    test_scene *paused = service_add(service, QUEUE_CLASSIC);
    test_scene *other = service_add(service, QUEUE_CLASSIC);
    scene_send(paused, "ok");
    service_create(service);
    assert_int_equal(rmqr_worker_pause(service->worker, paused->queue.text, NULL), RMQR_OK);
    service_run(service);
    pass_time(other);
    assert_int_equal(rmqr_worker_state(service->worker, NULL), RMQR_STATE_PAUSED);
    assert_int_equal(scene_depth(paused), 1);
    assert_int_equal(rmqr_worker_resume(service->worker, NULL, NULL), RMQR_OK);
    journal_await_call(paused->journal, "ok", 1);
    service_stop(service);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SERVICE_TEST(three_queues_share_two_connections_one_stop_and_one_metrics_text),
        SERVICE_TEST(every_queue_comes_back_after_a_lost_connection),
        SERVICE_TEST(a_deleted_queue_troubles_no_other_and_gets_its_bindings_back),
        SERVICE_TEST(a_queue_that_is_recreated_during_a_pause_gets_its_bindings_back),
        SERVICE_TEST(a_recreated_queue_is_checked_again_amid_follow_ups),
        SERVICE_TEST(a_queue_that_may_not_be_read_troubles_no_other),
        SERVICE_TEST(a_full_dlq_troubles_no_other_queue),
        SERVICE_TEST(an_open_breaker_troubles_no_other_queue),
        SERVICE_TEST(a_hung_handler_troubles_no_other_queue),
        SERVICE_TEST(a_follow_up_to_a_missing_exchange_troubles_no_other_queue),
        SERVICE_TEST(bad_options_name_their_cause_and_leave_the_worker_usable),
        SERVICE_TEST(a_pause_copies_and_repeats_nothing_on_a_classic_queue),
        SERVICE_TEST(a_pause_copies_and_repeats_nothing_on_a_quorum_queue),
        SERVICE_TEST(a_pause_keeps_an_auto_delete_queue_and_its_backlog),
        SERVICE_TEST(a_queue_that_is_paused_before_the_run_is_not_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
