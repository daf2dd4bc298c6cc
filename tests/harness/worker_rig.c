#include "harness/worker_rig.h"

#include "support/broker.h"
#include "support/wait.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static bool begins(amqp_bytes_t body, const char *word) {
    return body.len >= strlen(word) && memcmp(body.bytes, word, strlen(word)) == 0;
}

static void raise_to(atomic_int *most, int value) {
    for (int seen = *most; seen < value && !atomic_compare_exchange_weak(most, &seen, value);)
        continue;
}

static void note_company(worker_rig *rig, const rmqr_message *message) {
    raise_to(&rig->most_running, rig->running);
    if (rmqr_message_header(message, "x-crash-count"))
        raise_to(&rig->most_running_at_a_strike, rig->running);
}

static int handle_number(worker_rig *rig, rmqr_message *message, long number) {
    rig->running++;
    note_company(rig, message);
    for (const int turn = rig->started++; turn >= rig->gate;)
        sleep_ms(2);
    if (rig->work_ms > 0)
        sleep_ms(rig->work_ms);
    note_company(rig, message);
    rig->running--;

    const bool flaky = rig->flaky_every > 0 && number % rig->flaky_every == 0;
    if (rig->outage || (flaky && rmqr_message_attempt(message) == 1))
        return rmqr_fail(message, EAGAIN, "the database is down");
    rig->successes[number]++;
    return 0;
}

static int handle(rmqr_message *message, void *rig) {
    const amqp_bytes_t body = rmqr_message_body(message);
    if (begins(body, "poison"))
        return rmqr_fail(message, EINVAL, "no customer");
    if (begins(body, "fail") || (begins(body, "flaky") && rmqr_message_attempt(message) == 1))
        return rmqr_fail(message, EAGAIN, "try later");
    if (begins(body, "ok") || begins(body, "flaky"))
        return 0;
    const test_name digits =
        format_name("%.*s", body.len < 16 ? (int)body.len : 16, (const char *)body.bytes);
    return handle_number(rig, message, strtol(digits.text, NULL, 10));
}

static rmqr_verdict classify(rmqr_message *message, int code, void *context) {
    (void)message;
    (void)context;
    return code == EINVAL ? RMQR_POISON : RMQR_TRANSIENT;
}

rmqr_options *rig_options(const char *url, const char *queue) {
    rmqr_options *options = rmqr_options_new(url, queue);
    rmqr_options_set_classifier(options, classify, NULL);
    rmqr_options_set_retries(options, 2);
    rmqr_options_set_delay_ms(options, RIG_DELAY_MS);
    rmqr_options_set_factor(options, 1);
    return options;
}

void rig_use_url(worker_rig *rig, const char *url) {
    rmqr_options_free(rig->options);
    rig->options = rig_options(url, rig->queue.text);
    journal_attach(rig->journal, rig->options);
}

void rig_use_proxy(worker_rig *rig) {
    rig->proxy = proxy_start(broker_node_port(1));
    assert_non_null(rig->proxy);
    rig_use_url(rig, broker_url_via(proxy_port(rig->proxy)).text);
}

worker_rig *rig_new(queue_type type) {
    worker_rig *rig = must_alloc(sizeof *rig);
    rig->type = type;
    rig->gate = GATE_OPEN;
    rig->queue = unique_name("worker");
    rig->lane = format_name("%s.retry.%d", rig->queue.text, RIG_DELAY_MS);
    rig->dlq = format_name("%s.dlq", rig->queue.text);
    rig->suspects = format_name("%s.suspect", rig->queue.text);
    rig->journal = journal_new(handle, rig);
    rig->client = client_connect(NULL);
    client_declare(rig->client, rig->queue.text, type, amqp_empty_table);
    rig_use_url(rig, broker_url());
    return rig;
}

static void delete_queue(const rmqr_queue *queue, void *client) {
    client_delete(client, queue->name);
}

void rig_free(worker_rig *rig) {
    rig->gate = GATE_OPEN;
    rig->work_ms = 0;
    proxy_free(rig->proxy);
    if (rig->consumer)
        rig_finish(rig, NULL);
    assert_int_equal(rmqr_queues_describe(rig->options, delete_queue, rig->client, NULL), RMQR_OK);
    client_close(rig->client);
    rmqr_options_free(rig->options);
    journal_free(rig->journal);
    free(rig);
}

int rig_set_up_classic(void **state) {
    *state = rig_new(QUEUE_CLASSIC);
    return 0;
}

int rig_set_up_quorum(void **state) {
    *state = rig_new(QUEUE_QUORUM);
    return 0;
}

