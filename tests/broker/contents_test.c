/* Whatever a message holds, it comes through unchanged, and neither loops nor blocks the queue. */
#include "harness/fields.h"
#include "harness/scene.h"

#include <stdlib.h>
#include <string.h>

enum { FRAME_LIMIT = CLIENT_FRAME_MAX - 20 };

static void send_with(test_scene *scene, const char *body, amqp_table_t headers) {
    client_send(scene->client, scene->queue.text, body, headers);
}

static void an_x_death_from_elsewhere_changes_nothing(void **state) {
    test_scene *scene = *state;
    amqp_field_value_t cycle =
        FIELD(TABLE, table,
              TABLE(entry_value("count", FIELD(I64, i64, 99)), entry_text("exchange", ""),
                    entry_text("queue", scene->queue.text), entry_text("reason", "expired")));
    amqp_field_value_t junk = FIELD(I32, i32, 7);
    const amqp_field_value_t deaths[] = {FIELD(ARRAY, array, {1, &cycle}),
                                         FIELD(ARRAY, array, {1, &junk}),
                                         FIELD(UTF8, bytes, amqp_cstring_bytes("junk"))};
    scene_fixed_delay(scene, 2, 20);
    scene_start(scene);
    for (int i = 0; i < 3; i++) {
        send_with(scene, "doomed", TABLE(entry_value("x-death", deaths[i])));
        received_free(scene_dead_letter(scene, "exhausted", 2));
        assert_int_equal(journal_calls(scene->journal, NULL), 3 * (i + 1));
    }
    scene_finish(scene);
}

static void a_count_is_read_in_any_type_and_nonsense_is_zero(void **state) {
    test_scene *scene = *state;
    const struct {
        amqp_field_value_t count;
        int calls;
    } cases[] = {
        {FIELD(I8, i8, 2), 2},
        {FIELD(U8, u8, 2), 2},
        {FIELD(I16, i16, 2), 2},
        {FIELD(U16, u16, 2), 2},
        {FIELD(I32, i32, 2), 2},
        {FIELD(U32, u32, 2), 2},
        {FIELD(I64, i64, 2), 2},
        {FIELD(F32, f32, 2), 2},
        {FIELD(F64, f64, 2), 2},
        {FIELD(UTF8, bytes, amqp_cstring_bytes("2")), 2},
        {FIELD(I32, i32, -1), 4},
        {FIELD(I64, i64, (int64_t)1 << 62), 4},
        {FIELD(TABLE, table, amqp_empty_table), 4},
        {FIELD(VOID, i32, 0), 4},
    };
    const size_t count = sizeof cases / sizeof *cases;
    scene_fixed_delay(scene, 3, 20);
    scene_start(scene);
    for (size_t i = 0; i < count; i++)
        send_with(scene, format_name("%zu", i).text,
                  TABLE(entry_value("x-retry-count", cases[i].count)));
    client_publish(scene->client, "", scene->queue.text, &(amqp_basic_properties_t){0},
                   amqp_cstring_bytes("bare"));
    for (size_t i = 0; i <= count; i++)
        received_free(scene_dead_letter(scene, "exhausted", 3));
    scene_finish(scene);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(journal_calls(scene->journal, format_name("%zu", i).text), cases[i].calls);
    assert_int_equal(journal_calls(scene->journal, "bare"), 4);
}

static int fail_with_text(rmqr_message *message, void *text) {
    return rmqr_fail(message, TRANSIENT_CODE, "%s", (const char *)text);
}

static void a_huge_invalid_reason_is_cut_valid_and_marked(void **state) {
    enum { SIZE = 1 << 20 };
    static char text[SIZE + 1] = "\xff\n";
    for (size_t at = 2; at < SIZE; at++)
        text[at] = "é"[at % 2];
    test_scene *scene = *state;
    scene->handler = fail_with_text;
    scene->context = text;
    scene_fixed_delay(scene, 1, 20);
    scene_start(scene);
    scene_send(scene, "order");

    received *letter = scene_dead_letter(scene, "exhausted", 1);
    const char *reason = received_text(letter, "x-failure-reason");
    assert_in_range(strlen(reason), 1000, 1024);
    assert_memory_equal(reason, "\xef\xbf\xbd\n", 4);
    for (reason += 4; strncmp(reason, "é", 2) == 0;)
        reason += 2;
    assert_string_equal(reason, "...[cut]");
    received_free(letter);
    scene_finish(scene);
    assert_null(strchr(journal_await_event(scene->journal, RMQR_EVENT_RETRIED, 1).text.text, '\n'));
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONNECTION_LOST), 0);
}

/* Sends a message whose properties end that short of the frame limit, and returns its filling. */
static char *send_crowded(test_scene *scene, int spare) {
    amqp_basic_properties_t properties = {
        ._flags = AMQP_BASIC_HEADERS_FLAG,
        .headers = TABLE(entry_text("trace", ""), entry_int("tenant", 42))};
    char *trace = filler((size_t)(FRAME_LIMIT - spare) - encoded_size(&properties));
    properties.headers.entries[0] = entry_text("trace", trace);
    client_publish(scene->client, "", scene->queue.text, &properties, amqp_cstring_bytes("doomed"));
    return trace;
}

