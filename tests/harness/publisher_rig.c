#include "harness/publisher_rig.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

typedef struct {
    atomic_int calls, status;
} ending;

static ending endings[MOST_PUBLISHED];
static atomic_int results;
static pthread_mutex_t failure_lock = PTHREAD_MUTEX_INITIALIZER;
static rmqr_error last_failure;

void publisher_use_url(publisher_rig *rig, const char *url) {
    rmqr_options_free(rig->options);
    rig->options = rmqr_options_new(url, NULL);
    /* On a busy machine, a shorter one could end a connection or a trial, and repeat messages. */
    rmqr_options_set_network_timeout_ms(rig->options, (int64_t)4 * PATIENCE_MS);
    journal_attach(rig->journal, rig->options);
}

void publisher_use_proxy(publisher_rig *rig) {
    rig->proxy = proxy_start(broker_node_port(1));
    assert_non_null(rig->proxy);
    publisher_use_url(rig, broker_url_via(proxy_port(rig->proxy)).text);
}

void publisher_start(publisher_rig *rig) {
    rmqr_error error;
    rig->publisher = rmqr_publisher_new(rig->options, &error);
    if (!rig->publisher)
        fail_test("%s", error.text);
}

size_t publisher_close(publisher_rig *rig, int64_t timeout_ms) {
    const size_t left = rmqr_publisher_close(rig->publisher, timeout_ms);
    rig->publisher = NULL;
    return left;
}

void publisher_record(const rmqr_error *result, void *context) {
    ending *end = context;
    if (result->status) {
        pthread_mutex_lock(&failure_lock);
        last_failure = *result;
        pthread_mutex_unlock(&failure_lock);
    }
    end->status = (int)result->status;
    end->calls++;
    results++;
}

void *publisher_mark(int number) { return &endings[number]; }

int publisher_results(void) { return results; }

rmqr_error publisher_last_failure(void) {
    pthread_mutex_lock(&failure_lock);
    const rmqr_error failure = last_failure;
    pthread_mutex_unlock(&failure_lock);
    return failure;
}

rmqr_status publisher_try(publisher_rig *rig, int number, unsigned flags) {
    const test_name body = format_name("%d", number);
    return rmqr_publish_async(rig->publisher, "", rig->queue.text, NULL,
                              amqp_cstring_bytes(body.text), flags, publisher_record,
                              publisher_mark(number), NULL);
}

void publisher_send(publisher_rig *rig, int first, int count) {
    for (int number = first; number < first + count; number++)
        assert_int_equal(publisher_try(rig, number, 0), RMQR_OK);
}

void publisher_expect(int first, int count, rmqr_status status) {
    for (int number = first; number < first + count; number++)
        if (endings[number].calls != 1 || endings[number].status != (int)status)
            fail_test("message %d ended %d times, with status %d and not %d; the last failure: %s",
                      number, endings[number].calls, endings[number].status, status,
                      publisher_last_failure().text);
}

typedef struct {
    char text[40];
} message_id;

static int compare_ids(const void *a, const void *b) { return strcmp(a, b); }

/* Returns the message's number. */
static int take_next(amqp_connection_state_t connection, message_id *id) {
    amqp_envelope_t envelope;
    amqp_maybe_release_buffers(connection);
    check_reply(
        amqp_consume_message(connection, &envelope, &(struct timeval){PATIENCE_MS / 1000, 0}, 0),
        "take a published message");
    const amqp_bytes_t body = envelope.message.body;
    const amqp_basic_properties_t *properties = &envelope.message.properties;
    assert_true(properties->_flags & AMQP_BASIC_MESSAGE_ID_FLAG);
    assert_in_range(properties->message_id.len, 1, sizeof id->text - 1);
    memcpy(id->text, properties->message_id.bytes, properties->message_id.len);
    const long number =
        strtol(format_name("%.*s", (int)body.len, (char *)body.bytes).text, NULL, 10);
    amqp_destroy_envelope(&envelope);
    return (int)number;
}

int publisher_drain(publisher_rig *rig, int count) {
    const int depth = (int)client_depth(rig->client, rig->queue.text);
    message_id *ids = must_alloc((size_t)count * sizeof *ids);
    amqp_connection_state_t connection = plain_connect(NULL);
    assert_non_null(amqp_basic_consume(connection, CLIENT_CHANNEL,
                                       amqp_cstring_bytes(rig->queue.text), amqp_empty_bytes, false,
                                       true, false, amqp_empty_table));
    int next = 0;
    for (int i = 0; i < depth; i++) {
        message_id id = {""};
        const int number = take_next(connection, &id);
        assert_in_range(number, 0, next < count ? next : count - 1);
        if (number == next)
            ids[next++] = id;
        assert_string_equal(id.text, ids[number].text);
    }
    plain_close(connection);
    assert_int_equal(next, count);
    qsort(ids, (size_t)count, sizeof *ids, compare_ids);
    for (int i = 1; i < count; i++)
        assert_string_not_equal(ids[i - 1].text, ids[i].text);
    free(ids);
    return depth - count;
}

int publisher_setup(void **state) {
    const queue_type type = *(queue_type *)*state;
    publisher_rig *rig = must_alloc(sizeof *rig);
    *rig = (publisher_rig){.queue = unique_name("published"),
                           .client = client_connect(NULL),
                           .journal = journal_new(NULL, NULL)};
    client_declare(rig->client, rig->queue.text, type, amqp_empty_table);
    publisher_use_url(rig, broker_url());
    memset(endings, 0, sizeof endings);
    results = 0;
    *state = rig;
    return 0;
}

int publisher_teardown(void **state) {
    publisher_rig *rig = *state;
    publisher_close(rig, 0);
    client_delete(rig->client, rig->queue.text);
    client_close(rig->client);
    proxy_free(rig->proxy);
    rmqr_options_free(rig->options);
    journal_free(rig->journal);
    free(rig);
    return 0;
}
