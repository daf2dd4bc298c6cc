#include "harness/scene.h"

#include "config/config.h"

#include <stdlib.h>
#include <string.h>

static bool begins(const rmqr_message *message, const char *word) {
    amqp_bytes_t body = rmqr_message_body(message);
    return body.len >= strlen(word) && memcmp(body.bytes, word, strlen(word)) == 0;
}

int scripted_handler(rmqr_message *message, void *context) {
    (void)context;
    int attempt = rmqr_message_attempt(message);
    bool recovers = begins(message, "flaky") || begins(message, "after ");
    if (begins(message, "ok") || (recovers && attempt > 1))
        return 0;
    if (begins(message, "poison"))
        return rmqr_fail(message, POISON_CODE, "no customer");
    return rmqr_fail(message, TRANSIENT_CODE, "attempt %d failed", attempt);
}

static rmqr_verdict classify(rmqr_message *message, int code, void *context) {
    (void)context;
    if (begins(message, "after ")) {
        amqp_bytes_t body = rmqr_message_body(message);
        test_name text = format_name("%.*s", (int)body.len, (const char *)body.bytes);
        rmqr_retry_after_ms(message, strtoll(text.text + strlen("after "), NULL, 10));
    }
    return code == POISON_CODE ? RMQR_POISON : RMQR_TRANSIENT;
}

static int call_handler(rmqr_message *message, void *context) {
    test_scene *scene = context;
    return scene->handler(message, scene->context);
}

rmqr_options *scripted_options(const char *url, const char *queue) {
    rmqr_options *options = rmqr_options_new(url, queue);
    rmqr_options_set_classifier(options, classify, NULL);
    return options;
}

void scene_reset_options(test_scene *scene, const char *url) {
    rmqr_options_free(scene->options);
    scene->options = scripted_options(url ? url : scene->url.text, scene->queue.text);
}

test_scene *scene_open(consumer_way way, const char *url, test_name queue) {
    test_scene *scene = must_alloc(sizeof *scene);
    scene->way = way;
    scene->url = format_name("%s", url);
    scene->queue = queue;
    scene->dlq = format_name("%s.dlq", queue.text);
    scene->suspects = format_name("%s.suspect", queue.text);
    scene->lane = scene_lane(scene, SCENE_DELAY_MS);
    scene->client = client_connect(url);
    scene->handler = scripted_handler;
    scene->journal = journal_new(call_handler, scene);
    scene->gate = GATE_OPEN;
    scene_reset_options(scene, NULL);
    return scene;
}

test_scene *scene_new_of_type(consumer_way way, queue_type type) {
    test_scene *scene = scene_open(way, broker_url(), unique_name("orders"));
    scene->type = type;
    client_declare(scene->client, scene->queue.text, type, amqp_empty_table);
    return scene;
}

test_scene *scene_new(consumer_way way) { return scene_new_of_type(way, QUEUE_CLASSIC); }

void scene_free(test_scene *scene) {
    scene->gate = GATE_OPEN;
    scene->work_ms = 0;
    proxy_free(scene->proxy);
    if (scene->consumer)
        scene_end(scene, NULL);
    /* Idle quorum queues would slow the broker down for the tests that follow. */
    rmqr_config *config = must_alloc(sizeof *config);
    if (rmqr_config_init(config, scene->options, scene->way == WAY_WORKER, NULL) == RMQR_OK) {
        for (size_t i = 0; i < config->name_count; i++)
            client_delete(scene->client, config->queues[i]);
        if (*config->sentinel)
            client_delete(scene->client, config->sentinel);
    }
    free(config);
    client_close(scene->client);
    if (*scene->vhost.text)
        scene->delete_vhost(scene->vhost.text);
    rmqr_options_free(scene->options);
    journal_free(scene->journal);
    free(scene);
}

int scene_setup(void **state) {
    *state = scene_new(*(consumer_way *)*state);
    return 0;
}

int scene_teardown(void **state) {
    scene_free(*state);
    return 0;
}

