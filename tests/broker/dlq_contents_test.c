/* What letters say, whoever made them, and what their replays and imports carry. */
#include "harness/dlq_rig.h"
#include "harness/fields.h"
#include "harness/users.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static rmqr_status replay(dlq_rig *rig) { return rmqr_scan_replay(rig->scan, &rig->error); }

static void await_depth(dlq_rig *rig, int64_t depth) {
    WAIT_UNTIL(client_depth(rig->client, rig->dlq) == depth, PATIENCE_MS);
}

static void a_replay_has_a_fresh_budget_and_the_producers_route(void **state) {
    dlq_rig *rig = *state;
    test_name topic = unique_name("topic");
    client_declare_exchange(rig->client, topic.text, "topic");
    client_bind(rig->client, rig->queue, topic.text, "order.#");
    scene_start(rig->scene);
    client_publish(rig->client, topic.text, "order.eu.created", NULL, amqp_cstring_bytes("7"));
    await_depth(rig, 1);
    dlq_check(rig, replay(rig), 1, 0, 0);
    dlq_report first = rig->reports[0];
    assert_string_equal(first.failure_class.text, "exhausted");
    assert_string_equal(first.reason.text, "attempt 3 failed");
    assert_string_equal(first.exchange.text, topic.text);
    assert_int_equal(first.code, TRANSIENT_CODE);
    assert_int_equal(first.retry_count, 2);
    assert_in_range(first.failed_at_ms / 1000, time(NULL) - 300, time(NULL) + 1);

    for (int call = 0; call < 6; call++) {
        journal_call seen = journal_await_call(rig->scene->journal, "7", call + 1);
        assert_string_equal(seen.exchange.text, topic.text);
        assert_string_equal(seen.routing_key.text, "order.eu.created");
        assert_int_equal(seen.attempt, call % 3 + 1);
        assert_int_equal(seen.replayed, call >= 3);
    }
    await_depth(rig, 1);
    dlq_check_order(rig, 7, 1, 1);
    assert_string_equal(rig->reports[0].id.text, first.id.text);
    assert_int_equal(rig->reports[0].replay_count, 1);
}

static void check_replayed_whole(dlq_rig *rig, const amqp_basic_properties_t *sent,
                                 amqp_bytes_t body) {
    received *got = client_get(rig->client, rig->queue, PATIENCE_MS);
    assert_int_equal(got->body.len, body.len);
    assert_true(memcmp(got->body.bytes, body.bytes, body.len) == 0);
    assert_has_entries(got->headers, sent->headers);
    assert_has_entries(got->headers, TABLE(entry_bool("x-replayed-from-dlq", true),
                                           entry_int("x-replay-count", 1),
                                           entry_text("x-original-queue", rig->queue),
                                           entry_text("x-original-user-id", "guest"),
                                           entry_text("x-original-expiration", "600000")));
    assert_null(table_find(got->headers, "x-failure-class"));
    assert_null(table_find(got->headers, "x-retry-count"));
    assert_null(table_find(got->headers, "x-death"));
    amqp_basic_properties_t expected = *sent;
    expected._flags &= ~(amqp_flags_t)(AMQP_BASIC_USER_ID_FLAG | AMQP_BASIC_EXPIRATION_FLAG);
    assert_int_equal(got->properties._flags, expected._flags);
    char frames[2][512];
    expected.headers = got->properties.headers = amqp_empty_table;
    int size = amqp_encode_properties(AMQP_BASIC_CLASS, &expected, (amqp_bytes_t){512, frames[0]});
    assert_int_equal(
        amqp_encode_properties(AMQP_BASIC_CLASS, &got->properties, (amqp_bytes_t){512, frames[1]}),
        size);
    assert_memory_equal(frames[0], frames[1], (size_t)size);
    received_free(got);
}

