/* What people write by hand on librabbitmq, and the best that it can do: the yardsticks. */
#include "bench/trial.h"

#include "support/fail.h"
#include "support/name.h"
#include "support/wait.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

#define CONSUMER_TAG "bench"
#define ACK_BATCH (PREFETCH / 4)

static void check(int status, const char *action) {
    if (status != AMQP_STATUS_OK)
        fail_test("cannot %s: %s", action, amqp_error_string2(status));
}

amqp_connection_state_t open_publisher(void) {
    amqp_connection_state_t connection = plain_connect(NULL);
    if (!amqp_confirm_select(connection, CLIENT_CHANNEL))
        fail_test("cannot turn confirms on");
    return connection;
}

amqp_connection_state_t consumer_begin(const trial *work) {
    amqp_connection_state_t connection = plain_connect(NULL);
    trial_begin();
    if (!amqp_basic_qos(connection, CLIENT_CHANNEL, 0, PREFETCH, false) ||
        !amqp_basic_consume(connection, CLIENT_CHANNEL, amqp_cstring_bytes(work->queue),
                            amqp_cstring_bytes(CONSUMER_TAG), false, false, false,
                            amqp_empty_table))
        fail_test("cannot consume from %s", work->queue);
    return connection;
}

/* A quorum queue's channel drops its last acks if it closes at once. A cancel waits for them. */
void consumer_end(amqp_connection_state_t connection) {
    if (!amqp_basic_cancel(connection, CLIENT_CHANNEL, amqp_cstring_bytes(CONSUMER_TAG)))
        fail_test("cannot cancel the consumer");
    check_reply(amqp_channel_close(connection, CLIENT_CHANNEL, AMQP_REPLY_SUCCESS), "close");
    plain_close(connection);
    trial_end();
}

void consumer_take(amqp_connection_state_t connection, amqp_envelope_t *envelope) {
    amqp_maybe_release_buffers(connection);
    check_reply(amqp_consume_message(connection, envelope, NULL, 0), "consume");
}

static void ack(amqp_connection_state_t connection, uint64_t tag, bool multiple) {
    check(amqp_basic_ack(connection, CLIENT_CHANNEL, tag, multiple), "ack");
}

static void publish_retry(amqp_connection_state_t connection, const trial *work, const char *lane,
                          const amqp_envelope_t *envelope) {
    failure_storage storage;
    amqp_basic_properties_t properties =
        failure_properties(&storage, work->queue, envelope->delivery_tag);
    check(amqp_basic_publish(connection, CLIENT_CHANNEL, amqp_empty_bytes, amqp_cstring_bytes(lane),
                             true, false, &properties, envelope->message.body),
          "publish");
}

static void publish_follow_up(amqp_connection_state_t connection, const trial *work,
                              const char *lane, const amqp_envelope_t *envelope) {
    (void)work;
    amqp_basic_properties_t persistent = {._flags = AMQP_BASIC_DELIVERY_MODE_FLAG,
                                          .delivery_mode = AMQP_DELIVERY_PERSISTENT};
    check(amqp_basic_publish(connection, CLIENT_CHANNEL, amqp_empty_bytes, amqp_cstring_bytes(lane),
                             true, false, &persistent, envelope->message.body),
          "publish");
}

/* One queue confirms in order, so the number covers all before it. */
uint64_t next_confirm(amqp_connection_state_t connection) {
    amqp_method_t method;
    amqp_maybe_release_buffers(connection);
    check(amqp_simple_wait_method(connection, CLIENT_CHANNEL, AMQP_BASIC_ACK_METHOD, &method),
          "read a confirm");
    return ((const amqp_basic_ack_t *)method.decoded)->delivery_tag;
}

void loop_usual(const trial *work) {
    test_name lane = format_name("%s" LANE_SUFFIX, work->queue);
    amqp_connection_state_t publisher = open_publisher();
    amqp_connection_state_t consumer = consumer_begin(work);
    for (int i = 0; i < work->count; i++) {
        amqp_envelope_t envelope;
        consumer_take(consumer, &envelope);
        if (trial_fails(work, i)) {
            publish_retry(publisher, work, lane.text, &envelope);
            next_confirm(publisher);
        }
        ack(consumer, envelope.delivery_tag, false);
        amqp_destroy_envelope(&envelope);
    }
    consumer_end(consumer);
    plain_close(publisher);
}

void loop_ack_cumulative(const trial *work) {
    amqp_connection_state_t consumer = consumer_begin(work);
    for (int i = 1; i <= work->count; i++) {
        amqp_envelope_t envelope;
        consumer_take(consumer, &envelope);
        if (i % ACK_BATCH == 0 || i == work->count)
            ack(consumer, envelope.delivery_tag, true);
        amqp_destroy_envelope(&envelope);
    }
    consumer_end(consumer);
}

static bool has_buffered(amqp_connection_state_t connection) {
    return amqp_data_in_buffer(connection) || amqp_frames_enqueued(connection);
}

/* It publishes once for every delivery, so a confirm's sequence number is the delivery's tag. */
static void pipeline(const trial *work, void (*publish)(amqp_connection_state_t, const trial *,
                                                        const char *, const amqp_envelope_t *)) {
    test_name lane = format_name("%s" LANE_SUFFIX, work->queue);
    amqp_connection_state_t publisher = open_publisher();
    amqp_connection_state_t consumer = consumer_begin(work);
    for (uint64_t confirmed = 0; confirmed < (uint64_t)work->count;) {
        struct pollfd ready[] = {{amqp_get_sockfd(consumer), POLLIN, 0},
                                 {amqp_get_sockfd(publisher), POLLIN, 0}};
        if (!has_buffered(consumer) && poll(ready, 2, PATIENCE_MS) <= 0)
            fail_test("the broker has gone quiet");
        if (ready[1].revents) {
            do
                confirmed = next_confirm(publisher);
            while (has_buffered(publisher));
            ack(consumer, confirmed, true);
        }
        if (ready[0].revents || has_buffered(consumer)) {
            amqp_envelope_t envelope;
            consumer_take(consumer, &envelope);
            publish(publisher, work, lane.text, &envelope);
            amqp_destroy_envelope(&envelope);
        }
    }
    consumer_end(consumer);
    plain_close(publisher);
}

void loop_pipelined(const trial *work) { pipeline(work, publish_retry); }
void loop_pipelined_follow_ups(const trial *work) { pipeline(work, publish_follow_up); }

static void *sleep_while_any_left(void *left) {
    while (atomic_fetch_sub((atomic_int *)left, 1) > 0)
        sleep_ms(1);
    return NULL;
}

void bare_sleepers(const trial *work) {
    atomic_int left = work->count;
    pthread_t threads[SLEEPING_THREADS];
    trial_begin();
    for (int i = 0; i < SLEEPING_THREADS; i++)
        if (pthread_create(&threads[i], NULL, sleep_while_any_left, &left) != 0)
            fail_test("cannot start a thread");
    for (int i = 0; i < SLEEPING_THREADS; i++)
        pthread_join(threads[i], NULL);
    trial_end();
}