static void assert_whole(received *message, const char *trace) {
    assert_true(bytes_are(message->body, "doomed"));
    assert_has_entries(message->headers,
                       TABLE(entry_text("trace", trace), entry_int("tenant", 42)));
    assert_null(table_find(message->headers, "x-omitted-headers"));
    received_free(message);
}

/* The last is as far past the limit as the broker lets a producer go. */
static const int spares[] = {1000, 100, 30, 1, 0, -8};
enum { SPARE_COUNT = sizeof spares / sizeof *spares };

static void headers_that_fill_a_frame_reach_the_dlq_whole_and_block_nothing(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 20);
    scene_start(scene);
    /* librabbitmq cannot hand the last one to a program's own loop. */
    const int count = scene->way == WAY_WORKER ? SPARE_COUNT : SPARE_COUNT - 1;
    for (int i = 0; i < count; i++) {
        char *trace = send_crowded(scene, spares[i]);
        received *letter = client_get(scene->client, scene->dlq.text, PATIENCE_MS);
        if (spares[i] == 1000) {
            assert_string_equal(received_text(letter, "x-failure-class"), "oversize");
            assert_string_equal(received_text(letter, "x-failure-reason"), "attempt 1 failed");
        }
        if (spares[i] >= 100)
            assert_in_range(letter->properties_size, 0, FRAME_LIMIT);
        assert_whole(letter, trace);
        free(trace);
    }
    scene_send(scene, "ok");
    journal_await_call(scene->journal, "ok", 1);
    WAIT_UNTIL(scene_count(scene, RMQR_COUNT_DEAD_OVERSIZE) == (uint64_t)count, PATIENCE_MS);
    scene_finish(scene);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONNECTION_LOST), 0);
}

static void a_replay_gives_headers_that_fill_a_frame_back_whole(void **state) {
    test_scene *scene = *state;
    char *traces[SPARE_COUNT];
    scene_fixed_delay(scene, 1, 20);
    scene_start(scene);
    for (int i = 0; i < SPARE_COUNT; i++)
        traces[i] = send_crowded(scene, spares[i]);
    WAIT_UNTIL(client_depth(scene->client, scene->dlq.text) == SPARE_COUNT, PATIENCE_MS);
    scene_stop(scene);
    child_free(command_run(ARGS("replay", scene->dlq.text), 0));
    for (int i = 0; i < SPARE_COUNT; i++) {
        assert_whole(client_get(scene->client, scene->queue.text, PATIENCE_MS), traces[i]);
        free(traces[i]);
    }
}

static void assert_same_properties(const amqp_basic_properties_t *got,
                                   const amqp_basic_properties_t *sent) {
    assert_int_equal(got->_flags, sent->_flags);
    assert_int_equal(got->delivery_mode, AMQP_DELIVERY_PERSISTENT);
    assert_int_equal(got->priority, sent->priority);
    assert_int_equal(got->timestamp, sent->timestamp);
    assert_true(bytes_are(got->content_type, sent->content_type.bytes));
    assert_true(bytes_are(got->content_encoding, sent->content_encoding.bytes));
    assert_true(bytes_are(got->correlation_id, sent->correlation_id.bytes));
    assert_true(bytes_are(got->reply_to, sent->reply_to.bytes));
    assert_true(bytes_are(got->message_id, sent->message_id.bytes));
    assert_true(bytes_are(got->type, sent->type.bytes));
    assert_true(bytes_are(got->app_id, sent->app_id.bytes));
    assert_true(bytes_are(got->cluster_id, sent->cluster_id.bytes));
    assert_has_entries(got->headers, sent->headers);
}

