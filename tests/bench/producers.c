/* Publishing to an empty queue: rmqr_publisher, and its yardstick on librabbitmq. */
#include "bench/trial.h"

#include "support/broker.h"
#include "support/fail.h"

#include <pthread.h>
#include <rmqretry.h>
#include <stdatomic.h>
#include <stdio.h>

/* As many unconfirmed messages as a publisher allows. */
enum { WINDOW = 2048, WAITING_THREADS = 16 };

static char body_bytes[BODY_SIZE];
static const amqp_bytes_t body = {BODY_SIZE, body_bytes};

/* Its messages are like a publisher's: persistent, mandatory, and with an id of 32 characters. */
void produce_pipelined(const trial *work) {
    amqp_connection_state_t connection = open_publisher();
    trial_begin();
    uint64_t confirmed = 0;
    for (uint64_t sent = 0; confirmed < (uint64_t)work->count;) {
        if (sent == (uint64_t)work->count || sent - confirmed >= WINDOW) {
            confirmed = next_confirm(connection);
            continue;
        }
        char id[33];
        snprintf(id, sizeof id, "%032x", (unsigned)sent++);
        const amqp_basic_properties_t properties = {._flags = AMQP_BASIC_DELIVERY_MODE_FLAG |
                                                              AMQP_BASIC_MESSAGE_ID_FLAG,
                                                    .delivery_mode = AMQP_DELIVERY_PERSISTENT,
                                                    .message_id = amqp_cstring_bytes(id)};
        if (amqp_basic_publish(connection, CLIENT_CHANNEL, amqp_empty_bytes,
                               amqp_cstring_bytes(work->queue), true, false, &properties, body))
            fail_test("cannot publish");
    }
    trial_end();
    plain_close(connection);
}

static rmqr_publisher *publisher;

static void check_result(const rmqr_error *result, void *context) {
    (void)context;
    if (result->status)
        fail_test("%s", result->text);
}

static void begin(void) {
    rmqr_options *options = rmqr_options_new(broker_url(), NULL);
    rmqr_error error;
    publisher = rmqr_publisher_new(options, &error);
    rmqr_options_free(options);
    if (!publisher)
        fail_test("%s", error.text);
    trial_begin();
}

static void end(void) {
    rmqr_publisher_flush(publisher, -1);
    trial_end();
    rmqr_publisher_close(publisher, 0);
}

void produce_async(const trial *work) {
    begin();
    rmqr_error error;
    for (int i = 0; i < work->count; i++)
        if (rmqr_publish_async(publisher, "", work->queue, NULL, body, 0, check_result, NULL,
                               &error))
            fail_test("%s", error.text);
    end();
}

static atomic_int taken;

static void *publish_and_wait(void *argument) {
    const trial *work = argument;
    rmqr_error error;
    while (taken++ < work->count)
        if (rmqr_publish(publisher, "", work->queue, NULL, body, 0, &error))
            fail_test("%s", error.text);
    return NULL;
}

void produce_waiting(const trial *work) {
    begin();
    publish_and_wait((void *)work);
    end();
}

void produce_waiting_on_threads(const trial *work) {
    pthread_t threads[WAITING_THREADS];
    begin();
    for (int i = 0; i < WAITING_THREADS; i++)
        if (pthread_create(&threads[i], NULL, publish_and_wait, (void *)work) != 0)
            fail_test("cannot start a thread");
    for (int i = 0; i < WAITING_THREADS; i++)
        pthread_join(threads[i], NULL);
    end();
}
