/* Messages on which librabbitmq's own message calls fail after every reconnect. */
#include "harness/numbered.h"
#include "support/wait.h"

#include <stdlib.h>
#include <string.h>

/* Sends a healthy message and a failing one with these headers, and returns the dead letter. */
static received *pass_through(test_scene *scene, const char *entrance, amqp_table_t headers) {
    client_send(scene->client, entrance, "0", headers);
    client_send(scene->client, entrance, "fail", headers);
    client_send(scene->client, entrance, "1", amqp_empty_table);
    scene_start(scene);
    received *letter = client_get(scene->client, scene->dlq.text, PATIENCE_MS);
    assert_string_equal(letter->body.bytes, "fail");
    scene_expect_each_once(scene, 2);
    assert_int_equal(journal_events(scene->journal, RMQR_EVENT_CONNECTION_LOST), 0);
    return letter;
}

static void an_empty_header_key_is_handled_retried_and_kept(void **state) {
    test_scene *scene = *state;
    received *letter = pass_through(scene, scene->queue.text, TABLE(entry_text("", "nameless")));
    assert_string_equal(received_text(letter, "x-failure-class"), "exhausted");
    assert_string_equal(received_text(letter, ""), "nameless");
    received_free(letter);
}

static void headers_that_the_broker_grew_past_the_frame_limit_are_read(void **state) {
    test_scene *scene = *state;
    /* They fit as they are sent, until this queue adds its x-death. */
    const test_name entrance = format_name("%s.entrance", scene->queue.text);
    client_declare(scene->client, entrance.text, QUEUE_CLASSIC,
                   TABLE(entry_int("x-message-ttl", 0), entry_text("x-dead-letter-exchange", ""),
                         entry_text("x-dead-letter-routing-key", scene->queue.text)));
    char *padding = must_alloc(CLIENT_FRAME_MAX);
    memset(padding, 'x', CLIENT_FRAME_MAX - 64);
    const amqp_table_t headers = TABLE(entry_text("padding", padding));
    client_send(scene->client, entrance.text, "sample", headers);
    received *sample = client_get(scene->client, scene->queue.text, PATIENCE_MS);
    assert_true(sample->properties_size > CLIENT_FRAME_MAX);
    received_free(sample);

    received *letter = pass_through(scene, entrance.text, headers);
    assert_string_equal(received_text(letter, "padding"), padding);
    received_free(letter);
    free(padding);
    client_delete(scene->client, entrance.text);
}

static void headers_nested_thousands_deep_are_handled_retried_and_kept(void **state) {
    test_scene *scene = *state;
    enum { DEPTH = 5000 };
    amqp_table_entry_t *levels = must_alloc((DEPTH + 1) * sizeof *levels);
    for (int i = 0; i < DEPTH; i++)
        levels[i] = entry_value(
            "in", (amqp_field_value_t){AMQP_FIELD_KIND_TABLE, {.table = {1, &levels[i + 1]}}});
    levels[DEPTH] = entry_int("core", 42);

    received *letter = pass_through(scene, scene->queue.text, (amqp_table_t){1, levels});
    free(levels);
    assert_string_equal(received_text(letter, "x-failure-class"), "exhausted");
    amqp_table_t table = letter->headers;
    for (int i = 0; i < DEPTH; i++) {
        const amqp_field_value_t *inner = table_find(table, "in");
        assert_non_null(inner);
        table = inner->value.table;
    }
    assert_int_equal(table_int(table, "core"), 42);
    received_free(letter);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WORKER_TEST_BOTH(an_empty_header_key_is_handled_retried_and_kept),
        WORKER_TEST_BOTH(headers_that_the_broker_grew_past_the_frame_limit_are_read),
        WORKER_TEST(headers_nested_thousands_deep_are_handled_retried_and_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