static void bodies_properties_and_fields_survive_a_retry_and_the_dlq(void **state) {
    test_scene *scene = *state;
    amqp_field_value_t items[] = {FIELD(I16, i16, -2), FIELD(UTF8, bytes, amqp_cstring_bytes("é"))};
    const amqp_basic_properties_t sent = {
        ._flags = 0xfffc & ~(AMQP_BASIC_EXPIRATION_FLAG | AMQP_BASIC_USER_ID_FLAG),
        .content_type = amqp_cstring_bytes("application/x-order"),
        .content_encoding = amqp_cstring_bytes("gzip"),
        .delivery_mode = AMQP_DELIVERY_NONPERSISTENT,
        .priority = 7,
        .correlation_id = amqp_cstring_bytes("correlation"),
        .reply_to = amqp_cstring_bytes("replies"),
        .message_id = amqp_cstring_bytes("order-1"),
        .timestamp = 1700000000,
        .type = amqp_cstring_bytes("created"),
        .app_id = amqp_cstring_bytes("shop"),
        .cluster_id = amqp_cstring_bytes("east"),
        .headers = TABLE(
            entry_bool("bool", true), entry_text("text", "Zürich"), entry_int("i32", -5),
            entry_value("i8", FIELD(I8, i8, -1)), entry_value("u8", FIELD(U8, u8, 200)),
            entry_value("i16", FIELD(I16, i16, -300)), entry_value("u16", FIELD(U16, u16, 60000)),
            entry_value("u32", FIELD(U32, u32, UINT32_MAX)),
            entry_value("i64", FIELD(I64, i64, INT64_MIN)),
            entry_value("f32", FIELD(F32, f32, 1.5F)), entry_value("f64", FIELD(F64, f64, -0.1)),
            entry_value("decimal", FIELD(DECIMAL, decimal, {2, 1999})),
            entry_value("time", FIELD(TIMESTAMP, u64, 1700000001)),
            entry_value("bytes", FIELD(BYTES, bytes, {3, "\0\xff\0"})),
            entry_value("void", FIELD(VOID, i32, 0)),
            entry_value("array", FIELD(ARRAY, array, {2, items})),
            entry_value("table", FIELD(TABLE, table, TABLE(entry_int("inner", 1))))),
    };
    /* Empty, short, exactly two frames, and 10 MB. */
    const size_t sizes[] = {0, 256, (size_t)2 * (CLIENT_FRAME_MAX - 8), 10000000};
    unsigned char *body = must_alloc(sizes[3]);
    for (size_t at = 0; at < sizes[3]; at++)
        body[at] = (unsigned char)(at % 257);
    scene_fixed_delay(scene, 1, 20);
    scene_start(scene);
    for (int i = 0; i < 4; i++) {
        client_publish(scene->client, "", scene->queue.text, &sent, (amqp_bytes_t){sizes[i], body});
        received *letter = scene_dead_letter(scene, "exhausted", 1);
        assert_int_equal(letter->body.len, sizes[i]);
        assert_int_equal(memcmp(letter->body.bytes, body, sizes[i]), 0);
        assert_same_properties(&letter->properties, &sent);
        received_free(letter);
    }
    free(body);
    scene_finish(scene);
}

/* librabbitmq cannot hand such a message to a host's own loop. */
static void a_header_with_an_empty_name_survives(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 20);
    scene_start(scene);
    send_with(scene, "doomed", TABLE(entry_int("", 5)));
    received *letter = scene_dead_letter(scene, "exhausted", 1);
    assert_int_equal(table_int(letter->headers, ""), 5);
    received_free(letter);
    scene_finish(scene);
}

static void cc_routes_no_extra_copies(void **state) {
    test_scene *scene = *state;
    test_name audit = unique_name("audit");
    amqp_field_value_t key = FIELD(UTF8, bytes, amqp_cstring_bytes(audit.text));
    amqp_field_value_t cc = FIELD(ARRAY, array, {1, &key});
    client_declare(scene->client, audit.text, QUEUE_CLASSIC, amqp_empty_table);
    scene_fixed_delay(scene, 2, 20);
    scene_start(scene);
    send_with(scene, "doomed", TABLE(entry_value("CC", cc)));
    received *letter = scene_dead_letter(scene, "exhausted", 2);
    assert_null(table_find(letter->headers, "CC"));
    assert_has_entries(letter->headers, TABLE(entry_value("x-original-cc", cc)));
    received_free(letter);
    scene_finish(scene);
    assert_int_equal(client_depth(scene->client, audit.text), 1);
}

static void headers_forwarded_by_an_upstream_stage_are_written_anew(void **state) {
    test_scene *scene = *state;
    scene_fixed_delay(scene, 1, 20);
    scene_start(scene);
    send_with(scene, "doomed",
              TABLE(entry_text("x-original-queue", "upstream"), entry_int("x-retry-count", 5),
                    entry_text("x-original-routing-key", "old.key"),
                    entry_text("x-failure-id", "old-id"),
                    entry_text("x-failure-reason", "old reason"),
                    entry_bool("x-replayed-from-dlq", true)));
    received *letter = scene_dead_letter(scene, "exhausted", 1);
    assert_string_not_equal(received_text(letter, "x-failure-id"), "old-id");
    assert_string_equal(received_text(letter, "x-first-failure-reason"), "attempt 1 failed");
    assert_null(table_find(letter->headers, "x-replayed-from-dlq"));
    journal_call call = journal_await_call(scene->journal, "doomed", 1);
    assert_string_equal(call.routing_key.text, scene->queue.text);
    assert_false(call.replayed);
    received_free(letter);
    scene_finish(scene);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        EACH_WAY(an_x_death_from_elsewhere_changes_nothing),
        EACH_WAY(a_count_is_read_in_any_type_and_nonsense_is_zero),
        EACH_WAY(a_huge_invalid_reason_is_cut_valid_and_marked),
        EACH_WAY(headers_that_fill_a_frame_reach_the_dlq_whole_and_block_nothing),
        ONE_WAY(a_replay_gives_headers_that_fill_a_frame_back_whole, WAY_WORKER),
        EACH_WAY(bodies_properties_and_fields_survive_a_retry_and_the_dlq),
        ONE_WAY(a_header_with_an_empty_name_survives, WAY_WORKER),
        EACH_WAY(cc_routes_no_extra_copies),
        EACH_WAY(headers_forwarded_by_an_upstream_stage_are_written_anew),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