int rig_tear_down(void **state) {
    rig_free(*state);
    return 0;
}

void rig_start(worker_rig *rig) {
    rig->consumer = consumer_start(WAY_WORKER, NULL, rig->queue.text, rig->options, rig->journal);
}

void rig_start_with(worker_rig *rig, worker_rig *other) {
    rmqr_error error;
    rmqr_worker *worker = rmqr_worker_new(rig->options, &error);
    if (!worker || !rmqr_worker_add_queue(worker, other->options, &error))
        fail_test("cannot make the worker: %s", error.text);
    rig->consumer = consumer_run_worker(worker);
}

rmqr_status rig_finish(worker_rig *rig, rmqr_error *error) {
    test_consumer *consumer = rig->consumer;
    rig->consumer = NULL;
    return consumer_finish(consumer, error);
}

void rig_stop(worker_rig *rig) {
    test_consumer *consumer = rig->consumer;
    rig->consumer = NULL;
    consumer_stop(consumer);
}

void rig_redeclare(worker_rig *rig, amqp_table_t arguments) {
    client_delete(rig->client, rig->queue.text);
    client_declare(rig->client, rig->queue.text, rig->type, arguments);
}

rmqr_state rig_state(worker_rig *rig) {
    return rmqr_worker_state(consumer_worker(rig->consumer), rig->queue.text);
}

int rig_copies(worker_rig *rig) {
    return journal_events(rig->journal, RMQR_EVENT_SUSPECTED) +
           journal_events(rig->journal, RMQR_EVENT_DEFERRED);
}

void rig_send(worker_rig *rig, const char *body) {
    client_send(rig->client, rig->queue.text, body, amqp_empty_table);
}

void rig_mark_redelivered(worker_rig *rig) {
    amqp_connection_state_t connection = plain_connect(NULL);
    const amqp_rpc_reply_t reply =
        amqp_basic_get(connection, CLIENT_CHANNEL, amqp_cstring_bytes(rig->queue.text), 0);
    check_reply(reply, "get");
    assert_int_equal(reply.reply.id, AMQP_BASIC_GET_OK_METHOD);
    const int64_t others = rig_depth(rig);
    plain_close(connection);
    WAIT_UNTIL(rig_depth(rig) == others + 1, PATIENCE_MS);
}

void rig_declare_full(worker_rig *rig, const char *queue) {
    client_declare(rig->client, queue, QUEUE_CLASSIC,
                   TABLE(entry_int("x-max-length", 0), entry_text("x-overflow", "reject-publish")));
}

int64_t rig_depth(worker_rig *rig) { return client_depth(rig->client, rig->queue.text); }

int rig_succeeded(worker_rig *rig, int count) {
    int succeeded = 0;
    for (int number = 0; number < count; number++)
        succeeded += rig->successes[number] > 0;
    return succeeded;
}

void rig_expect_each_once(worker_rig *rig, int count) {
    WAIT_UNTIL(rig_succeeded(rig, count) == count, 2 * PATIENCE_MS);
    rig_stop(rig);
    for (int number = 0; number < count; number++)
        if (rig->successes[number] != 1)
            fail_test("message %d succeeded %d times", number, (int)rig->successes[number]);
    assert_true(client_depth(rig->client, rig->lane.text) <= 0);
    assert_true(client_depth(rig->client, rig->suspects.text) <= 0);
    rig_expect_left(rig, NULL);
}

static void expect_next(worker_rig *rig, const char *body) {
    received *message = client_get(rig->client, rig->queue.text, PATIENCE_MS);
    assert_string_equal(message->body.bytes, body);
    received_free(message);
}

void rig_expect_left(worker_rig *rig, const char *body) {
    if (body)
        expect_next(rig, body);
    /* A quorum queue takes unacked messages back a moment late, but ahead of a later publish. */
    rig_send(rig, "the end");
    expect_next(rig, "the end");
    assert_int_equal(rig_depth(rig), 0);
}

void rig_expect_dead(worker_rig *rig, const char *body, const char *failure_class) {
    received *letter = client_get(rig->client, rig->dlq.text, PATIENCE_MS);
    assert_string_equal(letter->body.bytes, body);
    assert_string_equal(received_text(letter, "x-failure-class"), failure_class);
    received_free(letter);
}

rmqr_error rig_expect_no_start(worker_rig *rig, rmqr_status status, const char *cause) {
    rmqr_error error = {RMQR_OK, "the worker started"};
    rmqr_worker_free(rmqr_worker_new(rig->options, &error));
    assert_contains(error.text, cause);
    assert_int_equal(error.status, status);
    return error;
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