static void every_byte_and_type_survives_as_another_user(void **state) {
    dlq_rig *rig = *state;
    static test_name url;
    if (!*url.text)
        url = user_grant_write(unique_name("operator").text, ".*");
    scene_reset_options(rig->scene, url.text);
    scene_fixed_delay(rig->scene, 1, 10);
    amqp_basic_properties_t properties = {
        ._flags = 0xfff8,
        .content_type = amqp_cstring_bytes("application/x-order"),
        .content_encoding = amqp_cstring_bytes("gzip"),
        .headers = TABLE(
            entry_bool("bool", true), entry_value("i8", FIELD(I8, i8, -8)),
            entry_value("u8", FIELD(U8, u8, 200)), entry_value("i16", FIELD(I16, i16, -16)),
            entry_value("u16", FIELD(U16, u16, 60000)), entry_int("i32", -32),
            entry_value("u32", FIELD(U32, u32, UINT32_MAX)),
            entry_value("i64", FIELD(I64, i64, INT64_MIN)),
            entry_value("f32", FIELD(F32, f32, 1.5F)), entry_value("f64", FIELD(F64, f64, 0.1)),
            entry_value("decimal", FIELD(DECIMAL, decimal, {2, 1999})), entry_text("text", "é"),
            entry_value("bytes", FIELD(BYTES, bytes, {3, "\0\xff\x1b"})),
            entry_value("time", FIELD(TIMESTAMP, u64, 1700000000)),
            entry_value("void", FIELD(VOID, u64, 0)),
            entry_value("array", FIELD(ARRAY, array, {1, &FIELD(I32, i32, 1)})),
            entry_value("table", FIELD(TABLE, table, TABLE(entry_int("inner", 2))))),
        .delivery_mode = AMQP_DELIVERY_PERSISTENT,
        .priority = 4,
        .correlation_id = amqp_cstring_bytes("correlation"),
        .reply_to = amqp_cstring_bytes("reply"),
        .expiration = amqp_cstring_bytes("600000"),
        .message_id = amqp_cstring_bytes("id"),
        .timestamp = 1700000000,
        .type = amqp_cstring_bytes("type"),
        .user_id = amqp_cstring_bytes("guest"),
        .app_id = amqp_cstring_bytes("app")};
    const size_t sizes[] = {0, 256, 10 << 20};
    unsigned char *bytes = must_alloc(sizes[2]);
    for (size_t i = 0; i < sizes[2]; i++)
        bytes[i] = (unsigned char)(i + i / 256);
    scene_start(rig->scene);
    for (int i = 0; i < 3; i++) {
        client_publish(rig->client, "", rig->queue, &properties, (amqp_bytes_t){sizes[i], bytes});
        await_depth(rig, i + 1);
    }
    consumer_stop(rig->scene->consumer);
    rig->scene->consumer = NULL;
    dlq_scan(rig);
    dlq_check(rig, replay(rig), 3, 0, 0);
    for (int i = 0; i < 3; i++)
        check_replayed_whole(rig, &properties, (amqp_bytes_t){sizes[i], bytes});

    rmqr_import *import = rmqr_import_new(rig->scene->options, NULL, NULL, NULL);
    assert_non_null(import);
    for (int i = 0; i < 3; i++)
        assert_int_equal(rmqr_import_send(import, rig->queue, &properties,
                                          (amqp_bytes_t){sizes[i], bytes}, 0, NULL),
                         RMQR_OK);
    assert_int_equal(rmqr_import_finish(import, NULL), RMQR_OK);
    rmqr_import_free(import);
    for (int i = 0; i < 3; i++)
        check_replayed_whole(rig, &properties, (amqp_bytes_t){sizes[i], bytes});
    free(bytes);
}

