#include "harness/numbered.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

static void raise_to(atomic_int *most, int value) {
    for (int seen = *most; seen < value && !atomic_compare_exchange_weak(most, &seen, value);)
        continue;
}

static void note_company(test_scene *scene, const rmqr_message *message) {
    raise_to(&scene->most_running, scene->running);
    if (rmqr_message_header(message, "x-crash-count"))
        raise_to(&scene->most_running_at_a_strike, scene->running);
}

static int handle_number(test_scene *scene, rmqr_message *message, long number) {
    scene->running++;
    note_company(scene, message);
    for (const int turn = scene->started++; turn >= scene->gate;)
        sleep_ms(2);
    if (scene->work_ms > 0)
        sleep_ms(scene->work_ms);
    note_company(scene, message);
    scene->running--;

    const bool flaky = scene->flaky_every > 0 && number % scene->flaky_every == 0;
    if (scene->outage || (flaky && rmqr_message_attempt(message) == 1))
        return rmqr_fail(message, TRANSIENT_CODE, "the database is down");
    scene->successes[number]++;
    return 0;
}

static int handle(rmqr_message *message, void *scene) {
    const amqp_bytes_t body = rmqr_message_body(message);
    const test_name start =
        format_name("%.*s", body.len < 16 ? (int)body.len : 16, (const char *)body.bytes);
    for (const char *const *word = ARGS("ok", "poison", "flaky", "fail"); *word; word++)
        if (strncmp(start.text, *word, strlen(*word)) == 0)
            return scripted_handler(message, NULL);
    return handle_number(scene, message, strtol(start.text, NULL, 10));
}

rmqr_options *numbered_options(const char *url, const char *queue) {
    rmqr_options *options = scripted_options(url, queue);
    rmqr_options_set_retries(options, 2);
    rmqr_options_set_delay_ms(options, SCENE_DELAY_MS);
    rmqr_options_set_factor(options, 1);
    return options;
}

void scene_use_url(test_scene *scene, const char *url) {
    rmqr_options_free(scene->options);
    scene->options = numbered_options(url, scene->queue.text);
    journal_attach(scene->journal, scene->options);
}

void scene_use_proxy(test_scene *scene) {
    scene->proxy = proxy_start(broker_node_port(1));
    assert_non_null(scene->proxy);
    scene_use_url(scene, broker_url_via(proxy_port(scene->proxy)).text);
}

test_scene *scene_new_numbered(queue_type type) {
    test_scene *scene = scene_new_of_type(WAY_WORKER, type);
    scene->handler = handle;
    scene->context = scene;
    scene_use_url(scene, scene->url.text);
    return scene;
}

int numbered_setup_classic(void **state) {
    *state = scene_new_numbered(QUEUE_CLASSIC);
    return 0;
}

int numbered_setup_quorum(void **state) {
    *state = scene_new_numbered(QUEUE_QUORUM);
    return 0;
}

void scene_start_with(test_scene *scene, test_scene *other) {
    rmqr_error error;
    rmqr_worker *worker = rmqr_worker_new(scene->options, &error);
    if (!worker || !rmqr_worker_add_queue(worker, other->options, &error))
        fail_test("cannot make the worker: %s", error.text);
    scene->consumer = consumer_run_worker(worker);
}

rmqr_state scene_state(test_scene *scene) {
    return rmqr_worker_state(consumer_worker(scene->consumer), scene->queue.text);
}

int scene_copies(test_scene *scene) {
    return journal_events(scene->journal, RMQR_EVENT_SUSPECTED) +
           journal_events(scene->journal, RMQR_EVENT_DEFERRED);
}

/* After a slow run or two, the prefetch stays small until a handler returns a second later. */
void scene_await_deep_prefetch(test_scene *scene, int sent) {
    enum { DEEP = 40, AT_A_TIME = 200, REVIEW_MS = 1100 };
    while (scene->gate + AT_A_TIME + DEEP <= sent) {
        scene->gate += AT_A_TIME;
        WAIT_UNTIL(scene->started > scene->gate, PATIENCE_MS);
        for (const int64_t until_ms = now_ms() + REVIEW_MS; now_ms() < until_ms; sleep_ms(10))
            if (sent - scene->gate - scene_depth(scene) >= DEEP)
                return;
    }
    fail_test("the prefetch is still below %d after %d messages", DEEP, (int)scene->gate);
}

void scene_mark_redelivered(test_scene *scene) {
    amqp_connection_state_t connection = plain_connect(NULL);
    const amqp_rpc_reply_t reply =
        amqp_basic_get(connection, CLIENT_CHANNEL, amqp_cstring_bytes(scene->queue.text), 0);
    check_reply(reply, "get");
    assert_int_equal(reply.reply.id, AMQP_BASIC_GET_OK_METHOD);
    const int64_t others = scene_depth(scene);
    plain_close(connection);
    WAIT_UNTIL(scene_depth(scene) == others + 1, PATIENCE_MS);
}

void scene_declare_full(test_scene *scene, const char *queue) {
    client_declare(scene->client, queue, QUEUE_CLASSIC,
                   TABLE(entry_int("x-max-length", 0), entry_text("x-overflow", "reject-publish")));
}

int scene_succeeded(test_scene *scene, int count) {
    int succeeded = 0;
    for (int number = 0; number < count; number++)
        succeeded += scene->successes[number] > 0;
    return succeeded;
}

void scene_expect_each_once(test_scene *scene, int count) {
    WAIT_UNTIL(scene_succeeded(scene, count) == count, 2 * PATIENCE_MS);
    scene_stop_now(scene);
    for (int number = 0; number < count; number++)
        if (scene->successes[number] != 1)
            fail_test("message %d succeeded %d times", number, (int)scene->successes[number]);
    assert_true(client_depth(scene->client, scene->lane.text) <= 0);
    assert_true(client_depth(scene->client, scene->suspects.text) <= 0);
    scene_expect_left(scene, NULL);
}

static void expect_next(test_scene *scene, const char *body) {
    received *message = client_get(scene->client, scene->queue.text, PATIENCE_MS);
    assert_string_equal(message->body.bytes, body);
    received_free(message);
}

void scene_expect_left(test_scene *scene, const char *body) {
    if (body)
        expect_next(scene, body);
    /* A quorum queue takes unacked messages back a moment late, but ahead of a later publish. */
    scene_send(scene, "the end");
    expect_next(scene, "the end");
    assert_int_equal(scene_depth(scene), 0);
}

void scene_expect_dead(test_scene *scene, const char *body, const char *failure_class) {
    received *letter = client_get(scene->client, scene->dlq.text, PATIENCE_MS);
    assert_string_equal(letter->body.bytes, body);
    assert_string_equal(received_text(letter, "x-failure-class"), failure_class);
    received_free(letter);
}

char *large_poison(size_t size) {
    char *body = must_alloc(size + 1);
    memset(body, 'x', size);
    memcpy(body, "poison", sizeof "poison" - 1);
    return body;
}

void expect_no_spinning(void) {
    const clock_t before = clock();
    sleep_ms(500);
    assert_in_range((clock() - before) / (CLOCKS_PER_SEC / 1000), 0, 100);
}
