#include "harness/consumer.h"

#include "support/client.h"
#include "support/fail.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

enum { HOST_PREFETCH = 64 };

struct test_consumer {
    consumer_way way;
    test_journal *journal;
    pthread_t thread;
    rmqr_error result;
    atomic_bool ended;

    rmqr_worker *worker;

    rmqr_engine *engine;
    amqp_connection_state_t connection;
    atomic_bool stopping;
    struct submission {
        rmqr_message *message;
        uint64_t tag;
    } submitted[HOST_PREFETCH];
};

static void *run_worker(void *argument) {
    test_consumer *self = argument;
    self->result.status = rmqr_worker_run(self->worker, &self->result);
    self->ended = true;
    return NULL;
}

static void check_host_call(test_consumer *self, bool succeeded, const char *action) {
    if (succeeded)
        return;
    self->result.status = RMQR_E_CONNECTION;
    (void)snprintf(self->result.text, sizeof self->result.text, "the host could not %s", action);
}

static void ack(test_consumer *self, uint64_t tag) {
    check_host_call(self, amqp_basic_ack(self->connection, CLIENT_CHANNEL, tag, 0) == 0, "ack");
}

/* A copy is counted as safe a moment before it can be acked, so a stop then waits for that. */
static bool gives_up(const test_consumer *self) {
    return self->stopping && consumer_count(self, RMQR_COUNT_COPIES_IN_FLIGHT) > 0;
}

/* Dispatches the delivery, or with a message that has been handled, settles it. */
static void wait_until_acked(test_consumer *self, const amqp_envelope_t *envelope,
                             const rmqr_message *handled, int code) {
    rmqr_message *pending = NULL;
    rmqr_error error;
    rmqr_outcome outcome = RMQR_PENDING;
    do {
        outcome = handled
                      ? rmqr_settle(self->engine, self->connection, envelope, code,
                                    rmqr_message_reason(handled), &pending, &error)
                      : rmqr_dispatch(self->engine, self->connection, envelope, &pending, &error);
    } while (outcome == RMQR_PENDING && !gives_up(self));
    rmqr_message_free(pending);
    if (outcome == RMQR_UNSETTLED)
        self->result = error;
}

static void submit(test_consumer *self, rmqr_message *message, int code, uint64_t tag) {
    struct submission *slot = self->submitted;
    while (slot->message) /* the prefetch leaves one free */
        slot++;
    *slot = (struct submission){message, tag};
    self->result.status =
        rmqr_submit(self->engine, message, code, rmqr_message_reason(message), slot, &self->result);
}

static void ack_safe_submissions(test_consumer *self) {
    void *context = NULL;
    for (rmqr_message *message = NULL; (message = rmqr_poll(self->engine, &context));) {
        struct submission *slot = context;
        ack(self, slot->tag);
        rmqr_message_free(message);
        slot->message = NULL;
    }
}

static bool has_submissions(const test_consumer *self) {
    for (int i = 0; i < HOST_PREFETCH; i++)
        if (self->submitted[i].message)
            return true;
    return false;
}

static void take_delivery(test_consumer *self, const amqp_envelope_t *envelope) {
    if (self->way == WAY_DISPATCH) {
        wait_until_acked(self, envelope, NULL, 0);
        return;
    }
    rmqr_message *message =
        rmqr_message_new(self->engine, &envelope->message.properties, envelope->message.body,
                         envelope->exchange, envelope->routing_key, &self->result);
    if (!message)
        return;
    const int code = journal_handle(message, self->journal);
    if (self->way == WAY_SUBMIT && code != 0) {
        submit(self, message, code, envelope->delivery_tag);
        return;
    }
    if (self->way == WAY_SETTLE)
        wait_until_acked(self, envelope, message, code);
    else
        ack(self, envelope->delivery_tag);
    rmqr_message_free(message);
}