/* Makes the broker dead-letter one message, from a queue with that argument. */
static void kill_by_broker(dlq_rig *rig, const char *queue, amqp_table_entry_t argument,
                           bool refuse, bool requeue) {
    int64_t depth = client_depth(rig->client, rig->dlq);
    client_declare(rig->client, queue, requeue ? QUEUE_QUORUM : QUEUE_CLASSIC,
                   TABLE(entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", rig->dlq), argument));
    client_bind(rig->client, queue, "amq.direct", format_name("key.%s", queue).text);
    client_publish(rig->client, "amq.direct", format_name("key.%s", queue).text, NULL,
                   amqp_cstring_bytes("1"));
    amqp_connection_state_t consumer = plain_connect(NULL);
    if (refuse) {
        amqp_message_t message;
        check_reply(amqp_basic_get(consumer, CLIENT_CHANNEL, amqp_cstring_bytes(queue), false),
                    "get");
        check_reply(amqp_read_message(consumer, CLIENT_CHANNEL, &message, 0), "read");
        amqp_destroy_message(&message);
        amqp_basic_reject(consumer, CLIENT_CHANNEL, 1, requeue);
    }
    await_depth(rig, depth + 1);
    plain_close(consumer);
}

static void the_brokers_own_letters_are_read_and_replayed(void **state) {
    dlq_rig *rig = *state;
    const char *classes[] = {"rejected", "expired", "maxlen", "delivery_limit"};
    amqp_table_entry_t arguments[] = {entry_int("x-max-length", 9), entry_int("x-message-ttl", 1),
                                      entry_int("x-max-length", 0),
                                      entry_int("x-delivery-limit", 0)};
    test_name queues[4];
    for (int i = 0; i < 4; i++) {
        queues[i] = unique_name(classes[i]);
        kill_by_broker(rig, queues[i].text, arguments[i], i == 0 || i == 3, i == 3);
    }
    dlq_check_order(rig, 1, 0, 4);
    test_name ids[4];
    for (int i = 0; i < 4; i++) {
        const dlq_report *report = &rig->reports[i];
        assert_string_equal(report->failure_class.text, classes[i]);
        assert_string_equal(report->queue.text, queues[i].text);
        assert_string_equal(report->exchange.text, "amq.direct");
        assert_string_equal(report->routing_key.text, format_name("key.%s", queues[i].text).text);
        assert_true(*report->reason.text && report->failed_at_ms > 0);
        ids[i] = report->id;
    }
    dlq_scan(rig);
    rmqr_scan_match_id(rig->scan, ids[0].text);
    rmqr_scan_match_id(rig->scan, ids[3].text);
    dlq_check(rig, replay(rig), 2, 0, 0);
    for (int i = 0; i < 4; i += 3) {
        received *got = client_get(rig->client, queues[i].text, PATIENCE_MS);
        assert_null(table_find(got->headers, "x-death"));
        assert_string_equal(received_text(got, "x-failure-id"), ids[i].text);
        assert_string_equal(received_text(got, "x-original-exchange"), "amq.direct");
        received_free(got);
    }
    for (int i = 0; i < 4; i++)
        client_delete(rig->client, queues[i].text);
}

static void a_letter_is_never_replayed_without_a_header(void **state) {
    dlq_rig *rig = *state;
    char *text = filler(CLIENT_FRAME_MAX - 40);
    client_send(rig->client, rig->dlq, "0", TABLE(entry_text("big", text)));
    /* A canary's mark cannot be left out, and there is no room for it. */
    rmqr_scan_set_canary(dlq_scan(rig), 1, 1);
    dlq_check(rig, rmqr_scan_replay(rig->scan, &rig->error), 0, 0, 1);
    assert_non_null(strstr(rig->reports[0].why.text, "too large"));
    dlq_check(rig, rmqr_scan_replay(dlq_scan(rig), &rig->error), 1, 0, 0);
    received *replayed = client_get(rig->client, rig->queue, PATIENCE_MS);
    assert_string_equal(received_text(replayed, "big"), text);
    received_free(replayed);
    free(text);
}

static void *replay_on_this_thread(void *context) {
    dlq_rig *rig = context;
    rig->error.status = replay(rig);
    return NULL;
}

static void deep_headers_do_not_need_the_callers_stack(void **state) {
    dlq_rig *rig = *state;
    enum { DEPTH = 5000, SMALL_STACK = 256 << 10 };
    amqp_field_value_t *levels = must_alloc((DEPTH + 1) * sizeof *levels);
    for (int i = 0; i < DEPTH; i++)
        levels[i] = FIELD(ARRAY, array, {1, &levels[i + 1]});
    levels[DEPTH] = FIELD(I32, i32, 42);
    client_send(rig->client, rig->dlq, "0",
                TABLE(entry_text("x-original-queue", rig->queue), entry_value("deep", levels[0])));
    free(levels);
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    assert_int_equal(pthread_attr_setstacksize(&attributes, SMALL_STACK), 0);
    assert_int_equal(pthread_create(&thread, &attributes, replay_on_this_thread, rig), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    dlq_check(rig, rig->error.status, 1, 0, 0);
    assert_int_equal(client_depth(rig->client, rig->queue), 1);
}

static void note_fate(uint64_t mark, const char *why, void *context) {
    ((int *)context)[mark] += why ? 100 : 1;
}

static void an_import_checks_first_and_tells_each_fate(void **state) {
    dlq_rig *rig = *state;
    enum { COUNT = 3000, ROOM = 2500 };
    dlq_remake(rig, QUEUE_CLASSIC,
               TABLE(entry_int("x-max-length", ROOM), entry_text("x-overflow", "reject-publish")));
    int fates[COUNT] = {0};
    rmqr_import *import = rmqr_import_new(rig->scene->options, note_fate, fates, NULL);
    assert_non_null(import);
    test_name missing = unique_name("missing");
    dlq_check_refused(rig, rmqr_import_check(import, missing.text, NULL, &rig->error),
                      RMQR_E_NOT_FOUND, missing.text);
    dlq_check_refused(rig, rmqr_import_check(import, "", NULL, &rig->error), RMQR_E_INVALID, "255");
    amqp_basic_properties_t odd = {._flags = AMQP_BASIC_HEADERS_FLAG,
                                   .headers = TABLE(entry_value("n", FIELD(F64, f64, NAN)))};
    dlq_check_refused(rig,
                      rmqr_import_send(import, rig->dlq, &odd, amqp_empty_bytes, 0, &rig->error),
                      RMQR_E_INVALID, "not finite");
    assert_int_equal(rmqr_import_check(import, rig->dlq, NULL, NULL), RMQR_OK);
    assert_int_equal(client_depth(rig->client, rig->dlq), 0);

    for (int i = 0; i < COUNT; i++)
        assert_int_equal(rmqr_import_send(import, rig->dlq, NULL,
                                          amqp_cstring_bytes(format_name("%d", i).text),
                                          (uint64_t)i, NULL),
                         RMQR_OK);
    dlq_check_refused(rig, rmqr_import_finish(import, &rig->error), RMQR_E_REFUSED, "500 of 3000");
    rmqr_import_free(import);
    for (int i = 0; i < COUNT; i++)
        assert_int_equal(fates[i], i < ROOM ? 1 : 100);
    dlq_check_order(rig, 0, 1, ROOM);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_DLQ(a_replay_has_a_fresh_budget_and_the_producers_route),
        EACH_DLQ(every_byte_and_type_survives_as_another_user),
        EACH_DLQ(the_brokers_own_letters_are_read_and_replayed),
        ONE_DLQ(a_letter_is_never_replayed_without_a_header, QUEUE_CLASSIC),
        ONE_DLQ(deep_headers_do_not_need_the_callers_stack, QUEUE_CLASSIC),
        ONE_DLQ(an_import_checks_first_and_tells_each_fate, QUEUE_CLASSIC),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