void scene_fixed_delay(test_scene *scene, int retries, int64_t delay_ms) {
    rmqr_options_set_retries(scene->options, retries);
    rmqr_options_set_delay_ms(scene->options, delay_ms);
    rmqr_options_set_factor(scene->options, 1);
}

test_name scene_lane(const test_scene *scene, int64_t ttl_ms) {
    return format_name("%s.retry.%lld", scene->queue.text, (long long)ttl_ms);
}

void scene_redeclare(test_scene *scene, amqp_table_t arguments) {
    client_delete(scene->client, scene->queue.text);
    client_declare(scene->client, scene->queue.text, scene->type, arguments);
}

void scene_start(test_scene *scene) {
    scene->consumer = consumer_start(scene->way, scene->url.text, scene->queue.text, scene->options,
                                     scene->journal);
}

void scene_send(test_scene *scene, const char *body) {
    client_send(scene->client, scene->queue.text, body, amqp_empty_table);
}

uint64_t scene_count(const test_scene *scene, rmqr_counter counter) {
    return consumer_count(scene->consumer, counter);
}

int64_t scene_depth(test_scene *scene) { return client_depth(scene->client, scene->queue.text); }

test_name scene_await_text(test_scene *scene, rmqr_event_type type, const char *words) {
    for (int nth = 1;; nth++) {
        test_name text = journal_await_event(scene->journal, type, nth).text;
        if (strstr(text.text, words))
            return text;
    }
}

received *scene_dead_letter(test_scene *scene, const char *failure_class, int retry_count) {
    received *letter = client_get(scene->client, scene->dlq.text, PATIENCE_MS);
    assert_string_equal(received_text(letter, "x-failure-class"), failure_class);
    assert_int_equal(table_int(letter->headers, "x-retry-count"), retry_count);
    assert_string_equal(received_text(letter, "x-original-queue"), scene->queue.text);
    return letter;
}

void scene_fill_dlq(test_scene *scene) {
    client_declare(scene->client, scene->dlq.text, QUEUE_CLASSIC,
                   TABLE(entry_int("x-max-length", 1), entry_text("x-overflow", "reject-publish")));
    client_send(scene->client, scene->dlq.text, "older letter", amqp_empty_table);
}

void scene_mend_dlq(test_scene *scene) {
    received *older = client_get(scene->client, scene->dlq.text, PATIENCE_MS);
    assert_true(bytes_are(older->body, "older letter"));
    received_free(older);
}

int64_t scene_gap_ms(test_scene *scene, const char *body, int nth) {
    return journal_await_call(scene->journal, body, nth).at_ms -
           journal_await_call(scene->journal, body, nth - 1).at_ms;
}

rmqr_status scene_end(test_scene *scene, rmqr_error *error) {
    test_consumer *consumer = scene->consumer;
    scene->consumer = NULL;
    return consumer_finish(consumer, error);
}

void scene_stop_now(test_scene *scene) {
    test_consumer *consumer = scene->consumer;
    scene->consumer = NULL;
    consumer_stop(consumer);
}

void scene_stop(test_scene *scene) {
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_COPIES_IN_FLIGHT) == 0, PATIENCE_MS);
    scene_stop_now(scene);
}

void scene_finish(test_scene *scene) {
    scene_stop(scene);
    WAIT_UNTIL(client_consumers(scene->client, scene->queue.text) == 0, PATIENCE_MS);
    assert_int_equal(scene_depth(scene), 0);
    assert_null(client_try_get(scene->client, scene->dlq.text));
}

rmqr_error scene_refused(test_scene *scene, rmqr_status status, const char *const words[]) {
    rmqr_error error = {RMQR_OK, ""};
    journal_attach(scene->journal, scene->options);
    if (scene->way == WAY_WORKER)
        assert_null(rmqr_worker_new(scene->options, &error));
    else
        assert_null(rmqr_engine_new(scene->options, &error));
    if (error.status != status)
        fail_test("the status is %d, not %d: %s", error.status, status, error.text);
    for (; *words; words++)
        assert_contains(error.text, *words);
    return error;
}