static void *run_host(void *argument) {
    test_consumer *self = argument;
    while (!self->stopping && self->result.status == RMQR_OK) {
        amqp_envelope_t envelope;
        struct timeval patience = {.tv_usec = 5000};
        amqp_maybe_release_buffers(self->connection);
        const amqp_rpc_reply_t reply =
            amqp_consume_message(self->connection, &envelope, &patience, 0);
        if (reply.reply_type == AMQP_RESPONSE_NORMAL) {
            take_delivery(self, &envelope);
            amqp_destroy_envelope(&envelope);
        } else {
            check_host_call(self, reply.library_error == AMQP_STATUS_TIMEOUT, "consume");
        }
        ack_safe_submissions(self);
    }
    /* A copy is counted as safe a moment before it can be polled. */
    while (has_submissions(self) && consumer_count(self, RMQR_COUNT_COPIES_IN_FLIGHT) == 0 &&
           self->result.status == RMQR_OK)
        ack_safe_submissions(self);
    self->ended = true;
    return NULL;
}

static test_consumer *launch(test_consumer prepared, void *(*run)(void *)) {
    test_consumer *self = must_alloc(sizeof *self);
    *self = prepared;
    if (pthread_create(&self->thread, NULL, run, self) != 0)
        fail_test("cannot start a consumer's thread");
    return self;
}

test_consumer *consumer_start_worker(rmqr_options *options, test_journal *journal) {
    rmqr_error error;
    journal_attach(journal, options);
    rmqr_worker *worker = rmqr_worker_new(options, &error);
    if (!worker)
        fail_test("rmqr_worker_new: %s", error.text);
    return consumer_run_worker(worker);
}

test_consumer *consumer_run_worker(rmqr_worker *worker) {
    return launch((test_consumer){.way = WAY_WORKER, .worker = worker}, run_worker);
}

test_consumer *consumer_start(consumer_way way, const char *url, const char *queue,
                              rmqr_options *options, test_journal *journal) {
    if (way == WAY_WORKER) {
        const int earlier = journal_events(journal, RMQR_EVENT_CONSUMING);
        test_consumer *self = consumer_start_worker(options, journal);
        journal_await_event(journal, RMQR_EVENT_CONSUMING, earlier + 1);
        return self;
    }
    rmqr_error error;
    journal_attach(journal, options);
    rmqr_engine *engine = rmqr_engine_new(options, &error);
    if (!engine)
        fail_test("rmqr_engine_new: %s", error.text);
    amqp_connection_state_t connection = plain_connect(url);
    amqp_basic_qos(connection, CLIENT_CHANNEL, 0, HOST_PREFETCH, 0);
    amqp_basic_consume(connection, CLIENT_CHANNEL, amqp_cstring_bytes(queue), amqp_empty_bytes, 0,
                       0, 0, amqp_empty_table);
    check_reply(amqp_get_rpc_reply(connection), "consume");
    return launch(
        (test_consumer){.way = way, .journal = journal, .engine = engine, .connection = connection},
        run_host);
}

rmqr_worker *consumer_worker(const test_consumer *consumer) { return consumer->worker; }

bool consumer_ended(const test_consumer *consumer) { return consumer->ended; }

uint64_t consumer_count(const test_consumer *consumer, rmqr_counter counter) {
    return rmqr_engine_count(
        consumer->worker ? rmqr_worker_engine(consumer->worker) : consumer->engine, counter);
}

rmqr_status consumer_finish(test_consumer *consumer, rmqr_error *error) {
    consumer->stopping = true;
    if (consumer->worker)
        rmqr_worker_stop(consumer->worker);
    pthread_join(consumer->thread, NULL);

    const rmqr_error result = consumer->result;
    if (error)
        *error = result;
    rmqr_worker_free(consumer->worker);
    for (int i = 0; i < HOST_PREFETCH; i++)
        rmqr_message_free(consumer->submitted[i].message);
    rmqr_engine_free(consumer->engine);
    if (consumer->connection)
        plain_close(consumer->connection);
    free(consumer);
    return result.status;
}

void consumer_stop(test_consumer *consumer) {
    rmqr_error error;
    if (consumer && consumer_finish(consumer, &error) != RMQR_OK)
        fail_test("the consumer ended badly: %s", error.text);
}
